import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from scipy.stats import sem

import jaxcal
from jaxcal.cli import report as cli

REPORT = "report --labels y.npy --logits"
STREAM = "--max-memory 0.0004"  # Chunks of 16 rows, which divide neither 120 nor a fold's 24.
either_way = pytest.mark.parametrize("how", ["", STREAM], ids=["whole", "streamed"])


@pytest.fixture
def stack(data):
    """Four checkpoints, saved as 0.npy to 3.npy. The second has diverged."""
    noise = np.random.default_rng(1).normal(size=(4, *data.z.shape))
    stack = (data.z + noise * np.array([1.5, 0, 0.5, 0.7])[:, None, None]).astype(np.float32)
    stack[1, 77] = np.nan
    for i, z in enumerate(stack):
        np.save(f"{i}.npy", z)
    return stack


@either_way
def test_every_value(command, data, how):
    z, y = data.z.astype(float), data.y

    def loss(temperature):
        return -log_softmax(z / temperature, axis=1)[np.arange(120), y].mean()

    best = minimize_scalar(loss, bounds=(0.1, 10), options={"xatol": 1e-8})
    p = softmax(z, axis=1)
    gaps = np.bincount(np.ceil(p.max(1) * 15).astype(int), (p.argmax(1) == y) - p.max(1))
    expected = {
        "file": "z.npy",
        "streamed": bool(how),
        "status": "OK",
        "error": None,
        "total_loss": loss(1),
        "refinement_loss": best.fun,
        "calibration_loss": loss(1) - best.fun,
        "calibration_fraction": 1 - best.fun / loss(1),
        "calibration_error": np.abs(gaps).sum() / 120,
        "brier_score": np.sum((p - np.eye(3)[y]) ** 2) / 120,
        "accuracy": np.mean(p.argmax(1) == y),
    }
    report = command.json(f"{REPORT} z.npy {how}")
    (found,) = report["files"]
    assert [report[key] for key in ("labels", "rows", "classes", "best")] == ["y.npy", 120, 3, None]
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=2e-5)
    assert found["optimal_temperature"] == pytest.approx(best.x, abs=2e-5 if how else 0.005)
    assert report["conclusion"]["findings"] == ["overconfident"]
    for key, temperature in {"total_loss": 1, "refinement_loss": best.x}.items():
        losses = -log_softmax(z / temperature, axis=1)[np.arange(120), y]
        assert found["intervals"][key]["value"] == pytest.approx(expected[key], abs=2e-5)
        assert found["intervals"][key]["standard_error"] == pytest.approx(sem(losses), rel=0.1)
    for name, part in enumerate(found["classes"]):
        shares = part["predicted"], part["observed"]
        assert shares == pytest.approx((p[:, name].mean(), np.mean(y == name)))
    lines = command(f"{REPORT} z.npy {how}").out.splitlines()
    assert lines[0] == "120 rows, 3 classes"
    assert float(lines[6].split()[2]) == pytest.approx(best.fun, abs=1e-3)


@either_way
@pytest.mark.slow
def test_checkpoints_agree_with_select_checkpoint(command, data, stack, how):
    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        expected = jaxcal.select_checkpoint(jax.random.key(0), data.y, logits=stack)
    line = f"{REPORT} 0.npy 1.npy 2.npy 3.npy {how}"
    report = command.json(line)
    best, diverged = report["best"], report["files"][1]
    assert int(expected.best) in [best["index"], *best["tied"]]
    # A stream deals its folds in another way.
    assert best["corrected_loss"] == pytest.approx(
        float(expected.corrected_loss), abs=0.02 if how else 1e-5
    )
    assert (diverged["status"], diverged["refinement_loss"]) == ("INVALID_INPUT", None)
    assert "NaN or +inf in row 77." in diverged["error"]
    result = command(line)
    assert "1.npy  invalid: the --logits array holds" in result.out
    assert "warning: 1.npy: " in result.err


@either_way
def test_an_error_names_the_row_of_the_file(command, data, how):
    data.z[101, 1] = np.nan
    np.save("nan.npy", data.z)
    assert command.failure(f"{REPORT} nan.npy {how}") == (
        "nan.npy: the --logits array holds NaN or +inf in row 101. Pass --drop-missing to leave "
        "out rows with NaN."
    )

    data.y[50] = -100
    np.save("y.npy", data.y.reshape(8, 15))
    np.save("z.npy", np.load("z.npy").reshape(8, 15, 3))
    message = command.failure(f"{REPORT} z.npy z.npy {how}")
    assert message.startswith("y.npy: the label array holds '-100' in row (3, 5)")


def test_checkpoints_must_match_and_have_rows_enough(command, data):
    np.save("wide.npy", np.zeros((120, 4)))
    assert "(120, 4), but that of z.npy is (120, 3)" in command.failure(f"{REPORT} z.npy wide.npy")
    np.save("y.npy", data.y[:4])
    np.save("z.npy", data.z[:4])
    np.save("other.npy", data.z[:4])
    assert "too few rows" in command.failure(f"{REPORT} z.npy other.npy")


def test_probabilities_given_as_logits_get_a_warning(command, data):
    np.save("p.npy", softmax(data.z, axis=1))
    assert command(f"{REPORT} z.npy").err == ""
    assert "p.npy: these look like probabilities" in command(f"{REPORT} p.npy").err


def test_a_stream_finds_far_temperatures_and_logs_its_progress(command, data, monkeypatch):
    (near,) = command.json(f"{REPORT} z.npy")["files"]
    for scale in (100, 10_000):
        np.save("z.npy", data.z * scale)
        (far,) = command.json(f"{REPORT} z.npy {STREAM}")["files"]
        assert far["optimal_temperature"] == pytest.approx(
            scale * near["optimal_temperature"], 0.02
        )
    monkeypatch.setattr(cli, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(cli, "_LONG", 0)
    assert "jaxcal: reading z.npy: 40%\n" in command(f"{REPORT} z.npy {STREAM}").err


def test_the_advised_command_mends_the_model(command, table):
    table.write(y=np.array(["dry", "wet day"])[table.y], p=expit(2 * table.s + 3))
    close = command.json("report t.csv --labels y --probs p --positive", "wet day")["conclusion"]
    assert close["findings"] == ["overconfident", "shifted"]
    fitted = command("", *shlex.split(close["command"])[1:])
    assert f"head 'p' is {close['method']}" in fitted.out
    assert command("apply t.csv --probs p --head p --config config.json --output o.csv").code == 0
    after = command.json("report o.csv --labels y --probs calibrated --positive", "wet day")
    assert (after["conclusion"]["findings"], after["conclusion"]["command"]) == (
        ["consistent"],
        None,
    )

    close = command.json("report t.csv --labels y --probs p --positive dry")["conclusion"]
    assert (close["findings"], close["command"]) == (["reversed"], None)
    assert "--positive" in close["text"]


def test_the_picture_and_the_page(command, stack):
    assert command(f"{REPORT} 0.npy 1.npy 2.npy --plot all.SVG --html r.html").code == 0
    picture, page = Path("all.SVG").read_text(), Path("r.html").read_text("utf-8")
    assert all(x in picture for x in ("Risk and coverage", "by class", "Models as given", "2.npy"))
    assert "jaxcal report --labels y.npy --logits 0.npy --logits 1.npy --logits 2.npy" in page
    assert "needs a suffix" in command.failure(f"{REPORT} 0.npy --plot 1.npy")
    assert "needs the suffix" in command.failure(f"{REPORT} 0.npy --html 0.npy")
    assert "no directory out" in command.failure(f"{REPORT} 0.npy --plot out/a.png")


def test_labels_from_one_are_to_be_renumbered(command, data):
    np.save("y.npy", data.y + 1)
    assert "from 0 to 2. Renumber" in command.failure("report --labels y.npy --logits z.npy")


@pytest.fixture
def figures(command, published, monkeypatch):
    """The models of a report on a published table. Choosing a calibrator would only cost time."""
    monkeypatch.setattr("jaxcal.report._remedy.choose", lambda *_: None)
    return lambda name, flags: command.json("report", published(name), *flags.split())["files"]


def slope_of(entry):
    return entry["summary"]["slope"]["value"], entry["summary"]["slope"]["standard_error"]


@pytest.mark.slow
@pytest.mark.usefixtures("figures")
def test_published_predictions(command, real):
    (found,) = command.json("report --labels", real.paths[0], "--probs", real.paths[1])["files"]
    assert found["total_loss"] == pytest.approx(real.total, abs=1e-5)
    assert real.refinement - 0.005 < found["refinement_loss"] < real.refinement + 1e-5
    assert found["findings"][0] == "overconfident"


def test_published_subgroups(figures):
    (found,) = figures("calzone_subgroups.csv", "--labels label --probs proba_1 --by subgroup_1")
    summary, (a, b) = found["summary"], found["subgroups"]
    assert slope_of(found) == pytest.approx((0.668265, 0.014100), abs=1e-5)
    intercept = summary["intercept"]["value"], summary["intercept"]["standard_error"]
    assert intercept == pytest.approx((-0.019974, 0.027705), abs=1e-5)
    assert summary["auc"] == pytest.approx(0.900972, abs=1e-5)
    assert summary["ici"] == pytest.approx(0.0364, abs=1e-3)
    assert (slope_of(a)[0], slope_of(b)[0]) == pytest.approx((0.994250, 0.507179), abs=1e-5)
    assert (a["findings"], b["findings"]) == (["consistent"], ["overconfident"])


def test_published_forecasts(figures):
    daffs, noaa, asap = figures("flares_c1.csv", "--labels rlz.C1 --probs DAFFS NOAA ASAP")
    scores = daffs["brier_score"], noaa["brier_score"]
    assert scores == pytest.approx((0.146939, 0.124920), abs=1e-6)
    assert daffs["differences"]["brier_score"]["standard_error"] == pytest.approx(0.0066, abs=4e-4)
    assert "column 'ASAP' has no values" in asap["error"]
    (games,) = figures("nfl_games.csv", "--labels prob1_outcome --probs prob1")
    assert (games["brier_score"], slope_of(games)[0]) == pytest.approx((0.220106, 0.916407), 1e-5)
    (risks,) = figures("dcurves_cancer.csv", "--labels cancer --probs cancerpredmarker")
    found = risks["brier_score"], *slope_of(risks), risks["summary"]["auc"]
    assert found == pytest.approx((0.084929, 1, 0.095753, 0.860628), abs=1e-5)


def test_published_confidences(figures):
    flags = "--labels true_label --predicted pred_label --probs confidence"
    (found,) = figures("snacks.csv", flags)
    scores = found["accuracy"], found["calibration_error"]
    assert scores == pytest.approx((0.863445, 0.027979), abs=1e-6)
    flags = "--labels {0}_correctness --probs {0}_confidence --scale 10 --drop-missing"
    (found,) = figures("llm_confidence.csv", flags.format("gpt-4o-2024-05-13"))
    scores = found["brier_score"], found["summary"]["auc"]
    assert scores == pytest.approx((0.205776, 0.604065), abs=1e-6)
    (found,) = figures("llm_confidence.csv", flags.format("o1-preview"))
    assert slope_of(found)[0] == pytest.approx(1.554369, abs=1e-4)
