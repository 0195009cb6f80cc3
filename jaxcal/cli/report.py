"""`jaxcal report`: how well saved predictions are calibrated, and which model is best."""

import json
import math
from typing import Any

import numpy as np

import jaxcal
from jaxcal.cli import (
    compiling,
    conclusion,
    console,
    fitters,
    layout,
    means,
    measures,
    messages,
    pictures,
)
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.fitters import FOLDS, Decomposition
from jaxcal.cli.flags import Flags
from jaxcal.cli.labels import as_text
from jaxcal.cli.measures import Measures, Plan
from jaxcal.cli.messages import PredictionError

_DETAILS = (
    "intervals",
    "differences",
    "summary",
    "subgroups",
    "is_shifted",
    "optimal_bias",
    "refinement_loss_with_intercept",
)

_Outcome = Measures | PredictionError


def run(*, flags: Flags, intercept: bool, as_json: bool, plot: str | None) -> None:
    """Prints the report. The arguments are the command's flags."""
    with flags.sources(whole=intercept) as sources:
        if plot is not None:
            pictures.prepare(plot, "plot")
        data = Dataset(flags, sources, "leave out --intercept" if intercept else None)
        compiling.expect(data.rows * data.classes)
        outcomes = _measure_each(_plan(data, intercept))
        usable = {i: found for i, found in enumerate(outcomes) if isinstance(found, Measures)}
        best = _least({i: found.parts for i, found in usable.items()})
        shifted = _with_intercepts(data, usable)
        subject = _least(shifted) if shifted else best

        entries = [_entry(data, i, outcome, shifted.get(i)) for i, outcome in enumerate(outcomes)]
        _add_intervals(entries, usable, best, data)
        report: dict[str, Any] = {
            "labels": flags.labels,
            "rows": data.rows,
            "classes": data.classes,
            "class_names": data.class_names,
            "top_label": data.classes > 2 or flags.predicted is not None,
            "dropped_rows": data.dropped,
            "intercept": intercept,
            "files": entries,
            "best": _selection(data, usable, best, subject) if len(outcomes) > 1 else None,
        }
        report["conclusion"] = conclusion.conclude(data, report, subject)
        text = json.dumps(report, indent=2, allow_nan=False) if as_json else layout.text(report)
        console.show(text)
        if plot is not None:
            parts = shifted.get(subject, usable[subject].parts)
            pictures.save_report(plot, data, report, subject, parts)


def _plan(data: Dataset, intercept: bool) -> Plan:
    folds = None
    if len(data.models) > 1:
        units = data.rows if data.groups is None else int(data.groups.max()) + 1
        if units < FOLDS:
            name, kind = (data.flags.groups, "groups") if data.flags.groups else (None, "rows")
            raise ValueError(
                f"{name or data.flags.labels}: comparing models needs {FOLDS} {kind} or more, got "
                f"{units}."
            )
        if any(map(data.is_streamed, data.models)):
            folds = fitters.folds_of(data)
    return Plan(data, intercept, means.blocks_of(data), folds)


def _measure_each(plan: Plan) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    models = plan.data.models
    for number, model in enumerate(models, 1):
        if (is_streamed := plan.data.is_streamed(model)) or len(models) > 1:
            verb = "streaming" if is_streamed else "reading"
            console.say(f"{verb} {model.name} ({number} of {len(models)})")
        try:
            outcomes.append(measures.measure(plan, model))
        except PredictionError as error:
            if len(models) == 1:
                raise
            console.say(f"warning: {error}")
            outcomes.append(PredictionError(error.origin, error.cause))  # Without frames' arrays.
    if not any(isinstance(outcome, Measures) for outcome in outcomes):
        raise ValueError(f"every model is invalid. The first is {outcomes[0]}")
    return outcomes


def _least(decompositions: dict[int, Decomposition]) -> int:
    return min(decompositions, key=lambda i: float(decompositions[i]["refinement_loss"]))


def _with_intercepts(data: Dataset, usable: dict[int, Measures]) -> dict[int, Decomposition]:
    """Every model's decomposition with an intercept, if any model needs one and all can have it."""
    models = {i: data.models[i] for i in usable}
    if any(map(data.is_streamed, models.values())):
        return {}
    if not any(found.is_shifted for found in usable.values()):
        return {}
    return {i: measures.with_intercept(data, model) for i, model in models.items()}


def _entry(
    data: Dataset, index: int, found: _Outcome, shifted: Decomposition | None
) -> dict[str, Any]:
    model = data.models[index]
    entry = {"file": model.name, "streamed": data.is_streamed(model), "status": "INVALID_INPUT"}
    entry |= dict.fromkeys(["error", *layout.METRICS, *_DETAILS])
    if isinstance(found, PredictionError):
        return entry | {"error": found.cause}
    values = found.blocks.overall() | found.parts | {"calibration_error": found.calibration_error}
    entry |= {key: _plain(values[key]) for key in layout.METRICS}
    summary = _summary(found.summary)
    return entry | {
        "status": jaxcal.Status(int(found.parts["status"])).name,
        "summary": summary and {"rows": found.summary_rows} | summary,
        "subgroups": _subgroups(data, found),
        "is_shifted": found.is_shifted,
        "optimal_bias": _plain(found.parts.get("optimal_bias")),
        "refinement_loss_with_intercept": shifted and _plain(shifted["refinement_loss"]),
    }


def _summary(summary: measures.Summary | None) -> Any:
    return summary and _plain(summary) | {"status": jaxcal.Status(int(summary["status"])).name}


def _subgroups(data: Dataset, found: Measures) -> list[dict[str, Any]] | None:
    if data.subgroups is None or found.subgroups is None:
        return None
    counts, entries = np.bincount(data.subgroups.codes), []
    for i, (name, scores) in enumerate(
        zip(data.subgroups.values, found.subgroups.means(), strict=True)
    ):
        values = dict(zip(means.SCORES, _plain(scores), strict=True))
        del values["refinement_loss"]  # It is at the temperature of all rows.
        entry = {"name": as_text(name), "rows": int(counts[i]), **values}
        entries.append(entry | {"summary": _summary(found.subgroup_summaries[i])})
    return entries


def _add_intervals(
    entries: list[dict[str, Any]], usable: dict[int, Measures], best: int, data: Dataset
) -> None:
    blocks = [found.blocks for found in usable.values()]
    subject = data.flags.groups or data.flags.labels
    try:
        with messages.warnings_about(subject):
            estimates = means.intervals(data, blocks, list(usable).index(best))
    except jaxcal.InputError:
        console.say(f"warning: {subject}: there are too few rows or groups for intervals.")
        return
    for index, (own, differences) in zip(usable, estimates, strict=True):
        # Where every row scores alike, as with no mistakes, resampling cannot say how sure that is.
        entries[index]["intervals"] = {
            key: _plain(x) if x.high - x.low > 1e-5 * abs(x.value) else None
            for key, x in own.items()
        }
        if index != best:
            entries[index]["differences"] = _plain(differences)


def _selection(
    data: Dataset, usable: dict[int, Measures], best: int, with_intercept: int
) -> dict[str, Any]:
    scores = {i: found.score for i, found in usable.items() if found.score is not None}
    for index, score in scores.items():
        # A separable rival wins some draws, and brings the huge loss of its held-out mistake.
        status = jaxcal.Status(int(score.fold_status))
        matters = index == best or status == jaxcal.Status.SEPARABLE
        if matters and status > usable[index].parts["status"]:
            console.say(
                f"warning: {data.models[index].name}: {status.name} without one of the folds, so "
                "the corrected loss is unreliable. Use more rows."
            )
    console.say(f"correcting for the choice among {len(usable)} models")
    with messages.collecting():  # Its warnings are said above, by name.
        choice = jaxcal.select_from_scores(fitters.key(), list(scores.values()))
    return {
        "index": best,
        "file": data.models[best].name,
        "corrected_loss": _plain(choice.corrected_loss),
        "interval": _plain(choice.interval),
        "index_with_intercept": None if with_intercept == best else with_intercept,
    }


def _plain(value: Any) -> Any:
    """Numbers, estimates and arrays as standard JSON, where what is not finite is null."""
    if isinstance(value, jaxcal.Estimate):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if np.ndim(value):
        return [_plain(entry) for entry in np.asarray(value)]
    return float(value) if value is not None and math.isfinite(value) else None
