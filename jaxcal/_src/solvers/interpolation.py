"""The best temperature from the loss and four derivatives on a grid, with no pass over the data.

The grid's values of β are at most a factor of 1.37 apart. The optimum is between the neighbours at
which the slope changes sign. If there are none, the status is `OUT_OF_RANGE`.

At a position t from 0 to 1 between them, the slope is the polynomial of degree 7 that matches its
value and three derivatives at both ends. With few mistakes the slope is nearly a constant plus an
exponential, which no polynomial in t follows. So the polynomial is in exp(-λt), where λ is 0.29
times the logarithm of the ratio of the two curvatures. Its integral should be the change in the
loss, and a bump that vanishes at both ends makes up the difference. On a flat loss that difference
is only rounding. So the 28 bisections for the root ignore as much of it as rounding can explain,
and any more than the higher derivatives can.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.numerics import bisect, ratio
from jaxcal._src.base.status import Status
from jaxcal._src.solvers.temperature import Optimum

_BISECTIONS = 28
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)
_WARP = 0.29  # The slope's own decay is then about the middle of the seven powers of s.
_LEAST_WARP, _MOST_WARP = 1e-3, 6.0


def interpolate_optimum(
    grid: np.ndarray, table: jax.Array, margin: jax.Array, total_loss: jax.Array
) -> Optimum:
    """Minimises the loss A(β) + β·M, or gives the nearer end of the grid and `OUT_OF_RANGE`.

    Args:
        grid: Rising values of β, in equal ratios.
        table: `softmax.cumulants` at each of them, under weights that sum to 1.
        margin: M.
        total_loss: The loss at β = 1.
    """
    betas, growth = jnp.asarray(grid, table.dtype), float(grid[1] / grid[0] - 1)
    areas, slopes = table[:, 0], table[:, 1] + betas * margin
    cell = jnp.clip(jnp.sum(slopes < 0) - 1, 0, len(grid) - 2)
    slack = 1e-4 * table[:, 2]  # An optimum this near an end is on it.
    outside = (slopes[0] > slack[0]) | (slopes[-1] < -slack[-1])

    # Across the cell, β = left·(1 + growth·t) for t from 0 to 1.
    scale = np.array([[growth], [growth / (1 + growth)]]) ** np.arange(1, 5)
    ends = lax.dynamic_slice_in_dim(table[:, 1:].at[:, 0].set(slopes), cell, 2)
    left, area = betas[cell], areas[cell]
    rise = areas[cell + 1] - area + left * growth * margin
    t, change = _minimize(ends * jnp.asarray(scale, table.dtype), rise, 1e-6 * (1 + area))
    loss = jnp.maximum(area + left * margin + change, 0)
    return Optimum(
        left * (1 + growth * t),
        total_loss,
        jnp.where(loss < total_loss, loss, total_loss),
        jnp.where(outside, Status.OUT_OF_RANGE, Status.OK).astype(jnp.int32),
    )


def _minimize(ends: jax.Array, rise: jax.Array, rounding: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where a convex function of t in [0, 1] is least, and its change from 0 to there.

    Args:
        ends: Its first four derivatives at 0, and at 1.
        rise: Its change from 0 to 1.
        rounding: A bound on the rounding in `rise`.
    """
    # With few mistakes the slope is nearly a constant plus an exponential, which no polynomial in
    # t follows. So it is a polynomial in s = (1 - exp(-warp·t)) / (1 - exp(-warp)).
    curvatures = jnp.log(jnp.maximum(lax.stop_gradient(ends[:, 1]), 1e-30))
    warp = jnp.clip(_WARP * (curvatures[0] - curvatures[1]), -_MOST_WARP, _MOST_WARP)
    warp = jnp.where(jnp.abs(warp) < _LEAST_WARP, _LEAST_WARP, warp)
    from_left = _hermite(ends[0], warp)
    from_right = _hermite(ends[1] * jnp.array([1, -1, 1, -1], ends.dtype), -warp)

    def curves(t: jax.Array) -> jax.Array:
        """The slope that matches `ends`, and a bump that changes nothing there."""
        s = jnp.expm1(-warp * t) / jnp.expm1(-warp)
        slope = (1 - s) ** 4 * jnp.polyval(from_left, s) + s**4 * jnp.polyval(from_right, 1 - s)
        return jnp.stack([slope, (s * (1 - s)) ** 4], axis=-1)

    def integrals(t: jax.Array | float) -> jax.Array:
        nodes, weights = (jnp.asarray(x / 2, ends.dtype) for x in (_NODES + 1, _NODE_WEIGHTS))
        return t * jnp.sum(weights[:, None] * curves(t * nodes), axis=0)

    # The bump makes up what the slope's integral misses of `rise`. On a flat loss that is all
    # rounding, which would swamp the slope; so the root sees only what a sharp bend can explain.
    integral, bump = integrals(1.0)
    missed, most = rise - integral, 0.01 * jnp.sum(jnp.abs(ends[:, 2:]))
    trusted = jnp.clip(missed - jnp.clip(missed, -rounding, rounding), -most, most)

    def slope(t: jax.Array) -> jax.Array:
        matched, extra = curves(t)
        return matched + extra * (trusted / bump)

    t = lax.custom_root(
        slope,
        jnp.zeros_like(rise),
        lambda f, start: bisect(f, _BISECTIONS, start),
        lambda linear, y: ratio(y, linear(jnp.ones_like(y))),
    )
    t = jnp.where((ends[0, 0] > 0) | (ends[1, 0] < 0), lax.stop_gradient(t), t)
    matched, extra = integrals(t)
    return t, matched + extra * (missed / bump)


def _hermite(derivatives: jax.Array, warp: jax.Array) -> jax.Array:
    """The cubic p, highest power first, for which (1 - s)⁴·p(s) has these derivatives in t at 0."""
    f0, f1, f2, f3 = derivatives
    q = -jnp.expm1(-warp)
    r = q / warp  # t(s) has the derivatives r, r·q and 2·r·q² at 0.
    a1, a2, a3 = (
        f1 * r,
        r * (f2 * r + f1 * q) / 2,
        r * (r * (f3 * r + 3 * f2 * q) + 2 * f1 * q**2) / 6,
    )
    return jnp.stack([a3 + 4 * a2 + 10 * a1 + 20 * f0, a2 + 4 * a1 + 10 * f0, a1 + 4 * f0, f0])
