"""What is stored names public paths, and the private paths of earlier releases still lead home."""

import pickle
import subprocess
import sys

import pytest

import jaxcal
from tests.compat.releases import HERE, QUIET, unpickled

pytestmark = QUIET


def test_public_objects_are_pickled_by_their_public_names():
    for name in set(jaxcal.__all__) - {"Decomposition"}:  # That is an alias of dict.
        stored = pickle.dumps(thing := getattr(jaxcal, name))
        assert b"_src" not in stored, name
        assert pickle.loads(stored) is thing


def test_the_private_parts_of_a_pickle_name_no_private_module():
    fitted = jaxcal.fit_temperature([0, 1, 0, 1], [0, 0.4, 0.6, 0.9])
    for thing in (fitted, *(unpickled("v0_2_0", name) for name in ("score", "choice", "tibfold"))):
        assert b"jaxcal._src" not in (stored := pickle.dumps(thing))
        assert type(pickle.loads(stored)) is type(thing)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_src.core.status", "Status"),
        ("_src.calibrators.storage", "load_calibration"),
        ("_pickled", "Log"),
    ],
)
def test_a_process_may_begin_by_loading_an_old_pickle(module, name):
    stored = f"cjaxcal.{module}\n{name}\n.".encode()
    program = f"import pickle; assert pickle.loads({stored}).__name__ == {name!r}"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=HERE.parents[1])


@pytest.mark.parametrize("name", ["FLOOR", "CLIP", "WEIGHTS_AS_COUNTS", "GUESSED_INPUT"])
def test_a_pickle_that_names_a_deleted_caution_opens(name):
    cause = pickle.loads(f"cjaxcal._src.base.status\nCaution\n(V{name.lower()}\ntR.".encode())
    assert (type(cause), cause.name) == (jaxcal.Caution, name)
    assert pickle.loads(pickle.dumps(cause)) == cause
