"""Reads a bare array in the layout that a calibrator was fitted on, or refuses it."""

import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.scores import one_of, read_predictions
from jaxcal._src.inputs.wrappers import Binary, Multiclass, Projected, Scores

_BINARY = "If each element is its own yes/no question, wrap it in jaxcal.Binary."


def read(
    y_pred: Scores, logits: Scores, columns: int | None, classes: int | None, *, tiled: bool = False
) -> Predictions:
    """Converts the scores that a calibrator is called on.

    Args:
        y_pred: Probabilities, or None.
        logits: Logits, or None.
        columns: The scores in a row of the fit, or None to go by the shape alone.
        classes: The only number of classes that the calibrator takes, if there is one.
        tiled: Whether to take `Projected`.
    """
    name, given = one_of(y_pred, logits)
    columns = columns or (1 if classes == 2 else classes)
    fitted, advice, fault = max(columns or 0, 2), "", Fault.LAYOUT
    if columns and not isinstance(given, Binary | Multiclass | Projected | Predictions):
        given = arguments.as_array(given, name)
        if columns > 1 and given.shape == (columns,):
            given = Multiclass(given)
        else:
            advice = _misreading(np.shape(given), columns, any_classes=classes is None)
    both = (given, None) if logits is None else (None, given)
    predictions = read_predictions(*both, tiled=tiled)
    if not advice and classes not in (None, predictions.classes):
        fault = Fault.NOT_BINARY if classes == 2 else Fault.CLASSES
        advice = f"That is {predictions.classes} classes, and it takes no other number."
    if advice:
        was = "is binary: it was fitted on 2" if fitted == 2 else f"was fitted on {fitted}"
        message = f"This calibrator {was} classes, but {name} has shape {predictions.shape}."
        raise InputError(f"{message} {advice}", argument=name, fault=fault)
    return predictions


def _misreading(shape: tuple[int, ...], fitted: int, *, any_classes: bool) -> str:
    """What to do about a bare array that the fit's layout does not explain, or ""."""
    given = shape[-1] if len(shape) > 1 else 1
    if given == fitted or max(given, fitted) <= 2:
        return ""
    if fitted <= 2:
        return f"Its last axis is read as classes. {_BINARY} If they are classes, " + (
            "say so with jaxcal.Multiclass."
            if any_classes
            else "use jaxcal.top_label to calibrate the confidence."
        )
    if fitted in shape:
        axis = shape.index(fitted, 1) if fitted in shape[1:] else 0
        return f"Say which axis holds the classes, as jaxcal.Multiclass(x, axis={axis}) does."
    if any_classes and given == 1:
        return f"Wrap one row of another number of classes in jaxcal.Multiclass. {_BINARY}"
    return ""
