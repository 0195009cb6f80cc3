"""Isotonic regression."""

import functools
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxcal._src.base.numerics import ratio
from jaxcal._src.base.record import static
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import entries, fine_scores
from jaxcal._src.calibrators.base import Calibrator, run_fit
from jaxcal._src.calibrators.entries import Entry
from jaxcal._src.calibrators.fine_scores import DEEP, LARGEST, Fine, scores_of
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS, Predictions, require_binary
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes import calls
from jaxcal._src.passes.ranking import rank
from jaxcal._src.solvers.isotonic import pool, sum_runs


class Isotonic(Calibrator):
    """A binary calibrator that is linear between its knots and constant beyond them.

    Attributes:
        thresholds: The knots' scores, never falling. A fit gives one for each row, so that
            shapes are static; saving keeps only the corners.
        values: The calibrated probability at each knot.
        residuals: What keeps float64 thresholds apart that are equal in float32, or None.
        status: `NO_SIGNAL` if the curve is flat, `SEPARABLE` if it is only 0 and 1.
        on_logits: Whether the thresholds are logits. Input of the other kind is converted.
        eps: The floor of a probability, if it is converted to a logit.

    Example:
        >>> print(f"{jaxcal.Isotonic([0.2, 0.8], [0.1, 0.5])(0.5):.2f}")
        0.30
    """

    binary_only = True

    thresholds: ArrayLike
    values: ArrayLike
    residuals: ArrayLike | None = None
    status: ArrayLike = 0
    on_logits: bool = static(default=False)
    eps: float = static(default=EPS)

    def to_entry(self) -> Entry:
        x, y = np.asarray(self.thresholds, np.float64), np.asarray(self.values, np.float64)
        if self.residuals is not None:
            x = fine_scores.join(x, np.asarray(self.residuals, np.float64), self.on_logits)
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
            raise entries.damaged(f'there are {len(x)} "thresholds" and {len(y)} "values"')
        if (np.diff(x) < 0).any() or (np.diff(y) < 0).any() or y[0] < 0 or y[-1] > 1:
            raise entries.damaged('"thresholds" must rise, and "values" must rise within [0, 1]')
        knots, eps = fine_scores.split(x, kind == "logits"), entries.read_eps(entry)
        status = np.int32(Status.OK if y[0] < y[-1] else Status.NO_SIGNAL)
        return cls(knots[0], y, knots[1], status, kind == "logits", eps)

    def _calibrate(self, predictions: Predictions) -> Predictions:
        x, knots = self._comparable(predictions)
        values, count = jnp.asarray(self.values, x.rounded.dtype), knots.rounded.size

        def bisect(_: jax.Array, bounds: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            middle = (bounds[0] + bounds[1]) // 2
            beyond = x.reaches(knots.pick(middle))
            return jnp.where(beyond, middle, bounds[0]), jnp.where(beyond, bounds[1], middle)

        bounds = jnp.zeros_like(x.rounded, jnp.int32), jnp.full_like(x.rounded, count, jnp.int32)
        bounds = varying_like(bounds, knots.rounded[0])
        steps = count.bit_length() if arguments.is_fixed((count,)) else 31
        left, _ = lax.fori_loop(0, steps, bisect, bounds)
        right = jnp.minimum(left + 1, count - 1)
        low, high = knots.pick(left), knots.pick(right)
        past, width = x.minus(low), high.minus(low)
        if not self.on_logits:
            deep = high.rounded < DEEP
            past = jnp.where(deep, x.over(high) - low.over(high), past)
            width = jnp.where(deep, 1 - low.over(high), width)
        share = jnp.clip(ratio(past, width), 0, 1)
        q = jnp.minimum(values[left] + share * (values[right] - values[left]), values[right])
        q = q if predictions.is_binary else jnp.stack([1 - q, q], axis=-1)
        return Predictions(q, None, False, predictions.is_binary, self.eps)

    def _comparable(self, predictions: Predictions) -> tuple[Fine, Fine]:
        """The scores of `predictions` and the knots, to the precision that both have."""
        x, rest = scores_of(predictions, self.on_logits)
        exact = rest is not None and self.residuals is not None
        if rest is None and predictions.is_logits and not self.on_logits:
            rest = fine_scores.from_log(jax.nn.log_sigmoid(scores_of(predictions, True)[0])).rest

        def held(rounded: ArrayLike, rest: ArrayLike | None) -> Fine:
            rounded = jnp.asarray(rounded, x.dtype)
            rest = jnp.zeros_like(rounded) if rest is None else jnp.asarray(rest, x.dtype)
            # A residual on one side only would move a score off the knot that it was fitted at.
            return Fine(rounded, rest if exact else jnp.where(rounded == 0, rest, 0))

        return held(x, rest), held(self.thresholds, self.residuals)


def fit_isotonic(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    centered: bool = False,
    eps: float = EPS,
) -> Isotonic:
    """Fits the rising curve of least squared error to a binary model.

    It minimises Σ w·(q - y)² over all values q that never fall as the score rises. Equal scores
    share one value. The curve is a staircase, and can be exactly 0 or 1.

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1: `(n,)`, two columns, or any shape in `Binary`.
        logits: Logits instead, in the same forms.
        sample_weight: Counts, a boolean mask, or `SamplingWeights`.
        centered: Make each flat run one knot, at the weighted mean of its scores. The curve then
            ties no scores between its first knot and its last. It is static under `jit`.
        eps: The floor of a probability, if the curve must convert it to a logit.

    Returns:
        An `Isotonic`, with one knot for each row. Its status is `NO_SIGNAL` if it is flat, and
        `SEPARABLE` if it is only 0 and 1.

    References:
        Zadrozny and Elkan, "Transforming classifier scores into accurate multiclass probability
        estimates", KDD 2002. Oron and Flournoy, "Centered isotonic regression", 2017.

    Example:
        >>> y, s = [1, 1, 0, 0, 1], [1, 1, 1, 2, 3]
        >>> print(jaxcal.fit_isotonic(y, logits=s)(logits=[0, 2, 2.5, 9]))
        [0.5  0.5  0.75 1.  ]
        >>> print(jaxcal.fit_isotonic(y, logits=s, centered=True)(logits=[1.25, 2.125, 3]))
        [0.5  0.75 1.  ]
    """
    inputs = read_inputs(y_true, y_pred, logits, sample_weight, eps)
    require_binary(inputs.predictions, "fit_isotonic")
    return run_fit(_fit, inputs, centered=bool(centered))


def _fit(samples: Samples, *, centered: bool) -> Isotonic:
    on_logits = samples.raw.is_logits
    columns = (*scores_of(samples.predictions, on_logits), samples.outcomes(), samples.weights)
    ranked = rank(*jax.tree.map(jnp.ravel, columns))
    values, run = pool(ranked)
    live = ranked.weights > 0
    last = jnp.sum(live) - 1
    thresholds, residuals = jax.tree.map(
        lambda x: jnp.where(live, x, x[last]), (ranked.scores, ranked.residuals)
    )
    if centered:
        scores = Fine(thresholds, jnp.zeros_like(thresholds) if residuals is None else residuals)
        has_deep = residuals is not None and not on_logits
        thresholds, rest = _centres(scores, ranked.weights, run, has_deep)
        residuals = None if residuals is None else rest
    status = jnp.select(
        [values[0] == values[-1], jnp.all((values == 0) | (values == 1))],
        [Status.NO_SIGNAL, Status.SEPARABLE],
        Status.OK,
    )
    knots = jax.tree.map(lambda x: calls.PerRow(x, is_flat=True), (thresholds, values, residuals))
    return Isotonic(knots[0], knots[1], knots[2], status, on_logits, samples.raw.eps)


def _centres(scores: Fine, weights: jax.Array, run: jax.Array, has_deep: bool) -> Fine:
    """For each row, the weighted mean of the finite scores in its run."""
    index = lax.iota(jnp.int32, run.size)
    first = scores.pick(jnp.full_like(run, run.size).at[run].min(index)[run])
    last = scores.pick(jnp.zeros_like(run).at[run].max(index)[run])
    weights = jnp.where(jnp.abs(scores.rounded) < LARGEST, weights, 0)
    share = ratio(weights, sum_runs(weights[None], run)[0, run])

    def mean(x: jax.Array) -> jax.Array:
        return sum_runs((share * x)[None], run)[0, run]

    # Measured from the run's point nearest 0, the scores keep their digits beside an outlier.
    zero = Fine(*jnp.zeros((2, run.size), weights.dtype))
    base = zero.unless(first.rounded >= 0, first).unless(last.rounded <= 0, last)
    centre = base.plus(mean(scores.minus(base)))
    if has_deep:
        fraction = jnp.maximum(mean(scores.over(last)), DEEP)
        deep = fine_scores.from_log(last.log() + jnp.log(fraction))
        centre = centre.unless(last.rounded < DEEP, deep)
    return centre.unless(~centre.reaches(first), first).unless(~last.reaches(centre), last)


Isotonic.register("isotonic", fit_isotonic, complexity=100)
Isotonic.register(
    "centered_isotonic", functools.partial(fit_isotonic, centered=True), complexity=50
)
