"""The one solver behind every temperature fit: safeguarded Newton, with an implicit derivative.

It solves h(β) = M, where h = -A' falls from the chance margin to 0 (see `softmax`). log h is
close to linear in β at both ends, so the steps are taken on it. Near the root, four cumulants
give a step of fourth order, which ends the search without a pass to confirm it. From a start
fitted on about 6% of the rows, one full pass is usually enough.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, ratio
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions, softmax
from jaxcal._src.passes.softmax import Rows, Survey

_BETA_LIMIT = 1e30
_SUBSAMPLE_FROM_ROWS = 128
_SUBSAMPLE_FROM_ELEMENTS = 2**13
_SUBSAMPLE_STEPS = 6
_SUBSAMPLE_TOLERANCE = 2e-3


class Optimum(NamedTuple):
    """The best inverse temperature, the loss before and after it, and the status."""

    beta: jax.Array
    total_loss: jax.Array
    refinement_loss: jax.Array
    status: jax.Array


class _Search(NamedTuple):
    beta: jax.Array
    low: jax.Array
    high: jax.Array
    best_beta: jax.Array
    best_loss: jax.Array
    steps: jax.Array
    done: jax.Array


def find_optimum(samples: Samples, init_temp: Any = 1.0, max_iter: Any = 50) -> Optimum:
    """Minimises the mean log loss over the temperature."""
    rows = softmax.rows_of(samples, samples.share)
    init_temp = lax.stop_gradient(jnp.asarray(init_temp, rows.top.dtype))
    return _solve(rows, samples.valid, init_temp, jnp.asarray(max_iter))


def limiting_optimum(means: Survey, separating_beta: jax.Array) -> Optimum:
    """The answer where the loss has no minimum at a finite β; elsewhere, status `OK` at β = 1.

    Args:
        means: A survey under weights that sum to 1.
        separating_beta: A β at which, without mistakes, the loss has reached its infimum.
    """
    flawless, flat = means.margin == 0, means.chance_margin == 0
    no_signal = means.margin >= means.chance_margin * (1 - LOSS_SLACK)
    separable = flawless & ~(flat & (means.tie_loss > 0))
    beta = jnp.where(separable, separating_beta, ratio(LOSS_SLACK, means.margin))
    beta = jnp.where((separable | no_signal) & ~(flawless & flat), beta, 1)
    loss = jnp.where(separable, means.tie_loss, jnp.where(no_signal, means.chance_loss, means.loss))
    status = jnp.where(separable, Status.SEPARABLE, jnp.where(no_signal, Status.NO_SIGNAL, 0))
    return Optimum(
        jnp.clip(beta, 1 / _BETA_LIMIT, _BETA_LIMIT),
        means.loss,
        jnp.minimum(loss, means.loss),
        status.astype(jnp.int32),
    )


@jax.custom_jvp
def _solve(rows: Rows, valid: jax.Array, init_temp: jax.Array, max_iter: jax.Array) -> Optimum:
    means, gap = softmax.survey(rows)
    limit = limiting_optimum(means, math.log(rows.logits.shape[-1] / LOSS_SLACK) / gap)
    settled = (limit.status != Status.OK) | ~valid

    # The optimum is usually 1 to 4 times the inverse of the mistakes' mean margin. Holding the
    # start to that range makes the search independent of the logits' scale and of init_temp.
    unit = ratio(means.mistakes, means.margin)
    start = jnp.clip(jnp.clip(1 / init_temp, unit, 4 * unit), 1 / _BETA_LIMIT, _BETA_LIMIT)
    bracket = jnp.zeros_like(start), jnp.full_like(start, jnp.inf)
    search = _Search(start, *bracket, limit.beta, limit.refinement_loss, jnp.int32(0), settled)
    search = varying_like(search, limit.refinement_loss + start)

    if rows.top.size >= _SUBSAMPLE_FROM_ROWS and rows.logits.size >= _SUBSAMPLE_FROM_ELEMENTS:
        few = reductions.subsample(rows, rows.top.shape)
        if few is not None:
            # Matching the margin of all rows keeps the noise of the few labels out of the start.
            few = few._replace(weights=ratio(few.weights, jnp.sum(few.weights)))
            rough = _newton(few, means.margin, search, _SUBSAMPLE_STEPS, _SUBSAMPLE_TOLERANCE)
            search = search._replace(beta=jnp.where(rough.done, rough.best_beta, start))

    tolerance = 1e-12 if start.dtype == jnp.float64 else 2e-6
    search = _newton(rows, means.margin, search, max_iter, tolerance)
    status = jnp.where(search.done, limit.status, Status.MAX_ITER).astype(jnp.int32)
    return Optimum(search.best_beta, means.loss, jnp.minimum(search.best_loss, means.loss), status)


@_solve.defjvp
def _solve_jvp(primals: Any, tangents: Any) -> tuple[Optimum, Optimum]:
    optimum = _solve(*primals)
    rows, beta = primals[0], optimum.beta
    one = jnp.ones_like(beta)

    def loss_and_slope(rows: Rows, scale: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(lambda scale: softmax.plain_loss(rows, beta * scale), (scale,), (one,))

    # At the optimum the slope stays 0: that fixes how β moves, and the loss ignores the move.
    _, (d_loss, d_slope) = jax.jvp(lambda rows: loss_and_slope(rows, one), (rows,), tangents[:1])
    _, (_, curvature) = jax.jvp(lambda scale: loss_and_slope(rows, scale), (one,), (one,))
    d_beta = d_slope * jnp.where(optimum.status == Status.OK, -ratio(beta, curvature), 0)
    _, d_total = jax.jvp(lambda rows: softmax.plain_loss(rows, 1.0), (rows,), tangents[:1])
    d_status: Any = jax.custom_derivatives.zero_from_primal(optimum.status)
    return optimum, Optimum(d_beta, d_total, d_loss, d_status)


def _newton(
    rows: Rows, margin: jax.Array, search: _Search, max_iter: Any, tolerance: float
) -> _Search:
    def step(search: _Search) -> _Search:
        beta = search.beta
        area, c1, c2, c3, c4 = softmax.cumulants(rows, beta)
        loss, slope = area + beta * margin, c1 + beta * margin
        low = jnp.where(slope < 0, beta, search.low)
        high = jnp.where(slope < 0, search.high, beta)

        delta, error = _relative_step(beta * margin, c1, c2, c3, c4)
        converged = error <= tolerance
        proposal = beta * (1 + delta)
        within = (low < proposal) & (proposal < high)
        proposal = jnp.where(converged | within, proposal, jnp.sqrt(low) * jnp.sqrt(high))
        pinned = high <= low * (1 + tolerance)

        final_loss = loss + delta * (slope + delta * (c2 / 2 + delta * (c3 / 6 + delta * c4 / 24)))
        better = converged | pinned | (loss < search.best_loss)
        return _Search(
            jnp.clip(proposal, 1 / _BETA_LIMIT, _BETA_LIMIT),
            low,
            high,
            jnp.where(better, jnp.where(converged, proposal, beta), search.best_beta),
            jnp.where(better, jnp.where(converged, final_loss, loss), search.best_loss),
            search.steps + 1,
            converged | pinned,
        )

    return lax.while_loop(lambda search: ~search.done & (search.steps < max_iter), step, search)


def _relative_step(
    target: jax.Array, c1: jax.Array, c2: jax.Array, c3: jax.Array, c4: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The δ for which -c1 at β(1 + δ) meets `target`, and an estimate of its error."""
    elasticity, skew, tail = -c2 / c1, c3 / (2 * c2), c4 / (6 * c2)
    newton = jnp.log(-c1 / target) / elasticity
    # The series of log h gives δ + aδ² + bδ³ = newton, which is inverted to the same order.
    a = skew + elasticity / 2
    b = tail + elasticity * (skew + elasticity / 3)
    refined = newton * (1 - newton * (a - newton * (2 * a**2 - b)))
    rate = jnp.sqrt(jnp.max(jnp.abs(jnp.stack([a**2, b, skew**2, tail, jnp.full_like(a, 0.5)]))))
    reach = rate * jnp.abs(newton)
    # Far to the right everything has underflowed, and the elasticity is that of the clamp.
    cautious = jnp.clip(newton, jnp.where(elasticity > 70, -0.999, -0.9), 1e3)
    delta = jnp.where(reach < 0.5, refined, jnp.where(jnp.isnan(newton), -0.9, cautious))
    return delta, reach**3 * jnp.abs(newton)
