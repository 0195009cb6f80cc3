import functools

import jax
import numpy as np
import pytest
from scipy import optimize, special
from sklearn.isotonic import IsotonicRegression

import jaxcal
from tests import oracles

exact = functools.partial(jaxcal.fit_isotonic, guard=False)
traced = jax.jit(exact)


def expected(y, x, at, w=None):
    x, at = x.astype(np.float64), at.astype(np.float64)
    return IsotonicRegression(out_of_bounds="clip").fit(x, y, sample_weight=w).predict(at)


def test_ties():
    curve = exact([1, 1, 0, 0, 1], logits=[1, 1, 1, 2, 3])
    np.testing.assert_allclose(curve(logits=[0, 1, 2, 3, 9]), [0.5, 0.5, 0.5, 1, 1], atol=1e-7)
    assert curve(1 / (1 + np.exp(-2.5))) == pytest.approx(0.75, abs=1e-5)


def test_separable_and_flat():
    s = np.array([-2.0, -1, 1, np.inf])
    with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE"):
        np.testing.assert_array_equal(exact([0, 0, 1, 1], logits=s)(logits=s), [0, 0, 1, 1])
    with pytest.warns(jaxcal.CalibrationWarning, match="NO_SIGNAL"):
        np.testing.assert_array_equal(exact([1, 0, 0, 1], logits=np.zeros(4))(logits=s), 0.5)


def test_the_default_fits_platts_targets():
    y, s = oracles.binary()
    p, at = special.expit(s), np.linspace(0, 1, 400, dtype=np.float32)
    targets = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / (402 - y.sum()))
    np.testing.assert_allclose(jaxcal.fit_isotonic(y, p)(at), expected(targets, p, at), atol=1e-5)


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
    np.testing.assert_allclose(exact(y, two)(two)[:, 1], expected(y, p, p), atol=1e-5)


def test_float64_below_the_range_of_float32():
    y, p = [0, 0, 1, 1], np.array([1e-60, 1e-55, 1e-50, 1e-48])
    with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE"):
        curve = exact(y, p)
    assert curve.thresholds.shape == (4,)
    np.testing.assert_array_equal(curve(p), y)
    assert jaxcal.corp_decomposition(y, p) == pytest.approx((0.5, 0.25, 0.25))


@pytest.mark.parametrize("centered", [False, True])
def test_probabilities_of_every_size_keep_their_order(centered, tmp_path):
    y, s = oracles.binary()
    p = 10.0 ** np.clip(6 * s.astype(np.float64) - 50, None, 0)
    p[np.argmin(s)] = 0
    at = np.append(p, np.sqrt(p[1:] * p[:-1]))
    # SciPy, since scikit-learn ties scores that are within 1e-15.
    x, group, w = np.unique(p, return_inverse=True, return_counts=True)
    values = optimize.isotonic_regression(np.bincount(group, y) / w, weights=w).x
    if centered:
        values, run = np.unique(values.round(9), return_inverse=True)
        x = np.bincount(run, w * x) / np.bincount(run, w)
    curve = exact(y, p, centered=centered)
    jaxcal.save_calibration(tmp_path / "config.json", {"head": curve})
    for held in (curve, jaxcal.load_calibration(tmp_path / "config.json")["head"]):
        np.testing.assert_allclose(held(at), np.interp(at, x, values), atol=5e-4)


def test_light_rows_beside_heavy_ones():
    y, s = oracles.binary(n=3000)
    for seed in range(10):
        w = np.where(np.random.default_rng(seed).random(3000) < 0.01, 1e9, 1).astype(np.float32)
        at = np.resize(s, 3100)
        found = traced(y, logits=s, sample_weight=w)(logits=at)
        np.testing.assert_allclose(found, expected(y, s, at, w), atol=1e-4)


def centred(y, x, at, w):
    x, y, w = (a[w > 0].astype(np.float64) for a in (x, y, w))
    levels, run = np.unique(expected(y, x, x, w).round(9), return_inverse=True)
    return np.interp(at, np.bincount(run, w * x) / np.bincount(run, w), levels)


fit_centred = jax.jit(functools.partial(exact, centered=True))
Y, S = oracles.binary()
ONES = np.ones(400, np.float32)


@pytest.mark.parametrize(
    "s",
    [S, S * 1e8, S * 1e-8, S + 1000, -S, np.round(S), np.where(np.arange(400) < 2, -1e8, S)],
)
def test_centred_knots(s):
    for y, w in [(Y, ONES), (Y, np.arange(400) % 4 * ONES), (Y * (S > 6), ONES), (S > 0, ONES)]:
        curve = fit_centred(y.astype(int), logits=s, sample_weight=w.astype(np.float32))
        found = np.interp(s, curve.thresholds, curve.values)
        np.testing.assert_allclose(curve(logits=s), found, atol=1e-6)
        # Float32 holds a knot near 1000 to 6e-5, and the steepest rise is over 0.01.
        np.testing.assert_allclose(found, centred(y, s, s, w), atol=6e-3 if s[0] > 900 else 1e-5)


def test_a_centred_curve_ties_no_scores_between_its_ends():
    curve = fit_centred(Y, logits=S, sample_weight=ONES)
    inside = np.linspace(curve.thresholds[0], curve.thresholds[-1], 400, dtype=np.float32)
    assert (np.diff(curve(logits=inside)) > 0).all()


def test_an_infinite_logit_does_not_move_a_centre():
    s = np.where(np.argmax(S) == np.arange(400), np.inf, S)
    found, plain = (fit_centred(Y, logits=s, sample_weight=w) for w in (ONES, ONES * (s < np.inf)))
    np.testing.assert_allclose(found(logits=S), plain(logits=S), atol=1e-6)


def test_centred_agrees_with_cir_model():
    peer = pytest.importorskip("cir_model").CenteredIsotonicRegression
    wide = S.astype(np.float64)
    theirs = peer(non_centered_points=[]).fit(wide, Y).predict(wide)
    ours = fit_centred(Y, logits=S, sample_weight=ONES)(logits=S)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_the_gradient_of_a_centred_curve():
    def at(s, w):
        return fit_centred(Y, logits=s, sample_weight=w)(logits=np.float32(0.7))

    d_s, d_w = np.random.default_rng(0).normal(size=(2, 400))
    w = np.random.default_rng(1).uniform(1, 2, 400).astype(np.float32)
    by_s, by_w = jax.jit(jax.grad(at, (0, 1)))(S, w)
    ends = [centred(Y, S + h * d_s, 0.7, w + h * d_w) for h in (1e-5, -1e-5)]
    assert by_s @ d_s + by_w @ d_w == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-2)
