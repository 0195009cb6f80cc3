"""The rules for values, each as a mask of the rows that break it. `prepare` applies them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import EPS, Predictions, widen
from jaxcal._src.inputs.reading import Inputs, WeightKind
from jaxcal._src.inputs.samples import MOST_WEIGHT, RowSummary, Samples
from jaxcal._src.passes import reductions, summary
from jaxcal._src.passes.reductions import MAX, SUM
from jaxcal._src.passes.summary import pick
from jaxcal._src.passes.tiles import Source

_VALUE_SLACK = 1e-3
_ROW_SLACK = 0.03

Faults = dict[tuple[str, Fault], jax.Array]
"""Maps an argument's name and a fault to the rows that have it. The first is reported."""


class Inspection(NamedTuple):
    """What checking the inputs found, with the by-products that kernels use again.

    Attributes:
        weights: As floats in the samples' shape.
        labels: int32 indices within range, or distributions, in every row.
        summary: That of the predictions, if they are `(..., k)` logits.
        faults: Those of weights, groups and labels, then those of the predictions.
        true_value: The least prediction for a true class: logit or probability, as given.
    """

    weights: jax.Array
    labels: jax.Array
    summary: RowSummary | None
    faults: Faults
    true_value: jax.Array


def prepare(inputs: Inputs, *, allow_empty: bool = False, is_stored: bool = False) -> Samples:
    """Checks the values of `inputs`, and puts them in the internal form."""
    found, predictions = inspect(inputs, is_stored=is_stored), inputs.predictions
    faulty = any_of(found.faults)
    bad = faulty & (found.weights != 0)
    weights = jnp.where(faulty | (found.weights == 0), 0, found.weights)
    if inputs.weight_kind is WeightKind.SAMPLING:
        weights = ratio(weights, lax.stop_gradient(jnp.max(weights)))
        weights *= ratio(jnp.sum(weights), jnp.sum(weights**2))
    total = jnp.sum(jnp.where(bad, MOST_WEIGHT, weights))
    valid = (total < MOST_WEIGHT) & (allow_empty | (total > 0))
    floored = jnp.zeros((), bool)
    if not predictions.is_logits:
        floored = jnp.any((weights > 0) & (found.true_value < min(predictions.eps, EPS)))
    rows = found.summary and summary.blank(found.summary, weights > 0, predictions.classes)
    groups = None if inputs.groups is None else jnp.maximum(inputs.groups, 0)
    return Samples(
        found.labels, predictions, rows, weights, valid, floored, groups, inputs.weight_kind
    )


def any_of(masks: Faults) -> jax.Array:
    """The rows with at least one fault."""
    return functools.reduce(jnp.logical_or, masks.values())


def weight_faults(weights: jax.Array) -> Faults:
    """Weights must be finite and not negative."""
    return {("sample_weight", Fault.BAD_WEIGHT): ~(jnp.isfinite(weights) & (weights >= 0))}


def inspect_predictions(predictions: Predictions) -> tuple[jax.Array, Faults]:
    """Returns each row's largest logit or its total, and the rows that are not predictions."""
    values = lax.stop_gradient(predictions.values)
    if predictions.is_logits:
        if predictions.is_binary:
            return widen(values), {("logits", Fault.NAN): jnp.isnan(values)}
        # XLA's max can drop a NaN; a sum cannot.
        top, total = reductions.reduce_last(lambda z: (widen(z),) * 2, (MAX, SUM), values)
        return top, _logit_faults(top, total)
    p = values.astype(predictions.dtype)
    if predictions.is_binary:
        total, improper = p, (p < -_VALUE_SLACK) | (p > 1 + _VALUE_SLACK)
    else:
        total, improper = _inspect_distribution(p)
    return total, {
        ("y_pred", Fault.NAN): jnp.isnan(total),
        ("y_pred", Fault.NOT_PROBABILITY): improper,
    }


def inspect(inputs: Inputs, *, is_stored: bool = False) -> Inspection:
    """Checks every row, whatever its weight."""
    predictions = inputs.predictions
    weights = jnp.asarray(1 if inputs.weights is None else inputs.weights, predictions.dtype)
    weights = jnp.broadcast_to(weights, predictions.sample_shape)
    faults = weight_faults(weights)
    if inputs.groups is not None:
        faults["groups", Fault.MISSING_GROUP] = inputs.groups < 0
    labels, label_faults = (_inspect_soft_labels if inputs.is_soft else _inspect_indices)(inputs)
    faults |= label_faults
    rows = None
    if predictions.is_logits and not predictions.is_binary:
        rows = summary.summarize(Source.of(predictions), labels, is_stored=is_stored)
        faults, true_value = faults | _logit_faults(rows.top, rows.excess), rows.true_logit
    else:
        faults |= inspect_predictions(predictions)[1]
        true_value = _true_value(*lax.stop_gradient((predictions, labels)), inputs.is_soft)
    if predictions.is_logits:
        faults["logits", Fault.TRUE_CLASS_MASKED] = _is_masked(true_value)
    return Inspection(weights, labels, rows, faults, true_value)


def _inspect_indices(inputs: Inputs) -> tuple[jax.Array, Faults]:
    given, predictions = inputs.labels, inputs.predictions
    faults: Faults = {}
    if jnp.issubdtype(given.dtype, jnp.floating):
        given = lax.stop_gradient(given).astype(jnp.promote_types(given.dtype, jnp.float32))
        if predictions.is_binary:
            # Scores that are all 0 or 1 are more likely labels in the wrong place.
            swapped = jnp.all((predictions.values == 0) | (predictions.values == 1))
            faults["y_true", Fault.SOFT_BINARY] = (given > 0) & (given < 1) & ~swapped
        faults["y_true", Fault.NOT_WHOLE] = jnp.floor(given) != given
    elif given.dtype.itemsize < 4:
        given = given.astype(jnp.int32)
    within = (given >= 0) & (given < predictions.classes)
    faults["y_true", Fault.OUT_OF_RANGE] = ~within
    return jnp.where(within, given, 0).astype(jnp.int32), faults


def _inspect_soft_labels(inputs: Inputs) -> tuple[jax.Array, Faults]:
    labels = inputs.labels.astype(inputs.predictions.dtype)
    total, improper = _inspect_distribution(lax.stop_gradient(labels))
    improper |= jnp.isnan(total)
    faults: Faults = {
        ("y_true", Fault.MULTI_HOT): improper & jnp.all((labels == 0) | (labels == 1), axis=-1),
        ("y_true", Fault.NOT_DISTRIBUTION): improper,
    }
    labels = jnp.where(improper[..., None], 1, jnp.where(labels < 0, 0, labels))
    return labels / jnp.sum(labels, axis=-1, keepdims=True), faults


def _logit_faults(top: jax.Array, total: jax.Array) -> Faults:
    return {
        ("logits", Fault.NAN): (jnp.isnan(total) & (top != -jnp.inf)) | (top == jnp.inf),
        ("logits", Fault.ALL_MASKED): _is_masked(top),
    }


def _is_masked(logit: jax.Array) -> jax.Array:
    return logit <= float(jnp.finfo(jnp.bfloat16).min)


def _inspect_distribution(p: jax.Array) -> tuple[jax.Array, jax.Array]:
    total, lowest = reductions.reduce_last(lambda p: (p, -p), (SUM, MAX), p)
    return total, (lowest > _VALUE_SLACK) | (jnp.abs(total - 1) > _ROW_SLACK)


def _true_value(predictions: Predictions, labels: jax.Array, is_soft: bool) -> jax.Array:
    """For probabilities, or binary logits."""
    values = predictions.logits() if predictions.is_logits else predictions.values
    values = values.astype(predictions.dtype)
    if is_soft:
        (negated,) = reductions.reduce_last(
            lambda p, y: (jnp.where(y > 0, -p, -jnp.inf),), (MAX,), values, labels
        )
        return -negated
    if not predictions.is_binary:
        return pick(values, labels)
    other = -values if predictions.is_logits else predictions.complement()
    return jnp.where(labels == 1, values, other)
