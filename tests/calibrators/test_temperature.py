import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from tests import oracles

Y, Z = oracles.multiclass()


@pytest.mark.parametrize("init_temp", [1e-12, 0.3, 1.0, 7.0, 1e12])
def test_start_does_not_matter(init_temp):
    found = jaxcal.find_optimal_temperature(Y, logits=Z, init_temp=init_temp)
    assert found == pytest.approx(oracles.temperature(Y, Z), rel=1e-5)


def test_a_good_model_is_left_alone():
    p = np.repeat([0.01, 0.1, 0.5, 0.9], 100)
    y = np.tile(np.arange(100), 4) < np.round(100 * p)
    assert jaxcal.find_optimal_temperature(y, p) == pytest.approx(1, abs=1e-5)
    assert 0 <= jaxcal.calibration_loss(y, p) < 1e-6


def test_out_of_iterations_gives_the_best_iterate():
    with pytest.warns(jaxcal.CalibrationWarning, match="MAX_ITER"):
        fitted = jaxcal.fit_temperature(Y, logits=Z, max_iter=1, init_temp=1e-9)
    assert fitted.status == jaxcal.Status.MAX_ITER
    assert oracles.log_loss(Y, Z, fitted.temperature) <= oracles.log_loss(Y, Z)


def test_smoothing_counts_the_weights(mode):
    w = np.arange(400) % 3
    fitted = mode(jaxcal.fit_temperature)(Y, logits=Z, sample_weight=w, smoothing=True)
    q = special.softmax(Z / oracles.temperature(Y, Z, w), axis=-1)
    np.testing.assert_allclose(fitted(logits=Z), (w.sum() * q + 1 / 5) / (w.sum() + 1), atol=1e-5)


@pytest.mark.parametrize("shape", [(), (6,), (6, 1)])
def test_apply_keeps_a_binary_shape(shape, mode):
    p = np.random.default_rng(0).random(shape)
    found = mode(jaxcal.apply_temperature_scaling)(p, 2.0)
    assert found.shape == shape
    np.testing.assert_allclose(found, special.expit(special.logit(p) / 2), rtol=1e-5)


def test_apply_keeps_masks_and_has_finite_gradients(strict):
    z = np.array([[[1, -np.inf, 0], [1e4 + 1, -1e9, 1e4]]], np.float32)
    found = jaxcal.apply_temperature_scaling(logits=z, temperature=0.5)
    np.testing.assert_allclose(found[0], [[special.expit(2), 0, special.expit(-2)]] * 2, rtol=1e-5)
    slope = jax.grad(lambda t: jaxcal.apply_temperature_scaling(None, t, logits=z)[0, 0, 0])(1.0)
    assert slope == pytest.approx(-special.expit(1) * special.expit(-1), rel=1e-5)


def test_apply_to_bad_input():
    with pytest.raises(ValueError, match="not a probability in row 1"):
        jaxcal.apply_temperature_scaling([0.5, 3.0])
    with pytest.raises(ValueError, match="temperature must be finite and positive"):
        jaxcal.apply_temperature_scaling([0.5], -1.0)
    traced = jax.jit(jaxcal.apply_temperature_scaling)
    np.testing.assert_array_equal(traced(np.array([0.5, 3.0]), 1.0), [0.5, np.nan])
    assert np.isnan(traced(np.array([0.5, 0.7]), -1.0)).all()


def test_calibrator_remembers_eps():
    y, s = oracles.binary()
    fitted = jaxcal.fit_temperature(y, special.expit(s), eps=1e-3)
    assert fitted(0.0) == pytest.approx(special.expit(np.log(1e-3) / fitted.temperature), rel=1e-5)


def test_a_batch_of_calibrators_needs_vmap():
    batch = jax.vmap(lambda z: jaxcal.fit_temperature(Y, logits=z))(np.stack([Z, 2 * Z]))
    with pytest.raises(ValueError, match="vmap"):
        batch(logits=Z)
    first, second = jax.vmap(lambda cal, z: cal(logits=z))(batch, np.stack([Z, 2 * Z]))
    np.testing.assert_allclose(first, second, atol=1e-5)
