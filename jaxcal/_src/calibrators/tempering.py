"""The smoothed temperature scaling that is a calibrator itself and the first stage of others."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import below
from jaxcal._src.calibrators import entries
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.samples import Samples

_MASK = -1e30
_MATERIAL_SMOOTHING = 1e-3


def tempered(predictions: Predictions, temperature: Scalar, smoothing: Scalar) -> jax.Array:
    """`(..., k)` logits of (1 - s)·softmax(z / T) + s / k, normalised only where s > 0."""
    z = predictions.class_logits()
    temperature, share = jnp.asarray(temperature, z.dtype), jnp.asarray(smoothing, z.dtype)
    usable = arguments.in_range(temperature) & (share >= 0) & (share <= 1)
    temperature = temperature * jnp.where(usable, 1, jnp.nan)
    d = below(z, lax.stop_gradient(jnp.max(z, axis=-1, keepdims=True)))
    # Masks stay out of the division, whose gradient would be 0·inf.
    masked = lax.stop_gradient(d / temperature) < _MASK
    u = jnp.where(masked, _MASK, jnp.where(masked, 0, d) / temperature)
    mixed = (1 - share) * jax.nn.softmax(u) + jnp.where(share > 0, share, 1) / z.shape[-1]
    return jnp.where(share > 0, jnp.log(mixed), u)


def uniform_share(samples: Samples) -> jax.Array:
    """The smoothing that stands for one more row, with no information."""
    return 1 / (samples.total + 1)


def smoothing_counts_weights(samples: Samples) -> jax.Array:
    """Whether `uniform_share` would be another if fractional weights were sampling weights."""
    change = uniform_share(samples) - 1 / (samples.effective_size + 1)
    is_far = jnp.abs(jnp.log(samples.total / samples.effective_size)) > math.log(2)
    return samples.has_fractional_counts & is_far & (jnp.abs(change) > _MATERIAL_SMOOTHING)


def read(entry: Entry) -> tuple[float, float]:
    """The temperature and the smoothing of a stored entry."""
    t, share = entries.read(entry, "temperature"), entries.read(entry, "smoothing", default=0)
    if t <= 0:
        raise entries.damaged(f'"temperature" must be positive for the curve to rise, got {t}')
    if not 0 <= share < 1:
        raise entries.damaged(f'"smoothing" must be in [0, 1), got {share}')
    return t, share
