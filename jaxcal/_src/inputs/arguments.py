"""Conversion and checking of single arguments, on the host."""

import math
import operator
from collections.abc import Collection
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxcal._src.base.errors import Fault, InputError

Data: TypeAlias = npt.ArrayLike | None
"""A JAX or NumPy array, a number, a (nested) list, a pandas object or a torch tensor."""

Scalar: TypeAlias = float | np.number | np.ndarray | jax.Array
"""One number, which may be traced."""

_INT32 = np.iinfo(np.int32)


def is_traced(value: Any) -> bool:
    """Whether any leaf of `value` is being traced, so that it cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def is_missing(value: object) -> bool:
    """Whether `value` is None or pandas' NA."""
    return type(value).__name__ in ("NoneType", "NAType")


def as_array(value: Any, name: str) -> Any:
    """Returns a JAX array as it is, and anything else as a NumPy array of real numbers."""
    if value is None:
        raise TypeError(f"{name} is None.")
    if not isinstance(value, jax.Array) and type(value) is not np.ndarray:
        if np.ma.is_masked(value):  # np.asarray would show what the mask hides.
            value = value.astype(np.float64).filled(np.nan)
        value = _converted(value, name)
    if isinstance(value, np.ndarray):
        if value.dtype == object:  # Boxed numbers or lists, perhaps among None or pandas' NA.
            absent = [is_missing(x) or (isinstance(x, float) and x != x) for x in value.flat]
            present = _converted(list(value.ravel()[~np.array(absent, bool)]), name)
            items = present
            if any(absent) and present.dtype.kind in "biuf":
                items = np.full((value.size, *present.shape[1:]), np.nan)
                items[~np.array(absent)] = present
            value = (
                items.reshape(value.shape + items.shape[1:]) if len(items) == value.size else items
            )
        if not value.dtype.isnative:
            value = value.astype(value.dtype.newbyteorder("="))
        if value.dtype == np.longdouble:
            value = value.astype(np.float64)
    kind = getattr(value.dtype, "kind", None)
    if kind not in ("b", "i", "u", "f") and not jnp.issubdtype(value.dtype, jnp.floating):
        raise TypeError(
            f"{name} must hold real numbers, got dtype {value.dtype}. Encode class names as "
            "indices."
        )
    return value


def as_identifiers(value: Any, name: str) -> Any:
    """Like `as_array` for names of groups, which may be text, and whose every digit counts."""
    if np.ma.is_masked(value):
        return np.array(value.tolist(), object)
    array = _converted(value, name)
    if array is value or is_traced(array) or hasattr(value, "detach"):
        return array
    # One missing value makes a column of integers float64, and NaN among text becomes "nan".
    is_list = isinstance(value, list | tuple)
    if (array.dtype.kind == "f" and np.isnan(array).any()) or (array.dtype.kind == "U" and is_list):
        for method in ("to_list", "to_pylist", "tolist"):
            value = getattr(value, method)() if hasattr(value, method) else value
        return np.array(_off_torch(value), object).reshape(array.shape)
    return array


def _converted(value: Any, name: str) -> Any:
    if isinstance(value, jax.Array):
        return value if is_traced(value) else np.asarray(value)
    try:
        return np.asarray(_off_torch(value))
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        message = f"{name} is not a rectangular array: {error}"
        raise InputError(message, argument=name, fault=Fault.SHAPE) from None


def _off_torch(value: Any) -> Any:
    """Brings a torch tensor, or a list of them, to the host. NumPy cannot read its bfloat16."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return np.asarray(value.float() if str(value.dtype) == "torch.bfloat16" else value)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return [_off_torch(x) for x in value] if hasattr(first, "detach") else value


def loses_precision(value: Any) -> bool:
    """Whether `value` has 64 bits on the host and would have 32 on the device."""
    return value.dtype.itemsize == 8 and not jax.config.read("jax_enable_x64")


def narrowed(value: Any) -> Any:
    """Rounds as JAX would, except that a huge integer cannot wrap to a plausible one."""
    if not loses_precision(value):
        return value
    if value.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return value.astype(np.float32)
    lowest = _INT32.min if value.dtype.kind == "i" else 0
    return np.clip(value, lowest, _INT32.max).astype(np.int32)


def float_type(value: Any) -> Any:
    """The dtype to compute in: float64 for float64, float32 for all else."""
    return jnp.float64 if value.dtype == jnp.float64 else jnp.float32


def bad_option(name: str, complaint: str) -> InputError:
    """The error for an option outside its range. The complaint follows the name."""
    return InputError(f"{name} {complaint}", argument=name, fault=Fault.OPTION)


def is_fixed(shape: tuple[int, ...]) -> bool:
    """Whether every size is a number. Under `jax.export` one may be a symbol."""
    return all(isinstance(size, int) for size in shape)


def count(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    """Checks a whole number that fixes a shape, and so cannot be traced."""
    if isinstance(value, bool) or is_traced(value) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a Python integer (static under jit), got {value!r}.")
    if not least <= value <= most:
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise bad_option(name, f"must be {limits}, got {value}.")
    return operator.index(value)


def number(value: Any, name: str, *, allow_zero: bool = False) -> Any:
    """Checks a positive scalar. A traced one passes: test it with `in_range`."""
    if not isinstance(value, int | float) and (value := as_array(value, name)).shape != ():
        raise bad_option(name, f"must be one number, got shape {value.shape}. Use jax.vmap.")
    if not is_traced(value) and not in_range(float(value), allow_zero=allow_zero):
        kind = "zero or positive" if allow_zero else "positive"
        raise bad_option(name, f"must be finite and {kind}, got {value}.")
    return value


def in_range(value: Any, *, allow_zero: bool = False) -> Any:
    """Whether a number, traced or not, is finite and positive."""
    return ((value >= 0) if allow_zero else (value > 0)) & (value < math.inf)


def choice(value: str, name: str, options: Collection[str]) -> str:
    """Checks that `value` is one of `options`."""
    if value not in options:
        raise bad_option(name, f"must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value
