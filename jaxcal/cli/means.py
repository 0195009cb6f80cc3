"""Means of per-row scores, with intervals and paired differences, in bounded time and memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxcal
from jaxcal.cli import console
from jaxcal.cli.dataset import Dataset
from jaxcal.cli.fitters import key
from jaxcal.cli.predictions import Rows

SCORES = ("total_loss", "refinement_loss", "brier_score", "accuracy")

# Past this many rows or groups, they are dealt at random into blocks, and blocks are resampled.
_MOST_BLOCKS = 2000
_MOST_COUNTED_ROWS = 100_000  # A row that stands for several is resampled by its count.


class Sums:
    """The weighted sums of the scores in each of some sets of rows.

    Attributes:
        weights: `(sets,)`.
        totals: `(sets, scores)`.
    """

    def __init__(self, codes: np.ndarray) -> None:
        self._codes, count = codes, int(codes.max()) + 1
        self.weights, self.totals = np.zeros(count), np.zeros((count, len(SCORES)))

    def add(self, rows: Rows, scores: list[np.ndarray]) -> None:
        """Adds each row's scores, in the order of `SCORES`."""
        codes, weights = self._codes[rows.index], rows.weights[: len(rows)].astype(float)
        self.weights += np.bincount(codes, weights, len(self.weights))
        for total, score in zip(self.totals.T, scores, strict=True):
            total += np.bincount(codes, weights * score[: len(rows)], len(total))

    def means(self) -> np.ndarray:
        return self.totals / np.where(self.weights > 0, self.weights, 1)[:, None]

    def overall(self) -> dict[str, float]:
        return dict(zip(SCORES, self.totals.sum(axis=0) / self.weights.sum(), strict=True))


class Intervals(NamedTuple):
    """One model's means, and their differences from those of the reference, by name."""

    own: dict[str, jaxcal.Estimate]
    differences: dict[str, jaxcal.Estimate]


def blocks_of(data: Dataset) -> np.ndarray:
    """The block of each row. Blocks are independent, and the same for every model."""
    count = data.rows if data.groups is None else int(data.groups.max()) + 1
    if count <= _MOST_BLOCKS or _are_counted(data):
        blocks: np.ndarray = np.arange(count)
    else:
        blocks = np.random.default_rng(0).integers(_MOST_BLOCKS, size=count, dtype=np.int16)
    return blocks if data.groups is None else blocks[data.groups]


def intervals(data: Dataset, models: list[Sums], reference: int) -> list[Intervals]:
    """Resamples all models' blocks together, so that their differences are paired."""
    own = np.stack([model.means() for model in models], axis=1)
    table = np.stack([own, own - own[:, [reference]]], axis=2)
    weights = models[0].weights if _are_counted(data) else jaxcal.SamplingWeights(models[0].weights)
    if data.flags.weights and data.groups is None and not _are_counted(data):
        console.say(
            f"warning: {data.flags.weights}: past {_MOST_COUNTED_ROWS:,} rows the intervals of "
            "scores resample whole rows, so counts above 1 make them too wide."
        )
    # The bootstrap resamples predictions, so the table goes in their place.
    columns = table.reshape(len(table), -1).astype(np.float32)
    unused = np.zeros(len(table), np.int8)
    found = jaxcal.bootstrap(key(), _column_means, unused, logits=columns, sample_weight=weights)
    parts = np.stack([np.asarray(part).reshape(table.shape[1:]) for part in found[:4]], axis=-1)
    return [
        Intervals(
            *({x: jaxcal.Estimate(*y) for x, y in zip(SCORES, kind, strict=True)} for kind in model)
        )
        for model in parts
    ]


def _are_counted(data: Dataset) -> bool:
    return bool(data.flags.weights) and data.groups is None and data.rows <= _MOST_COUNTED_ROWS


def _column_means(
    y_true: jax.Array, y_pred: None = None, *, logits: jax.Array, sample_weight: jax.Array
) -> jax.Array:
    return jnp.matmul(sample_weight, logits, precision="highest") / jnp.sum(sample_weight)
