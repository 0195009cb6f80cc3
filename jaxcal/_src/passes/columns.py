"""Several reductions of an `(n, k)` table in one read: down its columns, or along its rows.

The terms are an elementwise function of the table, of further operands `by_row`, which are `(n, k)`
or `(n, 1)`, and of operands `by_class`, which are `(1, k)`. A CPU gets the layout that `reductions`
describes, unless the code must be `plain`, so that it can be differentiated.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.numerics import sums
from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.passes import reductions
from jaxcal._src.passes.reductions import MAX, SUM, Reduction, Terms

Operands = Sequence[jax.Array]

_FOLD = 4  # A CPU stops vectorising costly terms if more are unrolled.
_BLOCK_ELEMENTS = 2**21
_SMALL = 2**15
_SHORT = 2**10
_VECTOR_BLOCK = 2**17


def sum_rows(
    terms: Terms, by_row: Operands, by_class: Operands = (), *, plain: bool = False
) -> list[jax.Array]:
    """Each of `terms(*by_row, *by_class)`, summed to one value a row."""
    count = len(jax.eval_shape(terms, *by_row, *by_class))

    def of_block(reduce: reductions.Reducer, *block: jax.Array) -> list[jax.Array]:
        return reduce(terms, (SUM,) * count, *block, *by_class)

    if not plain and is_small(by_row[0]):
        return list(jnp.sum(jnp.stack(terms(*by_row, *by_class)), axis=2))
    if plain:
        return of_block(reductions.reduce_plainly, *by_row)
    return reductions.map_blocks(of_block, *by_row)


def reduce_columns(
    terms: Terms,
    by_row: Operands,
    by_class: Operands = (),
    *,
    how: Reduction = SUM,
    plain: bool = False,
) -> jax.Array:
    """Each of `terms(*by_row, *by_class)`, reduced to one value a column, and stacked."""

    def plainly(*rows: jax.Array) -> jax.Array:
        return jnp.stack([how.along(term, axis=0) for term in terms(*rows, *by_class)])

    def folded(*rows: jax.Array) -> Sequence[jax.Array]:
        return terms(*rows, *(x[None] for x in by_class))

    if plain or not reductions.tuned_for_cpu() or not is_fixed(by_row[0].shape):
        return plainly(*by_row)
    if is_small(by_row[0]) or len(by_row[0]) < _FOLD:
        return how.along(jnp.stack(terms(*by_row, *by_class)), axis=1)
    return lax.platform_dependent(
        *by_row, cpu=lambda *rows: _in_blocks(folded, how, rows), default=plainly
    )


def totals(*vectors: jax.Array) -> jax.Array:
    """`sums`, without its copy of long vectors. A product with ones would lose digits."""
    return sums(*vectors) if is_small(vectors[0]) else jnp.stack([jnp.sum(x) for x in vectors])


def sum_terms(terms: Terms, *vectors: jax.Array, plain: bool = False) -> list[jax.Array]:
    """The sum of each elementwise term of some vectors, of which the last holds weights."""
    found = terms(*vectors)
    if plain or is_small(vectors[0]):
        return list(totals(*found))

    def of_block(reduce: reductions.Reducer, *block: jax.Array) -> jax.Array:
        first, weights, *rest = (x.ravel() for x in block)
        return jnp.stack(reduce(terms, (SUM,) * len(found), first, *rest, weights, fold=_FOLD))

    first, *rest, weights = vectors
    table = first[:, None]
    return list(reductions.sum_blocks(of_block, table, weights, *rest, most_rows=_VECTOR_BLOCK))


def maxima(terms: Terms, *vectors: jax.Array) -> list[jax.Array]:
    """The greatest of each of two or more elementwise terms. It has no derivative."""
    found = terms(*vectors)
    if is_small(vectors[0]) and reductions.tuned_for_cpu():
        return _together(found, MAX)
    return reductions.reduce_last(terms, (MAX,) * len(found), *vectors, fold=_FOLD)


def along_classes(summed: Operands, maxima: Operands = ()) -> list[jax.Array]:
    """Sums, then maxima, over the last axis of arrays of one shape. It has no derivative.

    Over a short axis they compile to one kernel, in place of three each.
    """
    how, parts = [SUM] * len(summed) + [MAX] * len(maxima), [*summed, *maxima]
    if is_fixed(parts[0].shape) and parts[0].shape[-1] <= _SHORT:
        return reductions.reduce_together(parts, how, -1)
    return reductions.reduce_plainly(lambda: parts, how)


def _together(parts: Sequence[jax.Array], how: Reduction) -> list[jax.Array]:
    return reductions.reduce_together(parts, [how] * len(parts), -parts[0].ndim)


def is_small(table: jax.Array) -> bool:
    """Whether it is compiling, not running, that takes the time."""
    return is_fixed(table.shape) and table.size <= _SMALL


def _in_blocks(terms: Terms, how: Reduction, operands: Operands) -> jax.Array:
    rows, columns = operands[0].shape
    blocks = max(math.ceil(rows * columns / _BLOCK_ELEMENTS), 2 if rows % _FOLD else 1)
    size = math.ceil(rows / (blocks * _FOLD)) * _FOLD

    def of_block(first: jax.Array | np.int32) -> jax.Array:
        start = jnp.minimum(first, rows - size)  # The last block overlaps the one before.
        parts = (reductions.cut(x, start, size).reshape(_FOLD, size // _FOLD, -1) for x in operands)
        found = terms(*parts)
        if rows % size:
            is_new = (start + jnp.arange(size) >= first).reshape(_FOLD, -1, 1)
            found = [jnp.where(is_new, x, how.identity) for x in found]
        partial = _together(found, how)
        if how is not SUM:
            return jnp.stack(_together(partial, how))
        # A product is several times as fast as XLA's sum over a leading axis.
        return jnp.stack([jnp.ones(len(x), x.dtype) @ x for x in partial])

    if size == rows:
        return of_block(np.int32(0))
    each = lax.map(of_block, np.arange(0, rows, size, dtype=np.int32))
    return jnp.tensordot(jnp.ones(len(each), each.dtype), each, 1) if how is SUM else each.max(0)
