"""What a fitted classifier predicts, in float64, with the tails that `predict_proba` loses."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.sklearn._arrays import warn

EPS = float(np.finfo(np.float64).eps)
LOG_EPS = float(np.log(EPS))
_VALUE_SLACK, _ROW_SLACK = 1e-3, 0.03  # The rounding noise that jaxcal accepts.


def probabilities_of(classifier: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """`predict_proba`, with a column for each of the classifier's classes."""
    return _checked(classifier, "predict_proba", classifier.predict_proba(X))


def logs_of(classifier: BaseEstimator, X: ArrayLike, probabilities: np.ndarray) -> np.ndarray:
    """The logarithms of the classifier's `probabilities` on `X`: its own where those underflow.

    A binary logistic model gives 1 - p, which is 0 past a logit of 37, and takes the logarithm of
    that. Its `decision_function` has the tail, and serves if it agrees with `probabilities`.
    """
    logs, is_tiny = log(probabilities), probabilities < EPS
    if is_tiny.any() and hasattr(classifier, "predict_log_proba"):
        with np.errstate(divide="ignore"):
            own = _checked(classifier, "predict_log_proba", classifier.predict_log_proba(X))
        logs = np.where(is_tiny & (own < LOG_EPS), own, logs)
    if (logs == -np.inf).any() and hasattr(classifier, "decision_function"):
        own = normalised(_scores_of(classifier, X))
        if own.shape == logs.shape and np.allclose(np.exp(own), probabilities, atol=1e-6):
            logs = np.where(logs == -np.inf, own, logs)
    return logs


def log_probabilities_of(classifier: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """The classifier's log-probabilities, or the log-softmax of its scores if it has none."""
    if hasattr(classifier, "predict_proba"):
        probabilities = probabilities_of(classifier, X)
        if not (is_valid := is_distribution(probabilities)).all():
            raise InputError(
                f"predict_proba of {classifier!r} gave {probabilities[is_valid.argmin()]}, which "
                "is not a distribution.",
                argument="estimator",
                fault=Fault.NOT_PROBABILITY,
            )
        return logs_of(classifier, X, probabilities)
    return normalised(_checked(classifier, "decision_function", _scores_of(classifier, X)))


def in_unit_range(values: np.ndarray) -> np.ndarray:
    """Whether each row lies in [0, 1], give or take rounding."""
    return (values.min(axis=1) >= -_VALUE_SLACK) & (values.max(axis=1) <= 1 + _VALUE_SLACK)


def is_distribution(values: np.ndarray) -> np.ndarray:
    """Whether each row holds probabilities that sum to 1, give or take rounding."""
    in_range = in_unit_range(values)
    return in_range & (np.abs(values.sum(axis=1, where=in_range[:, None]) - 1) <= _ROW_SLACK)


def log(probabilities: np.ndarray) -> np.ndarray:
    """Logarithms, with -inf for 0."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(probabilities, 0))


def two_columns(log_odds: np.ndarray) -> np.ndarray:
    """Logits for both classes. The larger is 0, so that an infinity is a mask."""
    return np.minimum(np.c_[-log_odds, log_odds], 0)


def normalised(logits: np.ndarray) -> np.ndarray:
    """The log-softmax of each row."""
    with np.errstate(invalid="ignore"):  # jaxcal names a row that is NaN.
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def floored(logs: np.ndarray) -> np.ndarray:
    """Raises -inf to log(eps), or to the least of its row if that is lower, to keep their order."""
    is_zero = logs == -np.inf
    return np.where(is_zero, logs.min(axis=1, keepdims=True, where=~is_zero, initial=LOG_EPS), logs)


def warn_of_floor(logs: np.ndarray, indices: np.ndarray, live: np.ndarray) -> None:
    """Warns if `floored` will raise the true label of a row that counts."""
    if (logs[live, indices[live]] == -np.inf).any():
        warn(
            "A true label has probability 0, which was floored at eps = 2.2e-16 or below, so the "
            "result depends on that floor. Use a model that gives finite log-probabilities.",
            jaxcal.Caution.FLOOR,
        )


def has_tails(probabilities: np.ndarray, logs: np.ndarray) -> bool:
    """Whether valid rows have finite `logs` that jaxcal's floor under probabilities would lose."""
    return bool(
        ((logs < LOG_EPS) & (logs > -np.inf)).any() and is_distribution(probabilities).all()
    )


def _scores_of(classifier: BaseEstimator, X: ArrayLike) -> np.ndarray:
    scores = np.asarray(classifier.decision_function(X), np.float64)
    return two_columns(scores.ravel()) if scores.shape[1:] in ((), (1,)) else scores


def _checked(classifier: BaseEstimator, method: str, output: ArrayLike) -> np.ndarray:
    values = np.asarray(output, np.float64)
    if values.shape[1:] != (len(classifier.classes_),):
        raise InputError(
            f"{method} gave shape {values.shape} for {len(classifier.classes_)} classes. The "
            "classifier must have one output, and a column for each of classes_.",
            argument="estimator",
            fault=Fault.SHAPE,
        )
    return values
