"""One model's predictions in a file, and rows of them in the form that the library takes."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

import jaxcal
from jaxcal.cli import console, messages
from jaxcal.cli.flags import Flags
from jaxcal.cli.sources import MB, Array, arrays

_ROWS_TO_JUDGE = 100


@dataclasses.dataclass(frozen=True)
class Model:
    """The predictions of one model. It holds no data.

    Attributes:
        array: `(n,)` or `(n, 1)` if binary, else `(..., k)`.
        flags: The command's.
    """

    array: Array
    flags: Flags

    def __post_init__(self) -> None:
        if self.is_binary and len(self.array.shape) > 2:
            raise ValueError(
                f"{self.name}: shape {self.array.shape} has one class. Save binary predictions "
                "as (n,)."
            )

    @property
    def name(self) -> str:
        return self.array.name

    @property
    def is_binary(self) -> bool:
        return len(self.array.shape) == 1 or self.array.shape[-1] == 1

    @property
    def samples(self) -> tuple[int, ...]:
        return self.array.shape[:-1] or self.array.shape

    @property
    def classes(self) -> int:
        return 2 if self.is_binary else self.array.shape[-1]

    @property
    def chunk_rows(self) -> int:
        """The rows to work on at once. Narrow floats are widened, so the dtype does not count."""
        size = min(self.flags.max_memory * MB, arrays.CHUNK_BYTES) / (8 * self.classes)
        return min(max(1, int(size)), math.prod(self.samples))

    def spans(self) -> Iterator[tuple[int, int]]:
        """The `(start, stop)` of each chunk of the file, with progress on stderr."""
        spans = arrays.ranges(math.prod(self.samples), self.chunk_rows)
        return console.progress(list(spans), self.name)

    def error(self, error: jaxcal.InputError, numbers: np.ndarray | range) -> ValueError:
        """The command's form of the library's error about these rows of the file."""
        if not isinstance(error.row, int):
            return ValueError(f"{self.name}: {messages.reason(error)}")
        place = int(numbers[error.row]), len(self.samples)
        cause = messages.row_reason(error, self.array, self.flags.flag, *place)
        return messages.PredictionError(self.array.origin, cause)

    def warn_if_probabilities(self, values: np.ndarray) -> None:
        """Probabilities are valid logits, so the wrong flag would give wrong numbers in silence."""
        first = values[:_ROWS_TO_JUDGE].astype(float)
        if not self.flags.is_logits or not np.all((first >= 0) & (first <= 1.001)):
            return
        if self.is_binary or np.allclose(first.sum(axis=1), 1, atol=0.01):
            console.say(f"warning: {self.name}: these look like probabilities. If so, use --probs.")


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some of the rows that count.

    Attributes:
        index: The place of each among all rows that count. Padding has none.
        labels: `(rows,)` indices, or `(rows, k)` distributions.
        values: The predictions: `(rows,)` if binary, else `(rows, k)`.
        weights: 0 for padding.
        keyword: The library's name for the predictions, "logits" or "y_pred".
    """

    index: np.ndarray
    labels: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    keyword: str

    @property
    def predictions(self) -> dict[str, Any]:
        """The keyword that a calibrator takes."""
        return {self.keyword: self.values}

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that a function of the library takes."""
        return {"y_true": self.labels, **self.predictions, "sample_weight": self.weights}

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        parts = (self.index, self.labels, self.values, self.weights)
        index, labels, values, weights = (part[: len(self)][rows] for part in parts)
        return type(self)(index, labels, values, weights, self.keyword)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Several, without padding, as one."""
        fields = ("index", "labels", "values", "weights")
        index, labels, values, weights = (
            np.concatenate([getattr(part, field) for part in parts]) for field in fields
        )
        return cls(index, labels, values, weights, parts[0].keyword)

    def padded(self, multiple: int) -> Self:
        """With rows of weight 0 up to a multiple, so that chunks share a compiled program."""
        if not (more := -len(self.values) % multiple):
            return self
        labels, values = (
            np.concatenate([part, part[-1:].repeat(more, axis=0)])
            for part in (self.labels, self.values)
        )
        return type(self)(self.index, labels, values, np.pad(self.weights, (0, more)), self.keyword)

    def as_binary(self) -> Self:
        """Whether each row's top label is right, and its confidence."""
        right, confidence = (np.asarray(part) for part in jaxcal.top_label(**self.arguments))
        return type(self)(self.index, right.astype(np.int8), confidence, self.weights, "y_pred")
