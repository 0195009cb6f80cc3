"""Arrays in .safetensors files."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcal._extras import needs
from jaxcal.cli.sources import arrays, files
from jaxcal.cli.sources.arrays import Reader, Shape

_DTYPES = {"BOOL": np.dtype(bool), "BF16": np.dtype(jnp.bfloat16)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}


class Tensor(arrays.Array):
    """One of the arrays in a .safetensors file."""

    def __init__(self, name: str, source: files.File, key: str | None) -> None:
        self.name, self.path = name, source.path
        with self._open() as file:
            self._key = arrays.choose_key(file.keys(), self.path, key)
            stored = file.get_slice(self._key)
            self._shape, dtype = tuple(stored.get_shape()), stored.get_dtype()
            if dtype not in _DTYPES:
                raise ValueError(f"the array holds {dtype}. Save it as bfloat16 or float32.")
            arrays.require_rows(self._shape)
        self.dtype = _DTYPES[dtype]

    @property
    def shape(self) -> Shape:
        return self._shape

    def reader(self, axes: int) -> Reader:
        *outer, inner = self.shape[:axes]

        def read(start: int, stop: int) -> np.ndarray:
            with self._open() as file:
                if stop - start == math.prod(self.shape[:axes]):
                    return arrays.as_rows(file.get_tensor(self._key), stop - start)
                stored, parts = file.get_slice(self._key), []
                for line in range(start // inner, (stop - 1) // inner + 1):
                    first, last = max(start - line * inner, 0), min(stop - line * inner, inner)
                    lead = [slice(int(i), int(i) + 1) for i in np.unravel_index(line, outer)]
                    parts.append(arrays.as_rows(stored[*lead, first:last], last - first))
                return np.concatenate(parts)

        return read

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        with needs("tables"):
            import safetensors

        with (
            files.naming(self.origin, safetensors.SafetensorError),
            safetensors.safe_open(self.path, "np") as file,
        ):
            yield file
