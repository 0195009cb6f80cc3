"""`jaxcal fit`: fits a calibrator on saved predictions, and stores it."""

from typing import Any

import jax
import numpy as np

import jaxcal
from jaxcal.cli import compiling, console, messages
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.flags import Flags
from jaxcal.cli.predictions import Rows

AUTO = "auto"
WITH_INTERCEPT = "temperature_intercept"


def methods() -> list[str]:
    """What --method takes."""
    known = jaxcal.Calibrator.methods().values()
    return [AUTO, *(name for method in known for name in (method.name, *method.aliases))]


def run(*, flags: Flags, method: str, head: str, config: str, top_label: bool) -> None:
    """Fits and stores a calibrator. The arguments are the command's flags."""
    top_label = top_label or flags.predicted is not None
    with flags.sources(whole=True) as sources:
        data = Dataset(flags, sources, "save a sample of the rows: a fit needs them in memory")
        compiling.expect(data.rows * data.classes)
        (model,) = data.models
        if method != AUTO and not top_label:
            _require_suitable(method, data)
        rows = data.whole(model)
        if data.rows >= 1_000_000:
            console.say(f"fitting {data.rows:,} rows")
        with messages.warnings_about(model.name), data.blaming(model):
            fitted = rows.as_binary() if top_label and flags.predicted is None else rows
            if method == AUTO:
                method, calibrator, table = _choose(data, fitted)
            else:
                fit = jaxcal.Calibrator.method_named(method).fit
                calibrator, table = fit(**data.arguments(fitted)), ""
    model.warn_if_probabilities(rows.values)
    notes = _metadata(data, top_label)
    jaxcal.save_calibration(config, {head: calibrator}, metadata={head: notes} if notes else None)
    details = [
        method + " on the top label" * top_label,
        calibrator.summary(),
        f"{data.rows:,} rows",
    ]
    console.show(f"{table}{config}: head {head!r} is {', '.join(filter(None, details))}")


def _require_suitable(name: str, data: Dataset) -> None:
    method, model = jaxcal.Calibrator.method_named(name), data.models[0]
    if method.calibrator.binary_only and data.classes > 2:
        raise ValueError(
            f"{model.name}: --method {name} is binary, but there are {data.classes:,} classes. Add "
            "--top-label to calibrate the confidence in the likeliest class."
        )


def _choose(data: Dataset, rows: Rows) -> tuple[str, jaxcal.Calibrator, str]:
    choice = jaxcal.select_calibrator(jax.random.key(0), **data.arguments(rows), groups=data.groups)
    losses, errors, statuses = map(
        np.asarray, (choice.cv_losses, choice.standard_errors, choice.statuses)
    )
    lines = [["Method", "Held-out loss", "Above the least", "Standard error", "Status", ""]]
    for name, loss, error, status in zip(choice.names, losses, errors, statuses, strict=True):
        figures = (loss, loss - np.nanmin(losses), error)
        cells = [console.number(None if np.isnan(x) else x) for x in figures]
        lines.append([name, *cells, jaxcal.Status(status).name, "chosen" * (name == choice.name)])
    low, high = map(console.number, np.asarray(choice.interval))
    corrected = console.number(float(choice.corrected_loss))
    table = (
        f"{console.table(lines)}\nCorrected loss: {corrected} (95% interval {low} to {high})\n\n"
    )
    return choice.name, choice.calibrator, table


def _metadata(data: Dataset, top_label: bool) -> dict[str, Any]:
    """What `jaxcal apply` needs to know besides the calibrator."""
    notes: dict[str, Any] = {"classes": data.class_names} if data.class_names else {}
    if data.flags.predicted is not None:
        return notes | {"top_label": True}
    if top_label:
        return notes | {
            "top_label": True,
            "columns": 1 if data.models[0].is_binary else data.classes,
        }
    return notes
