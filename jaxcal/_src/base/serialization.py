"""Makes jaxcal's pytrees known to `jax.export` and `flax.serialization`."""

import ast
import contextlib
import dataclasses
import importlib.machinery
import sys
import weakref
from types import ModuleType
from typing import Any

from jax import export

_FLAX = "flax.serialization"
_records: weakref.WeakSet[type] = weakref.WeakSet()


def register_record(cls: type) -> None:
    """Registers a dataclass that is a pytree, and whose static fields are literals."""
    with contextlib.suppress(ValueError):  # A class that is defined again finds its name taken.
        export.register_pytree_node_serialization(
            cls,
            serialized_name=f"{cls.__module__}.{cls.__qualname__}",
            serialize_auxdata=lambda fields: repr(fields).encode(),
            deserialize_auxdata=lambda text: ast.literal_eval(text.decode()),
        )
    _records.add(cls)
    if _FLAX in sys.modules:
        _tell_flax(sys.modules[_FLAX], cls)


def register_results(*candidates: object) -> None:
    """Registers the named tuples among `candidates`. Flax reads those by itself."""
    for cls in candidates:
        if isinstance(cls, type) and issubclass(cls, tuple):
            name = f"jaxcal.{cls.__name__}"
            with contextlib.suppress(ValueError):  # As above.
                export.register_namedtuple_serialization(cls, serialized_name=name)


def _tell_flax(flax: ModuleType, cls: type) -> None:
    names = [field.name for field in dataclasses.fields(cls) if not field.metadata.get("static")]

    def leaves(record: Any) -> dict[str, Any]:
        return {name: getattr(record, name) for name in names}

    flax.register_serialization_state(
        cls,
        lambda record: flax.to_state_dict(leaves(record)),
        lambda like, state: dataclasses.replace(like, **flax.from_state_dict(leaves(like), state)),
        override=True,
    )


class _OnImportOfFlax(importlib.machinery.SourceFileLoader):
    """Flax knows only the classes registered with it, and is too slow to import unasked."""

    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _FLAX else None
        if spec is None or type(spec.loader) is not importlib.machinery.SourceFileLoader:
            return None
        spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for record in _records:
            _tell_flax(module, record)


sys.meta_path.insert(0, _OnImportOfFlax)
