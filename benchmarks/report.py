"""`jaxcal report` on a small table, in a process of its own, with an empty cache and again."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import command, harness

_ROWS = 2000


def run(quick: bool) -> harness.Tables:
    if harness.peer("duckdb") is None:
        return
    rng = np.random.default_rng(0)
    z = rng.normal(-1, 1.5, _ROWS)
    y = z + rng.logistic(size=_ROWS) > 0
    # Only a model with a fault has a calibrator chosen for it, which is most of the compiling.
    scales = {"calibrated": 1} if quick else {"calibrated": 1, "overconfident": 2}
    results = []
    for name, scale in scales.items():
        with tempfile.TemporaryDirectory() as folder:
            path, p = Path(folder, "table.csv"), 1 / (1 + np.exp(-scale * z))
            np.savetxt(path, np.c_[y, p], "%.9g", ",", header="y,p", comments="")
            words = [str(path), "--labels", "y", "--probs", "p"]
            costs, found = command.timed_report(words, Path(folder), twice=not quick)
        harness.agree("Brier score", found["brier_score"], np.mean((y - p) ** 2), 1e-5)
        results.append({"Model": name} | costs)
    yield f"A report on {_ROWS:,} rows", results
