"""Runs the benchmarks on the device that JAX finds, and writes JSON and Markdown."""

import argparse
import importlib
import json
import os
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the device.

import jax

from benchmarks import harness

_PARTS = {"__init__", "__main__", "harness", "peers"}
SUITES = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if path.stem not in _PARTS)
# These need an accelerator or a download, or take many minutes.
ON_REQUEST = (
    "accelerator",
    "choosing",
    "coverage",
    "language_model",
    "shapes",
    "study",
    "verdicts",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        help=f"all, or some of {', '.join(SUITES)}. The default leaves out {', '.join(ON_REQUEST)}",
    )
    parser.add_argument("--baseline", type=Path, help="another checkout of jaxcal, to time too")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), help="folder")
    args = parser.parse_args()
    if unknown := set(args.suites) - {"all", *SUITES}:
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    harness.SECONDS_EACH = 0.0 if args.quick else harness.SECONDS_EACH
    harness.BASELINE = args.baseline and harness.load_checkout(args.baseline)
    suites = args.suites or [suite for suite in SUITES if suite not in ON_REQUEST]
    args.out.mkdir(parents=True, exist_ok=True)

    results = {"environment": harness.environment(), "quick": args.quick, "tables": {}}
    text = "; ".join(f"{key}: {value}" for key, value in results["environment"].items()) + "\n"
    print(text, flush=True)
    for suite in SUITES if "all" in suites else suites:
        for title, rows in importlib.import_module(f"benchmarks.{suite}").run(args.quick):
            results["tables"][title] = rows
            results["skipped"] = sorted(harness.SKIPPED)
            section = f"\n## {title}\n\n{harness.markdown(rows)}\n"
            print(section, flush=True)
            text += section
            skipped = f"\nNot installed, so skipped: {', '.join(results['skipped']) or 'none'}\n"
            (args.out / "results.json").write_text(json.dumps(results, indent=2, allow_nan=False))
            (args.out / "results.md").write_text(text + skipped, encoding="utf-8")
        jax.clear_caches()
    print(f"Skipped: {', '.join(sorted(harness.SKIPPED)) or 'none'}. Results are in {args.out}.")


main()
