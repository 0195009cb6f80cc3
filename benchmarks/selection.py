"""Cross-validation, a sweep and the choice of a calibrator, each beside its peers."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxcal
from benchmarks import harness, peers
from benchmarks.harness import Row, Tables, peer
from tests.models import fit_ridge, squared_error


def grid_search(penalties: int) -> list[Row]:
    if not (datasets := peer("sklearn.datasets")):
        return []
    selection, linear = peer("sklearn.model_selection"), peer("sklearn.linear_model")
    X, y = datasets.load_diabetes(return_X_y=True)
    grid, key = {"alpha": np.geomspace(1e-3, 10, penalties)}, jax.random.key(0)
    search = selection.GridSearchCV(
        linear.Ridge(), grid, cv=10, scoring="neg_mean_squared_error", refit=False
    )

    def ours() -> jax.Array:
        result = jaxcal.cross_validate(key, fit_ridge, squared_error, grid, X, y, 10, shuffle=False)
        return result.fold_losses

    def by_grid_search() -> list[np.ndarray]:
        scores = search.fit(X, y).cv_results_
        return [-scores[f"split{fold}_test_score"] for fold in range(10)]

    def by_numpy() -> list[list[float]]:
        return [_numpy_fold(X, y, *rows, grid["alpha"]) for rows in selection.KFold(10).split(X)]

    def by_leave_one_out() -> float:
        return linear.RidgeCV(grid["alpha"]).fit(X, y).best_score_

    case = f"Ridge on diabetes, 10 folds × {penalties} penalties"
    return [
        harness.versus(case, ours, "NumPy loop", by_numpy, 1e-4),
        harness.versus(case, ours, "GridSearchCV", by_grid_search, 1e-4),
        # Its closed form leaves out one row at a time, so the best losses agree only roughly.
        harness.versus(
            case,
            lambda: -np.asarray(ours()).mean(axis=0).min(),
            "RidgeCV (leave one out)",
            by_leave_one_out,
            1e-2,
        ),
    ]


def _numpy_fold(
    X: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray, penalties: np.ndarray
) -> list[float]:
    """One fold as a careful user would write it, with one Gram matrix for all penalties."""
    centre, level = X[train].mean(axis=0), y[train].mean()
    fitting, held, truth = X[train] - centre, X[test] - centre, y[test] - level
    gram, moment, eye = fitting.T @ fitting, fitting.T @ (y[train] - level), np.eye(X.shape[1])
    slopes = (np.linalg.solve(gram + penalty * eye, moment) for penalty in penalties)
    return [np.mean((held @ slope - truth) ** 2) for slope in slopes]


def sweep(count: int) -> Row:
    y, z = harness.overconfident(2_000, 10)
    noise = jax.random.normal(jax.random.key(1), (count, *z.shape))
    progress = jnp.linspace(0, 1, count)[:, None, None]
    stack = jax.block_until_ready((0.3 + progress) * (z + 3 * (1 - progress) * noise))
    fits = [peers.probmetrics_temperature(y, checkpoint) for checkpoint in np.asarray(stack)]
    return harness.versus(
        f"Sweep, {count} checkpoints of 2,000×10",
        lambda: jaxcal.sweep(y, logits=stack)["optimal_temperature"],
        "probmetrics",
        fits[0] and (lambda: [fit() for fit in fits]),
        1e-4,
    )


def automatic(n: int, candidates: list[str]) -> list[Row]:
    """`select_calibrator` beside the same cross-validation of scikit-learn's curves."""
    if not (selection := peer("sklearn.model_selection")):
        return []
    y, s = harness.binary(n)
    key, fold = jax.random.key(0), np.arange(n) % 5
    curves = {
        "platt": peer("sklearn.linear_model").LogisticRegression(C=1e3),
        "isotonic": peer("sklearn.isotonic").IsotonicRegression(out_of_bounds="clip"),
    }

    def theirs() -> list[float]:
        errors = []
        for name in candidates:
            method = "predict" if name == "isotonic" else "predict_proba"
            split = selection.PredefinedSplit(fold)
            q = selection.cross_val_predict(curves[name], s[:, None], y, cv=split, method=method)
            errors.append(np.mean((q.reshape(n, -1)[:, -1] - y) ** 2))
            curves[name].fit(s[:, None], y)
        return errors

    def ours() -> jax.Array:
        options = {"candidates": candidates, "folds": fold, "loss": jaxcal.brier_score}
        return jaxcal.select_calibrator(key, y, logits=s, **options).cv_losses

    # Ours also draws 1,000 resamples to correct the winner's loss.
    case = f"Choice of {' or '.join(candidates)}, {n:,} rows"
    return [harness.versus(case, ours, "scikit-learn", theirs, 1e-3)]


def every_candidate(n: int) -> Row:
    y, s = harness.binary(n)
    return harness.versus(
        f"Choice among the default candidates, {n:,} rows",
        lambda: jaxcal.select_calibrator(jax.random.key(0), y, logits=s).corrected_loss,
        "",
        None,
        0,
    )


def run(quick: bool) -> Tables:
    rows = [*grid_search(3 if quick else 100), sweep(3 if quick else 200)]
    rows += automatic(1_000, ["platt"]) if quick else automatic(10_000, ["platt", "isotonic"])
    yield "Selection", rows if quick else [*rows, every_candidate(1_000)]
