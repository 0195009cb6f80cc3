import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcal._src.passes import columns
from jaxcal._src.passes.ranking import smallest
from jaxcal._src.passes.reductions import MAX
from jaxcal._src.solvers import guard, newton


def step(centre, x):
    """Newton's on √(1 + (x - centre³)²), which overshoots from further than 1 away."""
    return -(x - centre**3) * (1 + (x - centre**3) ** 2)


@jax.jit
def solve(centre, active=True, max_iter=50):
    fixed = jax.lax.stop_gradient(centre)

    def propose(x):
        change = step(fixed, x)
        return newton.Proposal(jnp.hypot(1, x - fixed**3), x, change, jnp.abs(change) < 1e-3)

    start = newton.start_at(jnp.zeros(()), jnp.asarray(active))
    minimum = newton.minimise(propose, start, max_iter, fixed)
    return newton.as_optimum(step, centre, minimum.point), minimum.converged


def test_steps_that_overshoot_are_shortened():
    assert solve(3.0) == (pytest.approx(27), True)
    assert solve(3.0, False)[0] == 0
    best, converged = solve(3.0, True, 8)
    assert not converged
    assert 0 < abs(best - 27) < 27


def test_the_optimum_has_first_and_second_derivatives():
    first = jax.grad(lambda centre: solve(centre)[0])
    assert jax.jit(jax.value_and_grad(first))(3.0) == pytest.approx((27, 18))


def test_the_guard_takes_twenty_rows_with_their_ties_and_no_outlier():
    nearest = jax.jit(guard.nearest_rows)
    distance, ones = np.arange(1, 41, dtype=np.float32), np.ones(40, np.float32)
    for distances, counts, expected in [
        (distance, ones, distance <= 20),
        (distance, 2 * ones, distance <= 10),
        (distance, ones * (distance > 5), (distance > 5) & (distance <= 25)),
        (distance.clip(0, 15), ones, distance > 0),
        (distance.clip(30), ones, distance <= 31),
        (np.where(distance < 8, distance, 1e4 * distance), ones * (distance < 9), distance < 8),
        (distance * np.inf, ones, distance < 0),
    ]:
        np.testing.assert_array_equal(nearest(distances, counts), expected)


@pytest.mark.parametrize("shape", [(9, 3), (4000, 10), (4001, 10), (70, 40_000)])
def test_reductions_of_columns(shape):
    rng = np.random.default_rng(0)
    x, w, c = (rng.random(size, np.float32) for size in (shape, (shape[0], 1), (1, shape[1])))

    @jax.jit
    def reduce(x, w, c):
        data = (lambda x, w, c: [w * x, x - c]), [x, w], [c]
        return columns.reduce_columns(*data), columns.reduce_columns(*data, how=MAX)

    terms = np.stack([w * x, x - c]).astype(np.float64)
    sums, largest = reduce(x, w, c)
    np.testing.assert_allclose(sums, terms.sum(1), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(largest, terms.max(1), rtol=1e-6)


@pytest.mark.parametrize("size", [7, 40_003])
def test_the_smallest_few_are_found_wherever_they_lie(size):
    find, noise = jax.jit(lambda x: smallest(x, 10)), np.random.default_rng(0).random(size, "f")
    rows = np.arange(size, dtype=np.float32)
    for values in (noise, rows, -rows, rows % 5000 + noise, np.where(rows < 3, noise, np.inf)):
        found, index = jax.device_get(find(values))
        np.testing.assert_array_equal(found, np.sort(np.r_[values, [np.inf] * 10])[:10])
        np.testing.assert_array_equal(values[index[found < np.inf]], found[found < np.inf])
        assert len(set(index)) == 10


def test_a_long_vector_is_summed_in_blocks_that_overlap():
    x, w = np.random.default_rng(0).random((2, 300_001), np.float32)
    found = jax.jit(lambda *xs: columns.sum_terms(lambda x, w: [w * x, w], *xs))(x, w)
    np.testing.assert_allclose(found, [np.float64(x) @ w, w.sum(dtype=float)], rtol=1e-6)
