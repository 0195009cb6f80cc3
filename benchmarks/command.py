"""The `jaxcal` command in a process of its own: cold and second runs, and ten million rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxcal
from benchmarks import harness

_DATA = Path(os.environ.get("JAXCAL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_PUBLISHED = {
    "calzone_subgroups.csv": "--labels label --probs proba_1 --by subgroup_1",
    "flares_c1.csv": "--labels rlz.C1 --probs DAFFS NOAA",
    "snacks.csv": "--labels true_label --predicted pred_label --probs confidence",
}
# The command, and then its own peak memory. Linux's ru_maxrss would count that of this process.
_PROGRAM = """
import atexit, pathlib, runpy, sys
@atexit.register
def peak(status=pathlib.Path("/proc/self/status")):
    kilobytes = status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else 0
    print(kilobytes, file=sys.stderr)
runpy.run_module("jaxcal", run_name="__main__")
"""


def run(quick: bool) -> harness.Tables:
    if (duckdb := harness.peer("duckdb")) is None:
        return
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), 1000 if quick else 10_000_000
        found = [file for file in _PUBLISHED if (_DATA / file).exists() and not quick]
        if found:
            yield "A report on a published table", [_published(x, folder / x) for x in found]

        y, z = harness.binary(rows)
        duckdb.register("made", {"y": y, "z": z})
        duckdb.table("made").write_csv(path := str(folder / "large.csv"))
        loss, results = np.logaddexp(0, np.where(y, -z, z)).mean(dtype=float), []
        for limit in (500,) if quick else (500, 50):
            words = [path, *f"--labels y --logits z --max-memory {limit}".split()]
            costs, report = timed_report(words, folder / f"cache-{limit}")
            harness.agree("total loss", report["total_loss"], loss, 1e-5)
            results.append({"--max-memory": limit, "Streamed": report["streamed"]} | costs)
        yield f"A report on {rows:,} rows of CSV ({os.path.getsize(path) / 1e6:,.0f} MB)", results

        wide = str(folder / "wide.parquet")
        embedding = "list_transform(range(384), lambda i: random()::FLOAT) AS embedding"
        duckdb.sql(f"SELECT z, {embedding} FROM made LIMIT {rows // 200}").write_parquet(wide)
        (folder / "config.json").write_text('{"calibration": {"z": {"a": 2, "b": 0}}}')
        yield "Adding a calibrated column", [_apply(Path(x), z) for x in (path, wide)]


def _apply(path: Path, z: np.ndarray) -> harness.Row:
    output, config = path.with_stem("calibrated"), path.with_name("config.json")
    words = ["apply", path, "--logits", "z", "--head", "z", "--config", config, "--output", output]
    costs = _command(words, path.with_name("cache"))[0]
    found = harness.peer("duckdb").sql(f"SELECT calibrated FROM '{output}'").fetchnumpy()
    calibrated = found["calibrated"]
    harness.agree("calibrated", calibrated, 1 / (1 + np.exp(-2 * z[: len(calibrated)])), 1e-5)
    if path.suffix == ".csv":
        output.unlink()
        costs |= _baseline(words, path.with_name("cache"))
    return {"Table": path.name, "Rows": len(calibrated), "MB": path.stat().st_size / 1e6} | costs


def _published(file: str, cache: Path) -> harness.Row:
    words = [_DATA.resolve() / file, *_PUBLISHED[file].split()]
    return {"Table": file} | timed_report(words, cache, twice=True)[0]


def timed_report(words: list[Any], cache: Path, twice: bool = False) -> tuple[harness.Row, Any]:
    """The costs of a report with an empty cache, and the first model's figures."""
    words = ["report", *words, "--json"]
    costs, output = _command(words, cache)
    if twice:
        costs["Second run s"] = _command(words, cache)[0]["Seconds"]
    return costs | _baseline(words, cache), json.loads(output)["files"][0]


def _baseline(words: list[Any], cache: Path) -> harness.Row:
    costs = _command(words, cache / "baseline", harness.BASELINE)[0] if harness.BASELINE else {}
    return {f"Baseline: {name}": value for name, value in costs.items()}


def _command(words: list[Any], cache: Path, package: Any = jaxcal) -> tuple[harness.Row, str]:
    """The seconds from start to exit and the peak megabytes, and what it printed."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command, folder = [sys.executable, "-c", _PROGRAM, *words], Path(package.__file__).parents[1]
    start = time.monotonic()
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    )
    seconds, kilobytes = time.monotonic() - start, int(done.stderr.split()[-1])
    return {"Seconds": seconds, "Peak MB": kilobytes * 1024 / 1e6 or None}, done.stdout
