"""`jaxcal report`: the decomposition and main metrics of saved predictions."""

import json
import math
from typing import Any

import jax
import numpy as np

import jaxcal
from jaxcal.cli import arrays, console, pictures
from jaxcal.cli.measures import FOLDS, Measures, calibrated_curve, measure
from jaxcal.cli.pairs import Pair, PredictionError

# Each JSON key, with its name in the report on one file and in the table of several.
_METRICS = {
    "total_loss": ("Total loss", "Total"),
    "refinement_loss": ("Refinement loss", "Refinement"),
    "calibration_loss": ("Calibration loss", "Calibration"),
    "calibration_fraction": ("Calibration fraction", None),
    "optimal_temperature": ("Optimal temperature", "T"),
    "calibration_error": ("Calibration error (15 bins)", "ECE"),
    "brier_score": ("Brier score", "Brier"),
    "accuracy": ("Accuracy", "Accuracy"),
}

_Outcome = Measures | PredictionError


def run(
    *,
    labels: str,
    logits: list[str] | None,
    probs: list[str] | None,
    max_memory: float,
    as_json: bool,
    plot: str | None,
) -> None:
    """Prints the report. The arguments are the command's flags."""
    pairs = _pair_up(labels, logits or probs or [], logits is not None, max_memory)
    if plot is not None:
        pictures.prepare(plot, "plot")
    fold_key, draw_key = jax.random.split(jax.random.key(0))
    folds = _folds(fold_key, pairs[0]) if len(pairs) > 1 else None
    outcomes = _measure_each(pairs, folds)
    usable = {i: found for i, found in enumerate(outcomes) if isinstance(found, Measures)}
    best = min(usable, key=lambda i: usable[i].values["refinement_loss"])

    report: dict[str, Any] = {
        "labels": labels,
        "rows": pairs[0].rows,
        "classes": pairs[0].classes,
        "files": [_entry(pair, outcome) for pair, outcome in zip(pairs, outcomes, strict=True)],
        "best": None if folds is None else _selection(draw_key, pairs, best, usable),
    }
    print(json.dumps(report, indent=2, allow_nan=False) if as_json else _text(report), flush=True)

    if plot is not None:
        after = calibrated_curve(pairs[best], usable[best].values["optimal_temperature"])
        history = {key: np.array([e[key] for e in report["files"]], float) for key in _METRICS}
        pictures.save_report(
            plot, pairs[best].name, usable[best].curve, after, None if folds is None else history
        )


def _pair_up(labels: str, names: list[str], is_logits: bool, limit: float) -> list[Pair]:
    """Checks every header before any long work."""
    truth, files = arrays.describe(labels), [arrays.describe(name) for name in names]
    for stored in (truth, *files):
        if stored.member is not None:
            stored.require_within(limit, "unzip the .npz and pass the .npy, which is streamed")
    first, *others = pairs = [Pair(truth, stored, is_logits, limit) for stored in files]
    for pair in others:
        if (pair.rows, pair.classes, pair.is_binary) != (
            first.rows,
            first.classes,
            first.is_binary,
        ):
            raise ValueError(
                f"{pair.name}: its shape is {pair.predictions.shape}, but that of {first.name} is "
                f"{first.predictions.shape}. Checkpoints must have one shape."
            )
    return pairs


def _folds(key: jax.Array, pair: Pair) -> np.ndarray:
    if pair.rows < FOLDS:
        raise ValueError(
            f"{pair.labels.name}: comparing files needs {FOLDS} rows or more, got {pair.rows}."
        )
    return np.asarray(jaxcal.assign_folds(key, pair.rows, FOLDS, stratify=pair.strata()))


def _measure_each(pairs: list[Pair], folds: np.ndarray | None) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    for number, pair in enumerate(pairs, 1):
        if pair.is_streamed or len(pairs) > 1:
            verb = "streaming" if pair.is_streamed else "reading"
            console.say(f"{verb} {pair.name} ({number} of {len(pairs)})")
        try:
            outcomes.append(measure(pair, folds))
        except PredictionError as error:
            if len(pairs) == 1:
                raise
            console.say(f"warning: {error}")
            outcomes.append(PredictionError(pair.name, error.cause))  # Without the frames' arrays.
    if not any(isinstance(outcome, Measures) for outcome in outcomes):
        raise ValueError(f"every file is invalid. The first is {outcomes[0]}")
    return outcomes


def _entry(pair: Pair, outcome: _Outcome) -> dict[str, Any]:
    entry = {"file": pair.name, "streamed": pair.is_streamed}
    if isinstance(outcome, PredictionError):
        return entry | {"status": "INVALID_INPUT", "error": outcome.cause} | dict.fromkeys(_METRICS)
    values = {key: _finite(outcome.values[key]) for key in _METRICS}
    return entry | {"status": outcome.status.name, "error": None} | values


def _selection(
    key: jax.Array, pairs: list[Pair], best: int, usable: dict[int, Measures]
) -> dict[str, Any]:
    for index, found in usable.items():
        # A separable rival wins some draws, and brings the huge loss of its held-out mistake.
        matters = index == best or found.fold_status == jaxcal.Status.SEPARABLE
        if matters and found.fold_status > found.status:
            console.say(
                f"warning: {pairs[index].name}: {found.fold_status.name} without one of the folds, "
                "so the corrected loss is unreliable. Use more rows."
            )
    console.say(f"correcting for the choice among {len(usable)} files")
    losses = np.column_stack([np.asarray(found.held_out_losses) for found in usable.values()])
    estimate = jaxcal.bootstrap_bias(key, losses)
    return {
        "index": best,
        "file": pairs[best].name,
        "corrected_loss": _finite(estimate.corrected_loss),
        "interval": [_finite(end) for end in estimate.interval],
    }


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.6f}" if value < 1e6 else f"{value:.3e}"


def _text(report: dict[str, Any]) -> str:
    size, best = f"{report['rows']:,} rows, {report['classes']:,} classes", report["best"]
    if best is None:
        (entry,) = report["files"]
        rows = [[name, _number(entry[key])] for key, (name, _) in _METRICS.items()]
        return f"{entry['file']}: {size}\n{console.table([*rows, ['Status', entry['status']]])}"
    columns = {key: short for key, (_, short) in _METRICS.items() if short}
    rows = [["File", *columns.values(), "Status"]]
    for entry in report["files"]:
        if entry["error"]:
            rows.append([entry["file"], f"{entry['status']}: {entry['error']}"])
        else:
            rows.append([entry["file"], *(_number(entry[key]) for key in columns), entry["status"]])
    low, high = map(_number, best["interval"])
    return (
        f"{size}\n{console.table(rows)}\n\nBest: {best['file']}\n"
        f"Corrected loss: {_number(best['corrected_loss'])} (95% interval {low} to {high})"
    )
