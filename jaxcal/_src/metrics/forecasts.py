"""The binary event that the calibration metrics judge."""

from typing import NamedTuple

import jax

from jaxcal._src.calibrators.top_label import top_label_of
from jaxcal._src.core.samples import Samples


class Forecasts(NamedTuple):
    """Vectors of outcomes, their predicted chances, and weights."""

    y: jax.Array
    p: jax.Array
    w: jax.Array


def forecasts_of(samples: Samples) -> Forecasts:
    """Class 1 for binary predictions, and the top label for `(..., k)` ones."""
    if samples.raw.is_binary:
        return Forecasts(samples.outcomes(), samples.predictions.probabilities(), samples.weights)
    return Forecasts(*top_label_of(samples), samples.weights.ravel())
