"""Student's t by Wallace's formula (1959), for a spread that comes from `size` units."""

import statistics
from typing import Any

import numpy as np


def normal_reach(tails: float) -> float:
    """The z beyond which the two tails of a normal distribution hold this share."""
    return -statistics.NormalDist().inv_cdf(tails / 2)


def widened(z: float, size: Any) -> Any:
    """√(n / (n - 1)) times the quantile of t that matches the normal `z`."""
    return np.sqrt(size * np.expm1((z * _stretch(size)) ** 2 / (size - 1)))


def narrowed(reach: Any, size: Any) -> Any:
    """The inverse of `widened`. One unit says nothing."""
    return np.sqrt(np.maximum(size - 1, 0) * np.log1p(reach**2 / size)) / _stretch(size)


def _stretch(size: Any) -> Any:
    return 1 + 2 / (8 * size - 7)
