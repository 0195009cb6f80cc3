"""The figures of one model, in two passes over its rows."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import jaxcal
from jaxcal import Status
from jaxcal.report import _decomposition, _findings, _remedy, _scores
from jaxcal.report._json import Json, plain
from jaxcal.report._means import Blocks, Sums
from jaxcal.report._progress import Tell
from jaxcal.report._remedy import Remedy
from jaxcal.report._rows import Rows, counted
from jaxcal.report._study import Sample, Study

SCORES = ("total_loss", "refinement_loss", "brier_score", "accuracy")
KEYS = (
    *SCORES,
    *("calibration_loss", "calibration_fraction", "optimal_temperature", "optimal_bias"),
    *("calibration_error", "intervals", "differences", "events", "predicted", "observed"),
    *("summary", "findings", "shape_p_value", "classes", "subgroups", "after", "is_shifted"),
    "refinement_loss_with_intercept",
)


@dataclasses.dataclass
class Measured:
    """What one model gave.

    Attributes:
        entry: Its figures, with `KEYS`.
        sums: Its `SCORES` in each block.
        score: What the library chooses among models by, if there are several.
        sample: Its rows, unless all the models' would take too much memory.
        remedy: The automatic choice of a calibrator, if one was made.
    """

    entry: Json
    sums: Sums
    score: jaxcal.CheckpointScore | None
    sample: Sample | None
    remedy: Remedy | None


class Plan(NamedTuple):
    """What all the models of a report share.

    Attributes:
        study: The rows.
        blocks: For the intervals.
        intercept: As `jaxcal.loss_decomposition` takes it.
        mends_all: Whether a calibrator is chosen for each model as it is read.
        tell: Takes the name of each step.
    """

    study: Study
    blocks: Blocks
    intercept: _decomposition.Intercept
    mends_all: bool
    tell: Tell


def measure(plan: Plan, name: str) -> Measured:
    """Measures a model. A first call is mostly compiling, so its fits run side by side."""
    study, values, sums = plan.study, plan.study.open(name), plan.blocks.sums()
    subgroups = [Sums.of(partition.codes, study.weights) for partition in study.partitions]
    with ThreadPoolExecutor() as pool:
        fitter = (
            _decomposition.Streamed(study, plan.intercept)
            if study.is_streamed
            else _decomposition.Whole(study, values, plan.intercept, pool)
        )
        samples = []
        for batch in study.batches(values):
            plan.tell(f"reading {name}: {batch.index[0] / len(study.weights):.0%}")
            losses, rows = _scores.checked_losses(batch), counted(batch)
            for each in (sums, *subgroups):
                each.add(rows, total_loss=losses)
            samples.append(study.sampled(rows))
            fitter.add(rows)
        sample = _joined(samples)
        del samples

        plan.tell(f"testing {name}")
        decomposition = pool.submit(fitter.decompose, sample.rows)
        signs, is_compared = _findings.signs_of(study, sample), len(study.models) > 1
        mends = plan.mends_all and (signs.find_fault or is_compared)
        choice = pool.submit(_remedy.choose, study, sample.rows) if mends else None
        shape = None
        if not signs.overall.any() and not signs.classes.any():
            shape = pool.submit(_findings.shape_p_value, sample.forecasts)
        entry = _findings.of_model(study, sample, signs, _step(plan, f"summarising {name}"))
        plan.tell(f"fitting {name}")
        parts, gaps = decomposition.result(), np.zeros(_scores.BINS)
        for rows in map(counted, study.batches(values)):
            plan.tell(f"scoring {name}: {rows.index[0] / len(study.weights):.0%}")
            fitter.revisit(rows)
            scores = _scores.scores_of(rows, study.graded)
            for each in (sums, *subgroups):
                each.add(rows, **scores)
            gaps += _scores.binned_gaps(rows.forecasts())
            sums.add(rows, refinement_loss=_refined(rows, parts))
        plan.tell(f"choosing a calibrator for {name}" if mends else f"testing {name}")

    entry["shape_p_value"] = None if shape is None else plain(shape.result())
    entry["findings"] = _findings.overall(entry, signs, Status(int(parts["status"])))
    entry |= _losses(parts, sums) | {"calibration_error": np.abs(gaps).sum() / sums.weights.sum()}
    entry["intervals"] = {key: plan.blocks.estimate(sums, key) for key in SCORES}
    _add_scores(entry["subgroups"] or [], study, subgroups)

    found = Measured(dict.fromkeys(KEYS) | entry, sums, fitter.score(), sample, None)
    if choice is not None:
        _add_remedy(plan, found, choice.result())
    if not plan.mends_all:
        found.sample = None
    return found


def mend(plan: Plan, name: str, found: Measured) -> None:
    """Chooses a calibrator for a model, if that was not done as it was measured."""
    if found.sample is None:
        batches = map(counted, plan.study.batches(plan.study.open(name)))
        found.sample = _joined(list(map(plan.study.sampled, batches)))
    if found.remedy is None:
        plan.tell(f"choosing a calibrator for {name}")
        _add_remedy(plan, found, _remedy.choose(plan.study, found.sample.rows))


def _add_remedy(plan: Plan, found: Measured, choice: _remedy.Choice | None) -> None:
    if choice is not None:
        tests_shape = found.entry["findings"] == ["miscalibrated"]
        found.remedy = _remedy.judged(plan.study, plan.blocks, choice, tests_shape)
        found.entry["after"] = found.remedy.entry


def _step(plan: Plan, step: str) -> Callable[[float], None]:
    return lambda done: plan.tell(f"{step}: {done:.0%}")


def _joined(samples: list[Sample]) -> Sample:
    return Sample(*(Rows.joined(list(parts)) for parts in zip(*samples, strict=True)))


def _refined(rows: Rows, parts: _decomposition.Parts) -> np.ndarray:
    temperature, bias = float(parts["optimal_temperature"]), parts.get("optimal_bias", 0)
    is_limit = parts["status"] == Status.SEPARABLE or not temperature > 0
    if is_limit and parts["refinement_loss"] is not None:
        return np.full(len(rows), parts["refinement_loss"])
    return _scores.scaled_losses(rows, min(temperature, 1e30), bias)


def _losses(parts: _decomposition.Parts, sums: Sums) -> Json:
    found: dict[str, Any] = {key: sums.mean(key) for key in SCORES}
    if parts["refinement_loss"] is not None:
        found["refinement_loss"] = float(parts["refinement_loss"])
    total, bias = found["total_loss"], parts.get("optimal_bias", 0)
    found["refinement_loss"] = refinement = min(found["refinement_loss"], total)
    is_shifted = bool(np.any(bias))
    found |= {
        "calibration_loss": total - refinement,
        "calibration_fraction": 1 - refinement / total if total else 0,
        "optimal_temperature": parts["optimal_temperature"],
        "optimal_bias": bias if is_shifted else None,
        "refinement_loss_with_intercept": refinement if is_shifted else None,
    }
    return plain(found) | {"is_shifted": is_shifted, "status": Status(int(parts["status"])).name}


def _add_scores(entries: list[Json], study: Study, subgroups: list[Sums]) -> None:
    remaining = iter(entries)
    for partition, sums in zip(study.partitions, subgroups, strict=True):
        means = {key: sums.means(key) for key in sums.totals}
        for i, rows in enumerate(np.bincount(partition.codes[study.weights > 0]).tolist()):
            next(remaining).update(rows=rows, **plain({key: x[i] for key, x in means.items()}))
