"""A report as text, from its JSON."""

import textwrap
from typing import Any

from jaxcal.cli.console import number, table

# Each JSON key, with its name in the report on one model and in the table of several.
METRICS = {
    "total_loss": ("Total loss", "Total"),
    "refinement_loss": ("Refinement loss", "Refinement"),
    "calibration_loss": ("Calibration loss", "Calibration"),
    "calibration_fraction": ("Calibration fraction", None),
    "optimal_temperature": ("Optimal temperature", "T"),
    "calibration_error": ("Calibration error (15 bins)", "ECE"),
    "brier_score": ("Brier score", "Brier"),
    "accuracy": ("Accuracy", "Accuracy"),
}
_SUMMARY = {
    "slope": ("Slope", "1"),
    "intercept": ("Intercept", "0"),
    "in_the_large": ("Calibration in the large", "0"),
    "observed_to_expected": ("Observed to expected", "1"),
    "ici": ("Mean gap to the curve (ICI)", "0"),
    "e90": ("90th percentile gap (E90)", "0"),
    "auc": ("AUC", "1"),
}

Json = dict[str, Any]


def text(report: Json) -> str:
    """The whole report."""
    close = report["conclusion"]
    subject = report["files"][close["index"]]
    is_confidence = report["top_label"] and report["classes"] == 2  # As --predicted gives.
    size = f"{report['rows']:,} rows, "
    size += (
        "confidence in the predicted label" if is_confidence else f"{report['classes']:,} classes"
    )
    size += ", temperature with an intercept" * report["intercept"]
    if report["best"] is None:
        sections = [f"{subject['file']}: {size}\n{_one(subject)}"]
    else:
        sections = [f"{size}\n{_several(report['files'])}", _best(report), _differences(report)]
    sections += [_summary(report, subject), _subgroups(subject)]
    command = f"\n  {close['command']}" if close["command"] else ""
    sentences = textwrap.fill(close["text"], 100, break_long_words=False, break_on_hyphens=False)
    return "\n\n".join([*filter(None, sections), sentences + command])


def _interval(estimate: Json | None, digits: int = 6, sign: str = "") -> str:
    if not estimate or estimate["low"] is None:
        return ""
    return " to ".join(number(estimate[end], digits, sign) for end in ("low", "high"))


def _with_interval(estimate: Json, digits: int, sign: str = "") -> str:
    interval = _interval(estimate, digits, sign)
    return number(estimate["value"], digits, sign) + (interval and f" ({interval})")


def _one(entry: Json) -> str:
    intervals = entry["intervals"] or {}
    rows = [["", "Value", "95% interval"]]
    for key, (name, _) in METRICS.items():
        rows.append([name, number(entry[key]), _interval(intervals.get(key))])
    if (shifted := entry["refinement_loss_with_intercept"]) is not None:
        rows.append(["Refinement with --intercept", number(shifted), ""])
    return table([*rows, ["Status", entry["status"], ""]])


def _several(entries: list[Json]) -> str:
    columns = {key: short for key, (_, short) in METRICS.items() if short}
    if any(entry["refinement_loss_with_intercept"] is not None for entry in entries):
        columns["refinement_loss_with_intercept"] = "With --intercept"
    rows = [["Model", *columns.values(), "Status"]]
    for entry in entries:
        if entry["error"]:
            rows.append([entry["file"], f"{entry['status']}: {entry['error']}"])
        else:
            rows.append([entry["file"], *(number(entry[key]) for key in columns), entry["status"]])
    return table(rows)


def _best(report: Json) -> str:
    best = report["best"]
    low, high = map(number, best["interval"])
    lines = [
        f"Best: {best['file']}",
        f"Corrected loss: {number(best['corrected_loss'])} (95% interval {low} to {high})",
    ]
    if (other := best["index_with_intercept"]) is not None:
        name = report["files"][other]["file"]
        lines.append(f"A shift decides this choice. With --intercept, the best is {name}.")
    return "\n".join(lines)


def _differences(report: Json) -> str:
    keys = ("total_loss", "refinement_loss", "brier_score")
    rows = [["Model", *(str(METRICS[key][1]) for key in keys)]]
    for entry in report["files"]:
        if found := entry["differences"]:
            rows.append([entry["file"], *(_with_interval(found[key], 4, "+") for key in keys)])
    title = f"Paired differences from {report['best']['file']}, with 95% intervals"
    return f"{title}\n{table(rows)}" if len(rows) > 1 else ""


def _summary(report: Json, entry: Json) -> str:
    if (summary := entry["summary"]) is None:
        return ""
    rows = [["", "Value", "95% interval", "Ideal"]]
    for key, (name, ideal) in _SUMMARY.items():
        found = (
            summary[key] if isinstance(summary[key], dict) else {"value": summary[key], "low": None}
        )
        rows.append([name, number(found["value"]), _interval(found), ideal])
    if summary["status"] != "OK":
        rows.append(["Status", summary["status"], "", ""])
    title = f"Calibration of {entry['file']}" + ", on the top label" * report["top_label"]
    if summary["rows"] < report["rows"]:
        title += f", from {summary['rows']:,} random rows"
    return f"{title}\n{table(rows)}"


def _subgroups(entry: Json) -> str:
    if not entry["subgroups"]:
        return ""
    rows = [["Subgroup", "Rows", "Total", "Brier", "Slope", "In the large", "ICI", "AUC"]]
    for part in entry["subgroups"]:
        cells = [part["name"], f"{part['rows']:,}"]
        cells += [number(part[key], 4) for key in ("total_loss", "brier_score")]
        if (summary := part["summary"]) is None:
            cells.append("too few rows of each outcome")
        else:
            cells += [_with_interval(summary[key], 3) for key in ("slope", "in_the_large")]
            if summary["status"] != "OK":
                cells[-2] = summary["status"]
            cells += [number(summary[key], 4) for key in ("ici", "auc")]
        rows.append(cells)
    return table(rows)
