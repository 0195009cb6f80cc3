"""A monotone linear spline in log-odds."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import curves
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes.ranking import rank
from jaxcal._src.protocol import entries
from jaxcal._src.protocol.calibrator import Calibrator, traced
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.floors import Floor
from jaxcal._src.solvers.logistic import Problem

KNOTS, SMOOTHNESS = 10, 0.02
_MOST_KNOTS = 100
_LEAST_RISE = 0.01  # In log-odds. It keeps scores apart where the data would have the curve flat.


class Spline(Calibrator):
    """A binary calibrator whose log-odds are piecewise linear in the model's log-odds s.

    It is σ(intercept + the integral of the slope from 0 to s). The first and the last slope
    continue beyond the ends.

    Attributes:
        knots: Log-odds, never falling.
        slopes: One between each two knots.
        intercept: The calibrated log-odds at s = 0.
        status: How the fit ended.
        eps: Probabilities are clipped to [eps, 1 - eps]. Logits are never clipped.

    Example:
        >>> curve = jaxcal.Spline(knots=[-1.0, 0.0, 1.0], slopes=[1.0, 0.5], intercept=0.0)
        >>> print(f"{curve(logits=-2.0):.3f} {curve(logits=4.0):.3f}")
        0.119 0.881
    """

    binary_only = raw_logits = learns_eps = True

    knots: ArrayLike
    slopes: ArrayLike
    intercept: ArrayLike
    status: ArrayLike = 0
    eps: Floor = static(default=EPS)

    def transform(self, logits: jax.Array) -> jax.Array:
        s = curves.finite(logits)
        knots, slopes, intercept = (
            jnp.asarray(x, s.dtype) for x in (self.knots, self.slopes, self.intercept)
        )
        rises = jnp.expand_dims(slopes, range(1, s.ndim + 1)) * _features(knots, s)
        return intercept + jnp.sum(rises, axis=0)

    @classmethod
    def estimate(
        cls,
        targets: jax.Array,
        logits: jax.Array,
        weights: jax.Array,
        knots: int = KNOTS,
        smoothness: Scalar = SMOOTHNESS,
        l2: Scalar = curves.L2,
        max_iter: Scalar = curves.MAX_ITER,
    ) -> Self:
        count = arguments.count(knots, "knots", 2, _MOST_KNOTS)
        problem, places = pose(curves.pose(targets, logits, weights, l2), count, smoothness)
        rows = jnp.sum(weights)
        return cls(places, *curves.solve(problem, rows, max_iter, curves.guard_of(problem, rows)))

    def to_entry(self) -> Entry:
        return {"method": "spline"} | entries.plain(self, "knots", "slopes", "intercept", "eps")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        knots, slopes = entries.read(entry, "knots", 1), entries.read(entry, "slopes", 1)
        if len(knots) != len(slopes) + 1 or not len(slopes):
            raise entries.damaged(f'there are {len(knots)} "knots" and {len(slopes)} "slopes"')
        if (np.diff(knots) < 0).any():
            raise entries.damaged('"knots" must rise')
        status = np.int32(Status.OK if (slopes > 0).all() else Status.NOT_RISING)
        return cls(knots, slopes, entries.read(entry, "intercept"), status, entries.read_eps(entry))

    def summary(self) -> str:
        slopes = np.asarray(self.slopes)
        return f"{len(slopes) + 1} knots, slopes from {slopes.min():.3g} to {slopes.max():.3g}"


def fit_spline(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    knots: int = 10,
    smoothness: Scalar = 0.02,
    l2: Scalar = 1e-3,
    max_iter: Scalar = 100,
    eps: float | None = None,
) -> Spline:
    """Fits a strictly rising curve of any shape to a binary model, so that it keeps the ranking.

    The calibrated log-odds are piecewise linear in the model's, with knots at evenly spaced
    quantiles, from the least score to the greatest. With m slopes a, and r the distance from the
    first decile of the log-odds to the last, the fit minimises the summed log loss plus

        smoothness/2·m·r²·Σ(aⱼ₊₁ - aⱼ)² + l2/2·(Σ(aⱼ - 1)² + intercept²).

    On little data the first penalty makes it Platt's curve, and the labels nearest the boundary
    are softened, which bounds the slopes.

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1: `(n,)`, two columns, or any shape in `Binary`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask.
        knots: How many, from 2 to 100. It is static under `jit`.
        smoothness: The pull of neighbouring slopes toward each other.
        l2: The pull toward the identity. At 0, labels are softened only if the classes separate.
        max_iter: The most passes over the data.
        eps: Probabilities are clipped to [eps, 1 - eps]. By default the fit learns a clip that
            moves only exact 0 and 1.

    Returns:
        A `Spline`. If the data rise nowhere it is flat, and the status is `NOT_RISING`.

    References:
        Eilers and Marx, "Flexible smoothing with B-splines and penalties", 1996.

    Example:
        >>> y, s = [0, 0, 1, 0, 1, 1], [-2, -1, -0.5, 0.5, 1, 2]
        >>> curve = jaxcal.fit_spline(y, logits=s, knots=3)
        >>> print(curve.knots, f"{curve(logits=2.0):.2f}")
        [-2.  -0.5  2. ] 0.87
    """
    options = curves.options(l2, max_iter) | {"knots": knots, "eps": eps}
    options |= traced(smoothness=arguments.number(smoothness, "smoothness", allow_zero=True))
    return Spline.fit(y_true, y_pred, logits=logits, sample_weight=sample_weight, **options)


def pose(line: Problem, count: int, smoothness: Scalar) -> tuple[Problem, jax.Array]:
    """The problem of a spline with `count` knots, from that of a line; and the knots."""
    found = _quantiles(line, np.append([0.1, 0.9], np.linspace(0, 1, count)))
    knots = found[2:]
    reach = jnp.where(found[1] > found[0], found[1] - found[0], knots[-1] - knots[0])
    problem = line._replace(
        features=jax.tree_util.Partial(_features, knots),
        lower=_LEAST_RISE / jnp.maximum(jnp.diff(knots), jnp.maximum(reach, 1)),
        bend=jnp.asarray(smoothness, reach.dtype) * (count - 1) * reach**2,
    )
    return problem, knots


def _quantiles(problem: Problem, shares: np.ndarray) -> jax.Array:
    """The least scores at which the weight so far reaches each share."""
    ranked = rank(problem.scores, None, problem.targets, problem.weights)
    so_far, last = jnp.cumsum(ranked.weights), jnp.sum(ranked.weights > 0) - 1
    # A share that is reached exactly must not be missed through rounding.
    wanted = jnp.asarray(shares * (1 - 1e-6), so_far.dtype) * so_far[-1]
    rows = jax.lax.map(lambda x: jnp.sum(so_far < x), wanted)  # searchsorted needs a fixed length.
    rows = jnp.where(shares < 1, jnp.minimum(rows, last), last)
    return jnp.where(last >= 0, ranked.scores[rows], 0)


def _features(knots: jax.Array, s: jax.Array) -> jax.Array:
    """How much of the way from 0 to `s` lies in each segment, along a new first axis."""
    edges = knots.at[0].set(-jnp.inf).at[-1].set(jnp.inf)
    edges = jnp.expand_dims(edges, range(1, s.ndim + 1))

    def clipped(x: jax.Array) -> jax.Array:
        return jnp.where(x < edges[:-1], edges[:-1], jnp.where(x < edges[1:], x, edges[1:]))

    return clipped(s[None]) - clipped(jnp.zeros((), s.dtype))


Spline.register("spline", fit_spline, complexity=10)
