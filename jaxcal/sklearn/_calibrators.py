"""jaxcal's calibrators as scikit-learn transformers."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

import jaxcal
from jaxcal.sklearn._arrays import columns_of, padded, padded_samples, read_targets

_KEYWORDS = {"probabilities": "y_pred", "logits": "logits"}
_VALUE_SLACK, _ROW_SLACK = 1e-3, 0.03  # The rounding noise that jaxcal accepts.


class _Scaling(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """What the calibrators share: reading `X` and `y`, and applying the fit."""

    input_type: str
    classes: Any

    def _fit_calibrator(self, y_true: np.ndarray, **data: Any) -> jaxcal.Calibrator:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits on predictions for rows that the model was not trained on.

        Args:
            X: Predictions: `(n,)` or `(n, 1)` for the second of two classes, else `(n, k)`.
            y: Labels, as numbers or strings.
            sample_weight: Weights or a boolean mask.
        """
        with contextlib.suppress(AttributeError):
            delattr(self, "calibrator_")  # A fit that fails must not leave half of the last.
        if self.input_type not in ("auto", *_KEYWORDS):
            raise ValueError(
                f"input_type must be 'auto', 'probabilities' or 'logits', got {self.input_type!r}."
            )
        if y is None:
            raise ValueError(f"{self!r} requires y to be passed, but the target y is None.")
        values = self._read(X, reset=True).reshape(-1, self.n_features_in_)
        labels, weights = read_targets(values, y, sample_weight)
        live = weights != 0
        self.input_type_ = _detect(values[live]) if self.input_type == "auto" else self.input_type
        values = self._by_class(values)
        self.classes_ = _name_columns(self.classes, labels, live, values.shape[1])
        indices, values, weights = padded_samples(
            columns_of(labels, self.classes_), values, weights
        )
        with self._explaining():
            data = {_KEYWORDS[self.input_type_]: values, "sample_weight": weights}
            self.calibrator_ = jax.device_get(self._fit_calibrator(indices, **data))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns calibrated probabilities, in the shape of `X`."""
        return self.predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Returns calibrated probabilities, not labels, in the shape of `X`."""
        probabilities, shape = self._calibrate(X)
        return probabilities if self.n_features_in_ > 1 else probabilities[:, 1].reshape(shape)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns calibrated probabilities, with a column for each of `classes_`."""
        return self._calibrate(X)[0]

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` has succeeded."""
        return hasattr(self, "calibrator_")

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _calibrate(self, X: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """The `(n, k)` probabilities, and the shape of `X`."""
        check_is_fitted(self)
        given = self._read(X, reset=False)
        values = padded(self._by_class(given.reshape(len(given), -1)))
        with self._explaining():
            calibrated = self.calibrator_(**{_KEYWORDS[self.input_type_]: values})
        # Normalising in float64 recovers 1 - 1e-12 from its small complement.
        probabilities = np.asarray(calibrated, np.float64)[: len(given)]
        return probabilities / probabilities.sum(axis=1, keepdims=True), given.shape

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        """`X` in float64. Its values are left to jaxcal, which takes `-inf` as a mask."""
        values = check_array(X, dtype=np.float64, ensure_2d=False, ensure_all_finite=False)
        if values.ndim == 1 and not reset and self.n_features_in_ > 1:
            raise ValueError(
                f"X is 1-D, but the fit had {self.n_features_in_} columns. Reshape your data with "
                "X.reshape(1, -1) if it is a single row."
            )
        table = X if values.ndim == 2 else values[:, None]
        validate_data(self, table, reset=reset, skip_check_array=True)
        return values

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        """Gives a lone column its complement."""
        if values.shape[1] > 1:
            return values
        if self.input_type_ == "logits":
            return np.minimum(np.hstack([-values, values]), 0)
        return np.hstack([1 - values, values])

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Ties jaxcal's errors, which name its own arguments, to those of this class."""
        try:
            yield
        except ValueError as error:
            if str(error).startswith(keyword := _KEYWORDS[self.input_type_]):
                error.add_note(f"{keyword} is X, read as {self.input_type_}. See input_type.")
            raise


class TemperatureScaling(_Scaling):
    """Temperature scaling of a model's predictions: `jaxcal.fit_temperature` as a transformer.

    Args:
        init_temperature: A hint for where to start. It does not change the answer.
        max_iter: The most passes over the data.
        input_type: What `X` holds: "probabilities", "logits" or "auto". With "auto", one column
            is probabilities, and several are logits unless every row is a distribution, give or
            take rounding. That is decided in `fit`, and holds for all later calls.
        classes: The class of each column. By default, the sorted labels of `y`; if there are
            fewer of those than columns, they must be column indices.

    Attributes:
        temperature_: T. Above 1, the model was overconfident.
        calibrator_: The fitted `jaxcal.Temperature`, with its `status`.
        input_type_: "probabilities" or "logits".
        classes_: The class of each column of `predict_proba`.
        n_features_in_: The number of columns of `X`: 1 if it was 1-D.

    Example:
        >>> scaling = TemperatureScaling().fit([0.1, 0.4, 0.6, 0.9], ["no", "yes", "no", "yes"])
        >>> print(f"{scaling.temperature_:.3f} {scaling.predict([0.9])[0]:.3f}")
        1.050 0.890
    """

    def __init__(
        self,
        init_temperature: float = 1.0,
        max_iter: int = 50,
        *,
        input_type: str = "auto",
        classes: Any = None,
    ) -> None:
        self.init_temperature = init_temperature
        self.max_iter = max_iter
        self.input_type = input_type
        self.classes = classes

    @property
    def temperature_(self) -> float:
        """The fitted temperature."""
        check_is_fitted(self)
        return float(self.calibrator_.temperature)

    def _fit_calibrator(self, y_true: np.ndarray, **data: Any) -> jaxcal.Calibrator:
        return jaxcal.fit_temperature(
            y_true, init_temp=self.init_temperature, max_iter=self.max_iter, **data
        )


class PlattScaling(_Scaling):
    """Platt scaling of binary predictions: `jaxcal.fit_platt` as a transformer.

    Args:
        l2: The pull toward the identity, which keeps separable data finite.
        max_iter: The most passes over the data.
        input_type: As in `TemperatureScaling`. A `decision_function` needs "logits".
        classes: As in `TemperatureScaling`.

    Attributes:
        a_: The slope of σ(a·logit(p) + b).
        b_: Its intercept.
        calibrator_: The fitted `jaxcal.Platt`, with its `status`.
        input_type_: "probabilities" or "logits".
        classes_: The class of each column of `predict_proba`.
        n_features_in_: The number of columns of `X`: 1 or 2.

    Example:
        >>> scaling = PlattScaling(l2=0, input_type="logits")
        >>> print(f"{scaling.fit([-2, -1, -0.5, 0.5, 1, 2], [0, 0, 1, 0, 1, 1]).a_:.3f}")
        1.351
    """

    def __init__(
        self,
        l2: float = 1e-3,
        max_iter: int = 100,
        *,
        input_type: str = "auto",
        classes: Any = None,
    ) -> None:
        self.l2 = l2
        self.max_iter = max_iter
        self.input_type = input_type
        self.classes = classes

    @property
    def a_(self) -> float:
        """The fitted slope."""
        check_is_fitted(self)
        return float(self.calibrator_.a)

    @property
    def b_(self) -> float:
        """The fitted intercept."""
        check_is_fitted(self)
        return float(self.calibrator_.b)

    def _fit_calibrator(self, y_true: np.ndarray, **data: Any) -> jaxcal.Calibrator:
        if len(self.classes_) > 2:
            raise ValueError(
                f"PlattScaling is binary, but X has {len(self.classes_)} columns. Use "
                "TemperatureScaling for more than two classes."
            )
        return jaxcal.fit_platt(y_true, l2=self.l2, max_iter=self.max_iter, **data)


def _detect(values: np.ndarray) -> str:
    """Whether `(n, k)` values are "probabilities" or "logits"."""
    if values.shape[1] == 1:
        return "probabilities"
    in_range = ((values >= -_VALUE_SLACK) & (values <= 1 + _VALUE_SLACK)).all()
    sums_to_one = np.abs(values.sum(axis=1) - 1) <= _ROW_SLACK
    if in_range and sums_to_one.all():
        return "probabilities"
    if in_range and sums_to_one.mean() > 0.5:
        warnings.warn(
            "X looks like probabilities, but some rows do not sum to 1, so it is read as logits. "
            "Normalise the rows, or state input_type.",
            jaxcal.CalibrationWarning,
            stacklevel=3,
        )
    return "logits"


def _name_columns(stated: Any, labels: np.ndarray, live: np.ndarray, columns: int) -> np.ndarray:
    """The class of each column: as stated, or else the only reading that fits the labels."""
    present = np.unique(labels[live])
    if (
        present.dtype.kind == "f"
        and not (np.isfinite(present) & (present == present.round())).all()
    ):
        raise ValueError("y must hold class labels, but has NaN, inf or fractions. X comes first.")
    if stated is not None:
        classes = np.array(stated)
        if classes.shape != (columns,) or len(np.unique(classes)) != columns:
            raise ValueError(f"classes must be {columns} different labels, got {stated!r}.")
        if (unknown := present[columns_of(present, classes) < 0]).size:
            raise ValueError(f"y has labels that are not in classes: {unknown}.")
        return classes
    if len(present) == columns:
        return present
    # A classifier keeps a column for a class whose rows all have weight zero.
    candidates = np.array(sorted(_comparable(labels, present))), np.arange(columns)
    readings = {
        tuple(columns_of(present, classes)): classes
        for classes in candidates
        if len(classes) == columns and (columns_of(present, classes) >= 0).all()
    }
    if len(readings) != 1:
        raise ValueError(
            f"X is for {columns} classes, but y has {len(present)} class(es), {present}. If some "
            "are missing from y, name the class of each column with classes=."
        )
    return readings.popitem()[1]


def _comparable(labels: np.ndarray, present: np.ndarray) -> set[Any]:
    """The distinct labels, without the None or NaN that a row of weight zero may hold."""
    kind = type(present.tolist()[0])
    return {label for label in labels.tolist() if isinstance(label, kind) and label == label}
