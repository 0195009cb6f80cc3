"""A report's pictures. Their numbers are computed only when they are drawn."""

import functools
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxcal
from jaxcal import plot
from jaxcal.report import _progress, _scores, _tables, _verdict
from jaxcal.report._findings import SOUND
from jaxcal.report._json import Json
from jaxcal.report._report import Evidence

_WIDTH, _HEIGHT = 4.7, 4.6  # Inches, so that the text can be read at the width of a phone.
_MOST_PARTS, _LINE = 16, 18
_THRESHOLDS, _DRAWS = 50, 200


class Picture(NamedTuple):
    """A title, a sentence on how to read it, a function that draws it, and its height."""

    title: str
    caption: str
    draw: Callable[[Axes], object]
    height: float = _HEIGHT

    def on(self, ax: Axes) -> None:
        ax.grid(alpha=0.25)
        ax.set_axisbelow(True)
        with _progress.quietly():
            self.draw(ax)

    def alone(self) -> Figure:
        figure = Figure(figsize=(_WIDTH, self.height), layout="constrained")
        self.on(figure.subplots())
        return figure


def pictures_of(report: Json, evidence: Evidence) -> list[Picture]:
    """Those that this report has, in the order to read them."""
    entry, top_label = report["files"][report["conclusion"]["index"]], report["top_label"]
    named = {"As given": evidence.before}
    if evidence.after is not None:
        named["Calibrated, cross-fitted"] = evidence.after
    chances = {name: _scores.probabilities(rows) for name, rows in named.items()}
    # A calibrator can change the top label, and so which rows are right.
    outcomes, given = {name: rows.labels for name, rows in named.items()}, evidence.before.grouped
    data = {key: given[key] for key in ("sample_weight", "groups")}

    pictures = [
        Picture(
            "Calibration curve" + " of the top label" * top_label,
            f"How often {'the answer is right' if top_label else 'the event occurs'} at each "
            "prediction, with a 95% band. A calibrated model follows the diagonal. Below is where "
            "the predictions fall.",
            lambda ax: plot.smooth_reliability_diagram(outcomes, chances, **data, ax=ax),
        ),
        _risk_coverage(outcomes, chances, data)
        if top_label
        else _decisions(evidence.before.labels, chances, data, report),
    ]
    if entry["classes"]:
        pictures += _parts(entry["classes"], "class")
    if entry["subgroups"]:
        pictures += _parts(entry["subgroups"], "subgroup")
    return pictures + (_models(report) if report["best"] else [])


def figure_of(report: Json, evidence: Evidence) -> Figure:
    """All the pictures, two abreast."""
    pictures = pictures_of(report, evidence)
    heights = [max(x.height for x in pictures[i : i + 2]) for i in range(0, len(pictures), 2)]
    figure = Figure(figsize=(2.3 * _WIDTH, sum(heights) + 0.4), dpi=110, layout="constrained")
    cells = figure.subfigures(len(heights), 2, squeeze=False, height_ratios=heights)
    for picture, cell in zip(pictures, cells.flat, strict=False):
        picture.on(cell.subplots())
        cell.suptitle(picture.title)
    return figure


def _decisions(y: np.ndarray, chances: dict[str, np.ndarray], data: Json, report: Json) -> Picture:
    def draw(ax: Axes) -> None:
        # Few would act only on risks that almost no row has.
        last = np.quantile([*chances.values()][-1], 0.995)
        last = np.clip(max(last, 3 * y.mean()), 1e-4, 0.9)
        benefit = functools.partial(
            jaxcal.net_benefit, thresholds=np.linspace(0, last, _THRESHOLDS)
        )
        key = jax.random.key(report["seed"])
        curves: Json = {}
        for name, p in chances.items():
            if (report["groups"] or len(p)) > 1:
                curves[name] = jaxcal.bootstrap(key, benefit, y, p, **data, draws=_DRAWS)
            else:
                curves[name] = benefit(y, p, sample_weight=data["sample_weight"])
        plot.decision_curve(curves, ax=ax)

    caption = (
        "The gain from acting on every row whose prediction reaches a threshold, in true positives "
        "a row, with a 95% band. The model helps where it is above both other lines."
    )
    return Picture("Decision curve", caption, draw)


def _risk_coverage(
    outcomes: dict[str, np.ndarray], chances: dict[str, np.ndarray], data: Json
) -> Picture:
    def draw(ax: Axes) -> None:
        options: Any = {"sample_weight": data["sample_weight"], "graded": True}
        curves = {x: jaxcal.risk_coverage(outcomes[x], chances[x], **options) for x in chances}
        plot.risk_coverage_curve(curves, ax=ax)

    caption = (
        "The error if the model answers only the rows of which it is surest. The lower the curve, "
        "the better its confidence tells right answers from wrong ones."
    )
    return Picture("Risk and coverage", caption, draw)


def _parts(parts: list[Json], noun: str) -> list[Picture]:
    shown = _tables.worst_first(parts, _MOST_PARTS)
    names = [_verdict.label(part, parts) for part in shown]
    ending = ""
    if len(shown) < len(parts):
        ending = f" These are {len(shown)} of {len(parts):,}, the faulty first."

    def picture(key: str, name: str, meaning: str) -> Picture:
        estimates = [part["summary"] and part["summary"][key] for part in shown]
        marked = [
            part["findings"] not in SOUND
            and bool(x and x["low"])
            and not x["low"] < 1 < (x["high"] or np.inf)
            for part, x in zip(shown, estimates, strict=True)
        ]
        caption = f"With 95% intervals. Below 1, {meaning}."
        caption += " Orange is at fault." * any(marked) + ending
        return _forest(f"{name} by {noun}", caption, name, estimates, names, marked, reference=1)

    return [
        picture("observed_to_expected", "Observed to expected", "the predictions are too high"),
        picture("slope", "Calibration slope", "the predictions are too extreme"),
    ]


def _models(report: Json) -> list[Picture]:
    valid = [entry for entry in report["files"] if not entry["error"]]
    shown = sorted(valid, key=lambda entry: entry["refinement_loss"])[:_MOST_PARTS]
    mended = [entry for entry in shown if entry["after"]]
    caption = "Lower is better. The 95% intervals are each model's own; the table of paired "
    caption += "differences tells models apart more sharply."
    return [
        _forest(
            title,
            caption,
            "Log loss",
            [
                (entry["after"] if entries is mended else entry)["intervals"]["total_loss"]
                for entry in entries
            ],
            [entry["file"] for entry in entries],
        )
        for title, entries in {"Models as given": shown, "Models once calibrated": mended}.items()
        if entries
    ]


def _forest(
    title: str,
    caption: str,
    xlabel: str,
    estimates: list[Json | None],
    names: list[str],
    marked: list[bool] | None = None,
    reference: float | None = None,
) -> Picture:
    fields = jaxcal.Estimate._fields
    table = np.array([[each and each[key] for key in fields] for each in estimates], float)
    names = ["\n".join(textwrap.wrap(name, _LINE, max_lines=3, placeholder="…")) for name in names]
    options: Any = {"reference": reference, "marked": marked, "xlabel": xlabel}

    def draw(ax: Axes) -> None:
        plot.subgroup_estimates(jaxcal.Estimate(*table.T), names, **options, ax=ax)
        ax.locator_params(axis="x", nbins=4)
        if reference is not None:  # So that a small departure looks small.
            left, right = ax.get_xlim()
            ax.set_xlim(min(left, 0.75 * reference), max(right, 1.25 * reference))

    lines = max(name.count("\n") + 1 for name in names)
    return Picture(title, caption, draw, 0.9 + len(names) * (0.12 + 0.16 * lines))
