"""Columns of a table, read as an array of numbers or of names."""

import copy
import math
import os
import uuid
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcal.cli.sources import arrays, cells, files, headers
from jaxcal.cli.sources.arrays import Names, Reader, Shape
from jaxcal.cli.sources.tables import Table


def of(name: str, table: Table, key: str | None, scale: float | None) -> arrays.Array:
    """The columns that a key means. With no `scale`, a single one holds names."""
    positions = _positions(table, key)
    length = table.list_length(positions[0]) if len(positions) == 1 else None
    if scale is None and len(positions) == 1 and length is None:
        return NameColumn(name, table, positions)
    return NumberColumns(name, table, positions, length, scale or 1)


class Columns(arrays.Array):
    """What messages say of a table's columns."""

    table: Table

    def __init__(self, name: str, table: Table, positions: list[int]) -> None:
        self.name, self.path, self.table, self._positions = name, table.file.name, table, positions
        self.columns = tuple(headers.bare(table.header[i]) for i in positions)
        self._limit, self._remedy = math.inf, ""

    @property
    def origin(self) -> str:
        return self.path

    def require_within(self, limit: float, remedy: str) -> None:
        self._limit, self._remedy = limit, remedy

    def subject(self, role: str) -> str:
        if len(self.columns) == 1:
            return f"column {self.columns[0]!r}"
        return f"the set of columns {arrays.listed(map(repr, self.columns), 4)}"

    def place(self, row: int, axes: int) -> str:
        is_last = 0 < row == self.table.rows - 1
        return f"data row {row + 1:,}" + " (the last: is it a row of totals?)" * is_last


class NameColumn(Columns):
    """A column of identifiers, held as a small code for each row."""

    dtype = np.dtype("S1")

    def __init__(self, name: str, table: Table, positions: list[int]) -> None:
        super().__init__(name, table, positions)
        self._parts: list[tuple[pa.Array, np.ndarray]] = []
        table.subscribe(positions, self._take)

    @property
    def shape(self) -> Shape:
        return (self.table.rows,)

    def reader(self, axes: int) -> Reader:
        values, codes = self.names()
        return lambda start, stop: values[codes[start:stop]]

    def names(self) -> Names:
        """Numbers come first, in their order."""
        self.table.blank()
        found = pc.unique(pa.chunked_array([values for values, _ in self._parts]))
        keys = pa.table({"number": cells.Numbers(False).read(found), "text": found})
        found = found.take(pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]))
        places = pc.index_in(pa.chunked_array([values for values, _ in self._parts]), found)
        places, codes = np.asarray(places).astype(np.min_scalar_type(len(found))), []
        for values, own in self._parts:
            codes.append(places[own])
            places = places[len(values) :]
        return Names(np.asarray(found), np.concatenate(codes))

    def _take(self, columns: list[pa.Array]) -> None:
        coded = cells.as_text(columns[0]).dictionary_encode()
        codes = np.asarray(coded.indices).astype(np.min_scalar_type(len(coded.dictionary)))
        self._parts.append((cells.trimmed(coded.dictionary), codes))


class NumberColumns(Columns):
    """One column of numbers or of lists, or several columns, held in a temporary file."""

    dtype = np.dtype(float)

    def __init__(
        self, name: str, table: Table, positions: list[int], length: int | None, scale: float
    ) -> None:
        super().__init__(name, table, positions)
        self._length, self._scale, self._width = length, scale, length or len(positions)
        self._order: list[int] | slice = slice(None)
        self._store = os.path.join(table.file.folder, uuid.uuid4().hex)
        table.subscribe(positions, self._take)

    @property
    def shape(self) -> Shape:
        return (self.table.rows, self._width)[: 1 + (self._width > 1)]

    def reordered(self, order: list[int]) -> Self:
        other = copy.copy(self)
        other.columns = tuple(self.columns[i] for i in order)
        other._positions = [self._positions[i] for i in order]
        other._order = np.arange(self._width)[self._order][order].tolist()
        return other

    def reader(self, axes: int) -> Reader:
        def read(start: int, stop: int) -> np.ndarray:
            count = min(stop, self.table.rows) - start
            values = np.fromfile(
                self._store, float, count * self._width, offset=8 * start * self._width
            )
            return arrays.as_rows(values.reshape(count, -1)[:, self._order], count)

        return read

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) & ~np.signbit(values)

    def bad_cell(self, row: int) -> str | None:
        values = self.reader(1)(row, row + 1).ravel()
        if not np.isnan(values).any():
            return None
        first = int(np.isnan(values).argmax())
        own = 0 if self._length else first
        column, place = f"column {self.columns[own]!r}", self.place(row, 1)
        text = self.table.cell(self._positions[own], row)
        if self.is_missing(values)[first]:
            filled = ~self.table.blank()
            if (count := np.count_nonzero(self.missing(1) & filled)) == np.count_nonzero(filled):
                return f"{column} has no values, in any row."
            holds = f", which holds {text[:60]!r}" * (text.lower() not in arrays.MISSING)
            return (
                f"{column} has no value in {place}{holds}. Fill it in, or pass --drop-missing to "
                f"leave out such rows ({count:,} of {self.table.rows:,})."
            )
        kind = f"a list of {self._length} numbers" if self._length else "a number"
        advice = "Correct the cell, or remove the row."
        if self.table.file.options.decimal_comma and "." in text:
            advice = "With --decimal-comma, a number cannot have a point."
        return f"{column} holds {text[:60]!r} in {place}, which is not {kind}. {advice}"

    def _take(self, columns: list[pa.Array]) -> None:
        numbers = self.table.numbers
        if self._length:
            values = numbers.read_lists(columns[0], self._length, self._scale)
        else:
            values = np.column_stack([numbers.read(x, self._scale) for x in columns])
        with files.naming(self.path), open(self._store, "ab") as store:
            store.write(np.ascontiguousarray(values).data)
            size = store.tell()
        if size > self._limit * files.MB:
            raise self._too_large(f"more than {self._limit:,g}", self._limit, self._remedy)


def _positions(table: Table, key: str | None) -> list[int]:
    path, header = table.file.name, table.header
    if key is None or not (found := headers.find(header, key)):
        problem = f"name a column, as in {path}:COLUMN"
        if key is not None:
            absent = next(x for x in (*key.split(","), key) if not headers.find(header, x))
            problem = f"there is no column {absent!r}"
        names = arrays.listed(map(repr, header), 30)
        raise ValueError(f"{path}: {problem}. The header has: {names}.{table.header_advice}")
    if len(found) > 1 and all(headers.loosely(header[i]) == headers.loosely(key) for i in found):
        raise ValueError(f"{path}: {len(found)} columns are named {key!r}. Rename them.")
    if len({header[i].strip() for i in found}) < len(found):
        raise ValueError(f"{path}: {key!r} gives two columns of one name.")
    return found
