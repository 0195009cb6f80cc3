"""Predictions in their internal form, and the views of them that kernels use."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs import arguments

EPS = float(np.finfo(np.float64).eps)
MASK_DEPTH = 5e8  # How far below the others a finite logit must be to count as a mask.
SMALLEST_EPS = float(np.finfo(np.float32).tiny)


def widen(logits: jax.Array) -> jax.Array:
    """Casts logits to the working dtype. float16's lowest value is a mask, as any dtype's is."""
    wide = logits.astype(arguments.float_type(logits))
    if logits.dtype == jnp.float16:
        return jnp.where(logits == jnp.finfo(jnp.float16).min, -jnp.inf, wide)
    return wide


class Head(NamedTuple):
    """What turns the hidden states of `Projected` into logits."""

    unembedding: jax.Array
    bias: jax.Array | None
    soft_cap: jax.Array | None

    def logits(self, hidden: jax.Array) -> jax.Array:
        """The logits of `(..., d)` hidden states. They are NaN in a row that is not finite."""
        # Such a row may be masked, and must then stay out of the unembedding's gradient.
        finite = jnp.all(jnp.isfinite(hidden), axis=-1, keepdims=True)
        hidden, dtype = jnp.where(finite, hidden, 0), arguments.float_type(hidden)
        common = jnp.promote_types(hidden.dtype, self.unembedding.dtype)
        operands = hidden.astype(common), self.unembedding.astype(common)
        z = jnp.matmul(*operands, preferred_element_type=jnp.promote_types(common, dtype))
        z = z.astype(dtype)
        bias = None if self.bias is None else jnp.broadcast_to(widen(self.bias), z.shape)
        z = z if bias is None else z + bias.astype(dtype)
        if self.soft_cap is not None:
            cap = jnp.asarray(self.soft_cap, dtype)
            cap = jnp.where(arguments.in_range(cap), cap, jnp.nan)
            z = cap * jnp.tanh(jnp.maximum(z, -20 * cap) / cap)
        return z + jnp.where(finite, 0, jnp.nan).astype(dtype)


class Predictions(Record):
    """Probabilities or logits, in the dtype given.

    Attributes:
        values: `(...)` if binary, else `(..., k)`; or `(..., d)` hidden states, with a `head`.
        residual: What rounding float64 to float32 took from class 1's score, if there are two
            classes. It keeps 1 - 1e-12 apart from 1. None if nothing was rounded.
        is_logits: Whether the values are logits.
        is_binary: Whether each value is class 1's score, with class 0 implied.
        eps: The floor of a probability before its logarithm.
        axis: The class axis that a wrapper declared, which is now last; -1 for `Binary`. None if
            the layout was read from the shape.
        log_odds: Class 1's, from float64 probabilities of two classes of which some are too
            small for float32. Otherwise None.
        head: What makes logits of hidden states, or None.
    """

    values: jax.Array
    residual: jax.Array | None
    is_logits: bool = static()
    is_binary: bool = static()
    eps: float = static()
    axis: int | None = static(default=None)
    log_odds: jax.Array | None = None
    head: Head | None = None

    @property
    def name(self) -> str:
        return "logits" if self.is_logits else "y_pred"

    @property
    def dtype(self) -> Any:
        return arguments.float_type(self.values)

    @property
    def classes(self) -> int:
        if self.head is not None:
            return self.head.unembedding.shape[-1]
        return 2 if self.is_binary else self.values.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sample_shape if self.is_binary else (*self.sample_shape, self.classes)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.values.shape if self.is_binary else self.values.shape[:-1]

    def map_rows(self, function: Callable[[Any], Any]) -> "Predictions":
        """Applies `function` to each array whose first axes are the samples."""
        mapped = jax.tree.map(function, dataclasses.replace(self, head=None))
        return dataclasses.replace(mapped, head=self.head)

    def keep(self, rows: jax.Array) -> "Predictions":
        """Makes all other rows uniform, so that nothing in them reaches a value or gradient."""
        values = widen(self.values) if self.is_logits else self.values.astype(self.dtype)
        uniform = 0.0 if self.is_logits else 1 / self.classes
        values = jnp.where(rows if self.is_binary else rows[..., None], values, uniform)
        if self.head is not None:
            values = values.astype(self.values.dtype)
        residual, log_odds = jax.tree.map(
            lambda x: jnp.where(rows, x, 0), (self.residual, self.log_odds)
        )
        return dataclasses.replace(self, values=values, residual=residual, log_odds=log_odds)

    def positive_class(self) -> "Predictions":
        """Reads two columns as binary."""
        if self.is_binary:
            return self
        if self.is_logits:
            values = self.logits()[..., 1] - self.logits()[..., 0]
        else:
            values = self.values[..., 1]
        return dataclasses.replace(self, values=values, is_binary=True, head=None)

    def probabilities(self) -> jax.Array:
        """Probabilities in [0, 1], in `shape`."""
        if not self.is_logits:
            p = self.values.astype(self.dtype)
            return jnp.where(p < 0, 0, jnp.where(p > 1, 1, p))
        squash = jax.nn.sigmoid if self.is_binary else jax.nn.softmax
        return squash(self.logits())

    def complement(self) -> jax.Array:
        """The chance of class 0 in binary predictions, to full relative precision."""
        if self.is_logits:
            return jax.nn.sigmoid(-widen(self.values))
        rest = 1 - self.probabilities()
        return rest if self.residual is None else rest - self.residual

    def logits(self) -> jax.Array:
        """Logits in `shape`: log-odds if binary."""
        if self.is_logits:
            return widen(self.values) if self.head is None else self.head.logits(self.values)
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
    if isinstance(eps, jax.core.Tracer) or not SMALLEST_EPS <= eps < 0.5:
        complaint = f"must be a Python number from {SMALLEST_EPS:.1e} to 0.5, got {eps}."
        raise arguments.bad_option("eps", complaint)
    return float(eps)


def require_binary(predictions: Predictions, method: str) -> None:
    """Refuses more than two classes."""
    if predictions.classes != 2:
        raise InputError(
            f"{method} is binary, but {predictions.name} has shape {predictions.shape}. Use "
            "jaxcal.top_label to calibrate the confidence of a multiclass model, or "
            "jaxcal.Binary if each element is its own yes/no question.",
            argument=predictions.name,
            fault=Fault.NOT_BINARY,
        )
