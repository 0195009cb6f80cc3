"""A lasting address for the private objects that pickles of public ones hold."""

from typing import Any


def __getattr__(name: str) -> Any:
    if not name.startswith("__"):
        from jaxcal._src.public import _PICKLED

        if name in _PICKLED:
            return _PICKLED[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
