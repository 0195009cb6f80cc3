import functools

import jax
import numpy as np
import pytest

import jaxcal
from tests.conftest import DATA

RNG = np.random.default_rng(0)
P = RNG.uniform(size=300).round(2)
Y, W = RNG.random(300) < P, RNG.integers(0, 4, 300)


def by_definition(y, p, w, t):
    treated = p[:, None] >= t
    true, false = (w * y) @ treated, (w * ~y) @ treated
    events, others, odds = w @ y, w @ ~y, t / (1 - t)
    benefits = (true - false * odds) / w.sum(), (events - others * odds) / w.sum()
    return t, *benefits, true / events, 1 - false / others


def test_it_is_the_definition_with_weights_masks_and_ties_at_the_thresholds(mode):
    found = mode(jaxcal.net_benefit)(Y, np.where(W > 0, P, np.nan), sample_weight=W)
    expected = by_definition(Y, P, W, np.arange(100) / 100)
    np.testing.assert_allclose(found[:5], expected, rtol=1e-5, atol=1e-6)


def test_thresholds_in_any_order_and_two_columns_of_logits():
    t, z = np.array([0.505, 0.105, 0.505, 0]), np.log(np.stack([1 - P, P], 1) + 1e-9)
    found = jaxcal.net_benefit(Y, logits=z, sample_weight=W, thresholds=t)
    np.testing.assert_allclose(found[:5], by_definition(Y, P, W, t), atol=1e-6)


def test_without_an_event_only_the_sensitivity_is_missing():
    found = jaxcal.net_benefit(Y & False, P, sample_weight=W)
    assert np.isnan(found.sensitivity).all()
    assert np.all(found.model <= 0)


@pytest.mark.parametrize("thresholds", [1.0, -0.1, [0.1, np.nan], [], [5, 10]])
def test_a_threshold_that_is_no_probability_is_refused(thresholds):
    with pytest.raises(jaxcal.InputError, match="thresholds"):
        jaxcal.net_benefit(Y, P, thresholds=thresholds)


def test_a_traced_threshold_spoils_only_its_own_result():
    found = jax.vmap(lambda t: jaxcal.net_benefit(Y, P, thresholds=t))(np.array([0.2, 1.0]))
    assert found.status.tolist() == [jaxcal.Status.OK, jaxcal.Status.INVALID_INPUT]
    assert np.isnan(found.model).tolist() == [False, True]


def test_more_classes_are_refused():
    with pytest.raises(jaxcal.InputError, match="binary"):
        jaxcal.net_benefit([0], [[0.2, 0.3, 0.5]])


@pytest.mark.slow
def test_intervals_and_comparisons():
    t, key = np.array([0.2, 0.5]), jax.random.key(0)
    metric = functools.partial(jaxcal.net_benefit, thresholds=t)
    gains = (P[:, None] >= t) * np.where(Y[:, None], 1, -t / (1 - t))
    found = jaxcal.bootstrap(key, metric, Y, P)
    np.testing.assert_allclose(found.standard_error.model, gains.std(0) / 300**0.5, rtol=0.1)
    assert np.all((found.low.model < gains.mean(0)) & (gains.mean(0) < found.high.model))
    np.testing.assert_allclose(found.low.thresholds, t)
    assert np.all(jaxcal.compare(key, metric, Y, [P, 1 - P]).high.model[1] < 0)


def test_it_equals_dcurves():
    dcurves, pandas = pytest.importorskip("dcurves"), pytest.importorskip("pandas")
    if not (path := DATA / "dcurves_cancer.csv").exists():
        pytest.skip(f"the example data are not in {DATA}")
    table = pandas.read_csv(path)
    theirs = dcurves.dca(data=table, outcome="cancer", modelnames=["cancerpredmarker"])
    found = jaxcal.net_benefit(table.cancer, table.cancerpredmarker)
    for name, ours in [("cancerpredmarker", found.model), ("all", found.treat_all)]:
        expected = theirs[theirs.model == name].net_benefit
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)
