"""A curve warns when its clip or the sum of its weights changes the answer, and only then."""

import warnings

import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Caution
from tests import oracles

Y, S = oracles.binary(n=1000)
RARE = oracles.binary(n=100_000, slope=1, shift=-7, spread=1)
FITS = [jaxcal.fit_platt, jaxcal.fit_beta, jaxcal.fit_spline]


def causes(function, *args, **kwargs):
    with warnings.catch_warnings(
        record=True, action="always", category=jaxcal.CalibrationWarning
    ) as caught:
        result = function(*args, **kwargs)
    return result, [warning.message.cause for warning in caught]


def test_a_clip_that_ties_scores():
    q, found = causes(jaxcal.Platt(1.0, 0.0), [1e-9, 1e-8, 1e-7])
    np.testing.assert_allclose(q, 1e-6, rtol=1e-5)
    assert found == [Caution.CLIP]


@pytest.mark.parametrize("fit", FITS)
def test_a_fit_that_its_clip_changes(fit):
    p = special.expit(3 * S.astype(np.float64) - 10)
    assert Caution.CLIP in causes(fit, Y, p, eps=1e-6)[1]
    assert causes(fit, Y, special.expit(1.5 * S.astype(np.float64)), eps=1e-6)[1] == []


def test_the_clip_is_named_when_it_leaves_no_signal():
    p = 1e-9 * special.expit(S.astype(np.float64))
    assert causes(jaxcal.fit_platt, Y, p)[1] == [Caution.CLIP, jaxcal.Status.NO_SIGNAL]
    assert causes(jaxcal.fit_heads, {"a": (Y, p)})[1] == [Caution.CLIP, jaxcal.Status.NO_SIGNAL]


def test_the_warning_follows_the_change_that_the_clip_makes():
    """Against float64 fits with and without the clip, away from the threshold of 0.05."""
    seen = set()
    for seed, scale in enumerate(np.geomspace(1.2, 4, 25)):
        y, s = oracles.binary(seed, n=1000)
        s = np.clip(scale * s.astype(np.float64), -30, 30)
        (a, b), (c, d) = oracles.platt(y, s), oracles.platt(y, np.clip(s, -13.8155, 13.8155))
        curvature = special.expit(a * s + b) * special.expit(-a * s - b)
        change = np.sqrt(np.average(((a - c) * s + b - d) ** 2, weights=curvature))
        if not 0.03 < change < 0.08:
            seen.add(change > 0.05)
            assert bool(causes(jaxcal.fit_platt, y, special.expit(s))[1]) == (change > 0.05)
    assert seen == {False, True}


def test_weights_read_as_counts():
    y, s = RARE
    w = np.full(len(y), 1 / len(y))
    curve, found = causes(jaxcal.fit_platt, y, logits=s, sample_weight=w)
    assert found == [Caution.WEIGHTS_AS_COUNTS]
    assert curve(logits=s).mean() > 1.5 * y.mean()
    curve = jaxcal.fit_platt(y, logits=s, sample_weight=jaxcal.SamplingWeights(w))
    assert (curve.a, curve.b) == pytest.approx(oracles.platt(y, s), abs=1e-4)
    assert curve.items == len(y)


@pytest.mark.parametrize("fit", FITS)
def test_fractions_are_noted_only_where_their_sum_matters(fit):
    w = np.random.default_rng(0).uniform(0.5, 1.5, 1000)
    assert causes(fit, Y, logits=S, sample_weight=w)[1] == []
    assert causes(fit, Y, logits=S, sample_weight=w / 1e6)[1] == [Caution.WEIGHTS_AS_COUNTS]
    assert causes(fit, Y, logits=S, sample_weight=w.round(), l2=1e3)[1] == []


def test_smoothed_targets_depend_on_the_sum():
    w = np.full(1000, 1e-3)
    for smoothing, expected in [(False, []), (True, [Caution.WEIGHTS_AS_COUNTS])]:
        options = {"sample_weight": w, "smoothing": smoothing, "l2": 0.0}
        assert causes(jaxcal.fit_platt, Y, logits=S, **options)[1] == expected
