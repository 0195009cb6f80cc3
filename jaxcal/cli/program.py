"""How the command starts and ends. Nothing here imports JAX before Ctrl-C can be answered."""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

from jaxcal.cli import console

_FAILURE, _INTERRUPTED = 1, 130
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # Importing and tracing make many, and free few.


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit code.

    Args:
        argv: The arguments after the program's name. By default they are those of the process,
            which is then taken to be the command's own: it gets JAX's compilation cache, and the
            command's handling of signals.
    """
    try:
        return _run(argv)
    except BaseException as error:
        code, message = _diagnose(error)
    console.say(message)
    if argv is None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            _settle(stream)
    return code


def _run(argv: Sequence[str] | None) -> int:
    if argv is None:
        # XLA logs harmless errors about the CPU for each program that it loads.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with _exit_on_interrupt() if argv is None else contextlib.nullcontext():
        from jaxcal.cli import arguments, compiling

    try:
        with contextlib.redirect_stdout(io.StringIO()) as shown:  # argparse hides a failed write.
            options = arguments.parse(argv)
    except SystemExit as stop:
        console.show(shown.getvalue(), end="")
        return int(stop.code or 0)
    if argv is None:
        compiling.take_over()
    options.pop("run")(**options)
    return 0


def _diagnose(error: BaseException) -> tuple[int, str]:
    """The exit code and the line for an exception. One that is not the user's doing is raised."""
    cause: BaseException | None = error
    while cause is not None:  # Libraries wrap an interruption in errors of their own.
        if isinstance(cause, KeyboardInterrupt):
            return _INTERRUPTED, "interrupted"
        cause = cause.__context__
    if isinstance(error, BrokenPipeError):
        return _FAILURE, "error: the output was closed before all of it was written."
    if isinstance(error, OSError) and error.filename is not None:
        return _FAILURE, f"error: {error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return _FAILURE, "error: out of memory. Under a lower --max-memory, report streams a file."
    if isinstance(error, OSError | ValueError | ImportError):
        return _FAILURE, f"error: {error}"
    from jax.errors import JaxRuntimeError

    if isinstance(error, JaxRuntimeError):
        return _FAILURE, f"error: {error}"
    raise error


@contextlib.contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    """Exits at once on Ctrl-C, since imports can swallow an exception or crash on one."""

    def stop(*_: object) -> None:
        console.say("interrupted")
        os._exit(_INTERRUPTED)

    before = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _settle(stream: TextIO) -> None:
    """Discards what a closed pipe or a full disk did not take, or Python would try it again."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
