import numpy as np
import pytest

from jaxcal.cli import demo


@pytest.mark.slow
def test_the_demo_learns_and_saves_its_picture(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command("demo --seeds 2 --epochs 8")
    assert result.code == 0
    assert (tmp_path / "jaxcal-demo.png").read_bytes().startswith(b"\x89PNG")
    for rule, line in zip(demo.RULES, result.out.splitlines()[2:], strict=False):
        epoch, accuracy, loss, scaled = map(float, line.removeprefix(rule).split()[:4])
        assert 1 <= epoch <= 8
        assert accuracy > 0.9
        assert 0.05 < scaled < loss + 0.02 < 0.35


def test_the_decomposition_does_not_change_the_training():
    full, plain = demo.train(2, 8), demo.train(2, 8, decompose=False)
    assert set(plain) == {"params", "validation_loss", "accuracy"}
    assert full["refinement_loss"].shape == (2, 8)
    np.testing.assert_allclose(plain["validation_loss"], full["total_loss"], rtol=1e-4)
    np.testing.assert_array_equal(plain["accuracy"], full["accuracy"])
    assert np.all(np.asarray(full["refinement_loss"]) <= np.asarray(full["total_loss"]))


def test_each_rule_keeps_its_own_epoch():
    history = {
        "validation_loss": [[1, 2, 3, 4, 5]],
        "refinement_loss": [[5, 4, 1, 2, 3]],
        "accuracy": [[0.1, 0.9, 0.8, 0.9, 0.7]],
    }
    assert demo.choose_epochs(history).tolist() == [[0, 2, 1, 4]]


def test_the_verdict_is_by_paired_differences():
    scaled = np.array([[0.30, 0.2, 0.21, 0.10], [0.72, 0.6, 0.59, 0.52]])
    scores = {"accuracy": scaled, "loss": scaled, "scaled_loss": scaled}
    lines = demo.summarize(np.zeros((2, 4)), scores).splitlines()
    assert lines[2].split()[-6:] == ["0.510", "+/-", "0.210", "+0.1100", "+/-", "0.0100"]
    assert lines[-3:] == ["  Worse: validation loss", "  As good: accuracy", "  Better: last epoch"]
