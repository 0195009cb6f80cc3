"""A smooth calibration curve and its band, by a moving window over the rows."""

from typing import NamedTuple

import numpy as np

Z_95 = 1.959964

_POINTS = 60
_FEW_VALUES = 12  # Up to so many distinct predictions, each is a point of its own.


class Band(NamedTuple):
    """Points of mean prediction and observed frequency, each with its interval and its rows."""

    confidence: np.ndarray
    frequency: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sizes: np.ndarray


def wilson(frequency: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% score interval of a proportion (Wilson, 1927)."""
    centre = counts * frequency + Z_95**2 / 2
    reach = Z_95 * np.sqrt(counts * frequency * (1 - frequency) + Z_95**2 / 4)
    return (centre - reach) / (counts + Z_95**2), (centre + reach) / (counts + Z_95**2)


def smoothed(
    y: np.ndarray,
    p: np.ndarray,
    drawn_at: np.ndarray,
    weights: np.ndarray,
    are_counts: bool,
    groups: np.ndarray | None,
) -> Band:
    """The mean outcome against the mean prediction in each window.

    Both are averaged alike, so a calibrated model follows the diagonal however wide the window.
    A row's place is midway between its rank and where it is drawn, so windows narrow where rows
    are dense. They narrow too as the cube root of the rarer outcome's count.
    """
    values, codes = np.unique(drawn_at, return_inverse=True)
    mass = np.bincount(codes, weights)
    places = (np.cumsum(mass) - mass / 2) / mass.sum() + (values - values[0]) / (
        np.ptp(values) or 1
    )
    rarer = min(weights @ y, weights @ (1 - y)) if are_counts else min(y.sum(), np.sum(1 - y))
    centres, reach = np.linspace(places[0], places[-1], _POINTS), max(2.8 / np.cbrt(rarer + 1), 0.1)
    if len(values) <= _FEW_VALUES:
        centres, reach = places, np.diff(places).min(initial=1) / 2
    order = np.argsort(codes, kind="stable")
    place, points = places[codes[order]], []
    for centre in centres:
        window = slice(*np.searchsorted(place, [centre - 0.99 * reach, centre + 0.99 * reach]))
        if (rows := order[window]).size:
            kernel = (1 - ((place[window] - centre) / reach) ** 2) ** 2
            shares = kernel * weights[rows] / (kernel @ weights[rows])
            repeats = weights[rows] if are_counts else 1
            gaps = y[rows] - p[rows]
            size = 1 / np.sum(shares**2 / repeats)
            if groups is not None:
                size /= _design_effect(shares, gaps - shares @ gaps, repeats, groups[rows])
            points.append((shares @ p[rows], shares @ y[rows], size))
    confidence, frequency, sizes = np.array(points).T
    frequency = np.clip(frequency, 0, 1)
    return Band(confidence, frequency, *wilson(frequency, sizes), sizes)


def _design_effect(
    shares: np.ndarray, residuals: np.ndarray, repeats: np.ndarray | int, groups: np.ndarray
) -> float:
    """How many times the variance is that of independent rows, widened as Student's t would be."""
    masses, independent = np.bincount(groups, shares), np.sum(shares**2 / repeats * residuals**2)
    if independent < 1e-24:  # With no variation to go by, each group counts once.
        return float(np.sum(masses**2) / np.sum(shares**2 / repeats))
    effect = max(np.sum(np.bincount(groups, shares * residuals) ** 2) / independent, 1)
    degrees = max(1 / np.sum(masses**2) - 1, 0.5)
    return float(effect * (1 + 1 / degrees) * (1 + 1.25 / degrees) ** 2)
