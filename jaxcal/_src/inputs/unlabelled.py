"""Predictions that come without labels, read under the same rules as those that have them."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.wrappers import Weights


def read_unlabelled(
    predictions: Predictions, sample_weight: Weights = None, *, allow_empty: bool = False
) -> Inputs:
    """Inputs whose labels are all 0 and break no rule. A kernel must use `exact_logits`."""
    if not predictions.sample_shape:
        predictions = predictions.map_rows(lambda x: x[None])
    xp: Any = np if isinstance(predictions.values, np.ndarray) else jnp
    scores: Any = (None, predictions) if predictions.is_logits else (predictions, None)
    labels = xp.zeros(predictions.sample_shape, np.int32)
    inputs = read_inputs(
        labels, scores[0], scores[1], sample_weight, tiled=True, allow_empty=allow_empty
    )
    return inputs._replace(allows_infinite=True)
