"""Text tables, such as CSV and TSV, which DuckDB splits into cells.

DuckDB sees only a copy of the rows, in UTF-8 and with one kind of line end. Columns go by their
position, as c0, c1 and so on, so no name of the user's is part of a query.
"""

import contextlib
import functools
import glob
import io
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, TextIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcal.cli.sources import dialect, files, headers, tables, writing
from jaxcal.cli.sources.arrays import Added
from jaxcal.cli.sources.files import File
from jaxcal.cli.sources.tables import Batch, Table

_LONGEST_LINE = 2_000_000
_BLOCK = 2**20
_BOM = "\ufeff"
# DuckDB drops a quote that is open at the end of a file, and all after it, in silence. With this
# cell in quotes as the last line, that is an error.
_END = "\x1a"
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "enable_external_file_cache": False,
    "threads": 1,
}
_TOO_MANY = (
    "has more cells than the header. Put quotes around a cell that holds {separator!r}, or pass "
    "--separator if that is not what is between the cells."
)
_OPEN_QUOTE = "has a quote that is not closed at the end of its cell. Close it, or remove it."
_CAUSES = {
    "Expected Number of Columns": _TOO_MANY,
    "unterminated quote": _OPEN_QUOTE,
    "Maximum line size": "is longer than 2 MB, or has a quote that is not closed.",
}


class TextTable(Table):
    """A text file with a header."""

    header_advice = " If that is not the header, pass --skip-lines N or --separator."

    def __init__(self, file: File, keys: Sequence[str]) -> None:
        super().__init__(file)
        with files.naming(file.name):
            self._encoding = file.options.encoding or dialect.encoding_of(file.path)
        with self._open() as text:
            count = file.options.skip_lines + headers.MOST_ROWS_ABOVE
            lines = itertools.islice(iter(lambda: text.readline(_LONGEST_LINE), ""), count)
            top = [line.lstrip(_BOM) for line in lines]
            self.header, self._separator, self._above = dialect.find_header(top, keys, file.options)
        self._cells = ", ".join(f"c{i}" for i in range(len(self.header)))
        self._row = f"concat_ws('|', {self._cells})"
        self._batch_rows = tables.batch_rows(4 * sum(map(len, top)) / len(top))
        self._filler = " \t".replace(self._separator, "")  # A line of nothing else is no row.
        self._layouts: list[list[pa.Array]] = []

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """For `write`, it notes each row's lines, and the separators due before a new cell."""
        cells, width, layouts = [f"c{i}" for i in positions], len(self.header), []
        if self._has_quotes and not self._is_quoted:
            cells = [f"""if({x} LIKE '"%"', replace({x}[2:-2], '""', '"'), {x})""" for x in cells]
        blank = f"if(c0 > '!' AND c0 < '~', false, trim(concat({self._cells})) = '')"
        lacking = f"{width + 1} - list_count([{self._cells}])"
        due = f"if(c{width - 1} IS NULL, {lacking}, (c{width} IS NULL)::INT)"
        wanted = [*cells, blank if width > 1 else "false", "lines", due]
        for *columns, is_blank, lines, separators in self._select(wanted):
            layouts.append([pc.run_end_encode(lines), pc.run_end_encode(separators)])
            yield Batch(columns, np.asarray(is_blank))
        self._layouts = layouts

    def write(self, added: Added, suffix: str, target: IO[bytes]) -> None:
        """In its own format, each line keeps its text, and gets the new cells at its end."""
        is_tabs = self._separator == "\t"
        suits = {".txt": True, ".tsv": is_tabs, ".csv": not self._separator.isspace()}
        if suffix != self.file.suffix and not suits.get(suffix):
            return super().write(added, suffix, target)
        self.blank()
        is_converted = self.file.options.encoding not in (None, "utf-8")
        output = io.TextIOWrapper(target, "utf-8" if is_converted else self._encoding, newline="")
        try:
            for number, text in enumerate(self._extended_text(added, suffix)):
                output.write(_BOM * (is_converted and not number and text[0] != _BOM) + text)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{self.file.name}: its encoding has no {error.object[error.start]!r}, which a new "
                f"cell needs. To write UTF-8, pass --encoding {self._encoding}."
            ) from None
        output.detach()

    def _extended_text(self, added: Added, suffix: str) -> Iterator[str]:
        separator, has_comma = self._separator, self.numbers.has_decimal_comma
        if len(self.header) == 1 and not has_comma:  # It has no separator to keep.
            separator = "\t" if suffix == ".tsv" else ","

        def endings(new: list[pa.Array], due: pa.Array) -> pa.Array:
            texts = [writing.as_text(column, has_comma) for column in new]
            if separator == " ":
                texts = [pc.if_else(pc.equal(x, ""), "NA", x) for x in texts]
            before = pc.binary_repeat(separator, pc.run_end_decode(due))
            return pc.binary_join_element_wise(before, writing.joined(texts, separator), "")

        ends = itertools.accumulate((len(due) for _, due in self._layouts), initial=0)
        columns = (writing.columns(added, *span) for span in itertools.pairwise(ends))
        with (
            open(self.file.path, encoding=self._encoding, newline="") as lines,
            ThreadPoolExecutor(1) as pool,
        ):
            *above, last = itertools.islice(lines, self._above)
            is_open = separator == " " and last.rstrip("\r\n").endswith(" ")
            names = separator * (not is_open) + writing.header([], added.names, separator)
            yield "".join(above) + writing.ended(pa.array([last]), pa.array([names]))
            counts, due = zip(*self._layouts, strict=True)
            jobs = (pool.submit(endings, *batch) for batch in zip(columns, due, strict=True))
            for each, found in zip(counts, _ahead(jobs), strict=True):
                yield self._ended_rows(lines, np.asarray(pc.run_end_decode(each)), found)
            if (rest := lines.read()).strip(f" \t\r\n{_END}"):
                raise self._error("a line", "holds nothing but an empty cell in quotes. Remove it.")
            yield rest

    def _ended_rows(self, lines: Iterator[str], counts: np.ndarray, endings: pa.Array) -> str:
        """The next rows, each with its ending. Besides empty lines, they have `counts` lines."""
        parts, filled = [], np.empty(0, bool)
        while more := list(itertools.islice(lines, counts.sum() - filled.sum())):
            parts.append(pa.array(more, pa.string()))
            is_filled = pc.not_equal(pc.ascii_trim(parts[-1], f"{self._filler}\r\n"), "")
            filled = np.append(filled, np.asarray(is_filled) | (len(self.header) == 1))
        rows = np.full(len(filled), -1)
        rows[np.flatnonzero(filled)[counts.cumsum() - 1]] = np.arange(len(counts))
        texts, endings = pa.concat_arrays(parts), endings.take(pa.array(rows, mask=rows < 0))
        if self._has_quotes and len(self.header) > 1:
            ends_in_quote = pc.ends_with(pc.ascii_rtrim_whitespace(texts), '"')
            if pc.and_not(ends_in_quote, pc.starts_with(endings, self._separator)).true_count:
                raise self._error("a line", _TOO_MANY)
        return writing.ended(texts, endings)

    @contextlib.contextmanager
    def _open(self, newline: str | None = "") -> Iterator[TextIO]:
        with (
            files.naming(self.file.name),
            open(self.file.path, encoding=self._encoding, newline=newline) as text,
        ):
            try:
                yield text
            except UnicodeError:
                raise ValueError(
                    f"the text is not all {self._encoding.replace('_', '-')}. Name its encoding "
                    "with --encoding."
                ) from None

    @functools.cached_property
    def _has_quotes(self) -> bool:
        """Whether the copy has any. Most large tables have none, and are read sooner for it."""
        with self._open() as text:
            rows = itertools.islice(text, self._above, None)
            blocks = itertools.chain([next(rows, "")], iter(lambda: text.read(_BLOCK), ""))
            return len(self.header) == 1 or any('"' in block for block in blocks)

    @functools.cached_property
    def _is_quoted(self) -> bool:
        """Tabs need no quotes. Where each line with one is a row, a quote is only a character.

        A row may be short, but a cell with a line break leaves half a row at most on one line.
        """
        if self._separator != "\t" or not self._has_quotes:
            return self._has_quotes
        width = len(self.header)
        with self._open() as text:
            lines = itertools.islice(text, self._above, None)
            return any('"' in x and not (width - 1) / 2 < x.count("\t") < width for x in lines)

    @functools.cached_property
    def _source(self) -> str:
        """Copies the rows, and returns the query for their cells and for one more a row."""
        path, quote = os.path.join(self.file.folder, "rows"), '"' * self._is_quoted
        with self._open(None) as text, open(path, "w", encoding="utf-8", newline="") as copy:
            rows = itertools.islice(text, self._above, None)
            copy.write("\n")  # DuckDB would take the start of the first row for a byte-order mark.
            if len(self.header) == 1:  # An empty line is then an empty cell.
                copy.writelines(line if line.strip() else '""\n' for line in rows)
            else:
                copy.write(next(rows, ""))
                shutil.copyfileobj(text, copy)
            copy.write(f"\n{quote}{_END}{quote}\n")
        columns = {f"c{i}": "VARCHAR" for i in range(len(self.header) + 1)}
        empty = f"c1 IS NULL AND trim(c0, '{self._filler}') = ''" if len(columns) > 2 else "false"
        return f"""read_csv(
            {_literal(glob.escape(path))}, auto_detect = false, header = false, comment = '',
            columns = {columns}, delim = {_literal(self._separator)}, new_line = '\\n',
            quote = '{quote}', escape = '{quote}', nullstr = chr(10), allow_quoted_nulls = false,
            null_padding = true, parallel = false, hive_partitioning = false,
            max_line_size = {_LONGEST_LINE}, buffer_size = {4 * _LONGEST_LINE}
        ) WHERE c1 IS NOT NULL OR NOT ({empty} OR c0 = '{_END}')"""

    def _select(self, expressions: list[str]) -> Iterator[list[pa.Array]]:
        """Batches of values that are computed from each row."""
        width, done = len(self.header), 0
        faults = {_TOO_MANY: f"if(c{width} IS NULL, false, trim(c{width}) <> '')"}
        if self._is_quoted and width > 1:  # Two stray quotes take in the rows between them.
            mark = _literal(self._separator)
            lines = f"split(concat_ws({mark}, {self._cells}), chr(10))"
            is_row = rf"len(split(x, {mark})) = {width} AND regexp_matches(x, '\d[.,]\d')"
            taken = f"list_bool_and([{is_row} FOR x IN {lines}])"
            if self._separator == "\t":  # Text seldom holds tabs, so their number is enough.
                taken = f"len(split({self._row}, chr(9))) >= {width}"
            faults[_OPEN_QUOTE] = f"if(lines > 1, {taken}, false)"
        breaks = rf"len(regexp_extract_all({self._row}, '\n[{self._filler}\n]*'))"
        count = f"1 + if(contains({self._row}, chr(10)), {breaks}, 0)" if self._is_quoted else 1
        rows = f"SELECT *, {count} AS lines FROM {self._source}"
        query = f"SELECT {', '.join([*expressions, *faults.values()])} FROM ({rows})"
        with (
            self._parsing(),
            duckdb.connect(config=_SETTINGS) as database,
            ThreadPoolExecutor(1) as reader,
        ):
            database.execute("SET enable_progress_bar = false")
            batches = database.sql(query).to_arrow_reader(self._batch_rows)
            jobs = (reader.submit(next, batches, None) for _ in itertools.count())
            for batch in itertools.takewhile(lambda x: x is not None, _ahead(jobs)):
                for cause, found in zip(faults, batch.columns[len(expressions) :], strict=True):
                    if found.true_count:
                        row = done + int(np.asarray(found).argmax()) + 1
                        raise self._error(f"data row {row:,}", cause)
                yield batch.columns[: len(expressions)]
                done += len(batch)

    @contextlib.contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:  # The latter, once the rows come through Arrow.
            line = re.search(r"on Line: (\d+)", str(error))
            cause = next((ours for theirs, ours in _CAUSES.items() if theirs in str(error)), None)
            if line is None or cause is None:
                raise ValueError(f"{self.file.name}: {str(error).splitlines()[0]}") from None
            raise self._error(f"line {int(line[1]) + self._above - 1:,}", cause) from None

    def _error(self, place: str, cause: str) -> ValueError:
        return ValueError(f"{self.file.name}: {place} {cause.format(separator=self._separator)}")


def _ahead(jobs: Iterator[Future[Any]]) -> Iterator[Any]:
    """The results, with each job started before the result of the last is in use."""
    pairs = itertools.pairwise(itertools.chain(jobs, [Future()]))
    return (job.result() for job, _ in pairs)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
