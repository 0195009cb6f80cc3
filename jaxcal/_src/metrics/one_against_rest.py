"""Each class of many as a binary event, a class at a time, so that `Projected` is never whole."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import below
from jaxcal._src.inputs.predictions import Head, widen
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import tiles


class Classes(NamedTuple):
    """Checked data of more than two classes."""

    samples: Samples

    def column(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Vectors of one class's outcomes and chances."""
        samples, head = self.samples, self.samples.raw.head
        if head is None:
            scores = samples.raw.values[..., index]
        else:
            bias = None if head.bias is None else head.bias[index, None]
            one = Head(head.unembedding[:, index, None], bias, head.soft_cap)
            scores = one.logits(samples.raw.values)[..., 0]
        p = self._chances(scores, samples.mask, *self._normaliser())
        y = samples.labels[..., index] if samples.is_soft else samples.labels == index
        return y.astype(p.dtype).ravel(), p.ravel()

    def least_expected(self, count: int) -> jax.Array:
        """The `count` classes whose number of rows is the most surprising, by Poisson deviance."""
        samples = lax.stop_gradient(self.samples)
        w, labels, rows = samples.weights, samples.labels, tuple(range(samples.weights.ndim))

        def of_tile(scores: jax.Array, *columns: jax.Array) -> jax.Array:
            w, *rest = (x[..., None] for x in columns)
            terms = w * self._chances(scores, w > 0, *rest)
            return jnp.sum(terms, axis=tuple(range(terms.ndim - 1)))

        source = tiles.Source(samples.raw.values, samples.raw.head)
        columns = w, *lax.stop_gradient(self._normaliser())
        if source.head is None:
            expected = of_tile(source.values, *columns)
        else:
            expected = jnp.sum(tiles.each_tile(of_tile, source, *columns), axis=0)
        if samples.is_soft:
            observed = jnp.sum(w[..., None] * labels, axis=rows)
        else:
            observed = jnp.zeros_like(expected).at[labels].add(w)
        return lax.top_k(jax.scipy.special.kl_div(observed, expected), count)[1]

    def _normaliser(self) -> tuple[jax.Array, ...]:
        found = self.samples.summary
        return () if found is None else (found.top, found.excess)

    def _chances(self, scores: jax.Array, mask: jax.Array, *normaliser: jax.Array) -> jax.Array:
        if not normaliser:
            return jnp.clip(jnp.where(mask, scores.astype(self.samples.raw.dtype), 0), 0, 1)
        top, excess = normaliser
        return jnp.exp(below(jnp.where(mask, widen(scores), -jnp.inf), top)) / (1 + excess)
