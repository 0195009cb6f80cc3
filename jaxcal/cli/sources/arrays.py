"""What every format gives the commands: an array on disk, read a range of rows at a time."""

import abc
import contextlib
import math
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

MB = 1e6
CHUNK_BYTES = 8_000_000

Shape = tuple[int, ...]
Reader = Callable[[int, int], np.ndarray]


class Names(NamedTuple):
    """Entries that are identifiers: the distinct `values`, and each row's index into them."""

    values: np.ndarray
    codes: np.ndarray


class Array(abc.ABC):
    """An array in a file, or columns of a table. It holds no data.

    Attributes:
        name: As the user wrote it.
        path: The file.
        columns: The names of a table's columns. An array has none.
        dtype: Of what `reader` returns.
    """

    name: str
    path: str
    dtype: np.dtype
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
        """Refuses an array of more than `limit` megabytes."""
        if self.megabytes > limit:
            size = f"more than {limit:,g}" if self.columns else f"{self.megabytes:,.6g}"
            raise ValueError(
                f"{self.origin}: {self.subject('')} takes {size} MB, and --max-memory is "
                f"{limit:,g}. Raise that, or {remedy}."
            )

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
        return np.concatenate([np.isnan(read(*s)).reshape(-1, width).any(axis=1) for s in spans])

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


def require_file(path: str) -> int:
    """The size in bytes of a regular file that is not empty."""
    details = os.stat(path)
    if not stat.S_ISREG(details.st_mode):
        raise ValueError("this is a directory or a pipe, not a file.")
    if not details.st_size:
        raise ValueError("the file is empty.")
    return details.st_size


@contextlib.contextmanager
def naming(name: str, *damage: type[Exception]) -> Iterator[None]:
    """Makes what a reader raises a `ValueError` that names the file."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror or error}.") from None
    except damage as error:
        raise ValueError(f"{name}: the file is truncated or damaged ({error}).") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
