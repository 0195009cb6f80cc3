"""What a fitted classifier predicts, in float64, with the tails that `predict_proba` loses."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from jaxcal import Fault, InputError

EPS = float(np.finfo(np.float64).eps)  # Below this, a probability computed as 1 - p is lost.
_LOG_EPS = float(np.log(EPS))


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
        logs = np.where(is_tiny & (own < _LOG_EPS), own, logs)
    if (logs == -np.inf).any() and hasattr(classifier, "decision_function"):
        own = normalised(_scores_of(classifier, X))
        if own.shape == logs.shape and np.allclose(np.exp(own), probabilities, atol=1e-6):
            logs = np.where(logs == -np.inf, own, logs)
    return logs


def log_probabilities_of(classifier: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """The classifier's log-probabilities, or the log-softmax of its scores if it has none."""
    if hasattr(classifier, "predict_proba"):
        return logs_of(classifier, X, probabilities_of(classifier, X))
    return normalised(_checked(classifier, "decision_function", _scores_of(classifier, X)))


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


def finite(logs: np.ndarray) -> np.ndarray:
    """Log-probabilities to pass as logits, in which -inf would rule a class out for good.

    It becomes log(eps), or the least of its row if that is lower, which keeps their order.
    """
    is_zero = logs == -np.inf
    least = logs.min(axis=1, keepdims=True, where=~is_zero, initial=_LOG_EPS)
    return np.where(is_zero, least, logs)


def _scores_of(classifier: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """`decision_function`, with a column for each class."""
    scores = np.asarray(classifier.decision_function(X), np.float64)
    if scores.shape[1:] in ((), (1,)):
        return two_columns(scores.ravel())
    if not _scores_pairs(classifier):
        return scores
    classes = len(classifier.classes_)
    # As SVC's "ovr" does: count each class's wins, and break ties by the sum of its margins.
    first, second = np.eye(classes)[np.array(np.triu_indices(classes, 1))]
    margins = scores @ (first - second)
    return (scores >= 0) @ first + (scores < 0) @ second + margins / (3 * (abs(margins) + 1))


def _scores_pairs(classifier: BaseEstimator) -> bool:
    """Whether `decision_function` has a column for each pair of classes, through any wrapper."""
    if hasattr(classifier, "steps"):
        return _scores_pairs(classifier.steps[-1][1])
    for name in ("best_estimator_", "final_estimator_", "estimator_"):
        if hasattr(classifier, name):
            return _scores_pairs(getattr(classifier, name))
    return getattr(classifier, "decision_function_shape", None) == "ovo"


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
