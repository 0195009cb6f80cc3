"""The conformal scores. A score s is held as the log-odds of 1 - s, which are exact at both ends.

1 - s is the probability of the class itself ("lac"), or of all less likely classes ("aps").
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.inputs.predictions import Predictions, is_masked, widen
from jaxcal._src.passes import reductions, tiles
from jaxcal._src.passes.reductions import SUM
from jaxcal._src.passes.summary import pick
from jaxcal._src.passes.tiles import Source

SCORES = ("lac", "aps")

_MOST_LOG_ODDS = 80.0  # float32 holds their exponential.
_MOST_PAIRED = 128  # With more classes, a sort is quicker than comparing every pair.
_BLOCK_ELEMENTS = 2**16


def label_log_odds(predictions: Predictions, labels: jax.Array, score: str) -> jax.Array:
    """Each row's score at its label. It is -inf where s is 1, and in a row that holds NaN."""
    source, is_logits = _source(predictions)

    def of_tile(x: jax.Array, labels: jax.Array) -> jax.Array:
        def terms(x: jax.Array, top: jax.Array, own: jax.Array, *at: jax.Array) -> list[jax.Array]:
            mass, is_label = _mass(x, top, is_logits), at[0] == at[1]
            counts = is_label if score == "lac" else (x < own) & ~is_label
            return [jnp.where(counts, mass, 0), jnp.where(counts, 0, mass)]

        index = lax.broadcasted_iota(labels.dtype, (1,) * labels.ndim + x.shape[-1:], labels.ndim)
        top, own = (v[..., None] for v in (reductions.max_last(x), pick(x, labels)))
        operands = x, top, own, labels[..., None], jnp.broadcast_to(index, x.shape)
        part, rest = reductions.reduce_last(terms, (SUM, SUM), *operands)
        return jnp.where(part > 0, jnp.minimum(jnp.log(part / rest), _MOST_LOG_ODDS), -jnp.inf)

    return tiles.map_plainly(of_tile, lax.stop_gradient(source), labels)


def members(predictions: Predictions, log_odds: jax.Array, score: str) -> jax.Array:
    """`(..., k)` booleans: the classes whose score reaches `log_odds`, one or one a class."""
    source, is_logits = _source(predictions)
    odds = jnp.exp(jnp.asarray(log_odds, predictions.dtype)).reshape(1, -1)

    def of_rows(x: jax.Array) -> jax.Array:
        x = widen(x)
        top = jnp.max(x, axis=-1, keepdims=True)
        mass_of = functools.partial(_mass, top=top, is_logits=is_logits)

        def parts(x: jax.Array, top: jax.Array) -> list[jax.Array]:
            # Summed apart, the small ones keep their digits beside a class that has nearly all.
            mass = _mass(x, top, is_logits)
            return [jnp.where(mass > 0.75, mass, 0), jnp.where(mass > 0.75, 0, mass)]

        large, small = (v[:, None] for v in reductions.reduce_last(parts, (SUM, SUM), x, top))
        part = mass_of(x) if score == "lac" else _less_likely(x, mass_of)
        return ~((part < odds * (large - part + small)) | is_masked(x))

    rows, k = predictions.sample_shape, source.classes
    count = math.prod(rows)
    if source.head is not None:
        found = jnp.swapaxes(tiles.each_tile(of_rows, source), 0, 1).reshape(-1, k)[:count]
    elif reductions.tuned_for_cpu() and is_fixed(rows):
        flat = source.values.reshape(count, k)
        found = reductions.map_in_blocks(of_rows, flat, max(1, _BLOCK_ELEMENTS // k))
    else:
        found = of_rows(source.values.reshape(count, k))
    return found.reshape(*rows, k)


def _source(predictions: Predictions) -> tuple[Source, bool]:
    """`(..., k)` logits or probabilities, and whether they are logits."""
    if not predictions.is_binary:
        return Source(predictions.values, predictions.head), predictions.is_logits
    s = predictions.exact_logits()
    if predictions.is_logits:
        return Source(jnp.stack([jnp.minimum(-s, 0), jnp.minimum(s, 0)], axis=-1)), True
    return Source(jax.nn.sigmoid(jnp.stack([-s, s], axis=-1))), False


def _mass(x: jax.Array, top: jax.Array, is_logits: bool) -> jax.Array:
    """Probabilities, but for a factor in each row."""
    return jnp.exp(widen(x) - top) if is_logits else jnp.maximum(widen(x), 0)


def _less_likely(x: jax.Array, mass_of: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """For each class of `(n, k)` scores, the mass of those below it."""
    if x.shape[-1] <= _MOST_PAIRED:
        return jnp.sum(jnp.where(x[:, :, None] < x[:, None], mass_of(x)[:, :, None], 0), axis=1)
    rising = jnp.sort(x, axis=-1, stable=False)
    before = jnp.pad(jnp.cumsum(mass_of(rising), axis=-1), ((0, 0), (1, 0)))
    return jnp.take_along_axis(before, jax.vmap(jnp.searchsorted)(rising, x), axis=-1)
