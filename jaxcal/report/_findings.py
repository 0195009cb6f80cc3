"""What is wrong with a model: over all rows, in each class and in each subgroup.

All its tests together find fault with about one calibrated model in twenty. That chance is split
equally among all rows, the classes and the subgroups, and then among the tests of each.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.report import _student
from jaxcal.report._departures import Forecasts, departures
from jaxcal.report._json import Json, plain
from jaxcal.report._rows import Rows, log_odds
from jaxcal.report._scores import probabilities
from jaxcal.report._study import Sample, Study

LEVEL = 0.05
MATTERS = 1.5  # Odds, or a slope, that are off by this factor.
SOUND = (["consistent"], ["unknown"])

_OVERALL_TESTS = 2.1  # The level, the spread, and Kuiper's, which mostly repeats the level.
_VISIBLE = 1.1
_VALUES_AT_ONCE = 2**19
_MOST_SUMMARISED = 10**7  # Rows times summaries.
_SIZES = 1024 * 8 ** np.arange(9)  # Few, since each compiles the summary.


class Signs(NamedTuple):
    """For the level and then the spread: 1 or -1 where it is off, and otherwise 0.

    Attributes:
        overall: `(2,)`.
        classes: `(classes, 2)`, with no rows if there are two classes.
        subgroups: `(subgroups, 2)`, for one partition after another.
        chance: The p-value below which a test of all rows finds fault.
    """

    overall: np.ndarray
    classes: np.ndarray
    subgroups: np.ndarray
    chance: float

    @property
    def find_fault(self) -> bool:
        return bool(self.overall.any() or self.classes.any() or self.subgroups.any())


def signs_of(study: Study, sample: Sample) -> Signs:
    """Runs the tests of the level and the spread."""
    share = LEVEL / (1 + (study.classes > 2) + bool(study.partitions))
    rows = sample.forecasts
    s = rows.values.astype(float) if rows.is_logits else log_odds(rows.log_probabilities()[:, 1])
    weights = rows.weights

    def test(codes: np.ndarray, count: int) -> np.ndarray:
        given = Forecasts(rows.labels, s, weights, codes, rows.groups, count, rows.are_counts)
        return departures(given)

    def signs(scores: list[np.ndarray], tests: float = 0) -> np.ndarray:
        z = np.concatenate([np.empty((0, 2)), *scores])
        return np.sign(z) * (np.abs(z) > _student.normal_reach(share / (tests or z.size or 1)))

    return Signs(
        signs([test(np.zeros(len(rows), int), 1)], _OVERALL_TESTS)[0],
        signs(_class_scores(sample.rows) if study.classes > 2 else []),
        signs([test(x.codes[rows.index], len(x.names)) for x in study.partitions]),
        share / _OVERALL_TESTS,
    )


def shape_p_value(forecasts: Rows) -> float:
    """Of Kuiper's test, which sees a departure of any shape."""
    try:
        return float(jaxcal.calibration_test(**forecasts.grouped).kuiper_p_value)
    except InputError as error:
        if error.fault != Fault.GROUPS:
            raise
        return 1.0


def _summary(forecasts: Rows) -> Json | None:
    """`jaxcal.calibration_summary`, or None if there is only one outcome or one group."""
    try:
        found = jax.device_get(dict(jaxcal.calibration_summary(**forecasts.grouped)))
    except InputError as error:
        if error.fault not in (Fault.ONE_CLASS, Fault.GROUPS, Fault.NO_WEIGHT):
            raise
        return None
    status = jaxcal.Status(int(found["status"])).name
    return {"rows": forecasts.distinct, **plain(found), "status": status}


def of_rows(study: Study, forecasts: Rows, signs: np.ndarray) -> Json:
    """The summary and the findings of some forecasts."""
    summary = _summary(_padded(forecasts, study.most_forecasts))
    return _described(forecasts, signs, summary, study.top_label)


def of_model(study: Study, sample: Sample, signs: Signs, tell: Callable[[float], None]) -> Json:
    """The summary and the findings of all rows, of each class and of each subgroup."""
    return of_rows(study, sample.forecasts, signs.overall) | {
        "classes": _classes(study, sample.rows, signs.classes, tell) if study.classes > 2 else None,
        "subgroups": _subgroups(study, sample.forecasts, signs.subgroups, tell) or None,
    }


def overall(entry: Json, signs: Signs, status: jaxcal.Status = jaxcal.Status.OK) -> list[str]:
    """The findings about a whole model, from its entry as `of_model` gave it."""
    findings = [] if entry["findings"] in SOUND else entry["findings"]
    if findings and len(signs.classes) and status == jaxcal.Status.NO_SIGNAL:
        return ["uninformative"]
    if shifted_classes(entry):
        findings = [*findings, "shifted"]
    is_misshapen = entry["shape_p_value"] is not None and entry["shape_p_value"] < signs.chance
    if not findings and (signs.find_fault or is_misshapen):
        return ["miscalibrated"]
    return findings or entry["findings"]


def shifted_classes(entry: Json) -> list[Json]:
    """The classes that are predicted too often or too seldom, the worst first."""
    found = [x for x in entry.get("classes") or [] if "shifted" in x["findings"] and is_off(x)]
    return sorted(found, key=_disproportion, reverse=True)


def is_off(part: Json) -> bool:
    """Whether the mean prediction is far enough from what occurs for a reader to see it."""
    return _disproportion(part) > _VISIBLE


def _disproportion(part: Json) -> float:
    low, high = sorted([part["predicted"], part["observed"]])
    return float(max((high + 1e-9) / (low + 1e-9), (1 - low + 1e-9) / (1 - high + 1e-9)))


def _described(forecasts: Rows, signs: np.ndarray, summary: Json | None, top_label: bool) -> Json:
    """The events, the mean forecast and the findings of some rows."""
    if not len(forecasts):
        return dict.fromkeys(["events", "predicted", "observed", "summary"]) | {
            "findings": ["unknown"]
        }
    p, y = probabilities(forecasts), forecasts.labels
    is_flawless = bool(np.all(y == (1 if top_label else p > 0.5)) and y.any())
    return {
        "events": float(forecasts.weights @ y if forecasts.are_counts else y.sum()),
        "predicted": float(forecasts.mean(p)),
        "observed": float(forecasts.mean(y)),
        "summary": summary,
        "findings": _findings(int(signs[0]), int(signs[1]), summary, top_label, is_flawless),
    }


def _classes(
    study: Study, rows: Rows, signs: np.ndarray, tell: Callable[[float], None]
) -> list[Json]:
    """Each class against the rest. Of very many, the faulty and the common get a summary."""
    logs, targets = rows.log_probabilities(), rows.targets()
    order = np.lexsort([-targets.sum(axis=0), ~signs.any(axis=1)])
    summarised = set(order[: max(_MOST_SUMMARISED // len(rows) // len(study.models), 10)])
    entries = []
    for i, name in enumerate(study.class_names or map(str, range(study.classes))):
        tell(i / study.classes)
        forecasts = rows.of_event(targets[:, i], logs[:, i])
        summary = _summary(forecasts) if i in summarised and targets[:, i].any() else None
        entries.append({"name": name} | _described(forecasts, signs[i], summary, top_label=False))
    return entries


def _subgroups(
    study: Study, forecasts: Rows, signs: np.ndarray, tell: Callable[[float], None]
) -> list[Json]:
    """Each subgroup of each partition."""
    entries: list[Json] = []
    for partition in study.partitions:
        codes = partition.codes[forecasts.index]
        ends = np.cumsum(np.bincount(codes, minlength=len(partition.names)))
        members = np.split(np.argsort(codes, kind="stable"), ends[:-1])
        for name, index in zip(partition.names, members, strict=True):
            tell(len(entries) / len(signs))
            size = len(forecasts)
            if size * len(signs) > _MOST_SUMMARISED:
                size = min(size, _SIZES[np.searchsorted(_SIZES, len(index))])
            own = forecasts[index]
            summary = _summary(_padded(own, size)) if len(own) else None
            found = _described(own, signs[len(entries)], summary, study.top_label)
            entries.append({"by": partition.by, "name": name} | found)
    return entries


def _class_scores(rows: Rows) -> list[np.ndarray]:
    s, targets = log_odds(rows.log_probabilities()).T, rows.targets().T
    scores, width = [], max(_VALUES_AT_ONCE // len(rows), 1)
    for start in range(0, rows.classes, width):
        y, z = targets[start : start + width], s[start : start + width]
        weights, parts = np.tile(rows.weights, len(y)), np.arange(len(y)).repeat(len(rows))
        groups = None if rows.groups is None else np.tile(rows.groups, len(y))
        given = Forecasts(y.ravel(), z.ravel(), weights, parts, groups, len(y), rows.are_counts)
        scores.append(departures(given))
    return scores


def _padded(rows: Rows, size: int) -> Rows:
    """With rows of weight zero up to a size for which the summary is already compiled."""
    if size <= len(rows):
        return rows
    filled = rows[np.minimum(np.arange(size), len(rows) - 1)]
    return dataclasses.replace(filled, weights=filled.weights * (np.arange(size) < len(rows)))


def _findings(
    level: int, spread: int, summary: Json | None, top_label: bool, is_flawless: bool
) -> list[str]:
    if not level and not spread:
        return ["consistent"] if summary and _is_precise(summary) else ["unknown"]
    if is_flawless:
        return ["underconfident"]
    if top_label:
        return [
            "miscalibrated" if not level else "overconfident" if level < 0 else "underconfident"
        ]
    if summary and _is_within(summary["auc_interval"], -math.inf, 0.5):
        return ["reversed"]
    if summary and summary["certain_and_wrong"] and summary["certain"] > summary["rows"] / 2:
        spread = -1  # Certain forecasts have no slope to show it.
    if not spread:
        return ["shifted"]
    if summary and _is_within(summary["slope"], -math.inf, 0.5) and summary["slope"]["low"] <= 0:
        return ["uninformative"]
    is_shifted = bool(level)
    if level and summary and (intercept := summary["intercept"])["standard_error"]:
        # A wrong slope alone moves the mean, so the intercept must show the shift too.
        is_shifted = bool(level * intercept["value"] > intercept["high"] - intercept["value"])
    return ["overconfident" if spread < 0 else "underconfident", *["shifted"] * is_shifted]


def _is_precise(summary: Json) -> bool:
    """Whether the intervals exclude what would matter. Equal forecasts need no slope."""
    return _is_within(summary["in_the_large"], -math.log(MATTERS), math.log(MATTERS)) and (
        summary["status"] == "NO_SIGNAL" or _is_within(summary["slope"], 1 / MATTERS, MATTERS)
    )


def _is_within(estimate: Json, low: float, high: float) -> bool:
    ends = estimate["low"], estimate["high"]
    return None not in ends and low < ends[0] and ends[1] < high
