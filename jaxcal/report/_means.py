"""Means of per-row scores, with intervals and paired differences, in bounded memory."""

import collections

import numpy as np

from jaxcal.report import _student
from jaxcal.report._json import Json, plain
from jaxcal.report._rows import Rows
from jaxcal.report._study import Study

_MOST_BLOCKS = 50_000  # Past this many rows or groups, they are dealt at random into blocks.
_ROWS_AT_ONCE = 2**19


class Sums:
    """The weighted sums of named scores in each of some sets of rows."""

    def __init__(self, codes: np.ndarray, weights: np.ndarray) -> None:
        self._codes, self.weights = codes, weights
        self.totals: dict[str, np.ndarray] = collections.defaultdict(np.zeros_like(weights).copy)

    @classmethod
    def of(cls, codes: np.ndarray, weights: np.ndarray) -> "Sums":
        """Empty sums, from each row's set and weight."""
        count = int(codes.max()) + 1
        step = max(count, _ROWS_AT_ONCE)  # bincount copies what it is given, in 16 bytes a row.
        parts = (np.s_[start : start + step] for start in range(0, len(codes), step))
        return cls(
            codes, sum((np.bincount(codes[x], weights[x], count) for x in parts), np.zeros(1))
        )

    def add(self, rows: Rows, **scores: np.ndarray) -> None:
        codes = self._codes[rows.index].astype(np.intp)
        for name, score in scores.items():
            self.totals[name] += np.bincount(codes, rows.weights * score, len(self.weights))

    def means(self, name: str) -> np.ndarray:
        return self.totals[name] / np.where(self.weights > 0, self.weights, 1)

    def mean(self, name: str) -> float:
        return float(self.totals[name].sum() / self.weights.sum())


class Blocks:
    """Independent sets of rows, the same for every model, so that differences are paired."""

    def __init__(self, study: Study) -> None:
        self._are_repeats = study.has_repeats
        count = len(study.weights) if study.groups is None else int(study.groups.max()) + 1
        if count <= _MOST_BLOCKS or self._are_repeats:
            codes: np.ndarray = np.arange(count)
        else:
            codes = np.random.default_rng(study.seed).integers(0, _MOST_BLOCKS, count, np.uint16)
        self._codes = codes if study.groups is None else codes[study.groups]
        self._whole = Sums.of(self._codes, study.weights).weights

    def sums(self, rows: Rows | None = None) -> Sums:
        """Empty sums over all rows, or over these."""
        whole = self._whole
        if rows is None:
            return Sums(self._codes, whole)
        return Sums(self._codes, np.bincount(self._codes[rows.index], rows.weights, len(whole)))

    def estimate(
        self, sums: Sums, name: str, minus: Sums | None = None, tails: float = 0.05
    ) -> Json | None:
        """A mean with its ABC interval, which is the BCa bootstrap's without the draws.

        It is None where every block scores alike, as then the data cannot say how sure it is.
        """
        weights, means = sums.weights, sums.means(name) - (minus.means(name) if minus else 0)
        shares = weights / weights.sum()
        value = shares @ means
        repeats = weights if self._are_repeats else weights > 0
        influence = shares * (means - value) / np.maximum(repeats, 1e-300)
        error = np.sqrt(repeats @ influence**2)
        size = weights.sum() if self._are_repeats else 1 / np.sum(shares**2)
        if size < 1.99 or not error > 1e-7 * abs(value):
            return None
        skew = repeats @ (influence / error) ** 3 / 6
        reach = _student.widened(_student.normal_reach(tails), size)
        ends = skew + np.array([-reach, reach])
        ends = value + error * ends / np.maximum(1 - skew * ends, 0.5) ** 2
        low, high = np.clip(ends, means[weights > 0].min(), means[weights > 0].max())
        return plain({"value": value, "standard_error": error, "low": low, "high": high})
