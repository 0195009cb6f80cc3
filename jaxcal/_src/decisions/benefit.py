"""Decision curves: whether acting on a binary model does more good than harm."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.status import Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import sum_by_bin


class NetBenefit(NamedTuple):
    """A decision curve. Every field but the status has the shape of `thresholds`.

    Attributes:
        thresholds: The probabilities at or above which a row is treated.
        model: The net benefit of treating by the model, in true positives a row.
        treat_all: That of treating everyone. Treating no one has 0.
        sensitivity: The fraction of events that are treated, or NaN if there are none.
        specificity: The fraction of the other rows that are not, or NaN if there are none.
        status: `OK`, or `INVALID_INPUT`.
    """

    thresholds: jax.Array
    model: jax.Array
    treat_all: jax.Array
    sensitivity: jax.Array
    specificity: jax.Array
    status: jax.Array


def net_benefit(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    thresholds: Data = None,
) -> NetBenefit:
    """The gain from treating the rows whose probability reaches a threshold, at each threshold.

    At t it is TP/n - (FP/n)·t/(1 - t): to choose t is to say that a needless treatment costs
    t/(1 - t) of what a needed one gains. A model helps where it beats both `treat_all` and 0.

    Args:
        y_true: Labels, 0 or 1.
        y_pred: Probabilities of class 1, in one column or two.
        logits: Log-odds instead.
        sample_weight: Weights or a boolean mask.
        thresholds: One probability or several, in any order, from 0 and below 1. By default
            0, 0.01, ..., 0.99.

    Returns:
        A `NetBenefit`, with `thresholds`, `model`, `treat_all`, `sensitivity`, `specificity` and
        `status`.

    References:
        Vickers and Elkin, "Decision curve analysis", Medical Decision Making 26(6), 2006.

    Example:
        >>> curve = jaxcal.net_benefit([0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9], thresholds=0.2)
        >>> print(f"{curve.model:.4f} {curve.treat_all:.4f}")
        0.4375 0.3750
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight)
    require_binary(inputs.predictions, "net_benefit")
    given = np.arange(100) / 100 if thresholds is None else thresholds
    levels = arguments.narrowed(arguments.as_array(given, "thresholds"))
    if not levels.size or not (arguments.is_traced(levels) or _in_range(np.asarray(levels))):
        complaint = f"must be one or more probabilities from 0 and below 1, got {levels!s:.80}."
        raise arguments.bad_option("thresholds", complaint)
    return calls.run(_net_benefit, inputs, levels)


def _in_range(thresholds: np.ndarray | jax.Array) -> np.bool_ | jax.Array:
    return ((thresholds >= 0) & (thresholds < 1)).all()


def _net_benefit(samples: Samples, thresholds: jax.Array) -> calls.Flagged:
    p = samples.predictions.positive_class().probabilities().ravel()
    y, weights, t = samples.outcomes().ravel(), samples.weights.ravel(), thresholds.astype(p.dtype)
    rising = jnp.sort(t.ravel())
    reached = jnp.searchsorted(rising, p, side="right", method="scan_unrolled")
    by_bin = [sum_by_bin(weights * outcome, reached, t.size + 1) for outcome in (y, 1 - y)]
    upward = jax.lax.cumsum(jnp.stack(by_bin), axis=1, reverse=True) / samples.total
    events, others = upward[:, 0]
    true, false = upward[:, jnp.searchsorted(rising, t, side="right", method="scan_unrolled")]
    odds = t / (1 - t)
    curve = NetBenefit(
        thresholds=t,
        model=true - false * odds,
        treat_all=events - others * odds,
        sensitivity=_fraction(true, events),
        specificity=1 - _fraction(false, others),
        status=jnp.int32(Status.OK),
    )
    return calls.Flagged(curve, {Fault.OPTION: ~_in_range(t)})


def _fraction(part: jax.Array, whole: jax.Array) -> jax.Array:
    """NaN where `whole` is 0, with a gradient that spoils no other field's."""
    return jnp.where(whole > 0, part / jnp.where(whole > 0, whole, 1), jnp.nan)
