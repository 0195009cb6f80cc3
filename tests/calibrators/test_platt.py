import warnings

import jax
import numpy as np
import pytest
from scipy import special
from sklearn.calibration import _sigmoid_calibration

import jaxcal
from jaxcal import Status
from tests import oracles

S, Y = np.array([-2, -1, -0.5, 0.5, 1, 2], np.float32), np.array([0, 0, 1, 0, 1, 1])
traced = jax.jit(jaxcal.fit_platt)


def check(curve, y, s, l2=1e-3, w=None):
    a, b = oracles.platt(y, s, l2, w)
    s = s.astype(np.float64)
    found = special.expit(float(curve.a) * s + float(curve.b))
    np.testing.assert_allclose(found, special.expit(a * s + b), atol=1e-4)


def test_real_predictions(real, mode):
    correct, confidence = real.p.argmax(-1) == real.y, real.p.max(-1)
    curve = mode(lambda y, p: jaxcal.fit_platt(y, p, eps=1e-6))(correct, confidence)
    assert (curve.a, curve.b) == pytest.approx((real.a, real.b), abs=1e-4)
    assert (curve.items, curve.status) == (len(real.y), Status.OK)


@pytest.mark.parametrize("scale", [1, 1e8, 1e-8])
def test_scale_does_not_matter(scale, mode):
    curve = mode(jaxcal.fit_platt)(Y, logits=S * scale, l2=0.0)
    expected = [0.062842, 0.205689, 0.337254, 0.662746, 0.794311, 0.937158]
    np.testing.assert_allclose(curve(logits=S * scale), expected, atol=1e-5)


def test_a_good_model_is_left_alone():
    p = np.repeat([0.01, 0.1, 0.5, 0.9], 100)
    y = np.tile(np.arange(100), 4) < np.round(100 * p)
    for given in (p, np.stack([1 - p, p], -1)):
        curve = jaxcal.fit_platt(y, given)
        assert (curve.a, curve.b) == pytest.approx((1, 0), abs=1e-5)
        np.testing.assert_allclose(curve(given), given, atol=1e-5)
    assert curve(0.9) == pytest.approx(0.9, abs=1e-5)
    assert curve(1.0) == pytest.approx(1 - 1e-6, abs=2e-7)


def test_random_problems(strict):
    rng = np.random.default_rng(0)
    for seed in range(80):
        y, s = oracles.binary(seed, slope=np.exp(rng.uniform(-2.3, 1)), shift=rng.uniform(-5, 5))
        s = s * np.float32(10 ** rng.uniform(-3, 5)) + np.float32(seed % 3 == 0)
        w = rng.integers(0, 4, 400).astype(np.float32)
        l2 = float(rng.choice([1e-3, 1e-3, 10.0]))
        curve = traced(y, logits=s, sample_weight=w, l2=l2)
        assert curve.status < Status.MAX_ITER
        check(curve, y, s, l2, w)


def with_outlier(label, value=1e8):
    y, s = oracles.binary()
    y[0], s[0] = label, value
    return y, s


Y400, S400 = oracles.binary()
CROWDED = special.logit(np.linspace(0.6, 0.7, 400, dtype=np.float32))
HARD = {
    "right outlier": (*with_outlier(1), Status.OK),
    "wrong outlier": (*with_outlier(0), Status.NOT_RISING),
    "falling": (1 - Y400, S400, Status.NOT_RISING),
    "crowded": ((np.arange(400) % 25 > 0).astype(int), CROWDED, Status.OK),
    "constant": (Y400, S400 * 0 + 0.5, Status.NO_SIGNAL),
    "ulps apart": (Y400, 1 + np.arange(400, dtype=np.float32) % 4 * 2**-23, Status.OK),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_cases(name):
    y, s, status = HARD[name]
    with warnings.catch_warnings(record=True, action="always") as caught:
        curve = jaxcal.fit_platt(y, logits=s)
    assert curve.status == status
    assert [str(w.message).split(":")[0] for w in caught] == ([status.name] if status else [])
    check(curve, y, s)


def test_infinite_logits_on_the_right_side_cost_nothing():
    y, s = with_outlier(1, np.inf)
    check(jaxcal.fit_platt(y, logits=s), y[1:], s[1:])


@pytest.mark.parametrize("s", [[1, 2, 3, 4, 5, 6], [1, 2, 3, 3, 5, 6]])
def test_separable_rows_need_no_penalty(s):
    y, s = np.array([0, 0, 0, 1, 1, 1]), np.array(s, np.float32)
    curve = traced(y, logits=s, l2=0.0)
    assert curve.status == Status.OK
    assert 0.5 < curve.a < 4


def test_one_class_is_named_and_never_certain():
    with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE"):
        curve = jaxcal.fit_platt(Y400 * 0 + 1, logits=S400 + 9)
    assert 0.99 < curve(logits=S400 + 9).mean() < 0.9999


def test_many_rows_start_from_a_subsample():
    for copies, (y, s) in [(2500, oracles.binary(shift=2)), (2500, with_outlier(0, 1e3)[:2])]:
        curve = traced(np.roll(np.tile(y, copies), 1), logits=np.roll(np.tile(s, copies), 1))
        check(curve, y, s, 1e-3 / copies)


def test_smoothed_targets_agree_with_scikit_learn():
    curve = jaxcal.fit_platt(Y400, logits=S400, smoothing=True, l2=0.0)
    a, b = _sigmoid_calibration(S400.astype(np.float64), Y400)
    assert (curve.a, curve.b) == pytest.approx((-a, -b), abs=1e-5)


def test_gradient_matches_finite_differences():
    direction = np.random.default_rng(0).normal(size=400)
    found = jax.jit(jax.grad(lambda s: traced(Y400, logits=s)(logits=1.0)))(S400) @ direction
    ends = [special.expit(sum(oracles.platt(Y400, S400 + h * direction))) for h in (1e-5, -1e-5)]
    assert found == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-3)


def test_refusals():
    with pytest.raises(ValueError, match="top_label"):
        jaxcal.fit_platt([0], [[0.2, 0.3, 0.5]])
    with pytest.raises(ValueError, match="l2 must be"):
        jaxcal.fit_platt(Y, logits=S, l2=-1)
    assert traced(Y, logits=S, l2=-1.0).status == Status.INVALID_INPUT
    with pytest.warns(jaxcal.CalibrationWarning, match="MAX_ITER"):
        jaxcal.fit_platt(Y400, logits=S400, max_iter=2)


@pytest.mark.parametrize("mask", [1e9, np.finfo(np.float32).max])
def test_all_masks_are_alike_under_smoothing(mask):
    curves = [
        jaxcal.fit_platt(y, logits=s, smoothing=True)
        for y, s in (with_outlier(1, mask), with_outlier(1, np.inf))
    ]
    assert curves[0].a == curves[1].a > 0.4
