"""Dealing rows into folds, as a fold number for each row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.sharding import compiled
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data


def assign_folds(
    key: jax.Array | None,
    n: int,
    folds: int = 5,
    *,
    stratify: Data = None,
    groups: Data = None,
    mask: Data = None,
) -> jax.Array:
    """Gives each of `n` rows a fold number, from 0 to `folds - 1`.

    Args:
        key: A PRNG key to shuffle with. With None, rows keep their order, and plain folds are
            consecutive, as those of scikit-learn's `KFold`.
        n: The number of rows. It need not divide by `folds`.
        folds: The number of folds.
        stratify: A class for each row, to spread evenly over the folds.
        groups: A group for each row, to keep within one fold.
        mask: False for padding, which then does not affect the folds of the other rows.

    Example:
        >>> print(jaxcal.assign_folds(None, 7, 3))
        [0 0 0 1 1 2 2]
    """
    folds = arguments.count(folds, "folds", 2, arguments.count(n, "n", 2))
    if stratify is not None and groups is not None:
        raise ValueError("Pass stratify or groups, not both.")
    live = np.ones(n, bool) if mask is None else _codes(mask, "mask", n, encode=False) != 0
    strata, groups = _codes(stratify, "stratify", n), _codes(groups, "groups", n)
    return compiled(_deal, key, live, strata, groups, folds=folds)


def read_folds(folds: Data, n: int) -> tuple[Any, int]:
    """Reads a count, fold numbers or `(folds, n)` masks as (fold numbers or None, count)."""
    if hasattr(folds, "get_n_splits"):
        raise TypeError("folds takes a count or each row's fold number, not a splitter object.")
    given = arguments.as_array(folds, "folds")
    if given.ndim == 0:
        return None, arguments.count(folds, "folds", 2, max(n, 2))
    if given.ndim == 2 and given.shape[1] == n and len(given) >= 2 and given.dtype == bool:
        once = given.sum(axis=0) == 1
        if not arguments.is_traced(once) and not once.all():
            raise ValueError(f"folds must hold out each row once, unlike row {once.argmin()}.")
        return jnp.where(once, given.argmax(axis=0), -1), len(given)
    if given.shape != (n,):
        raise ValueError(
            f"folds must be a count, fold numbers of shape ({n},) or boolean masks of shape "
            f"(folds, {n}), got shape {given.shape}."
        )
    if arguments.is_traced(given):
        raise TypeError("Traced fold numbers hide their count. Pass (folds, n) boolean masks.")
    numbers = np.unique(given)
    if len(numbers) < 2 or not np.array_equal(numbers, np.arange(len(numbers))):
        raise ValueError(f"folds must number two or more folds from 0 with no gap, got {numbers}.")
    return np.asarray(given, np.int32), len(numbers)


def held_out(fold: jax.Array, folds: int) -> jax.Array:
    """Masks of shape `(folds, *fold.shape)`: the rows that each fold holds out."""
    return jax.vmap(lambda number: fold == number)(jnp.arange(folds))


def all_folds_used(fold: jax.Array, folds: int, live: jax.Array) -> jax.Array:
    """Whether every fold has a row that counts, and every such row has a fold."""
    masks = (held_out(fold, folds) & live[None]).reshape(folds, -1)
    return jnp.all(jnp.any(masks, axis=1)) & jnp.all((fold >= 0) | ~live)


def _codes(values: Data, name: str, n: int, encode: bool = True) -> Any:
    if values is None:
        return None
    if not isinstance(values, jax.Array):
        values = np.asarray(values)
        if encode:  # Names, and identifiers too large for int32, become small numbers.
            try:
                values = np.unique(values, return_inverse=True)[1].reshape(values.shape)
            except TypeError:
                raise ValueError(f"{name} mixes types. Fill in its missing values.") from None
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have shape ({n},), got {values.shape}.")
    return values.reshape(n)


def _deal(key: Any, live: jax.Array, strata: Any, groups: Any, folds: int) -> jax.Array:
    n = len(live)
    position = jnp.cumsum(live) - 1  # Among live rows, so that padding changes nothing.
    if key is None and strata is None and groups is None:
        size, extra = jnp.divmod(jnp.sum(live), folds)
        longer = position // (size + 1)
        fold = jnp.where(longer < extra, longer, (position - extra) // jnp.maximum(size, 1))
        return jnp.clip(fold, 0, folds - 1).astype(jnp.int32)
    priority = jnp.arange(n) if key is None else jax.random.bits(key, (n,), jnp.uint32)
    if groups is None:
        keys = [priority[position], *([] if strata is None else [strata]), ~live]
        return _ranks(keys) % folds
    # Groups go largest first, to and fro across the folds, which keeps the folds near even.
    groups = jnp.where(live, groups, groups[jnp.argmax(live)])
    group = jnp.unique(groups, return_inverse=True, size=n)[1]
    sizes = jnp.zeros(n, jnp.int32).at[group].add(live.astype(jnp.int32))
    turn = _ranks([priority, -sizes])[group] % (2 * folds)
    return jnp.minimum(turn, 2 * folds - 1 - turn)


def _ranks(keys: list[jax.Array]) -> jax.Array:
    """Each row's place when sorted by `keys`, the last of them first."""
    order = jnp.lexsort(keys)
    return jnp.zeros(len(order), jnp.int32).at[order].set(jnp.arange(len(order), dtype=jnp.int32))
