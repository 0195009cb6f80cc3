"""The top label, which makes a multiclass prediction binary."""

import jax
import jax.numpy as jnp

from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import pick


def top_label(
    y_true: Data, y_pred: Data = None, *, logits: Data = None, sample_weight: Data = None
) -> tuple[jax.Array, jax.Array]:
    """Whether each row's most likely class was right, and its probability.

    The first class wins a tie. A soft label counts as its own most likely class. Rows of weight
    zero may hold anything; pass the weights on with the result, flattened as it is.

    Returns:
        `(correct, confidence)`: float vectors with one entry a sample, ready to be the labels and
        probabilities of any binary calibrator or metric.

    Example:
        >>> correct, confidence = jaxcal.top_label([0, 2], [[0.5, 0.25, 0.25], [0.0, 0.75, 0.25]])
        >>> print(correct, confidence)
        [1. 0.] [0.5  0.75]
    """
    return calls.run(_hard_top_label, read_inputs(y_true, y_pred, logits, sample_weight))


def _hard_top_label(samples: Samples) -> tuple[jax.Array, jax.Array]:
    if samples.is_soft:
        samples = samples._replace(labels=jnp.argmax(samples.labels, axis=-1))
    return top_label_of(samples)


def top_label_of(samples: Samples) -> tuple[jax.Array, jax.Array]:
    """`top_label` on checked data, where a soft label is right by its share of the top class."""
    predictions = samples.predictions
    p = predictions.probabilities()
    if predictions.is_binary:
        says_one = predictions.values > (0 if predictions.is_logits else 0.5)
        correct, confidence = samples.labels == says_one, jnp.where(says_one, p, 1 - p)
    else:
        guess, confidence = jnp.argmax(predictions.values, axis=-1), jnp.max(p, axis=-1)
        correct = pick(samples.labels, guess) if samples.is_soft else samples.labels == guess
    return correct.astype(p.dtype).ravel(), confidence.ravel()
