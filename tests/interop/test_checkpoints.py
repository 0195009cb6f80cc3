"""Flax's serialization and Orbax save and restore every calibrator and training state."""

import functools
import subprocess
import sys

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import jaxcal
from tests.interop.cases import METHODS, Scale, assert_same, fitted, problem, scores, stopper

STATES = {
    "EarlyStopping": stopper,
    "EarlyStopping with an intercept": functools.partial(stopper, intercept=True),
    "StreamingDecomposition": lambda d: jaxcal.StreamingDecomposition.empty().update(**d.many),
    "StreamingCalibrationError": lambda d: jaxcal.StreamingCalibrationError.empty().update(
        **d.many
    ),
    "StreamingCrossFit": lambda d: jaxcal.StreamingCrossFit.empty().update(1, **d.many),
    "a user's calibrator": lambda d: Scale(d.z[0, 0, ...], 2),
} | {name: lambda d, name=name: fitted(name) for name in METHODS}


@functools.cache
def state_of(name):
    return STATES[name](problem())


def blank(state):
    return jax.tree.map(np.zeros_like, state)


def through_orbax(state, template, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", {"state": state})
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "checkpoint", {"state": template})["state"]


@pytest.mark.flax
@pytest.mark.slow
def test_flax_round_trip():
    from flax import serialization

    tree = {"step": 3} | {name: state_of(name) for name in STATES}
    assert_same(serialization.from_bytes(blank(tree), serialization.to_bytes(tree)), tree)


@pytest.mark.flax
@pytest.mark.slow
@pytest.mark.parametrize("order", ["import flax; jaxcal.Platt", "jaxcal.Platt; import flax"])
def test_flax_may_be_imported_first_or_last(order):
    program = f"import jaxcal; {order}; print(flax.serialization.to_state_dict(jaxcal.Platt(2, 1)))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.startswith("{'a': 2, 'b': 1")


@pytest.mark.slow
def test_orbax_round_trip(tmp_path):
    states = {name: state_of(name) for name in STATES}
    assert_same(through_orbax(states, blank(states), tmp_path), states)


@pytest.mark.slow
def test_orbax_restores_the_calibrators_of_a_config_file(tmp_path):
    jaxcal.save_calibration(tmp_path / "config.json", {name: fitted(name) for name in METHODS})
    loaded = jaxcal.load_calibration(tmp_path / "config.json")
    for name, restored in through_orbax(loaded, loaded, tmp_path).items():
        given = scores(problem().suiting(METHODS[name]))
        assert_same(restored(**given), fitted(name)(**given), 1e-6)


@pytest.mark.slow
def test_a_flax_that_fails_to_import_does_no_harm(tmp_path):
    (tmp_path / "flax.py").write_text("raise AttributeError('a name that jax removed')")
    program = f"import sys, jaxcal; sys.path.insert(0, {str(tmp_path)!r}); jaxcal.Platt(2, 1)"
    subprocess.run([sys.executable, "-c", program], check=True)
