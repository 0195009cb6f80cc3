"""How a text table is written: its encoding, its separator, and where its header is."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import charset_normalizer

from jaxcal.cli.sources import headers
from jaxcal.cli.sources.files import Options

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Text that is valid in an earlier one is in that one.
_SEPARATORS = "\t;,| "  # A name may hold those that come after its table's own.
_BLOCK = 2**16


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
        raise ValueError("the text is not UTF-8, UTF-16 or cp1252. Name it with --encoding.")
    return min((match.encoding for match in found), key=_ENCODINGS.index)


def find_header(lines: list[str], keys: Sequence[str], options: Options) -> Header:
    """The first of a file's lines that holds the named columns, or that holds most of them."""

    def rank(header: Header) -> tuple[int, bool, int]:
        # A title can hold a name as a word. With no name found, the widest line is shown.
        likeness = headers.likeness(header.names, keys)
        return likeness, header.separator != " ", 0 if likeness else len(header.names)

    header = max(_candidates(lines, keys, options), key=rank, default=None)
    if header is None:
        raise ValueError("no line is a header, with one character, such as a comma, between names.")
    if _has_row_names(header, lines[header.lines :]):
        return header._replace(names=["", *header.names])
    return header


def _candidates(lines: list[str], keys: Sequence[str], options: Options) -> Iterator[Header]:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    names = sorted({part for key in keys for part in key.split(",") if part}, key=len, reverse=True)
    named = re.compile("|".join(['"[^"]*"?', *map(re.escape, names)]), re.IGNORECASE)
    for number, line in itertools.islice(enumerate(lines), options.skip_lines, None):
        # Commas split nothing in a table of one column, where they can only be decimal.
        separator = options.separator or ";"
        # The separator is beside the names, and not within them.
        bare = named.sub("\0", line[:_BLOCK]).replace("'", "").strip(" \r\n")
        beside = set("".join(re.findall(r".? ?\x00 ?.?", bare))) & set(_SEPARATORS)
        if options.separator is None and (marks := beside - {" "} or set(bare) & set(_SEPARATORS)):
            separator = sniffer.sniff(bare, "".join(marks)).delimiter
        reader = csv.reader(lines[number:], delimiter=separator, skipinitialspace=separator != " ")
        try:
            row = next(reader)
        except csv.Error:
            continue
        if separator == " " and row[:1] == ["#"]:  # As numpy.savetxt writes a header.
            row = row[1:]
        if any(row) and (separator != " " or all(row[1:-1])):
            yield Header(row, separator, number + reader.line_num)


def _has_row_names(header: Header, lines: list[str]) -> bool:
    """R's write.table starts each row with its name, which has no cell in the header."""
    if not lines or not (header.separator.isspace() or re.match(r'"\d+"', lines[0])):
        return False
    try:
        rows = list(filter(None, csv.reader(lines, delimiter=header.separator)))[:10]
    except csv.Error:
        return False
    return all(len(row) == len(header.names) + 1 for row in rows) and any(x[-1] for x in rows)
