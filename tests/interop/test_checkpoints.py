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
@pytest.mark.parametrize("name", STATES)
def test_flax_round_trip(name):
    from flax import serialization

    tree = {"step": 3, "state": state_of(name)}
    assert_same(serialization.from_bytes(blank(tree), serialization.to_bytes(tree)), tree)


@pytest.mark.flax
@pytest.mark.slow
@pytest.mark.parametrize("order", ["import flax; jaxcal.Platt", "jaxcal.Platt; import flax"])
def test_flax_may_be_imported_first_or_last(order):
    program = f"import jaxcal; {order}; print(flax.serialization.to_state_dict(jaxcal.Platt(2, 1)))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.startswith("{'a': 2, 'b': 1")


@pytest.mark.parametrize("name", STATES)
def test_orbax_round_trip(name, tmp_path):
    state = state_of(name)
    assert_same(through_orbax(state, blank(state), tmp_path), state)


@pytest.mark.parametrize("name", METHODS)
def test_orbax_restores_a_calibrator_from_a_config_file(name, tmp_path):
    jaxcal.save_calibration(tmp_path / "config.json", {"head": fitted(name)})
    loaded = jaxcal.load_calibration(tmp_path / "config.json")
    restored = through_orbax(loaded, loaded, tmp_path)["head"]
    given = scores(problem().suiting(METHODS[name]))
    assert_same(restored(**given), fitted(name)(**given), 1e-6)
