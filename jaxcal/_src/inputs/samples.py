"""The device side of the input layer: the one form that kernels see."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import Predictions

MOST_WEIGHT = 1e37  # Beyond this, the inverse of the total underflows.


class Samples(NamedTuple):
    """Checked data. A row that is invalid has weight zero here, and clears `valid`.

    Attributes:
        labels: int32 indices, or `(..., k)` distributions.
        raw: The predictions as given. Rows of weight zero may hold anything.
        top: Each row's largest value, if `raw` holds `(..., k)` logits.
        weights: Finite and not negative.
        valid: Whether all rows of nonzero weight keep the rules.
        floored: Whether a true label has probability 0, so that log loss depends on `eps`.
    """

    labels: jax.Array
    raw: Predictions
    top: jax.Array
    weights: jax.Array
    valid: jax.Array
    floored: jax.Array

    @property
    def live(self) -> jax.Array:
        return self.weights > 0

    @property
    def is_soft(self) -> bool:
        return self.labels.ndim > self.weights.ndim

    @property
    def predictions(self) -> Predictions:
        """The predictions, with rows of weight zero made harmless."""
        return self.raw.keep(self.live)

    @property
    def total(self) -> jax.Array:
        """The number of rows that the weights stand for."""
        return jnp.sum(self.weights)

    @property
    def share(self) -> jax.Array:
        """The weights, scaled to sum to 1."""
        return self.weights * ratio(1, self.total)

    def mean(self, values: jax.Array) -> jax.Array:
        """The weighted mean of one value per row."""
        return jnp.sum(self.share * values)

    def targets(self) -> jax.Array:
        """The labels as `(..., k)` distributions."""
        if self.is_soft:
            return self.labels
        return jax.nn.one_hot(self.labels, self.raw.classes, dtype=self.raw.dtype)

    def outcomes(self) -> jax.Array:
        """The labels of two classes as the share of class 1."""
        return self.labels[..., 1] if self.is_soft else self.labels.astype(self.raw.dtype)
