"""From scikit-learn's labels and folds to jaxcal's indices and static shapes."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_consistent_length, column_or_1d

_FEWEST_ROWS = 1024
_MOST_PADDED_ELEMENTS = 2**22  # Beyond this, padding costs more than compiling.


def read_targets(X: np.ndarray, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """A label and a float64 weight for each row of `X`. jaxcal checks the weights' values."""
    labels = column_or_1d(y)
    check_consistent_length(X, labels)
    weights = np.asarray(1 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (len(X),), (len(X), 1)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {len(X)} rows.")
    weights = np.broadcast_to(weights.ravel(), len(X))
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. At least one row must count.")
    return labels, weights


def columns_of(labels: np.ndarray, classes: Any) -> np.ndarray:
    """Each label's position in `classes`, which need not be sorted, or -1."""
    position = {name: column for column, name in enumerate(np.asarray(classes).tolist())}
    return np.array([position.get(label, -1) for label in labels.tolist()], np.int32)


def probabilities_of(classifier: Any, X: Any) -> np.ndarray:
    """A fitted classifier's probabilities in float64, with a column for each of its classes."""
    probabilities = np.asarray(classifier.predict_proba(X), np.float64)
    if probabilities.shape[1:] != (len(classifier.classes_),):
        raise ValueError(
            f"predict_proba gave shape {probabilities.shape} for {len(classifier.classes_)} "
            "classes. The classifier must have one output, and a column for each of classes_."
        )
    return probabilities


def padded(predictions: np.ndarray) -> np.ndarray:
    """Repeats the last row up to a power of two, so that folds share one compiled program."""
    rows = max(_FEWEST_ROWS, 1 << (len(predictions) - 1).bit_length())
    if rows * predictions[0].size > _MOST_PADDED_ELEMENTS:
        return predictions
    return predictions[np.minimum(np.arange(rows), len(predictions) - 1)]


def padded_samples(
    indices: np.ndarray, predictions: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pads all three, with weight zero in the new rows."""
    predictions = padded(predictions)
    extra = (0, len(predictions) - len(indices))
    return np.pad(indices, extra), predictions, np.pad(weights, extra)
