"""Applies a calibrator to a caller's predictions, under the failure rules."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxcal._src.base.compilation import bounded_jit
from jaxcal._src.base.numerics import below
from jaxcal._src.base.sharding import compiled, fetch, with_auto_axes
from jaxcal._src.base.status import Caution, warn_of
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.predictions import SMALLEST_EPS, Predictions
from jaxcal._src.passes import diagnosis, faults

if TYPE_CHECKING:
    from jaxcal._src.calibrators.base import Calibrator

_MASKED = -1e29  # Maps keep a masked class finite, below this, for the sake of gradients.
_INVALID, _FLOORED = 1, 2
_MATERIAL_CHANGE = 5e-3  # The probability that the floor may move within one row.
_MATERIAL_TIES = 0.25  # The share of the rows that it may tie.


def apply(calibrator: "Calibrator", predictions: Predictions, *, log: bool) -> jax.Array:
    """The calibrated probabilities, or their logarithms, in the caller's layout."""
    rows, given = predictions.sample_shape, _padded(predictions)
    result, flags = _apply(calibrator, given, log)
    if not isinstance(result, jax.core.Tracer) and (found := fetch(flags)):
        if found == _INVALID:
            is_column = predictions.is_binary and predictions.axis is None
            error = diagnosis.describe(compiled(_locate, given), rows[:1] if is_column else rows)
            assert error is not None
            raise error
        if fetch(compiled(_floor_shows, calibrator, given, result, math.prod(rows), log=log)):
            warn_of(caution_of(calibrator))
    if given is not predictions:
        result = padding.trim_rows(result, rows)
    return result if predictions.axis in (None, -1) else jnp.moveaxis(result, -1, predictions.axis)


def floored_at(predictions: Predictions, eps: float) -> Predictions:
    """The same predictions with another floor."""
    return dataclasses.replace(predictions, eps=eps)


def caution_of(calibrator: "Calibrator") -> Caution:
    """What this calibrator's `eps` is called: binary curves clip both ends."""
    return Caution.CLIP if calibrator.binary_only else Caution.FLOOR


def _is_floored(predictions: Predictions) -> jax.Array:
    """Whether some class has a probability below `eps`."""
    if predictions.is_logits:
        return jnp.array(False)
    least = predictions.values.astype(predictions.dtype)
    least = jnp.minimum(least, predictions.complement()) if predictions.is_binary else least
    return jnp.min(least) < predictions.eps


def floor_moves(calibrator: "Calibrator", predictions: Predictions, q: jax.Array) -> jax.Array:
    """Whether a row of `q`, the calibrated `predictions`, is another under the lowest floor."""
    free = calibrator._calibrate(floored_at(predictions, SMALLEST_EPS))
    change = jnp.abs(q - free.probabilities())
    return jnp.max(change if free.is_binary else jnp.sum(change, axis=-1) / 2) > _MATERIAL_CHANGE


def _padded(predictions: Predictions) -> Predictions:
    """Host arrays in one of a few sizes.

    On a few rows, padding and trimming cost more than the map. So every power of two is such a
    size, which spares a server's usual batches.
    """
    size, rows = padding.padded_size(predictions), predictions.sample_shape
    if size is None:
        return predictions
    size = min(size, 1 << (math.prod(rows) - 1).bit_length())
    if size in (1, *rows):
        return predictions
    flat = dataclasses.replace(predictions, axis=None)
    return jax.tree.map(lambda x: padding.pad_rows(x, len(rows), size), flat)


@functools.partial(bounded_jit, static_argnums=(2,))
def _apply(
    calibrator: "Calibrator", predictions: Predictions, log: bool
) -> tuple[jax.Array, jax.Array]:
    """The result, and whether a row is `_INVALID` or else one is `_FLOORED`."""

    def bad_rows(predictions: Predictions) -> jax.Array:
        return faults.any_of(faults.inspect_predictions(predictions)[1])

    def calibrate(calibrator: "Calibrator", predictions: Predictions) -> jax.Array:
        bad = bad_rows(predictions)
        mapped = calibrator._calibrate(predictions.keep(~bad))
        values = _log_probabilities(mapped) if log else mapped.probabilities()
        return jnp.where(bad if predictions.is_binary else bad[..., None], jnp.nan, values)

    def flag(predictions: Predictions) -> jax.Array:
        floored = _FLOORED * _is_floored(predictions)
        return jnp.where(jnp.any(bad_rows(predictions)), _INVALID, floored)

    if predictions.values.size == 0:
        return jnp.zeros(predictions.values.shape, predictions.dtype), jnp.int32(0)
    return (
        with_auto_axes(calibrate, calibrator, predictions, like=predictions.values),
        with_auto_axes(flag, predictions),
    )


def _log_probabilities(predictions: Predictions) -> jax.Array:
    if not predictions.is_logits:
        return jnp.log(predictions.probabilities())
    z = predictions.logits()
    if predictions.is_binary:
        log_q = jax.nn.log_sigmoid(z)
    else:
        # The top class's own 1 stays out of the sum, which so keeps a logarithm near 0 exact.
        d = below(z, jax.lax.stop_gradient(jnp.max(z, axis=-1, keepdims=True)))
        is_top = jax.nn.one_hot(jnp.argmax(z, axis=-1), z.shape[-1], dtype=bool)
        terms = jnp.where(is_top, jnp.expm1(d), jnp.exp(d))
        log_q = d - jnp.log1p(jnp.sum(terms, axis=-1, keepdims=True))
    return jnp.where(log_q < _MASKED, -jnp.inf, log_q)


def _locate(predictions: Predictions) -> diagnosis.FirstRows:
    return diagnosis.first_rows(faults.inspect_predictions(predictions)[1])


def _floor_shows(
    calibrator: "Calibrator", predictions: Predictions, result: jax.Array, count: int, *, log: bool
) -> jax.Array:
    """Whether `eps` moves a row of `result` materially, or ties many of the first `count` rows."""
    moves = floor_moves(calibrator, predictions, jnp.exp(result) if log else result)
    if predictions.classes != 2:
        return moves

    def log_odds(predictions: Predictions) -> jax.Array:
        return floored_at(predictions, SMALLEST_EPS).positive_class().logits().ravel()

    free = calibrator._calibrate(floored_at(predictions, SMALLEST_EPS))
    held = jnp.abs(log_odds(calibrator._calibrate(predictions)) - log_odds(free)) > 1e-3
    held &= jnp.arange(held.size) < count
    s = log_odds(predictions) if predictions.log_odds is None else predictions.log_odds.ravel()
    ends = held[None] & jnp.stack([s < 0, s > 0])
    # Scores that were equal already, as a forest's zeros are, lose nothing.
    lowest = jnp.min(jnp.where(ends, s[None], jnp.inf), axis=1)
    highest = jnp.max(jnp.where(ends, s[None], -jnp.inf), axis=1)
    tied = ends & (lowest < highest)[:, None]
    return moves | (jnp.sum(tied) > _MATERIAL_TIES * count)
