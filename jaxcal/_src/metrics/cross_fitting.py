"""The decomposition for any calibrator and loss, in-sample or cross-fitted."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.status import Status, warn_of, warn_of_floor
from jaxcal._src.calibrators.base import Calibrator
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.decomposition import Decomposition, split_loss
from jaxcal._src.metrics.scores import log_loss
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.resampling.folds import all_folds_used, assign_folds, held_out, read_folds


def decompose_with(
    fit: Callable[..., Any],
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    loss: Callable[..., jax.Array] = log_loss,
    folds: Data = None,
    key: jax.Array | None = None,
) -> Decomposition:
    """Splits a loss into what any calibrator removes and what it leaves.

    Args:
        fit: A pure function called as jaxcal's are, such as `fit_isotonic`. It is compiled in,
            so pass the same object each time: a new lambda or partial compiles again.
        y_true: Labels.
        y_pred: Probabilities.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask.
        loss: `log_loss`, `brier_score`, or a weighted mean called as they are.
        folds: None to fit and score on all rows. Otherwise each row is scored by a calibrator
            fitted without its fold: a number of shuffled, stratified folds, a fold number for
            each row, or `(folds, n)` boolean masks of the rows held out.
        key: The PRNG key that shuffles the folds; by default `jax.random.key(0)`.

    Returns:
        The keys of `loss_decomposition`, with `optimal_temperature` only for one in-sample
        temperature. `calibration_loss` is negative where the calibrator does harm. `status` is
        the most serious of the folds'.

    Example:
        >>> y, p = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]
        >>> parts = jaxcal.decompose_with(jaxcal.fit_isotonic, y, p, loss=jaxcal.brier_score)
        >>> print(f"{parts['refinement_loss']:.3f} {parts['calibration_loss']:.3f}")
        0.125 0.060
    """
    if not callable(fit):
        raise TypeError("The first argument is the fit, such as jaxcal.fit_isotonic.")
    inputs = read_inputs(y_true, y_pred, logits, sample_weight)
    n = math.prod(inputs.predictions.sample_shape)
    fold, count = (None, 0) if folds is None else read_folds(folds, n)
    (parts, floored), report = calls.execute(
        _decompose, inputs, calls.PerRow(fold, is_flat=True), key, fit=fit, loss=loss, count=count
    )
    calls.announce(report, inputs, uses_eps=False)
    if (status := calls.fetch(parts["status"])) is not None:
        if status == Status.INVALID_INPUT:
            raise ValueError("The fit refused its input, or a fold has no rows of positive weight.")
        if loss is log_loss and (calls.fetch(floored) or calls.fetch(report)[1] & 1):
            warn_of_floor(inputs.predictions.eps, "Before or after calibration: ")
        warn_of(status)
    return parts


def folds_for(samples: Samples, fold: Any, count: int, key: jax.Array | None) -> jax.Array:
    """The given fold numbers, or shuffled ones stratified by label, in the samples' shape."""
    if fold is None:
        key = jax.random.key(0) if key is None else key
        classes = jnp.argmax(samples.labels, axis=-1) if samples.is_soft else samples.labels
        live = samples.live.ravel()
        fold = assign_folds(key, len(live), count, stratify=classes.ravel(), mask=live)
    return fold.reshape(samples.weights.shape)


def _decompose(
    samples: Samples, fold: Any, key: Any, *, fit: Any, loss: Any, count: int
) -> tuple[Decomposition, jax.Array]:
    """The decomposition, and whether a calibrator gave a true label probability 0."""
    labels, predictions = (samples.labels,), samples.predictions

    def fit_and_score(fitting: jax.Array, scoring: jax.Array) -> tuple[jax.Array, Any, jax.Array]:
        calibrator = _call(fit, labels, predictions, sample_weight=fitting)
        if isinstance(calibrator, Calibrator):  # Its logits do not round to 0 or 1.
            calibrated = calibrator._calibrate(dataclasses.replace(predictions, eps=calibrator.eps))
        else:
            q = _call(calibrator, (), predictions)
            calibrated = Predictions(q, None, False, predictions.is_binary, predictions.eps)
        floored = prepare(Inputs(samples.labels, calibrated, scoring)).floored
        return _call(loss, labels, calibrated, sample_weight=scoring), calibrator, floored

    def one_fold(mask: jax.Array) -> tuple[jax.Array, ...]:
        value, calibrator, floored = fit_and_score(samples.weights * ~mask, samples.weights * mask)
        return value * samples.mean(mask), calls.status_of(calibrator), floored

    total = _call(loss, labels, predictions, sample_weight=samples.weights)
    if count:
        fold = folds_for(samples, fold, count, key)
        shares, statuses, floored = jax.vmap(one_fold)(held_out(fold, count))
        parts = split_loss(total, jnp.sum(shares), jnp.max(statuses))
        parts = calls.void_unless(all_folds_used(fold, count, samples.live), parts)
    else:
        refinement, calibrator, floored = fit_and_score(samples.weights, samples.weights)
        parts = split_loss(total, refinement, calls.status_of(calibrator))
        if isinstance(calibrator, Temperature):
            parts["optimal_temperature"] = calibrator.temperature
    return calls.void_unless(parts["status"] != Status.INVALID_INPUT, parts), jnp.any(floored)


def _call(function: Any, labels: tuple[Any, ...], predictions: Predictions, **kwargs: Any) -> Any:
    """Passes jaxcal's own functions the internal form, which keeps float64's precision."""
    is_ours = getattr(getattr(function, "func", function), "__module__", "").startswith("jaxcal.")
    values = predictions if is_ours else predictions.values
    if predictions.is_logits:
        return function(*labels, logits=values, **kwargs)
    return function(*labels, values, **kwargs)
