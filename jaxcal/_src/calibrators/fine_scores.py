"""Scores held in two float32 numbers, so that float64 input keeps its order.

The first is the rounded score. The second orders scores whose first is equal: it is what rounding
took, or -1/log p for a probability p that is too small for float32 and so was rounded to 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import Predictions

LARGEST = 1e37  # Infinite logits are placed here, so that they can be interpolated to.
DEEP = 1e-25  # Below this, differences of probabilities can underflow, and logarithms are used.
_TINY = float(np.finfo(np.float32).tiny)


class Fine(NamedTuple):
    """Rounded scores, and what orders the equal ones."""

    rounded: jax.Array
    rest: jax.Array

    def pick(self, index: jax.Array) -> "Fine":
        return Fine(self.rounded[index], self.rest[index])

    def unless(self, condition: jax.Array, other: "Fine") -> "Fine":
        return Fine(*(jnp.where(condition, y, x) for x, y in zip(self, other, strict=True)))

    def reaches(self, other: "Fine") -> jax.Array:
        tied = self.rounded == other.rounded
        return jnp.where(tied, self.rest >= other.rest, self.rounded > other.rounded)

    def residual(self) -> jax.Array:
        return jnp.where(self.rounded == 0, 0, self.rest)

    def minus(self, other: "Fine") -> jax.Array:
        return self.rounded - other.rounded + (self.residual() - other.residual())

    def plus(self, change: jax.Array) -> "Fine":
        change += self.residual()
        rounded = self.rounded + change
        return Fine(rounded, change - (rounded - self.rounded))

    def log(self) -> jax.Array:
        """Of probabilities. It is -1e4 for 0."""
        held = self.rounded > 0
        deep = -1 / jnp.maximum(self.rest, 1e-4)
        return jnp.where(held, jnp.log(jnp.where(held, self.rounded, 1)), deep)

    def over(self, larger: "Fine") -> jax.Array:
        """The ratio of probabilities, at most 1."""
        difference = self.log() - larger.log()
        return jnp.exp(jnp.where(difference < 0, difference, 0))


def from_log(log_p: jax.Array) -> Fine:
    """Probabilities, from their logarithms."""
    p = jnp.exp(log_p)
    return Fine(jnp.where(p < _TINY, 0, p), jnp.where(p < _TINY, ratio(-1, log_p), 0))


def scores_of(predictions: Predictions, on_logits: bool) -> tuple[jax.Array, jax.Array | None]:
    """Class 1's finite logits or its probabilities, and what orders equal ones, if anything."""
    binary = predictions.positive_class()
    rest = binary.residual if on_logits == binary.is_logits else None
    if on_logits:
        return jnp.clip(binary.logits(), -LARGEST, LARGEST), rest
    scores = Fine(binary.probabilities(), jnp.zeros((), binary.dtype) if rest is None else rest)
    if binary.log_odds is None:
        return scores.rounded, rest
    deep = Fine(jnp.zeros_like(scores.rounded), ratio(-1, binary.log_odds))
    return scores.unless(scores.rounded < _TINY, deep)


def split(scores: np.ndarray, on_logits: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """Float64 scores on the host as two float32 arrays, unless JAX can hold them whole."""
    if not arguments.loses_precision(scores):
        return scores, None
    rounded = scores.astype(np.float32)
    rest = (scores - rounded).astype(np.float32)
    if not on_logits:
        deep = (scores > 0) & (rounded < _TINY)
        rounded[deep], rest[deep] = 0, -1 / np.log(scores[deep]).astype(np.float32)
    return rounded, rest


def join(rounded: np.ndarray, rest: np.ndarray, on_logits: bool) -> np.ndarray:
    """The inverse of `split`, for float64 copies of its results."""
    scores = rounded + rest
    if not on_logits:
        deep = (rounded == 0) & (rest > 0)
        scores[deep] = np.exp(-1 / rest[deep])
    return scores
