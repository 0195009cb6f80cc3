"""The first decomposition in a new process, beside the hand-written Newton fit's first call."""

import statistics
import subprocess
import sys

import jax
import numpy as np

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Tables


def seconds_of_first_call(contender: str, n: int, k: int) -> float:
    """Without the imports and the start of JAX's back end, which are the same for both."""
    rng = np.random.default_rng(0)
    z = 2 * rng.standard_normal((n, k), np.float32)
    y = (z + rng.gumbel(size=z.shape)).argmax(-1).astype(np.int32)
    scores = 2 * (z[:, 1] - z[:, 0] if k == 2 else z)
    jax.devices()
    calls = {
        "Newton": peers.newton_temperature(y, 2 * z),
        "Plain": lambda: decompose(y, logits=scores),
        "Jit": lambda: jax.jit(decompose)(y, logits=scores),
    }
    decompose = jaxcal.loss_decomposition
    return harness.once(calls[contender])[0]


def in_new_processes(contender: str, n: int, k: int, runs: int) -> float:
    command = [sys.executable, "-m", __name__, contender, str(n), str(k)]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(runs))


def run(quick: bool) -> Tables:
    rows = []
    for n, k in [(2_000, 2), (2_000, 10), (20_000, 10), (10_000, 1_000)][: 1 if quick else None]:
        names = ("Plain", "Newton") if quick else ("Plain", "Jit", "Newton")
        seconds = {f"{name} s": in_new_processes(name, n, k, 1 if quick else 3) for name in names}
        ratio = seconds["Plain s"] / seconds["Newton s"]
        rows.append({"Input": f"{n:,}×{k:,}"} | seconds | {"Plain / Newton": ratio})
    yield "First decomposition in a new process", rows


if __name__ == "__main__":
    print(seconds_of_first_call(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
