"""The host side of the input layer: pairs labels, predictions, weights and groups by shape."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.status import Caution, warn_of
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.scores import classes_last, lent_kind, read_predictions
from jaxcal._src.inputs.wrappers import SamplingWeights, Scores, WeightKind, Weights


class Inputs(NamedTuple):
    """Arguments whose shapes and dtypes are right, and whose values are not yet checked.

    Attributes:
        labels: Class indices in the samples' shape, or `(..., k)` soft labels.
        predictions: With at least one sample axis, and any binary `(n, 1)` made `(n,)`.
        weights: Broadcastable to the samples' shape, or None.
        groups: From `read_groups`, or None.
        weight_kind: How to read the weights.
    """

    labels: jax.Array
    predictions: Predictions
    weights: jax.Array | None
    groups: jax.Array | None = None
    weight_kind: WeightKind = WeightKind.COUNTS

    @property
    def is_soft(self) -> bool:
        return self.labels.ndim > len(self.predictions.sample_shape)


def read_inputs(
    y_true: Data,
    y_pred: Scores,
    logits: Scores,
    sample_weight: Weights,
    eps: float = EPS,
    *,
    groups: Data = None,
    tiled: bool = False,
    allow_empty: bool = False,
) -> Inputs:
    """Converts the arguments that every function shares, and checks all but their values."""
    predictions = read_predictions(y_pred, logits, eps, tiled=tiled)
    given = arguments.narrowed(arguments.as_array(y_true, "y_true"))
    shape, rows, axis = predictions.shape, predictions.sample_shape, predictions.axis
    labels = (
        classes_last(given, axis) if axis is not None and given.ndim == len(shape) > 0 else given
    )
    if not predictions.is_binary:
        paired = labels.shape in (rows, (*rows, 1), shape)
    else:
        if shape[-1:] == (1,) and len(shape) > 1 and (axis is None or labels.ndim < len(shape)):
            rows = shape[:-1]
        paired = labels.shape in (rows, (*rows, 1)) and (axis is not None or len(rows) == 1)
    if not paired:
        raise _mismatch(given, predictions)
    if 0 in (shape[len(rows) :] if allow_empty else shape):
        message = f"{predictions.name} is empty: it has shape {shape}."
        raise InputError(message, argument=predictions.name, fault=Fault.EMPTY)
    if labels.shape == (*rows, 1):
        labels = labels.reshape(rows)
    if predictions.sample_shape != rows:
        predictions = predictions.map_rows(lambda x: x.reshape(rows))
    weights = read_weights(sample_weight, rows, class_axis=axis)
    codes = read_groups(groups, rows)
    if not rows:
        labels, predictions = labels[None], predictions.map_rows(lambda x: x[None])
        codes = None if codes is None else codes[None]
    return Inputs(labels, predictions, weights, codes, kind_of(sample_weight))


def kind_of(sample_weight: Weights) -> WeightKind:
    """How a `sample_weight` asks to be read."""
    if isinstance(sample_weight, SamplingWeights):
        return WeightKind.SAMPLING
    return lent_kind(sample_weight)


def read_weights(
    sample_weight: Weights, rows: tuple[int, ...], *, class_axis: int | None = None
) -> jax.Array | None:
    """Converts weights or a mask, and checks that they broadcast to `rows`.

    They may keep an axis of length 1 for the classes, last or at `class_axis`.
    """
    given = sample_weight.w if isinstance(sample_weight, SamplingWeights) else sample_weight
    if given is None:
        return None
    weights = arguments.as_array(given, "sample_weight")
    if arguments.loses_precision(weights):
        weights = arguments.narrowed(weights.astype(np.float64))
    if class_axis is not None and weights.ndim == len(rows) + 1:
        weights = classes_last(weights, class_axis)
    if weights.shape == (*rows, 1):
        return weights.reshape(rows)
    sizes = zip(weights.shape[::-1], rows[::-1], strict=False)
    if weights.ndim > len(rows) or any(size not in (1, wanted) for size, wanted in sizes):
        raise InputError(
            f"sample_weight has shape {weights.shape}, which does not broadcast to the samples' "
            f"shape {rows}.",
            argument="sample_weight",
            fault=Fault.SHAPE,
        )
    if weights.ndim < len(rows) and weights.shape == rows[: weights.ndim] and weights.size != 1:
        warn_of(Caution.AMBIGUOUS_WEIGHTS)
    return weights


def read_groups(
    groups: Data, rows: tuple[int, ...], name: str = "groups", count: int | None = None
) -> Any:
    """Numbers identifiers from 0 in sorted order, as int32 in the shape `rows`; -1 if missing.

    They may have only the first axes of `rows`, as one document's name for all its tokens.
    With `count`, they are those numbers already, and one that is not below it is missing.
    """
    if groups is None:
        return None
    xp: Any = jnp if arguments.is_traced(groups) else np
    values = xp.asarray(groups)
    shape = values.shape[: len(rows)]
    if math.prod(shape) != values.size or any(
        size != wanted and (size != 1 or axis == 0)
        for axis, (size, wanted) in enumerate(zip(shape or (0,), rows, strict=False))
    ):
        message = f"{name} has shape {values.shape}, but the samples have shape {rows}."
        raise InputError(message, argument=name, fault=Fault.SHAPE)
    flat = values.ravel()
    codes = (_numbered(flat, name) if count is None else _within(flat, count, xp)).astype(np.int32)
    return xp.broadcast_to(codes.reshape(shape + (1,) * (len(rows) - len(shape))), rows)


def _within(values: Any, count: int, xp: Any) -> Any:
    if values.dtype.kind not in "biuf":
        raise arguments.bad_option("count", "is for integers. Leave it out for other identifiers.")
    values = values.astype(float)
    return xp.where((values >= 0) & (values < count) & (xp.floor(values) == values), values, -1)


def _numbered(values: Any, name: str) -> Any:
    if isinstance(values, jax.Array):
        # This is jnp.unique's inverse, for a length that may be symbolic.
        rising, order = jax.lax.sort_key_val(values, jax.lax.iota(jnp.int32, values.size))
        steps = (rising != jnp.roll(rising, 1)).astype(jnp.int32).at[0].set(0)
        ranks = jnp.zeros_like(order).at[order].set(jnp.cumsum(steps, dtype=jnp.int32))
        return jnp.where(values == values, ranks, -1)
    if values.dtype == object:
        present = np.array([not arguments.is_missing(x) and x == x for x in values], bool)
    else:
        present = values == values
    codes = np.full(len(values), -1)
    try:
        codes[present] = np.unique(values[present], return_inverse=True)[1]
    except TypeError:
        message = f"{name} mixes types, such as numbers and text."
        raise InputError(message, argument=name, fault=Fault.UNSUPPORTED) from None
    return codes


def _mismatch(labels: jax.Array, predictions: Predictions) -> InputError:
    shape = predictions.shape
    if predictions.axis is None:
        rule = (
            "Binary predictions (n,) or (n, 1) take labels (n,) or (n, 1); predictions (..., k) "
            "take class indices (...) or soft labels (..., k). For other layouts, wrap the "
            "predictions in jaxcal.Binary or jaxcal.Multiclass."
        )
        if labels.ndim > len(shape):
            rule += " Labels come first: are the arguments swapped?"
    elif predictions.is_binary:
        rule = "Binary takes labels of its own shape."
    else:
        rule = f"With those classes last, class indices must have shape {shape[:-1]}."
    message = f"y_true has shape {labels.shape} and {predictions.name} has shape {shape}. {rule}"
    return InputError(message, argument="y_true", fault=Fault.SHAPE)
