"""The base class of jaxcal's immutable pytrees."""

import dataclasses
import math
from typing import Any, ClassVar, dataclass_transform

import jax
import numpy as np

from jaxcal._src.base import serialization


def static(**kwargs: Any) -> Any:
    """Declares a field that is part of a pytree's structure, not a leaf, so is never traced.

    Args:
        **kwargs: Those of `dataclasses.field`, such as `default`.

    Returns:
        The field, for the body of a `Calibrator` subclass.

    Example:
        >>> jaxcal.static(default=10).metadata["static"]
        True
    """
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Record:
    """Makes every subclass a frozen dataclass that is registered as a pytree."""

    _holds_logs: ClassVar[bool] = False  # Whether a static field may hold a `Log`.

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        (_register_with_logs if cls._holds_logs else jax.tree_util.register_dataclass)(cls)
        serialization.register_record(cls, Log if cls._holds_logs else None)


class Log(Record, np.lib.mixins.NDArrayOperatorsMixin):
    """A learned positive number, or an array of them. Outside `jit` it acts as one, in float64.

    It is held as its logarithm, so that float32 can hold 1e-300. In a calibrator's static field
    it is a child of the pytree, where a plain number is not. A child that is None would not do:
    Orbax refuses a checkpoint that lacks it.
    """

    value: Any

    def __float__(self) -> float:
        return math.exp(self.value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.exp(np.asarray(self.value, np.float64)), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        numbers = (np.asarray(x) if isinstance(x, Log) else x for x in inputs)
        return getattr(ufunc, method)(*numbers, **kwargs)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec else str(self)


def _register_with_logs(cls: Any) -> None:
    """As `register_dataclass`, but static fields that hold a `Log` follow the other children."""
    leaves, statics = (serialization.field_names(cls, static=kind) for kind in (False, True))

    def split(record: Any) -> tuple[list[str], tuple[Any, ...]]:
        names, structure = leaves.copy(), []
        for name in statics:
            if isinstance(value := getattr(record, name), Log):
                names.append(name)
                value = serialization.CHILD
            structure.append(value)
        return names, tuple(structure)

    def flatten(record: Any) -> tuple[list[Any], tuple[Any, ...]]:
        names, structure = split(record)
        return [getattr(record, name) for name in names], structure

    def flatten_with_keys(record: Any) -> tuple[list[Any], tuple[Any, ...]]:
        names, structure = split(record)
        return [(jax.tree_util.GetAttrKey(x), getattr(record, x)) for x in names], structure

    def unflatten(structure: tuple[Any, ...], children: Any) -> Any:
        static = dict(zip(statics, structure, strict=True))
        return serialization.assemble(cls, leaves, static, children)

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
