"""softmax(log p + bias) as a product and a division, with no logarithm or exponential of a row."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import times
from jaxcal._src.inputs.predictions import Predictions

_WIDEST = 16.0  # Within this range of biases, only a result below 1e-30 can underflow.


def applies_to(predictions: Predictions) -> bool:
    """Whether they are a table of probabilities that holds all that is known of them."""
    return not (predictions.is_logits or predictions.classes == 2) and predictions.log_odds is None


def is_mild(bias: jax.Array) -> jax.Array:
    """Whether the bias is safe to apply as factors."""
    return jnp.ptp(lax.stop_gradient(bias)) <= _WIDEST


def rescaled(p: jax.Array, bias: jax.Array) -> jax.Array:
    """The shifted probabilities, for a mild bias and a `p` that is nowhere negative."""
    factors = jnp.exp(bias - lax.stop_gradient(jnp.max(bias)))
    total = times(p, factors)
    return p * jnp.broadcast_to(factors, p.shape) / jnp.broadcast_to(total[..., None], p.shape)
