"""What each release stored still opens, and gives the values that it gave.

A release's folder is never edited.
"""

import json

import jax
import numpy as np
import pytest

import jaxcal
from tests.compat.recording import leaves, plain, program_of
from tests.compat.releases import HERE, QUIET, RELEASES, assert_kept, read, unpickled

pytestmark = QUIET
every_release = pytest.mark.parametrize("release", RELEASES)

# Each export is the identity, on a pytree that the release pickled or on a head of its config.
# Those of 0.2.0 were recorded later, with that release. 0.1.0 could export none of its classes.
EXPORTS = {"v0_2_0": "v0_2_0_exports"} | {release: release for release in RELEASES[2:]}

# The programs compute these afresh from the stored object, by a rule that has since changed.
RECOMPUTED = ["weights/"]


def restore(template, file):
    with np.load(file) as stored:
        wanted = leaves(template)
        assert {path: (leaf.shape, leaf.dtype) for path, leaf in wanted.items()} == {
            path: (leaf.shape, leaf.dtype) for path, leaf in stored.items()
        }
        return jax.tree.unflatten(jax.tree.structure(template), [stored[path] for path in wanted])


@every_release
@pytest.mark.slow
def test_the_config_opens_and_is_saved_whole(release, tmp_path):
    loaded = jaxcal.load_calibration(HERE / release / "config.json")
    assert_kept(program_of(release).use(loaded), read(release, "values.json")["heads"]["loaded"])

    (copy := tmp_path / "config.json").write_bytes((HERE / release / "config.json").read_bytes())
    jaxcal.save_calibration(copy, loaded)
    assert_kept(json.loads(copy.read_text()), read(release, "config.json"))


@every_release
def test_pickles_open_with_their_leaves(release):
    opened = {name: unpickled(release, name) for name in read(release, "pickles.json")}
    recorded = read(release, "leaves.json")
    assert {name: list(leaves(opened[name])) for name in recorded} == recorded


@every_release
@pytest.mark.slow
def test_pickles_give_their_values(release):
    """One test a release, so that one process traces what the objects share."""
    use, recorded = program_of(release).use, read(release, "pickles.json")
    found = {name: use(unpickled(release, name)) for name in recorded}
    assert_kept(found, recorded, changed=[f"/{path}" for path in RECOMPUTED])


@every_release
@pytest.mark.slow
def test_training_resumes_from_checkpoints(release):
    program, recorded = program_of(release), read(release, "pickles.json")
    templates = program.empty_states()
    if release == "v0_1_0":  # Its default stopper had no intercept.
        params = templates["stopping"].best_params
        templates["stopping"] = jaxcal.EarlyStopping.create(params, 2, 1e-3, intercept=False)
    for name, template in templates.items():
        state = restore(template, HERE / release / "checkpoints" / f"{name.replace(' ', '-')}.npz")
        assert_kept(program.use(state), recorded[name], name)


@every_release
@pytest.mark.flax
@pytest.mark.slow
def test_flax_resumes_from_checkpoints(release):
    from flax import nnx, serialization

    program, recorded = program_of(release), read(release, "pickles.json")
    metrics, folder = program.nnx_metrics(), HERE / release / "checkpoints"
    nnx.update(metrics, restore(nnx.to_pure_dict(nnx.state(metrics)), folder / "nnx.npz"))
    expected = {"parts": "decomposition stream", "error": "error stream"}
    assert_kept(metrics.compute(), {key: recorded[name]["now"] for key, name in expected.items()})

    if (file := folder / "flax.msgpack").exists():
        states = serialization.from_bytes(program.empty_states(), file.read_bytes())
        assert_kept(program.use(states), {name: recorded[name] for name in states})


@pytest.mark.slow
@pytest.mark.parametrize("release", EXPORTS)
def test_exports_take_and_give_what_their_release_stored(release):
    heads = jaxcal.load_calibration(HERE / release / "config.json")
    others = {f"head {name}": head for name, head in heads.items()}
    others["own"] = program_of("v0_2_0").Shift(0.5)
    for name, stored in read(EXPORTS[release], "exports.pickle").items():
        given = others[name] if name in others else unpickled(release, name)
        exported = jax.export.deserialize(bytearray(stored))
        shapes = jax.eval_shape(
            exported.call, given
        )  # It checks the structure, and compiles nothing.
        assert (type(shapes), list(leaves(shapes))) == (type(given), list(leaves(given))), name
        if name == "head beta":
            assert_kept(exported.call(given)(0.3), plain(given(0.3)))
