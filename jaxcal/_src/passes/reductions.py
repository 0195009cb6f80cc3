"""Several reductions in one read of an array, laid out for the platform.

Accelerators fuse sibling reductions by themselves, so they get plain ones. XLA's CPU backend
would write every term to memory; there, one variadic reduction over a short axis compiles to a
single vectorised loop, and blocks of rows keep its partial results in cache. Terms that nothing
uses are dropped, and a block of a lone term is still written out.

The CPU layout slices its input, which would make XLA gather a sharded array. Tracing cannot
always see a sharding, so the layout is used only where there is just one device.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.sharding import varying_like
from jaxcal._src.inputs.arguments import float_type, is_fixed

_FOLD = 8  # With more terms to unroll, LLVM gives up, and does not vectorise the reduction.
_UNROLLED = 16  # The most, for terms that are only added.
_NARROW = 24
_DOTTED = 512  # Up to this width, a product with ones is the faster sum, and as accurate.
_LANES = 8
_BLOCK_ELEMENTS = 2**20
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

    The first operand has the full shape; others may have axes of length 1. On a CPU,
    `fold` elements are unrolled: costly terms need fewer, or they are not vectorised.
    """

    return map_blocks(lambda reduce, *xs: reduce(terms, how, *xs, fold=fold), *operands)


def countdown(table: jax.Array) -> jax.Array:
    """k - 1, ..., 0 along the last axis. Its largest at a row's top entries marks the first."""
    length = table.shape[-1]
    dtype = float_type(table) if length <= 2**24 else jnp.int32  # Floats reduce faster.
    return lax.expand_dims(length - 1 - lax.iota(dtype, length), range(table.ndim - 1))


def max_last(table: jax.Array) -> jax.Array:
    """Each row's largest entry, in the working dtype. It may or may not pass a NaN on."""
    if table.dtype == float_type(table):  # There is then no converted copy to avoid.
        return jnp.max(table, axis=-1)
    return reduce_last(lambda x: [x.astype(float_type(x))], (MAX,), table)[0]


def on_stored(function: Callable[..., Any], table: jax.Array, *columns: jax.Array) -> Any:
    """`function(table, *columns)`, for code that compares a table with its own maximum.

    XLA would compute a table such as 0.3·a + 0.7·b again for each read, and round it otherwise.
    One that is already in memory is not copied.
    """
    if jax.__version_info__ >= (0, 11, 2):
        return function(*map(lax.optimization_barrier, (table, *columns)))
    # Before that release a CPU fuses through a barrier, but not into a branch.
    hidden = lax.platform_dependent(
        cpu=lambda: lax.optimization_barrier(True), default=lambda: True
    )
    traced, operands = jax.jit(function), (lax.optimization_barrier(table), *columns)

    zero_like = functools.partial(jnp.zeros_like, dtype=jnp.int32, shape=())

    def branch(result: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *xs: varying_like(result(*xs), sum(map(zero_like, xs), jnp.int32(0)))

    def never(*xs: jax.Array) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(traced, *xs))

    return lax.cond(hidden, branch(traced), branch(never), *operands)


def argmax_last(table: jax.Array) -> jax.Array:
    """`jnp.argmax` over the last axis, which on a CPU is not vectorised."""

    def terms(x: jax.Array, top: jax.Array, left: jax.Array) -> list[jax.Array]:
        is_top = x.astype(top.dtype) >= top
        return [jnp.where(is_top, left, 0), is_top.astype(top.dtype)]

    def of_block(reduce: Reducer, x: jax.Array, top: jax.Array) -> jax.Array:
        left, ties = reduce(terms, (MAX, SUM), x, top[..., None], countdown(x))
        return jnp.where(ties > 0, x.shape[-1] - 1 - left.astype(jnp.int32), 0)

    return on_stored(lambda x: map_blocks(of_block, x, max_last(x)), lax.stop_gradient(table))


def map_blocks(function: Callable[..., Any], table: jax.Array, *columns: jax.Array) -> Any:
    """Applies `function(reducer, table, *columns)` to a `(..., k)` table, on a CPU in blocks.

    The `reducer` is like `reduce_last`. The columns' first axes are the table's rows, and the
    result is a pytree with one value a row.
    """
    rows = table.shape[:-1]

    def in_blocks(*arrays: jax.Array) -> Any:
        flat = [x.reshape(math.prod(rows), *x.shape[len(rows) :]) for x in arrays]
        parts = map_in_blocks(lambda xs: function(_reduce_folded, *xs), flat, _block_rows(table))
        return jax.tree.map(lambda part: part.reshape(rows), parts)

    return _by_platform(in_blocks, lambda *xs: function(reduce_plainly, *xs), table, *columns)


def sum_blocks(
    function: Callable[..., Any],
    table: jax.Array,
    weights: jax.Array,
    *columns: jax.Array,
    most_rows: int | None = None,
) -> Any:
    """Like `map_blocks`, for a function that returns sums and ignores the rows of weight zero."""
    rows = table.shape[:-1]

    def block(is_new: Any, arrays: Sequence[jax.Array]) -> Any:
        table, weights, *columns = arrays
        return function(_reduce_folded, table, jnp.where(is_new, weights, 0), *columns)

    def in_blocks(*arrays: jax.Array) -> Any:
        flat = [x.reshape(math.prod(rows), *x.shape[len(rows) :]) for x in arrays]
        sums = _stack_blocks(block, flat, most_rows or _block_rows(table))
        return jax.tree.map(lambda x: jnp.sum(x, axis=0), sums)

    return _by_platform(
        in_blocks, lambda *xs: function(reduce_plainly, *xs), table, weights, *columns
    )


def subsample(tree: Any, rows: tuple[int, ...]) -> Any:
    """Evenly spaced rows of every leaf, or None if taking them could move data between devices.

    The rows are spaced, not the first ones, because data can be sorted by class.
    """
    if not can_subsample(rows):
        return None
    total = math.prod(rows)
    if jax.device_count() > 1:
        return jax.tree.map(lambda x: x.reshape(-1, _SAMPLE_STRIDE, *x.shape[1:])[:, 0], tree)
    # An odd stride does not fall in step with a mask whose period is a power of two.
    stride = max(_SAMPLE_STRIDE, total // _MOST_SAMPLED_ROWS) | 1
    return jax.tree.map(lambda x: x.reshape(total, *x.shape[len(rows) :])[::stride], tree)


def can_subsample(rows: tuple[int, ...]) -> bool:
    """Whether `subsample` gives any rows."""
    if not is_fixed(rows) or jax.device_count() == 1:
        return is_fixed(rows)
    return len(rows) == 1 and rows[0] % (_SAMPLE_STRIDE * jax.device_count()) == 0


def _by_platform(on_cpu: Callable[..., Any], elsewhere: Callable[..., Any], *args: Any) -> Any:
    if not tuned_for_cpu() or not is_fixed(args[0].shape):
        return elsewhere(*args)
    return lax.platform_dependent(*args, cpu=on_cpu, default=elsewhere)


def map_in_blocks(function: Callable[[Any], Any], tree: Any, most_rows: int) -> Any:
    """Applies a row-by-row `function` to a pytree in blocks of rows, compiling it once."""
    rows = len(jax.tree.leaves(tree)[0])

    def join(blocks: jax.Array) -> jax.Array:
        overlap = blocks.shape[0] * blocks.shape[1] - rows
        if not overlap:
            return blocks.reshape(rows, *blocks.shape[2:])
        whole = blocks[:-1].reshape((len(blocks) - 1) * blocks.shape[1], *blocks.shape[2:])
        return jnp.concatenate([whole, blocks[-1, overlap:]])

    return jax.tree.map(join, _stack_blocks(lambda _, part: function(part), tree, most_rows))


def cut(x: jax.Array, start: jax.Array | int, size: int, axis: int = 0) -> jax.Array:
    """A slice from a traced start, which inside a loop copies nothing else."""
    if x.dtype != jnp.bfloat16:
        return lax.dynamic_slice_in_dim(x, start, size, axis)
    return _cut_bits(x, start, size, axis)


# XLA's CPU backend would widen a whole bfloat16 array to slice it, so its bits are sliced. The
# barrier keeps that view in the loop, where it needs no copy.
@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _cut_bits(x: jax.Array, start: jax.Array | int, size: int, axis: int) -> jax.Array:
    x, start = lax.optimization_barrier((x, start))
    return lax.dynamic_slice_in_dim(x.view(jnp.uint16), start, size, axis).view(x.dtype)


@_cut_bits.defjvp
def _cut_bits_jvp(size: int, axis: int, primals: Any, tangents: Any) -> Any:
    tangent = lax.dynamic_slice_in_dim(tangents[0], primals[1], size, axis)
    return _cut_bits(primals[0], primals[1], size, axis), tangent


def _block_rows(table: jax.Array) -> int:
    """About `_BLOCK_ELEMENTS` in rows: if it can be, a number that divides them."""
    rows, most = math.prod(table.shape[:-1]), max(1, _BLOCK_ELEMENTS // table.shape[-1])
    if rows <= most:
        return rows
    least = math.ceil(rows / most)
    return next((rows // n for n in range(least, least * 3 // 2 + 1) if rows % n == 0), most)


def _stack_blocks(function: Callable[[Any, Any], Any], tree: Any, most_rows: int) -> Any:
    """Stacks `function(is_new, block)` over equal blocks; the last overlaps the one before."""
    rows = len(jax.tree.leaves(tree)[0])
    if rows <= most_rows:
        return jax.tree.map(lambda x: x[None], function(True, tree))
    size = math.ceil(rows / math.ceil(rows / most_rows))

    def block(first: jax.Array) -> Any:
        start = jnp.minimum(first, rows - size)
        part = jax.tree.map(lambda x: cut(x, start, size), tree)
        return function(rows % size == 0 or start + jnp.arange(size) >= first, part)

    return lax.map(block, np.arange(0, rows, size, dtype=np.int32))


def reduce_plainly(
    terms: Terms, how: Sequence[Reduction], *xs: jax.Array, fold: int = _FOLD
) -> list[jax.Array]:
    """`reduce_last` as on an accelerator, in code that can be differentiated."""
    return [op.along(term, axis=-1) for op, term in zip(how, terms(*xs), strict=True)]


def reduce_together(
    terms: Sequence[jax.Array], how: Sequence[Reduction], axis: int
) -> list[jax.Array]:
    """One variadic reduction of arrays of one shape, over an `axis` counted from the end."""

    def combine(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
        return [op.combine(a, b) for op, a, b in zip(how, left, right, strict=True)]

    def identity(op: Reduction, dtype: Any) -> np.ndarray:
        whole = jnp.issubdtype(dtype, jnp.integer)
        return np.array(max(op.identity, np.iinfo(dtype).min) if whole else op.identity, dtype)

    start = [identity(op, term.dtype) for op, term in zip(how, terms, strict=True)]
    return lax.reduce(list(terms), start, combine, (terms[0].ndim + axis,))


def _layout(length: int, most: int) -> tuple[int, int]:
    """How many parts to fold a row into, and their width. What is left over is a tail."""

    def cost(layout: tuple[int, int]) -> float:
        # A step that does not fill the lanes takes as long as one that does. Each column's result
        # is stored and read again, and a tail is one more kernel to compile and run.
        fold, width = layout
        scalar = length - fold * (width - width % _LANES)
        return _LANES * scalar + 2 * width + (fold * width < length) * length / 8

    folds = range(most, most // 2 - 1, -1)
    widths = ((n, length // n // step * step) for n in folds for step in (1, _LANES))
    return min((layout for layout in widths if layout[1] > 1), key=cost)


def _reduce_folded(
    terms: Terms, how: Sequence[Reduction], *xs: jax.Array, fold: int = _FOLD
) -> list[jax.Array]:
    def between(start: int, stop: int) -> list[jax.Array]:
        part = (x if x.shape[-1] == 1 else x[..., start:stop] for x in xs)
        return reduce_together(terms(*part), how, -1)

    def combined(*parts: list[jax.Array]) -> list[jax.Array]:
        return [functools.reduce(op.combine, each) for op, *each in zip(how, *parts, strict=True)]

    length = xs[0].shape[-1]
    if length <= _NARROW:  # The lanes then hold rows.
        return combined(*(between(at, at + _FOLD) for at in range(0, length, _FOLD)))
    fold, width = _layout(length, fold)
    end = width * fold
    folded = [
        x[..., None] if x.shape[-1] == 1 else x[..., :end].reshape(*x.shape[:-1], fold, width)
        for x in xs
    ]
    partial = reduce_together(terms(*folded), how, -2)
    if width <= _UNROLLED:
        results = reduce_together(partial, how, -1)
    elif width <= _DOTTED and set(how) == {SUM}:
        results = [jnp.dot(x, jnp.ones(width, x.dtype), precision="default") for x in partial]
    else:
        results = reduce_plainly(lambda *parts: parts, how, *partial)
    return results if end == length else combined(results, between(end, length))
