"""Probability calibration and honest model selection as pure JAX functions."""

import typing

__version__ = "0.3.0"

if typing.TYPE_CHECKING:
    from jaxcal._src.public import *
else:
    # The names load on first use, so that the command can answer Ctrl-C while JAX is imported.
    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            from jaxcal._src.public import _NAMES

            globals().update(_NAMES, __all__=sorted(_NAMES))
        if name not in globals():
            raise AttributeError(f"module 'jaxcal' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted([*__getattr__("__all__"), "__version__"])
