"""Sorting binary forecasts, the least few of many values, and accurate sums by bin."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.passes import reductions

_CHUNK = 256
_GROUP, _GROUPED_FROM = 8, 2**15


class Ranked(NamedTuple):
    """Rows in rising order of score, with those of weight zero last, at +inf.

    Attributes:
        scores: Sorted.
        residuals: What orders rows of equal score, such as the part that rounding took, or None.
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
    """Sorts vectors by `scores`, then by `residuals`. Rows that tie on both keep their order."""
    scores = jnp.where(weights > 0, scores, jnp.inf)
    keys = [_ordinal(key) for key in (scores, residuals) if key is not None]
    if keys[0].dtype == jnp.int32 and isinstance(scores.size, int):
        order = lax.platform_dependent(*keys, cpu=_order_packed, default=_order)
    else:
        order = _order(*keys)

    def arranged(x: jax.Array) -> jax.Array:
        return x.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)

    scores, residuals, outcomes, weights = jax.tree.map(
        arranged, (scores, residuals, outcomes, weights)
    )
    is_last = lax.iota(jnp.int32, scores.size) == scores.size - 1
    for key in jax.tree.leaves((scores, residuals)):
        is_last |= _ordinal(key) != _ordinal(jnp.roll(key, -1))
    return Ranked(scores, residuals, outcomes, weights, is_last)


def smallest(values: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The least of a vector in rising order, and their indices. Any that are missing are +inf."""
    if not (is_fixed(values.shape) and len(values) >= _GROUPED_FROM and reductions.tuned_for_cpu()):
        negated, index = lax.top_k(-jnp.pad(values, (0, count), constant_values=jnp.inf), count)
        return -negated, index
    # They all lie in the groups whose minima are least, or in the remainder.
    groups = len(values) // _GROUP
    starts = range(0, groups * _GROUP, groups)
    minima = functools.reduce(jnp.minimum, (values[at : at + groups] for at in starts))
    members = jnp.add.outer(lax.top_k(-minima, count)[1], jnp.array(starts, jnp.int32))
    index = jnp.append(members, jnp.arange(groups * _GROUP, len(values), dtype=jnp.int32))
    negated, best = lax.top_k(-values[index], count)
    return -negated, index[best]


def sum_by_bin(values: jax.Array, index: jax.Array, bins: int) -> jax.Array:
    """Sums a vector by bin, in short runs: a plain scatter loses percents over a million terms."""
    chunk = max(_CHUNK, bins)
    runs = values.size // chunk + 1
    slot = lax.iota(jnp.int32, values.size) // chunk * bins + index
    partial = jnp.zeros(runs * bins, values.dtype).at[slot].add(values, mode="promise_in_bounds")
    return jnp.sum(partial.reshape(runs, bins), axis=0)


def _order(*keys: jax.Array) -> jax.Array:
    index = jnp.zeros_like(keys[0], jnp.int32) + lax.iota(jnp.int32, keys[0].size)
    return lax.sort([*keys, index], num_keys=len(keys))[-1]


def _order_packed(*keys: jax.Array) -> jax.Array:
    """`_order` for a CPU, which sorts one array several times as fast as it sorts two together."""
    index, order = lax.iota(jnp.int32, keys[0].size), None
    for key in reversed(keys):
        halves = jnp.stack([index, key if order is None else key[order]], axis=-1)
        with jax.enable_x64():
            words = lax.sort(lax.bitcast_convert_type(halves, jnp.int64), is_stable=False)
            moves = lax.bitcast_convert_type(words, jnp.int32)
        order = moves[:, 0] if order is None else order[moves[:, 0]]
    return jnp.asarray(order)


def _ordinal(x: jax.Array) -> jax.Array:
    """Integers in the order of the floats `x`. XLA sorts them about twice as fast."""
    kind = jnp.int64 if x.dtype == jnp.float64 else jnp.int32
    magnitude = lax.bitcast_convert_type(jnp.abs(lax.stop_gradient(x)), kind)
    return jnp.where(x < 0, -magnitude, jnp.where(x == 0, 0, magnitude))
