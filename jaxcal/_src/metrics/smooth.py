"""Smooth calibration error."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import bisect, ratio
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.forecasts import forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import sum_by_bin

_INTERVALS = 2048
_STEPS = 24


def smooth_calibration_error(
    y_true: Data, y_pred: Data = None, *, logits: Data = None, sample_weight: Data = None
) -> jax.Array:
    """Calibration error with no bins to choose (Błasiok and Nakkiran, arXiv 2309.12236).

    E(σ) is the L1 norm of the residuals y - p, smoothed along p by a Gaussian of width σ that is
    reflected at 0 and 1. The result is the fixed point E(σ) = σ. It judges class 1 for binary
    predictions, and the top label for `(..., k)` ones.
    """
    return calls.run(_smooth_error, read_inputs(y_true, y_pred, logits, sample_weight))


def _smooth_error(samples: Samples) -> jax.Array:
    y, p, w = forecasts_of(samples)
    residual = ratio(w, samples.total) * (y - p)
    cell = jnp.minimum((p * _INTERVALS).astype(jnp.int32), _INTERVALS - 1)
    upper = p * _INTERVALS - cell
    nodes = sum_by_bin(residual * (1 - upper), cell, _INTERVALS + 1)
    nodes += sum_by_bin(residual * upper, cell + 1, _INTERVALS + 1)
    # Reflection makes the signal even with period 2, so smoothing scales its cosine series.
    spectrum = 2 * jnp.fft.rfft(nodes, 2 * _INTERVALS).real
    frequency = jnp.pi * jnp.arange(_INTERVALS + 1, dtype=p.dtype)

    def error(width: jax.Array) -> jax.Array:
        smoothed = jnp.fft.irfft(spectrum * jnp.exp(-((frequency * width) ** 2) / 2))
        return jnp.sum(jnp.abs(smoothed)) / 2

    width = bisect(lambda width: width - error(width), _STEPS, nodes[0])
    # One Newton step on E(σ) - σ changes nothing in the value, and gives the implicit derivative.
    width = lax.stop_gradient(width)
    value, slope = jax.jvp(error, (width,), (jnp.ones_like(width),))
    return jnp.maximum(width + (value - width) / (1 - lax.stop_gradient(slope)), 0)
