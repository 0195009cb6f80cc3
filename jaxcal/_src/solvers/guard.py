"""The guard that keeps a fit on few rows from a certainty that they cannot support.

Half a row's worth of label, in all, moves to the other side in the rows nearest the fitted
boundary. The classes then overlap, so every slope is finite. Rows far from the boundary keep
their labels, so an accurate model keeps its confidence.

So a fit is made twice, and the second time the 20 nearest rows each move 1/40 of their label. Ties
share the move, an outlier is left out, and at least two distinct scores take part. The second fit
is skipped once the slope is known to within 3%.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.passes import columns
from jaxcal._src.passes.ranking import smallest

_NEAREST = 20
_ENOUGH = 1e3  # The information on the logarithm of a slope that is known to within 3%.


def is_needed(information: jax.Array) -> jax.Array:
    """Whether the guard could matter, given the summed loss's curvature in the slope's log."""
    return ~(information > _ENOUGH)


def nearest_rows(distance: jax.Array, counts: jax.Array) -> jax.Array:
    """A mask of the rows nearest the boundary. Ties are all in it, so their order is immaterial.

    Args:
        distance: Each row's, in fitted log-odds.
        counts: How many rows each stands for.
    """
    distance = jnp.where(counts > 0, distance, jnp.inf)
    closest, rows = smallest(distance, _NEAREST)
    nearest = jnp.where(closest < jnp.inf, counts.at[rows].get(mode="clip"), 0)
    so_far = jnp.sum(jnp.where(np.tri(_NEAREST, dtype=bool), nearest[None], 0), axis=1)
    wanted = jnp.minimum(so_far[-1], _NEAREST) * jnp.array([[0], [0.4999], [0.9999]], counts.dtype)
    radii = jnp.min(jnp.where(so_far[None] >= wanted, closest[None], jnp.inf), axis=1)
    least, middle, last = radii * (1 + 1e-5) + 1e-6
    # An outlier among few rows stays out. It takes two distinct scores to bound a slope.
    second = jnp.min(jnp.where(distance > least, distance, jnp.inf)) * (1 + 1e-5)
    radius = jnp.maximum(jnp.minimum(last, 4 * middle), jnp.where(second < jnp.inf, second, 0))
    return (distance <= radius) & (distance < jnp.inf)


def moved(nearest: jax.Array, counts: jax.Array) -> jax.Array:
    """The fraction of each row's label that moves."""
    return jnp.where(
        nearest, 0.5 / jnp.maximum(columns.totals(jnp.where(nearest, counts, 0))[0], 2), 0
    )


def softened(targets: jax.Array, nearest: jax.Array, counts: jax.Array) -> jax.Array:
    """Binary labels, after the move."""
    return targets + moved(nearest, counts) * (1 - 2 * targets)
