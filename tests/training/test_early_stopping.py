import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from scipy import special

import jaxcal
from tests import oracles

Y, Z = oracles.multiclass()
NOISE = np.random.default_rng(1).normal(size=Z.shape).astype(np.float32)


def result(loss):
    return {"refinement_loss": loss, "optimal_temperature": 2.0, "status": 0}


def test_a_scan_gives_what_a_loop_with_break_would():
    levels = np.float32([5, 3, np.nan, 2, 4, np.nan, 3, 0, 0])
    state = start = jaxcal.EarlyStopping.create({"level": jnp.float32(9)}, patience=3, classes=5)

    def update(state, level):
        return state.update({"level": level}, Y, logits=Z + level * NOISE), None

    def loop(state):
        for level in levels:
            state = update(state, level)[0]
            if state.should_stop:
                break
        return state

    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT"):
        state = loop(start)
    scanned = jax.lax.scan(update, start, levels)[0]
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-6), scanned, state)
    assert (state.best_step, state.steps, state.best_params["level"]) == (3, 7, 2)
    expected = oracles.temperature(Y, Z + 2 * NOISE)
    assert state.calibrator.temperature == pytest.approx(expected, rel=1e-3)  # It is guarded.
    assert not state.calibrator.bias.any()
    one_row = jax.jit(lambda calibrator, z: calibrator(logits=z))(scanned.calibrator, Z[0])
    np.testing.assert_allclose(one_row, special.softmax(Z[0] / expected), atol=1e-3)
    with pytest.raises(ValueError, match="out of range"):
        start.update({"level": 0.0}, Y + 9, logits=Z)
    with pytest.raises(TypeError, match="either"):
        start.update({"level": 0.0}, Y, logits=Z, decomposition=result(1.0))


def test_small_gains_are_kept_but_use_up_patience():
    state = jaxcal.EarlyStopping.create(0.0, patience=2, min_delta=0.1)
    for loss in (1.0, 0.94, 0.88, 0.87, 0.86, 0.1):
        state = state.update(loss, decomposition=result(loss))
    assert (state.should_stop, state.best_step) == (True, 4)
    assert state.best_params == pytest.approx(0.86)


def test_donation_and_a_checkpoint_round_trip(tmp_path):
    params = {"w": jnp.ones(3)}
    state = jaxcal.EarlyStopping.create(params, patience=2)

    def step(params, state, loss):
        return {"w": params["w"] + 1}, state.update(params, decomposition=result(loss))

    for loss in (3.0, 1.0, 2.0):
        params, state = jax.jit(step, donate_argnums=(0, 1))(params, state, loss)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        state = checkpointer.restore(tmp_path / "state", jaxcal.EarlyStopping.create(params))
    state = state.update(params, decomposition=result(5.0))
    assert (state.should_stop, state.best_step) == (True, 1)
    np.testing.assert_array_equal(state.best_params["w"], 2)


def test_numpy_parameters_may_change_in_place():
    w, outcome = np.zeros(200_000, np.float32), result(1.0)
    for _ in range(5):
        w[:] = 0
        start = jaxcal.EarlyStopping.create(w)
        w += 1
        state = start.update(w, decomposition=outcome)
        w += 1
        assert (np.max(start.best_params), np.max(state.best_params)) == (0, 1)


def test_parameters_come_back_as_they_were_given():
    def given(scale):
        return {"w": scale * np.array([1e-50, 1e40]), "seen": np.array([2**40]), "rate": scale / 3}

    state = jaxcal.EarlyStopping.create(given(1))
    for scale, loss in [(1, np.nan), (2, 1.0), (3, 2.0)]:
        state = state.update(given(scale), decomposition=result(loss))
        np.testing.assert_equal(state.best_params, given(min(scale, 2)))
    with pytest.raises(jaxcal.InputError, match="shape"):
        state.update(given(1) | {"w": np.zeros(3)}, decomposition=result(0.5))


@pytest.mark.parametrize("first", [0, jnp.bfloat16(0)])
def test_traced_parameters_are_never_narrowed(first):
    update = jax.jit(lambda state: state.update(jnp.float32(0.7), decomposition=result(1.0)))
    with pytest.raises(TypeError, match="cannot keep it"):
        update(jaxcal.EarlyStopping.create(first))


def test_an_equinox_model():
    models = [eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(seed)) for seed in range(3)]
    start = jaxcal.EarlyStopping.create(models[0])

    def run(state):
        for model, loss in zip(models, (3.0, 1.0, 2.0), strict=True):
            state = state.update(model, decomposition=result(loss))
        return state

    for state in (run(start), eqx.filter_jit(run)(start)):
        assert eqx.tree_equal(state.best_params, models[1])
    other = eqx.tree_at(lambda model: model.activation, models[0], jnp.tanh)
    with pytest.raises(jaxcal.InputError, match="other functions"):
        start.update(other, decomposition=result(1.0))
    with pytest.raises(TypeError, match=r"params\['model'\] is a object.*eqx.filter"):
        jaxcal.EarlyStopping.create({"model": object()})


def test_a_streamed_optimum_out_of_range_is_never_the_best():
    stream = jaxcal.StreamingDecomposition.empty().update(Y, logits=100 * Z)
    parts = jax.jit(lambda stream: stream.compute())(stream)
    with pytest.warns(jaxcal.CalibrationWarning, match="cannot be the best") as heard:
        state = jaxcal.EarlyStopping.create(0.0).update(1.0, decomposition=parts)
    assert (heard[0].message.cause, state.best_step) == (jaxcal.Status.OUT_OF_RANGE, -1)


def test_a_sharper_model_is_kept_and_its_shift_removed():
    y, s = oracles.binary(n=400, slope=1.0)
    candidates = np.stack([s + 3 * NOISE[:, 0], s + 8])
    assert oracles.decomposition(y, candidates[0])[1] < oracles.decomposition(y, s + 8)[1]

    def update(state, step):
        return state.update(step, y, logits=jnp.asarray(candidates)[step]), None

    state = jax.lax.scan(update, jaxcal.EarlyStopping.create(0), jnp.arange(2))[0]
    a, b = oracles.platt(y, s, l2=0)
    assert (state.best_step, state.best_params) == (1, 1)
    assert state.best_loss == pytest.approx(oracles.log_loss(y, a * s + b) + 1 / 400, abs=5e-4)
    np.testing.assert_allclose(state.calibrator(logits=s + 8), special.expit(a * s + b), atol=0.01)

    plain = jaxcal.EarlyStopping.create(0, intercept=False).update(0, y, logits=candidates[0])
    with pytest.warns(jaxcal.CalibrationWarning, match="SHIFT"):
        assert plain.update(1, y, logits=s + 8).best_step == 0
    assert plain.best_loss == pytest.approx(oracles.decomposition(y, candidates[0])[1], abs=1e-5)


@pytest.mark.parametrize("intercept", ["auto", False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:SEPARABLE")
def test_rows_that_separate_by_luck_give_no_certainty(intercept):
    y, s = oracles.binary(n=400, slope=1.0)
    lucky = np.flatnonzero((s > 0) == y)[:20]
    start = jaxcal.EarlyStopping.create(0, intercept=intercept)
    calibrator = start.update(0, y[lucky], logits=s[lucky]).calibrator
    fitted = s / calibrator.temperature + np.diff(getattr(calibrator, "bias", [0, 0]))
    assert oracles.log_loss(y, fitted) < 3 * oracles.log_loss(y, s)


def test_a_decomposition_must_suit_the_stopper():
    def update(intercept, **more):
        start = jaxcal.EarlyStopping.create(0, intercept=intercept)
        return start.update(0, decomposition=result(1.0) | more)

    with pytest.raises(jaxcal.InputError, match="both"):
        update(True)
    with pytest.raises(jaxcal.InputError, match="both"):
        update(False, optimal_bias=np.zeros(2))
    with pytest.raises(jaxcal.InputError, match="'auto'"):
        update("yes")
    certain = {"optimal_temperature": 1e-9, "status": jaxcal.Status.SEPARABLE}
    assert update("auto", **certain).calibrator.temperature == 1


def test_a_scan_needs_the_classes_unless_it_is_fed_by_a_stream():
    def scan(start, **given):
        return jax.lax.scan(lambda s, _: (s.update(1.0, **given), None), start, length=1)[0]

    with pytest.raises(TypeError, match="classes=k"):
        scan(jaxcal.EarlyStopping.create(0.0), y_true=Y, logits=Z)
    calibrator = scan(jaxcal.EarlyStopping.create(0.0), decomposition=result(1.0)).calibrator
    np.testing.assert_allclose(calibrator(logits=Z), special.softmax(Z / 2, -1), atol=1e-6)


def test_the_first_update_sets_the_length_of_the_bias():
    parts = result(1.0) | {"optimal_bias": np.float32([1, 0, -1])}
    state = jaxcal.EarlyStopping.create(0.0, intercept=True).update(1.0, decomposition=parts)
    np.testing.assert_allclose(
        state.calibrator(logits=Z[:, :3]), special.softmax(Z[:, :3] / 2 + [1, 0, -1], -1), atol=1e-6
    )
    start = jaxcal.EarlyStopping.create(0.0, intercept=True, classes=3)
    scanned = jax.lax.fori_loop(0, 2, lambda _, s: s.update(1.0, decomposition=parts), start)
    np.testing.assert_array_equal(scanned.calibrator.bias, state.calibrator.bias)
    with pytest.raises(jaxcal.InputError, match="has 3 classes"):
        state.update(1.0, decomposition=parts | {"optimal_bias": np.zeros(4)})


@pytest.mark.slow
def test_projected_logits_and_the_layout_of_the_calibrator():
    logits = jaxcal.Projected(Z, np.eye(5, dtype=np.float32))
    state = jaxcal.EarlyStopping.create(0.0).update(1.0, Y, logits=logits)
    assert state.calibrator.temperature == pytest.approx(oracles.temperature(Y, Z), rel=1e-3)
    assert not state.calibrator.bias.any()
    assert state.calibrator(logits=Z[0]).sum() == pytest.approx(1)


@pytest.mark.flax
@pytest.mark.parametrize("intercept", [False, "auto"])
def test_a_run_resumes_from_flax_bytes(intercept):
    from flax import serialization

    def update(state, loss):
        bias = {"optimal_bias": np.float32([loss, -loss])} if intercept else {}
        return state.update({"w": jnp.full(2, loss)}, decomposition=result(loss) | bias)

    start = jaxcal.EarlyStopping.create({"w": jnp.zeros(2)}, patience=2, intercept=intercept)
    saved = update(update(start, 1.0), 2.0)
    resumed = update(serialization.from_bytes(start, serialization.to_bytes(saved)), 3.0)
    assert resumed.should_stop
    jax.tree.map(np.testing.assert_array_equal, resumed, update(saved, 3.0))
    if not intercept:
        default = jaxcal.EarlyStopping.create({"w": jnp.zeros(2)})
        with pytest.raises(ValueError, match="bias"):
            serialization.from_bytes(default, serialization.to_bytes(saved))


@pytest.mark.flax
def test_the_state_of_an_nnx_model():
    from flax import nnx

    model, best = (
        nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        for rngs in (nnx.Rngs(0), nnx.Rngs(1))
    )
    state = jaxcal.EarlyStopping.create(nnx.state(model))
    state = state.update(nnx.state(best), decomposition=result(1.0))
    nnx.update(model, state.update(nnx.state(model), decomposition=result(2.0)).best_params)
    np.testing.assert_array_equal(model(Z[:, :2]), best(Z[:, :2]))
