"""A report's tables, from its JSON, for the text and for the page."""

import math
from typing import NamedTuple

from jaxcal._text import number, percent
from jaxcal.report import _verdict
from jaxcal.report._findings import SOUND
from jaxcal.report._json import Json

_MOST_CLASSES = 30
_SCORES = {
    "total_loss": "Log loss",
    "brier_score": "Brier score",
    "accuracy": "Accuracy",
    "calibration_error": "Calibration error, 15 bins",
}
_GAPS = ("ici", "ici_interval", "e90")
_SUMMARY = {
    "slope": ("Slope", "1"),
    "intercept": ("Intercept", "0"),
    "in_the_large": ("Calibration in the large", "0"),
    "observed_to_expected": ("Observed to expected", "1"),
    "ici_interval": ("Mean gap to the curve (ICI)", "0"),
    "e90": ("90th percentile gap (E90)", "0"),
    "auc_interval": ("AUC", "1"),
}


class Cell(NamedTuple):
    """Some text, and the interval that goes with it."""

    text: str
    interval: str = ""


class Row(NamedTuple):
    """A name and its cells. A row with too few has a message in their place."""

    name: str
    cells: list[Cell]
    is_marked: bool = False


class Table(NamedTuple):
    """A table, with a sentence or two on how to read it."""

    title: str
    header: list[str]
    rows: list[Row]
    caption: str


def size_of(report: Json) -> str:
    """How much data the report is on."""
    entry = report["files"][report["conclusion"]["index"]]
    parts = [f"{report['rows']:,} rows"]
    if report["groups"]:
        parts[0] += f" in {report['groups']:,} groups"
    if report["classes"] > 2:
        parts.append(f"{report['classes']:,} classes")
    elif entry["summary"] is None or entry["summary"]["rows"] == report["rows"]:
        parts.append(f"{_count(entry['events'])} {'right' if report['top_label'] else 'events'}")
        if report["class_names"] and not report["top_label"]:
            parts[-1] += f" ({report['class_names'][1]})"
    if report["dropped_rows"]:
        parts.append(f"{report['dropped_rows']:,} more rows left out for a missing value")
    return ", ".join(parts)


def tables_of(report: Json) -> list[Table]:
    """Those that this report has, in the order to read them."""
    entry = report["files"][report["conclusion"]["index"]]
    after = entry["after"] if report["conclusion"]["method"] else None
    tables = [_models(report), _differences(report)] if report["best"] else []
    title = f"Scores of {entry['file']}" if report["best"] else "Scores"
    tables += [_scores(title, entry, after), _calibration(report, entry, after)]
    tables += [_classes(entry["classes"] or []), _subgroups(report, entry["subgroups"] or [])]
    return [table for table in tables if table.rows]


def worst_first(parts: list[Json], most: int) -> list[Json]:
    """All the classes or subgroups in order; or, of too many, the faulty and then the largest."""
    if len(parts) <= most:
        return parts
    sound = [part for part in parts if part["findings"] in SOUND]
    sound.sort(key=lambda part: -(part["events"] or 0))
    return [*_verdict.faulty(parts), *sound][:most]


def _cell(figure: Json | float | None, digits: int, sign: str = "") -> Cell:
    if not isinstance(figure, dict):
        return Cell(number(figure, digits, sign))
    ends = figure["low"], figure["high"]
    interval = "" if None in ends else " to ".join(number(end, digits, sign) for end in ends)
    return Cell(number(figure["value"], digits, sign), interval)


def _finer(part: Json) -> int:
    """The further decimals that losses and gaps need where an outcome is rarer than 1 in 100."""
    rarer = max(min(x, 1 - x) for x in (part["predicted"] or 0, part["observed"] or 0))
    return min(int(-math.log10(min(10 * rarer, 1))), 4) if rarer > 0 else 0


def _digits(part: Json, key: str) -> int:
    return 3 + _finer(part) * (key in _GAPS)


def _score(entry: Json, key: str, digits: int) -> Cell:
    if key not in entry:
        return Cell("")
    return _cell(entry["intervals"].get(key), digits)._replace(text=number(entry[key], digits))


def _count(events: float | None) -> str:
    return "-" if events is None else f"{events:,.1f}".removesuffix(".0")


def _finding(findings: list[str]) -> Cell:
    return Cell("too few rows" if findings == ["unknown"] else ", ".join(findings))


def _models(report: Json) -> Table:
    rows, best = [], report["best"]
    digits = 4 + _finer(report["files"][best["index"]])
    for index, entry in enumerate(report["files"]):
        if entry["error"]:
            rows.append(Row(entry["file"], [Cell(f"invalid: {entry['error']}")]))
            continue
        figures = (
            entry["total_loss"],
            entry["after"] and entry["after"]["total_loss"],
            entry["refinement_loss"],
            entry["brier_score"],
            entry["summary"] and entry["summary"]["auc"],
        )
        cells = [*(_cell(figure, digits) for figure in figures), _finding(entry["findings"])]
        rows.append(Row(entry["file"], cells, index == best["index"]))
    low, high = (number(end, digits) for end in best["interval"])
    return Table(
        "Models",
        ["Model", "Log loss", "Calibrated", "Refinement", "Brier", "AUC", "Finding"],
        rows,
        "Calibrated is the log loss on held-out rows after each model's own automatic choice. "
        "Picking the least refinement loss and rescaling that model should give a log loss of "
        f"{number(best['corrected_loss'], digits)} ({low} to {high}) on new rows.",
    )


def _differences(report: Json) -> Table:
    keys = ("total_loss", "refinement_loss", "brier_score")
    digits = 4 + _finer(report["files"][report["best"]["index"]])
    rows = [
        Row(entry["file"], [_cell(entry["differences"][key], digits, "+") for key in keys])
        for entry in report["files"]
        if entry["differences"]
    ]
    title = f"Differences from {report['best']['file']}"
    caption = "Paired on the same rows. Above 0 is worse."
    return Table(title, ["Model", "Log loss", "Refinement", "Brier"], rows, caption)


def _scores(title: str, entry: Json, after: Json | None) -> Table:
    columns, digits = [entry, after] if after else [entry], 4 + _finer(entry)
    rows = [Row(name, [_score(x, key, digits) for x in columns]) for key, name in _SCORES.items()]
    scaling = "a temperature" + " and an intercept" * entry["is_shifted"]
    rows[1:1] = [
        Row(name, [_score(x, key, digits) for x in columns])
        for key, name in {
            "calibration_loss": "  removable by rescaling",
            "refinement_loss": "  left (refinement)",
        }.items()
    ]
    caption = f"Rescaling is {scaling} (T = {number(entry['optimal_temperature'], 3)}), fitted on "
    caption += "all rows. " + "Calibrated figures are cross-fitted. " * bool(after)
    header = ["", "As given", "Calibrated"][: len(columns) + 1]
    return Table(title, header, rows, caption + "Intervals are 95%.")


def _calibration(report: Json, entry: Json, after: Json | None) -> Table:
    summaries = [x["summary"] for x in (entry, after) if x and x["summary"]]
    rows = [
        Row(name, [*(_cell(x[key], _digits(entry, key)) for x in summaries), Cell(ideal)])
        for key, (name, ideal) in _SUMMARY.items()
        if entry["summary"]
    ]
    return Table(
        "Calibration" + " of the top label" * report["top_label"],
        [*["", "As given", "Calibrated"][: len(summaries) + 1], "Ideal"],
        rows,
        "A slope below 1 means predictions that are too extreme. Observed to expected below 1 "
        "means that they are too high.",
    )


def _part(part: Json, name: str, sizes: list[str]) -> Row:
    summary = part["summary"] or {}
    cells = [_finding(part["findings"]), *map(Cell, sizes)]
    cells += [Cell(percent(part[key])) for key in ("predicted", "observed")]
    cells += [_cell(summary.get(key), 2) for key in ("observed_to_expected", "slope")]
    cells += [_cell(summary.get(key), _digits(part, key)) for key in ("ici", "auc")]
    return Row(name, cells, part["findings"] not in SOUND)


_PART = ["Predicted", "Observed", "O/E", "Slope", "ICI", "AUC"]
_ALLOWS = "O/E is observed to expected. Findings allow for the number of tests; intervals do not."


def _classes(parts: list[Json]) -> Table:
    shown = worst_first(parts, _MOST_CLASSES)
    rows = [_part(part, part["name"], [_count(part["events"])]) for part in shown]
    caption = f"Each class against the rest. {_ALLOWS}"
    if len(shown) < len(parts):
        caption += f" These are {len(shown)} of {len(parts):,}, the faulty first; the JSON has all."
    return Table("Classes", ["Class", "Finding", "Events", *_PART], rows, caption)


def _subgroups(report: Json, parts: list[Json]) -> Table:
    rows = [
        _part(part, _verdict.label(part, parts), [f"{part['rows']:,}", _count(part["events"])])
        for part in parts
    ]
    by = ", ".join(dict.fromkeys(part["by"] for part in parts if part["by"]))
    header = ["Subgroup", "Finding", "Rows", "Right" if report["top_label"] else "Events", *_PART]
    return Table("Subgroups" + (by and f" by {by}"), header, rows, _ALLOWS)
