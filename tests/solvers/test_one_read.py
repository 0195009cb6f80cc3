"""The one-read path gives the checked passes' answer, or does not vouch for its own."""

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.solvers import one_read
from tests import oracles

N, K = 8_192, 40
Y, Z = oracles.multiclass(n=N, k=K)
ONES = np.ones(N, np.float32)
RNG = np.random.default_rng(1)


@pytest.fixture(autouse=True)
def small_tables_qualify(monkeypatch):
    monkeypatch.setattr(one_read, "_FEWEST_ELEMENTS", N * K)


@jax.jit
def both(y, w, y_pred=None, logits=None):
    inputs = read_inputs(y, y_pred, logits, w)
    assert one_read.applies(inputs)
    parts = jaxcal.loss_decomposition(y, y_pred, logits=logits, sample_weight=w)
    return parts, one_read.find_optimum(inputs)[1]


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def check(parts, y, z, w):
    found = [parts[key] for key in ("total_loss", "refinement_loss", "optimal_temperature")]
    np.testing.assert_allclose(
        found, oracles.decomposition(y[w > 0], z[w > 0], w[w > 0]), rtol=1e-5
    )
    assert parts["status"] == jaxcal.Status.OK


IS_OTHER = np.arange(K) != Y[:, None]
VALID = {
    "plain": (Y, Z, ONES, True),
    "small": (Y, Z / 1e4, ONES, True),
    "offset": (Y, Z + np.float32(100), ONES, True),
    "masks": (Y, changed(Z, IS_OTHER & (RNG.random(Z.shape) < 0.1), -np.inf), ONES, True),
    "padding": (changed(Y, 17, -100), changed(Z, 17, np.nan), changed(ONES, 17, 0), True),
    "weights": (Y, Z, RNG.uniform(0.5, 1, N).astype("f"), True),
    "large": (Y, Z * 100, ONES, False),
    "one outlier": (Y, changed(Z, (5, Y[5]), -200), ONES, False),
    "misleading subsample": (Y, changed(Z, np.s_[::17], Z[::17] / 10), ONES, False),
    "empty subsample": (Y, Z, changed(ONES, np.s_[::17], 0), False),
}


@pytest.mark.parametrize("name", VALID)
def test_valid_logits(name):
    y, z, w, is_fast = VALID[name]
    parts, vouched = both(y, w, logits=z)
    check(parts, y, z, w)
    assert vouched == is_fast


def test_most_random_problems_take_one_read():
    rng, vouched = np.random.default_rng(0), 0
    for seed in range(10):
        y, z = oracles.multiclass(seed, N, K, *np.exp(rng.uniform([-1, -2], [2, 0.5])))
        z += rng.normal(0, seed, (N, 1)).astype("f")
        parts, is_fast = both(y, ONES, logits=z)
        check(parts, y, z, ONES)
        vouched += is_fast
    assert vouched >= 8


@pytest.mark.parametrize(
    ("y", "z", "w"),
    [
        *((Y, changed(Z, (5, Y[5] - 1), x), ONES) for x in (np.nan, np.inf)),
        *((Y, changed(Z, (5, Y[5]), x), ONES) for x in (np.nan, np.inf, -np.inf)),
        (Y, changed(Z, 5, np.finfo("f").min), ONES),
        *((changed(Y, 5, x), Z, ONES) for x in (-1, K)),
        *((Y, Z, changed(ONES, 5, x)) for x in (-1, np.nan, np.inf)),
        (Y, Z, 0 * ONES),
    ],
)
def test_invalid_input_falls_back(y, z, w):
    assert both(y, w, logits=z)[0]["status"] == jaxcal.Status.INVALID_INPUT


def test_no_optimum_falls_back():
    assert both(Z.argmax(-1), ONES, logits=Z)[0]["status"] == jaxcal.Status.SEPARABLE
    assert both(Y, ONES, logits=-Z)[0]["status"] == jaxcal.Status.NO_SIGNAL


def test_probabilities():
    p = special.softmax(VALID["masks"][1].astype(float), -1).astype("f")
    parts, vouched = both(Y, ONES, p)
    check(parts, Y, VALID["masks"][1], ONES)
    assert vouched
    for bad in (changed(p, 5, 2 * p[5]), changed(p, 5, p[5] + np.resize([1, -1], K))):
        assert both(Y, ONES, bad)[0]["status"] == jaxcal.Status.INVALID_INPUT


@pytest.mark.slow
def test_under_vmap_and_grad():
    def refinement(z):
        return jaxcal.ts_refinement_loss(Y, logits=z)

    each, (_, loss, temperature) = jax.jit(jax.vmap(refinement)), oracles.decomposition(Y, Z)
    np.testing.assert_allclose(each(np.stack([Z, Z / 2])), [loss, loss], rtol=1e-5)
    np.testing.assert_allclose(each(np.stack([Z, Z * np.nan])), [loss, np.nan], rtol=1e-5)
    expected = (special.softmax(Z / temperature, -1) - ~IS_OTHER) / temperature / N
    np.testing.assert_allclose(jax.jit(jax.grad(refinement))(Z), expected, atol=1e-9)
