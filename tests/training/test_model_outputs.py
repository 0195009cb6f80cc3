import functools
import importlib

import jax
import numpy as np
import pytest

import jaxcal
from jaxcal import Status, StreamingCalibrationError, StreamingDecomposition
from tests import oracles

Y, Z = oracles.multiclass()
Y = Y.astype(np.int32)
KEYS = ("total_loss", "refinement_loss", "optimal_temperature")


def check(parts, w=None, z=Z):
    assert [parts[key] for key in KEYS] == pytest.approx(oracles.decomposition(Y, z, w), rel=1e-4)


@pytest.fixture
def clu():
    return importlib.import_module("clu.metrics")


@pytest.fixture
def multimetric():
    from flax import nnx

    import jaxcal.nnx

    return nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"),
        parts=jaxcal.nnx.Decomposition(),
        error=jaxcal.nnx.CalibrationError(),
    )


@pytest.mark.parametrize("keyword", ["mask", "sample_weight", "sample_weights", "weights"])
def test_every_spelling_of_weights(keyword):
    w = np.arange(400) % 3
    stream = StreamingDecomposition.from_model_output(labels=Y, logits=Z, **{keyword: w})
    check(stream.compute(), w)


@pytest.mark.parametrize("batch", [20, 40])
def test_a_mask_drops_sequences(batch):
    keep = np.arange(batch) % 3 > 0
    outputs = {"labels": Y.reshape(batch, -1), "logits": Z.reshape(batch, -1, 5), "mask": keep}
    rows = np.repeat(keep, 400 // batch)
    check(StreamingDecomposition.from_model_output(**outputs).compute(), rows)
    w = np.where(rows, 1 + Y, np.nan).reshape(batch, -1)
    check(StreamingDecomposition.from_model_output(**outputs, weights=w).compute(), rows * (1 + Y))


def test_a_mask_that_fits_only_the_tokens_and_weights_that_fit_both():
    keep = np.arange(20) % 3 > 0
    outputs = {"labels": Y.reshape(40, 10), "logits": Z.reshape(40, 10, 5), "mask": keep[:10]}
    check(StreamingDecomposition.from_model_output(**outputs).compute(), np.tile(keep[:10], 40))
    with pytest.raises(jaxcal.InputError, match="more than one axis"):
        StreamingDecomposition.from_model_output(
            labels=Y.reshape(20, 20), logits=Z.reshape(20, 20, 5), sample_weight=keep
        )
    with pytest.raises(jaxcal.InputError, match="y_true is out of range"):
        StreamingDecomposition.from_model_output(labels=Y - 100, logits=Z)


@pytest.mark.flax
def test_nnx_multimetric(multimetric):
    from flax import nnx

    w = np.arange(400) % 3

    @functools.partial(nnx.jit, donate_argnums=0)
    def step(metrics, y, z, w):
        metrics.update(loss=np.ones(200, np.float32), logits=z, labels=y, mask=y >= 0, weights=w)

    assert np.isnan(multimetric.compute()["parts"]["refinement_loss"])
    step(multimetric, Y[:200], np.nan * Z[:200], w[:200])
    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        diverged = multimetric.compute()
    assert (diverged["loss"], diverged["parts"]["status"]) == (1, Status.INVALID_INPUT)
    assert np.isnan([diverged["error"], diverged["parts"]["refinement_loss"]]).all()

    multimetric.reset()
    step(multimetric, Y[:200], Z[:200], w[:200])
    step(multimetric, Y[200:], Z[200:], w[200:])
    check(multimetric.compute()["parts"], w)
    expected = jaxcal.calibration_error(Y, logits=Z, sample_weight=w)
    assert multimetric.compute()["error"] == pytest.approx(float(expected))


@pytest.mark.flax
def test_clu_collection(clu):
    collection = clu.Collection.create(accuracy=clu.Accuracy, parts=StreamingDecomposition)

    @jax.jit
    @jax.vmap
    def batches(y, z):
        return collection.single_from_model_output(labels=y, logits=z, mask=y >= 0)

    y, z = Y.reshape(2, 200), Z.reshape(2, 200, 5)
    metrics = collection.empty().merge(batches(y, z).reduce())
    check(metrics.compute()["parts"])
    assert metrics.compute_values()["parts"].value == metrics.compute()["parts"]["refinement_loss"]
    assert np.isnan(collection.empty().compute_values()["parts"].value)
    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        diverged = metrics.merge(batches(y, np.nan * z).reduce()).compute()
    assert np.isnan(diverged["parts"]["refinement_loss"])


@pytest.mark.flax
def test_clu_classes_with_options_and_other_names(clu):
    from flax import serialization

    collection = clu.Collection.create(
        parts=StreamingDecomposition.as_metric(temperature_range=(100, 300)).from_fun(
            lambda targets, logits, **_: {"labels": targets, "logits": 100 * logits}
        ),
        error=StreamingCalibrationError.as_metric(bins=4),
    )
    empty = collection.empty().compute()
    assert np.isnan([empty["error"], empty["parts"]["refinement_loss"]]).all()

    keep = np.arange(400) % 3 > 0
    metrics = collection.single_from_model_output(labels=Y, targets=Y, logits=Z, mask=keep)
    metrics = serialization.from_bytes(collection.empty(), serialization.to_bytes(metrics))
    check(collection.empty().merge(metrics).compute()["parts"], keep, 100 * Z)
    expected = jaxcal.calibration_error(Y, logits=Z, sample_weight=keep, bins=4)
    assert metrics.compute_values()["error"].value == pytest.approx(float(expected))
    with pytest.raises(TypeError, match="dict"):
        StreamingDecomposition.from_fun(lambda logits: logits).from_model_output(logits=Z)
