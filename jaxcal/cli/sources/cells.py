"""A table's cells as text, as numbers and as lists of numbers."""

import datetime
import json
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcal.cli.sources.arrays import MISSING

UNREADABLE = np.copysign(np.nan, -1)  # A missing value is a NaN without the sign.

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_LIST = re.compile(r"\[\s*([-+.\d]|nan|inf|null)", re.IGNORECASE)
_SPELLINGS = {"^true$": "1", "^false$": "0", "\N{MINUS SIGN}": "-", r"\pZ*%$": "e-2"}
_TYPES: list[tuple[set[object], pa.DataType]] = [
    ({bool}, pa.bool_()),
    ({int, "long"}, pa.int64()),
    ({int, float}, pa.float64()),
    ({datetime.date}, pa.date32()),
    ({datetime.date, datetime.datetime}, pa.timestamp("us")),
]


def as_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as a text table would hold them. A missing one is empty."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return as_text(cells.dictionary_decode())
    if pa.types.is_nested(kind) or re.search("duration|binary|extension", str(kind)):
        cells = pa.array(map(text_of, cells.to_pylist()), pa.string())
    return cells.cast(pa.string()).fill_null("")


def text_of(value: object) -> str:
    """The same, for one value of Python's."""
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def kind_of(value: object) -> object:
    """A value's class, but for an integer that no float or no 64 bits can hold."""
    if type(value) is int and abs(value) > 2**53:
        return "long" if abs(value) < 2**63 else str
    return type(value)


def type_of(values: Iterable[object]) -> pa.DataType:
    """The type that holds all these values exactly. That may only be text."""
    kinds = set(map(kind_of, values)) - {type(None)}
    return next((found for held, found in _TYPES if kinds and kinds <= held), pa.string())


def trimmed(cells: pa.Array) -> pa.Array:
    """As text, without outer spaces."""
    return pc.utf8_trim_whitespace(as_text(cells))


def is_missing(text: pa.Array) -> pa.Array:
    """Whether each trimmed cell is empty, or a usual word for that."""
    return pc.is_in(pc.utf8_lower(text), pa.array([*MISSING, "none"]))


def list_length(cell: pa.Array) -> int | None:
    """How many numbers the one cell holds, if it is a list."""
    return len(_entries(cell)[0]) if _LIST.match(trimmed(cell)[0].as_py()) else None


class Numbers:
    """Reads the cells of a table as numbers, and notes what they show of its decimal mark.

    Attributes:
        has_decimal_comma: Whether a flag or a cell, such as 0,25, has shown that it is a comma.
        words: The first few cells, such as no_answer, that were taken for missing.
        doubtful: For the comma and the point, a cell such as 1,234, where it may mark thousands.
    """

    def __init__(self, decimal_comma: bool) -> None:
        self._is_comma_only = self.has_decimal_comma = decimal_comma
        self.words: list[str] = []
        self.doubtful: dict[str, str] = {}

    def read(self, cells: pa.Array, scale: float = 1) -> np.ndarray:
        """The cells' numbers, where 100% is `scale`.

        A cell with no digit is missing, and NaN. One such as "<0.01" has a value, and dropping it
        would bias a result, so it is `UNREADABLE`.
        """
        kind = cells.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return _floats(cells)
        text = trimmed(cells)
        try:
            values = _floats(text)
        except pa.ArrowInvalid:
            values = self._read_spellings(text, scale)
        if self._is_comma_only:
            values[_holding(text, ".")] = UNREADABLE
        elif "." not in self.doubtful:
            self._note_doubtful(text.filter(np.abs(values) >= 1), ".")
        return values

    def read_lists(self, cells: pa.Array, length: int, scale: float = 1) -> np.ndarray:
        """`(cells, length)` numbers. A list of another length is unreadable."""
        lists = _entries(cells)
        fits = pc.equal(pc.list_value_length(lists), length).fill_null(False)
        values = np.empty((len(cells), length))
        values[np.asarray(fits)] = self.read(lists.filter(fits).flatten(), scale).reshape(
            -1, length
        )
        absent = ~_has_digit(as_text(cells.filter(pc.invert(fits))))
        values[~np.asarray(fits)] = np.where(absent, np.nan, UNREADABLE)[:, None]
        return values

    def ambiguous(self) -> str | None:
        """A cell that all those read so far leave open."""
        return self.doubtful.get("." if self.has_decimal_comma else ",")

    def _read_spellings(self, text: pa.Array, scale: float) -> np.ndarray:
        plain = pc.replace_substring(pc.utf8_lower(text), ",", ".")
        for pattern, replacement in _SPELLINGS.items():
            plain = pc.replace_substring_regex(plain, pattern, replacement)
        is_number = pc.match_substring_regex(plain, _NUMBER)
        values = _floats(pc.if_else(is_number, plain, None))
        others = ~np.asarray(is_number)
        rest = text.filter(others)
        values[others] = np.where(has_digit := _has_digit(rest), UNREADABLE, np.nan)
        words = pc.unique(rest.filter(~has_digit & ~np.asarray(is_missing(rest))))
        self.words = list(dict.fromkeys(self.words + words[:6].to_pylist()))[:6]
        values[_holding(text, "%")] *= scale
        if not self.has_decimal_comma:
            commas = text.filter(_holding(text, ",") & ~np.isnan(values))
            self.has_decimal_comma = self._note_doubtful(commas, ",") < len(commas)
        return values

    def _note_doubtful(self, text: pa.Array, mark: str) -> int:
        """Returns how many of these cells there are."""
        found = text.filter(pc.match_substring_regex(text, _THOUSANDS.replace(".,", mark)))
        if len(found):
            self.doubtful.setdefault(mark, found[0].as_py())
        return len(found)


def _floats(cells: pa.Array) -> np.ndarray:
    values = np.array(cells.cast(pa.float64(), safe=False))
    values[np.isnan(values)] = np.nan
    return values


def _has_digit(text: pa.Array) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, r"^[^#]*\pN"))  # #DIV/0! has no value.


def _holding(text: pa.Array, mark: str) -> np.ndarray:
    return np.asarray(pc.match_substring(text, mark))


def _entries(cells: pa.Array) -> pa.Array:
    """Lists as they are, and text such as [0.2, 0.8] or [0.2 0.8] as lists."""
    if pa.types.is_nested(cells.type):
        return cells
    inside = pc.replace_substring_regex(trimmed(cells), r"^\[\s*|\s*\]$", "")
    return pc.split_pattern_regex(inside, r"\s*,\s*|\s+")
