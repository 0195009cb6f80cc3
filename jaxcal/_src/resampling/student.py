"""How much wider than normal an interval must be, when its spread comes from few units.

Student's t is mapped to the normal by Wallace's formula (1959), which inverts in closed form. At
95% it is within 0.6% from five units on, and errs on the wide side with fewer.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp


def widened(z: jax.Array, size: jax.Array) -> jax.Array:
    """√(n / (n - 1)) times the quantile of t, with n - 1 degrees, that matches the normal `z`."""
    size = jnp.maximum(size, 2)
    return jnp.sqrt(size * jnp.expm1(jnp.minimum((z * _stretch(size)) ** 2 / (size - 1), 60)))


def narrowed(reach: jax.Array, size: jax.Array) -> jax.Array:
    """The inverse of `widened`."""
    size = jnp.maximum(size, 2)
    return jnp.sqrt((size - 1) * jnp.log1p(reach**2 / size)) / _stretch(size)


def normal_reach(confidence: jax.Array) -> jax.Array:
    """The z for which ±z holds this share of a normal distribution."""
    return 2**0.5 * _in_float32(jax.lax.erf_inv, confidence)


def normal_tails(z: jax.Array) -> jax.Array:
    """The share of a normal distribution outside ±z."""
    return _in_float32(jax.lax.erfc, z / 2**0.5)


def _in_float32(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """It is enough for an interval. JAX cannot lower these in float64 inside a float32 program."""
    return function(jnp.asarray(x, jnp.float32)).astype(jnp.result_type(x))


def _stretch(size: jax.Array) -> jax.Array:
    return 1 + 2 / (8 * size - 7)
