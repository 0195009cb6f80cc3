"""From labels and predictions to a report."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.report import _comparison, _decomposition, _findings, _model, _progress, _verdict
from jaxcal.report._json import Json
from jaxcal.report._means import Blocks
from jaxcal.report._model import Measured, Plan
from jaxcal.report._report import Evidence, Report
from jaxcal.report._study import Study

_MOST_VALUES_MENDED = 2_000_000  # Past this in all, only the best models get a calibrator.


def assess(
    y_true: Any,
    y_pred: Any = None,
    *,
    logits: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    by: Any = None,
    class_names: Sequence[object] | None = None,
    graded: bool = False,
    intercept: bool | Literal["auto"] = "auto",
    seed: int = 0,
    max_memory: float = 500,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Says whether a model's probabilities can be trusted, what is wrong, and what mends it.

    It tests all rows, each class and each subgroup, and finds fault with about one calibrated
    model in twenty. The fit that it advises is the one that `jaxcal.select_calibrator` chooses,
    and its figures after that fit are cross-fitted. It runs outside `jit` only.

    Args:
        y_true: Labels: class indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`, or in `Binary` or `Multiclass`.
            Or a dict of those by the name of each model, to compare them.
        logits: Logits instead, in the same forms.
        sample_weight: A boolean mask, `Counts` or `SamplingWeights`.
        groups: An identifier for each row, shared by rows that are not independent.
        by: Each row's subgroup; or a dict or a data frame of several such columns.
        class_names: In the order of the classes' indices.
        graded: Whether the labels say if an answer was right, and the predictions are the
            confidence in it.
        intercept: Whether the refinement loss is after an intercept as well as a temperature. By
            default it is where the data show a shift.
        seed: For the folds, and for any sample of the rows.
        max_memory: In megabytes. A larger array, such as a `numpy.memmap`, is read in slices.
        progress: Called with a few words on each step. By default they are shown on a terminal.

    Returns:
        A `Report`. Of several models, one with invalid values gets a row that says so.

    Raises:
        InputError: If the labels, the weights or every model is invalid.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> z = rng.normal(0, 1.5, 1000)
        >>> y = z + rng.logistic(size=1000) > 0
        >>> print(assess(y, logits=2 * z).verdict)
        The model is overconfident.
    """
    shape: Json = {"sample_weight": sample_weight, "groups": groups, "by": by, "graded": graded}
    study = Study(
        y_true, y_pred, logits, **shape, class_names=class_names, seed=seed, max_memory=max_memory
    )
    models = len(study.models)
    _require_rows(study)
    mends_all = models == 1 or models * study.rows * study.classes <= _MOST_VALUES_MENDED
    with _progress.quietly(), _progress.telling(progress) as tell:
        plan = Plan(study, Blocks(study), intercept, mends_all, tell)
        measured, errors = _measure_each(plan)
        best = _comparison.compare(plan, measured) if models > 1 else None
        name = next(iter(measured)) if best is None else best["file"]
        if (subject := measured[name]).entry["findings"] not in _findings.SOUND:
            _model.mend(plan, name, subject)

    figures: Json = {
        "version": jaxcal.__version__,
        "seed": seed,
        "inputs": _inputs(study),
        "labels": None,
        "rows": study.rows,
        "dropped_rows": 0,
        "groups": None if study.groups is None else int(study.groups.max()) + 1,
        "classes": study.classes,
        "class_names": study.class_names,
        "top_label": study.top_label,
        "intercept": intercept is True,
        "files": [_entry(study, x, measured.get(x), errors.get(x)) for x in study.models],
        "best": best,
    }
    figures["conclusion"] = _verdict.conclude(figures, list(study.models).index(name))
    assert subject.sample is not None
    remedy = subject.remedy if figures["conclusion"]["method"] else None
    evidence = Evidence(subject.sample.forecasts, None)
    if remedy is not None:
        evidence = Evidence(remedy.given, remedy.forecasts)
    return Report(figures, evidence, remedy and remedy.calibrator, errors)


def _require_rows(study: Study) -> None:
    grouped = study.groups is not None
    units = study.rows if study.groups is None else int(study.groups.max()) + 1
    if len(study.models) > 1 and units < _decomposition.FOLDS:
        raise InputError(
            f"Comparing models needs {_decomposition.FOLDS} {'groups' if grouped else 'rows'} or "
            f"more, got {units}.",
            argument="groups" if grouped else "y_true",
            fault=Fault.GROUPS if grouped else Fault.FOLDS,
        )


def _measure_each(plan: Plan) -> tuple[dict[str, Measured], dict[str, InputError]]:
    measured, errors = {}, {}
    for name in plan.study.models:
        try:
            measured[name] = _model.measure(plan, name)
        except InputError as error:
            if error.argument not in ("y_pred", "logits"):
                raise
            errors[name] = error.within("")  # A copy, without its frames' arrays.
    if not measured:
        name, first = next(iter(errors.items()))
        raise first.within(f"Every model is invalid. {name}: " if len(errors) > 1 else "")
    return measured, errors


def _entry(study: Study, name: str, found: Measured | None, error: InputError | None) -> Json:
    entry = {"file": name, "streamed": study.is_streamed, "status": "INVALID_INPUT"}
    entry["error"] = error and str(error)
    return entry | (dict.fromkeys(_model.KEYS) if found is None else found.entry)


def _inputs(study: Study) -> dict[str, str]:
    inputs = {"Logits" if study.is_logits else "Probabilities": ", ".join(study.models)}
    if study.weights.dtype != bool:
        inputs["Weights"] = "counts" if study.are_counts else "sampling weights"
    return inputs
