"""Reads `y_pred` or `logits`, wrapped or bare."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import EPS, SMALLEST_EPS, Head, Predictions, check_eps
from jaxcal._src.inputs.wrappers import Binary, Multiclass, Projected, Scores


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
    eps, is_logits = check_eps(eps), logits is not None
    if isinstance(given, Predictions):
        return dataclasses.replace(given, eps=eps, floored=None)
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
    log_odds: Any = None
    if arguments.loses_precision(values):
        exact = np.asarray(values, np.float64)
        if is_logits:
            values = _narrow_logits(exact, is_binary)
        else:
            values, log_odds = _narrow_probabilities(exact, is_binary)
    return Predictions(values, log_odds, is_logits, is_binary, eps, axis)


def classes_last(array: Any, axis: int) -> Any:
    """Moves an axis to the end."""
    order = list(range(array.ndim))
    order.append(order.pop(axis))
    return array if order == sorted(order) else array.transpose(order)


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


@np.errstate(all="ignore")
def _narrow_logits(z: np.ndarray, is_binary: bool) -> np.ndarray:
    """Rounds to float32 without losing the gaps between large logits."""
    if is_binary:
        return z.astype(np.float32)
    if z.shape[-1] == 2:  # NumPy is slow to reduce so short an axis.
        top = np.maximum(z[..., :1], z[..., 1:])
    else:
        top = z.max(axis=-1, keepdims=True, initial=-math.inf)
    top = np.where(top > np.finfo(np.float32).min, top, 0)  # A row of masks stays one.
    return np.subtract(z, top, out=np.empty(z.shape, np.float32), casting="same_kind")


@np.errstate(all="ignore")
def _narrow_probabilities(p: np.ndarray, is_binary: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Rounds to float32, and gives the logits too wherever that could lose anything."""
    if is_binary or p.shape[-1] == 2:
        one, zero = (p, 1 - p) if is_binary else (p[..., 1], p[..., 0])
        odds = np.maximum(one, 0) / np.maximum(zero, 0)
        return p.astype(np.float32), np.asarray(np.log(odds), np.float32)
    try:
        with np.errstate(under="raise"):
            return p.astype(np.float32), None
    except FloatingPointError:
        rounded = p.astype(np.float32)
    logs, is_small = np.log(rounded), rounded < SMALLEST_EPS
    logs[is_small] = np.log(np.maximum(p[is_small], 0))
    return rounded, logs
