"""What every format gives the commands: an array on disk, read a range of rows at a time."""

import abc
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from jaxcal.cli.sources.files import MB

if TYPE_CHECKING:
    from jaxcal.cli.sources.tables import Table

CHUNK_BYTES = 8_000_000
MISSING = ("", "na", "n/a", "#n/a", "nan", "null")

Shape = tuple[int, ...]
Reader = Callable[[int, int], np.ndarray]


class Names(NamedTuple):
    """Entries that are identifiers: the distinct `values`, and each row's index into them."""

    values: np.ndarray
    codes: np.ndarray


class Added(NamedTuple):
    """Columns to add to a table.

    Attributes:
        names: One for each.
        compute: Their values in rows `start` to `stop`: floats, booleans or names, which are masked
            where a row has none.
    """

    names: list[str]
    compute: Callable[[int, int], list[np.ma.MaskedArray]]


class Array(abc.ABC):
    """An array in a file, or columns of a table. It holds no data.

    Attributes:
        name: As the user wrote it.
        path: The file.
        table: Where the columns are. An array has none.
        columns: Their names.
        dtype: Of what `reader` returns.
    """

    name: str
    path: str
    dtype: np.dtype
    table: "Table | None" = None
    columns: tuple[str, ...] = ()

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """As stored."""

    @abc.abstractmethod
    def reader(self, axes: int) -> Reader:
        """Reads rows `start` to `stop`, where the first `axes` axes count as one axis of rows.

        The result is `(rows,)` if a row has one entry, and `(rows, entries)` otherwise.
        """

    @property
    def megabytes(self) -> float:
        return math.prod(self.shape) * self.dtype.itemsize / MB

    @property
    def origin(self) -> str:
        """What a message about the array starts with."""
        return self.name if self.name.startswith(self.path) else f"{self.path}:{self.name}"

    def require_within(self, limit: float, remedy: str) -> None:
        """Refuses an array of more than `limit` megabytes: a table, while it is being read."""
        if self.megabytes > limit:
            raise self._too_large(f"{self.megabytes:,.6g}", limit, remedy)

    def _too_large(self, size: str, limit: float, remedy: str) -> ValueError:
        return ValueError(
            f"{self.origin}: {self.subject('')} takes {size} MB, and --max-memory is {limit:,g}. "
            f"Raise that, or {remedy}."
        )

    def reordered(self, order: list[int]) -> Self:
        """A table's columns in another order."""
        raise NotImplementedError

    def require_streamable(self, limit: float) -> None:  # noqa: B027
        """Refuses an array of more than `limit` megabytes if it can only be read whole."""

    def names(self) -> Names:
        """All entries, as identifiers."""
        read, size = self.reader(len(self.shape)), math.prod(self.shape)
        spans = list(ranges(size, CHUNK_BYTES // max(8, self.dtype.itemsize)))
        values = np.unique(np.concatenate([np.unique(read(*span)) for span in spans]))
        kind = np.min_scalar_type(len(values))
        codes = [np.searchsorted(values, read(*span)).astype(kind) for span in spans]
        return Names(values, np.concatenate(codes))

    def missing(self, axes: int) -> np.ndarray:
        """Whether each row lacks a number."""
        read, width = self.reader(axes), math.prod(self.shape[axes:])
        spans = ranges(math.prod(self.shape[:axes]), CHUNK_BYTES // (8 * width))
        found = (self.is_missing(read(*span)).reshape(-1, width).any(axis=1) for span in spans)
        return np.concatenate(list(found))

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        """Whether each value that was read stands for none."""
        return np.isnan(values)

    def words(self) -> str:
        """For a message, the words in its table that were taken for missing numbers, if any."""
        words = self.table.numbers.words if self.table else []
        return f" (some hold {listed(map(repr, words), 5)})" if words else ""

    def subject(self, role: str) -> str:
        """What a message calls the array, given what it is for, such as "label"."""
        return f"the {role} array" if role else "the array"

    def place(self, row: int, axes: int) -> str:
        """What a message calls a row."""
        index = tuple(map(int, np.unravel_index(row, self.shape[:axes])))
        return f"row {index if len(index) > 1 else index[0]}"

    def bad_cell(self, row: int) -> str | None:
        """Says which cell of a table's row is not a number, and why."""
        return None


def as_rows(part: np.ndarray, count: int) -> np.ndarray:
    """`count` rows, in the shape that a reader returns."""
    return part.reshape(count) if part.size == count else part.reshape(count, -1)


def ranges(count: int, size: int) -> Iterator[tuple[int, int]]:
    """Consecutive `(start, stop)` that cover `count` rows."""
    size = max(1, size)
    return ((start, min(start + size, count)) for start in range(0, count, size))


def listed(names: Iterable[object], most: int = 20) -> str:
    """The first few names, for a message."""
    texts = [str(name)[:60] for name, _ in zip(names, range(most + 1), strict=False)]
    return ", ".join(texts[:most]) + ", ..." * (len(texts) > most)


def choose_key(keys: list[str], path: str, key: str | None) -> str:
    """The array of a file that `FILE` or `FILE:KEY` means."""
    if key is None and len(keys) == 1:
        return keys[0]
    if key is None or key not in keys:
        problem = "there are several arrays" if key is None else f"there is no array {key!r}"
        raise ValueError(f"{problem}. Write {path}:KEY, where KEY is one of: {listed(keys)}.")
    return key


def require_rows(shape: Shape) -> None:
    """Refuses a scalar or an empty array."""
    if not shape or 0 in shape:
        raise ValueError(f"the array has shape {shape}, so it is empty or has no rows.")
