"""Isotonic regression."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import static
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import entries
from jaxcal._src.calibrators.base import Calibrator
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions, read_predictions, require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank
from jaxcal._src.solvers.isotonic import solve_isotonic

_LARGEST = 1e37  # Infinite logits are placed here, so that they can be interpolated to.


class Isotonic(Calibrator):
    """A binary calibrator that is linear between its knots and constant beyond them.

    Attributes:
        thresholds: The knots' scores, never falling. A fit gives one for each row, so that
            shapes are static; saving keeps only the corners.
        values: The calibrated probability at each knot.
        residuals: What rounding to float32 took from float64 thresholds, or None.
        status: `NO_SIGNAL` if the curve is flat, `SEPARABLE` if it is only 0 and 1.
        on_logits: Whether the thresholds are logits. Input of the other kind is converted.
        eps: The floor of a probability, if it is converted to a logit.
    """

    binary_only = True

    thresholds: Any
    values: Any
    residuals: Any = None
    status: Any = 0
    on_logits: bool = static(default=False)
    eps: float = static(default=EPS)

    def to_entry(self) -> Entry:
        x, y = np.asarray(self.thresholds, np.float64), np.asarray(self.values, np.float64)
        x = x if self.residuals is None else x + np.asarray(self.residuals)
        corner = np.append(True, y[1:] != y[:-1]) | np.append(y[:-1] != y[1:], True)
        x, y = x[corner], y[corner]
        distinct = np.append(True, (x[1:] != x[:-1]) | (y[1:] != y[:-1]))
        return {
            "method": "isotonic",
            "input": "logits" if self.on_logits else "probabilities",
            "thresholds": x[distinct].tolist(),
            "values": y[distinct].tolist(),
        } | entries.plain(self, "eps")

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        kind = arguments.choice(entry.get("input", ""), '"input"', ("probabilities", "logits"))
        x, y = entries.read(entry, "thresholds", 1), entries.read(entry, "values", 1)
        if len(x) != len(y) or not len(x):
            raise ValueError(f'there are {len(x)} "thresholds" and {len(y)} "values"')
        if (np.diff(x) < 0).any() or (np.diff(y) < 0).any() or y[0] < 0 or y[-1] > 1:
            raise ValueError('"thresholds" must rise, and "values" must rise within [0, 1]')
        knots, eps = read_predictions(None, x), entries.read_eps(entry)
        status = np.int32(Status.OK if y[0] < y[-1] else Status.NO_SIGNAL)
        return cls(knots.values, y, knots.residual, status, kind == "logits", eps)

    def _calibrate(self, predictions: Predictions) -> Predictions:
        x, residual = scores_of(predictions, self.on_logits)
        knots, values = jnp.asarray(self.thresholds), jnp.asarray(self.values, x.dtype)
        fine = jnp.zeros_like(knots) if self.residuals is None else jnp.asarray(self.residuals)
        # A residual on one side only would move a score off the knot that it was fitted at.
        exact = residual is not None and self.residuals is not None

        def past(knot: jax.Array) -> jax.Array:
            return x - knots[knot] + (residual - fine[knot] if exact else 0)  # type: ignore[operator]

        def bisect(_: Any, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            middle = (bounds[0] + bounds[1]) // 2
            beyond = past(middle) >= 0
            return jnp.where(beyond, middle, bounds[0]), jnp.where(beyond, bounds[1], middle)

        bounds = jnp.zeros_like(x, jnp.int32), jnp.full_like(x, len(knots), jnp.int32)
        left, _ = lax.fori_loop(0, len(knots).bit_length(), bisect, varying_like(bounds, knots[0]))
        right = jnp.minimum(left + 1, len(knots) - 1)
        share = jnp.clip(ratio(past(left), past(left) - past(right)), 0, 1).astype(x.dtype)
        q = jnp.minimum(values[left] + share * (values[right] - values[left]), values[right])
        q = q if predictions.is_binary else jnp.stack([1 - q, q], axis=-1)
        return Predictions(q, None, False, predictions.is_binary, self.eps)


def fit_isotonic(
    y_true: Data,
    y_pred: Data = None,
    *,
    logits: Data = None,
    sample_weight: Data = None,
    eps: float = EPS,
) -> Isotonic:
    """Fits the rising curve of least squared error to a binary model (Zadrozny and Elkan, 2002).

    Equal scores share one value. The curve can be exactly 0 or 1.

    Example:
        >>> curve = jaxcal.fit_isotonic([1, 1, 0, 0, 1], logits=[1, 1, 1, 2, 3])
        >>> print(curve(logits=[0, 2, 2.5, 9]))
        [0.5  0.5  0.75 1.  ]
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps)
    require_binary(inputs.predictions, "fit_isotonic")
    return calls.run(_fit, inputs)


def _fit(samples: Samples) -> Isotonic:
    on_logits = samples.raw.is_logits
    columns = (*scores_of(samples.predictions, on_logits), samples.outcomes(), samples.weights)
    ranked = rank(*jax.tree.map(jnp.ravel, columns))
    values = solve_isotonic(ranked)
    live = ranked.weights > 0
    last = jnp.sum(live) - 1
    thresholds, residuals = jax.tree.map(
        lambda x: jnp.where(live, x, x[last]), (ranked.scores, ranked.residuals)
    )
    status = jnp.select(
        [values[0] == values[-1], jnp.all((values == 0) | (values == 1))],
        [Status.NO_SIGNAL, Status.SEPARABLE],
        Status.OK,
    )
    return Isotonic(thresholds, values, residuals, status, on_logits, samples.raw.eps)


def scores_of(predictions: Predictions, on_logits: bool) -> tuple[jax.Array, jax.Array | None]:
    """Class 1's finite logits or its probabilities, with their residuals if there are any."""
    binary = predictions.positive_class()
    scores = jnp.clip(binary.logits(), -_LARGEST, _LARGEST) if on_logits else binary.probabilities()
    return scores, binary.residual if on_logits == binary.is_logits else None


Isotonic.register("isotonic", fit_isotonic, complexity=100)
