"""The files that the commands read, with one reader a format."""

import contextlib
import os

from jaxcal.cli.sources import columns, tables
from jaxcal.cli.sources.arrays import MB, Array, Names, naming, require_file
from jaxcal.cli.sources.columns import Columns
from jaxcal.cli.sources.numpy_files import NumpyArray
from jaxcal.cli.sources.tables import Dialect, Table
from jaxcal.cli.sources.tensors import Tensor

__all__ = ["MB", "Array", "Columns", "Dialect", "Names", "Sources", "Table"]


class Sources(contextlib.ExitStack):
    """Finds arrays by the names on the command line, and keeps their tables open.

    Find them all before reading any, so that each table is read once.
    """

    def __init__(self, default: str | None, dialect: Dialect, limit: float, whole: bool) -> None:
        """Takes the file in which a bare name is a column or a key, and the options of `Table`."""
        super().__init__()
        self._default, self._options = default, (dialect, limit, whole)
        self._tables: dict[str, Table] = {}
        if default is not None:
            with naming(default):
                require_file(default)

    def numbers(self, name: str) -> Array:
        """An array of real numbers."""
        array = self._find(name, as_names=False)
        if array.dtype.kind in "SU":
            raise ValueError(f"{name}: the array holds text ({array.dtype}), not real numbers.")
        return array

    def identifiers(self, name: str) -> Array:
        """An array that may hold names."""
        return self._find(name, as_names=True)

    def _find(self, name: str, as_names: bool) -> Array:
        elsewhere = _split(name)
        if self._default is not None:
            try:
                return self._open(name, self._default, name, as_names)
            except ValueError:
                if not os.path.isfile(elsewhere[0]):
                    raise
        elif not os.path.lexists(elsewhere[0]):
            raise ValueError(
                f"{name}: No such file. If it is a column or a key, name its file before the flags."
            )
        return self._open(name, *elsewhere, as_names)

    def _open(self, name: str, path: str, key: str | None, as_names: bool) -> Array:
        if path.lower().endswith(tables.SUFFIXES):
            if path not in self._tables:
                table = Table(path, *self._options)
                self._tables[path] = self.enter_context(contextlib.closing(table))
            return Columns(
                name, self._tables[path], columns.find(self._tables[path], key), as_names
            )
        return (Tensor if path.lower().endswith(".safetensors") else NumpyArray)(name, path, key)


def _split(name: str) -> tuple[str, str | None]:
    """Paths and keys may both hold colons, so the path is the longest one that exists."""
    path = name
    while path and not os.path.lexists(path):
        path = path.rpartition(":")[0]
    return (name, None) if path in ("", name) else (path, name[len(path) + 1 :])
