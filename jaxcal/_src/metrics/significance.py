"""Tests of the hypothesis that predictions are calibrated."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.forecasts import event_of, forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank

_TERMS = 60  # Enough from x = 0.2, below which both p-values are 1.


class CalibrationTest(NamedTuple):
    """Three statistics, each with its p-value. A small p-value is evidence of miscalibration.

    Attributes:
        kuiper: The range of C, the cumulative sum of (y - p) / n in order of p.
        kuiper_p_value: From the range of Brownian motion.
        kolmogorov_smirnov: The largest |C|.
        kolmogorov_smirnov_p_value: From the largest absolute value of Brownian motion.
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
    y_true: Data, y_pred: Data = None, *, logits: Data = None, sample_weight: Data = None
) -> CalibrationTest:
    """Tests calibration three ways (Arrieta-Ibarra et al., 2022; Spiegelhalter, 1986).

    It judges class 1 for binary predictions, and the top label for `(..., k)` ones. The p-values
    are asymptotic, and take weights as counts of independent rows.
    """
    return calls.run(_test, read_inputs(y_true, y_pred, logits, sample_weight))


def _test(samples: Samples) -> CalibrationTest:
    y, p, w = forecasts_of(samples)
    q = event_of(samples).complement()
    residual = y * q - (1 - y) * p
    ranked = rank(p, jnp.where(p == 1, -q, 0), residual, w)
    # Read only where a group of ties ends, so that the order within it cannot matter.
    path = jnp.where(ranked.is_last, jnp.cumsum(ranked.weights * ranked.outcomes), 0)
    high, low = jnp.max(path, initial=0), jnp.min(path, initial=0)
    kuiper, largest = high - low, jnp.maximum(high, -low)
    variance = w * p * q
    scale = jnp.sqrt(jnp.sum(variance))
    j = jnp.arange(1, _TERMS + 1, dtype=p.dtype)

    def p_value(statistic: jax.Array, factor: jax.Array | float, multiple: jax.Array) -> jax.Array:
        x = jnp.where(statistic > 0, statistic / scale, 0)
        series = jnp.sum((2 * (j % 2) - 1) * factor * ndtr(-multiple * x))
        return jnp.where(x < 0.2, 1, jnp.clip(series, 0, 1))

    z = jnp.sum(w * residual * (1 - 2 * p)) / jnp.sqrt(jnp.sum(variance * (1 - 2 * p) ** 2))
    return CalibrationTest(
        ratio(kuiper, samples.total),
        p_value(kuiper, 8 * j, j),
        ratio(largest, samples.total),
        p_value(largest, 4.0, 2 * j - 1),
        z,
        2 * ndtr(-jnp.abs(z)),
    )
