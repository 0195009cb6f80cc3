import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import sem

import jaxcal
from jaxcal.cli import arguments, console
from jaxcal.cli.dataset import Dataset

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


def test_real_predictions(command, real):
    (found,) = command.json("report --labels", real.paths[0], "--probs", real.paths[1])["files"]
    assert found["total_loss"] == pytest.approx(real.total, abs=1e-5)
    assert found["refinement_loss"] == pytest.approx(real.refinement, abs=1e-5)
    assert found["optimal_temperature"] == pytest.approx(real.temperature, abs=1e-4)
    assert found["calibration_error"] == pytest.approx(real.error, abs=1e-5)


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
        "optimal_temperature": best.x,
        "calibration_error": np.abs(gaps).sum() / 120,
        "brier_score": np.sum((p - np.eye(3)[y]) ** 2) / 120,
        "accuracy": np.mean(p.argmax(1) == y),
    }
    report = command.json(f"{REPORT} z.npy {how}")
    (found,) = report["files"]
    assert [report[key] for key in ("labels", "rows", "classes", "best")] == ["y.npy", 120, 3, None]
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=2e-5)
    assert report["conclusion"]["findings"] == ["overconfident"]
    for key, temperature in {"total_loss": 1, "refinement_loss": best.x}.items():
        losses = -log_softmax(z / temperature, axis=1)[np.arange(120), y]
        assert found["intervals"][key]["value"] == pytest.approx(expected[key], abs=2e-5)
        assert found["intervals"][key]["standard_error"] == pytest.approx(sem(losses), rel=0.1)
    lines = command(f"{REPORT} z.npy {how}").out.splitlines()
    assert lines[0] == "z.npy: 120 rows, 3 classes"
    assert float(lines[3].split()[2]) == pytest.approx(best.fun, abs=1e-5)


@either_way
@pytest.mark.slow
def test_checkpoints_agree_with_select_checkpoint(command, data, stack, how):
    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        expected = jaxcal.select_checkpoint(jax.random.key(0), data.y, logits=stack)
    line = f"{REPORT} 0.npy 1.npy 2.npy 3.npy {how}"
    report = command.json(line)
    assert report["best"] == {
        "index": int(expected.best),
        "file": f"{expected.best}.npy",
        "corrected_loss": pytest.approx(float(expected.corrected_loss), abs=1e-5),
        "interval": pytest.approx(expected.interval.tolist(), abs=1e-5),
        "index_with_intercept": None,
    }
    diverged = report["files"][1]
    assert (diverged["status"], diverged["refinement_loss"]) == ("INVALID_INPUT", None)
    assert "NaN or +inf in row 77." in diverged["error"]

    result = command(line)
    assert result.out.splitlines()[3].startswith("1.npy  INVALID_INPUT: the --logits array holds")
    best, corrected = result.out.splitlines()[7:9]
    assert best == f"Best: {expected.best}.npy"
    assert corrected.startswith(f"Corrected loss: {report['best']['corrected_loss']:.6f} (95%")
    assert "warning: 1.npy: " in result.err
    assert "3.npy (4 of 4)" in result.err


@either_way
def test_an_error_names_the_row_of_the_file(command, data, how):
    data.z[101, 1] = np.nan
    np.save("nan.npy", data.z)
    assert command.failure(f"{REPORT} nan.npy {how}") == (
        "nan.npy: the --logits array holds NaN or +inf in row 101. Pass --drop-missing to leave "
        "out rows with NaN."
    )
    message = command.failure(f"{REPORT} nan.npy nan.npy {how}")
    assert message.startswith("every model is invalid. The first is nan.npy: ")
    assert "row 101." in message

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
    assert "needs 5 rows or more, got 4" in command.failure(f"{REPORT} z.npy z.npy")


def test_probabilities_given_as_logits_get_a_warning(command, data):
    np.save("p.npy", softmax(data.z, axis=1))
    assert command(f"{REPORT} z.npy").err == ""
    assert "p.npy: these look like probabilities" in command(f"{REPORT} p.npy").err


def test_a_status_is_one_line_of_warning(command, data):
    y = data.z.argmax(axis=1)
    np.save("y.npy", y)
    result = command(f"{REPORT} z.npy")
    warning, *_ = result.err.splitlines()
    assert warning.startswith("jaxcal: warning: z.npy: SEPARABLE")
    assert "smoothing" not in warning
    assert (result.code, result.out.splitlines()[10].split()) == (0, ["Status", "SEPARABLE"])
    assert "cannot be judged" in result.out

    y[0] = (y[0] + 1) % 3
    np.save("y.npy", y)
    assert "SEPARABLE without one of the folds" in command(f"{REPORT} z.npy z.npy").err


def test_a_stream_finds_far_temperatures_and_shows_progress(command, data, monkeypatch):
    (near,) = command.json(f"{REPORT} z.npy")["files"]
    np.save("z.npy", data.z * 100)
    (far,) = command.json(f"{REPORT} z.npy {STREAM}")["files"]
    assert far["optimal_temperature"] == pytest.approx(100 * near["optimal_temperature"], rel=1e-4)
    monkeypatch.setattr(console, "_PROGRESS_SECONDS", 0)
    assert "jaxcal: z.npy: 50%\n" in command(f"{REPORT} z.npy {STREAM}").err


def test_a_stream_holds_a_small_part_of_the_file(data):
    np.save("y.npy", np.zeros((40, 50), np.int8))
    np.save("z.npy", np.zeros((40, 50, 500), np.float32, order="F"))
    flags = arguments.parse(f"{REPORT} z.npy --max-memory 0.2".split())["flags"]
    tracemalloc.start()
    data = Dataset(flags, flags.sources())
    rows = sum(map(len, data.chunks(data.models[0])))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 2000
    assert peak < Path("z.npy").stat().st_size / 4


def test_pictures(command, stack):
    assert command(f"{REPORT} 0.npy --plot one.PNG").code == 0
    assert Path("one.PNG").read_bytes().startswith(b"\x89PNG")
    assert command(f"{REPORT} 0.npy 1.npy 2.npy --plot all.svg").code == 0
    assert all(
        text in Path("all.svg").read_text()
        for text in ("2.npy, with temperature", "Refinement loss")
    )
    assert "needs a suffix" in command.failure(f"{REPORT} 0.npy --plot 1.npy")
    assert "no directory out" in command.failure(f"{REPORT} 0.npy --plot out/a.png")


def test_a_separable_rival_is_warned_of(command, data):
    z = np.float32(np.eye(3)[data.y] * 30 + data.z)
    one, several = z.copy(), z.copy()
    one[0], several[:10] = -50 * z[0], -z[:10] / 1e4
    np.savez("run.npz", one=one, several=several)
    result = command("report --labels y.npy --logits run.npz:one run.npz:several")
    assert "Best: run.npz:several" in result.out
    assert "run.npz:one: SEPARABLE without one of the folds" in result.err


def test_labels_from_one_are_to_be_renumbered(command, data):
    np.save("y.npy", data.y + 1)
    assert "from 0 to 2. Renumber" in command.failure("report --labels y.npy --logits z.npy")
