"""The smoothed temperature scaling that is a calibrator itself and the first stage of others."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import below
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.protocol import entries
from jaxcal._src.protocol.entries import Entry

_MASK = -1e30


def tempered(z: jax.Array, temperature: Scalar, smoothing: Scalar) -> jax.Array:
    """`(..., k)` logits of (1 - s)·softmax(z / T) + s / k, normalised only where s > 0."""
    if jnp.ndim(temperature):
        raise arguments.bad_option("temperature", "must be one number in one calibrator.")
    temperature, share = jnp.asarray(temperature, z.dtype), jnp.asarray(smoothing, z.dtype)
    usable = arguments.in_range(temperature) & (share >= 0) & (share <= 1)
    u = divided(z, temperature * jnp.where(usable, 1, jnp.nan), _MASK)
    mixed = (1 - share) * jax.nn.softmax(u) + jnp.where(share > 0, share, 1) / z.shape[-1]
    return jnp.where(share > 0, jnp.log(mixed), u)


def divided(z: jax.Array, temperature: jax.Array, mask: float) -> jax.Array:
    """(z - max z) / T, with `mask` at masked classes."""
    d = below(z, lax.stop_gradient(jnp.max(z, axis=-1, keepdims=True)))
    # Masks stay out of the division, whose gradient would be 0·inf.
    masked = lax.stop_gradient(d / temperature) < _MASK
    return jnp.where(masked, mask, jnp.where(masked, 0, d) / temperature)


def uniform_share(rows: jax.Array) -> jax.Array:
    """The smoothing that stands for one more row, with no information."""
    return 1 / (rows + 1)


def read(entry: Entry) -> tuple[float, float]:
    """The temperature and the smoothing of a stored entry."""
    t, share = entries.read(entry, "temperature"), entries.read(entry, "smoothing", default=0)
    if t <= 0:
        raise entries.damaged(f'"temperature" must be positive for the curve to rise, got {t}')
    if not 0 <= share < 1:
        raise entries.damaged(f'"smoothing" must be in [0, 1), got {share}')
    return t, share
