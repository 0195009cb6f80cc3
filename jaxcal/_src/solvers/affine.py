"""Multinomial logistic regression with a ridge toward the identity, by Newton's method.

Each step is found by conjugate gradients, so the Hessian is never formed. The search stops at a
small step, not at a small gradient: under very uneven weights the heavy rows set the gradient's
scale, and the loss is almost flat in the directions that they leave free.

A step is small if it moves no log probability by more than 3e-3. If rounding hides the light rows,
the status is `MAX_ITER`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from jaxcal._src.inputs.arguments import Scalar, is_fixed
from jaxcal._src.passes import reductions
from jaxcal._src.solvers import newton

_UNEVEN = 100  # The ratio of two weights beyond which each step is solved closely.
_ROUGH, _CLOSE, _MOST_PRODUCTS = 3e-2, 1e-4, 200
_LONGEST = 5.0  # The most that a step may move a log probability.
_NEGLIGIBLE = 1e-9  # A probability whose moves do not matter.
_MOST_WHOLE, _BLOCK = 2**21, 2**17  # Logits that are held at once, and those of a block.

_Params = tuple[jax.Array, jax.Array]


class AffineOptimum(NamedTuple):
    """The W and b of softmax(W·x + b), and whether they are the optimum."""

    weights: jax.Array
    bias: jax.Array
    converged: jax.Array


class _Problem(NamedTuple):
    """The data, the ridge on W and b, and the centre and scales of the search's variables."""

    x: jax.Array
    labels: jax.Array
    share: jax.Array
    ridge: _Params
    centre: jax.Array
    scales: _Params

    def unpack(self, params: _Params) -> _Params:
        """W less the identity, and b."""
        change = params[0] * self.scales[0]
        offset = change * self.centre
        return change, params[1] * self.scales[1] - (offset.sum(1) if offset.ndim == 2 else offset)

    def expand(self, params: _Params) -> tuple[jax.Array, _Params, Any, Any]:
        """The objective, its gradient, the product with its Hessian, and a step's largest move."""
        changes, unpacked = jax.vjp(self.unpack, params)

        def log_q_of(x: jax.Array) -> jax.Array:
            return jax.nn.log_softmax(x + affine_map(x, *changes))

        kept = jnp.exp(log_q_of(self.x)) if _block_rows(self.x) is None else None

        def centred_moves(x: jax.Array, step: _Params) -> tuple[jax.Array, jax.Array]:
            q = jnp.exp(log_q_of(x)) if kept is None else kept
            return q, _centred(affine_map(x, *step), q)

        def pull(x: jax.Array, by_logit: jax.Array) -> _Params:
            return jax.vjp(lambda changes: affine_map(x, *changes), changes)[1](by_logit)[0]

        def with_ridge(pulls: _Params, at: _Params) -> _Params:
            return unpacked(jax.tree.map(lambda g, r, x: g + 2 * r * x, pulls, self.ridge, at))[0]

        def first_order(x: jax.Array, share: jax.Array, labels: jax.Array) -> Any:
            log_q, targets = log_q_of(x), _targets(labels, x)
            return -jnp.sum(share * targets * log_q), pull(x, share * (jnp.exp(log_q) - targets))

        def hessian(step: _Params) -> _Params:
            step = self.unpack(step)

            def second_order(x: jax.Array, share: jax.Array) -> _Params:
                q, moves = centred_moves(x, step)
                return pull(x, share * q * moves)

            return with_ridge(_sum_rows(second_order, self.x, self.share), step)

        def reach(step: _Params) -> jax.Array:
            def of_rows(x: jax.Array) -> jax.Array:
                q, moves = centred_moves(x, self.unpack(step))
                return jnp.max(jnp.where(q > _NEGLIGIBLE, jnp.abs(moves), 0), axis=1)

            size = _block_rows(self.x)
            each = reductions.map_in_blocks(of_rows, self.x, size) if size else of_rows(self.x)
            return jnp.max(jnp.where(self.share > 0, each, 0))

        loss, pulls = _sum_rows(first_order, self.x, self.share, self.labels)
        penalty = sum(jnp.sum(ridge * x**2) for ridge, x in zip(self.ridge, changes, strict=True))
        return loss + penalty, with_ridge(pulls, changes), hessian, reach


def _block_rows(x: jax.Array) -> int | None:
    """The rows of a block, or None if all are taken at once."""
    if not is_fixed(x.shape) or x.size <= _MOST_WHOLE or not reductions.tuned_for_cpu():
        return None
    rows = max(_BLOCK // x.shape[1], 4 * x.shape[1])  # Each block leaves up to k² sums.
    return rows if rows < len(x) else None


def _sum_rows(function: Callable[..., Any], x: jax.Array, share: jax.Array, *more: Any) -> Any:
    """Adds up the sums that a function takes over rows, whose shares it gets as a column."""

    def block(_: Any, x: jax.Array, share: jax.Array, *more: Any) -> Any:
        return function(x, share[:, None], *more)

    if (size := _block_rows(x)) is None:
        return block(None, x, share, *more)
    return reductions.sum_blocks(block, x, share, *more, most_rows=size)


def _targets(labels: jax.Array, x: jax.Array) -> jax.Array:
    return labels if labels.ndim == 2 else jax.nn.one_hot(labels, x.shape[1], dtype=x.dtype)


def affine_map(x: jax.Array, weights: jax.Array, bias: jax.Array) -> jax.Array:
    """W·x + b along the last axis, where W is a matrix or its diagonal."""
    if weights.ndim == 2:
        scaled = jnp.matmul(x, weights.T, precision="highest")
    else:
        scaled = x * jnp.broadcast_to(weights, x.shape)
    return scaled + jnp.broadcast_to(bias, x.shape)


def solve_affine(
    x: jax.Array,
    labels: jax.Array,
    share: jax.Array,
    ridge: _Params,
    valid: jax.Array,
    max_iter: Scalar,
) -> AffineOptimum:
    """Minimises the mean log loss of softmax(W·x + b), plus a ridge.

    Args:
        x: `(n, k)` finite logits, near log probabilities.
        labels: Class indices, or `(n, k)` distributions.
        share: Weights that sum to 1.
        ridge: The penalty on each square of W less the identity, which is `(k, k)`, or `(k,)` if W
            is diagonal; and that on each square of b.
        valid: Whether to solve at all.
        max_iter: The most evaluations.
    """
    problem = _Problem(
        x, labels, share, ridge, *_standardise(*lax.stop_gradient((x, share, ridge)))
    )
    fixed, eps = lax.stop_gradient(problem), jnp.finfo(x.dtype).eps
    is_uneven = jnp.any((share > 0) & (_UNEVEN * share < jnp.max(share)))
    tolerance = jnp.where(is_uneven, _CLOSE, _ROUGH).astype(x.dtype)

    def propose(point: tuple[_Params, jax.Array]) -> newton.Proposal:
        params, blur = point
        loss, gradient, hessian, reach_of = fixed.expand(params)
        # Rounding can erase the light rows from the gradient, and so fake a small step. With its
        # likely error added, in alternate directions, the steps settle only if it does not matter.
        push = -gradient[0], blur - gradient[1]
        step, _ = cg(hessian, push, tol=tolerance, maxiter=_MOST_PRODUCTS)
        reach = reach_of(step)
        step = jax.tree.map(lambda x: x / jnp.maximum(reach / _LONGEST, 1), step)
        is_small = reach <= (1e-6 if x.dtype == jnp.float64 else 3e-3)
        return newton.Proposal(loss, (params, -blur), (step, jnp.zeros_like(blur)), is_small)

    def counts(x: jax.Array, share: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.sum(share * _targets(labels, x), axis=0)

    rounding = eps * _sum_rows(counts, fixed.x, fixed.share, fixed.labels) * fixed.scales[1]
    start = jax.tree.map(jnp.zeros_like, fixed.scales), rounding
    minimum = newton.minimise(propose, newton.start_at(start, valid), jnp.asarray(max_iter), fixed)
    change, bias = problem.unpack(newton.as_optimum(_newton_step, problem, minimum.point[0]))
    identity = jnp.eye(len(bias), dtype=x.dtype) if change.ndim == 2 else 1
    return AffineOptimum(identity + change, bias, minimum.converged)


def _newton_step(problem: _Problem, params: _Params) -> _Params:
    _, gradient, hessian, _ = problem.expand(params)
    push = jax.tree.map(lambda g: lax.stop_gradient(g) - g, gradient)
    return cg(hessian, push, tol=_CLOSE / 10, maxiter=_MOST_PRODUCTS)[0]


def _standardise(x: jax.Array, share: jax.Array, ridge: _Params) -> tuple[jax.Array, _Params]:
    """Centres the features and gives them unit curvature, which saves most of the products."""
    is_full = ridge[0].ndim == 2

    def moments(x: jax.Array, share: jax.Array) -> list[jax.Array]:
        q = jax.nn.softmax(x)
        curvature = share * q * (1 - q)
        products = [
            jnp.matmul(curvature.T, power, precision="highest")
            if is_full
            else (curvature * power).sum(0)
            for power in (x, x * x)
        ]
        return [jnp.sum(curvature, axis=0), *products]

    total, first, second = _sum_rows(moments, x, share)
    by_bias = total + 2 * ridge[1]
    centre = first / (by_bias[:, None] if is_full else by_bias)
    by_weight = jnp.maximum(second - centre * first, 0) + 2 * ridge[0]
    return centre, (lax.rsqrt(by_weight), lax.rsqrt(by_bias))


def _centred(moves: jax.Array, q: jax.Array) -> jax.Array:
    """The moves of the log probabilities, from those of the logits."""
    return moves - jnp.sum(q * moves, axis=1, keepdims=True)
