"""Corrections for the optimism of picking the best of many configurations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import ratio, times
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import are_repeats, kind_of, read_weights
from jaxcal._src.inputs.wrappers import Weights
from jaxcal._src.passes import calls, faults, reductions
from jaxcal._src.passes.reductions import SUM
from jaxcal._src.resampling.draws import Units, check_draws, map_draws, units_of
from jaxcal._src.resampling.folds import read_group_codes
from jaxcal._src.selection.independence import check_groups, check_rows, check_weights

_RARE = 5  # With fewer errors than this, resampling understates how many there could be.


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
        interval: The lower and upper percentile of those losses. If `best` makes fewer than five
            errors, the worse end is wider by the rule of three.
        status: `INVALID_INPUT` if no configuration is finite, or the weights are invalid.
    """

    best: jax.Array
    cv_loss: jax.Array
    bias: jax.Array
    corrected_loss: jax.Array
    interval: jax.Array
    status: jax.Array


class _Lead(NamedTuple):
    """The winner, and each loss less the winner's in its row: small, so float32 keeps it."""

    best: Any
    gaps: Any


_NO_LEAD = _Lead(None, None)


def tibshirani_bias(fold_losses: Data, *, higher_is_better: bool = False) -> TibshiraniEstimate:
    """Corrects the best cross-validated loss for the choice, from the folds' means alone.

    The bias is the mean over folds of the overall winner's loss less that of the fold's winner.
    It overcorrects on small folds: prefer `bootstrap_bias` where there are per-row losses.

    Args:
        fold_losses: A `(folds, configs)` matrix. A configuration with a NaN or an infinity never
            wins, and the first wins a tie. NumPy's float64 is compared in float64.
        higher_is_better: Whether the values are scores to maximise.

    Returns:
        A `TibshiraniEstimate`.

    References:
        Tibshirani and Tibshirani, "A bias correction for the minimum error rate in
        cross-validation", Annals of Applied Statistics, 2009.

    Example:
        >>> estimate = jaxcal.tibshirani_bias([[1.0, 2.0], [3.0, 2.5]])
        >>> print(estimate.best, estimate.cv_loss, estimate.bias, estimate.corrected_loss)
        0 2.0 0.25 2.25
    """
    losses = _read_matrix(fold_losses, "fold_losses", "folds")
    lead = _lead_in_float64(losses, None, higher_is_better)
    estimate = compiled(tibshirani, losses, higher_is_better, *lead)
    if calls.fetch(estimate.status) == Status.INVALID_INPUT:
        message = "Every configuration of fold_losses has a NaN or an infinity."
        raise InputError(message, argument="fold_losses", fault=Fault.NOT_FINITE)
    return estimate


def bootstrap_bias(
    key: jax.Array,
    losses: Data,
    *,
    sample_weight: Weights = None,
    groups: Data = None,
    draws: int = 1000,
    confidence: Scalar = 0.95,
    higher_is_better: bool = False,
) -> BootstrapEstimate:
    """Corrects the best cross-validated loss for the choice, and gives an interval.

    Each draw resamples the rows, picks its winner, and scores it on the rows not drawn.

    Args:
        key: A PRNG key.
        losses: A `(rows, configs)` matrix of out-of-fold losses, a row for each sample (BBC-CV) or
            each fold (BBC-F). A configuration with a NaN or an infinity never wins, and the first
            wins a tie. NumPy's float64 is compared in float64.
        sample_weight: Weights or a mask. A row is drawn whole, unless they are `Counts`.
        groups: An identifier for each row, such as its patient. Whole groups are then drawn.
        draws: The number of resamples. One that leaves no row out is dropped.
        confidence: The coverage of the interval.
        higher_is_better: Whether the values are scores to maximise.

    Returns:
        A `BootstrapEstimate`.

    References:
        Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
        efficient and accurate cross-validation", Machine Learning, 2018.

    Example:
        >>> import jax
        >>> no_errors = [[0.0]] * 100
        >>> print(jaxcal.bootstrap_bias(jax.random.key(0), no_errors).interval)
        [0.   0.03]
    """
    losses = _read_matrix(losses, "losses", "rows")
    weights = read_weights(sample_weight, losses.shape[:1])
    codes = read_group_codes(groups, len(losses), weights)
    draws, lead = (
        check_draws(draws, confidence),
        _lead_in_float64(losses, weights, higher_is_better),
    )
    arrays = losses, weights, codes, confidence, higher_is_better, lead
    repeats = are_repeats(kind_of(sample_weight, weights), codes)
    estimate = compiled(bootstrap, key, *arrays, draws=draws, repeats=repeats)
    if (status := calls.fetch(estimate.status)) is None:
        return estimate
    if status == Status.INVALID_INPUT:
        check_weights(weights, len(losses))
    check_groups(codes, weights)
    if status == Status.INVALID_INPUT:
        raise InputError(
            "Every configuration of losses has a NaN or an infinity, or no draw left a row out.",
            argument="losses",
            fault=Fault.NOT_FINITE,
        )
    if codes is None:
        check_rows(weights, len(losses), repeats)
    return estimate


def tibshirani(
    losses: jax.Array, higher_is_better: Any, best: Any = None, gaps: Any = None
) -> TibshiraniEstimate:
    """`tibshirani_bias` on a checked matrix, for its own winner or for that of a `_Lead`."""
    losses = losses.astype(arguments.float_type(losses))
    sign = jnp.where(higher_is_better, -1, 1).astype(losses.dtype)
    usable = jnp.all(jnp.isfinite(losses), axis=0)
    losses = jnp.where(usable[None], sign * losses, 0)
    means = jnp.mean(losses, axis=0)
    best = jnp.argmin(jnp.where(usable, means, jnp.inf)) if best is None else best
    gaps = losses - losses[:, best, None] if gaps is None else gaps
    missed = jnp.abs(jnp.min(jnp.where(usable[None], gaps, 0), axis=1))
    bias, error = jnp.mean(missed), jnp.std(missed, ddof=1) / len(missed) ** 0.5
    estimate = TibshiraniEstimate(
        best, sign * means[best], bias, sign * (means[best] + bias), error, jnp.int32(Status.OK)
    )
    return calls.nan_unless(usable[best], estimate)


def bootstrap(
    key: jax.Array,
    losses: jax.Array,
    weights: Any,
    groups: jax.Array | None,
    confidence: Any,
    higher_is_better: Any = False,
    lead: _Lead = _NO_LEAD,
    *,
    draws: int,
    repeats: bool,
    choose: Callable[[jax.Array], jax.Array] = jnp.argmin,
) -> BootstrapEstimate:
    """`bootstrap_bias` on a checked matrix. `choose` picks from mean losses, up to a constant."""
    losses = losses.astype(arguments.float_type(losses))
    sign = jnp.where(higher_is_better, -1, 1).astype(losses.dtype)
    w = jnp.broadcast_to(jnp.asarray(1 if weights is None else weights, losses.dtype), len(losses))
    valid = ~jnp.any(faults.any_of(faults.weight_faults(w))) & (confidence > 0) & (confidence < 1)
    valid &= True if groups is None else jnp.all((groups >= 0) | (w == 0))
    units = units_of(w > 0, groups)
    usable = jnp.all(jnp.isfinite(losses) | ~units.mask[:, None], axis=0)
    counted = units.mask[:, None] & usable[None]
    losses = jnp.where(counted, sign * losses, 0)
    means = ratio(jnp.sum(w[:, None] * losses, axis=0), jnp.sum(w))
    best = choose(jnp.where(usable, means, jnp.inf)) if lead.best is None else lead.best
    # Gaps to the winner keep the product accurate, and ties of 0/1 losses exact.
    gaps = losses - losses[:, best, None] if lead.gaps is None else jnp.where(counted, lead.gaps, 0)
    by_config = losses.T

    def draw(drawn: jax.Array, left_out: jax.Array) -> jax.Array:
        in_bag = ratio(times(drawn, gaps), jnp.sum(drawn))
        winner = choose(jnp.where(usable, in_bag, jnp.inf))
        score = ratio(jnp.sum(left_out * by_config[winner]), jnp.sum(left_out))
        return jnp.where(jnp.sum(left_out) > 0, score, jnp.nan)

    size = max(losses.shape)
    scores = map_draws(draw, key, units, w, are_repeats=repeats, draws=draws, elements=size)
    corrected, low, high = _mean_and_tails(scores, (1 - confidence) / 2)
    copies = jnp.ceil(w) if repeats else units.mask.astype(w.dtype)
    ends = jnp.stack([low, _allow_for_unseen_errors(high, by_config[best], units, copies, sign)])
    estimate = BootstrapEstimate(
        best,
        sign * means[best],
        corrected - means[best],
        sign * corrected,
        jnp.where(sign > 0, ends, -ends[::-1]),
        jnp.int32(Status.OK),
    )
    return calls.nan_unless(valid & usable[best] & jnp.isfinite(corrected), estimate)


def _mean_and_tails(scores: jax.Array, tail: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`nanmean` and two of `nanquantile`, in a third of the kernels."""
    rising = jnp.sort(scores)  # NaN comes last.
    count, total = reductions.reduce_last(
        lambda x: (jnp.where(x == x, jnp.ones_like(x), 0), jnp.where(x == x, x, 0)),
        (SUM, SUM),
        rising,
    )
    place = jnp.array([tail, 1 - tail], scores.dtype) * (count - 1)
    below, above = (rising[f(place).astype(jnp.int32)] for f in (jnp.floor, jnp.ceil))
    low, high = below + (place % 1) * (above - below)
    return total / count, low, high


def _allow_for_unseen_errors(
    high: jax.Array, losses: jax.Array, units: Units, copies: jax.Array, sign: jax.Array
) -> jax.Array:
    """The rule of three: n rows with next to no errors do not rule out a rate of 3 / n.

    A row without error has a loss of 0, or a score of 1 (here negated).
    """
    flawless = jnp.where((sign < 0) & (jnp.min(losses) == -1), -1, 0).astype(losses.dtype)
    excess = jnp.where(units.mask, jnp.abs(losses - flawless), 0)
    each = jnp.stack([copies, jnp.where(excess > 0, copies, 0)])
    rows, errors = jnp.sum(jnp.zeros_like(each).at[:, units.of_row].max(each), axis=1)
    size = jnp.where(errors > 0, jnp.max(excess), 1)
    wider = jnp.minimum(high + ratio(3 * size, rows), flawless + size)
    return jnp.where((errors < _RARE) & (2 * errors < rows), jnp.maximum(high, wider), high)


def _lead_in_float64(losses: Any, weights: Any, higher_is_better: Any) -> _Lead:
    """Compares on the host what the device would round to float32."""
    if not arguments.loses_precision(losses) or arguments.is_traced((weights, higher_is_better)):
        return _NO_LEAD
    w = np.broadcast_to(np.asarray(1 if weights is None else weights, np.float64), len(losses))
    signed = np.asarray(losses, np.float64) * (-1 if higher_is_better else 1)
    with np.errstate(all="ignore"):
        sums = np.sum(w[:, None] * signed, axis=0, where=w[:, None] > 0)
        best = np.argmin(np.where(np.isfinite(sums), sums, np.inf))
        return _Lead(np.int32(best), (signed - signed[:, best, None]).astype(np.float32))


def _read_matrix(value: Data, name: str, rows: str) -> Any:
    matrix = arguments.as_array(value, name)
    if matrix.ndim != 2 or matrix.shape[0] < 2 or matrix.shape[1] < 1:
        raise InputError(
            f"{name} must have shape ({rows}, configurations) with at least two {rows}, got "
            f"{matrix.shape}.",
            argument=name,
            fault=Fault.SHAPE,
        )
    return matrix
