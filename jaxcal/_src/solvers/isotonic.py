"""Isotonic regression in parallel rounds, with no loop over rows.

Each group of equal scores is a block with the sums Σw·y and Σw, and the fit is the slope of the
greatest convex minorant of their running sums. So it steps up between two blocks only if every
stretch of blocks that ends there has a lower mean than every stretch that starts there. Any two
stretches that break this rule prove that the boundary is no step, whatever happens to the others.

A round seeks such stretches for every boundary by doubling: a stretch of twice the length is the
whole first half, followed by the lowest stretch found for the second. It pools across every
boundary that failed, and the next round looks 16 times as far. Sums are only ever added, never
taken as differences of running sums, so light rows keep their digits beside heavy ones. From 16,384
rows, a first look 24 rows each way removes most boundaries, and the blocks move to an array a
sixteenth as long as soon as they fit.

It stops after a round that pools nothing. Single blocks are among the stretches tried, so the means
then rise strictly, and the fit is exact. Derivatives are those of the blocks' means.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.passes.ranking import Ranked

_RUN = 1024
_FIRST_DOUBLINGS = 4
_NEARBY = 24
_SHRINK = 16
_SHRINK_FROM_ROWS = 2**14


class _Blocks(NamedTuple):
    owner: jax.Array  # The block that holds each of the items with which the rounds began.
    sums: jax.Array  # Each block's Σwy and Σw, in rising order of score, and then zeros.
    starts: jax.Array  # Which blocks will begin one of the next round.
    doublings: jax.Array  # Stretches have up to 2**doublings blocks.
    changed: jax.Array


def solve_isotonic(ranked: Ranked) -> jax.Array:
    """The rising sequence closest to the outcomes in weighted squares, equal on tied scores."""
    return pool(ranked)[0]


def pool(ranked: Ranked) -> tuple[jax.Array, jax.Array]:
    """For each row, the isotonic fit and the number of its flat run, counted from 0.

    Rows of weight zero join the last run.
    """
    y, w = lax.stop_gradient((ranked.outcomes, ranked.weights))
    index = lax.iota(jnp.int32, y.size)
    starts = jnp.roll(ranked.is_last, 1) & (w > 0)
    if _shorter(y.size):
        starts &= _rises_nearby(w * y, w, starts, ranked.is_last)
    blocks = _Blocks(index, jnp.stack([w * y, w]), starts, jnp.int32(0), jnp.array(True))
    run, mean = _settle(varying_like(blocks, blocks.sums[0, 0] + starts[0].astype(y.dtype)))
    return _with_derivative(_take(mean, run), run, ranked.outcomes, ranked.weights), run


def sum_runs(values: jax.Array, run: jax.Array, count: int | None = None) -> jax.Array:
    """Sums each row by the rising numbers `run`, in pieces: a plain scatter would lose percents."""
    n, count = run.size, count or run.size
    piece = lax.iota(jnp.int32, n) // _RUN
    heads = _take(run, lax.iota(jnp.int32, n // _RUN + 1) * _RUN)
    slot = jnp.where(run == _take(heads, piece), count + piece, run)
    sums = jnp.zeros((count + heads.size, len(values)), values.dtype).at[slot].add(values.T)
    return sums[:count].at[heads].add(sums[count:]).T


def _shorter(n: int) -> int:
    """The length of the array to which `n` blocks move once they are few enough; 0 if none."""
    return n // _SHRINK if isinstance(n, int) and n >= _SHRINK_FROM_ROWS else 0


def _settle(blocks: _Blocks) -> tuple[jax.Array, jax.Array]:
    """Each item's final block, and each final block's mean."""
    n = blocks.owner.size
    few = _shorter(n)
    large = _rounds(blocks, few)
    run, mean = large.owner, ratio(*large.sums)
    if not few:
        return run, mean
    # What is left nearly always fits in a short array, where further rounds cost little.
    renumbered = _numbers(large.starts)
    sums = sum_runs(large.sums, renumbered, few)
    owner = run[:few] * 0 + lax.iota(jnp.int32, few)
    owner, means = _settle(large._replace(owner=owner, sums=sums, starts=sums[1] > 0))
    return (
        jnp.where(large.changed, _take(owner, _take(renumbered, run)), run),
        jnp.where(large.changed, jnp.pad(means, (0, n - few)), mean),
    )


def _rises_nearby(wy: jax.Array, w: jax.Array, starts: jax.Array, ends: jax.Array) -> jax.Array:
    """Whether the short stretches of whole ties after each row's start lie above those before."""
    n = w.size
    wy, w, starts, ends = (jnp.pad(x, _NEARBY) for x in (wy, w, starts, ends))

    def lowest(sign: int, offsets: range, is_whole: jax.Array) -> jax.Array:
        total, weight, low = jnp.zeros((3, n), w.dtype)
        low += jnp.inf
        for offset in offsets:
            rows = slice(offset, offset + n)
            total, weight = total + wy[rows], weight + w[rows]
            low = jnp.where(is_whole[rows], jnp.minimum(low, sign * ratio(total, weight)), low)
        return low

    before = -lowest(-1, range(_NEARBY - 1, -1, -1), starts)
    return before < lowest(1, range(_NEARBY, 2 * _NEARBY), ends)


def _rounds(blocks: _Blocks, few: int) -> _Blocks:
    """Pools until the means rise, or until no more than `few` blocks would be left."""

    def pool_once(blocks: _Blocks) -> _Blocks:
        number = _numbers(blocks.starts)
        sums = sum_runs(blocks.sums, number)
        doublings = jnp.minimum(blocks.doublings + _FIRST_DOUBLINGS, 32 - lax.clz(number[-1]))
        # The highest mean on the left is the lowest of the mirror image.
        mirrored = jnp.stack([-sums[0], sums[1]])[:, ::-1]
        right, left = _lowest_mean(jnp.stack([sums, mirrored], axis=1), doublings)
        mask, first = sums[1] > 0, lax.iota(jnp.int32, number.size) == 0
        starts = mask & (first | (jnp.roll(-left[::-1], 1) < right))
        changed = jnp.any(mask & ~starts)
        return _Blocks(_take(number, blocks.owner), sums, starts, doublings, changed)

    return lax.while_loop(lambda b: b.changed & (jnp.sum(b.starts) > few), pool_once, blocks)


def _lowest_mean(sums: jax.Array, doublings: jax.Array) -> jax.Array:
    """For each block, a low mean among the stretches that start there. Sums are never subtracted.

    A stretch of twice the length is the whole first half, and the lowest found for the second.
    """
    n = sums.shape[-1]

    def double(level: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        def ahead(x: jax.Array) -> jax.Array:
            return lax.dynamic_slice_in_dim(jnp.pad(x, ((0, 0), (0, 0), (0, n))), 1 << level, n, 2)

        whole, lowest = state
        longer = whole + ahead(lowest)
        is_lower = ratio(*longer) < ratio(*lowest)
        return whole + ahead(whole), jnp.where(is_lower[None], longer, lowest)

    return ratio(*lax.fori_loop(0, doublings, double, (sums, sums))[1])


def _numbers(starts: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.cumsum(starts, dtype=jnp.int32) - 1, 0)


def _take(values: jax.Array, index: jax.Array) -> jax.Array:
    return values.at[index].get(mode="clip", wrap_negative_indices=False)


@jax.custom_jvp
def _with_derivative(fit: jax.Array, run: jax.Array, y: jax.Array, w: jax.Array) -> jax.Array:
    """`fit`, whose values are exactly in order, with the derivative of the runs' means."""
    return fit


@_with_derivative.defjvp
def _means_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    def means(y: jax.Array, w: jax.Array) -> jax.Array:
        return _take(ratio(*sum_runs(jnp.stack([w * y, w]), primals[1])), primals[1])

    return _with_derivative(*primals), jax.jvp(means, primals[2:], tangents[2:])[1]
