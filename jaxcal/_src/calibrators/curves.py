"""What the logistic curves share: Platt's, beta and the spline."""

import math

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import MASK_DEPTH, Predictions
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.solvers.logistic import Line, Problem, solve_logistic

_MASK_RATIO = 1e4  # A mask dwarfs the other scores; scores that are all huge are not masks.
_CERTAIN = 1e18  # Log-odds beyond this are always masks: they would overflow when squared.
_LARGEST = 1e30


def log_odds(predictions: Predictions) -> jax.Array:
    """Class 1's finite log-odds. Probabilities are clipped to [eps, 1 - eps]."""
    eps = predictions.eps
    limit = _LARGEST if predictions.is_logits else math.log1p(-eps) - math.log(eps)
    return jnp.clip(predictions.positive_class().logits(), -limit, limit)


def pose(samples: Samples, l2: jax.Array, smoothing: jax.Array | bool = False) -> Problem:
    """The logistic problem of a Platt fit, to which other curves add their features."""
    s, y, w = log_odds(samples.predictions).ravel(), samples.outcomes().ravel(), samples.weights
    ones = jnp.sum(w.ravel() * y)
    smoothed = y * (ones + 1) / (ones + 2) + (1 - y) / (samples.total - ones + 2)
    # A row whose wrong class is masked has no loss at any positive slope.
    ordinary = jnp.where(jnp.abs(s) < MASK_DEPTH, samples.share.ravel(), 0)
    typical = ratio(jnp.sum(jnp.where(ordinary > 0, ordinary * jnp.abs(s), 0)), jnp.sum(ordinary))
    depth = jnp.where(typical > 0, jnp.maximum(MASK_DEPTH, _MASK_RATIO * typical), _CERTAIN)
    idle = (jnp.abs(s) >= depth) & (y == (s > 0))
    return Problem(
        jnp.where(idle, 0, s),
        jnp.where(smoothing, smoothed, y),
        jnp.where(idle, 0, samples.share.ravel()),
        ratio(jnp.asarray(l2, s.dtype), samples.total),
    )


def solve(problem: Problem, valid: jax.Array, max_iter: jax.Array) -> Line:
    """The solution, which is void if a traced penalty is out of range."""
    for penalty in (problem.penalty, problem.bend):
        valid &= arguments.in_range(penalty, allow_zero=True)
    return calls.void_unless(valid, solve_logistic(problem, valid, max_iter))
