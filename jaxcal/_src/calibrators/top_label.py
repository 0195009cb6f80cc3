"""The top label, which makes a multiclass prediction binary."""

import jax
import jax.numpy as jnp

from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls, reductions
from jaxcal._src.passes.summary import pick


def top_label(
    y_true: Data, y_pred: Scores = None, *, logits: Scores = None, sample_weight: Weights = None
) -> tuple[jax.Array, jax.Array]:
    """Whether each row's most likely class was right, and its probability.

    The first class wins a tie. A soft label counts as its own most likely class.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected`.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything, and is
            not correct. Pass the weights on with the result, flattened as it is.

    Returns:
        `(correct, confidence)`: float vectors with one entry a sample, ready to be the labels and
        probabilities of any binary calibrator or metric.

    References:
        Guo et al., "On calibration of modern neural networks", ICML 2017.

    Example:
        >>> correct, confidence = jaxcal.top_label([0, 2], [[0.5, 0.25, 0.25], [0.0, 0.75, 0.25]])
        >>> print(correct, confidence)
        [1. 0.] [0.5  0.75]
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=True)
    return calls.run(_hard_top_label, inputs)


def _hard_top_label(samples: Samples) -> calls.PerRow:
    if samples.is_soft:
        samples = samples._replace(labels=samples.indices())
    return calls.PerRow(top_label_of(samples), is_flat=True)


def top_label_of(samples: Samples) -> tuple[jax.Array, jax.Array]:
    """`top_label` on checked data, where a soft label is right by its share of the top class."""
    if samples.raw.is_binary:
        predictions = samples.predictions
        p = predictions.probabilities()
        guess = predictions.values > (0 if predictions.is_logits else 0.5)
        confidence = jnp.where(guess, p, 1 - p)
    elif (found := samples.summary) is not None:
        guess, confidence = found.guess, jnp.exp(found.peak) / (1 + found.excess)
    else:
        values = samples.raw.values
        guess = jnp.where(samples.mask, reductions.argmax_last(values), 0)
        confidence = pick(values, guess).astype(samples.raw.dtype)
        confidence = jnp.where(samples.mask, confidence, 1 / samples.raw.classes)
        confidence = jnp.where(confidence > 1, 1, confidence)
    correct = pick(samples.labels, guess) if samples.is_soft else samples.labels == guess
    return jnp.where(samples.mask, correct, 0).astype(confidence.dtype).ravel(), confidence.ravel()
