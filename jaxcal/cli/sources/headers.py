"""Finding columns in a header, and the header itself, by the names that the user gave."""

import re
from collections.abc import Sequence
from typing import Any

MOST_ROWS_ABOVE = 100

_NUMBER = re.compile(r"\s*\[?[-+]?[.,]?\d[-+\d.,e\s%\]]*", re.IGNORECASE)


def find(header: Sequence[str], key: str) -> list[int]:
    """The columns that a key means, if any: a name, else a list `a,b,c`, else a pattern with *."""
    for spelling in (str, loosely):
        if found := [i for i, name in enumerate(header) if spelling(name) == spelling(key)]:
            return found
    if "," in key:
        parts = [find(header, part) for part in key.split(",")]
        return [i for part in parts for i in part] if all(parts) else []
    return _matching(header, key) if "*" in key else []


def likeness(row: Sequence[str], keys: Sequence[str]) -> int:
    """How many of the named columns a row holds. A pattern stands for two."""
    parts = {part for key in keys for part in (key, *key.split(","))}
    return sum(min(len(find(row, part)), 1 + ("*" in part)) for part in parts)


def choose(rows: Sequence[Sequence[str]], ranks: Sequence[Any]) -> int:
    """Which row is the header: of those that rank highest, the last above the first numbers.

    A title or a comment may list the columns too.
    """
    chosen = ranks.index(max(ranks))
    for i in range(chosen + 1, len(rows)):
        if any(map(_NUMBER.fullmatch, rows[i])):
            break
        if ranks[i] == ranks[chosen]:
            chosen = i
    return chosen


def bare(name: str) -> str:
    """A name without outer spaces, and without the # that numpy.savetxt puts before a header."""
    return name.strip().removeprefix("#").strip() or name.strip()


def loosely(name: str) -> str:
    """The same, without letter case."""
    return bare(name).casefold()


def _matching(header: Sequence[str], key: str) -> list[int]:
    """In the table's order, or by number if the names differ by a number alone."""
    pattern = re.compile(".*".join(map(re.escape, loosely(key).split("*"))), re.DOTALL)
    names = {i: loosely(name) for i, name in enumerate(header)}
    found = [i for i, name in names.items() if name and pattern.fullmatch(name)]
    if len({re.sub(r"\d+", "0", names[i]) for i in found}) == 1:
        found.sort(key=lambda i: [float(number) for number in re.findall(r"\d+", names[i])])
    return found
