"""The score test for a shift of the logits, from one pass at a fitted temperature.

It allows for the temperature having been fitted. Otherwise it would miss a large shift, most of
which a high temperature absorbs.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions, tiles
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.summary import pick
from jaxcal._src.solvers.logistic_model import logistic_terms
from jaxcal._src.solvers.temperature import Optimum

_LOWEST, _HIGHEST = -80.0, 60.0  # Of a scaled logit, so that its moments stay finite.
_MATERIAL = 0.05  # Of the loss.


class Evidence(NamedTuple):
    """What the score test finds.

    Attributes:
        statistic: Without a shift it is about χ², with one degree of freedom less than classes.
        squared_bias: ‖b‖² after one cautious Newton step.
        information: The curvature of the summed loss in log β, when the biases follow β.
    """

    statistic: jax.Array
    squared_bias: jax.Array
    information: jax.Array

    def exceeds(self, classes: int, deviations: float) -> jax.Array:
        """Whether the statistic is that many standard deviations above what chance gives."""
        return self.statistic > classes - 1 + deviations * math.sqrt(2 * (classes - 1))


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
    tilt = ratio(coupling, ceiling)
    terms = gradient**2 / (variance + 1e-3), tilt * gradient, tilt * coupling
    plain, push, absorbed = jnp.sum(jnp.stack(terms), axis=1)
    information = jnp.maximum(curvature - absorbed, 1e-6 * curvature)
    growth = ratio(push, information)
    bias = (gradient + coupling * growth) / (ceiling + 1)
    return Evidence((k - 1) / k * plain + push * growth, jnp.sum(bias**2), information)


def shift_matters(samples: Samples, optimum: Optimum) -> jax.Array | bool:
    """Whether an intercept would remove a material part of the refinement loss, beyond doubt.

    It is false where only one class occurs, since an intercept would then remove everything and
    mean nothing; and for `Projected`, which takes no intercept.
    """
    if samples.raw.head is not None:
        return False
    k, evidence = samples.raw.classes, score_test(samples, optimum.beta)
    gain = (evidence.statistic - (k - 1)) / 2
    is_material = gain > _MATERIAL * samples.total * lax.stop_gradient(optimum.refinement_loss)
    return is_material & evidence.exceeds(k, 10) & has_two_classes(samples)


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
    source = tiles.Source.of(samples.raw)
    of_block = functools.partial(_sum_block, beta=beta)
    return tiles.sum_rows(of_block, source, samples.weights, samples.labels)


def _sum_block(
    reduce: Reducer, z: jax.Array, w: jax.Array, labels: jax.Array, beta: jax.Array
) -> _Sums:
    k, is_soft = z.shape[-1], labels.ndim == z.ndim
    z, w = z.reshape(-1, k), w.reshape(-1, 1)
    labels = labels.reshape(-1, k if is_soft else 1)
    if is_soft:
        own = jnp.sum(jnp.where(labels > 0, labels * widen(z), 0), axis=1, keepdims=True)
    else:
        own = widen(pick(z, labels[:, 0]))[:, None]

    def scaled(z: jax.Array, own: jax.Array) -> tuple[jax.Array, jax.Array]:
        u = beta * (widen(z) - own)  # A row of weight zero may hold NaN, which this replaces.
        u = jnp.where(u > _LOWEST, jnp.minimum(u, _HIGHEST), _LOWEST)
        return u, exp2(u * (1 / LN2))

    def moments(z: jax.Array, own: jax.Array) -> list[jax.Array]:
        u, e = scaled(z, own)
        return [e, e * u, e * u * u]

    total, first, second = (x[:, None] for x in reduce(moments, (SUM,) * 3, z, own))
    mean, (u, e) = first / total, scaled(z, own)
    q = e / total
    y = labels if is_soft else labels == jnp.arange(k, dtype=labels.dtype)[None]
    by_class = (jnp.sum(w * x, axis=0) for x in (q - y, q * (u - mean), q * (1 - q), q))
    return _Sums(jnp.sum(w * mean), jnp.sum(w * (second / total - mean**2)), *by_class)
