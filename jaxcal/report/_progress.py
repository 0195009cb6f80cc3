"""What a report says on stderr: the step that it is at, and none of the library's warnings."""

import contextlib
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator

import jaxcal
from jaxcal._text import printable

Tell = Callable[[str], None]


def quietly() -> warnings.catch_warnings:
    """Drops warnings about single fits, since the findings and the notes say what matters."""
    return warnings.catch_warnings(action="ignore", category=jaxcal.CalibrationWarning)


@contextlib.contextmanager
def telling(progress: Tell | None) -> Iterator[Tell]:
    """The caller's function; or else one that rewrites a line of stderr, if that is a terminal."""
    if progress is not None or not (sys.stderr and sys.stderr.isatty()):
        yield progress or (lambda step: None)
        return
    shown = ""

    def show(line: str) -> None:
        nonlocal shown
        line = printable(line)[: shutil.get_terminal_size().columns - 1]
        if line != shown:
            print(f"\r{' ' * len(shown)}\r{line}", end="", file=sys.stderr, flush=True)
        shown = line

    try:
        yield lambda step: show(f"jaxcal: {step}")
    finally:
        show("")
