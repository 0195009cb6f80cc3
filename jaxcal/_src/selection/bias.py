"""Corrections for the optimism of picking the best of many configurations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_weights
from jaxcal._src.passes import calls, faults

_DRAW_ELEMENTS = 2**21


class TibshiraniEstimate(NamedTuple):
    """The result of `tibshirani_bias`.

    Attributes:
        best: The configuration with the best mean over the folds.
        cv_loss: That mean.
        bias: Its optimism, never negative.
        corrected_loss: `cv_loss`, made worse by `bias`.
        standard_error: That of `bias` alone.
        status: `INVALID_INPUT` if no configuration is finite.
    """

    best: jax.Array
    cv_loss: jax.Array
    bias: jax.Array
    corrected_loss: jax.Array
    standard_error: jax.Array
    status: jax.Array


class BootstrapEstimate(NamedTuple):
    """The result of `bootstrap_bias`.

    Attributes:
        best: The configuration with the best mean over the rows.
        cv_loss: That mean.
        bias: Its optimism. It can be slightly negative by chance.
        corrected_loss: The mean loss of each draw's winner on the rows not drawn.
        interval: The lower and upper percentile of those losses.
        status: `INVALID_INPUT` if no configuration is finite, or the weights are invalid.
    """

    best: jax.Array
    cv_loss: jax.Array
    bias: jax.Array
    corrected_loss: jax.Array
    interval: jax.Array
    status: jax.Array


def tibshirani_bias(fold_losses: Data, *, higher_is_better: bool = False) -> TibshiraniEstimate:
    """The correction of Tibshirani and Tibshirani (2009), from a `(folds, configs)` matrix.

    The bias is the mean over folds of the overall winner's loss less that of the fold's winner.
    A configuration with a NaN or an infinity never wins, and the first wins a tie. It
    overcorrects on small folds: prefer `bootstrap_bias` where there are per-row losses.

    Example:
        >>> estimate = jaxcal.tibshirani_bias([[1.0, 2.0], [3.0, 2.5]])
        >>> print(estimate.best, estimate.cv_loss, estimate.bias, estimate.corrected_loss)
        0 2.0 0.25 2.25
    """
    losses = _read_matrix(fold_losses, "fold_losses", "folds")
    estimate = compiled(tibshirani, losses, higher_is_better)
    if calls.fetch(estimate.status) == Status.INVALID_INPUT:
        raise ValueError("Every configuration of fold_losses has a NaN or an infinity.")
    return estimate


def bootstrap_bias(
    key: jax.Array,
    losses: Data,
    *,
    sample_weight: Data = None,
    draws: int = 1000,
    confidence: float = 0.95,
    higher_is_better: bool = False,
) -> BootstrapEstimate:
    """The bootstrap correction of Tsamardinos et al. (2018), from a `(rows, configs)` matrix.

    Each draw resamples the rows, picks its winner, and scores it on the rows not drawn. A
    configuration with a NaN or an infinity never wins, and the first wins a tie.

    Args:
        key: A PRNG key.
        losses: Out-of-fold losses, a row for each sample (BBC-CV) or for each fold (BBC-F).
        sample_weight: Weights or a mask. A row is drawn whole, whatever its positive weight.
        draws: The number of resamples. One that leaves no row out is dropped.
        confidence: The coverage of the interval.
        higher_is_better: Whether the values are scores to maximise.
    """
    losses = _read_matrix(losses, "losses", "rows")
    weights = read_weights(sample_weight, losses.shape[:1])
    draws = check_draws(draws, confidence)
    estimate = compiled(bootstrap, key, losses, weights, confidence, higher_is_better, draws=draws)
    if calls.fetch(estimate.status) == Status.INVALID_INPUT:
        raise ValueError(
            weight_problem(weights, len(losses))
            or "Every configuration of losses has a NaN or an infinity, or no draw left a row out."
        )
    return estimate


def check_draws(draws: int, confidence: float) -> int:
    """Checks the options of a bootstrap, and returns `draws`."""
    if not arguments.is_traced(confidence) and not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, got {confidence}.")
    return arguments.count(draws, "draws")


def weight_problem(weights: jax.Array | None, rows: int) -> str | None:
    """What is wrong with the concrete weights of a selection, if anything."""
    full = jnp.broadcast_to(1 if weights is None else lax.stop_gradient(weights), (rows,))
    if error := calls.describe(calls.first_rows(faults.weight_faults(full)), (rows,)):
        return str(error)
    return "sample_weight must be positive in two rows or more." if (full > 0).sum() < 2 else None


def tibshirani(losses: jax.Array, higher_is_better: Any, best: Any = None) -> TibshiraniEstimate:
    """`tibshirani_bias` on a checked matrix, for its own winner or for `best`."""
    sign = jnp.where(higher_is_better, -1, 1)
    losses = sign * losses.astype(arguments.float_type(losses))
    usable = jnp.all(jnp.isfinite(losses), axis=0, keepdims=True)
    losses = jnp.where(usable, losses, jnp.inf)
    means = jnp.mean(losses, axis=0)
    best = jnp.argmin(means) if best is None else best
    gaps = losses[:, best] - jnp.min(losses, axis=1)
    bias, error = jnp.mean(gaps), jnp.std(gaps, ddof=1) / len(gaps) ** 0.5
    estimate = TibshiraniEstimate(
        best, sign * means[best], bias, sign * (means[best] + bias), error, jnp.int32(Status.OK)
    )
    return calls.void_unless(usable[0, best], estimate)


def bootstrap(
    key: jax.Array,
    losses: jax.Array,
    weights: Any,
    confidence: Any,
    higher_is_better: Any,
    *,
    draws: int,
) -> BootstrapEstimate:
    """`bootstrap_bias` on a checked matrix."""
    sign, n = jnp.where(higher_is_better, -1, 1), len(losses)
    losses = sign * losses.astype(arguments.float_type(losses))
    w = jnp.broadcast_to(jnp.asarray(1 if weights is None else weights, losses.dtype), (n,))
    valid = ~jnp.any(faults.any_of(faults.weight_faults(w))) & (confidence > 0) & (confidence < 1)
    # The rows that count go first, so that padding changes no draw.
    live_rows, order = jnp.sum(w > 0, dtype=jnp.uint32), jnp.nonzero(w > 0, size=n)[0]
    live = jnp.arange(n, dtype=jnp.uint32) < live_rows
    w, losses = jnp.where(live, w[order], 0), jnp.where(live[:, None], losses[order], 0)
    usable = jnp.all(jnp.isfinite(losses), axis=0)
    losses = jnp.where(usable[None], losses, 0)
    means = ratio(jnp.sum(w[:, None] * losses, axis=0), jnp.sum(w))
    best = jnp.argmin(jnp.where(usable, means, jnp.inf))
    # Differences from the winner keep the product accurate, and ties of 0/1 losses exact.
    differences, by_config = losses - losses[:, best, None], losses.T

    def draw(seed: jax.Array) -> jax.Array:
        bits = _scramble(_scramble(jnp.arange(n, dtype=jnp.uint32) + seed[0]) ^ seed[1])
        picks = lax.rem(bits, jnp.maximum(live_rows, 1))
        counts = jnp.zeros_like(w).at[picks].add(live.astype(w.dtype), mode="promise_in_bounds")
        in_bag = jnp.matmul(counts * w, differences, precision="highest")
        left_out = jnp.where(counts == 0, w, 0)
        winner = jnp.argmin(jnp.where(usable, in_bag, jnp.inf))
        score = ratio(jnp.sum(left_out * by_config[winner]), jnp.sum(left_out))
        return jnp.where(jnp.sum(left_out) > 0, score, jnp.nan)

    batch = max(1, min(draws, _DRAW_ELEMENTS // max(losses.shape)))
    scores = sign * lax.map(draw, jax.random.bits(key, (draws, 2), jnp.uint32), batch_size=batch)
    corrected, tail = jnp.nanmean(scores), (1 - confidence) / 2
    interval = jnp.nanquantile(scores, jnp.array([tail, 1 - tail], scores.dtype))
    bias = sign * corrected - means[best]
    estimate = BootstrapEstimate(
        best, sign * means[best], bias, corrected, interval, jnp.int32(Status.OK)
    )
    return calls.void_unless(valid & usable[best] & jnp.isfinite(corrected), estimate)


def _scramble(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser. Threefry for every row of every draw would dominate the cost."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _read_matrix(value: Data, name: str, rows: str) -> Any:
    matrix = arguments.as_array(value, name)
    if matrix.ndim != 2 or matrix.shape[0] < 2 or matrix.shape[1] < 1:
        raise ValueError(
            f"{name} must have shape ({rows}, configurations) with at least two {rows}, got "
            f"{matrix.shape}."
        )
    return matrix
