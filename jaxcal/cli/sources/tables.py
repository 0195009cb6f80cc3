"""What every format of table gives the commands: a header, and batches of rows."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxcal.cli import console
from jaxcal.cli.sources import cells, files, writing
from jaxcal.cli.sources.arrays import CHUNK_BYTES, Added
from jaxcal.cli.sources.files import File

_LARGE_FILE = 50 * files.MB
_MOST_BATCH_ROWS = 2**16


class Batch(NamedTuple):
    """Some rows: the columns that were asked for, and whether each row is empty in all columns."""

    columns: list[pa.Array]
    blank: np.ndarray


class Table(abc.ABC):
    """A table in a file. One pass over it serves all the columns in use.

    Attributes:
        file: Where it is.
        header: The names of its columns.
        numbers: What reads its cells as numbers.
        header_advice: What to try if a column is not in the header.
    """

    header: list[str]
    header_advice = ""

    def __init__(self, file: File) -> None:
        self.file, self.numbers = file, cells.Numbers(file.options.decimal_comma)
        self._users: list[tuple[Sequence[int], Callable[[list[pa.Array]], None]]] = []
        self._blank: np.ndarray | None = None

    @abc.abstractmethod
    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """The rows below the header, with the columns in these positions."""

    def types(self) -> list[pa.DataType] | None:
        """The columns' own types, for a format that has them but gives its cells as text."""
        return None

    def subscribe(self, positions: Sequence[int], take: Callable[[list[pa.Array]], None]) -> None:
        """Asks, before any row is read, to be given each batch of these columns."""
        self._users.append((positions, take))

    def blank(self) -> np.ndarray:
        """Whether each row is empty in all columns. The first call reads the file."""
        if self._blank is None:
            self._blank = self._read()
        return self._blank

    @property
    def rows(self) -> int:
        return len(self.blank())

    def cell(self, position: int, row: int) -> str:
        """One cell, as the file has it."""
        for (column,), _ in self.batches([position]):
            if row < len(column):
                return str(cells.trimmed(column[row : row + 1])[0])
            row -= len(column)
        return ""

    def list_length(self, position: int) -> int | None:
        """How many numbers the first value of a column holds, if it is a list."""
        for (column,), _ in self.batches([position]):
            if not pa.types.is_nested(column.type):
                column = column.filter(pc.invert(cells.is_missing(cells.trimmed(column))))
            if len(column := column.drop_null()):
                return cells.list_length(column[:1])
        return None

    def write(self, added: Added, suffix: str, target: IO[bytes]) -> None:
        """Writes the table with more columns, in the format of `suffix`."""
        if suffix in files.JSON_LINES:
            raise ValueError(f"{self.file.name}: only JSON Lines can be written as JSON Lines.")
        names, rows = [*self.header, *added.names], self._extended(added)
        if suffix in files.TEXT:
            separator, comma = "\t" if suffix == ".tsv" else ",", self.numbers.has_decimal_comma
            target.write(f"{writing.header(self.header, added.names, separator)}\n".encode())
            for old, new in rows:
                texts = [*map(cells.as_text, old), *(writing.as_text(x, comma) for x in new)]
                lines = writing.concatenated(writing.joined(texts, separator), "\n")
                target.write(f"{lines}\n".encode())
            return
        writer, types = None, self.types()
        try:
            for old, new in rows:
                if types is not None:
                    old = [column.cast(kind) for column, kind in zip(old, types, strict=True)]
                batch = self._record_batch([*old, *new], names)
                writer = writer or self._parquet_writer(target, batch.schema)
                writer.write_batch(batch)
        finally:
            if writer is not None:
                writer.close()

    def _record_batch(self, columns: list[pa.Array], names: list[str]) -> pa.RecordBatch:
        return pa.record_batch(columns, names)

    def _parquet_writer(self, target: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
        return pq.ParquetWriter(target, schema)

    def _extended(self, added: Added) -> Iterator[tuple[list[pa.Array], list[pa.Array]]]:
        """Each batch's own columns, and its added ones."""
        start = 0
        for columns, blank in self.batches(range(len(self.header))):
            yield columns, writing.columns(added, start, start := start + len(blank))

    def _read(self) -> np.ndarray:
        if self.file.size > _LARGE_FILE:
            console.say(f"reading {self.file.name}")
        wanted = sorted({i for positions, _ in self._users for i in positions})
        blanks = []
        for columns, blank in self.batches(wanted):
            by_position = dict(zip(wanted, columns, strict=True))
            for positions, take in self._users:
                take([by_position[i] for i in positions])
            blanks.append(blank)
        pa.default_memory_pool().release_unused()
        if not blanks:
            raise ValueError(f"{self.file.name}: the table has no rows below its header.")
        if cell := self.numbers.ambiguous():
            remedy = "" if "." in cell else ", or pass --decimal-comma if the comma is decimal"
            raise ValueError(
                f"{self.file.name}: in {cell!r}, the mark may be decimal or may separate "
                f"thousands. Save the numbers with one decimal mark and no other{remedy}."
            )
        return np.concatenate(blanks)


def batch_rows(row_bytes: float) -> int:
    """How many rows of this size to read at once."""
    return int(np.clip(4 * CHUNK_BYTES / max(row_bytes, 1), 16, _MOST_BATCH_ROWS))
