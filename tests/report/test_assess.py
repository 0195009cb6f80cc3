"""The report's figures against oracles, and the forms that its input takes."""

import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import jaxcal
from jaxcal.report import _departures, _findings, _means, _study, assess

RNG = np.random.default_rng(3)
Z = RNG.normal(-0.5, 1.5, 900)
Y, P = (Z + RNG.logistic(size=900) > 0).astype(int), expit(Z)
LOSSES = -np.log(np.where(Y, P, 1 - P))


def figures(*args, **options):
    return assess(*args, **options).to_dict()["files"][0]


def test_the_tests_are_those_of_a_logistic_regression():
    parts, s = np.arange(900) % 3, 1.5 * Z + 0.5
    given = _departures.Forecasts(Y, s, np.full(900, 1e4), parts, None, 3, True)
    for part, (level, spread) in enumerate(_departures.departures(given) / 100):
        y, x = Y[parts == part], s[parts == part]
        none = -np.logaddexp(0, np.where(y, -x, x)).sum()
        shift = sm.GLM(y, np.ones_like(x), sm.families.Binomial(), offset=x).fit().llf
        line = sm.Logit(y, sm.add_constant(x)).fit(disp=False).llf
        assert abs(level) == pytest.approx(np.sqrt(2 * (shift - none)), abs=1e-3)
        assert spread == pytest.approx(-np.sqrt(2 * (line - shift)), rel=0.03)


def test_means_and_their_intervals():
    report = assess(Y, P)
    (found,) = json.loads(json.dumps(report.to_dict(), allow_nan=False))["files"]
    gaps = np.bincount(np.ceil(15 * P).astype(int), Y - P)
    assert found["calibration_error"] == pytest.approx(np.abs(gaps).sum() / 900, abs=1e-6)
    assert (found["events"], found["predicted"]) == pytest.approx((Y.sum(), P.mean()))
    scores = {"total_loss": LOSSES, "brier_score": (Y - P) ** 2, "accuracy": 1.0 * ((P > 0.5) == Y)}
    for key, values in scores.items():
        oracle = stats.bootstrap((values,), np.mean, n_resamples=4000, random_state=0)
        ends = [found["intervals"][key][end] for end in ("low", "high")]
        assert found[key] == pytest.approx(values.mean(), abs=1e-6)
        assert ends == pytest.approx(oracle.confidence_interval, abs=0.2 * oracle.standard_error)
    assert f"900 rows, {Y.sum()} events" in str(report)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"sample_weight": jaxcal.Counts(np.full(900, 4))}, 3600),
        ({"sample_weight": jaxcal.SamplingWeights(np.full(900, 4))}, 900),
        ({"sample_weight": np.full(900, 1 / 900)}, 900),
        ({"groups": np.arange(900) // 3}, 300),
    ],
)
def test_intervals_count_what_is_independent(options, rows, monkeypatch):
    monkeypatch.setattr("jaxcal.report._remedy.choose", lambda *_: None)  # Slow to compile.
    y, z, losses = (x[:300].repeat(3) for x in (Y, Z, LOSSES))
    found = figures(y, expit(z), **options)
    error = found["intervals"]["total_loss"]["standard_error"]
    assert error == pytest.approx(losses.std() / rows**0.5, rel=0.01)
    slope_error = sm.Logit(y, sm.add_constant(z)).fit(disp=False).bse[1] * (900 / rows) ** 0.5
    assert found["summary"]["slope"]["standard_error"] == pytest.approx(slope_error, rel=0.15)


def test_a_map_has_its_images_as_groups_and_masked_rows_may_hold_anything():
    y, p, mask = Y.reshape(90, 10).copy(), P.reshape(90, 10).copy(), np.arange(10) < 8
    y[:, 8:], p[:, 8:] = -100, np.nan
    found = assess(y, jaxcal.Binary(p), sample_weight=mask).to_dict()
    flat = figures(y[:, :8].ravel(), p[:, :8].ravel(), groups=np.arange(720) // 8)
    assert (found["rows"], found["groups"]) == (720, 90)
    for key in ("total_loss", "accuracy"):
        assert found["files"][0]["intervals"][key] == pytest.approx(flat["intervals"][key])


def test_subgroups_come_from_a_data_frame_and_a_lone_row_spoils_no_other(monkeypatch):
    monkeypatch.setattr(_findings, "_MOST_SUMMARISED", 0)
    site = pd.Categorical(["lone", *["b", "a"] * 449, "a"], categories=["lone", "unused", "b", "a"])
    frame = pd.DataFrame({"site": np.asarray(site), "odd": np.arange(900) % 2})
    parts = figures(pd.Series(Y), pd.Series(P), by=frame)["subgroups"]
    assert [(x["by"], x["name"], x["rows"]) for x in parts] == [
        *[("site", "a", 450), ("site", "b", 449), ("site", "lone", 1)],
        *[("odd", "0", 450), ("odd", "1", 450)],
    ]
    fit = sm.Logit(Y[1::2], sm.add_constant(Z[1::2])).fit(disp=False)
    assert parts[4]["summary"]["slope"]["value"] == pytest.approx(fit.params[1], abs=1e-4)
    assert parts[4]["total_loss"] == pytest.approx(LOSSES[1::2].mean(), abs=1e-6)
    assert (parts[2]["summary"], parts[2]["findings"]) == (None, ["unknown"])
    assert [x["name"] for x in figures(Y, P, by=site)["subgroups"]] == ["lone", "b", "a"]


def test_a_large_array_is_read_in_slices_and_its_shift_is_still_removable(monkeypatch):
    monkeypatch.setattr(_means, "_MOST_BLOCKS", 300)
    monkeypatch.setattr(_study, "_FEWEST_FORECASTS", 600)
    monkeypatch.setattr(_study, "_FEWEST_VALUES", 1000)
    slices = []

    class OnDisk:
        shape, nbytes = Z.shape, Z.nbytes

        def __getitem__(self, rows):
            slices.append(len(Z[rows]))
            return expit(Z[rows] + 2)

    report = assess(Y, OnDisk(), max_memory=0.005)
    assert (max(slices), sum(slices)) == (256, 2 * 900)
    (found,), whole = report.to_dict()["files"], figures(Y, expit(Z + 2))
    assert (found["streamed"], found["summary"]["rows"], found["after"]["rows"]) == (True, 600, 500)
    for key in ("total_loss", "brier_score", "accuracy", "calibration_error"):
        assert found[key] == pytest.approx(whole[key], abs=1e-6)
    assert 0 <= found["refinement_loss"] - whole["refinement_loss"] < 0.005
    errors = [x["intervals"]["total_loss"]["standard_error"] for x in (found, whole)]
    assert errors[0] == pytest.approx(errors[1], rel=0.2)
    assert "600 random rows" in str(report)


def test_an_invalid_model_gets_a_row_and_cannot_win():
    broken = np.where(np.arange(900) == 77, np.nan, P)
    report = assess(Y, {"broken": broken, "sound": P})
    found = report.to_dict()
    assert (found["best"]["file"], report.errors["broken"].row) == ("sound", 77)
    assert found["files"][0].keys() == found["files"][1].keys()
    assert "broken  invalid: " in str(report)
    with pytest.raises(jaxcal.InputError, match=r"Every model is invalid\. a: .*row 77"):
        assess(Y, {"a": broken, "b": broken})


@pytest.mark.parametrize(
    ("given", "argument"),
    [
        ({"y_true": Y[:-1]}, "y_true"),
        ({"y_true": Y + 1}, "y_true"),
        ({"y_pred": {"a": P, "b": P[:-1]}}, "y_pred"),
        ({"y_pred": {}}, "y_pred"),
        ({"y_true": [], "y_pred": []}, "y_pred"),
        ({"y_true": Y[:4], "y_pred": {"a": P[:4], "b": P[:4]}}, "y_true"),
        (
            {"y_pred": None, "logits": jaxcal.Projected(np.ones((900, 2)), np.ones((2, 3)))},
            "logits",
        ),
        ({"sample_weight": np.arange(900)}, "sample_weight"),
        ({"sample_weight": -P}, "sample_weight"),
        ({"sample_weight": np.zeros(900)}, "sample_weight"),
        ({"groups": np.arange(899)}, "groups"),
        ({"groups": np.where(Y, np.nan, 1)}, "groups"),
        ({"by": ["a", None] * 450}, "by"),
        ({"class_names": ["a", "b", "c"]}, "class_names"),
    ],
)
def test_bad_input_is_refused_by_name(given, argument):
    with pytest.raises(jaxcal.InputError) as caught:
        assess(**{"y_true": Y, "y_pred": P} | given)
    assert caught.value.argument == argument


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_handful_of_rows_gets_a_report(rows):
    assert "too few rows" in str(assess([0, 1, 1, 0][:rows], [0.3, 0.6, 0.4, 0.7][:rows]))


def test_progress_is_shown_only_on_a_terminal_and_is_wiped(monkeypatch, capsys):
    assess(Y, P)
    assert capsys.readouterr().err == ""
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    assess(Y, {"a\x1b[2J": P})
    assert "\rjaxcal: fitting a\\x1b[2J" in terminal.getvalue()
    assert terminal.getvalue().endswith(" \r")
