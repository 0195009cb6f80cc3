"""Total and refinement loss over the course of training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxcal import Fault, InputError
from jaxcal.plot import _canvas

_MOST_NAMED_STEPS = 12


def decomposition_curve(
    decomposition: Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]],
    *,
    steps: ArrayLike | None = None,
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

    References:
        Berta, Holzmüller, Jordan and Bach, Rethinking early stopping: refine, then calibrate, 2025.

    Example:
        >>> from jaxcal import plot
        >>> history = {"total_loss": [0.9, 0.6, 0.7], "refinement_loss": [0.8, 0.55, 0.5]}
        >>> ax = plot.decomposition_curve(history, steps=["small", "base", "large"], xlabel="Model")
        >>> ax.get_legend().get_texts()[-1].get_text()
        'Least refinement: 0.5 at large'
    """
    total, refinement = (_series(decomposition, key) for key in ("total_loss", "refinement_loss"))
    given = np.arange(len(total)) if steps is None else np.asarray(steps)
    if given.shape != total.shape:
        raise InputError(
            f"steps has shape {given.shape}, but there are {len(total)} checkpoints. Give one "
            "step for each.",
            argument="steps",
            fault=Fault.SHAPE,
        )
    named = given.dtype.kind not in "iuf"
    x = np.arange(len(total)) if named else given
    names = [f"{step:g}" if given.dtype.kind == "f" else _canvas.text(step) for step in given]

    ax = _canvas.axes(ax, (6.8, 4.4))
    gap = ax.fill_between(x, refinement, total, color=_canvas.RAW, alpha=0.13, linewidth=0)
    lines, minima = [], []
    for y, name, color in (
        (total, "total", _canvas.RAW),
        (refinement, "refinement", _canvas.CALIBRATED),
    ):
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
        ax.set_xticks(x[::every], _canvas.texts(names[::every]), **slanted, **_canvas.literal())
    elif given.dtype.kind != "f" and ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.set_xlabel(_canvas.text(xlabel), **_canvas.literal())
    ax.set_ylabel("Log loss")
    _canvas.legend(ax, [*lines, (gap, "Calibration loss"), *minima], "best")
    return ax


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
        raise InputError(
            f"{key} must have one value a checkpoint, got shape {series.shape}.",
            argument="decomposition",
            fault=Fault.SHAPE,
        )
    return np.where(np.isfinite(series), series, np.nan)
