"""The calibration summary that clinical and risk reports require."""

from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio, sums
from jaxcal._src.base.status import Status
from jaxcal._src.base.table import Table
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics import auc
from jaxcal._src.metrics.forecasts import Forecasts
from jaxcal._src.metrics.independence import ADVICE, Independence, independence_of
from jaxcal._src.metrics.lowess import smoothed_gaps
from jaxcal._src.passes import calls
from jaxcal._src.resampling import student
from jaxcal._src.resampling.draws import check_confidence
from jaxcal._src.solvers.logistic import Line, Problem, solve_intercept, solve_logistic
from jaxcal._src.solvers.logistic_model import inspect

_NAMES = ("slope", "intercept", "in_the_large", "observed_to_expected")
_MOST_STEPS = 100
_LARGEST_SCORE = 1e15  # Infinite logits are placed here, where their squares are finite.
_ADVICE: calls.Advice = {
    **ADVICE,
    Status.SEPARABLE: "a threshold on the predictions separates the outcomes, so the slope and the "
    "intercept have no finite estimate, and are NaN.",
    Status.NO_SIGNAL: "all predictions are equal, so the slope and the intercept are NaN.",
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
        auc: As `roc_auc`.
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
    auc: jax.Array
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

    It judges class 1 of two classes, in one column or two, and the top label of more. Intervals
    are Wald's, that of observed to expected on the log scale. With `groups` or `SamplingWeights`
    the standard errors are sandwich estimates, and the intervals use Student's t. The gaps are
    from lowess: a local line with tricube weights over the nearest two thirds of the rows.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Counts of rows, a boolean mask, or `SamplingWeights`.
        groups: An identifier for each row, shared by rows that are not independent.
        confidence: The level of the intervals.

    Returns:
        A `CalibrationSummary`: a dict in which `slope`, `intercept`, `in_the_large` and
        `observed_to_expected` are each an `Estimate`, and `ici`, `e50`, `e90`, `emax`, `auc` and
        `status` are scalars.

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
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, groups=groups, tiled=True)
    check_confidence(confidence)
    summary, report = calls.execute(_summarize, inputs, confidence)
    calls.announce(report, inputs, uses_eps=True, advice=_ADVICE)
    return summary


def _summarize(samples: Samples, confidence: jax.Array) -> calls.Flagged:
    (y, event), w = auc.risk_of(samples), samples.weights.ravel()
    s, p = jnp.clip(event.logits(), -_LARGEST_SCORE, _LARGEST_SCORE), event.probabilities()
    problem = Problem(s, y, ratio(w, samples.total), jnp.zeros((), w.dtype))
    overview = inspect(lax.stop_gradient(problem))
    separated, one_class = overview.separated, overview.one_class
    line = solve_logistic(problem, samples.valid & ~separated, _MOST_STEPS)
    offset = solve_intercept(problem, samples.valid & ~one_class, _MOST_STEPS)
    status = jnp.where(overview.low == overview.high, Status.NO_SIGNAL, Status.SEPARABLE)
    status = jnp.where(separated, status, line.status)
    status = jnp.where(offset.status == Status.MAX_ITER, Status.MAX_ITER, status)

    parts = independence_of(samples)
    reach = student.normal_reach(jnp.asarray(confidence, w.dtype))
    reach = reach if parts.are_counts else student.widened(reach, parts.size)
    values, errors = _estimates(line, offset.b, s, Forecasts(y, p, w), parts)
    is_ratio, is_lost = np.arange(4) == 3, separated & (np.arange(4) < 2)
    values, errors = (jnp.where(is_lost, jnp.nan, x) for x in (values, errors))
    low, high = (
        jnp.where(is_ratio, values * jnp.exp(jnp.where(is_ratio, step, 0)), values + step)
        for step in (-reach * errors, reach * errors)
    )
    table = Estimate(values, jnp.where(is_ratio, values * errors, errors), low, high)
    summary: dict[str, object] = {name: calls.member(table, i) for i, name in enumerate(_NAMES)}

    order = auc.order_of(event, w)
    p, y, w = map(order.arrange, (p, y, w))
    summary |= smoothed_gaps(p, y, w, order.first)
    summary |= {"auc": auc.area(y, w, order)[0], "status": status.astype(jnp.int32)}
    is_level = (confidence > 0) & (confidence < 1)
    return calls.Flagged(
        Table(summary), parts.flags | {Fault.ONE_CLASS: one_class, Fault.OPTION: ~is_level}
    )


def _estimates(
    line: Line, shift: jax.Array, s: jax.Array, forecasts: Forecasts, parts: Independence
) -> tuple[jax.Array, jax.Array]:
    """The values of `_NAMES` and their standard errors, that of the ratio for its logarithm."""
    y, p, w = forecasts

    def derivatives(log_odds: jax.Array) -> tuple[jax.Array, jax.Array]:
        q, rest = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
        return w * (y * rest - (1 - y) * q), w * q * rest

    residual, curvature = derivatives(line.a * s + line.b)
    shift_residual, shift_curvature = derivatives(s + shift)
    mass, lever, shift_mass, observed, others, expected = sums(
        curvature, curvature * s, shift_curvature, w * y, w * (1 - y), w * p
    )
    # About this centre the Hessian of the line is diagonal.
    centre = ratio(lever, mass)
    moment = jnp.sum(curvature * (s - centre) ** 2)
    moment = jnp.where(moment > 0, moment, 1)
    values = jnp.stack([line.a, line.b, shift, observed / expected])
    if parts.are_counts:
        of_ratio = others / (observed + others) / observed
        variances = [1 / moment, 1 / mass + centre**2 / moment, 1 / shift_mass, of_ratio]
        return values, jnp.sqrt(jnp.stack(variances))
    on_slope = residual * (s - centre) / moment
    on_intercept = residual / mass - centre * on_slope
    on_ratio = w * (y / observed - p / expected)
    return values, parts.spreads(on_slope, on_intercept, shift_residual / shift_mass, on_ratio)
