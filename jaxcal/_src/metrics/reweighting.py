"""A metric as a function of the weights alone, with what does not depend on them done once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.handing import is_own
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import WeightKind
from jaxcal._src.metrics import auc, binned, scores, smooth
from jaxcal._src.metrics.callables import Metric
from jaxcal._src.passes import calls

Kernel = Callable[[jax.Array], Any]

_DATA = ("y_true", "y_pred", "logits", "sample_weight")
_JUST_OVER_ONE = 1 + 2**-22


class Reweighted(NamedTuple):
    """A metric of fixed rows.

    Attributes:
        function: Gives its result and diagnostics for flat weights that are 0 where the rows' are.
        elements: The size of the largest array that it makes.
    """

    function: Callable[[jax.Array], tuple[Any, calls.Diagnostics]]
    elements: int


def reweighted(metric: Metric, samples: Samples) -> Reweighted:
    """`metric` on these rows."""
    rows, given = samples.weights.size, samples.weights
    shortcut = _SHORTCUTS.get(metric.function)
    if shortcut and (kernel := shortcut(samples, **options_of(metric))):
        return Reweighted(lambda weights: calls.conclude(kernel(weights), samples), rows)
    # A draw holds as many rows as the data did, whatever (Σw)² / Σw² now says.
    settled = {WeightKind.SAMPLING: WeightKind.SCALED, WeightKind.BARE: WeightKind.DRAWN}
    kind = settled.get(samples.weight_kind, samples.weight_kind)
    harmless = samples._replace(raw=samples.predictions, weight_kind=kind)
    is_mask = jnp.max(given) <= 1

    def call(weights: jax.Array) -> tuple[Any, calls.Diagnostics]:
        if not is_own(metric.function):
            # A test or a summary inside the user's function would refuse bare whole numbers.
            weights = jnp.where(is_mask & (weights > 1), weights * _JUST_OVER_ONE, weights)
        return metric(harmless._replace(weights=weights.reshape(given.shape)))

    return Reweighted(call, rows * (1 if samples.raw.is_binary else samples.raw.classes))


def options_of(metric: Metric) -> dict[str, Any]:
    """The metric's options, with its defaults for those that are not given."""
    bound = inspect.signature(metric.function).bind(None, **dict(metric.options))
    bound.apply_defaults()
    return {name: x for name, x in bound.arguments.items() if name not in _DATA}


def _mean_loss(loss: scores.Loss, samples: Samples, eps: float = EPS) -> Kernel | None:
    if eps != EPS:
        return None
    losses = scores.row_losses_of(samples, loss).ravel()
    flags = {Caution.INFINITE_LOSS: samples.floored} if loss is scores.log_loss else {}
    return lambda weights: calls.Flagged(jnp.sum(weights * losses) / jnp.sum(weights), flags)


_SHORTCUTS: dict[Callable[..., Any], Callable[..., Kernel | None]] = {
    scores.log_loss: functools.partial(_mean_loss, scores.log_loss),
    scores.brier_score: functools.partial(_mean_loss, scores.brier_score),
    binned.calibration_error: binned.error_by_weights,
    binned.reliability_curve: binned.curve_by_weights,
    smooth.smooth_calibration_error: smooth.error_by_weights,
    auc.roc_auc: auc.auc_by_weights,
}
