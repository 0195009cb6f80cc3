"""The reliability diagram, on a linear or a log-odds scale."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.plot import _canvas, _smoothing

_EXTREME = 0.05  # A linear axis cannot resolve probabilities this close to 0 or 1.
_STRIP_TOP, _STRIP_BOTTOM = 0.03, 0.24  # Below the lowest frequency, as shares of the axis.
_HISTOGRAM_BINS = 40
_TICK_CHARACTERS = 38  # How many fit along an axis.

_Curve = jaxcal.ReliabilityCurve | jaxcal.BootstrapInterval


class _Bins(NamedTuple):
    """A reliability curve on the host."""

    confidence: np.ndarray
    frequency: np.ndarray
    counts: np.ndarray
    edges: np.ndarray
    band: np.ndarray | None = None

    def filled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The confidence, frequency and count of the bins that are not empty."""
        used = self.counts > 0
        return self.confidence[used], self.frequency[used], self.counts[used]


def reliability_diagram(
    curve: _Curve | Mapping[str, _Curve],
    calibrated: _Curve | None = None,
    *,
    labels: Sequence[str] = ("Before", "After"),
    scale: Literal["linear", "logit", "auto"] = "linear",
    ax: Axes | None = None,
) -> Axes:
    """Draws observed frequency against predicted probability, above the count of each bin.

    A calibrated model follows the diagonal. The band is each bin's 95% Wilson interval, with
    weights counted as rows. For rows that are not independent, pass the result of
    `jaxcal.bootstrap` on `jaxcal.reliability_curve` with `groups`: the band then covers its
    interval too. Empty bins are left out.

    When events are rare, make the curves with `strategy="quantile"` and draw them with
    `scale="logit"`. There a shift of the logits is a line parallel to the diagonal, and a
    temperature is a change of slope. A point beyond the axes, such as that of a bin with no
    events, is drawn hollow on their edge, and the line passes it by.

    Args:
        curve: From `jaxcal.reliability_curve` or from a stream; or a dict of any number of
            curves, whose keys name them in the legend.
        calibrated: A second curve to compare with a lone one, such as the same model's after
            calibration.
        labels: The names of `curve` and `calibrated`, when `curve` is not a dict.
        scale: "linear"; "logit", for log-odds on both axes; or "auto", for "logit" if
            `needs_log_odds` holds for any curve.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. The counts are in an inset, `ax.child_axes[-1]`.

    References:
        Murphy and Winkler, Reliability of subjective probability forecasts of precipitation and
        temperature, 1977.

    Example:
        >>> from jaxcal import plot
        >>> curve = jaxcal.reliability_curve([0, 0, 1, 0], [0.2, 0.2, 0.8, 0.8], bins=4)
        >>> ax = plot.reliability_diagram({"Forest": curve}, scale="logit")
        >>> ax.get_legend().get_texts()[0].get_text()
        'Forest'
    """
    names, curves = _read_curves(curve, calibrated, labels)
    _check_scale(scale)
    is_logit = any(map(_is_extreme, curves)) if scale == "auto" else scale == "logit"

    ax = _canvas.axes(ax, (5.2, 5.8))
    ends = _log_odds_range(curves) if is_logit else (0.0, 1.0)
    strip = _lay_out(ax, ends, is_logit, np.concatenate([bins.counts for bins in curves]))
    (diagonal,) = ax.plot(ends, ends, "--", color=_canvas.NEUTRAL, linewidth=1)
    shade = 0.16 * min(1, 2 / len(curves))
    styles = zip(itertools.cycle(_canvas.COLOURS), itertools.cycle("os^DvP"))
    entries: list[tuple[_canvas.Handle, object]] = []
    for name, bins, (color, marker) in zip(names, curves, styles, strict=False):
        confidence, frequency, counts = bins.filled()
        low, high = _smoothing.wilson(frequency, counts)
        if bins.band is not None:
            resampled = bins.band[:, bins.counts > 0]
            low, high = np.fmin(low, resampled[0]), np.fmax(high, resampled[1])
        x, y, low, high = np.clip([confidence, frequency, low, high], *ends)
        band = ax.fill_between(x, low, high, color=color, alpha=shade, linewidth=0)
        if len(x) == 1:  # A band through one point has no width.
            ax.vlines(x, low, high, color=color, alpha=0.3, linewidth=6)
        # A line out to the edge and back would read as a swing that the data do not show.
        joined = y == frequency
        (line,) = ax.plot(x[joined], y[joined], color=color, marker=marker, markersize=4)
        if (moved := (x != confidence) | ~joined).any():
            ax.plot(x[moved], y[moved], marker, color=color, markersize=5, mfc="white")
        if is_logit:  # Bins of equal mass would be one flat block. Stems show where the rows are.
            strip.vlines(x, 0, counts, color=color, linewidth=1.5)
        else:
            strip.stairs(bins.counts, bins.edges, color=color, fill=True, alpha=shade, linewidth=0)
            strip.stairs(bins.counts, bins.edges, color=color)
        entries.append(((band, line), name))
    _canvas.legend(ax, [*entries, (diagonal, "Perfect calibration")], "upper left")
    return ax


def smooth_reliability_diagram(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    scale: Literal["linear", "logit", "auto"] = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Draws a smooth calibration curve with a 95% band, above a histogram of the predictions.

    Each point is the mean outcome against the mean prediction in a moving window, and the band
    is that point's Wilson interval, widened for `groups` and for sampling weights. A dozen
    distinct predictions or fewer are drawn as they are.

    Args:
        y_true: Labels, `(n,)`; or a dict like `y_pred`, if each model has its own.
        y_pred: Probabilities: `(n,)` or `(n, 2)` for the curve of class 1, or `(n, k)` for that of
            the top label. Or a dict of those by the name of each model.
        sample_weight: `jaxcal.Counts`, or else a mask or sampling weights.
        groups: An identifier for each row, shared by rows that are not independent.
        scale: "linear"; "logit", for log-odds on both axes; or "auto", for "logit" if most
            predictions are within 0.05 of 0 or 1.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes. The histogram is in an inset, `ax.child_axes[-1]`.

    Example:
        >>> from jaxcal import plot
        >>> ax = plot.smooth_reliability_diagram([0, 0, 1, 0], {"Forest": [0.2, 0.2, 0.8, 0.8]})
        >>> ax.lines[1].get_xydata().tolist()
        [[0.2, 0.0], [0.8, 0.5]]
    """
    _check_scale(scale)
    named = y_pred if isinstance(y_pred, Mapping) else {"Model": y_pred}
    labels = y_true if isinstance(y_true, Mapping) else dict.fromkeys(named, y_true)
    forecasts = [_forecasts(labels[name], named[name], sample_weight) for name in named]
    given = getattr(sample_weight, "w", 1.0 if sample_weight is None else sample_weight)
    weights = np.broadcast_to(np.asarray(given, float), len(forecasts[0][0]))
    kept, are_counts = weights > 0, isinstance(sample_weight, jaxcal.Counts)
    if groups is not None and np.shape(groups) != kept.shape:
        message = f"groups has shape {np.shape(groups)}, but there are {len(kept)} rows."
        raise InputError(message, argument="groups", fault=Fault.SHAPE)
    codes = None if groups is None else np.unique(np.asarray(groups)[kept], return_inverse=True)[1]
    weights = weights[kept] / (1 if are_counts else weights[kept].mean())
    forecasts = [(y[kept], p[kept]) for y, p in forecasts]

    nearest = [np.minimum(p, 1 - p) for _, p in forecasts]
    crowded = any(np.sum(x[x > 0] < _EXTREME) > np.sum(x > 0) / 2 for x in nearest)
    is_logit = crowded if scale == "auto" else scale == "logit"
    ahead, back = (_logit, _expit) if is_logit else (_same, _same)
    ends = (0.0, 1.0)
    if is_logit:  # The axes stop at one event in all the rows.
        least = 1 / max(weights.sum(), 100)
        reached = [np.r_[np.quantile(p, [0.001, 0.999]), y.mean()] for y, p in forecasts]
        span = _logit(np.clip([np.min(reached), np.max(reached)], least, 1 - least))
        ends = tuple(_expit(span + np.array([-0.5, 0.5])))
    edges = np.linspace(ahead(ends[0]), ahead(ends[1]), _HISTOGRAM_BINS + 1)
    places = [ahead(np.clip(p, *ends)) for _, p in forecasts]
    counts = [np.histogram(np.clip(x, *edges[[0, -1]]), edges, weights=weights)[0] for x in places]

    ax = _canvas.axes(ax, (5.2, 5.8))
    strip = _lay_out(ax, ends, is_logit, np.concatenate(counts))
    filled = np.concatenate(counts)[np.concatenate(counts) > 0]
    strip.set_ylim(bottom=min(filled.min() / 2, filled.max() / 10))
    (diagonal,) = ax.plot(ends, ends, "--", color=_canvas.NEUTRAL, linewidth=1)
    entries: list[tuple[_canvas.Handle, object]] = []
    for i, (name, color) in enumerate(zip(named, itertools.cycle(_canvas.COLOURS), strict=False)):
        curve = _smoothing.smoothed(*forecasts[i], places[i], weights, are_counts, codes)
        x, y, low, high = np.clip(curve[:4], *ends)
        if is_discrete := len(np.unique(places[i])) == len(x) < 20:
            band: Any = ax.vlines(x, low, high, color=color, alpha=0.3, linewidth=5)
        else:
            band = ax.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)
        if is_logit:  # A window with hardly an event would swing the line off the axes.
            y = np.where(
                np.minimum(curve.frequency, 1 - curve.frequency) * curve.sizes > 0.9, y, np.nan
            )
        (line,) = ax.plot(x, y, "o" if is_discrete else "-", color=color, markersize=4)
        strip.stairs(counts[i], back(edges), color=color, fill=True, alpha=0.16, linewidth=0)
        strip.stairs(counts[i], back(edges), color=color)
        entries.append((line if is_discrete else (band, line), name))
    _canvas.legend(ax, [*entries, (diagonal, "Perfect calibration")], "upper left")
    return ax


def needs_log_odds(curve: jaxcal.ReliabilityCurve) -> bool:
    """Whether a linear reliability diagram would crowd most rows into its corners.

    If so, make the curve again with `strategy="quantile"`, for bins of equal mass, and draw it
    with `scale="logit"`.

    Args:
        curve: From `jaxcal.reliability_curve` or from a stream, with bins of any kind.

    Returns:
        Whether over half the rows are in bins whose mean prediction is below 0.05 or above 0.95.

    Example:
        >>> from jaxcal import plot
        >>> curve = jaxcal.reliability_curve([0, 0, 0, 1], [0.001, 0.002, 0.01, 0.6], bins=4)
        >>> plot.needs_log_odds(curve)
        True
    """
    return _is_extreme(_read_curve(curve, "curve"))


def _check_scale(scale: str) -> None:
    if scale not in ("linear", "logit", "auto"):
        message = f"scale must be 'linear', 'logit' or 'auto', got {scale!r}."
        raise InputError(message, argument="scale", fault=Fault.OPTION)


def _forecasts(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes and the probabilities of class 1, or of the top label, once they are checked."""
    if jaxcal.row_losses(y_true, y_pred, sample_weight=sample_weight).ndim != 1:
        message = "y_pred must have one axis of rows. Flatten it, and pass groups."
        raise InputError(message, argument="y_pred", fault=Fault.SHAPE)
    y, p = (np.asarray(x, float).reshape(len(x), -1) for x in (y_true, y_pred))
    if p.shape[1] > 2:
        y, p = map(np.asarray, jaxcal.top_label(y_true, y_pred, sample_weight=sample_weight))
        return y.astype(float), p.astype(float)
    return y[:, -1], np.clip(p[:, -1], 0, 1)


def _is_extreme(bins: _Bins) -> bool:
    confidence, _, counts = bins.filled()
    return bool(counts[np.minimum(confidence, 1 - confidence) < _EXTREME].sum() > counts.sum() / 2)


def _read_curves(
    curve: object, calibrated: object, labels: Sequence[str]
) -> tuple[Sequence[object], list[_Bins]]:
    """The names and the curves, from either way to pass them."""
    if isinstance(curve, Mapping):
        if calibrated is not None or not curve:
            raise InputError(
                "curve, as a dict, must hold every curve to draw, and at least one.",
                argument="curve",
                fault=Fault.OPTION,
            )
        return list(curve), [_read_curve(each, f"curve[{key!r}]") for key, each in curve.items()]
    curves = [_read_curve(curve, "curve")]
    if calibrated is not None:
        curves.append(_read_curve(calibrated, "calibrated"))
    if isinstance(labels, str) or len(labels) < len(curves):
        raise InputError(
            f"labels must be a sequence with a name for each curve, got {labels!r}.",
            argument="labels",
            fault=Fault.SHAPE,
        )
    return labels, curves


def _read_curve(curve: object, name: str) -> _Bins:
    if isinstance(curve, jaxcal.BootstrapInterval):
        bins = _read_curve(curve.value, name)
        return bins._replace(band=np.array([curve.low.frequency, curve.high.frequency]))
    if not isinstance(curve, jaxcal.ReliabilityCurve):
        raise TypeError(
            f"{name} must be a ReliabilityCurve, got {type(curve).__name__}. Make one with "
            "jaxcal.reliability_curve(y_true, y_pred)."
        )
    fields = curve.confidence, curve.frequency, curve.counts, curve.edges
    bins = _Bins(*(np.asarray(field, np.float64) for field in fields))
    if bins.counts.ndim != 1:
        raise InputError(
            f"{name} is a batch of curves, of shape {bins.counts.shape}. Pass one.",
            argument=name,
            fault=Fault.SHAPE,
        )
    if not (bins.counts > 0).any():
        raise InputError(
            f"{name} has no rows: its input was empty or invalid.", argument=name, fault=Fault.EMPTY
        )
    return bins


def _log_odds_range(curves: list[_Bins]) -> tuple[float, float]:
    """The probabilities that the axes span: the points, with room for those at 0 or 1.

    It stops at a hundredth of an event in all the rows, where the data can say nothing more.
    """
    confidence, frequency, counts = np.hstack([bins.filled() for bins in curves])
    least = 0.01 / max(100, *(bins.counts.sum() for bins in curves))
    half_an_event = 0.5 / (counts + 1)
    frequency = np.where(frequency % 1 == 0, np.abs(frequency - half_an_event), frequency)
    points = np.clip(np.r_[confidence, frequency], least, 1 - least)
    low, high = _expit(_logit(np.array([points.min(), points.max()])) + np.array([-0.7, 0.7]))
    return low, high


def _lay_out(ax: Axes, ends: tuple[float, float], is_logit: bool, counts: np.ndarray) -> Axes:
    """Scales and labels the axes, and returns the inset for the counts, below the lowest tick."""
    scale = "logit" if is_logit else "linear"
    ax.set(xscale=scale, yscale=scale)
    transform = ax.yaxis.get_transform()
    low, high = transform.transform(np.array(ends))
    margins = np.array([-0.02 - _STRIP_BOTTOM, -0.02, 1.02])
    bottom, left, right = transform.inverted().transform(low + (high - low) * margins)
    ticks = _log_odds_ticks(*ends) if is_logit else np.linspace(0, 1, 6)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(ticks)
        if is_logit:
            axis.set_major_formatter(lambda p, _: _probability(p))
            axis.set_minor_locator(ticker.NullLocator())
    ax.set(xlim=(left, right), ylim=(bottom, right))
    suffix = " (log-odds scale)" if is_logit else ""
    ax.set_xlabel(f"Predicted probability{suffix}")
    ax.set_ylabel("Observed frequency", y=0.6)

    height = (_STRIP_BOTTOM - _STRIP_TOP) / (margins[2] - margins[0])
    # One bin often has most rows, so the counts need a logarithmic scale.
    strip = ax.inset_axes((0, 0, 1, height), xscale=scale, xlim=(left, right), yscale="log")
    strip.set_ylim(min(counts[counts > 0].min(), 1) / 2, max(counts[counts > 0].max(), 5) * 3)
    strip.xaxis.set_visible(False)
    strip.yaxis.set_major_locator(ticker.LogLocator(numticks=4))
    strip.yaxis.set_major_formatter("{x:,.12g}")
    strip.yaxis.set_minor_locator(ticker.NullLocator())
    strip.yaxis.tick_right()
    strip.tick_params(labelsize="small")
    strip.set_ylabel("Count")
    return strip


def _log_odds_ticks(low: float, high: float) -> np.ndarray:
    """The finest ladder of round probabilities that leaves room for its labels."""
    for digits, stride in (([1, 2, 5], 1), ([1], 1), ([1], 2), ([1], 3), ([1], 6)):
        small = np.outer(10.0 ** -np.arange(stride, 16, stride), digits).ravel()
        ticks = np.unique(np.r_[small, 0.5, 1 - small])
        ticks = ticks[(ticks >= low) & (ticks <= high)]
        widths = np.array([len(_probability(p)) + 1 for p in ticks])
        gaps = np.diff(_logit(ticks)) / (_logit(high) - _logit(low)) * _TICK_CHARACTERS
        if (gaps >= (widths[1:] + widths[:-1]) / 2).all():
            break
    return ticks


def _probability(p: float) -> str:
    return f"1−{1 - p:.0e}" if p > 0.99999 else f"{p:.6g}"


def _same(p: Any) -> Any:
    return p


def _logit(p: np.ndarray | float) -> np.ndarray:
    return np.log(p) - np.log1p(-p)


def _expit(s: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-s))
