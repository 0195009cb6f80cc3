"""Weighted order statistics without a sort: the answer's bits are found a few at a time."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.sharding import varying_like
from jaxcal._src.passes.ranking import sum_by_bin

_MOST_WIDE_SETS = 256  # With more sets, 256 bins for each would outweigh the rows.


def highest_reaching(
    values: jax.Array, weights: jax.Array, sets: jax.Array, needed: jax.Array
) -> jax.Array:
    """For each set of rows, the highest t at which those with values ≥ t weigh `needed` or more.

    Args:
        values: `(n,)`, without NaN.
        weights: `(n,)`.
        sets: `(n,)` indices into `needed`.
        needed: A positive weight for each set.

    Returns:
        One of each set's values, or -inf if the whole set weighs too little.
    """
    width, count = 8 * values.dtype.itemsize, len(needed)
    bits = 8 if count <= _MOST_WIDE_SETS else 4
    word = jnp.uint64 if width == 64 else jnp.uint32
    sign = word(1 << (width - 1))
    raw = lax.bitcast_convert_type(values, word)
    keys = jnp.where(raw >= sign, ~raw, raw | sign)  # In the order of the values.

    def next_digit(at: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        prefix, above = state
        head = keys >> (width - bits * (at + 1)).astype(word)
        matches = head >> bits == (prefix[0] if count == 1 else prefix[sets])
        bins = (sets << bits) + (head & (2**bits - 1)).astype(jnp.int32)
        table = sum_by_bin(jnp.where(matches, weights, 0), bins, count << bits).reshape(count, -1)
        upward = above[:, None] + lax.cumsum(table, axis=1, reverse=True)
        # An empty bin is never the answer, even if sums round otherwise than in the last round.
        digits = jnp.arange(2**bits, dtype=jnp.int32)[None]
        lowest = jnp.min(jnp.where(table > 0, digits, 2**bits - 1), axis=1, keepdims=True)
        digit = jnp.max(jnp.where((upward >= needed[:, None]) & (table > 0), digits, lowest), 1)
        above += jnp.sum(jnp.where(digits > digit[:, None], table, 0), axis=1)
        return prefix << bits | digit.astype(word), above

    start = varying_like((jnp.zeros(count, word), jnp.zeros_like(needed)), needed[0])
    key, _ = lax.fori_loop(0, width // bits, next_digit, start)
    found = lax.bitcast_convert_type(jnp.where(key >= sign, key ^ sign, ~key), values.dtype)
    return jnp.where(sum_by_bin(weights, sets, count) >= needed, found, -jnp.inf)
