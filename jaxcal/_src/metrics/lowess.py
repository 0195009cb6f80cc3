"""The gap between a smoothed calibration curve and the diagonal, and its summaries."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.passes.ranking import rank, sum_by_bin

_SPAN = 2 / 3
_LEVELS = 256  # Cells hold no more than this share of the weight, or of the range of p.
_CELLS = 2 * _LEVELS + 1


def smoothed_gaps(
    p: jax.Array, y: jax.Array, w: jax.Array, tie_start: jax.Array
) -> dict[str, jax.Array]:
    """The mean, median, 90th percentile and maximum of |smooth(p) - p|.

    The smoother is a local line with tricube weights over the nearest two thirds of the rows.
    It is fitted to the means of narrow cells of rows, so its cost does not grow with n².

    Args:
        p: Probabilities in rising order, followed by any rows of weight zero.
        y: Outcomes.
        w: Weights.
        tie_start: For each row, the first row with the same p.
    """
    live, total = w > 0, jnp.sum(w)
    one_row = jnp.min(w, where=live, initial=1)
    highest = jnp.max(p, where=live, initial=0)
    p = jnp.where(live, p, highest)
    cell = _cells(ratio(jnp.cumsum(w) - w, total), ratio(p - p[0], highest - p[0]), tie_start)
    mass, moment, events = (sum_by_bin(x, cell, _CELLS) for x in (w, w * p, w * y))
    centre = ratio(moment, mass)
    nearest = jnp.maximum(jnp.floor(_SPAN * total / one_row * (1 + 1e-6)), 1) * one_row
    level, slope = _local_lines(centre, ratio(events, mass), mass, nearest)
    gap = jnp.where(live, jnp.abs(level[cell] + slope[cell] * (p - centre[cell]) - p), 0)
    e50, e90 = _quantiles(gap, w, one_row, jnp.array([0.5, 0.9], w.dtype))
    return {"ici": ratio(jnp.sum(w * gap), total), "e50": e50, "e90": e90, "emax": jnp.max(gap)}


def _cells(share: jax.Array, place: jax.Array, tie_start: jax.Array) -> jax.Array:
    """Each row's cell, from the weight before it and its place in the range. Ties share one."""
    steps = [jnp.clip((x * _LEVELS).astype(jnp.int32), 0, _LEVELS) for x in (share, place)]
    return (steps[0] + steps[1])[tie_start]


def _local_lines(
    x: jax.Array, y: jax.Array, mass: jax.Array, nearest: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The height and slope at each x of the line fitted to its `nearest` units of mass."""
    upto = jnp.cumsum(mass)
    # The neighbours of any x are one of the runs of cells that just hold enough mass.
    enough = (upto[None] - (upto - mass)[:, None] >= nearest * (1 - 1e-6)) & (mass > 0)[None]
    ends = jnp.min(jnp.where(enough & (mass > 0)[:, None], x[None], 9), axis=1)

    def fit(at: jax.Array) -> tuple[jax.Array, jax.Array]:
        radius = jnp.maximum(jnp.min(jnp.maximum(at - x, ends - at)), 1e-30)
        d = jnp.clip(x - at, -radius, radius) / radius
        kernel = mass * (1 - jnp.abs(d) ** 3) ** 3
        kernel = ratio(kernel, jnp.sum(kernel))
        middle, mean = jnp.sum(kernel * d), jnp.sum(kernel * y)
        spread = jnp.sum(kernel * (d - middle) ** 2)
        slope = ratio(jnp.sum(kernel * (d - middle) * y), jnp.where(spread > 1e-12, spread, 0))
        return mean - slope * middle, slope / radius

    return lax.map(fit, x, batch_size=27)


def _quantiles(x: jax.Array, w: jax.Array, one_row: jax.Array, shares: jax.Array) -> jax.Array:
    """NumPy's interpolated quantiles, as if each row were repeated by its weight."""
    ranked = rank(x, None, x, w / one_row)
    upto = jnp.cumsum(ranked.weights)
    place = shares * (upto[-1] - 1)
    below = jnp.floor(place)
    rows = jnp.sum(upto <= jnp.stack([below, below + 1])[..., None] + 0.5, axis=-1)
    low, high = ranked.outcomes[jnp.clip(rows, 0, jnp.sum(w > 0) - 1)]
    return low + (place - below) * (high - low)
