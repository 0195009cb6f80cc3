"""The random rows that stand for a long table, in the parts of a report that need them whole."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxcal.report._rows import Rows, counted, on_host

_ROWS_AT_ONCE = 2**19
_ENOUGH, _TOO_FEW_TO_HELP = 2000, 10  # Rows of a class.


class Sampler:
    """Draws rows alike for every model, and more of a class that would otherwise be too scarce.

    It takes the repeats of a counted row one by one, or the row's outcome would go with it.
    """

    def __init__(
        self, labels: Any, weights: np.ndarray, classes: int, has_repeats: bool, seed: int
    ) -> None:
        self._weights, self._has_repeats, self._seed = weights, has_repeats, seed
        self._classes = np.zeros(len(weights), np.min_scalar_type(classes))
        self._sizes = np.zeros(classes)
        step = max(_ROWS_AT_ONCE // math.prod(labels.shape[1:]), 1)
        self._parts = [np.s_[start : start + step] for start in range(0, len(weights), step)]
        for part in self._parts:
            self._classes[part] = _likeliest(on_host(labels[part]), classes)
            self._sizes += np.bincount(self._classes[part], self._copies(part), classes)

    def draw(self, size: int) -> "Draw":
        """At most about so many rows."""
        rng, weights, sizes = np.random.default_rng(self._seed), self._weights, self._sizes
        least, total = min(size // (8 * len(sizes)), _ENOUGH), sizes.sum()
        skips = np.full(len(sizes), total / size)
        if least >= _TOO_FEW_TO_HELP and (sizes[sizes > 0] / skips[0] < least).any():
            skips = np.clip(np.where(sizes, sizes, total) / least, 1, total / (0.8 * size))
        elif not self._has_repeats:
            among, mask = np.zeros(int(total), bool), weights > 0
            among[rng.choice(int(total), size, replace=False)] = True
            mask[mask.copy()] = among
            return Draw(mask)
        factors, kept = skips / skips.min(), np.zeros(len(weights), np.float32)
        for part in self._parts:
            copies, classes = self._copies(part), self._classes[part]
            drawn = rng.binomial(copies.astype(np.int64), 1 / skips[classes])
            kept[part] = drawn * factors[classes] * weights[part] / np.maximum(copies, 1)
        return Draw(kept, bool(factors.max() == 1))

    def _copies(self, part: slice) -> np.ndarray:
        return np.ceil(self._weights[part]) if self._has_repeats else self._weights[part] > 0


@dataclasses.dataclass(frozen=True)
class Draw:
    """A mask of the rows that were drawn, or their weights; and whether all had one chance."""

    kept: np.ndarray
    is_even: bool = True

    def among(self, rows: Rows) -> Rows:
        """Those of a batch."""
        if (kept := self.kept[rows.index]).dtype == bool:
            return rows[kept]
        are_counts = rows.are_counts and self.is_even
        return counted(dataclasses.replace(rows, weights=kept.astype(float), are_counts=are_counts))


def _likeliest(labels: np.ndarray, classes: int) -> np.ndarray:
    """Each row's class. Any will do for a bad label, which is refused when its batch is read."""
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1:
        return labels.argmax(axis=1)
    return np.clip(np.nan_to_num(np.rint(labels[:, 0], dtype=np.float32)), 0, classes - 1)
