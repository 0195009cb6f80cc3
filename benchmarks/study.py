"""How far each estimate of a chosen model's loss is from the truth, with models really trained."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxcal
from benchmarks.harness import Row, Tables

FEATURES, FOLDS, DRAWS, POOL = 12, 10, 300, 40_000


def fit(config: Any, X: jax.Array, y: jax.Array, w: jax.Array) -> jax.Array:
    """A ridge classifier on a subset of the features."""
    used, weighted = config["features"], X.T * w
    gram = (weighted @ X) * jnp.outer(used, used) + config["penalty"] * jnp.eye(FEATURES)
    return jnp.linalg.solve(gram, used * (weighted @ y))


def error(slope: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
    return (X @ slope) * y <= 0


def cross_validation_trial(n: int, count: int, key: jax.Array) -> tuple[Any, jax.Array]:
    """The estimates' errors in 0/1 loss, and whether the interval covers the truth."""
    keys = jax.random.split(key, 6)
    truth = 0.4 * jax.random.normal(keys[0], (FEATURES,))
    X = jax.random.normal(keys[1], (n, FEATURES))
    y = jnp.sign(X @ truth + jax.random.normal(keys[2], (n,)))
    configs = {
        "features": jax.random.bernoulli(keys[3], 0.7, (count, FEATURES)).at[:, 0].set(True) * 1.0,
        "penalty": 10 ** jax.random.uniform(keys[4], (count,), minval=-1, maxval=2),
    }
    select = functools.partial(jaxcal.cross_validate, keys[5], fit, error, configs, X, y, FOLDS)
    result = select(draws=DRAWS)

    def outer_fold(number: jax.Array) -> jax.Array:
        held = result.folds == number
        config = select(sample_weight=~held, draws=1).best_config
        return jnp.sum(held * error(fit(config, X, y, 1.0 - held), X, y))

    # For Gaussian features the error rate is the angle between the prediction and the latent.
    slope = fit(result.best_config, X, y, jnp.ones(n))
    known = jnp.arccos(slope @ truth / jnp.sqrt((slope @ slope) * (truth @ truth + 1))) / jnp.pi
    estimates = {
        "Plain minimum": result.cv_loss,
        "Tibshirani": result.tibshirani.corrected_loss,
        "Bootstrap": result.corrected_loss,
        "Nested": jnp.sum(jax.lax.map(outer_fold, jnp.arange(FOLDS))) / n,
    }
    return _errors(estimates, known, result.bootstrap.interval)


@functools.partial(jax.jit, static_argnums=0)
def checkpoints(count: int) -> tuple[jax.Array, jax.Array]:
    """A pool's labels, and its logits at `count` checkpoints of an MLP that comes to overfit."""
    keys = jax.random.split(jax.random.key(0), 6)
    X = jax.random.normal(keys[0], (1_000 + POOL, FEATURES))
    y = jax.random.categorical(keys[1], X @ (0.6 * jax.random.normal(keys[2], (FEATURES, 5))))
    params = [
        0.2 * jax.random.normal(k, s) for k, s in [(keys[3], (FEATURES, 32)), (keys[4], (32, 5))]
    ]
    adam = optax.adam(2e-2)

    def predict(params: Any, X: jax.Array) -> jax.Array:
        return jax.nn.relu(X @ params[0]) @ params[1]

    def step(carry: Any, rows: jax.Array) -> tuple[Any, Any]:
        gradient = jax.grad(lambda p: jaxcal.log_loss(y[rows], logits=predict(p, X[rows])))(
            carry[0]
        )
        updates, state = adam.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], updates), state), carry[0]

    batches = jax.random.randint(keys[5], (400, 32), 0, 1_000)
    path = jax.lax.scan(step, (params, adam.init(params)), batches)[1]
    saved = [layer[400 // count - 1 :: 400 // count] for layer in path]
    return y[1_000:], jax.vmap(predict, (0, None))(saved, X[1_000:])


def checkpoint_trial(n: int, y: jax.Array, stack: jax.Array, key: jax.Array) -> tuple[Any, Any]:
    """The same for `select_checkpoint` on `n` rows of the pool, in log loss on the whole pool."""
    first, second = jax.random.split(key)
    rows = jax.random.randint(first, (n,), 0, len(y))
    options = {"draws": DRAWS, "intercept": False}
    found = jaxcal.select_checkpoint(second, y[rows], logits=stack[:, rows], **options)
    known = jaxcal.log_loss(y, logits=stack[found.best] / found.calibrator.temperature)
    estimates = {
        "Plain minimum": found.refinement_loss,
        "Cross-fitted": found.cv_loss,
        "Tibshirani": found.tibshirani.corrected_loss,
        "Bootstrap": found.bootstrap.corrected_loss,
    }
    return _errors(estimates, known, found.interval)


def _errors(estimates: dict[str, jax.Array], known: jax.Array, interval: jax.Array) -> Any:
    covered = (interval[0] <= known) & (known <= interval[1])
    return [{name: value - known} for name, value in estimates.items()], covered


def summarise(trial: Any, trials: int, *data: jax.Array) -> Row:
    """Each estimate's bias and RMSE, as "bias / RMSE"."""
    keys = jax.random.split(jax.random.key(1), trials)
    errors, covered = jax.jit(lambda *xs: jax.lax.map(functools.partial(trial, *xs), keys))(*data)
    cells = {
        name: f"{np.mean(e):+.3f} / {np.sqrt(np.mean(np.square(e))):.3f}"
        for entry in errors
        for name, e in entry.items()
    }
    return cells | {"Interval covers": f"{np.mean(covered):.0%}"}


def run(quick: bool) -> Tables:
    trials, counts = (2, [4]) if quick else (200, [10, 100])
    rows = [
        {"n": n, "Configurations": count}
        | summarise(functools.partial(cross_validation_trial, n, count), trials)
        for n, count in itertools.product([40] if quick else [40, 100, 500], counts)
    ]
    yield "Cross-validation: bias / RMSE in 0/1 loss", rows
    rows = [
        {"n": n, "Checkpoints": count}
        | summarise(functools.partial(checkpoint_trial, n), trials, *checkpoints(count))
        for n, count in itertools.product([50] if quick else [50, 200, 1_000], counts)
    ]
    yield "Checkpoints: bias / RMSE in log loss", rows
