"""The library's errors and warnings, with flags in the place of its arguments."""

import contextlib
import warnings
from collections.abc import Collection, Iterator

import jaxcal
from jaxcal import Caution, Fault, Status
from jaxcal.cli import console
from jaxcal.cli.sources import Array

Cause = Status | Caution | None

_SWAPPED = "Are the labels and the predictions swapped?"
_REMEDIES = {
    Fault.NAN: "Pass --drop-missing to leave out rows with NaN.",
    Fault.NOT_PROBABILITY: (
        "Values must lie from 0 to 1, and a row of classes must sum to 1. Pass --scale 10 or 100 "
        "for scores out of ten or a hundred, and pass logits with --logits."
    ),
    Fault.MULTI_HOT: "Each row must have one class.",
    Fault.NOT_DISTRIBUTION: f"Soft labels must not be negative, and must sum to 1. {_SWAPPED}",
    Fault.SOFT_BINARY: f"Every prediction is 0 or 1. {_SWAPPED}",
}
_WITHOUT_ROW = {
    Fault.WEIGHT_KIND: (
        "--weights has whole numbers above 1, and the result depends on what they mean. Pass them "
        "with --counts if a row stands for that many observations, or else --sampling-weights."
    ),
    Fault.GROUPS: (
        "there are too few groups: the values of --groups, or else the first axis of an array "
        "with several."
    ),
    Fault.FOLDS: "there are too few rows or groups to divide into folds.",
    Fault.ONE_CLASS: "every row has the same outcome.",
}
_WARNINGS: dict[Cause, str] = {
    Caution.SHIFT: "the logits are shifted, which a temperature cannot remove. Add --intercept.",
}


class PredictionError(ValueError):
    """A model's predictions are unusable, which need not stop a report on other models."""

    def __init__(self, origin: str, cause: str) -> None:
        super().__init__(f"{origin}: {cause}")
        self.origin, self.cause = origin, cause


def reason(error: jaxcal.InputError) -> str:
    """Words an error that no one row is the cause of."""
    return _WITHOUT_ROW.get(error.fault, str(error))


def row_reason(error: jaxcal.InputError, array: Array, role: str, row: int, axes: int) -> str:
    """Words an error about a row of an array in a file."""
    complaint = str(error).partition(" in row ")[0].rpartition(f"{error.argument} ")[2]
    remedy = _REMEDIES.get(error.fault, "Correct or remove such rows.")
    worded = f"{array.subject(role)} {complaint} in {array.place(row, axes)}. {remedy}"
    return array.bad_cell(row) or worded


@contextlib.contextmanager
def collecting() -> Iterator[dict[Cause, str]]:
    """Fills a dict, as the block ends, with one message for each cause of a library's warning."""
    found: dict[Cause, str] = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", jaxcal.CalibrationWarning)
        yield found
    for warning in caught:
        cause = getattr(warning.message, "cause", None)
        found.setdefault(cause, _WARNINGS.get(cause, str(warning.message)))


@contextlib.contextmanager
def warnings_about(subject: str, but: Collection[Cause] = ()) -> Iterator[dict[Cause, str]]:
    """Prints each kind of warning of a block that succeeds, as one line naming `subject`."""
    with collecting() as found:
        yield found
    for cause, message in found.items():
        if cause not in but:
            console.say(f"warning: {subject}: {message}")
