import jax
import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

import jaxcal
from tests import oracles

traced = jax.jit(jaxcal.fit_isotonic)


def expected(y, x, at, w=None):
    x, at = x.astype(np.float64), at.astype(np.float64)
    return IsotonicRegression(out_of_bounds="clip").fit(x, y, sample_weight=w).predict(at)


def test_ties():
    curve = jaxcal.fit_isotonic([1, 1, 0, 0, 1], logits=[1, 1, 1, 2, 3])
    np.testing.assert_allclose(curve(logits=[0, 1, 2, 3, 9]), [0.5, 0.5, 0.5, 1, 1])
    assert curve(1 / (1 + np.exp(-2.5))) == pytest.approx(0.75, abs=1e-5)


def test_separable_and_flat():
    s = np.array([-2.0, -1, 1, np.inf])
    with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE"):
        np.testing.assert_array_equal(
            jaxcal.fit_isotonic([0, 0, 1, 1], logits=s)(logits=s), [0, 0, 1, 1]
        )
    with pytest.warns(jaxcal.CalibrationWarning, match="NO_SIGNAL"):
        np.testing.assert_array_equal(
            jaxcal.fit_isotonic([1, 0, 0, 1], logits=np.zeros(4))(logits=s), 0.5
        )


def test_random_problems(strict):
    rng = np.random.default_rng(0)
    for seed in range(40):
        y, s = oracles.binary(seed, 3000, slope=rng.uniform(-0.2, 3))
        s = np.round(s, seed % 5)
        w = (rng.exponential(size=3000) ** (seed % 3) * (rng.random(3000) > 0.2)).astype(np.float32)
        at = np.append(s, 4 * rng.normal(size=100)).astype(np.float32)
        curve = traced(y, logits=np.where(w > 0, s, np.nan), sample_weight=w)
        np.testing.assert_allclose(curve(logits=at), expected(y, s, at, w), atol=1e-4)


@pytest.mark.slow
def test_a_million_rows():
    y, s = oracles.binary(n=10**6)
    w = np.full(10**6, 0.1, np.float32)
    at = np.linspace(-15, 15, 3100, dtype=np.float32)
    found = traced(y, logits=s, sample_weight=w)(logits=at)
    np.testing.assert_allclose(found, expected(y, s, at), atol=1e-4)


def test_float64_probabilities_near_one_stay_distinct():
    y, s = oracles.binary()
    p = 1 - 1e-10 * np.exp(-s.astype(np.float64) / 4)
    two = np.stack([1 - p, p], -1)
    np.testing.assert_allclose(jaxcal.fit_isotonic(y, two)(two)[:, 1], expected(y, p, p), atol=1e-5)


def test_light_rows_beside_heavy_ones():
    y, s = oracles.binary(n=3000)
    for seed in range(10):
        w = np.where(np.random.default_rng(seed).random(3000) < 0.01, 1e9, 1).astype(np.float32)
        at = np.resize(s, 3100)
        found = traced(y, logits=s, sample_weight=w)(logits=at)
        np.testing.assert_allclose(found, expected(y, s, at, w), atol=1e-4)
