"""Sorting binary forecasts, and accurate sums by bin."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_CHUNK = 256


class Ranked(NamedTuple):
    """Rows in rising order of score, with those of weight zero last, at +inf.

    Attributes:
        scores: Sorted.
        residuals: The part of each score that rounding took, or None.
        outcomes: The share of class 1.
        weights: As given.
        is_last: Whether a row ends its group of equal scores.
    """

    scores: jax.Array
    residuals: jax.Array | None
    outcomes: jax.Array
    weights: jax.Array
    is_last: jax.Array


def rank(
    scores: jax.Array, residuals: jax.Array | None, outcomes: jax.Array, weights: jax.Array
) -> Ranked:
    """Sorts vectors by `scores + residuals`."""
    scores = jnp.where(weights > 0, scores, jnp.inf)
    keys = [_ordinal(key) for key in (scores, residuals) if key is not None]
    index = lax.iota(jnp.int32, len(scores))
    *keys, order = lax.sort([*keys, index], num_keys=len(keys), is_stable=False)
    changes = jnp.any(jnp.stack([key[1:] != key[:-1] for key in keys]), axis=0)
    residuals = None if residuals is None else residuals[order]
    return Ranked(
        scores[order], residuals, outcomes[order], weights[order], jnp.append(changes, True)
    )


def sum_by_bin(values: jax.Array, index: jax.Array, bins: int) -> jax.Array:
    """Sums a vector by bin, in short runs: a plain scatter loses percents over a million terms."""
    chunk = max(_CHUNK, bins)
    runs = max(-(-len(values) // chunk), 1)
    slot = lax.iota(jnp.int32, len(values)) // chunk * bins + index
    partial = jnp.zeros(runs * bins, values.dtype).at[slot].add(values, mode="promise_in_bounds")
    return jnp.sum(partial.reshape(runs, bins), axis=0)


def _ordinal(x: jax.Array) -> jax.Array:
    """Integers in the order of the floats `x`. XLA sorts them about twice as fast."""
    kind = jnp.int64 if x.dtype == jnp.float64 else jnp.int32
    magnitude = lax.bitcast_convert_type(jnp.abs(lax.stop_gradient(x)), kind)
    return jnp.where(x < 0, -magnitude, jnp.where(x == 0, 0, magnitude))
