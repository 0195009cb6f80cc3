"""`bootstrap` and `compare`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import roc_auc_score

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


@pytest.mark.parametrize("rows", [50, 400])
def test_agrees_with_scipys_bca(rows, strict):
    """With 50 rows the jackknife is exact, and with 400 it is by blocks."""
    losses = np.logaddexp(0, np.where(Y, -3.0, 3.0) * S)[:rows]
    mask = np.arange(400) < rows
    found = jaxcal.bootstrap(
        KEY, jaxcal.log_loss, Y, logits=3 * S, sample_weight=mask, draws=20_000
    )
    size = 0.6 * rows
    level = 1 - 2 * stats.norm.sf(stats.t.ppf(0.975, size - 1) * (1 - 1 / size) ** -0.5)
    expected = stats.bootstrap(
        (losses,), np.mean, n_resamples=20_000, confidence_level=level, rng=0
    )
    assert found.value == pytest.approx(losses.mean(), 1e-6)
    assert found.standard_error == pytest.approx(expected.standard_error, 0.02)
    np.testing.assert_allclose(
        [found.low, found.high], expected.confidence_interval, atol=0.1 * expected.standard_error
    )
    assert (found.status, found.failed_draws) == (Status.OK, 0)


def test_a_metric_that_refits_agrees_with_scipy():
    found = jaxcal.bootstrap(KEY, jaxcal.find_optimal_temperature, YK, logits=ZK, draws=4000)
    assert found.value == pytest.approx(oracles.temperature(YK, ZK), 1e-4)
    expected = stats.bootstrap(
        (np.arange(200),),
        lambda rows: oracles.temperature(YK[rows], ZK[rows]),
        n_resamples=600,
        rng=0,
    )
    error = found.standard_error
    assert error == pytest.approx(expected.standard_error, 0.1)
    np.testing.assert_allclose(found[2:4], expected.confidence_interval, atol=0.35 * error)


@pytest.mark.parametrize(
    "metric",
    [
        jaxcal.roc_auc,
        functools.partial(jaxcal.calibration_error, strategy="quantile", norm="l2", classwise=True),
        pytest.param(functools.partial(jaxcal.reliability_curve, bins=2), marks=pytest.mark.slow),
        pytest.param(jaxcal.smooth_calibration_error, marks=pytest.mark.slow),
    ],
)
def test_work_done_once_changes_nothing(metric):
    w = jaxcal.SamplingWeights(np.arange(200) % 3)
    given = {"logits": ZK, "sample_weight": w, "draws": 20}
    found = jaxcal.bootstrap(KEY, metric, YK, **given)

    def wrapped(y, *, logits, sample_weight):
        return metric(y, logits=logits, sample_weight=jaxcal.Counts(sample_weight))

    assert_same(found[:2], jaxcal.bootstrap(KEY, wrapped, YK, **given)[:2])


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
    found = jaxcal.bootstrap(KEY, brier, Y, P, sample_weight=jaxcal.Counts(w), draws=10_000)
    assert found.standard_error == pytest.approx(stats.sem(np.repeat(LOSSES, w)), 0.025)


def test_sampling_weights_have_no_scale():
    w = np.where(Y, 1, 10.0)
    error = np.linalg.norm(w * (LOSSES - np.average(LOSSES, weights=w))) / w.sum()
    for weights in (jaxcal.SamplingWeights(w), jaxcal.SamplingWeights(1e-6 * w), w / 3):
        found = jaxcal.bootstrap(KEY, brier, Y, P, sample_weight=weights, draws=10_000)
        assert found.standard_error == pytest.approx(error, 0.025)
    with pytest.raises(jaxcal.InputError, match="Counts") as caught:
        jaxcal.bootstrap(KEY, brier, Y, P, sample_weight=w, draws=10_000)
    assert caught.value.fault == Fault.WEIGHT_KIND


def test_the_tokens_of_a_sequence_are_a_group(mode):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(40, 16, 3)) * rng.uniform(0.3, 6, (40, 1, 1))
    y = (z + rng.gumbel(size=z.shape)).argmax(-1)
    losses = -np.take_along_axis(special.log_softmax(z, -1), y[..., None], -1)
    found = mode(lambda z: jaxcal.bootstrap(KEY, jaxcal.log_loss, y, logits=z))(z)
    assert found.standard_error == pytest.approx(stats.sem(losses.mean((1, 2))), 0.08)
    assert found.standard_error > 1.3 * stats.sem(losses.ravel())


@pytest.mark.parametrize("metric", [jaxcal.calibration_error, jaxcal.calibration_loss])
def test_the_interval_of_no_error_starts_at_zero(metric, mode):
    y, s = oracles.binary(slope=1)
    run = mode(lambda s: jaxcal.bootstrap(KEY, metric, y, logits=s, draws=400))
    calibrated, overconfident = run(s), run(5 * s)
    assert calibrated.low == 0 < calibrated.value < calibrated.high
    assert 0 < overconfident.low < overconfident.value < overconfident.high


def test_a_calibration_loss_starts_at_zero_unless_a_likelihood_ratio_test_rejects():
    rng, chances, lows = np.random.default_rng(0), [], []
    for y in (rng.random((40, 400)) < special.expit(1.2 * S)).astype(Y.dtype):
        found = jaxcal.bootstrap(KEY, jaxcal.calibration_loss, y, logits=S, draws=400)
        chances.append(stats.chi2.sf(800 * float(found.value), 1))
        lows.append(found.low)
    chances, lows = np.array(chances), np.array(lows)
    assert np.any((chances > 0.025) & (chances < 0.05))
    assert not lows[chances > 0.025].any()
    assert lows[chances < 0.005].min() > 0


def test_a_perfect_auc_has_a_score_interval_and_scores_may_be_infinite(mode):
    y, s = np.arange(30) >= 15, np.r_[-np.inf, np.arange(28), np.inf]
    run = mode(lambda y: jaxcal.bootstrap(KEY, jaxcal.roc_auc, y, logits=s))

    def excess(a):
        return (1 - a) ** 2 - 1.96**2 * a * (1 - a) * (
            1 + 14 * ((1 - a) / (2 - a) + a / (1 + a))
        ) / 225

    np.testing.assert_allclose(run(y)[2:4], [optimize.brentq(excess, 0.5, 0.999), 1], atol=1e-4)
    assert run(~y)[2] == 0


def test_a_users_metric_sees_the_float64_probabilities_that_were_given(mode):
    p = special.expit(S.astype(float) + 24)

    def clipped(y, p, sample_weight):
        return jaxcal.roc_auc(y, jnp.clip(p, 0, 1), sample_weight=sample_weight)

    def run(key):
        return jaxcal.bootstrap(key, clipped, Y, p, draws=20), jaxcal.by_group(
            clipped, [0] * 400, Y, p
        )

    found, (alone,) = mode(run)(KEY)
    assert found.value.dtype == alone.dtype == np.float32
    np.testing.assert_allclose([found.value, alone], roc_auc_score(Y, S), atol=1e-4)


@pytest.mark.slow
def test_the_summary_is_resampled_directly_or_inside_a_users_metric():
    def slope(y, *, logits, sample_weight):
        return jaxcal.calibration_summary(y, logits=logits, sample_weight=sample_weight)["slope"][0]

    found = jaxcal.bootstrap(KEY, jaxcal.calibration_summary, Y, logits=S, draws=200)
    wrapped = jaxcal.bootstrap(KEY, slope, Y, logits=S, draws=200)
    assert (found.failed_draws, wrapped.failed_draws) == (0, 0)
    assert_same([field["slope"].value for field in found[:4]], wrapped[:4], rtol=2e-3)
    assert wrapped.standard_error == pytest.approx(float(found.value["slope"][1]), 0.2)
    assert found.low["auc"] == pytest.approx(float(found.value["auc_interval"].low), abs=0.01)


def test_a_curve_has_an_interval_at_each_point_and_needs_no_gradient():
    t = np.array([0.2, 0.5, 0.7])
    metric = functools.partial(jaxcal.net_benefit, thresholds=t)
    gains = np.where(Y, 1, -(t / (1 - t))[:, None]) * (np.array([P, P**2])[:, None] >= t[:, None])
    found = jaxcal.bootstrap(KEY, metric, Y, P)
    np.testing.assert_allclose(found.standard_error.model, stats.sem(gains[0], axis=1), rtol=0.08)
    np.testing.assert_allclose(found.low.thresholds, t)
    pair = jaxcal.compare(KEY, metric, Y, [P, P**2])
    np.testing.assert_allclose(
        pair.difference.model[1], np.diff(gains, axis=0)[0].mean(1), atol=1e-6
    )
    assert np.all((pair.low.model[1] < pair.difference.model[1]) & (pair.p_value.treat_all[1] == 1))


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


def inner_jit(y, *, logits, sample_weight):
    return jax.jit(jaxcal.loss_decomposition)(y, logits=logits, sample_weight=sample_weight)


@pytest.mark.parametrize("metric", [inner_jit, jax.jit(jaxcal.find_optimal_temperature)])
def test_the_status_of_a_fit_is_kept_under_an_inner_jit(metric):
    y = (S > 0) ^ (np.arange(400) == 0)
    with pytest.warns(jaxcal.CalibrationWarning, match=r"SEPARABLE: \d+ of 400 draws"):
        found = jaxcal.bootstrap(KEY, metric, y.astype(Y.dtype), logits=S, draws=400)
    assert found.status == Status.SEPARABLE
    assert found.failed_draws / 400 == pytest.approx(np.exp(-1), abs=0.07)


def test_an_infinite_loss_is_warned_of():
    with pytest.warns(jaxcal.CalibrationWarning) as caught:
        jaxcal.bootstrap(KEY, jaxcal.log_loss, Y, np.append(1 - Y[0], P[1:]), draws=10)
    assert causes(caught) == [Caution.INFINITE_LOSS]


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
    stack = special.expit([S, S + 0.3 * np.random.default_rng(1).normal(size=400)]).astype("f")
    found = jaxcal.compare(KEY, jaxcal.brier_score, Y, stack, reference=-2, draws=20_000)
    losses = (stack.astype(float) - Y) ** 2
    np.testing.assert_allclose(found.value, losses.mean(1), rtol=1e-5)
    assert [float(x[0]) for x in found[1:6]] == [0, 0, 0, 0, 1]
    expected, error = stats.ttest_rel(losses[1], losses[0]), stats.sem(losses[1] - losses[0])
    assert found.standard_error[1] == pytest.approx(error, 0.02)
    assert found.p_value[1] == pytest.approx(expected.pvalue, abs=0.015)
    ends = [found.low[1], found.high[1]]
    np.testing.assert_allclose(ends, expected.confidence_interval(), atol=0.15 * error)
    options = {"reference": -2, "draws": 20_000, "confidence": 1 - float(found.p_value[1])}
    edge = jaxcal.compare(KEY, jaxcal.brier_score, Y, stack, **options)
    assert min(abs(edge.low[1]), abs(edge.high[1])) < 0.01 * error


def test_compare_allows_for_the_number_of_models_but_not_for_copies():
    noisy = (S + 0.3 * np.random.default_rng(1).normal(size=(11, 400))).astype("f")
    copies = noisy[np.minimum(np.arange(11), 1)]
    many, two = (
        jaxcal.compare(KEY, jaxcal.log_loss, Y, logits=s, draws=4000) for s in (noisy, copies)
    )
    reach, single = ((x.high - x.low)[1] / x.standard_error[1] / 2 for x in (many, two))
    assert single == pytest.approx(1.97, abs=0.08)
    assert reach == pytest.approx(2.73, abs=0.13)  # Dunnett's value for ten comparisons.
    assert many.p_value[1] > two.p_value[1]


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
