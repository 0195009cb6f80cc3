"""One model's predictions in a file."""

import dataclasses
import math
from collections.abc import Iterator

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

    def reader(self) -> arrays.Reader:
        """Reads a range of the file's rows, divided by --scale."""
        read, scale = self.array.reader(len(self.samples)), self.flags.scale
        return read if scale == 1 else lambda start, stop: read(start, stop) / scale

    def spans(self) -> Iterator[tuple[int, int]]:
        """The `(start, stop)` of each chunk of the file, with progress on stderr."""
        size = min(self.flags.max_memory * MB, arrays.CHUNK_BYTES) / (8 * self.classes)
        return console.progress(list(arrays.ranges(math.prod(self.samples), int(size))), self.name)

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
        if not (self.flags.is_logits and len(first) and np.all((first >= 0) & (first <= 1))):
            return
        if self.is_binary or np.allclose(first.sum(axis=1), 1, atol=0.01):
            console.say(f"warning: {self.name}: these look like probabilities. If so, use --probs.")
