"""Reads `y_pred` or `logits`, wrapped or bare, and hands them on to a user's function."""

import contextvars
import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import EPS, SMALLEST_EPS, Head, Predictions, check_eps
from jaxcal._src.inputs.wrappers import Binary, Multiclass, Projected, Scores, WeightKind

T = TypeVar("T")

# The predictions whose bare values `call_with` has passed to the function now being traced.
_lent: contextvars.ContextVar[Predictions | None] = contextvars.ContextVar("lent", default=None)
# Likewise its weights, and their kind.
_lent_weights: contextvars.ContextVar[tuple[object, WeightKind]] = contextvars.ContextVar("weights")


def one_of(y_pred: Scores, logits: Scores) -> tuple[str, Scores]:
    """The name and the value of the argument that is given."""
    if (y_pred is None) == (logits is None):
        raise TypeError("Pass exactly one of y_pred (probabilities) and the keyword logits.")
    return ("y_pred", y_pred) if logits is None else ("logits", logits)


def read_predictions(
    y_pred: Scores, logits: Scores, eps: float = EPS, *, tiled: bool = False
) -> Predictions:
    """Converts whichever of `y_pred` and `logits` is given, with any classes on the last axis.

    `Projected` is refused unless the caller is `tiled`: it never holds the logits whole.
    """
    name, given = one_of(y_pred, logits)
    eps, is_logits, lent = check_eps(eps), logits is not None, _lent.get()
    if lent is not None and given is lent.values and is_logits == lent.is_logits:
        return dataclasses.replace(lent, eps=eps)
    if isinstance(given, Predictions):
        return dataclasses.replace(given, eps=eps)
    if isinstance(given, Projected):
        return _read_projected(given, name, eps, tiled)
    values = arguments.as_array(given.x if isinstance(given, Binary | Multiclass) else given, name)
    is_binary, axis = values.ndim < 2 or values.shape[-1] == 1, None
    if isinstance(given, Binary):
        is_binary, axis = True, -1
    elif isinstance(given, Multiclass):
        is_binary, axis = False, given.axis
        if not -values.ndim <= axis < values.ndim or values.shape[axis] in (0, 1):
            raise InputError(
                f"Multiclass needs two classes or more on axis {axis}, but {name} has shape "
                f"{values.shape}.",
                argument=name,
                fault=Fault.SHAPE,
            )
        values = classes_last(values, axis)
    residual = log_odds = None
    if arguments.loses_precision(values):
        exact = np.asarray(values, np.float64)
        values, residual = _split_float64(exact, is_logits, is_binary)
        if residual is not None and not is_logits:
            log_odds = _odds_beyond_float32(exact, is_binary)
    return Predictions(values, residual, is_logits, is_binary, eps, axis, log_odds)


def classes_last(array: Any, axis: int) -> Any:
    """Moves an axis to the end."""
    order = list(range(array.ndim))
    order.append(order.pop(axis))
    return array if order == sorted(order) else array.transpose(order)


def call_with(
    function: Callable[..., T],
    labels: jax.Array | None,
    predictions: Predictions,
    *,
    weight_kind: WeightKind = WeightKind.COUNTS,
    **kwargs: Any,
) -> T:
    """Calls a fit, a metric or, with no labels, a calibrator, whoever wrote it.

    The function gets bare arrays, or `Projected`. Binary scores and what goes with them become
    vectors. When it passes those scores on to jaxcal, they regain what float32 took from them,
    and `sample_weight` regains its `weight_kind`.
    """
    if predictions.is_binary and predictions.values.ndim != 1:
        labels, predictions, kwargs = jax.tree.map(
            lambda x: x.ravel(), (labels, predictions, kwargs)
        )
    predictions = dataclasses.replace(predictions, axis=None)
    head = predictions.head
    scores = predictions.values if head is None else Projected(predictions.values, *head)
    first = () if labels is None else (labels,)
    token = _lent.set(predictions)
    weights_token = _lent_weights.set((kwargs.get("sample_weight"), weight_kind))
    try:
        if predictions.is_logits:
            return function(*first, logits=scores, **kwargs)
        return function(*first, scores, **kwargs)
    finally:
        _lent.reset(token)
        _lent_weights.reset(weights_token)


def lent_kind(weights: object) -> WeightKind:
    """The kind of bare weights: counts, unless `call_with` handed them out as another."""
    lent, kind = _lent_weights.get((None, WeightKind.COUNTS))
    return kind if weights is lent else WeightKind.COUNTS


def _read_projected(given: Projected, name: str, eps: float, tiled: bool) -> Predictions:
    if name != "logits":
        raise InputError("Pass Projected as logits=.", argument=name, fault=Fault.UNSUPPORTED)
    if not tiled:
        raise InputError(
            "This call needs the logits whole, so cannot take Projected. Pass "
            "logits=hidden @ unembedding, for fewer rows if they do not fit.",
            argument=name,
            fault=Fault.UNSUPPORTED,
        )
    hidden, unembedding = (
        arguments.narrowed(arguments.as_array(getattr(given, field), field))
        for field in ("hidden", "unembedding")
    )
    bias = None if given.bias is None else arguments.as_array(given.bias, "bias")
    if (
        unembedding.ndim != 2
        or hidden.shape[-1:] != unembedding.shape[:1]
        or unembedding.shape[1] < 2
        or (bias is not None and bias.shape != unembedding.shape[1:])
    ):
        raise InputError(
            "Projected takes hidden (..., d), unembedding (d, k) and bias (k,), with k ≥ 2. Got "
            f"{hidden.shape}, {unembedding.shape} and {None if bias is None else bias.shape}.",
            argument=name,
            fault=Fault.SHAPE,
        )
    cap = None if given.soft_cap is None else arguments.number(given.soft_cap, "soft_cap")
    return Predictions(hidden, None, True, False, eps, -1, head=Head(unembedding, bias, cap))


def _split_float64(values: Any, is_logits: bool, is_binary: bool) -> tuple[Any, Any]:
    """Rounds to float32 without losing what matters: gaps between logits, and 1 - p."""
    with np.errstate(over="ignore", invalid="ignore"):
        if is_logits and not is_binary:
            top = values.max(axis=-1, keepdims=True, initial=-math.inf)
            return (values - np.where(np.isfinite(top), top, 0)).astype(np.float32), None
        rounded = values.astype(np.float32)
        if not is_binary and values.shape[-1] != 2:
            return rounded, None
        exact, near = (values, rounded) if is_binary else (values[..., 1], rounded[..., 1])
        if not is_logits:
            exact, near = exact.clip(0, 1), near.clip(0, 1)
        return rounded, np.where(np.isfinite(near), exact - near, 0).astype(np.float32)


def _odds_beyond_float32(p: np.ndarray, is_binary: bool) -> Any:
    """Class 1's log-odds, if float32 would make a probability 0 that is not."""
    if not ((p > 0) & (p < SMALLEST_EPS)).any():
        return None
    one, zero = (p, 1 - p) if is_binary else (p[..., 1], p[..., 0])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.log(one.clip(0, 1)) - np.log(zero.clip(0, 1)), np.float32)
