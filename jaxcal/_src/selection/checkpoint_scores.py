"""Choosing among checkpoints one at a time: each is scored, and only the scores are compared."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.sharding import compiled
from jaxcal._src.base.status import Status, warn_of
from jaxcal._src.calibrators.affine import Affine
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import Decomposition, Intercept
from jaxcal._src.passes import calls, softmax
from jaxcal._src.passes.diagnosis import refusal
from jaxcal._src.passes.summary import plain_margins
from jaxcal._src.resampling.cross_fitting import cross_fit, fold_means
from jaxcal._src.resampling.draws import check_draws
from jaxcal._src.resampling.folds import FOLDS, Division, Folds, divide, read_folds
from jaxcal._src.selection import bias, scaling
from jaxcal._src.selection.bias import BootstrapEstimate, TibshiraniEstimate
from jaxcal._src.selection.independence import check_groups


class CheckpointScore(Record):
    """The result of `score_checkpoint`: all that a choice needs, in a few numbers a row.

    Attributes:
        decomposition: The dict of `loss_decomposition`. With `intercept="auto"` it also has the
            `optimism` of the bias: its degrees of freedom over the number of rows.
        losses: Each row's log loss at a scaling fitted without its fold, as a vector.
        fold_status: The most serious status of those fits.
        division: The rows' folds, weights and groups, which all checkpoints must share.
        eps: The floor of a probability before its logarithm.
        columns: The scores in a row: 1 if binary, else the classes. None if it is not known.
    """

    decomposition: Decomposition
    losses: jax.Array
    fold_status: jax.Array
    division: Division
    eps: float = static(default=EPS)
    columns: int | None = static(default=None)

    @property
    def status(self) -> jax.Array:
        """How the fit on all rows ended."""
        return self.decomposition["status"]

    @property
    def calibrator(self) -> Temperature | Affine:
        """The temperature fitted on all rows, with its intercept if it has one."""
        return scaling.calibrator_of(self.decomposition, self.eps, self.columns)


class CheckpointSelection(NamedTuple):
    """The result of `select_checkpoint` and of `select_from_scores`.

    Attributes:
        best: The index of the checkpoint with the least refinement loss, plus any `optimism`.
        calibrator: Its scaling, fitted on all rows: an `Affine`, or without an intercept a
            `Temperature`.
        corrected_loss: The estimate of its log loss on new data, after the calibrator. This is
            the bootstrap's, corrected for the fit and for the choice.
        interval: The bootstrap's interval.
        refinement_loss: Its loss in-sample, corrected for neither.
        cv_loss: Its cross-fitted loss, corrected for the fit alone.
        tibshirani: Tibshirani's correction of that, in full.
        bootstrap: The bootstrap's, in full.
        decomposition: That of each `CheckpointScore`, stacked.
        status: The most serious status of the best checkpoint's fits, on all rows or on a fold.
    """

    best: jax.Array
    calibrator: Temperature | Affine
    corrected_loss: jax.Array
    interval: jax.Array
    refinement_loss: jax.Array
    cv_loss: jax.Array
    tibshirani: TibshiraniEstimate
    bootstrap: BootstrapEstimate
    decomposition: Decomposition
    status: jax.Array


def score_checkpoint(
    key: jax.Array,
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    folds: Data = FOLDS,
    groups: Data = None,
    intercept: Intercept = "auto",
    eps: float = EPS,
) -> CheckpointScore:
    """Decomposes one checkpoint's log loss and cross-fits its scaling, to be compared later.

    Use it when checkpoints arrive one at a time, or are too large to stack. Give each the same
    key, labels, weights and options, and pass their scores to `select_from_scores`. A checkpoint
    that diverged gets NaN, `INVALID_INPUT` and a warning, and cannot win.

    Args:
        key: A PRNG key, for the folds.
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms; or `Projected`.
        sample_weight: Weights or a boolean mask.
        folds: A number of shuffled folds, stratified if `intercept` is False; a fold number for
            each row; or `(folds, n)` boolean masks of the rows held out.
        groups: An identifier for each row; by default the index on the first of several sample
            axes. A group stays in one fold, and is resampled whole.
        intercept: "auto" adds to the temperature as much of a bias for each class as the data
            earn, and none for `Projected`. False is a temperature alone, and True a free bias.
        eps: The calibrator's floor under probabilities.

    Returns:
        A `CheckpointScore`, which holds no predictions.

    References:
        Berta et al., "Rethinking Early Stopping: Refine, Then Calibrate", arXiv 2501.19195.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> y, z = np.arange(40) % 2, np.sin(np.arange(40.0))
        >>> score = jaxcal.score_checkpoint(jax.random.key(0), y, logits=z + y - 0.5)
        >>> print(score.losses.shape, score.losses.mean() > score.decomposition["refinement_loss"])
        (40,) True
    """
    intercept = scaling.read_intercept(intercept)
    options: Any = {"groups": groups, "clustered": True, "tiled": intercept is not True}
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps, **options)
    split = calls.PerRow(read_folds(folds, inputs.predictions.sample_shape), is_flat=True)
    score, diagnostics = calls.execute(_score, inputs, key, split, intercept=intercept)
    calls.announce(diagnostics, inputs, forgive_predictions=True)
    return score


def select_from_scores(
    key: jax.Array,
    scores: Iterable[CheckpointScore] | CheckpointScore,
    *,
    draws: int = 1000,
    confidence: Scalar = 0.95,
) -> CheckpointSelection:
    """Picks the checkpoint with the least refinement loss, and estimates its loss on new data.

    With one key throughout, the result is that of `select_checkpoint` on the stacked predictions.

    Args:
        key: A PRNG key, for the bootstrap.
        scores: Each checkpoint's, from `score_checkpoint` or `StreamingCrossFit.score`; or one
            score whose arrays are stacked, as by `jax.lax.scan`.
        draws: The number of resamples.
        confidence: The coverage of the interval.

    Returns:
        A `CheckpointSelection`.

    References:
        Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions for
        efficient and accurate cross-validation", Machine Learning, 2018.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> key, y, z = jax.random.key(0), np.arange(40) % 2, np.sin(np.arange(40.0))
        >>> scores = [jaxcal.score_checkpoint(key, y, logits=z + c * (y - 0.5)) for c in (0.5, 1)]
        >>> print(jaxcal.select_from_scores(key, scores).best)
        1
    """
    if isinstance(scores, CheckpointScore):
        given: Any = scores if np.ndim(scores.losses) == 2 else [scores]
    else:
        given = _read_scores(list(scores))
    options = {"draws": check_draws(draws, confidence)}
    selection, alike, division = compiled(_choose_among, key, given, confidence, **options)
    if (status := calls.fetch(selection.status)) is None:
        return selection
    invalid = calls.fetch(selection.decomposition["status"]) == Status.INVALID_INPUT
    if invalid.all():
        raise InputError("Every checkpoint is invalid.", argument="scores", fault=Fault.NOT_FINITE)
    if not (same := calls.fetch(alike)).all():
        raise _unlike(int(same.argmin()), "folds, weights or groups than the best")
    if status == Status.INVALID_INPUT:
        raise refusal(Fault.FOLDS)
    if invalid.any():
        warn_of(Status.INVALID_INPUT, named(invalid))
    return announce_choice(selection, division)


def score_samples(samples: Samples, division: Division, intercept: Intercept) -> calls.Flagged:
    """`score_checkpoint` on checked data, as a kernel."""
    samples, folds = scaling.as_calibrated(samples, intercept), division.folds_like(samples.weights)
    is_whole = samples.raw.head is None  # Otherwise the folds share each product of `Projected`.
    fits: Any = cross_fit(
        lambda fitting, _: scaling.fit_scaling(samples._replace(weights=fitting), intercept),
        samples.weights,
        folds,
        and_all_rows=True,
        in_turn=is_whole,
    )

    def losses_in(numbers: jax.Array) -> jax.Array:
        shift = fits.bias[numbers] if intercept and is_whole else None
        return scaled_losses(samples, fits.beta[numbers], shift)

    losses = folds.out_of_fold(losses_in).ravel()
    parts, flags = scaling.describe(samples, calls.member(fits, -1), intercept)
    status = jnp.max(jnp.where(fits.status == Status.SEPARABLE, Status.OK, fits.status)[:-1])
    status = jnp.where(samples.valid & division.is_sound, status, Status.INVALID_INPUT)
    score = CheckpointScore(parts, losses, status, division, samples.raw.eps, samples.raw.columns)
    return calls.Flagged(score, flags | {Fault.FOLDS: ~division.is_sound})


def scaled_losses(samples: Samples, beta: jax.Array, shift: jax.Array | None = None) -> jax.Array:
    """The log loss of softmax(β·z + shift), with a β and a shift for each row; 0 if masked."""
    if shift is None:
        return softmax.row_losses(softmax.rows_of(samples, samples.weights), beta)
    z = samples.predictions.class_logits()
    u = beta[..., None] * (z - jnp.max(z, axis=-1, keepdims=True)) + shift
    return jnp.where(samples.mask, plain_margins(jax.nn.log_softmax(u), samples.labels), 0)


def choose(
    key: jax.Array, scores: CheckpointScore, division: Division, confidence: Any, draws: int
) -> CheckpointSelection:
    """The choice among stacked scores of the same rows."""
    parts, statuses, losses = scores.decomposition, scores.fold_status, scores.losses
    best, weights = _best(scores), division.weights
    arrays = jax.random.split(key)[1], losses.T, weights, division.groups, confidence
    bootstrap = bias.bootstrap(*arrays, draws=draws, repeats=division.folds.has_repeats)
    stacked = dataclasses.replace(scores, division=None)  # type: ignore[arg-type]
    selection = CheckpointSelection(
        best,
        calls.member(stacked, best).calibrator,
        bootstrap.corrected_loss,
        bootstrap.interval,
        parts["refinement_loss"][best],
        jnp.sum(weights / jnp.sum(weights) * losses[best]),
        bias.tibshirani(fold_means(losses, weights, division.folds), False, best),
        bootstrap,
        {},
        jnp.max(jnp.array([parts["status"][best], statuses[best], bootstrap.status])),
    )
    selection = calls.nan_unless(selection.status != Status.INVALID_INPUT, selection)
    return selection._replace(decomposition=parts)


def announce_choice(selection: CheckpointSelection, division: Division) -> CheckpointSelection:
    """Warns, outside `jit`, of what makes a valid choice unreliable."""
    check_groups(division.groups, division.weights)
    subject = f"The corrected loss of checkpoint {calls.fetch(selection.best)} is unreliable. "
    warn_of(calls.fetch(selection.status), f"{subject}A fit ended as ")
    return selection


def named(which: np.ndarray) -> str:
    """The start of a message about the checkpoints in a mask."""
    return f"Checkpoints {np.array2string(np.flatnonzero(which), separator=', ', threshold=10)}: "


def _score(
    samples: Samples, key: jax.Array, folds: Folds, *, intercept: Intercept
) -> calls.Flagged:
    division = divide(folds, samples, jax.random.split(key)[0], stratify=not intercept)
    score, cautions = score_samples(samples, division, intercept)
    marked = {name: calls.PerRow(getattr(score, name), True) for name in ("losses", "division")}
    return calls.Flagged(dataclasses.replace(score, **marked), cautions)


def _best(scores: CheckpointScore) -> jax.Array:
    return jnp.argmin(jnp.nan_to_num(scaling.ranking_loss(scores.decomposition), nan=jnp.inf))


def _choose_among(
    key: jax.Array, scores: Any, confidence: Any, *, draws: int
) -> tuple[CheckpointSelection, jax.Array, Division]:
    if isinstance(scores, list):
        scores = jax.tree.map(lambda *leaves: jnp.stack(leaves), *scores)
    division = calls.member(scores.division, _best(scores))
    alike = jax.vmap(division.matches)(scores.division) | (scores.status == Status.INVALID_INPUT)
    fold_status = jnp.where(jnp.all(alike), scores.fold_status, Status.INVALID_INPUT)
    scores = dataclasses.replace(scores, fold_status=fold_status)
    return choose(key, scores, division, confidence, draws), alike, division


def _read_scores(scores: list[CheckpointScore]) -> list[CheckpointScore]:
    if not scores:
        raise InputError("scores is empty.", argument="scores", fault=Fault.EMPTY)
    for index, score in enumerate(scores):
        if not isinstance(score, CheckpointScore):
            raise TypeError(f"scores must come from score_checkpoint, got {type(score).__name__}.")
        if score.losses.shape != scores[0].losses.shape:
            raise _unlike(index, "rows than the first")
    # Binary scores may be compared with two columns, and a stream does not know its columns.
    known = {score.columns for score in scores} - {None}
    columns = known.pop() if len(known) == 1 else None
    scores = [dataclasses.replace(score, columns=columns) for score in scores]
    structures: list[object] = [jax.tree.structure(score) for score in scores]
    for index, structure in enumerate(structures):
        if structure != structures[0]:
            raise _unlike(index, "options than the first")
    return scores


def _unlike(index: int, how: str) -> InputError:
    return InputError(
        f"Checkpoint {index} was scored with other {how}. Give score_checkpoint the same key, "
        "labels, weights and options each time, and intercept=False beside a stream's score.",
        argument="scores",
        fault=Fault.FOLDS,
    )
