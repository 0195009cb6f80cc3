"""`bootstrap` and `compare`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxcal
from jaxcal import Caution, Fault, Status
from tests import oracles

KEY = jax.random.key(0)
Y, S = oracles.binary()
P = special.expit(S)
LOSSES = (P.astype(float) - Y) ** 2
YK, ZK = oracles.multiclass(n=200)


def brier(y_true, y_pred, *, sample_weight):
    return jnp.average((y_pred - y_true) ** 2, weights=sample_weight)


def causes(caught):
    return [warning.message.cause for warning in caught]


def assert_same(found, expected, **tolerance):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, **{"rtol": 1e-4, "atol": 1e-6} | tolerance)


def test_agrees_with_scipy(strict):
    found = jaxcal.bootstrap(KEY, jaxcal.brier_score, Y, P, draws=20_000)
    expected = stats.bootstrap((LOSSES,), np.mean, n_resamples=20_000, method="percentile", rng=0)
    assert found.value == pytest.approx(LOSSES.mean(), 1e-6)
    assert found.standard_error == pytest.approx(expected.standard_error, 0.02)
    np.testing.assert_allclose(
        [found.low, found.high], expected.confidence_interval, atol=0.1 * expected.standard_error
    )
    assert (found.status, found.failed_draws) == (Status.OK, 0)


def test_a_metric_that_refits_agrees_with_scipy():
    found = jaxcal.bootstrap(KEY, jaxcal.loss_decomposition, YK, logits=ZK, draws=4000)
    assert_same(found.value, jaxcal.loss_decomposition(YK, logits=ZK))
    expected = stats.bootstrap(
        (np.arange(200),),
        lambda rows: oracles.temperature(YK[rows], ZK[rows]),
        n_resamples=600,
        method="percentile",
        rng=0,
    )
    error, low, high = (field["optimal_temperature"] for field in found[1:4])
    assert error == pytest.approx(expected.standard_error, 0.1)
    np.testing.assert_allclose([low, high], expected.confidence_interval, atol=0.35 * error)


@pytest.mark.parametrize(
    "metric",
    [
        jaxcal.log_loss,
        jaxcal.roc_auc,
        functools.partial(jaxcal.calibration_error, strategy="quantile", norm="l2", debiased=True),
        pytest.param(functools.partial(jaxcal.reliability_curve, bins=2), marks=pytest.mark.slow),
        pytest.param(jaxcal.smooth_calibration_error, marks=pytest.mark.slow),
    ],
)
def test_work_done_once_changes_nothing(metric):
    w = jaxcal.SamplingWeights(np.arange(200) % 3)
    given = {"logits": ZK, "sample_weight": w, "draws": 20}
    found = jaxcal.bootstrap(KEY, metric, YK, **given)
    assert_same(found, jaxcal.bootstrap(KEY, lambda *a, **k: metric(*a, **k), YK, **given))


def test_masked_rows_names_and_jit_change_no_draw():
    groups = np.arange(400) // 8
    expected = jaxcal.bootstrap(KEY, brier, Y, P, groups=[f"id{99 - x}" for x in groups])
    y, p, w, g = (
        np.insert(x, [0, 17, 400], fill)
        for x, fill in [(Y, -100), (P, np.nan), (np.ones(400), 0), (groups, 77)]
    )
    run = jax.jit(lambda p, w, g: jaxcal.bootstrap(KEY, brier, y, p, sample_weight=w, groups=g))
    assert_same(run(p, w, g), expected)


def test_copies_of_a_row_add_nothing_if_they_are_a_group():
    y, p, groups = (np.repeat(x, 3) for x in (Y, P, np.arange(400)))
    assert_same(
        jaxcal.bootstrap(KEY, brier, y, p, groups=groups), jaxcal.bootstrap(KEY, brier, Y, P)
    )


@pytest.mark.parametrize("w", [np.arange(400) % 4, np.where(np.arange(400) < 3, 500, 0)])
def test_counts_are_independent_rows(w):
    found = jaxcal.bootstrap(KEY, brier, Y, P, sample_weight=w, draws=10_000)
    assert found.standard_error == pytest.approx(stats.sem(np.repeat(LOSSES, w)), 0.025)


def test_sampling_weights_have_no_scale():
    w = np.where(Y, 1, 10.0)
    error = np.linalg.norm(w * (LOSSES - np.average(LOSSES, weights=w))) / w.sum()
    for scale in (1, 1e-6):
        weights = jaxcal.SamplingWeights(scale * w)
        found = jaxcal.bootstrap(KEY, brier, Y, P, sample_weight=weights, draws=10_000)
        assert found.standard_error == pytest.approx(error, 0.025)
    with pytest.warns(jaxcal.CalibrationWarning) as caught:
        jaxcal.bootstrap(KEY, brier, Y, P, sample_weight=w / 3, draws=10_000)
    assert causes(caught) == [Caution.WEIGHTS_AS_COUNTS]


def test_a_metric_may_hold_its_own_rows():
    cost = np.arange(400.0)

    def metric(y, p, sample_weight):
        return jnp.mean(sample_weight * cost * (p - y) ** 2)

    assert jaxcal.bootstrap(KEY, metric, Y, P).value == pytest.approx(np.mean(cost * LOSSES), 1e-5)


def test_draws_with_no_event_are_counted():
    y = (np.arange(400) < 2).astype(int)
    with pytest.warns(jaxcal.CalibrationWarning, match=r"NO_SIGNAL: \d+ of 1000 draws"):
        found = jaxcal.bootstrap(KEY, jaxcal.roc_auc, y, P)
    assert found.failed_draws / 1000 == pytest.approx((1 - 2 / 400) ** 400, abs=0.035)
    assert found.status == Status.NO_SIGNAL
    assert 0 <= found.low < found.value < found.high <= 1
    with pytest.raises(jaxcal.InputError) as caught:
        jaxcal.bootstrap(KEY, jaxcal.roc_auc, 0 * y, P)
    assert caught.value.fault == Fault.ONE_CLASS


def test_the_status_of_a_fit_inside_a_bare_number_is_heard():
    y = (S > 0) ^ (np.arange(400) == 0)

    def log_temperature(y, *, logits, sample_weight):
        return jnp.log(
            jaxcal.find_optimal_temperature(y, logits=logits, sample_weight=sample_weight)
        )

    with pytest.warns(jaxcal.CalibrationWarning, match=r"SEPARABLE: \d+ of 1000 draws"):
        found = jaxcal.bootstrap(KEY, jax.jit(log_temperature), y, logits=S)
    assert found.failed_draws / 1000 == pytest.approx(np.exp(-1), abs=0.05)


@pytest.mark.parametrize("metric", [jaxcal.log_loss, functools.partial(jaxcal.log_loss, eps=1e-7)])
def test_the_metric_warns_as_it_would_alone(metric):
    with pytest.warns(jaxcal.CalibrationWarning) as caught:
        found = jaxcal.bootstrap(KEY, metric, Y, np.append(1 - Y[0], P[1:]), draws=10)
    assert causes(caught) == [Caution.FLOOR]
    with pytest.warns(jaxcal.CalibrationWarning):
        assert_same(found.value, metric(Y, np.append(1 - Y[0], P[1:])))


def test_a_metric_may_transform_its_own_calls():
    def both(y, p, sample_weight):
        return jax.vmap(lambda p: jaxcal.brier_score(y, p, sample_weight=sample_weight))(
            jnp.stack([p, 1 - p])
        )

    found = jaxcal.bootstrap(KEY, both, Y, P)
    assert_same([x[0] for x in found[:4]], jaxcal.bootstrap(KEY, brier, Y, P)[:4])


def test_intervals_that_cannot_hold_are_warned_of():
    with pytest.warns(jaxcal.CalibrationWarning, match="the same value"):
        jaxcal.bootstrap(KEY, brier, Y, Y.astype(np.float32))
    with pytest.warns(jaxcal.CalibrationWarning) as caught:
        jaxcal.bootstrap(KEY, brier, Y, P, groups=np.arange(400) % 5)
    assert causes(caught) == [Caution.FEW_GROUPS]


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (lambda y, p, **_: jnp.mean(p), "ignores sample_weight"),
        (lambda y, p, **_: jaxcal.brier_score(y, p), "ignores sample_weight"),
        (lambda y, p, sample_weight: np.average(p, weights=sample_weight), "JAX can trace"),
        (lambda y, p, sample_weight: None, "must return numbers"),
    ],
)
def test_a_metric_that_would_mislead_is_refused(metric, words, mode):
    with pytest.raises(TypeError, match=words):
        mode(lambda p: jaxcal.bootstrap(KEY, metric, Y, p))(P)
    with pytest.raises(TypeError, match=words):
        mode(lambda p: jaxcal.by_group(metric, Y, Y, p))(P)


@pytest.mark.parametrize(
    ("given", "argument"),
    [
        ({"groups": np.zeros(400)}, "groups"),
        ({"groups": np.arange(399)}, "groups"),
        ({"groups": [None, *"ab" * 199, "a"]}, "groups"),
        ({"sample_weight": np.arange(400) == 0}, "y_true"),
        ({"y_pred": -P}, "y_pred"),
        ({"draws": 1}, "draws"),
        ({"confidence": 95}, "confidence"),
        ({"metric": lambda y, p, sample_weight: jnp.log(-jnp.sum(sample_weight))}, "metric"),
    ],
)
def test_bad_input(given, argument):
    with pytest.raises(jaxcal.InputError) as caught:
        jaxcal.bootstrap(KEY, **{"metric": brier, "y_true": Y, "y_pred": P} | given)
    assert caught.value.argument == argument


def test_bad_input_under_vmap_is_nan_and_spoils_no_other():
    groups = np.stack([np.arange(400), np.zeros(400, int), np.arange(400)])
    found = jax.vmap(lambda g, c: jaxcal.bootstrap(KEY, brier, Y, P, groups=g, confidence=c))(
        groups, np.array([0.95, 0.95, 95])
    )
    assert found.status.tolist() == [Status.OK, Status.INVALID_INPUT, Status.INVALID_INPUT]
    assert np.isnan(np.array(found[:4])[:, 1:]).all()
    assert_same([x[0] for x in found], jaxcal.bootstrap(KEY, brier, Y, P))


def test_compare_agrees_with_the_paired_t_test(strict):
    noise = np.random.default_rng(1).normal(size=400)
    stack = special.expit([S, S / 2, S + 0.3 * noise]).astype(np.float32)
    found = jaxcal.compare(KEY, jaxcal.brier_score, Y, stack, reference=-3, draws=20_000)
    losses = (stack.astype(float) - Y) ** 2
    np.testing.assert_allclose(found.value, losses.mean(1), rtol=1e-5)
    assert [float(x[0]) for x in found[1:6]] == [0, 0, 0, 0, 1]
    for i in (1, 2):
        expected, error = stats.ttest_rel(losses[i], losses[0]), stats.sem(losses[i] - losses[0])
        assert found.standard_error[i] == pytest.approx(error, 0.02)
        assert found.p_value[i] == pytest.approx(expected.pvalue, abs=0.015)
        ends = [found.low[i], found.high[i]]
        np.testing.assert_allclose(ends, expected.confidence_interval(), atol=0.15 * error)
    level = 1 - float(found.p_value[2])
    edge = jaxcal.compare(KEY, jaxcal.brier_score, Y, stack, draws=20_000, confidence=level)
    assert min(abs(edge.low[2]), abs(edge.high[2])) < 0.01 * error


def test_compare_keeps_the_structure_and_names_a_bad_model():
    def metric(y, p, sample_weight):
        return {"brier": brier(y, p, sample_weight=sample_weight), "ends": p[:2] * sample_weight[0]}

    stack = np.stack([P, P / 2, np.where(np.arange(400) == 7, np.nan, P)])
    with pytest.raises(jaxcal.InputError, match=r"Model 2: y_pred holds NaN in row 7"):
        jaxcal.compare(KEY, metric, Y, stack)
    found = jax.jit(lambda p, i: jaxcal.compare(KEY, metric, Y, p, reference=i))(stack, 1)
    assert found.status.tolist() == [Status.OK, Status.OK, Status.INVALID_INPUT]
    assert found.difference["ends"].shape == (3, 2)
    gap = LOSSES.mean() - np.mean((P / 2 - Y) ** 2)
    np.testing.assert_allclose(found.difference["brier"], [gap, 0, np.nan], atol=1e-6)
    assert np.isnan(found.p_value["brier"][2])
