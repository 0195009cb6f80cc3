"""The library's errors and warnings, worded for the command line from their fields."""

import contextlib
import warnings
from collections.abc import Collection, Iterator

import jaxcal
from jaxcal import Caution, Fault, Status
from jaxcal.cli import console
from jaxcal.cli.sources import Array

Cause = Status | Caution | None

_REMOVE = "Correct or remove such rows."
_SWAPPED = "Are the labels and the predictions swapped?"
_FAULTS = {
    Fault.NAN: ("holds NaN or +inf", "Pass --drop-missing to leave out rows with NaN."),
    Fault.NOT_PROBABILITY: (
        "is not a probability",
        "Values must lie from 0 to 1, and a row of classes must sum to 1. Divide percentages by "
        "100, remove a row of totals, and pass logits with --logits.",
    ),
    Fault.ALL_MASKED: ("is -inf for every class", _REMOVE),
    Fault.TRUE_CLASS_MASKED: ("gives the true class an infinite loss", _REMOVE),
    Fault.MULTI_HOT: ("marks several classes or none", "Each row must have one class."),
    Fault.NOT_DISTRIBUTION: (
        "is not a distribution",
        f"Soft labels must not be negative, and must sum to 1. {_SWAPPED}",
    ),
}
_WITHOUT_ROW = {
    Fault.WEIGHT_OVERFLOW: "the sum of the weights overflows. Scale them down.",
    Fault.GROUPS: "--groups has too few distinct values to hold some groups out.",
    Fault.FOLDS: "there are too few rows or groups to divide into folds.",
    Fault.ONE_CLASS: "every row has the same outcome.",
}
_ADVICE: dict[Cause, str] = {
    Status.SEPARABLE: (
        "the predictions separate the classes without a mistake, so the data set no limit on "
        "confidence and a fit will be overconfident on new data. Use more rows."
    ),
    Status.MAX_ITER: "the solver ran out of iterations and gave its best iterate.",
    Status.NO_SIGNAL: (
        "the predictions are flat or no better than chance, so calibrating them leaves nothing. "
        "Check that the labels and the predictions have the same order of rows and of classes."
    ),
    Status.OUT_OF_RANGE: (
        "the best temperature is outside the range of a streamed report, and the result is that "
        "of the nearest end. Raise --max-memory to read the file whole."
    ),
    Caution.SHIFT: (
        "the logits are shifted, as by class weights, downsampling or a new base rate, and a "
        "temperature alone cannot remove that. Add --intercept."
    ),
    Caution.FEW_GROUPS: "there are too few groups or rows, so the intervals are too narrow.",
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
    complaint, advice = _FAULTS.get(error.fault, (f"is invalid ({error.fault.name})", _REMOVE))
    worded = f"{array.subject(role)} {complaint} in {array.place(row, axes)}. {advice}"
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
        advice = cause and cause in _ADVICE and f"{cause.name}: {_ADVICE[cause]}"
        found.setdefault(cause, advice or str(warning.message))


@contextlib.contextmanager
def warnings_about(subject: str, but: Collection[Cause] = ()) -> Iterator[dict[Cause, str]]:
    """Prints each kind of warning of a block that succeeds, as one line naming `subject`."""
    with collecting() as found:
        yield found
    for cause, message in found.items():
        if cause not in but:
            console.say(f"warning: {subject}: {message}")
