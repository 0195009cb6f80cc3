"""The verdict in plain words, from a report's JSON."""

from collections.abc import Sequence

from jaxcal._text import percent
from jaxcal.report._findings import MATTERS, SOUND, is_off, shifted_classes
from jaxcal.report._json import Json

_NAMED = 4
_SMALL = 0.005  # A share of the log loss.
_FEW_GROUPS = 20
_METHODS = {
    "temperature": "temperature scaling",
    "temperature_intercept": "a temperature and an intercept",
    "platt": "Platt scaling",
    "beta": "beta calibration",
    "spline": "a spline",
    "isotonic": "isotonic regression",
    "centered_isotonic": "centered isotonic regression",
}


def conclude(report: Json, index: int) -> Json:
    """The "conclusion" of a report, about the model at `index`."""
    entry = report["files"][index]
    findings, after = entry["findings"], entry["after"]
    classes, subgroups = faulty(entry["classes"]), faulty(entry["subgroups"])
    can_mend = findings not in (*SOUND, ["reversed"], ["uninformative"])
    method = after["method"] if can_mend and after and after["method"] != "none" else None
    close = {
        "index": index,
        "findings": findings,
        "classes": [part["name"] for part in classes],
        "subgroups": [label(part, entry["subgroups"]) for part in subgroups],
        "headline": _headline(entry, classes, subgroups),
        "comparison": _comparison(report) if report["best"] else "",
        "evidence": " ".join(
            [*_overall(report, entry), *_classes(entry), *_subgroups(entry, report["top_label"])]
        ),
        "advice": " ".join(_advice(entry, method)),
        "method": method,
        "command": None,
        "notes": _notes(report, entry),
    }
    return close | {"text": text_of(close)}


def text_of(close: Json) -> str:
    """All the sentences of a conclusion."""
    return " ".join(filter(None, map(close.get, ("comparison", "headline", "evidence", "advice"))))


def faulty(parts: list[Json] | None) -> list[Json]:
    """The classes or subgroups with a finding, the farthest from their forecast first."""
    found = [part for part in parts or [] if part["findings"] not in SOUND]
    return sorted(found, key=lambda part: -abs(part["observed"] - part["predicted"]))


def label(part: Json, parts: list[Json]) -> str:
    """A subgroup's name, with what divides the rows if several things do."""
    is_plain = parts[0].get("by") == parts[-1].get("by")
    return part["name"] if is_plain else f"{part['by']} = {part['name']}"


def method_name(method: str) -> str:
    """A method of calibration, as a sentence would have it."""
    return _METHODS.get(method, method.replace("_", " "))


def _headline(entry: Json, classes: list[Json], subgroups: list[Json]) -> str:
    name, findings = entry["file"], entry["findings"]
    if findings == ["unknown"]:
        subject = "the model" if name == "The model" else name
        return f"There are too few rows to say whether {subject} is calibrated."
    if findings == ["consistent"]:
        return f"{name} is consistent with calibration."
    if findings == ["reversed"]:
        return f"{name} is reversed: its higher predictions go with fewer events."
    if findings == ["uninformative"]:
        return f"{name} predicts no better than chance."
    clauses = [f"is {finding}" for finding in findings if finding != "shifted"]
    if shifted := [part["name"] for part in shifted_classes(entry)]:
        which = _some("class", shifted) if len(shifted) < 4 else f"{len(shifted):,} classes"
        clauses.append(f"misjudges how common {which} {'is' if len(shifted) == 1 else 'are'}")
    elif "shifted" in findings:
        side = "over" if entry["predicted"] > entry["observed"] else "under"
        clauses.append(f"{side}estimates the chance of the event")
    elif findings == ["miscalibrated"] and subgroups:
        names = [label(part, entry["subgroups"]) for part in subgroups]
        clauses = [f"is miscalibrated in {_some('subgroup', names)}"]
    elif findings == ["miscalibrated"] and classes:
        clauses = [f"is miscalibrated for {_some('class', [part['name'] for part in classes])}"]
    return f"{name} {' and '.join(clauses)}."


def _overall(report: Json, entry: Json) -> list[str]:
    findings, summary = entry["findings"], entry["summary"]
    predicted, observed = percent(entry["predicted"]), percent(entry["observed"])
    if report["top_label"]:
        found = [f"Its mean confidence is {predicted}, and it is right in {observed} of rows."]
    else:
        found = [f"It predicts {predicted} on average, and the event occurs in {observed} of rows."]
    if findings in (["reversed"], ["uninformative"]) and summary and not report["top_label"]:
        return [f"Its AUC is {_quoted(summary['auc_interval'])}, where chance gives 0.5."]
    if entry["accuracy"] == 1:
        found.append(f"It makes no mistake in {report['rows']:,} rows.")
    if summary and summary["slope"]["value"] is not None:
        meaning, (low, high) = ", where 1 is ideal", (summary["slope"][x] for x in ("low", "high"))
        if findings not in SOUND and None not in (low, high) and not low <= 1 <= high:
            meaning = f", not 1: its predictions are too {'extreme' if high < 1 else 'cautious'}"
        found.append(f"Its calibration slope is {_quoted(summary['slope'])}{meaning}.")
    if findings == ["miscalibrated"] and (entry["shape_p_value"] or 1) < 0.01:
        found.append(
            "Its calibration curve leaves the diagonal in places (Kuiper's test, "
            f"p = {entry['shape_p_value']:.2g})."
        )
    if findings in SOUND:
        can = "rule out" if findings == ["consistent"] else "do not rule out"
        found.append(
            f"No test finds fault, {'and' if findings == ['consistent'] else 'but'} the intervals "
            f"{can} odds or a slope that are off by a factor of {MATTERS}."
        )
    return found


def _classes(entry: Json) -> list[str]:
    named = shifted_classes(entry)
    named = named or faulty(entry["classes"]) * (entry["findings"] == ["miscalibrated"])
    found = [f"For class {part['name']} {_fault(part)}." for part in named[:3]]
    return found + _unjudged(entry, "class", entry["classes"])


def _subgroups(entry: Json, top_label: bool) -> list[str]:
    parts, found = entry["subgroups"], []
    if (subgroups := faulty(parts)) and entry["findings"] not in (["reversed"], ["uninformative"]):
        if len(subgroups) == len(parts) > 2:
            found.append("It is miscalibrated in every subgroup.")
        elif len(subgroups) > 2:
            names = [label(part, parts) for part in subgroups]
            found.append(f"It is miscalibrated in {_some('subgroup', names)}.")
        found += [f"In subgroup {label(x, parts)} {_fault(x, top_label)}." for x in subgroups[:2]]
    return found + _unjudged(entry, "subgroup", parts)


def _fault(part: Json, top_label: bool = False) -> str:
    slope = part["summary"] and part["summary"]["slope"]
    is_level = part["findings"] == ["shifted"] or (is_off(part) and "shifted" in part["findings"])
    predicted, observed = percent(part["predicted"]), percent(part["observed"])
    if top_label and part["findings"] != ["miscalibrated"]:
        return f"its mean confidence is {predicted}, and it is right in {observed}"
    if is_level or not slope or slope["value"] is None:
        return f"it predicts {predicted}, and {observed} occurs"
    return f"it is {part['findings'][0]}, with a slope of {_quoted(slope)}"


def _unjudged(entry: Json, noun: str, parts: list[Json] | None) -> list[str]:
    names = [label(x, parts or []) for x in parts or [] if x["findings"] == ["unknown"]]
    if names and entry["findings"] == ["consistent"]:
        return [f"There are too few rows to say so of {_some(noun, names)}."]
    return []


def _advice(entry: Json, method: str | None) -> list[str]:
    findings, after = entry["findings"], entry["after"]
    if findings in SOUND:
        return ["It needs no calibration." if findings == ["consistent"] else "Collect more rows."]
    if findings == ["reversed"]:
        return ["Check that the predictions are the chance of the class taken as positive."]
    if findings == ["uninformative"]:
        return ["Calibration cannot mend that. Check that labels and predictions are in one order."]
    if after is None:
        return ["There are too few rows, or too few of each outcome, to choose a calibrator."]
    found = []
    if method:
        before = after["total_loss"] + after["removed"]
        found.append(
            f"Calibrate it with {method_name(method)}, the automatic choice. On held-out rows that "
            f"removes {after['removed']:.2g} of the log loss, from {before:#.3g} to "
            f"{after['total_loss']:#.3g}."
        )
        if after["removed"] < _SMALL * before:
            found.append("The gain is small.")
        if after["faulty_classes"]:
            names = [entry["classes"][i]["name"] for i in after["faulty_classes"]]
            found.append(f"Some miscalibration remains, as for {_some('class', names)}.")
        elif after["findings"] not in SOUND:
            found.append("Some miscalibration remains.")
        elif not after["faulty_subgroups"]:
            found.append("No test then finds fault.")
    elif not after["faulty_subgroups"]:
        found.append("No calibrator does clearly better on held-out rows, so leave it as it is.")
    if after["faulty_subgroups"]:
        parts = entry["subgroups"]
        names = [label(parts[i], parts) for i in after["faulty_subgroups"]]
        found.append(
            f"One calibrator for all rows leaves {_some('subgroup', names)} miscalibrated: fit one "
            "for each subgroup."
        )
    return found


def _comparison(report: Json) -> str:
    best, names = report["best"], [entry["file"] for entry in report["files"]]
    given, tied = names[best["as_given"]], [names[i] for i in best["tied"]]
    if tied:
        return f"{given} is best as given. Once calibrated, {_listed([best['file'], *tied])} tie."
    if given == best["file"]:
        return f"{given} is best, both as given and once calibrated."
    return f"{given} is best as given, but {best['file']} is best once calibrated."


def _notes(report: Json, entry: Json) -> list[str]:
    notes, summary, after = [], entry["summary"], entry["after"]
    if entry["observed"] in (0, 1) and not report["top_label"]:
        notes.append("Every row has the same outcome, so there is no slope and no AUC.")
    if summary and summary.get("certain_and_wrong"):
        notes.append(
            f"It predicts exactly 0 or 1 in {summary['certain']:,.0f} of the rows, and is wrong in "
            f"{summary['certain_and_wrong']:,.0f} of those. Each such mistake counts as a log loss "
            "of 36, in place of infinity. The slope leaves out certain predictions."
        )
    if report["groups"] is not None and report["groups"] < _FEW_GROUPS:
        notes.append(f"There are only {report['groups']} groups, so the intervals are rough.")
    if summary and summary["rows"] < report["rows"]:
        notes.append(f"The tests and the summary are of {summary['rows']:,} random rows.")
    if after and after["rows"] < report["rows"]:
        what = "The calibrator" + " and the table of classes" * (report["classes"] > 2)
        notes.append(f"{what} come{'s' * (what[-1] == 'r')} from {after['rows']:,} random rows.")
    if entry["status"] == "MAX_ITER":
        notes.append("The search for the best temperature ran out of iterations.")
    if report["best"] and report["best"]["status"] != "OK":
        notes.append(f"The corrected loss is unreliable: a fit was {report['best']['status']}.")
    return notes


def _quoted(estimate: Json) -> str:
    value, low, high = (estimate[key] for key in ("value", "low", "high"))
    return f"{value:.2f}" + ("" if None in (low, high) else f" ({low:.2f} to {high:.2f})")


def _some(noun: str, names: Sequence[str]) -> str:
    plural = "" if len(names) == 1 else "es" if noun.endswith("s") else "s"
    return f"{noun}{plural} {_listed(names)}"


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED + 1:
        names = [*names[:_NAMED], f"{len(names) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
