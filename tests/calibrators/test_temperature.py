import functools

import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxcal
from jaxcal import Caution
from tests import oracles

Y, Z = oracles.multiclass()


def guarded_temperature(y, z, w):
    """The optimum with half a row more, which is a mistake by the tenth smallest gap."""
    top = np.sort(np.repeat(z, w, axis=0).astype(np.float64))
    gap = np.sort(top[:, -1] - top[:, -2])[9]
    return optimize.minimize_scalar(
        lambda t: oracles.log_loss(y, z, t, w) + gap / (2 * w.sum() * t),
        bounds=(0.01, 100),
        options={"xatol": 1e-9},
    ).x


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
    q = special.softmax(Z / guarded_temperature(Y, Z, w), axis=-1)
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
    assert np.isnan([jaxcal.Temperature(2.0, share)(0.9) for share in (-0.5, 1.5, np.nan)]).all()


def test_a_temperature_for_each_row(mode):
    apply = mode(lambda z, t: jaxcal.apply_temperature_scaling(logits=z, temperature=t))
    t = np.linspace(0.5, 4, 400, dtype=np.float32)
    expected = special.softmax(Z / t[:, None], -1)
    for given in (t, t[:, None]):
        np.testing.assert_allclose(apply(Z, given), expected, atol=1e-6)
    z = Z.reshape(20, 20, 5)
    np.testing.assert_allclose(apply(z, t[:20]), special.softmax(z / t[:20, None, None], -1), 1e-4)
    with pytest.raises(jaxcal.InputError, match="one a row"):
        apply(Z, t[:5])
    with pytest.raises(jaxcal.InputError, match="must be finite and positive"):
        jaxcal.apply_temperature_scaling(logits=Z, temperature=t - 1)
    with pytest.raises(jaxcal.InputError, match="one number"):
        jaxcal.Temperature(t[:5])(logits=Z)


def test_a_given_floor_is_kept():
    y, s = oracles.binary()
    p = special.expit(s.astype(np.float64))
    fitted = jaxcal.fit_temperature(y, p, eps=1e-3, guard=False)
    z = np.log(np.maximum(np.stack([1 - p, p], -1), 1e-3))
    assert fitted.temperature == pytest.approx(oracles.temperature(y, z), rel=1e-5)
    assert fitted(0.0) == pytest.approx(special.expit(np.log(1e-3) / fitted.temperature), rel=1e-5)


def causes(caught):
    return {each.message.cause for each in caught}


def test_options_padded_with_zeros(mode):
    y, p = np.repeat([0, 1], [7, 3]), np.tile([1 - 1e-6, 1e-6, 0, 0, 0, 0], (10, 1))
    found = mode(jaxcal.find_optimal_temperature)(y, p)
    assert found == pytest.approx(16.3054, rel=1e-5)
    q = jaxcal.apply_temperature_scaling(p, found)
    np.testing.assert_allclose(q[0], [0.7, 0.3, 0, 0, 0, 0], rtol=1e-5)


def test_from_hidden_states():
    rng = np.random.default_rng(0)
    hidden, unembedding = (rng.standard_normal(x, np.float32) for x in ((400, 4), (4, 6)))
    z, projected = hidden @ unembedding, jaxcal.Projected(hidden, unembedding)
    y = (z / 2 + rng.gumbel(size=z.shape)).argmax(-1)
    fitted = jaxcal.fit_temperature(y, logits=projected, intercept="auto")
    assert fitted.temperature == pytest.approx(guarded_temperature(y, z, np.ones(400, int)), 1e-5)
    assert fitted.fitted_classes == 6
    for call in (fitted, functools.partial(jaxcal.fit_temperature, y, intercept=True)):
        with pytest.raises(jaxcal.InputError, match="cannot take Projected"):
            call(logits=projected)


def test_an_exact_intercept_agrees_with_the_oracle():
    z = Z + np.arange(5, dtype=np.float32)
    best = optimize.minimize(
        lambda v: 400 * oracles.log_loss(Y, v[0] * z + v[1:]) + 5e-4 * v[1:] @ v[1:],
        np.eye(6)[0],
        tol=1e-8,
    ).x
    fitted = jaxcal.fit_temperature(Y, logits=z, intercept=True, guard=False)
    assert fitted.temperature == pytest.approx(1 / best[0], rel=1e-4)
    np.testing.assert_allclose(fitted.bias, best[1:] - best[1:].mean(), atol=1e-3)
    q = special.softmax(best[0] * z + best[1:], axis=-1)
    np.testing.assert_allclose(fitted(logits=z), q, atol=1e-4)
    entry = fitted.to_entry()
    assert (entry["method"], entry["weights"], entry["smoothing"]) == ("vector_scaling", [1] * 5, 0)
    assert fitted.summary().startswith(f"T = {1 / best[0]:.3f}"[:-1])
    with pytest.raises(jaxcal.InputError, match="smoothing does not go with"):
        jaxcal.fit_temperature(Y, logits=z, intercept=True, smoothing=True)


@pytest.mark.slow
def test_a_shift_is_named_and_removed():
    y, z = oracles.rare_events()
    assert jaxcal.fit_temperature(y, logits=z).status == jaxcal.Status.OK
    with pytest.warns(jaxcal.CalibrationWarning, match="intercept=True") as caught:
        jaxcal.fit_temperature(y, logits=z + 5)
    assert causes(caught) == {Caution.SHIFT}
    for shift in (5, 7):
        fitted = jaxcal.fit_temperature(y, logits=z + shift, intercept=True)
        assert fitted.temperature == pytest.approx(1.02057, rel=5e-3)
        loss = oracles.log_loss(y, oracles.to_logits(fitted(logits=z + shift)))
        assert loss == pytest.approx(0.028196, abs=1e-6)
