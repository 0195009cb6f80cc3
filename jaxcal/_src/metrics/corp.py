"""The CORP decomposition."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.arguments import Data, bad_option
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.forecasts import event_of, forecasts_of, log_odds_of, sort_key
from jaxcal._src.metrics.scores import brier_score, log_loss
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank
from jaxcal._src.solvers.isotonic import solve_isotonic


class CorpDecomposition(NamedTuple):
    """The mean loss is `miscalibration - discrimination + uncertainty`.

    Attributes:
        miscalibration: What an isotonic fit removes from the loss.
        discrimination: How far the loss after that fit is below `uncertainty`.
        uncertainty: The loss of always predicting the base rate.
    """

    miscalibration: jax.Array
    discrimination: jax.Array
    uncertainty: jax.Array


def corp_decomposition(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    loss: Callable[..., jax.Array] = brier_score,
) -> CorpDecomposition:
    """Splits a loss into miscalibration, discrimination and uncertainty by an isotonic fit.

    With S the mean loss, p̂ the isotonic fit to these same rows and ȳ the base rate, the parts are
    S(p) - S(p̂), S(ȳ) - S(p̂) and S(ȳ). It judges class 1 of two classes, and the top label of
    more. The fit is in-sample, so miscalibration is above 0 even for a calibrated model.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Weights or a boolean mask.
        loss: `jaxcal.brier_score` or `jaxcal.log_loss`.

    Returns:
        A `CorpDecomposition` of three scalars, none negative.

    References:
        Dimitriadis, Gneiting and Jordan, "Stable reliability diagrams for probabilistic
        classifiers", PNAS 118(8), 2021.

    Example:
        >>> parts = jaxcal.corp_decomposition([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(*(f"{part:.3f}" for part in parts))
        0.060 0.125 0.250
    """
    if loss not in (brier_score, log_loss):
        raise bad_option("loss", f"must be jaxcal.brier_score or jaxcal.log_loss, got {loss!r}.")
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=True)
    return calls.run(_decompose, inputs, logarithmic=loss is log_loss)


def _decompose(samples: Samples, *, logarithmic: bool) -> calls.Flagged:
    y, p, w = forecasts_of(samples)
    w = ratio(w, samples.total)
    event, flags = event_of(samples), {}
    ranked = rank(sort_key(event), None, y, w)
    fitted, rate = solve_isotonic(ranked), jnp.sum(w * y)
    if logarithmic:
        s, is_certain = log_odds_of(event)
        flags[Caution.INFINITE_LOSS] = jnp.any(is_certain & (w > 0) & (y != (s > 0)))
        s = jnp.where(is_certain, -math.log(event.eps) * s, s)
        total = jnp.sum(w * (y * jax.nn.softplus(-s) + (1 - y) * jax.nn.softplus(s)))
        # Within a block the outcomes average to the fit, so the loss there is its entropy.
        after = jnp.sum(ranked.weights * _entropy(fitted))
        uncertainty = _entropy(rate)
    else:
        total = jnp.sum(w * (p - y) ** 2)
        after = jnp.sum(ranked.weights * (fitted - ranked.outcomes) ** 2)
        uncertainty = jnp.sum(w * (rate - y) ** 2)
    parts = CorpDecomposition(
        jnp.maximum(total - after, 0), jnp.maximum(uncertainty - after, 0), uncertainty
    )
    return calls.Flagged(parts, flags)


def _entropy(rate: jax.Array) -> jax.Array:
    """A coin's entropy. No weight moves a rate of 0 or 1, so its infinite slope is dropped."""
    mixed = (rate > 0) & (rate < 1)
    rate = jnp.where(mixed, rate, 0.5)
    return jnp.where(mixed, -rate * jnp.log(rate) - (1 - rate) * jnp.log1p(-rate), 0)
