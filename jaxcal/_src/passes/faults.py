"""The rules for values, each as a mask of the rows that break it. `prepare` applies them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import Predictions, is_masked, widen
from jaxcal._src.inputs.reading import Inputs, WeightKind
from jaxcal._src.inputs.samples import MOST_WEIGHT, RowSummary, Samples
from jaxcal._src.passes import reductions, summary
from jaxcal._src.passes.reductions import MAX, SUM
from jaxcal._src.passes.summary import pick
from jaxcal._src.passes.tiles import Source

VALUE_SLACK = 1e-3
ROW_SLACK = 0.03

Faults = dict[tuple[str, Fault], jax.Array]
"""Maps an argument's name and a fault to the rows that have it. The first is reported."""


class Inspection(NamedTuple):
    """What checking the inputs found, with the by-products that kernels use again.

    Attributes:
        weights: As floats in the samples' shape.
        labels: int32 indices within range, or distributions, in every row.
        predictions: With two columns read as binary.
        summary: That of the predictions, if they are logits of more than two classes.
        faults: Those of weights, groups and labels, then those of the predictions.
        true_logit: The least logit of a true class.
    """

    weights: jax.Array
    labels: jax.Array
    predictions: Predictions
    summary: RowSummary | None
    faults: Faults
    true_logit: jax.Array


def prepare(inputs: Inputs, *, allow_empty: bool = False, is_stored: bool = False) -> Samples:
    """Checks the values of `inputs`, and puts them in the internal form."""
    found = inspect(inputs, is_stored=is_stored)
    predictions, faulty = found.predictions, any_of(found.faults)
    bad = faulty & (found.weights != 0)
    weights = jnp.where(faulty | (found.weights == 0), 0, found.weights)
    weights, is_sampling, is_ambiguous = _read_kind(weights, inputs.weight_kind)
    total = jnp.sum(jnp.where(bad, MOST_WEIGHT, weights))
    valid = (total < MOST_WEIGHT) & (allow_empty | (total > 0))
    floored = jnp.zeros((), bool)
    if not predictions.is_logits:
        impossible = (weights > 0) & (found.true_logit == -jnp.inf)
        predictions, floored = (
            dataclasses.replace(predictions, floored=impossible),
            impossible.any(),
        )
    return Samples(
        labels=found.labels,
        raw=predictions,
        summary=found.summary and summary.blank(found.summary, weights > 0, predictions.classes),
        weights=weights,
        valid=valid,
        floored=floored,
        groups=None if inputs.groups is None else jnp.maximum(inputs.groups, 0),
        weight_kind=inputs.weight_kind,
        is_sampling=is_sampling,
        is_ambiguous=is_ambiguous,
    )


def _read_kind(weights: jax.Array, kind: WeightKind) -> tuple[jax.Array, Any, Any]:
    """The weights in rows, whether they are sampling weights, and whether they might be."""
    if kind.is_counted or kind is WeightKind.SCALED:
        return weights, np.bool_(kind is WeightKind.SCALED), np.False_
    has_fractions = jnp.any(weights != jnp.round(weights))
    if kind is WeightKind.DRAWN:
        return weights, has_fractions, np.False_
    most = lax.stop_gradient(jnp.max(weights, initial=0))
    scaled = ratio(weights, most)
    scaled *= ratio(jnp.sum(scaled), jnp.sum(scaled**2))
    if kind is WeightKind.SAMPLING:
        return scaled, np.True_, np.False_
    return jnp.where(has_fractions, scaled, weights), has_fractions, ~has_fractions & (most > 1)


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
        return top, _logit_faults(top, jnp.isnan(total))
    p = values.astype(predictions.dtype)
    if predictions.is_binary:
        total, improper = p, (p < -VALUE_SLACK) | (p > 1 + VALUE_SLACK)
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
    if predictions.is_logits and predictions.classes > 2:
        rows = summary.summarize(Source.of(predictions), labels, is_stored=is_stored)
        true_logit = rows.true_logit
        # A row of -inf has a NaN excess too, and XLA's max of a row of NaN can be -inf.
        all_masked = (rows.top == -jnp.inf) & (true_logit == -jnp.inf)
        faults |= _logit_faults(rows.top, jnp.isnan(rows.excess) & ~all_masked)
    else:
        if predictions.head is not None:
            predictions = dataclasses.replace(predictions, values=predictions.logits(), head=None)
        faults |= inspect_predictions(predictions)[1]
        predictions = predictions.positive_class() if predictions.classes == 2 else predictions
        true_logit = _true_logit(*lax.stop_gradient((predictions, labels)))
    if predictions.is_logits and not inputs.allows_infinite:
        faults["logits", Fault.TRUE_CLASS_MASKED] = is_masked(true_logit)
    return Inspection(weights, labels, predictions, rows, faults, true_logit)


def _inspect_indices(inputs: Inputs) -> tuple[jax.Array, Faults]:
    given, predictions = inputs.labels, inputs.predictions
    faults: Faults = {}
    if jnp.issubdtype(given.dtype, jnp.floating):
        given = given.astype(jnp.promote_types(given.dtype, jnp.float32))
        if predictions.classes == 2:
            return _inspect_outcomes(given, predictions)
        given = lax.stop_gradient(given)
        faults["y_true", Fault.NOT_WHOLE] = jnp.floor(given) != given
    elif given.dtype.itemsize < 4:
        given = given.astype(jnp.int32)
    within = (given >= 0) & (given < predictions.classes)
    faults["y_true", Fault.OUT_OF_RANGE] = ~within
    return jnp.where(within, given, 0).astype(jnp.int32), faults


def _inspect_outcomes(given: jax.Array, predictions: Predictions) -> tuple[jax.Array, Faults]:
    within = (given >= 0) & (given <= 1)
    faults: Faults = {("y_true", Fault.NOT_WHOLE): jnp.isnan(given)}
    faults["y_true", Fault.OUT_OF_RANGE] = ~within
    if predictions.columns == 1:
        # Beside fractions, scores that are all 0 or 1 are labels in the wrong place.
        swapped = jnp.all((predictions.values == 0) | (predictions.values == 1))
        faults["y_true", Fault.SOFT_BINARY] = swapped & (given > 0) & (given < 1) & (given != 0.5)
    y = jnp.where(within, given, 0).astype(predictions.dtype)
    return jnp.stack([1 - y, y], axis=-1), faults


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


def _logit_faults(top: jax.Array, has_nan: jax.Array) -> Faults:
    return {
        ("logits", Fault.NAN): has_nan | (top == jnp.inf),
        ("logits", Fault.ALL_MASKED): is_masked(top),
    }


def _inspect_distribution(p: jax.Array) -> tuple[jax.Array, jax.Array]:
    total, lowest = reductions.reduce_last(lambda p: (p, -p), (SUM, MAX), p)
    return total, (lowest > VALUE_SLACK) | (jnp.abs(total - 1) > ROW_SLACK)


def _true_logit(predictions: Predictions, labels: jax.Array) -> jax.Array:
    """The least logit of a true class, for probabilities or binary logits."""
    is_soft = labels.ndim > len(predictions.sample_shape)
    if predictions.is_binary:
        s = predictions.exact_logits()
        y = labels[..., 1] if is_soft else labels
        return jnp.minimum(jnp.where(y > 0, s, jnp.inf), jnp.where(y < 1, -s, jnp.inf))
    if not is_soft:
        return predictions.map_rows(lambda x: pick(x, labels)).exact_logits()
    (negated,) = reductions.reduce_last(
        lambda z, y: (jnp.where(y > 0, -z, -jnp.inf),), (MAX,), predictions.exact_logits(), labels
    )
    return -negated
