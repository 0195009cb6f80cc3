"""Platt's curve, beta, the spline and a temperature as one program, for a caller that fits all.

They are one logistic regression on other features. With the features chosen by a traced index,
the solver is compiled once.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import beta, curves, spline
from jaxcal._src.calibrators.beta import Beta
from jaxcal._src.calibrators.platt import PLATT_EPS, Platt
from jaxcal._src.calibrators.spline import Spline
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.protocol import floors
from jaxcal._src.protocol.calibrator import with_layout
from jaxcal._src.solvers.bounded_step import dot
from jaxcal._src.solvers.logistic import Guard

_HELD_AT_ZERO = 1e3  # A penalty on the intercept, beside a mean loss whose curvature is under 1/4.
_LEAST_SLOPE = 1e-20


def fit_curve(
    samples: Samples, weights: jax.Array, index: jax.Array
) -> tuple[tuple[Platt, Beta, Spline, Temperature], jax.Array]:
    """The fits under `weights`, and the log-odds that member `index` gives to all the samples.

    That member is its method's default fit, and the others mean nothing. The temperature is a
    line through the origin, with the guard and the floor of a curve.
    """
    given, samples = samples.predictions, samples._replace(weights=weights)
    # The floors differ only where they touch no row.
    platt_floor = floors.settle(samples, PLATT_EPS, learn=True, clip=True)[1]
    samples, floor = floors.settle(samples, EPS, learn=True, clip=True)
    data = samples.outcomes(), samples.predictions.logits(), samples.weights
    targets, logits, counts = (x.ravel() for x in data)
    line, rows = curves.pose(targets, logits, counts, curves.L2), samples.total
    tails, is_line = beta.pose(line, rows)
    segments, knots = spline.pose(line, spline.KNOTS, spline.SMOOTHNESS)
    problem = line._replace(
        features=jax.tree_util.Partial(_features, index, tails.features, segments.features),
        lower=jnp.where(index == 2, segments.bounds(knots[1:]), jnp.where(index == 0, -jnp.inf, 0)),
        intercept_penalty=jnp.where(index == 3, _HELD_AT_ZERO, ratio(line.penalty, rows)),
        bend=jnp.where(index == 2, segments.bend, 0),
    )
    a, b, status = curves.solve(problem, rows, curves.MAX_ITER, Guard(rows, index > 0))
    plain = jnp.where(status == Status.NOT_RISING, Status.NO_SIGNAL, status)
    fits = (
        Platt(a[0], b, jnp.round(rows).astype(jnp.int32), status, platt_floor),
        Beta(a[0], jnp.where(is_line, a[0], a[1]), b, status, floor),
        Spline(knots, a, b, status, floor),
        Temperature(1 / jnp.maximum(a[0], _LEAST_SLOPE), jnp.zeros_like(b), plain, floor),
    )
    s = curves.finite(floors.apply(given, floor, clip=True).logits())
    log_odds = dot(a, problem.table(s.ravel())).reshape(s.shape) + jnp.where(index == 3, 0, b)
    laid_out: Any = tuple(with_layout(fit, samples.raw.columns) for fit in fits)
    return laid_out, log_odds


def _features(
    index: jax.Array, tails: jax.tree_util.Partial, segments: jax.tree_util.Partial, s: jax.Array
) -> jax.Array:
    (below, above), table = tails(s), segments(s)
    row = jnp.arange(len(table))[:, None]
    few = jnp.where(
        index != 1, jnp.where(row == 0, s[None], 0), jnp.where(row == 0, below[None], above[None])
    )
    return jnp.where(index == 2, table, jnp.where(row < 2, few, 0))
