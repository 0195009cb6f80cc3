"""The CORP decomposition."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import entr

from jaxcal._src.base.numerics import ratio
from jaxcal._src.calibrators.isotonic import scores_of
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.forecasts import event_of, forecasts_of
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
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    loss: Callable[..., jax.Array] = brier_score,
) -> CorpDecomposition:
    """Splits a loss by an in-sample isotonic fit (Dimitriadis, Gneiting and Jordan, 2021).

    It judges class 1 for binary predictions, and the top label for `(..., k)` ones. `loss` is
    `jaxcal.brier_score` or `jaxcal.log_loss`.

    Example:
        >>> parts = jaxcal.corp_decomposition([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9])
        >>> print(*(f"{part:.3f}" for part in parts))
        0.060 0.125 0.250
    """
    if loss not in (brier_score, log_loss):
        raise ValueError(f"loss must be jaxcal.brier_score or jaxcal.log_loss, got {loss!r}.")
    inputs = read_inputs(y_true, y_pred, logits, sample_weight)
    parts, report = calls.execute(_decompose, inputs, logarithmic=loss is log_loss)
    calls.announce(report, inputs, uses_eps=loss is log_loss)
    return parts


def _decompose(samples: Samples, *, logarithmic: bool) -> CorpDecomposition:
    y, p, w = forecasts_of(samples)
    w = ratio(w, samples.total)
    binary = event_of(samples)
    ranked = rank(*scores_of(binary, binary.is_logits), y, w)
    fitted, rate = solve_isotonic(ranked), jnp.sum(w * y)
    if logarithmic:
        s = scores_of(binary, on_logits=True)[0]
        total = jnp.sum(w * (y * jax.nn.softplus(-s) + (1 - y) * jax.nn.softplus(s)))
        # Within a block the outcomes average to the fit, so the loss there is its entropy.
        after = jnp.sum(ranked.weights * (entr(fitted) + entr(1 - fitted)))
        uncertainty = entr(jnp.minimum(rate, 1)) + entr(jnp.maximum(1 - rate, 0))
    else:
        total = jnp.sum(w * (p - y) ** 2)
        after = jnp.sum(ranked.weights * (fitted - ranked.outcomes) ** 2)
        uncertainty = jnp.sum(w * (rate - y) ** 2)
    return CorpDecomposition(
        jnp.maximum(total - after, 0), jnp.maximum(uncertainty - after, 0), uncertainty
    )
