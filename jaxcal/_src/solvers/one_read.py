"""The best temperature of a large table from one read of it, where that is enough.

With each row's label as its origin in place of its top, no pass for maxima is needed, and the
sums are at least 1. One read then gives the loss as it is, and four cumulants at a start fitted
on a subsample. Bad input, an overflow or a long step all show in those sums, and the answer is
then not vouched for.
"""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import log, ratio
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.arguments import float_type, is_fixed
from jaxcal._src.inputs.predictions import is_masked, widen
from jaxcal._src.inputs.reading import Inputs
from jaxcal._src.inputs.samples import MOST_WEIGHT
from jaxcal._src.passes import reductions, softmax
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.faults import ROW_SLACK, VALUE_SLACK
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.shortcut import if_all
from jaxcal._src.passes.summary import pick
from jaxcal._src.solvers import temperature
from jaxcal._src.solvers.temperature import Optimum

# On less, a subsample is too rough a start, or the second program is not worth compiling.
_FEWEST_ROWS, _FEWEST_CLASSES, _FEWEST_ELEMENTS = 2**12, 32, 2**22
_MOST_BITS = 96  # Of a term. Five moments of it cannot overflow.
_LEAST_LOSS = 0.05  # The sums hold the label's own 1, which would round a smaller loss.
_FEWEST_MISTAKES = 25  # In the subsample. With fewer, its optimum is too often too far off.
_TOLERANCE = 2e-5  # Of the step's estimate of its error.
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(3)


def applies(inputs: Inputs) -> bool:
    """Whether the input is of a kind and a size that gain."""
    given, rows = inputs.predictions, inputs.predictions.sample_shape
    is_plain = given.head is None and given.log_odds is None and not inputs.is_soft
    return (
        is_plain
        and given.dtype == jnp.float32
        and is_fixed(given.shape)
        and math.prod(rows) >= _FEWEST_ROWS
        and given.classes >= _FEWEST_CLASSES
        and given.values.size >= _FEWEST_ELEMENTS
        and reductions.can_subsample(rows)
    )


def find_optimum(inputs: Inputs) -> tuple[Optimum, jax.Array]:
    """The optimum of unchecked inputs, and whether they are valid and it is right."""
    table, is_logits = inputs.predictions.values, inputs.predictions.is_logits
    logits_of = widen if is_logits else lambda p: log(p.astype(float_type(p)))
    weights = jnp.asarray(1 if inputs.weights is None else inputs.weights, jnp.float32)
    weights = jnp.broadcast_to(weights, table.shape[:-1])
    labels = jnp.clip(inputs.labels.astype(jnp.int32), 0, table.shape[-1] - 1)
    true = logits_of(pick(table, labels))
    is_fine = (labels == inputs.labels) & ~is_masked(true) & (weights > 0)
    mass = jnp.sum(jnp.where(is_fine | (weights == 0), weights, jnp.nan))
    weights = weights / mass
    few = reductions.subsample((table, true, weights), true.shape)
    beta, is_promising = _start(few[0], few[1], few[2], true, weights, logits_of)

    highest = _MOST_BITS / jnp.maximum(beta, 1)

    def terms(x: jax.Array, true: jax.Array) -> list[jax.Array]:
        d = (logits_of(x) - true) * (1 / LN2)
        d = jnp.where(d > highest, highest, d)
        t = _held(beta * d)
        whole = exp2(_held(d)) if is_logits else jnp.where(x < -VALUE_SLACK, jnp.nan, widen(x))
        return [whole, *itertools.accumulate([t] * 4, jnp.multiply, initial=exp2(t))]

    def of_block(reduce: Reducer, x: jax.Array, weights: jax.Array, true: jax.Array) -> jax.Array:
        whole, *powers = reduce(terms, (SUM,) * 6, x, true[..., None], fold=5)
        is_sound = jnp.maximum(whole, powers[0]) < 2.0 ** (_MOST_BITS - 1)
        is_sound &= is_logits | (jnp.abs(whole - 1) <= ROW_SLACK)
        loss = jnp.log(jnp.where(is_sound, whole, jnp.nan)) - (0 if is_logits else true)
        return softmax.weighted_sums([loss, *softmax.cumulants_of(powers)], weights)

    total, *derivatives = if_all(
        is_promising,
        lambda: reductions.sum_blocks(of_block, table, weights, true),
        lambda: jnp.zeros(6, weights.dtype),
    )
    step, loss, error = _long_step(*derivatives)
    is_right = (error <= _TOLERANCE) & (loss > _LEAST_LOSS) & (total < jnp.inf)
    optimum = Optimum(beta * jnp.exp(step), total, jnp.minimum(loss, total), jnp.int32(Status.OK))
    return optimum, is_right & (mass < MOST_WEIGHT)


def _long_step(
    loss: jax.Array, slope: jax.Array, c2: jax.Array, c3: jax.Array, c4: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The change x in log β that reaches the optimum, the loss there, and the error in x.

    A start from the labels of a few rows is often 10% off, which is too far for a Taylor series.
    But the curvature is nearly a power of β, so the slope's derivative in x is taken to be
    c2·exp(power·x + bend·x²/2).
    """
    power, bend = 1 + c3 / c2, (c4 + c3 - c3**2 / c2) / c2
    safe = jnp.where(jnp.abs(power) < 1e-6, 1e-6, power)
    x = jnp.log1p(-safe * slope / c2) / safe
    x -= bend * x**3 / 6 * (1 - power * x / 4)
    t = x * jnp.asarray((_NODES + 1) / 2, x.dtype)
    fall = jnp.expm1(t) * jnp.exp(t * (power + bend * t / 2))
    loss -= c2 * x * jnp.sum(jnp.asarray(_NODE_WEIGHTS / 2, x.dtype) * fall)
    # The next term of that exponent is unknown. It is about as large as `bend`, or its 1.5th power.
    unknown = 0.5 + 2 * jnp.abs(bend) * (1 + jnp.sqrt(jnp.abs(bend)))
    return x, loss, unknown * x**4 / 24


def _held(bits: jax.Array) -> jax.Array:
    """Keeps an exponent from underflow, and a NaN as it is."""
    return jnp.where(bits < -_MOST_BITS, -_MOST_BITS, bits)


def _start(
    table: jax.Array,
    true: jax.Array,
    weights: jax.Array,
    all_true: jax.Array,
    all_weights: jax.Array,
    logits_of: Callable[[jax.Array], jax.Array],
) -> tuple[jax.Array, jax.Array]:
    """The optimum of a few rows, and whether a read from there is likely to be enough."""
    z = logits_of(table)
    top = jnp.where(weights > 0, jnp.max(z, axis=-1), 0)
    # The label's logit is known in every row, and a regression on it removes most of the noise.
    margins = top - true
    x = true - softmax.weighted_sums([all_true], all_weights)[0]
    per_row = [jnp.ones_like(x), margins, (margins > 0) * 1.0, x, x * x, x * margins]
    sums = softmax.weighted_sums(per_row, weights)
    margin, mistakes, shift, square, product = sums[1:] / sums[0]
    estimate = margin - shift * ratio(product - shift * margin, square - shift**2)
    few = softmax.Rows(z, weights, top, true)
    start = temperature.first_guess(1.0, ratio(mistakes, margin), z.shape[-1])
    beta = temperature.rough_root(softmax.ClassRows(few, None), start, estimate)
    may_overflow = jnp.any((weights > 0) & (margins > _MOST_BITS * LN2 / 1.5))
    return beta, (mistakes * jnp.sum(weights > 0) >= _FEWEST_MISTAKES) & ~may_overflow
