"""`calibration_test` on rows that are weighted or not independent, and on many classes."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxcal
from jaxcal import Fault
from tests import oracles

Y, S = oracles.binary(slope=1)
P = special.expit(S).round(2)
RESIDUALS, TILT, GROUPS = Y - P.astype(float), 1 - 2.0 * P, np.arange(400) // 10


def kuiper_p_value(steps, variance):
    j, path = np.arange(1, 100), np.append(0, steps @ (P[:, None] <= np.unique(P)))
    return 8 * ((-1) ** (j - 1) * j) @ stats.norm.sf(j * np.ptp(path) / variance**0.5)


def test_sampling_weights_multiply_the_variance_by_their_design_effect():
    w = np.where(Y, 1e-3, 1.3e-3)
    found = jaxcal.calibration_test(Y, P, sample_weight=w)

    def variance(factor):
        squares = (RESIDUALS * factor) ** 2
        return w @ (P * (1 - P) * factor**2) * (w**2 @ squares) / (w @ squares)

    assert found.spiegelhalter == pytest.approx(
        w @ (RESIDUALS * TILT) / variance(TILT) ** 0.5, 1e-4
    )
    assert found.kuiper_p_value == pytest.approx(kuiper_p_value(w * RESIDUALS, variance(1)), 1e-3)


def test_equal_weights_and_a_second_column_change_nothing(mode):
    test, p = mode(jaxcal.calibration_test), special.expit(2 * S)
    expected = test(Y, p)
    assert expected.kuiper_p_value < 1e-3
    np.testing.assert_allclose(test(Y, p, sample_weight=np.full(400, 1 / 400)), expected, 1e-3)
    np.testing.assert_allclose(test(Y, np.c_[1 - p, p]), expected, 1e-3)


def test_whole_weights_are_refused_until_they_are_wrapped():
    w = np.where(Y, 1, 2)
    for function in (jaxcal.calibration_test, jaxcal.calibration_summary):
        with pytest.raises(jaxcal.InputError, match=r"Counts.*SamplingWeights") as caught:
            function(Y, P, sample_weight=w)
        assert caught.value.fault == Fault.WEIGHT_KIND
    assert np.isnan(jax.jit(jaxcal.calibration_test)(Y, P, sample_weight=w)).all()
    found = jaxcal.calibration_test(Y, P, sample_weight=jaxcal.Counts(w))
    np.testing.assert_allclose(found, jaxcal.calibration_test(Y.repeat(w), P.repeat(w)), 1e-3)


def test_groups_take_the_larger_of_two_variances():
    found = jaxcal.calibration_test(Y, P, groups=GROUPS)
    terms = RESIDUALS * TILT
    clustered, null = np.sum(np.bincount(GROUPS, terms) ** 2), (P * (1 - P)) @ TILT**2
    variance = max(clustered, null * max(1, clustered / (terms @ terms)))
    assert found.spiegelhalter == pytest.approx(terms.sum() / variance**0.5, 1e-4)
    y, p = Y.repeat(2), P.repeat(2)
    pairs = jaxcal.calibration_test(y, p, groups=np.arange(800) // 2)
    variance = max(P @ (1 - P), RESIDUALS @ RESIDUALS)
    assert pairs.kuiper_p_value == pytest.approx(kuiper_p_value(RESIDUALS, variance), 1e-3)
    sequences = jaxcal.calibration_test(y.reshape(-1, 2), jaxcal.Binary(p.reshape(-1, 2)))
    np.testing.assert_allclose(sequences, pairs, 1e-5)


def test_too_few_independent_parts():
    with pytest.raises(jaxcal.InputError, match="two groups"):
        jaxcal.calibration_test(Y, P, groups=["a"] * 400)
    with pytest.warns(jaxcal.CalibrationWarning, match="FEW_GROUPS"):
        jaxcal.calibration_test(Y, P, groups=GROUPS % 12)
    with pytest.warns(jaxcal.CalibrationWarning, match="FEW_GROUPS.*most of the weight"):
        jaxcal.calibration_test(Y, P, sample_weight=np.where(np.arange(400) < 5, 1000.5, 1))


def one_class_overstated(k):
    """The top label is calibrated, and the last class takes half of the runner-up's chance."""
    rng = np.random.default_rng(0)
    p, first = np.zeros((600, k), np.float32), rng.uniform(0.5, 0.9, 600)
    p[:, 0], p[:, 1], p[:, -1] = first, (1 - first) / 2, (1 - first) / 2
    y = (rng.random(600) > first) * 1
    assert jaxcal.calibration_test(y == 0, first).kuiper_p_value > 0.05
    return y, p


@pytest.mark.parametrize("k", [3, 100])
def test_one_class_that_is_overstated_is_found(k, mode):
    assert max(mode(jaxcal.calibration_test)(*one_class_overstated(k))[1::2]) < 1e-6


def test_classwise_gives_each_class_its_test():
    y, p = one_class_overstated(3)
    found = jaxcal.calibration_test(y, p, classwise=True)
    assert found.kuiper_p_value[0] > 0.05
    assert found.kuiper_p_value[2] < 1e-6
    alone = [jaxcal.calibration_test(y == c, p[:, c])[::2] for c in range(3)]
    np.testing.assert_allclose(np.transpose(found[::2]), alone, 1e-4)


def test_hidden_states_of_many_classes_give_what_their_logits_do():
    rng = np.random.default_rng(0)
    hidden, head, bias = (rng.normal(size=x).astype("f") for x in [(600, 4), (4, 100), 100])
    z = hidden @ head + bias
    y = (z + rng.gumbel(size=z.shape) + 4 * (np.arange(100) == 77)).argmax(-1)
    found = jaxcal.calibration_test(y, logits=jaxcal.Projected(hidden, head, bias))
    assert found.kuiper_p_value < 1e-3
    np.testing.assert_allclose(found, jaxcal.calibration_test(y, special.softmax(z, -1)), 5e-3)
