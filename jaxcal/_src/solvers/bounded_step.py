"""The Newton step of a logistic fit: a quadratic in a few slopes, each with a lower bound."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.sharding import varying_like


def dot(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right` for small arrays. Unlike a matrix product it fuses, and keeps every digit."""
    rank = left.ndim + right.ndim - 1
    rows = jnp.expand_dims(left, range(left.ndim, rank))
    return jnp.sum(rows * jnp.expand_dims(right, range(left.ndim - 1)), axis=left.ndim - 1)


class Quadratic(NamedTuple):
    """gradient·x + x·hessian·x/2 + bend/2·Σ diff(slopes + x)², a function of the step x."""

    hessian: jax.Array
    gradient: jax.Array
    bend: jax.Array | float
    slopes: jax.Array


def minimise_holding(model: Quadratic, held: jax.Array, move: jax.Array) -> jax.Array:
    """The best step in which the `held` slopes change by `move`."""
    hessian, gradient, bend, slopes = model
    if len(slopes) == 1:
        return jnp.where(held, move, -ratio(gradient, hessian[0]))
    move = jnp.where(held, move, 0)
    # One unknown moves all free slopes together. The bend does not resist that, so however stiff
    # it is, it cannot round away the data's curvature in that direction.
    index = jnp.arange(len(slopes))
    stiffest = jnp.argmax(jnp.where(held, -1, jnp.diag(hessian)))
    basis = ~held[:, None] & ((index[:, None] == index[None]) | (index[None] == stiffest))
    basis = basis.astype(slopes.dtype)
    kinks = jnp.diff(basis, axis=0)
    matrix = dot(basis.T, dot(hessian, basis)) + bend * dot(kinks.T, kinks)
    pull = dot(gradient + dot(hessian, move), basis) + bend * dot(jnp.diff(slopes + move), kinks)
    return move - dot(basis, _eliminate(matrix, pull))


def minimise_above(model: Quadratic, least: jax.Array) -> jax.Array:
    """The best step that is at least `least`, by Murty's principal pivoting."""
    size = len(least)
    if size == 1:
        return jnp.maximum(minimise_holding(model, jnp.zeros(1, bool), least), least)

    def pivot(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        held, _, _, left = state
        step = minimise_holding(model, held, least)
        kinks = jnp.pad(jnp.diff(model.slopes + step), 1)
        push = model.gradient + dot(model.hessian, step) - model.bend * jnp.diff(kinks)
        wrong = jnp.where(held, push < 0, step < least)
        first = wrong & (jnp.arange(size) == jnp.argmax(wrong))
        return held ^ first, step, jnp.any(wrong), left - 1

    start: tuple[jax.Array, ...] = least >= 0, least, jnp.array(True), jnp.int32(8 * size)
    start = varying_like(start, model.gradient[0])
    return jnp.maximum(lax.while_loop(lambda s: s[2] & (s[3] > 0), pivot, start)[1], least)


def _eliminate(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Gauss-Jordan for a semidefinite system. A row of zeros gets 0, and no pivot gives NaN."""
    floor = 8 * jnp.finfo(matrix.dtype).eps * jnp.diag(matrix)

    def clear(j: jax.Array, table: jax.Array) -> jax.Array:
        row = ratio(table[j], jnp.maximum(table[j, j], floor[j]))
        is_pivot = jnp.arange(len(table))[:, None] == j
        return jnp.where(is_pivot, row[None], table - table[:, j, None] * row[None])

    return lax.fori_loop(0, len(matrix), clear, jnp.column_stack([matrix, vector]))[:, -1]
