"""The exponential of the passes, which on a CPU is most of their work."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

LN2 = math.log(2)
# (2^f - 1) / f on [-1/2, 1/2], highest power first. With it, 2^f is right to 3e-7.
_NODES = np.cos(np.arange(0.5, 6) * np.pi / 6) / 2
_SERIES = np.polyfit(_NODES, np.expm1(LN2 * _NODES) / _NODES, 4, w=np.abs(_NODES)).tolist()


def exp2(t: jax.Array, *, may_underflow: bool = False) -> jax.Array:
    """2^t with no derivative, for t ≤ 127; and unless it `may_underflow`, for t ≥ -126.

    It checks less than XLA's own, so on a CPU takes about half the time.
    """
    if t.dtype != jnp.float32:
        return jnp.exp2(t)
    t = jnp.where(t < -127, -127, t) if may_underflow else t
    return lax.platform_dependent(t, cpu=_polynomial, default=jnp.exp2)


def _polynomial(t: jax.Array) -> jax.Array:
    fraction, series = t - jnp.round(t), jnp.full_like(t, _SERIES[0])
    for coefficient in (*_SERIES[1:], 1):
        series = series * fraction + coefficient
    # Adding 1.5·2²³ leaves the nearest whole number in the low bits. It becomes the exponent.
    whole = (t + 1.5 * 2**23).view(jnp.int32)
    return series * ((whole + 127) << 23).view(jnp.float32)
