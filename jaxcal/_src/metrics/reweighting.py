"""A metric as a function of the weights alone, with what does not depend on them done once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.status import Caution
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import WeightKind
from jaxcal._src.metrics import auc, binned, scores, smooth
from jaxcal._src.metrics.callables import Heard, Metric
from jaxcal._src.passes import calls
from jaxcal._src.passes.floor import floor_matters

Kernel = Callable[[jax.Array], Any]

_DATA = ("y_true", "y_pred", "logits", "sample_weight")


def reweighted(metric: Metric, samples: Samples) -> tuple[Callable[[jax.Array], Heard], int]:
    """A function of flat weights that are 0 where `samples.weights` are, and its working size."""
    rows = samples.weights.size
    shortcut = _SHORTCUTS.get(metric.function)
    if shortcut and (kernel := shortcut(samples, **_options(metric))):
        return lambda weights: Heard(*calls.conclude(kernel(weights), samples)), rows
    # A draw holds as many rows as the data did, whatever (Σw)² / Σw² now says.
    kind = WeightKind.SCALED if samples.is_sampling else WeightKind.COUNTS
    harmless = samples._replace(raw=samples.predictions, weight_kind=kind)

    def call(weights: jax.Array) -> Heard:
        return metric(harmless._replace(weights=weights.reshape(samples.weights.shape)))

    return call, rows * (1 if samples.raw.is_binary else samples.raw.classes)


def _options(metric: Metric) -> dict[str, Any]:
    """The metric's options, with its defaults for those that are not given."""
    bound = inspect.signature(metric.function).bind(None, **dict(metric.options))
    bound.apply_defaults()
    return {name: x for name, x in bound.arguments.items() if name not in _DATA}


def _mean_loss(loss: scores.Loss, samples: Samples, eps: float = EPS) -> Kernel | None:
    if eps != EPS:
        return None
    losses = scores.row_losses_of(samples, loss).ravel()
    flags = {Caution.FLOOR: samples.floored | floor_matters(samples)}
    flags = flags if loss is scores.log_loss else {}
    return lambda weights: calls.Flagged(jnp.sum(weights * losses) / jnp.sum(weights), flags)


_SHORTCUTS: dict[Callable[..., Any], Callable[..., Kernel | None]] = {
    scores.log_loss: functools.partial(_mean_loss, scores.log_loss),
    scores.brier_score: functools.partial(_mean_loss, scores.brier_score),
    binned.calibration_error: binned.error_by_weights,
    binned.reliability_curve: binned.curve_by_weights,
    smooth.smooth_calibration_error: smooth.error_by_weights,
    auc.roc_auc: auc.auc_by_weights,
}
