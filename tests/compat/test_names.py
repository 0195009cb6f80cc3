"""What is stored names public paths, and the private paths of earlier releases still lead home."""

import pickle
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from jax import export

import jaxcal
from tests.compat.recording import plain
from tests.compat.test_releases import assert_kept, program_of, pytestmark  # noqa: F401

HERE = Path(__file__).parent
# Each is the identity, exported by 0.2.0 on a pytree that it pickled, or on a head of its config.
EXPORTS = pickle.loads((HERE / "v0_2_0_exports" / "exports.pickle").read_bytes())


def test_public_objects_are_pickled_by_their_public_names():
    for name in set(jaxcal.__all__) - {"Decomposition"}:  # That is an alias of dict.
        stored = pickle.dumps(thing := getattr(jaxcal, name))
        assert b"_src" not in stored, name
        assert pickle.loads(stored) is thing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name"), [("core.status", "Status"), ("calibrators.storage", "load_calibration")]
)
def test_a_process_may_begin_by_loading_an_old_pickle(module, name):
    stored = f"cjaxcal._src.{module}\n{name}\n.".encode()
    program = f"import pickle; x = pickle.loads({stored}); import jaxcal; assert x is jaxcal.{name}"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=HERE.parents[1])


@pytest.mark.parametrize("name", ["FLOOR", "CLIP", "WEIGHTS_AS_COUNTS", "GUESSED_INPUT"])
def test_a_pickle_that_names_a_deleted_caution_opens(name):
    cause = pickle.loads(f"cjaxcal._src.base.status\nCaution\n(V{name.lower()}\ntR.".encode())
    assert (type(cause), cause.name) == (jaxcal.Caution, name)
    assert pickle.loads(pickle.dumps(cause)) == cause


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_of_0_2_0_takes_and_gives_what_that_release_stored(name):
    release, program = HERE / "v0_2_0", program_of("v0_2_0")
    if name.startswith("head "):
        given = jaxcal.load_calibration(release / "config.json")[name.removeprefix("head ")]
    elif name == "own":
        given = program.Shift(0.5)
    else:
        given = pickle.loads(pickle.loads((release / "pickles.pickle").read_bytes())[name])
    returned = export.deserialize(bytearray(EXPORTS[name])).call(given)
    assert type(returned) is type(given)
    assert_kept(jax.tree.leaves(returned), plain(jax.tree.leaves(given)))
