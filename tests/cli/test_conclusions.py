import shlex
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import sem

import jaxcal
from jaxcal.cli import fitters, means, measures
from jaxcal.cli.predictions import Rows

REPORT = "report t.csv --labels y --logits"


def losses(y, z):
    return np.logaddexp(0, np.where(y, -z, z))


@pytest.mark.parametrize(
    ("scale", "shift", "findings"),
    [
        (1, 0, ["consistent"]),
        (2, 0, ["overconfident"]),
        (0.5, 0, ["underconfident"]),
        (1, 1.5, ["shifted"]),
        (2, 3, ["overconfident", "shifted"]),
        (-1, 0, ["uninformative"]),
    ],
)
def test_the_conclusion_follows_and_its_command_mends_the_model(
    command, table, scale, shift, findings
):
    table.write(y=np.array(["dry", "wet day"])[table.y], z=scale * table.s + shift)
    close = command.json(f"{REPORT} z --positive", "wet day")["conclusion"]
    assert close["findings"] == findings
    assert (close["command"] is None) == (findings[0] in ("consistent", "uninformative"))
    if close["command"]:
        assert command("", *shlex.split(close["command"])[1:]).code == 0
        line = "apply t.csv --logits z --head z --config config.json --output o.csv"
        assert command(line).code == 0
        after = command.json("report o.csv --labels y --probs calibrated --positive", "wet day")
        assert after["conclusion"]["findings"] == ["consistent"]


def test_a_shift_that_changes_the_best_model_is_said(command, table):
    noisy = table.s + np.random.default_rng(1).normal(size=600)
    table.write(y=table.y, noisy=noisy, shifted=table.s + 4)
    plain = command.json(f"{REPORT} noisy shifted")
    assert (plain["best"]["file"], plain["best"]["index_with_intercept"]) == ("noisy", 1)
    assert "With --intercept, the best is shifted" in command(f"{REPORT} noisy shifted").out

    report = command.json(f"{REPORT} noisy shifted --intercept")
    assert (report["best"]["file"], report["best"]["index_with_intercept"]) == ("shifted", None)
    fits = [sm.Logit(table.y, sm.add_constant(z)).fit(disp=False) for z in (noisy, table.s)]
    for before, after, fit in zip(plain["files"], report["files"], fits, strict=True):
        assert before["refinement_loss_with_intercept"] == pytest.approx(-fit.llf / 600, abs=1e-5)
        assert after["refinement_loss"] == pytest.approx(-fit.llf / 600, abs=1e-5)
    gaps = losses(table.y, fits[0].fittedvalues) - losses(table.y, fits[1].fittedvalues)
    difference = report["files"][0]["differences"]["refinement_loss"]
    assert difference["value"] == pytest.approx(gaps.mean(), abs=1e-5)
    assert difference["standard_error"] == pytest.approx(sem(gaps), rel=0.1)


@pytest.mark.parametrize(
    ("flag", "rows"),
    [("--weights four", 2400), ("--sampling-weights four", 600), ("--groups pair", 300)],
)
def test_intervals_count_what_is_independent(command, table, flag, rows):
    y, s = table.y[:300].repeat(2), table.s[:300].repeat(2)
    table.write(y=y, z=2 * s, four=[4] * 600, pair=[f"id{i // 2}" for i in range(600)])
    (found,) = command.json(f"{REPORT} z {flag}")["files"]
    error = losses(y, 2 * s).std() / rows**0.5
    assert found["intervals"]["total_loss"]["standard_error"] == pytest.approx(error, rel=0.1)
    slope_error = sm.Logit(y, sm.add_constant(2 * s)).fit(disp=False).bse[1] * (600 / rows) ** 0.5
    assert found["summary"]["slope"]["standard_error"] == pytest.approx(slope_error, rel=0.15)


def test_scaled_logits_are_exact_in_both_tails():
    z = np.float32([-500, 0.5, 500])
    rows = Rows(np.arange(3), np.zeros(3, int), z, np.ones(3), "logits")
    np.testing.assert_allclose(
        fitters.calibrated(rows, jaxcal.Temperature(2.0)).values, z / 2, 1e-6
    )


def test_many_rows_are_resampled_in_blocks_and_summarised_from_a_sample(
    command, table, monkeypatch
):
    monkeypatch.setattr(means, "_MOST_BLOCKS", 300)
    monkeypatch.setattr(measures, "_LEAST_SAMPLE", 300)
    table.write(y=table.y, z=2 * table.s)
    (found,) = command.json(f"{REPORT} z --max-memory 0.1")["files"]
    interval, expected = found["intervals"]["total_loss"], losses(table.y, 2 * table.s)
    assert interval["value"] == pytest.approx(expected.mean(), abs=1e-5)
    assert interval["standard_error"] == pytest.approx(sem(expected), rel=0.2)
    assert 250 < found["summary"]["rows"] < 350
    assert "random rows" in command(f"{REPORT} z --max-memory 0.1").out


@pytest.mark.parametrize("few", [10**6, pytest.param(0, marks=pytest.mark.slow)])
def test_a_subgroup_of_one_row_spoils_no_other(command, table, monkeypatch, few):
    monkeypatch.setattr(measures, "FEW_VALUES", few)
    site = np.array(["$a$", "b"] * 300, object)
    site[0] = "lone"
    table.write(y=table.y, z=np.where(site == "b", 3, 1) * table.s, site=site)
    report = command.json(f"{REPORT} z --by site --plot p.svg")
    first, second, lone = report["files"][0]["subgroups"]
    fit = sm.Logit(table.y[1::2], sm.add_constant(3 * table.s[1::2])).fit(disp=False)
    assert second["summary"]["slope"]["value"] == pytest.approx(fit.params[1], abs=1e-4)
    assert second["total_loss"] == pytest.approx(losses(table.y, 3 * table.s)[1::2].mean(), 1e-5)
    assert (first["rows"], lone["rows"], lone["summary"]) == (299, 1, None)
    assert report["conclusion"]["subgroups"] == ["b"]
    assert "too few rows" in command(f"{REPORT} z --by site").out
    assert "$a$" in Path("p.svg").read_text()


@pytest.mark.parametrize(("shift", "is_log_odds"), [(0, False), (-4, True)])
def test_rare_events_are_drawn_in_log_odds(command, table, shift, is_log_odds):
    z = table.s + shift
    table.write(y=np.random.default_rng(2).random(600) < expit(z), z=z)
    assert command(f"{REPORT} z --plot p.svg").code == 0
    picture = Path("p.svg").read_text()
    assert ("log-odds scale" in picture) == is_log_odds
    assert "z, as given" in picture


def test_subgroups_of_a_published_table(command, published):
    line = "report --labels label --probs proba_1 --by subgroup_1"
    report = command.json(line, published("calzone_subgroups.csv"))
    summary, (a, b) = (report["files"][0][key] for key in ("summary", "subgroups"))
    for key, expected in {
        "slope": (0.668265, 0.014100),
        "intercept": (-0.019974, 0.027705),
        "in_the_large": (-0.026685, 0.031788),
    }.items():
        found = summary[key]["value"], summary[key]["standard_error"]
        assert found == pytest.approx(expected, abs=1e-5)
    assert summary["observed_to_expected"]["value"] == pytest.approx(0.994717, abs=1e-5)
    assert summary["auc"] == pytest.approx(0.900972, abs=1e-5)
    assert (summary["ici"], summary["e90"]) == pytest.approx((0.0364, 0.0466), abs=1e-3)
    slopes = [part["summary"]["slope"]["value"] for part in (a, b)]
    assert slopes == pytest.approx([0.994250, 0.507179], abs=1e-5)
    assert report["conclusion"]["subgroups"] == ["B"]


def test_forecasters_of_a_published_table(command, published):
    line = "report", published("flares_c1.csv"), "--labels", "rlz.C1", "--probs"
    daffs, noaa, asap = command.json(*line, "DAFFS", "NOAA", "ASAP")["files"]
    scores = daffs["brier_score"], noaa["brier_score"]
    assert scores == pytest.approx((0.146939, 0.124920), abs=1e-6)
    assert daffs["differences"]["brier_score"]["standard_error"] == pytest.approx(0.0066, abs=4e-4)
    assert "column 'ASAP' has no values" in asap["error"]
    assert "(71 of 731)" in command.failure(*line, "AMOS")
    assert command.json(*line, "AMOS", "--drop-missing")["dropped_rows"] == 71


def test_confidences_of_a_published_table(command, published):
    flags = "--labels true_label --predicted pred_label --probs confidence"
    (found,) = command.json("report", published("snacks.csv"), *flags.split())["files"]
    scores = found["accuracy"], found["calibration_error"]
    assert scores == pytest.approx((0.863445, 0.027979), abs=1e-6)
