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
from jaxcal._src.base.status import Status, warn, warn_of
from jaxcal._src.calibrators.affine import Affine, with_intercept
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.decomposition import Decomposition, flag_optimum
from jaxcal._src.passes import calls, softmax
from jaxcal._src.passes.summary import plain_margins
from jaxcal._src.protocol.calibrator import with_layout
from jaxcal._src.resampling.cross_fitting import cross_fit, fold_means
from jaxcal._src.resampling.draws import check_draws
from jaxcal._src.resampling.folds import Division, Folds, divide, read_folds
from jaxcal._src.selection import bias
from jaxcal._src.selection.bias import BootstrapEstimate, TibshiraniEstimate
from jaxcal._src.selection.independence import check_groups
from jaxcal._src.solvers.intercept import find_optimum_with_intercept
from jaxcal._src.solvers.temperature import find_optimum


class CheckpointScore(Record):
    """The result of `score_checkpoint`: all that a choice needs, in a few numbers a row.

    Attributes:
        decomposition: What `loss_decomposition` gives.
        losses: Each row's log loss at a temperature fitted without its fold, as a vector.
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
        temperature = self.decomposition["optimal_temperature"]
        if (shift := self.decomposition.get("optimal_bias")) is not None:
            return with_layout(
                with_intercept(temperature, shift, self.status, self.eps), self.columns
            )
        plain = Temperature(temperature, jnp.zeros_like(temperature), self.status, self.eps)
        return with_layout(plain, self.columns)


class CheckpointSelection(NamedTuple):
    """The result of `select_checkpoint` and of `select_from_scores`.

    Attributes:
        best: The index of the checkpoint with the least refinement loss.
        calibrator: Its temperature, fitted on all rows. With an intercept it is an `Affine`.
        corrected_loss: The estimate of its log loss on new data, after the calibrator. This is
            the bootstrap's, corrected for the fit and for the choice.
        interval: The bootstrap's interval.
        refinement_loss: Its loss in-sample, corrected for neither.
        cv_loss: Its cross-fitted loss, corrected for the fit alone.
        tibshirani: Tibshirani's correction of that, in full.
        bootstrap: The bootstrap's, in full.
        decomposition: What `sweep` gives.
        status: The most serious status of the best checkpoint's fits, on all rows or on a fold.
            It is also `SEPARABLE` if a rival is so on a fold, which inflates `corrected_loss`.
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
    folds: Data = 5,
    groups: Data = None,
    intercept: bool = False,
    eps: float = EPS,
) -> CheckpointScore:
    """Decomposes one checkpoint's log loss and cross-fits its temperature, to be compared later.

    Use it when checkpoints arrive one at a time, or are too large to stack. Give each the same
    key, labels, weights and options, and pass their scores to `select_from_scores`. A checkpoint
    that diverged gets NaN, `INVALID_INPUT` and a warning, and cannot win.

    Args:
        key: A PRNG key, for the folds.
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms; or `Projected`, if there is no intercept.
        sample_weight: Weights or a boolean mask.
        folds: A number of shuffled folds, stratified unless there is an intercept; a fold number
            for each row; or `(folds, n)` boolean masks of the rows held out.
        groups: An identifier for each row. A group stays in one fold, and is resampled whole.
        intercept: Whether to fit an intercept for each class with the temperature.
        eps: The floor of a probability before its logarithm.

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
    inputs = read_inputs(
        y_true, y_pred, logits, sample_weight, eps, groups=groups, tiled=not intercept
    )
    split = read_folds(folds, inputs.predictions.sample_shape)
    marked = calls.PerRow(split, is_flat=True)
    score, report = calls.execute(_score, inputs, key, marked, intercept=bool(intercept))
    if calls.fetch(score.fold_status) == Status.INVALID_INPUT != calls.fetch(score.status):
        raise split.error()
    calls.announce(report, inputs, uses_eps=True, forgive_predictions=True)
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
        raise division.folds.error()
    if invalid.any():
        warn(f"{named(invalid)}INVALID_INPUT: they could not win.", Status.INVALID_INPUT)
    first = given[0] if isinstance(given, list) else given
    return announce_choice(selection, division, first.columns)


def score_samples(samples: Samples, division: Division, intercept: bool) -> calls.Flagged:
    """`score_checkpoint` on checked data, as a kernel."""
    folds = division.folds_like(samples.weights)
    solve: Any = find_optimum_with_intercept if intercept else find_optimum
    fits = cross_fit(
        lambda fitting, _: solve(samples._replace(weights=fitting)),
        samples.weights,
        folds,
        and_all_rows=True,
    )
    shift = fits.bias[folds.numbers] if intercept else None
    losses = scaled_losses(samples, fits.beta[folds.numbers], shift).ravel()
    parts, cautions = flag_optimum(samples, calls.member(fits, -1))
    usable = samples.valid & division.is_sound
    status = jnp.where(usable, jnp.max(fits.status[:-1]), Status.INVALID_INPUT).astype(jnp.int32)
    losses = calls.void_unless(usable, losses)
    score = CheckpointScore(parts, losses, status, division, samples.raw.eps, samples.raw.columns)
    return calls.Flagged(score, cautions)


def scaled_losses(samples: Samples, beta: jax.Array, shift: jax.Array | None = None) -> jax.Array:
    """The log loss of softmax(β·z + shift), with a β and a shift for each row; 0 if masked."""
    if shift is None:
        return softmax.row_losses(softmax.rows_of(samples, samples.weights), beta)
    z = samples.predictions.class_logits()
    u = beta[..., None] * (z - jnp.max(z, axis=-1, keepdims=True)) + shift
    return jnp.where(samples.live, plain_margins(jax.nn.log_softmax(u), samples.labels), 0)


def choose(
    key: jax.Array, scores: CheckpointScore, division: Division, confidence: Any, draws: int
) -> CheckpointSelection:
    """The choice among stacked scores of the same rows."""
    parts, statuses, losses = scores.decomposition, scores.fold_status, scores.losses
    best, weights = _best(scores), division.weights
    bootstrap = bias.bootstrap(
        jax.random.split(key)[1], losses.T, weights, division.groups, confidence, draws=draws
    )
    # A separable rival wins some draws, and brings the huge loss of its held-out mistake.
    rival = jnp.where(jnp.any(statuses == Status.SEPARABLE), Status.SEPARABLE, Status.OK)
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
        jnp.max(jnp.array([parts["status"][best], statuses[best], rival, bootstrap.status])),
    )
    selection = calls.void_unless(selection.status != Status.INVALID_INPUT, selection)
    return selection._replace(decomposition=parts)


def announce_choice(
    selection: CheckpointSelection, division: Division, columns: int | None
) -> CheckpointSelection:
    """Warns, outside `jit`, of what makes a valid choice unreliable."""
    check_groups(division.groups, division.weights)
    subject = f"The corrected loss of checkpoint {calls.fetch(selection.best)} is unreliable. "
    warn_of(calls.fetch(selection.status), f"{subject}A fit ended as ")
    return selection._replace(calibrator=with_layout(selection.calibrator, columns))


def named(which: np.ndarray) -> str:
    """The start of a message about the checkpoints in a mask."""
    return f"Checkpoints {np.array2string(np.flatnonzero(which), separator=', ', threshold=10)}: "


def _score(samples: Samples, key: jax.Array, folds: Folds, *, intercept: bool) -> calls.Flagged:
    division = divide(folds, samples, jax.random.split(key)[0], stratify=not intercept)
    score, cautions = score_samples(samples, division, intercept)
    marked = {name: calls.PerRow(getattr(score, name), True) for name in ("losses", "division")}
    return calls.Flagged(dataclasses.replace(score, **marked), cautions)


def _best(scores: CheckpointScore) -> jax.Array:
    return jnp.argmin(jnp.nan_to_num(scores.decomposition["refinement_loss"], nan=jnp.inf))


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
        "labels, weights and options each time.",
        argument="scores",
        fault=Fault.FOLDS,
    )
