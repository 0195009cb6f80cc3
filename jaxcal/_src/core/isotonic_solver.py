"""Isotonic regression in parallel rounds, with no loop over rows.

The fit is the slope of the lower convex hull of the cumulative sums. Each round splits every
block at the lowest point of its centred cumulative sum, which is a vertex of that hull. Rounds
cost O(n) and number about log₂ of the blocks found.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.core.numerics import ratio
from jaxcal._src.core.ranking import Ranked
from jaxcal._src.core.sharding import varying_like

_RUN = 1024


class _Blocks(NamedTuple):
    first: jax.Array  # For each row, the first row of its block.
    mean: jax.Array  # For each row, the mean of its block.
    changed: jax.Array


def solve_isotonic(ranked: Ranked) -> jax.Array:
    """The rising sequence closest to the outcomes in weighted squares, equal on tied scores."""
    y, w = lax.stop_gradient((ranked.outcomes, ranked.weights))
    n = len(y)
    index = lax.iota(jnp.int32, n)
    # A cut after row i needs a new score, and weight, on its right.
    can_cut = ranked.is_last & jnp.append(w[1:] > 0, False)

    def totals(values: jax.Array, first: jax.Array) -> jax.Array:
        """Block sums at each block's first row, added in short runs to bound rounding."""
        runs = jnp.zeros_like(values).at[jnp.maximum(first, index // _RUN * _RUN)].add(values)
        starts = first[::_RUN]
        return runs.at[starts].add(jnp.where(starts < index[::_RUN], runs[::_RUN], 0))

    def split(blocks: _Blocks) -> _Blocks:
        first = blocks.first
        weight = totals(w, first)
        mean = blocks.mean + ratio(totals(w * (y - blocks.mean), first), weight)[first]
        # Each block's terms sum to 0, so the running sum stays as small as one block makes it.
        terms = ratio(w, weight[first]) * (y - mean)
        running = jnp.cumsum(terms)
        before = jnp.append(0, running)[first]
        inner = can_cut & jnp.append(first[1:] == first[:-1], False)
        depth = jnp.where(inner, running - before, 0)
        lowest = jnp.zeros_like(depth).at[first].min(depth)[first]
        is_cut = (depth == lowest) & (depth < -jnp.finfo(y.dtype).eps)
        cut = jnp.full_like(first, n).at[first].min(jnp.where(is_cut, index, n))[first]
        return _Blocks(jnp.where(index > cut, cut + 1, first), mean, jnp.any(is_cut))

    overall = ratio(jnp.sum(w * y), jnp.sum(w))
    start = _Blocks(jnp.zeros_like(index), jnp.full_like(y, overall), jnp.array(True))
    start = varying_like(start, jnp.any(can_cut) & (overall > 0))
    first = lax.while_loop(lambda blocks: blocks.changed, split, start).first
    y, w = ranked.outcomes, ranked.weights
    mean = ratio(totals(w * y, first), totals(w, first))[first]
    return lax.cummax(mean)  # Rounding can leave neighbours an ulp out of order.
