"""How often the report finds fault: with calibrated models, and with some that are not."""

from typing import Any

import numpy as np

import jaxcal
from benchmarks import harness
from jaxcal.report import _findings
from jaxcal.report._study import Study


def binary(rng: np.random.Generator, rows: int, mean: float = -1, scale: float = 1.5) -> Any:
    z = rng.normal(mean, scale, rows)
    return {"y_true": z + rng.logistic(size=rows) > 0, "logits": z}


def classes(rng: np.random.Generator, rows: int, count: int) -> Any:
    z = rng.normal(0, 2.5, (rows, count)) - np.linspace(0, 3, count)
    return {"y_true": np.argmax(z + rng.gumbel(size=z.shape), axis=1), "logits": z}


def subgroups(rng: np.random.Generator, given: Any, count: int) -> Any:
    return given | {"by": rng.integers(count, size=len(given["y_true"]))}


def grouped(rng: np.random.Generator, groups: int, size: int) -> Any:
    """Half of a group's rows share their noise, so each row is still calibrated."""
    z = rng.normal(-1, 1, (groups, 1)) + rng.normal(0, 1, (groups, size))
    shared, own = rng.logistic(size=(groups, 1)), rng.logistic(size=z.shape)
    y = z + np.where(rng.random(z.shape) < 0.5, shared, own) > 0
    return {"y_true": y.ravel(), "logits": z.ravel(), "groups": np.arange(groups).repeat(size)}


def downsampled(rng: np.random.Generator, rows: int) -> Any:
    """Every event and a tenth of the other rows, weighted back."""
    given = binary(rng, 12 * rows, -4)
    y = given["y_true"]
    kept = np.flatnonzero(y | (rng.random(len(y)) < 0.1))[:rows]
    weights = jaxcal.SamplingWeights(np.where(y, 1.0, 10.0)[kept])
    return {"y_true": y[kept], "logits": given["logits"][kept], "sample_weight": weights}


def distorted(given: Any, scale: float = 1, shift: float = 0) -> Any:
    return given | {"logits": scale * given["logits"] + shift}


CALIBRATED = {
    "25 rows": lambda rng: binary(rng, 25),
    "1,000 rows": lambda rng: binary(rng, 1000),
    "1,000 rows, 10 events": lambda rng: binary(rng, 1000, -5.6),
    "1,000 rows, 5 subgroups": lambda rng: subgroups(rng, binary(rng, 1000), 5),
    "1,000 rows, 100 subgroups": lambda rng: subgroups(rng, binary(rng, 1000), 100),
    "1,000 rows, 3 classes": lambda rng: classes(rng, 1000, 3),
    "1,000 rows, 50 classes": lambda rng: classes(rng, 1000, 50),
    "1,000 rows, 10 classes, 20 subgroups": lambda rng: subgroups(rng, classes(rng, 1000, 10), 20),
    "100 groups of 10": lambda rng: grouped(rng, 100, 10),
    "20 groups of 50, 5 subgroups": lambda rng: subgroups(rng, grouped(rng, 20, 50), 5),
    "1,000 rows with sampling weights": lambda rng: downsampled(rng, 1000),
    "150,000 rows, 150 events, sampled": lambda rng: binary(rng, 150_000, -8) | {"max_memory": 100},
}
MISCALIBRATED = {
    "1,000 rows, a slope of 0.75": lambda rng: distorted(binary(rng, 1000), 4 / 3),
    "1,000 rows, odds 1.35 times too high": lambda rng: distorted(binary(rng, 1000), 1, 0.3),
}


def finds_fault(y_true: Any, logits: Any, **given: Any) -> bool:
    """The report's tests alone, without the fits that would follow them."""
    options = dict.fromkeys(["sample_weight", "groups", "by", "class_names"]) | {"max_memory": 500}
    study = Study(y_true, None, logits, **options | given, graded=False, seed=0)
    sample = study.sampled(study.read(logits))
    signs = _findings.signs_of(study, sample)
    return signs.find_fault or _findings.shape_p_value(sample.forecasts) < signs.chance


def rate(design: Any, runs: int) -> float:
    rng = np.random.default_rng(0)
    return float(np.mean([finds_fault(**design(rng)) for _ in range(runs)]))


def run(quick: bool) -> harness.Tables:
    runs = 3 if quick else 1000
    for kind, designs in {"calibrated": CALIBRATED, "miscalibrated": MISCALIBRATED}.items():
        rows = [
            {"Data": name, "Fault found, %": 100 * rate(x, runs)} for name, x in designs.items()
        ]
        yield f"The report on {runs:,} {kind} models", rows
