"""`by_group`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import roc_auc_score

import jaxcal
from jaxcal import Caution, Status
from tests import oracles

Y, S = oracles.binary()
P = special.expit(S)
BY = np.random.default_rng(3).integers(3, size=400)


def brier(y_true, y_pred, *, sample_weight):
    return jnp.average((y_pred - y_true) ** 2, weights=sample_weight)


def means(values, by, w=1, count=0):
    w = np.broadcast_to(w, by.shape)
    with np.errstate(invalid="ignore"):
        return np.bincount(by, w * values, count) / np.bincount(by, w, count)


def test_names_come_in_sorted_order_and_masked_rows_may_hold_anything(strict):
    w = np.arange(400) % 3
    names = np.where(w, np.array(["south", "east", "north"], object)[BY], None)
    found = jaxcal.by_group(brier, names, Y, np.where(w, P, np.nan), sample_weight=w)
    np.testing.assert_allclose(found, means((P - Y) ** 2, BY, w)[[1, 2, 0]], rtol=1e-5)


def test_uneven_subgroups_cost_a_few_times_their_rows(mode):
    rng = np.random.default_rng(0)
    n, count = 100_000, 500
    by = rng.permutation(count)[np.minimum(rng.zipf(1.5, n), count) - 1]
    y, p = rng.integers(2, size=n), rng.random(n, np.float32)

    def metric(y, p, sample_weight):
        return brier(y, p, sample_weight=sample_weight), y.size

    found, work = mode(lambda by: jaxcal.by_group(metric, by, y, p, count=count))(by)
    np.testing.assert_allclose(found, means((p - y) ** 2, by, count=count), rtol=1e-4)
    assert n <= work.sum() < 20 * n


def test_a_subgroup_with_no_value_is_nan_and_named():
    by = np.where(np.arange(400) == 0, "alone", np.where(BY, "many", "some"))
    with pytest.warns(jaxcal.CalibrationWarning, match="subgroup 'alone'") as caught:
        found = jaxcal.by_group(jaxcal.roc_auc, by, Y, P)
    assert [x.message.cause for x in caught] == [Caution.FAILED_FITS]
    expected = [roc_auc_score(Y[by == name], P[by == name]) for name in ("many", "some")]
    np.testing.assert_allclose(found, [np.nan, *expected], rtol=1e-5)


def test_each_subgroup_has_its_own_fit_and_status():
    y, z = oracles.multiclass()
    y = np.where(BY == 1, z.argmax(-1), y)
    with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE.*subgroup 1"):
        found = jaxcal.by_group(jaxcal.loss_decomposition, BY, y, logits=z, count=4)
    assert found["status"].tolist() == [0, Status.SEPARABLE, 0, Status.INVALID_INPUT]
    for i in (0, 2):
        expected = oracles.temperature(y[i == BY], z[i == BY])
        assert found["optimal_temperature"][i] == pytest.approx(expected, 1e-4)


def test_an_empty_subgroup_spoils_no_gradient():
    found = jax.grad(lambda p: jaxcal.by_group(jaxcal.brier_score, BY, Y, p, count=4)[0])(P)
    np.testing.assert_allclose(found, (BY == 0) * 2 * (P - Y) / np.sum(BY == 0), atol=1e-7)


@pytest.mark.parametrize("groups", [None, np.arange(400) // 4])
def test_sampling_weights_and_groups_reach_the_metric(groups):
    def test(function, rows):
        weights = jaxcal.SamplingWeights(np.where(Y, 0.1, 0.25)[rows])
        own = None if groups is None else groups[rows]
        return function(Y[rows], P[rows], sample_weight=weights, groups=own)

    found = test(functools.partial(jaxcal.by_group, jaxcal.calibration_test, BY), slice(None))
    expected = [test(jaxcal.calibration_test, i == BY) for i in range(3)]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-3)


@pytest.mark.slow
def test_intervals_are_those_of_each_subgroup_alone():
    interval = functools.partial(jaxcal.bootstrap, jax.random.key(0), jaxcal.brier_score)
    found = jaxcal.by_group(interval, BY, Y, P)
    np.testing.assert_allclose([x[1] for x in found], interval(Y[BY == 1], P[BY == 1]), rtol=1e-4)


def test_a_subgroup_of_few_groups_is_named():
    by = np.where(np.arange(400) < 30, "small", "large")
    with pytest.warns(jaxcal.CalibrationWarning, match="FEW_GROUPS.*in subgroup 'small',"):
        jaxcal.by_group(jaxcal.calibration_test, by, Y, P, groups=np.arange(400) // 4)


def test_a_name_may_stand_for_a_whole_sequence():
    y, p, by = Y.reshape(40, 10), P.reshape(40, 10), BY[:40]
    found = jaxcal.by_group(brier, by, y, jaxcal.Binary(p))
    np.testing.assert_allclose(found, means((P - Y) ** 2, np.repeat(by, 10)), rtol=1e-5)


def test_a_test_in_each_subgroup_clusters_sequences_and_refuses_whole_weights():
    y, p, by = Y.reshape(200, 2), jaxcal.Binary(P.reshape(200, 2)), BY[:200]
    found = jaxcal.by_group(jaxcal.calibration_test, by, y, p)
    expected = jaxcal.by_group(
        jaxcal.calibration_test, by.repeat(2), Y, P, groups=np.arange(400) // 2
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    with pytest.raises(jaxcal.InputError, match="Counts"):
        jaxcal.by_group(jaxcal.calibration_test, BY, Y, P, sample_weight=Y + 1)


def test_large_identifiers_stay_apart_beside_a_missing_one():
    by = pd.Series([None, *(2**60 + int(x) for x in BY[1:])], dtype="Int64")
    found = jaxcal.by_group(brier, by, Y, P, sample_weight=np.arange(400) > 0)
    np.testing.assert_allclose(found, means((P - Y)[1:] ** 2, BY[1:]), rtol=1e-5)
    assert found.to_frame().index.tolist() == [2**60, 2**60 + 1, 2**60 + 2]


def test_bad_input():
    for by, count, words in [
        (BY, 2, f"row {np.argmax(BY == 2)}"),
        (np.where(np.arange(400) == 5, np.nan, BY), None, "row 5"),
        (BY + 0.5, 4, "row 0"),
        (BY.astype(str), 3, "count is for integers"),
        (BY[1:], None, "by has shape"),
    ]:
        with pytest.raises(jaxcal.InputError, match=words):
            jaxcal.by_group(brier, by, Y, P, count=count)
    with pytest.raises(jaxcal.InputError, match="count is needed"):
        jax.jit(lambda by: jaxcal.by_group(brier, by, Y, P))(BY)
    assert np.isnan(jax.jit(lambda by: jaxcal.by_group(brier, by, Y, P, count=2))(BY)).all()
