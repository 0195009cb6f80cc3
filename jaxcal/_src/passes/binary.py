"""The passes of `softmax` for two classes, which need one exponential a row and no second column.

A row's d is 0 and -gap, where the gap is the size of its log-odds.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import log1p
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import reductions, softmax
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.softmax import LOWEST_EXPONENT, Scaled, Totals


class BinaryRows(NamedTuple):
    """Log-odds, the share of class 1 in each label, and weights. It answers as `ClassRows` does."""

    log_odds: jax.Array
    outcomes: jax.Array
    weights: jax.Array

    @classmethod
    def of(cls, samples: Samples) -> "BinaryRows":
        return cls(samples.predictions.logits(), samples.outcomes(), samples.normalized_weights)

    @property
    def classes(self) -> int:
        return 2

    @property
    def gaps(self) -> jax.Array:
        return jnp.where(self.log_odds == 0, jnp.inf, jnp.abs(self.log_odds))

    def totals(self) -> Totals:
        def terms(rows: BinaryRows) -> list[jax.Array]:
            gap, margin = rows._gap_and_margin()
            loss = log1p(exp2(gap * (-1 / LN2), may_underflow=True)) + margin
            return [loss, margin, jnp.where(margin > 0, 1.0, 0), jnp.where(gap == 0, LN2, 0)]

        if not softmax.is_many(self.weights):
            return Totals(*self._sums(terms))
        # With the checks and the logarithms fused into it, this pass would not be vectorised.
        return Totals(*reductions.on_stored(lambda *xs: BinaryRows(*xs)._sums(terms), *self))

    def cumulants(self, beta: jax.Array, count: int = 5) -> jax.Array:
        def terms(rows: BinaryRows) -> list[jax.Array]:
            u = jnp.minimum(beta * jnp.abs(rows.log_odds), -LOWEST_EXPONENT)
            e = exp2(u * (-1 / LN2))
            q = e / (1 + e)
            spread = q * (1 - q)
            second = u * u * spread
            higher = second * u * (2 * q - 1), second * u * u * (1 - 6 * spread)
            return [log1p(e), -u * q, second, *higher][:count]

        return self._sums(terms)

    def subsample(self) -> "BinaryRows | None":
        return reductions.subsample(self, self.weights.shape)

    def losses(self) -> jax.Array:
        gap, margin = self._gap_and_margin()
        return log1p(jnp.exp(-gap)) + margin

    def scaled(self, beta: jax.Array) -> Scaled:
        gap, margin = self._gap_and_margin()
        matters = beta * gap < -LOWEST_EXPONENT
        u = beta * jnp.where(matters, gap, 0)
        e = jnp.where(matters, jnp.exp(-u), 0)
        q = e / (1 + e)
        return Scaled(log1p(e) + beta * margin, beta * margin - u * q, u * u * q * (1 - q))

    def _gap_and_margin(self) -> tuple[jax.Array, jax.Array]:
        # Both take the same side at 0, so that the loss has all its derivatives there.
        s, y = self.log_odds, self.outcomes
        gap, against = jnp.where(s > 0, s, -s), jnp.where(s > 0, 1 - y, y)
        return gap, against * jnp.where(gap < jnp.inf, gap, 0)

    def _sums(self, terms: Callable[["BinaryRows"], list[jax.Array]]) -> jax.Array:
        if not softmax.is_many(self.weights):
            return softmax.weighted_sums(terms(self), self.weights)

        def weighted(*columns: jax.Array) -> list[jax.Array]:
            rows = BinaryRows(*columns)
            return [rows.weights * term for term in terms(rows)]

        how = [reductions.SUM] * len(jax.eval_shape(terms, self))
        return jnp.stack(reductions.reduce_last(weighted, how, *map(jnp.ravel, self), fold=4))
