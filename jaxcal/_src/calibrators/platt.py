"""Platt scaling."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import curves, entries
from jaxcal._src.calibrators.base import Calibrator, as_logits, run_fit
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data, Scalar
from jaxcal._src.inputs.predictions import Predictions, require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls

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

    binary_only = True

    a: ArrayLike
    b: ArrayLike
    items: ArrayLike = 0
    status: ArrayLike = 0
    eps: float = static(default=PLATT_EPS)

    def to_entry(self) -> Entry:
        if self.eps != PLATT_EPS:
            raise entries.damaged(f"a stored Platt curve clips at 1e-6, but eps is {self.eps}")
        return entries.plain(self, "a", "b") | {"items": int(np.asarray(self.items))}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        a, b = entries.read(entry, "a"), entries.read(entry, "b")
        status = np.int32(Status.OK if a > 0 else Status.NOT_RISING)
        return cls(a, b, entries.read_count(entry, "items"), status)

    def summary(self) -> str:
        return "a = {a:.5g}, b = {b:.5g}".format(**entries.plain(self, "a", "b"))

    def _calibrate(self, predictions: Predictions) -> Predictions:
        s = curves.log_odds(predictions)
        a, b = jnp.asarray(self.a, s.dtype), jnp.asarray(self.b, s.dtype)
        return as_logits(a * s + b, predictions)


def fit_platt(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    l2: Scalar = 1e-3,
    max_iter: Scalar = 100,
    smoothing: bool = False,
    eps: float = PLATT_EPS,
) -> Platt:
    """Fits a slope and an intercept to the log-odds of a binary model.

    The curve is σ(a·logit(p) + b). The fit minimises the summed log loss plus l2/2·((a - 1)² + b²).

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1: `(n,)`, two columns, or any shape in `Binary`.
        logits: Logits instead, in the same forms.
        sample_weight: Counts, a boolean mask, or `SamplingWeights`.
        l2: The pull toward the identity, which keeps separable data finite.
        max_iter: The most passes over the data.
        smoothing: Use Platt's targets, (N₊ + 1)/(N₊ + 2) and 1/(N₋ + 2), for 1 and 0.
        eps: Probabilities are clipped to [eps, 1 - eps].

    Returns:
        A `Platt`. Its status is `SEPARABLE` if a threshold separates the classes, and `NOT_RISING`
        if a ≤ 0.

    References:
        Platt, "Probabilistic outputs for support vector machines and comparisons to regularized
        likelihood methods", 1999.

    Example:
        >>> curve = jaxcal.fit_platt([0, 0, 1, 0, 1, 1], logits=[-2, -1, -0.5, 0.5, 1, 2], l2=0)
        >>> print(f"{curve.a:.3f} {curve(logits=2.0):.3f}")
        1.351 0.937
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps)
    require_binary(inputs.predictions, "fit_platt")
    options = arguments.number(l2, "l2", allow_zero=True), arguments.number(max_iter, "max_iter")
    fractional = curves.may_be_fractional(inputs)
    return run_fit(fit_samples, inputs, smoothing, *options, fractional=fractional)


@calls.uses_eps
def fit_samples(
    samples: Samples, smoothing: jax.Array, l2: jax.Array, max_iter: jax.Array, *, fractional: bool
) -> calls.Flagged:
    """The kernel of `fit_platt` and `fit_heads`."""
    (a, b, status), cautions = curves.solve(
        samples, curves.pose(samples, l2), max_iter, fractional=fractional, smoothing=smoothing
    )
    items = jnp.round(samples.total).astype(jnp.int32)
    return calls.Flagged(Platt(a, b, items, status, samples.raw.eps), cautions)


Platt.register("platt", fit_platt, complexity=2)
