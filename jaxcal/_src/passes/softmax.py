"""The passes over the logits.

With d = z - max(z) in each row and β = 1/T, the mean log loss is A(β) + β·M, where
A(β) = mean log Σ exp(βd) and the margin M is the mean of -d at the label. The labels enter
through M alone, and the derivatives of A are the cumulants of d under softmax(βd).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import log1p
from jaxcal._src.inputs.predictions import MASK_DEPTH, widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions
from jaxcal._src.passes.faults import pick
from jaxcal._src.passes.reductions import MAX, SUM, Reducer

_LOWEST_EXPONENT = -80.0  # Keeps exp clear of denormals, and 0·inf out of the moments.
_MASK_MARGINS = 1e7


class Rows(NamedTuple):
    """What a pass reads.

    Attributes:
        logits: `(..., k)`, in the dtype given. Rows of weight zero may hold anything, since
            cleaning them would copy the array.
        weights: Passes return sums under these weights.
        top: Each row's largest logit; 0 in rows of weight zero.
        labels: Indices or distributions.
    """

    logits: jax.Array
    weights: jax.Array
    top: jax.Array
    labels: jax.Array


class Survey(NamedTuple):
    """Weighted sums that give the loss as it is, and at both ends of the range of β.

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


def rows_of(samples: Samples, weights: jax.Array) -> Rows:
    """The input of the passes, under `weights`."""
    if samples.raw.is_logits and not samples.raw.is_binary:
        logits, top = samples.raw.values, samples.top
    else:
        logits = samples.predictions.class_logits()
        (top,) = reductions.reduce_last(lambda z: (z,), (MAX,), lax.stop_gradient(logits))
    return Rows(logits, weights, jnp.where(samples.live, top, 0), samples.labels)


def survey(rows: Rows) -> tuple[Survey, jax.Array]:
    """Returns the survey, and the least gap of any row, from one pass."""
    margins = _margins(rows)
    margin = jnp.sum(rows.weights * margins)
    mistakes = jnp.sum(jnp.where(margins > 0, rows.weights, 0))
    # A logit is a mask if it still weighs nothing when β is so small that all else is uniform.
    depth = jnp.maximum(MASK_DEPTH, _MASK_MARGINS * margin / jnp.sum(rows.weights))
    depth = jnp.nan_to_num(depth, nan=MASK_DEPTH)

    def terms(z: jax.Array, top: jax.Array) -> list[jax.Array]:
        d = widen(z) - top
        below, unmasked = d < 0, d > -depth
        return [
            jnp.where(below, jnp.exp(d), 0),
            (~below).astype(d.dtype),
            unmasked.astype(d.dtype),
            jnp.where(unmasked, d, 0),
            jnp.where(below, d, -jnp.inf),
        ]

    def summarize(
        reduce: Reducer, z: jax.Array, weights: jax.Array, top: jax.Array
    ) -> tuple[list[jax.Array], jax.Array]:
        rest, ties, count, total, second = reduce(terms, (SUM,) * 4 + (MAX,), z, top[..., None])
        per_row = [
            log1p(rest + (ties - 1)),
            jnp.log(count),
            -total / count,
            jnp.log(ties),
            jnp.minimum(z.shape[-1] / -second, 1e24),
        ]
        return _weighted_sums(per_row, weights), jnp.max(jnp.where(weights > 0, second, -jnp.inf))

    sums, second = reductions.reduce_rows(summarize, rows.logits, rows.weights, rows.top)
    return Survey(sums[0] + margin, margin, mistakes, *sums[1:]), -second


def cumulants(rows: Rows, betas: jax.Array) -> jax.Array:
    """A(β(1 + δ)) and its first four derivatives at δ = 0, in one pass for each β.

    Args:
        rows: The data.
        betas: One inverse temperature, or a vector of them.

    Returns:
        An array of shape `(*betas.shape, 5)`.
    """

    def summarize(
        reduce: Reducer, z: jax.Array, weights: jax.Array, top: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def at(beta: jax.Array) -> jax.Array:
            def terms(z: jax.Array, top: jax.Array) -> list[jax.Array]:
                u = jnp.maximum(beta * (widen(z) - top), _LOWEST_EXPONENT)
                e = jnp.exp(u)
                return [e, e * u, e * u * u, e * u * u * u, e * u * u * u * u]

            total, *raw = reduce(terms, (SUM,) * 5, z, top[..., None])
            m1, m2, m3, m4 = (moment / total for moment in raw)
            variance = m2 - m1**2
            third = m3 - m1 * (3 * variance + m1**2)
            fourth = m4 - m1 * (4 * third + m1 * (6 * variance + m1**2)) - 3 * variance**2
            return jnp.stack(_weighted_sums([jnp.log(total), m1, variance, third, fourth], weights))

        return lax.map(at, betas) if betas.ndim else at(betas), jnp.zeros_like(weights, shape=())

    return reductions.reduce_rows(summarize, rows.logits, rows.weights, rows.top)[0]


def row_losses(rows: Rows, beta: jax.Array | float) -> jax.Array:
    """Each row's log loss at β (one, or one per row), in plain code that can be differentiated."""
    beta = jnp.broadcast_to(beta, rows.top.shape)
    d = widen(rows.logits) - rows.top[..., None]
    d = jnp.where((rows.weights > 0)[..., None], d, 0)
    matters = lax.stop_gradient(beta[..., None] * d) > _LOWEST_EXPONENT
    u = beta[..., None] * jnp.where(matters, d, 0)
    # Σ exp(u) - 1, with the 1 taken from the top class so that a small remainder survives.
    is_top = lax.stop_gradient(d) == 0
    excess = jnp.where(is_top, jnp.expm1(u), jnp.where(matters, jnp.exp(u), 0))
    excess = jnp.sum(excess, axis=-1) + (jnp.sum(is_top, axis=-1) - 1).astype(u.dtype)
    if rows.labels.ndim == d.ndim:
        at_label = jnp.sum(rows.labels * jnp.where(jnp.isfinite(d), d, 0), axis=-1)
    else:
        at_label = pick(d, rows.labels)
    return jnp.log1p(excess) - beta * at_label


def plain_loss(rows: Rows, beta: jax.Array | float) -> jax.Array:
    """The weighted sum of `row_losses`, from which the fast passes get their derivatives."""
    return jnp.sum(rows.weights * row_losses(rows, beta))


@jax.custom_jvp
def total_loss(rows: Rows) -> jax.Array:
    """The loss at β = 1."""
    return survey(rows)[0].loss


@total_loss.defjvp
def _total_loss_jvp(primals: tuple[Rows], tangents: tuple[Rows]) -> tuple[jax.Array, jax.Array]:
    return jax.jvp(lambda rows: plain_loss(rows, 1.0), primals, tangents)


def _margins(rows: Rows) -> jax.Array:
    if rows.labels.ndim == rows.logits.ndim:
        (margins,) = reductions.reduce_last(
            lambda z, y, top: (jnp.where(y > 0, y * (top - widen(z)), 0),),
            (SUM,),
            rows.logits,
            rows.labels,
            rows.top[..., None],
        )
    else:
        margins = rows.top - widen(pick(rows.logits, rows.labels))
    return jnp.where(rows.weights > 0, margins, 0)


def _weighted_sums(per_row: list[jax.Array], weights: jax.Array) -> list[jax.Array]:
    return [jnp.sum(jnp.where(weights > 0, weights * x, 0)) for x in per_row]
