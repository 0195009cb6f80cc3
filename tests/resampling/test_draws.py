import jax
import numpy as np
from scipy import stats

from jaxcal._src.resampling import student
from jaxcal._src.resampling.draws import _remainder, map_draws, map_weights, scatter, units_of

KEY = jax.random.key(0)


def counts(live, groups=None, elements=1):
    @jax.jit
    def draw(live, groups):
        options = {"are_repeats": False, "draws": 2000, "elements": elements}
        return map_draws(lambda drawn, _: drawn, KEY, units_of(live, groups), 1.0 * live, **options)

    return np.asarray(draw(live, groups))


def test_counts_are_multinomial_whatever_the_batch():
    found = counts(np.ones(20, bool))
    assert (found.sum(axis=1) == 20).all()
    np.testing.assert_allclose(found.mean(axis=0), 1, atol=0.09)
    np.testing.assert_allclose(np.cov(found.T), np.eye(20) - 1 / 20, atol=0.15)
    np.testing.assert_array_equal(counts(np.ones(20, bool), elements=2**18 + 1), found)


def test_a_group_is_drawn_as_one_row_whatever_its_name_and_the_masked_rows():
    groups = np.array([7, 5, 5, 2, 0, 7, 2, 0, 3], np.int32)
    live = np.array([0, 1, 1, 1, 0, 1, 1, 0, 1], bool)
    found = counts(live, groups)
    assert not found[:, ~live].any()
    np.testing.assert_array_equal(found[:, live], counts(np.ones(4, bool))[:, [0, 0, 1, 2, 1, 3]])


def test_repeats_are_drawn_as_poisson_counts():
    means = np.float32([0, 0.3, 1, 3.9, 4, 20, 1e4])
    options = {"are_repeats": True, "draws": 50_000, "blocks": 0, "elements": 7}
    first, *found = np.asarray(map_weights(lambda w: w, KEY, units_of(means > 0), means, **options))
    np.testing.assert_array_equal(first, means)
    for share in (0.02, 0.3, 0.7, 0.98):
        cut = stats.poisson.ppf(share, means)
        np.testing.assert_allclose(
            np.mean(found <= cut, 0), stats.poisson.cdf(cut, means), atol=0.007
        )


def test_repeats_are_drawn_and_left_out_as_their_rows_would_be():
    w, q = np.float32([0, 1, 2, 10, 11, 50, 1e4]), np.exp(-1)
    options = {"are_repeats": True, "draws": 50_000, "elements": 7}
    drawn, left = np.asarray(map_draws(lambda *both: both, KEY, units_of(w > 0), w, **options))
    for share in (0.02, 0.3, 0.7, 0.98):
        cut = stats.binom.ppf(share, w, q)
        np.testing.assert_allclose(np.mean(left <= cut, 0), stats.binom.cdf(cut, w, q), atol=0.007)
    np.testing.assert_allclose(drawn.mean(0), w, rtol=0.02)
    np.testing.assert_allclose(drawn.var(0), w, rtol=0.08)
    assert np.array_equal(drawn == 0, left == w)


def test_scattered_counts_are_multinomial_whatever_the_masked_rows():
    for count in (1, 7, 30, 5000):
        counts = np.full(20_000, count, np.float32)
        found = np.asarray(jax.jit(scatter, static_argnums=3)(KEY, counts, counts > 0, 5))
        assert (found.sum(axis=1) == count).all()
        np.testing.assert_allclose(found.mean(0), count / 5, rtol=0.05)
        np.testing.assert_allclose(np.cov(found.T) / count, np.eye(5) / 5 - 1 / 25, atol=0.008)
    mask = np.arange(20_000) % 2 == 1
    spaced = jax.jit(scatter, static_argnums=3)(KEY, counts * mask, mask, 5)
    np.testing.assert_array_equal(spaced[mask], found[:10_000])


def test_remainders_are_exact():
    x, n = np.random.default_rng(0).integers(1, 2**32, (2, 10_000), np.uint32)
    x[:100], n = 2**32 - 1, np.maximum(n >> np.arange(10_000, dtype=np.uint32) % 32, 1)
    np.testing.assert_array_equal(jax.jit(_remainder)(x, n), x % n)


def test_the_jackknife_leaves_out_each_unit_once():
    for rows in (6, 300):
        w = np.ones(rows, np.float32)
        options = {"are_repeats": None, "draws": 2, "blocks": 6, "elements": rows}
        found = jax.jit(
            lambda w, o=options: map_weights(lambda w: w, KEY, units_of(w > 0), w, **o)
        )(w)
        np.testing.assert_array_equal(np.sum(np.asarray(found[3:]) == 0, axis=0), 1)
        assert np.max(np.mean(np.asarray(found[3:]) == 0, axis=1)) < 0.25


def test_widening_follows_students_t():
    size = np.float32([5, 10, 100, 1e7])
    reach = student.widened(student.normal_reach(0.95), size)
    np.testing.assert_allclose(reach, stats.t.ppf(0.975, size - 1) * (1 - 1 / size) ** -0.5, 6e-3)
    np.testing.assert_allclose(student.normal_tails(student.narrowed(reach, size)), 0.05, 1e-4)
