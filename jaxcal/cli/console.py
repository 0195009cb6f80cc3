"""What the command prints: tables on stdout, and single lines on stderr."""

import contextlib
import re
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import TypeVar

import jaxcal

T = TypeVar("T")

_PROGRESS_SECONDS = 5.0

# The library's advice names Python arguments. This is the same advice for the command line.
_REWORDINGS = {
    r"\by_true\b": "the label array",
    r"\by_pred\b": "the --probs array",
    r"^logits\b": "the --logits array",
    r"as logits=\.": "with --logits.",
    r"Pass logits\b": "Pass --logits",
    r"(must be from 0 to \d+\.) To skip.*": r"\1 Renumber them, or remove such rows.",
    r"To skip such rows, give them sample_weight 0\.": "Remove such rows from both files.",
    r"Labels come first: are the arguments swapped\?": "Are the files swapped?",
    r"Use jaxcal\.top_label": "Add --top-label",
    r"Use fit_vector_scaling": "Use --method vector",
    r"^fit_(platt|isotonic)": r"--method \1",
    r", or use smoothing=True": "",
    r" Raise max_iter\.": "",
    r"temperature_range": "the range of a streamed report",
    r"Widen the range": "Raise --max-memory to read the file whole",
}


def say(message: str) -> None:
    """Prints one line on stderr."""
    print("jaxcal:", *message.splitlines(), file=sys.stderr, flush=True)


def reworded(message: object) -> str:
    """A message of the library, in the command's terms."""
    text = str(message)
    for pattern, replacement in _REWORDINGS.items():
        text = re.sub(pattern, replacement, text)
    return text


@contextlib.contextmanager
def warnings_about(subject: str) -> Iterator[None]:
    """Prints each distinct warning of a block that succeeds, as one line naming `subject`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", jaxcal.CalibrationWarning)
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        say(f"warning: {subject}: {reworded(message)}")


def progress(steps: Sequence[T], subject: str) -> Iterator[T]:
    """Yields the steps, with a line on stderr every few seconds."""
    last = time.monotonic()
    for done, step in enumerate(steps):
        if done and time.monotonic() - last >= _PROGRESS_SECONDS:
            say(f"{subject}: {done / len(steps):.0%}")
            last = time.monotonic()
        yield step


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligns the first column left and the others right. A short row's last cell runs on."""
    columns = len(rows[0])
    aligned = [row if len(row) == columns else row[:-1] for row in rows]
    widths = [max(len(row[i]) for row in aligned if i < len(row)) for i in range(columns)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
