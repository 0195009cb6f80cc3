"""Isotonic regression."""

import dataclasses
import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxcal._src.base.numerics import log, ratio
from jaxcal._src.base.record import Log, static
from jaxcal._src.base.sharding import varying_like
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators import curves
from jaxcal._src.inputs import arguments, padding
from jaxcal._src.inputs.arguments import Data
from jaxcal._src.inputs.predictions import EPS
from jaxcal._src.inputs.scores import read_predictions
from jaxcal._src.inputs.wrappers import Scores, Weights
from jaxcal._src.passes.ranking import rank
from jaxcal._src.protocol import entries, floors
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.entries import Entry
from jaxcal._src.solvers.isotonic import pool, sum_runs

_FARTHEST = 1e37  # Infinite log-odds are placed here, so that they can be interpolated to.


class Isotonic(Calibrator):
    """A binary calibrator that is linear between its knots and constant beyond them.

    Attributes:
        thresholds: The knots' scores, never falling. A fit gives one for each row, so that
            shapes are static; saving keeps only the corners.
        values: The calibrated probability at each knot.
        residuals: What rounding to float32 took from a config file's thresholds, or None.
        status: `NO_SIGNAL` if the curve is flat, `SEPARABLE` if it is only 0 and 1.
        on_logits: Whether the thresholds are logits. Input of the other kind is converted.
        eps: The floor of a probability, if it is converted to a logit.
        odds: Those of thresholds that are probabilities, or None. They keep 1e-60 apart from 0,
            and 1 - 1e-12 from 1.

    Example:
        >>> print(f"{jaxcal.Isotonic([0.2, 0.8], [0.1, 0.5])(0.5):.2f}")
        0.30
    """

    binary_only = raw_logits = True

    thresholds: ArrayLike
    values: ArrayLike
    residuals: ArrayLike | None = None
    status: ArrayLike = 0
    on_logits: bool = static(default=False)
    eps: float = static(default=EPS)
    odds: Log | None = static(default=None, kw_only=True, repr=False)

    def transform(self, logits: jax.Array) -> jax.Array:
        x, knots = logits, self._log_odds(logits.dtype)
        if self.odds is not None:
            x, knots = _as_stored(x), _as_stored(knots)
        x, knots = _finite(x), _finite(knots)
        values, count = jnp.asarray(self.values, x.dtype), knots.size

        def bisect(_: jax.Array, bounds: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            middle = (bounds[0] + bounds[1]) // 2
            beyond = x >= knots[middle]
            return jnp.where(beyond, middle, bounds[0]), jnp.where(beyond, bounds[1], middle)

        bounds = jnp.zeros_like(x, jnp.int32), jnp.full_like(x, count, jnp.int32)
        steps = count.bit_length() if arguments.is_fixed((count,)) else 31
        left, _ = lax.fori_loop(0, steps, bisect, varying_like(bounds, knots[0]))
        right = jnp.minimum(left + 1, count - 1)
        low, high = knots[left], knots[right]
        x = jnp.where(x < low, low, jnp.where(x > high, high, x))
        if self.on_logits:
            share = ratio(x - low, high - low)
        else:  # (σ(x) - σ(low)) / (σ(high) - σ(low)), in a form that neither end cancels.
            share = ratio(jnp.expm1(low - x), jnp.expm1(low - high))
            share *= jnp.exp(jax.nn.log_sigmoid(x) - jax.nn.log_sigmoid(high))
        q = jnp.minimum(values[left] + share * (values[right] - values[left]), values[right])
        return curves.finite(log(q) - log(1 - q))

    @classmethod
    def estimate(
        cls,
        targets: jax.Array,
        logits: jax.Array,
        weights: jax.Array,
        centered: bool = False,
        guard: bool = True,
        on_logits: bool = True,
    ) -> Self:
        ranked = rank(_finite(logits if on_logits else _as_stored(logits)), None, targets, weights)
        values, run = pool(ranked)
        counted = ranked.weights > 0
        knots = jnp.where(counted, ranked.scores, ranked.scores[jnp.sum(counted) - 1])
        if centered:
            knots = _centres(_finite(knots), ranked.weights, run, on_logits)
        is_certain = jnp.all((values == 0) | (values == 1)) & (not guard)
        status = jnp.where(is_certain, Status.SEPARABLE, Status.OK)
        status = jnp.where(values[0] == values[-1], Status.NO_SIGNAL, status)
        if guard:  # The fit to Platt's targets is the same line of the fit to the labels.
            ones, rows = jnp.sum(weights * targets), jnp.sum(weights)
            low, high = curves.platt_targets(jnp.arange(2, dtype=values.dtype), ones, rows)
            values = jnp.minimum(low + (high - low) * values, 1 - jnp.finfo(values.dtype).epsneg)
        if on_logits:
            return cls(knots, values, None, status, True)
        return cls(jax.nn.sigmoid(knots), values, None, status, False, odds=Log(knots))

    @classmethod
    def fit(
        cls,
        y_true: Data,
        y_pred: Scores = None,
        *,
        logits: Scores = None,
        sample_weight: Weights = None,
        **options: Any,
    ) -> Self:
        """As any `fit`, but the knots are scores of the kind given, and one for each row."""
        eps, scores = floors.check(options.pop("eps", EPS)), read_predictions(y_pred, logits)
        options |= {scores.name: scores, "on_logits": scores.is_logits, "eps": 0.0}
        fitted = super().fit(y_true, sample_weight=sample_weight, **options)
        if (rows := (math.prod(scores.sample_shape),)) != np.shape(fitted.values):
            fitted = jax.tree.map(lambda x: padding.trim_rows(x, rows) if x.ndim else x, fitted)
        return dataclasses.replace(fitted, eps=eps) if scores.is_logits else fitted

    def to_entry(self) -> Entry:
        x, y = np.asarray(self.thresholds, np.float64), np.asarray(self.values, np.float64)
        if self.odds is not None:
            x = np.exp(-np.logaddexp(0, -np.asarray(self.odds.value, np.float64)))
        elif self.residuals is not None:
            x = _joined(x, np.asarray(self.residuals, np.float64), self.on_logits)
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
        status = np.int32(Status.OK if y[0] < y[-1] else Status.NO_SIGNAL)
        on_logits, eps, rest = kind == "logits", entries.read_eps(entry), None
        if not (on_logits or eps):  # A fit on probabilities, whose knots are log-odds in float32.
            with np.errstate(divide="ignore"):
                odds = Log(np.log(x.clip(0, 1)) - np.log1p(-x.clip(0, 1)))
            return cls(x, y, None, status, False, eps, odds=odds)
        if arguments.loses_precision(x):
            x, rest = _split(x, on_logits)
        return cls(x, y, rest, status, on_logits, eps)

    @property
    def _floor(self) -> float:
        return self.eps if self.on_logits else 0.0

    def _log_odds(self, dtype: Any) -> jax.Array:
        """Those of the knots."""
        x = jnp.asarray(self.thresholds if self.odds is None else self.odds.value, dtype)
        if self.on_logits or self.odds is not None:
            return x
        if self.residuals is None:
            return log(x) - log(1 - x)
        rest = jnp.asarray(self.residuals, dtype)
        return jnp.where((x == 0) & (rest > 0), ratio(-1, rest), log(x) - log(1 - x - rest))


def fit_isotonic(
    y_true: Data,
    y_pred: Scores = None,
    *,
    logits: Scores = None,
    sample_weight: Weights = None,
    centered: bool = False,
    guard: bool = True,
    eps: float = EPS,
) -> Isotonic:
    """Fits the rising curve of least squared error to a binary model.

    It minimises Σ w·(q - y)² over all values q that never fall as the score rises. Equal scores
    share one value. The curve is a staircase.

    Args:
        y_true: Labels, 0 or 1.
        y_pred: The chance of class 1: `(n,)`, two columns, or any shape in `Binary`.
        logits: Logits instead, in the same forms.
        sample_weight: Weights or a boolean mask.
        centered: Make each flat run one knot, at the weighted mean of its scores. The curve then
            ties no scores between its first knot and its last. It is static under `jit`.
        guard: Fit Platt's targets, (N₊ + 1)/(N₊ + 2) and 1/(N₋ + 2), in place of 1 and 0, so that
            the curve is never certain. It is static under `jit`.
        eps: The floor of a probability, if the curve must convert it to a logit.

    Returns:
        An `Isotonic`, with one knot for each row. Its status is `NO_SIGNAL` if it is flat.

    References:
        Zadrozny and Elkan, "Transforming classifier scores into accurate multiclass probability
        estimates", KDD 2002. Oron and Flournoy, "Centered isotonic regression", 2017.

    Example:
        >>> y, s = [1, 1, 0, 0, 1], [1, 1, 1, 2, 3]
        >>> print(*(f"{q:.2f}" for q in jaxcal.fit_isotonic(y, logits=s)(logits=[0, 2, 2.5, 9])))
        0.52 0.52 0.66 0.80
        >>> exact = jaxcal.fit_isotonic(y, logits=s, centered=True, guard=False)
        >>> print(exact(logits=[1.25, 2.125, 3]).round(2))
        [0.5  0.75 1.  ]
    """
    options: Any = {"centered": bool(centered), "guard": bool(guard), "eps": eps}
    return Isotonic.fit(y_true, y_pred, logits=logits, sample_weight=sample_weight, **options)


def _finite(log_odds: jax.Array) -> jax.Array:
    return jnp.clip(log_odds, -_FARTHEST, _FARTHEST)


def _as_stored(log_odds: jax.Array) -> jax.Array:
    """Those of the nearest float64 probability. Two columns can hold more near 1 than an entry."""
    is_coarse = log_odds > 27
    steps = jnp.round(jnp.exp(-jnp.where(is_coarse, log_odds, 27)) * 2.0**53)
    return jnp.where(is_coarse, -log(lax.stop_gradient(steps) * 2.0**-53), log_odds)


def _split(x: np.ndarray, on_logits: bool) -> tuple[np.ndarray, np.ndarray]:
    """Float32 thresholds and what rounding took; or 0 and -1/log p, where it took everything."""
    rounded = x.astype(np.float32)
    rest, deep = x - rounded, (x > 0) & (x < np.finfo(np.float32).tiny) & (not on_logits)
    rounded[deep], rest[deep] = 0, -1 / np.log(x[deep])
    return rounded, rest.astype(np.float32)


def _joined(rounded: np.ndarray, rest: np.ndarray, on_logits: bool) -> np.ndarray:
    x, deep = rounded + rest, (rounded == 0) & (rest > 0) & (not on_logits)
    x[deep] = np.exp(-1 / rest[deep])
    return x


def _centres(s: jax.Array, weights: jax.Array, run: jax.Array, on_logits: bool) -> jax.Array:
    """For each row, its run's mean finite logit, or the log-odds of its mean probability."""
    index = lax.iota(jnp.int32, run.size)
    first = s[jnp.full_like(run, run.size).at[run].min(index)[run]]
    last = s[jnp.zeros_like(run).at[run].max(index)[run]]

    def means(weights: jax.Array, *terms: jax.Array) -> jax.Array:
        sums = sum_runs(jnp.stack([weights, *(weights * x for x in terms)]), run)[:, run]
        return ratio(sums[1:], sums[:1])

    if on_logits:
        # Measured from the run's point nearest 0, the scores keep their digits beside an outlier.
        base = jnp.clip(0, first, last)
        centre = base + means(jnp.where(jnp.abs(s) < _FARTHEST, weights, 0), s - base)[0]
    else:  # The means of p and of 1 - p, each relative to its largest term.
        logs, tops = (jax.nn.log_sigmoid(jnp.stack(x)) for x in ([s, -s], [last, -first]))
        one, zero = tops + log(means(weights, *jnp.exp(logs - tops)))
        centre = one - zero
    return jnp.clip(centre, first, last)


Isotonic.register("isotonic", fit_isotonic, complexity=100)
Isotonic.register(
    "centered_isotonic", functools.partial(fit_isotonic, centered=True), complexity=50
)
