"""Names, numbers and tables as text that a terminal shows as it is."""

import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """Escapes what a terminal would obey or could not encode, such as a lone surrogate."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(value: float | None, digits: int = 6, sign: str = "") -> str:
    """A figure of a table, or a dash if there is none."""
    if value is None:
        return "-"
    return f"{value:{sign}z.{digits}f}" if abs(value) < 1e6 else f"{value:{sign}.3e}"


def percent(share: float | None) -> str:
    """A share, with enough digits to tell it from 0 and from 1."""
    if share is None:
        return "-"
    rarer = min(share, 1 - share)
    digits = next((d for d in range(1, 6) if rarer >= 10 ** -(d + 1)), 0)
    return f"{share:.{digits}%}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligns the first column left and the others right. A short row's last cell runs on."""
    columns, rows = len(rows[0]), [[printable(cell) for cell in row] for row in rows]
    aligned = [row if len(row) == columns else row[:-1] for row in rows]
    widths = [max(_width(row[i]) for row in aligned if i < len(row)) for i in range(columns)]

    def padded(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column else cell + space

    return "\n".join("  ".join(map(padded, range(columns), row)).rstrip() for row in rows)


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)
