"""The score test for a shift of the logits, from one pass at a fitted temperature.

It allows for the temperature having been fitted. Otherwise it would miss a large shift, most of
which a high temperature absorbs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import columns, reductions, tiles
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.reductions import SUM
from jaxcal._src.passes.summary import pick
from jaxcal._src.solvers.logistic_model import logistic_terms
from jaxcal._src.solvers.temperature import Optimum

_LOWEST, _HIGHEST = -80.0, 60.0  # Of a scaled logit, so that its moments stay finite.
_RARE = 0.1  # It is added to a count's variance, so that no one row decides.
_MATERIAL = 0.05  # Of the loss.


class Evidence(NamedTuple):
    """What the score test finds.

    Attributes:
        excess: The χ² statistic, less its mean when nothing is shifted.
        deviation: Its standard deviation then.
        bias: The intercepts after one cautious Newton step.
        growth: The relative change of β in that step.
        information: The curvature of the summed loss in log β, when the biases follow β.
    """

    excess: jax.Array
    deviation: jax.Array
    bias: jax.Array
    growth: jax.Array
    information: jax.Array


class _Sums(NamedTuple):
    """Derivatives of the summed loss in log β, and in each class's bias."""

    slope: jax.Array
    curvature: jax.Array
    gradient: jax.Array
    coupling: jax.Array
    variance: jax.Array
    ceiling: jax.Array  # A diagonal that bounds the Hessian in the biases.


def score_test(samples: Samples, beta: jax.Array) -> Evidence:
    """The evidence that the classes need intercepts beside the inverse temperature `beta`."""
    samples, beta = lax.stop_gradient((samples, beta))
    k = samples.raw.classes
    slope, curvature, gradient, coupling, variance, ceiling = (
        _sum_two(samples, beta) if k == 2 else _sum_many(samples, beta)
    )
    # A guard leaves β short of its optimum, which is no evidence of a shift.
    gradient = gradient - coupling * ratio(jnp.minimum(slope, 0), curvature)
    tilt, scale = ratio(coupling, ceiling), (k - 1) / k / (variance + _RARE)
    # A rare class's count is Poisson, whose square varies more than a normal's does.
    spread = 2 * k / (k - 1) * (scale * variance) ** 2 + scale**2 * variance
    terms = scale * (gradient**2 - variance), spread, tilt * gradient, tilt * coupling
    excess, spread, push, absorbed = jnp.sum(jnp.stack(terms), axis=1)
    information = jnp.maximum(curvature - absorbed, 1e-6 * curvature)
    growth = ratio(push, information)
    bias = -gradient / (variance * k / (k - 1) + 1) - coupling * growth / (ceiling + 1)
    return Evidence(excess + push * growth, jnp.sqrt(spread + _RARE), bias, growth, information)


def shift_matters(samples: Samples, optimum: Optimum) -> jax.Array | bool:
    """Whether an intercept would remove a material part of the refinement loss, beyond doubt.

    It is false where only one class occurs, since an intercept would then remove everything and
    mean nothing; and for `Projected`, which takes no intercept.
    """
    if samples.raw.head is not None:
        return False
    excess, deviation = score_test(samples, optimum.beta)[:2]
    is_material = excess / 2 > _MATERIAL * samples.total * lax.stop_gradient(
        optimum.refinement_loss
    )
    return is_material & (excess > 10 * deviation) & has_two_classes(samples)


def log_odds(samples: Samples) -> jax.Array:
    """The finite log-odds of two classes, as a vector."""
    s = samples.predictions.logits()
    most = jnp.finfo(s.dtype).max / 4
    return jnp.clip(s, -most, most).ravel()


def has_two_classes(samples: Samples) -> jax.Array | bool:
    """Whether the labels are not all of one class."""
    if samples.is_soft and samples.raw.classes > 2:
        return True
    y = samples.outcomes() if samples.raw.classes == 2 else samples.labels.astype(jnp.float32)
    ends = jnp.max(jnp.where(samples.live[None], jnp.stack([-y, y]), -jnp.inf).reshape(2, -1), 1)
    return -ends[0] < ends[1]


def _sum_two(samples: Samples, beta: jax.Array) -> _Sums:
    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        u = jnp.clip(beta * s, _LOWEST, -_LOWEST)
        _, g, h = logistic_terms(u, t, w)
        return [g * u, h * u * u, g, h * u, h]

    rows = log_odds(samples), samples.outcomes().ravel(), samples.weights.ravel()
    slope, curvature, g, c, h = reductions.reduce_last(terms, (SUM,) * 5, *rows, fold=4)
    signs, both = jnp.array([-1, 1], h.dtype), jnp.full(2, h)
    return _Sums(slope, curvature, signs * g, signs * c, both, 2 * both)


def _sum_many(samples: Samples, beta: jax.Array) -> _Sums:
    k, w = samples.raw.classes, samples.weights.reshape(-1, 1)
    z = tiles.Source.of(samples.raw).values.reshape(-1, k)
    labels = samples.labels.reshape(-1, k if samples.is_soft else 1)
    if samples.is_soft:
        own = jnp.sum(jnp.where(labels > 0, labels * widen(z), 0), axis=1, keepdims=True)
    else:
        own = widen(pick(z, labels[:, 0]))[:, None]

    def scaled(z: jax.Array, own: jax.Array) -> tuple[jax.Array, jax.Array]:
        u = beta * (widen(z) - own)  # A row of weight zero may hold NaN, which this replaces.
        u = jnp.where(u > _LOWEST, jnp.where(u < _HIGHEST, u, _HIGHEST), _LOWEST)
        return u, exp2(u * (1 / LN2))

    def moments(z: jax.Array, own: jax.Array) -> list[jax.Array]:
        u, e = scaled(z, own)
        return [e, e * u, e * u * u]

    def by_class(z: jax.Array, own: jax.Array, *rows: jax.Array) -> list[jax.Array]:
        (u, e), (y, w, scale, mean) = scaled(z, own), rows
        q = e * scale
        y = y if samples.is_soft else y == lax.broadcasted_iota(y.dtype, z.shape, z.ndim - 1)
        return [w * x for x in (q - y, q * (u - mean), q * (1 - q), q)]

    total, first, second = (x[:, None] for x in reductions.reduce_last(moments, (SUM,) * 3, z, own))
    mean = first / total
    found = columns.reduce_columns(by_class, SUM, [z, own, labels, w, 1 / total, mean])
    return _Sums(jnp.sum(w * mean), jnp.sum(w * (second / total - mean**2)), *found)
