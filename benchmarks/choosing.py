"""The held-out log loss of each calibrator, and of the automatic choice, on real predictions.

A third of each problem's rows are held out. The rest, or 100 or 1,000 of them, calibrate. A
method's regret in a trial is its held-out log loss less the least of any method in that trial.
"""

import collections
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxcal
from benchmarks import harness
from benchmarks.harness import Row, Tables, peer

DATA = Path(os.environ.get("JAXCAL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
SPLITS = {100: 5, 1_000: 2, None: 2}  # Random splits for each number of calibration rows.
FLOOR = 1e-15  # Under every probability that goes into a method or comes out of it.
AUTOMATIC = "select_calibrator"
# Inputs of two classes and of ten are masked up to these lengths, so that few shapes compile.
_PADDED = ((1_536, 24_576), (1_536, 8_192))


class Problem(NamedTuple):
    name: str
    y: np.ndarray
    logits: np.ndarray


def problem(name: str, y: np.ndarray, p: np.ndarray) -> Problem:
    p = np.column_stack([1 - p, p]) if p.ndim == 1 else p / p.sum(axis=1, keepdims=True)
    return Problem(name, y.astype(np.int32), np.log(np.maximum(p, FLOOR)))


def published() -> Iterator[Problem]:
    """Predictions of other people's models, if they are in `DATA`."""
    if not DATA.is_dir():
        harness.SKIPPED.add("published predictions")
        return
    for name in ("imdb", "cifar10"):
        yield problem(name, *(np.load(DATA / f"{name}_{part}.npy") for part in ("labels", "probs")))
    flares, snacks = (
        np.genfromtxt(DATA / name, delimiter=",", names=True)
        for name in ("flares_c1.csv", "snacks.csv")
    )
    for forecaster in ("NOAA", "DAFFS"):
        yield problem(f"flares, {forecaster}", flares["rlzC1"], flares[forecaster])
    yield problem("snacks", snacks["true_label"] == snacks["pred_label"], snacks["confidence"])


def trained() -> Iterator[Problem]:
    """Out-of-fold predictions of five kinds of model on data that ship with two libraries."""
    datasets, ensemble = peer("sklearn.datasets"), peer("sklearn.ensemble")
    selection = peer("sklearn.model_selection")
    pixels, digit = datasets.load_digits(return_X_y=True)
    patients, progress = datasets.load_diabetes(return_X_y=True)
    tasks = {
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "diabetes above the median": (patients, progress > np.median(progress)),
        "odd digits": (pixels, digit % 2),
        "the digit 8": (pixels, digit == 8),
        "digits": (pixels, digit),
    }
    if surveys := peer("statsmodels.datasets"):
        affairs, votes = surveys.fair.load_pandas(), surveys.anes96.load_pandas().data
        tasks["affairs"] = affairs.exog.to_numpy(), affairs.endog.to_numpy() > 0
        tasks["1996 vote"] = votes.drop(columns="vote").to_numpy(), votes["vote"].to_numpy()
    models = {
        "logistic regression": peer("sklearn.linear_model").LogisticRegression(),
        "naive Bayes": peer("sklearn.naive_bayes").GaussianNB(),
        "random forest": ensemble.RandomForestClassifier(random_state=0),
        "gradient boosting": ensemble.HistGradientBoostingClassifier(max_iter=50),
        "MLP": peer("sklearn.neural_network").MLPClassifier(32, random_state=0),
    }
    folds = selection.StratifiedKFold(2, shuffle=True, random_state=0)
    for task, (X, y) in tasks.items():
        for name, model in models.items():
            scaler = peer("sklearn.preprocessing").StandardScaler()
            pipeline = peer("sklearn.pipeline").make_pipeline(scaler, model)
            p = selection.cross_val_predict(pipeline, X, y, cv=folds, method="predict_proba")
            yield problem(f"{task}, {name}", y, p)


def peers() -> dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]]:
    """Each peer as a function from labels, logits and new logits to new probabilities."""
    base, calibration = peer("sklearn.base"), peer("sklearn.calibration")

    class Given(base.ClassifierMixin, base.BaseEstimator):
        """A fitted classifier whose features are its logits."""

        def fit(self, z: np.ndarray, y: np.ndarray) -> Any:
            self.classes_ = np.arange(z.shape[1])
            return self

        def decision_function(self, z: np.ndarray) -> np.ndarray:
            return z[:, 1] - z[:, 0] if z.shape[1] == 2 else z

        def predict(self, z: np.ndarray) -> np.ndarray:
            return z.argmax(axis=1)

    def from_sklearn(method: str) -> Any:
        def predict(y: np.ndarray, z: np.ndarray, new: np.ndarray) -> np.ndarray:
            frozen = peer("sklearn.frozen").FrozenEstimator(Given().fit(z, y))
            rows = np.arange(len(y))
            model = calibration.CalibratedClassifierCV(frozen, method=method, cv=[(rows, rows)])
            return model.fit(z, y).predict_proba(new)

        return predict

    def from_probmetrics(method: str) -> Any:
        def predict(y: np.ndarray, z: np.ndarray, new: np.ndarray) -> np.ndarray:
            return probmetrics.get_calibrator(method).fit(np.exp(z), y).predict_proba(np.exp(new))

        return predict

    found = {f"scikit-learn {m}": from_sklearn(m) for m in ("sigmoid", "isotonic", "temperature")}
    if probmetrics := peer("probmetrics.calibrators"):
        found |= {f"probmetrics {m}": from_probmetrics(m) for m in ("ts-mix", "logistic")}
    return found


def padded(x: np.ndarray) -> np.ndarray:
    size = next(size for size in _PADDED[x.shape[1:] == (10,)] if size >= len(x))
    return np.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1))


def trial(case: Problem, size: int | None, split: int, others: dict[str, Any]) -> dict[str, float]:
    """Each method's held-out log loss on one random split."""
    order = np.random.default_rng(split).permutation(len(case.y))
    test, pool = np.split(order, [len(order) // 3])
    y, z, new = case.y[pool[:size]], case.logits[pool[:size]], case.logits[test]

    def loss(q: Any) -> float:
        chance = np.asarray(q, np.float64)[np.arange(len(test)), case.y[test]]
        return -np.mean(np.log(np.maximum(chance, FLOOR)))

    logits = padded(z)
    labels, mask = np.resize(y, len(logits)), np.arange(len(logits)) < len(y)
    found = jaxcal.select_calibrator(
        jax.random.key(split), labels, logits=logits, sample_weight=mask, draws=1
    )
    fits = dict(zip(found.names, found.calibrators, strict=True))
    for method in jaxcal.Calibrator.methods().values():
        if method.suits(z.shape[1]) and method.name not in fits:
            fits[method.name] = method.fit(labels, logits=logits, sample_weight=mask)
    losses = {name: loss(fit(logits=padded(new))) for name, fit in fits.items()}
    losses |= {name: loss(predict(y, z, new)) for name, predict in others.items()}
    return losses | {AUTOMATIC: losses[found.name]}


def table(cases: list[Problem], sizes: dict[int | None, int]) -> list[Row]:
    """Mean regret at each size, the mean of those, and the median and the worst of all trials."""
    others, regrets = peers(), collections.defaultdict(lambda: collections.defaultdict(list))
    for size, splits in sizes.items():
        for case in (case for case in cases if (size or 0) < len(case.y) * 2 / 3):
            for split in range(splits):
                losses = trial(case, size, split, others)
                least = np.nanmin(list(losses.values()))
                for name, loss in losses.items():
                    regrets[name][f"{size:,} rows" if size else "All rows"].append(loss - least)
    pooled = {name: np.concatenate(list(by_size.values())) for name, by_size in regrets.items()}
    means = {name: np.mean([*map(np.mean, sizes.values())]) for name, sizes in regrets.items()}
    return [
        {"Method": name}
        | {size: f"{np.mean(values):.4f}" for size, values in regrets[name].items()}
        | {"Mean": f"{means[name]:.4f}"}
        | {
            title: f"{summary(pooled[name]):.4f}"
            for title, summary in [("Median", np.median), ("Worst", np.max)]
        }
        for name in sorted(pooled, key=lambda name: np.nan_to_num(means[name], nan=np.inf))
    ]


def run(quick: bool) -> Tables:
    if not peer("sklearn"):
        return
    with warnings.catch_warnings(action="ignore"):  # Of the peers' and the models' convergence.
        cases = [next(trained())] if quick else [*published(), *trained()]
        sizes = {100: 1} if quick else SPLITS
        kinds = {"Two classes": [], "Ten classes": []}
        for case in cases:
            kinds["Two classes" if case.logits.shape[1] == 2 else "Ten classes"].append(case)
        tables = [
            (f"{kind}, {len(some)} problems: regret in log loss", table(some, sizes))
            for kind, some in kinds.items()
            if some
        ]
    yield from tables
