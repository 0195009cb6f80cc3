"""The command's pictures. Importing this module does not load matplotlib."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jaxcal
from jaxcal._extras import needs
from jaxcal._files import replacing
from jaxcal.cli import console


def prepare(path: str, extra: str) -> None:
    """Refuses, before any long work, a picture that could not be saved.

    Args:
        path: Where it will go.
        extra: The extra to recommend if matplotlib is missing.
    """
    with needs(extra):
        from matplotlib.backend_bases import FigureCanvasBase

    suffixes = FigureCanvasBase.get_supported_filetypes()
    require_place(path, suffixes, "a picture needs a suffix such as .png, .svg or .pdf")


def require_place(path: str, suffixes: Collection[str], complaint: str) -> None:
    """Refuses a missing directory, or another suffix, such as that of an input."""
    if Path(path).suffix[1:].lower() not in suffixes:
        raise ValueError(f"{path}: {complaint}.")
    if not Path(path).parent.is_dir():
        raise ValueError(f"{path}: there is no directory {Path(path).parent}.")


def save(figure: Any, path: str) -> None:
    """Writes the whole picture or nothing."""
    # A warning is of such a thing as a glyph that no font has.
    with warnings.catch_warnings(record=True) as caught, replacing(path, overwrite=True) as draft:
        figure.savefig(draft, format=Path(path).suffix[1:].lower())
    if caught:
        console.say(f"warning: {path}: {caught[0].message}")


def save_demo(
    path: str,
    history: Mapping[str, Any],
    before: jaxcal.ReliabilityCurve,
    after: jaxcal.ReliabilityCurve,
) -> None:
    """Saves the decomposition by epoch, beside the reliability on the test sets."""
    from matplotlib.figure import Figure

    from jaxcal import plot

    figure = Figure(figsize=(11, 4.6), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    epochs = np.arange(1, len(history["total_loss"]) + 1)
    plot.decomposition_curve(history, steps=epochs, ax=left)
    plot.reliability_diagram(before, after, labels=("As trained", "Temperature scaled"), ax=right)
    # The first epochs would flatten the part where the two losses differ.
    low, high = 0.9 * history["refinement_loss"].min(), 1.7 * history["total_loss"].min()
    left.set_ylim(low, high)
    left.set_title("Validation loss, mean over the seeds")
    right.set_title("Test sets, stopped by refinement")
    save(figure, path)
