"""The sums from which a stream finds the loss at both ends of the range of temperatures."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.inputs.predictions import MASK_DEPTH, widen
from jaxcal._src.inputs.samples import RowSummary
from jaxcal._src.passes import softmax, tiles
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.softmax import Rows

_MASK_MARGINS = 1e7


class LossLimits(NamedTuple):
    """Weighted sums that give the loss as it is, and as β → 0 and β → ∞. See `softmax`.

    Attributes:
        loss: The loss at β = 1.
        margin: M.
        mistakes: The weight of the rows with a positive margin.
        chance_loss: The loss as β → 0, with masked classes left out.
        chance_margin: -A'(0), the margin that a random label would have.
        tie_loss: A(∞), which is not 0 where classes tie for the top.
        closeness: k / gap, where a row's gap is that between its two largest distinct logits.
    """

    loss: jax.Array
    margin: jax.Array
    mistakes: jax.Array
    chance_loss: jax.Array
    chance_margin: jax.Array
    tie_loss: jax.Array
    closeness: jax.Array


def mask_depth(margin: jax.Array) -> jax.Array:
    """How far below its row's top a logit is a mask, given the mean margin.

    It then still weighs nothing when β is so small that all else is uniform.
    """
    return jnp.maximum(MASK_DEPTH, _MASK_MARGINS * margin)


def loss_limits(rows: Rows, found: RowSummary) -> LossLimits:
    """The sums for `softmax.read`'s result, from one pass with no exponential."""
    per_row = [
        softmax.losses_of(found),
        found.margin,
        (found.margin > 0).astype(found.margin.dtype),
        jnp.log(found.ties),
        jnp.minimum(rows.source.classes / found.gap, 1e24),
    ]
    loss, margin, mistakes, tie_loss, closeness = softmax.weighted_sums(per_row, rows.weights)
    depth = jnp.nan_to_num(mask_depth(margin / jnp.sum(rows.weights)), nan=MASK_DEPTH)

    def terms(z: jax.Array, top: jax.Array) -> list[jax.Array]:
        d = widen(z) - top
        return [(d > -depth).astype(d.dtype), jnp.where(d > -depth, d, 0)]

    def at_chance(reduce: Reducer, z: jax.Array, weights: jax.Array, top: jax.Array) -> jax.Array:
        count, total = reduce(terms, (SUM, SUM), z, top[..., None])
        return softmax.weighted_sums([jnp.log(count), -total / count], weights)

    chance_loss, chance_margin = tiles.sum_rows(at_chance, rows.source, rows.weights, rows.top)
    return LossLimits(loss, margin, mistakes, chance_loss, chance_margin, tie_loss, closeness)
