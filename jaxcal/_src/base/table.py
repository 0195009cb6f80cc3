"""Results with several rows: how they print, and how they become a `pandas.DataFrame`."""

import ast
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax import export

from jaxcal._src.base.status import Status

T = TypeVar("T")
Index = tuple[Hashable, ...] | None

_WIDTH, _MOST_ROWS, _MOST_COLUMNS = 100, 60, 40


class Table(dict[str, Any]):
    """A dict of results that prints as a table. Like any dict, it is a pytree.

    If its arrays share a first axis, that is the rows. If they are scalars, each key is a row.

    Attributes:
        index: The names of the rows, which are static; or None if they are numbered.

    Example:
        >>> jaxcal.Table({"loss": [0.25, 0.5]}, index=("north", "south"))
               loss
        north  0.25
        south   0.5
    """

    def __init__(self, columns: Any = (), /, *, index: Sequence[Hashable] | None = None) -> None:
        super().__init__(columns)
        self.index: Index = None if index is None else tuple(index)

    def __repr__(self) -> str:
        return as_text(dict(self), self.index)

    def to_frame(self) -> Any:
        """The table as a `pandas.DataFrame`. A nested entry's columns are named as `slope.low`."""
        return as_frame(dict(self), self.index)


def _flatten(table: Table) -> tuple[list[tuple[Any, Any]], Hashable]:
    entries = [(jax.tree_util.DictKey(key), table[key]) for key in sorted(table)]
    return entries, (tuple(table), table.index)


def _unflatten(structure: Any, values: Any) -> Table:
    keys, index = structure
    entries = dict(zip(sorted(keys), values, strict=True))
    return Table({key: entries[key] for key in keys}, index=index)


jax.tree_util.register_pytree_with_keys(Table, _flatten, _unflatten)
export.register_pytree_node_serialization(
    Table,
    serialized_name="jaxcal.Table",
    serialize_auxdata=lambda structure: repr(structure).encode(),
    deserialize_auxdata=lambda text: ast.literal_eval(text.decode()),
)


def with_index(result: T, index: Index) -> T:
    """A dict, named tuple or array that prints as a table with these rows, and has `to_frame`.

    It is an instance of the same class, except that a concrete array comes to the host.
    """
    tabled: Any = result
    is_traced = isinstance(result, jax.core.Tracer)
    if type(result) in (dict, Table):
        tabled = Table(result, index=index)
    elif isinstance(result, tuple) and hasattr(result, "_fields"):
        if index is not None or not hasattr(result, "to_frame"):
            tabled = _indexed_tuple(type(result), index)._make(result)
    elif index and isinstance(result, jax.Array | np.ndarray) and not is_traced:
        tabled = np.asarray(result).view(_Column)
        tabled.index = index
    return tabled


def as_text(result: Any, index: Index = None) -> str:
    """A pytree as aligned columns, in blocks if they are many. A traced one is only listed."""
    try:
        rows, columns = _tabulate(result, index)
    except (TypeError, ValueError):
        return repr(result._asdict() if hasattr(result, "_asdict") else result)
    names = ["", *map(str, rows[:_MOST_ROWS])]
    margin = [name.ljust(max(map(len, names))) for name in names]
    blocks = [margin]
    for name, values in list(columns.items())[:_MOST_COLUMNS]:
        cells = [name, *(_cell(name, row, x) for row, x in zip(names[1:], values, strict=False))]
        width = max(map(len, cells)) + 2
        if len(blocks[-1][0]) + width > _WIDTH and blocks[-1] is not margin:
            blocks.append(margin)
        blocks[-1] = [line + x.rjust(width) for line, x in zip(blocks[-1], cells, strict=True)]
    text = "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)
    if len(rows) > _MOST_ROWS or len(columns) > _MOST_COLUMNS:
        text += f"\n\nto_frame() has all {len(rows):,} rows and {len(columns):,} columns."
    return text


def as_frame(result: Any, index: Index = None) -> Any:
    """A pytree as a `pandas.DataFrame`, with the rows and columns that `as_text` prints."""
    import pandas

    rows, columns = _tabulate(result, index)
    return pandas.DataFrame(columns, index=rows)


class _Column(np.ndarray):
    """An array with named rows. What is computed from it is a plain array."""

    index: Index = None

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __repr__(self) -> str:
        return as_text(np.asarray(self), self.index)

    __str__ = __repr__

    def __reduce__(self) -> Any:
        return with_index, (np.asarray(self), self.index)

    def to_frame(self) -> Any:
        return as_frame(np.asarray(self), self.index)


@functools.lru_cache(maxsize=256)
def _indexed_tuple(cls: Any, index: Index) -> Any:
    """A named tuple's structure is its class, so that is where the names of its rows go."""
    members = {
        "__slots__": (),
        "__repr__": lambda self: as_text(self, index),
        "__reduce__": lambda self: (with_index, (cls._make(self), index)),
        "to_frame": lambda self: as_frame(self, index),
    }
    return type(cls.__name__, (cls,), members)


def _tabulate(result: Any, index: Index) -> tuple[list[Any], dict[str, Any]]:
    """The names of the rows, and the columns."""
    leaves = dict(_leaves(result, ()))
    if any(x.dtype.kind not in "biufUV" for x in leaves.values()):
        raise TypeError("A table holds numbers and text.")
    lengths = {x.shape[:1] for x in leaves.values()}
    if len(lengths) == 1 and lengths != {()}:
        (count,) = lengths.pop()
        rows = list(index if index is not None and len(index) == count else range(count))
        return rows, {
            _name(path, place): x[(slice(None), *place)]
            for path, x in leaves.items()
            for place in np.ndindex(x.shape[1:])
        }
    cells: dict[str, dict[str, Any]] = {}
    for path, x in leaves.items():
        for place in np.ndindex(x.shape):
            cells.setdefault(_name(path[:1], place), {})[_name(path[1:], ())] = x[place]
    names = dict.fromkeys(name for row in cells.values() for name in row)
    return list(cells), {name: [row.get(name) for row in cells.values()] for name in names}


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """As JAX's own walk, but with a dict's keys in their order, and a list as one array."""
    children = node._asdict() if hasattr(node, "_asdict") else node
    if isinstance(children, Mapping):
        for key, child in children.items():
            yield from _leaves(child, (*path, str(key)))
    elif isinstance(node, list) or jax.tree_util.all_leaves([node]):
        yield path, np.asarray(node)
    else:
        for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node):
            yield from _leaves(child, (*path, jax.tree_util.keystr(keys, simple=True)))


def _name(path: tuple[str, ...], place: tuple[int, ...]) -> str:
    return (".".join(path) or "value") + (str(list(place)) if place else "")


def _cell(column: str, row: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, np.integer) and "status" in (column.rpartition(".")[2], row):
        return {status.value: status.name for status in Status}.get(int(value), str(value))
    return str(value) if isinstance(value, str | np.integer | np.bool_) else f"{float(value):.4g}"
