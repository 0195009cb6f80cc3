"""Derivatives of the metrics, against finite differences of float64 references."""

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.isotonic import IsotonicRegression

import jaxcal
from tests import oracles

Y, S = oracles.binary(n=60, slope=0.3)
DIRECTION = np.random.default_rng(1).normal(size=60).astype(np.float32)


def smooth_error(p):
    t = (np.arange(20_000)[:, None] + 0.5) / 20_000

    def excess(width):
        images = [sign * p + 2 * m for sign in (1, -1) for m in (0, 1)]
        return (
            np.abs(sum(stats.norm.pdf(t, x, width) for x in images) @ (Y - p)).mean() / 60 - width
        )

    return optimize.brentq(excess, 0.05, 0.3, xtol=1e-13)


def test_smooth_error_has_first_and_second_derivatives():
    def along(t):
        return jaxcal.smooth_calibration_error(Y, logits=S + t * DIRECTION)

    step = 0.02
    low, middle, high = (
        smooth_error(special.expit(S + t * DIRECTION.astype(float))) for t in (-step, 0, step)
    )
    with jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        first, second = jax.jit(jax.value_and_grad(jax.grad(along)))(0.0)
    assert first == pytest.approx((high - low) / (2 * step), rel=5e-3)
    assert second == pytest.approx((high - 2 * middle + low) / step**2, rel=2e-2)


def test_corp_with_log_loss_has_derivatives_by_the_weights():
    p = special.expit(S.astype(float))

    def parts(w):
        fitted = IsotonicRegression().fit(p, Y, w).predict(p)
        total, after, base = (
            -np.average(special.xlogy(Y, q) + special.xlogy(1 - Y, 1 - q), weights=w)
            for q in (p, fitted, np.average(Y, weights=w))
        )
        return np.array([total - after, base - after, base])

    def corp(w):
        return jaxcal.corp_decomposition(Y, logits=S, sample_weight=w, loss=jaxcal.log_loss)

    w = np.random.default_rng(2).uniform(1, 2, 60)
    expected = np.array([parts(w + d) - parts(w - d) for d in 1e-6 * np.eye(60)]).T / 2e-6
    np.testing.assert_allclose(jax.jit(jax.jacrev(corp))(w), expected, atol=1e-6)
