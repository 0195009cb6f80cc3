"""The binary event that the calibration metrics judge."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.calibrators.top_label import top_label_of
from jaxcal._src.inputs.predictions import MASK_DEPTH, Predictions, widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import tiles

_FARTHEST = 1e30  # Infinite scores are placed here, before the rows of weight zero.


class Forecasts(NamedTuple):
    """Vectors of outcomes, their predicted chances, and weights."""

    y: jax.Array
    p: jax.Array
    w: jax.Array


def forecasts_of(samples: Samples) -> Forecasts:
    """Class 1 of two classes, and the top label of more."""
    if not samples.raw.is_binary:
        return Forecasts(*top_label_of(samples), samples.weights.ravel())
    columns = samples.outcomes(), samples.predictions.probabilities(), samples.weights
    return Forecasts(*map(jnp.ravel, columns))


def event_of(samples: Samples) -> Predictions:
    """The same event as a vector of binary predictions, exact where its chance rounds to 1."""
    if samples.raw.is_binary:
        return samples.predictions.map_rows(jnp.ravel)

    def top_odds(z: jax.Array, mask: jax.Array) -> jax.Array:
        z = jnp.maximum(jnp.where(mask[..., None], widen(z), 0), -_FARTHEST)
        is_top = jax.nn.one_hot(jnp.argmax(z, axis=-1), z.shape[-1], dtype=bool)
        return jnp.max(z, axis=-1) - jax.nn.logsumexp(jnp.where(is_top, -jnp.inf, z), axis=-1)

    z = samples.raw.values if samples.raw.is_logits else samples.predictions.exact_logits()
    odds = tiles.map_plainly(top_odds, tiles.Source(z, samples.raw.head), samples.mask)
    return Predictions(odds.ravel(), None, True, True, samples.raw.eps)


def sort_key(event: Predictions) -> jax.Array:
    """Finite scores in the order of the event's chance, as exact as those that were given."""
    if not event.is_logits and event.log_odds is None:
        return event.probabilities()
    return jnp.clip(event.exact_logits(), -_FARTHEST, _FARTHEST)


def log_odds_of(event: Predictions) -> tuple[jax.Array, jax.Array]:
    """The event's log-odds, and the rows where its chance is exactly 0 or 1, which hold ±1."""
    s = event.exact_logits()
    is_certain = jnp.abs(s) >= MASK_DEPTH
    return jnp.where(is_certain, jnp.where(s > 0, 1, -1), s), is_certain
