"""The command's pictures. Importing this module does not load matplotlib."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jaxcal
from jaxcal._extras import needs
from jaxcal.cli import console, fitters, measures, messages
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.predictions import Model, Rows

_FEWEST_BINS, _MOST_BINS, _EVENTS_A_BIN = 5, 15, 20


def prepare(path: str, extra: str) -> None:
    """Refuses, before any long work, a picture that could not be saved.

    Args:
        path: Where it will go.
        extra: The extra to recommend if matplotlib is missing.
    """
    with needs(extra):
        from matplotlib.backend_bases import FigureCanvasBase

    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: a picture needs a suffix such as .png, .svg or .pdf.")
    if not Path(path).parent.is_dir():
        raise ValueError(f"{path}: there is no directory {Path(path).parent}.")


def save_report(
    path: str, data: Dataset, report: dict[str, Any], index: int, parts: fitters.Decomposition
) -> None:
    """Saves one model's reliability diagram, beside any other models and any subgroups."""
    from jaxcal import plot

    entries, model = report["files"], data.models[index]
    subgroups = entries[index]["subgroups"]
    figure, axes = _figure(1 + (len(entries) > 1) + bool(subgroups), height=5.4)
    panels = iter(axes)
    if len(entries) > 1:
        losses = ("total_loss", "refinement_loss")
        history = {key: np.array([entry[key] for entry in entries], float) for key in losses}
        names = [console.printable(entry["file"]) for entry in entries]
        plot.decomposition_curve(history, steps=names, xlabel="Model", ax=next(panels))
    with messages.collecting():  # The report has warned.
        curves = _curves(data, model, parts)
    ax = plot.reliability_diagram(curves, scale="auto", ax=next(panels))
    ax.set_title("Reliability" + " of the top label" * report["top_label"])
    if subgroups:
        summaries = [part["summary"] for part in subgroups]
        slopes = [list(x["slope"].values()) if x else [None] * 4 for x in summaries]
        names = [console.printable(part["name"]) for part in subgroups]
        estimates = jaxcal.Estimate(*np.array(slopes, float).T)
        plot.subgroup_estimates(
            estimates, names, reference=1, xlabel="Calibration slope", ax=next(panels)
        )
    _save(figure, path)


def _curves(
    data: Dataset, model: Model, parts: fitters.Decomposition
) -> dict[str, jaxcal.ReliabilityCurve]:
    """Before and after calibration, in bins of equal mass if most rows are near 0 or 1."""
    from jaxcal import plot

    name, calibrator = console.printable(model.name), fitters.calibrator_of(parts)
    method = "temperature and intercept" if "optimal_bias" in parts else "temperature"
    after = (fitters.calibrated(chunk, calibrator) for chunk in data.chunks(model))
    samples = {
        f"{name}, as given": measures.sample_of(data, data.chunks(model)),
        f"{name}, with {method}": measures.sample_of(data, after),
    }

    def curve(rows: Rows, **binning: Any) -> jaxcal.ReliabilityCurve:
        values = rows.values
        if values.ndim == 2:  # Two columns would be drawn by their top label.
            values = values[:, 1] - values[:, 0] if rows.keyword == "logits" else values[:, 1]
        truth, weights = rows.labels, rows.weights
        if truth.ndim == 2:  # A soft label is a row of each class, weighted by its share.
            weights = (truth * weights[:, None]).ravel()
            truth, values = np.tile([0, 1], len(truth)), values.repeat(2)
        predictions: dict[str, Any] = {rows.keyword: values}
        return jaxcal.reliability_curve(
            truth, **predictions, sample_weight=data.weighted(weights), **binning
        )

    curves = {label: curve(rows) for label, rows in samples.items()}
    if not any(map(plot.needs_log_odds, curves.values())):
        return curves
    # A bin without the rarer outcome has no place on that scale.
    truth = next(iter(samples.values())).labels
    events = int(np.sum(truth if truth.ndim == 1 else truth[:, 1], dtype=float))
    rarer = min(events, len(truth) - events)
    bins = int(np.clip(rarer // _EVENTS_A_BIN, _FEWEST_BINS, _MOST_BINS))
    return {label: curve(rows, strategy="quantile", bins=bins) for label, rows in samples.items()}


def save_demo(
    path: str,
    history: Mapping[str, Any],
    before: jaxcal.ReliabilityCurve,
    after: jaxcal.ReliabilityCurve,
) -> None:
    """Saves the decomposition by epoch, beside the reliability on the test sets."""
    from jaxcal import plot

    figure, (left, right) = _figure(2)
    epochs = np.arange(1, len(history["total_loss"]) + 1)
    plot.decomposition_curve(history, steps=epochs, ax=left)
    plot.reliability_diagram(before, after, labels=("As trained", "Temperature scaled"), ax=right)
    # The first epochs would flatten the part where the two losses differ.
    low, high = 0.9 * history["refinement_loss"].min(), 1.7 * history["total_loss"].min()
    left.set_ylim(low, high)
    left.set_title("Validation loss, mean over the seeds")
    right.set_title("Test sets, stopped by refinement")
    _save(figure, path)


def _figure(panels: int, height: float = 4.6) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * panels, height), dpi=110, layout="constrained")
    return figure, figure.subplots(1, panels, squeeze=False)[0]


def _save(figure: Any, path: str) -> None:
    with warnings.catch_warnings(record=True) as caught:  # Such as a glyph that the font lacks.
        figure.savefig(path)
    if caught:
        console.say(f"warning: {path}: {caught[0].message}")
