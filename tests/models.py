"""Ridge regression in the form that `cross_validate` takes."""

import jax.numpy as jnp


def fit_ridge(config, X, y, w):
    centre, level = jnp.average(X, axis=0, weights=w), jnp.average(y, weights=w)
    X = X - centre[None]
    gram, moment = (jnp.matmul(X.T * w[None], x, precision="highest") for x in (X, y - level))
    slope = jnp.linalg.solve(gram + config["alpha"] * jnp.eye(len(gram)), moment)
    return slope, level - jnp.sum(centre * slope)


def squared_error(params, X, y):
    return (jnp.matmul(X, params[0], precision="highest") + params[1] - y) ** 2
