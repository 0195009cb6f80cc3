"""Small seeded simulations of how often intervals and tests hold. The benchmark has large ones."""

import functools

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal

pytestmark = pytest.mark.slow

KEYS = jax.random.split(jax.random.key(0), 600)
GRID = np.linspace(-6, 6, 1201)
MASS = special.softmax(-(GRID**2) / 2)


def calibrated(repeats, rows, centre=0.0, groups=None):
    """Labels and log-odds of spread 1. A group shares half of the variance of both noises."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2, repeats, rows))
    if groups is not None:
        noise = (noise + rng.normal(size=noise.shape)[..., groups]) / 2**0.5
    s = (centre + noise[0]).astype(np.float32)
    return special.ndtr(noise[1]) < special.expit(s), s


def each(function, *stacks):
    return jax.device_get(jax.lax.map(lambda x: function(*x), stacks))


@pytest.mark.parametrize(
    ("rows", "centre", "groups"),
    [(50, 0.0, None), (150, -3.2, None), (80, -0.5, np.arange(80) // 4)],
    ids=["50 rows", "9 events", "20 groups"],
)
def test_intervals_hold(rows, centre, groups):
    def intervals(key, y, s):
        resample = functools.partial(jaxcal.bootstrap, key, groups=groups, draws=200)
        return [resample(metric, y, logits=s)[2:4] for metric in truths]

    risk = special.expit(centre + GRID)
    events, others = MASS * risk, MASS * (1 - risk)
    truths = {
        jaxcal.log_loss: MASS @ (special.entr(risk) + special.entr(1 - risk)),
        jaxcal.roc_auc: events @ (np.cumsum(others) - others / 2) / events.sum() / others.sum(),
        jaxcal.calibration_loss: 0,
        jaxcal.calibration_error: 0,
    }
    found = each(intervals, KEYS, *calibrated(600, rows, centre, groups))
    *smooth, binned = (
        np.mean((low <= truth) & (truth <= high))
        for (low, high), truth in zip(found, truths.values(), strict=True)
    )
    # The band is 93 to 98%, and so few samples have a standard error of nearly a point.
    np.testing.assert_allclose(smooth, 0.955, atol=0.025 + (0.95 * 0.05 / 600) ** 0.5)
    assert binned >= 0.93


def assert_level(found, least):
    for p_values in found[1::2]:
        assert least <= np.mean(p_values <= 0.05) <= 0.07


def test_tests_hold_with_rare_events_in_groups():
    groups = np.arange(400) // 8
    test = functools.partial(jaxcal.calibration_test, groups=groups)
    stacks = np.concatenate([calibrated(1000, 400, centre, groups) for centre in (-4, 0)], axis=1)
    found = each(lambda y, s: test(y, logits=s), *stacks)
    assert_level([x[:1000] for x in found], 0)
    assert_level([x[1000:] for x in found], 0.005)


def test_tests_hold_when_groups_err_in_ways_that_cancel():
    """Each group is over- or underconfident, so its residuals sum to about 0."""
    rng, groups = np.random.default_rng(0), np.arange(1200) // 40
    p = rng.uniform(0.25, 0.75, (500, 1200)).astype(np.float32)
    y = rng.random(p.shape) < p + rng.choice([-1, 1], (500, 30))[:, groups] * 0.25 * np.sign(
        p - 0.5
    )
    assert_level(each(functools.partial(jaxcal.calibration_test, groups=groups), y, p), 0.005)


def test_tests_hold_on_downsampled_rows():
    y, s = calibrated(1000, 2000, -3)
    w = np.where(y, 0.1, np.random.default_rng(1).random(y.shape) < 0.1)
    assert_level(
        each(lambda y, s, w: jaxcal.calibration_test(y, logits=s, sample_weight=w), y, s, w), 0.03
    )


def test_tests_hold_on_many_rare_classes():
    rng = np.random.default_rng(0)
    z = (rng.normal(size=(1000, 100, 12)) - 0.7 * np.arange(12)).astype(np.float32)
    y = (z + rng.gumbel(size=z.shape)).argmax(-1)
    assert_level(each(lambda y, z: jaxcal.calibration_test(y, logits=z), y, z), 0.005)


def test_compare_holds_its_level_among_equal_models():
    y, s = calibrated(600, 100)
    models = s[:, None] + 0.5 * np.random.default_rng(1).standard_normal((600, 8, 100), np.float32)

    def least(key, y, s):
        return jaxcal.compare(key, jaxcal.brier_score, y, logits=s, draws=400).p_value.min()

    assert 0.03 <= np.mean(each(least, KEYS, y, models) < 0.05) <= 0.07
