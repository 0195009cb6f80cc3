"""The files that the commands read and write, with one module a format."""

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from jaxcal._extras import needs
from jaxcal.cli.sources import files
from jaxcal.cli.sources.arrays import Array, Names
from jaxcal.cli.sources.files import MB, File, Options
from jaxcal.cli.sources.numpy_files import NumpyArray
from jaxcal.cli.sources.tensors import Tensor

if TYPE_CHECKING:
    from jaxcal.cli.sources.tables import Table

__all__ = ["MB", "Array", "Names", "Options", "Sources"]


class Sources(contextlib.ExitStack):
    """Finds arrays by the names on the command line.

    Find them all before reading any, so that each table is read once. Leaving the block removes
    the temporary files, and raises if an input changed meanwhile.
    """

    def __init__(self, default: str | None, names: list[str], options: Options) -> None:
        """Takes the file in which a bare name is a column or a key, and every name to be found."""
        super().__init__()
        self._default, self._names, self._options = default, names, options
        self._files: dict[str, File] = {}
        self._tables: dict[str, Table] = {}

    def numbers(self, name: str, scale: float = 1) -> Array:
        """An array of real numbers. A cell of 100% is read as `scale`."""
        array = self._find(name, scale)
        if array.dtype.kind in "SU":
            raise ValueError(f"{name}: the array holds text ({array.dtype}), not real numbers.")
        return array

    def identifiers(self, name: str) -> Array:
        """An array that may hold names."""
        return self._find(name, None)

    def _find(self, name: str, scale: float | None) -> Array:
        elsewhere = _split(name)
        if self._default is not None:
            file = self._file(self._default)
            try:
                return self._open(name, file, name, scale)
            except ValueError:
                if not os.path.isfile(elsewhere[0]):
                    raise
        elif not os.path.lexists(elsewhere[0]):
            raise ValueError(
                f"{name}: No such file. If it is a column or a key, name its file before the flags."
            )
        return self._open(name, self._file(elsewhere[0]), elsewhere[1], scale)

    def _file(self, path: str) -> File:
        if path not in self._files:
            self._files[path] = self.enter_context(files.opened(path, self._options))
        return self._files[path]

    def _open(self, name: str, file: File, key: str | None, scale: float | None) -> Array:
        if file.suffix not in files.TABLES:
            kind = Tensor if file.suffix == ".safetensors" else NumpyArray
            return kind(name, file, key)
        with needs("tables"):
            from jaxcal.cli.sources import columns, json_lines, parquet, text, workbooks

        if file.name not in self._tables:
            keys = [key for path, key in map(_split, self._names) if key and path == file.name]
            keys += self._names if file is self._files.get(self._default or "") else []
            formats: dict[tuple[str, ...], Callable[[File, list[str]], Table]] = {
                files.TEXT: text.TextTable,
                files.PARQUET: parquet.ParquetTable,
                files.JSON_LINES: json_lines.JsonLines,
                files.WORKBOOKS: workbooks.Sheet,
            }
            read = next(kind for suffixes, kind in formats.items() if file.suffix in suffixes)
            self._tables[file.name] = read(file, keys)
        return columns.of(name, self._tables[file.name], key, scale)


def _split(name: str) -> tuple[str, str | None]:
    """Paths and keys may both hold colons, so the path is the longest one that exists."""
    path = name
    while path and not os.path.lexists(path):
        path = path.rpartition(":")[0]
    return (name, None) if path in ("", name) else (path, name[len(path) + 1 :])
