"""The sentences that close a report, and the command that would mend the model."""

import dataclasses
import math
import shlex
import statistics
from typing import Any

import jaxcal
from jaxcal.cli import measures, messages
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.flags import option
from jaxcal.cli.predictions import Model
from jaxcal.cli.sources.arrays import listed

_LEVEL = 0.05

Json = dict[str, Any]


def conclude(data: Dataset, report: Json, index: int) -> Json:
    """The "conclusion" of a report's JSON, about the model at `index`."""
    entry, model = report["files"][index], data.models[index]
    findings, reason = _judge(data, model, entry, report["top_label"])
    sentences = [f"{model.name} {reason}."]
    if apart := _miscalibrated(entry["subgroups"] or []):
        sentences.append(
            f"It is miscalibrated in subgroup{'s' * (len(apart) > 1)} {listed(apart)}."
        )
    method = _remedy(findings, entry, report)
    if method:
        sentences.append("To calibrate it over all rows:" if apart else "To calibrate it:")
    return {
        "index": index,
        "findings": findings,
        "subgroups": apart,
        "text": " ".join(sentences),
        "command": _command(data, model, method) if method else None,
    }


def _judge(data: Dataset, model: Model, entry: Json, top_label: bool) -> tuple[list[str], str]:
    summary = entry["summary"]
    if summary is None or summary["status"] == "SEPARABLE" or entry["status"] == "SEPARABLE":
        return ["unknown"], "cannot be judged: there are too few mistakes, or too few rows"
    slope, ratio = summary["slope"], summary["observed_to_expected"]
    has_signal = (slope["low"] or 0) > 0 or (top_label and entry["status"] != "NO_SIGNAL")
    if not has_signal and (slope["high"] is None or slope["high"] < 1):
        return ["uninformative"], "predicts no better than chance, which calibration cannot mend"
    spread, level = _departures(summary, 2)
    findings, clauses = [], []
    if top_label and level:
        findings.append("overconfident" if level < 0 else "underconfident")
        clauses.append(
            f"{findings[0]}: its top label is right {ratio['value']:.3g} times as often as it says"
        )
    elif spread and top_label:
        findings.append("miscalibrated")
        clauses.append(f"right on average, but miscalibrated: its slope is {_quoted(slope)}, not 1")
    elif not top_label:
        if spread:
            findings.append("overconfident" if spread < 0 else "underconfident")
            clauses.append(f"{findings[0]}: its slope is {_quoted(slope)}, not 1")
        # A wrong slope alone moves the mean, so then only the intercept shows a shift.
        if _sign(summary["intercept"], 0, 2) if spread else level:
            findings.append("shifted")
            clauses.append(
                f"shifted: its intercept is {_quoted(summary['intercept'])}, not 0"
                if spread
                else f"shifted: the event occurs {_quoted(ratio)} times as often as it says"
            )
        elif entry["is_shifted"]:
            findings.append("shifted")
            clauses.append("shifted: an intercept would remove part of its refinement loss")
    if findings:
        return findings, "is " + "; and it is ".join(clauses)
    if (p_value := _p_value(data, model)) < _LEVEL / 2:
        reason = "has the right slope and mean, but is miscalibrated between its extremes"
        return ["miscalibrated"], f"{reason} (Kuiper's test, p = {p_value:.2g})"
    return ["consistent"], (
        f"is consistent with calibration: its slope is {_quoted(slope)}, and observed to "
        f"expected is {_quoted(ratio)}"
    )


def _departures(summary: Json, tests: int) -> tuple[int, int]:
    """The `_sign` of the slope, and that of calibration in the large."""
    return _sign(summary["slope"], 1, tests), _sign(summary["in_the_large"], 0, tests)


def _sign(estimate: Json, ideal: float, tests: int) -> int:
    """The side of `ideal` that an estimate is on: 0 within chance, over so many `tests`."""
    if estimate["value"] is None or estimate["standard_error"] is None:
        return 0
    gap, reach = estimate["value"] - ideal, statistics.NormalDist().inv_cdf(1 - _LEVEL / 2 / tests)
    # With few groups the interval is wider than the normal one.
    inside = (estimate["low"] or 0) <= ideal <= (estimate["high"] or 0)
    return 0 if inside or abs(gap) <= reach * estimate["standard_error"] else 1 if gap > 0 else -1


def _miscalibrated(subgroups: list[Json]) -> list[str]:
    judged = [x for x in subgroups if x["summary"] and x["summary"]["status"] != "SEPARABLE"]
    return [x["name"] for x in judged if any(_departures(x["summary"], 2 * len(judged)))]


def _p_value(data: Dataset, model: Model) -> float:
    """Of a test that sees any kind of departure. It is compiled only when the others see none."""
    with messages.collecting():
        rows = measures.sample_of(data, data.chunks(model))
        return float(jaxcal.calibration_test(**measures.grouped(data, rows)).kuiper_p_value)


def _quoted(estimate: Json) -> str:
    value, low, high = (
        math.nan if estimate[x] is None else estimate[x] for x in ("value", "low", "high")
    )
    return f"{value:.3g} ({low:.3g} to {high:.3g})"


def _remedy(findings: list[str], entry: Json, report: Json) -> list[str]:
    if findings[0] in ("unknown", "uninformative", "consistent"):
        return []
    # A temperature has to agree with the top label on which way the confidence is off.
    cools = (entry["optimal_temperature"] or math.inf) > 1
    if "miscalibrated" in findings or (
        report["classes"] > 2 and cools != ("overconfident" in findings)
    ):
        return ["--method", "auto"]
    shifted = "shifted" in findings or (report["top_label"] and report["classes"] == 2)
    return ["--method", "temperature", *["--intercept"] * (shifted or report["intercept"])]


def _command(data: Dataset, model: Model, method: list[str]) -> str:
    needed = max(data.flags.max_memory, math.ceil(data.most_megabytes(model)) + 1)
    flags = dataclasses.replace(data.flags, max_memory=needed)
    words = [*flags.words(model.name), *method, *option("--head", model.name)]
    return shlex.join(["jaxcal", "fit", *words, "--config", "config.json"])
