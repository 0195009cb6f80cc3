"""A file of labels with a file of predictions, as chunks of rows for the library."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxcal.cli import console
from jaxcal.cli.arrays import MB, StoredArray

_CHUNK_MEGABYTES = 8
_ROWS_TO_JUDGE = 100


class PredictionError(ValueError):
    """A file's predictions are unusable, which need not stop a report on other files."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}")
        self.cause = cause


class Chunk(NamedTuple):
    """Some rows of a pair.

    Attributes:
        numbers: Each row's number in the files.
        live: False for padding.
        labels: `(rows,)` indices, or `(rows, k)` distributions.
        values: The predictions: `(rows,)` if binary, else `(rows, k)`.
        keyword: The library's name for them, "logits" or "y_pred".
    """

    numbers: np.ndarray
    live: np.ndarray
    labels: np.ndarray
    values: np.ndarray
    keyword: str

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that a function of the library takes."""
        return {"y_true": self.labels, self.keyword: self.values, "sample_weight": self.live}


class _Rows:
    """An array whose sample axes are read as one: from memory if it fits, or else from a map."""

    def __init__(self, stored: StoredArray, samples: tuple[int, ...], limit: float) -> None:
        self._stored, self._samples, self._limit = stored, samples, limit
        width = math.prod(stored.shape[len(samples) :])
        self._shape = (-1,) if width == 1 else (-1, width)

    @functools.cached_property
    def whole(self) -> np.ndarray:
        return np.ascontiguousarray(self._stored.read()).reshape(self._shape)

    def take(self, index: np.ndarray) -> np.ndarray:
        if self._stored.megabytes <= self._limit:
            return self.whole[index]
        # Reshaping a map in Fortran order would copy the file. A fresh map gives back its pages.
        return self._stored.map()[np.unravel_index(index, self._samples)].reshape(self._shape)


@dataclasses.dataclass(frozen=True)
class Pair:
    """Labels and predictions whose shapes agree. It holds no data.

    Attributes:
        labels: Indices, or one-hot or soft rows.
        predictions: Logits or probabilities.
        is_logits: Which of the two.
        limit: The megabytes of the largest array to read whole.
    """

    labels: StoredArray
    predictions: StoredArray
    is_logits: bool
    limit: float

    def __post_init__(self) -> None:
        shape, samples = self.predictions.shape, self.samples
        if self.is_binary and len(shape) > 2:
            raise ValueError(
                f"{self.name}: shape {shape} has one class. Save binary predictions as (n,)."
            )
        if self.labels.shape not in (samples, (*samples, 1), shape):
            wanted = f"{samples}" if self.is_binary else f"{samples} or {shape}"
            raise ValueError(
                f"{self.name}: predictions of shape {shape} need labels of shape {wanted}, but "
                f"{self.labels.name} has shape {self.labels.shape}."
            )

    @property
    def name(self) -> str:
        return self.predictions.name

    @property
    def is_binary(self) -> bool:
        return len(self.predictions.shape) == 1 or self.predictions.shape[-1] == 1

    @property
    def samples(self) -> tuple[int, ...]:
        return self.predictions.shape[:-1] or self.predictions.shape

    @property
    def rows(self) -> int:
        return math.prod(self.samples)

    @property
    def classes(self) -> int:
        return 2 if self.is_binary else self.predictions.shape[-1]

    @property
    def is_streamed(self) -> bool:
        return max(self.labels.megabytes, self.predictions.megabytes) > self.limit

    def whole(self) -> Chunk:
        """All rows, as one chunk."""
        labels, values = (rows.whole for rows in self._open())
        return self._chunk(np.arange(self.rows), np.ones(self.rows, bool), labels, values)

    def chunks(self, folds: np.ndarray | None = None) -> Iterator[tuple[int, Chunk]]:
        """All rows, as padded chunks of one shape, each with the fold that its rows are in."""
        size, (labels, values) = self._chunk_rows(), self._open()
        groups: list[Any] = [range(self.rows)]
        if folds is not None:
            groups = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        # The folds advance through the file together, so the disk is read once.
        for start in console.progress(range(0, max(map(len, groups)), size), self.name):
            for fold, group in enumerate(groups):
                if count := len(part := group[start : start + size]):
                    index = np.pad(part, (0, size - count), mode="edge")
                    live = np.arange(size) < count
                    yield fold, self._chunk(index, live, labels.take(index), values.take(index))

    def strata(self) -> np.ndarray:
        """Each row's class: the likeliest, if the labels are soft."""
        size, (labels, _) = self._chunk_rows(), self._open()
        starts = range(0, self.rows, size)
        parts = (labels.take(np.arange(i, min(i + size, self.rows))) for i in starts)
        return np.concatenate([part.argmax(axis=1) if part.ndim == 2 else part for part in parts])

    @contextlib.contextmanager
    def blaming(self, chunk: Chunk) -> Iterator[None]:
        """Makes the library's error about a chunk name the file, and the row in that file."""

        def true_row(match: re.Match[str]) -> str:
            row = tuple(map(int, np.unravel_index(chunk.numbers[int(match[1])], self.samples)))
            return f"row {row if len(row) > 1 else row[0]}"

        try:
            yield
        except ValueError as error:
            cause = re.sub(r"\brow (\d+)", true_row, console.reworded(error))
            if str(error).startswith("y_true"):
                raise ValueError(f"{self.labels.name}: {cause}") from None
            raise PredictionError(self.name, cause) from None

    def warn_if_probabilities(self, chunk: Chunk) -> None:
        """Probabilities are valid logits, so the wrong flag would give wrong numbers in silence."""
        first = chunk.values[:_ROWS_TO_JUDGE]
        if not self.is_logits or not np.all((first >= 0) & (first <= 1.001)):
            return
        if self.is_binary or np.allclose(first.sum(axis=1, dtype=float), 1, atol=0.01):
            console.say(f"warning: {self.name}: these look like probabilities. If so, use --probs.")

    def _open(self) -> list[_Rows]:
        return [_Rows(part, self.samples, self.limit) for part in (self.labels, self.predictions)]

    def _chunk_rows(self) -> int:
        # Sized for float64 whatever the dtype, since narrow floats are widened.
        size = min(self.limit, _CHUNK_MEGABYTES) * MB / (8 * self.classes)
        return min(max(1, int(size)), self.rows)

    def _chunk(self, numbers: Any, live: Any, labels: Any, values: Any) -> Chunk:
        return Chunk(numbers, live, labels, values, "logits" if self.is_logits else "y_pred")
