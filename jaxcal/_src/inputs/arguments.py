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
        if hasattr(value, "detach"):  # A torch tensor, whose bfloat16 NumPy cannot read.
            value = value.detach().cpu()
            value = value.float() if str(value.dtype) == "torch.bfloat16" else value
        elif np.ma.is_masked(value):  # np.asarray would show what the mask hides.
            value = value.astype(np.float64).filled(np.nan)
        try:
            value = np.asarray(value)
        except jax.errors.TracerArrayConversionError:
            value = jnp.asarray(value)
        except ValueError as error:
            message = f"{name} is not a rectangular array: {error}"
            raise InputError(message, argument=name, fault=Fault.SHAPE) from None
    if isinstance(value, np.ndarray):
        if value.dtype == object:  # Boxed numbers, perhaps among None or pandas' NA.
            items = [np.nan if is_missing(x) else x for x in value.flat]
            value = np.asarray(items).reshape(value.shape)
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
