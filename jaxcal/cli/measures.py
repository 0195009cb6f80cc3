"""The numbers of a report on one model, in two passes over its rows."""

import contextlib
import dataclasses
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxcal
from jaxcal import Caution, Status
from jaxcal.cli import console, fitters, messages
from jaxcal.cli.compiling import FEW_VALUES
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.fitters import Decomposition
from jaxcal.cli.means import Sums
from jaxcal.cli.predictions import Model, Rows
from jaxcal.cli.sources import MB

LARGE = 1_000_000  # Rows from which each long step is announced.

_BYTES_A_ROW = 500  # What the summary and the picture work with, as they sort.
_LEAST_SAMPLE = 100_000

Summary = dict[str, Any]


class Plan(NamedTuple):
    """What all the models of a report share.

    Attributes:
        data: The rows.
        intercept: Whether the temperature has one.
        blocks: The block of each row, for the intervals.
        folds: The fold of each row, if models are compared and any is streamed.
    """

    data: Dataset
    intercept: bool
    blocks: np.ndarray
    folds: np.ndarray | None


class Measures(NamedTuple):
    """What one model gave.

    Attributes:
        parts: Its loss decomposition.
        calibration_error: Over 15 bins.
        blocks: Its scores in each block.
        subgroups: Its scores in each subgroup, if there are any.
        summary: Of `jaxcal.calibration_summary`, or None if the labels allow none.
        subgroup_summaries: The same, for each subgroup.
        summary_rows: How many rows those two are of.
        is_shifted: Whether an intercept would remove much of the refinement loss.
        score: What the library chooses among models by, if there are several.
    """

    parts: Decomposition
    calibration_error: float
    blocks: Sums
    subgroups: Sums | None
    summary: Summary | None
    subgroup_summaries: list[Summary | None]
    summary_rows: int
    is_shifted: bool
    score: jaxcal.CheckpointScore | None


def measure(plan: Plan, model: Model) -> Measures:
    """Measures a model, and prints the warnings about it."""
    data = plan.data
    fitter: fitters.Streamed | fitters.Whole
    if data.is_streamed(model):
        fitter = fitters.Streamed(data, model, plan.folds)
    else:
        fitter = fitters.Whole(data, model, len(data.models) > 1, plan.intercept)
    errors, sampler = jaxcal.StreamingCalibrationError.empty(), Sampler(data)
    whole = fitter.rows if isinstance(fitter, fitters.Whole) and sampler.takes_all else None
    blocks = Sums(plan.blocks)
    subgroups = None if data.subgroups is None else Sums(data.subgroups.codes)
    # A stream weighs its rows but never counts them.
    quiet = (Caution.WEIGHTS_AS_COUNTS,) if data.flags.sampling_weights else ()
    with messages.warnings_about(model.name, but=quiet) as causes:
        _announce(data, f"checking {model.name}")
        for number, chunk in enumerate(fitter.chunks()):
            with data.blaming(model, chunk):
                errors = errors.update(**chunk.arguments)
            if number == 0:
                model.warn_if_probabilities(chunk.values)
            fitter.add(chunk)
        with data.blaming(model):
            parts = jax.device_get(fitter.decompose())
        _announce(data, f"scoring {model.name}")
        for chunk in fitter.chunks():
            fitter.revisit(chunk)
            with messages.collecting():  # The first pass has warned.
                scores = _scores(chunk, parts, data.flags.predicted is not None)
            for sums in filter(None, (blocks, subgroups)):
                sums.add(chunk, scores)
            if whole is None:
                sampler.add(chunk)
        error, score = float(errors.compute()), fitter.score()
    del fitter
    _announce(data, f"summarising {model.name}")
    sample = sampler.rows() if whole is None else whole
    summaries = _summary(data, model, sample, causes), _subgroup_summaries(data, sample)
    return Measures(
        parts, error, blocks, subgroups, *summaries, len(sample), Caution.SHIFT in causes, score
    )


class Sampler:
    """Keeps, from chunks, as many random rows as can be sorted within --max-memory.

    More than two classes are reduced to the top label. Every sampler of a report keeps the same
    rows.
    """

    def __init__(self, data: Dataset) -> None:
        self._share = max(data.flags.max_memory * MB / _BYTES_A_ROW, _LEAST_SAMPLE) / data.rows
        self._is_wide, self._random = data.classes > 2, np.random.default_rng(1)
        self._parts: list[Rows] = []

    @property
    def takes_all(self) -> bool:
        return self._share >= 1

    def add(self, chunk: Rows) -> None:
        if self._is_wide:
            chunk = chunk.as_binary()
            # A confidence that rounded to 1 would be taken as far surer than it was.
            surest = np.nextafter(chunk.values.dtype.type(1), 0)
            chunk = dataclasses.replace(chunk, values=np.minimum(chunk.values, surest))
        self._parts.append(chunk[self._random.random(len(chunk)) < self._share])

    def rows(self) -> Rows:
        return Rows.joined(self._parts)


def sample_of(data: Dataset, chunks: Iterable[Rows]) -> Rows:
    """What a `Sampler` keeps."""
    sampler = Sampler(data)
    for chunk in chunks:
        sampler.add(chunk)
    return sampler.rows()


def with_intercept(data: Dataset, model: Model) -> Decomposition:
    """The decomposition of a valid model that fits in memory, had it been given --intercept."""
    with messages.collecting():
        arguments = data.arguments(data.whole(model))
        return jax.device_get(jaxcal.loss_decomposition(**arguments, intercept=True))


def grouped(data: Dataset, rows: Rows) -> dict[str, Any]:
    """The library's keywords for a summary or a test of these rows."""
    groups = None if data.groups is None else data.groups[rows.index]
    return data.arguments(rows) | {"groups": groups}


def _scores(chunk: Rows, parts: Decomposition, is_predicted: bool) -> list[np.ndarray]:
    """Each row's scores, in the order of `means.SCORES`."""
    total = jaxcal.row_losses(**chunk.arguments)
    if parts["status"] in (Status.SEPARABLE, Status.NO_SIGNAL):  # No finite temperature is best.
        refined: np.ndarray | jax.Array = np.full(len(chunk), parts["refinement_loss"])
    else:
        refined = jaxcal.row_losses(
            **fitters.calibrated(chunk, fitters.calibrator_of(parts)).arguments
        )
    brier = jaxcal.row_losses(**chunk.arguments, loss=jaxcal.brier_score)
    right = chunk.labels if is_predicted else jaxcal.top_label(**chunk.arguments)[0]
    return [np.asarray(score) for score in (total, refined, brier, right)]


def _summary(
    data: Dataset, model: Model, rows: Rows, said: Iterable[messages.Cause]
) -> Summary | None:
    try:
        with messages.warnings_about(f"{model.name}: summary", but=[*said]):
            return jax.device_get(jaxcal.calibration_summary(**grouped(data, rows)))
    except jaxcal.InputError as error:
        console.say(f"warning: {model.name}: no calibration summary: {messages.reason(error)}")
        return None


def _subgroup_summaries(data: Dataset, rows: Rows) -> list[Summary | None]:
    if data.subgroups is None:
        return []
    codes, count = data.subgroups.codes[rows.index], len(data.subgroups.values)
    found: list[Summary | None] = [None] * count
    with messages.collecting():  # Each subgroup's status is in its row.
        if count * len(rows) <= FEW_VALUES:  # Masks reuse the program that summarised all rows.
            for i in range(count):
                masked = dataclasses.replace(rows, weights=rows.weights * (codes == i))
                with contextlib.suppress(jaxcal.InputError):
                    found[i] = jax.device_get(jaxcal.calibration_summary(**grouped(data, masked)))
            return found
        stacked = jax.device_get(
            jaxcal.by_group(jaxcal.calibration_summary, codes, **grouped(data, rows), count=count)
        )
    for i in np.flatnonzero(stacked["status"] != Status.INVALID_INPUT).tolist():
        found[i] = jax.tree.map(operator.itemgetter(i), stacked)
    return found


def _announce(data: Dataset, step: str) -> None:
    if data.rows >= LARGE:
        console.say(step)
