"""The device side of the input layer: the one form that kernels see."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import WeightKind

MOST_WEIGHT = 1e37  # Beyond this, the inverse of the total underflows.


class RowSummary(NamedTuple):
    """What the first pass finds in each row of logits z, where d = z - top.

    Derivatives treat `top` as a constant, which cancels in any function of the probabilities.

    Attributes:
        top: The largest logit.
        excess: Σ exp(d) - 1.
        squares: Σ exp(2d) - 1.
        margin: -d at the label, or its mean under a soft label.
        peak: d at `guess`. It is 0, and carries that logit's derivative.
        guess: The first class whose logit is the largest.
        ties: How many classes share that logit.
        gap: How far the next distinct logit is below it.
        true_logit: The least logit of a true class.
    """

    top: jax.Array
    excess: jax.Array
    squares: jax.Array
    margin: jax.Array
    peak: jax.Array
    guess: jax.Array
    ties: jax.Array
    gap: jax.Array
    true_logit: jax.Array


class Samples(NamedTuple):
    """Checked data. A row that is invalid has weight zero here, and clears `valid`.

    Attributes:
        labels: int32 indices, or `(..., k)` distributions. Binary labels given as floats are
            distributions too.
        raw: The predictions, with two columns read as binary. Rows of weight zero may hold
            anything.
        summary: That of `raw` and `labels`, if `raw` holds `(..., k)` logits; else None.
        weights: Finite and not negative. Sampling weights sum to their effective size, (Σw)² / Σw².
        valid: Whether all rows of nonzero weight keep the rules.
        floored: Whether a true label has probability 0, so that log loss depends on `eps`.
        groups: Each row's group, from 0 and below the number of rows; or None.
        weight_kind: How the weights were given.
        is_sampling: Whether they are sampling weights. It is traced if they were bare.
        is_ambiguous: Whether they were bare whole numbers, some above 1. Traced likewise.
    """

    labels: jax.Array
    raw: Predictions
    summary: RowSummary | None
    weights: jax.Array
    valid: jax.Array
    floored: jax.Array
    groups: jax.Array | None = None
    weight_kind: WeightKind = WeightKind.COUNTS
    is_sampling: jax.Array | np.bool_ = np.False_
    is_ambiguous: jax.Array | np.bool_ = np.False_

    @property
    def mask(self) -> jax.Array:
        return self.weights > 0

    @property
    def is_soft(self) -> bool:
        return self.labels.ndim > self.weights.ndim

    @property
    def predictions(self) -> Predictions:
        """The predictions, with rows of weight zero made harmless."""
        return self.raw.keep(self.mask)

    @property
    def total(self) -> jax.Array:
        """The number of rows that the weights stand for."""
        return jnp.sum(self.weights)

    @property
    def normalized_weights(self) -> jax.Array:
        """The weights, scaled to sum to 1."""
        return self.weights * ratio(1, self.total)

    @property
    def scarcity(self) -> jax.Array | float:
        """The factor by which (Σw)² / Σw² understates what the rows say of the class shares.

        It is large where every rare event was kept, among a few heavily weighted other rows. It
        is 1 until the variance of the shares shows a factor of 2, so that noise leaves it alone.
        """
        if self.weight_kind.is_counted:
            return 1.0
        powers = jnp.stack([self.normalized_weights.ravel() ** power for power in (1, 2)], axis=1)
        if self.raw.is_binary:
            ones = self.outcomes().reshape(-1, 1)
            by_class = jnp.stack([jnp.sum(powers * x, axis=0) for x in (1 - ones, ones)])
        else:
            by_class = jax.ops.segment_sum(powers, self.indices().ravel(), self.raw.classes)
        whole = jnp.sum(by_class, axis=0)
        counted, sampled = jnp.sum((whole[0] - by_class[:, :1]) ** 2 * by_class, axis=0)
        return jnp.maximum(ratio(counted * whole[1], sampled) - 1, 1)

    def for_fit(self) -> "Samples":
        """With sampling weights as counts, among which a guard of half a row outweighs no event."""
        if self.weight_kind.is_counted:
            return self
        weights = self.weights * jnp.where(self.is_sampling, self.scarcity, 1)
        return self._replace(weights=weights, weight_kind=WeightKind.COUNTS)

    def mean(self, values: jax.Array) -> jax.Array:
        """The weighted mean of one value per row."""
        return jnp.sum(self.normalized_weights * values)

    def targets(self) -> jax.Array:
        """The labels as `(..., k)` distributions."""
        if self.is_soft:
            return self.labels
        return jax.nn.one_hot(self.labels, self.raw.classes, dtype=self.raw.dtype)

    def indices(self) -> jax.Array:
        """The labels as class indices. A soft label's is that of its likeliest class."""
        return jnp.argmax(self.labels, axis=-1) if self.is_soft else self.labels

    def outcomes(self) -> jax.Array:
        """The labels of two classes as the share of class 1."""
        return self.labels[..., 1] if self.is_soft else self.labels.astype(self.raw.dtype)
