"""Platt scaling."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.record import static
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import curves, entries
from jaxcal._src.calibrators.base import Calibrator, as_logits
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import Predictions, require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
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
        s = curves.log_odds(predictions)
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
def _fit(samples: Samples, smoothing: jax.Array, l2: jax.Array, max_iter: jax.Array) -> Platt:
    a, b, status = curves.solve(curves.pose(samples, l2, smoothing), samples.valid, max_iter)
    return Platt(a, b, jnp.round(samples.total).astype(jnp.int32), status, samples.raw.eps)


Platt.register("platt", fit_platt, complexity=2)
