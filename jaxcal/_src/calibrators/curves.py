"""What the logistic curves share: Platt's, beta and the spline."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.status import Status
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.inputs.predictions import MASK_DEPTH
from jaxcal._src.passes import calls, columns
from jaxcal._src.protocol.calibrator import traced
from jaxcal._src.solvers.logistic import Guard, Line, Problem, solve_logistic

L2, MAX_ITER = 1e-3, 100
_MASK_RATIO = 1e4  # A mask dwarfs the other scores; scores that are all huge are not masks.
_CERTAIN = 1e18  # Log-odds beyond this are always masks: they would overflow when squared.
_LARGEST = 1e30


def finite(log_odds: jax.Array) -> jax.Array:
    """Log-odds that a slope can multiply."""
    return jnp.clip(log_odds, -_LARGEST, _LARGEST)


def options(l2: Scalar, max_iter: Scalar) -> dict[str, Any]:
    """Checks the options that every curve has."""
    return traced(
        l2=arguments.number(l2, "l2", allow_zero=True),
        max_iter=arguments.number(max_iter, "max_iter"),
    )


def platt_targets(y: jax.Array, ones: jax.Array, rows: jax.Array) -> jax.Array:
    """Moves 1 to (N₊ + 1)/(N₊ + 2) and 0 to 1/(N₋ + 2), for N₊ `ones` among the `rows`."""
    return y * (ones + 1) / (ones + 2) + (1 - y) / (jnp.maximum(rows - ones, 0) + 2)


def pose(targets: jax.Array, logits: jax.Array, weights: jax.Array, l2: Scalar) -> Problem:
    """The problem of a Platt fit, with penalties on the summed loss. Other curves add features."""
    s, w = finite(logits), weights * ratio(1, jnp.sum(weights))
    # A row whose wrong class is masked has no loss at any positive slope.
    ordinary = jnp.where(jnp.abs(s) < MASK_DEPTH, w, 0)
    typical = ratio(*columns.totals(jnp.where(ordinary > 0, ordinary * jnp.abs(s), 0), ordinary))
    depth = jnp.where(typical > 0, jnp.maximum(MASK_DEPTH, _MASK_RATIO * typical), _CERTAIN)
    idle = (jnp.abs(s) >= depth) & (targets == (s > 0))
    return Problem(jnp.where(idle, 0, s), targets, jnp.where(idle, 0, w), jnp.asarray(l2, s.dtype))


def guard_of(posed: Problem, rows: jax.Array) -> Guard:
    """The guard of a flexible curve. Without a penalty it is exact unless the classes separate."""
    return Guard(rows, posed.penalty > 0)


def solve(posed: Problem, rows: jax.Array, max_iter: Scalar, guard: Guard | None = None) -> Line:
    """The solution for weights that stand for `rows`. It is NaN if a penalty is out of range.

    A curve with bounded slopes that does not rise is made flat at the base rate.
    """
    problem = posed._replace(penalty=ratio(posed.penalty, rows), bend=ratio(posed.bend, rows))
    valid = rows > 0
    for penalty in (problem.penalty, problem.bend):
        valid &= arguments.in_range(penalty, allow_zero=True)
    line = solve_logistic(problem, valid, jnp.asarray(max_iter), guard)
    if problem.lower is not None:
        flat = (line.status == Status.NOT_RISING) & jnp.all(jnp.asarray(problem.lower) >= 0)
        rate = ratio(*columns.totals(problem.weights * problem.targets, problem.weights))
        least = jnp.maximum(0.5 / (rows + 1), 1e-6)  # An absent class counts as half a row.
        level = jax.scipy.special.logit(jnp.clip(rate, least, 1 - least))
        line = line._replace(a=jnp.where(flat, 0, line.a), b=jnp.where(flat, level, line.b))
    return calls.nan_unless(valid, line)
