"""`jaxcal report`: hands saved predictions to `jaxcal.report.assess`, and words it with flags."""

import dataclasses
import json
import math
import shlex
import sys
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxcal._extras import needs
from jaxcal._files import replacing
from jaxcal.cli import console, pictures
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.flags import Flags, option
from jaxcal.cli.predictions import Model
from jaxcal.cli.sources import MB
from jaxcal.report import Report, assess

_PROGRESS_SECONDS = 5.0
_LONG = 1_000_000  # Predictions.


class _OnDisk:
    """Rows that are read only when they are sliced."""

    def __init__(self, data: Dataset, model: Model, field: str) -> None:
        self._data, self._model, self._field = data, model, field
        self.shape = (data.rows,) if model.is_binary else (data.rows, data.classes)
        self.nbytes = model.array.megabytes * MB

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._data.rows)
        return np.asarray(getattr(self._data.read(self._model, start, stop), self._field))


def run(
    *, flags: Flags, intercept: bool, as_json: bool, plot: str | None, html: str | None
) -> None:
    """Prints the report, and saves its picture and its page. The arguments are the flags."""
    if plot is not None:
        pictures.prepare(plot, "plot")
    if html is not None:
        _prepare_page(html)
    with flags.sources() as sources:
        data = Dataset(flags, sources)
        report = _in_terms_of_flags(_assess(data, intercept), data)
    figures = report.to_dict()
    console.show(json.dumps(figures, indent=2, allow_nan=False) if as_json else str(report))
    if plot is not None:
        pictures.save(report.to_figure(), plot)
    if html is not None:
        page = report.to_html()
        with replacing(html, overwrite=True) as draft:
            draft.write_text(page, encoding="utf-8")


def _prepare_page(path: str) -> None:
    with needs("html"):
        import jinja2  # noqa: F401
        import matplotlib  # noqa: F401
    pictures.require_place(path, ("html", "htm"), "a page needs the suffix .html")


def _assess(data: Dataset, intercept: bool) -> Report:
    flags, first = data.flags, data.models[0]
    models = {model.name: _OnDisk(data, model, "values") for model in data.models}
    for model in data.models:
        model.warn_if_probabilities(models[model.name][:100])
    predictions: dict[str, Any] = {flags.keyword: models}
    with data.blaming(first):
        return assess(
            _OnDisk(data, first, "labels") if data.labels is None else data.labels,
            **predictions,
            sample_weight=None if data.weights.dtype == bool else data.weighted(data.weights),
            groups=data.groups,
            by={
                name: types.SimpleNamespace(categories=found.values, codes=found.codes)
                for name, found in data.subgroups.items()
            },
            class_names=data.class_names,
            graded=flags.predicted is not None,
            intercept=intercept or "auto",
            max_memory=flags.max_memory,
            progress=_logging(data),
        )


def _logging(data: Dataset) -> Callable[[str], None] | None:
    """For long work that is not on a terminal, a line every few seconds."""
    if data.rows * data.classes * len(data.models) < _LONG or (sys.stderr and sys.stderr.isatty()):
        return None
    last = time.monotonic()

    def tell(step: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_SECONDS:
            console.say(step)
            last = time.monotonic()

    return tell


def _in_terms_of_flags(report: Report, data: Dataset) -> Report:
    figures, models = report.to_dict(), {model.name: model for model in data.models}
    for entry in figures["files"]:
        if entry["file"] in report.errors:
            try:
                with data.blaming(models[entry["file"]]):
                    raise report.errors[entry["file"]]
            except ValueError as error:
                console.say(f"warning: {error}")
                entry["error"] = getattr(error, "cause", str(error))
    close = figures["conclusion"]
    if close["method"]:
        close["command"] = _fit_command(data, models[figures["files"][close["index"]]["file"]])
    if close["findings"] == ["reversed"]:
        for key in ("advice", "text"):
            close[key] += " Name that class with --positive."
    figures |= {"labels": data.flags.labels, "dropped_rows": data.dropped}
    return report.updated(**figures | {"inputs": _inputs(data.flags, figures["intercept"])})


def _inputs(flags: Flags, intercept: bool) -> dict[str, str]:
    words = flags.words(flags.models[0])
    words += [word for name in flags.models[1:] for word in option(flags.flag, name)]
    words += [word for name in flags.by for word in option("--by", name)]
    inputs = {
        "File": flags.file,
        "Labels": flags.labels,
        "Logits" if flags.is_logits else "Probabilities": ", ".join(flags.models),
        "Command": shlex.join(["jaxcal", "report", *words, *["--intercept"] * intercept]),
    }
    return {name: value for name, value in inputs.items() if value}


def _fit_command(data: Dataset, model: Model) -> str:
    needed = max(data.flags.max_memory, math.ceil(data.most_megabytes(model)) + 1)
    words = dataclasses.replace(data.flags, max_memory=needed).words(model.name)
    words += ["--method", "auto", *option("--head", model.name), "--config", "config.json"]
    return shlex.join(["jaxcal", "fit", *words])
