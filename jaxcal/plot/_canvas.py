"""What the plots share: colours, axes, and text that is shown as it is."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers tell apart. Raw comes first, then calibrated.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
RAW, CALIBRATED, NEUTRAL = COLOURS[0], COLOURS[1], "#777777"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LINE = 40  # Characters. A longer name would squeeze the axes to nothing.

Handle = Artist | tuple[Artist, ...]


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The axes given, or those of a new figure of `size` inches."""
    if ax is not None:
        return ax
    _, fresh = plt.subplots(figsize=size, layout="constrained")
    fresh.grid(alpha=0.25)
    fresh.set_axisbelow(True)
    return fresh


def text(name: object) -> str:
    """Words that a font can draw: a file's name may hold a lone surrogate."""
    return str(name).encode(errors="backslashreplace").decode()


def wrapped(name: object) -> str:
    """`text`, on several lines if it is long."""
    lines = text(name).split("\n")
    return "\n".join(textwrap.fill(x, _LINE) if len(x) > _LINE else x for x in lines)


def texts(names: Iterable[object]) -> list[str]:
    """Each name, `wrapped`."""
    return [wrapped(name) for name in names]


def legend(ax: Axes, entries: Sequence[tuple[Handle, object]], location: Any) -> None:
    """Adds a legend of literal text: matplotlib would parse `$` and drop a leading `_`."""
    drawn = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), loc=location)
    for label, (_, name) in zip(drawn.get_texts(), entries, strict=True):
        label.set(text=wrapped(name), fontsize="small", **LITERAL)
