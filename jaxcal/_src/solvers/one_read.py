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
from jaxcal._src.passes.summary import pick
from jaxcal._src.solvers import temperature
from jaxcal._src.solvers.temperature import Optimum

# On less, a subsample is too rough a start, or the second program is not worth compiling.
_FEWEST_ROWS, _FEWEST_CLASSES, _FEWEST_ELEMENTS = 2**12, 32, 2**22
_MOST_BITS = 96  # Of a term. Five moments of it cannot overflow.
_LEAST_LOSS = 0.05  # The sums hold the label's own 1, which would round a smaller loss.
_TOLERANCE = 1e-5  # Of the step's estimate of its error, which is several times too high.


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
    beta = _start(
        *reductions.subsample((table, true, weights), true.shape), true, weights, logits_of
    )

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

    total, loss, slope, c2, c3, c4 = reductions.sum_blocks(of_block, table, weights, true)
    # Any margin gives the same root. With c2 for it, log h has a slope of -1, which is typical.
    delta, error = temperature.relative_step(c2, slope - c2, c2, c3, c4)
    loss = temperature.loss_after(delta, loss, slope, c2, c3, c4)
    is_right = (
        (error <= _TOLERANCE) & (loss > _LEAST_LOSS) & (total < jnp.inf) & (mass < MOST_WEIGHT)
    )
    status = jnp.int32(Status.OK)
    return Optimum(beta * (1 + delta), total, jnp.minimum(loss, total), status), is_right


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
) -> jax.Array:
    """The optimum of a few rows, at their estimate of the mean margin of all."""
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
    return temperature.rough_root(softmax.ClassRows(few, None), start, estimate, last_step=0.1)
