"""The message for an optional package that is not installed."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wraps the imports of an extra, so that a missing package says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from jaxcal's {extra!r} extra. In a clone of jaxcal, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None
