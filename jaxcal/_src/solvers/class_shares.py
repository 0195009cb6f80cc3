"""The bias b in softmax(z + b) that matches given class shares, or that estimates new ones.

With m the mean of q = softmax(z + b) and G that of q·qᵀ, both are Newton's method on m = shares:

- To match, the shares are given. The objective is mean logsumexp(z + b) - shares·b, whose Hessian
  is diag(m) - G.
- To estimate, the shares are source·exp(b). The objective is Σ shares - mean logsumexp(z + b).
  It is convex in the shares, and its Hessian in their relative changes is G. A step
  of EM would put diag(m) in its place, and needs thousands when the model is weak.

A diagonal term, |gradient| / radius, keeps each step within about that radius.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from jaxcal._src.base.numerics import below, times
from jaxcal._src.inputs.arguments import is_fixed
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.passes import reductions, rescaling
from jaxcal._src.passes.shortcut import if_all
from jaxcal._src.solvers import newton

_MOST_DENSE = 64  # With more classes, G is not formed: products with it read the rows.
_BLOCK_ELEMENTS = 2**17
_SUBSAMPLE_FROM_ROWS = 2**17
_MOST_PASSES, _CG_STEPS = 150, 50
_LAST_STEP = 2e-3  # It leaves an error near its square.
_DEEPEST_CUT = 0.02  # One step leaves at least this much of an estimated share.
_LEAST_RADIUS, _MOST_RADIUS = 4.0, 1e3

Product = Callable[[jax.Array], jax.Array]


class _Pass(NamedTuple):
    """The means of logsumexp(z + b) and of q, and the product with G."""

    log_total: jax.Array
    mean: jax.Array
    gram: Product


class _Model(NamedTuple):
    """An objective at one bias, with its gradient, its Hessian, and that Hessian's rough size."""

    value: jax.Array
    gradient: jax.Array
    hessian: Product
    scale: jax.Array


class _Problem(NamedTuple):
    table: Any  # Logits, or `Predictions` that can be rescaled.
    weights: jax.Array
    shares: jax.Array
    pull: jax.Array | float = 0.0


def match_shares(
    predictions: Predictions, weights: jax.Array, shares: jax.Array, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The bias at which the mean of softmax(z + b) is `shares`, and whether it was found.

    Args:
        predictions: Of n rows. Those of weight zero may hold anything.
        weights: `(n,)`, summing to 1.
        shares: `(k,)`, positive and summing to 1.
        wanted: Whether to solve at all.
    """
    return _solve(
        _matching,
        lambda step: step,
        _Problem(_table(predictions, weights), weights, shares),
        wanted,
    )


def estimate_shares(
    predictions: Predictions,
    weights: jax.Array,
    source: jax.Array,
    pull: jax.Array,
    wanted: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The most likely class shares of rows whose predictions assume `source`.

    `pull` is the weight of one more row, labelled as `source`, which keeps every share positive.
    The other arguments and the second result are as in `match_shares`.
    """

    def as_bias(step: jax.Array) -> jax.Array:
        return jnp.log1p(jnp.maximum(step, _DEEPEST_CUT - 1))

    problem = _Problem(_table(predictions, weights), weights, source, pull)
    bias, converged = _solve(_estimating, as_bias, problem, wanted)
    return jax.nn.softmax(jnp.log(source) + bias), converged


def _matching(problem: _Problem, bias: jax.Array) -> _Model:
    found, shares = _read(problem, bias), problem.shares

    def hessian(v: jax.Array) -> jax.Array:
        # Adding a constant to b changes nothing, so the last term holds it in place.
        return found.mean * v - found.gram(v) + shares * jnp.sum(shares * v)

    value = found.log_total - jnp.sum(shares * bias)
    return _Model(value, found.mean - shares, hessian, found.mean + shares)


def _estimating(problem: _Problem, bias: jax.Array) -> _Model:
    found, added = _read(problem, bias), problem.pull * problem.shares
    shares, seen = (problem.shares + added) * jnp.exp(bias), found.mean + added
    value = jnp.sum(shares - added * bias) - found.log_total
    return _Model(value, shares - seen, lambda v: found.gram(v) + added * v, seen)


def logits_of(predictions: Predictions, weights: jax.Array) -> jax.Array:
    """`(n, k)` logits, of which the largest in each row is near 0."""
    z = predictions.keep(weights > 0).class_logits()
    if predictions.is_binary or not predictions.is_logits:
        return z
    return below(z, lax.stop_gradient(jnp.max(z, axis=-1, keepdims=True)))


def _table(predictions: Predictions, weights: jax.Array) -> Predictions | jax.Array:
    as_they_are = rescaling.applies_to(predictions) and predictions.classes <= _MOST_DENSE
    return predictions if as_they_are else logits_of(predictions, weights)


def _read(problem: _Problem, bias: jax.Array) -> _Pass:
    table, weights = problem[:2]
    if len(bias) > _MOST_DENSE:
        log_total, q = _shifted(table, weights, bias)
        return _Pass(log_total, times(q, weights), lambda v: times(q, times(v, q) * weights))

    def of_logits(_: object, z: jax.Array, weights: jax.Array) -> tuple[jax.Array, ...]:
        log_total, q = _shifted(z, weights, bias)
        weighted = q * weights[None]
        return log_total, jnp.sum(weighted, axis=1), times(weighted, q.T)

    def of_probabilities(_: object, p: jax.Array, weights: jax.Array) -> tuple[jax.Array, ...]:
        p = dataclasses.replace(table, values=p).keep(weights > 0).values
        top = lax.stop_gradient(jnp.max(bias))
        p, factors = jnp.where(p < 0, 0, p), jnp.exp(bias - top)
        total = times(p, factors)
        gram = times((p * (weights / total**2)[:, None]).T, p) * jnp.outer(factors, factors)
        return jnp.sum(weights * (top + jnp.log(total))), jnp.sum(gram, axis=0), gram

    total = functools.partial(reductions.sum_blocks, most_rows=_BLOCK_ELEMENTS // len(bias))
    if isinstance(table, Predictions):
        log_total, mean, gram = if_all(
            rescaling.is_mild(bias),
            lambda: total(of_probabilities, table.values, weights),
            lambda: total(of_logits, logits_of(table, weights), weights),
        )
    else:
        log_total, mean, gram = total(of_logits, table, weights)
    return _Pass(log_total, mean, lambda v: jnp.sum(gram * v[None], axis=1))


def _shifted(z: jax.Array, weights: jax.Array, bias: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Σ weights·logsumexp(z + b), and q as `(k, n)`: a CPU works along the last axis."""
    shifted = z.T + bias[:, None]
    top = lax.stop_gradient(jnp.max(shifted, axis=0, keepdims=True))
    e = jnp.exp(shifted - top)
    total = jnp.sum(e, axis=0, keepdims=True)
    return jnp.sum(weights[None] * (top + jnp.log(total))), e * (1 / total)


def _step(at: _Model, radius: jax.Array | float) -> jax.Array:
    rounding = 16 * jnp.finfo(at.scale.dtype).eps * at.scale
    damping = lax.stop_gradient(jnp.abs(at.gradient) / radius + rounding)
    size = lax.stop_gradient(at.scale) + damping

    def product(v: jax.Array) -> jax.Array:
        return at.hessian(v) + damping * v

    # Under shard_map, cg fails on a constant that does not vary as the rest does.
    tol, atol, most = newton.varying_with((1e-4, 0.0, _CG_STEPS), size)
    return cg(product, -at.gradient, M=lambda v: v / size, tol=tol, atol=atol, maxiter=most)[0]


def _plain_step(model: Callable[..., _Model], problem: _Problem, bias: jax.Array) -> jax.Array:
    return _step(model(problem, bias), _MOST_RADIUS)


def _solve(
    model: Callable[..., _Model], as_bias: Product, problem: _Problem, wanted: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Minimises from a bias of 0, or on many rows from the optimum of a few."""
    problem = newton.varying_with(problem, wanted)
    start, rows = jnp.zeros_like(problem.shares), problem.weights.shape
    is_large = is_fixed(rows) and rows[0] >= _SUBSAMPLE_FROM_ROWS
    if is_large and (few := reductions.subsample(problem[:2], rows)):
        sample = problem._replace(table=few[0], weights=few[1] / jnp.sum(few[1]))
        rough, converged = _search(model, as_bias, sample, start, wanted & jnp.any(few[1] > 0))
        start = jnp.where(converged, rough, start)
    bias, converged = _search(model, as_bias, problem, start, wanted)
    return newton.as_optimum(functools.partial(_plain_step, model), problem, bias), converged


def _search(
    model: Callable[..., _Model],
    as_bias: Product,
    problem: _Problem,
    bias: jax.Array,
    wanted: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """A point is a bias and a radius, which follows the last step."""
    fixed, dtype = lax.stop_gradient(problem), problem.shares.dtype

    def propose(point: tuple[jax.Array, jax.Array]) -> newton.Proposal:
        bias, radius = point
        at = model(fixed, bias)
        step = _step(at, radius)
        rounding = 16 * jnp.finfo(dtype).eps * (1 + jnp.max(jnp.abs(bias)))
        is_level = jnp.all(jnp.abs(at.gradient) <= rounding * at.scale)
        is_small = jnp.max(jnp.abs(step)) < _LAST_STEP
        step = jnp.where(is_level & ~is_small, 0, step)
        # The value starts below log k + 2. Moved away from 0, its size tells how it is rounded.
        return newton.Proposal(at.value - 20, point, (step, radius), is_small | is_level)

    def move(point: tuple[jax.Array, ...], step: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        radius = jnp.clip(2 * jnp.max(jnp.abs(step[0])), _LEAST_RADIUS, _MOST_RADIUS)
        return point[0] + as_bias(step[0]), radius

    start = newton.start_at((bias, jnp.array(_LEAST_RADIUS, dtype)), wanted)
    found = newton.minimise(propose, start, _MOST_PASSES, fixed, move)
    return found.point[0], found.converged
