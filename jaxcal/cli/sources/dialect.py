"""How a text table is written: its encoding, its separator, and where its header is."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import charset_normalizer

from jaxcal.cli.sources import headers
from jaxcal.cli.sources.files import Options

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Text that is valid in an earlier one is in that one.
_SEPARATORS = "\t;,| "  # A name may hold those that come after its table's own.
_BLOCK = 2**16
_OTHER_ENCODING = (
    "the text is not UTF-8, cp1252, or UTF-16 with a byte-order mark. Name its encoding with "
    "--encoding, such as utf-16-le."
)


class Header(NamedTuple):
    """The header of a text table.

    Attributes:
        names: Of the columns.
        separator: Between cells.
        lines: How many there are above the first row of data.
    """

    names: list[str]
    separator: str
    lines: int


def encoding_of(path: str) -> str:
    """The encoding of a file, from the first part that is more than ASCII."""
    with open(path, "rb") as file:
        blocks = iter(lambda: file.read(_BLOCK), b"")
        sample = bytearray(next((block for block in blocks if not block.isascii()), b""))
        while not sample[-1:].isascii() and len(sample) < 2 * _BLOCK and (more := file.read(2)):
            sample += more  # So that it does not end within a character.
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False, threshold=float("inf")
    )
    if not found:
        raise ValueError(_OTHER_ENCODING)
    return min((match.encoding for match in found), key=_ENCODINGS.index)


def find_header(lines: list[str], keys: Sequence[str], options: Options) -> Header:
    """The line that holds the named columns, or that holds most of them."""
    if "\0" in "".join(lines[:1]):
        raise ValueError(_OTHER_ENCODING)
    found = list(_candidates(lines, keys, options))
    if not found:
        raise ValueError("no line is a header, with one character, such as a comma, between names.")

    def rank(header: Header) -> tuple[int, bool, int]:
        # A title can hold a name as a word. With no name found, the widest line is shown.
        likeness = headers.likeness(header.names, keys)
        return likeness, header.separator != " ", 0 if likeness else len(header.names)

    header = found[headers.choose([x.names for x in found], list(map(rank, found)))]
    if _has_row_names(header, lines[header.lines :]):
        return header._replace(names=["", *header.names])
    return header


def _candidates(lines: list[str], keys: Sequence[str], options: Options) -> Iterator[Header]:
    """Each line, read as if it were the header."""
    names = sorted({part for key in keys for part in key.split(",") if part}, key=len, reverse=True)
    names = names or ["\0"]
    named = re.compile(rf'"[^"]*"|(?<!\w)({"|".join(map(re.escape, names))})(?!\w)', re.IGNORECASE)
    for number in range(options.skip_lines, len(lines)):
        # A name in quotes may go on for some lines.
        text = named.sub("\0", "".join(x[:_BLOCK] for x in lines[number : number + 5]))
        separator = options.separator or _separator(text.splitlines()[0] if text else "")
        reader = csv.reader(lines[number:], delimiter=separator, skipinitialspace=separator != " ")
        try:
            row = next(reader)
        except csv.Error:
            continue
        if separator == " " and row[:1] == ["#"]:  # As numpy.savetxt writes a header.
            row = row[1:]
        if separator == " " and row[-1:] == [""]:  # A space ends the line.
            row = row[:-1]
        if any(row) and (separator != " " or all(row[1:])):
            yield Header(row, separator, number + reader.line_num)


def _separator(line: str) -> str:
    """Of a line with NUL in the place of each known name. Other names may hold any character."""
    beside = "".join(re.findall(r".? ?\x00 ?.?", line.strip(" "))) or line.strip(" ")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(re.sub("[\"']", "", beside), _SEPARATORS).delimiter
    except csv.Error:  # There is one column, where a comma can only be decimal.
        return ";"


def _has_row_names(header: Header, lines: list[str]) -> bool:
    """R's write.table starts each row with its name, which has no cell in the header."""
    if not lines or (header.separator == "," and lines[0][:1] != '"'):  # It may be a decimal comma.
        return False
    try:
        rows = list(filter(None, csv.reader(lines, delimiter=header.separator)))[:10]
    except csv.Error:
        return False
    is_wider = all(len(row) == len(header.names) + 1 for row in rows)
    return is_wider and any(x[-1] for x in rows) and len({x[0] for x in rows}) == len(rows)
