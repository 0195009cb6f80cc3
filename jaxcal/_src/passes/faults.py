"""The rules for values, each as a mask of the rows that break it and a message."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.inputs.predictions import EPS, Predictions, widen
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import MOST_WEIGHT, Samples
from jaxcal._src.passes import reductions
from jaxcal._src.passes.reductions import MAX, SUM

_VALUE_SLACK = 1e-3
_ROW_SLACK = 0.03
MASK_IT = "To skip such rows, give them sample_weight 0."

Faults = dict[str, jax.Array]
"""Maps a message, with a `{row}` to fill in, to the rows that it is true of."""


class Inspection(NamedTuple):
    """What checking the inputs found, with the by-products that kernels use again.

    Attributes:
        weights: As floats in the samples' shape.
        labels: int32 indices within range, or soft labels as floats.
        top: Each row's largest prediction, if they are `(..., k)` logits.
        label_faults: Faults in labels and weights.
        prediction_faults: Faults in the predictions.
        true_value: The least prediction for a true class: logit or probability, as given.
    """

    weights: jax.Array
    labels: jax.Array
    top: jax.Array
    label_faults: Faults
    prediction_faults: Faults
    true_value: jax.Array


def any_of(masks: Faults) -> jax.Array:
    """The rows with at least one fault."""
    return functools.reduce(jnp.logical_or, masks.values())


def pick(values: jax.Array, labels: jax.Array) -> jax.Array:
    """Each row's entry at its label, which must be in range."""
    return jnp.take_along_axis(values, labels[..., None], -1, mode="promise_in_bounds")[..., 0]


def weight_faults(weights: jax.Array) -> Faults:
    """Weights must be finite and not negative."""
    message = "sample_weight is negative, infinite or NaN in row {row}. Use 0 to skip a row."
    return {message: ~(jnp.isfinite(weights) & (weights >= 0))}


def inspect_predictions(predictions: Predictions) -> tuple[jax.Array, Faults]:
    """Returns each row's largest value, and the rows that are not probabilities or logits."""
    values = jax.lax.stop_gradient(predictions.values)
    if predictions.is_logits:
        if predictions.is_binary:
            return widen(values), {f"logits is NaN in row {{row}}. {MASK_IT}": jnp.isnan(values)}
        # XLA's max can drop a NaN; a sum cannot.
        top, total = reductions.reduce_last(lambda z: (widen(z),) * 2, (MAX, SUM), values)
        undefined = jnp.isnan(total) | (top == jnp.inf)
        return top, {
            f"logits holds NaN or +inf in row {{row}}. {MASK_IT}": undefined,
            f"logits masks every class in row {{row}}. {MASK_IT}": _is_masked(top),
        }
    p = values.astype(predictions.dtype)
    if predictions.is_binary:
        total, improper = p, (p < -_VALUE_SLACK) | (p > 1 + _VALUE_SLACK)
    else:
        total, improper = _inspect_distribution(p)
    return total, {
        f"y_pred holds NaN in row {{row}}. {MASK_IT}": jnp.isnan(total),
        "y_pred is not a probability in row {row}: values must lie in [0, 1] and rows sum to 1. "
        "If these are logits, pass them as logits=.": improper,
    }


def inspect(inputs: Inputs) -> Inspection:
    """Checks every row, whatever its weight."""
    predictions = inputs.predictions
    rows, dtype, classes = predictions.sample_shape, predictions.dtype, predictions.classes
    weights = jnp.asarray(1 if inputs.weights is None else inputs.weights, dtype)
    weights = jnp.broadcast_to(weights, rows)
    top, prediction_faults = inspect_predictions(predictions)
    label_faults = weight_faults(weights)
    if inputs.is_soft:
        labels = inputs.labels.astype(dtype)
        total, improper = _inspect_distribution(jax.lax.stop_gradient(labels))
        label_faults[
            "y_true is not a distribution in row {row}: soft labels must be non-negative and sum "
            "to 1. Labels come first: are the arguments swapped?"
        ] = improper | jnp.isnan(total)
    else:
        given = inputs.labels.astype(jnp.float32 if classes < 2**24 else jnp.int32)
        if inputs.labels.dtype == jnp.float64:
            given = inputs.labels
        whole, within = jnp.floor(given) == given, (given >= 0) & (given < classes)
        label_faults[
            "y_true is NaN or not a whole number in row {row}. Labels come first: are the "
            "arguments swapped?"
        ] = ~whole
        label_faults[
            f"y_true is out of range in row {{row}}: labels must be from 0 to {classes - 1}. "
            f"{MASK_IT}"
        ] = ~within
        labels = jnp.where(within, given, 0).astype(jnp.int32)
    true_value = _true_value(jax.lax.stop_gradient(predictions), labels, inputs.is_soft)
    if predictions.is_logits:
        prediction_faults[
            "logits is -inf (masked) on the true class in row {row}, so the loss is infinite. "
            + MASK_IT
        ] = _is_masked(true_value)
    return Inspection(weights, labels, top, label_faults, prediction_faults, true_value)


def _is_masked(logit: jax.Array) -> jax.Array:
    return logit <= float(jnp.finfo(jnp.bfloat16).min)


def _inspect_distribution(p: jax.Array) -> tuple[jax.Array, jax.Array]:
    total, lowest = reductions.reduce_last(lambda p: (p, -p), (SUM, MAX), p)
    return total, (lowest > _VALUE_SLACK) | (jnp.abs(total - 1) > _ROW_SLACK)


def _true_value(predictions: Predictions, labels: jax.Array, is_soft: bool) -> jax.Array:
    values = predictions.values
    cast = widen if predictions.is_logits else lambda p: p.astype(predictions.dtype)
    if is_soft:
        (negated,) = reductions.reduce_last(
            lambda x, y: (jnp.where(y > 0, -cast(x), -jnp.inf),), (MAX,), values, labels
        )
        return -negated
    if not predictions.is_binary:
        return cast(pick(values, labels))
    other = -cast(values) if predictions.is_logits else predictions.complement()
    return jnp.where(labels == 1, cast(values), other)


def prepare(inputs: Inputs, *, allow_empty: bool = False) -> Samples:
    """Checks the values of `inputs`, and puts them in the internal form."""
    found = inspect(inputs)
    bad = any_of(found.label_faults | found.prediction_faults) & (found.weights != 0)
    weights = jnp.where(bad | (found.weights == 0), 0, found.weights)
    live, total = weights > 0, jnp.sum(weights)
    valid = ~jnp.any(bad) & (total < MOST_WEIGHT) & (allow_empty | (total > 0))
    labels = found.labels
    if inputs.is_soft:
        labels = jnp.where(live[..., None], labels, 1)
        labels = jnp.where(labels < 0, 0, labels)
        labels = labels / jnp.sum(labels, axis=-1, keepdims=True)
    floored = jnp.zeros((), bool)
    if not inputs.predictions.is_logits:
        floored = jnp.any(live & (found.true_value < min(inputs.predictions.eps, EPS)))
    return Samples(labels, inputs.predictions, found.top, weights, valid, floored)
