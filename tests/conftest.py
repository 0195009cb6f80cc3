import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest

# Most of the suite's time is compilation, which on a CPU costs less in one piece and without
# LLVM's optimiser. CI also runs without these flags, to test the code that users get.
QUICK_FLAGS = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):  # Later releases drop this quicker code generator.
    QUICK_FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", QUICK_FLAGS)
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Tracing makes many objects and frees few, and only a profiler reads its tracebacks.
gc.set_threshold(100_000)
jax.config.update("jax_traceback_in_locations_limit", 0)

DATA = Path(os.environ.get("JAXCAL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

# From float64 SciPy: total loss, refinement, T, calibration error (of class 1, if there are two),
# and Platt's a and b on the top label.
KNOWN = {
    "cifar10": (0.249171, 0.219638, 1.46636, 0.032588, 0.69878, -0.36263),
    "imdb": (0.300577, 0.262508, 1.71815, 0.040053, 0.50883, 0.25693),
}


def pytest_configure(config):
    # In pyproject.toml, this would import jaxcal before coverage starts.
    config.addinivalue_line("filterwarnings", "error::jaxcal.CalibrationWarning")
    config.addinivalue_line("filterwarnings", "error::RuntimeWarning:jaxcal")


@pytest.fixture(autouse=True, scope="module")
def bounded_programs():
    """Frees compiled programs before their memory maps reach Linux's limit of 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()


@pytest.fixture
def no_programs():
    """Drops jaxcal's programs, for a test that counts them or patches what they are traced from."""
    from jaxcal._src.base.compilation import _PROGRAMS

    _PROGRAMS.clear()
    yield
    _PROGRAMS.clear()


@pytest.fixture(params=list(KNOWN))
def real(request):
    """Real models' predictions, as `y`, `p`, their `paths` and the known values."""
    paths = [DATA / f"{request.param}_{part}.npy" for part in ("labels", "probs")]
    if not all(path.exists() for path in paths):
        pytest.skip(f"the real predictions are not in {DATA}; set JAXCAL_TEST_DATA")
    names = ("total", "refinement", "temperature", "error", "a", "b")
    known = dict(zip(names, KNOWN[request.param], strict=True))
    return type(
        "Real", (), {"y": np.load(paths[0]), "p": np.load(paths[1]), "paths": paths} | known
    )


@pytest.fixture
def own_methods(monkeypatch):
    """Forgets the calibrators that a test registers, which would become default candidates."""
    from jaxcal import Calibrator  # Not at the top, where coverage has yet to start.

    monkeypatch.setattr("jaxcal._src.protocol.registry._METHODS", Calibrator.methods())


@pytest.fixture(params=["plain", "jit"])
def mode(request):
    """Wraps a function so that a test runs it plainly and under jit."""
    return jax.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def strict():
    """Refuses implicit rank promotion, which hides broadcasting faults."""
    with jax.numpy_rank_promotion("raise"):
        yield
