"""Curve scaling: a temperature, and then one rising curve that all classes share."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import tempering
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls, softmax
from jaxcal._src.protocol import entries
from jaxcal._src.protocol.calibrator import Calibrator, samples_of, traced
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.protocol.floors import Floor
from jaxcal._src.solvers.shared_curve import KNOTS, curve, solve_curve
from jaxcal._src.solvers.temperature import Optimum, find_optimum, guard_gap

_BEND = 5.0


class CurveScaling(Calibrator):
    """The calibrator softmax(g(log softmax(z / T))), where g rises and is piecewise linear.

    Attributes:
        temperature: T.
        slopes: The eight slopes of g, from the least likely classes up. Its knots are at the log
            probabilities -12, -8, -6, -4, -2, -1 and -0.3.
        status: How the fit ended.
        eps: The floor of a probability before its logarithm.

    Example:
        >>> import numpy as np
        >>> print(f"{jaxcal.CurveScaling(1.0, np.full(8, 2.0))(0.75):.1f}")
        0.9
    """

    raw_logits = learns_eps = True

    temperature: Scalar
    slopes: jax.Array | np.ndarray
    status: Scalar = 0
    eps: Floor = static(default=EPS)

    def transform(self, logits: jax.Array) -> jax.Array:
        u = tempering.divided(logits, jnp.asarray(self.temperature, logits.dtype), -jnp.inf)
        return curve(jax.nn.log_softmax(u), jnp.asarray(self.slopes, logits.dtype))

    @classmethod
    def estimate(
        cls, targets: jax.Array, logits: jax.Array, weights: jax.Array, l2: Scalar = _BEND
    ) -> Any:
        samples = samples_of(targets, logits, weights)
        return curve_after(samples, find_optimum(samples, guarded=True), l2)

    def to_entry(self) -> Entry:
        fields = entries.plain(self, "temperature", "slopes", "eps")
        return {"method": "curve_scaling", "knots": list(KNOTS)} | fields

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        temperature, slopes = entries.read(entry, "temperature"), entries.read(entry, "slopes", 1)
        if tuple(entries.read(entry, "knots", 1)) != KNOTS or len(slopes) != len(KNOTS) + 1:
            raise entries.damaged(f'"knots" must be {list(KNOTS)}, with one more of "slopes"')
        if temperature <= 0 or min(slopes) <= 0:
            raise entries.damaged('"temperature" and "slopes" must be positive for it to rise')
        return cls(temperature, slopes, np.int32(Status.OK), entries.read_eps(entry))

    def summary(self) -> str:
        temperature, slopes = np.asarray(self.temperature, float), np.asarray(self.slopes, float)
        return f"T = {temperature:.5g}, slopes from {min(slopes):.3g} to {max(slopes):.3g}"


def fit_curve_scaling(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = _BEND,
    eps: float | None = None,
) -> CurveScaling:
    """Fits one rising curve for all classes, for a model whose tail needs another temperature.

    It fits a temperature, and then the slopes a ≥ 0.01 of a piecewise-linear map of the log
    probabilities. They minimise the summed log loss plus l2·Σ(aⱼ₊₁ - aⱼ)². That is nine numbers
    for any number of classes, and the order of each row's classes is kept.

    Args:
        y_true: Labels: indices, or one-hot or soft rows.
        y_pred: Probabilities: `(n,)` if binary, else `(..., k)`; or a `Binary` or `Multiclass`.
        logits: Logits instead.
        sample_weight: Weights or a boolean mask.
        l2: The strength of the pull toward a temperature alone.
        eps: The floor of a probability before its logarithm. By default it is learned.

    Returns:
        A `CurveScaling`.

    Example:
        >>> p = [[0.8, 0.15, 0.05]] * 100
        >>> calibrator = jaxcal.fit_curve_scaling([0] * 80 + [1] * 10 + [2] * 10, p)
        >>> print(f"{calibrator(p)[0, 0]:.1f}")
        0.8
    """
    options = traced(l2=arguments.number(l2, "l2"))
    return CurveScaling.fit(
        y_true, y_pred, logits=logits, sample_weight=sample_weight, eps=eps, **options
    )


def curve_after(samples: Samples, first: Optimum, l2: Scalar = _BEND) -> CurveScaling:
    """The fit, given the guarded temperature of the same samples, whose guard it keeps."""
    rows, found = softmax.read(samples, samples.normalized_weights)
    per_row, valid = ratio(1, samples.total), samples.valid & arguments.in_range(l2)
    guard = per_row * first.beta * guard_gap(found.gap, samples.weights) / 2
    bend, wanted = per_row * jnp.asarray(l2, per_row.dtype), valid & (first.status == Status.OK)
    slopes, converged = solve_curve(rows, first.beta, bend, guard, wanted)
    status = jnp.where(converged, first.status, Status.MAX_ITER).astype(jnp.int32)
    return calls.nan_unless(valid, CurveScaling(1 / first.beta, slopes, status))


CurveScaling.register("curve_scaling", fit_curve_scaling, aliases=["curve"], complexity=4.5)
