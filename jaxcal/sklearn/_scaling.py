"""What the calibrating transformers share."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.sklearn import _columns, _predictions
from jaxcal.sklearn._arrays import Weights, columns_of, of_kind, read_targets
from jaxcal.sklearn._predictions import EPS

_KEYWORDS = {"probabilities": "y_pred", "logits": "logits"}


class Scaling(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """What the calibrators share: reading `X` and `y`, and applying the fit."""

    input_type: str
    classes: ArrayLike | None
    _clips = False  # Whether the calibrator's formula has a clip of its own.
    _reads_tails = False  # Whether probabilities below eps go round the calibrator's floor.

    def _fit_calibrator(self, y_true: np.ndarray, overlap: bool, **data: Any) -> jaxcal.Calibrator:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> Self:
        """Fits on predictions for rows that the model was not trained on.

        Args:
            X: Predictions: `(n,)` or `(n, 1)` for the second of two classes, else `(n, k)`.
            y: Labels, as numbers or strings.
            sample_weight: Weights or a boolean mask. Whole numbers count rows.
        """
        with contextlib.suppress(AttributeError):
            delattr(self, "calibrator_")  # A fit that fails must not leave half of the last.
        if self.input_type not in ("auto", *_KEYWORDS):
            raise InputError(
                f"input_type must be 'auto', 'probabilities' or 'logits', got {self.input_type!r}.",
                argument="input_type",
                fault=Fault.OPTION,
            )
        if y is None:
            raise InputError(
                f"{self!r} requires y to be passed, but the target y is None.",
                argument="y",
                fault=Fault.EMPTY,
            )
        values = self._read(X, reset=True).reshape(-1, self.n_features_in_)
        labels, weights = read_targets(values, y, sample_weight)
        counted = weights != 0
        self.input_type_ = (
            _columns.detect(values[counted]) if self.input_type == "auto" else self.input_type
        )
        values = self._by_class(values)
        self.classes_ = _columns.name(self.classes, labels, counted, values.shape[1])
        indices, data = columns_of(labels, self.classes_), {_KEYWORDS[self.input_type_]: values}
        overlap = bool((values[counted, indices[counted]] < values[counted].max(axis=1)).any())
        # Without a zero to place, a floor would only tie the small probabilities of new rows.
        has_floor = self._clips or self.input_type_ == "logits" or (values[counted] <= 0).any()
        self._reads_tails = not has_floor
        with self._explaining():
            fitted = self._fit_calibrator(
                indices, overlap, **data, sample_weight=of_kind(weights, sample_weight)
            )
        self.calibrator_ = fitted
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Returns calibrated probabilities, in the shape of `X`."""
        return self.predict(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns calibrated probabilities, not labels, in the shape of `X`."""
        logs, shape = self._calibrate(X)
        return np.exp(logs if self.n_features_in_ > 1 else logs[:, 1].reshape(shape))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns calibrated probabilities, with a column for each of `classes_`."""
        return np.exp(self._calibrate(X)[0])

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns the logarithms of `predict_proba`, exact where that underflows."""
        return self._calibrate(X)[0]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Returns the log-odds of the second of two classes, or the log-probabilities of more.

        Scorers of a ranking, such as "roc_auc", read this. An infinity becomes a finite number.
        """
        logs = self._calibrate(X)[0]
        return np.nan_to_num(logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs)

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has succeeded."""
        return hasattr(self, "calibrator_")

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _calibrate(self, X: ArrayLike) -> tuple[np.ndarray, tuple[int, ...]]:
        """The `(n, k)` log-probabilities, and the shape of `X`."""
        check_is_fitted(self)
        given = self._read(X, reset=False)
        values = self._by_class(given.reshape(len(given), -1))
        calibrate = self.calibrator_.log_probabilities
        with self._explaining():
            logs = np.array(calibrate(**{_KEYWORDS[self.input_type_]: values}), np.float64)
        if self._reads_tails and (rows := ((values > 0) & (values < EPS)).any(axis=1)).any():
            logs[rows] = calibrate(logits=_predictions.finite(_predictions.log(values[rows])))
        # Normalising in float64 recovers 1 - 1e-12 from its small complement.
        return _predictions.normalised(logs), given.shape

    def _read(self, X: ArrayLike, *, reset: bool) -> np.ndarray:
        """`X` in float64. Its values are left to jaxcal, which takes `-inf` as a mask."""
        values = check_array(X, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
        if values.ndim == 1 and not reset and self.n_features_in_ > 1:
            raise InputError(
                f"X is 1-D, but the fit had {self.n_features_in_} columns. Reshape your data with "
                "X.reshape(1, -1) if it is a single row.",
                argument="X",
                fault=Fault.SHAPE,
            )
        table = X if values.ndim == 2 else values[:, None]
        validate_data(self, table, reset=reset, skip_check_array=True)
        return values

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        """Gives a lone column its complement."""
        if values.shape[1] > 1:
            return values
        if self.input_type_ == "logits":
            return _predictions.two_columns(values[:, 0])
        return np.hstack([1 - values, values])

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Ties jaxcal's errors, which name its own arguments, to those of this class."""
        try:
            yield
        except InputError as error:
            if error.argument in _KEYWORDS.values():
                error.add_note(
                    f"{error.argument} is X, read as {self.input_type_}. See input_type."
                )
            raise
