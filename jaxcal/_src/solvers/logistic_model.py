"""A penalised logistic regression on a few features of one score, and its passes over the data."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcal._src.base.numerics import ratio
from jaxcal._src.passes import columns, reductions
from jaxcal._src.passes.reductions import SUM
from jaxcal._src.solvers.bounded_step import Quadratic, dot

_FOLD = 2  # A CPU stops vectorising these terms if more are unrolled.
_BLOCK_ROWS = 2**15  # The features of so many rows stay in its cache.


class Point(NamedTuple):
    """The log-odds a·(f - centre) + level."""

    a: jax.Array
    level: jax.Array
    centre: jax.Array

    def intercept(self) -> jax.Array:
        return self.level - dot(self.a, self.centre)

    def recentred(self, centre: jax.Array) -> "Point":
        return Point(self.a, self.level + dot(self.a, centre - self.centre), centre)


class Problem(NamedTuple):
    """Minimise Σ weight·loss(σ(a·f + b)) + penalty/2·(‖a - 1‖² + b²) + bend/2·‖diff(a)‖².

    Attributes:
        scores: A vector of finite values.
        targets: The share of class 1.
        weights: They sum to 1 at most.
        penalty: The pull toward the identity.
        intercept_penalty: If given, it replaces `penalty` on b².
        lower: If given, the least value of the slopes.
        features: Maps the scores to f, each of whose members rises with the score: a tuple of a
            few arrays, or many stacked. By default f is the score.
        bend: The pull of neighbouring slopes toward each other.
    """

    scores: jax.Array
    targets: jax.Array
    weights: jax.Array
    penalty: jax.Array
    intercept_penalty: jax.Array | None = None
    lower: jax.Array | float | None = None
    features: jax.tree_util.Partial | None = None
    bend: jax.Array | float = 0.0

    @property
    def pull_on_b(self) -> jax.Array:
        return self.penalty if self.intercept_penalty is None else self.intercept_penalty

    def evaluate(self, scores: jax.Array) -> Sequence[jax.Array] | jax.Array:
        return (scores,) if self.features is None else self.features(scores)

    def table(self, scores: jax.Array) -> jax.Array:
        """The features of a vector of scores, one feature a row."""
        return jnp.asarray(self.evaluate(scores))

    def bounds(self, like: jax.Array) -> jax.Array:
        return jnp.full_like(like, -jnp.inf if self.lower is None else self.lower)

    def cost(self, point: Point) -> jax.Array:
        """The penalties."""
        on_a = self.penalty * jnp.sum((point.a - 1) ** 2)
        on_b = self.pull_on_b * point.intercept() ** 2
        return (on_a + on_b + self.bend * jnp.sum(jnp.diff(point.a) ** 2)) / 2


class Expansion(NamedTuple):
    """The objective near a point, to second order.

    Attributes:
        loss: Its value.
        slopes: Its change with the slopes, when the level follows them.
        pull: Its derivative by the level.
        stiffness: Its second derivative by the level.
        shift: The move to the centre at which the level and the slopes do not interact.
        covariance: Of the features, with each row weighed by its curvature.
    """

    loss: jax.Array
    slopes: Quadratic
    pull: jax.Array
    stiffness: jax.Array
    shift: jax.Array
    covariance: jax.Array

    def level_step(self, d_a: jax.Array) -> jax.Array:
        """The best change of the level, given that of the slopes."""
        return -ratio(self.pull, self.stiffness) - dot(self.shift, d_a)


class Overview(NamedTuple):
    """What is known of a problem before the first step.

    Attributes:
        low: The least score.
        high: The greatest.
        mean_score: Σ weight·score.
        separated: Whether a threshold separates the classes, but for rows that lie on it.
        one_class: Whether a class is absent.
        floor: The loss of a step at that threshold.
    """

    low: jax.Array
    high: jax.Array
    mean_score: jax.Array
    separated: jax.Array
    one_class: jax.Array
    floor: jax.Array


def extremes(scores: jax.Array, targets: jax.Array, weights: jax.Array) -> list[jax.Array]:
    """The greatest and the least score of class 0, then those of class 1; infinite if absent."""

    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        return [jnp.where((w > 0) & has, x, -jnp.inf) for has in (t < 1, t > 0) for x in (s, -s)]

    found = columns.maxima(terms, scores, targets, weights)
    return [found[0], -found[1], found[2], -found[3]]


def inspect(problem: Problem) -> Overview:
    """The overview, in two light passes."""
    high_0, low_0, high_1, low_1 = extremes(*problem[:3])
    high, low = jnp.maximum(high_0, high_1), jnp.minimum(low_0, low_1)
    rising, falling = high_0 <= low_1, high_1 <= low_0

    def shares(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        tied = jnp.where(s == jnp.where(rising, high_0, high_1), w, 0)
        return [tied * t, tied * (1 - t), w * s]

    ones, zeros, mean_score = columns.sum_terms(shares, *problem[:3])
    entr = jax.scipy.special.entr
    return Overview(
        jnp.where(low <= high, low, 0),
        jnp.where(low <= high, high, 0),
        mean_score,
        rising | falling,
        jnp.minimum(high_0, high_1) == -jnp.inf,
        entr(ones) + entr(zeros) - entr(ones + zeros),
    )


def expand(problem: Problem, point: Point, *, differentiable: bool = False) -> Expansion:
    """Expands the objective at `point`, in one pass."""
    is_small = columns.is_small(problem.scores)
    few = isinstance(jax.eval_shape(Problem.evaluate, problem, problem.scores), tuple)
    sums = functools.partial(_sum_terms if few and not is_small else _multiply, point)
    loss, g0, h0, g1, h1, h2 = (
        sums(problem, reductions.reduce_plainly)
        if differentiable or is_small
        else _in_blocks(sums, problem)
    )
    on_a, on_b, b = problem.penalty, problem.pull_on_b, point.intercept()
    # Eliminating the level leaves sums of positive terms, where a determinant would cancel.
    mean, identity = ratio(h1, h0), jnp.eye(len(h1), dtype=h1.dtype)
    spread = h2 - jnp.outer(h1, mean)
    spread = jnp.where(identity > 0, jnp.maximum(spread, jnp.finfo(h2.dtype).eps * h2), spread)
    lever = point.centre + mean
    hessian = spread + on_a * identity + jnp.outer(on_b * ratio(h0, h0 + on_b) * lever, lever)
    shift = ratio(h1 - on_b * point.centre, h0 + on_b)
    gradient = g1 - shift * g0 + on_a * (point.a - 1) - on_b * (point.centre + shift) * b
    return Expansion(
        loss + problem.cost(point),
        Quadratic(hessian, gradient, problem.bend, point.a),
        g0 + on_b * b,
        h0 + on_b,
        shift,
        ratio(spread, h0),
    )


def log1p_of_fraction(x: jax.Array) -> jax.Array:
    """log(1 + x) for x in [0, 1]. In float32 it is a series, which a CPU vectorises."""
    if x.dtype == jnp.float64:
        return jnp.log1p(x)
    z = x / (2 + x)  # log(1 + x) = 2·atanh(z), and z ≤ 1/3.
    series = jnp.full_like(z, 2 / 13)
    for power in range(11, 0, -2):
        series = 2 / power + z * z * series
    return z * series


def _in_blocks(
    sums: Callable[[Problem, reductions.Reducer], list[jax.Array]], problem: Problem
) -> list[jax.Array]:
    def of_block(
        reduce: reductions.Reducer, s: jax.Array, w: jax.Array, t: jax.Array
    ) -> list[jax.Array]:
        return sums(problem._replace(scores=s[:, 0], targets=t, weights=w), reduce)

    rows = problem.scores[:, None], problem.weights, problem.targets
    return reductions.sum_blocks(of_block, *rows, most_rows=_BLOCK_ROWS)


def logistic_terms(u: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
    """Each row's weighted loss at log-odds `u`, and its two derivatives, exact in the tails."""
    sign = jnp.where(u >= 0, 1, -1).astype(u.dtype)
    e = jnp.exp(-sign * u)
    unlikely = e / (1 + e)
    against = jnp.where(u >= 0, 1 - t, t)
    loss = w * (log1p_of_fraction(e) + against * sign * u)
    return [loss, w * sign * (against - unlikely), w * unlikely * (1 - unlikely)]


def _sum_terms(point: Point, problem: Problem, reduce: reductions.Reducer) -> list[jax.Array]:
    """The sums over few features, fused with no array between."""
    size = len(point.a)
    pairs = [(i, j) for i in range(size) for j in range(i + 1)]

    def terms(s: jax.Array, t: jax.Array, w: jax.Array) -> list[jax.Array]:
        xs = [f - point.centre[j] for j, f in enumerate(problem.evaluate(s))]
        u = sum((point.a[j] * x for j, x in enumerate(xs)), point.level)
        loss, residual, curvature = logistic_terms(u, t, w)
        linear = [factor * x for factor in (residual, curvature) for x in xs]
        return [loss, residual, curvature, *linear, *(curvature * xs[i] * xs[j] for i, j in pairs)]

    sums = reduce(terms, (SUM,) * (3 + 2 * size + len(pairs)), *problem[:3], fold=_FOLD)
    g1, h1, h2 = sums[3 : 3 + size], sums[3 + size : 3 + 2 * size], sums[3 + 2 * size :]
    square = [[h2[pairs.index((max(i, j), min(i, j)))] for j in range(size)] for i in range(size)]
    return [*sums[:3], jnp.array(g1), jnp.array(h1), jnp.array(square)]


def _multiply(point: Point, problem: Problem, _: reductions.Reducer) -> list[jax.Array]:
    """The sums over many features or few rows, as one matrix product."""
    x = problem.table(problem.scores) - point.centre[:, None]
    u = dot(point.a, x) + point.level
    terms = jnp.stack(logistic_terms(u, *problem[1:3]))
    left, right = (
        jnp.concatenate([terms, terms[2:] * x]),
        jnp.pad(x, ((1, 0), (0, 0)), constant_values=1),
    )
    sums = jnp.matmul(left, right.T, precision="highest")
    return [*sums[:3, 0], sums[1, 1:], sums[2, 1:], sums[3:, 1:]]
