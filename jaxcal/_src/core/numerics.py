"""Small functions that are safer or faster than their plain forms."""

import jax
import jax.numpy as jnp


def ratio(numerator: jax.Array | float, denominator: jax.Array) -> jax.Array:
    """Divides, giving 0 and a finite gradient where the denominator is 0."""
    nonzero = denominator != 0
    return jnp.where(nonzero, numerator / jnp.where(nonzero, denominator, 1), 0)


def log1p(x: jax.Array) -> jax.Array:
    """log(1 + x) for x ≥ 0. XLA's own is not vectorised on a CPU, and would dominate a pass."""
    if x.dtype == jnp.float64:
        return jnp.log1p(x)
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    return jnp.where(x < 1 / 16, series, jnp.log(1 + x))
