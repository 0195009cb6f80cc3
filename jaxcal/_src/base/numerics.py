"""Small numerical pieces that the solvers and metrics share."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

LOSS_SLACK = 2e-6  # How far above its infimum a fit with no optimum stops.


def ratio(numerator: jax.Array | float, denominator: jax.Array) -> jax.Array:
    """Divides, giving 0 and a finite gradient where the denominator is 0."""
    nonzero = denominator != 0
    return jnp.where(nonzero, numerator / jnp.where(nonzero, denominator, 1), 0)


def root(x: jax.Array) -> jax.Array:
    """The square root, giving 0 and a finite gradient where x is not positive. NaN stays."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


@jax.custom_jvp
def below(z: jax.Array, top: jax.Array) -> jax.Array:
    """z - top, or exactly 0 where z reaches top.

    XLA may fuse the product that made z into the subtraction, which then sees z unrounded.
    """
    return jnp.where(z >= top, 0, z - top)


below.defjvp(lambda primals, tangents: (below(*primals), tangents[0] - tangents[1]))


def sums(*terms: jax.Array) -> jax.Array:
    """The sum of each vector. One reduction compiles in the time of any one of them alone."""
    return jnp.sum(jnp.stack(terms), axis=-1)


def times(left: jax.Array, right: jax.Array) -> jax.Array:
    """The matrix product in full precision. A CPU gives that anyway, and is slower if asked."""
    cpu, other = (functools.partial(jnp.matmul, precision=x) for x in ("default", "highest"))
    return lax.platform_dependent(left, right, cpu=cpu, default=other)


def log1p(x: jax.Array) -> jax.Array:
    """log(1 + x) for x ≥ 0. XLA's own is not vectorised on a CPU, and would dominate a pass."""
    if x.dtype == jnp.float64:
        return jnp.log1p(x)
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    return jnp.where(x < 1 / 16, series, jnp.log(1 + x))


def log(p: jax.Array) -> jax.Array:
    """The logarithm of a probability: -inf with a gradient of 0 for p ≤ 0.

    XLA reads a subnormal number as 0, so such a number's bits are read as an integer.
    """
    info = jnp.finfo(p.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(p), f"int{info.bits}")
    is_small = bits < 2**info.nmant
    scaled = jnp.where(is_small, jnp.maximum(bits, 0).astype(p.dtype), p)
    return jnp.log(scaled) + jnp.where(is_small, (info.minexp - info.nmant) * math.log(2), 0)


def bisect(rising: Callable[[jax.Array], jax.Array], steps: int, like: jax.Array) -> jax.Array:
    """Where a rising function crosses 0 in [0, 1], as a scalar of the type of `like`."""

    def halve(x: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
        return x - step * jnp.sign(rising(x)), None

    sizes = jnp.asarray(0.5 ** np.arange(2, steps + 2), like.dtype)
    return lax.scan(halve, jnp.full_like(like, 0.5), sizes)[0]
