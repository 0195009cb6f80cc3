"""How the command starts and ends. Nothing here imports JAX before Ctrl-C can be answered."""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from jaxcal.cli import console

_FAILURE = 1
_SIGNALS = [x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGHUP")]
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
    if owns_process := argv is None:
        # XLA logs harmless errors about the CPU for each program that it loads.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with _handling(_exit_at_once) if owns_process else contextlib.nullcontext():
        from jaxcal.cli import arguments, compiling

    try:
        with contextlib.redirect_stdout(io.StringIO()) as shown:  # argparse hides a failed write.
            options = arguments.parse(argv)
    except SystemExit as stop:
        console.show(shown.getvalue(), end="")
        return int(stop.code or 0)
    with contextlib.ExitStack() as stack:
        if owns_process:
            stack.enter_context(_handling(_unwind))
            stack.enter_context(compiling.caching())
        options.pop("run")(**options)
    return 0


def _diagnose(error: BaseException) -> tuple[int, str]:
    """The exit code and the line for an exception. One that is not the user's doing is raised."""
    cause: BaseException | None = error
    while cause is not None:  # Libraries wrap an interruption in errors of their own.
        if isinstance(cause, KeyboardInterrupt):
            return _stopped_by(*(x for x in cause.args if x in _SIGNALS))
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
def _handling(stop: Callable[[int], None]) -> Iterator[None]:
    """Answers the signals that end the command, but for one that it was started to ignore."""
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        for number in _SIGNALS:
            if before[number] != signal.SIG_IGN:
                signal.signal(number, lambda number, _: stop(number))
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _exit_at_once(number: int) -> None:
    """Imports can swallow an exception or crash on one, and leave nothing to clear away."""
    code, message = _stopped_by(number)
    console.say(message)
    os._exit(code)


def _unwind(number: int) -> None:
    raise KeyboardInterrupt(number)


def _stopped_by(number: int = signal.SIGINT) -> tuple[int, str]:
    name = signal.Signals(number).name
    return 128 + number, "interrupted" if number == signal.SIGINT else f"stopped by {name}"


def _settle(stream: TextIO) -> None:
    """Discards what a closed pipe or a full disk did not take, or Python would try it again."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
