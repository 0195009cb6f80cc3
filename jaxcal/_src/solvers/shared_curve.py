"""The slopes of one rising curve g for all classes, in softmax(g(x)), by Newton's method.

g(x) = Σ aⱼ·uⱼ(x), where uⱼ ≤ 0 is how far x is below the top of segment j, at most its width. So
the loss is convex in the slopes a. Where uⱼ ≠ 0, every higher segment's u is minus its width, so
the Hessian needs no sums over the classes but those of u and u².
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.numerics import below
from jaxcal._src.inputs.predictions import widen
from jaxcal._src.passes import reductions
from jaxcal._src.passes.reductions import SUM, Reducer
from jaxcal._src.passes.softmax import Rows
from jaxcal._src.solvers import newton
from jaxcal._src.solvers.bounded_step import Quadratic, minimise_above, minimise_holding

KNOTS = (-12.0, -8.0, -6.0, -4.0, -2.0, -1.0, -0.3)
LEAST_SLOPE = 0.01

_DEEPEST = -1e6  # A class this far down has no probability at any slope.
_TOPS = np.array([*KNOTS, 0])
_WIDTHS = np.diff(_TOPS, prepend=_DEEPEST)
_BLOCK_ELEMENTS = 2**16
_LAST_STEP = 3e-3  # It leaves an error near its square.
_MOST_PASSES = 60


class _Problem(NamedTuple):
    rows: Rows
    beta: jax.Array
    bend: jax.Array
    guard: jax.Array


def curve(x: jax.Array, slopes: jax.Array) -> jax.Array:
    """g(x) for log probabilities x, with g(0) = 0. It keeps -inf."""
    finite = jnp.where(x == -jnp.inf, 0, x)
    # No term falls, so rounding cannot reverse two classes.
    g = slopes[0] * jnp.minimum(finite - KNOTS[0], 0)
    for at, knot in enumerate(KNOTS[:-1], 1):
        g += slopes[at] * jnp.clip(finite - KNOTS[at], knot - KNOTS[at], 0)
    g += slopes[-1] * jnp.maximum(finite, KNOTS[-1])
    return jnp.where(x == -jnp.inf, x, g)


def solve_curve(
    rows: Rows, beta: jax.Array, bend: jax.Array, guard: jax.Array, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Minimises the log loss, plus bend·Σ(aⱼ₊₁ - aⱼ)² + guard·mean(a), over a ≥ `LEAST_SLOPE`.

    Args:
        rows: Logits z, with x = log softmax(βz). Their weights sum to 1.
        beta: The inverse temperature.
        bend: The penalty on changes of slope.
        guard: That on the mean slope, which keeps it finite when there is no mistake.
        wanted: Whether to solve at all.

    Returns:
        The slopes, with their implicit derivative, and whether they are the optimum.
    """
    problem = _Problem(rows, beta, bend, guard)
    fixed = lax.stop_gradient(problem)
    block = max(1, _BLOCK_ELEMENTS // rows.logits.shape[-1])

    def propose(slopes: jax.Array) -> newton.Proposal:
        derivatives = functools.partial(_derivatives, beta=fixed.beta, slopes=slopes)
        loss, *found = reductions.sum_blocks(derivatives, *fixed.rows[:4], most_rows=block)
        loss += fixed.bend * jnp.sum(jnp.diff(slopes) ** 2) + fixed.guard * jnp.mean(slopes)
        step = minimise_above(_model(fixed, slopes, *found), LEAST_SLOPE - slopes)
        return newton.Proposal(1 + loss, slopes, step, jnp.max(jnp.abs(step)) < _LAST_STEP)

    start = newton.start_at(jnp.ones(len(_TOPS), rows.top.dtype), wanted)
    found = newton.minimise(propose, start, _MOST_PASSES, fixed)
    slopes = jnp.maximum(found.point, LEAST_SLOPE)
    return newton.as_optimum(_plain_step, problem, slopes), found.converged


def _model(
    problem: _Problem, slopes: jax.Array, gradient: jax.Array, hessian: jax.Array
) -> Quadratic:
    return Quadratic(hessian, gradient + problem.guard / len(slopes), 2 * problem.bend, slopes)


def _plain_step(problem: _Problem, slopes: jax.Array) -> jax.Array:
    rows, plainly = problem.rows[:4], reductions.reduce_plainly
    _, *found = _derivatives(plainly, *rows, beta=problem.beta, slopes=slopes)
    is_held = slopes <= LEAST_SLOPE * (1 + 1e-4)
    return minimise_holding(_model(problem, slopes, *found), is_held, jnp.zeros_like(slopes))


def _log_probabilities(
    z: jax.Array, weights: jax.Array, top: jax.Array, beta: jax.Array
) -> jax.Array:
    d = jnp.where(weights[..., None] > 0, below(widen(z), top[..., None]), 0)
    is_deep = lax.stop_gradient(beta * d) < _DEEPEST
    u = jnp.where(is_deep, _DEEPEST, beta * jnp.where(is_deep, 0, d))
    return u - jnp.log(jnp.sum(jnp.exp(u), axis=-1, keepdims=True))


def _depths(x: jax.Array) -> jax.Array:
    """Each uⱼ(x), on a new first axis."""
    tops, widths = (jnp.asarray(v, x.dtype).reshape(-1, *[1] * x.ndim) for v in (_TOPS, _WIDTHS))
    return jnp.clip(x[None] - tops, -widths, 0)


def _derivatives(
    reduce: Reducer,
    z: jax.Array,
    weights: jax.Array,
    top: jax.Array,
    labels: jax.Array,
    *,
    beta: jax.Array,
    slopes: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The weighted sums of the loss, its gradient and its Hessian."""
    x = _log_probabilities(z, weights, top, beta)
    peak = curve(jnp.max(x, axis=-1), slopes)
    e, u = jnp.exp(curve(x, slopes) - peak[..., None]), _depths(x)
    total = jnp.sum(e, axis=-1)
    y = labels if labels.ndim == x.ndim else jax.nn.one_hot(labels, x.shape[-1], dtype=x.dtype)
    e, y = (jnp.broadcast_to(v, u.shape) for v in (e, y))
    moments = reduce(lambda u, e, y: [e * u, e * u * u, y * u], (SUM,) * 3, u, e, y)
    mean, square, true = (v.reshape(len(slopes), -1) for v in moments)
    w, total = weights.reshape(1, -1), total.reshape(1, -1)
    mean, square = mean / total, square / total
    loss = jnp.log(total) + peak.reshape(1, -1) - jnp.sum(slopes[:, None] * true, 0, keepdims=True)
    # For j below l, the covariance is -E[uⱼ]·(width of l + E[uₗ]).
    rest = jnp.asarray(_WIDTHS, x.dtype)[:, None] + mean
    upper = jnp.triu(jnp.matmul(-w * mean, rest.T, precision="highest"), 1)
    hessian = upper + upper.T + jnp.diag(jnp.sum(w * (square - mean**2), axis=1))
    return jnp.sum(w * loss), jnp.sum(w * (mean - true), axis=1), hessian
