"""Dealing rows into folds, as a fold number for each row."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.sharding import compiled
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import are_repeats, read_groups
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.passes.diagnosis import refusal
from jaxcal._src.resampling.draws import scatter

FOLDS = 5
_THREEFRY = "threefry2x32"


class Folds(Record):
    """A division of the rows.

    Attributes:
        numbers: Each row's fold, or -1 if it has none. None until the rows are `dealt`.
        count: The number of folds.
    """

    numbers: Any
    count: int = static()
    has_repeats: ClassVar[bool] = False

    @property
    def assignment(self) -> jax.Array:
        """What a result says of its folds. The rows are its last axis."""
        return self.numbers

    def split(self, weights: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weights without a fold, and those of that fold alone."""
        held = self.numbers == number
        return jnp.where(held, 0, weights), jnp.where(held, weights, 0)

    def out_of_fold(self, values: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """Each row's value in its own fold, from a function of a fold number for each row."""
        return values(self.numbers)

    def held_out(self) -> jax.Array:
        """Masks with a first axis of folds: the rows that each fold holds out."""
        return jax.vmap(lambda number: self.numbers == number)(jnp.arange(self.count))

    def are_sound(self, mask: jax.Array, groups: jax.Array | None = None) -> jax.Array:
        """Whether every fold has a row that counts, every such row a fold, and every group one."""
        masks = (self.held_out() & mask[None]).reshape(self.count, -1)
        placed = self.numbers >= 0
        if groups is not None:
            last = jnp.full(groups.size, -1).at[groups].max(jnp.where(mask, self.numbers, -1))
            placed &= self.numbers == last[groups]
        return jnp.all(jnp.any(masks, axis=1)) & jnp.all(placed | ~mask)


class SharedFolds(Folds):
    """Folds of `Counts`. To hold out all the repeats of a row at once would take away its label.

    Attributes:
        shares: `(rows, count)`: how much of each row is in each fold. `numbers` has its first
            repeat.
    """

    shares: jax.Array
    has_repeats: ClassVar[bool] = True

    @classmethod
    def of(cls, folds: Folds, weights: jax.Array, key: jax.Array | None) -> "SharedFolds":
        """Deals the further repeats of each row at random; with no key, into its own fold."""
        shares = jax.nn.one_hot(folds.numbers.ravel(), folds.count, dtype=weights.dtype)
        if key is not None:
            copies = jnp.ceil(lax.stop_gradient(weights).ravel())
            key = jax.random.fold_in(key, folds.count)
            shares += scatter(key, jnp.maximum(copies - 1, 0), copies > 0, folds.count)
            shares = ratio(shares, jnp.sum(shares, axis=1, keepdims=True))
        return cls(folds.numbers, folds.count, shares)

    @property
    def assignment(self) -> jax.Array:
        return self.shares.T

    def split(self, weights: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
        share = self._share(number)
        return weights * (1 - share), weights * share

    def out_of_fold(self, values: Callable[[jax.Array], jax.Array]) -> jax.Array:
        def part(number: jax.Array) -> jax.Array:
            found, share = values(jnp.full_like(self.numbers, number)), self._share(number)
            return jnp.where(share > 0, share.astype(found.dtype) * found, 0)

        return jnp.sum(lax.map(part, jnp.arange(self.count)), axis=0)

    def _share(self, number: jax.Array) -> jax.Array:
        column = jnp.take(self.shares, number, axis=1, mode="fill", fill_value=0)
        return column.reshape(self.numbers.shape)


class Division(Record):
    """How the rows are cross-fitted and resampled. Each array has one entry a row.

    Attributes:
        folds: Their folds.
        weights: Their weights.
        groups: Their groups' numbers, or None if they are independent.
    """

    folds: Folds
    weights: jax.Array
    groups: jax.Array | None

    @property
    def is_sound(self) -> jax.Array:
        return self.folds.are_sound(self.weights > 0, self.groups)

    def matches(self, other: "Division") -> jax.Array:
        """Whether the rows that count have the same folds, groups and shares of the weight."""
        ours, theirs = (x.weights / jnp.sum(x.weights) for x in (self, other))
        same = self.folds.numbers == other.folds.numbers
        if self.groups is not None:
            same &= self.groups == other.groups
        return jnp.allclose(ours, theirs, rtol=1e-4, atol=0) & jnp.all(same | (self.weights == 0))

    def folds_like(self, rows: jax.Array) -> Folds:
        """The folds in the shape of `rows`."""
        return dataclasses.replace(self.folds, numbers=self.folds.numbers.reshape(rows.shape))


def assign_folds(
    key: jax.Array | None,
    n: int,
    folds: int = 5,
    *,
    stratify: Data = None,
    groups: Data = None,
    mask: Data = None,
) -> jax.Array:
    """Deals `n` rows into folds for cross-validation, as evenly as it can.

    Args:
        key: A PRNG key to shuffle with. With None, rows keep their order, and plain folds are
            consecutive, as those of scikit-learn's `KFold`.
        n: The number of rows. It need not divide by `folds`.
        folds: The number of folds.
        stratify: A class for each row, to spread evenly over the folds.
        groups: An identifier for each row. Rows that share one stay in one fold.
        mask: False for padding, which then does not affect the folds of the other rows.

    Returns:
        An int32 fold number for each row, from 0 to `folds - 1`.

    Raises:
        InputError: If a fold would be empty. Under `jit`, the function that is given such folds
            returns `INVALID_INPUT`.

    References:
        Stone, "Cross-validatory choice and assessment of statistical predictions", 1974.

    Example:
        >>> print(jaxcal.assign_folds(None, 7, 3))
        [0 0 0 1 1 2 2]
    """
    folds = _count(folds, arguments.count(n, "n", 2))
    if stratify is not None and groups is not None:
        raise arguments.bad_option("stratify", "cannot go with groups: pass one, not both.")
    mask = np.ones(n, bool) if mask is None else _read_mask(mask, n)
    strata, codes = read_groups(stratify, (n,), "stratify"), read_group_codes(groups, n, mask)
    assigned, sound = compiled(_assign, key, mask, strata, codes, count=folds)
    if (fetched := calls.fetch(sound)) is not None and not fetched:
        raise refusal(Fault.FOLDS)
    return assigned.numbers


def read_group_codes(groups: Data, n: int, weights: Any) -> Any:
    """`read_groups` for n rows, which outside `jit` refuses a row that counts and has no group."""
    codes = read_groups(groups, (n,))
    if codes is not None and not arguments.is_traced((codes, weights)):
        missing = (codes < 0) & (weights is None or np.asarray(weights) != 0)
        if missing.any():
            row = int(missing.argmax())
            message = f"groups has missing values, first in row {row}. Give every row a group."
            raise InputError(message, argument="groups", fault=Fault.MISSING_GROUP, row=row)
    return codes


def deals(folds: Any) -> bool:
    """Whether `folds` leaves it to jaxcal to divide the rows."""
    return folds is not None and np.ndim(folds) == 0


def read_folds(folds: Data, rows: tuple[int, ...]) -> Folds:
    """Reads a count, a fold number for each row, or `(folds, n)` masks. Numbers come back flat."""
    if hasattr(folds, "get_n_splits"):
        raise TypeError("folds takes a count or each row's fold number, not a splitter object.")
    given, n = arguments.as_array(folds, "folds"), math.prod(rows)
    if given.ndim == 0:
        return Folds(None, _count(folds, n))
    if given.ndim == 2 and given.shape[1] == n and len(given) >= 2 and given.dtype == bool:
        once = given.sum(axis=0) == 1
        if not arguments.is_traced(once) and not once.all():
            row = int(once.argmin())
            raise _bad_folds(f"folds must hold out each row once, unlike row {row}.", row)
        return Folds(jnp.where(once, given.argmax(axis=0), -1).astype(jnp.int32), len(given))
    if given.shape not in ((n,), rows):
        raise InputError(
            f"folds must be a count, fold numbers of shape ({n},) or boolean masks of shape "
            f"(folds, {n}), got shape {given.shape}.",
            argument="folds",
            fault=Fault.SHAPE,
        )
    if arguments.is_traced(given):
        raise TypeError("Traced fold numbers hide their count. Pass (folds, n) boolean masks.")
    numbers = np.unique(given)
    if len(numbers) < 2 or not np.array_equal(numbers, np.arange(len(numbers))):
        raise _bad_folds(f"folds must number two or more folds from 0 with no gap, got {numbers}.")
    return Folds(np.asarray(given, np.int32).ravel(), len(numbers))


def dealt(folds: Folds, samples: Samples, key: jax.Array | None, *, stratify: bool) -> Folds:
    """The folds in the samples' shape: as given, or shuffled by group, by row or within classes.

    Stratified folds share the sample's luck in its class frequencies, so they flatter a fit that
    has intercepts: by up to (k - 1) / n in log loss.
    """
    numbers, key = folds.numbers, jax.random.key(0) if key is None else key
    if numbers is None:
        mask, strata, groups = jax.tree.map(
            jnp.ravel, (samples.mask, samples.indices() if stratify else None, samples.groups)
        )
        numbers = _deal(key, mask, strata, groups, folds.count)
    whole = Folds(numbers.reshape(samples.weights.shape), folds.count)
    if not are_repeats(samples.weight_kind, samples.groups):
        return whole
    return SharedFolds.of(whole, samples.weights, key if folds.numbers is None else None)


def divide(folds: Folds, samples: Samples, key: jax.Array | None, *, stratify: bool) -> Division:
    """Deals the folds, and keeps with them what a bootstrap of the rows needs."""
    folds = dealt(folds, samples, key, stratify=stratify)
    numbers, *rows = jax.tree.map(jnp.ravel, (folds.numbers, samples.weights, samples.groups))
    return Division(dataclasses.replace(folds, numbers=numbers), *rows)


def _count(folds: Any, n: int) -> int:
    count = arguments.count(folds, "folds", 0)
    if count < 2 or (isinstance(n, int) and count > n):
        raise _bad_folds(f"folds must be from 2 to {n}, the number of rows, got {count}.")
    return count


def _bad_folds(message: str, row: int | None = None) -> InputError:
    return InputError(message, argument="folds", fault=Fault.FOLDS, row=row)


def _read_mask(mask: Data, n: int) -> Any:
    values = arguments.as_array(mask, "mask")
    if values.shape not in ((n,), (n, 1)):
        message = f"mask must have shape ({n},), got {values.shape}."
        raise InputError(message, argument="mask", fault=Fault.SHAPE)
    return values.reshape(n).astype(bool)


def _assign(key: Any, mask: jax.Array, strata: Any, groups: Any, count: int) -> Any:
    folds = Folds(_deal(key, mask, strata, groups, count), count)
    return folds, folds.are_sound(mask)


def _deal(key: Any, mask: jax.Array, strata: Any, groups: Any, folds: int) -> jax.Array:
    n = len(mask)
    position = jnp.cumsum(mask) - 1  # Among kept rows, so that padding changes nothing.
    if key is None and strata is None and groups is None:
        size, extra = jnp.divmod(jnp.sum(mask), folds)
        longer = position // (size + 1)
        fold = jnp.where(longer < extra, longer, (position - extra) // jnp.maximum(size, 1))
        return jnp.clip(fold, 0, folds - 1).astype(jnp.int32)
    priority = jnp.arange(n) if key is None else _random_bits(key, n)
    if groups is None:
        keys = [priority[position], *([] if strata is None else [strata]), ~mask]
        return _ranks(keys) % folds
    # Groups go largest first, to and fro across the folds, which keeps the folds near even.
    groups = jnp.where(mask, groups, groups[jnp.argmax(mask)])
    group = jnp.unique(groups, return_inverse=True, size=n)[1]
    sizes = jnp.zeros(n, jnp.int32).at[group].add(mask.astype(jnp.int32))
    turn = _ranks([priority, -sizes])[group] % (2 * folds)
    return jnp.minimum(turn, 2 * folds - 1 - turn)


def _random_bits(key: jax.Array, n: int) -> jax.Array:
    """Bits of which a longer draw starts the same, under any generator and any JAX option."""
    if jax.random.key_impl(key) != _THREEFRY:  # The words of another's keys need not be random.
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_THREEFRY)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(n, dtype=jnp.uint32))
    words = jax.random.key_data(keys)
    return words[:, 0] ^ words[:, 1]


def _ranks(keys: list[jax.Array]) -> jax.Array:
    """Each row's place when sorted by `keys`, the last of them first."""
    order = jnp.lexsort(keys)
    return jnp.zeros(len(order), jnp.int32).at[order].set(jnp.arange(len(order), dtype=jnp.int32))
