"""Binned calibration error, and the reliability curve."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.forecasts import Forecasts, forecasts_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank, sum_by_bin

MOST_BINS = 100_000


class ReliabilityCurve(NamedTuple):
    """What was predicted and what happened, bin by bin.

    Attributes:
        confidence: The mean predicted probability; NaN in an empty bin.
        frequency: How often the event happened; NaN in an empty bin.
        counts: The number of rows, or the sum of their weights.
        edges: The `bins + 1` edges, from 0 to 1.
    """

    confidence: jax.Array
    frequency: jax.Array
    counts: jax.Array
    edges: jax.Array


class Tally(NamedTuple):
    """Sums by bin of w, w·y and w·(y - p). Tallies of different rows add."""

    weight: jax.Array
    events: jax.Array
    gap: jax.Array


def calibration_error(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    bins: int = 15,
    strategy: str = "uniform",
    norm: str = "l1",
    classwise: bool = False,
    debiased: bool = False,
) -> jax.Array:
    """The gap between predicted and observed frequency, over bins (Naeini et al., 2015).

    It judges class 1 for binary predictions, and the top label for `(..., k)` ones.

    Args:
        y_true: Labels.
        y_pred: Probabilities.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask.
        bins: The number of bins, each (lo, hi], with 0 in the first.
        strategy: "uniform" for equal widths; "quantile" for equal mass, with ties kept together.
        norm: How the bins' gaps combine: "l1", "l2" or "max".
        classwise: Judge each class against the rest, and combine the classes by `norm`.
        debiased: With "l2", subtract each bin's sampling variance (Kumar et al., 2019).

    Example:
        >>> print(f"{jaxcal.calibration_error([0, 0, 1, 0], [0.2, 0.2, 0.8, 0.8], bins=4):.2f}")
        0.25
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight)
    check_norm(norm, debiased)
    options = {"norm": norm, "classwise": bool(classwise), "debiased": bool(debiased)}
    return calls.run(_calibration_error, inputs, binning=_binning(bins, strategy), **options)


def reliability_curve(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    bins: int = 15,
    strategy: str = "uniform",
) -> ReliabilityCurve:
    """The bins behind `calibration_error`, empty ones included so that shapes are static."""
    inputs = read_inputs(y_true, y_pred, logits, sample_weight)
    return calls.run(_reliability_curve, inputs, binning=_binning(bins, strategy))


def check_norm(norm: str, debiased: bool) -> None:
    """Refuses an unknown norm, and debiasing for one that has no such form."""
    if arguments.choice(norm, "norm", ("l1", "l2", "max")) != "l2" and debiased:
        raise ValueError(f"debiased=True needs norm='l2', got norm={norm!r}.")


def uniform_edges(bins: int, dtype: jnp.dtype) -> jax.Array:
    """Equal-width edges, rounded once, so that a probability typed as an edge equals it."""
    return jnp.asarray(np.arange(bins + 1) / bins, dtype)


def tally(forecasts: Forecasts, bins: int, strategy: str = "uniform") -> tuple[Tally, jax.Array]:
    """Returns the sums by bin, and the edges."""
    y, p, w = forecasts
    if strategy == "uniform":
        edges = uniform_edges(bins, p.dtype)
        nearest = jnp.clip((p * bins + 0.5).astype(jnp.int32), 0, bins)
        index = jnp.maximum(nearest - (p <= edges.at[nearest].get(mode="promise_in_bounds")), 0)
    else:
        edges = _quantile_edges(forecasts, bins)
        index = jnp.searchsorted(edges[1:-1], p, side="left")
    return Tally(*(sum_by_bin(x, index, bins) for x in (w, w * y, w * (y - p)))), edges


def error_of(sums: Tally, norm: str, debiased: bool) -> jax.Array:
    """The error of a tally; leading axes are classes, and are combined by the same norm."""
    if norm == "max":
        return jnp.max(jnp.abs(ratio(sums.gap, sums.weight)))
    if norm == "l1":
        return ratio(jnp.sum(jnp.abs(sums.gap)), jnp.sum(sums.weight))
    squares = ratio(sums.gap, sums.weight) ** 2
    if debiased:
        rate = ratio(sums.events, sums.weight)
        squares = jnp.where(
            sums.weight >= 2, squares - ratio(rate * (1 - rate), sums.weight - 1), 0
        )
    mean = ratio(jnp.sum(sums.weight * squares), jnp.sum(sums.weight))
    return jnp.where(mean > 0, jnp.sqrt(jnp.where(mean > 0, mean, 1)), 0)


def curve_of(sums: Tally, edges: jax.Array) -> ReliabilityCurve:
    """The reliability curve of a tally."""
    confidence, frequency = (
        jnp.where(sums.weight > 0, jnp.clip(ratio(x, sums.weight), 0, 1), jnp.nan)
        for x in (sums.events - sums.gap, sums.events)
    )
    return ReliabilityCurve(confidence, frequency, sums.weight, edges)


def _binning(bins: int, strategy: str) -> tuple[int, str]:
    bins = arguments.count(bins, "bins", 1, MOST_BINS)
    return bins, arguments.choice(strategy, "strategy", ("uniform", "quantile"))


def _calibration_error(
    samples: Samples, *, binning: tuple[int, str], norm: str, classwise: bool, debiased: bool
) -> jax.Array:
    if not classwise or samples.raw.is_binary:
        return error_of(tally(forecasts_of(samples), *binning)[0], norm, debiased)
    k, w = samples.raw.classes, samples.weights.ravel()
    y, p = samples.targets().reshape(-1, k), samples.predictions.probabilities().reshape(-1, k)
    sums = jax.vmap(lambda y, p: tally(Forecasts(y, p, w), *binning)[0], in_axes=1)(y, p)
    return error_of(sums, norm, debiased)


def _reliability_curve(samples: Samples, *, binning: tuple[int, str]) -> ReliabilityCurve:
    return curve_of(*tally(forecasts_of(samples), *binning))


def _quantile_edges(forecasts: Forecasts, bins: int) -> jax.Array:
    """The lower neighbours of the interpolated quantiles, which bin the rows as those would."""
    ranked = rank(forecasts.p, None, forecasts.y, forecasts.w)
    cumulative, live = jnp.cumsum(ranked.weights), ranked.weights > 0
    one_row = jnp.min(ranked.weights, where=live, initial=1)
    wanted = jnp.arange(1, bins) * (cumulative[-1] - one_row)
    position = jnp.searchsorted(cumulative * bins, wanted, side="right")
    inner = ranked.scores[jnp.minimum(position, jnp.sum(live) - 1)]
    return jnp.pad(inner, 1, constant_values=(0, 1))
