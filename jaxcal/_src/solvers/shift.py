"""The score test for a shift of the logits, from one pass at a fitted temperature.

It allows for the temperature having been fitted. Otherwise it would miss a large shift, most of
which a high temperature absorbs.

With s = Σ(y - q) and v = Σq(1 - q) for each class, the statistic is (k - 1)/k·Σ s²/(v + 0.1), plus
what β would gain by moving with the bias. Two standard deviations above its mean earn an intercept.
Ten give a measure its `SHIFT` warning, if an intercept would also remove 5% of the refinement loss.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import columns, tiles
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.ranking import sum_by_bin
from jaxcal._src.passes.summary import pick
from jaxcal._src.solvers.temperature import Optimum

_LOWEST, _HIGHEST = -60.0, 60.0  # Of a scaled logit, so that its moments stay finite.
_RARE = 0.1  # It is added to a count's variance, so that no one row decides.
_MATERIAL = 0.05  # Of the loss.


class Evidence(NamedTuple):
    """What the score test finds.

    Attributes:
        excess: The χ² statistic, less its mean when nothing is shifted.
        deviation: Its standard deviation then.
        bias: The intercepts after one Newton step with λ = 1; of two classes, their difference.
        variance: Σq(1 - q) in each class.
        skew: That over Σq; of two classes, 0.
        growth: The relative change of β in that step.
        information: The curvature of the summed loss in log β, when the biases follow β.
        is_mixed: Whether more than one class occurs.
    """

    excess: jax.Array
    deviation: jax.Array
    bias: jax.Array
    variance: jax.Array
    skew: jax.Array
    growth: jax.Array
    information: jax.Array
    is_mixed: jax.Array


class _Sums(NamedTuple):
    """Derivatives of the summed loss in log β, and in each bias. Two classes have one bias."""

    slope: jax.Array
    curvature: jax.Array
    gradient: jax.Array
    coupling: jax.Array
    variance: jax.Array
    ceiling: jax.Array  # A diagonal that bounds the Hessian in the biases.
    is_mixed: jax.Array


def score_test(samples: Samples, beta: jax.Array) -> Evidence:
    """The evidence that the classes need intercepts beside the inverse temperature `beta`."""
    samples, beta = lax.stop_gradient((samples, beta))
    k = samples.raw.classes
    sums, free = (_sum_two(samples, beta), 1) if k == 2 else (_sum_many(samples, beta), 1 - 1 / k)
    slope, curvature, gradient, coupling, variance, ceiling, is_mixed = sums
    # A guard leaves β short of its optimum, which is no evidence of a shift.
    gradient -= coupling * ratio(jnp.minimum(slope, 0), curvature)
    tilt, scale = ratio(coupling, ceiling), free / (variance + _RARE)
    # A rare class's count is Poisson, whose square varies more than a normal's does.
    spread = 2 / free * (scale * variance) ** 2 + scale**2 * variance
    terms = scale * (gradient**2 - variance), spread, tilt * gradient, tilt * coupling
    excess, spread, push, absorbed = terms if k == 2 else columns.along_classes(terms)

    push -= jnp.maximum(slope, 0)
    information = jnp.maximum(curvature - absorbed, 1e-6 * curvature)
    growth = jnp.maximum(ratio(push, information), -1)
    excess += growth * (2 * push - growth * information)
    bias = -gradient / (variance / free + 1) - coupling * growth / (ceiling + 1)
    deviation = jnp.sqrt(spread + _RARE)
    skew = ratio(variance, ceiling) * (k > 2)
    return Evidence(excess, deviation, bias, variance, skew, growth, information, is_mixed)


def shift_matters(samples: Samples, optimum: Optimum) -> jax.Array | bool:
    """Whether an intercept would remove a material part of the refinement loss, beyond doubt.

    It is false where only one class occurs, since an intercept would then remove everything and
    mean nothing; and for `Projected`, which takes no intercept.
    """
    if samples.raw.head is not None:
        return False
    found = score_test(samples, optimum.beta)
    material = 2 * _MATERIAL * samples.total * optimum.refinement_loss
    return (found.excess > jnp.maximum(material, 10 * found.deviation)) & found.is_mixed


def _scaled(u: jax.Array) -> jax.Array:
    """Holds a scaled logit in range. It replaces NaN, which a row of weight zero may hold."""
    return jnp.where(u > _LOWEST, jnp.where(u < _HIGHEST, u, _HIGHEST), _LOWEST)


def _sum_two(samples: Samples, beta: jax.Array) -> _Sums:
    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        u, t = _scaled(beta * s), t.astype(w.dtype)
        e = exp2(jnp.abs(u) * (-1 / LN2))
        unlikely = e / (1 + e)
        g, h = jnp.where(u > 0, 1 - t - unlikely, unlikely - t), unlikely * (1 - unlikely)
        return [w * x for x in (g * u, h * u * u, g, h * u, h, t, 1 - t)]

    outcomes = samples.outcomes() if samples.is_soft else samples.labels  # Converted in the pass.
    rows = [x.ravel() for x in (samples.predictions.logits(), outcomes, samples.weights)]
    slope, curvature, gradient, coupling, variance, ones, zeros = columns.sum_terms(terms, *rows)
    return _Sums(slope, curvature, gradient, coupling, variance, variance, (ones > 0) & (zeros > 0))


def _sum_many(samples: Samples, beta: jax.Array) -> _Sums:
    k, w = samples.raw.classes, samples.weights.reshape(-1, 1)
    z = tiles.Source.of(samples.raw).values.reshape(-1, k)
    if samples.is_soft:
        labels = samples.labels.reshape(-1, k)
        own = jnp.sum(jnp.where(labels > 0, labels * widen(z), 0), axis=1, keepdims=True)
        counts = jnp.sum(w * labels, axis=0)
    else:
        labels = samples.labels.ravel()
        own, counts = widen(pick(z, labels))[:, None], sum_by_bin(w[:, 0], labels, k)

    def moments(z: jax.Array, own: jax.Array) -> list[jax.Array]:
        u = _scaled(beta * (widen(z) - own))
        e = exp2(u * (1 / LN2))
        return [e, e * u, e * u * u]

    def by_class(z: jax.Array, own: jax.Array, *rows: jax.Array) -> list[jax.Array]:
        u, (w, scale, mean) = _scaled(beta * (widen(z) - own)), rows
        q = exp2(u * (1 / LN2)) * scale
        return [w * q, w * q * (u - mean), w * q * (1 - q)]

    total, first, second = (x[:, None] for x in columns.sum_rows(moments, [z, own]))
    mean = first / total
    expected, coupling, variance = columns.reduce_columns(by_class, [z, own, w, 1 / total, mean])
    slope, curvature = columns.totals((w * mean)[:, 0], (w * (second / total - mean**2))[:, 0])
    is_mixed = jnp.sum(counts > 0) > 1
    return _Sums(slope, curvature, expected - counts, coupling, variance, expected, is_mixed)
