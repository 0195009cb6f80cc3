"""Temperature scaling, with or without an intercept."""

import functools
import math
from typing import Literal, Self, overload

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.calibrators import affine, entries, tempering
from jaxcal._src.calibrators.affine import Affine
from jaxcal._src.calibrators.base import Calibrator, as_logits, run_fit
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.floor import floor_matters
from jaxcal._src.solvers.intercept import find_earned_intercept
from jaxcal._src.solvers.shift import shift_matters
from jaxcal._src.solvers.temperature import find_optimum


class Temperature(Calibrator):
    """The calibrator (1 - s)·softmax(z / T) + s / k, as `fit_temperature` returns it.

    Attributes:
        temperature: T. Above 1, the model was overconfident.
        smoothing: s, the share of the uniform distribution: 0, or 1 / (n + 1) after a fit with
            `smoothing=True`.
        status: How the fit ended.
        eps: The floor of a probability before its logarithm.

    Example:
        >>> print(f"{jaxcal.Temperature(2.0)(0.9):.2f}")
        0.75
    """

    temperature: Scalar
    smoothing: Scalar = 0.0
    status: Scalar = 0
    eps: float = static(default=EPS)

    def to_entry(self) -> Entry:
        return {"method": "temperature"} | entries.plain(self, "temperature", "smoothing", "eps")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        return cls(*tempering.read(entry), np.int32(Status.OK), entries.read_eps(entry))

    def summary(self) -> str:
        return f"T = {np.asarray(self.temperature, float):.5g}"

    def _decomposition_keys(self) -> dict[str, jax.Array]:
        return {"optimal_temperature": jnp.asarray(self.temperature)}

    def _calibrate(self, predictions: Predictions) -> Predictions:
        logits = tempering.tempered(predictions, self.temperature, self.smoothing)
        return as_logits(logits, predictions)


@overload
def fit_temperature(
    y_true: Data,
    y_pred: Scores = ...,
    *,
    logits: Scores = ...,
    sample_weight: Weights = ...,
    smoothing: bool | jax.Array = ...,
    init_temp: Scalar = ...,
    max_iter: Scalar = ...,
    eps: float = ...,
    intercept: Literal[False] = ...,
) -> Temperature: ...
@overload
def fit_temperature(
    y_true: Data,
    y_pred: Scores = ...,
    *,
    logits: Scores = ...,
    sample_weight: Weights = ...,
    smoothing: bool | jax.Array = ...,
    init_temp: Scalar = ...,
    max_iter: Scalar = ...,
    eps: float = ...,
    intercept: Literal[True],
) -> Affine: ...
@overload
def fit_temperature(
    y_true: Data,
    y_pred: Scores = ...,
    *,
    logits: Scores = ...,
    sample_weight: Weights = ...,
    smoothing: bool | jax.Array = ...,
    init_temp: Scalar = ...,
    max_iter: Scalar = ...,
    eps: float = ...,
    intercept: bool,
) -> Temperature | Affine: ...
def fit_temperature(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    smoothing: bool | jax.Array = False,
    init_temp: Scalar = 1.0,
    max_iter: Scalar = 50,
    eps: float = EPS,
    intercept: bool = False,
) -> Temperature | Affine:
    """Fits the temperature T that minimises the log loss of softmax(z / T).

    A temperature keeps the predicted class, but cannot remove a shift of the logits, which class
    weights, downsampling and a new base rate all cause. `intercept=True` removes that too.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead. Without an intercept they may be `Projected`.
        sample_weight: Weights, a boolean mask or `SamplingWeights`.
        smoothing: Give (n·q + 1/k) / (n + 1) in place of q, for n fitting rows, so that no class
            has probability 0. It plays no part in the fit, and does not go with an intercept.
        init_temp: A hint for where to start. It does not change the answer.
        max_iter: The most steps of the search. With an intercept it may take twice as many.
        eps: The floor of a probability before its logarithm.
        intercept: Fit softmax(z / T + b) with one b a class, adding 1e-3/2·‖b‖² to the summed
            loss. That can change the predicted class. It is static under `jit`.

    Returns:
        A `Temperature`; or with an intercept, an `Affine` whose `temperature` is T, whose `bias`
        is b and whose weights are 1.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017. Alexandari, Kundaje and
        Shrikumar, "Maximum likelihood with bias-corrected calibration is hard-to-beat at label
        shift adaptation", ICML 2020.

    Example:
        >>> calibrator = jaxcal.fit_temperature([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(f"{calibrator.temperature:.3f} {calibrator(0.9):.3f}")
        1.050 0.890
        >>> y, shifted = [0, 1, 0, 1], [2.8, 4.6, 5.4, 7.2]
        >>> print(f"{jaxcal.fit_temperature(y, logits=shifted, intercept=True)(logits=5.0):.2f}")
        0.50
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=not intercept)
    init_temp = arguments.number(init_temp, "init_temp")
    max_iter = arguments.number(max_iter, "max_iter")
    if not intercept:
        return run_fit(_fit, inputs, smoothing, init_temp, max_iter)
    if arguments.is_traced(smoothing) or smoothing:
        raise arguments.bad_option(
            "smoothing",
            "does not go with intercept=True. For a smoothed fit with an intercept, use "
            "fit_platt(smoothing=True) or fit_vector_scaling.",
        )
    return run_fit(_fit_with_intercept, inputs, max_iter)


@calls.uses_eps
def _fit(
    samples: Samples, smoothing: jax.Array, init_temp: jax.Array, max_iter: jax.Array
) -> calls.Flagged:
    usable = arguments.in_range(init_temp)
    optimum = find_optimum(samples._replace(valid=samples.valid & usable), init_temp, max_iter)
    share = jnp.where(smoothing, tempering.uniform_share(samples), 0)
    fitted = Temperature(1 / optimum.beta, share, optimum.status, samples.raw.eps)
    cautions = {
        Caution.FLOOR: floor_matters(samples, optimum.beta),
        Caution.SHIFT: shift_matters(samples, optimum),
        Caution.WEIGHTS_AS_COUNTS: (share > 0) & tempering.smoothing_counts_weights(samples),
    }
    return calls.Flagged(calls.void_unless(usable, fitted), cautions)


@calls.uses_eps
def _fit_with_intercept(samples: Samples, max_iter: jax.Array) -> calls.Flagged:
    optimum = find_earned_intercept(samples, 2 * max_iter)
    fitted = affine.with_intercept(1 / optimum.beta, optimum.bias, optimum.status, samples.raw.eps)
    cautions = {
        Caution.FLOOR: floor_matters(samples, optimum.beta, optimum.bias),
    }
    return calls.Flagged(fitted, cautions)


def find_optimal_temperature(
    y_true: Data,
    y_pred: Scores = None,
    init_temp: Scalar = 1.0,
    max_iter: Scalar = 50,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
) -> jax.Array:
    """The temperature T that minimises the log loss of softmax(z / T), as a bare number.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        init_temp: A hint for where to start. It does not change the answer.
        max_iter: The most steps of the search.
        logits: Logits instead of `y_pred`, which may also be `Projected`.
        sample_weight: Weights, a boolean mask or `SamplingWeights`.
        eps: The floor of a probability before its logarithm.

    Returns:
        T, which is above 1 for an overconfident model. `fit_temperature` also gives a status.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017.

    Example:
        >>> print(f"{jaxcal.find_optimal_temperature([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.3f}")
        1.050
    """
    fitted = fit_temperature(
        y_true,
        y_pred,
        logits=logits,
        sample_weight=sample_weight,
        init_temp=init_temp,
        max_iter=max_iter,
        eps=eps,
    )
    return jnp.asarray(fitted.temperature)


def apply_temperature_scaling(
    y_pred: Scores = None, temperature: Scalar = 1.0, *, logits: Scores = None, eps: float = EPS
) -> jax.Array:
    """Softens or sharpens predictions by a temperature: softmax(z / T), or σ(logit(p) / T).

    Args:
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        temperature: T, which is positive. Above 1, it softens.
        logits: Logits instead of `y_pred`.
        eps: The floor of a probability before its logarithm.

    Returns:
        Probabilities in the shape given.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017.

    Example:
        >>> print(f"{jaxcal.apply_temperature_scaling(0.9, temperature=2.0):.2f}")
        0.75
    """
    return Temperature(arguments.number(temperature, "temperature"), eps=eps)(y_pred, logits=logits)


Temperature.register("temperature", fit_temperature, complexity=1)
Affine.register(
    "temperature_intercept",
    functools.partial(fit_temperature, intercept=True),
    complexity=1.5,
    tried_on=(3, math.inf),  # On two classes it is Platt's curve.
)
