"""Platt scaling."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import curves
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.protocol import entries
from jaxcal._src.protocol.calibrator import Calibrator, traced
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.floors import Floor
from jaxcal._src.solvers.logistic import Guard

PLATT_EPS = 1e-6


class Platt(Calibrator):
    """The binary calibrator σ(a·logit(p) + b), with p clipped to [eps, 1 - eps].

    Attributes:
        a: The slope. Below 1, the model was overconfident.
        b: The intercept.
        items: The number of fitting rows: the sum of their weights, rounded.
        status: How the fit ended.
        eps: The clip. Logits are never clipped.

    Example:
        >>> print(f"{jaxcal.Platt(a=0.5, b=0.0)(0.9):.2f}")
        0.75
    """

    binary_only = raw_logits = learns_eps = True

    a: ArrayLike
    b: ArrayLike
    items: ArrayLike = 0
    status: ArrayLike = 0
    eps: Floor = static(default=PLATT_EPS)

    def transform(self, logits: jax.Array) -> jax.Array:
        s = curves.finite(logits)
        return jnp.asarray(self.a, s.dtype) * s + jnp.asarray(self.b, s.dtype)

    @classmethod
    def estimate(
        cls,
        targets: jax.Array,
        logits: jax.Array,
        weights: jax.Array,
        l2: Scalar = 1e-3,
        max_iter: Scalar = 100,
        smoothing: bool | jax.Array = False,
        guard: bool = True,
    ) -> Self:
        problem, rows = curves.pose(targets, logits, weights, l2), jnp.sum(weights)
        smoothed = curves.platt_targets(targets, jnp.sum(weights * targets), rows)
        problem = problem._replace(targets=jnp.where(smoothing, smoothed, targets))
        a, b, status = curves.solve(problem, rows, max_iter, Guard(rows, False) if guard else None)
        return cls(a, b, jnp.round(rows).astype(jnp.int32), status)

    def to_entry(self) -> Entry:
        a, b, eps = entries.plain(self, "a", "b", "eps").values()
        if math.isclose(eps, PLATT_EPS, rel_tol=1e-5):
            return {"a": a, "b": b, "items": int(np.asarray(self.items))}
        # A runtime that finds "a" and "b" clips at 1e-6. A spline of one segment has its own clip.
        return {"method": "spline", "knots": [0.0, 1.0], "slopes": [a], "intercept": b, "eps": eps}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        a, b = entries.read(entry, "a"), entries.read(entry, "b")
        status = np.int32(Status.OK if a > 0 else Status.NOT_RISING)
        return cls(a, b, entries.read_count(entry, "items"), status)

    def summary(self) -> str:
        return "a = {a:.5g}, b = {b:.5g}".format(**entries.plain(self, "a", "b"))


def fit_platt(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = 1e-3,
    max_iter: Scalar = 100,
    smoothing: bool = False,
    eps: float | None = None,
) -> Platt:
    """Fits a slope and an intercept to the log-odds of a binary model.

    The curve is σ(a·logit(p) + b). The fit minimises the summed log loss plus l2/2·((a - 1)² + b²).
    If a threshold separates the classes, the labels nearest it are softened, which bounds a.

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1: `(n,)`, two columns, or any shape in `Binary`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask.
        l2: The pull toward the identity, which keeps separable data finite.
        max_iter: The most passes over the data.
        smoothing: Use Platt's targets, (N₊ + 1)/(N₊ + 2) and 1/(N₋ + 2), for 1 and 0.
        eps: Probabilities are clipped to [eps, 1 - eps]. By default that is 1e-6 if it touches
            no row, and otherwise the fit learns a clip that moves only exact 0 and 1.

    Returns:
        A `Platt`. Its status is `NOT_RISING` if a ≤ 0, and `SEPARABLE` if one class is absent.

    References:
        Platt, "Probabilistic outputs for support vector machines and comparisons to regularized
        likelihood methods", 1999.

    Example:
        >>> curve = jaxcal.fit_platt([0, 0, 1, 0, 1, 1], logits=[-2, -1, -0.5, 0.5, 1, 2], l2=0)
        >>> print(f"{curve.a:.3f} {curve(logits=2.0):.3f}")
        1.351 0.937
    """
    options = curves.options(l2, max_iter) | traced(smoothing=smoothing)
    return Platt.fit(y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps, **options)


Platt.register("platt", fit_platt, complexity=2)
