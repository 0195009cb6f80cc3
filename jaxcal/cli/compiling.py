"""Less time spent compiling, for a process that is the command's own."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax

FEW_VALUES = 200_000  # Up to here, optimising a program takes longer than running it.
MOST_CACHED_BYTES = 100_000_000

_STAMP = "complete"


@contextlib.contextmanager
def caching() -> Iterator[None]:
    """Keeps compiled programs in the user's cache folder, unless JAX was told of another.

    JAX compiles again where an entry is damaged, but never repairs or removes one. So a run that
    ends well leaves a stamp, and the next removes whatever was written after it.
    """
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Only a profiler reads them.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    folder = None
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is None and settings["jax_enable_compilation_cache"]:
        with contextlib.suppress(OSError, RuntimeError):  # Without a home, Path.home() raises.
            folder = _prepared(_cache_home() / "jaxcal")
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    yield
    if folder is not None:
        with contextlib.suppress(OSError):
            (folder / _STAMP).write_text("The entries up to this time are whole.\n")
            prune(folder)


def prune(folder: Path) -> None:
    """Removes the entries that are newer than the stamp, and the oldest ones past the limit."""
    stamp = folder / _STAMP
    trusted, room = stamp.stat().st_mtime_ns if stamp.exists() else 0, MOST_CACHED_BYTES
    with contextlib.suppress(FileNotFoundError):  # Another run is pruning.
        entries = {path: path.stat() for path in folder.glob("*-cache")}
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
            if entries[path].st_mtime_ns > trusted or (room := room - entries[path].st_size) < 0:
                path.unlink()


def expect(values: int) -> None:
    """Trades the speed of programs for that of compiling, if there are few predictions.

    Call it before anything runs, as XLA reads its flags once.
    """
    if values <= FEW_VALUES:
        jax.config.update("jax_disable_most_optimizations", True)
    if jax.__version_info__ < (0, 11):  # Later releases drop this quicker code generator.
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def _prepared(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    prune(folder)
    return folder


def _cache_home() -> Path:
    for variable in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        if os.path.isabs(folder := os.environ.get(variable, "")):
            return Path(folder)
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
