"""The binary event that the calibration metrics judge."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.calibrators.top_label import top_label_of
from jaxcal._src.inputs.predictions import Predictions, widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import tiles


class Forecasts(NamedTuple):
    """Vectors of outcomes, their predicted chances, and weights."""

    y: jax.Array
    p: jax.Array
    w: jax.Array


def forecasts_of(samples: Samples) -> Forecasts:
    """Class 1 for binary predictions, and the top label for `(..., k)` ones."""
    if not samples.raw.is_binary:
        return Forecasts(*top_label_of(samples), samples.weights.ravel())
    columns = samples.outcomes(), samples.predictions.probabilities(), samples.weights
    return Forecasts(*map(jnp.ravel, columns))


def event_of(samples: Samples) -> Predictions:
    """The same event as a vector of binary predictions, exact where its chance rounds to 1."""
    if samples.raw.is_binary:
        return samples.predictions.map_rows(jnp.ravel)

    def top_odds(z: jax.Array, live: jax.Array) -> jax.Array:
        z = jnp.maximum(jnp.where(live[..., None], widen(z), 0), -1e30)
        is_top = jax.nn.one_hot(jnp.argmax(z, axis=-1), z.shape[-1], dtype=bool)
        return jnp.max(z, axis=-1) - jax.nn.logsumexp(jnp.where(is_top, -jnp.inf, z), axis=-1)

    source = tiles.Source.of(samples.raw if samples.raw.is_logits else samples.predictions)
    odds = tiles.map_plainly(top_odds, source, samples.live)
    return Predictions(odds.ravel(), None, True, True, samples.raw.eps)
