"""Smooth calibration error."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import bisect, ratio
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.forecasts import forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import sum_by_bin

_INTERVALS = 2048
_STEPS = 24
_NOISE = 1e-11  # A smaller step across zero is rounding, and has no curvature.


def smooth_calibration_error(
    y_true: Data, y_pred: Scores = None, *, logits: Scores = None, sample_weight: Weights = None
) -> jax.Array:
    """The calibration error under a kernel whose width sets itself, with no bins to choose.

    E(σ) is the L1 norm of the residuals y - p, smoothed along p by a Gaussian of width σ that is
    reflected at 0 and 1. The result is the fixed point E(σ) = σ. It judges class 1 of two
    classes, and the top label of more. It has first and second derivatives, so it can
    be part of a training loss.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Weights or a boolean mask.

    Returns:
        A scalar from 0 to 1.

    References:
        Błasiok and Nakkiran, "Smooth ECE: Principled Reliability Diagrams via Kernel Smoothing",
        arXiv 2309.12236.

    Example:
        >>> print(f"{jaxcal.smooth_calibration_error([1, 0, 1, 0], [0.8, 0.8, 0.8, 0.8]):.2f}")
        0.30
    """
    return calls.run(_smooth_error, read_inputs(y_true, y_pred, logits, sample_weight, tiled=True))


def _smooth_error(samples: Samples) -> jax.Array:
    return error_by_weights(samples)(samples.weights.ravel())


def error_by_weights(samples: Samples) -> Callable[[jax.Array], jax.Array]:
    """`smooth_calibration_error` as a function of the weights, with the predictions read once."""
    y, p, _ = forecasts_of(samples)
    return lambda w: _fixed_point(ratio(w, jnp.sum(w)) * (y - p), p)


def _fixed_point(residual: jax.Array, p: jax.Array) -> jax.Array:
    frequency = jnp.pi * jnp.arange(_INTERVALS + 1, dtype=p.dtype)
    spectrum = _spectrum(residual, p) - frequency**2 * _bend(residual, p)

    def excess(width: jax.Array) -> jax.Array:
        return width - _area(jnp.fft.irfft(spectrum * jnp.exp(-((frequency * width) ** 2) / 2))) / 2

    def solve(rising: Callable[[jax.Array], jax.Array], like: jax.Array) -> jax.Array:
        width = bisect(rising, _STEPS, like)
        value, slope = jax.jvp(rising, (width,), (jnp.ones_like(width),))
        return jnp.maximum(width - value / slope, 0)

    return lax.custom_root(excess, spectrum[0], solve, lambda line, y: y / line(jnp.ones_like(y)))


def _spectrum(mass: jax.Array, p: jax.Array) -> jax.Array:
    """The cosine series of masses at p, each shared between the two nearest nodes of a grid.

    Reflection makes the signal even with period 2, so smoothing scales this series.
    """
    cell = jnp.minimum((p * _INTERVALS).astype(jnp.int32), _INTERVALS - 1)
    upper = p * _INTERVALS - cell.astype(p.dtype)
    nodes = sum_by_bin(mass * (1 - upper), cell, _INTERVALS + 1)
    nodes += sum_by_bin(mass * upper, cell + 1, _INTERVALS + 1)
    return 2 * jnp.fft.rfft(nodes, 2 * _INTERVALS).real


@jax.custom_jvp
def _bend(mass: jax.Array, p: jax.Array) -> jax.Array:
    """The series of mass·δ²/2 at δ = 0: the second derivative in p, which `_spectrum` lacks."""
    return jnp.zeros_like(mass, shape=_INTERVALS + 1)


@_bend.defjvp
def _bend_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    mass, p = primals
    fixed = lax.stop_gradient(p)
    return _bend(mass, p), _spectrum(mass * (p - fixed) * tangents[1], fixed)


def _area(values: jax.Array) -> jax.Array:
    """The area under |f|, where f is periodic and linear between `values`, a unit apart.

    The zero crossings carry the second derivative, which a sum of absolute values would lose.
    """
    following = jnp.roll(values, -1)
    step = jnp.abs(following - values)
    crosses = (values * following < 0) & (step > _NOISE)
    overlap = jnp.where(crosses, values * following / jnp.where(crosses, step, 1), 0)
    return jnp.sum(jnp.abs(values) + overlap)
