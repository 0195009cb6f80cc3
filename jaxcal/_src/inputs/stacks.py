"""Reads the predictions of several models or checkpoints, stacked along a first axis."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.sharding import compiled
from jaxcal._src.inputs import arguments, padding
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.scores import one_of, read_predictions
from jaxcal._src.inputs.wrappers import Binary, Multiclass, Projected, Scores, Weights

_MOST_ELEMENTS = 2**22  # Of a padded stack. Every member pays for the rows that padding adds.


def read_stack(
    y_true: Data,
    y_pred: Scores,
    logits: Scores,
    sample_weight: Weights,
    eps: float = EPS,
    *,
    groups: Data = None,
    clustered: bool = False,
    member: str = "checkpoint",
) -> Inputs:
    """Inputs whose predictions have a first axis of members, which share all else.

    A wrapper goes around the whole stack, so the `axis` of `Multiclass` counts that first axis.
    """
    name, given = one_of(y_pred, logits)
    if isinstance(given, Projected):
        raise InputError(
            f"A stack of {member}s cannot be Projected. Pass each in a call of its own, as to "
            "loss_decomposition or score_checkpoint.",
            argument=name,
            fault=Fault.UNSUPPORTED,
        )
    wrapper = given if isinstance(given, Binary | Multiclass) else None
    values = arguments.as_array(given if wrapper is None else wrapper.x, name)
    axis = given.axis if isinstance(given, Multiclass) else -1
    if values.ndim < 2 or not len(values) or axis in (0, -values.ndim):
        raise InputError(
            f"{name} must be a stack ({member}s, n, ...), got shape {values.shape}.",
            argument=name,
            fault=Fault.SHAPE,
        )

    def as_given(scores: Scores) -> tuple[Scores, Scores]:
        return (scores, None) if logits is None else (None, scores)

    # The shapes are checked on a stand-in for one member, which has no memory behind it.
    zeros = np.broadcast_to(np.float32(0), values.shape[1:])
    stand_in: Scores = zeros
    if isinstance(given, Multiclass):
        stand_in = Multiclass(zeros, axis - (axis > 0))
    elif isinstance(given, Binary):
        stand_in = Binary(zeros)
    try:
        one = read_inputs(
            y_true, *as_given(stand_in), sample_weight, eps, groups=groups, clustered=clustered
        )
    except InputError as error:
        raise error.within(f"For each of the {len(values)} {member}s: ") from None
    layout = Binary(values) if one.predictions.is_binary else Multiclass(values, axis)
    stacked = read_predictions(*as_given(layout), eps)
    axes, rows = len(stacked.sample_shape), (len(values), *one.predictions.sample_shape)
    if stacked.sample_shape != rows:
        stacked = stacked.map_rows(lambda x: x.reshape(rows + x.shape[axes:]))
    return one._replace(predictions=dataclasses.replace(stacked, axis=one.predictions.axis))


def member_of(stack: Inputs, index: int | jax.Array) -> Inputs:
    """The inputs of one member."""
    if isinstance(stack.predictions.values, np.ndarray) and isinstance(index, int):
        return stack._replace(predictions=_pick(stack.predictions, index))
    return stack._replace(predictions=compiled(_pick, stack.predictions, index))


def _pick(predictions: Predictions, index: int | jax.Array) -> Predictions:
    return predictions.map_rows(lambda x: x[index])


def pad_stack(stack: Inputs, args: Any) -> tuple[Inputs, Any]:
    """`padding.pad` for every member, if the stack is small enough for that to cost nothing."""
    predictions = stack.predictions
    if isinstance(predictions.values, np.ndarray):
        one, count = member_of(stack, 0), len(predictions.values)
        size = padding.padded_size(one.predictions)
        if size is not None and count * size * predictions.classes <= _MOST_ELEMENTS:
            padded, args = padding.pad(one, args)
            if padded is one:
                return stack, args

            def extend(x: np.ndarray) -> np.ndarray:
                rows = x.reshape(count, -1, *x.shape[len(predictions.sample_shape) :])
                return rows[:, np.minimum(np.arange(size), rows.shape[1] - 1)]

            return padded._replace(predictions=predictions.map_rows(extend)), args
    return stack, padding.trim(args, predictions.sample_shape[1:], padded=False)
