"""Arrays in .npy and .npz files: described from their headers, and read only on demand."""

import contextlib
import dataclasses
import math
import os
import stat
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.lib import format as npy

MB = 1e6

_ZIP_PREFIX, _PICKLE_PREFIX = b"PK", b"\x80"
_DAMAGE = (EOFError, RuntimeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """An array of real numbers on disk.

    Attributes:
        name: As the user wrote it, with any key.
        path: The file.
        member: Its entry in a .npz, or None for a .npy.
        shape: From the header.
        dtype: From the header.
    """

    name: str
    path: str
    member: str | None
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def megabytes(self) -> float:
        return math.prod(self.shape) * self.dtype.itemsize / MB

    def read(self) -> np.ndarray:
        """The whole array, in memory."""
        with _naming(self.name):
            if self.member is None:
                return np.load(self.path, allow_pickle=False)
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                return npy.read_array(file, allow_pickle=False)

    def map(self) -> np.ndarray:
        """The array of a .npy, memory-mapped."""
        with _naming(self.name):
            return np.load(self.path, mmap_mode="r", allow_pickle=False)

    def require_within(self, limit: float, remedy: str) -> None:
        """Refuses an array of more than `limit` megabytes."""
        if self.megabytes > limit:
            raise ValueError(
                f"{self.name}: the array takes {self.megabytes:,.6g} MB, and --max-memory is "
                f"{limit:,g}. Raise that, or {remedy}."
            )


def describe(name: str) -> StoredArray:
    """Reads the header of `FILE` or `FILE:KEY`.

    Raises:
        ValueError: Unless it is a whole array of real numbers. The message names the file.
    """
    path, key = _split(name)
    with _naming(name):
        details = os.stat(path)
        if not stat.S_ISREG(details.st_mode):
            raise ValueError("this is a directory or a pipe, not a file.")
        with open(path, "rb") as file:
            if not file.peek().startswith(_ZIP_PREFIX):
                header = _read_header(file, details.st_size)
                if key is not None:
                    raise ValueError("a .npy holds one array and takes no key.")
                return StoredArray(name, path, None, *header)
            with zipfile.ZipFile(file) as archive:
                member = _choose_member(archive.namelist(), path, key)
                with archive.open(member) as entry:
                    header = _read_header(entry, archive.getinfo(member).file_size)
                return StoredArray(name, path, member, *header)


def _split(name: str) -> tuple[str, str | None]:
    """Paths and keys may both hold colons, so the path is the longest one that exists."""
    path = name
    while path and not os.path.exists(path):
        path = path.rpartition(":")[0]
    return (name, None) if path in ("", name) else (path, name[len(path) + 1 :])


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        raise ValueError(f"{name}: the file is truncated or damaged ({error}).") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _choose_member(members: list[str], path: str, key: str | None) -> str:
    keys = [member.removesuffix(".npy") for member in members if member.endswith(".npy")]
    if not keys:
        raise ValueError("the archive holds no NumPy array. Save one with numpy.savez.")
    if key is None and len(keys) == 1:
        key = keys[0]
    if key not in keys:
        problem = "there are several arrays" if key is None else f"there is no array {key!r}"
        listed = ", ".join(keys[:20]) + ", ..." * (len(keys) > 20)
        raise ValueError(f"{problem}. Write {path}:KEY, where KEY is one of: {listed}.")
    return f"{key}.npy"


def _read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], np.dtype]:
    start = file.read(len(npy.MAGIC_PREFIX))
    if not start:
        raise ValueError("the file is empty.")
    if not npy.MAGIC_PREFIX.startswith(start):
        kind = "a pickle, which is never loaded" if start[:1] == _PICKLE_PREFIX else "not NumPy's"
        raise ValueError(f"the file is {kind}. Save the array with numpy.save.")
    file.seek(0)
    try:
        first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except (ValueError, TypeError):
        raise ValueError("the header is truncated or damaged.") from None
    _check_dtype(dtype)
    expected = file.tell() + math.prod(shape) * dtype.itemsize
    if size < expected:
        raise ValueError(f"the file is truncated: it has {size:,} of {expected:,} bytes.")
    if size > expected:  # As when batches are saved one after another to an open file.
        raise ValueError(
            f"{size - expected:,} bytes follow the first array. Join the batches, and save once."
        )
    if not shape or 0 in shape:
        raise ValueError(f"the array has shape {shape}, so it is empty or has no rows.")
    return shape, dtype


def _check_dtype(dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise ValueError(
            "the array holds pickled objects, which are never loaded. Save an array of numbers."
        )
    if dtype.kind == "V" and dtype.names is None:
        raise ValueError(
            f"the array holds raw bytes ({dtype}), which is how NumPy saves bfloat16. Convert it "
            "to float32, and save it again."
        )
    if dtype.kind not in "biuf":
        advice = " Encode class names as indices." if dtype.kind in "SU" else ""
        raise ValueError(f"the array holds {dtype}, not real numbers.{advice}")
