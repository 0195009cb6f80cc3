"""Platt's curve, beta and the spline as one program, for a caller that fits all three.

They are one logistic regression on other features. With the features chosen by a traced index,
the solver is compiled once.
"""

import dataclasses

import jax
import jax.numpy as jnp

from jaxcal._src.calibrators import beta, curves, spline
from jaxcal._src.calibrators.beta import Beta
from jaxcal._src.calibrators.platt import Platt
from jaxcal._src.calibrators.spline import Spline
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.protocol import floors
from jaxcal._src.solvers.logistic import Guard


def fit_curve(samples: Samples, index: jax.Array) -> tuple[Platt, Beta, Spline]:
    """Member `index` of the result is that method's default fit. The others mean nothing."""
    # The floors differ only where they touch no row.
    platt_floor = floors.settle(samples, Platt.eps, learn=True, clip=True)[1]
    samples, floor = floors.settle(samples, Beta.eps, learn=True, clip=True)
    data = samples.outcomes(), samples.predictions.logits(), samples.weights
    line, rows = curves.pose(*(x.ravel() for x in data), curves.L2), samples.total
    tails, is_line = beta.pose(line, rows)
    segments, knots = spline.pose(line, spline.KNOTS, spline.SMOOTHNESS)
    problem = line._replace(
        features=jax.tree_util.Partial(_features, index, tails.features, segments.features),
        lower=jnp.where(index == 2, segments.bounds(knots[1:]), jnp.where(index == 1, 0, -jnp.inf)),
        bend=jnp.where(index == 2, segments.bend, 0),
    )
    a, b, status = curves.solve(problem, rows, curves.MAX_ITER, Guard(rows, index > 0))
    fits = (
        Platt(a[0], b, jnp.round(rows).astype(jnp.int32), status, platt_floor),
        Beta(a[0], jnp.where(is_line, a[0], a[1]), b, status, floor),
        Spline(knots, a, b, status, floor),
    )
    return tuple(dataclasses.replace(fit, fitted_columns=samples.raw.columns) for fit in fits)  # type: ignore[return-value]


def _features(
    index: jax.Array, tails: jax.tree_util.Partial, segments: jax.tree_util.Partial, s: jax.Array
) -> jax.Array:
    (below, above), table = tails(s), segments(s)
    row = jnp.arange(len(table))[:, None]
    few = jnp.where(
        index == 0, jnp.where(row == 0, s[None], 0), jnp.where(row == 0, below[None], above[None])
    )
    return jnp.where(index == 2, table, jnp.where(row < 2, few, 0))
