"""The passes over the logits at other temperatures than 1.

With d = z - max(z) in each row and β = 1/T, the mean log loss is A(β) + β·M, where
A(β) = mean log Σ exp(βd) and the margin M is the mean of -d at the label. The labels enter
through M alone, and the derivatives of A are the cumulants of d under softmax(βd).
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import below, log1p
from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.inputs.predictions import Head, widen
from jaxcal._src.inputs.samples import RowSummary, Samples
from jaxcal._src.passes import reductions, summary, tiles
from jaxcal._src.passes.exponential import LN2, exp2
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.tiles import Source

LOWEST_EXPONENT = -80.0  # Keeps exp clear of denormals, and 0·inf out of the moments.
_MOST_STACKED = 2**15  # A stack of rows is quicker to compile, and slower to run.


class Rows(NamedTuple):
    """What a pass reads.

    Attributes:
        logits: `(..., k)`, in the dtype given, or hidden states if there is a `head`. Rows of
            weight zero may hold anything, since cleaning them would copy the array.
        weights: Passes return sums under these weights.
        top: Each row's largest logit, as a constant; 0 in rows of weight zero.
        labels: Indices or distributions.
        head: What makes logits of hidden states, or None.
    """

    logits: jax.Array
    weights: jax.Array
    top: jax.Array
    labels: jax.Array
    head: Head | None = None

    @property
    def source(self) -> Source:
        return Source(self.logits, self.head)


class Scaled(NamedTuple):
    """Each row's log loss at β·s, and its first two derivatives in s at s = 1."""

    loss: jax.Array
    slope: jax.Array
    curvature: jax.Array


class Totals(NamedTuple):
    """Weighted sums at β = 1.

    Attributes:
        loss: The log loss.
        margin: M.
        mistakes: The weight of the rows with a positive margin.
        tie_loss: A(∞), which is not 0 where classes tie for the top.
    """

    loss: jax.Array
    margin: jax.Array
    mistakes: jax.Array
    tie_loss: jax.Array


class ClassRows(NamedTuple):
    """The passes that a search for the temperature makes, over `read`'s result."""

    rows: Rows
    found: Any

    @property
    def classes(self) -> int:
        return self.rows.source.classes

    @property
    def weights(self) -> jax.Array:
        return self.rows.weights

    @property
    def gaps(self) -> jax.Array:
        """How far each row's next distinct logit is below its top."""
        return self.found.gap

    def totals(self) -> Totals:
        margin = self.found.margin
        per_row = [self.losses(), margin, jnp.sign(margin), jnp.log(self.found.ties)]
        return Totals(*weighted_sums(per_row, self.weights))

    def cumulants(self, beta: jax.Array, count: int = 5) -> jax.Array:
        return cumulants(self.rows, beta, count)

    def subsample(self) -> "ClassRows | None":
        """A few evenly spaced rows, which give only `cumulants`. None if none are cheap."""
        if (few := tiles.subsample(self.rows.source, self.weights, self.rows.top)) is None:
            return None
        source, weights, top = few
        return ClassRows(Rows(source.values, weights, top, self.rows.labels), None)

    def losses(self) -> jax.Array:
        return losses_of(self.found)

    def scaled(self, beta: jax.Array) -> Scaled:
        return scaled(self.rows, beta)


def read(samples: Samples, weights: jax.Array) -> tuple[Rows, RowSummary]:
    """The input of the passes under `weights`, and the part of the summary that bears on log loss.

    The rest is left out, because all that enters a `custom_jvp` is computed, used or not.
    """
    found = samples.summary
    source = Source.of(samples.predictions if found is None else samples.raw)
    found = summary.summarize(source, samples.labels) if found is None else found
    top, unused = lax.stop_gradient(found.top), jnp.zeros(())
    needed = found._replace(squares=unused, peak=unused, guess=unused)
    return Rows(source.values, weights, top, samples.labels, source.head), needed


def rows_of(samples: Samples, weights: jax.Array) -> Rows:
    """The input of the passes, under `weights`."""
    return read(samples, weights)[0]


def losses_of(found: RowSummary) -> jax.Array:
    """Each row's log loss at β = 1."""
    return log1p(found.excess) + found.margin


def cumulants(rows: Rows, beta: jax.Array, count: int = 5) -> jax.Array:
    """A(β(1 + δ)) and 2 or 4 of its derivatives at δ = 0, in one pass. It has no derivative."""
    summarize = functools.partial(_cumulants, beta=beta, count=count)
    return tiles.sum_rows(summarize, rows.source, rows.weights, rows.top)


def cumulants_on(rows: Rows, betas: jax.Array) -> jax.Array:
    """`cumulants` at each of `betas`, in the shape `(len(betas), 5)`, from one read of the rows."""

    def summarize(reduce: Reducer, z: jax.Array, weights: jax.Array, top: jax.Array) -> jax.Array:
        if reduce is not reductions.reduce_plainly:  # Then `z` is a small block, cheap to copy.
            d = widen(z) - top[..., None]
            return lax.map(lambda beta: _cumulants(reduce, d, weights, None, beta), betas)
        return lax.map(lambda beta: _cumulants(reduce, z, weights, top, beta), betas)

    return tiles.sum_rows(summarize, rows.source, rows.weights, rows.top)


def scaled(rows: Rows, beta: jax.Array | float) -> Scaled:
    """Each row's loss at β (one, or one a row), in one pass that can be differentiated."""
    mask, beta = rows.weights > 0, jnp.broadcast_to(beta, rows.top.shape).astype(rows.top.dtype)
    columns = rows.labels, rows.top, beta, mask
    excess, first, second, margin = tiles.map_rows(
        _moments, rows.source, *columns, derivative=_plain_moments
    )
    mean = first / (1 + excess)
    return Scaled(
        log1p(excess) + beta * margin, mean + beta * margin, second / (1 + excess) - mean**2
    )


def row_losses(rows: Rows, beta: jax.Array | float) -> jax.Array:
    """Each row's log loss at β (one, or one a row); 0 where the weight is."""
    return scaled(rows, beta).loss


def weighted_sums(per_row: list[jax.Array], weights: jax.Array) -> jax.Array:
    """A vector of the weighted sums, to which rows of weight zero add nothing, even NaN."""
    if is_many(weights):
        return jnp.stack([jnp.sum(jnp.where(weights > 0, weights * x, 0)) for x in per_row])
    stacked = jnp.stack(per_row)
    terms = jnp.where(weights[None] > 0, weights[None] * stacked, 0)
    return jnp.sum(terms, axis=tuple(range(1, stacked.ndim)))


def is_many(weights: jax.Array) -> bool:
    """Whether there are so many rows that the time to run matters more than that to compile."""
    return is_fixed(weights.shape) and weights.size > _MOST_STACKED


def cumulants_of(powers: list[jax.Array]) -> list[jax.Array]:
    """log Σ exp(u) and the cumulants of u, from 3 or 5 sums of tⁿ·2ᵗ, where t = u / log 2."""
    total = powers[0]
    m1, m2, *higher = (x * LN2**n / total for n, x in enumerate(powers[1:], 1))
    variance = m2 - m1**2
    if not higher:
        return [jnp.log(total), m1, variance]
    third = higher[0] - m1 * (3 * variance + m1**2)
    fourth = higher[1] - m1 * (4 * third + m1 * (6 * variance + m1**2)) - 3 * variance**2
    return [jnp.log(total), m1, variance, third, fourth]


def _exponent(z: jax.Array, top: jax.Array | None, beta: jax.Array) -> jax.Array:
    """βd in bits, held above `LOWEST_EXPONENT`. Without `top`, `z` is d."""
    # Were d free of β, XLA would compute it ahead of a solver's loop, as a copy of the logits.
    t = beta / LN2 * (z if top is None else widen(z) - (top + 0 * beta))
    return jnp.where(t < LOWEST_EXPONENT / LN2, LOWEST_EXPONENT / LN2, t)


def _cumulants(
    reduce: Reducer,
    z: jax.Array,
    weights: jax.Array,
    top: jax.Array | None,
    beta: jax.Array,
    count: int = 5,
) -> jax.Array:
    def terms(z: jax.Array, top: jax.Array | None = None) -> list[jax.Array]:
        t = _exponent(z, top, beta)
        return list(itertools.accumulate([t] * (count - 1), jnp.multiply, initial=exp2(t)))

    powers = reduce(terms, (SUM,) * count, z, *([] if top is None else [top[..., None]]))
    return weighted_sums(cumulants_of(powers), weights)


def _moments(
    z: jax.Array,
    labels: jax.Array,
    top: jax.Array,
    beta: jax.Array,
    mask: jax.Array,
) -> list[jax.Array]:
    """Σ exp(u) - 1, Σ u·exp(u) and Σ u²·exp(u), for u = βd; and the margin."""

    def terms(z: jax.Array, top: jax.Array, beta: jax.Array) -> list[jax.Array]:
        t = _exponent(below(widen(z), top + 0 * beta), None, beta)
        e, u = exp2(t), t * LN2
        return [jnp.where(u >= 0, 0, e), (u >= 0).astype(u.dtype), e * u, e * u * u]

    rest, ties, *moments = reductions.reduce_last(
        terms, (SUM,) * 4, z, top[..., None], beta[..., None]
    )
    found = rest + (ties - 1), *moments, summary.margins(z, labels, top)
    return [jnp.where(mask, x, 0) for x in found]


def _plain_moments(
    _: object, z: jax.Array, labels: jax.Array, top: jax.Array, beta: jax.Array, mask: jax.Array
) -> list[jax.Array]:
    d = jnp.where(mask[..., None], widen(z) - top[..., None], 0)
    matters = lax.stop_gradient(beta[..., None] * d) > LOWEST_EXPONENT
    u = beta[..., None] * jnp.where(matters, d, 0)
    e = jnp.where(matters, jnp.exp(u), 0)
    return [*(jnp.sum(x, axis=-1) for x in (e, e * u, e * u * u)), summary.plain_margins(d, labels)]
