"""Plots of calibration and of model selection, on matplotlib.

Each function draws on the axes `ax`, or on a new figure, and returns the axes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import jaxcal
from jaxcal._extras import needs

with needs("plot"):
    from matplotlib import pyplot as plt
    from matplotlib import ticker
    from matplotlib.axes import Axes

__all__ = ["decomposition_curve", "reliability_diagram", "selection_estimates"]

# Raw is orange and calibrated is blue in every plot: a pair that colour-blind readers tell apart.
_RAW, _CALIBRATED, _NEUTRAL = "#d55e00", "#0072b2", "#777777"
_Z_95 = 1.959964
_COUNTS_BOTTOM, _COUNTS_HEIGHT = -0.26, 0.21  # The strip of counts, in units of frequency.
_MOST_NAMED_STEPS = 12


def reliability_diagram(
    curve: jaxcal.ReliabilityCurve,
    calibrated: jaxcal.ReliabilityCurve | None = None,
    *,
    labels: Sequence[str] = ("Before", "After"),
    ax: Axes | None = None,
) -> Axes:
    """Draws observed frequency against predicted probability, above the count of each bin.

    The band is each bin's 95% Wilson interval, with weights counted as rows. Empty bins are
    left out.

    Args:
        curve: From `jaxcal.reliability_curve`, or from a stream.
        calibrated: A second curve to compare, such as the same model's after calibration.
        labels: The curves' names in the legend.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. The counts are in an inset, `ax.child_axes[-1]`.
    """
    curves = [_read_curve(curve, "curve")]
    if calibrated is not None:
        curves.append(_read_curve(calibrated, "calibrated"))
    if isinstance(labels, str) or len(labels) < len(curves):
        raise ValueError(f"labels must be a sequence with a name for each curve, got {labels!r}.")

    ax = _axes(ax, (5.2, 5.8))
    ax.set(xlim=(-0.02, 1.02), ylim=(_COUNTS_BOTTOM, 1.02), yticks=np.linspace(0, 1, 6))
    ax.set(xlabel="Predicted probability")
    ax.set_ylabel("Observed frequency", y=0.6)
    strip = _strip_for_counts(ax, np.concatenate([c.counts for c in curves]))
    (diagonal,) = ax.plot([0, 1], [0, 1], "--", color=_NEUTRAL, linewidth=1)
    entries: list[tuple[Any, str]] = []
    for bins, label, color, marker in zip(curves, labels, (_RAW, _CALIBRATED), "os", strict=False):
        used = bins.counts > 0
        x, y = bins.confidence[used], bins.frequency[used]
        low, high = _wilson(y, bins.counts[used])
        band = ax.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)
        if len(x) == 1:  # A band through one point has no width.
            ax.vlines(x, low, high, color=color, alpha=0.3, linewidth=6)
        (line,) = ax.plot(x, y, color=color, marker=marker, markersize=4)
        strip.stairs(bins.counts, bins.edges, color=color, fill=True, alpha=0.16, linewidth=0)
        strip.stairs(bins.counts, bins.edges, color=color)
        entries.append(((band, line), label))
    _legend(ax, [*entries, (diagonal, "Perfect calibration")], "upper left")
    return ax


def decomposition_curve(
    decomposition: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    steps: Any = None,
    xlabel: str = "Epoch",
    ax: Axes | None = None,
) -> Axes:
    """Draws total and refinement loss over training, with the minimum of each marked.

    The gap between them, the calibration loss, is shaded. A checkpoint that is NaN leaves a break.

    Args:
        decomposition: The dict of arrays from `jaxcal.sweep` or a scan, or a list with the dict
            of `jaxcal.loss_decomposition` for each epoch.
        steps: A number or a name for each checkpoint. By default its index, from 0.
        xlabel: What the steps are.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    total, refinement = (_series(decomposition, key) for key in ("total_loss", "refinement_loss"))
    given = np.arange(len(total)) if steps is None else np.asarray(steps)
    if given.shape != total.shape:
        raise ValueError(
            f"steps has shape {given.shape}, but there are {len(total)} checkpoints. Give one "
            "step for each."
        )
    named = given.dtype.kind not in "iuf"
    x = np.arange(len(total)) if named else given
    names = [f"{step:g}" if given.dtype.kind == "f" else str(step) for step in given]

    ax = _axes(ax, (6.8, 4.4))
    gap = ax.fill_between(x, refinement, total, color=_RAW, alpha=0.13, linewidth=0)
    lines, minima = [], []
    for y, name, color in ((total, "total", _RAW), (refinement, "refinement", _CALIBRATED)):
        (line,) = ax.plot(x, y, color=color, marker=".", markersize=5 if len(x) <= 60 else 2)
        lines.append((line, f"{name.capitalize()} loss"))
        if not np.isnan(y).all():
            best = np.nanargmin(y)
            ax.axvline(x[best], color=color, linestyle=":", linewidth=1)
            (mark,) = ax.plot(x[best], y[best], "o", color=color, markersize=9, mec="white")
            minima.append((mark, f"Least {name}: {y[best]:.4g} at {names[best]}"))

    if named:
        every = -(-len(x) // _MOST_NAMED_STEPS)
        slanted: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(x[::every], names[::every], parse_math=False, **slanted)
    elif given.dtype.kind != "f" and ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel("Log loss")
    _legend(ax, [*lines, (gap, "Calibration loss"), *minima], "best")
    return ax


def selection_estimates(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draws the estimates of the winner's loss, from the optimistic ones to the corrected.

    The bootstrap's bar is its interval. Tibshirani's is one standard error of the bias either
    side, which leaves out the noise of the loss itself.

    Args:
        result: From `jaxcal.select_checkpoint` or `jaxcal.cross_validate`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    estimates = _read_estimates(result)
    ax = _axes(ax, (6.8, 3.2))
    for row, (_, value, bar) in enumerate(estimates):
        color = _RAW if bar is None else _CALIBRATED
        if bar is not None:
            ax.plot(bar, [row, row], color=color, marker="|", markersize=8)
        ax.plot(value, row, "o", color=color)
        ax.annotate(f"{value:.4g}", (value, row), (0, 7), textcoords="offset points", ha="center")
    ax.set_yticks(range(len(estimates)), [estimate.name for estimate in estimates])
    ax.set(ylim=(len(estimates) - 0.5, -0.7), xlabel=f"Estimate for the best (index {result.best})")
    ax.margins(x=0.1)
    ax.ticklabel_format(axis="x", useOffset=False)
    return ax


class _Bins(NamedTuple):
    """A reliability curve on the host."""

    confidence: np.ndarray
    frequency: np.ndarray
    counts: np.ndarray
    edges: np.ndarray


class _Estimate(NamedTuple):
    """A row of `selection_estimates`. Only the corrected ones have a bar."""

    name: str
    value: float
    bar: tuple[float, float] | None = None


def _read_curve(curve: Any, name: str) -> _Bins:
    if not isinstance(curve, jaxcal.ReliabilityCurve):
        raise TypeError(
            f"{name} must be a ReliabilityCurve, got {type(curve).__name__}. Make one with "
            "jaxcal.reliability_curve(y_true, y_pred)."
        )
    bins = _Bins(*(np.asarray(getattr(curve, field), np.float64) for field in _Bins._fields))
    if bins.counts.ndim != 1:
        raise ValueError(f"{name} is a batch of curves, of shape {bins.counts.shape}. Pass one.")
    if not (bins.counts > 0).any():
        raise ValueError(f"{name} has no rows: its input was empty or invalid.")
    return bins


def _series(decomposition: Any, key: str) -> np.ndarray:
    """One loss for each checkpoint, NaN where it is not finite."""
    try:
        is_stacked = isinstance(decomposition, Mapping)
        values = decomposition[key] if is_stacked else [parts[key] for parts in decomposition]
    except (KeyError, IndexError, TypeError):
        raise TypeError(
            f"decomposition must be a dict with {key!r}, as jaxcal.sweep gives, or a list of such."
        ) from None
    series = np.atleast_1d(np.asarray(values, np.float64))
    if series.ndim != 1 or not series.size:
        raise ValueError(f"{key} must have one value a checkpoint, got shape {series.shape}.")
    return np.where(np.isfinite(series), series, np.nan)


def _read_estimates(result: Any) -> list[_Estimate]:
    if not all(hasattr(result, name) for name in ("best", "cv_loss", "tibshirani", "bootstrap")):
        raise TypeError(
            "result must come from jaxcal.select_checkpoint or jaxcal.cross_validate, got "
            f"{type(result).__name__}."
        )
    if np.ndim(result.best):
        raise ValueError(f"result is a batch, of shape {np.shape(result.best)}. Pass one member.")
    loss, error = float(result.tibshirani.corrected_loss), float(result.tibshirani.standard_error)
    low, high = np.asarray(result.bootstrap.interval).tolist()
    estimates = [
        _Estimate("Cross-validated", float(result.cv_loss)),
        _Estimate("Tibshirani\n± standard error of bias", loss, (loss - error, loss + error)),
        _Estimate("Bootstrap\nwith interval", float(result.bootstrap.corrected_loss), (low, high)),
    ]
    if hasattr(result, "refinement_loss"):
        estimates.insert(0, _Estimate("In-sample", float(result.refinement_loss)))
    return estimates


def _wilson(frequency: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% score interval of a proportion (Wilson, 1927)."""
    centre = counts * frequency + _Z_95**2 / 2
    reach = _Z_95 * np.sqrt(counts * frequency * (1 - frequency) + _Z_95**2 / 4)
    return (centre - reach) / (counts + _Z_95**2), (centre + reach) / (counts + _Z_95**2)


def _axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is not None:
        return ax
    _, fresh = plt.subplots(figsize=size, layout="constrained")
    fresh.grid(alpha=0.25)
    fresh.set_axisbelow(True)
    return fresh


def _strip_for_counts(ax: Axes, counts: np.ndarray) -> Axes:
    """An inset below frequency 0. Its scale is logarithmic, as one bin often has most rows."""
    bounds = (-0.02, _COUNTS_BOTTOM, 1.04, _COUNTS_HEIGHT)
    strip = ax.inset_axes(bounds, transform=ax.transData, xlim=ax.get_xlim(), yscale="log")
    strip.set_ylim(min(counts[counts > 0].min(), 1) / 2, max(counts[counts > 0].max(), 5) * 3)
    strip.set_xticks([])
    strip.yaxis.set_major_locator(ticker.LogLocator(numticks=4))
    strip.yaxis.set_major_formatter("{x:,.12g}")
    strip.yaxis.set_minor_locator(ticker.NullLocator())
    strip.yaxis.tick_right()
    strip.tick_params(labelsize="small")
    strip.set_ylabel("Count")
    return strip


def _legend(ax: Axes, entries: Sequence[tuple[Any, str]], location: Any) -> None:
    """Adds a legend of literal text: matplotlib would parse `$` and drop a leading `_`."""
    legend = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), loc=location)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(label), parse_math=False, fontsize="small")
