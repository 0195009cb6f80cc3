"""Choosing a calibrator by cross-validation."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base import table
from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import Record, static
from jaxcal._src.base.sharding import compiled, compiled_sooner
from jaxcal._src.base.status import Caution, Status, warn_of
from jaxcal._src.inputs import padding
from jaxcal._src.inputs.arguments import Data, Scalar, is_traced
from jaxcal._src.inputs.predictions import EPS, MASK_DEPTH, Predictions
from jaxcal._src.inputs.reading import Inputs, read_inputs
from jaxcal._src.inputs.scores import read_predictions
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.metrics.scores import ROW_LOSSES, Loss, is_mean_of_rows, log_loss, row_losses_of
from jaxcal._src.passes import calls
from jaxcal._src.passes.faults import prepare
from jaxcal._src.protocol.calibrator import Calibrator, as_logits, calibrated
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.resampling.draws import check_draws
from jaxcal._src.resampling.folds import FOLDS, Division, Folds, divide, read_folds
from jaxcal._src.selection import bias
from jaxcal._src.selection.candidates import Candidate, read_candidates
from jaxcal._src.selection.families import Family, simplified
from jaxcal._src.selection.independence import check_groups

_TOLERANCE = 0.5  # A simpler candidate wins if it is within this many standard errors of the least.
_ROUNDING = 1e-5  # Or within this share of the loss.
_RANDOM_ROWS = 6  # Over the classes. Without them, the study's worst cases are far worse.
_MOST_PADDED = 2**22  # Scores. Beyond them, padding would add to the memory of every fit.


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
        folds: Each row's fold number, as a vector. With `Counts`, the `(folds, n)` shares of its
            repeats in each fold.
        fold_calibrators: Each one's fits without a fold, stacked.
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
    folds: Any = None
    fold_calibrators: Any = None

    def __repr__(self) -> str:
        return table.as_text(self._columns(), self.names)

    def to_frame(self) -> Any:
        """A `pandas.DataFrame` with a row for each candidate."""
        return table.as_frame(self._columns(), self.names)

    def _columns(self) -> dict[str, Any]:
        losses = {"cv_loss": self.cv_losses, "standard_error": self.standard_errors}
        if is_traced(self.best) or np.shape(self.best) != ():
            return losses
        return losses | {"status": self.statuses, "chosen": np.array(self.names) == self.name}

    def held_out(self, y_pred: Scores = None, *, logits: Scores = None) -> jax.Array:
        """The winner's logits for each row, from the fit that did not see it. Not for `jit`.

        Args:
            y_pred: The probabilities that the choice was made on.
            logits: The logits instead.

        Returns:
            Logits with the classes last, or log-odds for one column. Unlike those of
            `calibrator`, they are not flattered by a measure on these rows. With `Counts`, they
            are the mean over a row's repeats.
        """
        predictions = read_predictions(y_pred, logits, EPS)
        if predictions.is_binary and predictions.shape[1:] == (1,):
            predictions = predictions.map_rows(lambda x: x[:, 0])
        if math.prod(predictions.sample_shape) != (rows := self.folds.shape[-1]):
            message = f"Pass the {rows} rows that the choice was made on."
            raise InputError(message, argument=predictions.name, fault=Fault.SHAPE)
        return compiled(_held_out, self.fold_calibrators[int(self.best)], predictions, self.folds)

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
    """A family's cross-validation.

    Attributes:
        fits: A calibrator for each name, stacked over the candidates' folds and final fits.
        rows: `(candidates, 2, n)`: each row's loss out of fold, and its `_hazards`.
            They are NaN if a fit failed.
        statuses: Those of the fits on all rows.
    """

    fits: tuple[Calibrator, ...]
    rows: jax.Array
    statuses: jax.Array


def select_calibrator(
    key: jax.Array,
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    candidates: Iterable[Candidate] | Mapping[str, Candidate] | None = None,
    folds: Data = FOLDS,
    groups: Data = None,
    loss: Loss = log_loss,
    draws: int = 1000,
    confidence: Scalar = 0.95,
) -> CalibratorSelection:
    """Cross-validates calibrators, and returns the best one fitted on all rows.

    It chooses the simplest candidate whose loss is within half a standard error of the least.
    Doing nothing, named "none", is the simplest. Log loss is compared as if a few more
    rows had random labels, which counts against certainty that few rows cannot support. A
    bootstrap of the out-of-fold losses repeats that choice, to correct the winner's loss.

    Args:
        key: A PRNG key. It splits in two, for the folds and the bootstrap.
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask. A row is held out whole, unless they are `Counts`.
        candidates: A list of methods' names, `Calibrator` subclasses or fits, or a dict of them
            by name. A fit is called as `fit_platt` is, must skip rows of weight zero, and
            returns a `Calibrator`. Each one compiles on its own. The defaults, which are in the
            manual, share their programs.
        folds: A number of shuffled folds, a fold number for each row, or `(folds, n)` boolean
            masks of the rows held out. Do not stratify them: that flatters an intercept.
        groups: An identifier for each row; by default the index on the first of several sample
            axes. A group stays in one fold, and is resampled whole.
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
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, groups=groups, clustered=True)
    rows, draws = inputs.predictions.sample_shape, check_draws(draws, confidence)
    families = read_candidates(candidates, inputs.predictions.classes)
    padded, split = inputs, read_folds(folds, rows)
    if not isinstance(size := inputs.predictions.values.size, int) or size <= _MOST_PADDED:
        padded, split = padding.pad(inputs, calls.PerRow(split, is_flat=True))
    division, key, diagnostics = compiled_sooner(_divide, padded, split, key, loss=loss)
    calls.announce(diagnostics, inputs)
    if not is_traced(division):
        check_groups(division.groups, division.weights)

    # A program for each family is quicker to compile than one for all, and serves any list.
    trials = [
        compiled_sooner(_try, padded, division, diagnostics, family=f, loss=loss) for f in families
    ]
    complexities = [each for family in families for each in family.complexities]
    ranks = np.argsort(np.argsort(complexities, kind="stable"))
    results = [trial[1:] for trial in trials]
    fields = compiled_sooner(_choose, key, results, ranks, division, confidence, draws=draws)
    turns = division.folds.count + 1
    fits = [(each, turns * index) for trial in trials for index, each in enumerate(trial.fits)]
    finals = [_cut(each, at + turns - 1) for each, at in fits]
    if (statuses := calls.fetch(fields["statuses"])) is None or Status.INVALID_INPUT in statuses:
        usable = fields["statuses"] != Status.INVALID_INPUT
        finals = [calls.nan_unless(*pair) for pair in zip(usable, finals, strict=True)]
    selection = CalibratorSelection(
        names=tuple(name for family in families for name in family.names),
        calibrators=tuple(map(simplified, finals)),
        folds=_cut(division.folds.assignment, np.s_[..., : math.prod(rows)]),
        fold_calibrators=tuple(_cut(each, np.s_[at : at + turns - 1]) for each, at in fits),
        **fields,
    )
    _announce(selection)
    return selection


def _cut(tree: Any, index: Any) -> Any:
    """Indexes every leaf: on the host if it can, where that compiles nothing."""
    if is_traced(tree):
        return calls.member(tree, index)
    return jax.device_put(calls.member(jax.tree.map(calls.fetch, tree), index))


def _announce(selection: CalibratorSelection) -> None:
    if (status := calls.fetch(selection.status)) is None:
        return
    if status == Status.INVALID_INPUT:
        message = "Every candidate refused the input, or gave a NaN or an infinite loss."
        raise InputError(message, argument="candidates", fault=Fault.NOT_FINITE)
    if (failed := calls.fetch(selection.statuses) == Status.INVALID_INPUT).any():
        which = ", ".join(np.array(selection.names)[failed])
        advice: Any = {Caution.FAILED_FITS: f"{which} gave no finite loss, and could not win."}
        warn_of(Caution.FAILED_FITS, advice=advice)
    warn_of(status, f"The chosen calibrator, {selection.name}: ")


def _divide(
    inputs: Inputs, folds: Folds, key: jax.Array, *, loss: Loss
) -> tuple[Division, jax.Array, calls.Diagnostics]:
    """The division of the rows, the key that is left for the bootstrap, and the checks."""
    samples, keys = prepare(inputs), jax.random.split(key)
    division = divide(folds, samples, keys[0], stratify=False)
    flags = {Fault.FOLDS: ~division.is_sound}
    if loss not in ROW_LOSSES:
        flags[Fault.NOT_A_MEAN] = ~is_mean_of_rows(samples, loss)
    return division, keys[1], calls.conclude(calls.Flagged(None, flags), samples)[1]


def _try(
    inputs: Inputs, division: Division, checks: calls.Diagnostics, *, family: Family, loss: Loss
) -> _Trial:
    given = prepare(inputs)
    samples, scarcity = given.for_fit(), given.scarcity
    folds = division.folds_like(samples.weights)

    size, turns = len(family.names), folds.count + 1  # The last turn holds nothing out.

    def one_fit(so_far: jax.Array, job: jax.Array) -> tuple[jax.Array, Any]:
        index, (fitting, held) = job // turns, folds.split(samples.weights, job % turns)
        fits, after = family.fit(samples, fitting, index)
        losses = row_losses_of(samples._replace(raw=after, summary=None), loss)
        hazards = _hazards(after, samples.predictions) if loss is log_loss else 0 * losses
        status = jnp.stack([calls.status_of(each) for each in fits])[index]
        part = ratio(held, samples.weights)[None] * jnp.stack([losses, hazards / scarcity])
        return so_far.at[index].add(jnp.where(held[None] > 0, part, 0)), (fits, status)

    # One loop compiles least, and one fit's memory serves all.
    start = jnp.zeros_like(samples.weights, shape=(size, 2, *samples.weights.shape))
    rows, (fits, statuses) = lax.scan(one_fit, start, jnp.arange(size * turns))
    rows, statuses = rows.reshape(size, 2, -1), statuses.reshape(size, turns)
    failed = jnp.any(statuses == Status.INVALID_INPUT, axis=1)
    failed |= checks.status == Status.INVALID_INPUT
    return _Trial(fits, jnp.where(failed[:, None, None], jnp.nan, rows), statuses[:, -1])


def _hazards(after: Predictions, given: Predictions) -> jax.Array:
    """What a few more copies of each row would lose, with labels drawn among unmasked classes."""
    most, copies = -math.log(EPS), _RANDOM_ROWS / after.classes
    if after.is_binary:
        size = jnp.minimum(jnp.abs(after.logits()), most)
        return copies * (size / 2 + jnp.log1p(jnp.exp(-size)))
    losses, z = jnp.minimum(-jax.nn.log_softmax(after.logits()), most), given.logits()
    possible = z - jnp.max(z, axis=-1, keepdims=True) > -MASK_DEPTH if given.is_logits else None
    return copies * jnp.mean(losses, axis=-1, where=possible)


def _held_out(fits: Calibrator, given: Predictions, folds: jax.Array) -> jax.Array:
    predictions = given.positive_class() if given.classes == 2 else given
    shape = given.sample_shape + (1,) * (not predictions.is_binary)

    def one_fold(so_far: jax.Array, job: Any) -> tuple[jax.Array, None]:
        number, fit = job
        share = (folds == number if folds.ndim == 1 else folds[number]).reshape(shape)
        part = share.astype(so_far.dtype) * calibrated(fit, predictions).logits()
        return so_far + jnp.where(share, part, 0), None

    jobs = jnp.arange(len(jax.tree.leaves(fits)[0])), fits
    z = lax.scan(one_fold, jnp.zeros(predictions.shape, predictions.dtype), jobs)[0]
    return predictions.as_given(z, jnp.zeros_like(z))


def _choose(
    key: jax.Array,
    results: list[tuple[jax.Array, ...]],
    ranks: jax.Array,
    division: Division,
    confidence: Any,
    *,
    draws: int,
) -> dict[str, jax.Array]:
    """The numbers of a `CalibratorSelection`. The candidate of least rank is the simplest."""
    rows, statuses = (jnp.concatenate(each) for each in zip(*results, strict=True))
    losses, weights, groups = rows[:, 0].T, division.weights, division.groups
    share = weights / jnp.sum(weights)
    means, hazards = jnp.sum(share[None, None] * rows, axis=2).T
    statuses = jnp.where(jnp.isfinite(means), statuses, Status.INVALID_INPUT)
    least = jnp.argmin(jnp.where(jnp.isfinite(means), means, jnp.inf))
    deviations = share[:, None] * (losses - losses[:, least, None] - (means - means[least])[None])
    repeats = division.folds.has_repeats
    copies = jnp.maximum(jnp.ceil(weights), 1) if repeats else jnp.ones_like(weights)
    deviations *= lax.rsqrt(copies)[:, None]
    if groups is not None:
        deviations = jax.ops.segment_sum(deviations, groups, len(groups))
    products = jnp.matmul(deviations.T, deviations, precision="highest")
    squares = jnp.diag(products)
    errors = jnp.sqrt(jnp.maximum(squares[None] + squares[:, None] - 2 * products, 0))
    slack = _TOLERANCE * errors + _ROUNDING * jnp.abs(means)[:, None]
    # Certainty costs nothing until it is wrong, which n rows may not show. So the choice sees a
    # few more rows, with random labels.
    handicap = jnp.nan_to_num(hazards) * jnp.sum(share**2 / copies)

    def simplest_near_least(means: jax.Array) -> jax.Array:
        means += handicap
        first = jnp.argmin(means)
        return jnp.argmin(jnp.where(means <= means[first] + slack[first], ranks, len(ranks)))

    estimate = bias.bootstrap(
        key,
        losses,
        weights,
        groups,
        confidence,
        draws=draws,
        repeats=repeats,
        choose=simplest_near_least,
    )
    return {
        "cv_losses": means,
        "standard_errors": errors[least],
        "statuses": statuses,
        "best": estimate.best,
        "corrected_loss": estimate.corrected_loss,
        "interval": estimate.interval,
        "status": jnp.maximum(statuses[estimate.best], estimate.status),
    }
