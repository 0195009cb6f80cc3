"""Estimates with their intervals, one to a row: of models, of subgroups, and of a winner."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.plot import _canvas

if TYPE_CHECKING:
    from jaxcal.sklearn import SearchCorrection

_WIDE = 10  # One tiny subgroup's interval must not shrink all the others to dots.


class _Row(NamedTuple):
    """An estimate to draw. Its note, by default its value, stands to the right of the axes."""

    name: str
    value: float
    bar: tuple[float, float] | None = None
    color: str = _canvas.CALIBRATED
    note: str | None = None


def paired_differences(
    result: jaxcal.Comparison,
    names: Iterable[object] | None = None,
    *,
    metric: str | None = None,
    xlabel: str = "Difference from the reference",
    ax: Axes | None = None,
) -> Axes:
    """Draws each model's difference from the reference, with its interval and p-value.

    A difference whose interval leaves out 0 is blue, and the others are grey.

    Args:
        result: From `jaxcal.compare`.
        names: A name for each model, in the order of the stack. By default "Model 0" and so on.
        metric: The entry to draw, if the metric returned a dict or a named tuple.
        xlabel: What the differences are of.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import jax
        >>> from jaxcal import plot
        >>> y, p = [0, 1, 0, 1] * 10, [[0.4, 0.6, 0.3, 0.5] * 10, [0.2, 0.9, 0.1, 0.7] * 10]
        >>> result = jaxcal.compare(jax.random.key(0), jaxcal.log_loss, y, p)
        >>> ax = plot.paired_differences(result, ["Forest", "Boosting"])
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['Forest', 'Boosting']
    """
    if not isinstance(result, jaxcal.Comparison):
        raise TypeError(f"result must come from jaxcal.compare, got {type(result).__name__}.")
    fields = (result.difference, result.low, result.high, result.p_value)
    difference, low, high, p_value = (_column(field, metric) for field in fields)
    is_same = (low == 0) & (high == 0) & (difference == 0)
    rows = []
    for i, name in enumerate(_names(names, len(difference), "Model")):
        color = _canvas.CALIBRATED if low[i] > 0 or high[i] < 0 else _canvas.NEUTRAL
        note = f"{difference[i]:+.3g}, p = {p_value[i]:.2g}"
        if is_same[i] and is_same.sum() == 1:
            note = "reference"
        rows.append(_Row(name, difference[i], (low[i], high[i]), color, note))
    return _draw(rows, xlabel, ax, reference=0)


def subgroup_estimates(
    result: jaxcal.BootstrapInterval | jaxcal.Estimate | Mapping[str, object] | ArrayLike,
    names: Iterable[object] | None = None,
    *,
    metric: str | None = None,
    reference: float | None = None,
    marked: Iterable[bool] | None = None,
    xlabel: str = "Estimate",
    ax: Axes | None = None,
) -> Axes:
    """Draws an estimate for each subgroup, with its interval.

    A subgroup whose estimate is NaN keeps its row, marked "no estimate". An interval over ten
    times as wide as the median may run off the axes. Each is also written beside its row.

    Args:
        result: From `jaxcal.by_group`: the intervals of `jaxcal.bootstrap`, those of
            `jaxcal.calibration_summary`, or the bare values of any other metric.
        names: A name for each subgroup: `np.unique(by)`. By default "Group 0" and so on.
        metric: The entry to draw, if the metric returned a dict or a named tuple.
        reference: Where to draw a dashed line, such as 1 for a calibration slope.
        marked: Whether to draw each subgroup in the colour that stands out.
        xlabel: What the estimates are of.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> from jaxcal import plot
        >>> site = ["south", "north", "south", "north"]
        >>> result = jaxcal.by_group(jaxcal.brier_score, site, [0, 1, 1, 0], [0.2, 0.6, 0.9, 0.5])
        >>> ax = plot.subgroup_estimates(result, sorted(set(site)), xlabel="Brier score")
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['north', 'south']
    """
    if isinstance(result, Mapping):
        result, metric = _entry(result, metric), None
    if not isinstance(result, jaxcal.BootstrapInterval | jaxcal.Estimate):
        values = _column(result, metric)
        rows = list(map(_Row, _names(names, len(values), "Group"), values))
        return _draw(_marking(rows, marked), xlabel, ax, reference)
    values, low, high = (_column(x, metric) for x in (result.value, result.low, result.high))
    rows = [
        _Row(name, x, (a, b), note=_interval(x, a, b))
        for name, x, a, b in zip(
            _names(names, len(values), "Group"), values, low, high, strict=True
        )
    ]
    ax = _draw(_marking(rows, marked), xlabel, ax, reference)
    widths = np.sort((high - low)[high > low])
    if widths.size and (wide := high - low > _WIDE * widths[(widths.size - 1) // 2]).any():
        shown = np.r_[values, low[~wide], high[~wide], np.nan if reference is None else reference]
        left, right = np.nanmin(shown), np.nanmax(shown)
        ax.set_xlim(left - (right - left) / 10, right + (right - left) / 10)
    return ax


def selection_estimates(
    result: "jaxcal.CheckpointSelection | jaxcal.CrossValidation | SearchCorrection",
    names: Iterable[object] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draws the estimates of the winner's loss, from the optimistic ones to the corrected.

    The bootstrap's bar is its interval. Tibshirani's is one standard error of the bias either
    side, which leaves out the noise of the loss itself.

    Args:
        result: From `jaxcal.select_checkpoint`, `jaxcal.cross_validate` or
            `jaxcal.sklearn.correct_search`.
        names: A name for each candidate, to name the winner by. By default it has its index.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import jax
        >>> from jaxcal import plot
        >>> noise = jax.random.normal(jax.random.key(0), (2, 200))
        >>> y = jax.numpy.arange(200) % 2
        >>> logits = noise + jax.numpy.outer(jax.numpy.array([0.2, 1.0]), 2 * y - 1)
        >>> result = jaxcal.select_checkpoint(jax.random.key(1), y, logits=logits)
        >>> plot.selection_estimates(result, ["early", "late"]).get_xlabel()
        'Estimate for the best (late)'
    """
    if not all(hasattr(result, name) for name in ("best", "tibshirani", "bootstrap")):
        raise TypeError(
            "result must come from jaxcal.select_checkpoint, jaxcal.cross_validate or "
            f"jaxcal.sklearn.correct_search, got {type(result).__name__}."
        )
    if np.ndim(result.best):
        raise InputError(
            f"result is a batch, of shape {np.shape(result.best)}. Pass one member.",
            argument="result",
            fault=Fault.SHAPE,
        )
    best, known = int(result.best), None if names is None else _canvas.texts(names)
    if known is not None and (isinstance(names, str) or not 0 <= best < len(known)):
        raise InputError(
            f"names must name every candidate, and the best has index {best}.",
            argument="names",
            fault=Fault.SHAPE,
        )
    loss, error = float(result.tibshirani.corrected_loss), float(result.tibshirani.standard_error)
    low, high = np.asarray(result.bootstrap.interval).tolist()
    optimistic = getattr(result, "cv_loss", result.tibshirani.cv_loss)
    rows = [
        _Row("Cross-validated", float(optimistic), color=_canvas.RAW),
        _Row("Tibshirani\n± standard error of bias", loss, (loss - error, loss + error)),
        _Row("Bootstrap\nwith interval", float(result.bootstrap.corrected_loss), (low, high)),
    ]
    if (in_sample := getattr(result, "refinement_loss", None)) is not None:
        rows.insert(0, _Row("In-sample", float(in_sample), color=_canvas.RAW))
    winner = f"index {best}" if known is None else known[best]
    return _draw(rows, f"Estimate for the best ({winner})", ax)


def _interval(value: float, low: float, high: float) -> str:
    """With as many decimals as the interval's width deserves."""
    digits = int(np.clip(1 - np.floor(np.log10(2 * (high - low))), 2, 12)) if high > low else 2
    return f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"


def _marking(rows: list[_Row], marked: Iterable[bool] | None) -> list[_Row]:
    pairs = zip(rows, [False] * len(rows) if marked is None else marked, strict=True)
    return [row._replace(color=_canvas.RAW) if is_marked else row for row, is_marked in pairs]


def _draw(rows: list[_Row], xlabel: str, ax: Axes | None, reference: float | None = None) -> Axes:
    lines = sum(row.name.count("\n") + 1 for row in rows)
    ax = _canvas.axes(ax, (6.8, min(1.2 + 0.3 * lines, 60)))
    if reference is not None:
        ax.axvline(reference, color=_canvas.NEUTRAL, linestyle="--", linewidth=1)
    for position, row in enumerate(rows):
        if row.bar is not None:
            ax.plot(row.bar, [position] * 2, color=row.color, marker="|", markersize=8)
        ax.plot(row.value, position, "o", color=row.color)
        ax.annotate(
            "no estimate" if np.isnan(row.value) else row.note or f"{row.value:.4g}",
            (1, position),
            (6, 0),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            va="center",
            fontsize="small",
        )
    ax.set_yticks(range(len(rows)), [row.name for row in rows], **_canvas.literal())
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.set_xlabel(_canvas.text(xlabel), **_canvas.literal())
    ax.margins(x=0.1)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=6)
        ax.ticklabel_format(axis="x", useOffset=False)
    return ax


def _entry(entries: Mapping[str, Any], metric: str | None) -> Any:
    if metric is None or metric not in entries:
        raise InputError(
            f"metric must name the entry to draw, one of {list(entries)}: {metric!r}.",
            argument="metric",
            fault=Fault.OPTION,
        )
    return entries[metric]


def _column(field: Any, metric: str | None) -> np.ndarray:
    """One number for each row of the plot."""
    if isinstance(field, Mapping) or hasattr(field, "_asdict"):
        field = _entry(field if isinstance(field, Mapping) else field._asdict(), metric)
    elif metric is not None:
        raise InputError(
            f"metric={metric!r} names an entry of a dict, but the result has none.",
            argument="metric",
            fault=Fault.OPTION,
        )
    values = np.asarray(field, np.float64)
    if values.ndim != 1 or not values.size:
        raise InputError(
            f"result must have one number for each row, got shape {values.shape}.",
            argument="result",
            fault=Fault.SHAPE,
        )
    return values


def _names(names: Iterable[object] | None, count: int, noun: str) -> list[str]:
    if names is None:
        return [f"{noun} {i}" for i in range(count)]
    if isinstance(names, str) or len(given := _canvas.texts(names)) != count:
        raise InputError(
            f"names must have one name for each of the {count} {noun.lower()}s.",
            argument="names",
            fault=Fault.SHAPE,
        )
    return given
