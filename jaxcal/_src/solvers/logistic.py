"""Safeguarded Newton for the logistic curve σ(a·f(s) + b), with an implicit derivative.

The curve is held as a·(f - centre) + level and re-centred at every step on the mean that the
Hessian weighs, which keeps float32 accurate at any scale or offset and beside an outlier.
docs/solvers.md derives the step and the stopping rule.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, ratio
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.passes import reductions
from jaxcal._src.solvers.logistic_model import Expansion, Point, Problem, expand, inspect
from jaxcal._src.solvers.newton_step import dot, either, minimise_above, minimise_holding

__all__ = ["Line", "Problem", "distance", "find_optimum", "solve_intercept", "solve_logistic"]

_SUBSAMPLE_FROM_ROWS = 2**15
_SUBSAMPLE_STEPS = 12
_FLAT = 1e-3  # A rise in log-odds, from the least score to the greatest.


class Line(NamedTuple):
    """The solution. `a` is a scalar, or a vector if the problem has `features`."""

    a: jax.Array
    b: jax.Array
    status: jax.Array


class _Search(NamedTuple):
    best: Point
    loss: jax.Array
    trial: Point
    steps: jax.Array
    done: jax.Array


def solve_logistic(problem: Problem, valid: jax.Array, max_iter: jax.Array | float) -> Line:
    """Solves `problem`, at once if it is not `valid`."""
    return find_optimum(problem, valid, max_iter)[1]


def find_optimum(
    problem: Problem, valid: jax.Array, max_iter: jax.Array | float
) -> tuple[Point, Line]:
    """`solve_logistic`, with the solution also in the centred form that `distance` takes."""
    point, status = _solve(problem, valid, jnp.asarray(max_iter), False)
    return point, _line(problem, point, status)


def distance(problem: Problem, point: Point) -> jax.Array:
    """How far the optimum is from `point`, in a typical row's log-odds, by one Newton step."""
    near = expand(problem, point)
    return jnp.sqrt(_typical_square(near, *_step_within(problem, point, near, False)))


def solve_intercept(problem: Problem, valid: jax.Array, max_iter: jax.Array | float) -> Line:
    """Solves `problem` for b alone, with a = 1: the scores are an offset."""
    return _line(problem, *_solve(problem, valid, jnp.asarray(max_iter), True))


def _line(problem: Problem, point: Point, status: jax.Array) -> Line:
    return Line(point.a[0] if problem.features is None else point.a, point.intercept(), status)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _solve(
    problem: Problem, valid: jax.Array, max_iter: jax.Array, offset: bool
) -> tuple[Point, jax.Array]:
    s = problem.scores
    low, high, mean_score, mean, separated, one_class, floor = inspect(problem)
    ends = problem.table(jnp.stack([low, high]))
    # Unpenalised, separated classes have no optimum: stop near the infimum of the loss.
    unbounded = one_class & (problem.pull_on_b == 0) if offset else problem.penalty == 0
    enough = jnp.where(separated & unbounded, floor + LOSS_SLACK, -jnp.inf)

    level = jax.scipy.special.logit(jnp.clip(mean, 1e-4, 1 - 1e-4))
    centre = problem.table(jnp.clip(mean_score, low, high)[None])[:, 0]
    start = Point(jnp.maximum(problem.bounds(centre), 0), level, centre)
    if offset:
        start = Point(jnp.ones_like(centre), jnp.zeros_like(level), jnp.zeros_like(centre))
    search = _Search(start, jnp.full_like(level, jnp.inf), start, jnp.int32(0), ~valid)
    search = varying_like(search, level + centre[0] + problem.cost(start))

    large = isinstance(s.size, int) and s.size >= _SUBSAMPLE_FROM_ROWS and not offset
    if large and (few := reductions.subsample(problem[:3], s.shape)) is not None:
        share = ratio(few[2], jnp.sum(few[2]))
        smaller = problem._replace(scores=few[0], targets=few[1], weights=share)
        rough = _newton(smaller, search, _SUBSAMPLE_STEPS, ends, -jnp.inf, 1e-2, offset)
        # The flat curve stays the best so far, so a poor start is backtracked from.
        rise = dot(start.a, ends[:, 1] - ends[:, 0])
        flat_loss = jax.nn.softplus(level) - level * mean + problem.cost(start) + rise + 1e-3
        search = search._replace(
            trial=either(rough.done, rough.best, start),
            loss=jnp.where(rough.done, flat_loss, jnp.inf),
        )

    # The last step is taken too, so the error is about the square of this.
    tolerance = 1e-7 if s.dtype == jnp.float64 else 1e-3
    search = _newton(problem, search, max_iter, ends, enough, tolerance, offset)
    varies = (ends[:, 0] < ends[:, 1]) | offset
    constant, excess = ~jnp.any(varies), search.best.a - jnp.maximum(problem.bounds(centre), 0)
    # The penalty keeps up a slope whose feature hardly varies, which does not make a curve rise.
    is_flat = jnp.any(varies & (excess <= 0)) & (dot(excess, ends[:, 1] - ends[:, 0]) < _FLAT)
    falls = is_flat | ~jnp.any((excess > 0) & (varies | constant))
    status = jnp.select(
        [~search.done, falls, constant, one_class if offset else separated],
        [Status.MAX_ITER, Status.NOT_RISING, Status.NO_SIGNAL, Status.SEPARABLE],
        Status.OK,
    )
    return search.best, status.astype(jnp.int32)


@_solve.defjvp
def _solve_jvp(offset: bool, primals: Any, tangents: Any) -> Any:
    point, status = _solve(*primals, offset)

    def step(problem: Problem) -> tuple[jax.Array, jax.Array]:
        return _step_within(problem, point, expand(problem, point, differentiable=True), offset)

    # At the optimum the Newton step is zero, and its derivative is that of the optimum.
    _, (d_a, d_level) = jax.jvp(step, primals[:1], tangents[:1])
    d_status: Any = jax.custom_derivatives.zero_from_primal(status)
    return (point, status), (Point(d_a, d_level, jnp.zeros_like(d_a)), d_status)


def _newton(
    problem: Problem,
    search: _Search,
    max_iter: jax.Array | int,
    ends: jax.Array,
    enough: jax.Array | float,
    tolerance: float,
    offset: bool,
) -> _Search:
    def iterate(search: _Search) -> _Search:
        best, trial = search.best, search.trial
        near = expand(problem, trial)
        # Near the optimum the loss is flat to within rounding, so a few ulps are forgiven.
        accepted = near.loss <= search.loss * (1 + 16 * jnp.finfo(near.loss.dtype).eps)
        stepped, d_a, d_level = _step(problem, trial, near, offset)
        small = _is_small(trial, near, d_a, d_level, ends, tolerance)
        back = best.recentred(trial.centre)
        halved = Point((back.a + trial.a) / 2, (back.level + trial.level) / 2, trial.centre)
        return _Search(
            either(small, stepped, either(accepted, trial, best)),
            jnp.where(accepted, near.loss, search.loss),
            either(accepted, stepped, halved),
            search.steps + 1,
            small | (near.loss <= enough),
        )

    return lax.while_loop(lambda search: ~search.done & (search.steps < max_iter), iterate, search)


def _step(
    problem: Problem, point: Point, near: Expansion, offset: bool
) -> tuple[Point, jax.Array, jax.Array]:
    """The next point, and the changes to the slopes and to the level at the old centre."""
    if offset:
        # Far from every score the curvature vanishes, so b may only double.
        reach = 4 + jnp.abs(point.level)
        bounded = jnp.abs(near.pull) < reach * near.stiffness
        d_a = jnp.zeros_like(point.a)
        d_level = jnp.where(bounded, near.level_step(d_a), -jnp.sign(near.pull) * reach)
        return point._replace(level=point.level + d_level), d_a, d_level
    lower = problem.bounds(point.a)
    d_a = minimise_above(near.slopes, lower - point.a)
    d_level = near.level_step(d_a)
    a = jnp.where(d_a <= lower - point.a, lower, point.a + d_a)
    stepped = Point(a, point.level + d_level, point.centre)
    return stepped.recentred(point.centre + near.shift), d_a, d_level


def _step_within(
    problem: Problem, point: Point, near: Expansion, offset: bool
) -> tuple[jax.Array, jax.Array]:
    """The Newton step that keeps at its bound any slope that is there."""
    lower = problem.bounds(point.a)
    move = jnp.where(point.a <= lower, lower - point.a, 0)
    d_a = minimise_holding(near.slopes, (point.a <= lower) | offset, move)
    return d_a, near.level_step(d_a)


def _typical_square(near: Expansion, d_a: jax.Array, d_level: jax.Array) -> jax.Array:
    """The mean square of a step's change to the log-odds, with rows weighed by their curvature."""
    spread = jnp.maximum(dot(d_a, dot(near.covariance, d_a)), 0)
    return (d_level + dot(d_a, near.shift)) ** 2 + spread


def _is_small(
    point: Point,
    near: Expansion,
    d_a: jax.Array,
    d_level: jax.Array,
    ends: jax.Array,
    tolerance: float,
) -> jax.Array:
    """Whether a step hardly moves the log-odds, of a typical row and of the two outermost."""
    size = jnp.maximum(jnp.abs(point.level), 1)
    typical = _typical_square(near, d_a, d_level)
    # An outlier can hold all the curvature, and hide from the typical row how far there is to go.
    x = ends - (point.centre + near.shift)[:, None]
    reach = jnp.maximum(dot(jnp.abs(point.a), jnp.abs(x)), 0.1)
    return (typical <= (tolerance * size) ** 2) & jnp.all(jnp.abs(dot(d_a, x)) <= tolerance * reach)
