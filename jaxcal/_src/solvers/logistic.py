"""Safeguarded Newton for the logistic curve σ(a·f(s) + b), with an implicit derivative.

The features f are the score s itself for Platt's curve; log p and -log(1 - p) for beta calibration;
and for the spline, how much of the way from 0 to s lies in each segment.

One pass sums the residuals r = w·(q - y) and the curvatures h = w·q·(1 - q) against the features.
The curve is held as a·x + level, with x = f - centre. Each step moves the centre to Σh·f / Σh,
where the level and the slopes do not interact. Without the penalties,

    Δlevel = -Σr / Σh        (Σh·x·xᵀ) Δa = -Σr·x.

No large terms cancel, so float32 is enough at any scale or offset. With bounds, Δa is the exact
minimum of that quadratic within them. The search starts from the flat curve at the base rate, where
no row is saturated. From 32,768 rows it first tries a fit to a subsample.

It stops when a step hardly changes the log-odds of a typical row, nor those of the least and the
greatest score, since an outlier can hold all the curvature: by 1e-3, or 1e-7 in float64. If the
classes separate and there is no penalty or guard, it stops within 2e-6 of the infimum. If a slope
ends at its bound and the others add under 1e-3 to the log-odds, the status is `NOT_RISING`.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, ratio
from jaxcal._src.base.status import Status
from jaxcal._src.passes import columns, reductions
from jaxcal._src.solvers import guard, newton
from jaxcal._src.solvers.bounded_step import dot, minimise_above, minimise_holding
from jaxcal._src.solvers.logistic_model import Expansion, Overview, Point, Problem, expand, inspect

__all__ = ["Guard", "Line", "Problem", "solve_intercept", "solve_logistic"]

_SUBSAMPLE_FROM_ROWS = 2**15
_SUBSAMPLE_STEPS = 12
_FLAT = 1e-3  # A rise in log-odds, from the least score to the greatest.


class Line(NamedTuple):
    """The solution. `a` is a scalar, or a vector if the problem has `features`."""

    a: jax.Array
    b: jax.Array
    status: jax.Array


class Guard(NamedTuple):
    """Asks for a second fit, with the labels nearest the first one's boundary softened.

    Attributes:
        rows: How many rows the weights stand for.
        always: If false, it is made only where a threshold separates the classes.
    """

    rows: jax.Array
    always: jax.Array | bool = True


def solve_logistic(
    problem: Problem, valid: jax.Array, max_iter: jax.Array | float, guard: Guard | None = None
) -> Line:
    """Solves `problem`, at once if it is not `valid`. Without a `guard` it is the exact optimum."""
    fixed = lax.stop_gradient(problem)
    overview = inspect(fixed)
    ends = fixed.table(jnp.stack([overview.low, overview.high]))
    guess = _rough_fit(fixed, overview, ends, valid)
    if guard is None:
        minimum = _fit(fixed, overview, ends, valid, max_iter, guess)
    else:
        minimum, nearest = _fit_twice(fixed, overview, ends, valid, max_iter, guess, guard)
        problem = _softened(problem, nearest, guard.rows)

    varies, rises = ends[:, 0] < ends[:, 1], ends[:, 1] - ends[:, 0]
    constant, excess = ~jnp.any(varies), minimum.point.a - jnp.maximum(fixed.bounds(rises), 0)
    # The penalty keeps up a slope whose feature hardly varies, which does not make a curve rise.
    is_flat = jnp.any(varies & (excess <= 0)) & (dot(excess, rises) < _FLAT)
    falls = is_flat | ~jnp.any((excess > 0) & (varies | constant))
    # The guard gives separated classes an optimum. It cannot stand in for an absent one.
    is_unbounded = overview.separated if guard is None else overview.one_class
    status = jnp.where(is_unbounded, Status.SEPARABLE, Status.OK)
    status = jnp.where(falls, Status.NOT_RISING, jnp.where(constant, Status.NO_SIGNAL, status))
    return _line(problem, minimum, status, holds_slopes=False)


def solve_intercept(problem: Problem, valid: jax.Array, max_iter: jax.Array | float) -> Line:
    """Solves `problem` for b alone, with a = 1: the scores are an offset."""
    fixed = lax.stop_gradient(problem)
    one_class, zero = inspect(fixed).one_class, jnp.zeros(1, problem.scores.dtype)
    enough = jnp.where(one_class & (fixed.pull_on_b == 0), LOSS_SLACK, -jnp.inf)

    def propose(point: Point) -> newton.Proposal:
        near = expand(fixed, point)
        # Far from every score the curvature vanishes, so b may only double.
        reach = 4 + jnp.abs(point.level)
        bounded = jnp.abs(near.pull) < reach * near.stiffness
        change = jnp.where(bounded, near.level_step(zero), -jnp.sign(near.pull) * reach)
        is_small = jnp.abs(change) <= _tolerance(fixed) * jnp.maximum(jnp.abs(point.level), 1)
        step = Point(zero, change, zero)
        return newton.Proposal(near.loss, point, step, is_small | (near.loss <= enough))

    start = newton.start_at(Point(zero + 1, zero[0], zero), valid)
    minimum = newton.minimise(propose, start, max_iter, fixed)
    status = jnp.where(one_class, Status.SEPARABLE, Status.OK)
    return _line(problem, minimum, status, holds_slopes=True)


def _line(
    problem: Problem, minimum: newton.Minimum, status: jax.Array, *, holds_slopes: bool
) -> Line:
    point = newton.as_optimum(functools.partial(_newton_step, holds_slopes), problem, minimum.point)
    status = jnp.where(minimum.converged, status, Status.MAX_ITER).astype(jnp.int32)
    return Line(point.a[0] if problem.features is None else point.a, point.intercept(), status)


def _tolerance(problem: Problem) -> float:
    """The last step is taken too, so the error is about the square of this."""
    return 1e-7 if problem.scores.dtype == jnp.float64 else 1e-3


def _softened(problem: Problem, nearest: jax.Array, rows: jax.Array) -> Problem:
    targets = guard.softened(problem.targets, nearest, rows * problem.weights)
    return problem._replace(targets=targets)


def _rough_fit(
    problem: Problem, overview: Overview, ends: jax.Array, valid: jax.Array
) -> newton.Minimum | None:
    """A fit to a subsample, if there are many rows."""
    s = problem.scores
    if not isinstance(s.size, int) or s.size < _SUBSAMPLE_FROM_ROWS:
        return None
    if (few := reductions.subsample(problem[:3], s.shape)) is None:
        return None
    fewer = problem._replace(scores=few[0], targets=few[1], weights=ratio(few[2], jnp.sum(few[2])))
    return _fit(fewer, overview, ends, valid, _SUBSAMPLE_STEPS, None, 1e-2)


def _fit_twice(
    problem: Problem,
    overview: Overview,
    ends: jax.Array,
    valid: jax.Array,
    max_iter: jax.Array | float,
    guess: newton.Minimum | None,
    options: Guard,
) -> tuple[newton.Minimum, jax.Array]:
    """The guarded fit, and the rows that it softened. A loop, so that the fit compiles once."""
    rows = lax.stop_gradient(options.rows)
    no_rows = newton.varying_with(jnp.zeros_like(problem.weights, bool), (problem, rows))

    def soften(point: Point) -> tuple[jax.Array, jax.Array]:
        u = dot(point.a, problem.table(problem.scores) - point.centre[:, None]) + point.level
        nearest = guard.nearest_rows(jnp.abs(u), rows * problem.weights)
        return nearest, _softened(problem, nearest, rows).targets

    def fit(state: tuple[newton.Minimum, jax.Array, jax.Array]) -> tuple[Any, ...]:
        last, _, fits_left = state
        is_first = fits_left == 2
        unchanged = no_rows, problem.targets
        nearest, targets = newton.when(fits_left == 1, lambda: soften(last.point), unchanged, state)
        # Separated classes leave the first fit saturated, which is a poor start.
        last = last._replace(converged=last.converged & (is_first | ~overview.separated))
        known = overview._replace(separated=overview.separated & is_first)
        is_active = valid & (fits_left > 0)  # Under vmap, the loop runs until all members end.
        found = _fit(problem._replace(targets=targets), known, ends, is_active, max_iter, last)
        again = overview.separated | (options.always & guard.is_needed(rows * found.extra))
        return found, nearest, jnp.where(again & valid, fits_left - 1, 0)

    if guess is None:
        zeros = jnp.zeros_like(ends[:, 0])
        guess = newton.Minimum(Point(zeros, zeros[0], zeros), jnp.array(False), zeros[0])
    first = newton.varying_with((guess, no_rows, jnp.int32(2)), (problem, options, valid))
    return lax.while_loop(lambda state: state[2] > 0, fit, first)[:2]


def _fit(
    problem: Problem,
    overview: Overview,
    ends: jax.Array,
    valid: jax.Array,
    max_iter: jax.Array | float,
    guess: newton.Minimum | None,
    tolerance: float | None = None,
) -> newton.Minimum:
    """One search. Its `extra` is the curvature along the slopes, for a change by their own size."""
    # Unpenalised, separated classes have no optimum: stop near the infimum of the loss.
    is_unbounded = overview.separated & (problem.penalty == 0)
    enough = jnp.where(is_unbounded, overview.floor + LOSS_SLACK, -jnp.inf)
    lower = problem.bounds(ends[:, 0])

    def propose(point: Point) -> newton.Proposal:
        near = expand(problem, point)
        d_a = minimise_above(near.slopes, lower - point.a)
        is_small = _is_small(point, near, d_a, ends, tolerance or _tolerance(problem))
        step = Point(d_a, -ratio(near.pull, near.stiffness), jnp.zeros_like(d_a))
        is_enough = near.loss <= enough
        return newton.Proposal(
            near.loss,
            point.recentred(point.centre + near.shift),
            jax.tree.map(lambda x: jnp.where(is_enough, 0, x), step),
            is_small | is_enough,
            near.stiffness * dot(point.a, dot(near.covariance, point.a)),
        )

    def move(point: Point, step: Point) -> Point:
        a = jnp.where(step.a <= lower - point.a, lower, point.a + step.a)
        return Point(a, point.level + step.level, point.centre)

    # No row is saturated on the flat curve at the base rate.
    (mean,) = columns.totals(problem.weights * problem.targets)
    level = jax.scipy.special.logit(jnp.clip(mean, 1e-4, 1 - 1e-4))
    centre = problem.table(jnp.clip(overview.mean_score, overview.low, overview.high)[None])[:, 0]
    flat = Point(jnp.maximum(lower, 0), level, centre)
    start = newton.start_at(flat, valid, jnp.zeros_like(level))
    if guess is not None:
        # The guess is a step from the flat curve, so a poor one is backtracked from.
        rise = dot(flat.a, ends[:, 1] - ends[:, 0])
        ceiling = jax.nn.softplus(level) - level * mean + problem.cost(flat) + rise + 1e-3
        origin = flat.recentred(guess.point.centre)
        step = jax.tree.map(jnp.subtract, guess.point, origin)
        guessing = start._replace(loss=ceiling, point=origin, step=step)
        start = newton.either(guess.converged, guessing, start)
    return newton.minimise(propose, start, max_iter, problem, move)


def _newton_step(holds_slopes: bool, problem: Problem, point: Point) -> Point:
    """The step in plain code, for derivatives. A slope that is at its bound follows the bound."""
    near, lower = expand(problem, point, differentiable=True), problem.bounds(point.a)
    move = jnp.where(point.a <= lower, lower - point.a, 0)
    d_a = minimise_holding(near.slopes, (point.a <= lower) | holds_slopes, move)
    return Point(d_a, near.level_step(d_a), jnp.zeros_like(d_a))


def _is_small(
    point: Point, near: Expansion, d_a: jax.Array, ends: jax.Array, tolerance: float
) -> jax.Array:
    """Whether a step hardly moves the log-odds, of a typical row and of the two outermost."""
    size = jnp.maximum(jnp.abs(point.level), 1)
    typical = ratio(near.pull, near.stiffness) ** 2 + jnp.abs(dot(d_a, dot(near.covariance, d_a)))
    # An outlier can hold all the curvature, and hide from the typical row how far there is to go.
    x = ends - (point.centre + near.shift)[:, None]
    reach = jnp.maximum(dot(jnp.abs(point.a), jnp.abs(x)), 0.1)
    return (typical <= (tolerance * size) ** 2) & jnp.all(jnp.abs(dot(d_a, x)) <= tolerance * reach)
