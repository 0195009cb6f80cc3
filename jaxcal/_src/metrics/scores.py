"""Proper scoring rules, as means and row by row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions, widen
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls, softmax, tiles
from jaxcal._src.passes.binary import BinaryRows

Loss = Callable[..., jax.Array]
"""A weighted mean over rows, called as `log_loss` is."""


def log_loss(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    eps: float = EPS,
) -> jax.Array:
    """The mean of -log p over the true labels, in nats: the cross-entropy.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected`.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything.
        eps: What a probability of 0 is read as, in a row whose true label has one.

    Returns:
        A scalar. Under `jit` it is NaN if the input is invalid.

    References:
        Good, "Rational decisions", Journal of the Royal Statistical Society B, 1952.

    Example:
        >>> print(f"{jaxcal.log_loss([1, 0], logits=[20.0, 20.0]):.1f}")
        10.0
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, tiled=True)
    return calls.run(_log_loss, inputs)


def brier_score(
    y_true: Data, y_pred: Scores = None, *, logits: Scores = None, sample_weight: Weights = None
) -> jax.Array:
    """The mean of (p - y)²: for class 1 of two, and summed over more classes.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected`.
        sample_weight: Weights or a boolean mask. A row of weight zero may hold anything.

    Returns:
        A scalar: from 0 to 1 for two classes, else from 0 to 2. Under `jit` it is NaN if the
        input is invalid.

    References:
        Brier, "Verification of forecasts expressed in terms of probability", Monthly Weather
        Review, 1950.

    Example:
        >>> print(f"{jaxcal.brier_score([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]):.3f}")
        0.185
    """
    return calls.run(_brier_score, read_inputs(y_true, y_pred, logits, sample_weight, tiled=True))


def row_losses(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    loss: Loss = log_loss,
) -> jax.Array:
    """Each sample's own loss, whose weighted mean is `loss`.

    Use it to find the worst predictions, or as one column of the input of `bootstrap_bias`.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms, or `Projected`.
        sample_weight: Weights or a boolean mask. They only say which rows count.
        loss: `log_loss`, `brier_score`, or your own mean over rows, called as they are. Yours is
            run on each row alone, under `vmap`. A metric that is no such mean is refused.

    Returns:
        One loss a sample, in the samples' shape: unweighted, and 0 where the weight is.

    References:
        Gneiting and Raftery, "Strictly proper scoring rules, prediction, and estimation", Journal
        of the American Statistical Association, 2007.

    Example:
        >>> y, p = [0, 1, 1], [0.5, 0.75, 0.1]
        >>> print(jaxcal.row_losses(y, p, sample_weight=[1, 2, 0], loss=jaxcal.brier_score))
        [0.25   0.0625 0.    ]
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=loss in ROW_LOSSES)
    return calls.run(_row_losses, inputs, loss=loss)


def row_losses_of(samples: Samples, loss: Loss) -> jax.Array:
    """`row_losses` on checked data."""
    if loss in ROW_LOSSES:
        return jnp.where(samples.mask, ROW_LOSSES[loss](samples), 0)
    rows = samples.weights.shape

    def alone(x: jax.Array) -> jax.Array:
        return x.reshape(-1, 1, *x.shape[len(rows) :])

    def one(labels: jax.Array, predictions: Predictions, weight: jax.Array) -> jax.Array:
        return calls.call_with(loss, labels, predictions, sample_weight=jnp.ones_like(weight))

    each = alone(samples.labels), samples.predictions.map_rows(alone), alone(samples.weights)
    return jnp.where(samples.mask, jax.vmap(one)(*each).reshape(rows), 0)


def is_mean_of_rows(samples: Samples, loss: Loss) -> jax.Array:
    """Row by row, a calibration error would be |y - p|, which rewards overconfidence."""
    data = samples.labels, samples.predictions
    whole = calls.call_with(
        loss, *data, sample_weight=samples.weights, weight_kind=samples.weight_kind
    )
    by_rows = samples.mean(row_losses_of(samples, loss))
    return jnp.isclose(by_rows, whole, rtol=1e-3, atol=1e-6, equal_nan=True)


def _row_losses(samples: Samples, *, loss: Loss) -> calls.Flagged:
    flags: calls.Flags = {Caution.INFINITE_LOSS: samples.floored} if loss is log_loss else {}
    if loss not in ROW_LOSSES:
        flags[Fault.NOT_A_MEAN] = ~is_mean_of_rows(samples, loss)
    return calls.Flagged(calls.PerRow(row_losses_of(samples, loss)), flags)


def _log_loss(samples: Samples) -> calls.Flagged:
    mean = samples.mean(row_losses_of(samples, log_loss))
    return calls.Flagged(mean, {Caution.INFINITE_LOSS: samples.floored})


def _brier_score(samples: Samples) -> jax.Array:
    return samples.mean(row_losses_of(samples, brier_score))


def _log_losses(samples: Samples) -> jax.Array:
    if samples.raw.is_binary:
        return BinaryRows.of(samples).losses()
    return softmax.losses_of(softmax.read(samples, samples.weights)[1])


def _squared_errors(samples: Samples) -> jax.Array:
    if (found := samples.summary) is None:
        p = samples.predictions.probabilities()
        if samples.raw.is_binary:
            return (p - samples.outcomes()) ** 2
        return jnp.sum((p - samples.targets()) ** 2, axis=-1)
    if samples.is_soft:

        def of_tile(z: jax.Array, y: jax.Array, mask: jax.Array) -> jax.Array:
            p = jax.nn.softmax(jnp.where(mask[..., None], widen(z), 0))
            return jnp.sum((p - y) ** 2, axis=-1)

        return tiles.map_plainly(
            of_tile, tiles.Source.of(samples.raw), samples.labels, samples.mask
        )
    # Σp² - 2p + 1 at the label, arranged so that nothing cancels where the model is sure.
    total = 1 + found.excess
    return (found.squares + found.excess**2 - 2 * jnp.expm1(-found.margin) * total) / total**2


ROW_LOSSES: dict[Loss, Callable[[Samples], jax.Array]] = {
    log_loss: _log_losses,
    brier_score: _squared_errors,
}
"""The losses whose rows come from one pass over checked data."""
