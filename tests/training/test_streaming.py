import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import InputError, Status, StreamingCalibrationError, StreamingDecomposition
from tests import oracles

Y, Z = oracles.multiclass()
EMPTY = StreamingDecomposition.empty()


def check(parts, expected, loss=1e-5, temperature=5e-4):
    assert parts["status"] == Status.OK
    assert parts["total_loss"] == pytest.approx(expected[0], abs=loss)
    assert parts["refinement_loss"] == pytest.approx(expected[1], abs=loss)
    assert parts["optimal_temperature"] == pytest.approx(expected[2], rel=temperature)


@pytest.mark.slow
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


def ordinary(rng, k):
    z = np.exp(rng.uniform(-1, 2)) * rng.normal(size=(400, k))
    return (z + rng.gumbel(size=z.shape)).argmax(-1), z, np.ones(400)


def nearly_flat(rng, k):
    """Each row comes with every label, weighted by its chance: the signal is faint but there."""
    z = np.repeat(10 ** rng.uniform(-3, -1) * rng.normal(size=(400 // k, k)), k, axis=0)
    y = np.arange(400) % k
    return y, z, np.exp(z[np.arange(400), y])


def nearly_separable(rng, k):
    """Wide margins, but for a few narrow ones, of which the first is a mistake."""
    z = rng.choice([0, 0.3, 1]) * rng.normal(size=(400, k)) - 12 * (np.arange(k) > 0)
    few = rng.integers(1, 4)
    z[:few, :2] = 10 ** rng.uniform(-5, 0, (few, 1)) * np.array([1, 0])
    return (np.arange(400) == 0).astype(int), z, np.ones(400)


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("problem", [ordinary, nearly_flat, nearly_separable])
def test_agrees_with_the_exact_fit_across_the_range(problem, k, strict):
    rng = np.random.default_rng(0)
    for _ in range(100):
        y, z, w = problem(rng, k)
        z = np.float32(z * np.exp(rng.uniform(-2.7, 2.7)) / oracles.temperature(y, z, w))
        first = rng.random(400) < 0.5
        state = EMPTY.update(y, logits=z, sample_weight=w * first)
        state = state.update(y, logits=z, sample_weight=w * ~first)
        check(state.compute(), oracles.decomposition(y, z, w), temperature=2e-3)


def test_a_flat_loss():
    rng = np.random.default_rng(2)
    z = 0.01 * rng.normal(size=(20_000, 4))
    parts = EMPTY.update((z + rng.gumbel(size=z.shape)).argmax(-1), logits=z).compute()
    assert parts["optimal_temperature"] == pytest.approx(12.6576, rel=2e-3)


def test_one_narrow_mistake():
    parts = EMPTY.update(np.ones(1000), logits=np.r_[[12] * 999, -1e-4]).compute()
    assert parts["optimal_temperature"] == pytest.approx(0.621921, rel=2e-4)


@pytest.mark.slow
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
    check(EMPTY.update(y, logits=z).compute(), expected, loss=1e-4)


@pytest.mark.parametrize(
    ("y", "z", "status", "loss"),
    [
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


@pytest.mark.parametrize("scale", [100, 0.01])
def test_an_optimum_out_of_range_gives_no_refinement_loss(scale):
    state = EMPTY.update(Y, logits=Z * scale)
    with pytest.raises(InputError, match="Widen the range"):
        state.compute()
    with pytest.warns(jaxcal.CalibrationWarning, match="OUT_OF_RANGE"):
        lenient = state.compute(allow_nan=True)
    for parts in (lenient, jax.jit(StreamingDecomposition.compute)(state)):
        assert parts.pop("status") == Status.OUT_OF_RANGE
        assert parts.pop("total_loss") == pytest.approx(oracles.log_loss(Y, Z * scale), rel=1e-5)
        assert np.isnan(list(parts.values())).all()


def test_the_range_can_be_set():
    state = StreamingDecomposition.empty((100, 300)).update(Y, logits=Z * 100)
    check(state.compute(), oracles.decomposition(Y, Z * 100))
    with pytest.raises(InputError, match="same options"):
        state.merge(EMPTY)
    with pytest.raises(InputError, match="temperature_range"):
        StreamingDecomposition.empty((2, 1))


def test_empty_and_invalid_batches():
    state = EMPTY.update(Y[:0], logits=Z[:0]).update(Y, logits=Z * np.nan, sample_weight=Y < 0)
    with pytest.raises(InputError, match="empty"):
        state.compute()
    assert np.isnan(state.compute(allow_nan=True)["refinement_loss"])
    check(state.update(Y, logits=Z).compute(), oracles.decomposition(Y, Z))
    with pytest.raises(InputError, match="row 0"):
        state.update(Y, logits=Z * np.nan)
    spoiled = jax.vmap(lambda z: EMPTY.update(Y, logits=z))(np.stack([Z, Z * np.nan])).reduce()
    assert jax.jit(StreamingDecomposition.compute)(spoiled)["status"] == Status.INVALID_INPUT
    with pytest.raises(InputError, match="invalid"):
        spoiled.compute()
    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        assert np.isnan(spoiled.compute(allow_nan=True)["refinement_loss"])


def test_logits_that_look_like_probabilities():
    state = StreamingCalibrationError.empty(10).update([0, 1], logits=[0.2, 0.9])
    state = state.update([0, 1], logits=[-2, 3])
    assert state.compute() == pytest.approx(0.251378, abs=1e-6)
    assert state.reliability_curve().counts.tolist() == [0, 1, 0, 0, 0, 1, 0, 1, 0, 1]


def test_many_lengths_share_a_program(caplog, no_programs):
    state = EMPTY
    with jax.log_compiles():
        for start, end in itertools.pairwise([0, 1, 10, 50, 133, 240, 400]):
            state = state.update(Y[start:end], logits=Z[start:end])
    assert caplog.text.count("Compiling") == 1
    check(state.compute(), oracles.decomposition(Y, Z))


def test_a_large_batch_of_two_classes():
    y, s = oracles.binary(n=40_000)
    s[0], mask = np.nan, np.arange(40_000) > 0
    parts = EMPTY.update(y, logits=s, sample_weight=mask).compute()
    check(parts, oracles.decomposition(y[1:], s[1:]))


def test_wrappers():
    maps = jaxcal.Multiclass(Z.reshape(4, 10, 10, 5).transpose(0, 3, 1, 2), axis=1)
    check(EMPTY.update(Y.reshape(4, 10, 10), logits=maps).compute(), oracles.decomposition(Y, Z))
    y, s = oracles.binary()
    tags = {"y_true": y.reshape(80, 5), "logits": jaxcal.Binary(s.reshape(80, 5))}
    check(EMPTY.update(**tags).compute(), oracles.decomposition(y, s))
    error = StreamingCalibrationError.empty().update(**tags).compute()
    assert error == pytest.approx(oracles.calibration_error(y, special.expit(s)), abs=1e-6)


def test_sampling_weights_keep_their_shares_across_batches():
    w, state, errors = np.repeat([0.013, 5], 200), EMPTY, StreamingCalibrationError.empty()
    for part in np.split(np.arange(400), 2):
        batch = {"logits": Z[part], "sample_weight": jaxcal.SamplingWeights(w[part])}
        state, errors = state.update(Y[part], **batch), errors.update(Y[part], **batch)
    check(state.compute(), oracles.decomposition(Y, Z, w))


@pytest.mark.parametrize("wrap", [np.float32, lambda w: jaxcal.SamplingWeights(np.float32(2 * w))])
def test_only_masks_and_counts_are_debiased(wrap):
    w, empty = 1 + np.arange(400) % 2 / 2, StreamingCalibrationError.empty()
    counted = empty.update(Y, logits=Z, sample_weight=np.float32(2 * w))
    expected = jaxcal.calibration_error(Y, logits=Z, sample_weight=2 * w, norm="l2", debiased=True)
    assert counted.compute("l2", debiased=True) == pytest.approx(float(expected), rel=1e-5)

    mixed = counted.merge(empty.update(Y, logits=Z, sample_weight=wrap(w)))
    assert mixed.compute() == pytest.approx(float(counted.compute()), rel=1e-5)
    assert np.isnan(jax.jit(lambda state: state.compute("l2", debiased=True))(mixed))
    with pytest.raises(InputError, match="only masks and counts"):
        mixed.compute("l2", debiased=True)


@pytest.mark.slow
def test_zeros_are_masks_unless_the_label_has_one():
    p = np.tile([1 - 1e-6, 1e-6, 0, 0, 0, 0], (10, 1))
    parts = StreamingDecomposition.empty((10, 20)).update([0] * 7 + [1] * 3, p).compute()
    assert parts["optimal_temperature"] == pytest.approx(np.log(1e6) / np.log(7 / 3), rel=1e-3)
    with pytest.warns(jaxcal.CalibrationWarning, match="INFINITE_LOSS"):
        StreamingDecomposition.empty((10, 20)).update([0] * 7 + [2] * 3, p)


def head(rows=300, d=8, k=20):
    rng = np.random.default_rng(0)
    hidden, unembedding, bias = (np.float32(rng.normal(size=s)) for s in ((rows, d), (d, k), k))
    z = 9 * np.tanh((np.float64(hidden) @ unembedding + bias) / 9)
    return (z / 2 + rng.gumbel(size=z.shape)).argmax(-1), hidden, unembedding, bias, z


def test_projected_logits_with_a_mask():
    y, hidden, unembedding, bias, z = head(301)
    keep = np.arange(301) % 5 > 0
    hidden[~keep] = np.nan
    logits = jaxcal.Projected(jnp.asarray(hidden).reshape(7, 43, 8), unembedding, bias, 9.0)
    batch = {"y_true": y.reshape(7, 43), "logits": logits, "sample_weight": keep.reshape(7, 43)}
    check(EMPTY.update(**batch).compute(), oracles.decomposition(y[keep], z[keep]))
    top = (z.argmax(-1) == y)[keep], special.softmax(z, -1).max(-1)[keep]
    error = StreamingCalibrationError.empty().update(**batch).compute()
    assert error == pytest.approx(oracles.calibration_error(*top), abs=1e-6)
    with pytest.raises(InputError, match=r"NaN or \+inf in row \(0, 0\)"):
        EMPTY.update(**batch | {"sample_weight": np.ones((7, 43), bool)})


@pytest.mark.slow
def test_projected_logits_are_computed_once_and_never_held():
    y, hidden, unembedding = (
        jax.ShapeDtypeStruct(shape, dtype)
        for shape, dtype in [
            ((32_768,), "int32"),
            ((32_768, 64), "float32"),
            ((64, 32_000), "float32"),
        ]
    )
    update = jax.jit(StreamingDecomposition.update)
    lowered = update.lower(EMPTY, y, logits=jaxcal.Projected(hidden, unembedding))
    assert lowered.as_text().count("dot_general") == 1
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 0.1 * 4 * 32_768 * 32_000


@pytest.mark.slow
@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_derivatives_are_those_of_finite_differences(differentiate):
    rng = np.random.default_rng(1)
    dz, dw = np.float32(rng.normal(size=Z.shape) + Z), np.float32(rng.normal(size=400))
    z, keep = np.where((Y[:, None] != 4) & (np.arange(5) == 4), -np.inf, Z), np.arange(400) > 9

    def streamed(step):
        batch = {
            "logits": jnp.where(keep[:, None], z + step * dz, jnp.nan),
            "sample_weight": jnp.where(keep, 1 + step * dw, 0),
        }
        parts = EMPTY.update(Y, **batch).compute()
        error = StreamingCalibrationError.empty(1).update(Y, **batch).compute()
        keys = "total_loss", "refinement_loss", "optimal_temperature"
        return jnp.stack([*(parts[key] for key in keys), error])

    def exact(step):
        moved, w = z + step * np.float64(dz), keep * (1 + step * np.float64(dw))
        gap = (moved.argmax(-1) == Y) - special.softmax(moved, -1).max(-1)
        return np.array([*oracles.decomposition(Y, moved, w), abs(gap @ w / w.sum())])

    expected = (exact(1e-6) - exact(-1e-6)) / 2e-6
    with jax.numpy_dtype_promotion("strict"):
        np.testing.assert_allclose(jax.jit(differentiate(streamed))(0.0), expected, rtol=1e-3)


@pytest.mark.slow
def test_gradients_reach_the_unembedding_with_any_status():
    y, hidden, unembedding, _, _ = head()

    @jax.jit
    @jax.value_and_grad
    def refinement(unembedding, y):
        stream = EMPTY.update(y, logits=jaxcal.Projected(hidden, unembedding))
        return stream.compute()["refinement_loss"]

    z = np.float64(hidden) @ unembedding
    for scale, beta in [(1, 1 / oracles.temperature(y, z)), (-1, 0)]:
        residuals = special.softmax(beta * scale * z, -1) - np.eye(20)[y]
        found = refinement(scale * unembedding, y)[1]
        np.testing.assert_allclose(found, beta * hidden.T @ residuals / len(y), atol=1e-5)
    assert not refinement(unembedding, z.argmax(-1))[1].any()


def test_a_cross_fit_refuses_to_score_other_rows_than_it_saw():
    state, folds, keep = jaxcal.StreamingCrossFit.empty(2), np.arange(400) % 2, np.arange(400) < 300
    for fold in (0, 1):
        state = state.update(fold, Y, logits=Z, sample_weight=keep & (folds == fold))
    losses = state.held_out_losses(folds, Y, logits=Z, sample_weight=keep)
    assert state.score(losses, folds, sample_weight=keep).fold_status == Status.OK
    with pytest.raises(InputError, match="mask that update had"):
        state.score(losses, folds)
    assert jax.jit(state.score)(losses, folds).fold_status == Status.INVALID_INPUT
