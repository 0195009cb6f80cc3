"""A fast path, with a full one behind it in the same program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.passes import tiles

T = TypeVar("T")


def with_fallback(
    fast: Callable[[Any, T], tuple[T, jax.Array]], full: Callable[[Any], T], data: Any
) -> T:
    """`full(data)`, which is only run where `fast` cannot vouch for its own answer.

    Args:
        fast: Takes `data` and zeros like the result. Returns the result and whether it is right.
        full: It alone is differentiated.
        data: A pytree.
    """
    full = jax.jit(full)  # So that it is traced once.

    @jax.custom_jvp
    def either(data: Any) -> T:
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(full, data))
        result, is_right = fast(data, zeros)
        # Under shard_map, both branches must vary between devices alike.
        mixed = functools.partial(jax.tree.map, lambda x: jnp.where(is_right, x, x))
        return lax.cond(_for_all(is_right), lambda: mixed(result), lambda: mixed(full(data)))

    either.defjvp(functools.partial(tiles.jvp_of, full), symbolic_zeros=True)
    return either(data)


# Under vmap, a condition that differed between members would run both branches for all.
@jax.custom_batching.custom_vmap
def _for_all(condition: jax.Array) -> jax.Array:
    return condition


_for_all.def_vmap(lambda _, __, conditions: (_for_all(jnp.all(conditions)), False))
