"""The bootstrap interval of a binned calibration error.

Noise adds to the gap in every bin, and a draw adds its own, so percentiles of the draws lie too
high. The interval is found from the draws' errors in each bin instead.
"""

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio, root
from jaxcal._src.metrics.binned import Tally
from jaxcal._src.resampling import student
from jaxcal._src.resampling.confidence import Draws, Ends, quantiles

_UNSEEN_ROWS = 3  # An outcome that n rows never show can still have a chance of 3 / n.


def interval(
    key: jax.Array, sums: Tally, gaps: Draws, norm: str, reach: jax.Array, size: jax.Array
) -> Ends:
    """The ends for one `norm`.

    Args:
        key: A PRNG key.
        sums: Those of the data.
        gaps: Each bin's Σw(y - p) over the total weight, flattened.
        norm: How the bins combine.
        reach: The normal quantile of the level.
        size: The number of independent rows or groups.
    """
    weight, events, gap = map(jnp.ravel, sums)
    total = jnp.sum(weight)
    # Draws show no noise in a bin with one outcome, so it is made up to that of calibration.
    calibrated = (events - gap) * ratio(weight - events + gap, weight) / total**2
    missing = root(calibrated - gaps.variance)[None]
    errors = gaps.changes + missing * jax.random.normal(key, gaps.changes.shape, gap.dtype)
    scale = ratio(total, weight) ** {"l1": 0, "l2": 0.5, "max": 1}[norm]
    seen, errors = (scale * gaps.value)[None], scale[None] * errors
    spread = scale * root(jnp.maximum(calibrated, gaps.variance))
    clear = jnp.sign(seen) * jnp.maximum(jnp.abs(seen) - 2 * spread[None], 0)

    def length(x: jax.Array) -> jax.Array:
        if norm == "l2":
            return root(jnp.sum(x**2, axis=1))
        return (jnp.sum if norm == "l1" else jnp.max)(jnp.abs(x), axis=1)

    lengths = [length(errors), length(clear + errors) - length(clear), length(seen + errors)]
    tail = student.normal_tails(reach) / 2
    levels = jnp.stack([1 - tail, 1 - tail, tail])[None]
    (noise, excess, least), (value,) = quantiles(jnp.stack(lengths, 1), levels)[0], length(seen)
    low = jnp.where(value <= noise, 0, jnp.maximum(value - excess, 0))
    high = value + jnp.maximum(value - least, 0) + _UNSEEN_ROWS / size
    return low, jnp.minimum(high, 1)
