"""What is stored names public paths, and the private paths of earlier releases still lead home."""

import pickle
import subprocess
import sys

import pytest

import jaxcal
from tests.compat.releases import HERE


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
