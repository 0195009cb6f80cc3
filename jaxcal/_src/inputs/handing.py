"""Hands checked predictions on to a fit, a metric or a calibrator."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.wrappers import KnownWeights, Projected, WeightKind

T = TypeVar("T")


def call_with(
    function: Callable[..., T],
    labels: jax.Array | None,
    predictions: Predictions,
    *,
    weight_kind: WeightKind = WeightKind.COUNTS,
    **kwargs: Any,
) -> T:
    """Calls a fit, a metric or, with no labels, a calibrator. Binary scores become one axis.

    jaxcal's own functions get the predictions as they are, and `sample_weight` with its kind. A
    user's gets bare arrays, with as many columns as were given, or `Projected`.
    """
    if predictions.is_binary and (axes := predictions.values.ndim) != 1:
        labels, predictions, kwargs = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[axes:]), (labels, predictions, kwargs)
        )
    if labels is not None and predictions.columns == 1 and labels.ndim == 2:
        labels = labels[:, 1]
    if is_own(function):
        scores: Any = dataclasses.replace(predictions, axis=None)
        if kwargs.get("sample_weight") is not None:
            kwargs["sample_weight"] = KnownWeights(kwargs["sample_weight"], weight_kind)
    else:
        scores = bare(predictions)
    first = () if labels is None else (labels,)
    if predictions.is_logits:
        return function(*first, logits=scores, **kwargs)
    return function(*first, scores, **kwargs)


def bare(predictions: Predictions) -> jax.Array | Projected:
    """Predictions as a user would pass them."""
    if predictions.head is not None:
        return Projected(predictions.values, *predictions.head)
    if not predictions.is_pair:
        return predictions.values
    if predictions.is_logits:
        return predictions.class_logits()
    return predictions.as_given(predictions.values, predictions.complement())


def is_own(function: Callable[..., Any]) -> bool:
    """Whether the code that a call runs is jaxcal's, inside any `partial` or `jit`."""
    if isinstance(function, functools.partial):
        return is_own(function.func)
    if isinstance(function, jax.stages.Wrapped):
        return hasattr(function, "__wrapped__") and is_own(function.__wrapped__)
    code = function if inspect.isroutine(function) else type(function).__call__
    return getattr(code, "__globals__", {}).get("__name__", "").startswith("jaxcal.")
