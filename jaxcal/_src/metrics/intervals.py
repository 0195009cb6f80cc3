"""Bootstrap intervals for any metric, and paired comparisons of models."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base import table
from jaxcal._src.base.errors import Fault
from jaxcal._src.base.sharding import compiled, fetch
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.stacks import read_stack
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.callables import Metric
from jaxcal._src.metrics.independence import independence_of
from jaxcal._src.metrics.reweighting import reweighted
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.resampling import student
from jaxcal._src.resampling.draws import FEW_GROUPS, check_confidence, map_weights

T = TypeVar("T")


class BootstrapInterval(NamedTuple, Generic[T]):
    """A metric with its uncertainty. The first four fields have the structure of its result.

    Attributes:
        value: The metric on the data as given.
        standard_error: Its standard deviation over the draws.
        low: The lower end of the interval.
        high: The upper end.
        status: The most serious among the value's and the draws'. A draw with no finite result
            counts as `NO_SIGNAL`.
        failed_draws: How many draws had no finite result, or a worse status than the value's.
            The first kind are left out of the interval, and the second stay in.
    """

    value: T
    standard_error: T
    low: T
    high: T
    status: jax.Array
    failed_draws: jax.Array


class Comparison(NamedTuple, Generic[T]):
    """Paired differences. Every array has a first axis with one entry a model.

    Attributes:
        value: The metric of each model.
        difference: That, minus the reference's.
        standard_error: Of the difference.
        low: The lower end of the difference's interval.
        high: The upper end.
        p_value: Two-sided, for a difference of 0, and not adjusted for the number of models. It
            is 1 for the reference.
        status: As in `BootstrapInterval`: the more serious of the model's and the reference's.
        failed_draws: As there, for each model.
    """

    value: T
    difference: T
    standard_error: T
    low: T
    high: T
    p_value: T
    status: jax.Array
    failed_draws: jax.Array

    def __repr__(self) -> str:
        return table.as_text(self)

    def to_frame(self) -> Any:
        """A `pandas.DataFrame` with a row for each model."""
        return table.as_frame(self)


class _Draws(NamedTuple):
    """`values` holds the metric on the data, and then on each draw."""

    values: Any
    size: jax.Array
    status: jax.Array
    failed: jax.Array


def bootstrap(
    key: jax.Array,
    metric: Callable[..., T],
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    groups: Data = None,
    draws: int = 1000,
    confidence: Scalar = 0.95,
) -> BootstrapInterval[T]:
    """A standard error and a percentile interval for any metric, by resampling rows or groups.

    Each draw is a vector of weights, so a metric that fits something fits it again. The
    percentiles are moved outward as Student's t would be, which matters below 100 rows or groups.
    A binned calibration error is biased upward: its interval never reaches 0, and is no test.

    Args:
        key: A PRNG key.
        metric: A function like `jaxcal.log_loss` that JAX can trace, and that returns a number
            or a pytree of them. It must weigh rows by its keyword `sample_weight`. Set its options
            with `functools.partial`.
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Counts of independent rows, a boolean mask, or `SamplingWeights`.
        groups: An identifier for each row. Rows that share one are resampled together.
        draws: The number of resamples.
        confidence: The level of the interval.

    Returns:
        A `BootstrapInterval`, with `value`, `standard_error`, `low`, `high`, `status` and
        `failed_draws`.

    Raises:
        InputError: If there are not two rows or groups to resample, or the metric has no value on
            the data. Under `jit` the result is NaN.
        TypeError: If the metric ignores `sample_weight`.

    References:
        Efron and Tibshirani, "An Introduction to the Bootstrap", 1993. Hesterberg, "What Teachers
        Should Know about the Bootstrap", arXiv 1411.5279, for the expanded percentiles.

    Example:
        >>> import jax
        >>> y, p = [0, 1, 0, 1] * 50, [0.1, 0.4, 0.6, 0.9] * 50
        >>> found = jaxcal.bootstrap(jax.random.key(0), jaxcal.brier_score, y, p)
        >>> print(f"{found.value:.3f} ({found.low:.2f} to {found.high:.2f})")
        0.185 (0.16 to 0.21)
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, groups=groups, tiled=True)
    options = _options(metric, draws, confidence)
    # Inputs are not padded: a thousand draws would pay for the added rows, and a metric may hold
    # arrays of its own with one entry a row.
    result, report = compiled(_bootstrap, inputs, key, confidence, **options)
    _announce(report, inputs, fetch(result.failed_draws), draws)
    return result


def compare(
    key: jax.Array,
    metric: Callable[..., T],
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    reference: int | jax.Array = 0,
    groups: Data = None,
    draws: int = 1000,
    confidence: Scalar = 0.95,
) -> Comparison[T]:
    """Each model's difference from a reference in any metric, with an interval and a p-value.

    Every model gets the same draws, those of `bootstrap` with this key, so the noise that they
    share cancels. The p-value is the level at which the interval would just reach 0.

    Args:
        key: A PRNG key.
        metric: As in `bootstrap`.
        y_true: Labels, the same for every model.
        y_pred: Probabilities, stacked: `(models, n)` if binary, else `(models, ..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: Counts of independent rows, a boolean mask, or `SamplingWeights`.
        reference: The index of the model to subtract.
        groups: An identifier for each row. Rows that share one are resampled together.
        draws: The number of resamples. No p-value is below 2 / (draws + 1).
        confidence: The level of the intervals.

    Returns:
        A `Comparison`, with `value`, `difference`, `standard_error`, `low`, `high`, `p_value`,
        `status` and `failed_draws`, each with one entry a model.

    Raises:
        InputError: As `bootstrap` does. Under `jit`, a model with invalid predictions is NaN, and
            spoils no other unless it is the reference.

    References:
        Efron and Tibshirani, "An Introduction to the Bootstrap", 1993.

    Example:
        >>> import jax
        >>> y, old, new = [0, 1, 0, 1] * 50, [0.1, 0.4, 0.6, 0.9] * 50, [0.2, 0.6, 0.5, 0.8] * 50
        >>> found = jaxcal.compare(jax.random.key(0), jaxcal.brier_score, y, [old, new])
        >>> print(f"{found.difference[1]:.4f}, p = {found.p_value[1]:.3f}")
        -0.0625, p = 0.002
    """
    inputs = read_stack(y_true, y_pred, logits, sample_weight, groups=groups, member="model")
    options, models = _options(metric, draws, confidence), len(inputs.predictions.values)
    if not arguments.is_traced(reference):
        reference = arguments.count(reference, "reference", -models, models - 1)
    result, reports = compiled(_compare, inputs, key, confidence, reference, **options)
    if (found := fetch(reports)) is None:
        calls.announce(calls.merge(reports), inputs, uses_eps=False)
        return result
    failed, shared = fetch(result.failed_draws), np.bitwise_and.reduce(found[:, 1])
    for model, (status, bits) in enumerate(found):
        if status or bits & ~shared:
            one = inputs._replace(predictions=calls.member(inputs.predictions, model))
            subject = "" if np.all(found[:, 0] == Status.INVALID_INPUT) else f"Model {model}: "
            own = bits if status == Status.INVALID_INPUT else bits & ~shared
            _announce(np.array([status, own]), one, failed[model], draws, subject)
    _announce(np.array([Status.OK, shared]), inputs, 0, draws)
    return result


def _options(metric: Callable[..., Any], draws: int, confidence: Scalar) -> dict[str, Any]:
    check_confidence(confidence)
    return {"metric": Metric.of(metric), "draws": arguments.count(draws, "draws", 2)}


def _announce(report: Any, inputs: Inputs, failed: Any, draws: int, subject: str = "") -> None:
    advice: calls.Advice = {
        Caution.FEW_GROUPS: "the interval is too narrow: there are too few rows or groups, a few "
        "of them hold most of the weight, or every draw gave the same value."
    }
    if failed:
        words = (
            f"{failed} of {draws} draws had no finite result or a fit that failed, as when a draw "
            "has no event or no mistake. The interval is not reliable: it needs more data."
        )
        advice |= dict.fromkeys(Status, words)
    calls.announce(report, inputs, uses_eps=False, subject=subject, advice=advice)


def _bootstrap(
    inputs: Inputs, key: jax.Array, confidence: jax.Array, *, metric: Metric, draws: int
) -> tuple[BootstrapInterval, jax.Array]:
    found, report = _resample(inputs, key, confidence, metric, draws)
    error, low, high = _by_field(lambda x: _spread(x, found.size, confidence), found.values)
    value = calls.member(found.values, 0)
    return BootstrapInterval(value, error, low, high, found.status, found.failed), report


def _compare(
    inputs: Inputs,
    key: jax.Array,
    confidence: jax.Array,
    reference: jax.Array,
    *,
    metric: Metric,
    draws: int,
) -> tuple[Comparison, jax.Array]:
    found, reports = lax.map(
        lambda one: _resample(inputs._replace(predictions=one), key, confidence, metric, draws),
        inputs.predictions,
    )
    values = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), found.values)
    models, size = len(found.size), jnp.nanmax(found.size)

    def contrast(x: jax.Array) -> tuple[jax.Array, ...]:
        gaps = x - x[:, reference][:, None]
        return gaps[0], *_spread(gaps, size, confidence), _p_value(gaps, size)

    status = jnp.maximum(found.status, found.status[reference])
    gap, error, low, high, p = _by_field(contrast, values)
    result = Comparison(calls.member(values, 0), gap, error, low, high, p, status, found.failed)
    return calls.void_unless((-models <= reference) & (reference < models), result), reports


def _resample(
    inputs: Inputs, key: jax.Array, confidence: jax.Array, metric: Metric, draws: int
) -> tuple[_Draws, jax.Array]:
    samples = prepare(inputs)
    parts, weights = independence_of(samples), samples.weights.ravel()
    may_repeat = parts.are_counts and inputs.weights is not None and inputs.weights.dtype != bool
    are_repeats = jnp.any((weights != 0) & (weights != 1)) if may_repeat else None
    function, elements = reweighted(metric, samples)
    heard = map_weights(
        function, key, parts.units, weights, are_repeats=are_repeats, draws=draws, elements=elements
    )

    numbers = [
        x for path, x in jax.tree.leaves_with_path(heard.result) if not calls.is_status(path)
    ]
    matrix = jnp.concatenate([x.reshape(draws + 1, -1).astype(weights.dtype) for x in numbers], 1)
    finite = jnp.isfinite(matrix)
    lost = jnp.any(finite[:1] & ~finite, axis=1) | (heard.status == Status.INVALID_INPUT)
    statuses = jnp.where(lost, Status.NO_SIGNAL, heard.status)
    failed = jnp.sum(lost | (statuses > statuses[0]), dtype=jnp.int32)
    is_constant = jnp.all((matrix == matrix[:1]) | ~finite)
    own: calls.Flags = {
        Fault.OPTION: ~((confidence > 0) & (confidence < 1)),
        Fault.NO_WEIGHT: (parts.units.number < 2) & (not parts.is_grouped) & (parts.size < 2),
        Fault.NOT_FINITE: lost[0] | ~jnp.any(finite[0]),
        Caution.FEW_GROUPS: (parts.size < FEW_GROUPS) | is_constant,
    }
    flags = calls.flags_in(heard.bits[0])
    for cause, holds in (*own.items(), *parts.flags.items()):
        flags[cause] |= holds
    found = _Draws(heard.result, parts.size, jnp.max(statuses).astype(jnp.int32), failed)
    found = found._replace(values=jax.tree.map_with_path(_as_float, found.values))
    return calls.conclude(calls.Flagged(found, flags), samples)


def _as_float(path: Any, x: jax.Array) -> jax.Array:
    return x if calls.is_status(path) else x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _by_field(function: Callable[[jax.Array], tuple[jax.Array, ...]], values: Any) -> list[Any]:
    """Applies `function` to each stack of draws, all at once so that it compiles once.

    It gives one pytree for each of its results. A metric's own status is copied to them all.
    """
    entries, structure = jax.tree.flatten_with_path(values)
    stacks = [x for path, x in entries if not calls.is_status(path)]
    lead = stacks[0].shape[: min(x.ndim for x in stacks)]
    while any(x.shape[: len(lead)] != lead for x in stacks):
        lead = lead[:-1]
    flat = [x.reshape(*lead, -1) for x in stacks]
    ends = np.cumsum([x.shape[-1] for x in flat])[:-1]

    def rebuild(joined: jax.Array) -> Any:
        pieces = iter(jnp.split(joined, ends, axis=-1))
        leaves = [
            x[0] if calls.is_status(path) else next(pieces).reshape(x.shape[1:]).astype(x.dtype)
            for path, x in entries
        ]
        return jax.tree.unflatten(structure, leaves)

    return [rebuild(x) for x in function(jnp.concatenate(flat, axis=-1))]


def _spread(values: jax.Array, size: jax.Array, confidence: jax.Array) -> tuple[jax.Array, ...]:
    """The standard error and the interval, from the finite ones among the draws in `values[1:]`."""
    known = jnp.isfinite(values[1:]) & jnp.isfinite(values[:1])
    count = jnp.sum(known, axis=0).astype(values.dtype)
    gaps = jnp.where(known, values[1:] - values[:1], 0)
    gaps = jnp.where(known, gaps - (jnp.sum(gaps, axis=0) / count)[None], 0)
    variance = jnp.sum(gaps**2, axis=0) / (count - 1)
    error = jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)

    reach = student.widened(student.normal_reach(jnp.asarray(confidence, size.dtype)), size)
    tail = (student.normal_tails(reach) / 2).astype(values.dtype)
    # The j-th of B draws estimates the quantile j / (B + 1).
    place = jnp.stack([tail * (count + 1), (1 - tail) * (count + 1)]) - 1
    place = jnp.clip(place, 0, jnp.maximum(count - 1, 0)[None])
    ordered = jnp.sort(jnp.where(known, values[1:], jnp.inf), axis=0, stable=False)
    below, above = (
        jnp.take_along_axis(ordered, side(place).astype(jnp.int32), axis=0, mode="clip")
        for side in (jnp.floor, jnp.ceil)
    )
    low, high = below + (place - jnp.floor(place)) * (above - below)
    return tuple(jnp.where(count > 1, x, jnp.nan) for x in (error, low, high))


def _p_value(gaps: jax.Array, size: jax.Array) -> jax.Array:
    known = jnp.isfinite(gaps[1:]) & jnp.isfinite(gaps[:1])
    count, under, over = (
        jnp.sum(known & side, axis=0).astype(size.dtype)
        for side in (True, gaps[1:] <= 0, gaps[1:] >= 0)
    )
    tails = jnp.minimum(2 * (jnp.minimum(under, over) + 1) / (count + 1), 1)
    p = student.normal_tails(student.narrowed(student.normal_reach(1 - tails), size))
    return jnp.where(count > 1, p, jnp.nan)
