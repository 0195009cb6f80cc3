"""The calibration summary that clinical and risk reports require."""

from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
from jax import lax

from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Status
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics import auc
from jaxcal._src.metrics.independence import Independence, independence_of
from jaxcal._src.metrics.lowess import smoothed_gaps
from jaxcal._src.passes import calls
from jaxcal._src.resampling import student
from jaxcal._src.resampling.draws import check_confidence
from jaxcal._src.solvers.logistic import Problem, solve_intercept, solve_logistic
from jaxcal._src.solvers.logistic_model import inspect

_MOST_STEPS = 100
_LARGEST_SCORE = 1e15  # Infinite logits are placed here, where their squares are finite.
_ADVICE: calls.Advice = {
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
    parts, one_class = independence_of(samples), auc.has_one_outcome(y, w)
    problem = Problem(s, y, ratio(w, samples.total), jnp.zeros((), w.dtype))
    low, high, separated, *_ = inspect(lax.stop_gradient(problem))
    usable = samples.valid & ~one_class
    line = solve_logistic(problem, usable & ~separated, _MOST_STEPS)
    offset = solve_intercept(problem, usable, _MOST_STEPS)
    status = jnp.where(low == high, Status.NO_SIGNAL, Status.SEPARABLE)
    status = jnp.where(separated, status, line.status)

    reach = student.normal_reach(jnp.asarray(confidence, w.dtype))
    reach = reach if parts.are_counts else student.widened(reach, parts.size)
    values = jnp.stack([line.a, line.b, offset.b, ratio(jnp.sum(w * y), jnp.sum(w * p))])
    errors = jnp.stack(
        [
            *_line_errors(line.a * s + line.b, s, y, w, parts),
            _offset_error(s + offset.b, y, w, parts),
            _log_ratio_error(p, y, w, parts),
        ]
    )
    place = jnp.arange(4)
    values, errors = (jnp.where(separated & (place < 2), jnp.nan, x) for x in (values, errors))
    ends = (
        jnp.where(place == 3, values * jnp.exp(step), values + step)
        for step in (-reach * errors, reach * errors)
    )
    table = Estimate(values, jnp.where(place == 3, values * errors, errors), *ends)
    names = ("slope", "intercept", "in_the_large", "observed_to_expected")

    order = auc.order_of(event, w)
    p, y, w = map(order.arrange, (p, y, w))
    summary = {name: calls.member(table, i) for i, name in enumerate(names)}
    summary |= smoothed_gaps(p, y, w, order.first)  # type: ignore[arg-type]
    status = jnp.where(offset.status == Status.MAX_ITER, Status.MAX_ITER, status).astype(jnp.int32)
    flags = parts.flags | {
        Fault.ONE_CLASS: one_class,
        Fault.OPTION: ~((confidence > 0) & (confidence < 1)),
    }
    return calls.Flagged(summary | {"auc": auc.area(y, w, order), "status": status}, flags)


def _derivatives(u: jax.Array, y: jax.Array, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's weighted residual and curvature, at the log-odds `u`."""
    q, rest = jax.nn.sigmoid(u), jax.nn.sigmoid(-u)
    return w * (y * rest - (1 - y) * q), w * q * rest


def _line_errors(
    u: jax.Array, s: jax.Array, y: jax.Array, w: jax.Array, parts: Independence
) -> tuple[jax.Array, jax.Array]:
    """Those of slope and intercept. About the scores' weighted centre the Hessian is diagonal."""
    residual, curvature = _derivatives(u, y, w)
    mass = jnp.sum(curvature)
    centre = jnp.sum(curvature * s) / mass
    moment = jnp.sum(curvature * (s - centre) ** 2)
    if parts.are_counts:
        return lax.rsqrt(moment), jnp.sqrt(1 / mass + centre**2 / moment)
    on_slope = residual * (s - centre) / moment
    return parts.spread(on_slope), parts.spread(residual / mass - centre * on_slope)


def _offset_error(u: jax.Array, y: jax.Array, w: jax.Array, parts: Independence) -> jax.Array:
    residual, curvature = _derivatives(u, y, w)
    mass = jnp.sum(curvature)
    return lax.rsqrt(mass) if parts.are_counts else parts.spread(residual / mass)


def _log_ratio_error(p: jax.Array, y: jax.Array, w: jax.Array, parts: Independence) -> jax.Array:
    observed = jnp.sum(w * y)
    if parts.are_counts:
        return jnp.sqrt(jnp.sum(w * (1 - y)) / jnp.sum(w) / observed)
    return parts.spread(w * (y / observed - p / jnp.sum(w * p)))
