"""Cross-fitting: each row is judged by a fit that did not see its fold. Folds are weights."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.resampling.folds import Folds

T = TypeVar("T")


def cross_fit(
    fit: Callable[[jax.Array, jax.Array], T],
    weights: jax.Array,
    folds: Folds,
    *,
    and_all_rows: bool = False,
    in_turn: bool = False,
) -> T:
    """Stacks `fit(fitting, scoring)` over the folds.

    Args:
        fit: Takes the weights without a fold, and the weights of that fold alone.
        weights: Those of all rows.
        folds: Dealt, in the shape of `weights`.
        and_all_rows: Add a last member that holds nothing out. It shares the folds' code, so the
            final fit costs no compilation of its own.
        in_turn: Fit one fold after another, and not all at once. That takes one fit's memory, and
            skips the branches that a fit does not need.
    """

    def without(number: jax.Array) -> T:
        return fit(*folds.split(weights, number))

    numbers = jnp.arange(folds.count + and_all_rows)
    return lax.map(without, numbers) if in_turn else jax.vmap(without)(numbers)


def fold_means(losses: jax.Array, weights: jax.Array, folds: Folds) -> jax.Array:
    """The `(folds, configs)` weighted means of `(configs, n)` losses."""

    def mean(number: jax.Array) -> jax.Array:
        held = folds.split(weights, number)[1]
        return ratio(jnp.sum(held[None] * losses, axis=1), jnp.sum(held))

    return lax.map(mean, jnp.arange(folds.count))
