"""A temperature with an intercept: safeguarded Newton, with an implicit derivative.

It minimises the summed log loss of softmax(βz + b) plus 1e-3/2·‖b‖² over β ≥ 0 (Alexandari,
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
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions
from jaxcal._src.solvers import intercept_losses
from jaxcal._src.solvers.intercept_losses import Expansion, ManyClasses, Point, TwoClasses
from jaxcal._src.solvers.newton_step import either
from jaxcal._src.solvers.temperature import Optimum

_PENALTY = 1e-3
_DEEPEST_START = -15.0
_NO_SIGNAL_BELOW = 1e-4  # The change in log-odds over the whole range of the logits.
_SUBSAMPLE_FROM_ROWS = 2**15
_SUBSAMPLE_STEPS = 12
_MOST_PRODUCTS = 100
_MATERIAL_PULL = 1e-2  # On one class's logit.
_MATERIAL_SHARE = 0.05
BEYOND_CHANCE = 15.0  # χ² with one degree of freedom passes this once in 10,000 times.
_reduce_heavy_terms = functools.partial(reductions.reduce_last, fold=4)


class InterceptOptimum(NamedTuple):
    """The best β and b of softmax(βz + b), the loss before and after them, and the status."""

    beta: jax.Array
    bias: jax.Array
    total_loss: jax.Array
    refinement_loss: jax.Array
    status: jax.Array


class _Problem(NamedTuple):
    """The loss of `data`, plus penalty/2·‖level - β·(centre + offset)‖². β stays if `fixed`."""

    data: TwoClasses | ManyClasses
    penalty: jax.Array
    offset: jax.Array
    fixed: jax.Array


class _Search(NamedTuple):
    """The best point so far and its objective, Newton's step from it, and the share to try."""

    best: Point
    objective: jax.Array
    d_beta: jax.Array
    d_level: jax.Array
    share: jax.Array
    separated: jax.Array
    steps: jax.Array
    done: jax.Array


def find_optimum_with_intercept(
    samples: Samples, max_iter: int | jax.Array = 100
) -> InterceptOptimum:
    """Minimises the log loss over a temperature and one intercept a class."""
    pose = intercept_losses.pose_two if samples.raw.classes == 2 else intercept_losses.pose_many
    data, (unit, offset, flat, flawless, plain) = pose(samples)
    offset = offset / unit
    penalty = _PENALTY / jnp.clip(samples.total, 1e-15, 1e9)
    # The penalty sees a shift of at most the logits' range. To shrink a larger one it would
    # shrink β, and the fit would depend on the shift.
    problem = _Problem(data, penalty, jnp.clip(offset, -1, 1), flawless | flat)

    # The start is the temperature's fit. Without mistakes its β is as good as infinite, and stays.
    beta = jnp.where(flat & ~flawless, 0, lax.stop_gradient(plain.beta) * unit)
    beta = jnp.clip(beta, LOSS_SLACK, 1e30)
    start = Point(beta, jnp.maximum(beta * offset, _DEEPEST_START), jnp.zeros_like(offset))
    point, loss, status = _solve(problem, start, samples.valid, jnp.asarray(max_iter))
    return InterceptOptimum(
        point.beta / unit,
        data.bias(point.level - point.beta * (point.centre + offset)),
        plain.total_loss,
        jnp.where(loss <= plain.refinement_loss, loss, plain.refinement_loss),
        jnp.where(flawless & (status != Status.MAX_ITER), plain.status, status),
    )


def counts_matter(samples: Samples, optimum: InterceptOptimum) -> jax.Array:
    """Whether the penalty would leave another bias, were fractional weights sampling weights."""
    samples, bias = lax.stop_gradient((samples, optimum.bias))
    if samples.is_soft or len(bias) == 2:
        shares = jnp.tensordot(samples.share, samples.targets(), samples.share.ndim)
    else:
        shares = jax.ops.segment_sum(samples.share.ravel(), samples.labels.ravel(), len(bias))
    # The curvature that resists the penalty's pull is at most the class's share of the rows.
    pull = _PENALTY * jnp.abs(bias * (ratio(1, samples.total) - ratio(1, samples.effective_size)))
    return samples.has_fractional_counts & jnp.any((shares > 0) & (pull > _MATERIAL_PULL * shares))


def shift_matters(samples: Samples, optimum: Optimum) -> jax.Array | bool:
    """Whether an intercept would remove a material share of the refinement loss, beyond chance.

    It is a score test at the temperature's `optimum`. It is false for more than two classes, and
    where only one occurs, since an intercept would then remove everything and mean nothing.
    """
    if samples.raw.classes != 2:
        return False
    samples, optimum = lax.stop_gradient((samples, optimum))

    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        u = jnp.clip(optimum.beta * s, -80, 80)
        _, residual, variance = intercept_losses.logistic_terms(u, t)
        g, h = w * residual, w * variance
        return [g, g * u, h, h * u, h * u * u, g * residual, w * w, w * t, w * (1 - t)]

    rows = intercept_losses.log_odds(samples), samples.outcomes().ravel(), samples.share.ravel()
    sums = _reduce_heavy_terms(terms, (reductions.SUM,) * 9, *rows)
    g0, g1, h0, h1, h2, scatter, squares, ones, zeros = sums
    centre = ratio(h1, h0)
    slope, curvature = g1 - centre * g0, jnp.maximum(h2 - centre * h1, 1e-6 * h2)
    growth = jnp.maximum(-ratio(slope, curvature), -1)
    gain = ratio(g0 * g0, 2 * h0) - growth * (slope + growth * curvature / 2)
    # Weights below 1 are no counts, and residuals that scatter more than q(1 - q) prove less.
    count = jnp.maximum(samples.total, ratio(1, squares)) * ratio(h0, jnp.maximum(h0, scatter))
    material = gain > _MATERIAL_SHARE * optimum.refinement_loss
    return material & (2 * count * gain > BEYOND_CHANCE) & (ones > 0) & (zeros > 0)


@jax.custom_jvp
def _solve(
    problem: _Problem, start: Point, valid: jax.Array, max_iter: jax.Array
) -> tuple[Point, jax.Array, jax.Array]:
    data = problem.data
    rows = data.weights.size
    if isinstance(data, TwoClasses) and is_fixed((rows,)) and rows >= _SUBSAMPLE_FROM_ROWS:
        few = reductions.subsample(data[:3], data.x.shape)
        if few is not None:
            smaller = TwoClasses(few[0], few[1], ratio(few[2], jnp.sum(few[2])), data.separated)
            rough = _newton(problem._replace(data=smaller), start, valid, _SUBSAMPLE_STEPS, 3e-2)
            start = either(rough.done, rough.best, start)

    # The last step is taken too, so the error is about the square of the tolerance.
    search = _newton(problem, start, valid, max_iter, 1e-6 if data.x.dtype == jnp.float64 else 3e-3)
    status = jnp.select(
        [~search.done, search.best.beta < _NO_SIGNAL_BELOW, search.separated],
        [Status.MAX_ITER, Status.NO_SIGNAL, Status.SEPARABLE],
        Status.OK,
    )
    loss = jnp.where(valid, search.objective - _penalty(problem, search.best), 0)
    return search.best, jnp.maximum(loss, 0), status.astype(jnp.int32)


@_solve.defjvp
def _solve_jvp(primals: Any, tangents: Any) -> Any:
    point, _, status = result = _solve(*primals)
    problem, at = primals[0], (point.beta, point.level)
    tolerance = 1e3 * float(jnp.finfo(point.beta.dtype).eps) ** 1.15
    here = _expand(*lax.stop_gradient((problem, point)), reductions.reduce_plainly)
    tilt = _solve_levels(here, here.coupling, tolerance)
    free = ~problem.fixed & (status != Status.NO_SIGNAL)

    def gradient(problem: _Problem, at: tuple[jax.Array, jax.Array]) -> Any:
        found = _expand(problem, Point(*at, point.centre), reductions.reduce_plainly)
        return found.slope, found.gradient

    def divide(_: Any, by: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        d_beta = jnp.where(free, ratio(by[0] - jnp.sum(tilt * by[1]), _stiffness(here, tilt)), 0)
        return d_beta, _solve_levels(here, by[1], tolerance) - tilt * d_beta

    def loss(data: TwoClasses | ManyClasses, at: tuple[jax.Array, jax.Array]) -> jax.Array:
        return data.expand(Point(*at, point.centre), reductions.reduce_plainly).loss

    # At the optimum the gradient stays 0, which fixes how the optimum moves.
    _, push = jax.jvp(lambda problem: gradient(problem, at), (problem,), tangents[:1])
    move = lax.custom_linear_solve(
        lambda v: jax.jvp(functools.partial(gradient, problem), (at,), (v,))[1],
        jax.tree.map(jnp.negative, push),
        divide,
        symmetric=True,
    )
    _, d_loss = jax.jvp(loss, (problem.data, at), (tangents[0].data, move))
    d_status: Any = jax.custom_derivatives.zero_from_primal(status)
    return result, (Point(move[0], move[1], jnp.zeros_like(point.centre)), d_loss, d_status)


def _newton(
    problem: _Problem, start: Point, valid: jax.Array, max_iter: int | jax.Array, tolerance: float
) -> _Search:
    def iterate(search: _Search) -> _Search:
        trial = _moved(search.best, search.share * search.d_beta, search.share * search.d_level)
        here = _expand(problem, trial, _reduce_heavy_terms)
        both = jnp.stack([here.coupling, -here.gradient])
        tilt, d_level = jax.vmap(lambda b: _solve_levels(here, b, 3 * tolerance))(both)
        tilt = jnp.where(problem.fixed, 0, tilt)
        trial = Point(trial.beta, trial.level + trial.beta * tilt, trial.centre + tilt)
        slope, stiffness = here.slope - jnp.sum(tilt * here.gradient), _stiffness(here, tilt)
        d_beta = jnp.maximum(-ratio(slope, stiffness), LOSS_SLACK - trial.beta)
        d_beta = jnp.where(problem.fixed, 0, d_beta)

        # Newton's decrement alone would stop too early beside an outlier or a rare class.
        decrement = -jnp.sum(here.gradient * d_level)
        small = (
            (jnp.abs(d_beta) <= tolerance * jnp.maximum(trial.beta, 0.1))
            & jnp.all(jnp.abs(here.gradient) <= tolerance * here.diagonal)
            & (decrement <= tolerance**2 * jnp.sum(here.diagonal))
        )
        last = _moved(trial, d_beta, d_level)
        # A β on its bound stands for 0.
        way = jnp.where((last.beta < 2 * LOSS_SLACK) & (slope > 0), -trial.beta, d_beta)
        least = here.loss - decrement / 2 + way * (slope + way * stiffness / 2)
        # Near the optimum the loss is flat to within rounding, so a few ulps are forgiven.
        better = here.loss <= search.objective * (1 + 16 * jnp.finfo(here.loss.dtype).eps)
        onward = _Search(
            either(small, last, trial),
            jnp.where(small, least, here.loss),
            d_beta,
            d_level,
            jnp.ones_like(search.share),
            here.separated,
            search.steps + 1,
            small,
        )
        back = search._replace(share=search.share / 4, steps=search.steps + 1)
        return either(better | small, onward, back)

    zero, no = jnp.zeros_like(start.beta), jnp.array(False)
    first = _Search(start, zero + jnp.inf, zero, 0 * start.level, zero, no, jnp.int32(0), ~valid)
    first = varying_like(first, start.beta + problem.penalty + jnp.sum(problem.data.weights[:1]))
    return lax.while_loop(lambda search: ~search.done & (search.steps < max_iter), iterate, first)


def _moved(point: Point, d_beta: jax.Array, d_level: jax.Array) -> Point:
    # Where a class's probability is far too low, Newton's step is the factor, not its logarithm.
    beta = jnp.maximum(point.beta + d_beta, LOSS_SLACK)
    return Point(beta, point.level + jnp.arcsinh(d_level), point.centre)


def _penalty(problem: _Problem, point: Point) -> jax.Array:
    bias = problem.data.bias(point.level - point.beta * (point.centre + problem.offset))
    return problem.penalty / 2 * jnp.sum(bias**2)


def _expand(problem: _Problem, point: Point, reduce: reductions.Reducer) -> Expansion:
    """The expansion of the loss with its penalty."""
    found, origin = problem.data.expand(point, reduce), point.centre + problem.offset

    def pull(v: jax.Array) -> jax.Array:
        return problem.penalty * problem.data.pull(v)

    force, hessian = pull(point.level - point.beta * origin), found.hessian
    return Expansion(
        found.loss + _penalty(problem, point),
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


def _solve_levels(here: Expansion, target: jax.Array, tolerance: float) -> jax.Array:
    """Divides by the Hessian in the levels, with diagonally preconditioned conjugate gradients."""
    hessian, diagonal = here.hessian, here.diagonal
    if hessian is None:
        return target / diagonal
    # Adding a constant to the levels changes nothing, and masks can make other moves nearly as
    # idle. The first is projected out; a little damping keeps rounding out of the others.
    target = target - diagonal * (jnp.sum(target) / jnp.sum(diagonal))
    damping = 100 * jnp.finfo(target.dtype).eps * diagonal
    size = jnp.max(jnp.abs(target / diagonal))

    def unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        return (jnp.max(jnp.abs(state[1] / diagonal)) > tolerance) & (state[3] < _MOST_PRODUCTS)

    def iterate(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x, residual, direction, products = state
        image, norm = hessian(direction) + damping * direction, jnp.sum(residual**2 / diagonal)
        length = jnp.maximum(ratio(norm, jnp.sum(direction * image)), 0)
        residual = residual - length * image
        turn = ratio(jnp.sum(residual**2 / diagonal), norm)
        return (
            x + length * direction,
            residual,
            residual / diagonal + turn * direction,
            products + 1,
        )

    scaled = ratio(target, size)
    first: tuple[jax.Array, ...] = jnp.zeros_like(scaled), scaled, scaled / diagonal, jnp.int32(0)
    return size * lax.while_loop(unfinished, iterate, varying_like(first, size))[0]
