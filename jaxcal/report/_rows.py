"""Rows of labels and predictions on the host, and the yes/no forecasts that they hold."""

import dataclasses
from typing import Any, Self

import numpy as np

import jaxcal

_PER_ROW = ("index", "labels", "values", "weights", "groups")
_LARGEST_LOG_ODDS = 750.0  # Beyond it, float64 cannot tell a probability from 0.


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some of the rows of positive weight.

    Attributes:
        index: The place of each among all rows, in order. A counted row may come in parts.
        labels: `(rows,)` indices or binary outcomes, or `(rows, k)` distributions.
        values: The predictions: `(rows,)` if binary, else `(rows, k)`.
        weights: Counts, or else sampling weights.
        groups: A code for each row, or None.
        is_logits: Whether the values are logits.
        are_counts: Whether a row of weight w is w independent rows.
    """

    index: np.ndarray
    labels: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    is_logits: bool
    are_counts: bool

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        parts = {name: x[rows] for name in _PER_ROW if (x := getattr(self, name)) is not None}
        return dataclasses.replace(self, **parts)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        names = [name for name in _PER_ROW if getattr(parts[0], name) is not None]
        whole: Any = {name: np.concatenate([getattr(x, name) for x in parts]) for name in names}
        return dataclasses.replace(parts[0], **whole)

    @property
    def distinct(self) -> int:
        """How many of the rows that were given count here."""
        index = self.index[self.weights > 0]
        return int(np.count_nonzero(index[1:] != index[:-1])) + bool(len(index))

    @property
    def classes(self) -> int:
        return 2 if self.values.ndim == 1 else self.values.shape[1]

    @property
    def predictions(self) -> dict[str, Any]:
        """The keyword that a calibrator takes."""
        return {"logits" if self.is_logits else "y_pred": self.values}

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that a metric takes."""
        weights = weighted(self.weights, self.are_counts)
        return {"y_true": self.labels, **self.predictions, "sample_weight": weights}

    @property
    def grouped(self) -> dict[str, Any]:
        """The keywords that a test or an interval takes."""
        return self.arguments | {"groups": self.groups}

    def mean(self, values: np.ndarray) -> Any:
        weights = self.weights.astype(float)
        return weights @ values / weights.sum()

    def targets(self) -> np.ndarray:
        """The labels as `(rows, k)` distributions."""
        if self.labels.ndim == 2:
            return self.labels.astype(float)
        if self.classes == 2:
            ones = self.labels.astype(float)
            return np.stack([1 - ones, ones]).T
        return self.labels[:, None] == np.arange(self.classes)

    def log_probabilities(self) -> np.ndarray:
        """`(rows, k)`, in float64."""
        values = self.values.astype(float)
        if values.ndim == 1 and self.is_logits:
            return two_logs(values)
        if values.ndim == 1:
            values = np.column_stack([1 - values, values])
        with np.errstate(divide="ignore"):
            return log_softmax(values if self.is_logits else np.log(np.maximum(values, 0)))

    def forecasts(self) -> Self:
        """The one question that a summary asks: of class 1 if there are two, else the top label."""
        if self.values.ndim == 1:  # Unrounded, so that scores on a bin's edge stay there.
            outcomes = self.labels if self.labels.ndim == 1 else self.labels[:, 1]
            return dataclasses.replace(self, labels=outcomes.astype(float))
        logs = self.log_probabilities()
        column = np.ones(len(self), int) if self.classes == 2 else logs.argmax(axis=1)
        chosen = np.arange(len(self)), column
        return self.of_event(self.targets()[chosen], logs[chosen])

    def of_event(self, outcomes: np.ndarray, logs: np.ndarray) -> Self:
        """The same rows, as forecasts of an event with these log-probabilities."""
        values = log_odds(logs) if self.is_logits else np.exp(logs)
        return dataclasses.replace(self, labels=outcomes.astype(float), values=values)


def on_host(array: Any) -> np.ndarray:
    """NumPy's form of an array, a tensor on any device, or a list or a column of either."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() and array.itemsize < 4 else array
    elif isinstance(array, list | tuple) and array and hasattr(array[0], "detach"):
        array = [on_host(entry) for entry in array]
    found = np.asarray(array)
    return np.asarray(found.tolist()) if found.dtype == object else found


def counted(rows: Rows) -> Rows:
    """Without the rows of weight zero."""
    return rows if rows.weights.all() else rows[rows.weights > 0]


def weighted(weights: np.ndarray, are_counts: bool) -> Any:
    """Weights in the wrapper that says their kind. A mask needs none."""
    if weights.dtype == bool:
        return weights
    return jaxcal.Counts(weights) if are_counts else jaxcal.SamplingWeights(weights)


def expit(s: np.ndarray) -> np.ndarray:
    """The probabilities of log-odds."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-s))


def two_logs(s: np.ndarray) -> np.ndarray:
    """The log-probabilities of log-odds. NumPy sums two columns sooner if each is contiguous."""
    return (np.minimum(np.stack([-s, s]), 0) - np.log1p(np.exp(-np.abs(s)))).T


def log_softmax(z: np.ndarray) -> np.ndarray:
    """It stays exact for a probability near 1."""
    if z.shape[1] == 2:
        return two_logs(z[:, 1] - z[:, 0])
    top = np.arange(len(z)), z.argmax(axis=1)
    z = z - z[top][:, None]
    others = np.exp(z)
    others[top] = 0
    return z - np.log1p(others.sum(axis=1, keepdims=True))


def log_odds(logs: np.ndarray) -> np.ndarray:
    """Finite log-odds, from log-probabilities."""
    with np.errstate(divide="ignore"):
        return np.clip(logs - np.log(-np.expm1(logs)), -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
