"""How often 95% intervals hold the truth, and 5% tests reject a calibrated model. It is seeded."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

import jaxcal
from benchmarks.harness import Row, Tables

SPREAD, OVERCONFIDENCE, NOISE, CORRELATION = 1.5, 1.5, 0.5, 0.5


class Design(NamedTuple):
    """How a sample is drawn. The true log-odds are normal, about `centre`."""

    name: str
    rows: int
    group_size: int = 1
    centre: float = 0.0
    negatives_kept: float = 1.0
    declares: bool = True  # Whether jaxcal is told of the groups, or of the kind of weights.


COVERAGE = {
    Design("500 rows", 500): 2000,
    Design("100 groups of 5", 500, 5): 2000,
    Design("500 rows, one negative in ten kept", 500, centre=-3, negatives_kept=0.1): 1000,
    Design("50 rows", 50): 1000,
    Design("20 groups of 5", 100, 5): 1000,
    Design("500 rows, 9 events", 500, centre=-5): 1000,
}
LEVEL = [
    Design("1,000 rows", 1000),
    Design("100 groups of 10", 1000, 10),
    Design("the same, without `groups`", 1000, 10, declares=False),
    Design("1,000 rows, one negative in ten kept", 1000, centre=-3, negatives_kept=0.1),
    Design("the same, with bare weights", 1000, centre=-3, negatives_kept=0.1, declares=False),
    Design("50 rows", 50),
    Design("20 groups of 10", 200, 10),
    Design("100 groups of 10, 19 events", 1000, 10, centre=-5),
]


def sample(design: Design, rng: np.random.Generator) -> tuple[Any, ...]:
    """Labels, their true log-odds, a noisy copy of those, and jaxcal's keywords."""
    n, size = round(design.rows / design.negatives_kept), design.group_size

    def normal() -> np.ndarray:
        shared = np.repeat(rng.normal(size=n // size), size)
        return CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * rng.normal(size=n)

    x = design.centre + SPREAD * normal()
    y = special.ndtr(normal()) < special.expit(x)
    kept = np.flatnonzero(y | (rng.random(n) < design.negatives_kept))[: design.rows]
    x, y, keywords = x[kept], y[kept], {}
    if size > 1 and design.declares:
        keywords["groups"] = np.arange(n) // size
    if design.negatives_kept < 1:
        w = np.where(y, 1, 1 / design.negatives_kept)
        keywords["sample_weight"] = jaxcal.SamplingWeights(w) if design.declares else w
    return y, x, x + NOISE * rng.normal(size=len(x)), keywords


def truths(centre: float) -> dict[str, float]:
    """The population's values, by quadrature."""
    grid = np.linspace(-8, 8, 16_001)
    mass, x = special.softmax(-(grid**2) / 2), centre + SPREAD * grid
    risk, p = special.expit(x), special.expit(OVERCONFIDENCE * x)

    def loss(s: np.ndarray) -> Any:
        return (np.logaddexp(0, s) - risk * s) @ mass

    nodes, weights = special.roots_hermitenorm(20)
    rival = loss(x + NOISE * nodes[:, None]) @ weights / weights.sum()
    events, others = mass * risk, mass * (1 - risk)
    return {
        "Log loss": loss(OVERCONFIDENCE * x),
        "Brier": mass @ (p**2 - 2 * p * risk + risk),
        "Refinement": loss(x),
        "T": OVERCONFIDENCE,
        "Slope": 1 / OVERCONFIDENCE,
        "AUC": events @ (np.cumsum(others) - others / 2) / events.sum() / others.sum(),
        "Difference": rival - loss(OVERCONFIDENCE * x),
        "Binned error": np.abs(np.bincount((15 * p).astype(int), mass * (risk - p))).sum(),
    }


@jax.jit
def intervals(key: jax.Array, y: Any, x: Any, rival: Any, keywords: Any) -> dict[str, Any]:
    """The ends of every interval, for a model that is overconfident."""
    s = OVERCONFIDENCE * x

    def resampled(metric: Any) -> Any:
        return jaxcal.bootstrap(key, metric, y, logits=s, **keywords)[2:4]

    parts = resampled(jaxcal.loss_decomposition)
    pair = jaxcal.compare(key, jaxcal.log_loss, y, logits=[s, rival], **keywords)
    return {
        "Log loss": [end["total_loss"] for end in parts],
        "Brier": resampled(jaxcal.brier_score),
        "Refinement": [end["refinement_loss"] for end in parts],
        "T": [end["optimal_temperature"] for end in parts],
        "Slope": jaxcal.calibration_summary(y, logits=s, **keywords)["slope"][2:],
        "AUC": resampled(jaxcal.roc_auc),
        "Difference": (pair.low[1], pair.high[1]),
        "Binned error": resampled(jaxcal.calibration_error),
    }


def coverage(design: Design, repeats: int) -> Row:
    """The percentage of intervals that hold the truth. One that is NaN does not."""
    rng, key = np.random.default_rng(0), functools.partial(jax.random.fold_in, jax.random.key(0))
    found = [jax.device_get(intervals(key(i), *sample(design, rng))) for i in range(repeats)]
    return {"Data": design.name, "Samples": repeats} | {
        name: 100 * np.mean([ends[name][0] <= truth <= ends[name][1] for ends in found])
        for name, truth in truths(design.centre).items()
    }


def level(design: Design, repeats: int) -> Row:
    """The percentage of samples from a calibrated model that each test rejects."""
    rng, test = np.random.default_rng(1), jax.jit(jaxcal.calibration_test)
    samples = (sample(design, rng) for _ in range(repeats))
    found = np.array([test(y, logits=x, **keywords)[1::2] for y, x, _, keywords in samples])
    names = ("Kuiper", "Kolmogorov-Smirnov", "Spiegelhalter")
    return {"Data": design.name} | dict(zip(names, 100 * np.mean(found <= 0.05, 0), strict=True))


def run(quick: bool) -> Tables:
    repeats, designs = (20, 1) if quick else (4000, None)
    yield "Rejections of a calibrated model, %", [level(x, repeats) for x in LEVEL[:designs]]
    jobs = list(COVERAGE.items())[:designs]
    yield "Coverage of 95% intervals, %", [coverage(x, min(n, repeats)) for x, n in jobs]
