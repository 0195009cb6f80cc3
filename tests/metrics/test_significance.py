"""`calibration_test` on rows that are weighted, or not independent."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxcal
from jaxcal import Caution
from tests import oracles

Y, S = oracles.binary(slope=1)
P = special.expit(S).round(2)


def path(residuals):
    sums = residuals @ (P[:, None] <= np.unique(P)[None])
    return np.concatenate([0 * sums[..., :1], sums], axis=-1)


def test_sampling_weights_take_the_variance_from_the_residuals():
    w = np.where(Y, 1e-3, 1.3e-3)
    found = jaxcal.calibration_test(Y, P, sample_weight=jaxcal.SamplingWeights(w))
    u, j = w * (Y - P) * (1 - 2 * P), np.arange(1, 100)
    x = np.ptp(path(w * (Y - P))) / np.linalg.norm(w * (Y - P))
    assert found.spiegelhalter == pytest.approx(u.sum() / np.linalg.norm(u), 1e-4)
    assert found.kuiper_p_value == pytest.approx(
        8 * ((-1) ** (j - 1) * j) @ stats.norm.sf(j * x), 1e-3
    )


def test_groups_agree_with_every_flip_of_their_signs():
    groups = np.arange(400) % 12
    with pytest.warns(jaxcal.CalibrationWarning, match="FEW_GROUPS"):
        found = jaxcal.calibration_test(Y, P, groups=groups)
    paths = path(np.array(list(itertools.product([1, -1], repeat=12)))[:, groups] * (Y - P))
    for p_value, reach in zip(found[1:4:2], (np.ptp(paths, 1), np.abs(paths).max(1)), strict=True):
        assert p_value == pytest.approx(np.mean(reach >= reach[0]), abs=0.03)
    u = np.bincount(groups, (Y - P) * (1 - 2 * P))
    assert found.spiegelhalter == pytest.approx(u.sum() / np.linalg.norm(u), 1e-4)


def test_one_group_is_refused():
    with pytest.raises(jaxcal.InputError, match="two groups"):
        jaxcal.calibration_test(Y, P, groups=["a"] * 400)


@pytest.mark.slow
def test_clustered_rows_are_rejected_at_the_stated_level():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.05, 0.95, (1000, 90)).astype(np.float32)
    y = np.repeat(rng.random((1000, 30)), 3, axis=1) < p
    groups = np.arange(90) // 3
    found = jax.lax.map(lambda x: jaxcal.calibration_test(*x, groups=groups), (y, p))
    for p_values in found[1::2]:
        assert np.mean(p_values <= 0.05) == pytest.approx(0.05, abs=0.02)


@pytest.mark.slow
def test_downsampled_rows_are_rejected_at_the_stated_level():
    rng = np.random.default_rng(0)
    p = special.expit(rng.normal(-3, 1.5, (1000, 2000))).astype(np.float32)
    y = rng.random(p.shape) < p
    w = np.where(y, 1, 10 * (rng.random(p.shape) < 0.1))
    found = jax.lax.map(
        lambda x: jaxcal.calibration_test(*x[:2], sample_weight=jaxcal.SamplingWeights(x[2])),
        (y, p, w),
    )
    for p_values in found[1::2]:
        assert np.mean(p_values <= 0.05) == pytest.approx(0.05, abs=0.02)


def test_a_few_rows_that_hold_the_sampling_weight_are_warned_of():
    w = jaxcal.SamplingWeights(np.where(np.arange(400) < 5, 1000.0, 1))
    with pytest.warns(jaxcal.CalibrationWarning, match="FEW_GROUPS.*most of the weight"):
        jaxcal.calibration_test(Y, P, sample_weight=w)


def test_fractional_counts_are_warned_of_where_their_sum_matters():
    w = np.full(400, 0.5)
    with pytest.warns(jaxcal.CalibrationWarning) as caught:  # noqa: PT031
        jaxcal.calibration_test(Y, P, sample_weight=w)
        jaxcal.calibration_error(Y, P, sample_weight=w, norm="l2", debiased=True)
        jaxcal.calibration_error(Y, P, sample_weight=w)
    assert [x.message.cause for x in caught] == [Caution.WEIGHTS_AS_COUNTS] * 2
