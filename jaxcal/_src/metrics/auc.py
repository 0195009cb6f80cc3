"""The area under the ROC curve."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import bisect, ratio, sums
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.forecasts import event_of, forecasts_of, sort_key
from jaxcal._src.metrics.independence import Independence
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank
from jaxcal._src.resampling import student
from jaxcal._src.resampling.confidence import Ends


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
        logits: Logits instead, in the same shapes, or any scores that rise with the chance,
            even infinite ones.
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
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=True)
    return calls.run(_auc, inputs._replace(allows_infinite=True))


def _auc(samples: Samples) -> calls.Flagged:
    return auc_by_weights(samples)(samples.weights.ravel())


def auc_by_weights(samples: Samples) -> Callable[[jax.Array], calls.Flagged]:
    """`roc_auc` as a function of the weights, with the rows sorted once."""
    order = order_of(sort_key(event_of(samples)), samples.weights.ravel())
    y = order.arrange(forecasts_of(samples).y)

    def auc(weights: jax.Array) -> calls.Flagged:
        found, one_class = area(y, order.arrange(weights), order)
        return calls.Flagged(found, {Fault.ONE_CLASS: one_class})

    return auc


def order_of(scores: jax.Array, weights: jax.Array) -> Order:
    """Sorts rows by a `sort_key`."""
    place = lax.iota(jnp.int32, weights.size)
    ranked = rank(scores, None, place, weights)
    first = lax.cummax(jnp.where(jnp.roll(ranked.is_last, 1), place, 0))
    last = jnp.zeros_like(place).at[first].max(place, mode="promise_in_bounds")
    return Order(ranked.outcomes, first, _take(last, first))


def area(y: jax.Array, w: jax.Array, order: Order) -> tuple[jax.Array, jax.Array]:
    """The AUC of outcomes and weights in `order`, and whether there is only one outcome."""
    below, others = _fraction_below(w * (1 - y), order)
    wins, events = sums(w * y * below, w * y)
    return jnp.minimum(ratio(wins, events), 1), (events == 0) | (others == 0)


def influence(value: jax.Array, y: jax.Array, w: jax.Array, order: Order) -> jax.Array:
    """The AUC's derivative by each weight, in `order`: the terms of DeLong's variance."""
    below, total = jax.vmap(lambda x: _fraction_below(w * x, order))(jnp.stack([1 - y, y]))
    return ratio(y * (below[0] - value), total[1]) + ratio(
        (1 - y) * (1 - below[1] - value), total[0]
    )


def interval(
    value: jax.Array, variance: jax.Array, y: jax.Array, parts: Independence, confidence: jax.Array
) -> Ends:
    """Newcombe's score interval (2006), made wider where the measured `variance` is larger.

    It holds every AUC within reach of `value` by that AUC's own variance, so it does not shrink
    to a point when a few rows happen to be ranked perfectly.
    """
    w, squares = parts.weights, parts.squared_weights
    totals = sums(w * y, w * (1 - y), squares * y, squares * (1 - y))
    events, others = totals[:2] * ratio(totals[:2], totals[2:])

    def expected(a: jax.Array) -> jax.Array:
        shared = ((events + others) / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))
        return a * (1 - a) * (1 + shared) / events / others

    z = student.normal_reach(jnp.asarray(confidence, w.dtype))
    reach = jnp.where(parts.are_counts, z, student.widened(z, parts.size))
    factor = jnp.maximum(z**2, ratio(reach**2 * variance, expected(value)))
    room = jnp.stack([-value, 1 - value])

    def excess(fraction: jax.Array) -> jax.Array:
        return (fraction * room) ** 2 - factor * expected(value + fraction * room)

    low, high = value + room * bisect(excess, 22, room)
    return low, high


def _fraction_below(mass: jax.Array, order: Order) -> tuple[jax.Array, jax.Array]:
    """How much of `mass` has a lower score than each row, with ties as a half; and its total."""
    upto = jnp.cumsum(mass)
    return ratio(_take(upto - mass, order.first) + _take(upto, order.last), 2 * upto[-1]), upto[-1]


def _take(values: jax.Array, index: jax.Array) -> jax.Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
