"""Multinomial logistic regression with a ridge toward the identity, by Newton's method.

Each step is found by conjugate gradients, so the Hessian is never formed. The search stops at a
small step, not at a small gradient: under very uneven weights the heavy rows set the gradient's
scale, and the loss is almost flat in the directions that they leave free.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from jaxcal._src.inputs.arguments import Scalar
from jaxcal._src.solvers import newton

_UNEVEN = 100  # The ratio of two weights beyond which each step is solved closely.
_ROUGH, _CLOSE, _MOST_PRODUCTS = 3e-2, 1e-4, 200
_LONGEST = 5.0  # The most that a step may move a log probability.
_NEGLIGIBLE = 1e-9  # A probability whose moves do not matter.

_Params = tuple[jax.Array, jax.Array]


class AffineOptimum(NamedTuple):
    """The W and b of softmax(W·x + b), and whether they are the optimum."""

    weights: jax.Array
    bias: jax.Array
    converged: jax.Array


class _Problem(NamedTuple):
    """The data, the ridge on W and b, and the centre and scales of the search's variables."""

    x: jax.Array
    targets: jax.Array
    share: jax.Array
    ridge: _Params
    centre: jax.Array
    scales: _Params

    def unpack(self, params: _Params) -> _Params:
        """W less the identity, and b."""
        change = params[0] * self.scales[0]
        offset = change * self.centre
        return change, params[1] * self.scales[1] - (offset.sum(1) if offset.ndim == 2 else offset)

    def expand(self, params: _Params) -> tuple[jax.Array, jax.Array, _Params, Any]:
        """The objective, the probabilities, the gradient and the product with the Hessian."""

        def linear(params: _Params) -> tuple[jax.Array, _Params]:
            return affine_map(self.x, *self.unpack(params)), self.unpack(params)

        (moves, changes), transpose = jax.vjp(linear, params)

        def pull(by_logit: jax.Array, changes: _Params) -> _Params:
            by_change = jax.tree.map(lambda ridge, x: 2 * ridge * x, self.ridge, changes)
            return transpose((self.share * by_logit, by_change))[0]

        def hessian(step: _Params) -> _Params:
            moves, changes = linear(step)
            return pull(q * _centred(moves, q), changes)

        log_q = jax.nn.log_softmax(self.x + moves)
        q = jnp.exp(log_q)
        penalty = sum(jnp.sum(ridge * x**2) for ridge, x in zip(self.ridge, changes, strict=True))
        loss = penalty - jnp.sum(self.share * self.targets * log_q)
        return loss, q, pull(q - self.targets, changes), hessian


def affine_map(x: jax.Array, weights: jax.Array, bias: jax.Array) -> jax.Array:
    """W·x + b along the last axis, where W is a matrix or its diagonal."""
    if weights.ndim == 2:
        scaled = jnp.matmul(x, weights.T, precision="highest")
    else:
        scaled = x * jnp.broadcast_to(weights, x.shape)
    return scaled + jnp.broadcast_to(bias, x.shape)


def solve_affine(
    x: jax.Array,
    targets: jax.Array,
    share: jax.Array,
    ridge: _Params,
    valid: jax.Array,
    max_iter: Scalar,
) -> AffineOptimum:
    """Minimises the mean log loss of softmax(W·x + b), plus a ridge.

    Args:
        x: `(n, k)` finite logits, near log probabilities.
        targets: `(n, k)` distributions.
        share: `(n, 1)` weights that sum to 1.
        ridge: The penalty on each square of W less the identity, which is `(k, k)`, or `(k,)` if W
            is diagonal; and that on each square of b.
        valid: Whether to solve at all.
        max_iter: The most evaluations.
    """
    problem = _Problem(
        x, targets, share, ridge, *_standardise(*lax.stop_gradient((x, share, ridge)))
    )
    fixed, eps = lax.stop_gradient(problem), jnp.finfo(x.dtype).eps
    is_uneven = jnp.any((share > 0) & (_UNEVEN * share < jnp.max(share)))
    tolerance = jnp.where(is_uneven, _CLOSE, _ROUGH).astype(x.dtype)

    def propose(point: tuple[_Params, jax.Array]) -> newton.Proposal:
        params, blur = point
        loss, q, gradient, hessian = fixed.expand(params)
        # Rounding can erase the light rows from the gradient, and so fake a small step. With its
        # likely error added, in alternate directions, the steps settle only if it does not matter.
        push = -gradient[0], blur - gradient[1]
        step, _ = cg(hessian, push, tol=tolerance, maxiter=_MOST_PRODUCTS)
        moves = _centred(affine_map(fixed.x, *fixed.unpack(step)), q)
        reach = jnp.max(jnp.where((fixed.share > 0) & (q > _NEGLIGIBLE), jnp.abs(moves), 0))
        step = jax.tree.map(lambda x: x / jnp.maximum(reach / _LONGEST, 1), step)
        is_small = reach <= (1e-6 if x.dtype == jnp.float64 else 3e-3)
        return newton.Proposal(loss, (params, -blur), (step, jnp.zeros_like(blur)), is_small)

    rounding = eps * jnp.sum(fixed.share * fixed.targets, axis=0) * fixed.scales[1]
    start = jax.tree.map(jnp.zeros_like, fixed.scales), rounding
    minimum = newton.minimise(propose, newton.start_at(start, valid), jnp.asarray(max_iter), fixed)
    change, bias = problem.unpack(newton.as_optimum(_newton_step, problem, minimum.point[0]))
    identity = jnp.eye(len(bias), dtype=x.dtype) if change.ndim == 2 else 1
    return AffineOptimum(identity + change, bias, minimum.converged)


def _newton_step(problem: _Problem, params: _Params) -> _Params:
    _, _, gradient, hessian = problem.expand(params)
    push = jax.tree.map(lambda g: lax.stop_gradient(g) - g, gradient)
    return cg(hessian, push, tol=_CLOSE / 10, maxiter=_MOST_PRODUCTS)[0]


def _standardise(x: jax.Array, share: jax.Array, ridge: _Params) -> tuple[jax.Array, _Params]:
    """Centres the features and gives them unit curvature, which saves most of the products."""
    q = jax.nn.softmax(x)
    curvature, is_full = share * q * (1 - q), ridge[0].ndim == 2
    first, second = (
        jnp.matmul(curvature.T, power, precision="highest")
        if is_full
        else (curvature * power).sum(0)
        for power in (x, x * x)
    )
    by_bias = jnp.sum(curvature, axis=0) + 2 * ridge[1]
    centre = first / (by_bias[:, None] if is_full else by_bias)
    by_weight = jnp.maximum(second - centre * first, 0) + 2 * ridge[0]
    return centre, (lax.rsqrt(by_weight), lax.rsqrt(by_bias))


def _centred(moves: jax.Array, q: jax.Array) -> jax.Array:
    """The moves of the log probabilities, from those of the logits."""
    return moves - jnp.sum(q * moves, axis=1, keepdims=True)
