"""`bootstrap` beside SciPy's around a peer's metric; its memory; and the cost of `by_group`."""

import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import stats

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Row, Tables

KEY = jax.random.key(0)
Statistic = Callable[[np.ndarray], float]
_PROGRAM = """
import pathlib, sys, jax, numpy as np, jaxcal
metric, n, rng = getattr(jaxcal, sys.argv[1]), int(sys.argv[2]), np.random.default_rng(0)
z = rng.standard_normal((n, 10), np.float32)
y = np.where(rng.random(n) < 0.5, z.argmax(1), 0)
jax.block_until_ready(jaxcal.bootstrap(jax.random.key(0), metric, y, logits=z, draws=20))
status = pathlib.Path("/proc/self/status")
print(status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else 0)
"""


def torchmetrics_error(y: np.ndarray, z: np.ndarray) -> Statistic | None:
    """The error of some rows, with the softmax taken once and the checks off."""
    if not (metrics := harness.peer("torchmetrics.functional.classification")):
        return None
    labels, logits = peers.tensors(y, z)
    p, tensor = logits.softmax(-1), harness.peer("torch").from_numpy
    return lambda rows: metrics.multiclass_calibration_error(
        p[tensor(rows)], labels[tensor(rows)], z.shape[1], validate_args=False
    ).item()


def torch_temperature(y: np.ndarray, z: np.ndarray) -> Statistic | None:
    """The temperature of some rows, by L-BFGS."""
    return harness.peer("torch") and (lambda rows: peers.torch_temperature(y[rows], z[rows])())


def numpy_log_loss(y: np.ndarray, z: np.ndarray) -> Statistic:
    """The mean of some rows' losses, which are computed once."""
    losses = np.logaddexp.reduce(z, axis=1) - z[np.arange(len(y)), y]
    return lambda rows: losses[rows].mean()


CASES = {
    "Calibration error": (jaxcal.calibration_error, "torchmetrics", torchmetrics_error),
    "Temperature": (jaxcal.find_optimal_temperature, "torch", torch_temperature),
    "Log loss": (jaxcal.log_loss, "NumPy", numpy_log_loss),
}


def against_scipy(case: str, n: int, draws: int) -> Row:
    """SciPy runs once, as it takes seconds, and with the percentile method, its cheapest."""
    metric, name, make = CASES[case]
    y, z = jax.device_get(harness.overconfident(n, 10))

    def ours() -> Any:
        return jaxcal.bootstrap(KEY, metric, y, logits=z, draws=draws)

    first, found = harness.once(ours)
    row = {"Metric": case, "ms": harness.race({"ours": ours})["ours"], "First call s": first}
    if not (statistic := make(y, z)):
        return row
    harness.agree(case, found.value, statistic(np.arange(n)), 2e-3)
    options = {"n_resamples": draws, "vectorized": False, "method": "percentile", "batch": 10}
    seconds, theirs = harness.once(
        lambda: stats.bootstrap((np.arange(n),), statistic, **options, rng=0)
    )
    harness.agree(case, found.standard_error / theirs.standard_error, 1, 2 / draws**0.5)
    return row | {
        "SciPy around": name,
        "Peer ms": 1e3 * seconds,
        "× peer": 1e3 * seconds / row["ms"],
        "× peer, first call": seconds / first,
    }


def memory(case: str, n: int) -> Row:
    """The peak of a fresh process, with Python, JAX and the data. Linux alone reports it.

    It makes 20 draws, which fill a batch. More would add only a number each.
    """
    command = [sys.executable, "-c", _PROGRAM, CASES[case][0].__name__, str(n)]
    kilobytes = int(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    return {"Metric": case, "Process peak MB": kilobytes * 1024 / 1e6 or None}


def subgroups(n: int, count: int) -> Row:
    """The calibration error of subgroups whose sizes fall as 1 / rank."""
    y, s = harness.binary(n)
    share = 1 / np.arange(1, count + 1)
    by = np.random.default_rng(0).choice(count, n, p=share / share.sum())

    def ours() -> Any:
        return jaxcal.by_group(jaxcal.calibration_error, by, y, logits=s, count=count)

    first, found = harness.once(ours)
    harness.agree(
        "by_group", found[1], jaxcal.calibration_error(y[by == 1], logits=s[by == 1]), 1e-5
    )
    ms = harness.race({"ours": ours})["ours"]
    return {
        "Rows": n,
        "Subgroups": count,
        "ms": ms,
        "ns a row": 1e6 * ms / n,
        "First call s": first,
    }


def run(quick: bool) -> Tables:
    n, draws, cases = (500, 100, list(CASES)[:1]) if quick else (10_000, 1000, list(CASES))
    yield f"Bootstrap, {draws:,} draws on {n:,}×10", [against_scipy(x, n, draws) for x in cases]
    yield f"Bootstrap's memory on {100 * n:,}×10", [memory(x, 100 * n) for x in cases]
    shapes = [(n, 10)] if quick else [(10**5, 100), (10**6, 100), (10**6, 10_000)]
    yield "Subgroups", [subgroups(*shape) for shape in shapes]
