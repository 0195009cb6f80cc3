"""`jaxcal fit`: fits a calibrator on saved predictions, and stores it."""

from typing import Any

import jax
import numpy as np

import jaxcal
from jaxcal._text import number, table
from jaxcal.cli import console, heads, messages
from jaxcal.cli.dataset import Dataset, Rows
from jaxcal.cli.flags import Flags

AUTO = "auto"
WITH_INTERCEPT = "temperature_intercept"

_MANY_ROWS = 1_000_000
_HEAVY = 4  # If rows are counts of more than this on average, to hold them out whole misleads.
_MOST_SHARES = 1000  # Those of a vocabulary would be megabytes of the config file.


def methods() -> list[str]:
    """What --method takes."""
    known = jaxcal.Calibrator.methods().values()
    return [AUTO, *(name for method in known for name in (method.name, *method.aliases))]


def run(*, flags: Flags, method: str, head: str | None, config: str, top_label: bool) -> None:
    """Fits and stores a calibrator. The arguments are the command's flags."""
    top_label = top_label or flags.predicted is not None
    with flags.sources() as sources:
        data = Dataset(flags, sources, "save a sample of the rows: a fit needs them in memory")
        (model,) = data.models
        if method != AUTO and not top_label:
            _require_suitable(method, data)
        truth, values, weights = rows = data.read(model, 0, data.rows)
        if data.rows >= _MANY_ROWS:
            console.say(f"fitting {data.rows:,} rows")
        given = {"y_true": truth, flags.keyword: values, "sample_weight": data.weighted(weights)}
        with messages.warnings_about(model.name), data.blaming(model):
            if top_label and flags.predicted is None:
                with jax.enable_x64(True):  # In float32, the surest rows would all round to 1.
                    right, confidence = map(np.asarray, jaxcal.top_label(**given))
                given |= {"logits": None, "y_true": right, "y_pred": confidence}
            if method == AUTO:
                _require_kind(data, weights)
                choice = jaxcal.select_calibrator(jax.random.key(0), **given, groups=data.groups)
                method, calibrator, scores = choice.name, choice.calibrator, _table(choice)
            else:
                calibrator, scores = jaxcal.Calibrator.method_named(method).fit(**given), ""
    model.warn_if_probabilities(values)
    head = heads.default_name(model.array) if head is None else head
    notes = _notes(data, rows, calibrator, top_label)
    jaxcal.save_calibration(config, {head: calibrator}, metadata={head: notes})
    details = [
        method + " on the top label" * top_label,
        calibrator.summary(),
        f"{data.rows:,} rows",
    ]
    console.show(f"{scores}{config}: head {head!r} is {', '.join(filter(None, details))}")


def _require_suitable(name: str, data: Dataset) -> None:
    method, model = jaxcal.Calibrator.method_named(name), data.models[0]
    if method.calibrator.binary_only and data.classes > 2:
        raise ValueError(
            f"{model.name}: --method {name} is binary, but there are {data.classes:,} classes. Add "
            "--top-label to calibrate the confidence in the likeliest class."
        )


def _require_kind(data: Dataset, weights: np.ndarray) -> None:
    """A fit takes bare whole weights as counts, but a choice of fits has to know."""
    is_open = data.flags.weights is not None and data.groups is None
    if is_open and weights.mean() > _HEAVY and np.all(weights % 1 == 0):
        raise jaxcal.InputError("", argument="sample_weight", fault=jaxcal.Fault.WEIGHT_KIND)


def _table(choice: jaxcal.CalibratorSelection) -> str:
    losses, errors, statuses = map(
        np.asarray, (choice.cv_losses, choice.standard_errors, choice.statuses)
    )
    lines = [["Method", "Held-out loss", "Above the least", "Standard error", "Status", ""]]
    for name, loss, error, status in zip(choice.names, losses, errors, statuses, strict=True):
        figures = (loss, loss - np.nanmin(losses), error)
        cells = [number(None if np.isnan(x) else x) for x in figures]
        lines.append([name, *cells, jaxcal.Status(status).name, "chosen" * (name == choice.name)])
    low, high = map(number, np.asarray(choice.interval))
    corrected = number(float(choice.corrected_loss))
    return f"{table(lines)}\nCorrected loss: {corrected} (95% interval {low} to {high})\n\n"


def _notes(data: Dataset, rows: Rows, head: jaxcal.Calibrator, top_label: bool) -> dict[str, Any]:
    """What `jaxcal apply` needs to know besides the calibrator."""
    notes: dict[str, Any] = {"classes": data.class_names} if data.class_names else {}
    if data.flags.predicted is not None:
        return notes | {"top_label": True}
    if top_label:
        columns = 1 if data.models[0].is_binary else data.classes
        return notes | {"top_label": True, "columns": columns}
    if data.classes > _MOST_SHARES:
        return notes
    given: dict[str, Any] = {data.flags.keyword: rows.values}
    return notes | {
        "prior": _shares(rows.labels, rows.weights, data.classes),
        "mean_prediction": _shares(np.asarray(head(**given)), rows.weights, data.classes),
    }


def _shares(values: np.ndarray, weights: np.ndarray, classes: int) -> list[float]:
    """The mean of distributions, which may be given as indices or as chances of class 1."""
    if values.ndim == 1 and classes > 2:
        return (np.bincount(values, weights, classes) / weights.sum()).tolist()
    mean = np.einsum("n,n...->...", weights, values, dtype=float) / weights.sum()
    return mean.tolist() if mean.ndim else [1 - float(mean), float(mean)]
