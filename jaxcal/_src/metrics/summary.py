"""The calibration summary that clinical and risk reports require."""

from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio, root, sums
from jaxcal._src.base.status import Status
from jaxcal._src.base.table import Table
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics import auc
from jaxcal._src.metrics.forecasts import event_of, forecasts_of, log_odds_of, sort_key
from jaxcal._src.metrics.independence import ADVICE, Independence, independence_of
from jaxcal._src.metrics.lowess import smoothed_gaps
from jaxcal._src.passes import calls
from jaxcal._src.resampling import student
from jaxcal._src.resampling.draws import check_confidence
from jaxcal._src.solvers.logistic import Problem, solve_intercept, solve_logistic
from jaxcal._src.solvers.logistic_model import inspect

_NAMES = ("slope", "intercept", "in_the_large", "observed_to_expected")
_MOST_STEPS = 100
_ADVICE: calls.Advice = {
    **ADVICE,
    Status.SEPARABLE: "a threshold on the predictions separates the outcomes, so the slope and the "
    "intercept have no finite estimate, and are NaN.",
    Status.NO_SIGNAL: "the predictions are all equal, or all 0 or 1, so the slope and the "
    "intercept are NaN.",
    Status.NOT_RISING: "the slope is not positive. Check that the predictions are the chance of "
    "class 1.",
    Status.MAX_ITER: "a logistic regression did not converge. Look for extreme logits.",
}


class Estimate(NamedTuple):
    """A number with its uncertainty.

    Attributes:
        value: The estimate.
        standard_error: Its standard deviation over samples like this one.
        low: The lower end of its confidence interval.
        high: The upper end.
    """

    value: jax.Array
    standard_error: jax.Array
    low: jax.Array
    high: jax.Array


class CalibrationSummary(TypedDict):
    """The dict that `calibration_summary` returns. Its gaps are |smoothed frequency - p|.

    Attributes:
        slope: Of the logistic regression of the outcome on the log-odds. It is 1 if calibrated,
            and below 1 if overconfident.
        intercept: Of the same regression; 0 if calibrated.
        in_the_large: The intercept with the slope held at 1. Above 0, the risks are too low.
        observed_to_expected: The number of events, over the sum of their predicted chances.
        ici: The integrated calibration index: the mean gap.
        e50: The median gap.
        e90: The gaps' 90th percentile.
        emax: The largest gap.
        ici_interval: `ici` with its interval, which starts at 0 unless noise cannot explain it.
        auc: As `roc_auc`.
        auc_interval: `auc` with its score interval, and DeLong's standard error.
        events: The number of events. Sampling weights do not change it.
        certain: Likewise for forecasts of exactly 0 or 1, which the regressions leave out.
        certain_and_wrong: Those of them that were wrong.
        status: How the regressions ended. With `SEPARABLE` or `NO_SIGNAL` there is no slope, and
            `slope` and `intercept` are NaN.
    """

    slope: Estimate
    intercept: Estimate
    in_the_large: Estimate
    observed_to_expected: Estimate
    ici: jax.Array
    e50: jax.Array
    e90: jax.Array
    emax: jax.Array
    ici_interval: Estimate
    auc: jax.Array
    auc_interval: Estimate
    events: jax.Array
    certain: jax.Array
    certain_and_wrong: jax.Array
    status: jax.Array


def calibration_summary(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    groups: Data = None,
    confidence: Scalar = 0.95,
) -> CalibrationSummary:
    """The standard figures of a risk model's validation: slope, intercept, O/E, ICI and AUC.

    It judges class 1 of two classes, and the top label of more. The regressions leave out
    forecasts of exactly 0 or 1, which are counted apart. Their intervals are Wald's, and that of
    observed to expected is on the log scale. With `groups` or sampling weights the standard errors
    are sandwich estimates, and the intervals use Student's t. The gaps are from lowess: a local
    line with tricube weights over the nearest two thirds of the rows.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: A boolean mask, `Counts` or `SamplingWeights`.
        groups: An identifier for each row, shared by rows that are not independent. With
            several sample axes, it defaults to the first.
        confidence: The level of the intervals.

    Returns:
        A `CalibrationSummary`: a dict of scalars and `Estimate`s that prints as a table, and whose
        `to_frame()` makes a `pandas.DataFrame`.

    Raises:
        InputError: If there is only one outcome, or one group. Under `jit` the result is NaN.

    References:
        Cox, "Two further applications of a model for binary regression", Biometrika 45, 1958.
        Van Calster et al., "Calibration: the Achilles heel of predictive analytics", BMC Medicine
        17, 2019. Austin and Steyerberg, "The Integrated Calibration Index (ICI) and related
        metrics", Statistics in Medicine 38, 2019.

    Example:
        >>> y, p = [0, 0, 0, 1, 0, 1, 1, 1] * 25, ([0.1] * 4 + [0.9] * 4) * 25
        >>> print(*(f"{x:.3f}" for x in jaxcal.calibration_summary(y, p)["slope"]))
        0.500 0.074 0.354 0.646
    """
    given = y_true, y_pred, logits, sample_weight
    inputs = read_inputs(*given, groups=groups, clustered=True, tiled=True)
    check_confidence(confidence)
    summary, diagnostics = calls.execute(
        _summarize, inputs._replace(allows_infinite=True), confidence
    )
    calls.announce(diagnostics, inputs, advice=_ADVICE)
    return summary


def _summarize(samples: Samples, confidence: jax.Array) -> calls.Flagged:
    parts, event = independence_of(samples), event_of(samples)
    order = auc.order_of(sort_key(event), parts.weights)
    given = forecasts_of(samples).y, event.probabilities(), parts.weights, *log_odds_of(event)
    y, p, w, s, is_certain = map(order.arrange, given)
    units = parts.units._replace(of_row=order.arrange(parts.units.of_row))
    parts = parts._replace(units=units, weights=w)
    reach = student.normal_reach(jnp.asarray(confidence, w.dtype))
    reach = jnp.where(parts.are_counts, reach, student.widened(reach, parts.size))

    values, errors, status = _estimates(y, p, s, is_certain, parts, samples.valid)
    is_ratio = np.arange(4) == 3
    low, high = (
        jnp.where(is_ratio, values * jnp.exp(jnp.where(is_ratio, step, 0)), values + step)
        for step in (-reach * errors, reach * errors)
    )
    table = Estimate(values, jnp.where(is_ratio, values * errors, errors), low, high)
    summary = Table({name: calls.member(table, i) for i, name in enumerate(_NAMES)})

    gaps, ici_interval = smoothed_gaps(p, y, order.first, parts, reach)
    summary |= gaps | {"ici_interval": Estimate(gaps["ici"], *ici_interval)}
    area, one_class = auc.area(y, w, order)
    (variance,) = parts.variances(auc.influence(area, y, w, order))
    ends = auc.interval(area, variance, y, parts, confidence)
    summary |= {"auc": area, "auc_interval": Estimate(area, root(variance), *ends)}
    n = jnp.where(parts.is_sampling, jnp.sign(w), w)
    counts = sums(n * y, n * is_certain, n * is_certain * jnp.where(s > 0, 1 - y, y))
    summary |= zip(("events", "certain", "certain_and_wrong"), counts, strict=True)
    summary["status"] = status.astype(jnp.int32)
    is_level = (confidence > 0) & (confidence < 1)
    return calls.Flagged(
        summary, parts.flags | {Fault.ONE_CLASS: one_class, Fault.OPTION: ~is_level}
    )


def _estimates(
    y: jax.Array,
    p: jax.Array,
    s: jax.Array,
    is_certain: jax.Array,
    parts: Independence,
    valid: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The values of `_NAMES`, their standard errors (the ratio's for its log), and the status."""
    w = parts.weights
    fitted = jnp.where(is_certain, 0, w)
    problem = Problem(s, y, ratio(fitted, jnp.sum(fitted)), jnp.zeros((), w.dtype))
    overview = inspect(lax.stop_gradient(problem))
    is_flat = ~(overview.low < overview.high)
    no_offset = overview.one_class | ~jnp.any(fitted > 0)
    no_line = overview.separated | no_offset
    line = solve_logistic(problem, valid & ~no_line, _MOST_STEPS)
    offset = solve_intercept(problem, valid & ~no_offset, _MOST_STEPS)
    status = jnp.where(no_line, jnp.where(is_flat, Status.NO_SIGNAL, Status.SEPARABLE), line.status)
    status = jnp.where(offset.status == Status.MAX_ITER, Status.MAX_ITER, status)

    def derivatives(log_odds: jax.Array) -> tuple[jax.Array, jax.Array]:
        q, rest = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
        return jnp.where(is_certain, 0, y * rest - (1 - y) * q), fitted * q * rest

    residual, curvature = derivatives(line.a * s + line.b)
    shift_residual, shift_curvature = derivatives(s + offset.b)
    mass, lever, shift_mass, observed, others, expected = sums(
        curvature, curvature * s, shift_curvature, w * y, w * (1 - y), w * p
    )
    # About this centre the Hessian of the line is diagonal.
    centre = ratio(lever, mass)
    moment = jnp.sum(curvature * (s - centre) ** 2)
    moment = jnp.where(moment > 0, moment, 1)
    of_ratio = others / (observed + others) / observed
    variances = jnp.stack([1 / moment, 1 / mass + centre**2 / moment, 1 / shift_mass, of_ratio])
    if parts.are_counts is not np.True_:
        on_slope = residual * (s - centre) / moment
        on_intercept = residual / mass - centre * on_slope
        on_ratio = y / observed - p / expected
        sandwich = parts.variances(on_slope, on_intercept, shift_residual / shift_mass, on_ratio)
        variances = jnp.where(parts.are_counts, variances, sandwich)
    values = jnp.stack([line.a, line.b, offset.b, observed / expected])
    is_lost = jnp.stack([no_line, no_line, no_offset, jnp.zeros_like(no_line)])
    values, errors = (jnp.where(is_lost, jnp.nan, x) for x in (values, jnp.sqrt(variances)))
    return values, errors, status
