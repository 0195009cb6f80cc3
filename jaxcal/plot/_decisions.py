"""What acting on a model gains: the decision curve and the risk-coverage curve."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.plot import _canvas

_MOST_POINTS = 1000


def decision_curve(
    result: jaxcal.NetBenefit | jaxcal.BootstrapInterval | Mapping[str, Any],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draws the net benefit of acting on a model, beside that of acting on all rows or none.

    Args:
        result: From `jaxcal.net_benefit`; or from `jaxcal.bootstrap` of it, for a band; or a dict
            of either by the name of each model, all on the same rows.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    References:
        Vickers and Elkin, "Decision curve analysis: a novel method for evaluating prediction
        models", Medical Decision Making 26(6), 2006.

    Example:
        >>> from jaxcal import plot
        >>> ax = plot.decision_curve(jaxcal.net_benefit([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]))
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['Model', 'Treat all', 'Treat none']
    """
    named = _named(result)
    curves = [x.value if isinstance(x, jaxcal.BootstrapInterval) else x for x in named.values()]
    _require(curves, jaxcal.NetBenefit, "net_benefit")
    ax, entries = _canvas.axes(ax, (5.6, 4.4)), []
    colors = itertools.cycle(_canvas.COLOURS)
    for (name, given), curve, color in zip(named.items(), curves, colors, strict=False):
        order = np.argsort(np.asarray(curve.thresholds))
        x, y, everyone = np.array([curve.thresholds, curve.model, curve.treat_all])[:, order]
        if isinstance(given, jaxcal.BootstrapInterval):
            low, high = np.array([given.low.model, given.high.model])[:, order]
            ax.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)
        entries.append((ax.plot(x, y, color=color)[0], name))
    entries.append((ax.plot(x, everyone, "--", color=_canvas.NEUTRAL, linewidth=1)[0], "Treat all"))
    entries.append((ax.axhline(0, color="black", linewidth=1), "Treat none"))
    # Treating all falls without limit, so the axis ends a little below 0.
    top = max(*(np.max(np.asarray(curve.model)) for curve in curves), everyone.max(), 1e-6)
    ax.set(xlabel="Threshold probability", ylabel="Net benefit", ylim=(-0.2 * top, 1.15 * top))
    ax.margins(x=0)
    _canvas.legend(ax, entries, "upper right")
    return ax


def risk_coverage_curve(
    result: jaxcal.RiskCoverage | Mapping[str, jaxcal.RiskCoverage], *, ax: Axes | None = None
) -> Axes:
    """Draws the error among the rows answered, against the share answered, surest first.

    Args:
        result: From `jaxcal.risk_coverage`, or a dict of those by the name of each model.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.

    References:
        El-Yaniv and Wiener, "On the foundations of noise-free selective classification", JMLR 11,
        2010.

    Example:
        >>> from jaxcal import plot
        >>> ax = plot.risk_coverage_curve(jaxcal.risk_coverage([0, 1, 0], [0.1, 0.8, 0.6]))
        >>> ax.get_legend().get_texts()[0].get_text()
        'Model (area 0.111)'
    """
    named = _named(result)
    _require(list(named.values()), jaxcal.RiskCoverage, "risk_coverage")
    ax, entries, top = _canvas.axes(ax, (5.6, 4.4)), [], 1e-3
    for (name, curve), color in zip(named.items(), itertools.cycle(_canvas.COLOURS), strict=False):
        x, y = np.asarray(curve.coverage), np.asarray(curve.risk)
        kept = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
        points = np.r_[0, x[kept]], np.r_[y[0], y[kept]]
        (line,) = ax.plot(*points, color=color, drawstyle="steps-pre")
        entries.append((line, f"{name} (area {float(curve.area):.3g})"))
        top = max(top, y[x >= 0.05].max())  # One early mistake must not flatten the rest.
    ax.set(xlabel="Rows answered", ylabel="Error among them", xlim=(0, 1), ylim=(0, 1.25 * top))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1))
    _canvas.legend(ax, entries, "upper left")
    return ax


def _named(result: Any) -> Mapping[str, Any]:
    return result if isinstance(result, Mapping) else {"Model": result}


def _require(curves: list[Any], kind: type, maker: str) -> None:
    if not curves or not all(isinstance(curve, kind) for curve in curves):
        raise TypeError(f"result must come from jaxcal.{maker}, or be a dict of those.")
    if any(np.ndim(curve.thresholds) != 1 or curve.status for curve in curves):
        message = "result must be one valid curve for each model, and not a batch or one point."
        raise InputError(message, argument="result", fault=Fault.SHAPE)
