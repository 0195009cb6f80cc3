"""The one way that kernels read logits: a tile of whole rows at a time.

A tile `z` is `(..., k)` logits, and comes with its part of any further per-row `columns`. An array
is one tile, which `reductions` may split further to suit the device. `Projected` is many.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import Head, Predictions
from jaxcal._src.passes import reductions

_TILES = 64  # Computed logits come in about this many tiles, within the limits below.
# With fewer rows, a product is bound by reading the unembedding, the more so if no cache holds it.
_FEWEST_ROWS, _FEWEST_UNCACHED_ROWS, _CACHED_ELEMENTS = 128, 512, 2**22
_MOST_ELEMENTS = 2**27


class Source(NamedTuple):
    """Logits as an array, or as hidden states with the head that computes them."""

    values: jax.Array
    head: Head | None = None

    @classmethod
    def of(cls, predictions: Predictions) -> "Source":
        """The `(..., k)` logits of any predictions. Logits given so are not copied."""
        if predictions.is_logits and not predictions.is_binary:
            return cls(predictions.values, predictions.head)
        return cls(predictions.class_logits())

    @property
    def classes(self) -> int:
        return (self.values if self.head is None else self.head.unembedding).shape[-1]


def map_rows(
    function: Callable[..., Any], source: Source, *columns: Any, derivative: Callable[..., Any]
) -> Any:
    """Applies `function(z, *columns)`, which returns a pytree with one value a row.

    Args:
        function: Gives the values, and is never differentiated.
        source: The logits.
        *columns: Further arrays whose first axes are the rows.
        derivative: Called as `derivative(values, z, *columns)`, with the values as constants. It
            computes them again in plain code, of which only the derivative is run.
    """

    apply = jax.custom_jvp(function)

    def rule(primals: Any, tangents: Any) -> Any:
        values = apply(*primals)
        plain = functools.partial(derivative, lax.stop_gradient(values))
        return values, tangent_of(plain, primals, tangents)

    apply.defjvp(rule, symbolic_zeros=True)
    return map_plainly(apply, source, *columns)


def map_plainly(function: Callable[..., Any], source: Source, *columns: Any) -> Any:
    """Applies plain code, `function(z, *columns)`, that returns a pytree with one value a row."""
    if source.head is None:
        return function(source.values, *columns)
    rows = source.values.shape[:-1]

    def join(tiles: jax.Array) -> jax.Array:
        return tiles.T.ravel()[: math.prod(rows)].reshape(rows)

    return jax.tree.map(join, each_tile(function, source, *columns))


def sum_rows(
    function: Callable[..., Any], source: Source, weights: jax.Array, *columns: jax.Array
) -> Any:
    """Adds up `function(reduce, z, weights, *columns)`, which returns a pytree of sums.

    It must ignore the rows of weight zero. The result has no derivative.
    """
    total = functools.partial(reductions.sum_blocks, function)
    if source.head is None:
        return total(source.values, weights, *columns)
    return jax.tree.map(lambda x: jnp.sum(x, axis=0), each_tile(total, source, weights, *columns))


def each_tile(function: Callable[..., Any], source: Source, *columns: Any) -> Any:
    """Stacks `function(z, *columns)` over tiles of computed logits, computing each once.

    Rows that fill up the last tiles have zeros in every column. The backward pass computes each
    tile again, so that none is kept.
    """
    head = source.head
    assert head is not None
    is_cached = head.unembedding.size <= _CACHED_ELEMENTS
    count = _tile_count(source, _FEWEST_ROWS if is_cached else _FEWEST_UNCACHED_ROWS)
    dealt = _deal((source.values, *columns), source.values.shape[:-1], count)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def one(number: jax.Array) -> Any:
        hidden, *rest = jax.tree.map(lambda x: reductions.cut(x, number, 1, axis=1)[:, 0], dealt)
        return function(head.logits(hidden), *rest)

    return lax.map(one, jnp.arange(count))


def subsample(source: Source, *columns: jax.Array) -> tuple[Any, ...] | None:
    """A source of a few evenly spaced rows, then their columns. None if none is cheap."""
    rows = source.values.shape[:-1]
    if source.head is None:
        few = reductions.subsample((source.values, *columns), rows)
        return None if few is None else (Source(few[0]), *few[1:])
    if (count := _tile_count(source, _FEWEST_ROWS)) < 8:
        return None
    dealt = _deal((source.values, *columns), rows, count // 2 | 1)
    hidden, *rest = jax.tree.map(lambda x: reductions.cut(x, 0, 1, axis=1)[:, 0], dealt)
    return Source(source.head.logits(hidden)), *rest


def tangent_of(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The tangent of `function(*primals)`, doing no work for tangents that are symbolic zeros."""
    return jvp_of(function, primals, tangents)[1]


def jvp_of(function: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, for a rule whose tangents may be symbolic zeros."""
    (leaves, tree), flat = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    moving = [i for i, tangent in enumerate(flat) if not isinstance(tangent, SymbolicZero)]

    def partial(*moved: jax.Array) -> Any:
        given = dict(zip(moving, moved, strict=True))
        return function(*jax.tree.unflatten(tree, (given.get(i, x) for i, x in enumerate(leaves))))

    with jax.numpy_dtype_promotion("standard"):
        if not moving:
            return (values := partial()), jax.tree.map(zero_from_primal, values)
        return jax.jvp(partial, [leaves[i] for i in moving], [flat[i] for i in moving])


def _tile_count(source: Source, fewest: int) -> int:
    rows = math.prod(source.values.shape[:-1])
    if not arguments.is_fixed((rows,)):
        return _TILES
    size = min(max(rows // _TILES, fewest), max(1, _MOST_ELEMENTS // source.classes))
    least = math.ceil(rows / size)
    # A count that divides the rows needs no padded copy of the hidden states.
    divisors = (n for n in range(least, least * 3 // 2 + 1) if rows % (n * jax.device_count()) == 0)
    return next(divisors, least)


def _deal(arrays: Any, rows: tuple[int, ...], count: int) -> Any:
    """Reshapes to `(rows of a tile, count, ...)`. Each tile so has rows of every device's shard."""
    total = math.prod(rows)
    size = (total + count - 1) // count

    def deal(x: jax.Array) -> jax.Array:
        rest = x.shape[len(rows) :]
        x = jnp.pad(x.reshape(total, *rest), [(0, size * count - total)] + [(0, 0)] * len(rest))
        return x.reshape(size, count, *rest)

    return jax.tree.map(deal, arrays)
