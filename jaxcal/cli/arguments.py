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
    "FILE is a .csv, .tsv, .txt, .xlsx, .jsonl, .parquet, .npz or .safetensors, or - for a table "
    "on standard input. A NAME is a column or key of FILE. It can also be a file of its own: a "
    ".npy, or FILE:KEY. One model's classes are the columns a,b,c, a pattern such as 'p_*', or a "
    "column of lists. Nothing is ever unpickled."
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
    if options["run"] is fit.run:
        method, intercept = options["method"], options.pop("intercept")
        if intercept and method not in (None, "temperature", fit.WITH_INTERCEPT):
            parser.error("--intercept goes with --method temperature; auto tries it by itself")
        options["method"] = fit.WITH_INTERCEPT if intercept else method or fit.AUTO
    if options.get("source_prior") and options["prior"] is None:
        parser.error("--source-prior goes with --prior")
    logits, probs = options.pop("logits"), options.pop("probs")
    if logits is not None and options["scale"] != 1:
        parser.error("--scale goes with --probs")
    models = probs if logits is None else logits
    given = {f.name: options.pop(f.name) for f in dataclasses.fields(Flags) if f.name in options}
    models = [models] if isinstance(models, str) else models
    flags = Flags(models=models, is_logits=logits is not None, owns_process=argv is None, **given)
    return options | {"flags": flags}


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
    sub.add_argument(
        "--method", choices=known, metavar="M", help=f"{', '.join(known)} (default: auto)"
    )
    _add_head(sub, "that of the predictions", "the file to update, or to create")

    sub = command("apply", apply.run, "Write the calibrated probabilities of a stored head.")
    _add_predictions(sub, "streamed")
    _add_head(sub, "the only one, or that of the predictions", "the file that holds it")
    add = sub.add_argument
    add("--output", required=True, metavar="FILE", help="a .npy, or the table with new columns")
    add("--column", metavar="TEXT", help="their name (default: calibrated)")
    add("--overwrite", action="store_true", help="let the output replace a file")
    add("--prior", type=_prior, metavar="SHARES", help="new class shares, or the word estimate")
    add("--source-prior", type=_shares, metavar="SHARES", help="those of the fit, if not stored")

    sub = command("demo", demo.run, "Compare stopping rules on a small network.")
    sub.add_argument("--seeds", type=_above(1, int), default=10, metavar="N", help="default: 10")
    sub.add_argument("--epochs", type=_above(0, int), default=60, metavar="N", help="default: 60")
    sub.add_argument(
        "--plot", default="jaxcal-demo.png", metavar="FILE", help="default: %(default)s"
    )
    return parser


def _add_predictions(parser: argparse.ArgumentParser, past_limit: str, **several: Any) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a table, .npz, .safetensors or -")
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--logits", metavar="NAME", help="predictions as logits", **several)
    either.add_argument("--probs", metavar="NAME", help="predictions as probabilities", **several)
    add = parser.add_argument_group("reading").add_argument
    add("--drop-missing", action="store_true", help="leave out rows that lack a value")
    add(
        "--scale", type=_above(0, float), default=1, metavar="N", help="for scores out of 10 or 100"
    )
    add("--sheet", metavar="TEXT", help="of a workbook, if several have the columns")
    add("--skip-lines", type=_above(-1, int), default=0, metavar="N", help="lines above the header")
    add("--decimal-comma", action="store_true", help="1,250 is one and a quarter")
    add("--encoding", type=_encoding, metavar="TEXT", help="if not UTF-8, UTF-16 or cp1252")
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


def _add_head(parser: argparse.ArgumentParser, head: str, config: str) -> None:
    parser.add_argument("--head", metavar="TEXT", help=f"the calibrator's name (default: {head})")
    parser.add_argument(
        "--config", default="config.json", metavar="JSON", help=f"{config} (default: %(default)s)"
    )
    parser.add_argument(
        "--top-label", action="store_true", help="calibrate the confidence in the likeliest class"
    )


def _classes(text: str) -> list[str]:
    names = text.split(",")
    if not 2 <= len({labels.spelling(name) for name in names}) == len(names):
        raise argparse.ArgumentTypeError(f"must be two or more different names, got {text}")
    return names


def _prior(text: str) -> list[float] | str:
    return text if text == apply.ESTIMATE else _shares(text)


def _shares(text: str) -> list[float]:
    try:
        return [float(part.replace("%", "e-2")) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be numbers such as 0.9,0.1, got {text}") from None


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(f"{text} is not an encoding of text") from None
    return codecs.lookup(text).name


def _separator(text: str) -> str:
    if len(separator := "\t" if text in ("tab", r"\t") else text) != 1 or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one character, or the word tab, got {text}")
    return separator


def _above(floor: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not floor < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above {floor} and finite, got {text}")
        return value

    return number
