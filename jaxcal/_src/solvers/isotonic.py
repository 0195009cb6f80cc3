"""Isotonic regression in parallel rounds, with no loop over rows.

The fit is the slope of the lower convex hull of the cumulative sums. Each round splits every
block at the lowest point of its centred cumulative sum, which is a vertex of that hull. Rounds
cost O(n) and number about log₂ of the blocks found.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.passes.ranking import Ranked

_RUN = 1024


class _Blocks(NamedTuple):
    first: jax.Array  # For each row, the first row of its block.
    mean: jax.Array  # For each row, the mean of its block.
    changed: jax.Array


def solve_isotonic(ranked: Ranked) -> jax.Array:
    """The rising sequence closest to the outcomes in weighted squares, equal on tied scores."""
    y, w = lax.stop_gradient((ranked.outcomes, ranked.weights))
    n, eps = len(y), jnp.finfo(y.dtype).eps
    index = lax.iota(jnp.uint32, n)  # Unsigned indices are not checked for wrapping.
    # A cut after row i needs a new score, and weight, on its right.
    can_cut = ranked.is_last & jnp.append(w[1:] > 0, False)

    def totals(values: jax.Array, first: jax.Array) -> jax.Array:
        """Block sums at each block's first row, added in short runs to bound rounding."""
        runs = jnp.zeros_like(values).at[jnp.maximum(first, index // _RUN * _RUN)].add(values)
        starts = first[::_RUN]
        return runs.at[starts].add(jnp.where(starts < index[::_RUN], runs[::_RUN], 0))

    def quick_depth(first: jax.Array, residuals: jax.Array, weight: jax.Array) -> jax.Array:
        # Each block's terms sum to 0, so the running sum stays as small as one block makes it.
        running = jnp.cumsum(ratio(residuals, weight))
        depth = running - jnp.append(0, running)[first]
        return jnp.where(depth < -eps, depth, 0)

    def exact_depth(first: jax.Array, residuals: jax.Array, _: jax.Array) -> jax.Array:
        # Summing the lighter side of a cut by itself shows a row of any weight.
        terms = jnp.stack([residuals, w])
        left, right = (_sums_within(first, terms, direction) for direction in (1, -1))
        right = jnp.roll(right, -1, axis=1)
        depth = jnp.where(left[1] < right[1], left[0], -right[0])
        return jnp.where(depth < -8 * eps * jnp.minimum(left[1], right[1]), depth, 0)

    def split(measure: Callable[..., jax.Array], blocks: _Blocks) -> _Blocks:
        first = blocks.first
        weight = totals(w, first)
        mean = blocks.mean + ratio(totals(w * (y - blocks.mean), first), weight)[first]
        inner = can_cut & jnp.append(first[1:] == first[:-1], False)
        depth = jnp.where(inner, measure(first, w * (y - mean), weight[first]), 0)
        is_cut = (depth == jnp.zeros_like(depth).at[first].min(depth)[first]) & (depth < 0)
        cut = jnp.full_like(first, n).at[first].min(jnp.where(is_cut, index, n))[first]
        return _Blocks(jnp.where(index > cut, cut + 1, first), mean, jnp.any(is_cut))

    def means(first: jax.Array, y: jax.Array, w: jax.Array) -> jax.Array:
        return ratio(totals(w * y, first), totals(w, first))[first]

    def pool(blocks: _Blocks) -> _Blocks:
        rises = jnp.append(True, blocks.mean[1:] >= blocks.mean[:-1])
        first = lax.cummax(jnp.where(rises & (blocks.first == index), index, 0))
        return _Blocks(first, means(first, y, w), blocks.changed)

    def rounds(measure: Callable[..., jax.Array], blocks: _Blocks) -> _Blocks:
        return lax.while_loop(lambda b: b.changed, functools.partial(split, measure), blocks)

    overall = ratio(jnp.sum(w * y), jnp.sum(w))
    start = _Blocks(jnp.zeros_like(index), jnp.full_like(y, overall), jnp.array(True))
    start = varying_like(start, jnp.any(can_cut) & (overall > 0))
    blocks = rounds(quick_depth, start)
    # The quick rounds cannot see a row that weighs next to nothing in its block.
    unseen = (w > 0) & (w < 100 * eps * totals(w, blocks.first)[blocks.first])
    blocks = rounds(exact_depth, blocks._replace(changed=jnp.any(unseen)))
    blocks = blocks._replace(mean=means(blocks.first, y, w))
    # Rounding can misplace a cut, which leaves neighbours out of order: pool them.
    blocks = lax.while_loop(lambda b: jnp.any(b.mean[1:] < b.mean[:-1]), pool, blocks)
    values = means(blocks.first, ranked.outcomes, ranked.weights)
    # The exactly ordered means, with the derivative of the plain ones.
    return blocks.mean + (values - lax.stop_gradient(values))


def _sums_within(first: jax.Array, terms: jax.Array, direction: int) -> jax.Array:
    """Running sums along the last axis that restart at each block, forward (1) or back (-1)."""
    n = len(first)

    def double(level: jax.Array, sums: jax.Array) -> jax.Array:
        shift = direction * (1 << level)
        source = jnp.arange(n) - shift
        inside = (source >= 0) & (source < n) & (jnp.roll(first, shift) == first)
        return sums + jnp.where(inside[None], jnp.roll(sums, shift, axis=1), 0)

    return lax.fori_loop(0, n.bit_length(), double, terms)
