"""Less time spent compiling, in a process that is the command's own. Any other is left alone."""

import contextlib
import os
import sys
from pathlib import Path

import jax

FEW_VALUES = 200_000  # Up to here, optimising a program takes longer than running it.

_is_own_process = False


def take_over() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX was told of another."""
    global _is_own_process
    _is_own_process = True
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Only a profiler reads them.
    if (
        jax.config.jax_compilation_cache_dir is not None
        or not jax.config.jax_enable_compilation_cache
    ):
        return
    with contextlib.suppress(OSError, RuntimeError):  # Without a home, Path.home() raises.
        folder = _cache_home() / "jaxcal"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def expect(values: int) -> None:
    """Trades the speed of programs for that of compiling, if there are few predictions.

    Call it before anything runs, as XLA reads its flags once.
    """
    if _is_own_process and values <= FEW_VALUES:
        jax.config.update("jax_disable_most_optimizations", True)
        if jax.__version_info__ < (0, 11):  # Later releases drop this quicker code generator.
            os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def _cache_home() -> Path:
    for variable in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        if os.path.isabs(folder := os.environ.get(variable, "")):
            return Path(folder)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
