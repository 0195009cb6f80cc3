"""Common models, and what the report must say of each. Nearly all share one padded shape."""

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxcal
from benchmarks import verdicts
from jaxcal.report import assess


def draw(rows=1000, mean=-0.5, scale=1.5, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(mean, scale, rows)
    return z + rng.logistic(size=rows) > 0, z


@pytest.mark.parametrize(
    ("scale", "shift", "findings", "words"),
    [
        (1, 0, ["consistent"], "is consistent with calibration"),
        (2, 0, ["overconfident"], "is overconfident"),
        (0.5, 0, ["underconfident"], "is underconfident"),
        (1, 1.5, ["shifted"], "overestimates the chance"),
        (1, -1.5, ["shifted"], "underestimates the chance"),
        (2, 3, ["overconfident", "shifted"], "is overconfident and overestimates the chance"),
        (-2, 0, ["reversed"], "is reversed"),
    ],
)
def test_the_verdict_follows_and_the_advice_mends_new_rows(scale, shift, findings, words):
    y, z = draw()
    report = assess(y, expit(scale * z + shift))
    assert report.findings == findings
    assert report.verdict.startswith(f"The model {words}")
    assert (report.calibrator is None) == (findings[0] in ("consistent", "reversed"))
    if report.calibrator is not None:
        y, z = draw(seed=1)
        mended = np.asarray(report.calibrator(expit(scale * z + shift)), float)
        assert np.mean(np.abs(mended - expit(z))) < 0.03
        assert "No test then finds fault" in report.to_dict()["conclusion"]["advice"]


@pytest.mark.slow
def test_a_class_that_class_weights_overstate_is_named_and_mended():
    rng = np.random.default_rng(0)
    shares = np.array([0.7, 0.26, 0.04])
    y = rng.choice(3, 1000, p=shares)
    p = softmax(1.2 * (1.2 * np.eye(3)[y] + rng.normal(size=(1000, 3))), axis=1)
    report = assess(y, p, class_names=["common", "middling", "rare"])
    found = report.to_dict()
    close, rare = found["conclusion"], found["files"][0]["classes"][2]
    assert "shifted" in close["findings"]
    assert close["evidence"].count("For class rare it predicts 2") == 1
    assert (rare["events"], rare["predicted"]) == pytest.approx((np.sum(y == 2), p[:, 2].mean()))
    assert np.mean(report.calibrator(p), axis=0) == pytest.approx(np.bincount(y) / 1000, abs=0.005)
    assert found["files"][0]["after"]["faulty_classes"] == []


def test_a_shift_is_removable():
    y, z = draw(mean=-3.3, scale=1.2)
    (found,) = assess(y, expit(z + 2.7)).to_dict()["files"]
    shift = np.mean(
        np.logaddexp(0, np.where(y, -z - 2.7, z + 2.7)) - np.logaddexp(0, np.where(y, -z, z))
    )
    assert shift > 0.25
    assert found["calibration_loss"] == pytest.approx(shift, abs=0.01)
    assert found["after"]["removed"] == pytest.approx(shift, abs=0.01)
    assert found["is_shifted"]


def forest():
    """Votes of 100 trees, most of them none."""
    y, z = draw(mean=-4, scale=2.5)
    votes = np.random.default_rng(1).binomial(100, expit(1.6 * z)) / 100
    return y, votes


@pytest.mark.parametrize("kind", ["overconfident", "forest"])
def test_a_model_ties_with_its_own_calibrated_column(kind):
    y, z = draw()
    y, raw = (y, expit(2 * z)) if kind == "overconfident" else forest()
    calibrated = np.asarray(assess(y, raw).calibrator(raw), float)
    found = assess(y, {"raw": raw, "calibrated": calibrated}).to_dict()
    assert [found["best"][key] for key in ("index", "as_given", "tied")] == [1, 1, [0]]
    assert found["conclusion"]["comparison"] == (
        "calibrated is best as given. Once calibrated, calibrated and raw tie."
    )
    assert found["conclusion"]["method"] is None


def test_a_shifted_model_that_knows_more_is_best_once_calibrated():
    y, z = draw()
    noisy = 0.6 * (z + np.random.default_rng(1).normal(0, 1.3, 1000))
    found = assess(y, {"noisy": expit(noisy), "shifted": expit(z + 3)}).to_dict()
    assert [found["best"][key] for key in ("index", "as_given", "tied")] == [1, 0, []]
    assert found["conclusion"]["findings"] == ["shifted"]


def test_the_advice_for_a_forest_is_the_automatic_choice():
    y, votes = forest()
    assert np.mean(votes == 0) > 0.5
    report = assess(y, votes)
    choice = jaxcal.select_calibrator(jax.random.key(0), y, votes)
    assert report.to_dict()["conclusion"]["method"] == choice.name
    np.testing.assert_allclose(report.calibrator(votes), choice.calibrator(votes), rtol=1e-4)
    assert report.calibrator(np.array([0.9]))[0] > 0.5


def test_noise_is_uninformative():
    assert assess(draw()[0], expit(draw(seed=1)[1])).findings == ["uninformative"]


@pytest.mark.parametrize("form", ["one outcome", "both outcomes", "confidence"])
def test_a_model_that_says_60_percent_and_is_always_right_is_underconfident(form):
    y = np.arange(1000) % 2 if form == "both outcomes" else np.ones(1000, int)
    report = assess(y, np.where(y, 0.6, 0.4), graded=form == "confidence")
    assert report.findings == ["underconfident"]
    assert "no mistake in 1,000 rows" in report.to_dict()["conclusion"]["text"]


def test_few_rows_are_never_consistent():
    y, z = draw(rows=25 * 20)
    reports = [
        assess(a, expit(1.5 * b)) for a, b in zip(y.reshape(20, 25), z.reshape(20, 25), strict=True)
    ]
    unknown = [report for report in reports if report.findings == ["unknown"]]
    assert len(unknown) >= 15
    assert not any(report.findings == ["consistent"] for report in reports)
    assert unknown[0].verdict == "There are too few rows to say whether the model is calibrated."


def test_a_slope_whose_interval_just_misses_1_on_25_rows_is_not_enough():
    y, z = draw(rows=25, mean=0, seed=482)
    (found,) = assess(y, expit(2 * z)).to_dict()["files"]
    assert 0 < found["summary"]["slope"]["low"] < found["summary"]["slope"]["high"] < 1
    assert found["findings"] == ["unknown"]


def test_hard_labels_with_mistakes_are_overconfident():
    y = np.arange(1000) % 2
    assert assess(y, np.where(np.arange(1000) % 10, y, 1.0)).findings[0] == "overconfident"


def test_a_constant_forecast_needs_no_slope():
    y = np.arange(1000) % 10 < 3
    assert assess(y, np.full(1000, 0.3)).findings == ["consistent"]
    assert assess(y, np.full(1000, 0.5)).findings == ["shifted"]


def test_a_bend_that_leaves_the_slope_and_the_mean_is_found():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.2, 0.8, 1000)
    bend = np.cos(2 * np.pi * (p - 0.2) / 0.6)
    report = assess(rng.random(1000) < p + 0.19 * bend, p)
    assert report.findings == ["miscalibrated"]
    assert "Kuiper" in report.to_dict()["conclusion"]["evidence"]


def test_subgroups_that_cancel_out_are_found():
    y, z = draw()
    site, sex = np.array(["a", "b", "c", "d"])[np.arange(1000) % 4], np.arange(1000) // 4 % 2
    p = expit(z + np.select([site == "a", site == "d"], [0.9, -0.9]))
    close = assess(y, p, by={"site": site, "sex": sex}).to_dict()["conclusion"]
    assert sorted(close["subgroups"]) == ["site = a", "site = d"]
    assert close["findings"] != ["consistent"]
    assert "fit one for each subgroup" in close["advice"]


def test_repeats_within_groups_are_not_evidence():
    y, z = (x.repeat(40) for x in draw(rows=25))
    assert verdicts.finds_fault(y, z)
    assert not verdicts.finds_fault(y, z, groups=np.arange(1000) // 40)


def test_a_long_table_keeps_its_rare_events(monkeypatch):
    monkeypatch.setattr("jaxcal.report._study._FEWEST_FORECASTS", 1000)
    rng = np.random.default_rng(0)
    z = rng.normal(-7, 1, 40_000)
    y = rng.random(40_000) < expit(z)
    report = assess(y, logits=z + 1, max_memory=1)
    (found,) = report.to_dict()["files"]
    assert (report.findings, found["events"]) == (["shifted"], y.sum())
    assert found["summary"]["rows"] == found["after"]["rows"] <= 1000
    assert found["observed"] == pytest.approx(y.mean(), rel=0.1)
    assert float(report.calibrator(logits=z + 1).sum()) == pytest.approx(y.sum(), rel=0.15)
    assert f" {found['summary']['ici']:.4f} (" in str(report)


def test_a_long_table_keeps_its_rare_class(monkeypatch):
    monkeypatch.setattr("jaxcal.report._study._FEWEST_FORECASTS", 1000)
    monkeypatch.setattr("jaxcal.report._remedy.choose", lambda *_: None)  # Slow to compile.
    rng = np.random.default_rng(0)
    z = rng.normal(size=(40_000, 3)) - [0, 0, 7]
    y = np.argmax(z + rng.gumbel(size=z.shape), axis=1)
    close = assess(np.eye(3)[y], logits=np.add(z, [0, 0, 1]), max_memory=1).to_dict()["conclusion"]
    assert close["classes"] == ["2"]


def test_one_wrong_certainty_is_a_note():
    y, z = draw()
    p = expit(z)
    p[np.argmax(y)] = 0
    close = assess(y, p).to_dict()["conclusion"]
    assert close["findings"] == ["consistent"]
    assert close["notes"][0].startswith("It predicts exactly 0 or 1 in 1 of the rows, and is wrong")


@pytest.mark.slow
def test_about_one_calibrated_model_in_twenty_is_faulted():
    """The benchmark `verdicts` runs each design 1,000 times."""
    rates = [verdicts.rate(design, 60) for design in verdicts.CALIBRATED.values()]
    assert 0.025 < np.mean(rates) < 0.065
    assert max(rates) < 0.14
    assert min(verdicts.rate(design, 40) for design in verdicts.MISCALIBRATED.values()) > 0.8
