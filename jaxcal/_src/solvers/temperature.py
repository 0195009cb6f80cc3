"""The one solver behind every temperature fit: safeguarded Newton, with an implicit derivative.

Let β = 1/T, and d = z - max(z) in each row. The mean log loss is A(β) + β·M, where A is the mean of
log Σ exp(βd) and the margin M is the mean of -d at the label. A is convex, and its derivatives are
the mean cumulants of d under softmax(βd). So the optimum solves h(β) = M, where h = -A' falls to 0.
If M = 0 the status is `SEPARABLE`, and β is so large that the loss is within 2e-6 of its infimum.
If there is no root above 0, it is `NO_SIGNAL`.

The start is held to a small multiple of the inverse of the mistakes' mean margin, which frees the
search from the logits' scale. On large inputs, a few steps on about 6% of the rows refine it.

The step is Newton's on log h, which is nearly linear in β at both ends. One pass gives four
cumulants, and inverting their series gives a step whose error is of fourth order. One that leaves
the bracket around the root becomes the geometric mean of its ends.

The series also estimates that error. Below 2e-6 (1e-12 in float64) the step is taken, and the loss
follows from its Taylor series with no pass to confirm it. A start within about 4% is close enough.
That saving is why the temperature has a loop of its own.

The slope in β stays 0 at the optimum, which fixes how β moves with the data. The refinement loss
ignores that move, so its gradient by a row's logits is β·(softmax(βz) - y)·w.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import LOSS_SLACK, ratio
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.inputs.predictions import MASK_DEPTH
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import softmax, tiles
from jaxcal._src.passes.binary import BinaryRows
from jaxcal._src.passes.limits import LossLimits
from jaxcal._src.passes.ranking import smallest
from jaxcal._src.passes.softmax import LOWEST_EXPONENT, ClassRows

_BETA_LIMIT = 1e30
_BETA_OF_CHANCE = -LOWEST_EXPONENT / (2 * MASK_DEPTH)  # The least β at which masks still hold.
_GUARD_RANK = 10
_SUBSAMPLE_FROM_ROWS = 128
_SUBSAMPLE_FROM_ELEMENTS = 2**15
_SUBSAMPLE_STEPS = 6
_SUBSAMPLE_LAST_STEP = 0.15  # It leaves an error of about 1%, which the sample has anyway.

Passes = BinaryRows | ClassRows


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
    steps_left: jax.Array
    status: jax.Array  # MAX_ITER until the search ends.


def find_optimum(
    samples: Samples, init_temp: Any = 1.0, max_iter: Any = 50, *, guarded: bool = False
) -> Optimum:
    """Minimises the mean log loss over the temperature.

    A `guarded` fit adds half a row that is a mistake, by the margin of `guard_gap`, so that its β
    is finite. Its `refinement_loss` is that of the real rows at that β.
    """
    is_binary, share = samples.raw.is_binary, samples.normalized_weights
    rows = BinaryRows.of(samples) if is_binary else ClassRows(*softmax.read(samples, share))
    init_temp = lax.stop_gradient(jnp.asarray(init_temp, share.dtype))
    guard = jnp.zeros(2, share.dtype)
    if guarded:
        gap = guard_gap(rows.gaps, samples.weights)
        guard = ratio(0.5, samples.total) * jnp.stack([jnp.sign(gap), gap])
    optimum = _solve(rows, guard, samples.valid, init_temp, jnp.asarray(max_iter))
    if not guarded:
        return optimum
    return optimum._replace(refinement_loss=optimum.refinement_loss - optimum.beta * guard[1])


def guard_gap(gaps: jax.Array, weights: jax.Array) -> jax.Array:
    """The tenth smallest gap between a row's top two logits; of under 20 rows, the median."""
    counted = (weights > 0) & (gaps < MASK_DEPTH)
    gaps = jnp.where(counted, gaps, jnp.inf)
    gaps, index = smallest(lax.stop_gradient(gaps).ravel(), _GUARD_RANK)
    nearest = jnp.where(gaps < jnp.inf, weights.ravel().at[index].get(mode="clip"), 0)
    rank = jnp.minimum(_GUARD_RANK, jnp.sum(jnp.where(counted, weights, 0)) / 2) - 1e-3
    return jnp.max(jnp.where((nearest > 0) & (jnp.cumsum(nearest) - nearest < rank), gaps, 0))


def limiting_optimum(means: LossLimits, separating_beta: jax.Array) -> Optimum:
    """The answer where the loss has no minimum at a finite β; elsewhere, status `OK` at β = 1.

    Args:
        means: The sums under weights that sum to 1.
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
def _solve(
    rows: Passes, guard: jax.Array, valid: jax.Array, init_temp: jax.Array, max_iter: jax.Array
) -> Optimum:
    total, margin, mistakes, tie_loss = rows.totals()
    mistakes, margin, at_one = mistakes + guard[0], margin + guard[1], total + guard[1]
    gap = jnp.min(jnp.where(rows.weights > 0, rows.gaps, jnp.inf))

    # Without mistakes the loss falls to that of the ties, and there is nothing to search for.
    flawless, flat = margin == 0, gap >= MASK_DEPTH
    limit = jnp.where(flat & (tie_loss > 0), Status.NO_SIGNAL, Status.SEPARABLE)
    separating = math.log(rows.classes / LOSS_SLACK) / gap
    unit = ratio(mistakes, margin)
    start = first_guess(1 / init_temp, unit, rows.classes)
    count = rows.weights.size
    is_large = is_fixed((count,)) and count >= _SUBSAMPLE_FROM_ROWS
    if is_large and count * rows.classes >= _SUBSAMPLE_FROM_ELEMENTS and (few := rows.subsample()):
        start = rough_root(few, start, margin)
    search = _Search(
        beta=start,
        low=jnp.zeros_like(unit),
        high=jnp.full_like(unit, jnp.inf),
        best_beta=jnp.where(flawless & ~flat, _limited(separating), 1),
        best_loss=jnp.where(flawless, tie_loss, at_one),
        steps_left=max_iter,
        status=jnp.where(flawless | ~valid, limit, Status.MAX_ITER),
    )
    chance = jnp.clip(LOSS_SLACK * unit, 1 / _BETA_LIMIT, _BETA_OF_CHANCE)
    search = _newton(rows, search, margin, chance)

    at_chance = (search.status == Status.NO_SIGNAL) & ~flawless
    beta = jnp.where(at_chance, _limited(ratio(LOSS_SLACK, margin)), search.best_beta)
    return Optimum(
        beta, total, jnp.minimum(search.best_loss, at_one), search.status.astype(jnp.int32)
    )


def _solve_jvp(primals: Any, tangents: Any) -> tuple[Optimum, Optimum]:
    optimum = _solve(*primals)
    rows, beta = primals[0], optimum.beta

    def means(rows: Passes, guard: jax.Array) -> list[jax.Array]:
        total, loss, slope = (
            jnp.sum(rows.weights * x) for x in (rows.losses(), *rows.scaled(beta)[:2])
        )
        return [total, loss + beta * guard[1], slope + beta * guard[1]]

    # At the optimum the slope stays 0: that fixes how β moves, and the loss ignores the move.
    d_total, d_loss, d_slope = tiles.tangent_of(means, primals[:2], tangents[:2])
    with jax.numpy_dtype_promotion("standard"):
        curvature = jnp.sum(rows.weights * rows.scaled(beta).curvature)
        d_beta = d_slope * jnp.where(optimum.status == Status.OK, -ratio(beta, curvature), 0)
    d_status: Any = jax.custom_derivatives.zero_from_primal(optimum.status)
    return optimum, Optimum(d_beta, d_total, d_loss, d_status)


_solve.defjvp(_solve_jvp, symbolic_zeros=True)


def first_guess(beta: jax.Array | float, unit: jax.Array, classes: int) -> jax.Array:
    """Holds `beta` to where the optimum usually is, so that the logits' scale does not matter.

    That is near `unit`, the inverse of the mistakes' mean margin, or with many classes above it.
    """
    return _limited(jnp.clip(beta, 0.7 * unit, (1.1 + math.log(classes) / 5) * unit))


def rough_root(few: Passes, start: jax.Array, margin: jax.Array) -> jax.Array:
    """A few plain Newton steps on log h. Where they fail, the full search takes longer.

    They match the `margin` of all rows, so the labels of these few add no noise.
    """
    target = margin * jnp.sum(few.weights)

    def step(state: jax.Array) -> jax.Array:
        beta, steps_left = state
        _, c1, c2 = few.cumulants(beta, 3)
        delta = jnp.log(ratio(-c1, beta * target) + 1e-30) * ratio(-c1, c2)
        following = _limited(beta * (1 + jnp.clip(jnp.nan_to_num(delta), -0.75, 3)))
        return jnp.stack([following, (jnp.abs(delta) > _SUBSAMPLE_LAST_STEP) * (steps_left - 1)])

    first = varying_like(jnp.stack([start, jnp.full_like(start, _SUBSAMPLE_STEPS)]), target)
    return lax.while_loop(lambda state: state[1] > 0, step, first)[0]


def _limited(beta: jax.Array) -> jax.Array:
    return jnp.clip(beta, 1 / _BETA_LIMIT, _BETA_LIMIT)


def _newton(rows: Passes, search: _Search, margin: jax.Array, chance: jax.Array) -> _Search:
    """Searches on. `chance` is a β so small that the unmasked classes are equally likely."""
    tolerance = 1e-12 if margin.dtype == jnp.float64 else 2e-6

    def packed(*fields: jax.Array) -> jax.Array:
        """As one array, since XLA compiles a kernel for each that a loop carries."""
        return jnp.stack([x.astype(margin.dtype) for x in fields])

    def step(state: jax.Array) -> jax.Array:
        search = _Search(*state)
        beta = search.beta
        area, c1, c2, c3, c4 = rows.cumulants(beta)
        loss, slope = area + beta * margin, c1 + beta * margin
        low = jnp.where(slope < 0, beta, search.low)
        high = jnp.where(slope < 0, search.high, beta)

        delta, error = _relative_step(beta * margin, c1, c2, c3, c4)
        at_chance = beta <= chance
        converged = (error <= tolerance) & ~at_chance
        proposal = beta * (1 + delta)
        within = (low < proposal) & (proposal < high)
        following = jnp.where(within, proposal, jnp.sqrt(low) * jnp.sqrt(high))
        # If the root seems to be at 0 or below, one step to `chance` tells whether there is any.
        following = jnp.where((low == 0) & (delta <= -0.9), chance, following)
        following = jnp.where(at_chance, high / 10, following)
        no_signal = at_chance & (slope >= -LOSS_SLACK * beta * margin)
        done = converged | no_signal | (high <= low * (1 + tolerance))

        final_loss = loss + delta * (slope + delta * (c2 / 2 + delta * (c3 / 6 + delta * c4 / 24)))
        better = done | (loss < search.best_loss)
        return packed(
            _limited(following),
            low,
            high,
            jnp.where(better, jnp.where(converged, proposal, beta), search.best_beta),
            jnp.where(better, jnp.where(converged, final_loss, loss), search.best_loss),
            search.steps_left - 1,
            jnp.where(no_signal, Status.NO_SIGNAL, jnp.where(done, Status.OK, Status.MAX_ITER)),
        )

    def goes_on(state: jax.Array) -> jax.Array:
        search = _Search(*state)
        return (search.status == Status.MAX_ITER) & (search.steps_left > 0)

    return _Search(*lax.while_loop(goes_on, step, packed(*search)))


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
    rate = jnp.sqrt(functools.reduce(jnp.maximum, [a**2, abs(b), skew**2, abs(tail)]).clip(0.5))
    reach = rate * jnp.abs(newton)
    # Far to the right everything has underflowed, and the elasticity is that of the clamp.
    cautious = jnp.clip(newton, jnp.where(elasticity > 70, -0.999, -0.9), 1e3)
    delta = jnp.where(reach < 0.5, refined, jnp.where(jnp.isnan(newton), -0.9, cautious))
    return delta, reach**3 * jnp.abs(newton)
