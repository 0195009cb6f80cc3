"""Pieces for writing and reading a calibrator's JSON entry. docs/storage.md has the format."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.record import Log
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.protocol import floors

Entry = dict[str, Any]
"""A JSON object."""

_LARGEST = float(np.finfo(np.float32).max)
_KEPT_APART = ("status", "fitted_columns", "notes")
_KINDS = ("a finite number", "a list of finite numbers", "a matrix of finite numbers")


def damaged(message: str, argument: str = "entry") -> InputError:
    """The error for an entry that cannot be read, or a calibrator that cannot become one."""
    return InputError(message, argument=argument, fault=Fault.STORED)


def plain(calibrator: object, *names: str) -> Entry:
    """The named fields as floats, or nested lists of them."""
    return {name: np.asarray(getattr(calibrator, name), np.float64).tolist() for name in names}


def read(entry: Entry, key: str, ndim: int = 0, default: float | None = None) -> Any:
    """A finite float64 number, vector or matrix, with every digit kept."""
    if key not in entry and default is None:
        raise damaged(f'"{key}" is missing')
    value = entry.get(key, default)
    boxed = np.array(value, dtype=object)
    if boxed.ndim != ndim or not _are_numbers(boxed):
        raise damaged(f'"{key}" must be {_KINDS[ndim]}, got {value!r:.40}')
    return boxed.astype(np.float64)[()]


def read_count(entry: Entry, key: str, least: int = 0) -> int:
    """A whole number, which is `least` if the key is absent."""
    value = read(entry, key, default=least)
    if value < least or value % 1:
        raise damaged(f'"{key}" must be a count of at least {least}, got {value}')
    return int(value)


def read_eps(entry: Entry, default: float = EPS) -> float:
    """The floor under probabilities."""
    return floors.check(float(read(entry, "eps", default=default)))


def write_fields(calibrator: Any) -> Entry:
    """Every field of a dataclass but the status, layout and notes, under its own name."""
    entry = {}
    for field in _stored_fields(calibrator):
        value = getattr(calibrator, field.name)
        try:
            is_static = field.metadata.get("static") and not isinstance(value, Log)
            value = value if is_static else _to_lists(value)
            entry[field.name] = json.loads(json.dumps(value))
        except (TypeError, ValueError):
            raise damaged(
                f"the field {field.name!r} has no JSON form; define to_entry and from_entry"
            ) from None
    return entry


def read_fields(cls: Any, entry: Entry) -> dict[str, Any]:
    """The arguments of `cls` that `write_fields` stored, and a status of `OK` if it has one."""
    found: dict[str, Any] = {"status": np.int32(0)} if "status" in cls.__dataclass_fields__ else {}
    for field in _stored_fields(cls):
        if field.name in entry:
            value = entry[field.name]
            is_static = field.metadata.get("static")
            found[field.name] = _to_tuples(value) if is_static else _to_arrays(value, field.name)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise damaged(f'"{field.name}" is missing')
    return found


def _stored_fields(calibrator: Any) -> list[dataclasses.Field[Any]]:
    fields = [field for field in dataclasses.fields(calibrator) if field.name not in _KEPT_APART]
    for field in fields:
        if field.name in ("method", "metadata"):
            raise damaged(f"the format keeps the key {field.name!r}; rename that field")
    return fields


def _are_numbers(boxed: np.ndarray, types: tuple[type, ...] = (int, float)) -> bool:
    return all(type(x) in types and abs(x) <= _LARGEST for x in boxed.ravel())


def _to_lists(value: Any) -> Any:
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _to_lists(child) for key, child in value.items()}
    return np.asarray(value).tolist()


def _to_arrays(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _to_arrays(child, name) for name, child in value.items()}
    if value is not None and not _are_numbers(np.array(value, dtype=object), (int, float, bool)):
        raise damaged(f'"{key}" must be an array of finite numbers, got {value!r:.40}')
    return None if value is None else np.array(value)


def _to_tuples(value: Any) -> Any:
    """A static field must be hashable."""
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value
