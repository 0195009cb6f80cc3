"""`calibration_summary` and `roc_auc`, against statsmodels and scikit-learn."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import jaxcal
from jaxcal import Fault, Status
from tests import oracles
from tests.conftest import DATA

Y, S = oracles.binary(n=600, slope=0.7, shift=0.3, spread=2.0)
P = special.expit(S.astype(float))
GROUPS = np.arange(600) // 10


def table(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in {DATA}; set JAXCAL_TEST_DATA")
    return pd.read_csv(DATA / name)


def regressions(y, s, weights=None, **covariance):
    options = {"family": sm.families.Binomial()} | (weights or {})
    line = sm.GLM(y, sm.add_constant(s), **options).fit(**covariance)
    offset = sm.GLM(y, np.ones(len(y)), offset=s, **options).fit(**covariance)
    return {
        "slope": (line.params[1], line.bse[1]),
        "intercept": (line.params[0], line.bse[0]),
        "in_the_large": (offset.params[0], offset.bse[0]),
    }


def gaps(y, p):
    gap = np.abs(sm.nonparametric.lowess(y, p, frac=2 / 3, it=0, return_sorted=False) - p)
    return {
        "ici": gap.mean(),
        "e50": np.median(gap),
        "e90": np.quantile(gap, 0.9),
        "emax": gap.max(),
    }


def test_counts_are_repeated_rows(strict):
    w = np.arange(600) % 4
    found = jaxcal.calibration_summary(
        Y, logits=np.where(w, S, np.nan), sample_weight=jaxcal.Counts(w)
    )
    y, s, p = (np.repeat(x, w) for x in (Y, S.astype(float), P))
    for name, (value, error) in regressions(y, s).items():
        ends = stats.norm.interval(0.95, value, error)
        np.testing.assert_allclose(found[name], [value, error, *ends], atol=2e-5)
    value, error = y.mean() / p.mean(), np.sqrt((1 - y.mean()) / y.sum())
    ends = np.exp(stats.norm.interval(0.95, np.log(value), error))
    np.testing.assert_allclose(found["observed_to_expected"], [value, value * error, *ends], 1e-5)
    for name, value in gaps(y, p).items():
        assert found[name] == pytest.approx(value, abs=1e-3)
    assert found["auc"] == pytest.approx(roc_auc_score(y, s), abs=1e-6)
    wins = (np.sign(s[y == 1, None] - s[y == 0]) + 1) / 2
    delong = sum(np.var(wins.mean(axis)) / wins.shape[1 - axis] for axis in (0, 1))
    assert found["auc_interval"].standard_error == pytest.approx(delong**0.5, 1e-4)
    assert (found["events"], found["certain"], found["status"]) == (y.sum(), 0, Status.OK)


@pytest.mark.filterwarnings("ignore:NOT_RISING")
@pytest.mark.parametrize("seed", range(6))
def test_gaps_are_those_of_lowess(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([60, 300, 1000])
    s = rng.normal(rng.uniform(-3, 1), rng.choice([0.3, 1, 4]), n).astype(np.float32)
    s = np.round(s, 1) if seed % 3 == 0 else s
    y = (rng.random(n) < special.expit(0.7 * s + 0.5)).astype(int)
    found = jaxcal.calibration_summary(y, logits=s)
    for name, value in gaps(y, special.expit(s.astype(float))).items():
        assert found[name] == pytest.approx(value, abs=1e-3), name


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_sandwich_errors(groups):
    w = np.where(Y, 1.0, 3.0)
    found = jaxcal.calibration_summary(
        Y, logits=S, sample_weight=jaxcal.SamplingWeights(w / 1e4), groups=groups
    )
    units = np.arange(600) if groups is None else groups
    cluster = {"cov_type": "cluster", "cov_kwds": {"groups": units, "use_correction": False}}
    mass = np.bincount(units, w)
    size = round(mass.sum() ** 2 / (mass @ mass))
    reach = stats.t.ppf(0.975, size - 1) * np.sqrt(size / (size - 1))
    expected = regressions(Y, S.astype(float), {"var_weights": w}, **cluster)
    for name, (value, error) in expected.items():
        ends = value - reach * error, value + reach * error
        np.testing.assert_allclose(found[name], [value, error, *ends], atol=3e-5)
    influence = np.bincount(units, w * (Y / (w @ Y) - P / (w @ P)))
    ratio = found["observed_to_expected"]
    assert ratio.standard_error / ratio.value == pytest.approx(np.linalg.norm(influence), 1e-4)


@pytest.mark.parametrize(
    ("y", "s", "status"),
    [
        ([0, 0, 1, 1], [-2, -1, 1, 2], Status.SEPARABLE),
        ([1, 1, 0, 0], [-2, -1, 1, 2], Status.SEPARABLE),
        ([0, 0, 1, 1], [-2, 1, 1, 2], Status.SEPARABLE),
        ([0, 1, 1, 0], [1, 1, 1, 1], Status.NO_SIGNAL),
    ],
)
def test_a_slope_that_does_not_exist_is_nan(y, s, status):
    with pytest.warns(jaxcal.CalibrationWarning, match=f"{status.name}.*NaN"):
        found = jaxcal.calibration_summary(y, logits=np.float32(s))
    assert found["status"] == status
    assert np.isnan([found["slope"], found["intercept"]]).all()
    shift = sm.GLM(y, np.ones(4), offset=s, family=sm.families.Binomial()).fit().params[0]
    assert found["in_the_large"].value == pytest.approx(shift, abs=1e-5)
    assert found["auc"] == pytest.approx(roc_auc_score(y, s))


def test_a_falling_line_is_estimated():
    with pytest.warns(jaxcal.CalibrationWarning, match="NOT_RISING"):
        found = jaxcal.calibration_summary(1 - Y, logits=S)
    np.testing.assert_allclose(found["slope"][:2], regressions(1 - Y, S)["slope"], atol=1e-5)


def test_certain_forecasts_are_counted_and_leave_the_line_alone(mode):
    y, p = np.append(Y, [0, 1, 0]), np.append(P, [0, 1, 1])
    found = mode(jaxcal.calibration_summary)(y, p)
    for name, expected in regressions(Y, S.astype(float)).items():
        np.testing.assert_allclose(found[name][:2], expected, atol=2e-5)
    assert (found["certain"], found["certain_and_wrong"]) == (3, 1)
    assert found["observed_to_expected"].value == pytest.approx(y.sum() / p.sum(), 1e-5)


def test_forecasts_that_are_all_certain_have_no_line():
    with pytest.warns(jaxcal.CalibrationWarning, match="NO_SIGNAL.*all 0 or 1"):
        found = jaxcal.calibration_summary([0, 1, 1, 0], [0.0, 1.0, 0.0, 0.0])
    assert np.isnan([found["slope"], found["in_the_large"]]).all()
    assert (found["auc"], found["certain_and_wrong"]) == (0.75, 1)


@pytest.mark.slow
def test_the_interval_of_the_ici_holds():
    rng = np.random.default_rng(0)
    p = rng.uniform(0.1, 0.8, (60, 600))
    for gap in (0, 0.1):
        found = [
            jaxcal.calibration_summary(rng.random(600) < x + gap, x)["ici_interval"] for x in p
        ]
        _, _, low, high = np.array(found).T
        assert np.mean((low <= gap) & (gap <= high)) >= 0.93
        assert high.min() > 0.02
        assert np.mean(high - low) < 0.09


def test_a_second_column_changes_no_metric():
    metrics = [jaxcal.roc_auc, jaxcal.calibration_error, jaxcal.calibration_summary]
    metrics += [jaxcal.reliability_curve, jaxcal.corp_decomposition]
    for metric in metrics:
        one, two = (jax.tree.leaves(metric(Y, p)) for p in (P, np.c_[1 - P, P]))
        np.testing.assert_allclose(np.hstack(two), np.hstack(one), atol=1e-5)


def test_bad_input():
    for function in (jaxcal.calibration_summary, jaxcal.roc_auc):
        with pytest.raises(jaxcal.InputError, match="one outcome") as caught:
            function(Y, logits=S, sample_weight=Y)
        assert caught.value.fault == Fault.ONE_CLASS
        with pytest.raises(jaxcal.InputError, match="out of range in row 0"):
            function(0 * Y + 2, logits=S)
    assert np.isnan(jax.jit(jaxcal.roc_auc)(0 * Y, P))
    with pytest.raises(jaxcal.InputError, match="two groups"):
        jaxcal.calibration_summary(
            Y, logits=S, sample_weight=jaxcal.SamplingWeights(GROUPS == 3), groups=GROUPS
        )
    with pytest.raises(jaxcal.InputError, match="confidence"):
        jaxcal.calibration_summary(Y, P, confidence=95)


def test_auc_with_ties_weights_and_classes():
    p, w = np.round(P, 1), np.arange(600) % 3 / 7
    expected = roc_auc_score(Y, p, sample_weight=w)
    assert jaxcal.roc_auc(Y, p, sample_weight=w) == pytest.approx(expected, abs=1e-6)
    y, z = oracles.multiclass()
    expected = roc_auc_score(z.argmax(-1) == y, special.softmax(z.astype(float), -1).max(-1))
    assert jaxcal.roc_auc(y, logits=z) == pytest.approx(expected, abs=1e-6)


def test_auc_takes_infinite_scores(mode):
    s = np.float32([-np.inf, -1, 0, 1, 2, np.inf])
    assert mode(jaxcal.roc_auc)(np.array([0, 0, 1, 1, 1, 0]), logits=s) == pytest.approx(2 / 3)


def test_auc_keeps_apart_what_float32_would_tie():
    assert jaxcal.roc_auc([0, 0, 1, 1], [1e-60, 1e-55, 1e-50, 1e-48]) == 1
    assert jaxcal.roc_auc([0, 0, 1, 1], 1 - np.array([4e-12, 3e-12, 2e-12, 1e-12])) == 1
    assert jaxcal.roc_auc([0, 0, 1, 1], logits=np.float32([30, 40, 50, 60])) == 1


@pytest.mark.slow
def test_calzone():
    rows = table("calzone_subgroups.csv")
    found = jaxcal.calibration_summary(rows.label, rows[["proba_0", "proba_1"]])
    np.testing.assert_allclose(
        [found[name][:2] for name in ("slope", "intercept", "in_the_large")],
        [[0.668265, 0.014100], [-0.019974, 0.027705], [-0.026685, 0.031788]],
        atol=2e-6,
    )
    assert found["observed_to_expected"].value == pytest.approx(0.994717, abs=2e-6)
    assert found["auc"] == pytest.approx(0.900972, abs=2e-6)
    np.testing.assert_allclose([found["ici"], found["e90"]], [0.0364, 0.0466], atol=1e-4)
    each = jaxcal.by_group(jaxcal.calibration_summary, rows.subgroup_1, rows.label, rows.proba_1)
    np.testing.assert_allclose(each["slope"].value, [0.994250, 0.507179], atol=2e-6)


@pytest.mark.slow
def test_flares_and_snacks():
    rows = table("flares_c1.csv")
    found = jaxcal.compare(
        jax.random.key(0), jaxcal.brier_score, rows["rlz.C1"], [rows.DAFFS, rows.NOAA], draws=4000
    )
    np.testing.assert_allclose(found.value, [0.146939, 0.124920], atol=1e-6)
    assert found.standard_error[1] == pytest.approx(0.0066, abs=2e-4)
    rows = table("snacks.csv")
    error = jaxcal.calibration_error(rows.true_label == rows.pred_label, rows.confidence)
    assert error == pytest.approx(0.027979, abs=1e-6)
