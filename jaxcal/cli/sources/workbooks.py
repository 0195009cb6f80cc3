"""Excel workbooks, of which one sheet is read whole."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import python_calamine

from jaxcal.cli.sources import cells, files, headers, tables
from jaxcal.cli.sources.arrays import listed, ranges
from jaxcal.cli.sources.files import MB, File
from jaxcal.cli.sources.tables import Batch, Table

_DAMAGE = (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_CELL = re.compile(rb"""\br=["']([A-Z]+)(\d+)["'][^<>/]*>""")  # One that is not empty.
_CELL_BYTES = 40  # Every cell of a sheet's rectangle takes these while it is read, even if empty.


class _Start(NamedTuple):
    likeness: int
    sheet: str
    row: int


class Sheet(Table):
    """The sheet that --sheet names, or the one that holds the named columns."""

    def __init__(self, file: File, keys: Sequence[str]) -> None:
        super().__init__(file)
        with files.naming(file.name, *_DAMAGE), open(file.path, "rb") as stream:
            if zipfile.is_zipfile(stream):
                with zipfile.ZipFile(stream) as archive:
                    _require_within(archive, file.options.max_memory)
            stream.seek(0)
            book = python_calamine.CalamineWorkbook.from_filelike(stream)
            start = self._find_header(book, keys)
            header, *self._rows = _rows_of(book, start.sheet)[start.row :] or [[]]
        self.header = list(map(_text, header))
        self.header_advice = f" That is in sheet {start.sheet!r}, of: {listed(book.sheet_names)}."

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        for start, stop in ranges(len(self._rows), tables.batch_rows(_CELL_BYTES * len(positions))):
            rows = self._rows[start:stop]
            blank = np.array([not any(str(cell).strip() for cell in row) for row in rows])
            columns = [[_text(row[i]) or None for row in rows] for i in positions]
            yield Batch([pa.array(column, pa.string()) for column in columns], blank)

    def types(self) -> list[pa.DataType]:
        columns = zip(*self._rows, strict=True)
        return [cells.type_of(_whole(x) for x in column if x != "") for column in columns]

    def _find_header(self, book: python_calamine.CalamineWorkbook, keys: Sequence[str]) -> _Start:
        wanted, skip = self.file.options.sheet, self.file.options.skip_lines
        sheets = book.sheet_names
        if wanted is not None:
            sheets = [name for name in sheets if headers.loosely(name) == headers.loosely(wanted)]
        if not sheets:
            raise ValueError(f"there is no sheet {wanted!r}. It has: {listed(book.sheet_names)}.")
        starts = []
        for sheet in sheets:
            top = _rows_of(book, sheet, skip + headers.MOST_ROWS_ABOVE)[skip:] or [[]]
            rows = [list(map(_text, row)) for row in top]
            found = [headers.likeness(row, keys) for row in rows]
            row = headers.choose(rows, [(n, any(row)) for n, row in zip(found, rows, strict=True)])
            starts.append(_Start(max(found), sheet, skip + row))
        most = max(start.likeness for start in starts)
        best = [start for start in starts if start.likeness == most]
        if most and len(best) > 1:
            names = listed(start.sheet for start in best)
            raise ValueError(f"several sheets have these columns: {names}. Choose with --sheet.")
        return best[0]


def _rows_of(
    book: python_calamine.CalamineWorkbook, sheet: str, most: int | None = None
) -> list[list[Any]]:
    found = book.get_sheet_by_name(sheet)
    above = found.start[0] if found.start else 0  # Empty rows, which --skip-lines counts.
    return [[]] * above + found.to_python(nrows=most)


def _text(value: object) -> str:
    return cells.text_of(_whole(value))


def _whole(value: object) -> object:
    """A workbook stores whole numbers as floats."""
    return (
        int(value) if isinstance(value, float) and value % 1 == 0 and abs(value) < 1e16 else value
    )


def _require_within(archive: zipfile.ZipFile, limit: float) -> None:
    """Refuses a workbook that unpacks to more than `limit` megabytes. Reading checks its sums."""
    size = sum(member.file_size for member in archive.infolist())
    for name in archive.namelist():
        if size <= limit * MB:
            width = height = 0
            for cell in _CELL.finditer(archive.read(name)):
                width, height = max(width, _column(cell[1])), max(height, int(cell[2]))
            size = max(size, _CELL_BYTES * width * height)
    if size > limit * MB:
        raise ValueError(
            f"the workbook unpacks to {size / MB:,.6g} MB, and --max-memory is {limit:,g}. Raise "
            "that, or save the sheet as CSV."
        )


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))
