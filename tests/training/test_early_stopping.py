import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

import jaxcal
from tests import oracles

Y, Z = oracles.multiclass()
NOISE = np.random.default_rng(1).normal(size=Z.shape).astype(np.float32)


def result(loss):
    return {"refinement_loss": loss, "optimal_temperature": 2.0, "status": 0}


def test_a_scan_gives_what_a_loop_with_break_would():
    levels = np.float32([5, 3, np.nan, 2, 4, np.nan, 3, 0, 0])
    state = start = jaxcal.EarlyStopping.create({"level": jnp.float32(9)}, patience=3)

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
    np.testing.assert_allclose(jax.tree.leaves(scanned), jax.tree.leaves(state), rtol=1e-6)
    assert (state.best_step, state.steps, state.best_params["level"]) == (3, 7, 2)
    expected = oracles.temperature(Y, Z + 2 * NOISE)
    assert state.calibrator.temperature == pytest.approx(expected, rel=1e-5)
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
    for _ in range(100):
        w[:] = 0
        start = jaxcal.EarlyStopping.create(w)
        w += 1
        state = start.update(w, decomposition=outcome)
        w += 1
        assert (np.max(start.best_params), np.max(state.best_params)) == (0, 1)


@pytest.mark.parametrize("first", [0, jnp.bfloat16(0)])
def test_parameters_are_never_narrowed(first):
    with pytest.raises(TypeError, match="cannot keep it"):
        jaxcal.EarlyStopping.create(first).update(jnp.float32(0.7), decomposition=result(1.0))
