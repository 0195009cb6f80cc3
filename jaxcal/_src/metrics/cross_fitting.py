"""The decomposition for any calibrator and loss, in-sample or cross-fitted."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Caution, Status
from jaxcal._src.calibrators.temperature import Temperature, fit_temperature
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.handing import is_own
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import Decomposition, split_loss
from jaxcal._src.metrics.scores import Loss, log_loss
from jaxcal._src.passes import calls
from jaxcal._src.protocol.calibrator import calibrated
from jaxcal._src.resampling.cross_fitting import cross_fit
from jaxcal._src.resampling.folds import FOLDS, Folds, deals, dealt, read_folds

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
    folds: Data | Literal["auto"] = "auto",
    groups: Data = None,
    key: jax.Array | None = None,
) -> Decomposition:
    """Splits a loss into what any calibrator removes and what it leaves.

    A flexible calibrator flatters itself on the rows that it was fitted on. So by default each
    row is scored by a fit that did not see it.

    Args:
        fit: A pure function called as jaxcal's are, such as `fit_isotonic`. It is compiled in,
            so pass the same object each time: a new lambda or partial compiles again.
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask.
        loss: `log_loss`, `brier_score`, or a weighted mean called as they are.
        folds: A number of shuffled, stratified folds, a fold number for each row, `(folds, n)`
            boolean masks of the rows held out, or None to fit and score on all rows. "auto" is
            None for `fit_temperature` without `groups`, and otherwise 5.
        groups: An identifier for each row, such as its patient; by default the index on the first
            of several sample axes. A group stays in one fold.
        key: The PRNG key that shuffles the folds; by default `jax.random.key(0)`.

    Returns:
        The keys of `loss_decomposition`, with `optimal_temperature` only for one in-sample
        temperature. `calibration_loss` is negative where the calibrator does harm. `status` is
        the most serious of the folds'.

    References:
        Bröcker, "Reliability, sufficiency, and the decomposition of proper scores", 2009.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> z = rng.normal(size=1000)
        >>> y = z + rng.logistic(size=1000) > 0
        >>> parts = [jaxcal.decompose_with(jaxcal.fit_platt, y, logits=s) for s in (z, z + 2)]
        >>> print([bool(each["calibration_loss"] > 0.1) for each in parts])
        [False, True]
    """
    if not callable(fit):
        raise TypeError("The first argument is the fit, such as jaxcal.fit_isotonic.")
    if groups is not None and folds is None:
        message = "groups keeps rows together in folds, so cannot go with folds=None."
        raise InputError(message, argument="groups", fault=Fault.OPTION)
    is_auto = isinstance(folds, str) and folds == "auto"
    inputs = read_inputs(
        y_true, y_pred, logits, sample_weight, groups=groups, clustered=deals(folds)
    )
    rows = inputs.predictions.sample_shape
    if is_auto:
        is_plain = getattr(fit, "func", fit) is fit_temperature and groups is None
        folds = None if is_plain else min(FOLDS, next((n for n in rows if n != 1), 1))
    split = None if folds is None else read_folds(folds, rows)
    if not (is_own(fit) and is_own(loss)):  # A user's may hold arrays of n rows, so is not padded.
        inputs = inputs._replace(predictions=jax.tree.map(jnp.asarray, inputs.predictions))

    marked = calls.PerRow(split, is_flat=True)
    return calls.run(_decompose, inputs, marked, key, fit=fit, loss=loss)


def fit_on(fit: Fit, samples: Samples, weights: jax.Array) -> Any:
    """Calls a fit on checked data under other weights."""
    options: Any = {"sample_weight": weights, "weight_kind": samples.weight_kind}
    return calls.call_with(fit, samples.labels, samples.predictions, **options)


def _decompose(
    samples: Samples, folds: Folds | None, key: Any, *, fit: Fit, loss: Loss
) -> calls.Flagged:
    labels, predictions, weights = samples.labels, samples.predictions, samples.weights

    def score(predictions: Predictions, weights: jax.Array) -> jax.Array:
        return calls.call_with(loss, labels, predictions, sample_weight=weights)

    def one_fold(fitting: jax.Array, scoring: jax.Array) -> tuple[jax.Array, jax.Array]:
        calibrator = fit_on(fit, samples, fitting)
        value = score(calibrated(calibrator, predictions), scoring)
        return value * ratio(jnp.sum(scoring), samples.total), calls.status_of(calibrator)

    total, flags = score(predictions, weights), {}
    if folds is None:
        calibrator = fit_on(fit, samples, weights)
        refinement = score(calibrated(calibrator, predictions), weights)
        parts = split_loss(total, refinement, calls.status_of(calibrator))
        if isinstance(calibrator, Temperature):
            parts["optimal_temperature"] = jnp.asarray(calibrator.temperature)
    else:
        folds = dealt(folds, samples, key, stratify=True)
        terms, statuses = cross_fit(one_fold, weights, folds, in_turn=True)
        parts = split_loss(total, jnp.sum(terms), jnp.max(statuses))
        flags[Fault.FOLDS] = ~folds.are_sound(samples.mask, samples.groups)
    failed = (parts["status"] == Status.INVALID_INPUT) | jnp.isnan(parts["refinement_loss"])
    cautions = {Caution.INFINITE_LOSS: samples.floored & (loss is log_loss)}
    return calls.Flagged(parts, flags | {Fault.FIT: failed} | cautions)
