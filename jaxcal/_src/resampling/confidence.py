"""Confidence intervals from bootstrap draws, which lie along the first axis of their arrays."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio, root
from jaxcal._src.resampling import student

_MOST_BIAS = 1.0  # In standard errors. With more, an interval could leave out its own value.
_SHORTEST_SIDE = 0.95
_USUAL_LEVEL, _USUAL_REACH = 0.95, 1.959964

Ends = tuple[jax.Array, jax.Array]


class Draws(NamedTuple):
    """A statistic on the data, and how it changes. A change that is not finite is left out.

    Attributes:
        value: On the data as given.
        changes: From that to each draw.
        jackknife: From that to the data without each block of units.
    """

    value: jax.Array
    changes: jax.Array
    jackknife: jax.Array

    @classmethod
    def of(cls, stack: jax.Array, draws: int) -> "Draws":
        """Splits what `map_weights` returns."""
        changes = stack[1:] - stack[:1]
        return cls(stack[0], changes[:draws], changes[draws:])

    @property
    def variance(self) -> jax.Array:
        """Of the draws; NaN with fewer than two."""
        count = jnp.sum(jnp.isfinite(self.changes), axis=0)
        squares = jnp.sum(_centred(self.changes) ** 2, axis=0)
        return jnp.where(count > 1, ratio(squares, count - 1), jnp.nan)


def mean(x: jax.Array) -> jax.Array:
    """Of the finite entries along the first axis."""
    known = jnp.isfinite(x)
    return ratio(jnp.sum(jnp.where(known, x, 0), axis=0), jnp.sum(known, axis=0, dtype=x.dtype))


def quantiles(x: jax.Array, levels: jax.Array) -> jax.Array:
    """Of the finite entries along the first axis, at each of the `levels` along theirs."""
    known = jnp.isfinite(x)
    count = jnp.sum(known, axis=0, dtype=x.dtype)[None]
    # The j-th of B draws estimates the quantile j / (B + 1).
    place = jnp.clip(lax.stop_gradient(levels) * (count + 1) - 1, 0, jnp.maximum(count - 1, 0))
    ordered = jnp.sort(jnp.where(known, x, jnp.inf), axis=0, stable=False)
    below, above = (
        jnp.take_along_axis(ordered, side(place).astype(jnp.int32), axis=0, mode="clip")
        for side in (jnp.floor, jnp.ceil)
    )
    return jnp.where(count > 1, below + (place - jnp.floor(place)) * (above - below), jnp.nan)


def bca(draws: Draws, reach: jax.Array | float) -> Ends:
    """Efron's bias-corrected and accelerated interval, which is ±`reach` on the normal scale.

    The ends are returned as changes to the value.
    """
    changes, influence = lax.stop_gradient((draws.changes, -_centred(draws.jackknife)))
    side = mean(jnp.where(jnp.isfinite(changes), -jnp.sign(changes), jnp.nan))
    bias = jnp.clip(student.normal_reach(side), -_MOST_BIAS, _MOST_BIAS)
    influence = ratio(influence, root(jnp.sum(influence**2, axis=0))[None])
    acceleration = jnp.sum(influence**3, axis=0) / 6
    z = jnp.stack([bias - reach, bias + reach])
    z = bias[None] + z / jnp.maximum(1 - acceleration[None] * z, 0.1)
    low, high = quantiles(changes, student.normal_tails(-z) / 2)
    return jnp.minimum(low, 0), jnp.maximum(high, 0)


def simultaneous(
    draws: Draws, confidence: jax.Array, size: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Intervals that hold together along the value's first axis, and p-values for a value of 0.

    Each entry's own 95% BCa interval is stretched by the largest standardised change in each
    draw (Westfall and Young's max-T), and then widened for `size` units.
    """
    below, above = bca(draws, _USUAL_REACH)
    # Differences have heavy tails, whose skew a sample often gets wrong, so no side shrinks much.
    normal = _SHORTEST_SIDE * _USUAL_REACH * root(draws.variance)
    below, above = jnp.minimum(below, -normal), jnp.maximum(above, normal)
    sizes = jnp.abs(draws.changes - mean(draws.changes)[None])
    usual = quantiles(sizes, jnp.full_like(sizes[:1], _USUAL_LEVEL))
    is_known = jnp.isfinite(sizes) & (usual > 0)
    largest = _USUAL_REACH * jnp.max(jnp.where(is_known, ratio(sizes, usual), 0), axis=1)
    largest = jnp.where(jnp.any(is_known, axis=1), largest, jnp.nan)
    reach = quantiles(largest, jnp.full_like(largest[:1], confidence))
    stretch = student.widened(jnp.where(jnp.isnan(reach), _USUAL_REACH, reach), size) / _USUAL_REACH

    toward_zero = jnp.abs(jnp.where(draws.value > 0, below, above))
    z = jnp.where(draws.value == 0, 0, _USUAL_REACH * jnp.abs(draws.value) / toward_zero)
    largest = jnp.where(jnp.any(is_known, axis=(0, 1))[None], largest, 0)[:, None]
    beyond, count = (
        jnp.sum(x, axis=0, dtype=z.dtype)
        for x in (largest >= student.narrowed(z, size)[None], jnp.isfinite(largest))
    )
    p = jnp.where(jnp.isnan(below), jnp.nan, (beyond + 1) / (count + 1))
    return draws.value + below * stretch, draws.value + above * stretch, p


def of_distance(
    value: jax.Array, variance: jax.Array, noise: jax.Array, reach: jax.Array | float
) -> Ends:
    """The interval of a distance whose estimate noise can only add to, as a calibration error's.

    The estimate is taken as the length of a vector with normal errors, a noncentral χ. The
    lower end is 0 unless it is too long for noise alone.

    Args:
        value: The estimate.
        variance: That of the errors in one direction.
        noise: Their mean squared length, in all directions together.
        reach: The normal quantile of the level.
    """
    across = jnp.maximum(noise - variance, 0)

    def squared_end(sign: int, truth: jax.Array | float) -> jax.Array:
        spread = root(variance * (1 - ratio(across / 2, truth + across + variance)))
        return jnp.maximum(jnp.maximum(value + sign * reach * spread, 0) ** 2 - across, 0)

    low, high = squared_end(-1, squared_end(-1, 0.0)), squared_end(1, value**2)
    return root(low), jnp.maximum(root(high), value)


def of_drawn_distance(draws: Draws, power: jax.Array, reach: jax.Array) -> Ends:
    """`of_distance` for a value whose `power` is a squared length, with the noise of its draws."""
    square = jnp.abs(draws.value) ** power
    changes = jnp.abs(draws.value[None] + draws.changes) ** power[None] - square[None]
    noise = jnp.maximum(mean(changes), 0)
    spread = draws._replace(changes=changes).variance
    low, high = of_distance(root(square), ratio(spread, 4 * square + 2 * noise), noise, reach)
    return low ** (2 / power), high ** (2 / power)


def _centred(x: jax.Array) -> jax.Array:
    known = jnp.isfinite(x)
    return jnp.where(known, jnp.where(known, x, 0) - mean(x)[None], 0)
