"""Class priors, prediction sets, abstention and net benefit on a million rows, beside peers."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.special import expit, softmax

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables

CLASSES = 10


def measure(
    case: str, function: Callable[..., Any], data: Any, name: str, theirs: Any, tolerance: float
) -> Row:
    """Times `function(*data)` under jit, and compares its scratch memory with those arrays."""
    data, ours = jax.device_put(data), jax.jit(function)
    row = harness.versus(case, lambda: ours(*data), name, theirs, tolerance)
    scratch = ours.lower(*data).compile().memory_analysis().temp_size_in_bytes
    return row | {"Temporaries": scratch / sum(x.nbytes for x in data)}


def shifted(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels of unequal shares, and probabilities that are calibrated for equal ones."""
    rng = np.random.default_rng(0)
    y = rng.choice(CLASSES, n, p=rng.dirichlet(np.ones(CLASSES))).astype(np.int32)
    x = rng.standard_normal((n, CLASSES), np.float32)
    x[range(n), y] += 2.5
    return y, softmax(2.5 * x, axis=1)


def priors(y: np.ndarray, p: np.ndarray) -> list[Row]:
    source, target = np.full(CLASSES, 1 / CLASSES), (np.bincount(y) + 1) / (len(y) + CLASSES)
    package, exact = harness.peer("abstention.label_shift"), p.astype(np.float64)
    exact /= exact.sum(axis=1, keepdims=True)

    def their_shift() -> np.ndarray:
        return package.PriorShiftAdapterFunc(target / source)(exact)

    def their_estimate() -> np.ndarray:
        adapter = package.EMImbalanceAdapter()(exact, np.eye(CLASSES))
        return adapter.multipliers * source

    def sinkhorn() -> np.ndarray:
        scale = np.ones(CLASSES)
        while (
            np.abs((mean := scale * (1 / (exact @ scale) @ exact) / len(p)) - source).max() > 1e-6
        ):
            scale *= source / mean
        return scale / scale.sum()

    def estimate(p: jax.Array) -> jax.Array:
        return jaxcal.estimate_prior(p, source=source).prior

    def match(p: jax.Array) -> jax.Array:
        return jax.nn.softmax(jaxcal.match_prior(p).bias)

    def shift(p: jax.Array) -> jax.Array:
        return jaxcal.shift_prior(source, target)(p)

    return [
        measure("shift_prior, applied", shift, [p], "abstention", package and their_shift, 1e-5),
        measure("estimate_prior", estimate, [p], "abstention", package and their_estimate, 1e-3),
        measure("match_prior", match, [p], "NumPy, iterative scaling", sinkhorn, 1e-4),
    ]


def sets(y: np.ndarray, p: np.ndarray, score: str) -> Row:
    mapie, exact = harness.peer("mapie.classification"), p.astype(np.float64)

    class NoNoise(np.random.RandomState):  # MAPIE subtracts a random part of each "aps" score.
        def uniform(self, size: int) -> np.ndarray:
            return np.zeros(size)

    def theirs() -> np.ndarray:
        class Given(harness.peer("sklearn.dummy").DummyClassifier):
            def predict_proba(self, X: np.ndarray) -> np.ndarray:
                return X

        model = Given().fit(exact[:CLASSES], np.arange(CLASSES))
        fitted = mapie.SplitConformalClassifier(model, 0.9, score, random_state=NoNoise())
        found = fitted.conformalize(exact, y).predict_set(exact, {"include_last_label": False})
        return found[1][..., 0]

    def ours(y: jax.Array, p: jax.Array) -> jax.Array:
        return jaxcal.fit_sets(y, p, score=score)(p)

    if mapie:  # Only a score within rounding of the threshold may fall on the other side.
        top = (score == "aps") & (p == p.max(axis=1, keepdims=True))  # MAPIE always adds it.
        harness.agree(score, np.mean((ours(y, p) | top) != theirs()), 0, 1e-4)
    return measure(f"fit_sets, {score}, and the sets", ours, [y, p], "MAPIE", mapie and theirs, 1)


def abstention(y: np.ndarray, p: np.ndarray) -> list[Row]:
    control = harness.peer("mapie.risk_control")
    right, confidence = (p.argmax(axis=1) == y).astype(np.int32), p.max(axis=1)

    def numpy_area() -> float:
        order = np.argsort(-p.max(axis=1))
        return np.mean(np.cumsum((p.argmax(axis=1) != y)[order]) / np.arange(1, len(y) + 1))

    def their_coverage() -> float:
        controller = control.BinaryClassificationController(
            lambda c: np.stack([1 - c, c], axis=1), control.precision, 0.9, confidence_level=0.95
        )
        return np.mean(confidence >= controller.calibrate(confidence, right).best_predict_param)

    def area(y: jax.Array, p: jax.Array) -> jax.Array:
        return jaxcal.risk_coverage(y, p).area

    def coverage(right: jax.Array, confidence: jax.Array) -> jax.Array:
        return jaxcal.fit_abstention(right, confidence, risk=0.1, graded=True).coverage

    graded = [right, confidence]
    return [
        measure("risk_coverage (a sort)", area, [y, p], "NumPy", numpy_area, 1e-3),
        measure("fit_abstention", coverage, graded, "MAPIE", control and their_coverage, 0.05),
    ]


def benefit(n: int) -> Row:
    (y, s), dcurves = harness.binary(n), harness.peer("dcurves")
    p = expit(s)

    def theirs() -> np.ndarray:
        table = harness.peer("pandas").DataFrame({"y": y, "p": p})
        found = dcurves.dca(data=table, outcome="y", modelnames=["p"])
        return found[found.model == "p"].net_benefit.to_numpy()

    def ours(y: jax.Array, p: jax.Array) -> jax.Array:
        return jaxcal.net_benefit(y, p).model

    return measure("net_benefit, 100 thresholds", ours, [y, p], "dcurves", dcurves and theirs, 1e-3)


def run(quick: bool) -> Tables:
    n = 5000 if quick else 1_000_000
    y, p = shifted(n)
    rows = [*priors(y, p), sets(y, p, "lac"), sets(y, p, "aps"), *abstention(y, p), benefit(n)]
    yield f"Decisions on {n:,} rows of {CLASSES} classes (net benefit: two), under jit", rows
