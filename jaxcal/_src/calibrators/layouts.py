"""Refuses predictions whose shape would be read in another layout than a calibrator's fit."""

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.inputs.predictions import Predictions

_BINARY = "If each element is its own yes/no question, wrap it in jaxcal.Binary."


def columns_of(predictions: Predictions) -> int:
    """The scores in a row: 1 if binary, else the number of classes."""
    return 1 if predictions.is_binary else predictions.classes


def check(predictions: Predictions, columns: int, *, any_classes: bool) -> None:
    """Refuses a layout that was not that of the fit, unless a wrapper declares it.

    Args:
        predictions: Those to calibrate.
        columns: `columns_of` the fit's predictions.
        any_classes: Whether the map could take another number of classes.
    """
    classes, shape = max(columns, 2), predictions.shape
    fault, advice = Fault.LAYOUT, ""
    if predictions.axis is None:
        advice = _misreading(shape, columns_of(predictions), columns, any_classes)
    if not advice and not any_classes and predictions.classes != classes:
        fault = Fault.NOT_BINARY if classes == 2 else Fault.CLASSES
        advice = f"That is {predictions.classes} classes, and it takes no other number."
    if advice:
        fitted = "is binary: it was fitted on 2" if classes == 2 else f"was fitted on {classes}"
        name = predictions.name
        message = f"This calibrator {fitted} classes, but {name} has shape {shape}. {advice}"
        raise InputError(message, argument=name, fault=fault)


def _misreading(shape: tuple[int, ...], given: int, fitted: int, any_classes: bool) -> str:
    """How a bare array would be misread and what to do, or "" if nothing suggests it."""
    if given == 1 and (fitted > 2 or (fitted == 2 and shape == (2,))):
        advice = "That is read as binary scores. Wrap one row of classes in jaxcal.Multiclass."
        return f"{advice} {_BINARY}" if any_classes or fitted == 2 else advice
    if given > 2 >= fitted:
        return f"Its last axis is read as classes. {_BINARY} If they are classes, " + (
            "say so with jaxcal.Multiclass."
            if any_classes
            else "use jaxcal.top_label to calibrate the confidence."
        )
    if given != fitted > 2 and len(shape) > 2 and fitted in shape:
        axis = shape.index(fitted, 1) if fitted in shape[1:] else 0
        return f"Say which axis holds the classes, as jaxcal.Multiclass(x, axis={axis}) does."
    return ""
