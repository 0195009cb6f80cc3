"""The first pass over the logits, which checks them and gives all that is needed at T = 1.

What a caller does not use, the compiler drops.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import below
from jaxcal._src.inputs.predictions import widen
from jaxcal._src.inputs.samples import RowSummary
from jaxcal._src.passes import reductions, tiles
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.reductions import MAX, SUM, Reducer
from jaxcal._src.passes.tiles import Source


def summarize(source: Source, labels: jax.Array, *, is_stored: bool = False) -> RowSummary:
    """The summary of each row. A row that holds NaN has a NaN `excess`.

    It compiles sooner if the logits are known to be stored, as outside `jit`.
    """
    as_it_is = source.classes == 2 or (is_stored and source.head is None)
    read = _summarize if as_it_is else partial(reductions.on_stored, _summarize)
    return tiles.map_rows(read, source, labels, derivative=_plain_summary)


def blank(summary: RowSummary, keep: jax.Array, classes: int) -> RowSummary:
    """Gives all rows but `keep` the summary of equal logits."""
    flat = RowSummary(0, classes - 1, classes - 1, 0, 0, 0, classes, jnp.inf, 0)  # type: ignore[arg-type]
    return jax.tree.map(lambda x, fill: jnp.where(keep, x, fill), summary, flat)


def pick(values: jax.Array, labels: jax.Array) -> jax.Array:
    """Each row's entry at its label, which must be in range."""
    if values.shape[-1] == 2:  # A gather is not vectorised, nor is the work that is fused with it.
        return jnp.where(labels == 1, values[..., 1], values[..., 0])
    return jnp.take_along_axis(values, labels[..., None], -1, mode="promise_in_bounds")[..., 0]


def margins(z: jax.Array, labels: jax.Array, top: jax.Array) -> jax.Array:
    """How far each row's label is below its top, in a tile."""
    if labels.ndim < z.ndim:
        rival = widen(pick(z, 1 - labels)) if z.shape[-1] == 2 else top
        return 0 - below(widen(pick(z, labels)), rival)

    def terms(z: jax.Array, y: jax.Array, top: jax.Array) -> list[jax.Array]:
        return [jnp.where(y > 0, -y * below(widen(z), top), 0)]

    return reductions.reduce_last(terms, (SUM,), z, labels, top[..., None])[0]


def plain_margins(d: jax.Array, labels: jax.Array) -> jax.Array:
    """`margins` of d = z - top, with no gather: its gradient then fuses with the softmax's."""
    if labels.ndim == d.ndim:
        return -jnp.sum(labels * jnp.where(jnp.isfinite(d), d, 0), axis=-1)
    is_label = lax.broadcasted_iota(labels.dtype, d.shape, d.ndim - 1) == labels[..., None]
    return -jnp.sum(jnp.where(is_label, d, 0), axis=-1)


def _summarize(z: jax.Array, labels: jax.Array) -> RowSummary:
    def terms(z: jax.Array, top: jax.Array, left: jax.Array) -> list[jax.Array]:
        # The top's own 1 is left out, so that a small remainder survives. XLA's max can drop a
        # NaN; these sums cannot.
        d, is_top = widen(z) - top, widen(z) >= top
        e = jnp.where(is_top, 0, exp2(d * (1 / LN2), may_underflow=True))
        second, first = jnp.where(is_top, -jnp.inf, d), jnp.where(is_top, left, 0)
        return [e, e * e, is_top.astype(d.dtype), second, first]

    def of_block(reduce: Reducer, z: jax.Array, top: jax.Array) -> list[jax.Array]:
        return reduce(terms, (SUM,) * 3 + (MAX,) * 2, z, top[..., None], reductions.countdown(z))

    def true(z: jax.Array, y: jax.Array) -> list[jax.Array]:
        return [jnp.where(y > 0, -widen(z), -jnp.inf)]

    if z.shape[-1] == 2:  # With no reduction, this fuses with whatever made the two columns.
        zero, one = widen(z[..., 0]), widen(z[..., 1])
        top = jnp.maximum(zero, one)
        rest, squares, ties, second, _ = terms(jnp.minimum(zero, one), top, top)
        ties, left = ties + 1, zero >= one
    else:
        top = widen(reductions.max_last(z).astype(z.dtype))
        rest, squares, ties, second, left = reductions.map_blocks(of_block, z, top)
    is_soft = labels.ndim == z.ndim
    least = -reductions.reduce_last(true, (MAX,), z, labels)[0] if is_soft else pick(z, labels)
    return RowSummary(
        top=top,
        excess=rest + (ties - 1),
        squares=squares + (ties - 1),
        margin=margins(z, labels, top),
        peak=jnp.zeros_like(top),
        guess=z.shape[-1] - 1 - left.astype(jnp.int32),
        ties=ties,
        gap=-second,
        true_logit=widen(least),
    )


def _plain_summary(found: RowSummary, z: jax.Array, labels: jax.Array) -> RowSummary:
    usable = jnp.isfinite(found.top + found.excess)
    d = jnp.where(usable[..., None], widen(z) - found.top[..., None], 0)
    return found._replace(
        excess=jnp.sum(jnp.exp(d), axis=-1) - 1,
        squares=jnp.sum(jnp.exp(2 * d), axis=-1) - 1,
        margin=plain_margins(d, labels),
        peak=-plain_margins(d, found.guess),
    )
