"""Serves host batches of any length with a bounded number of programs.

A batch is padded to one of a few sizes. Its result is trimmed on the host, which compiles nothing
but takes as long as a small call, or on the device if batches of its shape keep coming.
"""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcal._src.inputs import padding
from jaxcal._src.inputs.predictions import Predictions

T = TypeVar("T")

_SMALL = 2**14  # Elements, below which it costs less to copy them again than to align them.
_CALLS = 64  # So many trims on the host take about as long as compiling one for the device.
_MOST_COMPILED, _MOST_COUNTED = 64, 4096


def padded_size(predictions: Predictions) -> int | None:
    """The rows to pad to, or None to leave them. A power of two is always left."""
    rows = predictions.sample_shape
    if (size := padding.padded_size(predictions)) is None:
        return None
    size = min(size, 1 << (math.prod(rows) - 1).bit_length())
    return None if size == 1 or size in rows else size


def pad(array: Any, axes: int, size: int) -> Any:
    """As `padding.pad_rows`."""
    if axes == 1 and array.size < _SMALL:
        return np.asarray(array).take(np.arange(size), axis=0, mode="clip")
    return padding.pad_rows(array, axes, size)


def pad_predictions(predictions: Predictions, size: int) -> Predictions:
    """As `map_rows` with `pad`, in less time."""
    axes, log_odds = len(predictions.sample_shape), predictions.log_odds
    return dataclasses.replace(
        predictions,
        values=pad(predictions.values, axes, size),
        log_odds=None if log_odds is None else pad(log_odds, axes, size),
    )


class _Trims:
    """A cache of programs that trim. No result depends on it."""

    def __init__(self) -> None:
        self.calls: collections.Counter[Any] = collections.Counter()
        self.compiled: dict[Any, Callable[[Any], Any]] = {}

    def __call__(self, result: T, rows: tuple[int, ...]) -> T:
        """Undoes `pad` in each array of `result`."""
        key = rows, getattr(result, "shape", None)
        if program := self.compiled.get(key):
            return program(result)

        def trim(result: T) -> T:
            return jax.tree.map(lambda x: padding.trim_rows(x, rows), result)

        if len(self.calls) > _MOST_COUNTED:
            self.calls.clear()
        self.calls[key] += 1
        if self.calls[key] >= _CALLS and len(self.compiled) < _MOST_COMPILED:
            self.compiled[key] = jax.jit(trim)
        return trim(result)


trim = _Trims()
