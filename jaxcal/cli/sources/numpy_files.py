"""Arrays in .npy and .npz files: described from their headers, and read only on demand."""

import lzma
import math
import tokenize
import zipfile
import zlib
from typing import IO

import numpy as np
from numpy.lib import format as npy

from jaxcal.cli.sources import arrays, files
from jaxcal.cli.sources.arrays import Reader, Shape

_ZIP_PREFIX, _PICKLE_PREFIX = b"PK", b"\x80"
_DAMAGE = (
    EOFError,
    RuntimeError,
    SyntaxError,
    lzma.LZMAError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class NumpyArray(arrays.Array):
    """The array of a .npy, or one of those in a .npz."""

    def __init__(self, name: str, source: files.File, key: str | None) -> None:
        self.name, self.path, self._member = name, source.path, None
        with files.naming(self.origin, *_DAMAGE), open(self.path, "rb") as file:
            if file.peek().startswith(_ZIP_PREFIX):
                with zipfile.ZipFile(file) as archive:
                    self._member = _choose_member(archive.namelist(), self.path, key)
                    with archive.open(self._member) as entry:
                        size = archive.getinfo(self._member).file_size
                        self._shape, self.dtype = _read_header(entry, size)
            else:
                self._shape, self.dtype = _read_header(file, source.size)
                if key is not None:
                    raise ValueError("a .npy holds one array and takes no key.")

    @property
    def shape(self) -> Shape:
        return self._shape

    def require_streamable(self, limit: float) -> None:
        if self._member is not None:
            self.require_within(limit, "unzip the .npz and pass the .npy, which is streamed")

    def reader(self, axes: int) -> Reader:
        samples = self.shape[:axes]
        if self._member is not None:
            with (
                files.naming(self.origin, *_DAMAGE),
                zipfile.ZipFile(self.path) as archive,
                archive.open(self._member) as file,
            ):
                whole = arrays.as_rows(npy.read_array(file), math.prod(samples))
            return lambda start, stop: whole[start:stop]

        def read(start: int, stop: int) -> np.ndarray:
            # A fresh map gives back its pages. Reshaping one in Fortran order would copy the file.
            with files.naming(self.origin, *_DAMAGE):
                mapped = np.asarray(np.load(self.path, mmap_mode="r", allow_pickle=False))
            if mapped.flags.c_contiguous:
                return arrays.as_rows(mapped, math.prod(samples))[start:stop].copy()
            part = mapped[np.unravel_index(np.arange(start, stop), samples)]
            return arrays.as_rows(part, stop - start)

        return read


def _choose_member(members: list[str], path: str, key: str | None) -> str:
    keys = [member.removesuffix(".npy") for member in members if member.endswith(".npy")]
    if not keys:
        raise ValueError("the archive holds no NumPy array. Save one with numpy.savez.")
    return f"{arrays.choose_key(keys, path, key)}.npy"


def _read_header(file: IO[bytes], size: int) -> tuple[Shape, np.dtype]:
    start = file.read(len(npy.MAGIC_PREFIX))
    if start[:1] == _PICKLE_PREFIX:
        raise ValueError("the file is a pickle, which is never loaded. Save it with numpy.save.")
    if not npy.MAGIC_PREFIX.startswith(start):
        raise ValueError(
            "the file is not NumPy's. Save the array with numpy.save, or give a file whose name "
            "ends in .csv, .tsv, .xlsx, .jsonl, .parquet or .safetensors."
        )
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
    arrays.require_rows(shape)
    return shape, dtype


def _check_dtype(dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise ValueError(
            "the array holds pickled objects, which are never loaded. Save an array of numbers, "
            "or of names with .astype(str)."
        )
    if dtype.kind == "V" and dtype.names is None:
        raise ValueError(
            f"the array holds raw bytes ({dtype}), which is how NumPy saves bfloat16. Save it as "
            "float32, or in a .safetensors file."
        )
    if dtype.kind not in "biufSU":
        raise ValueError(f"the array holds {dtype}, not real numbers or names.")
