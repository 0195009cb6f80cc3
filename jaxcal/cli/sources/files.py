"""An input file: its format, its unpacked bytes, and that it stays the same while it is read."""

import contextlib
import errno
import gzip
import os
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

MB = 1e6
STANDARD_INPUT = "-"

TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
TABLES = TEXT + PARQUET + JSON_LINES + WORKBOOKS

_SIGNATURES = {b"PAR1": ".parquet", b"PK\x03\x04": ".xlsx", b"{": ".jsonl", b"": ".txt"}
_MOST_RATIO, _LEAST_LIMIT = 100, 100  # A compressed file may unpack to that many times, or MB.
_BLOCK = 2**20


class Options(NamedTuple):
    """What the flags of these names say about reading."""

    max_memory: float
    skip_lines: int
    decimal_comma: bool
    encoding: str | None
    separator: str | None
    sheet: str | None


class File(NamedTuple):
    """An input.

    Attributes:
        name: What messages call it.
        path: Where its bytes are, which for standard input or gzip is a copy.
        suffix: That of its format, in lower case and without ".gz".
        size: In bytes, as it was given.
        folder: For temporary files.
        options: How to read it.
    """

    name: str
    path: str
    suffix: str
    size: int
    folder: str
    options: Options

    def require_unpackable(self, size: float) -> None:
        """Refuses a compressed file that unpacks to `size` bytes, if that is past the limit."""
        limit = max(_MOST_RATIO * self.size / MB, _LEAST_LIMIT, self.options.max_memory)
        if size > limit * MB:
            raise ValueError(
                f"the file unpacks to more than {limit:,.0f} MB, which is over {_MOST_RATIO} times "
                "its size. If that is right, raise --max-memory."
            )


@contextlib.contextmanager
def opened(path: str, options: Options) -> Iterator[File]:
    """Yields a file that is ready for the reader of its format."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxcal-"))
        name, suffix = path, suffix_of(path)
        if path == STANDARD_INPUT:
            name, path = "standard input", os.path.join(folder, "input")
            suffix = _save_standard_input(path)
        with naming(name):
            file = File(name, path, suffix, _size(path), folder, options)
        stack.enter_context(_unchanged(path))
        yield _unpacked(file) if path.lower().endswith(".gz") and suffix in TABLES else file


def suffix_of(path: str) -> str:
    """The ending that names a file's format."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


@contextlib.contextmanager
def naming(name: str, *damage: type[Exception]) -> Iterator[None]:
    """Makes what a reader raises a `ValueError` that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except damage as error:
        raise ValueError(f"{name}: the file is truncated or damaged ({error}).") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # Reading fills no disk.
            raise ValueError(
                f"{tempfile.gettempdir()}: {error.strerror}. A table is copied there to be read: "
                "free some space, or set TMPDIR to another folder."
            ) from None
        raise ValueError(f"{name}: {error.strerror or error}.") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _size(path: str) -> int:
    details = os.stat(path)
    if not stat.S_ISREG(details.st_mode):
        raise ValueError("this is a directory or a pipe, not a file. Standard input is named -.")
    if not details.st_size:
        raise ValueError("the file is empty.")
    return details.st_size


def _save_standard_input(path: str) -> str:
    """Returns the suffix of its format, which with no name only the first bytes can tell."""
    with naming("standard input"), open(path, "w+b") as copy:
        if sys.stdin is not None:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.seek(0)
        start = copy.read(4)
    return next(suffix for mark, suffix in _SIGNATURES.items() if start.startswith(mark))


def _unpacked(file: File) -> File:
    """Reading to the end is what checks gzip's checksum."""
    path = os.path.join(file.folder, "unpacked")
    with (
        naming(file.name, EOFError, zlib.error, gzip.BadGzipFile),
        gzip.open(file.path) as packed,
        open(path, "wb") as copy,
    ):
        while block := packed.read(_BLOCK):
            file.require_unpackable(copy.tell() + len(block))
            copy.write(block)
    return file._replace(path=path)


@contextlib.contextmanager
def _unchanged(path: str) -> Iterator[None]:
    """A change is the true cause of whatever else went wrong, so its error replaces any other."""
    before = _state(path)
    changed = ValueError(f"{path}: the file changed while it was being read. Run this again.")
    try:
        yield
    except Exception:
        if _state(path) == before:
            raise
        raise changed from None
    if _state(path) != before:
        raise changed


def _state(path: str) -> tuple[int, ...] | None:
    try:
        details = os.stat(path)
    except OSError:
        return None
    return details.st_ino, details.st_size, details.st_mtime_ns, details.st_ctime_ns
