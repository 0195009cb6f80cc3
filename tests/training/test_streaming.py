import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from clu import metrics as clu_metrics
from flax import nnx

import jaxcal
import jaxcal.nnx
from jaxcal import Status, StreamingCalibrationError, StreamingDecomposition
from tests import oracles

Y, Z = oracles.multiclass()
EMPTY = StreamingDecomposition.empty()


def check(parts, expected):
    assert parts["status"] == Status.OK
    assert parts["total_loss"] == pytest.approx(expected[0], abs=1e-4)
    assert parts["refinement_loss"] == pytest.approx(expected[1], abs=1e-4)
    assert parts["optimal_temperature"] == pytest.approx(expected[2], rel=5e-4)


def test_real_predictions_in_any_batching_and_order(real):
    rng = np.random.default_rng(0)
    for batches in (1, 7, 60):
        batch = rng.integers(0, batches, len(real.y))

        def merged(empty, batch=batch):
            states = [empty.update(real.y, real.p, sample_weight=batch == i) for i in set(batch)]
            rng.shuffle(states)
            return functools.reduce(type(empty).merge, states).compute()

        check(merged(EMPTY), (real.total, real.refinement, real.temperature))
        assert merged(StreamingCalibrationError.empty()) == pytest.approx(real.error, abs=1e-5)


def test_no_drift_after_a_billion_rows():
    one = EMPTY.update(Y, logits=Z)
    total = jax.lax.fori_loop(0, 2_500_000, lambda _, state: state.merge(one), EMPTY)
    assert total.sums[0] == pytest.approx(1e9)
    for key, value in one.compute().items():
        assert total.compute()[key] == pytest.approx(float(value), rel=1e-5)


def test_random_problems_across_the_range(strict):
    rng = np.random.default_rng(0)
    for seed in range(40):
        y, z = oracles.multiclass(seed, spread=np.exp(rng.uniform(-1, 2)))
        z *= np.float32(np.exp(rng.uniform(-2.7, 2.7)) / oracles.temperature(y, z))
        check(EMPTY.update(y, logits=z).compute(), oracles.decomposition(y, z))


def test_masked_bfloat16_tokens_with_a_large_vocabulary():
    y, z = oracles.multiclass(n=96, k=32_003, spread=4)
    z, mask = z.astype(jnp.bfloat16), np.arange(96) % 8 < 6
    expected = oracles.decomposition(y[mask], z[mask])
    y[~mask], z[~mask] = -100, np.nan

    def add(state, batch):
        return state.update(batch[0], logits=batch[1], sample_weight=batch[0] != -100), None

    state = jax.lax.scan(add, EMPTY, (y.reshape(2, 6, 8), z.reshape(2, 6, 8, -1)))[0]
    check(state.compute(), expected)


@pytest.mark.parametrize("scale", [0.8, 0.9, 1.0, 1.1])
def test_a_likely_token_above_a_flat_tail(scale):
    """The loss bends sharply where the tail takes over, which is the hardest to interpolate."""
    z = np.zeros((6, 8, 32_003), np.float32)
    z[..., 0] = 11 * scale
    y, z = np.arange(48).reshape(6, 8) % 3 // 2, z.astype(jnp.bfloat16)
    expected = oracles.decomposition(y[0, :3], z[0, :3])
    check(EMPTY.update(y, logits=z).compute(), expected)


@pytest.mark.parametrize(
    ("y", "z", "status", "loss"),
    [
        (Y, Z * 100, Status.OUT_OF_RANGE, oracles.log_loss(Y, Z * 100, 16)),
        (Y, Z / 100, Status.OUT_OF_RANGE, oracles.log_loss(Y, Z / 100, 1 / 16)),
        (Y, -Z, Status.NO_SIGNAL, np.log(5)),
        (Z.argmax(-1), Z, Status.SEPARABLE, 0),
    ],
)
def test_an_optimum_out_of_reach_has_a_status(y, z, status, loss):
    with pytest.warns(jaxcal.CalibrationWarning, match=status.name):
        parts = EMPTY.update(y, logits=z).compute()
    assert parts["status"] == status
    assert parts["refinement_loss"] == pytest.approx(loss, abs=1e-5)
    assert oracles.log_loss(y, z, parts["optimal_temperature"]) == pytest.approx(loss, abs=1e-5)


def test_the_range_can_be_set():
    state = StreamingDecomposition.empty((100, 300)).update(Y, logits=Z * 100)
    check(state.compute(), oracles.decomposition(Y, Z * 100))
    with pytest.raises(ValueError, match="same options"):
        state.merge(EMPTY)
    with pytest.raises(ValueError, match="temperature_range"):
        StreamingDecomposition.empty((2, 1))


def test_empty_and_invalid_batches():
    state = EMPTY.update(Y[:0], logits=Z[:0]).update(Y, logits=Z * np.nan, sample_weight=Y < 0)
    with pytest.raises(ValueError, match="empty"):
        state.compute()
    check(state.update(Y, logits=Z).compute(), oracles.decomposition(Y, Z))
    with pytest.raises(ValueError, match="row 0"):
        state.update(Y, logits=Z * np.nan)
    spoiled = jax.vmap(lambda z: EMPTY.update(Y, logits=z))(np.stack([Z, Z * np.nan])).reduce()
    assert jax.jit(StreamingDecomposition.compute)(spoiled)["status"] == Status.INVALID_INPUT
    with pytest.raises(ValueError, match="invalid"):
        spoiled.compute()


def test_logits_that_look_like_probabilities():
    state = StreamingCalibrationError.empty(10).update([0, 1], logits=[0.2, 0.9])
    state = state.update([0, 1], logits=[-2, 3])
    assert state.compute() == pytest.approx(0.251378, abs=1e-6)
    assert state.reliability_curve().counts.tolist() == [0, 1, 0, 0, 0, 1, 0, 1, 0, 1]


def test_nnx_multimetric():
    metrics = nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"),
        parts=jaxcal.nnx.Decomposition(),
        error=jaxcal.nnx.CalibrationError(),
    )
    step = functools.partial(nnx.jit, donate_argnums=0)(
        lambda metrics, y, z: metrics.update(loss=z[:, 0], logits=z, labels=y, mask=y >= 0)
    )
    step(metrics, Y[:200], -Z[:200])
    metrics.reset()
    step(metrics, Y[:200], Z[:200])
    step(metrics, Y[200:], Z[200:])
    check(metrics.compute()["parts"], oracles.decomposition(Y, Z))
    assert metrics.compute()["error"] == pytest.approx(float(jaxcal.calibration_error(Y, logits=Z)))


def test_clu_collection():
    collection = clu_metrics.Collection.create(
        accuracy=clu_metrics.Accuracy, parts=StreamingDecomposition
    )
    batches = jax.jit(
        jax.vmap(lambda y, z: collection.single_from_model_output(labels=y, logits=z, mask=y >= 0))
    )(Y.reshape(2, 200), Z.reshape(2, 200, 5))
    check(
        collection.empty().merge(batches.reduce()).compute()["parts"], oracles.decomposition(Y, Z)
    )


@pytest.mark.parametrize("keyword", ["mask", "sample_weight", "sample_weights"])
def test_adapters_honour_every_spelling_of_weights(keyword):
    w = np.arange(400) % 3
    outputs, expected = {"labels": Y, "logits": Z, keyword: w}, oracles.decomposition(Y, Z, w)
    metric = jaxcal.nnx.Decomposition()
    metric.update(**outputs)
    check(metric.compute(), expected)
    check(StreamingDecomposition.from_model_output(**outputs).compute(), expected)
