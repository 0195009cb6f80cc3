"""Predictions in their internal form, and the views of them that kernels use."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import log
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


def is_masked(logit: jax.Array) -> jax.Array:
    """Whether a logit is -inf or the lowest value of a dtype."""
    return logit <= float(jnp.finfo(jnp.bfloat16).min)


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
        log_odds: The logits of probabilities, where they hold more than `values` do, or None. They
            keep 1 - 1e-12 apart from 1, and 1e-60 from 0. Of two classes they are class 1's
            log-odds, `(...)`; of more, the log-probabilities.
        is_logits: Whether the values are logits.
        is_binary: Whether each value is class 1's score, with class 0 implied.
        eps: What a probability of 0 is read as, in the `floored` rows.
        axis: The class axis that a wrapper declared, which is now last; -1 for `Binary`. None if
            the layout was read from the shape.
        head: What makes logits of hidden states, or None.
        is_pair: Whether binary scores were given as two columns.
        floored: The rows whose true label has probability 0, or None. In all others, a 0 masks
            its class.
    """

    values: jax.Array
    log_odds: jax.Array | None
    is_logits: bool = static()
    is_binary: bool = static()
    eps: float = static()
    axis: int | None = static(default=None)
    head: Head | None = None
    is_pair: bool = static(default=False)
    floored: jax.Array | None = None

    @property
    def columns(self) -> int:
        """How many scores a row was given as."""
        return 1 + self.is_pair if self.is_binary else self.classes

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
        log_odds = self.log_odds
        if log_odds is not None:
            log_odds = jnp.where(
                rows if log_odds.ndim == rows.ndim else rows[..., None], log_odds, 0
            )
        return dataclasses.replace(self, values=values, log_odds=log_odds)

    def positive_class(self) -> "Predictions":
        """Reads two columns as binary, with the log-odds z₁ - z₀."""
        if self.is_binary:
            return self
        log_odds = self.log_odds
        if self.is_logits:
            z = self.logits()
            # Two masks make no prediction, nor does +inf.
            is_valid = (z < jnp.inf).all(axis=-1) & ~is_masked(z).all(axis=-1)
            z = jnp.where(is_masked(z), -jnp.inf, z)
            values = jnp.where(is_valid, z[..., 1] - z[..., 0], jnp.nan)
        else:
            p = self.values.astype(self.dtype)
            total = p[..., 0] + p[..., 1]
            # A sum that is 1 but for rounding must not move a score across the edge of a bin.
            values = p[..., 1] / jnp.where((jnp.abs(total - 1) > 1e-6) & (total > 0), total, 1)
            if log_odds is None or log_odds.ndim == p.ndim:
                logs = self.exact_logits()
                log_odds = logs[..., 1] - logs[..., 0]
        changed: Any = {"is_binary": True, "is_pair": True, "head": None}
        return dataclasses.replace(self, values=values, log_odds=log_odds, **changed)

    def as_given(self, one: jax.Array, zero: jax.Array) -> jax.Array:
        """Class 1's values of binary predictions, after class 0's if two columns were given."""
        return jnp.stack([zero, one], axis=-1) if self.is_pair else one

    def probabilities(self) -> jax.Array:
        """Probabilities in [0, 1], in `shape`."""
        if not self.is_logits:
            p = self.values.astype(self.dtype)
            return jnp.where(p < 0, 0, jnp.where(p > 1, 1, p))
        squash = jax.nn.sigmoid if self.is_binary else jax.nn.softmax
        return squash(self.logits())

    def complement(self) -> jax.Array:
        """The chance of class 0 in binary predictions, to full relative precision."""
        if self.is_logits or self.log_odds is not None:
            return jax.nn.sigmoid(-self.exact_logits())
        return 1 - self.probabilities()

    def exact_logits(self) -> jax.Array:
        """Logits in `shape`, log-odds if binary. They are infinite at every probability of 0."""
        if self.is_logits:
            return widen(self.values) if self.head is None else self.head.logits(self.values)
        if self.log_odds is not None:
            if self.log_odds.ndim == self.values.ndim:
                return self.log_odds
            return _two_logs(self.log_odds)
        p = self.values.astype(self.dtype)
        return log(p) - log(1 - p) if self.is_binary else log(p)

    def logits(self) -> jax.Array:
        """`exact_logits`, but with the zeros of the `floored` rows read as `eps`."""
        z = self.exact_logits()
        if self.floored is None:
            return z
        rows = self.floored if self.is_binary else self.floored[..., None]
        floor = math.log(self.eps)
        return jnp.where(rows & jnp.isinf(z), jnp.where(z > 0, -floor, floor), z)

    def class_logits(self) -> jax.Array:
        """Logits of shape `(..., k)`, with k = 2 if binary."""
        z = self.logits()
        if not self.is_binary:
            return z
        # The larger column is 0, so that +inf is a mask on class 0.
        return jnp.stack([jnp.where(z > 0, -z, 0), jnp.where(z > 0, 0, z)], axis=-1)


def _two_logs(log_odds: jax.Array) -> jax.Array:
    return jnp.stack([jax.nn.log_sigmoid(-log_odds), jax.nn.log_sigmoid(log_odds)], axis=-1)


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
