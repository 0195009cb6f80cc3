"""CSV, TSV and Parquet files, through DuckDB.

Paths are escaped parameters, and columns go by their position, as c0, c1 and so on. A user's name
is part of a query only as a quoted identifier, when a Parquet file is written.
"""

import codecs
import contextlib
import functools
import glob
import gzip
import itertools
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxcal._extras import needs
from jaxcal.cli import console
from jaxcal.cli.sources import arrays

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = TEXT_SUFFIXES + PARQUET_SUFFIXES
MISSING = ("", "na", "n/a", "#n/a", "nan", "null")

_LARGE_FILE = 50 * arrays.MB
_LEAST_MEGABYTES = 200  # DuckDB's buffers for reading.
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 2,  # Each has buffers of its own.
}
# Every cell is text until it is asked for, no line is a comment, and the header is a row, so that
# DuckDB does not rename a repeated or empty name.
_AS_TEXT = """header = false, all_varchar = true, quote = '"', escape = '"', comment = '',
    allow_quoted_nulls = false, hive_partitioning = false, skip = $skip"""
_AFTERWORDS = ("Possible", "The search", "LINE")  # DuckDB's advice on its options, and the query.
_SKIP_ADVICE = "If a title is above the header, pass --skip-lines N."
_LAYOUT_ADVICE = (
    "Each row needs as many cells as the header, and all need one kind of line end. "
    f"{_SKIP_ADVICE} If the text is not UTF-8, pass --encoding, such as cp1252 or utf-16."
)


class Dialect(NamedTuple):
    """What the user says about a text file."""

    skip_lines: int = 0
    decimal_comma: bool = False
    encoding: str | None = None
    separator: str | None = None


class Table:
    """A table, of which the columns in use are copied once to a database that spills to disk.

    Attributes:
        path: The file.
        dialect: How to read it, if it is text.
        is_text: Whether it is CSV or TSV.
        header: The names of its columns.
    """

    def __init__(self, path: str, dialect: Dialect, limit: float, whole: bool) -> None:
        """Reads the header. With `whole`, rows far past `limit` megabytes are never read."""
        with needs("tables"):
            import duckdb

        with arrays.naming(path):
            self._is_large = arrays.require_file(path) > _LARGE_FILE
            if any("\ud800" <= letter <= "\udfff" for letter in os.path.abspath(path)):
                raise ValueError("the path of a table must be valid Unicode. Rename it.")
        self.path, self.dialect, self._limit, self._whole = path, dialect, limit, whole
        self.is_text = not path.lower().endswith(PARQUET_SUFFIXES)
        self._wanted: dict[str, str] = {}
        self._row_bytes = 1  # Of the widest array that is wanted.
        self._line_end = r"\n"
        self._folder = tempfile.TemporaryDirectory(prefix="jaxcal-")
        self._database = duckdb.connect(config=_SETTINGS | {"temp_directory": self._folder.name})
        self._error = duckdb.Error
        try:
            self._confine(self._as_utf8())
            self.header = self._read_header()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Frees the database and its files."""
        self._database.close()
        self._folder.cleanup()

    @property
    def header_advice(self) -> str:
        if not self.is_text:
            return ""
        split = (
            " If it is split wrongly, pass --separator, and look for a quote that is not closed."
        )
        return f" {_SKIP_ADVICE}" + split * (
            len(self.header) == 1 or any(x in "".join(self.header) for x in ",;\t|")
        )

    def want_names(self, column: int) -> str:
        """Asks, before any row is read, for a column as text. Returns its name in `fetch`."""
        cell = _text(column)
        if self.is_text and self.dialect.decimal_comma:
            cell = rf"regexp_replace({cell}, '^(-?\d+),(\d+)$', '\1.\2')"
        self._wanted[f"t{column}"] = cell
        return f"t{column}"

    def want_numbers(self, columns: list[int]) -> list[str]:
        """The same, as numbers: NULL for a missing cell, and NaN for any other that is not one."""
        for i in columns:
            cell = f"trim(c{i})" if self.is_text else f"c{i}"
            if self.is_text and self.dialect.decimal_comma:
                cell = f"translate({cell}, ',.', '.?')"
            self._wanted[f"n{i}"] = (
                f"coalesce(nullif(try_cast({cell} AS DOUBLE), 'NaN'), CASE WHEN "
                f"lower({_text(i)}) NOT IN {(*MISSING, 'none')} THEN 'NaN'::DOUBLE END)"
            )
        self._row_bytes = max(self._row_bytes, 8 * len(columns))
        return [f"n{i}" for i in columns]

    @functools.cached_property
    def rows(self) -> int:
        """The number of rows below the header. The first use reads the file."""
        if self._is_large:
            console.say(f"reading {self.path}")
        cells = ", ".join(f"c{i}" for i in range(len(self.header)))
        blank = f"trim(concat({cells})) = ''" if self.is_text and len(self.header) > 1 else "false"
        wanted = ", ".join(f"{value} AS {name}" for name, value in self._wanted.items())
        most = f"LIMIT {min(int(self._limit * arrays.MB / self._row_bytes) + 2, 2**60)}"
        self._allow_memory(len(self._wanted))
        with self._reading() as run:
            run(
                f"CREATE TABLE cells AS SELECT {wanted}, {blank} AS blank FROM {self._source} "
                + most * self._whole,
                self._parameters,
            )
            count = int(run("SELECT count(*) FROM cells").fetchall()[0][0]) - self.is_text
        if count < 1:
            raise ValueError(f"{self.path}: the table has no rows below its header.")
        return count

    def fetch(self, expressions: list[str], dtype: Any, start: int, stop: int) -> np.ndarray:
        """`(rows, expressions)` values, computed from the wanted columns."""
        found = np.empty((min(stop, self.rows) - start, len(expressions)), dtype)
        select = ", ".join(f"{value} AS x{i}" for i, value in enumerate(expressions))
        for first, last in arrays.ranges(len(found), arrays.CHUNK_BYTES // 8 // len(expressions)):
            span = [start + first + self.is_text, start + last + self.is_text]
            with self._reading() as run:
                part = run(f"SELECT {select} FROM cells WHERE rowid >= ? AND rowid < ?", span)
                found[first:last] = np.column_stack(list(part.fetchnumpy().values()))
        return found

    def names(self, column: str) -> arrays.Names:
        """A column that was wanted as text. Numbers come first, in their order."""
        count, first = self.rows, int(self.is_text)
        with self._reading() as run:
            run(
                "CREATE OR REPLACE TABLE known AS SELECT row_number() OVER (ORDER BY "
                "try_cast(name AS DOUBLE), name) - 1 AS code, name FROM "
                f"(SELECT DISTINCT {column} AS name FROM cells WHERE rowid >= {first})"
            )
            values = run("SELECT name FROM known ORDER BY code").fetchnumpy()["name"]
            codes = np.empty(count, np.min_scalar_type(len(values)))
            for span in arrays.ranges(count, arrays.CHUNK_BYTES // 8):
                part = run(
                    f"SELECT cells.rowid - {first} AS place, code FROM cells JOIN known ON "
                    f"{column} = name WHERE cells.rowid >= ? AND cells.rowid < ?",
                    [end + first for end in span],
                ).fetchnumpy()
                codes[part["place"]] = part["code"]
        return arrays.Names(values, codes)

    def cell(self, column: int, row: int) -> str:
        """One cell, as the file has it."""
        query = f"SELECT {_text(column)} FROM {self._source} LIMIT 1 OFFSET {row + self.is_text}"
        with self._reading() as run:
            return str(run(query, self._parameters).fetchall()[0][0])

    def write_extended(self, added: dict[str, np.ndarray], suffix: str, target: Path) -> None:
        """Writes the table with more columns, in the format of `suffix`."""
        path = os.path.join(self._folder.name, f"extended{suffix}")
        names = [*self.header, *added]
        self._allow_memory(len(names))
        self._database.register("added", {f"a{i}": x for i, x in enumerate(added.values())})
        values = [f"c{i}" for i in range(len(self.header))]
        for i, column in enumerate(added.values()):
            value = (
                f"nullif(a{i}, 'NaN')" if column.dtype.kind == "f" else f"nullif(a{i}::TEXT, '')"
            )
            if column.dtype.kind == "f" and self.dialect.decimal_comma and suffix in TEXT_SUFFIXES:
                value = f"replace({value}::TEXT, '.', ',')"
            values.append(value)
        body = f"(FROM {self._source} OFFSET {int(self.is_text)}) POSITIONAL JOIN added"
        if suffix in PARQUET_SUFFIXES:
            quoted = [name.replace('"', '""') or f"column{i}" for i, name in enumerate(names)]
            select = ", ".join(f'{x} AS "{name}"' for x, name in zip(values, quoted, strict=True))
            query, more = f"COPY (SELECT {select} FROM {body}) TO $path (FORMAT parquet)", {}
        else:
            tabs = suffix.startswith(".tsv")
            same = self.is_text and self.path.lower().endswith((".tsv", ".tsv.gz")) == tabs
            header = ", ".join(f"nullif($header[{i + 1}], '')" for i in range(len(names)))
            select = ", ".join(f"{value}::TEXT" for value in values)
            query = (
                f"COPY (SELECT {header} UNION ALL SELECT {select} FROM {body}) TO $path "
                f"(FORMAT csv, HEADER false, DELIMITER $between, NEW_LINE '{self._line_end}')"
            )
            between = self._parameters["delim"] if same else "\t" if tabs else ","
            more = {"header": names, "between": between}
        with self._reading() as run:
            run(query, self._parameters | more | {"path": path})
        with open(path, "rb") as written, target.open("wb") as file:
            if self.is_text and not suffix.endswith((".gz", *PARQUET_SUFFIXES)):
                file.write(self._mark())
            shutil.copyfileobj(written, file)

    def _mark(self) -> bytes:
        """The byte-order mark that tells a spreadsheet of UTF-8, if the input had to be told."""
        with self._open("rb") as file:
            is_marked = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        return codecs.BOM_UTF8 * (is_marked or self.dialect.encoding not in (None, "utf-8"))

    def _open(self, mode: str, **options: Any) -> IO[Any]:
        opener: Any = gzip.open if self.path.lower().endswith(".gz") else open
        return opener(self.path, mode, **options)

    def _as_utf8(self) -> str:
        """The absolute path of the file, or of a copy if it has another encoding."""
        if not self.is_text or (encoding := self.dialect.encoding) in (None, "utf-8"):
            return os.path.abspath(self.path)
        copy = os.path.join(self._folder.name, "decoded.txt")
        with (
            arrays.naming(self.path, EOFError, zlib.error),
            self._open("rt", encoding=encoding, newline="") as file,
            open(copy, "w", encoding="utf-8", newline="") as decoded,
        ):
            try:
                shutil.copyfileobj(file, decoded)
            except UnicodeError:
                raise ValueError(f"the text is not {encoding}. Correct --encoding.") from None
        return copy

    def _confine(self, path: str) -> None:
        """Leaves DuckDB this one file and its own folder. An absolute path is never an address."""
        self._parameters: dict[str, Any] = {"file": glob.escape(path)}
        with self._reading() as run:
            run("SET enable_progress_bar = false")
            run("SET enable_external_file_cache = false")
            run("SET allowed_paths = ?", [[path, glob.escape(path)]])
            run("SET allowed_directories = ?", [[self._folder.name]])
            run("SET enable_external_access = false")

    def _allow_memory(self, columns: int) -> None:
        megabytes = min(max(self._limit / 4, _LEAST_MEGABYTES), 1e6) + 4 * columns
        self._database.execute(f"SET memory_limit = '{int(megabytes)}MB'")

    def _read_header(self) -> list[str]:
        with self._reading() as run:
            if not self.is_text:
                scan = "read_parquet($file, hive_partitioning = false)"
                names = [x[0] for x in run(f"FROM {scan} LIMIT 0", self._parameters).description]
                self._source = f"{scan} AS file({', '.join(f'c{i}' for i in range(len(names)))})"
                return names
            # A sniffer that may not ignore a bad line makes it fit, by finding one wide column or
            # skipping all above it. The reader ignores nothing, and so names that line.
            self._parameters["skip"], given = self.dialect.skip_lines, ""
            if self.dialect.separator is not None:
                self._parameters["delim"], given = self.dialect.separator, ", delim = $delim"
            scan = f"sniff_csv($file, {_AS_TEXT}, ignore_errors = true{given})"
            ((self._parameters["delim"], self._line_end, width),) = run(
                f"SELECT Delimiter, NewLineDelimiter, len(Columns) FROM {scan}", self._parameters
            ).fetchall()
            columns = {f"c{i}": "VARCHAR" for i in range(width)}
            self._source = (
                f"read_csv($file, {_AS_TEXT}, delim = $delim, auto_detect = false, "
                f"columns = {columns})"
            )
            first = run(f"FROM {self._source} LIMIT 1", self._parameters).fetchall()
        return [name or "" for row in first for name in row]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            yield self._database.execute
        except self._error as error:
            lines = str(error).removeprefix("Invalid Input Error: ").splitlines()
            account = itertools.takewhile(lambda line: not line.startswith(_AFTERWORDS), lines)
            cause = "; ".join(line.strip()[:160].rstrip(".") for line in account if line.strip())
            advice = _LAYOUT_ADVICE if self.is_text else "Is it a whole Parquet file?"
            raise ValueError(f"{self.path}: {cause[:400]}. {advice}") from None


def _text(column: int) -> str:
    return f"coalesce(trim(c{column}::TEXT), '')"
