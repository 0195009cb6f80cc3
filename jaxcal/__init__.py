"""Probability calibration and honest model selection as pure JAX functions."""

import typing

__version__ = "0.2.0"

if typing.TYPE_CHECKING:
    from jaxcal._src.public import *
else:
    # The names load on first use, so that the command can answer Ctrl-C while JAX is imported.
    def __getattr__(name: str) -> object:
        from jaxcal._src import public

        names = sorted(key for key in vars(public) if not key.startswith("_"))
        globals().update({key: getattr(public, key) for key in names}, __all__=names)
        if name not in globals():
            raise AttributeError(f"module 'jaxcal' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted([*__getattr__("__all__"), "__version__"])
