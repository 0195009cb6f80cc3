"""Binned calibration error, and the reliability curve."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import ratio, root
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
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
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    bins: int = 15,
    strategy: str = "uniform",
    norm: str = "l1",
    classwise: bool = False,
    debiased: bool = False,
) -> jax.Array:
    """The gap between predicted and observed frequency over bins: the ECE, by default.

    With n_b of the n rows in bin b, it is Σ (n_b / n)·|frequency_b - confidence_b|. It judges
    class 1 of two classes, and the top label of more. It is above 0 even for a calibrated model:
    `bootstrap` gives an interval that allows for that, and `calibration_test` a p-value.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected` unless `classwise`.
        sample_weight: Weights, a boolean mask, or `SamplingWeights`.
        bins: The number of bins, each (lo, hi], with 0 in the first.
        strategy: "uniform" for equal widths; "quantile" for equal mass, with ties kept together.
        norm: How the bins' gaps combine: "l1", "l2" or "max".
        classwise: Judge each class against the rest, and combine the classes by `norm`.
        debiased: With "l2", subtract each bin's sampling variance (Kumar et al., 2019).

    Returns:
        A scalar from 0 to 1.

    References:
        Naeini, Cooper and Hauskrecht, "Obtaining Well Calibrated Probabilities Using Bayesian
        Binning", AAAI 2015. Kumar, Liang and Ma, "Verified Uncertainty Calibration", NeurIPS 2019.

    Example:
        >>> print(f"{jaxcal.calibration_error([0, 0, 1, 0], [0.2, 0.2, 0.8, 0.8], bins=4):.2f}")
        0.25
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=not classwise)
    check_norm(norm, debiased)
    bins, strategy = _binning(bins, strategy)
    options = {"norm": norm, "classwise": bool(classwise), "debiased": bool(debiased)}
    return calls.run(_calibration_error, inputs, bins=bins, strategy=strategy, **options)


def reliability_curve(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    bins: int = 15,
    strategy: str = "uniform",
) -> ReliabilityCurve:
    """The points of a reliability diagram: the bins behind `calibration_error`.

    It judges class 1 of two classes, and the top label of more. Empty bins are kept,
    so that shapes are static.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes, or `Projected`.
        sample_weight: Weights or a boolean mask.
        bins: The number of bins, each (lo, hi], with 0 in the first.
        strategy: "uniform" for equal widths; "quantile" for equal mass, with ties kept together.

    Returns:
        A `ReliabilityCurve`: each bin's `confidence`, `frequency` and `counts`, and the `edges`.

    References:
        DeGroot and Fienberg, "The comparison and evaluation of forecasters", The Statistician 32,
        1983.

    Example:
        >>> curve = jaxcal.reliability_curve([0, 0, 1, 0], [0.25, 0.25, 0.75, 0.75], bins=2)
        >>> print(curve.confidence, curve.frequency)
        [0.25 0.75] [0.  0.5]
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, tiled=True)
    return calls.run(_reliability_curve, inputs, binning=_binning(bins, strategy))


def check_norm(norm: str, debiased: bool) -> None:
    """Refuses an unknown norm, and debiasing for one that has no such form."""
    if arguments.choice(norm, "norm", ("l1", "l2", "max")) != "l2" and debiased:
        raise arguments.bad_option("debiased", f"needs norm='l2', got norm={norm!r}.")


def uniform_edges(bins: int, dtype: jnp.dtype) -> jax.Array:
    """Equal-width edges, rounded once, so that a probability typed as an edge equals it."""
    return jnp.asarray(np.arange(bins + 1) / bins, dtype)


def tally(forecasts: Forecasts, bins: int, strategy: str = "uniform") -> tuple[Tally, jax.Array]:
    """Returns the sums by bin, and the edges."""
    return _tallier(forecasts, bins, strategy)(forecasts.w)


def tally_by_weights(
    samples: Samples, bins: int, strategy: str, classwise: bool
) -> Callable[[jax.Array], Tally]:
    """The sums behind `calibration_error` as a function of the weights."""
    binning = _binning(bins, strategy)
    if not classwise or samples.raw.is_binary:
        count = _tallier(forecasts_of(samples), *binning)
        return lambda weights: count(weights)[0]
    k = samples.raw.classes
    y, p = samples.targets().reshape(-1, k), samples.predictions.probabilities().reshape(-1, k)

    def of_class(y: jax.Array, p: jax.Array, weights: jax.Array) -> Tally:
        return _tallier(Forecasts(y, p, samples.weights.ravel()), *binning)(weights)[0]

    return lambda weights: jax.vmap(of_class, in_axes=(1, 1, None))(y, p, weights)


def error_by_weights(
    samples: Samples, *, bins: int, strategy: str, norm: str, classwise: bool, debiased: bool
) -> Callable[[jax.Array], jax.Array]:
    """`calibration_error` as a function of the weights."""
    check_norm(norm, debiased)
    count = tally_by_weights(samples, bins, strategy, classwise)
    return lambda weights: error_of(count(weights), norm, debiased)


def curve_by_weights(
    samples: Samples, *, bins: int, strategy: str
) -> Callable[[jax.Array], ReliabilityCurve]:
    """`reliability_curve` as a function of the weights."""
    count = _tallier(forecasts_of(samples), *_binning(bins, strategy))
    return lambda weights: curve_of(*count(weights))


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
    return root(ratio(jnp.sum(sums.weight * squares), jnp.sum(sums.weight)))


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


def _calibration_error(samples: Samples, **options: Any) -> jax.Array:
    return error_by_weights(samples, **options)(samples.weights.ravel())


def _reliability_curve(samples: Samples, *, binning: tuple[int, str]) -> ReliabilityCurve:
    return curve_of(*tally(forecasts_of(samples), *binning))


def _tallier(
    forecasts: Forecasts, bins: int, strategy: str
) -> Callable[[jax.Array], tuple[Tally, jax.Array]]:
    """`tally` for any weights that are 0 where the forecasts' are. It sorts or bins only once."""
    y, p, given = forecasts

    def sums(index: jax.Array, w: jax.Array) -> Tally:
        return Tally(*(sum_by_bin(x, index, bins) for x in (w, w * y, w * (y - p))))

    if strategy == "uniform":
        edges = uniform_edges(bins, p.dtype)
        nearest = jnp.clip((p * bins + 0.5).astype(jnp.int32), 0, bins)
        index = jnp.maximum(nearest - (p <= edges.at[nearest].get(mode="promise_in_bounds")), 0)
        return lambda w: (sums(index, w), edges)
    ranked = rank(p, None, jax.lax.iota(jnp.int32, p.size), given)

    def by_quantile(w: jax.Array) -> tuple[Tally, jax.Array]:
        edges = _quantile_edges(ranked.scores, w[ranked.outcomes], bins)
        return sums(jnp.searchsorted(edges[1:-1], p, side="left"), w), edges

    return by_quantile


def _quantile_edges(rising: jax.Array, weights: jax.Array, bins: int) -> jax.Array:
    """The lower neighbours of the interpolated quantiles, which bin the rows as those would."""
    cumulative, mask = jnp.cumsum(weights), weights > 0
    one_row = jnp.min(weights, where=mask, initial=1)
    # The slack keeps rounding from deciding a quantile that falls exactly on a row.
    wanted = jnp.arange(1, bins) * (cumulative[-1] - one_row) + one_row / 20
    if arguments.is_fixed(weights.shape):
        position = jnp.searchsorted(cumulative * bins, wanted, side="right")
    else:  # JAX cannot search a symbolic length.
        position = jnp.sum(cumulative[None] * bins <= wanted[:, None], axis=1)
    inner = jnp.minimum(
        rising.at[position].get(mode="clip"), jnp.max(rising, where=mask, initial=0)
    )
    return jnp.pad(inner, 1, constant_values=(0, 1))
