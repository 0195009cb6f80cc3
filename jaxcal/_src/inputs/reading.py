"""The host side of the input layer: pairs labels, predictions and weights by shape."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions, read_predictions


class Inputs(NamedTuple):
    """Arguments whose shapes and dtypes are right, and whose values are not yet checked.

    Attributes:
        labels: Class indices in the samples' shape, or `(..., k)` soft labels.
        predictions: With any binary `(n, 1)` made `(n,)`.
        weights: Broadcastable to the samples' shape, or None.
    """

    labels: jax.Array
    predictions: Predictions
    weights: jax.Array | None

    @property
    def is_soft(self) -> bool:
        return self.labels.ndim > len(self.predictions.sample_shape)


def read_inputs(
    y_true: Data,
    y_pred: Data,
    logits: Data,
    sample_weight: Data,
    eps: float = EPS,
    *,
    allow_empty: bool = False,
) -> Inputs:
    """Converts the arguments that every function shares, and checks all but their values."""
    predictions = read_predictions(y_pred, logits, eps)
    labels = arguments.narrowed(arguments.as_array(y_true, "y_true"))
    shape = predictions.values.shape
    rows = shape[:1] if predictions.is_binary else shape[:-1]
    if predictions.is_binary:
        paired = len(shape) in (1, 2) and labels.shape in (rows, (*rows, 1))
    else:
        paired = labels.shape in (rows, (*rows, 1), shape)
    if not paired:
        hint = " Labels come first: are the arguments swapped?" if labels.ndim > len(shape) else ""
        raise ValueError(
            f"y_true has shape {labels.shape} and {predictions.name} has shape {shape}. Binary "
            "predictions (n,) or (n, 1) take labels (n,) or (n, 1); predictions (..., k) take "
            f"class indices (...) or soft labels (..., k).{hint}"
        )
    if (shape[-1:] == (0,) and len(shape) > 1) or (math.prod(rows) == 0 and not allow_empty):
        raise ValueError(f"{predictions.name} is empty: it has shape {shape}.")
    if labels.shape == (*rows, 1):
        labels = labels.reshape(rows)
    if predictions.is_binary and shape != rows:
        predictions = jax.tree.map(lambda leaf: leaf.reshape(rows), predictions)
    return Inputs(labels, predictions, read_weights(sample_weight, rows))


def read_weights(sample_weight: Data, rows: tuple[int, ...]) -> jax.Array | None:
    """Converts weights or a mask, and checks that they broadcast to `rows`."""
    if sample_weight is None:
        return None
    weights = arguments.as_array(sample_weight, "sample_weight")
    if arguments.loses_precision(weights):
        weights = arguments.narrowed(weights.astype(np.float64))
    if weights.shape == (*rows, 1):
        return weights.reshape(rows)
    sizes = zip(weights.shape[::-1], rows[::-1], strict=False)
    if weights.ndim > len(rows) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, which does not broadcast to the samples' "
            f"shape {rows}."
        )
    return weights
