"""Proper scoring rules."""

import jax
import jax.numpy as jnp

from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls, softmax


def log_loss(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    eps: float = EPS,
) -> jax.Array:
    """The mean negative log-probability of the labels, in nats.

    Example:
        >>> print(f"{jaxcal.log_loss([1, 0], logits=[20.0, 20.0]):.1f}")
        10.0
    """
    return calls.run(_log_loss, read_inputs(y_true, y_pred, logits, sample_weight, eps))


@calls.uses_eps
def _log_loss(samples: Samples) -> jax.Array:
    return softmax.total_loss(softmax.rows_of(samples, samples.share))


def brier_score(
    y_true: Data, y_pred: Data = None, *, logits: Data = None, sample_weight: Data = None
) -> jax.Array:
    """The mean of (p - y)²: for class 1 if binary, and summed over the columns of `(..., k)`.

    Example:
        >>> print(f"{jaxcal.brier_score([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.3f}")
        0.185
    """
    return calls.run(_brier_score, read_inputs(y_true, y_pred, logits, sample_weight))


def _brier_score(samples: Samples) -> jax.Array:
    p = samples.predictions.probabilities()
    if samples.raw.is_binary:
        return samples.mean((p - samples.outcomes()) ** 2)
    return samples.mean(jnp.sum((p - samples.targets()) ** 2, axis=-1))
