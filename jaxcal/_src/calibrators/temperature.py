"""Temperature scaling."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import entries
from jaxcal._src.calibrators.base import Calibrator, as_logits, run_fit
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.solvers.temperature import find_optimum


class Temperature(Calibrator):
    """The calibrator (1 - s)·softmax(z / T) + s / k.

    Attributes:
        temperature: T. Above 1, the model was overconfident.
        smoothing: s, the share of the uniform distribution: 0, or 1 / (n + 1) after a fit with
            `smoothing=True`.
        status: How the fit ended.
        eps: The floor of a probability before its logarithm.
    """

    temperature: Any
    smoothing: Any = 0.0
    status: Any = 0
    eps: float = static(default=EPS)

    def to_entry(self) -> Entry:
        return {"method": "temperature"} | entries.plain(self, "temperature", "smoothing", "eps")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        t, share = entries.read(entry, "temperature"), entries.read(entry, "smoothing", default=0)
        if t <= 0:
            raise ValueError(f'"temperature" must be positive for the curve to rise, got {t}')
        if not 0 <= share < 1:
            raise ValueError(f'"smoothing" must be in [0, 1), got {share}')
        return cls(t, share, np.int32(Status.OK), entries.read_eps(entry))

    def summary(self) -> str:
        return f"T = {float(self.temperature):.5g}"

    def _calibrate(self, predictions: Predictions) -> Predictions:
        return as_logits(self._log_probabilities(predictions), predictions)

    def _log_probabilities(self, predictions: Predictions) -> jax.Array:
        z = predictions.class_logits()
        temperature = jnp.asarray(self.temperature, z.dtype)
        temperature = temperature * jnp.where(arguments.in_range(temperature), 1, jnp.nan)
        d = z - jax.lax.stop_gradient(jnp.max(z, axis=-1, keepdims=True))
        # Masks stay out of the division, whose gradient would be 0·inf.
        masked = jax.lax.stop_gradient(d / temperature) < -1e30
        log_q = jax.nn.log_softmax(jnp.where(masked, -1e30, jnp.where(masked, 0, d) / temperature))
        share = jnp.asarray(self.smoothing, z.dtype)
        log_uniform = jnp.log(jnp.where(share > 0, share, 1)) - math.log(z.shape[-1])
        mixed = jnp.logaddexp(log_q + jnp.log1p(-share), log_uniform)
        return jnp.where(share > 0, mixed, log_q)


def fit_temperature(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    smoothing: bool = False,
    init_temp: Any = 1.0,
    max_iter: Any = 50,
    eps: float = EPS,
) -> Temperature:
    """Fits the temperature T that minimises the log loss of softmax(z / T) (Guo et al., 2017).

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask.
        smoothing: Give (n·q + 1/k) / (n + 1) in place of q, for n fitting rows, so that no class
            has probability 0. It plays no part in the fit.
        init_temp: A hint for where to start. It does not change the answer.
        max_iter: The most passes over the data.
        eps: The floor of a probability before its logarithm.

    Example:
        >>> calibrator = jaxcal.fit_temperature([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(f"{calibrator.temperature:.3f} {calibrator(0.9):.3f}")
        1.050 0.890
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps)
    init_temp = arguments.number(init_temp, "init_temp")
    max_iter = arguments.number(max_iter, "max_iter")
    return run_fit(fit_samples, inputs, smoothing, init_temp, max_iter)


@calls.uses_eps
def fit_samples(
    samples: Samples, smoothing: Any, init_temp: Any = 1.0, max_iter: Any = 50
) -> Temperature:
    """`fit_temperature` on checked data."""
    usable = arguments.in_range(init_temp)
    optimum = find_optimum(samples._replace(valid=samples.valid & usable), init_temp, max_iter)
    share = jnp.where(smoothing, 1 / (samples.total + 1), 0)
    fitted = Temperature(1 / optimum.beta, share, optimum.status, samples.raw.eps)
    return calls.void_unless(usable, fitted)


def find_optimal_temperature(
    y_true: Data,
    y_pred: Data = None,
    init_temp: Any = 1.0,
    max_iter: Any = 50,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    eps: float = EPS,
) -> jax.Array:
    """The temperature of `fit_temperature`, as a bare number.

    Example:
        >>> print(f"{jaxcal.find_optimal_temperature([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.3f}")
        1.050
    """
    return fit_temperature(
        y_true,
        y_pred,
        logits=logits,
        sample_weight=sample_weight,
        init_temp=init_temp,
        max_iter=max_iter,
        eps=eps,
    ).temperature


def apply_temperature_scaling(
    y_pred: Data = None, temperature: Any = 1.0, *, logits: Data = None, eps: float = EPS
) -> jax.Array:
    """The probabilities softmax(z / T), or σ(logit(p) / T) if binary, in the shape given.

    Example:
        >>> print(f"{jaxcal.apply_temperature_scaling(0.9, temperature=2.0):.2f}")
        0.75
    """
    return Temperature(arguments.number(temperature, "temperature"), eps=eps)(y_pred, logits=logits)


Temperature.register("temperature", fit_temperature, complexity=1)
