"""Bootstrap draws, each as the number of times that every row was picked."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.inputs import arguments
from jaxcal._src.passes.reductions import map_in_blocks

T = TypeVar("T")

FEW_GROUPS = 20  # With fewer, 95% intervals that treat groups as independent cover under 93%.
_BATCH_ELEMENTS = 2**21


class Units(NamedTuple):
    """The independent parts of the data: the rows that count, or the groups that have such a row.

    They are numbered in order of their first row that counts, so neither rows of weight zero nor
    the names of the groups change a draw.

    Attributes:
        live: Whether each row counts.
        of_row: The unit of each row that counts, from 0 to `number - 1`.
        number: How many units there are.
    """

    live: jax.Array
    of_row: jax.Array
    number: jax.Array


def units_of(live: jax.Array, groups: jax.Array | None = None) -> Units:
    """The units of n rows, from a mask of those that count and group codes in [0, n)."""
    n = live.shape[0]
    if groups is None:
        opens, first = live, slice(None)
    else:
        row = lax.iota(jnp.int32, n)
        first = jnp.full_like(row, n).at[groups].min(jnp.where(live, row, n))[groups]
        opens = first == row
    so_far = jnp.cumsum(opens, dtype=jnp.uint32)
    return Units(live, jnp.where(live, so_far[first] - 1, 0), so_far[-1])


def check_draws(draws: int, confidence: float | jax.Array) -> int:
    """Checks the options of a bootstrap, and returns `draws`."""
    if not arguments.is_traced(confidence) and not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, got {confidence}.")
    return arguments.count(draws, "draws")


def map_draws(
    function: Callable[[jax.Array], T], key: jax.Array, units: Units, *, draws: int, elements: int
) -> T:
    """Stacks `function(counts)` over resamples of the units, in batches of bounded memory.

    Args:
        function: Takes an int32 count for each row: the times that its unit was picked, or 0 if
            the row does not count.
        key: A PRNG key.
        units: What to resample.
        draws: The number of resamples.
        elements: The size of the largest array that `function` makes for one draw.
    """

    def draw(seed: jax.Array) -> T:
        turn = lax.iota(jnp.uint32, units.live.shape[0])
        picks = lax.rem(_hash(seed, turn), jnp.maximum(units.number, 1))
        taken = (turn < units.number).astype(jnp.int32)
        counts = jnp.zeros_like(taken).at[picks].add(taken, mode="promise_in_bounds")
        counts = counts.at[units.of_row].get(mode="promise_in_bounds")
        return function(jnp.where(units.live, counts, 0))

    return _map_seeds(draw, key, draws, elements)


def _map_seeds(function: Callable[[jax.Array], T], key: jax.Array, draws: int, elements: int) -> T:
    batch = 1 if jax.export.is_symbolic_dim(elements) else max(1, _BATCH_ELEMENTS // elements)
    return map_in_blocks(jax.vmap(function), jax.random.bits(key, (draws, 2), jnp.uint32), batch)


def _hash(seed: jax.Array, x: jax.Array) -> jax.Array:
    """Random bits for each x. Threefry for every row of every draw would dominate the cost."""
    return _scramble(_scramble(x + seed[0]) ^ seed[1])


def _scramble(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
