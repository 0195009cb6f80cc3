"""The message for an optional package that is not installed, or cannot be imported."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Wraps the imports of an extra, so that a failure says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, from jaxcal's {extra!r} extra. In a clone of jaxcal, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None
    except (ImportError, AttributeError) as error:  # As when Flax meets a jax that is too new.
        raise ImportError(
            f"The packages of jaxcal's {extra!r} extra are installed, in versions that do not work "
            f'together. To get a set that does, run in a clone of jaxcal: pip install ".[{extra}]"'
        ) from error
