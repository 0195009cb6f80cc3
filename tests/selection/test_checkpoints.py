import functools

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Status
from tests import oracles

KEY = jax.random.key(0)
Y, Z = oracles.multiclass()
NOISE = np.random.default_rng(1).normal(size=(5, *Z.shape))
STACK = np.float32(
    [c * (Z + s * e) for c, s, e in zip((1, 0.5, 3, 1, 2), (5, 2, 0, 3, 4), NOISE, strict=True)]
)
EXPECTED = np.array([oracles.decomposition(Y, z) for z in STACK])


@pytest.mark.parametrize("batch_size", [None, 2])
def test_sweep(batch_size):
    parts = jaxcal.sweep(Y, logits=STACK, batch_size=batch_size)
    found = [parts[key] for key in ("total_loss", "refinement_loss", "optimal_temperature")]
    np.testing.assert_allclose(found, EXPECTED.T, rtol=1e-5)


def test_sweep_of_binary_probabilities():
    with pytest.warns(jaxcal.CalibrationWarning, match=r"Checkpoints \[1\]: SEPARABLE"):
        parts = jaxcal.sweep([0, 1, 0, 1], [[0.1, 0.4, 0.6, 0.9], [0.1, 0.6, 0.4, 0.9]])
    np.testing.assert_allclose(parts["refinement_loss"], [0.510540, 0], atol=1e-5)


def test_select_checkpoint():
    fold = np.arange(400) % 4
    found = jaxcal.select_checkpoint(KEY, Y, logits=STACK, folds=fold, intercept=False)
    assert found.best == 2 != EXPECTED[:, 0].argmin()
    assert found.calibrator.temperature == pytest.approx(EXPECTED[2, 2], rel=1e-5)
    e = np.array(
        [
            [oracles.log_loss(Y, z, oracles.temperature(Y, z, ~held), held) for z in STACK]
            for held in (fold == np.arange(4)[:, None])
        ]
    )
    assert found.cv_loss == pytest.approx(e[:, 2].mean(), abs=1e-5)
    assert found.tibshirani.bias == pytest.approx(np.mean(e[:, 2] - e.min(1)), abs=1e-5)
    assert found.interval[0] < found.corrected_loss < found.interval[1]
    assert found.corrected_loss == pytest.approx(float(found.cv_loss), abs=0.02)

    diverged = STACK.copy()
    diverged[[0, 2], 7] = np.nan
    with pytest.warns(jaxcal.CalibrationWarning, match=r"Checkpoints \[0, 2\].*row 7"):
        found = jaxcal.select_checkpoint(KEY, Y, logits=diverged, folds=fold, intercept=False)
    assert (found.best, found.status) == (1, Status.OK)
    assert np.isfinite(found.corrected_loss)
    assert found.decomposition["status"][2] == Status.INVALID_INPUT


def test_refusals():
    with pytest.raises(ValueError, match=r"Every checkpoint.*out of range"):
        jaxcal.sweep(Y + 1, logits=STACK)
    with pytest.raises(ValueError, match=r"each of the 400 checkpoints.*\(400,\)"):
        jaxcal.sweep(Y, logits=Z)
    with pytest.raises(ValueError, match="must be a stack"):
        jaxcal.sweep(Y, logits=Z[:, 0])


def test_folds_that_separate_by_luck_do_not_inflate_the_estimate():
    stack = np.float32(np.eye(5)[Y] * 9 + NOISE)
    stack[:, 0] = np.roll(stack[:, 0], 1, axis=-1) / 3  # The one mistake is in the first fold.
    found = jaxcal.select_checkpoint(KEY, Y, logits=stack)
    assert found.status == Status.OK
    assert found.refinement_loss < found.cv_loss < 0.03
    assert found.corrected_loss < 0.03


def test_biased_classes_do_not_hide_the_better_checkpoint(mode):
    stack = STACK.copy()
    stack[2, :, 0] += 40
    assert np.argmin([oracles.decomposition(Y, z)[1] for z in stack]) != 2
    found = mode(jaxcal.select_checkpoint)(KEY, Y, logits=stack)
    assert (found.best, found.status) == (2, Status.OK)
    calibrated = stack[2] / found.calibrator.temperature + found.calibrator.bias
    assert oracles.log_loss(Y, calibrated) == pytest.approx(EXPECTED[2, 1], abs=0.015)
    assert found.decomposition["optimism"][2] == pytest.approx(4 / 400, rel=0.1)


@pytest.mark.slow
def test_an_intercept_finds_the_better_checkpoint_behind_a_shift():
    y, s = oracles.binary(n=1000, slope=1)
    stack = np.stack([s + 6, s + 3 * np.float32(NOISE.ravel()[:1000])])
    with pytest.warns(jaxcal.CalibrationWarning, match=r"Checkpoints \[0\]: SHIFT"):
        assert jaxcal.sweep(y, logits=stack)["refinement_loss"].argmin() == 1
    fold = np.arange(1000) % 2
    found = jaxcal.select_checkpoint(KEY, y, logits=stack, folds=fold, intercept=True)
    curves = np.array([oracles.platt(y, stack[0], 0, w) for w in (fold == 1, fold == 0, fold < 2)])
    a, b = curves[fold].T
    assert found.best == 0
    assert found.cv_loss == pytest.approx(oracles.log_loss(y, a * stack[0] + b), abs=1e-4)
    expected = special.expit(curves[2, 0] * stack[0] + curves[2, 1])
    np.testing.assert_allclose(found.calibrator(logits=stack[0]), expected, atol=1e-3)
    parts = jaxcal.sweep(y, logits=stack, intercept=True)
    np.testing.assert_allclose(
        parts["optimal_bias"], found.decomposition["optimal_bias"], atol=1e-3
    )


def test_wrappers_go_around_the_stack():
    maps = STACK.reshape(5, 20, 20, 5).transpose(0, 1, 3, 2)
    parts = jaxcal.sweep(Y.reshape(20, 20), logits=jaxcal.Multiclass(maps, axis=2))
    np.testing.assert_allclose(parts["refinement_loss"], EXPECTED[:, 1], rtol=1e-5)
    y, s = oracles.binary()
    w, stack = 1 + np.arange(400) % 3, jaxcal.Binary(np.stack([s, 2 * s]).reshape(2, 100, 4))
    weights = jaxcal.SamplingWeights(1e-3 * w.reshape(100, 4))
    parts = jaxcal.sweep(y.reshape(100, 4), logits=stack, sample_weight=weights)
    expected = oracles.temperature(y, s, w) * np.array([1, 2])
    np.testing.assert_allclose(parts["optimal_temperature"], expected, rtol=1e-5)
    with pytest.raises(jaxcal.InputError, match="score_checkpoint"):
        jaxcal.sweep(Y, logits=jaxcal.Projected(STACK, np.eye(5)))


@pytest.mark.slow
def test_groups_are_held_out_and_drawn_whole_and_padding_changes_nothing():
    select = functools.partial(jaxcal.select_checkpoint, KEY, intercept=False)
    once = select(Y[:100], logits=STACK[:, :100], groups=np.arange(100))
    rows = np.arange(100).repeat(4)
    # A JAX array is not padded, and the first of two sample axes is the groups.
    copied = select(Y[rows].reshape(100, 4), logits=jax.device_put(STACK[:, rows.reshape(100, 4)]))
    assert copied.cv_loss == pytest.approx(float(once.cv_loss), abs=1e-5)
    np.testing.assert_allclose(copied.interval, once.interval, atol=1e-5)
    with pytest.raises(jaxcal.InputError, match="no row of positive weight"):
        select(Y, logits=STACK, groups=rows % 3)
    with pytest.warns(jaxcal.CalibrationWarning, match="With 7 groups"):
        select(Y, logits=STACK, groups=rows % 7)
