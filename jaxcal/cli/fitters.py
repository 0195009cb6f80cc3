"""The temperature of a report, from all a model's rows at once or from a stream of them."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxcal
from jaxcal.cli import console
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.predictions import Model, Rows
from jaxcal.cli.sources import arrays

FOLDS = 5
TEMPERATURE_RANGE = (1e-3, 1e3)

Decomposition = dict[str, jax.Array]


def key() -> jax.Array:
    """The command's one random key, so that a report is the same each time."""
    return jax.random.key(0)


class Whole:
    """A model that fits in memory. With `compared`, its temperature is also cross-fitted."""

    def __init__(self, data: Dataset, model: Model, compared: bool, intercept: bool) -> None:
        self._data, self._model, self._compared, self._intercept = data, model, compared, intercept
        self.rows = data.whole(model)
        self._score: jaxcal.CheckpointScore | None = None

    def chunks(self) -> Iterator[Rows]:
        size = min(self._model.chunk_rows, len(self.rows))
        spans = list(arrays.ranges(len(self.rows), size))
        for start, stop in console.progress(spans, self._model.name):
            yield self.rows[start:stop].padded(size)

    def add(self, chunk: Rows) -> None:
        """Sees a chunk of the first pass."""

    def decompose(self) -> Decomposition:
        arguments = self._data.arguments(self.rows) | {"intercept": self._intercept}
        if not self._compared:
            return jaxcal.loss_decomposition(**arguments)
        self._score = jaxcal.score_checkpoint(
            key(), **arguments, folds=FOLDS, groups=self._data.groups
        )
        return self._score.decomposition

    def revisit(self, chunk: Rows) -> None:
        """Sees a chunk of the second pass."""

    def score(self) -> jaxcal.CheckpointScore | None:
        """What the library chooses among models by."""
        return self._score


class Streamed:
    """A model that does not fit in memory. It has the methods of `Whole`."""

    def __init__(self, data: Dataset, model: Model, folds: np.ndarray | None) -> None:
        self._data, self._model, self._folds = data, model, folds
        self._stream: Any = jaxcal.StreamingDecomposition.empty(TEMPERATURE_RANGE)
        if folds is not None:
            self._stream = jaxcal.StreamingCrossFit.empty(FOLDS, TEMPERATURE_RANGE)
            self._losses = np.zeros(data.rows, jax.dtypes.canonicalize_dtype(float))

    def chunks(self) -> Iterator[Rows]:
        return (chunk.padded(self._model.chunk_rows) for chunk in self._data.chunks(self._model))

    def add(self, chunk: Rows) -> None:
        if self._folds is None:
            self._stream = self._stream.update(**chunk.arguments)
            return
        folds = self._folds[chunk.index]
        for fold in np.unique(folds):
            # A fold has about a fifth of a chunk, so a quarter is nearly always the padded size.
            part = chunk[folds == fold].padded(-(-len(chunk.values) // (FOLDS - 1)))
            self._stream = self._stream.update(int(fold), **part.arguments)

    def decompose(self) -> Decomposition:
        return self._stream.compute()

    def revisit(self, chunk: Rows) -> None:
        if self._folds is not None:
            folds = np.pad(self._folds[chunk.index], (0, len(chunk.values) - len(chunk)))
            losses = self._stream.held_out_losses(folds, **chunk.arguments)
            self._losses[chunk.index] = np.asarray(losses)[: len(chunk)]

    def score(self) -> jaxcal.CheckpointScore | None:
        if self._folds is None:
            return None
        weights = self._data.weighted(self._data.weights)
        return self._stream.score(
            self._losses, self._folds, sample_weight=weights, groups=self._data.groups
        )


def folds_of(data: Dataset) -> np.ndarray:
    """The fold of each row, as `jaxcal.score_checkpoint` would deal them."""
    by = {"stratify": data.strata()} if data.groups is None else {"groups": data.groups}
    return np.asarray(jaxcal.assign_folds(jax.random.split(key())[0], data.rows, FOLDS, **by))


def calibrator_of(parts: Decomposition) -> jaxcal.Calibrator:
    """The map that takes a decomposition's total loss to its refinement loss."""
    temperature = float(parts["optimal_temperature"])
    if "optimal_bias" not in parts:
        return jaxcal.Temperature(temperature)
    bias = np.asarray(parts["optimal_bias"])
    return jaxcal.Affine(temperature, 0.0, np.ones_like(bias), bias, 0)


def calibrated(rows: Rows, calibrator: jaxcal.Calibrator) -> Rows:
    """Rows with their calibrated logits as predictions."""
    values = rows.values
    if values.ndim == 1:  # Two columns keep both tails exact.
        values = values if values.dtype == np.float64 else values.astype(np.float32)
        other = np.zeros_like(values) if rows.keyword == "logits" else 1 - values
        values = np.stack([other, values], axis=1)
    logits = np.asarray(calibrator.log_probabilities(**{rows.keyword: values}))
    if rows.values.ndim == 1:
        logits = logits[:, 1] - logits[:, 0]
    return Rows(rows.index, rows.labels, logits, rows.weights, "logits")
