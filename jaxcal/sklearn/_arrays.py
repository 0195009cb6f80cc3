"""From scikit-learn's labels and weights to jaxcal's."""

import warnings

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length, check_random_state, column_or_1d

import jaxcal
from jaxcal import Fault, InputError

Wrapped = jaxcal.Counts | jaxcal.SamplingWeights
Weights = ArrayLike | Wrapped | None
Seed = int | np.random.RandomState | None


def read_targets(
    X: ArrayLike, y: ArrayLike, sample_weight: Weights
) -> tuple[np.ndarray, np.ndarray]:
    """A label and a float64 weight for each row of `X`."""
    labels = column_or_1d(y)
    check_consistent_length(X, labels)
    given = sample_weight.w if isinstance(sample_weight, Wrapped) else sample_weight
    rows, weights = len(labels), np.asarray(1 if given is None else given, np.float64)
    if weights.shape not in ((), (rows,), (rows, 1)):
        raise InputError(
            f"sample_weight has shape {weights.shape}, but there are {rows} rows.",
            argument="sample_weight",
            fault=Fault.SHAPE,
        )
    weights = np.broadcast_to(weights.ravel(), rows)
    if not weights.any():
        raise InputError(
            "sample_weight is zero in every row. At least one row must count.",
            argument="sample_weight",
            fault=Fault.NO_WEIGHT,
        )
    return labels, weights


def of_kind(weights: np.ndarray, given: Weights) -> Weights:
    """`weights` as the kind that the caller gave. Without any, they are a mask."""
    if given is None:
        return weights > 0
    return type(given)(weights) if isinstance(given, Wrapped) else weights


def columns_of(labels: np.ndarray, classes: ArrayLike) -> np.ndarray:
    """Each label's position in `classes`, which need not be sorted, or -1."""
    position = {name: column for column, name in enumerate(np.asarray(classes).tolist())}
    return np.array([position.get(label, -1) for label in labels.tolist()], np.int32)


def key_of(random_state: Seed) -> jax.Array:
    """A PRNG key from any of scikit-learn's forms of `random_state`."""
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def warn(message: str, cause: jaxcal.Caution | None = None) -> None:
    """Issues a `CalibrationWarning` from the adapter's method that called this."""
    warnings.warn(jaxcal.CalibrationWarning(message, cause=cause), stacklevel=3)
