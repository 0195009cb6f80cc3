"""The safeguarded Newton loop that the solvers share, and the derivative of its optimum.

A solver supplies one function, which evaluates its loss at a point and proposes a step. Points
and steps are pytrees of the same structure.

The loop keeps the best point so far. If a step raises the loss by more than rounding, it tries a
third of that step. When a step is small it takes that one too, so the error is about the square of
the tolerance. After `max_iter` evaluations it returns the best point, with the status `MAX_ITER`.

At the optimum Newton's step is zero, and its derivative with respect to the data is that of the
optimum. So a gradient differentiates one step, and never the loop. A slope at its bound is held.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.sharding import varying_like
from jaxcal._src.passes.shortcut import for_all

T = TypeVar("T")

_BACKTRACK = 1 / 3


class Proposal(NamedTuple):
    """What one evaluation of a loss finds.

    Attributes:
        loss: Its value.
        point: Where it was evaluated, which may be restated in better coordinates.
        step: Newton's step from there, or any other along which the loss falls.
        is_last: Whether the step is so small that the search ends with it.
        extra: Anything else that the solver wants back.
    """

    loss: jax.Array
    point: Any
    step: Any
    is_last: jax.Array
    extra: Any = ()


class Minimum(NamedTuple):
    """The best point found, whether it is the optimum, and the `extra` of its evaluation."""

    point: Any
    converged: jax.Array
    extra: Any


def either(condition: jax.Array, first: T, second: T) -> T:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), first, second)


def when(condition: jax.Array, compute: Callable[[], T], otherwise: T, data: Any) -> T:
    """`compute()`, which reads `data`, if `condition` holds.

    Under `vmap` a plain `lax.cond` runs both branches. This one is skipped unless a member of the
    batch needs it.
    """
    return lax.cond(
        ~for_all(~condition),
        lambda: varying_with(either(condition, compute(), otherwise), (condition, data)),
        lambda: varying_with(otherwise, (condition, data)),
    )


def add(point: T, step: T) -> T:
    """The plain move."""
    return jax.tree.map(jnp.add, point, step)


def start_at(point: Any, active: jax.Array, extra: Any = ()) -> Proposal:
    """The start of a search, which makes no evaluation unless it is `active`."""
    loss = jnp.array(jnp.inf, jax.tree.leaves(point)[0].dtype)
    return Proposal(loss, point, jax.tree.map(jnp.zeros_like, point), ~active, extra)


def minimise(
    propose: Callable[[Any], Proposal],
    start: Proposal,
    max_iter: jax.Array | float,
    data: Any,
    move: Callable[[Any, Any], Any] = add,
) -> Minimum:
    """Takes the proposed steps, and shortens any that raises the loss. It has no derivative.

    Args:
        propose: Evaluates the loss at a point. What it reads must be under `stop_gradient`.
        start: From `start_at`. Give it a step and a loss to try a guess first.
        max_iter: The most evaluations.
        data: What `propose` reads, so that the loop varies with it under `shard_map`.
        move: Applies a step to a point. It may bend a long step, or keep to bounds.
    """

    def goes_on(state: tuple[Proposal, jax.Array]) -> jax.Array:
        return ~state[0].is_last & (state[1] < max_iter)

    def iterate(state: tuple[Proposal, jax.Array]) -> tuple[Proposal, jax.Array]:
        best, count = state
        trial = propose(move(best.point, best.step))
        # Near the optimum the loss is flat to within rounding, so a few ulps are forgiven.
        slack = 16 * jnp.finfo(best.loss.dtype).eps * jnp.abs(best.loss)
        shorter = best._replace(step=jax.tree.map(lambda x: _BACKTRACK * x, best.step))
        return either(trial.is_last | (trial.loss <= best.loss + slack), trial, shorter), count + 1

    first = varying_with((lax.stop_gradient(start), jnp.int32(0)), data)
    best, _ = lax.while_loop(goes_on, iterate, first)
    point = either(best.is_last, move(best.point, best.step), best.point)
    return Minimum(point, best.is_last, best.extra)


def varying_with(carry: T, data: Any) -> T:
    """Makes a loop's first carry vary over every `shard_map` axis that it or `data` does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return carry
    leaves = [x for x in jax.tree.leaves((carry, data)) if isinstance(x, jax.core.Tracer)]
    zeros = (jnp.zeros_like(x, jnp.int32, ()) for x in leaves)
    return varying_like(carry, sum(zeros, jnp.int32(0)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_optimum(newton_step: Callable[[Any, T], T], problem: Any, point: T) -> T:
    """`point`, with the derivatives that it has as the optimum of `problem`.

    Newton's step is zero at the optimum, and its derivative in the problem is the optimum's. So
    `newton_step(problem, point)` is never run for its value. It must be plain code that closes
    over no traced array.
    """
    return point


@as_optimum.defjvp
def _as_optimum_jvp(newton_step: Callable[[Any, T], T], primals: Any, tangents: Any) -> Any:
    point = as_optimum(newton_step, *primals)
    with jax.numpy_dtype_promotion("standard"):  # A rule is traced under the caller's settings.
        _, moved = jax.jvp(lambda problem: newton_step(problem, point), primals[:1], tangents[:1])
    return point, moved
