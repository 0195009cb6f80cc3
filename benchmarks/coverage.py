"""How often 95% intervals hold the truth, and 5% tests reject a calibrated model. It is seeded."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxcal
from benchmarks.harness import Row, Tables

DRAWS, NOISE, CORRELATION = 400, 0.5, 0.5
NODES, MASSES = special.roots_hermitenorm(12)


class Design(NamedTuple):
    """How a sample is drawn.

    The true log-odds are normal about `centre`, or those of a uniform chance if `spread` is 0.
    Within a group, both they and the outcomes' noise are correlated. The model's log-odds are
    `slope` times the true ones, plus `shift`.
    """

    name: str
    rows: int
    groups: int = 0
    centre: float = 0.0
    spread: float = 1.5
    slope: float = 1.5
    shift: float = 0.0
    negatives_kept: float = 1.0
    is_uneven: bool = False

    def log_odds(self, normal: np.ndarray) -> np.ndarray:
        if self.spread:
            return self.centre + self.spread * normal
        return special.log_ndtr(normal) - special.log_ndtr(-normal)

    def group_of_row(self) -> np.ndarray:
        """In uneven groups, the sizes rise evenly from almost nothing."""
        place = (np.arange(self.rows) + 0.5) / self.rows
        return (self.groups * place ** (0.5 if self.is_uneven else 1)).astype(np.int32)


COVERAGE = [
    Design("50 rows", 50),
    Design("50 rows, uniform, underconfident", 50, spread=0, slope=0.6),
    Design("20 groups of 5", 100, 20),
    Design("20 uneven groups, shifted", 100, 20, -1, 1, slope=1, shift=1, is_uneven=True),
    Design("300 rows, 9 events", 300, centre=-4.45),
    Design("300 rows, 9 events, a weak model", 300, centre=-3.7, spread=0.7, slope=0.8),
    Design("300 rows", 300),
    Design("300 rows, one negative in ten kept", 300, centre=-3, negatives_kept=0.1),
]
LEVEL = [
    Design("1,000 rows", 1000),
    Design("1,000 rows, 9 events", 1000, centre=-5.8),
    Design("100 groups of 10", 1000, 100),
    Design("100 groups of 10, 19 events", 1000, 100, centre=-5),
    Design("20 groups of 50, uniform", 1000, 20, spread=0),
    Design("40 uneven groups, 9 events", 1000, 40, centre=-5, spread=0.7, is_uneven=True),
    Design("1,000 rows, one negative in ten kept", 1000, centre=-3, negatives_kept=0.1),
    Design("50 rows", 50),
]


def sample(design: Design, rng: np.random.Generator) -> tuple[Any, ...]:
    """Labels, their true log-odds, and jaxcal's keywords."""
    n, keywords = round(design.rows / design.negatives_kept), {}
    normals = rng.normal(size=(2, n))
    if design.groups:
        keywords["groups"] = design.group_of_row()
        shared = rng.normal(size=(2, design.groups))[:, keywords["groups"]]
        normals = CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * normals
    x = design.log_odds(normals[0])
    y = special.ndtr(normals[1]) < special.expit(x)
    kept = np.flatnonzero(y | (rng.random(n) < design.negatives_kept))[: design.rows]
    if design.negatives_kept < 1:
        w = np.where(y[kept], 1, 1 / design.negatives_kept)
        keywords["sample_weight"] = jaxcal.SamplingWeights(w)
    return y[kept], x[kept].astype(np.float32), keywords


@jax.jit
def values(y: Any, s: Any, rival: Any, w: Any) -> dict[str, Any]:
    """Every quantity on weighted rows, with the true chances as their labels."""
    given = {"logits": s, "sample_weight": jaxcal.SamplingWeights(w)}
    parts, summary = jaxcal.loss_decomposition(y, **given), jaxcal.calibration_summary(y, **given)
    rivals = jax.vmap(lambda s: jaxcal.log_loss(y, **given | {"logits": s}))(rival)
    return {
        "Log loss": parts["total_loss"],
        "Brier": jaxcal.brier_score(y, **given) + jnp.average(y * (1 - y), weights=w),
        "Refinement": parts["refinement_loss"],
        "T": parts["optimal_temperature"],
        "Slope": summary["slope"].value,
        "AUC": summary["auc"],
        "Difference": rivals @ MASSES / MASSES.sum() - parts["total_loss"],
        "Calibration loss": parts["calibration_loss"],
        "ICI": summary["ici"],
        "Binned error": jaxcal.calibration_error(y, **given),
    }


def truths(design: Design) -> dict[str, float]:
    """The population's values, by quadrature."""
    grid = np.linspace(-5, 5, 2001)
    x = design.log_odds(grid)
    s, rival = design.slope * x + design.shift, x + NOISE * NODES[:, None]
    found = jax.device_get(values(special.expit(x), s, rival, np.exp(-(grid**2) / 2)))
    is_calibrated = (design.slope, design.shift) == (1, 0)
    return found | dict.fromkeys(["Calibration loss", "ICI", "Binned error"] * is_calibrated, 0.0)


@jax.jit
def intervals(key: jax.Array, y: Any, s: Any, rival: Any, keywords: Any) -> dict[str, Any]:
    """The ends of every interval."""

    def resampled(metric: Any) -> Any:
        return jaxcal.bootstrap(key, metric, y, logits=s, draws=DRAWS, **keywords)[2:4]

    def part(name: str) -> Any:
        return [end[name] for end in parts]

    parts = resampled(jaxcal.loss_decomposition)
    summary = jaxcal.calibration_summary(y, logits=s, **keywords)
    pair = jaxcal.compare(key, jaxcal.log_loss, y, logits=[s, rival], draws=DRAWS, **keywords)
    return {
        "Log loss": part("total_loss"),
        "Brier": resampled(jaxcal.brier_score),
        "Refinement": part("refinement_loss"),
        "T": part("optimal_temperature"),
        "Slope": summary["slope"][2:],
        "AUC": summary["auc_interval"][2:],
        "Difference": (pair.low[1], pair.high[1]),
        "Calibration loss": part("calibration_loss"),
        "ICI": summary["ici_interval"][2:],
        "Binned error": resampled(jaxcal.calibration_error),
    }


def all_intervals(design: Design, repeats: int) -> dict[str, np.ndarray]:
    """The `(repeats, 2)` ends of each interval."""
    rng, found = np.random.default_rng(0), []
    for key in jax.random.split(jax.random.key(0), repeats):
        y, x, keywords = sample(design, rng)
        rival = x + NOISE * rng.standard_normal(len(x), np.float32)
        found.append(intervals(key, y, design.slope * x + design.shift, rival, keywords))
    found = jax.device_get(found)
    return {name: np.array([each[name] for each in found]) for name in found[0]}


def coverage(design: Design, repeats: int, names: list[str] | None = None) -> Row:
    """The percentage of intervals that hold the truth. One that is NaN does not."""
    found, truth = all_intervals(design, repeats), truths(design)
    return {"Data": design.name} | {
        name: 100 * np.mean((found[name][:, 0] <= truth[name]) & (truth[name] <= found[name][:, 1]))
        for name in names or truth
    }


_test = jax.jit(jaxcal.calibration_test)


def rejections(draw: Callable[[np.random.Generator], tuple[Any, ...]], repeats: int) -> Row:
    """The percentage of samples that each test rejects."""
    rng = np.random.default_rng(1)
    samples = (draw(rng) for _ in range(repeats))
    found = np.array([_test(y, logits=z, **keywords)[1::2] for y, z, keywords in samples])
    names = ("Kuiper", "Kolmogorov-Smirnov", "Spiegelhalter")
    return dict(zip(names, 100 * np.mean(found <= 0.05, 0), strict=True))


def classes(rng: np.random.Generator, k: int, decay: float, groups: int = 0) -> tuple[Any, ...]:
    """300 rows of a calibrated model, whose classes get rarer by `decay` in log-odds each."""
    z, noise, keywords = 2 * rng.normal(size=(300, k)) - decay * np.arange(k), rng.random(300), {}
    if groups:  # The rows of a group share their logits and their label.
        keywords["groups"] = np.arange(300) * groups // 300
        z, noise = z[keywords["groups"]], noise[keywords["groups"]]
    y = np.sum(np.cumsum(special.softmax(z, -1), -1)[:, :-1] < noise[:, None], axis=1)
    return y, z.astype(np.float32), keywords


def equal_models(design: Design, models: int, repeats: int) -> Row:
    """The percentage of samples in which `compare` finds any of some equal models different."""

    @jax.jit
    def least(key: jax.Array, y: Any, s: Any, keywords: Any) -> Any:
        found = jaxcal.compare(key, jaxcal.log_loss, y, logits=s, draws=DRAWS, **keywords)
        return found.p_value.min()

    rng, found = np.random.default_rng(2), []
    for key in jax.random.split(jax.random.key(0), repeats):
        y, x, keywords = sample(design, rng)
        s = x + NOISE * rng.standard_normal((models, len(x)), np.float32)
        found.append(least(key, y, s, keywords))
    return {
        "Data": design.name,
        "Models": models,
        "Any p < 0.05": 100 * np.mean(np.less(found, 0.05)),
    }


def run(quick: bool) -> Tables:
    repeats, few = (10, slice(1)) if quick else (1000, slice(None))
    sources = {x.name: functools.partial(sample, x) for x in LEVEL} | {
        "300 rows, 5 classes": lambda rng: classes(rng, 5, 0),
        "300 rows, 40 classes, most of them rare": lambda rng: classes(rng, 40, 0.3),
        "30 groups of 10 copies, 5 classes": lambda rng: classes(rng, 5, 1, 30),
    }
    rows = [{"Data": name} | rejections(x, 2 * repeats) for name, x in list(sources.items())[few]]
    yield "Rejections of a calibrated model, %", rows
    if not quick:
        jobs = (Design("200 rows", 200), 11), (COVERAGE[0], 4), (COVERAGE[2], 11), (COVERAGE[4], 4)
        yield "Differences found among equal models, %", [equal_models(*x, repeats) for x in jobs]
    yield "Coverage of 95% intervals, %", [coverage(x, repeats) for x in COVERAGE[few]]
    names = ["Calibration loss", "ICI", "Binned error"]
    calibrated = [x._replace(slope=1, shift=0) for x in COVERAGE[::2][few]]
    yield "Coverage of a true error of 0, %", [coverage(x, repeats, names) for x in calibrated]
