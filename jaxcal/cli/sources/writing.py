"""The columns that are added to a table, and their cells in a text file."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxcal.cli.sources import cells
from jaxcal.cli.sources.arrays import Added

_FORMULA, _NUMBER = r"^\s*[-+=@]", r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def columns(added: Added, start: int, stop: int) -> list[pa.Array]:
    """The added columns, in some rows."""
    return [
        pa.array(x.data, pa.string() if x.dtype == object else None, np.ma.getmaskarray(x))
        for x in added.compute(start, stop)
    ]


def as_text(column: pa.Array, decimal_comma: bool) -> pa.Array:
    """An added column's cells. A spreadsheet takes none of them for a formula."""
    text = cells.as_text(column)
    if not pa.types.is_string(column.type):
        return pc.replace_substring(text, ".", ",") if decimal_comma else text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def header(old: Sequence[str], new: Sequence[str], separator: str) -> str:
    """The line of names, without its end."""
    names = [*(pa.array([x]) for x in old), *(as_text(pa.array([x]), False) for x in new)]
    return str(joined(names, separator)[0])


def joined(columns: Sequence[pa.Array], separator: str) -> pa.Array:
    """Each row as a string, with quotes around the cells that need them."""
    special, quoted = f'"\r\n\t;{separator}', []
    for text in columns:
        if any(map(concatenated(text, "").__contains__, special)):
            needs = functools.reduce(pc.or_, (pc.match_substring(text, x) for x in special))
            doubled = pc.replace_substring(text, '"', '""')
            text = pc.if_else(needs, pc.binary_join_element_wise('"', doubled, '"', ""), text)
        quoted.append(text)
    return pc.binary_join_element_wise(*quoted, separator) if len(quoted) > 1 else quoted[0]


def ended(lines: pa.Array, endings: pa.Array) -> str:
    """The text of the lines, with more before each one's line end, unless its ending is null."""
    bodies, feeds = pc.ascii_rtrim(lines, "\r\n"), np.asarray(pc.ends_with(lines, "\n"))
    returns = np.asarray(pc.subtract(pc.binary_length(lines), pc.binary_length(bodies))) - feeds
    ends = pa.array(["", "\n", "\r", "\r\n"]).take(feeds + 2 * returns)
    return concatenated(pc.binary_join_element_wise(bodies, endings.fill_null(""), ends, ""), "")


def concatenated(texts: pa.Array, between: str) -> str:
    """Many strings as one."""
    return str(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), between)[0])
