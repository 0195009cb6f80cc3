"""Tests of the hypothesis that predictions are calibrated."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio, root, sums
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.auc import Order, order_of
from jaxcal._src.metrics.forecasts import event_of, forecasts_of, sort_key
from jaxcal._src.metrics.independence import ADVICE, Independence, independence_of
from jaxcal._src.metrics.one_against_rest import Classes
from jaxcal._src.passes import calls

_TERMS = 60  # Enough from x = 0.2, below which both p-values are 1.
_STRETCHES = 8  # The groups' variance is measured between the ends of this many parts of the sum.
_MOST_CLASSES = 64  # Each costs a sort.


class _Event(NamedTuple):
    """Vectors of outcomes, their chance, its exact complement, and what to sort them by."""

    y: jax.Array
    p: jax.Array
    q: jax.Array
    key: jax.Array


class CalibrationTest(NamedTuple):
    """Three statistics, each with its p-value. A small p-value is evidence of miscalibration.

    With more than two classes the statistics are the top label's, and each p-value is for the
    top label and every class together.

    Attributes:
        kuiper: The range of C, the cumulative sum of (y - p) / n in order of p.
        kuiper_p_value: From the range of Brownian motion.
        kolmogorov_smirnov: The largest |C|.
        kolmogorov_smirnov_p_value: Likewise, for the largest absolute value.
        spiegelhalter: The z-score of the Brier score. NaN if every p is 0, ½ or 1 and no certain
            forecast is wrong; infinite if one is.
        spiegelhalter_p_value: Two-sided.
    """

    kuiper: jax.Array
    kuiper_p_value: jax.Array
    kolmogorov_smirnov: jax.Array
    kolmogorov_smirnov_p_value: jax.Array
    spiegelhalter: jax.Array
    spiegelhalter_p_value: jax.Array


def calibration_test(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    groups: Data = None,
    classwise: bool = False,
) -> CalibrationTest:
    """Tests the hypothesis that predictions are calibrated, in three ways that need no bins.

    Kuiper's test is the one to choose if you have no reason for another. Of two classes it judges
    class 1. Of more it judges the top label, and each class against the rest, and the p-values
    allow for the number of tests. They are asymptotic, from the variance that calibration
    implies, raised by the design effect of any `groups` or sampling weights.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected` unless `classwise`.
        sample_weight: A boolean mask, `Counts` or `SamplingWeights`.
        groups: An identifier for each row, shared by rows that are not independent. With
            several sample axes, it defaults to the first.
        classwise: With more than two classes, give each class's own test, along a first axis.
            These p-values do not allow for the number of classes.

    Returns:
        A `CalibrationTest`: `kuiper`, `kolmogorov_smirnov` and `spiegelhalter`, each also with
        `_p_value`.

    Raises:
        InputError: If there is only one group. Under `jit` the result is NaN.

    References:
        Arrieta-Ibarra et al., "Metrics of Calibration for Probabilistic Predictions", JMLR 23,
        2022. Spiegelhalter, "Probabilistic prediction in patient management and clinical trials",
        Statistics in Medicine 5, 1986.

    Example:
        >>> y, p = [0, 0, 0, 1, 0, 1, 1, 1] * 10, ([0.1] * 4 + [0.9] * 4) * 10
        >>> print(f"{jaxcal.calibration_test(y, p).spiegelhalter:.2f}")
        4.47
    """
    given = y_true, y_pred, logits, sample_weight
    inputs = read_inputs(*given, groups=groups, clustered=True, tiled=not classwise)
    found, diagnostics = calls.execute(_test, inputs, classwise=bool(classwise))
    calls.announce(diagnostics, inputs, advice=ADVICE)
    return found


def _test(samples: Samples, *, classwise: bool) -> calls.Flagged:
    parts, event, (y, p, _) = independence_of(samples), event_of(samples), forecasts_of(samples)
    top = _Event(y, p, event.complement(), sort_key(event))
    if samples.raw.is_binary:
        return calls.Flagged(_test_event(top, parts, is_one_of_many=False), parts.flags)
    classes, k = Classes(samples), samples.raw.classes

    def test(index: jax.Array) -> CalibrationTest:
        y, p = classes.column(jnp.maximum(index, 0))
        chosen = jax.tree.map(functools.partial(jnp.where, index < 0), top, _Event(y, p, 1 - p, p))
        return _test_event(chosen, parts, is_one_of_many=True)

    if classwise:
        return calls.Flagged(lax.map(test, jnp.arange(k)), parts.flags)
    tested = jnp.arange(k) if k <= _MOST_CLASSES else classes.least_expected(_MOST_CLASSES)
    each = jnp.stack(lax.map(test, jnp.pad(tested, (1, 0), constant_values=-1)))
    # Half of the level goes to the top label, and the classes share the other half.
    adjusted = each * jnp.where(jnp.arange(len(tested) + 1) == 0, 2, 2 * k)[None]
    p_values = jnp.minimum(jnp.nanmin(adjusted, axis=1), 1)
    found = CalibrationTest(*jnp.where(jnp.arange(6) % 2 == 1, p_values, each[:, 0]))
    return calls.Flagged(found, parts.flags)


def _test_event(event: _Event, parts: Independence, *, is_one_of_many: bool) -> CalibrationTest:
    (y, p, q, key), w = event, parts.weights
    order, residual, tilt = order_of(key, w), y * q - (1 - y) * p, 1 - 2 * p
    # Read only where a run of ties ends, so that the order within it cannot matter.
    path = jnp.cumsum(order.arrange(w * residual))[order.last]
    high, low = jnp.max(path, initial=0), jnp.min(path, initial=0)
    terms = jnp.stack([residual, residual * tilt])
    score, *rest = sums(w * terms[1], w * p * q, w * p * q * tilt**2)
    calibrated, measured = jnp.stack(rest), jnp.zeros_like(score, shape=2)
    if parts.is_grouped:
        largest = _largest_variance(w * residual, w * p * q, order, parts)
        measured = jnp.stack([largest, parts.variances(terms[1])[0]])
    effect = jax.vmap(parts.design_effect)(terms, measured)
    # Few events make the measured variance too small, and a burst of them the calibrated one.
    variances = jnp.maximum(effect * calibrated, measured)

    statistics = jnp.stack([high - low, jnp.maximum(high, -low), score])
    scales = root(variances)[jnp.array([0, 0, 1])]
    z = jnp.where((statistics == 0) & (jnp.arange(3) < 2), 0, statistics / scales)
    x = jnp.abs(z)
    if is_one_of_many:
        step = effect[0] * root(ratio(calibrated[1], calibrated[0]))
        x *= _poisson_tail(ratio(step * jnp.abs(statistics), scales**2))
    kuiper, largest = ratio(statistics[:2], jnp.sum(w))
    p_values = _p_values(x)
    return CalibrationTest(kuiper, p_values[0], largest, p_values[1], z[2], p_values[2])


def _largest_variance(
    steps: jax.Array, variances: jax.Array, order: Order, parts: Independence
) -> jax.Array:
    """The largest variance, by the groups' sums, of any stretch of the running sum.

    A group's errors at low and at high p may cancel in the whole sum, and not in a part of it.
    """
    upto = jnp.cumsum(order.arrange(variances))
    stretch = (ratio(upto[order.last], upto[-1]) * _STRETCHES * (1 - 1e-4)).astype(jnp.int32)
    by_group = jnp.zeros_like(steps, shape=(steps.size, _STRETCHES + 1))
    by_group = by_group.at[order.arrange(parts.units.of_row), stretch + 1].add(order.arrange(steps))
    paths = jnp.cumsum(by_group, axis=1)
    products = jnp.matmul(paths.T, paths, precision="highest")
    squares = jnp.diagonal(products)
    return jnp.max(squares[:, None] + squares[None] - 2 * products)


def _poisson_tail(u: jax.Array) -> jax.Array:
    """What a z-score must shrink by, if its sum is of a few rare steps (Bennett, 1962).

    The far tail, which a test among many is judged in, is then heavier than a normal one. `u` is
    the sum times a step, over the variance.
    """
    large = jnp.clip(u, 0.03, 1e30)
    exact = jnp.sqrt(2 * ((1 + large) * jnp.log1p(large) - large)) / large
    return jnp.where(u < 0.03, 1 - u / 6, exact)


def _p_values(x: jax.Array) -> jax.Array:
    """The chances of x for Brownian motion's range, its largest size, and the size of its end."""
    j = jnp.arange(1, _TERMS + 1, dtype=x.dtype)
    factors = (2 * (j % 2) - 1)[None] * jnp.stack([4 * j, jnp.full_like(j, 2), j == 1])
    tails = jax.lax.erfc(jnp.stack([j, 2 * j - 1, j]) * x[:, None] / 2**0.5)
    series = jnp.sum(factors * tails, axis=1)
    return jnp.where((x < 0.2) & (jnp.arange(3) < 2), 1, jnp.clip(series, 0, 1))
