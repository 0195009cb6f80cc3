"""The binary event that the calibration metrics judge."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.calibrators.top_label import top_label_of
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.samples import Samples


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


def event_of(samples: Samples) -> Predictions:
    """The same event as binary predictions, which stay exact where its chance rounds to 1."""
    if samples.raw.is_binary:
        return samples.predictions
    z = jnp.maximum(samples.predictions.logits(), -1e30)
    is_top = jax.nn.one_hot(jnp.argmax(z, axis=-1), z.shape[-1], dtype=bool)
    odds = jnp.max(z, axis=-1) - jax.nn.logsumexp(jnp.where(is_top, -jnp.inf, z), axis=-1)
    return Predictions(odds.ravel(), None, True, True, samples.raw.eps)
