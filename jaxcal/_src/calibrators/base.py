"""What all calibrators share: how they are called."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.record import Record
from jaxcal._src.base.sharding import with_auto_axes
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import Predictions, read_predictions
from jaxcal._src.passes import calls, faults


class Calibrator(Record):
    """A fitted map from predictions to calibrated probabilities, and an immutable pytree.

    Every calibrator has a `status`, and an `eps` at which it floors probabilities.
    """

    if TYPE_CHECKING:  # Declared here, status and eps would be each subclass's first fields.

        def __getattr__(self, name: str) -> Any: ...

    def __call__(self, y_pred: Data = None, *, logits: Data = None) -> jax.Array:
        """Returns calibrated probabilities, in the shape given.

        Args:
            y_pred: Probabilities: one number, `(n,)` or `(n, 1)` if binary, else `(..., k)`.
            logits: Logits instead, in the same shapes.

        Raises:
            ValueError: If a row is invalid. Under `jit` that row is NaN, and only that row.
        """
        predictions = read_predictions(y_pred, logits, self.eps)
        self._check(predictions)
        if jnp.ndim(self.status):
            raise ValueError("This is a batch of calibrators. Apply it under jax.vmap.")
        probabilities, first_faults = _apply(self, predictions)
        if not isinstance(probabilities, jax.core.Tracer):
            rows = tuple(predictions.sample_shape)
            rows = rows[:1] if predictions.is_binary and len(rows) == 2 else rows
            if message := calls.describe(first_faults, rows):
                raise ValueError(message.removesuffix(f" {faults.MASK_IT}"))
        return probabilities

    def _check(self, predictions: Predictions) -> None:
        """Refuses predictions of a shape that this calibrator cannot take."""

    def _calibrate(self, predictions: Predictions) -> Predictions:
        """The calibrated predictions in the same shape: as logits, if that is more exact."""
        raise NotImplementedError


def as_logits(values: jax.Array, like: Predictions) -> Predictions:
    """Wraps logits, with two columns made log-odds or the reverse to match `like`."""
    is_binary = values.ndim == len(like.sample_shape)
    if is_binary and not like.is_binary:
        values = Predictions(values, None, True, True, like.eps).class_logits()
    elif like.is_binary and not is_binary:
        values = values[..., 1] - values[..., 0]
    return Predictions(values, None, True, like.is_binary, like.eps)


@jax.jit
def _apply(calibrator: Calibrator, predictions: Predictions) -> tuple[jax.Array, Any]:
    def calibrate(calibrator: Calibrator, predictions: Predictions) -> jax.Array:
        bad = faults.any_of(faults.inspect_predictions(predictions)[1])
        values = calibrator._calibrate(predictions.keep(~bad)).probabilities()
        return jnp.where(bad if predictions.is_binary else bad[..., None], jnp.nan, values)

    def locate(predictions: Predictions) -> Any:
        return calls.first_rows(faults.inspect_predictions(predictions)[1])

    if predictions.values.size == 0:
        return jnp.zeros(predictions.values.shape, predictions.dtype), []
    return (
        with_auto_axes(calibrate, calibrator, predictions, like=predictions.values),
        with_auto_axes(locate, predictions),
    )
