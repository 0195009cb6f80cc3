"""The command's pictures. Importing this module does not load matplotlib."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jaxcal
from jaxcal._extras import needs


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
    path: str,
    name: str,
    before: jaxcal.ReliabilityCurve,
    after: jaxcal.ReliabilityCurve,
    history: Mapping[str, Any] | None,
) -> None:
    """Saves one file's reliability diagram, beside the decomposition of all if there are more."""
    from jaxcal import plot

    figure, axes = _figure(1 if history is None else 2)
    if history is not None:
        plot.decomposition_curve(history, xlabel="File, counted from 0", ax=axes[0])
    plot.reliability_diagram(before, after, ax=axes[-1]).set_title(name, parse_math=False)
    figure.savefig(path)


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
    figure.savefig(path)


def _figure(panels: int) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * panels, 4.6), dpi=110, layout="constrained")
    return figure, figure.subplots(1, panels, squeeze=False)[0]
