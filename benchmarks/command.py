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

from benchmarks import harness

_DATA = Path(os.environ.get("JAXCAL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_PUBLISHED = {
    "calzone_subgroups.csv": "--labels label --probs proba_1 --by subgroup_1",
    "flares_c1.csv": "--labels rlz.C1 --probs DAFFS NOAA",
    "snacks.csv": "--labels true_label --predicted pred_label --probs confidence",
}
# The command, and then its own peak memory. Linux's ru_maxrss would count that of this process.
_PROGRAM = """
import pathlib, sys, jaxcal.cli
code, status = jaxcal.cli.main(), pathlib.Path("/proc/self/status")
print(status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else 0, file=sys.stderr)
sys.exit(code)
"""


def run(quick: bool) -> harness.Tables:
    if (duckdb := harness.peer("duckdb")) is None:
        return
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), 1000 if quick else 10_000_000
        found = [file for file in _PUBLISHED if (_DATA / file).exists() and not quick]
        if found:
            yield "A report on a published table", [_twice(file, folder / file) for file in found]

        y, z = harness.binary(rows)
        duckdb.register("made", {"y": y, "z": z})
        duckdb.table("made").write_csv(path := str(folder / "large.csv"))
        loss, results = np.logaddexp(0, np.where(y, -z, z)).mean(dtype=float), []
        for limit in (500,) if quick else (500, 50):
            words = [path, *f"--labels y --logits z --max-memory {limit}".split()]
            seconds, megabytes, report = _report(words, folder / "cache")
            harness.agree("total loss", report["total_loss"], loss, 1e-5)
            case = {"--max-memory": limit, "Streamed": report["streamed"]}
            results.append(case | {"Seconds": seconds, "Peak MB": megabytes})
        yield f"A report on {rows:,} rows of CSV ({os.path.getsize(path) / 1e6:,.0f} MB)", results

        wide = str(folder / "wide.parquet")
        embedding = "list_transform(range(384), lambda i: random()::FLOAT) AS embedding"
        duckdb.sql(f"SELECT z, {embedding} FROM made LIMIT {rows // 200}").write_parquet(wide)
        (folder / "config.json").write_text('{"calibration": {"z": {"a": 2, "b": 0}}}')
        yield "Adding a calibrated column", [_apply(Path(x), z) for x in (path, wide)]


def _apply(path: Path, z: np.ndarray) -> harness.Row:
    output, config = path.with_stem("calibrated"), path.with_name("config.json")
    words = ["apply", path, "--logits", "z", "--config", config, "--output", output]
    seconds, megabytes, _ = _command(list(map(str, words)), path.with_name("cache"))
    found = harness.peer("duckdb").sql(f"SELECT calibrated FROM '{output}'").fetchnumpy()
    calibrated = found["calibrated"]
    harness.agree("calibrated", calibrated, 1 / (1 + np.exp(-2 * z[: len(calibrated)])), 1e-5)
    case = {"Table": path.name, "Rows": len(calibrated), "MB": path.stat().st_size / 1e6}
    return case | {"Seconds": seconds, "Peak MB": megabytes}


def _twice(file: str, cache: Path) -> harness.Row:
    words = [str(_DATA / file), *_PUBLISHED[file].split()]
    (cold, megabytes, _), (second, _, _) = _report(words, cache), _report(words, cache)
    return {"Table": file, "Cold s": cold, "Second s": second, "Peak MB": megabytes}


def _report(words: list[str], cache: Path) -> tuple[float, float | None, dict[str, Any]]:
    """As `_command`, with the first model's figures."""
    seconds, megabytes, output = _command(["report", *words, "--json"], cache)
    return seconds, megabytes, json.loads(output)["files"][0]


def _command(words: list[str], cache: Path) -> tuple[float, float | None, str]:
    """The seconds from start to exit, the peak megabytes, and what it printed."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command, start = [sys.executable, "-c", _PROGRAM, *words], time.monotonic()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    seconds, kilobytes = time.monotonic() - start, int(done.stderr.split()[-1])
    return seconds, kilobytes * 1024 / 1e6 or None, done.stdout
