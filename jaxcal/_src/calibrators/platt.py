"""Platt scaling."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import entries
from jaxcal._src.calibrators.base import Calibrator, as_logits
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import MASK_DEPTH, Predictions, require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.solvers.logistic import Problem, solve_logistic

PLATT_EPS = 1e-6
_MASK_RATIO = 1e4  # A mask dwarfs the other scores; scores that are all huge are not masks.
_CERTAIN = 1e18  # Log-odds beyond this are always masks: they would overflow when squared.


class Platt(Calibrator):
    """The binary calibrator σ(a·logit(p) + b), with p clipped to [eps, 1 - eps].

    Attributes:
        a: The slope. Below 1, the model was overconfident.
        b: The intercept.
        items: The number of fitting rows: the sum of their weights, rounded.
        status: How the fit ended.
        eps: The clip. Logits are never clipped.
    """

    binary_only = True

    a: Any
    b: Any
    items: Any = 0
    status: Any = 0
    eps: float = static(default=PLATT_EPS)

    def to_entry(self) -> Entry:
        if self.eps != PLATT_EPS:
            raise ValueError(f"a stored Platt curve clips at 1e-6, but eps is {self.eps}")
        return entries.plain(self, "a", "b") | {"items": int(self.items)}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        a, b = entries.read(entry, "a"), entries.read(entry, "b")
        status = np.int32(Status.OK if a > 0 else Status.NOT_RISING)
        return cls(a, b, entries.read_count(entry, "items"), status)

    def summary(self) -> str:
        return f"a = {float(self.a):.5g}, b = {float(self.b):.5g}"

    def _calibrate(self, predictions: Predictions) -> Predictions:
        s = jnp.clip(_log_odds(predictions), -1e30, 1e30)
        a, b = jnp.asarray(self.a, s.dtype), jnp.asarray(self.b, s.dtype)
        return as_logits(a * s + b, predictions)


def fit_platt(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    l2: Any = 1e-3,
    max_iter: Any = 100,
    smoothing: bool = False,
    eps: float = PLATT_EPS,
) -> Platt:
    """Fits σ(a·logit(p) + b), minimising the summed log loss + l2/2·((a - 1)² + b²) (Platt, 1999).

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1, or two columns.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask.
        l2: The pull toward the identity, which keeps separable data finite.
        max_iter: The most passes over the data.
        smoothing: Use Platt's targets, (N₊ + 1)/(N₊ + 2) and 1/(N₋ + 2), for 1 and 0.
        eps: Probabilities are clipped to [eps, 1 - eps].

    Example:
        >>> curve = jaxcal.fit_platt([0, 0, 1, 0, 1, 1], logits=[-2, -1, -0.5, 0.5, 1, 2], l2=0)
        >>> print(f"{curve.a:.3f} {curve(logits=2.0):.3f}")
        1.351 0.937
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps)
    require_binary(inputs.predictions, "fit_platt")
    l2 = arguments.number(l2, "l2", allow_zero=True)
    return calls.run(_fit, inputs, smoothing, l2, arguments.number(max_iter, "max_iter"))


@calls.uses_eps
def _fit(samples: Samples, smoothing: Any, l2: Any, max_iter: Any) -> Platt:
    problem = pose(samples, smoothing, l2)
    return solve(problem, samples.total, samples.valid, max_iter, samples.raw.eps)


def pose(samples: Samples, smoothing: Any, l2: Any) -> Problem:
    """The logistic problem of a Platt fit."""
    s, y, w = _log_odds(samples.predictions).ravel(), samples.outcomes().ravel(), samples.weights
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


def solve(problem: Problem, total: jax.Array, valid: jax.Array, max_iter: Any, eps: float) -> Platt:
    """The curve that solves `problem`, whose weights stood for `total` rows."""
    valid &= arguments.in_range(problem.penalty, allow_zero=True)
    line = solve_logistic(problem, valid, max_iter)
    items = jnp.round(total).astype(jnp.int32)
    return calls.void_unless(valid, Platt(line.a, line.b, items, line.status, eps))


def _log_odds(predictions: Predictions) -> jax.Array:
    s = predictions.positive_class().logits()
    if predictions.is_logits:
        return s
    limit = math.log1p(-predictions.eps) - math.log(predictions.eps)
    return jnp.clip(s, -limit, limit)


Platt.register("platt", fit_platt, complexity=2)
