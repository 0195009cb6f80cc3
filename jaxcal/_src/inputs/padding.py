"""Pads host arrays to a few sizes, so that calls on many lengths share a few programs."""

import math
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcal._src.base.record import Record, static
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.reading import Inputs

T = TypeVar("T")

_FEWEST_ROWS, _FEWEST_ELEMENTS = 2**10, 2**14  # Below either, a call costs the same at any size.
_MOST_ELEMENTS = 2**24  # Beyond this, a padded copy costs too much time and memory.
_ALIGNMENT = 64  # JAX reads a host array in place only if it starts at a multiple of this.


class PerRow(Record):
    """Marks a kernel's argument or result whose first axes are the samples.

    Attributes:
        arrays: A pytree of such arrays.
        is_flat: Whether the samples are one axis, whatever the shape of the predictions.
    """

    arrays: Any
    is_flat: bool = static(default=False)


def padded_size(predictions: Predictions) -> int | None:
    """The rows to pad to: a power of two, or 1.5 times one. None if they are not to be padded."""
    if not isinstance(predictions.values, np.ndarray):
        return None
    rows, width = math.prod(predictions.sample_shape), predictions.classes
    if not 0 < max(rows * width, predictions.values.size) <= _MOST_ELEMENTS or not rows:
        return None
    return round_up(max(rows, min(_FEWEST_ROWS, _FEWEST_ELEMENTS // width)))


def round_up(rows: int) -> int:
    """The next power of two, or 1.5 times one."""
    power = 1 << (rows - 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= rows else power


def pad_rows(array: Any, axes: int, size: int, dtype: Any = None) -> np.ndarray:
    """Makes the first `axes` one, and repeats the last row up to `size` rows."""
    array = np.asarray(array)
    rows = array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:])
    shape, dtype = (size, *rows.shape[1:]), np.dtype(dtype or array.dtype)
    length = math.prod(shape) * dtype.itemsize
    memory = np.empty(length + _ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT
    padded = memory[start : start + length].view(dtype).reshape(shape)
    padded[: len(rows)], padded[len(rows) :] = rows, rows[-1]
    return padded


def pad(inputs: Inputs, args: Any) -> tuple[Inputs, Any]:
    """Adds rows of weight zero to host inputs, and to the `PerRow` among a kernel's `args`.

    Those come back unwrapped. Other inputs come back as they are.
    """
    size, rows = padded_size(inputs.predictions), inputs.predictions.sample_shape
    if size is None or any(map(stays_put, jax.tree.leaves((inputs, args)))):
        return inputs, _each_marked(lambda marked: marked.arrays, args)

    def extend(array: Any, dtype: Any = None) -> Any:
        return pad_rows(array, len(rows), size, dtype)

    weights = np.zeros(size, inputs.predictions.dtype)
    with np.errstate(over="ignore"):
        weights[: math.prod(rows)].reshape(rows)[...] = (
            1 if inputs.weights is None else inputs.weights
        )
    small = inputs.labels.dtype.kind in "biu" and inputs.labels.dtype.itemsize < 4
    padded = inputs._replace(
        labels=extend(inputs.labels, np.int32 if small and not inputs.is_soft else None),
        predictions=inputs.predictions.map_rows(extend),
        weights=weights,
        groups=None if inputs.groups is None else extend(inputs.groups),
    )
    return padded, _each_marked(
        lambda marked: jax.tree.map(
            lambda x: pad_rows(x, 1 if marked.is_flat else len(rows), size), marked.arrays
        ),
        args,
    )


def trim(result: T, rows: tuple[int, ...], padded: bool) -> T:
    """Unwraps the `PerRow` in a result, without any rows that padding added to `rows`."""

    def unwrap(marked: PerRow) -> Any:
        shape = (math.prod(rows),) if marked.is_flat else rows
        return jax.tree.map(lambda x: trim_rows(x, shape) if padded else x, marked.arrays)

    return _each_marked(unwrap, result)


def trim_rows(array: jax.Array, rows: tuple[int, ...]) -> jax.Array:
    """Undoes `pad_rows`. It slices on the host, since a slice on the device would compile."""
    shape, count = (*rows, *array.shape[1:]), math.prod(rows)
    if isinstance(array, jax.core.Tracer):
        return array[:count].reshape(shape)
    return jax.device_put(np.asarray(array)[:count].reshape(shape))


def stays_put(leaf: Any) -> bool:
    """Whether an array cannot come to the host, or was spread over devices on purpose."""
    return isinstance(leaf, jax.core.Tracer) or (
        isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) > 1
    )


def _each_marked(function: Any, tree: T) -> T:
    def is_marked(node: Any) -> bool:
        return isinstance(node, PerRow)

    if not any(map(is_marked, jax.tree.leaves(tree, is_leaf=is_marked))):
        return tree  # Most are so, and to rebuild them would show in a small call's time.
    return jax.tree.map(lambda x: function(x) if is_marked(x) else x, tree, is_leaf=is_marked)
