"""Where a calibrator puts probabilities of exactly 0 and 1, and how a fit learns that."""

import dataclasses
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.numerics import bisect, ratio
from jaxcal._src.base.record import Log
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.samples import Samples

Floor: TypeAlias = float | Log
"""The least probability that a calibrator reads: given, or learned. At 0, zeros are masks."""

_HIGHEST = math.log(0.25)
_LOWEST = -700.0  # Its exponential is a normal float64, as the stored entry needs.
_BETA_RANGE, _BETA_STEPS = 64.0, 8
_HARMLESS = 3.0  # A mistake by this much in log-odds is an ordinary row.


def check(eps: float) -> float:
    """Checks a floor that is given."""
    if arguments.is_traced(eps) or not 0 <= (value := float(eps)) < 0.5:
        raise arguments.bad_option("eps", f"must be a Python number from 0 to 0.5, got {eps}.")
    return value


def apply(predictions: Predictions, eps: Floor, *, clip: bool) -> Predictions:
    """Reads each probability as max(p, eps), or with `clip` as within [eps, 1 - eps].

    Logits stay as they are. Two classes must have been made binary.
    """
    if predictions.is_logits:
        return predictions
    z = predictions.exact_logits()
    if isinstance(eps, Log) or check(eps):
        least = jnp.asarray(eps.value if isinstance(eps, Log) else math.log(eps), z.dtype)
        if not predictions.is_binary:
            z = jnp.where(z < least, least, z)
        else:
            limit = jnp.log1p(-jnp.exp(least)) - least
            held = limit if clip else jax.nn.log_sigmoid(jnp.abs(z)) - least
            z = jnp.where(jnp.abs(z) > limit, jnp.sign(z) * held, z)
    return dataclasses.replace(predictions, log_odds=z, floored=None)


def may_have_zeros(predictions: Predictions) -> bool:
    """False for host arrays that have none, whose fit then compiles a third less."""
    p = predictions.values
    if predictions.is_logits or not isinstance(p, np.ndarray):
        return not predictions.is_logits
    return not (p.min() > 0 and (p.max() < 1 if predictions.is_binary else True))


def settle(
    samples: Samples, eps: float, *, learn: bool, clip: bool, zeros: bool = True
) -> tuple[Samples, Floor]:
    """The samples that a fit should see, and the floor that its calibrator must keep.

    A learned floor lies below every positive probability. If there are no zeros, it is `eps`,
    unless that would touch a row. `clip` is as in `apply`, and marks a binary curve. `zeros`
    is from `may_have_zeros`.
    """
    if samples.raw.is_logits:
        return samples, eps
    floor: Floor = eps
    if learn:
        z = lax.stop_gradient(samples.predictions).exact_logits()
        if samples.raw.is_binary:
            nearest = jax.nn.log_sigmoid(-jnp.max(jnp.where(jnp.isinf(z), 0, jnp.abs(z))))
        else:
            nearest = jnp.min(jnp.where(jnp.isinf(z) | ~samples.mask[..., None], 0, z))
        highest = jnp.minimum(nearest - math.log(2), _HIGHEST)
        least = jnp.where(nearest > math.log(eps), math.log(eps), highest)
        if zeros:
            placed, weights = _place_zeros(samples, z, highest, is_curve=clip)
            samples = samples._replace(weights=weights)
            least = jnp.where(jnp.any(jnp.isinf(z)), placed, least)
        floor = Log(least)
    return samples._replace(raw=apply(samples.raw, floor, clip=clip)), floor


def _place_zeros(
    samples: Samples, z: jax.Array, highest: jax.Array, *, is_curve: bool
) -> tuple[jax.Array, jax.Array]:
    """The floor's logarithm, and weights in which a few wrong certainties cannot bend the fit."""
    fixed = lax.stop_gradient(samples)
    if fixed.raw.is_binary:
        y = fixed.outcomes()
        wrong = jnp.where(jnp.isinf(z), jnp.where(z > 0, 1 - y, y), 0)
    else:
        wrong = jnp.sum(jnp.where(jnp.isinf(z), fixed.targets(), 0), axis=-1)
    mistakes, floor, depth = jnp.sum(fixed.weights * wrong), highest, -highest
    if not is_curve:
        floor, depth = lax.cond(
            jnp.any(jnp.isinf(z)),
            lambda: _as_a_temperature_would(fixed, wrong, mistakes, highest),
            lambda: (highest, -highest),
        )
    # A row pulls in proportion to its depth, which here is no more than a convention.
    excess = jnp.maximum(depth - _HARMLESS, 0)
    weights = samples.weights * (1 - wrong * ratio(excess, mistakes + excess))
    return floor, weights * ratio(samples.total, jnp.sum(weights))


def _as_a_temperature_would(
    samples: Samples, wrong: jax.Array, mistakes: jax.Array, highest: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The floor at which tempered zeros get the share of the labels that fell on them.

    It is at most `highest`. The second result is how far short of that share they then are.
    """
    given = dataclasses.replace(samples.predictions, floored=None).class_logits()
    z = jax.nn.log_softmax(given)
    is_zero, w = jnp.isinf(z), samples.weights
    top = jnp.max(z, axis=-1)
    d = jnp.where(is_zero, 0, z - top[..., None])
    at_label = jnp.sum(samples.targets() * d, axis=-1)

    def beta_at(x: jax.Array) -> jax.Array:
        return _BETA_RANGE ** (2 * x - 1)

    def powers(beta: jax.Array) -> jax.Array:
        return jnp.where(is_zero, 0, jnp.exp(beta * d))

    def slope(x: jax.Array) -> jax.Array:
        e = powers(beta_at(x))
        expected = jnp.sum(e * d, axis=-1) / jnp.sum(e, axis=-1)
        return jnp.sum(w * ((1 - wrong) * expected - at_label))

    beta = beta_at(bisect(slope, _BETA_STEPS, highest))
    room = w * jnp.sum(is_zero, axis=-1) / jnp.sum(powers(beta), axis=-1)
    wanted = jnp.log(mistakes + 0.5) - jax.nn.logsumexp(-beta * top, b=room)
    floor = jnp.minimum(jnp.maximum(wanted / beta, _LOWEST), highest)
    return floor, wanted - beta * floor
