"""The decomposition for any calibrator and loss, in-sample or cross-fitted."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.status import Caution, Status, warn_of, warn_of_floor
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import Decomposition, split_loss
from jaxcal._src.metrics.scores import ROW_LOSSES, Loss, log_loss
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.protocol.calibrator import Calibrator, calibrated
from jaxcal._src.resampling.cross_fitting import cross_fit
from jaxcal._src.resampling.folds import Folds, dealt, read_folds

Fit: TypeAlias = Callable[..., Any]
"""A pure function called as `fit_platt` is, which returns a function called as its result is."""


def decompose_with(
    fit: Fit,
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    loss: Loss = log_loss,
    folds: Data = None,
    groups: Data = None,
    key: jax.Array | None = None,
) -> Decomposition:
    """Splits a loss into what any calibrator removes and what it leaves.

    A flexible calibrator flatters itself on the rows that it was fitted on. With `folds`, each
    row is scored by a fit that did not see it.

    Args:
        fit: A pure function called as jaxcal's are, such as `fit_isotonic`. It is compiled in,
            so pass the same object each time: a new lambda or partial compiles again.
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask.
        loss: `log_loss`, `brier_score`, or a weighted mean called as they are.
        folds: None to fit and score on all rows. Otherwise a number of shuffled, stratified
            folds, a fold number for each row, or `(folds, n)` boolean masks of the rows held out.
        groups: An identifier for each row, such as its patient. A group stays in one fold. It
            needs `folds`.
        key: The PRNG key that shuffles the folds; by default `jax.random.key(0)`.

    Returns:
        The keys of `loss_decomposition`, with `optimal_temperature` only for one in-sample
        temperature. `calibration_loss` is negative where the calibrator does harm. `status` is
        the most serious of the folds'.

    References:
        Bröcker, "Reliability, sufficiency, and the decomposition of proper scores", 2009.

    Example:
        >>> y, p = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]
        >>> parts = jaxcal.decompose_with(jaxcal.fit_isotonic, y, p, loss=jaxcal.brier_score)
        >>> print(f"{parts['refinement_loss']:.3f} {parts['calibration_loss']:.3f}")
        0.125 0.060
    """
    if not callable(fit):
        raise TypeError("The first argument is the fit, such as jaxcal.fit_isotonic.")
    if groups is not None and folds is None:
        message = "groups keeps rows together in folds, so pass folds too, as in folds=5."
        raise InputError(message, argument="groups", fault=Fault.OPTION)
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, groups=groups)
    split = None if folds is None else read_folds(folds, inputs.predictions.sample_shape)
    if not _takes_padding(fit, loss):
        inputs = inputs._replace(predictions=jax.tree.map(jnp.asarray, inputs.predictions))

    marked = calls.PerRow(split, is_flat=True)
    (parts, outcome), report = calls.execute(_decompose, inputs, marked, key, fit=fit, loss=loss)
    calls.announce(report, inputs, uses_eps=False)
    if (status := calls.fetch(parts["status"])) is None:
        return parts
    sound, floored, bits = calls.fetch(outcome).tolist()
    if split is not None and not sound:
        raise split.error()
    if status == Status.INVALID_INPUT:
        message = "The fit refused its input, or gave predictions that the loss cannot score."
        raise InputError(message, argument="fit", fault=Fault.NOT_FINITE)
    if floored := floored and loss is log_loss:
        warn_of_floor(inputs.predictions.eps, "Before or after calibration: ")
    for caution, holds in calls.flags_in(bits).items():
        if holds and isinstance(caution, Caution) and not (floored and caution == Caution.FLOOR):
            warn_of(caution)
    warn_of(status)
    return parts


def fit_on(fit: Fit, samples: Samples, weights: jax.Array) -> tuple[Any, jax.Array]:
    """Calls a fit on checked data under other weights. Returns its result and its report."""
    options: Any = {"sample_weight": weights, "weight_kind": samples.weight_kind}
    found, heard = calls.overhear(
        lambda: calls.call_with(fit, samples.labels, samples.predictions, **options)
    )
    return found, heard.at[0].set(calls.status_of(found))


def _takes_padding(fit: Fit, loss: Loss) -> bool:
    """Whether both are known to skip rows of weight zero. A user's may hold arrays of n rows."""
    known = [method.fit for method in Calibrator.methods().values()]
    return getattr(fit, "func", fit) in known and loss in ROW_LOSSES


def _decompose(
    samples: Samples, folds: Folds | None, key: Any, *, fit: Fit, loss: Loss
) -> tuple[Decomposition, jax.Array]:
    """The decomposition; then whether the folds are sound, a label was floored, the fits' flags."""
    labels, predictions, weights = samples.labels, samples.predictions, samples.weights

    def fit_and_score(fitting: jax.Array, scoring: jax.Array) -> tuple[Any, ...]:
        calibrator, report = fit_on(fit, samples, fitting)
        after = calibrated(calibrator, predictions)
        floored = prepare(Inputs(labels, after, scoring)).floored
        value = calls.call_with(loss, labels, after, sample_weight=scoring)
        return value, report, floored, calibrator

    def one_fold(fitting: jax.Array, scoring: jax.Array) -> tuple[jax.Array, ...]:
        value, report, floored, _ = fit_and_score(fitting, scoring)
        return value * samples.mean(scoring > 0), report, floored

    total, sound = calls.call_with(loss, labels, predictions, sample_weight=weights), samples.valid
    if folds is None:
        refinement, report, floored, calibrator = fit_and_score(weights, weights)
        parts = split_loss(total, refinement, report[0])
        if isinstance(calibrator, Temperature):
            parts["optimal_temperature"] = jnp.asarray(calibrator.temperature)
    else:
        folds = dealt(folds, samples, key, stratify=True)
        shares, reports, floored = cross_fit(one_fold, weights, folds)
        report, sound = calls.merge(reports), folds.are_sound(samples.live, samples.groups)
        parts = split_loss(total, jnp.sum(shares), report[0])
    usable = (parts["status"] != Status.INVALID_INPUT) & ~jnp.isnan(parts["refinement_loss"])
    outcome = jnp.array([sound, jnp.any(floored) | samples.floored, report[1]], jnp.int32)
    return calls.void_unless(sound & usable, parts), outcome
