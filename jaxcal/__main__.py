"""The process of the `jaxcal` command, and of `python -m jaxcal`."""

import gc
import sys
from typing import NoReturn

from jaxcal.cli import main


def run() -> NoReturn:
    """Runs the command and exits."""
    # The library imports Flax to register with it, which would slow every start for nothing.
    sys.modules.setdefault("flax", None)  # type: ignore[arg-type]
    code = main()
    gc.freeze()  # Python would spend half a second on JAX's objects as it exits.
    sys.exit(code)


if __name__ == "__main__":
    run()
