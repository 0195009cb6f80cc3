"""Beta calibration."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import curves
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.protocol import entries
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.floors import Floor
from jaxcal._src.solvers.logistic_model import Problem, log1p_of_fraction

_NARROW = 1e-3  # Where all log-odds are smaller, the curve is Platt's to within rounding.


class Beta(Calibrator):
    """The binary calibrator σ(a·log p - b·log(1 - p) + c), which is the identity at (1, 1, 0).

    Attributes:
        a: The slope in log-odds near p = 0.
        b: The slope in log-odds near p = 1.
        c: The intercept.
        status: How the fit ended.
        eps: Probabilities are clipped to [eps, 1 - eps]. Logits are never clipped.

    Example:
        >>> print(f"{jaxcal.Beta(2.0, 1.0, 0.0)(0.5):.3f}")
        0.333
    """

    binary_only = raw_logits = learns_eps = True

    a: ArrayLike
    b: ArrayLike
    c: ArrayLike
    status: ArrayLike = 0
    eps: Floor = static(default=EPS)

    def transform(self, logits: jax.Array) -> jax.Array:
        below, above, bend = _parts(curves.finite(logits))
        a, b, c = (jnp.asarray(x, bend.dtype) for x in (self.a, self.b, self.c))
        return a * below + b * above + ((b - a) * bend + c)

    @classmethod
    def estimate(
        cls,
        targets: jax.Array,
        logits: jax.Array,
        weights: jax.Array,
        l2: Scalar = curves.L2,
        max_iter: Scalar = curves.MAX_ITER,
    ) -> Self:
        rows = jnp.sum(weights)
        problem, is_line = pose(curves.pose(targets, logits, weights, l2), rows)
        (a, b), c, status = curves.solve(problem, rows, max_iter, curves.guard_of(problem, rows))
        return cls(a, jnp.where(is_line, a, b), c, status)

    def to_entry(self) -> Entry:
        return {"method": "beta"} | entries.plain(self, "a", "b", "c", "eps")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        a, b, c = (entries.read(entry, key) for key in "abc")
        status = Status.OK if min(a, b) >= 0 and a + b > 0 else Status.NOT_RISING
        return cls(a, b, c, np.int32(status), entries.read_eps(entry))

    def summary(self) -> str:
        return ", ".join(f"{key} = {x:.5g}" for key, x in entries.plain(self, *"abc").items())


def fit_beta(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = 1e-3,
    max_iter: Scalar = 100,
    eps: float | None = None,
) -> Beta:
    """Fits a smooth rising curve whose two tails have their own slopes, to a binary model.

    The curve is σ(a·log p - b·log(1 - p) + c). The fit minimises the summed log loss plus
    l2/2·((a - 1)² + (b - 1)² + c²) over a, b ≥ 0, so the curve never reverses a ranking. On few
    rows, the labels nearest the boundary are softened, which bounds the slopes.

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1: `(n,)`, two columns, or any shape in `Binary`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask.
        l2: The pull toward the identity. At 0, labels are softened only if the classes separate.
        max_iter: The most passes over the data.
        eps: Probabilities are clipped to [eps, 1 - eps]. By default the fit learns a clip that
            moves only exact 0 and 1.

    Returns:
        A `Beta`. If no rising curve beats the base rate, a = b = 0 and the status is `NOT_RISING`.

    References:
        Kull, Silva Filho and Flach, "Beta calibration", AISTATS 2017.

    Example:
        >>> curve = jaxcal.fit_beta([0, 0, 1, 0, 1, 1], logits=[-2, -1, -0.5, 0.5, 1, 2], l2=0)
        >>> print(f"{curve.a:.2f} {curve.b:.2f} {curve(logits=2.0):.3f}")
        1.35 1.35 0.937
    """
    options = curves.options(l2, max_iter)
    return Beta.fit(y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps, **options)


def pose(line: Problem, rows: jax.Array) -> tuple[Problem, jax.Array]:
    """The problem of a beta fit, from that of a line; and whether it is still a line's."""
    # Near p = 1/2 the two features are one line, whose huge slopes would cancel.
    reach = jnp.max(jnp.abs(line.scores))
    is_line = (reach < _NARROW) & (line.penalty < _NARROW * reach**2 * rows)
    return line._replace(features=jax.tree_util.Partial(_features, is_line), lower=0.0), is_line


def _parts(s: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """min(s, 0), max(s, 0) and log(1 + exp(-|s|))."""
    below, above = jnp.where(s < 0, s, 0), jnp.where(s < 0, 0, s)
    return below, above, log1p_of_fraction(jnp.exp(below - above))


def _features(is_line: jax.Array, s: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log p and -log(1 - p), from log-odds; or the log-odds alone."""
    below, above, bend = _parts(s)
    return jnp.where(is_line, s, below - bend), jnp.where(is_line, 0, above + bend)


Beta.register("beta", fit_beta, complexity=3)
