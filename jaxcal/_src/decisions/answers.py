"""A model's answers: how sure it is of each, and which are wrong."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.samples import RowSummary, Samples
from jaxcal._src.passes import reductions
from jaxcal._src.passes.ranking import rank
from jaxcal._src.passes.summary import pick

LARGEST = 1e30  # The log-odds of a certainty.


class Answers(NamedTuple):
    """Each row's answer.

    Attributes:
        label: The most likely class, of which the first wins a tie; 1 if the rows are graded.
        confidence: Its probability.
        log_odds: Those of the confidence. They are finite, and order what rounds to 1.
    """

    label: jax.Array
    confidence: jax.Array
    log_odds: jax.Array


class RankedAnswers(NamedTuple):
    """Vectors from the surest row to the least sure, with those of weight zero last.

    Attributes:
        rows: The flat index of the row in each place.
        log_odds: Falling, and -inf where the weight is zero.
        weights: Each row's.
        errors: The part of that weight that is wrong.
        last: The last place of positive weight that is at least as sure as this one.
    """

    rows: jax.Array
    log_odds: jax.Array
    weights: jax.Array
    errors: jax.Array
    last: jax.Array


def answers_of(predictions: Predictions, summary: RowSummary | None, graded: bool) -> Answers:
    """The answers in `predictions`, which need their `summary` if they are `(..., k)` logits."""
    if predictions.is_binary:
        p, q, odds = (
            predictions.probabilities(),
            predictions.complement(),
            predictions.exact_logits(),
        )
        is_one = (odds > 0) | graded
        label, confidence = is_one.astype(jnp.int32), jnp.where(is_one, p, q)
        odds = jnp.where(is_one, odds, -odds)
    elif summary is not None:
        label, confidence, odds = summary.guess, 1 / (1 + summary.excess), -jnp.log(summary.excess)
    else:
        label = reductions.argmax_last(predictions.values)
        confidence = jnp.minimum(pick(predictions.values, label).astype(predictions.dtype), 1)
        odds = jnp.log(confidence / (1 - confidence))
    return lax.stop_gradient(Answers(label, confidence, jnp.clip(odds, -LARGEST, LARGEST)))


def ranked_answers(samples: Samples, graded: bool) -> tuple[Answers, RankedAnswers]:
    """The answers of checked data, and the same in order of confidence."""
    predictions = samples.raw
    if predictions.classes == 2:
        predictions = samples.predictions.positive_class()
    answers = answers_of(predictions, samples.summary, graded)
    if predictions.is_binary:
        wrong = jnp.where(answers.label == 1, 1 - samples.outcomes(), samples.outcomes())
    elif samples.is_soft:
        wrong = 1 - pick(samples.labels, jnp.where(samples.weights > 0, answers.label, 0))
    else:
        wrong = (samples.labels != answers.label).astype(predictions.dtype)
    weights = samples.weights.ravel()
    place = lax.iota(jnp.int32, weights.size)
    ranked = rank(-answers.log_odds.ravel(), None, place, weights)
    rows, counted = ranked.outcomes, jnp.sum(weights > 0, dtype=jnp.int32)
    last = lax.cummin(jnp.where(ranked.is_last, place, counted), reverse=True)
    errors = ranked.weights * take(wrong.ravel(), rows)
    last = jnp.clip(last, 0, jnp.maximum(counted - 1, 0))
    return answers, RankedAnswers(rows, -ranked.scores, ranked.weights, errors, last)


def take(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values[index]`, for an index that is known to be in range."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
