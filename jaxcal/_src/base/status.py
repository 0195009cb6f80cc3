"""How a computation ended, as data and in words."""

import enum
import inspect
import os
import warnings
from pathlib import Path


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
    """

    OK = 0
    SEPARABLE = 1
    NO_SIGNAL = 2
    NOT_RISING = 3
    MAX_ITER = 4
    OUT_OF_RANGE = 5
    INVALID_INPUT = 6


class CalibrationWarning(UserWarning):
    """A plain call returned a result that needs care; traced calls give only the status."""


_ADVICE = {
    Status.SEPARABLE: (
        "the predictions separate the classes without a mistake, so the data set no limit on "
        "confidence and the fit will be overconfident on new data. Fit on more data, or use "
        "smoothing=True."
    ),
    Status.NO_SIGNAL: (
        "the predictions are flat or no better than chance, so they cannot be calibrated. "
        "Check that labels and predictions are in the same order."
    ),
    Status.NOT_RISING: (
        "the fitted slope is not positive, so the curve does not keep the ranking. Check that "
        "the predictions are the chance of class 1."
    ),
    Status.MAX_ITER: "the solver ran out of iterations and gave its best iterate. Raise max_iter.",
    Status.OUT_OF_RANGE: (
        "the best temperature is outside temperature_range, and the result is that of the "
        "nearest end. Widen the range."
    ),
    Status.INVALID_INPUT: "the input was invalid, and the result is NaN.",
}
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


def warn(message: str) -> None:
    """Issues a `CalibrationWarning` that points at the caller outside jaxcal."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CalibrationWarning, stacklevel=level)


def warn_of(status: int, subject: str = "") -> None:
    """Warns of any status but `OK`, after a prefix that says whose it is."""
    if status != Status.OK:
        warn(f"{subject}{Status(status).name}: {_ADVICE[Status(status)]}")


def warn_of_floor(eps: float, subject: str = "") -> None:
    """Warns that a result depends on the floor under probabilities."""
    warn(
        f"{subject}A true label has probability 0, which was floored at eps = {eps:.3g}, so the "
        "result depends on eps. Pass logits if you can."
    )
