"""Cross-validation beside GridSearchCV, and a sweep beside a probmetrics loop."""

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
    selection, ridge = peer("sklearn.model_selection"), peer("sklearn.linear_model").Ridge()
    X, y = datasets.load_diabetes(return_X_y=True)
    grid, key = {"alpha": np.geomspace(1e-3, 10, penalties)}, jax.random.key(0)
    search = selection.GridSearchCV(
        ridge, grid, cv=10, scoring="neg_mean_squared_error", refit=False
    )

    def ours() -> jax.Array:
        result = jaxcal.cross_validate(key, fit_ridge, squared_error, grid, X, y, 10, shuffle=False)
        return result.fold_losses

    def theirs() -> list[np.ndarray]:
        scores = search.fit(X, y).cv_results_
        return [-scores[f"split{fold}_test_score"] for fold in range(10)]

    case = f"Ridge on diabetes, 10 folds × {penalties} penalties"
    return [harness.versus(case, ours, "GridSearchCV", theirs, 1e-4)]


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


def run(quick: bool) -> Tables:
    yield "Selection", [*grid_search(3 if quick else 100), sweep(3 if quick else 200)]
