"""Bootstrap draws, each as the number of times that every row was picked."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.passes.reductions import map_in_blocks

T = TypeVar("T")
U = TypeVar("U")

FEW_GROUPS = 20  # With fewer, 95% intervals that treat groups as independent cover under 93%.
_BATCH_ELEMENTS = 2**21
_LEAST_ELEMENTS = 2**15  # A metric has grids of its own, however few the rows.
_SMALL_MEAN = 4
_LEFT_OUT = math.exp(-1)  # The chance that a draw misses a row.


class Units(NamedTuple):
    """The independent parts of the data: the rows that count, or the groups that have such a row.

    They are numbered in order of their first row that counts, so neither rows of weight zero nor
    the names of the groups change a draw.

    Attributes:
        mask: Whether each row counts.
        of_row: The unit of each row that counts, from 0 to `number - 1`.
        number: How many units there are.
    """

    mask: jax.Array
    of_row: jax.Array
    number: jax.Array

    def sums(self, values: jax.Array) -> jax.Array:
        """Each unit's sum of `values`, which are 0 in rows that do not count; then zeros."""
        return jnp.zeros_like(values).at[self.of_row].add(values, mode="promise_in_bounds")

    def size(self, weights: jax.Array) -> jax.Array:
        """How many units of equal weight would say as much: (ΣW)² / ΣW², for their weights W."""
        share = self.sums(lax.stop_gradient(ratio(weights, jnp.sum(weights))))
        return jnp.round(ratio(1, jnp.sum(share**2)))


def units_of(mask: jax.Array, groups: jax.Array | None = None) -> Units:
    """The units of n rows, from a mask of those that count and group codes in [0, n)."""
    n = mask.shape[0]
    first: slice | jax.Array = slice(None)
    opens = mask
    if groups is not None:
        row = lax.iota(jnp.int32, n)
        first = jnp.full_like(row, n).at[groups].min(jnp.where(mask, row, n))[groups]
        opens = jnp.equal(first, row)
    so_far = jnp.cumsum(opens, dtype=jnp.uint32)
    return Units(mask, jnp.where(mask, so_far[first] - 1, 0), so_far[-1])


def check_draws(draws: int, confidence: Scalar) -> int:
    """Checks the options of a bootstrap, and returns `draws`."""
    check_confidence(confidence)
    return arguments.count(draws, "draws")


def check_confidence(confidence: Scalar) -> None:
    """Refuses a level outside (0, 1), unless it is traced."""
    if not arguments.is_traced(confidence) and not 0 < confidence < 1:
        raise arguments.bad_option("confidence", f"must be between 0 and 1, got {confidence}.")


def map_draws(
    function: Callable[[jax.Array, jax.Array], T],
    key: jax.Array,
    units: Units,
    weights: jax.Array,
    *,
    are_repeats: bool,
    draws: int,
    elements: int,
) -> T:
    """Stacks a function over resamples of the units, in batches of bounded memory.

    Args:
        function: Takes the weight that was drawn of each row, and the weight that was left out.
        key: A PRNG key.
        units: What to resample.
        weights: Those of the rows.
        are_repeats: Whether a row of weight w stands for w independent rows.
        draws: The number of resamples.
        elements: The size of the largest array that `function` makes for one draw.
    """

    def picked(seed: jax.Array) -> tuple[jax.Array, jax.Array]:
        counts = _counts(seed, units)
        return counts.astype(weights.dtype) * weights, jnp.where(counts == 0, weights, 0)

    def repeated(seed: jax.Array) -> tuple[jax.Array, jax.Array]:
        copies, bits = jnp.ceil(lax.stop_gradient(weights)), _hash(seed, units.of_row)
        missed = _binomial(bits, copies, _LEFT_OUT)
        again = _poisson(_hash(seed, bits), (copies - missed) * _LEFT_OUT / (1 - _LEFT_OUT))
        each = ratio(weights, copies)
        return each * (copies - missed + again), each * missed

    def stacked(draw: Callable[[jax.Array], tuple[jax.Array, jax.Array]]) -> T:
        return _map_in_batches(lambda seed: function(*draw(seed)), seeds, elements)

    seeds = jax.random.bits(key, (draws, 2), jnp.uint32)
    if not are_repeats:
        return stacked(picked)
    return lax.cond(jnp.any(weights > 1), lambda: stacked(repeated), lambda: stacked(picked))


def scatter(key: jax.Array, counts: jax.Array, mask: jax.Array, places: int) -> jax.Array:
    """Sends each of the `counts` of each row to a random place. Returns `(rows, places)` counts."""
    of_row = units_of(mask).of_row

    def take(rest: jax.Array, job: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        seed, left = job
        taken = _binomial(_hash(seed, of_row), rest, 1 / left)
        return rest - taken, taken

    seeds = jax.random.bits(key, (places - 1, 2), jnp.uint32)
    last, others = lax.scan(take, counts, (seeds, jnp.arange(places, 1, -1, dtype=counts.dtype)))
    return jnp.concatenate([others, last[None]]).T


def map_weights(
    function: Callable[[jax.Array], T],
    key: jax.Array,
    units: Units,
    weights: jax.Array,
    *,
    are_repeats: jax.Array | None,
    draws: int,
    blocks: int,
    elements: int,
    is_every_row: bool = False,
) -> T:
    """Stacks a function of weights: at `weights`, on each draw, and without each of some blocks.

    The blocks are a jackknife. Each is one unit if there are enough, or else a random set of them.
    If `are_repeats`, a row of weight w stands for w independent rows, and is drawn as they are.
    It is quicker if told that every row is a unit.
    """
    seeds = jax.random.bits(key, (1 + draws + blocks, 2), jnp.uint32)
    scattered = _hash(seeds[0], units.of_row) % max(blocks, 1)
    block = jnp.where(units.number <= blocks, units.of_row, scattered).astype(jnp.int32)
    block = lax.optimization_barrier(block)  # Or XLA would hash again for every draw.

    def picked(seed: jax.Array, job: jax.Array) -> jax.Array:
        counts = (_counts_of_units if is_every_row else _counts)(seed, units)
        counts = jnp.where((job > 0) & (job <= draws), counts, block != job - 1 - draws)
        return weights * counts.astype(weights.dtype)

    def repeated(seed: jax.Array, job: jax.Array) -> jax.Array:
        mean = lax.stop_gradient(weights) / jnp.where(job > draws, blocks, 1)
        counts = _poisson(_hash(seed, units.of_row), mean)
        kept = jnp.where(job > draws, jnp.maximum(weights - counts, 0), counts)
        return jnp.where(job == 0, weights, kept)

    def draw(job: tuple[jax.Array, jax.Array]) -> T:
        if are_repeats is None:
            return function(picked(*job))
        return function(lax.cond(are_repeats, repeated, picked, *job))

    jobs = seeds, lax.iota(jnp.int32, len(seeds))
    return _map_in_batches(draw, jobs, jax.core.max_dim(elements, _LEAST_ELEMENTS))


def _map_in_batches(function: Callable[[U], T], jobs: U, elements: int) -> T:
    """Stacks `function` over the first axis of `jobs`, each of which holds `elements` numbers."""
    if jax.export.is_symbolic_dim(elements) or 2 * elements > _BATCH_ELEMENTS:
        return lax.map(function, jobs)
    return map_in_blocks(jax.vmap(function), jobs, _BATCH_ELEMENTS // elements)


def _counts_of_units(seed: jax.Array, units: Units) -> jax.Array:
    turn = lax.iota(jnp.uint32, units.mask.shape[0])
    picks = _remainder(_hash(seed, turn), jnp.maximum(units.number, 1))
    taken = (turn < units.number).astype(jnp.int32)
    return jnp.zeros_like(taken).at[picks].add(taken, mode="promise_in_bounds")


def _counts(seed: jax.Array, units: Units) -> jax.Array:
    counts = _counts_of_units(seed, units)
    return jnp.where(units.mask, counts.at[units.of_row].get(mode="promise_in_bounds"), 0)


def _remainder(x: jax.Array, n: jax.Array) -> jax.Array:
    """`x % n` for uint32, by Barrett's reduction: a CPU has no vector division."""
    inverse = jnp.uint32(2**32 - 1) // n
    (a, b), (c, d) = ((y >> 16, y & 0xFFFF) for y in (x, inverse))
    middle = a * d + (b * d >> 16)
    rest = x - n * (a * c + (middle >> 16) + ((b * c + (middle & 0xFFFF)) >> 16))
    return jnp.where(rest < n, rest, rest - n)


def _poisson(bits: jax.Array, mean: jax.Array) -> jax.Array:
    """Poisson counts by inversion: exact for small means, else by Giles's expansion (2016)."""
    few, z = _invert(bits, jnp.exp(-mean), lambda count: mean / count)
    root = jnp.sqrt(jnp.maximum(mean, _SMALL_MEAN))
    many = jnp.floor(mean + root * z + (2 + z**2) / 6 - z * (2 + z**2) / (72 * root))
    return jnp.where(mean < _SMALL_MEAN, few, jnp.maximum(many, 0))


def _binomial(bits: jax.Array, trials: jax.Array, p: jax.Array | float) -> jax.Array:
    """Binomial counts for p up to ½: exact for small means, else by Cornish and Fisher."""
    mean, none = trials * p, jnp.exp(trials * jnp.log1p(-p))
    few, z = _invert(bits, none, lambda count: (trials + 1 - count) / count * p / (1 - p))
    many = jnp.floor(mean + jnp.sqrt(mean * (1 - p)) * z + (1 - 2 * p) * (z**2 - 1) / 6 + 0.5)
    return jnp.clip(jnp.where(mean < _SMALL_MEAN, few, many), 0, trials)


def _invert(
    bits: jax.Array, none: jax.Array, step: Callable[[int], jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """A random quantile of a small count, and the same quantile of the normal distribution.

    The count is 0 with the chance `none`, and each next value is `step` times as likely.
    """
    u = ((bits >> 9).astype(none.dtype) + 0.5) / 2**23
    term = below = none
    few = jnp.zeros_like(none)
    for count in range(1, 4 * _SMALL_MEAN + 1):
        few += (u > below).astype(none.dtype)
        term *= step(count)
        below += term
    return few, 2**0.5 * lax.erf_inv(2 * u - 1)


def _hash(seed: jax.Array, x: jax.Array) -> jax.Array:
    """Random bits for each x. Threefry for every row of every draw would dominate the cost."""
    return _scramble(_scramble(x + seed[0]) ^ seed[1])


def _scramble(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
