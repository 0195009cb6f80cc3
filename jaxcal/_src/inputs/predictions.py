"""Predictions in their internal form, and the views of them that kernels use."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data

EPS = float(np.finfo(np.float64).eps)
MASK_DEPTH = 5e8  # How far below the others a finite logit must be to count as a mask.
_SMALLEST_EPS = float(np.finfo(np.float32).tiny)


def widen(logits: jax.Array) -> jax.Array:
    """Casts logits to the working dtype. float16's lowest value is a mask, as any dtype's is."""
    wide = logits.astype(arguments.float_type(logits))
    if logits.dtype == jnp.float16:
        return jnp.where(logits == jnp.finfo(jnp.float16).min, -jnp.inf, wide)
    return wide


class Predictions(Record):
    """Probabilities or logits, in the dtype given.

    Attributes:
        values: `(...)` if binary, else `(..., k)`.
        residual: What rounding float64 to float32 took from class 1's score, if there are two
            classes. It keeps 1 - 1e-12 apart from 1. None if nothing was rounded.
        is_logits: Whether the values are logits.
        is_binary: Whether each value is class 1's score, with class 0 implied.
        eps: The floor of a probability before its logarithm.
    """

    values: jax.Array
    residual: jax.Array | None
    is_logits: bool = static()
    is_binary: bool = static()
    eps: float = static()

    @property
    def name(self) -> str:
        return "logits" if self.is_logits else "y_pred"

    @property
    def dtype(self) -> Any:
        return arguments.float_type(self.values)

    @property
    def classes(self) -> int:
        return 2 if self.is_binary else self.values.shape[-1]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.values.shape if self.is_binary else self.values.shape[:-1]

    def keep(self, rows: jax.Array) -> "Predictions":
        """Makes all other rows uniform, so that nothing in them reaches a value or gradient."""
        values = widen(self.values) if self.is_logits else self.values.astype(self.dtype)
        uniform = 0.0 if self.is_logits else 1 / self.classes
        values = jnp.where(rows if self.is_binary else rows[..., None], values, uniform)
        residual = None if self.residual is None else jnp.where(rows, self.residual, 0)
        return dataclasses.replace(self, values=values, residual=residual)

    def positive_class(self) -> "Predictions":
        """Reads two columns as binary."""
        if self.is_binary:
            return self
        if self.is_logits:
            values = widen(self.values[..., 1]) - widen(self.values[..., 0])
        else:
            values = self.values[..., 1]
        return dataclasses.replace(self, values=values, is_binary=True)

    def probabilities(self) -> jax.Array:
        """Probabilities in [0, 1], in the shape of `values`."""
        if not self.is_logits:
            p = self.values.astype(self.dtype)
            return jnp.where(p < 0, 0, jnp.where(p > 1, 1, p))
        squash = jax.nn.sigmoid if self.is_binary else jax.nn.softmax
        return squash(widen(self.values))

    def complement(self) -> jax.Array:
        """The chance of class 0 in binary predictions, to full relative precision."""
        if self.is_logits:
            return jax.nn.sigmoid(-widen(self.values))
        rest = 1 - self.probabilities()
        return rest if self.residual is None else rest - self.residual

    def logits(self) -> jax.Array:
        """Logits in the shape of `values`: log-odds if binary."""
        if self.is_logits:
            return widen(self.values)
        log_p = jnp.log(jnp.maximum(self.values.astype(self.dtype), self.eps))
        if self.is_binary:
            return log_p - jnp.log(jnp.maximum(self.complement(), self.eps))
        return log_p

    def class_logits(self) -> jax.Array:
        """Logits of shape `(..., k)`, with k = 2 if binary."""
        z = self.logits()
        if not self.is_binary:
            return z
        # The larger column is 0, so that +inf is a mask on class 0.
        return jnp.stack([jnp.where(z > 0, -z, 0), jnp.where(z > 0, 0, z)], axis=-1)


def check_eps(eps: float) -> float:
    """Checks a floor for probabilities. It is static, and float32 must be able to hold it."""
    if arguments.is_traced(eps) or not _SMALLEST_EPS <= eps < 0.5:
        raise ValueError(f"eps must be a Python number from {_SMALLEST_EPS:.1e} to 0.5, got {eps}.")
    return float(eps)


def one_of(y_pred: Data, logits: Data) -> tuple[str, Data]:
    """The name and the value of the argument that is given."""
    if (y_pred is None) == (logits is None):
        raise TypeError("Pass exactly one of y_pred (probabilities) and the keyword logits.")
    return ("y_pred", y_pred) if logits is None else ("logits", logits)


def read_predictions(y_pred: Data, logits: Data, eps: float = EPS) -> Predictions:
    """Converts whichever of `y_pred` and `logits` is given. The shape stays as it is."""
    name, given = one_of(y_pred, logits)
    eps, is_logits = check_eps(eps), logits is not None
    if isinstance(given, Predictions):
        return dataclasses.replace(given, eps=eps)
    values = arguments.as_array(given, name)
    is_binary = values.ndim < 2 or values.shape[-1] == 1
    residual = None
    if arguments.loses_precision(values):
        values, residual = _split_float64(np.asarray(values, np.float64), is_logits, is_binary)
    return Predictions(values, residual, is_logits, is_binary, eps)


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


def require_binary(predictions: Predictions, method: str) -> None:
    """Refuses more than two classes."""
    if predictions.classes != 2:
        raise ValueError(
            f"{method} is binary, but {predictions.name} has shape {predictions.values.shape}. "
            "Use jaxcal.top_label to calibrate the confidence of a multiclass model."
        )
