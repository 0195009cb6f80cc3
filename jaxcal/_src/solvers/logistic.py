"""Safeguarded Newton for the logistic curve σ(a·s + b), with an implicit derivative.

The curve is held as a·(s - centre) + level and re-centred at every step on the mean that the
Hessian weighs, which keeps float32 accurate at any scale or offset and beside an outlier.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, log1p, ratio
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.passes import reductions
from jaxcal._src.passes.reductions import MAX, SUM

_SUBSAMPLE_FROM_ROWS = 2**15
_SUBSAMPLE_STEPS = 12
_reduce_heavy_terms = functools.partial(reductions.reduce_last, fold=4)


class Problem(NamedTuple):
    """Minimise Σ weight·loss + penalty/2·((a - 1)² + b²), over vectors of finite values.

    The weights sum to 1 at most.
    """

    scores: jax.Array
    targets: jax.Array
    weights: jax.Array
    penalty: jax.Array


class Line(NamedTuple):
    """The solution."""

    a: jax.Array
    b: jax.Array
    status: jax.Array


class _Point(NamedTuple):
    a: jax.Array
    level: jax.Array
    centre: jax.Array


class _Search(NamedTuple):
    best: _Point
    loss: jax.Array
    trial: _Point
    steps: jax.Array
    done: jax.Array


def solve_logistic(problem: Problem, valid: jax.Array, max_iter: Any) -> Line:
    """Solves `problem`, at once if it is not `valid`."""
    point, status = _solve(problem, valid, jnp.asarray(max_iter))
    return Line(point.a, point.level - point.a * point.centre, status)


@jax.custom_jvp
def _solve(problem: Problem, valid: jax.Array, max_iter: jax.Array) -> tuple[_Point, jax.Array]:
    span, separated, floor = _inspect(problem)
    s, targets, weights, penalty = problem
    # Unpenalised, separated classes have no optimum: stop near the infimum of the loss.
    enough = jnp.where(separated & (penalty == 0), floor + LOSS_SLACK, -jnp.inf)
    rate = jnp.clip(jnp.sum(weights * targets), 1e-4, 1 - 1e-4)
    flat = _Point(jnp.zeros_like(rate), jax.scipy.special.logit(rate), jnp.sum(weights * s))
    search = _Search(flat, jnp.full_like(rate, jnp.inf), flat, jnp.int32(0), ~valid)
    search = varying_like(search, rate + span + penalty)

    few = reductions.subsample(problem[:3], s.shape) if s.size >= _SUBSAMPLE_FROM_ROWS else None
    if few is not None:
        smaller = Problem(few[0], few[1], ratio(few[2], jnp.sum(few[2])), penalty)
        rough = _newton(smaller, search, _SUBSAMPLE_STEPS, span, -jnp.inf, 1e-2)
        # The flat curve stays the best so far, so a poor start is backtracked from.
        entropy = jax.nn.softplus(flat.level) - flat.level * jnp.sum(weights * targets)
        search = search._replace(
            trial=jax.tree.map(lambda x, y: jnp.where(rough.done, x, y), rough.best, flat),
            loss=jnp.where(rough.done, entropy + _penalty(penalty, flat) + 1e-3, jnp.inf),
        )

    # The last step is taken too, so the error is about the square of this.
    tolerance = 1e-7 if s.dtype == jnp.float64 else 1e-3
    search = _newton(problem, search, max_iter, span, enough, tolerance)
    status = jnp.select(
        [~search.done, search.best.a <= 0, span == 0, separated],
        [Status.MAX_ITER, Status.NOT_RISING, Status.NO_SIGNAL, Status.SEPARABLE],
        Status.OK,
    )
    return search.best, status.astype(jnp.int32)


@_solve.defjvp
def _solve_jvp(primals: Any, tangents: Any) -> Any:
    point, status = _solve(*primals)
    # At the optimum the Newton step is zero, and its derivative is that of the optimum.
    _, (d_a, d_level) = jax.jvp(
        lambda problem: _step(problem, point, reductions.reduce_plainly)[1:3],
        primals[:1],
        tangents[:1],
    )
    d_status: Any = jax.custom_derivatives.zero_from_primal(status)
    return (point, status), (_Point(d_a, d_level, jnp.zeros_like(d_a)), d_status)


def _inspect(problem: Problem) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The span of the scores, whether a threshold separates the classes, and the loss there."""

    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        return [jnp.where((w > 0) & has, x, -jnp.inf) for has in (t < 1, t > 0) for x in (s, -s)]

    high_0, low_0, high_1, low_1 = reductions.reduce_last(terms, (MAX,) * 4, *problem[:3])
    span = jnp.maximum(jnp.maximum(high_0, high_1) + jnp.maximum(low_0, low_1), 0)
    rising, falling = high_0 <= -low_1, high_1 <= -low_0

    def tied(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        w = jnp.where(s == jnp.where(rising, high_0, high_1), w, 0)
        return [w * t, w * (1 - t)]

    ones, zeros = reductions.reduce_last(tied, (SUM, SUM), *problem[:3])
    entr = jax.scipy.special.entr
    return span, rising | falling, entr(ones) + entr(zeros) - entr(ones + zeros)


def _newton(
    problem: Problem, search: _Search, max_iter: Any, span: jax.Array, enough: Any, tolerance: float
) -> _Search:
    def iterate(search: _Search) -> _Search:
        best, trial = search.best, search.trial
        loss, d_a, d_level, shift = _step(problem, trial, _reduce_heavy_terms)
        # Near the optimum the loss is flat to within rounding, so a few ulps are forgiven.
        accepted = loss <= search.loss * (1 + 16 * jnp.finfo(loss.dtype).eps)
        d_a = jnp.where((span == 0) & (problem.penalty == 0), 0, d_a)
        # Newton's decrement would stop too early beside an outlier; relative steps do not.
        small = (jnp.abs(d_a) <= tolerance * jnp.maximum(jnp.abs(trial.a), ratio(0.1, span))) & (
            jnp.abs(d_level + d_a * shift) <= tolerance * jnp.maximum(jnp.abs(trial.level), 1)
        )
        stepped = _Point(trial.a + d_a, trial.level + d_level, trial.centre)
        stepped = _recentre(stepped, trial.centre + shift)
        back = _recentre(best, trial.centre)
        halved = _Point((back.a + trial.a) / 2, (back.level + trial.level) / 2, trial.centre)

        def either(condition: jax.Array, first: _Point, second: _Point) -> _Point:
            return _Point(*(jnp.where(condition, x, y) for x, y in zip(first, second, strict=True)))

        return _Search(
            either(small, stepped, either(accepted, trial, best)),
            jnp.where(accepted, loss, search.loss),
            either(accepted, stepped, halved),
            search.steps + 1,
            small | (loss <= enough),
        )

    return lax.while_loop(lambda search: ~search.done & (search.steps < max_iter), iterate, search)


def _step(problem: Problem, point: _Point, reduce: reductions.Reducer) -> tuple[jax.Array, ...]:
    """The objective, Newton's changes to a and the level, and the move to the best centre."""

    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        x = s - point.centre
        u = point.a * x + point.level
        sign = jnp.where(u >= 0, 1, -1)
        e = jnp.exp(-sign * u)
        unlikely = e / (1 + e)
        against = jnp.where(u >= 0, 1 - t, t)
        residual, curvature = w * sign * (against - unlikely), w * unlikely * (1 - unlikely)
        loss = w * (log1p(e) + against * sign * u)
        return [loss, residual, residual * x, curvature, curvature * x, curvature * x * x]

    loss, g0, g1, h0, h1, h2 = reduce(terms, (SUM,) * 6, *problem[:3])
    penalty, b = problem.penalty, point.level - point.a * point.centre
    # Eliminating the level leaves sums of positive terms, where a determinant would cancel.
    mean = ratio(h1, h0)
    spread = jnp.maximum(h2 - h1 * mean, jnp.finfo(h2.dtype).eps * h2)
    stiffness = spread + penalty * (1 + (point.centre + mean) ** 2 * ratio(h0, h0 + penalty))
    shift = ratio(h1 - penalty * point.centre, h0 + penalty)
    slope = g1 - shift * g0 + penalty * (point.a - 1 - (point.centre + shift) * b)
    d_a = -ratio(slope, stiffness)
    d_level = -ratio(g0 + penalty * b, h0 + penalty) - shift * d_a
    return loss + _penalty(penalty, point), d_a, d_level, shift


def _penalty(strength: jax.Array, point: _Point) -> jax.Array:
    return strength / 2 * ((point.a - 1) ** 2 + (point.level - point.a * point.centre) ** 2)


def _recentre(point: _Point, centre: jax.Array) -> _Point:
    return _Point(point.a, point.level + point.a * (centre - point.centre), centre)
