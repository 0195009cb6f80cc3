"""How a computation ended, as data and in words."""

import enum
import inspect
import os
import warnings
from pathlib import Path
from typing import Any


class Status(enum.IntEnum):
    """How a fit ended. Results hold it as an int32 array; larger is more serious.

    Attributes:
        OK: The result is the optimum.
        SEPARABLE: The predictions make no mistakes, so the data set no finite optimum.
        NO_SIGNAL: The predictions are flat, or no better than chance.
        NOT_RISING: A binary curve, such as Platt's, is flat or falls.
        MAX_ITER: The solver ran out of iterations; the result is its best iterate.
        OUT_OF_RANGE: A streamed optimum lies outside the range of temperatures.
        INVALID_INPUT: The input broke a rule; the numbers are NaN.
        NO_THRESHOLD: No threshold keeps the promise of an abstention rule, which answers nothing.
    """

    OK = 0
    SEPARABLE = 1
    NO_SIGNAL = 2
    NOT_RISING = 3
    MAX_ITER = 4
    OUT_OF_RANGE = 5
    INVALID_INPUT = 6
    NO_THRESHOLD = 7

    @classmethod
    def _missing_(cls, value: Any) -> "Status | None":
        """Reads a result's array, which Python 3.13.0 does not compare with the members."""
        is_array = getattr(value, "shape", None) == ()
        return cls._value2member_map_.get(value.item()) if is_array else None  # type: ignore[return-value]


class Caution(enum.StrEnum):
    """Why a result needs care, where its `Status` does not say. It is a warning's `cause`.

    Attributes:
        INFINITE_LOSS: A true label has probability 0, so the log loss depends on `eps`.
        SHIFT: The logits are shifted, which a temperature alone cannot remove.
        FEW_GROUPS: There are too few groups or rows for an interval or a p-value to hold.
        FAILED_FITS: Some configurations, candidates, draws or subgroups gave no finite result.
    """

    INFINITE_LOSS = enum.auto()
    SHIFT = enum.auto()
    FEW_GROUPS = enum.auto()
    FAILED_FITS = enum.auto()

    @classmethod
    def _missing_(cls, value: object) -> "Caution | None":
        """A pickled warning may hold a caution that is no longer issued."""
        if value not in _RETIRED:
            return None
        caution = str.__new__(cls, value)
        caution._name_, caution._value_ = caution.upper(), str(value)
        return caution


_RETIRED = ("floor", "clip", "weights_as_counts", "ambiguous_weights", "guessed_input")


class CalibrationWarning(UserWarning):
    """A call outside `jit` returned a result that needs care. Traced calls give only the status.

    Attributes:
        cause: The `Status` or the `Caution` behind it.
    """

    def __init__(self, *args: object, cause: Status | Caution | None = None) -> None:
        super().__init__(*args)
        self.cause = cause


_ADVICE: dict[Status | Caution, str] = {
    Status.SEPARABLE: (
        "the predictions separate the classes without a mistake, so the exact optimum is at "
        "infinite confidence, and the loss there says little about new rows. Use more rows."
    ),
    Status.NO_SIGNAL: (
        "the predictions are flat or no better than chance, so the calibrated probabilities are "
        "uniform (the base rate, for a curve or with an intercept), and can lose the argmax. "
        "Check that labels and predictions are in the same order."
    ),
    Status.NOT_RISING: (
        "the fitted slope is not positive, so the curve does not keep the ranking. Check that "
        "the predictions are the chance of class 1."
    ),
    Status.MAX_ITER: "the solver ran out of iterations and gave its best iterate. Raise max_iter.",
    Status.OUT_OF_RANGE: (
        "the best temperature is outside temperature_range, so the refinement loss is NaN. "
        "Widen the range."
    ),
    Status.INVALID_INPUT: "the input was invalid, and the result is NaN.",
    Status.NO_THRESHOLD: (
        "at no threshold do these rows show that the error rate is under risk, so the rule answers "
        "nothing. Use more rows, or more groups, or allow a higher risk."
    ),
    Caution.INFINITE_LOSS: (
        "a true label has probability 0, so the log loss is infinite. The zeros of that row were "
        "read as eps, and the result depends on it. Pass logits if you have them."
    ),
    Caution.SHIFT: (
        "the logits are shifted, as by class weights, downsampling or a new base rate, and a "
        "temperature alone cannot remove that. Pass intercept=True."
    ),
    Caution.FEW_GROUPS: (
        "there are too few groups, so intervals are too narrow and p-values too small."
    ),
    Caution.FAILED_FITS: "some fits gave no finite result.",
}
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


def warn(message: str, cause: Status | Caution | None = None) -> None:
    """Issues a `CalibrationWarning` that points at the caller outside jaxcal."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(CalibrationWarning(message, cause=cause), stacklevel=level)


def warn_of(
    cause: int | Caution, subject: str = "", advice: dict[Status | Caution, str] | None = None
) -> None:
    """Warns of a caution or any status but `OK`, after a prefix that says whose it is."""
    known = cause if isinstance(cause, Caution) else Status(cause)
    if known != Status.OK:
        warn(f"{subject}{known.name}: {(_ADVICE | (advice or {}))[known]}", known)
