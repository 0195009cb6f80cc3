"""A temperature with an intercept: the exact optimum, and the intercept that the data earn.

Both minimise the summed log loss of softmax(βz + b) plus λ/2·‖b‖² over β ≥ 0 (Alexandari, Kundaje
and Shrikumar, 2020). The exact measure has λ = 0.001, which centres b and keeps an absent class
finite. Of a shift that is larger than the logits' range, the penalty sees only that range.
Otherwise it would shrink β to shrink b.

The logits are held as β·(z - centre) + level, with one centre and one level a class. Let g and H be
the gradient and the Hessian in the levels, c the derivative of g in β, and L the loss. Moving the
centres by H⁻¹c makes c zero, so Newton's step falls into two, and the bound on β is a clip:

    Δlevel = -H⁻¹g        Δβ = -L' / (L'' - cᵀH⁻¹c).

Conjugate gradients only multiply by H, so memory is linear in the classes. A level moves by
arcsinh(Δlevel): for a class whose probability is far too low, Newton's step is the missing factor,
not its logarithm. For the same reason a rare class's step s is first divided by about √(1 + s).

The stopping rule bounds the relative step in β, each class's gradient over its curvature, and
Newton's decrement: by 3e-3 in the measure, 2e-2 in a fit and 1e-6 in float64. The loss after the
last step follows from its Taylor series. If β ends at 0, the status is `NO_SIGNAL`.

A free intercept costs about (k - 1)/2n in loss on new rows, and far more if classes are absent. So
the earned one is 0 unless the test in `shift` finds a shift. Then λ is chosen by empirical Bayes
(MacKay, "Bayesian interpolation", 1992). With v = k/(k - 1)·Σq(1 - q) for each class, the degrees
of freedom are df = (k - 1)/k·Σ v/(v + λ), and λ = df/‖b‖². It refits until λ would move b by under
a tenth of its standard error, in at most four rounds. Derivatives hold λ fixed.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, ratio, sums
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import columns, tiles
from jaxcal._src.solvers import guard, newton, shift
from jaxcal._src.solvers.intercept_losses import (
    Boundary,
    Expansion,
    Frame,
    ManyClasses,
    Point,
    Spill,
    TwoClasses,
    pose,
)
from jaxcal._src.solvers.temperature import Optimum, find_optimum

T = TypeVar("T")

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
    """The loss of `data` under a `guard`, plus penalty/2·‖level - β·(centre + offset)‖².

    β stays if it is `fixed`.
    """

    data: TwoClasses | ManyClasses
    penalty: jax.Array
    offset: jax.Array
    fixed: jax.Array
    guard: Spill | None = None


class _Findings(NamedTuple):
    """What the last evaluation of a search finds.

    Attributes:
        variance: The mean loss's curvature in each level.
        information: That in log β.
        separated: Whether there are no mistakes.
        objective: Its value where the search ends, by Taylor's series if that is a step further.
    """

    variance: jax.Array
    information: jax.Array
    separated: jax.Array
    objective: jax.Array

    @classmethod
    def blank(cls, point: Point) -> "_Findings":
        zero = jnp.zeros_like(point.beta)
        return cls(jnp.zeros_like(point.level), zero, jnp.array(False), zero + jnp.inf)


class _Round(NamedTuple):
    """A fit, the penalty and the boundary that it was given, and the penalty that it asks for."""

    minimum: newton.Minimum
    penalty: jax.Array
    boundary: Boundary
    guard: Spill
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
    beta, bias, loss, status = _finish(problem, frame, minimum)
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
    skew = evidence.skew.ravel() * variance / (variance + penalty)
    level = start.level * growth + _bent(step * (variance + 1) / (variance + penalty), skew)
    stepped = Point(start.beta * growth, level, start.centre)
    start = newton.either(jnp.abs(evidence.growth) < 0.5, stepped, start)

    def place_guard(point: Point) -> tuple[Boundary, Spill]:
        boundary = constant.data.boundary(point, rows)
        return boundary, constant.data.guard(boundary, rows)

    def variances(minimum: newton.Minimum) -> jax.Array:
        return jnp.broadcast_to(minimum.extra.variance * rows * k / (k - 1), (k,))

    def needs_guard(minimum: newton.Minimum) -> jax.Array:
        return guard.is_needed(minimum.extra.information * rows)

    def refit(last: _Round) -> _Round:
        # Under vmap, the loop also runs for the members that have ended.
        point, is_active = last.minimum.point, last.rounds_left > 0
        place, is_due = functools.partial(place_guard, point), is_active & needs_guard(last.minimum)
        boundary, spill = newton.when(is_due, place, (last.boundary, last.guard), last)
        this = last._replace(penalty=last.next_penalty, boundary=boundary, guard=spill)
        problem = constant._replace(guard=spill, penalty=_per_row(this.penalty, rows))
        minimum = _search(problem, point, is_active, max_iter, 2e-2)
        bias, variance = _penalised_bias(problem, minimum.point), variances(minimum)
        wanted = _best_penalty(bias, variance, this.penalty)
        moves = (bias * (wanted - this.penalty)) ** 2 / (variance + wanted)
        change, freedom = columns.along_classes([moves, _freedoms(variance, this.penalty)])
        is_settled = change <= _SETTLED**2 * freedom
        # The first guard is placed by a temperature alone, which a shift misleads.
        goes_on = ~is_settled | (needs_guard(minimum) & (last.rounds_left == _ROUNDS))
        left = jnp.where(goes_on & minimum.converged, last.rounds_left - 1, 0)
        return this._replace(minimum=minimum, next_penalty=wanted, rounds_left=left)

    findings = _Findings.blank(start)._replace(information=evidence.information / rows)
    no_rows = Boundary(constant.data.weights < 0, None if k == 2 else constant.data[1])
    unguarded = no_rows, Spill(jnp.zeros_like(start.level), jnp.zeros_like(rows))
    rounds = jnp.where(active, jnp.int32(_ROUNDS), 0)
    first = _Round(newton.Minimum(start, active, findings), penalty, *unguarded, penalty, rounds)
    last = lax.while_loop(lambda r: r.rounds_left > 0, refit, newton.varying_with(first, fixed))
    spill = _known(_guard, last.guard, posed.data, last.boundary, samples.total)
    problem = posed._replace(guard=spill, penalty=_per_row(last.penalty, samples.total))
    beta, bias, loss, status = _finish(problem, frame, last.minimum)
    # The guard has given separated classes an optimum. It cannot stand in for an absent one.
    status = jnp.where((status == Status.SEPARABLE) & evidence.is_mixed, 0, status)
    freedom = jnp.sum(_freedoms(variances(last.minimum), last.penalty))
    return InterceptOptimum(beta, bias, plain.total_loss, loss, status, freedom)


def _freedoms(variance: jax.Array, penalty: jax.Array) -> jax.Array:
    """Each class's part of the degrees of freedom."""
    return (1 - 1 / len(variance)) * variance / (variance + penalty)


def _best_penalty(bias: jax.Array, variance: jax.Array, penalty: jax.Array) -> jax.Array:
    """Iterates λ = df / ‖b‖², taking the loss to be quadratic about the fit at `penalty`."""

    def update(_: jax.Array, trial: jax.Array) -> jax.Array:
        squares = (bias * (variance + penalty) / (variance + trial)) ** 2
        size, freedom = columns.along_classes([squares, _freedoms(variance, trial)])
        return jnp.clip(freedom / jnp.maximum(size, 1e-20), _LEAST_PENALTY, _MOST_PENALTY)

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
    problem: _Problem, frame: Frame, minimum: newton.Minimum
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """β, b, the loss with no guard or penalty, and the status, with their derivatives."""
    no_signal = minimum.point.beta < _NO_SIGNAL_BELOW
    problem = problem._replace(fixed=problem.fixed | no_signal)
    point = newton.as_optimum(_newton_step, problem, minimum.point)
    status = jnp.where(minimum.extra.separated, Status.SEPARABLE, Status.OK)
    status = jnp.where(no_signal, Status.NO_SIGNAL, status)
    loss = minimum.extra.objective - problem.penalty / 2 * jnp.sum(
        _penalised_bias(problem, point) ** 2
    )
    loss = loss if problem.guard is None else loss - problem.guard.at(point)[1]
    return (
        point.beta / frame.unit,
        problem.data.bias(point.level - point.beta * (point.centre + frame.offset / frame.unit)),
        jnp.maximum(_known(_loss, loss, problem.data, point), 0),
        jnp.where(minimum.converged, status, Status.MAX_ITER).astype(jnp.int32),
    )


def _loss(data: TwoClasses | ManyClasses, point: Point) -> jax.Array:
    return data.expand(point, plain=True).loss


def _guard(data: TwoClasses | ManyClasses, boundary: Boundary, rows: jax.Array) -> Spill:
    return data.guard(boundary, rows)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _known(function: Callable[..., T], value: T, *args: Any) -> T:
    """`function(*args)`, whose `value` is at hand. It is run only for its derivatives."""
    return value


def _known_jvp(function: Callable[..., T], primals: Any, tangents: Any) -> tuple[T, T]:
    return _known(function, *primals), tiles.tangent_of(function, primals[1:], tangents[1:])


_known.defjvp(_known_jvp, symbolic_zeros=True)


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
        scale, remaining = columns.along_classes(
            [here.diagonal], [jnp.abs(here.gradient) / here.diagonal]
        )
        tilt, d_level = _solve_levels(here, both, jnp.clip(remaining, 3 * tolerance, _ROUGH))
        tilt = jnp.where(problem.fixed, 0, tilt)
        point = Point(point.beta, point.level + point.beta * tilt, point.centre + tilt)
        turned, absorbed, decrement = columns.along_classes(
            [tilt * here.gradient, tilt * here.coupling, -d_level * here.gradient]
        )
        slope, stiffness = here.slope - turned, _stiffness(here, absorbed)
        d_beta = jnp.maximum(-ratio(slope, stiffness), LOSS_SLACK - point.beta)
        d_beta = jnp.where(problem.fixed, 0, d_beta)

        # Newton's decrement alone would stop too early beside an outlier or a rare class.
        is_small = (
            (jnp.abs(d_beta) <= tolerance * jnp.maximum(point.beta, 0.1))
            & (remaining <= tolerance)
            & (decrement <= tolerance**2 * scale)
        )
        change = d_beta * (slope + stiffness * d_beta / 2) - decrement / 2
        objective = here.loss + jnp.where(is_small, change, 0)
        findings = _Findings(of_data.diagonal, stiffness * point.beta**2, here.separated, objective)
        return newton.Proposal(
            here.loss, point, Point(d_beta, d_level, here.skew), is_small, findings
        )

    first = newton.start_at(start, active, _Findings.blank(start))
    return newton.minimise(propose, first, max_iter, problem, _moved)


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
        d_beta = ratio(
            by[0] - jnp.sum(tilt * by[1]), _stiffness(here, jnp.sum(tilt * here.coupling))
        )
        d_beta = jnp.where(problem.fixed, 0, d_beta)
        return d_beta, _solve_levels(here, by[1][None], tolerance)[0] - tilt * d_beta

    # The gradient is 0 here but for rounding. Making it exactly so spares a solve.
    push = tuple(lax.stop_gradient(g) - g for g in (near.slope, near.gradient))
    step = lax.custom_linear_solve(multiply, push, divide, symmetric=True)
    return Point(step[0], step[1], jnp.zeros_like(point.centre))


def _moved(point: Point, step: Point) -> Point:
    """A step moves no centre, and holds the levels' skew in its place."""
    beta = jnp.maximum(point.beta + step.beta, LOSS_SLACK)
    return Point(beta, point.level + _bent(step.level, step.centre), point.centre)


def _bent(step: jax.Array, skew: jax.Array) -> jax.Array:
    """About log(1 + step) at a `skew` of 1. For a rare class, Newton's step is a factor less 1."""
    return jnp.arcsinh(step * lax.rsqrt(1 + jnp.clip(skew * step, -0.95, 1)))


def _penalised_bias(problem: _Problem, point: Point) -> jax.Array:
    return problem.data.bias(point.level - point.beta * (point.centre + problem.offset))


def _with_penalty(problem: _Problem, point: Point, found: Expansion) -> Expansion:
    data, penalty, hessian = problem.data, problem.penalty, found.hessian
    origin = point.centre + problem.offset
    level, origin = data.pull(jnp.stack([point.level - point.beta * origin, origin]))
    own = 0.5 if hessian is None else 1  # What `pull` multiplies a centred vector by.
    squares, slope, curvature = penalty / own * sums(level**2, level * origin, origin**2)
    diagonal = found.diagonal + penalty * own
    found = Expansion(
        found.loss + squares / 2,
        found.slope - slope,
        found.curvature + curvature,
        found.gradient + penalty * level,
        found.coupling - penalty * origin,
        diagonal,
        found.skew * found.diagonal / diagonal,
        None if hessian is None else lambda v: hessian(v) + penalty * data.pull(v),
        found.separated,
    )
    return found if problem.guard is None else problem.guard.added_to(found, point)


def _stiffness(here: Expansion, absorbed: jax.Array) -> jax.Array:
    """The curvature in β, less what the levels absorb when they follow it."""
    rounding = 8 * jnp.finfo(absorbed.dtype).eps * here.curvature
    return jnp.maximum(here.curvature - absorbed, rounding)


def _solve_levels(here: Expansion, targets: jax.Array, tolerance: jax.Array | float) -> jax.Array:
    """Divides a stack of vectors by the Hessian in the levels, with conjugate gradients."""
    hessian, diagonal = here.hessian, here.diagonal[None]
    if hessian is None:
        return targets / diagonal

    def reduced(sums: list[jax.Array], maxima: list[jax.Array]) -> list[jax.Array]:
        return [x[:, None] for x in columns.along_classes(sums, maxima)]

    def measures(residual: jax.Array) -> list[jax.Array]:
        return reduced([residual**2 / diagonal], [jnp.abs(residual / diagonal)])

    # Adding a constant to the levels changes nothing, and masks can make other moves nearly as
    # idle. The first is projected out; a little damping keeps rounding out of the others.
    targets -= diagonal * jnp.divide(
        *reduced([targets, jnp.broadcast_to(diagonal, targets.shape)], [])
    )
    damping = 100 * jnp.finfo(targets.dtype).eps * diagonal
    size = jnp.max(jnp.abs(targets / diagonal), axis=1, keepdims=True)

    def iterate(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x, residual, direction, norm, worst, products = state
        image = hessian(direction) + damping * direction
        length = ratio(norm, jnp.sum(direction * image, axis=1, keepdims=True))
        length = jnp.where(worst > tolerance, jnp.maximum(length, 0), 0)
        residual = residual - length * image
        left, worst = measures(residual)
        following = residual / diagonal + ratio(left, norm) * direction
        return x + length * direction, residual, following, left, worst, products + 1

    scaled = ratio(targets, size)
    first = (jnp.zeros_like(scaled), scaled, scaled / diagonal, *measures(scaled), jnp.int32(0))
    found = lax.while_loop(
        lambda state: jnp.any(state[4] > tolerance) & (state[5] < _MOST_PRODUCTS),
        iterate,
        newton.varying_with(first, size),
    )
    return size * found[0]
