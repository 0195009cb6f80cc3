"""Several reductions in one read of an array, laid out for the platform.

Accelerators fuse sibling reductions by themselves, so they get plain ones. XLA's CPU backend
would write every term to memory; there, one variadic reduction over a short axis compiles to a
single vectorised loop, and blocks of rows keep its partial results in cache.

The CPU layout slices its input, which would make XLA gather a sharded array. Tracing cannot
always see a sharding, so the layout is used only where there is just one device.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_FOLD = 12  # LLVM stops unrolling, and so vectorising, the reduction at about 16.
_UNROLLED = 16
_BLOCK_ELEMENTS = 2**19
_SAMPLE_STRIDE = 16
_MOST_SAMPLED_ROWS = 2**14


class Reduction(NamedTuple):
    """One way to reduce: its identity, its binary form and its form along an axis."""

    identity: float
    combine: Callable[[jax.Array, jax.Array], jax.Array]
    along: Callable[..., jax.Array]


SUM = Reduction(0.0, lax.add, jnp.sum)
MAX = Reduction(-jnp.inf, lax.max, jnp.max)

Terms = Callable[..., Sequence[jax.Array]]
Reducer = Callable[..., list[jax.Array]]


def tuned_for_cpu() -> bool:
    """Whether a CPU may use its own layout."""
    return jax.device_count() == 1


def reduce_last(
    terms: Terms, how: Sequence[Reduction], *operands: jax.Array, fold: int = _FOLD
) -> list[jax.Array]:
    """Reduces each of the elementwise `terms(*operands)` over the last axis.

    The first operand has the full shape; others may have a last axis of length 1. On a CPU,
    `fold` elements are unrolled: costly terms need fewer, or they are not vectorised.
    """

    def in_blocks(*xs: jax.Array) -> list[jax.Array]:
        shape = xs[0].shape[:-1]
        flat = [x.reshape(math.prod(shape), x.shape[-1]) for x in xs]
        parts = map_in_blocks(
            lambda xs: _reduce_folded(terms, how, *xs, fold=fold), flat, _block_rows(flat[0])
        )
        return [part.reshape(shape) for part in parts]

    return _by_platform(in_blocks, lambda *xs: reduce_plainly(terms, how, *xs), *operands)


def reduce_rows(
    summarize: Callable[..., tuple[Any, jax.Array]],
    table: jax.Array,
    weights: jax.Array,
    *columns: jax.Array,
) -> tuple[Any, jax.Array]:
    """Summarises a `(..., k)` table, on a CPU in blocks of rows.

    Args:
        summarize: Called as `(reducer, table, weights, *columns)` on some of the rows, where
            `reducer` is like `reduce_last`. Returns a pytree of sums and an array of maxima,
            ignoring the rows of weight zero.
        table: The large operand.
        weights: One per row.
        *columns: Further values, one per row.

    Returns:
        The sums and maxima over all rows.
    """

    def block(is_new: Any, arrays: Sequence[jax.Array]) -> Any:
        table, weights, *columns = arrays
        return summarize(_reduce_folded, table, jnp.where(is_new, weights, 0), *columns)

    def in_blocks(table: jax.Array, *per_row: jax.Array) -> tuple[Any, jax.Array]:
        flat = [table.reshape(-1, table.shape[-1]), *(x.reshape(-1) for x in per_row)]
        sums, maxima = _stack_blocks(block, flat, _block_rows(flat[0]))
        return jax.tree.map(lambda x: jnp.sum(x, axis=0), sums), jnp.max(maxima, axis=0)

    return _by_platform(
        in_blocks, lambda *xs: summarize(reduce_plainly, *xs), table, weights, *columns
    )


def subsample(tree: Any, rows: tuple[int, ...]) -> Any:
    """Evenly spaced rows of every leaf, or None if taking them could move data between devices.

    The rows are spaced, not the first ones, because data can be sorted by class.
    """
    total = math.prod(rows)
    if jax.device_count() == 1:
        # An odd stride does not fall in step with a mask whose period is a power of two.
        stride = max(_SAMPLE_STRIDE, total // _MOST_SAMPLED_ROWS) | 1
        return jax.tree.map(lambda x: x.reshape(total, *x.shape[len(rows) :])[::stride], tree)
    if len(rows) == 1 and total % (_SAMPLE_STRIDE * jax.device_count()) == 0:
        return jax.tree.map(lambda x: x.reshape(-1, _SAMPLE_STRIDE, *x.shape[1:])[:, 0], tree)
    return None


def _by_platform(on_cpu: Callable[..., Any], elsewhere: Callable[..., Any], *args: Any) -> Any:
    if not tuned_for_cpu():
        return elsewhere(*args)
    return lax.platform_dependent(*args, cpu=on_cpu, default=elsewhere)


def map_in_blocks(function: Callable[[Any], Any], tree: Any, most_rows: int) -> Any:
    """Applies a row-by-row `function` to a pytree in blocks of rows, compiling it once."""
    rows = len(jax.tree.leaves(tree)[0])

    def join(blocks: jax.Array) -> jax.Array:
        overlap = blocks.shape[0] * blocks.shape[1] - rows
        whole = blocks[:-1].reshape((len(blocks) - 1) * blocks.shape[1], *blocks.shape[2:])
        return jnp.concatenate([whole, blocks[-1, overlap:]])

    return jax.tree.map(join, _stack_blocks(lambda _, part: function(part), tree, most_rows))


def _block_rows(table: jax.Array) -> int:
    return max(1, _BLOCK_ELEMENTS // table.shape[-1])


def _stack_blocks(function: Callable[[Any, Any], Any], tree: Any, most_rows: int) -> Any:
    """Stacks `function(is_new, block)` over equal blocks; the last overlaps the one before."""
    rows = len(jax.tree.leaves(tree)[0])
    if rows <= most_rows:
        return jax.tree.map(lambda x: x[None], function(True, tree))
    size = math.ceil(rows / math.ceil(rows / most_rows))

    def cut(x: jax.Array, start: jax.Array) -> jax.Array:
        if x.dtype != jnp.bfloat16:
            return lax.dynamic_slice_in_dim(x, start, size)
        # XLA's CPU backend would widen the whole array to slice it, so its bits are sliced. The
        # barrier keeps that view in the loop, where it needs no copy.
        x, start = lax.optimization_barrier((x, start))
        return lax.dynamic_slice_in_dim(x.view(jnp.uint16), start, size).view(x.dtype)

    def block(first: jax.Array) -> Any:
        start = jnp.minimum(first, rows - size)
        part = jax.tree.map(lambda x: cut(x, start), tree)
        return function(start + jnp.arange(size) >= first, part)

    return lax.map(block, jnp.arange(0, rows, size))


def reduce_plainly(terms: Terms, how: Sequence[Reduction], *xs: jax.Array) -> list[jax.Array]:
    """`reduce_last` as on an accelerator, in code that can be differentiated."""
    return [op.along(term, axis=-1) for op, term in zip(how, terms(*xs), strict=True)]


def _reduce_together(
    terms: Sequence[jax.Array], how: Sequence[Reduction], axis: int
) -> list[jax.Array]:
    def combine(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        return [op.combine(a, b) for op, a, b in zip(how, left, right, strict=True)]

    start = [jnp.array(op.identity, term.dtype) for op, term in zip(how, terms, strict=True)]
    return lax.reduce(list(terms), start, combine, (terms[0].ndim + axis,))


def _reduce_folded(
    terms: Terms, how: Sequence[Reduction], *xs: jax.Array, fold: int = _FOLD
) -> list[jax.Array]:
    *rows, length = xs[0].shape
    if length <= _UNROLLED:
        return _reduce_together(terms(*xs), how, -1)
    width = length // fold
    cut = width * fold
    folded = [
        x[..., None] if x.shape[-1] == 1 else x[..., :cut].reshape(*rows, fold, width) for x in xs
    ]
    partial = _reduce_together(terms(*folded), how, -2)
    if width <= _UNROLLED:
        results = _reduce_together(partial, how, -1)
    else:
        results = reduce_plainly(lambda *parts: parts, how, *partial)
    if cut == length:
        return results
    tail = _reduce_together(terms(*(x if x.shape[-1] == 1 else x[..., cut:] for x in xs)), how, -1)
    return [op.combine(a, b) for op, a, b in zip(how, results, tail, strict=True)]
