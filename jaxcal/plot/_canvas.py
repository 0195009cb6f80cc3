"""What the plots share: colours, axes, and text that is shown as it is."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxcal._text import printable

# Okabe and Ito's colours, which colour-blind readers tell apart. Raw comes first, then calibrated.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
RAW, CALIBRATED, NEUTRAL = COLOURS[0], COLOURS[1], "#777777"

# matplotlib's own font has no Chinese, Japanese or Korean, so it falls back on one of these.
_WIDE_FONTS = ("Noto Sans CJK", "PingFang", "Microsoft YaHei", "WenQuanYi", "Noto Serif CJK")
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


def literal() -> dict[str, Any]:
    """The properties of text that is shown as it is, in any script that has a font here."""
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    wide = [name for start in _WIDE_FONTS for name in installed if name.startswith(start)]
    return {"parse_math": False, "usetex": False, "family": [*rcParams["font.family"], *wide[:1]]}


def text(name: object) -> str:
    """Words that a font can draw and an SVG can hold: no lone surrogate or control character."""
    return "\n".join(map(printable, str(name).split("\n")))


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
        label.set(text=wrapped(name), fontsize="small", **literal())
