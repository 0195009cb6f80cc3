"""Makes jaxcal's pytrees known to `pickle`, `jax.export` and `flax.serialization`."""

import ast
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jax import export

try:  # Flax knows only the classes that are registered with it, whenever the user imports it.
    from flax import serialization as flax
except Exception:  # It is missing, or does not work with this jax.
    flax = None  # type: ignore[assignment]

CHILD = "<child>"  # In a pytree's structure, it stands for a static field that holds a `Log`.
_UNSTATED = ("fitted_columns", "notes")  # A calibrator's, which 0.2.0 kept out of the pytree.


@dataclasses.dataclass(frozen=True)
class _Unstated:
    """A static field that an exported program does not mention, so that any value matches."""

    default: Any

    def __eq__(self, other: object) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(self.default)


def publish(objects: Mapping[str, Any], module: str) -> None:
    """Has objects stored as `<module>.<name>`, so that private modules can move."""
    for name, thing in objects.items():
        if getattr(thing, "__module__", "").startswith("jaxcal._src."):
            thing.__module__ = module
        if isinstance(thing, type) and issubclass(thing, tuple):  # Flax reads these by itself.
            with contextlib.suppress(ValueError):  # The name is taken if jaxcal is imported again.
                export.register_namedtuple_serialization(thing, serialized_name=f"jaxcal.{name}")


def register_record(cls: type, log: type | None = None) -> None:
    """Registers a dataclass that is a pytree, and whose static fields are literals or a `log`."""
    module = "jaxcal" if cls.__module__.startswith("jaxcal._src.") else cls.__module__
    _tell_export(cls, cls, f"{module}.{cls.__qualname__}")
    if flax is not None:
        save, restore = (functools.partial(f, log) for f in (_to_state_dict, _from_state_dict))
        flax.register_serialization_state(cls, save, restore, override=True)


def register_old_name(cls: type, name: str) -> None:
    """Has `jax.export` read another name as `cls`. It allows one a type, hence the stand-in."""
    _tell_export(type(cls.__name__, (), {}), cls, name)


def _tell_export(key: type, cls: type, name: str) -> None:
    def describe(values: Sequence[Any]) -> bytes:
        static = dict(zip(field_names(cls, static=True), values, strict=True))
        return repr({"leaves": field_names(cls, static=False), "static": static}).encode()

    with contextlib.suppress(ValueError):  # A class that is defined again finds its name taken.
        export.register_pytree_node_serialization(
            key,
            serialized_name=name,
            serialize_auxdata=describe,
            deserialize_auxdata=lambda text: ast.literal_eval(text.decode()),
            from_children=functools.partial(_from_export, cls),
        )


def _from_export(cls: type, stored: Any, children: Sequence[Any]) -> Any:
    """A record with the structure that was exported. Fields added since have their defaults."""
    if isinstance(stored, tuple):  # 0.2.0 wrote no names, and had no keyword-only fields.
        fields = dict(zip(field_names(cls, static=True, positional=True), stored, strict=False))
        fields |= {x: _Unstated(getattr(cls, x)) for x in _UNSTATED if hasattr(cls, x)}
        leaves = field_names(cls, static=False, positional=True)
        return cls(**dict(zip(leaves, children, strict=False)), **fields)
    return assemble(cls, stored["leaves"], stored["static"], children)


def assemble(cls: type, leaves: list[str], static: dict[str, Any], children: Sequence[Any]) -> Any:
    """A record whose children are its `leaves`, and then the static fields marked `CHILD`."""
    names = leaves + [name for name, x in static.items() if type(x) is str and x == CHILD]
    static = {name: x.default if type(x) is _Unstated else x for name, x in static.items()}
    return cls(**static | dict(zip(names, children, strict=False)))


def field_names(cls: type, *, static: bool, positional: bool = False) -> list[str]:
    """The names of a dataclass's static fields, or of its others."""
    return [
        field.name
        for field in dataclasses.fields(cls)
        if field.metadata.get("static", False) == static and not (positional and field.kw_only)
    ]


def _leaves(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in field_names(type(record), static=False)}


def _logs(log: type | None, record: Any) -> dict[str, Any]:
    fields = {name: getattr(record, name) for name in field_names(type(record), static=True)}
    return {name: value for name, value in fields.items() if type(value) is log}


def _to_state_dict(log: type | None, record: Any) -> dict[str, Any]:
    return flax.to_state_dict(_leaves(record) | _logs(log, record))


def _from_state_dict(log: type | None, like: Any, state: dict[str, Any]) -> Any:
    leaves = _leaves(like)
    # An optional field that is unused here may be absent from an earlier release's checkpoint.
    state = {name: None for name, leaf in leaves.items() if leaf is None} | state
    # The checkpoint, not the template, says which static fields were learned.
    learned = {name: getattr(type(like), name, None) for name in _logs(log, like)}
    if log is not None:
        learned |= {x: log(**state[x]) for x in field_names(type(like), static=True) if x in state}
    state = {name: value for name, value in state.items() if name not in learned}
    return dataclasses.replace(like, **flax.from_state_dict(leaves, state), **learned)
