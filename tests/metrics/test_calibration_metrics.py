import jax
import numpy as np
import pytest
from scipy import special, stats
from sklearn.isotonic import IsotonicRegression

import jaxcal
from tests import oracles

Y, S = oracles.binary()
P = special.expit(S)
YK, ZK = oracles.multiclass()
PK = special.softmax(ZK.astype(np.float64), axis=-1)


def test_real_predictions(real, mode):
    assert mode(jaxcal.calibration_error)(real.y, real.p) == pytest.approx(real.error, abs=1e-5)


@pytest.mark.parametrize(
    ("y", "given", "expected"),
    [
        ([0, 1, 0, 1], {"logits": [0.2, 0.9, -2, 3], "bins": 10}, 0.251378),
        ([1, 0], {"y_pred": [0.92, 1], "bins": 10}, 0.46),
        ([0, 0, 1, 0], {"y_pred": [0.2, 0.2, 0.8, 0.8], "bins": 4}, 0.25),
        ([0, 0, 1, 0], {"y_pred": [[0.8, 0.2]] * 2 + [[0.2, 0.8]] * 2, "bins": 4}, 0.25),
        ([1] * 3 + [0] * 7, {"y_pred": [0.8] * 10, "strategy": "quantile"}, 0.5),
        ([1, 1, 0], {"y_pred": [0.5, 0.75, 1], "bins": 2}, 5 / 12),
    ],
)
def test_known_errors(y, given, expected):
    assert jaxcal.calibration_error(y, **given) == pytest.approx(expected, abs=1e-6)


def test_top_label_of_a_binary_model():
    correct, confidence = jaxcal.top_label([0, 0, 1, 0], [0.2, 0.2, 0.8, 0.8])
    assert jaxcal.calibration_error(correct, confidence, bins=4) == pytest.approx(0.05, abs=1e-6)


def test_edges_belong_to_the_bin_below():
    curve = jaxcal.reliability_curve(np.ones(101), np.arange(101) / 100, bins=100)
    assert curve.counts.tolist() == [2] + [1] * 99


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_norms_and_curve_with_weights(strategy, strict):
    w, p = np.arange(400) % 3, np.round(P, 2).astype(np.float32)
    y_rows, p_rows = np.repeat(Y, w), np.round(np.repeat(p, w).astype(np.float64), 2)
    edges = np.arange(16) / 15
    edges = edges if strategy == "uniform" else np.quantile(p_rows, edges)
    count, forecast, frequency = oracles.binned(y_rows, p_rows, edges)
    share, gap = count / count.sum(), np.abs(frequency - forecast)
    noise = frequency * (1 - frequency) / (count - 1)

    @jax.jit
    def measure(p):
        options = {"sample_weight": w, "strategy": strategy}
        errors = [
            jaxcal.calibration_error(Y, p, norm=norm, debiased=debiased, **options)
            for norm, debiased in [("l1", False), ("l2", False), ("max", False), ("l2", True)]
        ]
        return errors, jaxcal.reliability_curve(Y, p, **options)

    errors, curve = measure(np.where(w > 0, p, np.nan))
    expected = [share @ gap, (share @ gap**2) ** 0.5, gap.max(), (share @ (gap**2 - noise)) ** 0.5]
    np.testing.assert_allclose(errors, expected, atol=1e-6)
    found = np.array([curve.counts, curve.confidence, curve.frequency])[:, curve.counts > 0]
    np.testing.assert_allclose(found, [count, forecast, frequency], atol=1e-6)


def test_classwise():
    expected = np.mean([oracles.calibration_error(c == YK, PK[:, c]) for c in range(5)])
    found = jaxcal.calibration_error(YK, logits=ZK, classwise=True)
    assert found == pytest.approx(expected, abs=1e-6)


def test_ten_million_equal_rows():
    found = jaxcal.calibration_error(np.ones(10**7, bool), np.full(10**7, 0.9, np.float32))
    assert found == pytest.approx(0.1, abs=1e-6)


@pytest.mark.parametrize(
    "options", [{"bins": 0}, {"bins": 10**9}, {"norm": "l3"}, {"strategy": "x"}, {"debiased": True}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jaxcal.calibration_error(Y, P, **options)


def test_smooth_error_is_the_fixed_point(strict):
    p = np.append([0.0] * 20 + [1.0] * 20, P[40:]).astype(np.float32)
    found = float(jaxcal.smooth_calibration_error(Y, p))
    t = (np.arange(4000)[:, None] + 0.5) / 4000
    images = [sign * p + 2 * m for sign in (1, -1) for m in (-1, 0, 1)]
    kernel = sum(stats.norm.pdf(t, image, found) for image in images)
    assert np.abs(kernel @ (Y - p) / 400).mean() == pytest.approx(found, abs=1e-5)


def test_statistics_and_p_values(strict):
    p = np.round(P.astype(np.float64), 2)
    found = jaxcal.calibration_test(Y, p)
    path = np.append(0, [(Y - p)[p <= value].sum() / 400 for value in np.unique(p)])
    scale, j = np.sqrt(p @ (1 - p)) / 400, np.arange(1, 100)
    kuiper, largest = np.ptp(path), np.abs(path).max()
    z = (Y - p) @ (1 - 2 * p) / np.sqrt((1 - 2 * p) ** 2 @ (p * (1 - p)))
    expected = [
        kuiper,
        8 * ((-1) ** (j - 1) * j) @ stats.norm.sf(j * kuiper / scale),
        largest,
        4 * (-1) ** (j - 1) @ stats.norm.sf((2 * j - 1) * largest / scale),
        z,
        2 * stats.norm.sf(abs(z)),
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-30)
    at_one = jaxcal.calibration_test([1, 1, 1, 0], [0.5] * 4)
    assert at_one.kuiper_p_value == pytest.approx(0.936635, abs=1e-5)
    assert at_one.kolmogorov_smirnov_p_value == pytest.approx(0.629223, abs=1e-5)


def test_calibrated_data_are_rejected_at_the_stated_level():
    rng = np.random.default_rng(0)
    p = rng.random((2000, 1000), np.float32)
    found = jax.vmap(jaxcal.calibration_test)(rng.random(p.shape) < p, p)
    for p_values in found[1::2]:
        assert np.mean(p_values < 0.05) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("multiclass", [False, True])
def test_corp(multiclass):
    y, p = (PK.argmax(-1) == YK, PK.max(-1)) if multiclass else (Y, P.astype(np.float64))
    given = (YK, PK) if multiclass else (Y, P)
    fitted = IsotonicRegression().fit_transform(p, y)
    scores = {
        jaxcal.brier_score: lambda q: np.mean((q - y) ** 2),
        jaxcal.log_loss: lambda q: -np.mean(special.xlogy(y, q) + special.xlogy(1 - y, 1 - q)),
    }
    for loss, score in scores.items():
        expected = score(p) - score(fitted), score(y.mean()) - score(fitted), score(y.mean())
        np.testing.assert_allclose(
            jaxcal.corp_decomposition(*given, loss=loss), expected, atol=1e-5
        )


def test_corp_keeps_the_order_of_probabilities_below_float32():
    found = jaxcal.corp_decomposition([0, 0, 1, 1], [1e-60, 1e-55, 1e-50, 1e-48])
    np.testing.assert_allclose(found, [0.5, 0.25, 0.25])


def test_tests_treat_both_ends_alike():
    y, z = np.array([1, 1, 0, 1]), np.float32([20, 18, 19, 25])
    high, low = jaxcal.calibration_test(y, logits=z), jaxcal.calibration_test(1 - y, logits=-z)
    assert high.spiegelhalter == pytest.approx(special.expit(-z.astype(float)).sum() ** -0.5, 1e-4)
    np.testing.assert_allclose(high, low, rtol=1e-4)
