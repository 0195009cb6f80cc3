"""The arguments of the command."""

import argparse
import codecs
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jaxcal
from jaxcal.cli import apply, console, demo, fit, labels, report
from jaxcal.cli.flags import DEFAULT_MEMORY, Flags

_USAGE = 2
_NAMES = (
    "A NAME is a column or key of FILE. It can also be a file of its own: a .npy, or FILE:KEY for "
    "a .npz, .safetensors, .csv, .tsv or .parquet. One model's classes are the columns a,b,c or a "
    "pattern such as 'p_*'. Nothing is ever unpickled."
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        console.say(f"error: {message}. See {self.prog} --help.")
        self.exit(_USAGE)


def parse(argv: Sequence[str] | None) -> dict[str, Any]:
    """The function to call, as "run", and its keywords. Exits on wrong arguments and on --help."""
    options = vars(_parser().parse_args(argv))
    parser = options.pop("parser")
    if options["run"] is demo.run:
        return options
    if options["run"] is fit.run and options.pop("intercept"):
        if options["method"] not in ("temperature", fit.WITH_INTERCEPT):
            parser.error("--intercept goes with --method temperature; auto tries it by itself")
        options["method"] = fit.WITH_INTERCEPT
    logits, probs = options.pop("logits"), options.pop("probs")
    models = probs if logits is None else logits
    given = {f.name: options.pop(f.name) for f in dataclasses.fields(Flags) if f.name in options}
    models = [models] if isinstance(models, str) else models
    return options | {"flags": Flags(models=models, is_logits=logits is not None, **given)}


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxcal", description="Measure and calibrate saved predictions.")
    parser.add_argument("--version", action="version", version=f"jaxcal {jaxcal.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        epilog = None if run is demo.run else _NAMES
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        added.set_defaults(run=run, parser=added)
        return added

    sub = command("report", report.run, "Measure calibration; of several models, pick one.")
    _add_predictions(sub, "streamed", nargs="+", action="extend")
    _add_labels(sub)
    sub.add_argument(
        "--by", action="append", default=[], metavar="NAME", help="subgroups; may be repeated"
    )
    sub.add_argument("--html", metavar="FILE", help="save the report as one page")
    sub.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    sub.add_argument("--plot", metavar="FILE", help="save a picture")

    sub = command("fit", fit.run, "Fit a calibrator, and store it in a JSON file.")
    _add_predictions(sub, "refused")
    _add_labels(sub)
    known = fit.methods()
    sub.add_argument("--method", required=True, choices=known, metavar="M", help=", ".join(known))
    _add_head(sub, "the file to update, or to create")

    sub = command("apply", apply.run, "Write the calibrated probabilities of a stored head.")
    _add_predictions(sub, "streamed to a .npy")
    _add_head(sub, "the file that holds it")
    sub.add_argument(
        "--output", required=True, metavar="FILE", help="a .npy, or the table with new columns"
    )
    sub.add_argument(
        "--column", default="calibrated", metavar="TEXT", help="their name (default: %(default)s)"
    )
    sub.add_argument("--overwrite", action="store_true", help="let the output replace the input")

    sub = command("demo", demo.run, "Compare stopping rules on a small network.")
    sub.add_argument("--seeds", type=_above(1, int), default=10, metavar="N", help="default: 10")
    sub.add_argument("--epochs", type=_above(0, int), default=60, metavar="N", help="default: 60")
    sub.add_argument(
        "--plot", default="jaxcal-demo.png", metavar="FILE", help="default: %(default)s"
    )
    return parser


def _add_predictions(parser: argparse.ArgumentParser, past_limit: str, **several: Any) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a table, .npz or .safetensors")
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--logits", metavar="NAME", help="predictions as logits", **several)
    either.add_argument("--probs", metavar="NAME", help="predictions as probabilities", **several)
    add = parser.add_argument_group("reading").add_argument
    add("--drop-missing", action="store_true", help="leave out rows that lack a value")
    add("--skip-lines", type=_above(-1, int), default=0, metavar="N", help="lines above the header")
    add("--decimal-comma", action="store_true", help="numbers are written as 0,25")
    add("--encoding", type=_encoding, metavar="TEXT", help="if not UTF-8, such as cp1252")
    add("--separator", type=_separator, metavar="TEXT", help="between cells: a character, or tab")
    add(
        "--max-memory",
        type=_above(0, float),
        default=DEFAULT_MEMORY,
        metavar="MB",
        help=f"an array larger than this is {past_limit} (default: %(default)s)",
    )


def _add_labels(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("labels and weights")
    add = group.add_argument
    add("--labels", required=True, metavar="NAME", help="classes, or one-hot or soft rows")
    add("--positive", metavar="VALUE", help="the class whose score a single column is")
    add("--classes", type=_classes, metavar="A,B,C", help="the class of each column, in order")
    add("--predicted", metavar="NAME", help="predicted labels; --probs is then their confidence")
    add("--ignore-label", action="append", default=[], metavar="VALUE", help="such as -100")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--weights", metavar="NAME", help="a mask, or weights with fractions")
    either.add_argument("--counts", metavar="NAME", help="how many times each row occurred")
    either.add_argument("--sampling-weights", metavar="NAME", help="weights of any scale")
    add("--groups", metavar="NAME", help="patients or documents, whose rows are not independent")
    parser.add_argument(
        "--intercept", action="store_true", help="fit an intercept with the temperature"
    )


def _add_head(parser: argparse.ArgumentParser, config: str) -> None:
    parser.add_argument("--head", required=True, metavar="TEXT", help="the calibrator's name")
    parser.add_argument("--config", required=True, metavar="JSON", help=config)
    parser.add_argument(
        "--top-label", action="store_true", help="calibrate the confidence in the likeliest class"
    )


def _classes(text: str) -> list[str]:
    names = text.split(",")
    if not 2 <= len({labels.canonical(name) for name in names}) == len(names):
        raise argparse.ArgumentTypeError(f"must be two or more different names, got {text}")
    return names


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(f"{text} is not an encoding of text") from None
    return codecs.lookup(text).name


def _separator(text: str) -> str:
    if len(separator := "\t" if text in ("tab", r"\t") else text) != 1:
        raise argparse.ArgumentTypeError(f"must be one character, or the word tab, got {text}")
    return separator


def _above(floor: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not floor < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above {floor} and finite, got {text}")
        return value

    return number
