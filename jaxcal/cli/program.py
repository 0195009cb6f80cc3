"""The arguments of the command, and its exit codes."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax

import jaxcal
from jaxcal.cli import console, demo, fit, report

_FAILURE, _USAGE, _INTERRUPTED = 1, 2, 130
_FILES = "A FILE is a .npy, a .npz of one array, or FILE.npz:KEY. Nothing is ever unpickled."


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit code.

    Args:
        argv: The arguments after the program's name; by default those of the process.
    """
    try:
        options = vars(_parser().parse_args(argv))
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        options.pop("run")(**options)
        sys.stdout.flush()
    except OSError as error:
        named = error.filename is not None
        console.say(f"error: {error.filename}: {error.strerror}." if named else f"error: {error}")
    except (ValueError, ModuleNotFoundError, jax.errors.JaxRuntimeError) as error:
        console.say(f"error: {error}")
    except MemoryError:
        console.say("error: out of memory. Under a lower --max-memory, report streams a .npy.")
    except KeyboardInterrupt:
        return _INTERRUPTED
    else:
        return 0
    return _FAILURE


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        console.say(f"error: {message}. See {self.prog} --help.")
        self.exit(_USAGE)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxcal", description="Measure and calibrate saved predictions.")
    parser.add_argument("--version", action="version", version=f"jaxcal {jaxcal.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Any, summary: str, epilog: str | None = None) -> Any:
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        added.set_defaults(run=run)
        return added

    sub = command("report", report.run, "Decompose the loss; of several files, pick one.", _FILES)
    _add_inputs(sub, "streamed if it is a .npy", nargs="+", action="extend")
    sub.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    sub.add_argument("--plot", metavar="FILE", help="save a picture")

    sub = command("fit", fit.run, "Fit a calibrator, and store it in a JSON file.", _FILES)
    _add_inputs(sub, "refused")
    sub.add_argument("--method", required=True, choices=fit.METHODS, help="the kind of calibrator")
    sub.add_argument("--head", required=True, metavar="NAME", help="the name to store it under")
    sub.add_argument(
        "--config", required=True, metavar="JSON", help="the file to update, or to create"
    )
    sub.add_argument(
        "--top-label", action="store_true", help="calibrate the confidence in the likeliest class"
    )

    sub = command("demo", demo.run, "Compare stopping rules on a small network.")
    sub.add_argument("--seeds", type=_above(1, int), default=10, metavar="N", help="default: 10")
    sub.add_argument("--epochs", type=_above(0, int), default=60, metavar="N", help="default: 60")
    sub.add_argument(
        "--plot", default="jaxcal-demo.png", metavar="FILE", help="default: %(default)s"
    )
    return parser


def _add_inputs(parser: argparse.ArgumentParser, past_limit: str, **files: Any) -> None:
    parser.add_argument(
        "--labels", required=True, metavar="FILE", help="class indices, or one-hot or soft rows"
    )
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--logits", metavar="FILE", help="predictions as logits", **files)
    either.add_argument("--probs", metavar="FILE", help="predictions as probabilities", **files)
    parser.add_argument(
        "--max-memory",
        type=_above(0, float),
        default=500,
        metavar="MB",
        help=f"the largest array to read whole; a larger one is {past_limit} (default: 500)",
    )


def _above(floor: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not floor < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above {floor} and finite, got {text}")
        return value

    return number
