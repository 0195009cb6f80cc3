"""The gap between a smoothed calibration curve and the diagonal, and its summaries."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio, root, sums, times
from jaxcal._src.metrics.independence import Independence
from jaxcal._src.passes.ranking import rank, sum_by_bin
from jaxcal._src.resampling.confidence import of_distance

_SPAN = 2 / 3
_LEVELS = 256  # Cells hold no more than this share of the weight, or of the range of p.
_CELLS = 2 * _LEVELS + 1


def smoothed_gaps(
    p: jax.Array, y: jax.Array, tie_start: jax.Array, parts: Independence, reach: jax.Array
) -> tuple[dict[str, jax.Array], tuple[jax.Array, jax.Array, jax.Array]]:
    """The mean, median, 90th percentile and maximum of |smooth(p) - p|.

    The smoother is a local line with tricube weights over the nearest two thirds of the rows.
    It is fitted to the means of narrow cells of rows, so its cost does not grow with n².

    Args:
        p: Probabilities in rising order, followed by any rows of weight zero.
        y: Outcomes.
        tie_start: For each row, the first row with the same p.
        parts: With the weights, in the same order.
        reach: The normal quantile of the level.

    Returns:
        Those four by name, and the mean's standard error and the ends of its interval.
    """
    w = parts.weights
    mask, upto = w > 0, jnp.cumsum(w)
    total, highest = upto[-1], jnp.max(p, where=mask, initial=0)
    one_row = lax.stop_gradient(jnp.min(w, where=mask, initial=1))
    p = jnp.where(mask, p, highest)
    cell = _cells(ratio(upto - w, total), ratio(p - p[0], highest - p[0]), tie_start)
    mass, moment, events = jax.vmap(lambda x: sum_by_bin(x, cell, _CELLS))(
        jnp.stack([w, w * p, w * y])
    )
    centre = ratio(moment, mass)
    nearest = jnp.maximum(jnp.floor(_SPAN * total / one_row * (1 + 1e-6)), 1) * one_row
    level, slope, smoother = _local_lines(centre, ratio(events, mass), mass, nearest)
    smooth = level[cell] + slope[cell] * (p - centre[cell])
    gap = jnp.where(mask, jnp.abs(smooth - p), 0)
    ici, (e50, e90, emax) = ratio(jnp.sum(w * gap), total), _quantiles(gap, w, total, one_row)

    # The ICI is the length of the smoothed residuals, which are linear in the cells' events.
    share, residual = ratio(mass, total), y - jnp.clip(smooth, 0, 1)
    lever = times(share * jnp.sign(level - centre), smoother)
    terms = lever[cell] * residual
    along, whole, variance = parts.variances(terms, residual, terms + ratio(gap - ici, total))
    effect = jnp.max(
        jax.vmap(parts.design_effect)(jnp.stack([terms, residual]), jnp.stack([along, whole]))
    )
    # Both as the smoother found the rows, and as they would be if calibrated.
    chance = jnp.stack([jnp.clip(level, 0, 1), centre])
    noise = effect * mass[None] * chance * (1 - chance)
    pointwise = root(times(noise, smoother.T**2))
    length = (2 / jnp.pi) ** 0.5 * jnp.sum(share[None] * pointwise, axis=1)
    # Small gaps of alternating sign hide noise that a shift of the whole curve would show.
    variances = jnp.maximum(
        jnp.sum(noise * lever[None] ** 2, 1), ratio(jnp.sum(noise, 1), total**2)
    )
    variances = variances.at[0].max(variance)
    low, high = of_distance(ici, variances, length**2 + variances * (1 - 2 / jnp.pi), reach)
    interval = root(variances[0]), jnp.min(low), jnp.minimum(high[0], 1)
    return {"ici": ici, "e50": e50, "e90": e90, "emax": emax}, interval


def _cells(share: jax.Array, place: jax.Array, tie_start: jax.Array) -> jax.Array:
    """Each row's cell, from the weight before it and its place in the range. Ties share one."""
    steps = [jnp.clip((x * _LEVELS).astype(jnp.int32), 0, _LEVELS) for x in (share, place)]
    return (steps[0] + steps[1])[tie_start]


def _local_lines(
    x: jax.Array, y: jax.Array, mass: jax.Array, nearest: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The height and slope at each x of the line fitted to its `nearest` units of mass.

    Then the smoother's matrix: each height's derivative by each cell's mass·y.
    """
    upto = jnp.cumsum(mass)
    # The neighbours of any x are one of the runs of cells that just hold enough mass.
    enough = (upto[None] - (upto - mass)[:, None] >= nearest * (1 - 1e-6)) & (mass > 0)[None]
    ends = jnp.min(jnp.where(enough & (mass > 0)[:, None], x[None], 9), axis=1)

    def fit(at: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        radius = jnp.maximum(jnp.min(jnp.maximum(at - x, ends - at)), 1e-30)
        d = jnp.clip(x - at, -radius, radius) / radius
        tricube = (1 - jnp.abs(d) ** 3) ** 3
        kernel = mass * tricube
        total, middle, mean = sums(kernel, kernel * d, kernel * y)
        middle, mean = ratio(middle, total), ratio(mean, total)
        spread, rise = sums(kernel * (d - middle) ** 2, kernel * (d - middle) * (y - mean))
        inverse = ratio(1, jnp.where(spread > 1e-12 * total, spread, 0))
        slope, row = rise * inverse, tricube * (ratio(1, total) - middle * (d - middle) * inverse)
        return mean - slope * middle, slope / radius, row

    return lax.map(fit, x, batch_size=27)


def _quantiles(x: jax.Array, w: jax.Array, total: jax.Array, one_row: jax.Array) -> jax.Array:
    """NumPy's median, 90th percentile and maximum, as if each row were repeated by its weight."""
    ranked = rank(x, None, x, w)
    place = jnp.array([0.5, 0.9], x.dtype) * (total / one_row - 1)
    below = jnp.floor(place)
    wanted = jnp.concatenate([below + 0.5, below + 1.5, jnp.full(1, jnp.inf, x.dtype)]) * one_row
    # Each is the largest value with no more than the wanted weight before it.
    before = jnp.cumsum(ranked.weights) - ranked.weights
    reached = (before[None] <= wanted[:, None]) & (ranked.weights > 0)[None]
    found = jnp.max(jnp.where(reached, ranked.outcomes[None], 0), axis=1)
    return jnp.append(found[:2] + (place - below) * (found[2:4] - found[:2]), found[4])
