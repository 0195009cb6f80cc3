"""Timing, test data, optional peers and tables."""

import functools
import importlib
import importlib.metadata
import math
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

Row = dict[str, Any]
Tables = Iterator[tuple[str, list[Row]]]

SECONDS_EACH = 0.6
SKIPPED: set[str] = set()
BASELINE: Any = None  # Another checkout's jaxcal, if one is to be timed too.
_ROUNDS = 12
_PACKAGES = ("jax", "optax", "numpy", "torch", "probmetrics", "scikit-learn", "torchmetrics")


def peer(module: str) -> Any:
    """The module, or None, noted as skipped, if it is not installed."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        SKIPPED.add(module.split(".")[0])
        return None


def load_checkout(folder: Path) -> Any:
    """The jaxcal of another checkout, imported beside this one."""

    def take_modules() -> dict[str, Any]:
        names = [name for name in sys.modules if name.split(".")[0] == "jaxcal"]
        return {name: sys.modules.pop(name) for name in names}

    ours = take_modules()
    sys.path.insert(0, str(folder))
    module = importlib.import_module("jaxcal")
    dir(module)  # Loads every public name.
    sys.path.pop(0)
    take_modules()
    sys.modules.update(ours)
    return module


def once(function: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def race(contenders: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Median warm milliseconds. Contenders take turns, so that drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS if SECONDS_EACH else 1):
        for name, function in contenders.items():
            if len(times[name]) >= 3 and sum(times[name]) > 3 * SECONDS_EACH:
                continue
            _wait_until_idle()
            deadline = time.perf_counter() + SECONDS_EACH / _ROUNDS
            times[name].append(once(function)[0])
            while time.perf_counter() < deadline:
                times[name].append(once(function)[0])
    return {name: 1e3 * statistics.median(values) for name, values in times.items()}


def _wait_until_idle() -> None:
    """A peer's BLAS threads spin for about 0.1 s after a call."""
    for _ in range(30):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def agree(name: str, ours: Any, theirs: Any, tolerance: float) -> None:
    """Stops the run unless a peer's answer is ours: a time for a wrong answer means nothing."""
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name)


def versus(case: str, ours: Callable[[], Any], name: str, theirs: Any, tolerance: float) -> Row:
    """Checks that two calls agree, and times them. `theirs` is None if the peer is missing."""
    jax.clear_caches()  # An earlier row may have compiled the same call.
    first, answer = once(ours)
    if theirs:
        their_first, their_answer = once(theirs)
        agree(case, answer, their_answer, tolerance)
    ms = race({"ours": ours} | ({"theirs": theirs} if theirs else {}))
    row = {"Case": case, "ms": ms["ours"], "First call s": first, "Peer": name}
    return row | (beside(first, ms["ours"], their_first, ms["theirs"]) if theirs else {})


def beside(first: float, ms: float, their_first: float, their_ms: float) -> Row:
    """A peer's columns, with the number of calls after which jaxcal has taken less time in all."""
    calls = 1 + math.ceil(max(0, 1e3 * (first - their_first)) / abs(their_ms - ms))
    return {
        "Peer ms": their_ms,
        "Peer first call s": their_first,
        "× peer": their_ms / ms,
        "Breaks even at": f"{calls:,}" if ms < their_ms else "never",
    }


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def overconfident(n: int, k: int, dtype: str = "float32") -> tuple[jax.Array, jax.Array]:
    """Labels drawn from softmax(z) for Gaussian z, and the logits 2z."""
    first, second = jax.random.split(jax.random.key(0))
    z = 2 * jax.random.normal(first, (n, k))
    return jax.random.categorical(second, z), (2 * z).astype(dtype)


def binary(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels, and float32 log-odds that are too confident and shifted."""
    rng = np.random.default_rng(0)
    s = 3 * rng.standard_normal(n, np.float32)
    return (rng.random(n) < 1 / (1 + np.exp(-0.5 * s - 0.3))).astype(np.int32), s


@jax.jit
def cross_entropy(y: jax.Array, z: jax.Array) -> jax.Array:
    """The unit of cost, in float32 whatever the logits' dtype."""
    if z.ndim == 1:
        return optax.sigmoid_binary_cross_entropy(z, y).mean()
    return optax.softmax_cross_entropy_with_integer_labels(z.astype(jnp.float32), y).mean()


@jax.jit
def read(z: jax.Array) -> jax.Array:
    """One read of an array, which is the floor for anything computed from it."""
    return jnp.max(z, axis=-1)


def temporaries(compiled: Any, array: jax.Array) -> float:
    """A compiled program's scratch memory, as a share of an input."""
    return compiled.memory_analysis().temp_size_in_bytes / array.nbytes


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def environment() -> dict[str, str]:
    """The hardware and the versions."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.split(": ")[1] for line in lines if line.startswith("model name"))
    installed = {dist.name.lower() for dist in importlib.metadata.distributions()}
    return {
        "device": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
        "host": f"{next(models, platform.machine())}, {os.cpu_count()} cores",
        "python": platform.python_version(),
    } | {name: importlib.metadata.version(name) for name in _PACKAGES if name in installed}


def markdown(rows: list[Row]) -> str:
    """A table without the columns that are empty."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row if row[key] is not None))
    lines = [columns, ["---"] * len(columns), *([cell(r.get(c)) for c in columns] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
