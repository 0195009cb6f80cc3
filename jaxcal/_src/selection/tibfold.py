"""Tibshirani's correction for estimators that are not written in JAX. It runs on the host."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.status import Caution, warn
from jaxcal._src.inputs import arguments

_RESPONSES = ("predict", "predict_proba", "decision_function")


class _Trial(NamedTuple):
    estimator: Any
    train_errors: np.ndarray
    test_errors: np.ndarray


def mean_squared_error(y_true: Any, y_predicted: Any) -> float:
    """The mean over rows and columns of the squared error."""
    truth, guess = (np.asarray(y, np.float64).reshape(len(y), -1) for y in (y_true, y_predicted))
    if truth.shape != guess.shape:
        message = f"y has shape {truth.shape}, but predict gave {guess.shape}."
        raise InputError(message, argument="y", fault=Fault.SHAPE)
    return float(np.mean((truth - guess) ** 2))


class TibFold:
    """Cross-validates estimators one by one, and corrects the error of the best so far.

    Its error on new data is estimated by `get_test_error() + get_bias()` (Tibshirani and
    Tibshirani, 2009).

    Args:
        X: Rows of features: an array, a list, a DataFrame or a sparse CSR matrix.
        y: Targets, in one column or several.
        k: The number of folds.
        scorer: `scorer(y_true, y_predicted)`, by default the mean squared error. If one of the two
            is a column and the other a vector, it gets two vectors.
        shuffle: Whether to shuffle the rows. The folds are the same for every estimator.
        seed: The seed of that shuffle.
        higher_is_better: Whether `scorer` is a score to maximise, as `roc_auc_score` is.
        response_method: The estimator's method that `scorer` judges: "predict", "predict_proba"
            or "decision_function". Of two probabilities, the scorer gets the second class's.

    Example:
        >>> class Constant:
        ...     def __init__(self, level):
        ...         self.level = level
        ...
        ...     def fit(self, X, y):
        ...         pass
        ...
        ...     def predict(self, X):
        ...         return [self.level] * len(X)
        >>> search = jaxcal.TibFold([[0]] * 4, [1, 1, 2, 3], 2, shuffle=False)
        >>> [search.cross_val_score(Constant(level)) for level in (1, 2)]
        [1.25, 0.75]
        >>> search.get_best().level, search.get_bias()
        (2, 0.5)
    """

    _sign, _response_method = 1, "predict"  # For pickles that were made without these options.

    def __init__(
        self,
        X: Any,
        y: Any,
        k: int,
        scorer: Callable[[Any, Any], float] = mean_squared_error,
        *,
        shuffle: bool = True,
        seed: int = 0,
        higher_is_better: bool = False,
        response_method: str = "predict",
    ) -> None:
        self._X, self._y = (data if hasattr(data, "shape") else _from_list(data) for data in (X, y))
        n = self._X.shape[0]
        if self._y.shape[:1] != (n,):
            message = f"X has shape {self._X.shape} and y has shape {self._y.shape}."
            raise InputError(message, argument="y", fault=Fault.SHAPE)
        order = np.random.default_rng(seed).permutation(n) if shuffle else np.arange(n)
        parts = np.array_split(order, arguments.count(k, "k", 2, n))
        self._splits = [(np.setdiff1d(order, part), np.sort(part)) for part in parts]
        self._scorer, self._sign = scorer, -1 if higher_is_better else 1
        self._response_method = arguments.choice(response_method, "response_method", _RESPONSES)
        self._trials: list[_Trial] = []

    def cross_val_score(self, estimator: Any) -> float:
        """The mean validation error of copies of `estimator`, which needs `fit` and `predict`."""
        template, errors = _copy(estimator), []
        for train, test in self._splits:
            model = _copy(template)
            model.fit(_take(self._X, train), _take(self._y, train))
            errors.append([self._error(model, rows) for rows in (train, test)])
        trial = _Trial(template, *np.array(errors).T)
        if np.isfinite(trial.test_errors).all():
            self._trials.append(trial)
        else:
            message = f"{estimator!r} has a NaN or infinite error, so it cannot be the best."
            warn(message, Caution.FAILED_FITS)
        return float(np.mean(trial.test_errors))

    def get_train_error(self) -> float:
        """The best estimator's mean error on its training folds."""
        return float(np.mean(self._best().train_errors))

    def get_test_error(self) -> float:
        """The best estimator's mean validation error, not corrected."""
        return float(np.mean(self._best().test_errors))

    def get_bias(self) -> float:
        """The optimism of that error, as in `tibshirani_bias`. For a score it is negative."""
        errors = self._best().test_errors
        least = np.min([self._sign * trial.test_errors for trial in self._trials], axis=0)
        return float(np.mean(errors - self._sign * least))

    def get_best(self) -> Any:
        """A copy of the best estimator, fitted on all the data."""
        model = _copy(self._best().estimator)
        everything = np.arange(self._X.shape[0])  # Copies, since a fit may write to its input.
        model.fit(_take(self._X, everything), _take(self._y, everything))
        return model

    def _error(self, model: Any, rows: np.ndarray) -> float:
        truth = _take(self._y, rows)
        guess = getattr(model, self._response_method)(_take(self._X, rows))
        if self._response_method == "predict_proba":
            guess = self._for_every_class(model, np.asarray(guess))
        # A column beside a vector would broadcast to a square in the scorer.
        if truth.shape[1:] == (1,) and np.ndim(guess) == 1:
            truth = _column(truth)
        elif truth.ndim == 1 and getattr(guess, "shape", ())[1:] == (1,):
            guess = _column(guess)
        return float(self._scorer(truth, guess))

    def _for_every_class(self, model: Any, chances: np.ndarray) -> np.ndarray:
        """Gives probability 0 to a class that the fold's model never saw."""
        if hasattr(model, "classes_"):
            classes = np.unique(np.asarray(self._y))
            seen, chances = chances, np.zeros((len(chances), len(classes)))
            chances[:, np.searchsorted(classes, model.classes_)] = seen
        return chances[:, 1] if chances.shape[1:] == (2,) else chances

    def _best(self) -> _Trial:
        if not self._trials:
            raise RuntimeError("No estimator has a finite score yet. Call cross_val_score first.")
        return min(self._trials, key=lambda trial: self._sign * np.mean(trial.test_errors))


def _from_list(rows: Any) -> np.ndarray:
    """An array of the rows, in which numbers beside text stay numbers."""
    try:
        array = np.asarray(rows)
    except ValueError:  # Rows of different lengths, such as lists of tokens.
        return np.fromiter(rows, object)
    return np.asarray(rows, dtype=object) if array.dtype.kind == "U" else array


def _take(data: Any, rows: np.ndarray) -> Any:
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def _column(data: Any) -> Any:
    return data.iloc[:, 0] if hasattr(data, "iloc") else data[:, 0]


def _copy(estimator: Any) -> Any:
    """A copy, without what a scikit-learn estimator has learned: a warm start would leak it."""
    clone = getattr(estimator, "__sklearn_clone__", None)
    return clone() if clone else copy.deepcopy(estimator)
