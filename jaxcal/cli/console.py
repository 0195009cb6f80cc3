"""What the command prints: tables on stdout, and single lines on stderr."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from jaxcal._text import printable

T = TypeVar("T")

_PROGRESS_SECONDS = 5.0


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
