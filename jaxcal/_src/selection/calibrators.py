"""Choosing a calibrator by cross-validation."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Caution, Status, warn, warn_of
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.arguments import Data, Scalar, is_traced
from jaxcal._src.inputs.predictions import EPS, MASK_DEPTH, Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.cross_fitting import Fit, fit_on
from jaxcal._src.metrics.scores import ROW_LOSSES, Loss, is_mean_of_rows, log_loss, row_losses_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.diagnosis import refusal
from jaxcal._src.passes.faults import prepare
from jaxcal._src.protocol.calibrator import Calibrator, as_logits, calibrated, with_layout
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.resampling.cross_fitting import cross_fit, out_of_fold
from jaxcal._src.resampling.draws import check_draws
from jaxcal._src.resampling.folds import Division, Folds, divide, read_folds
from jaxcal._src.selection import bias
from jaxcal._src.selection.candidates import Candidate, read_candidates
from jaxcal._src.selection.independence import check_groups

_TOLERANCE = 0.5  # A simpler candidate wins if it is within this many standard errors of the least.
_ROUNDING = 1e-5  # Or within this share of the loss.
_RANDOM_ROWS = 4  # As many as Agresti and Coull add to estimate a proportion.


class Chosen(Calibrator):
    """One of several calibrators, where the index is traced and the choice cannot be made yet."""

    index: jax.Array
    calibrators: tuple[Calibrator, ...]
    status: jax.Array

    def to_entry(self) -> Entry:
        return self.calibrators[int(self.index)].to_entry()

    def _calibrate(self, predictions: Predictions) -> Predictions:
        maps = [lambda c=c: calibrated(c, predictions).logits() for c in self.calibrators]
        return as_logits(lax.switch(self.index, maps), predictions)


class CalibratorSelection(Record):
    """The result of `select_calibrator`.

    Attributes:
        names: The candidates' names.
        cv_losses: Each one's mean loss on rows that it was not fitted on; NaN if a fit failed.
        standard_errors: That of the gap between each loss and the least.
        statuses: How each one's fit on all rows ended; `INVALID_INPUT` if any of its fits failed.
        calibrators: Each one, fitted on all rows.
        best: The index of the one chosen.
        corrected_loss: The estimate of its loss on new data, corrected for the fit and the choice.
        interval: The bootstrap's interval for that loss.
        status: That of the chosen fit; or `INVALID_INPUT`, with NaN for the numbers.
    """

    names: tuple[str, ...] = static()
    cv_losses: jax.Array
    standard_errors: jax.Array
    statuses: jax.Array
    calibrators: tuple[Calibrator, ...]
    best: jax.Array
    corrected_loss: jax.Array
    interval: jax.Array
    status: jax.Array

    @property
    def name(self) -> str:
        """The name of the one chosen. Read it outside `jit` and `vmap`."""
        return self.names[int(self.best)]

    @property
    def calibrator(self) -> Calibrator:
        """The one chosen, fitted on all rows. Under `jit`, a stand-in that switches to it."""
        if is_traced(self.best) or np.ndim(self.best):
            columns = self.calibrators[0].fitted_columns
            return Chosen(self.best, self.calibrators, self.status, fitted_columns=columns)
        return self.calibrators[int(self.best)]


class _Trial(NamedTuple):
    """A candidate's fit on all rows, each row's out-of-fold loss, a `_hazard`, and a report."""

    calibrator: Calibrator
    losses: jax.Array
    hazard: jax.Array
    status: jax.Array
    flags: jax.Array


def select_calibrator(
    key: jax.Array,
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    candidates: Iterable[Candidate] | Mapping[str, Candidate] | None = None,
    folds: Data = 5,
    groups: Data = None,
    loss: Loss = log_loss,
    draws: int = 1000,
    confidence: Scalar = 0.95,
) -> CalibratorSelection:
    """Cross-validates calibrators, and returns the best one fitted on all rows.

    It chooses the simplest candidate whose loss is within half a standard error of the least.
    Doing nothing, named "none", is the simplest. Certainty that few rows cannot support counts
    against a candidate: log loss is compared as if four more rows had random labels, and a
    `SEPARABLE` fit is chosen only if all are. A bootstrap of the out-of-fold losses repeats that
    choice, to correct the winner's loss.

    Args:
        key: A PRNG key. It splits in two, for the folds and the bootstrap.
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask. A row is held out whole, whatever its weight.
        candidates: A list of methods' names, `Calibrator` subclasses or fits, or a dict of them
            by name. A fit is called as `fit_platt` is, must skip rows of weight zero, and
            returns a `Calibrator`. By default "none" and every registered method that is
            `tried_on` so many classes. Each compiles once, so a short list starts sooner.
        folds: A number of shuffled folds, a fold number for each row, or `(folds, n)` boolean
            masks of the rows held out. Do not stratify them: that flatters an intercept.
        groups: An identifier for each row. A group stays in one fold, and is resampled whole.
        loss: `log_loss`, `brier_score`, or your own weighted mean of a loss for each row, called
            as they are. Any other metric, such as a calibration error, is refused.
        draws: The number of resamples.
        confidence: The coverage of the interval.

    Returns:
        A `CalibratorSelection`. A candidate whose fit fails gets a warning, and cannot win.

    References:
        Breiman et al., "Classification and Regression Trees", 1984, for preferring the simpler.
        Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
        efficient and accurate cross-validation", Machine Learning, 2018.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> z = rng.normal(size=1000)
        >>> y = z + rng.logistic(size=1000) > 0
        >>> key, names = jax.random.key(0), ["none", "platt"]
        >>> [jaxcal.select_calibrator(key, y, logits=s, candidates=names).name for s in (z, z + 2)]
        ['none', 'platt']
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, groups=groups)
    classes, draws = inputs.predictions.classes, check_draws(draws, confidence)
    entrants = read_candidates(candidates, classes)
    split = read_folds(folds, inputs.predictions.sample_shape)
    padded, split = padding.pad(inputs, calls.PerRow(split, is_flat=True))
    division, usable, report = compiled(_divide, padded, split, key)
    calls.announce(report, inputs, uses_eps=loss is log_loss)
    if not is_traced(usable):
        if not calls.fetch(usable):
            raise split.error()
        check_groups(division.groups, division.weights)
    if loss not in ROW_LOSSES:
        usable &= compiled(_is_mean_of_rows, padded, loss=loss)
        if not is_traced(usable) and not calls.fetch(usable):
            raise refusal(Fault.NOT_A_MEAN)

    # A program for each candidate is quicker to compile than one for all, and serves any list.
    trials = [compiled(_try, padded, division, usable, fit=e.fit, loss=loss) for e in entrants]
    fitted, *results, flags = zip(*trials, strict=True)
    ranks = np.argsort(np.argsort([e.complexity for e in entrants], kind="stable"))
    fields = compiled(_choose, key, *results, ranks, division, confidence, draws=draws)
    selection = CalibratorSelection(
        names=tuple(entrant.name for entrant in entrants),
        calibrators=tuple(with_layout(each, inputs.predictions.columns) for each in fitted),
        **fields,
    )
    _announce(selection, flags)
    return selection


def _announce(selection: CalibratorSelection, flags: tuple[jax.Array, ...]) -> None:
    if (status := calls.fetch(selection.status)) is None:
        return
    if status == Status.INVALID_INPUT:
        message = "Every candidate refused the input, or gave a NaN or an infinite loss."
        raise InputError(message, argument="candidates", fault=Fault.NOT_FINITE)
    if (failed := calls.fetch(selection.statuses) == Status.INVALID_INPUT).any():
        which = ", ".join(np.array(selection.names)[failed])
        warn(f"FAILED_FITS: {which} gave no finite loss, and could not win.", Caution.FAILED_FITS)
    subject, bits = f"The chosen calibrator, {selection.name}: ", flags[int(selection.best)]
    for caution in (Caution.FLOOR, Caution.CLIP):
        if calls.flags_in(calls.fetch(bits))[caution]:
            warn_of(caution, subject)
    warn_of(status, subject)


def _divide(inputs: Inputs, folds: Folds, key: jax.Array) -> tuple[Division, jax.Array, jax.Array]:
    """The division of the rows, whether it and they are usable, and the report on them."""
    samples = prepare(inputs)
    division = divide(folds, samples, jax.random.split(key)[0], stratify=False)
    # The penalties and the smoothing of the fits take the weights' sum for the number of rows.
    miscounted = jnp.abs(jnp.log2(samples.total / samples.effective_size)) > 1
    cautions = {Caution.WEIGHTS_AS_COUNTS: samples.has_fractional_counts & miscounted}
    report = calls.conclude(calls.Flagged(None, cautions), samples)[1]
    return division, samples.valid & division.is_sound, report


def _is_mean_of_rows(inputs: Inputs, *, loss: Loss) -> jax.Array:
    return is_mean_of_rows(prepare(inputs), loss)


def _try(inputs: Inputs, division: Division, usable: jax.Array, *, fit: Fit, loss: Loss) -> _Trial:
    samples = prepare(inputs)
    folds, predictions = division.folds_like(samples.weights), samples.predictions

    def fit_and_apply(fitting: jax.Array, _: jax.Array) -> tuple[Calibrator, Predictions, Any]:
        found, report = fit_on(fit, samples, fitting)
        if not isinstance(found, Calibrator):
            raise TypeError(f"A candidate must return a jaxcal.Calibrator, got {found!r}.")
        return found, calibrated(found, predictions), report

    fits, outputs, reports = cross_fit(fit_and_apply, samples.weights, folds, and_all_rows=True)
    held_out = prepare(Inputs(samples.labels, out_of_fold(outputs, folds), samples.weights))
    losses = row_losses_of(held_out, loss).ravel()
    usable &= held_out.valid & jnp.all(jnp.isfinite(losses))
    usable &= jnp.max(reports[:, 0]) != Status.INVALID_INPUT
    hazard = _hazard(held_out, predictions) if loss is log_loss else jnp.zeros_like(losses[0])
    return calls.void_unless(usable, _Trial(calls.member(fits, -1), losses, hazard, *reports[-1]))


def _hazard(held_out: Samples, given: Predictions) -> jax.Array:
    """The mean log loss under labels drawn at random from the classes that are not masked."""
    z = given.class_logits()
    possible = z - jnp.max(z, axis=-1, keepdims=True) > -MASK_DEPTH
    losses = jnp.minimum(-jax.nn.log_softmax(held_out.predictions.class_logits()), -math.log(EPS))
    return held_out.mean(jnp.mean(losses, axis=-1, where=possible))


def _choose(
    key: jax.Array,
    each_losses: tuple[jax.Array, ...],
    each_hazard: tuple[jax.Array, ...],
    each_status: tuple[jax.Array, ...],
    ranks: jax.Array,
    division: Division,
    confidence: Any,
    *,
    draws: int,
) -> dict[str, jax.Array]:
    """The numbers of a `CalibratorSelection`. The candidate of least rank is the simplest."""
    losses, statuses = jnp.stack(each_losses, axis=1), jnp.stack(each_status)
    weights, groups = division.weights, division.groups
    share = (weights / jnp.sum(weights))[:, None]
    means = jnp.sum(share * losses, axis=0)
    deviations = share * (losses - means[None])
    if groups is not None:
        deviations = jax.ops.segment_sum(deviations, groups, len(groups))
    errors = lax.map(lambda one: jnp.linalg.norm(deviations - one[:, None], axis=0), deviations.T)
    slack = _TOLERANCE * errors + _ROUNDING * jnp.abs(means)[:, None]
    # Certainty costs nothing until it is wrong, which n rows may not show. So the choice sees a
    # few more rows, with random labels.
    handicap = _RANDOM_ROWS * jnp.nan_to_num(jnp.stack(each_hazard)) * jnp.sum(share**2)

    def simplest_near_least(means: jax.Array) -> jax.Array:
        means += handicap
        least = jnp.argmin(means)
        return jnp.argmin(jnp.where(means <= means[least] + slack[least], ranks, len(ranks)))

    # Without a mistake to learn from, a fit is certain, and cross-validation cannot see the risk.
    finished = statuses != Status.INVALID_INPUT
    sober = finished & (statuses != Status.SEPARABLE)
    eligible = jnp.where(jnp.any(sober), sober, finished)
    estimate = bias.bootstrap(
        jax.random.split(key)[1],
        jnp.where(eligible[None], losses, jnp.inf),
        weights,
        groups,
        confidence,
        draws=draws,
        choose=simplest_near_least,
    )
    return {
        "cv_losses": means,
        "standard_errors": errors[jnp.argmin(jnp.where(finished, means, jnp.inf))],
        "statuses": statuses,
        "best": estimate.best,
        "corrected_loss": estimate.corrected_loss,
        "interval": estimate.interval,
        "status": jnp.maximum(statuses[estimate.best], estimate.status),
    }
