"""What the command prints: tables on stdout, and single lines on stderr."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_PROGRESS_SECONDS = 5.0


def printable(text: str) -> str:
    """Escapes what a terminal would obey or could not encode, such as a lone surrogate."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(text: str, end: str = "\n") -> None:
    """Prints a result on stdout, whatever its encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = "\n".join(map(printable, text.split("\n")))
    print(text.encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def say(message: str) -> None:
    """Prints one line on stderr, if anyone is listening."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print("jaxcal:", *map(printable, message.splitlines()), file=sys.stderr, flush=True)


def progress(steps: Sequence[T], subject: str) -> Iterator[T]:
    """Yields the steps, with a line on stderr every few seconds."""
    last = time.monotonic()
    for done, step in enumerate(steps):
        if done and time.monotonic() - last >= _PROGRESS_SECONDS:
            say(f"{subject}: {done / len(steps):.0%}")
            last = time.monotonic()
        yield step


def number(value: float | None, digits: int = 6, sign: str = "") -> str:
    """A figure of a table, or a dash if there is none."""
    if value is None:
        return "-"
    return f"{value:{sign}.{digits}f}" if abs(value) < 1e6 else f"{value:{sign}.3e}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligns the first column left and the others right. A short row's last cell runs on."""
    columns, rows = len(rows[0]), [[printable(cell) for cell in row] for row in rows]
    aligned = [row if len(row) == columns else row[:-1] for row in rows]
    widths = [max(len(row[i]) for row in aligned if i < len(row)) for i in range(columns)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
