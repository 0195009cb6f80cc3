"""Multinomial logistic regression with a ridge toward the identity, by L-BFGS.

L-BFGS stops at a small gradient, which under very uneven weights is not enough: the heavy rows
set its scale, and in the directions that they leave free the loss is almost flat. There Newton's
method follows, whose step shows how far the optimum still is. It also follows where rounding hides
any further fall of the loss from L-BFGS.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.scipy.sparse.linalg import cg

from jaxcal._src.inputs.arguments import Scalar

_UNEVEN = 100  # The ratio of two weights beyond which a small gradient is not trusted.
_PATIENCE = 5  # L-BFGS gives up after this many steps that do not lower the loss.
_NEWTON_STEPS, _CG_STEPS = 30, 200
_SETTLED = 1e-2  # The last Newton step moves no log probability by more than this.

_Params = tuple[jax.Array, jax.Array]


class AffineOptimum(NamedTuple):
    """The W and b of softmax(W·x + b), and whether they are the optimum."""

    weights: jax.Array
    bias: jax.Array
    converged: jax.Array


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
    unit: jax.Array,
    valid: jax.Array,
    max_iter: Scalar,
    *,
    full: bool,
) -> AffineOptimum:
    """Minimises the mean log loss of softmax(W·x + b), plus a ridge.

    Args:
        x: `(n, k)` log probabilities.
        targets: `(n, k)` distributions.
        share: `(n, 1)` weights that sum to 1.
        unit: The penalty on the squares of b and of W's diagonal less 1. Off the diagonal it is
            k - 1 times that.
        valid: Whether to solve at all.
        max_iter: The most steps of each method.
        full: Whether W is a matrix, or only its diagonal.
    """
    k = x.shape[-1]
    identity = jnp.eye(k, dtype=x.dtype) if full else jnp.ones(k, x.dtype)
    penalty = unit * (identity + (1 - identity) * (k - 1))

    # The search works on centred features, scaled to unit curvature at the start. Raw log
    # probabilities are far from centred, and take several times as many steps.
    curvature = share * jnp.exp(x) * (1 - jnp.exp(x))
    by_bias = jnp.sum(curvature, axis=0) + 2 * unit
    first_moment, second_moment = (_pair(curvature, power, full) for power in (x, x * x))
    centre = first_moment / (by_bias[:, None] if full else by_bias)
    by_weight = jnp.maximum(second_moment - centre * first_moment, 0) + 2 * penalty

    def unpack(params: _Params) -> _Params:
        change = params[0] * lax.rsqrt(by_weight)
        offset = jnp.sum(change * centre, axis=1) if full else change * centre
        return change, params[1] * lax.rsqrt(by_bias) - offset

    def log_q(params: _Params) -> jax.Array:
        change, bias = unpack(params)
        return jax.nn.log_softmax(affine_map(x, identity + change, bias))

    def objective(params: _Params) -> jax.Array:
        change, bias = unpack(params)
        ridge = jnp.sum(penalty * change**2) + unit * jnp.sum(bias**2)
        return ridge - jnp.sum(share * targets * log_q(params))

    def reach(params: _Params, step: _Params) -> jax.Array:
        return jnp.max(jnp.where(share > 0, jnp.abs(jax.jvp(log_q, (params,), (step,))[1]), 0))

    start = jnp.zeros_like(by_weight), jnp.zeros_like(by_bias)
    params, is_flat, is_stalled = _lbfgs(objective, start, valid, max_iter)
    uneven = jnp.any((share > 0) & (_UNEVEN * share < jnp.max(share)))
    doubtful = valid & (uneven | is_stalled)
    rounding = jnp.finfo(x.dtype).eps * jnp.sum(share * targets, axis=0) * lax.rsqrt(by_bias)
    params, is_settled = _newton(objective, reach, rounding, params, doubtful, max_iter)
    change, bias = unpack(params)
    return AffineOptimum(identity + change, bias, jnp.where(doubtful, is_settled, is_flat))


def _lbfgs(
    objective: Callable[[_Params], jax.Array], start: _Params, wanted: jax.Array, max_iter: Scalar
) -> tuple[_Params, jax.Array, jax.Array]:
    """Runs L-BFGS, and says whether the gradient became small, or else the loss ceased to fall."""
    solver = optax.lbfgs()
    tolerance = 1e-8 if start[0].dtype == jnp.float64 else 1e-5

    def is_steep(gradient: _Params) -> jax.Array:
        return ~(optax.tree.norm(gradient, ord="inf") <= tolerance)

    def step(carry: Any) -> Any:
        params, state, value, gradient, steps, idle = carry
        updates, state = solver.update(
            gradient, state, params, value=value, grad=gradient, value_fn=objective
        )
        value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        params = optax.apply_updates(params, updates)
        idle += (value >= carry[2]).astype(idle.dtype)
        return params, state, value.astype(carry[2].dtype), gradient, steps + 1, idle

    params, _, _, gradient, _, idle = lax.while_loop(
        lambda carry: wanted & is_steep(carry[3]) & (carry[4] < max_iter) & (carry[5] < _PATIENCE),
        step,
        (start, solver.init(start), *jax.value_and_grad(objective)(start), 0, jnp.int32(0)),
    )
    return params, ~is_steep(gradient), is_steep(gradient) & (idle == _PATIENCE)


def _newton(
    objective: Callable[[_Params], jax.Array],
    reach: Callable[[_Params, _Params], jax.Array],
    rounding: jax.Array,
    start: _Params,
    wanted: jax.Array,
    max_iter: Scalar,
) -> tuple[_Params, jax.Array]:
    """Runs Newton's method until a step's `reach` is small, and says whether it became so."""

    def step(carry: Any) -> Any:
        params, _, steps = carry
        gradient, hessian = jax.linearize(jax.grad(objective), params)
        # Rounding can erase the light rows from the gradient, and so fake a small step. With its
        # likely error added, the steps settle only if it does not matter.
        blurred = gradient[0], gradient[1] + jnp.where(steps % 2 == 0, rounding, -rounding)
        newton, _ = cg(hessian, blurred, tol=1e-4, maxiter=_CG_STEPS)
        size = reach(params, newton)
        # While no log probability moves by more than 1, the curvature holds and the loss falls.
        moved = optax.tree.add_scale(params, -1 / jnp.maximum(size, 1), newton)
        return optax.tree.where(jnp.isfinite(size), moved, params), size, steps + 1

    most = jnp.minimum(max_iter, _NEWTON_STEPS)
    params, size, _ = lax.while_loop(
        lambda carry: wanted & (carry[1] > _SETTLED) & (carry[2] < most),
        step,
        (start, jnp.ones_like(start[1][0]), 0),
    )
    return params, size <= _SETTLED


def _pair(left: jax.Array, right: jax.Array, full: bool) -> jax.Array:
    """Sums over rows of products of columns: all pairs, or each column with its own."""
    return jnp.matmul(left.T, right, precision="highest") if full else jnp.sum(left * right, axis=0)
