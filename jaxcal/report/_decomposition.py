"""The temperature and intercept of a model, from all its rows at once or from a stream of them."""

import functools
from concurrent.futures import Executor
from typing import Any, Literal

import jax
import numpy as np

import jaxcal
from jaxcal.report._rows import Rows, counted, weighted
from jaxcal.report._study import Study

FOLDS = 5
TEMPERATURE_RANGE = (1e-3, 1e3)

Parts = dict[str, Any]
Intercept = bool | Literal["auto"]


class Whole:
    """For a model in memory. If it is one of several, its fit is also cross-fitted.

    The fit starts at once, in the pool, since it needs nothing from the first pass.
    """

    def __init__(
        self, study: Study, values: np.ndarray, intercept: Intercept, pool: Executor
    ) -> None:
        self._is_compared, rows = len(study.models) > 1, counted(study.read(values))
        fit: Any = functools.partial(jaxcal.loss_decomposition, **rows.arguments)
        if self._is_compared:
            fit = functools.partial(jaxcal.score_checkpoint, study.key, **rows.grouped, folds=FOLDS)
        self._fit = pool.submit(fit, intercept=intercept)

    def add(self, batch: Rows) -> None:
        """Sees a batch of the first pass."""

    def decompose(self, sample: Rows) -> Parts:
        score = self.score()
        return jax.device_get(self._fit.result() if score is None else score.decomposition)

    def revisit(self, batch: Rows) -> None:
        """Sees a batch of the second pass."""

    def score(self) -> jaxcal.CheckpointScore | None:
        """What the library chooses among models by."""
        return self._fit.result() if self._is_compared else None


class Streamed:
    """For a model that is read in batches. It has the methods of `Whole`."""

    def __init__(self, study: Study, intercept: Intercept) -> None:
        self._study, self._intercept, self._folds = study, intercept, None
        self._stream: Any = jaxcal.StreamingDecomposition.empty(TEMPERATURE_RANGE)
        if len(study.models) > 1:
            key, rows = jax.random.split(study.key)[0], len(study.weights)
            self._folds = np.asarray(jaxcal.assign_folds(key, rows, FOLDS, groups=study.groups))
            self._stream = jaxcal.StreamingCrossFit.empty(FOLDS, TEMPERATURE_RANGE)
            self._losses = np.zeros(rows, jax.dtypes.canonicalize_dtype(float))

    def add(self, batch: Rows) -> None:
        if self._folds is None:
            self._stream = self._stream.update(**batch.arguments)
            return
        folds = self._folds[batch.index]
        for fold in np.unique(folds):
            self._stream = self._stream.update(int(fold), **batch[folds == fold].arguments)

    def decompose(self, sample: Rows) -> Parts:
        """A stream has no intercept and a limited range of temperatures.

        Where that matters the fit is the sample's, and the second pass finds its loss on all rows.
        """
        stream = self._stream if self._folds is None else self._stream.streams.reduce()
        parts = dict(jax.device_get(stream.compute(allow_nan=True)))
        if (is_lost := parts["status"] == jaxcal.Status.OUT_OF_RANGE) or self._intercept:
            fitted = jaxcal.loss_decomposition(**sample.arguments, intercept=self._intercept)
            found = jax.device_get(dict(fitted))
            if is_lost or np.any(found.get("optimal_bias", 0)):
                return found | {"refinement_loss": None}
        return parts

    def revisit(self, batch: Rows) -> None:
        if self._folds is not None:
            losses = self._stream.held_out_losses(self._folds[batch.index], **batch.arguments)
            self._losses[batch.index] = losses

    def score(self) -> jaxcal.CheckpointScore | None:
        if self._folds is None:
            return None
        study = self._study
        weights = weighted(study.weights, study.are_counts)
        return self._stream.score(
            self._losses, self._folds, sample_weight=weights, groups=study.groups
        )
