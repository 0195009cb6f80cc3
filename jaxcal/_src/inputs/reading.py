"""The host side of the input layer: pairs labels, predictions, weights and groups by shape."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.scores import classes_last, read_predictions
from jaxcal._src.inputs.wrappers import (
    Counts,
    KnownWeights,
    SamplingWeights,
    Scores,
    WeightKind,
    Weights,
)


class Inputs(Record):
    """Arguments whose shapes and dtypes are right, and whose values are not yet checked.

    Attributes:
        labels: Class indices or binary outcomes in the samples' shape, or `(..., k)` soft labels.
        predictions: With at least one sample axis, and any binary `(n, 1)` made `(n,)`.
        weights: Broadcastable to the samples' shape, or None.
        groups: From `read_groups`, or None.
        weight_kind: How to read the weights.
        allows_infinite: Whether a true class may have a logit of -inf, as for a rank metric.
    """

    labels: jax.Array
    predictions: Predictions
    weights: jax.Array | None
    groups: jax.Array | None = None
    weight_kind: WeightKind = WeightKind.COUNTS
    allows_infinite: bool = static(default=False)

    def _replace(self, **changes: Any) -> "Inputs":
        return dataclasses.replace(self, **changes)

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
    clustered: bool = False,
    tiled: bool = False,
    allow_empty: bool = False,
) -> Inputs:
    """Converts the arguments that every function shares, and checks all but their values.

    If the call is `clustered`, `groups` defaults to the first of several sample axes. Only a
    stream's batch may `allow_empty`.
    """
    predictions = read_predictions(y_pred, logits, eps, tiled=tiled)
    given = arguments.narrowed(arguments.as_array(y_true, "y_true"))
    shape, rows, axis = predictions.shape, predictions.sample_shape, predictions.axis
    labels = (
        classes_last(given, axis) if axis is not None and given.ndim == len(shape) > 0 else given
    )
    if predictions.is_pair:
        paired = labels.shape in (rows, (*rows, 1), (*rows, 2))
    elif not predictions.is_binary:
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
    if isinstance(labels, np.ndarray) and labels.dtype.kind == "f" and labels.shape == rows:
        labels = _whole_as_integers(labels)
    weights = read_weights(sample_weight, rows, class_axis=axis, is_batch=allow_empty)
    codes = first_axis_groups(rows) if clustered and groups is None else read_groups(groups, rows)
    if not rows:
        labels, predictions = labels[None], predictions.map_rows(lambda x: x[None])
        codes = None if codes is None else codes[None]
    return Inputs(labels, predictions, weights, codes, kind_of(sample_weight, weights))


def kind_of(sample_weight: Weights, weights: jax.Array | None = None) -> WeightKind:
    """How to read a `sample_weight`, of which `read_weights` made `weights`."""
    if isinstance(sample_weight, KnownWeights):
        return sample_weight.kind
    if isinstance(sample_weight, SamplingWeights):
        return WeightKind.SAMPLING
    if sample_weight is None or (weights is not None and weights.dtype == bool):
        return WeightKind.COUNTS
    return WeightKind.REPEATS if isinstance(sample_weight, Counts) else WeightKind.BARE


def are_repeats(kind: WeightKind, groups: jax.Array | None) -> bool:
    """Whether folds and draws take a row of weight w as w rows."""
    return kind is WeightKind.REPEATS and groups is None


def read_weights(
    sample_weight: Weights,
    rows: tuple[int, ...],
    *,
    class_axis: int | None = None,
    is_batch: bool = False,
) -> jax.Array | None:
    """Converts weights or a mask, and checks that they broadcast to `rows`.

    They may keep an axis of length 1 for the classes, last or at `class_axis`. Those of a
    stream's batch keep their scale, which other batches share.
    """
    is_wrapped = isinstance(sample_weight, Counts | SamplingWeights | KnownWeights)
    given = sample_weight.w if is_wrapped else sample_weight  # type: ignore[union-attr]
    if given is None:
        return None
    weights = arguments.as_array(given, "sample_weight")
    if arguments.loses_precision(weights):
        weights = weights.astype(np.float64)
        if not is_batch:
            weights = _within_float32(weights, kind_of(sample_weight))
        weights = arguments.narrowed(weights)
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
    earlier = (rows[at : at + weights.ndim] for at in range(len(rows) - weights.ndim))
    if weights.size != 1 and weights.shape in earlier:
        raise InputError(
            f"sample_weight has shape {weights.shape}, which fits the samples' shape {rows} on "
            "more than one axis. Say which, as in sample_weight[:, None] or sample_weight[None].",
            argument="sample_weight",
            fault=Fault.SHAPE,
        )
    return weights


def _within_float32(weights: np.ndarray, kind: WeightKind) -> np.ndarray:
    """Rescales sampling weights that float32 could not hold, such as exp(log-weights)."""
    most = np.max(weights, initial=0)
    is_tiny = 0 < most < 1e-20 and kind in (WeightKind.SAMPLING, WeightKind.BARE)
    is_huge = 1e30 < most < np.inf and kind is WeightKind.SAMPLING
    return weights / most / 2 if is_tiny or is_huge else weights


def first_axis_groups(rows: tuple[int, ...]) -> Any:
    """Each row's index on the first of several axes longer than 1. None if there is only one."""
    long = [axis for axis, size in enumerate(rows) if size != 1]
    if len(long) < 2:
        return None
    if not arguments.is_fixed(rows):
        return jax.lax.broadcasted_iota(jnp.int32, rows, long[0])
    index = np.arange(rows[long[0]], dtype=np.int32)
    return np.broadcast_to(index.reshape(-1, *[1] * (len(rows) - long[0] - 1)), rows)


def read_groups(
    groups: Data, rows: tuple[int, ...], name: str = "groups", count: int | None = None
) -> Any:
    """Numbers identifiers from 0 in sorted order, as int32 in the shape `rows`; -1 if missing.

    They may have only the first axes of `rows`, as one document's name for all its tokens.
    With `count`, they are those numbers already, and one that is not below it is missing.
    """
    if groups is None:
        return None
    values = arguments.as_identifiers(groups, name)
    xp: Any = jnp if arguments.is_traced(values) else np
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


@np.errstate(invalid="ignore")
def _whole_as_integers(labels: np.ndarray) -> Any:
    """Spares float labels that are all whole the programs for soft ones."""
    whole = labels.astype(np.int32)
    return whole if np.array_equal(whole, labels) else labels


def _within(values: Any, count: int, xp: Any) -> Any:
    if values.dtype == object:
        values = arguments.as_array(values, "by")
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
