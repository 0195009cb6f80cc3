"""Finds the first bad row of invalid input, and words the error. It runs only after a failure."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.sharding import compiled, fetch
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import MOST_WEIGHT
from jaxcal._src.passes import faults

_MASK_IT = " To skip such rows, give them sample_weight 0."
_SWAPPED = "Labels come first: are the arguments swapped?"
_MASKABLE = (Fault.NAN, Fault.ALL_MASKED, Fault.TRUE_CLASS_MASKED, Fault.OUT_OF_RANGE)
_WORDS = {
    Fault.BAD_WEIGHT: "is negative, infinite or NaN in row {row}. Use 0 to skip a row.",
    Fault.MISSING_GROUP: "is missing in row {row}. Give that row a group, or sample_weight 0.",
    Fault.NAN: "holds {undefined} in row {row}.",
    Fault.ALL_MASKED: "masks every class in row {row}.",
    Fault.TRUE_CLASS_MASKED: (
        "is -inf (masked) on the true class in row {row}, so the loss is infinite."
    ),
    Fault.NOT_PROBABILITY: (
        "is not a probability in row {row}: values must lie in [0, 1] and rows sum to 1. If these "
        "are logits, pass them as logits=. If each is its own yes/no chance, wrap them in "
        "jaxcal.Binary."
    ),
    Fault.NOT_WHOLE: "is NaN or not a whole number in row {row}. " + _SWAPPED,
    Fault.OUT_OF_RANGE: "is out of range in row {row}: labels must be from 0 to {last}.",
    Fault.SOFT_BINARY: (
        "is between 0 and 1 in row {row}, while every score is 0 or 1. " + _SWAPPED
    ),
    Fault.MULTI_HOT: (
        "is not a distribution in row {row}: it marks several classes, or none. For multi-label "
        "outputs, wrap the predictions in jaxcal.Binary."
    ),
    Fault.NOT_DISTRIBUTION: (
        "is not a distribution in row {row}: soft labels must be non-negative and sum to 1. "
        "Normalise each row, or pass class indices."
    ),
}

REFUSALS = {
    Fault.MISSING_GROUP: ("by", "is missing, or not from 0 to count - 1, in a row that counts."),
    Fault.ONE_CLASS: (
        "y_true",
        "has only one outcome in the rows that count, and the result needs both. With more than "
        "two classes, the outcome is whether the top label is right.",
    ),
    Fault.GROUPS: (
        "groups",
        "must name two groups or more among the rows that count. With several sample axes, it "
        "defaults to the first.",
    ),
    Fault.WEIGHT_KIND: (
        "sample_weight",
        "holds whole numbers above 1, which may be counts or sampling weights, and this result "
        "depends on which. Pass jaxcal.Counts(w) if a row stands for that many observations, or "
        "jaxcal.SamplingWeights(w) if it was sampled with a chance proportional to 1 / w.",
    ),
    Fault.UNEQUAL_WEIGHTS: (
        "sample_weight",
        "holds unequal sampling weights, under which the guarantee does not hold. Keep each row "
        "with a chance proportional to its weight, and pass that as a mask.",
    ),
    Fault.SOFT_LABELS: (
        "y_true",
        "holds soft labels. The guarantee needs the class that occurred.",
    ),
    Fault.NO_WEIGHT: ("y_true", "must have two rows or more that count."),
    Fault.OPTION: ("confidence", "must be between 0 and 1."),
    Fault.NOT_FINITE: ("metric", "has no finite result on these rows. Call it alone to see why."),
    Fault.FOLDS: (
        "folds",
        "has a fold with no row of positive weight, or splits a group. Use no more folds than "
        "there are rows or groups, and keep each group whole. With several sample axes, each "
        "index of the first is a group unless you pass groups.",
    ),
    Fault.FIT: ("fit", "refused its input, or gave predictions that the loss cannot score."),
    Fault.NOT_A_MEAN: (
        "loss",
        "must be the weighted mean of a loss for each row, as brier_score is.",
    ),
}
"""The faults of whole inputs that a kernel can find, each with its argument and its words."""


class FirstRows(Record):
    """For each fault in `keys`, the flat index of its first row, or -1."""

    rows: jax.Array
    keys: tuple[tuple[str, Fault], ...] = static()


def first_rows(masks: faults.Faults, counted: jax.Array | bool = True) -> FirstRows:
    """Locates each fault among the `counted` rows."""
    flat = jnp.stack([jnp.ravel(mask & counted) for mask in masks.values()])
    return FirstRows(jnp.where(flat.any(axis=1), flat.argmax(axis=1), -1), tuple(masks))


def describe(
    first: FirstRows, rows: tuple[int, ...], *, classes: int = 0, maskable: bool = False
) -> InputError | None:
    """The error for the first fault that `first_rows` found, in samples of the shape `rows`.

    If the call is `maskable`, it has a `sample_weight` that could skip the row.
    """
    for (argument, fault), flat in zip(first.keys, fetch(first.rows).tolist(), strict=True):
        if flat >= 0:
            row = flat if len(rows) < 2 else tuple(map(int, np.unravel_index(flat, rows)))
            undefined = "NaN or +inf" if argument == "logits" else "NaN"
            words = _WORDS[fault].format(row=row, last=classes - 1, undefined=undefined)
            words += _MASK_IT if maskable and fault in _MASKABLE else ""
            return InputError(f"{argument} {words}", argument=argument, fault=fault, row=row)
    return None


def refusal(fault: Fault) -> InputError:
    """The error for one of the `REFUSALS`."""
    argument, words = REFUSALS[fault]
    return InputError(f"{argument} {words}", argument=argument, fault=fault)


def find_cause(inputs: Inputs) -> InputError:
    """The error for the first fault of invalid inputs."""
    first, total = compiled(_locate, padding.pad(inputs, ())[0])
    rows, classes = inputs.predictions.sample_shape, inputs.predictions.classes
    if error := describe(first, rows, classes=classes, maskable=True):
        return error
    if fetch(total) == 0:
        message = "sample_weight is zero in every row. At least one row must count."
        return InputError(message, argument="sample_weight", fault=Fault.NO_WEIGHT)
    if fetch(total) >= MOST_WEIGHT:
        message = "The sum of sample_weight overflows. Scale the weights down."
        return InputError(message, argument="sample_weight", fault=Fault.WEIGHT_OVERFLOW)
    return InputError("An option is out of range.", argument="", fault=Fault.OPTION)


def _locate(inputs: Inputs) -> tuple[FirstRows, Any]:
    found = faults.inspect(jax.lax.stop_gradient(inputs))
    return first_rows(found.faults, found.weights != 0), jnp.sum(found.weights)
