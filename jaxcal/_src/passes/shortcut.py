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
        return if_all(is_right, lambda: result, lambda: full(data))

    either.defjvp(functools.partial(tiles.jvp_of, full), symbolic_zeros=True)
    return either(data)


def if_all(condition: jax.Array, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`lax.cond`, but under `vmap` it runs one branch: `then` if every member's condition holds."""

    def alike(branch: Callable[[], T]) -> Callable[[], T]:
        """Under `shard_map`, both branches must vary between the same devices."""
        return lambda: jax.tree.map(lambda x: jnp.where(condition, x, x), branch())

    return lax.cond(for_all(condition), alike(then), alike(otherwise))


@jax.custom_batching.custom_vmap
def for_all(condition: jax.Array) -> jax.Array:
    """The condition, or under `vmap` whether it holds for every member."""
    return condition


for_all.def_vmap(lambda _, __, conditions: (for_all(jnp.all(conditions)), False))
