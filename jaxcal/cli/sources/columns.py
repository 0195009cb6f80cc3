"""Columns of a table, found by name and read as an array."""

import copy
import re
from typing import Self

import numpy as np

from jaxcal.cli.sources import arrays
from jaxcal.cli.sources.arrays import Names, Reader, Shape
from jaxcal.cli.sources.tables import MISSING, Table


class Columns(arrays.Array):
    """One column, or several as the classes of one model.

    Attributes:
        table: Where they are.
        positions: Which they are.
    """

    def __init__(self, name: str, table: Table, positions: list[int], as_names: bool) -> None:
        self.name, self.path, self.table, self.positions = name, table.path, table, positions
        self.columns = tuple(table.header[i].strip() for i in positions)
        if as_names and len(positions) == 1:
            self.dtype, self._cells = np.dtype("S1"), [table.want_names(positions[0])]
        else:
            self.dtype, self._cells = np.dtype(float), table.want_numbers(positions)

    @property
    def shape(self) -> Shape:
        return (self.table.rows, len(self.columns))[: 1 + (len(self.columns) > 1)]

    @property
    def origin(self) -> str:
        return self.path

    def reordered(self, order: list[int]) -> Self:
        """The same columns in another order."""
        other = copy.copy(self)
        other.columns = tuple(self.columns[i] for i in order)
        other.positions = [self.positions[i] for i in order]
        other._cells = [self._cells[i] for i in order]
        return other

    def reader(self, axes: int) -> Reader:
        cells = [f"coalesce({cell}, 'NaN')" for cell in self._cells]
        return lambda a, b: arrays.as_rows(self.table.fetch(cells, float, a, b), b - a)

    def names(self) -> Names:
        return self.table.names(self._cells[0])

    def missing(self, axes: int) -> np.ndarray:
        nulls = ", ".join(f"{cell} IS NULL" for cell in self._cells)
        return self.table.fetch([f"greatest({nulls}, false)"], bool, 0, self.table.rows)[:, 0]

    def blank(self) -> np.ndarray:
        """Whether each row is empty in all the table's columns."""
        return self.table.fetch(["blank"], bool, 0, self.table.rows)[:, 0]

    def subject(self, role: str) -> str:
        if len(self.columns) == 1:
            return f"column {self.columns[0]!r}"
        return f"the set of columns {arrays.listed(map(repr, self.columns), 4)}"

    def place(self, row: int, axes: int) -> str:
        is_last = 0 < row == self.table.rows - 1
        return f"data row {row + 1:,}" + " (the last: is it a row of totals?)" * is_last

    def bad_cell(self, row: int) -> str | None:
        bad = np.flatnonzero(np.isnan(self.reader(1)(row, row + 1)))
        if not len(bad):
            return None
        column, place = f"column {self.columns[bad[0]]!r}", self.place(row, 1)
        text = self.table.cell(self.positions[bad[0]], row)
        if text.lower() in (*MISSING, "none"):
            count = np.count_nonzero(self.missing(1) & ~self.blank())
            if count == np.count_nonzero(~self.blank()):
                return f"{column} has no values, in any row."
            return (
                f"{column} has no value in {place}. Fill it in, or pass --drop-missing to leave "
                f"out such rows ({count:,} of {self.table.rows:,})."
            )
        advice = "Correct the cell, or remove the row."
        if "%" in text:
            advice = "Write percentages as fractions from 0 to 1."
        elif text.startswith("["):
            advice = "Lists are not read: give each class a column, or save a .npy."
        elif self.table.dialect.decimal_comma and "." in text:
            advice = "With --decimal-comma, a number cannot have a point."
        elif re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", text):
            advice = "If that is a decimal comma, pass --decimal-comma."
        return f"{column} holds {text[:60]!r} in {place}, which is not a number. {advice}"


def find(table: Table, key: str | None) -> list[int]:
    """The columns that a key means: a name, else a list `a,b,c`, else a pattern with `*`."""
    if key is None:
        raise _unknown(table, f"name a column, as in {table.path}:COLUMN")
    if found := _named(table, key):
        return found
    if "," in key:
        found = [i for part in key.split(",") for i in find(table, part)]
    elif "*" in key:
        found = _matching(table.header, key)
    if not found:
        raise _unknown(table, f"there is no column {key!r}")
    if len({table.header[i].strip() for i in found}) < len(found):
        raise ValueError(f"{table.path}: {key!r} gives two columns of one name.")
    return found


def _named(table: Table, key: str) -> list[int]:
    for spelling in (str, _loosely):
        found = [i for i, name in enumerate(table.header) if spelling(name) == spelling(key)]
        if len(found) > 1:
            raise ValueError(f"{table.path}: {len(found)} columns are named {key!r}. Rename them.")
        if found:
            return found
    return []


def _matching(header: list[str], key: str) -> list[int]:
    """In the table's order, or by number if the names differ by a number alone."""
    pattern = re.compile(".*".join(map(re.escape, _loosely(key).split("*"))), re.DOTALL)
    names = {i: _loosely(name) for i, name in enumerate(header)}
    found = [i for i, name in names.items() if name and pattern.fullmatch(name)]
    if len({re.sub(r"\d+", "0", names[i]) for i in found}) == 1:
        found.sort(key=lambda i: [int(number) for number in re.findall(r"\d+", names[i])])
    return found


def _loosely(name: str) -> str:
    return name.strip().casefold()


def _unknown(table: Table, problem: str) -> ValueError:
    columns = arrays.listed(map(repr, table.header), 30)
    return ValueError(f"{table.path}: {problem}. The header has: {columns}.{table.header_advice}")
