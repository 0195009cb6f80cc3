"""Every rare event and a few other rows, weighted back, say as much as all the rows."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxcal

KEY, SKIP, SHIFT = jax.random.key(0), 300, 0.7


def downsampled(y, z):
    kept = (y > 0) | (np.arange(len(y)) % SKIP == 0)
    weights = jaxcal.SamplingWeights(np.where(y[kept] > 0, 1, SKIP))
    return {"y_true": y[kept], "logits": z[kept], "sample_weight": weights}


rng = np.random.default_rng(0)
TRUTH = rng.normal(-8, 1, 500_000)
Y = 1 * (rng.random(len(TRUTH)) < expit(TRUTH))
SAMPLE = downsampled(Y, TRUTH + SHIFT)


def stopped(y_true, **given):
    return jaxcal.EarlyStopping.create(0.0).update(0.0, y_true, **given).calibrator


@pytest.mark.parametrize(
    "fit",
    [
        functools.partial(jaxcal.fit_temperature, intercept=True),
        jaxcal.fit_beta,
        jaxcal.fit_spline,
        stopped,
        lambda **given: jaxcal.select_calibrator(KEY, **given).calibrator,
    ],
    ids=["intercept", "beta", "spline", "stopper", "choice"],
)
def test_a_fit_predicts_as_many_events_as_occur(fit):
    predicted = float(fit(**SAMPLE)(logits=TRUTH + SHIFT).sum())
    assert predicted == pytest.approx(Y.sum(), rel=0.05)


def test_rare_classes_earn_their_intercepts(mode):
    z = np.random.default_rng(1).normal(size=(300_000, 3)) * [0, 1, 1] - [0, 8, 8]
    y = np.argmax(z + np.random.default_rng(2).gumbel(size=z.shape), axis=1)
    z += [0, SHIFT, -SHIFT]
    fit = mode(functools.partial(jaxcal.fit_temperature, intercept=True))(**downsampled(y, z))
    found = softmax(z / float(fit.temperature) + np.float64(fit.bias), axis=1).sum(axis=0)
    np.testing.assert_allclose(found, np.bincount(y), rtol=0.1)


def test_a_bootstrap_reads_bare_weights_as_the_metric_does():
    wrapped = downsampled(Y, TRUTH + 2)
    given = wrapped | {"sample_weight": wrapped["sample_weight"].w / 7}
    metric = functools.partial(jaxcal.loss_decomposition, intercept="auto")
    bias, found = metric(**given)["optimal_bias"], jaxcal.bootstrap(KEY, metric, **given, draws=40)
    assert bias[0] > 0.5
    np.testing.assert_allclose(found.value["optimal_bias"], bias, rtol=1e-4)
    other = jaxcal.bootstrap(KEY, metric, **wrapped, draws=40)
    for ours, theirs in zip(found[:4], other[:4], strict=True):
        np.testing.assert_allclose(ours["optimal_bias"], theirs["optimal_bias"], rtol=1e-3)


def test_the_summary_counts_the_events():
    assert jaxcal.calibration_summary(**SAMPLE)["events"] == Y.sum()
