"""Applies a calibrator to a caller's predictions, under the failure rules."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.sharding import with_auto_axes
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.passes import calls, faults

if TYPE_CHECKING:
    from jaxcal._src.calibrators.base import Calibrator

_MASKED = -1e29  # Maps keep a masked class finite, below this, for the sake of gradients.


def apply(calibrator: "Calibrator", predictions: Predictions, *, log: bool) -> jax.Array:
    """The calibrated probabilities, or their logarithms."""
    result, first_faults = _apply(calibrator, predictions, log)
    if first_faults is not None and not isinstance(result, jax.core.Tracer):
        rows = tuple(predictions.sample_shape)
        rows = rows[:1] if predictions.is_binary and len(rows) == 2 else rows
        if error := calls.describe(first_faults, rows):
            raise error
    return result


def floored_at(predictions: Predictions, eps: float) -> Predictions:
    """The same predictions with another floor."""
    return dataclasses.replace(predictions, eps=eps)


def _log_probabilities(predictions: Predictions) -> jax.Array:
    if not predictions.is_logits:
        return jnp.log(predictions.probabilities())
    normalise = jax.nn.log_sigmoid if predictions.is_binary else jax.nn.log_softmax
    log_q = normalise(predictions.logits())
    return jnp.where(log_q < _MASKED, -jnp.inf, log_q)


@functools.partial(jax.jit, static_argnums=2)
def _apply(calibrator: "Calibrator", predictions: Predictions, log: bool) -> tuple[jax.Array, Any]:
    def calibrate(calibrator: "Calibrator", predictions: Predictions) -> jax.Array:
        bad = faults.any_of(faults.inspect_predictions(predictions)[1])
        mapped = calibrator._calibrate(predictions.keep(~bad))
        values = _log_probabilities(mapped) if log else mapped.probabilities()
        return jnp.where(bad if predictions.is_binary else bad[..., None], jnp.nan, values)

    def locate(predictions: Predictions) -> Any:
        return calls.first_rows(faults.inspect_predictions(predictions)[1])

    if predictions.values.size == 0:
        return jnp.zeros(predictions.values.shape, predictions.dtype), None
    return (
        with_auto_axes(calibrate, calibrator, predictions, like=predictions.values),
        with_auto_axes(locate, predictions),
    )
