"""Bootstrap intervals for any metric, and paired comparisons of models."""

import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base import table
from jaxcal._src.base.errors import Fault
from jaxcal._src.base.numerics import ratio, root
from jaxcal._src.base.sharding import compiled, fetch
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.reading import Inputs, are_repeats, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.stacks import read_stack
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics import auc, binned, binned_interval
from jaxcal._src.metrics.callables import Metric
from jaxcal._src.metrics.forecasts import forecasts_of
from jaxcal._src.metrics.independence import Independence, independence_of
from jaxcal._src.metrics.reweighting import Reweighted, options_of, reweighted
from jaxcal._src.metrics.summary import calibration_summary
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.resampling import student
from jaxcal._src.resampling.confidence import Draws, bca, of_drawn_distance, simultaneous
from jaxcal._src.resampling.draws import FEW_GROUPS, check_confidence, map_weights

T = TypeVar("T")

_MOST_BLOCKS = 50  # Of the jackknife. Its noise then moves an end less than that of the draws does.
# Losses have heavy tails, so their spread is as uncertain as that of fewer normal units.
_HEAVY_TAILS = 0.6
# Results that are 0 for a calibrated model, and that noise can only add to. With each is the power
# of it that falls as 1 / n there, as a squared length does.
_DISTANCES = {
    **dict.fromkeys(("calibration_loss", "calibration_fraction"), 1.0),
    **dict.fromkeys(("calibration_error", "ici", "e50", "e90", "emax"), 2.0),
    "miscalibration": 1.5,
    "smooth_calibration_error": 3.0,
}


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

    def __repr__(self) -> str:
        return table.as_text(self._rows())

    def to_frame(self) -> Any:
        """A `pandas.DataFrame` with a row for each number of the metric, or for each subgroup."""
        return table.as_frame(self._rows())

    def _rows(self) -> Any:
        if getattr(self.status, "shape", None) != ():
            return self
        rows: dict[str, Any] = {}
        for name, field in zip(self._fields[:4], self, strict=False):
            for path, x in jax.tree.leaves_with_path(field):
                key = jax.tree_util.keystr(path, simple=True, separator=".")
                rows.setdefault(key or "metric", {})[name] = x
        return rows | {"status": self.status, "failed_draws": self.failed_draws}


class Comparison(NamedTuple, Generic[T]):
    """Paired differences. Every array has a first axis with one entry a model.

    Attributes:
        value: The metric of each model.
        difference: That, minus the reference's.
        standard_error: Of the difference.
        low: The lower end of the difference's interval. All the models' intervals hold together.
        high: The upper end.
        p_value: Two-sided, for a difference of 0, and adjusted for the number of models. It is 1
            for the reference.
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


class _Resampled(NamedTuple):
    """`values` holds the metric on the data, on each draw, and on each step of the jackknife."""

    values: Any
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
    """A standard error and an interval for any metric, by resampling rows or groups.

    Each draw is a vector of weights, so a metric that fits something fits it again. The interval
    is bias-corrected and accelerated (BCa), and widened as Student's t would be. A calibration
    error or loss gets one that starts at 0 unless noise cannot explain it, and `roc_auc` gets a
    score interval.

    Args:
        key: A PRNG key.
        metric: A function like `jaxcal.log_loss` that JAX can trace, and that returns a number
            or a pytree of them. It must weigh rows by its keyword `sample_weight`. Set its options
            with `functools.partial`.
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: A boolean mask, `Counts` or `SamplingWeights`.
        groups: An identifier for each row. Rows that share one are resampled together. With
            several sample axes, it defaults to the first.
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
        Efron, "Better bootstrap confidence intervals", JASA 82, 1987. Hesterberg, "What Teachers
        Should Know about the Bootstrap", arXiv 1411.5279, for the widening.

    Example:
        >>> import jax
        >>> y, p = [0, 1, 0, 1] * 50, [0.1, 0.4, 0.6, 0.9] * 50
        >>> found = jaxcal.bootstrap(jax.random.key(0), jaxcal.brier_score, y, p)
        >>> print(f"{found.value:.3f} ({found.low:.2f} to {found.high:.2f})")
        0.185 (0.16 to 0.21)
    """
    called, draws = Metric.of(metric, y_pred), _check(draws, confidence)
    given, tiled = (y_true, y_pred, logits, sample_weight), "classwise" not in dict(called.options)
    with called.precision():
        inputs = read_inputs(*given, groups=groups, clustered=True, tiled=tiled)
        inputs = inputs._replace(allows_infinite=called.allows_infinite)
        # Inputs are not padded: a thousand draws would pay for the added rows, and a metric may
        # hold arrays of its own with one entry a row.
        result, found = compiled(_bootstrap, inputs, key, confidence, metric=called, draws=draws)
        _announce(found, inputs, fetch(result.failed_draws), draws)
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
    share cancels. The intervals and p-values allow for the number of models: if none differs from
    the reference, some p-value is under 0.05 in 5% of samples. A p-value is the level at which
    the interval would just reach 0.

    Args:
        key: A PRNG key.
        metric: As in `bootstrap`.
        y_true: Labels, the same for every model.
        y_pred: Probabilities, stacked: `(models, n)` if binary, else `(models, ..., k)`.
        logits: Logits instead, in the same shapes.
        sample_weight: A boolean mask, `Counts` or `SamplingWeights`.
        reference: The index of the model to subtract.
        groups: An identifier for each row. Rows that share one are resampled together. With
            several sample axes, it defaults to the first.
        draws: The number of resamples. No p-value is below 1 / (draws + 1).
        confidence: The level of the intervals.

    Returns:
        A `Comparison`, with `value`, `difference`, `standard_error`, `low`, `high`, `p_value`,
        `status` and `failed_draws`, each with one entry a model.

    Raises:
        InputError: As `bootstrap` does. Under `jit`, a model with invalid predictions is NaN, and
            spoils no other unless it is the reference.

    References:
        Westfall and Young, "Resampling-Based Multiple Testing", 1993.

    Example:
        >>> import jax
        >>> y, old, new = [0, 1, 0, 1] * 50, [0.1, 0.4, 0.6, 0.9] * 50, [0.2, 0.6, 0.5, 0.8] * 50
        >>> found = jaxcal.compare(jax.random.key(0), jaxcal.brier_score, y, [old, new])
        >>> print(f"{found.difference[1]:.4f}, p = {found.p_value[1]:.3f}")
        -0.0625, p = 0.001
    """
    called, draws = Metric.of(metric, y_pred), _check(draws, confidence)
    given = y_true, y_pred, logits, sample_weight
    with called.precision():
        inputs = read_stack(*given, groups=groups, clustered=True, member="model")
        inputs = inputs._replace(allows_infinite=called.allows_infinite)
        models = len(inputs.predictions.values)
        if not arguments.is_traced(reference):
            reference = arguments.count(reference, "reference", -models, models - 1)
        result, found = compiled(
            _compare, inputs, key, confidence, reference, metric=called, draws=draws
        )
        if (fetched := found.fetched()) is not None:
            _announce_each(fetched, inputs, fetch(result.failed_draws), draws)
    return result


def _check(draws: int, confidence: Scalar) -> int:
    check_confidence(confidence)
    return arguments.count(draws, "draws", 2)


def _announce(
    found: calls.Diagnostics, inputs: Inputs, failed: Any, draws: int, subject: str = ""
) -> None:
    advice: calls.Advice = {
        Caution.FEW_GROUPS: "the interval is too narrow: there are too few rows or groups, a few "
        "of them hold most of the weight, or every draw gave the same value. With several sample "
        "axes, the first is the groups unless you pass groups."
    }
    if failed:
        words = (
            f"{failed} of {draws} draws had no finite result or a fit that failed, as when a draw "
            "has no event or no mistake. The interval is not reliable: it needs more data."
        )
        advice |= dict.fromkeys(Status, words)
    calls.announce(found, inputs, subject=subject, advice=advice)


def _announce_each(found: calls.Diagnostics, stack: Inputs, failed: Any, draws: int) -> None:
    """Names the model at fault, and gives a caution that all models share only once."""
    is_invalid = found.status == Status.INVALID_INPUT
    shared = found.table.min(axis=0) * (np.arange(found.table.shape[1]) > 0) * ~is_invalid.any()
    for model, own in enumerate(found.table - shared):
        if own.any():
            one = stack._replace(predictions=calls.member(stack.predictions, model))
            subject = "" if is_invalid.all() else f"Model {model}: "
            _announce(calls.Diagnostics(own, found.keys), one, failed[model], draws, subject)
    _announce(calls.Diagnostics(shared, found.keys), stack, 0, draws)


def _bootstrap(
    inputs: Inputs, key: jax.Array, confidence: jax.Array, *, metric: Metric, draws: int
) -> tuple[BootstrapInterval, calls.Diagnostics]:
    samples = prepare(inputs)
    parts = independence_of(samples)
    resample = functools.partial(_resample, key, inputs, samples, parts, confidence, draws)
    z = student.normal_reach(jnp.asarray(confidence, parts.size.dtype))
    reach, bca_reach = student.widened(z, parts.size * jnp.array([1, _HEAVY_TAILS], z.dtype))
    if metric.function is binned.calibration_error:
        found, diagnostics, ends = _of_binned(key, resample, samples, metric, reach, parts, draws)
    else:
        is_auc = metric.function is auc.roc_auc
        found, diagnostics = resample(reweighted(metric, samples), by_percentiles=not is_auc)
        stack, rebuild = _as_columns(found.values, 1)
        drawn, names = Draws.of(stack, draws), _names_of_columns(found.values, metric)
        low, high = _ends(drawn, names, reach, bca_reach)
        if "calibration_loss" in names:
            low = jnp.where(_is_chance(drawn.value, names, parts, confidence) & (low > 0), 0, low)
        # Only jaxcal's own is known to be the AUC of these outcomes.
        if is_auc or metric.function is calibration_summary:
            at, y = 0 if is_auc else names.tolist().index("auc"), forecasts_of(samples).y
            variance = jnp.nan_to_num(drawn.variance[at])
            score = auc.interval(drawn.value[at], variance, y, parts, confidence)
            low, high = low.at[at].set(score[0]), high.at[at].set(score[1])
        ends = [rebuild(x) for x in (root(drawn.variance), low, high)]
    fields = [calls.member(found.values, 0), *ends, found.status, found.failed]
    result: BootstrapInterval = BootstrapInterval(*fields)
    return metric.narrowed(result), diagnostics


def _ends(drawn: Draws, names: np.ndarray, reach: jax.Array, bca_reach: jax.Array) -> jax.Array:
    """BCa's, except in the columns whose names say that they are distances from calibration."""
    ends = drawn.value[None] + jnp.stack(bca(drawn, bca_reach))
    if not (is_distance := np.isin(names, list(_DISTANCES))).any():
        return ends
    # A cross-fitted calibration loss has noise of either sign.
    is_positive = (drawn.value >= 0) & ~jnp.any(drawn.changes < -drawn.value[None], axis=0)
    power = jnp.asarray([_DISTANCES.get(name, 2.0) for name in names], ends.dtype)
    low, high = of_drawn_distance(drawn, power, reach)
    own = jnp.stack([low, jnp.maximum(high, ends[1])])  # BCa knows the skew of rare events.
    return jnp.where((is_distance & is_positive)[None], own, ends)


def _is_chance(
    values: jax.Array, names: np.ndarray, parts: Independence, confidence: jax.Array
) -> jax.Array:
    """The calibration losses, and their fractions, that independent rows would give by chance.

    If the model is calibrated, 2n times the loss is χ² with one degree or more (Wilks, 1938),
    whatever the draws show. Like any end of an interval, the lower one gets half of the error.
    """
    z = student.normal_reach(jnp.asarray((1 + confidence) / 2, values.dtype))
    is_loss, is_fraction = names == "calibration_loss", names == "calibration_fraction"
    is_small = (2 * jnp.sum(parts.weights) * values <= z**2) & ~parts.is_sampling
    return (is_loss & is_small) | (is_fraction & jnp.all(is_small, where=is_loss))


def _of_binned(
    key: jax.Array,
    resample: Callable[..., tuple[_Resampled, calls.Diagnostics]],
    samples: Samples,
    metric: Metric,
    reach: jax.Array,
    parts: Independence,
    draws: int,
) -> tuple[_Resampled, calls.Diagnostics, list[jax.Array]]:
    options = options_of(metric)
    norm, debiased = options.pop("norm"), options.pop("debiased")
    binned.check_norm(norm, debiased)
    count = binned.tally_by_weights(samples, **options)

    def with_gaps(weights: jax.Array) -> tuple[Any, calls.Diagnostics]:
        sums = count(weights)
        gaps = ratio(sums.gap, jnp.sum(sums.weight)).ravel()
        return calls.conclude((binned.error_of(sums, norm, debiased), gaps), samples)

    elements = parts.weights.size * (samples.raw.classes if options["classwise"] else 1)
    found, diagnostics = resample(Reweighted(with_gaps, elements), by_percentiles=False)
    error, gaps = (Draws.of(x, draws) for x in found.values)
    noise = jax.random.fold_in(key, 1)
    low, high = binned_interval.interval(noise, count(parts.weights), gaps, norm, reach, parts.size)
    ends = [root(error.variance), jnp.minimum(low, error.value), high]
    return found._replace(values=found.values[0]), diagnostics, ends


def _compare(
    inputs: Inputs,
    key: jax.Array,
    confidence: jax.Array,
    reference: jax.Array,
    *,
    metric: Metric,
    draws: int,
) -> tuple[Comparison, calls.Diagnostics]:
    def of_model(predictions: Any) -> tuple[_Resampled, calls.Diagnostics, jax.Array]:
        samples = prepare(inputs._replace(predictions=predictions))
        parts, statistic = independence_of(samples), reweighted(metric, samples)
        return *_resample(key, inputs, samples, parts, confidence, draws, statistic), parts.size

    found, diagnostics, sizes = lax.map(of_model, inputs.predictions)
    values = jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), found.values)
    stack, rebuild = _as_columns(values, 2)
    gaps = Draws.of(stack - stack[:, reference][:, None], draws)
    of_column = functools.partial(simultaneous, confidence=confidence, size=jnp.nanmax(sizes))
    inferred = jax.vmap(of_column, in_axes=-1, out_axes=-1)(gaps)
    fields = map(rebuild, (gaps.value, root(gaps.variance), *inferred))
    status = jnp.maximum(found.status, found.status[reference])
    result: Comparison = Comparison._make([calls.member(values, 0), *fields, status, found.failed])
    result = calls.nan_unless((-len(sizes) <= reference) & (reference < len(sizes)), result)
    return metric.narrowed(result), diagnostics


def _resample(
    key: jax.Array,
    inputs: Inputs,
    samples: Samples,
    parts: Independence,
    confidence: jax.Array,
    draws: int,
    statistic: Reweighted,
    *,
    by_percentiles: bool = True,
) -> tuple[_Resampled, calls.Diagnostics]:
    """Only an interval `by_percentiles` needs the jackknife, and draws that differ."""
    weights, has_repeats = parts.weights, None
    if are_repeats(inputs.weight_kind, samples.groups):
        has_repeats = jnp.any((weights != 0) & (weights != 1))
    values, each = map_weights(
        statistic.function,
        key,
        parts.units,
        weights,
        are_repeats=has_repeats,
        draws=draws,
        blocks=min(draws // 8, _MOST_BLOCKS) * by_percentiles,
        elements=statistic.elements,
        is_every_row=inputs.weights is None and not parts.is_grouped,
    )
    values = jax.tree.map_with_path(_as_float, values)
    drawn, statuses = _as_columns(values, 1)[0][: draws + 1], each.status[: draws + 1]
    finite = jnp.isfinite(drawn)
    lost = jnp.any(finite[:1] & ~finite, axis=1) | (statuses == Status.INVALID_INPUT)
    statuses = jnp.where(lost, Status.NO_SIGNAL, statuses)
    failed = jnp.sum(lost | (statuses > statuses[0]), dtype=jnp.int32)
    is_constant = jnp.all((drawn == drawn[:1]) | ~finite) & by_percentiles
    flags = parts.flags | calls.member(each, 0).flags
    flags |= {
        Fault.OPTION: ~((confidence > 0) & (confidence < 1)),
        Fault.NO_WEIGHT: (parts.units.number < 2) & (not parts.is_grouped) & (parts.size < 2),
        Fault.NOT_FINITE: lost[0] | ~jnp.any(finite[0]),
        Caution.FEW_GROUPS: (jnp.round(parts.size) < FEW_GROUPS) | is_constant,
    }
    found = _Resampled(values, jnp.max(statuses).astype(jnp.int32), failed)
    return calls.conclude(calls.Flagged(found, flags), samples)


def _as_float(path: Any, x: jax.Array) -> jax.Array:
    return x if calls.is_status(path) else x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _as_columns(values: Any, axes: int) -> tuple[jax.Array, Callable[[jax.Array], Any]]:
    """A pytree's numbers side by side after their first `axes`, so that work on them compiles once.

    The function makes a pytree again from such an array without its first axis, and copies the
    metric's own statuses to it.
    """
    entries, structure = jax.tree.flatten_with_path(values)
    flat = [x.reshape(*x.shape[:axes], -1) for path, x in entries if not calls.is_status(path)]

    def rebuild(joined: jax.Array) -> Any:
        pieces = iter(jnp.split(joined, np.cumsum([x.shape[-1] for x in flat])[:-1], axis=-1))
        leaves = [
            x[0] if calls.is_status(path) else next(pieces).reshape(x.shape[1:]).astype(x.dtype)
            for path, x in entries
        ]
        return jax.tree.unflatten(structure, leaves)

    return jnp.concatenate(flat, axis=-1), rebuild


def _names_of_columns(values: Any, metric: Metric) -> np.ndarray:
    """Each column's key or field, or the name of a function that returns a bare number."""
    bare, names = getattr(metric.function, "__name__", ""), []
    for path, x in jax.tree.leaves_with_path(values):
        if not calls.is_status(path):
            names += [jax.tree_util.keystr(path[-1:], simple=True) or bare] * (x.size // len(x))
    return np.array(names)
