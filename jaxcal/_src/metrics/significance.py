"""Tests of the hypothesis that predictions are calibrated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtr

from jaxcal._src.base.numerics import ratio, sums
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.forecasts import event_of, forecasts_of
from jaxcal._src.metrics.independence import ADVICE, independence_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank
from jaxcal._src.resampling.draws import random_signs, units_of

_TERMS = 60  # Enough from x = 0.2, below which both p-values are 1.
_FLIPS = 2048
_Arrays = tuple[jax.Array, jax.Array, jax.Array]


class CalibrationTest(NamedTuple):
    """Three statistics, each with its p-value. A small p-value is evidence of miscalibration.

    Attributes:
        kuiper: The range of C, the cumulative sum of (y - p) / n in order of p.
        kuiper_p_value: From the range of Brownian motion, or from flipping groups.
        kolmogorov_smirnov: The largest |C|.
        kolmogorov_smirnov_p_value: Likewise, for the largest absolute value.
        spiegelhalter: The z-score of the Brier score. NaN if every p is 0, ½ or 1 and no certain
            forecast is wrong; infinite if one is, unless its variance comes from the residuals.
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
) -> CalibrationTest:
    """Tests the hypothesis that predictions are calibrated, in three ways that need no bins.

    It judges class 1 for binary predictions, and the top label for `(..., k)` ones. Kuiper's test
    is the one to choose if you have no reason for another. The p-values are asymptotic. With
    `SamplingWeights` or `groups` the variance comes from the residuals, and with `groups` the two
    cumulative tests flip the signs of whole groups in 2,047 fixed random ways.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected`.
        sample_weight: Counts of independent rows, a boolean mask, or `SamplingWeights`.
        groups: An identifier for each row, shared by rows that are not independent.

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
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, groups=groups, tiled=True)
    found, report = calls.execute(_test, inputs)
    calls.announce(report, inputs, uses_eps=False, advice=ADVICE)
    return found


def _test(samples: Samples) -> calls.Flagged:
    y, p, w = forecasts_of(samples)
    q, parts = event_of(samples).complement(), independence_of(samples)
    residual = w * (y * q - (1 - y) * p)
    ranked = rank(p, jnp.where(p == 1, -q, 0), lax.iota(jnp.int32, p.size), w)
    steps = residual[ranked.outcomes]
    # Read only where a group of ties ends, so that the order within it cannot matter.
    path = jnp.where(ranked.is_last, jnp.cumsum(steps), 0)
    kuiper, largest = _extents(jnp.max(path, initial=0), jnp.min(path, initial=0))
    terms = residual * (1 - 2 * p)
    if parts.are_counts:
        scale, terms_scale = jnp.sqrt(sums(w * p * q, w * p * q * (1 - 2 * p) ** 2))
    else:
        scale, terms_scale = parts.spreads(residual, terms)
    if samples.groups is not None:
        units = units_of(ranked.weights > 0, samples.groups.ravel()[ranked.outcomes])
        p_values = _flipped_p_values(lax.stop_gradient(steps), units.of_row, ranked.is_last)
    else:
        p_values = _brownian_p_values(kuiper, largest, scale)
    z = jnp.sum(terms) / terms_scale
    found = CalibrationTest(
        ratio(kuiper, samples.total),
        p_values[0],
        ratio(largest, samples.total),
        p_values[1],
        z,
        2 * ndtr(-jnp.abs(z)),
    )
    return calls.Flagged(found, parts.flags)


def _extents(high: jax.Array, low: jax.Array) -> tuple[jax.Array, jax.Array]:
    return high - low, jnp.maximum(high, -low)


def _brownian_p_values(kuiper: jax.Array, largest: jax.Array, scale: jax.Array) -> list[jax.Array]:
    j = jnp.arange(1, _TERMS + 1, dtype=scale.dtype)

    def p_value(statistic: jax.Array, factor: jax.Array | float, multiple: jax.Array) -> jax.Array:
        x = jnp.where(statistic > 0, statistic / scale, 0)
        series = jnp.sum((2 * (j % 2) - 1) * factor * ndtr(-multiple * x))
        return jnp.where(x < 0.2, 1, jnp.clip(series, 0, 1))

    return [p_value(kuiper, 8 * j, j), p_value(largest, 4.0, 2 * j - 1)]


def _flipped_p_values(steps: jax.Array, units: jax.Array, is_last: jax.Array) -> list[jax.Array]:
    """The shares of the flips whose paths reach as far as that of the first, which flips nothing.

    All paths advance together, a row at a time, so none is ever held whole.
    """

    def advance(state: _Arrays, row: _Arrays) -> tuple[_Arrays, None]:
        (place, high, low), (step, unit, is_read) = state, row
        place += jnp.where(random_signs(unit, _FLIPS), -step, step)
        seen = jnp.where(is_read, place, 0)
        return (place, jnp.maximum(high, seen), jnp.minimum(low, seen)), None

    start = varying_like((jnp.zeros((32, _FLIPS // 32), steps.dtype),) * 3, steps[0])
    (_, high, low), _ = lax.scan(advance, start, (steps, units, is_last))
    return [jnp.mean(x >= x[0, 0] * (1 - 1e-5), dtype=steps.dtype) for x in _extents(high, low)]
