"""A temperature with an intercept: the exact optimum, and the intercept that the data earn.

Both minimise the summed log loss of softmax(βz + b) plus λ/2·‖b‖² over β ≥ 0 (Alexandari,
Kundaje and Shrikumar, 2020). Each step first moves every class's centre to where β and b
decouple. The step in β is then one division, its bound is a clip, and float32 stays accurate.
The Hessian in b is only ever multiplied by vectors, so memory is linear in the classes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, ratio
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.solvers import guard, newton, shift
from jaxcal._src.solvers.intercept_losses import (
    Boundary,
    Expansion,
    Frame,
    ManyClasses,
    Point,
    TwoClasses,
    pose,
)
from jaxcal._src.solvers.temperature import Optimum, find_optimum

_LEAST_PENALTY, _MOST_FIRST_PENALTY, _MOST_PENALTY = 1e-3, 30.0, 1e6
_DEEPEST_START = -15.0
_NO_SIGNAL_BELOW = 1e-4  # The change in log-odds over the whole range of the logits.
_MOST_PRODUCTS = 100
_ROUGH = 0.2
_ROUNDS, _PENALTY_UPDATES = 4, 8
_SETTLED = 0.1  # A new penalty must move the biases by so many standard errors to be worth a round.


class InterceptOptimum(NamedTuple):
    """A fit of softmax(βz + b).

    Attributes:
        beta: The inverse temperature.
        bias: b, which sums to 0.
        total_loss: The mean log loss before the fit.
        refinement_loss: That after it, on the same rows.
        status: How the fit ended.
        degrees_of_freedom: Those that b uses. Over the number of rows, they are about what
            `refinement_loss` understates the loss on new rows by, beyond a temperature's.
    """

    beta: jax.Array
    bias: jax.Array
    total_loss: jax.Array
    refinement_loss: jax.Array
    status: jax.Array
    degrees_of_freedom: jax.Array


class _Problem(NamedTuple):
    """The loss of `data`, plus penalty/2·‖level - β·(centre + offset)‖². β stays if `fixed`."""

    data: TwoClasses | ManyClasses
    penalty: jax.Array
    offset: jax.Array
    fixed: jax.Array


class _Findings(NamedTuple):
    """The mean loss's curvature in each level and in log β, and whether it has no mistakes."""

    variance: jax.Array
    information: jax.Array
    separated: jax.Array


class _Round(NamedTuple):
    """A fit, the penalty and the boundary that it was given, and the penalty that it asks for."""

    minimum: newton.Minimum
    penalty: jax.Array
    boundary: Boundary
    next_penalty: jax.Array
    rounds_left: jax.Array


def find_optimum_with_intercept(
    samples: Samples, max_iter: int | jax.Array = 100
) -> InterceptOptimum:
    """Minimises the log loss over a temperature and one intercept a class, with λ = 1e-3."""
    plain = find_optimum(samples)
    # Without mistakes the temperature's β is as good as infinite, and stays.
    flawless = plain.status == Status.SEPARABLE
    problem, frame, start = _pose(samples, plain, flawless)
    problem = problem._replace(penalty=_per_row(_LEAST_PENALTY, samples.total))
    minimum = _search(problem, start, samples.valid, max_iter, 3e-3)
    beta, bias, loss, status = _finish(problem, problem.data, frame, minimum)
    return InterceptOptimum(
        beta,
        bias,
        plain.total_loss,
        jnp.where(loss <= plain.refinement_loss, loss, plain.refinement_loss),
        jnp.where(flawless & minimum.converged, plain.status, status),
        jnp.full_like(beta, len(bias) - 1),
    )


def find_earned_intercept(samples: Samples, max_iter: int | jax.Array = 100) -> InterceptOptimum:
    """Fits a guarded temperature, and as much of an intercept as will help on new rows.

    The bias is 0 unless a score test finds a shift, and for `Projected`. Otherwise λ is chosen
    by empirical Bayes (MacKay, 1992). Derivatives hold λ fixed.
    """
    plain, k = find_optimum(samples, guarded=True), samples.raw.classes
    zero = jnp.zeros_like(plain.beta)
    unshifted = InterceptOptimum(
        plain.beta, jnp.full(k, zero), plain.total_loss, plain.refinement_loss, plain.status, zero
    )
    if samples.raw.head is not None:
        return unshifted
    evidence = shift.score_test(samples, plain.beta)
    is_shifted = samples.valid & (evidence.excess > 2 * evidence.deviation)
    fit = functools.partial(_fit_shrunk, samples, plain, evidence, is_shifted, max_iter)
    return newton.when(is_shifted, fit, unshifted, samples)


def _fit_shrunk(
    samples: Samples,
    plain: Optimum,
    evidence: shift.Evidence,
    active: jax.Array,
    max_iter: int | jax.Array,
) -> InterceptOptimum:
    """Fits in rounds. Each takes its penalty and its guard from the one before."""
    posed, frame, start = _pose(samples, plain, False)
    constant, fixed = lax.stop_gradient((posed, samples))
    k, rows = samples.raw.classes, fixed.total
    # The test has found a first penalty and a first step. A long step is not to be trusted.
    step, variance = evidence.bias.ravel(), evidence.variance.ravel() * k / (k - 1)
    penalty = _best_penalty(posed.data.bias(step), jnp.broadcast_to(variance, (k,)), 1 + 0 * rows)
    penalty, growth = jnp.minimum(penalty, _MOST_FIRST_PENALTY), 1 + evidence.growth
    level = start.level * growth + jnp.arcsinh(step * (variance + 1) / (variance + penalty))
    stepped = Point(start.beta * growth, level, start.centre)
    start = newton.either(jnp.abs(evidence.growth) < 0.5, stepped, start)

    def revised(problem: _Problem, rows: jax.Array, by: _Round) -> _Problem:
        data = problem.data.softened(by.boundary, rows)
        return problem._replace(data=data, penalty=_per_row(by.penalty, rows))

    def variances(minimum: newton.Minimum) -> jax.Array:
        return jnp.broadcast_to(minimum.extra.variance * rows * k / (k - 1), (k,))

    def needs_guard(minimum: newton.Minimum) -> jax.Array:
        return guard.is_needed(minimum.extra.information * rows)

    def refit(last: _Round) -> _Round:
        # Under vmap, the loop also runs for the members that have ended.
        point, is_active = last.minimum.point, last.rounds_left > 0
        find = functools.partial(constant.data.boundary, point, rows)
        boundary = newton.when(is_active & needs_guard(last.minimum), find, last.boundary, last)
        this = last._replace(penalty=last.next_penalty, boundary=boundary)
        problem = revised(constant, rows, this)
        minimum = _search(problem, point, is_active, max_iter, 2e-2)
        bias, variance = _penalised_bias(problem, minimum.point), variances(minimum)
        wanted = _best_penalty(bias, variance, this.penalty)
        change = jnp.sum((bias * (wanted - this.penalty)) ** 2 / (variance + wanted))
        is_settled = change <= _SETTLED**2 * _degrees_of_freedom(variance, this.penalty)
        # The first guard is placed by a temperature alone, which a shift misleads.
        goes_on = ~is_settled | (needs_guard(minimum) & (last.rounds_left == _ROUNDS))
        left = jnp.where(goes_on & minimum.converged, last.rounds_left - 1, 0)
        return this._replace(minimum=minimum, next_penalty=wanted, rounds_left=left)

    findings = _Findings(jnp.zeros_like(start.level), evidence.information / rows, jnp.array(False))
    no_rows = Boundary(constant.data.weights < 0, None if k == 2 else constant.data[1])
    rounds = jnp.where(active, jnp.int32(_ROUNDS), 0)
    first = _Round(newton.Minimum(start, active, findings), penalty, no_rows, penalty, rounds)
    last = lax.while_loop(lambda r: r.rounds_left > 0, refit, newton.varying_with(first, fixed))
    problem = revised(posed, samples.total, last)
    beta, bias, loss, status = _finish(problem, posed.data, frame, last.minimum)
    # The guard has given separated classes an optimum. It cannot stand in for an absent one.
    status = jnp.where((status == Status.SEPARABLE) & evidence.is_mixed, 0, status)
    freedom = _degrees_of_freedom(variances(last.minimum), last.penalty)
    return InterceptOptimum(beta, bias, plain.total_loss, loss, status, freedom)


def _degrees_of_freedom(variance: jax.Array, penalty: jax.Array) -> jax.Array:
    return (len(variance) - 1) * jnp.mean(variance / (variance + penalty))


def _best_penalty(bias: jax.Array, variance: jax.Array, penalty: jax.Array) -> jax.Array:
    """Iterates λ = df / ‖b‖², taking the loss to be quadratic about the fit at `penalty`."""

    def update(_: jax.Array, trial: jax.Array) -> jax.Array:
        size = jnp.sum((bias * (variance + penalty) / (variance + trial)) ** 2)
        wanted = _degrees_of_freedom(variance, trial) / jnp.maximum(size, 1e-20)
        return jnp.clip(wanted, _LEAST_PENALTY, _MOST_PENALTY)

    return lax.fori_loop(0, _PENALTY_UPDATES, update, penalty)


def _per_row(penalty: jax.Array | float, rows: jax.Array) -> jax.Array:
    return penalty / jnp.clip(rows, 1e-15, 1e9)


def _pose(
    samples: Samples, plain: Optimum, keeps_beta: jax.Array | bool
) -> tuple[_Problem, Frame, Point]:
    """The problem with no penalty yet, its standard form, and the temperature's fit in that."""
    data, frame = pose(samples, keeps_beta)
    offset = frame.offset / frame.unit
    # The penalty sees a shift of at most the logits' range. To shrink a larger one it would
    # shrink β, and the fit would depend on the shift.
    problem = _Problem(data, 0 * frame.unit, jnp.clip(offset, -1, 1), keeps_beta | frame.flat)
    beta = jnp.where(frame.flat & ~jnp.asarray(keeps_beta), 0, plain.beta * frame.unit)
    beta = jnp.clip(lax.stop_gradient(beta), LOSS_SLACK, 1e30)
    level = jnp.maximum(beta * offset, _DEEPEST_START)
    return problem, frame, Point(beta, level, jnp.zeros_like(offset))


def _finish(
    problem: _Problem, data: TwoClasses | ManyClasses, frame: Frame, minimum: newton.Minimum
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """β, b, the loss on `data` and the status, with their derivatives."""
    no_signal = minimum.point.beta < _NO_SIGNAL_BELOW
    problem = problem._replace(fixed=problem.fixed | no_signal)
    point = newton.as_optimum(_newton_step, problem, minimum.point)
    status = jnp.where(minimum.extra.separated, Status.SEPARABLE, Status.OK)
    status = jnp.where(no_signal, Status.NO_SIGNAL, status)
    return (
        point.beta / frame.unit,
        data.bias(point.level - point.beta * (point.centre + frame.offset / frame.unit)),
        jnp.maximum(data.expand(point, plain=True).loss, 0),
        jnp.where(minimum.converged, status, Status.MAX_ITER).astype(jnp.int32),
    )


def _search(
    problem: _Problem, start: Point, active: jax.Array, max_iter: int | jax.Array, tolerance: float
) -> newton.Minimum:
    """The last step is taken too, so the error is about the square of the `tolerance`."""
    problem = lax.stop_gradient(problem)
    tolerance = 1e-6 if start.beta.dtype == jnp.float64 else tolerance

    def propose(point: Point) -> newton.Proposal:
        of_data = problem.data.expand(point, plain=False)
        here = _with_penalty(problem, point, of_data)
        both = jnp.stack([here.coupling, -here.gradient])
        # Far from the optimum, a rough solve makes as good a step.
        remaining = jnp.max(jnp.abs(here.gradient) / here.diagonal)
        tilt, d_level = _solve_levels(here, both, jnp.clip(remaining, 3 * tolerance, _ROUGH))
        tilt = jnp.where(problem.fixed, 0, tilt)
        point = Point(point.beta, point.level + point.beta * tilt, point.centre + tilt)
        slope, stiffness = here.slope - jnp.sum(tilt * here.gradient), _stiffness(here, tilt)
        d_beta = jnp.maximum(-ratio(slope, stiffness), LOSS_SLACK - point.beta)
        d_beta = jnp.where(problem.fixed, 0, d_beta)

        # Newton's decrement alone would stop too early beside an outlier or a rare class.
        decrement = -jnp.sum(here.gradient * d_level)
        is_small = (
            (jnp.abs(d_beta) <= tolerance * jnp.maximum(point.beta, 0.1))
            & jnp.all(jnp.abs(here.gradient) <= tolerance * here.diagonal)
            & (decrement <= tolerance**2 * jnp.sum(here.diagonal))
        )
        step = Point(d_beta, d_level, jnp.zeros_like(tilt))
        findings = _Findings(of_data.diagonal, stiffness * point.beta**2, here.separated)
        return newton.Proposal(here.loss, point, step, is_small, findings)

    blank = _Findings(jnp.zeros_like(start.level), jnp.zeros_like(start.beta), jnp.array(False))
    return newton.minimise(
        propose, newton.start_at(start, active, blank), max_iter, problem, _moved
    )


def _newton_step(problem: _Problem, point: Point) -> Point:
    """The step in plain code, for derivatives."""

    def expand(problem: _Problem, point: Point) -> Expansion:
        return _with_penalty(problem, point, problem.data.expand(point, plain=True))

    def multiply(by: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        levels = near.diagonal * by[1] if near.hessian is None else near.hessian(by[1][None])[0]
        beta = near.curvature * by[0] + jnp.sum(near.coupling * by[1])
        return beta, near.coupling * by[0] + levels

    near, here = expand(problem, point), expand(*lax.stop_gradient((problem, point)))
    tolerance = 1e3 * float(jnp.finfo(point.beta.dtype).eps) ** 1.15
    (tilt,) = _solve_levels(here, here.coupling[None], tolerance)

    def divide(_: Any, by: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        d_beta = ratio(by[0] - jnp.sum(tilt * by[1]), _stiffness(here, tilt))
        d_beta = jnp.where(problem.fixed, 0, d_beta)
        return d_beta, _solve_levels(here, by[1][None], tolerance)[0] - tilt * d_beta

    # The gradient is 0 here but for rounding. Making it exactly so spares a solve.
    push = tuple(lax.stop_gradient(g) - g for g in (near.slope, near.gradient))
    step = lax.custom_linear_solve(multiply, push, divide, symmetric=True)
    return Point(step[0], step[1], jnp.zeros_like(point.centre))


def _moved(point: Point, step: Point) -> Point:
    # Where a class's probability is far too low, Newton's step is the factor, not its logarithm.
    beta = jnp.maximum(point.beta + step.beta, LOSS_SLACK)
    return Point(beta, point.level + jnp.arcsinh(step.level), point.centre)


def _penalised_bias(problem: _Problem, point: Point) -> jax.Array:
    return problem.data.bias(point.level - point.beta * (point.centre + problem.offset))


def _with_penalty(problem: _Problem, point: Point, found: Expansion) -> Expansion:
    origin = point.centre + problem.offset

    def pull(v: jax.Array) -> jax.Array:
        return problem.penalty * problem.data.pull(v)

    force, hessian = pull(point.level - point.beta * origin), found.hessian
    return Expansion(
        found.loss + problem.penalty / 2 * jnp.sum(_penalised_bias(problem, point) ** 2),
        found.slope - jnp.sum(origin * force),
        found.curvature + jnp.sum(origin * pull(origin)),
        found.gradient + force,
        found.coupling - pull(origin),
        found.diagonal + problem.penalty * (0.5 if hessian is None else 1),
        None if hessian is None else lambda v: hessian(v) + pull(v),
        found.separated,
    )


def _stiffness(here: Expansion, tilt: jax.Array) -> jax.Array:
    """The curvature in β when the levels follow it."""
    rounding = 8 * jnp.finfo(tilt.dtype).eps * here.curvature
    return jnp.maximum(here.curvature - jnp.sum(tilt * here.coupling), rounding)


def _solve_levels(here: Expansion, targets: jax.Array, tolerance: jax.Array | float) -> jax.Array:
    """Divides a stack of vectors by the Hessian in the levels, with conjugate gradients."""
    hessian, diagonal = here.hessian, here.diagonal[None]
    if hessian is None:
        return targets / diagonal
    total = functools.partial(jnp.sum, axis=1, keepdims=True)
    # Adding a constant to the levels changes nothing, and masks can make other moves nearly as
    # idle. The first is projected out; a little damping keeps rounding out of the others.
    targets = targets - diagonal * (total(targets) / total(diagonal))
    damping = 100 * jnp.finfo(targets.dtype).eps * diagonal
    size = jnp.max(jnp.abs(targets / diagonal), axis=1, keepdims=True)

    def unfinished(residual: jax.Array) -> jax.Array:
        return jnp.max(jnp.abs(residual / diagonal), axis=1, keepdims=True) > tolerance

    def iterate(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x, residual, direction, products = state
        image, norm = hessian(direction) + damping * direction, total(residual**2 / diagonal)
        length = jnp.maximum(ratio(norm, total(direction * image)), 0)
        length = jnp.where(unfinished(residual), length, 0)
        residual = residual - length * image
        following = residual / diagonal + ratio(total(residual**2 / diagonal), norm) * direction
        return x + length * direction, residual, following, products + 1

    scaled = ratio(targets, size)
    first: tuple[jax.Array, ...] = jnp.zeros_like(scaled), scaled, scaled / diagonal, jnp.int32(0)
    found = lax.while_loop(
        lambda state: jnp.any(unfinished(state[1])) & (state[3] < _MOST_PRODUCTS),
        iterate,
        newton.varying_with(first, size),
    )
    return size * found[0]
