import jax
import numpy as np
import pytest
from scipy import optimize, special

from jaxcal._src.passes.ranking import rank
from jaxcal._src.solvers.isotonic import pool

N = 2**14  # The fewest rows for which the blocks move to a shorter array.
RNG = np.random.default_rng(0)
S = RNG.normal(size=N).astype(np.float32)
RISING, ONES = special.expit(S), np.ones(N)
Y, ORDER = RNG.random(N) < RISING, np.argsort(S)


def changed(x, rows, values):
    x = x.copy()
    x[ORDER[rows]] = values
    return x


CASES = {
    "noisy": (S, Y, ONES),
    "ties": (np.round(S, 3), Y, RNG.integers(0, 3, N)),
    "few scores": (np.round(S), Y, ONES / 10),
    "no signal": (S, RNG.random(N) < 0.01, ONES),
    "uneven weights": (S, Y, np.exp(8 * RNG.normal(size=N))),
    "nothing to pool": (S, RISING, ONES),
    "little to pool": (S, np.clip(RISING + 1e-4 * RNG.normal(size=N), 0, 1), ONES),
    "a heavy first row": (S, changed(RISING, 0, 0.9), changed(ONES, 0, 1e6)),
    "a heavy fall, then a rise": (S, changed(RISING, -2, 0), changed(ONES, [-2, -1], [1e4, 1e9])),
}


@jax.jit
def solve(s, y, w):
    ranked = rank(s, None, y, w)
    return ranked.scores, *pool(ranked)


@pytest.mark.parametrize("name", CASES)
def test_pooling_agrees_with_scipy(name):
    check(*CASES[name])


def check(*columns):
    s, y, w = (np.asarray(x, np.float32) for x in columns)
    scores, values, run = map(np.asarray, solve(s, y, w))
    live = w > 0
    distinct, group = np.unique(s[live], return_inverse=True)
    weight = np.bincount(group, w[live])
    best = optimize.isotonic_regression(np.bincount(group, (w * y)[live]) / weight, weights=weight)
    at = np.searchsorted(distinct, scores[: live.sum()])
    np.testing.assert_allclose(values[: live.sum()], best.x[at], atol=2e-5)
    np.testing.assert_array_equal(np.sign(np.diff(values)), np.diff(run))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["noisy", "nothing to pool", "little to pool"])
def test_blocks_that_move_to_a_shorter_array_twice(name):
    s, y, w = (np.tile(x, 16) for x in CASES[name])
    check(s + np.repeat(np.arange(16), N) * (1e-5 if name == "noisy" else 0), y, w)


def test_rank_orders_by_both_keys_and_keeps_the_order_of_ties():
    s, fine = np.round(S[:400]) * 1e30, np.round(S[400:800]) * 1e-30
    w = (np.arange(400) % 7 > 0).astype(np.float32)
    order = np.lexsort((fine, np.where(w > 0, s, np.inf)))
    given = s, fine, np.arange(400, dtype=np.float32), w
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    exported = [
        jax.export.export(jax.jit(lambda *x: rank(*x).outcomes))(*x) for x in (given, [rows] * 4)
    ]
    for program in exported:
        np.testing.assert_array_equal(program.call(*given), order)
