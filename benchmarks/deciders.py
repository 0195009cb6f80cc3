"""What the deciders' defaults cost: the intercept, a first choice of calibrator, and its memory."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import jax

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables

# It prints the seconds of a first call, and the kilobytes of its peak above the process before it.
_PROGRAM = """
import pathlib, sys, time, jax, jaxcal, numpy as np
def peak():
    status = pathlib.Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else 0
n, k = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
z = rng.standard_normal((n, k), np.float32)
y = np.concatenate([(part + rng.gumbel(size=part.shape)).argmax(-1) for part in np.split(z, 100)])
z *= 2
scores = z[:, 1] - z[:, 0] if k == 2 else z
key, select = jax.random.key(0), jaxcal.select_calibrator
before, start = peak(), time.perf_counter()
select(key, y, logits=scores).name
print(time.perf_counter() - start, peak() - before)
"""


def in_a_new_process(package: Any, n: int, k: int) -> list[float]:
    command = [sys.executable, "-c", _PROGRAM, str(n), str(k)]
    printed = subprocess.check_output(command, cwd=Path(package.__file__).parents[1])
    return [float(word) for word in printed.split()]


def first_choice(n: int, k: int) -> Row:
    seconds = in_a_new_process(jaxcal, n, k)[0]
    row = {"Input": f"{n:,}×{k}", "First call s": seconds}
    if harness.BASELINE:
        theirs = in_a_new_process(harness.BASELINE, n, k)[0]
        row |= {"Baseline s": theirs, "Ratio": seconds / theirs}
    return row


def memory(n: int, k: int) -> Row:
    """The process's own is its peak on 500 rows, which is that of compiling."""
    (_, own), (seconds, peak) = (in_a_new_process(jaxcal, rows, k) for rows in (500, n))
    megabytes = {"Input MB": 4e-6 * n * k, "Own MB": own / 1e3, "Above it, MB": (peak - own) / 1e3}
    ratio = megabytes["Above it, MB"] / megabytes["Input MB"]
    return {"Input": f"{n:,}×{k}", "First call s": seconds} | megabytes | {"× input": ratio}


def default_intercept(n: int, k: int) -> Row:
    """A jitted update of a stopper on logits that are not shifted, beside a temperature alone."""
    y, z = harness.overconfident(n, k)
    z = z[:, 1] - z[:, 0] if k == 2 else z
    update = jax.jit(lambda stopper, y, z: stopper.update(0.0, y, logits=z))
    auto, plain = (
        jaxcal.EarlyStopping.create(0.0, intercept=b, classes=k) for b in ("auto", False)
    )
    calls = {"auto": lambda: update(auto, y, z), "plain": lambda: update(plain, y, z)}
    (first, found), (_, expected) = map(harness.once, calls.values())
    harness.agree("loss", found.best_loss, expected.best_loss, 1e-3)
    ms = harness.race(calls)
    row = {"Input": f"{n:,}×{k:,}", "ms": ms["auto"], "First call s": first}
    return row | {"A temperature, ms": ms["plain"], "Ratio": ms["auto"] / ms["plain"]}


def run(quick: bool) -> Tables:
    shapes = [(200, 3)] if quick else [(1_000_000, 2), (10_000, 100), (10_000, 1_000)]
    yield "A stopper's default intercept, with no shift", [default_intercept(*s) for s in shapes]
    shapes = [(200, 2)] if quick else [(2_000, 2), (2_000, 10)]
    yield "First choice of a calibrator in a new process", [first_choice(*s) for s in shapes]
    yield "Peak memory of the choice", [memory(1_000, 2) if quick else memory(100_000, 100)]
