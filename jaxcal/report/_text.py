"""A report as text for a terminal, where the last lines are read first."""

import textwrap

from jaxcal._text import printable, table
from jaxcal.report._json import Json
from jaxcal.report._tables import Table, size_of, tables_of

_WIDTH = 100


def text_of(report: Json) -> str:
    """The tables, and then the verdict."""
    close = report["conclusion"]
    sections = [size_of(report), *map(_table, tables_of(report))]
    sections.append("\n".join(_wrapped(f"Note: {note}") for note in close["notes"]))
    verdict = [close["comparison"], f"{close['headline']} {close['evidence']}", close["advice"]]
    command = [f"  {printable(close['command'])}"] if close["command"] else []
    sections.append("\n".join([*map(_wrapped, filter(None, verdict)), *command]))
    return "\n\n".join(filter(None, sections))


def _table(given: Table) -> str:
    rows = [
        [row.name, *(cell.text + (cell.interval and f" ({cell.interval})") for cell in row.cells)]
        for row in given.rows
    ]
    return f"{printable(given.title)}\n{table([given.header, *rows])}\n{_wrapped(given.caption)}"


def _wrapped(sentences: str) -> str:
    return textwrap.fill(
        printable(sentences), _WIDTH, break_long_words=False, break_on_hyphens=False
    )
