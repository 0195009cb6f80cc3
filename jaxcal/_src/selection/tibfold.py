"""Tibshirani's correction for estimators that are not written in JAX. It runs on the host."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcal._src.base.status import warn
from jaxcal._src.inputs import arguments


class _Trial(NamedTuple):
    estimator: Any
    train_errors: np.ndarray
    test_errors: np.ndarray


def mean_squared_error(y_true: Any, y_predicted: Any) -> float:
    """The mean over rows and columns of the squared error."""
    truth, guess = (np.asarray(y, np.float64).reshape(len(y), -1) for y in (y_true, y_predicted))
    if truth.shape != guess.shape:
        raise ValueError(f"y has shape {truth.shape}, but predict gave {guess.shape}.")
    return float(np.mean((truth - guess) ** 2))


class TibFold:
    """Cross-validates estimators one by one, and corrects the error of the best so far.

    Its error on new data is estimated by `get_test_error() + get_bias()`.

    Args:
        X: Rows of features: an array, a list, a DataFrame or a sparse CSR matrix.
        y: Targets, in one column or several.
        k: The number of folds.
        scorer: `scorer(y_true, y_predicted)`, an error: lower is better.
        shuffle: Whether to shuffle the rows. The folds are the same for every estimator.
        seed: The seed of that shuffle.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        k: int,
        scorer: Callable[[Any, Any], float] = mean_squared_error,
        *,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        self._X, self._y = (data if hasattr(data, "shape") else _from_list(data) for data in (X, y))
        n = self._X.shape[0]
        if self._y.shape[:1] != (n,):
            raise ValueError(f"X has shape {self._X.shape} and y has shape {self._y.shape}.")
        order = np.random.default_rng(seed).permutation(n) if shuffle else np.arange(n)
        parts = np.array_split(order, arguments.count(k, "k", 2, n))
        self._splits = [(np.setdiff1d(order, part), np.sort(part)) for part in parts]
        self._scorer = scorer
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
            warn(f"{estimator!r} has a NaN or infinite error, so it cannot be the best.")
        return float(np.mean(trial.test_errors))

    def get_train_error(self) -> float:
        """The best estimator's mean error on its training folds."""
        return float(np.mean(self._best().train_errors))

    def get_test_error(self) -> float:
        """The best estimator's mean validation error, not corrected."""
        return float(np.mean(self._best().test_errors))

    def get_bias(self) -> float:
        """The optimism of that error, as `tibshirani_bias` gives it, in float64."""
        errors = self._best().test_errors
        return float(np.mean(errors - np.min([t.test_errors for t in self._trials], axis=0)))

    def get_best(self) -> Any:
        """A copy of the best estimator, fitted on all the data."""
        model = _copy(self._best().estimator)
        everything = np.arange(self._X.shape[0])  # Copies, since a fit may write to its input.
        model.fit(_take(self._X, everything), _take(self._y, everything))
        return model

    def _error(self, model: Any, rows: np.ndarray) -> float:
        return float(self._scorer(_take(self._y, rows), model.predict(_take(self._X, rows))))

    def _best(self) -> _Trial:
        if not self._trials:
            raise RuntimeError("No estimator has a finite score yet. Call cross_val_score first.")
        return min(self._trials, key=lambda trial: np.mean(trial.test_errors))


def _from_list(rows: Any) -> np.ndarray:
    """An array of the rows, in which numbers beside text stay numbers."""
    try:
        array = np.asarray(rows)
    except ValueError:  # Rows of different lengths, such as lists of tokens.
        return np.fromiter(rows, object)
    return np.asarray(rows, dtype=object) if array.dtype.kind == "U" else array


def _take(data: Any, rows: np.ndarray) -> Any:
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def _copy(estimator: Any) -> Any:
    """A copy, without what a scikit-learn estimator has learned: a warm start would leak it."""
    clone = getattr(estimator, "__sklearn_clone__", None)
    return clone() if clone else copy.deepcopy(estimator)
