"""The area under the ROC curve."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio, sums
from jaxcal._src.calibrators.fine_scores import scores_of
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.forecasts import event_of, forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank


class Order(NamedTuple):
    """Rows in rising order of score, with those of weight zero last.

    Attributes:
        rows: The row in each place.
        first: For each place, the first with the same score.
        last: And the last.
    """

    rows: jax.Array
    first: jax.Array
    last: jax.Array

    def arrange(self, values: jax.Array) -> jax.Array:
        return _take(values, self.rows)


def roc_auc(
    y_true: Data, y_pred: Scores = None, *, logits: Scores = None, sample_weight: Weights = None
) -> jax.Array:
    """The chance that a random event has a higher score than a random non-event.

    A tie counts as a half. It judges class 1 of two classes, in one column or two. With more, it
    says how well the top label's confidence tells right answers from wrong ones.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or any scores that rise with the chance.
        sample_weight: Weights or a boolean mask.

    Returns:
        A scalar from 0 to 1, where ½ is chance. Under `jit` it is NaN if there is only one outcome.

    Raises:
        InputError: If there is only one outcome.

    References:
        Hanley and McNeil, "The meaning and use of the area under a receiver operating
        characteristic (ROC) curve", Radiology 143(1), 1982.

    Example:
        >>> print(jaxcal.roc_auc([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]))
        0.75
    """
    return calls.run(_auc, read_inputs(y_true, y_pred, logits, sample_weight, tiled=True))


def _auc(samples: Samples) -> calls.Flagged:
    return auc_by_weights(samples)(samples.weights.ravel())


def auc_by_weights(samples: Samples) -> Callable[[jax.Array], calls.Flagged]:
    """`roc_auc` as a function of the weights, with the rows sorted once."""
    y, event = risk_of(samples)
    order = order_of(event, samples.weights.ravel())
    y = order.arrange(y)

    def auc(weights: jax.Array) -> calls.Flagged:
        found, one_class = area(y, order.arrange(weights), order)
        return calls.Flagged(found, {Fault.ONE_CLASS: one_class})

    return auc


def risk_of(samples: Samples) -> tuple[jax.Array, Predictions]:
    """Vectors of outcomes and their binary predictions: class 1 of two, or else the top label."""
    if samples.raw.classes > 2:
        return forecasts_of(samples).y, event_of(samples)
    return samples.outcomes().ravel(), samples.predictions.positive_class().map_rows(jnp.ravel)


def order_of(event: Predictions, weights: jax.Array) -> Order:
    """Sorts by the scores as given, so that those that round to one probability stay apart."""
    place = lax.iota(jnp.int32, weights.size)
    ranked = rank(*scores_of(event, event.is_logits), place, weights)
    first = lax.cummax(jnp.where(jnp.roll(ranked.is_last, 1), place, 0))
    last = jnp.zeros_like(place).at[first].max(place, mode="promise_in_bounds")
    return Order(ranked.outcomes, first, _take(last, first))


def area(y: jax.Array, w: jax.Array, order: Order) -> tuple[jax.Array, jax.Array]:
    """The AUC of outcomes and weights in `order`, and whether there is only one outcome."""
    others = w * (1 - y)
    upto = jnp.cumsum(others)
    below = ratio(_take(upto - others, order.first) + _take(upto, order.last), 2 * upto[-1])
    wins, events = sums(w * y * below, w * y)
    return jnp.minimum(ratio(wins, events), 1), (events == 0) | (upto[-1] == 0)


def _take(values: jax.Array, index: jax.Array) -> jax.Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
