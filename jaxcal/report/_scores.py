"""Each row's scores, and the calibration error that accumulates over batches."""

import numpy as np

import jaxcal
from jaxcal import InputError
from jaxcal.report._rows import Rows, expit, log_softmax

BINS = 15


def checked_losses(rows: Rows) -> np.ndarray:
    """The log loss of each row of a batch, once the library has checked all its values."""
    try:
        return np.asarray(jaxcal.row_losses(**rows.arguments))[rows.weights > 0]
    except InputError as error:
        if not isinstance(error.row, int) or not (start := int(rows.index[0])):
            raise
        moved = error.within(f"Counting from row {start}: ")
        moved.row = start + error.row
        raise moved from None


def scores_of(rows: Rows, graded: bool) -> dict[str, np.ndarray]:
    """The Brier score of each row, and whether its top label is right."""
    if rows.classes == 2:
        forecasts = rows.forecasts()
        p, y = probabilities(forecasts), forecasts.labels
        says_one = forecasts.values > (0 if rows.is_logits else 0.5)
        return {"brier_score": (p - y) ** 2, "accuracy": y if graded else np.abs(~says_one - y)}
    logs, targets = rows.log_probabilities(), rows.targets()
    squares = np.sum((np.exp(logs) - targets) ** 2, axis=1)
    return {"brier_score": squares, "accuracy": targets[np.arange(len(rows)), logs.argmax(axis=1)]}


def scaled_losses(rows: Rows, temperature: float = 1.0, bias: np.ndarray | float = 0) -> np.ndarray:
    """The log loss of each row at a temperature and an intercept."""
    logs, targets = rows.log_probabilities(), rows.targets()
    # As in the library, zeros are masks except in a row whose label has one.
    is_floored = np.isinf(logs) & np.any(np.isinf(logs) & (targets > 0), axis=1, keepdims=True)
    logs = np.where(is_floored, np.log(np.finfo(float).eps), logs)
    logs = log_softmax(logs / temperature + bias)
    return -np.sum(targets * np.where(targets > 0, logs, 0), axis=1)


def probabilities(forecasts: Rows) -> np.ndarray:
    """The chance that each forecast gives its event."""
    if forecasts.is_logits:
        return expit(forecasts.values.astype(float))
    return np.clip(forecasts.values.astype(float), 0, 1)


def binned_gaps(forecasts: Rows) -> np.ndarray:
    """Σ w·(y - p) in each bin of `jaxcal.calibration_error`."""
    p, edges = probabilities(forecasts), np.arange(1, BINS) / BINS
    bins = np.searchsorted(edges.astype(np.float32), p.astype(np.float32))
    return np.bincount(bins, forecasts.weights * (forecasts.labels - p), BINS)
