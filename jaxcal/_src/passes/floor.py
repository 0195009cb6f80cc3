"""Whether the floor under probabilities changes a loss."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.inputs.predictions import SMALLEST_EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes.summary import plain_margins

_MATERIAL = 1e-4  # This share of the loss moves the best temperature by about 0.3%.


def floor_matters(
    samples: Samples, beta: jax.Array | float = 1.0, bias: jax.Array | None = None
) -> jax.Array | bool:
    """Whether the log loss of softmax(β·z + bias) would be another under the lowest floor."""
    if samples.raw.is_logits:
        return False
    samples, beta, bias = lax.stop_gradient((samples, beta, bias))
    predictions = samples.predictions

    def loss(eps: float) -> jax.Array:
        u = beta * dataclasses.replace(predictions, eps=eps).class_logits()
        u = u if bias is None else u + jnp.broadcast_to(bias, u.shape)
        return samples.mean(plain_margins(jax.nn.log_softmax(u), samples.labels))

    def compare() -> jax.Array:
        floored, exact = loss(predictions.eps), loss(SMALLEST_EPS)
        return jnp.abs(exact - floored) > _MATERIAL * floored + 1e-6

    least = predictions.values
    least = jnp.minimum(least, predictions.complement()) if predictions.is_binary else least
    is_floored = jnp.min(least) < predictions.eps
    return lax.cond(is_floored, compare, lambda: jnp.zeros_like(samples.total, bool) & is_floored)
