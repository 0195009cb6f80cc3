"""Likelihood-ratio tests of the level and the spread of forecasts, in many parts at once.

A part is a class, a subgroup or all rows. The level is an intercept added to the log-odds, and the
spread a slope about their mean, so the two tests are nearly independent. Unlike Wald's tests they
have an answer when a part has one outcome, and they hold far into the tails, where a test among a
thousand must be read.
"""

from typing import NamedTuple

import numpy as np

from jaxcal.report import _student
from jaxcal.report._rows import expit

_SUREST = 20.0  # Log-odds. A forecast of 0 or 1 counts as this sure.
_LEVERAGE = 6.0  # Log-odds past this add no more to the slope, so that one row cannot set it.
_MOST_STEPS, _LONGEST_STEP, _TOLERANCE = 40, 2.0, 1e-3


class Forecasts(NamedTuple):
    """Vectors with an entry for each forecast.

    Attributes:
        outcomes: From 0 to 1.
        log_odds: As predicted.
        weights: Positive.
        parts: From 0 to `number - 1`.
        groups: Codes, or None.
        number: The number of parts.
        are_counts: Whether a row of weight w is w rows.
    """

    outcomes: np.ndarray
    log_odds: np.ndarray
    weights: np.ndarray
    parts: np.ndarray
    groups: np.ndarray | None
    number: int
    are_counts: bool

    def total(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum in each part."""
        return np.bincount(self.parts, self.weights * values, self.number)


def departures(given: Forecasts) -> np.ndarray:
    """`(parts, 2)` normal scores. Above 0: more events than predicted; then a slope above 1."""
    s = np.clip(given.log_odds, -_SUREST, _SUREST)
    level, s = _test(given, s, np.ones_like(s), continuity=0.5)
    variances, x = _variance(s), np.clip(given.log_odds, -_LEVERAGE, _LEVERAGE)
    mass = given.total(variances)
    x = x - _ratio(given.total(variances * x), mass)[given.parts]
    scale = np.sqrt(_ratio(given.total(variances * x**2), mass))
    x = _ratio(x, np.where(scale > 1e-6, scale, 0)[given.parts])
    spread, _ = _test(given, s, x, continuity=0.25)
    return np.column_stack([level, spread])


def _test(
    given: Forecasts, s: np.ndarray, x: np.ndarray, continuity: float
) -> tuple[np.ndarray, np.ndarray]:
    """The normal score of θ in a model with log-odds s + θx, and those log-odds at its best θ."""
    observed = given.total(given.outcomes * x)
    gap = observed - given.total(expit(s) * x)
    # Events come whole, so a few of them are less surprising than a smooth tail would say.
    allowance = continuity * (1 if given.are_counts else _one_event(given, s))
    observed -= np.clip(gap, -allowance, allowance)
    theta = _solve(given, s, x, observed)
    fitted = s + theta[given.parts] * x
    gain = theta * observed - given.total(np.logaddexp(0, fitted) - np.logaddexp(0, s))
    z = np.sqrt(2 * np.maximum(gain, 0))
    if given.groups is not None or not given.are_counts:
        z = _deflated(z, given, (given.outcomes - expit(fitted)) * x, _variance(s) * x**2)
    return np.sign(gap) * z, fitted


def _one_event(given: Forecasts, s: np.ndarray) -> np.ndarray:
    """The usual weight of a surprising row. After downsampling it is that of the rare outcome."""
    squares = (given.outcomes - expit(s)) ** 2
    return _ratio(given.total(given.weights * squares), given.total(squares))


def _solve(given: Forecasts, s: np.ndarray, x: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Newton's method in a bracket, for the θ of each part at which Σ w·q·x is as observed."""
    theta, low, high = (np.full(given.number, end) for end in (0.0, -np.inf, np.inf))
    parts, weights = given.parts, given.weights
    for _ in range(_MOST_STEPS):
        q = expit(s + theta[parts] * x)
        slope = np.bincount(parts, weights * q * (1 - q) * x**2, given.number)
        step = _ratio(observed - np.bincount(parts, weights * q * x, given.number), slope)
        if not (moves := np.abs(step) > _TOLERANCE).any():
            break
        low, high = np.where(step > 0, theta, low), np.where(step < 0, theta, high)
        target = theta + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
        target = np.where(target >= high, (theta + high) / 2, target)
        theta = np.where(moves, np.where(target <= low, (theta + low) / 2, target), theta)
        if not (left := moves[parts]).all():
            parts, weights, s, x = parts[left], weights[left], s[left], x[left]
    return theta


def _deflated(
    z: np.ndarray, given: Forecasts, residuals: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Allows for groups and sampling weights by a design effect (Rao and Scott, 1981)."""
    own = 1 if given.are_counts else given.weights
    spread, variances = given.total(own * residuals**2), given.weights * own * variances
    parts = given.parts
    if given.groups is not None:
        width = int(given.groups.max()) + 1
        cells, cell = np.unique(parts.astype(np.int64) * width + given.groups, return_inverse=True)
        parts, variances = cells // width, np.bincount(cell, variances)
        sums = np.bincount(cell, given.weights * residuals)
        spread = np.maximum(spread, np.bincount(parts, sums**2, given.number))
    effect = _ratio(spread, given.total(residuals**2))
    total, squares = (np.bincount(parts, v, given.number) for v in (variances, variances**2))
    return _student.narrowed(_ratio(z, np.sqrt(effect)), np.maximum(_ratio(total**2, squares), 1))


def _variance(s: np.ndarray) -> np.ndarray:
    return expit(s) * expit(-s)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top, float), where=bottom > 1e-200)
