"""jaxcal's calibrators as scikit-learn transformers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.sklearn._scaling import Scaling


class TemperatureScaling(Scaling):
    """Temperature scaling of a model's predictions: `jaxcal.fit_temperature` as a transformer.

    It finds the T that minimises the log loss of softmax(z / T), for logits or log-probabilities z.
    If the model makes no mistake there is no such T, and it takes `fit_temperature`'s finite one.

    Args:
        init_temperature: A hint for where to start. It does not change the answer.
        max_iter: The most passes over the data.
        input_type: What `X` holds: "probabilities", "logits" or "auto". With "auto", one column
            is probabilities, and several are logits unless most rows lie in [0, 1]. That is
            decided in `fit`, and holds for all later calls.
        classes: The class of each column. By default, the sorted labels of `y`; if there are
            fewer of those than columns, they must be column indices.

    Attributes:
        temperature_: T. Above 1, the model was overconfident.
        calibrator_: The fitted `jaxcal.Temperature`, with its `status`.
        input_type_: "probabilities" or "logits".
        classes_: The class of each column of `predict_proba`.
        n_features_in_: The number of columns of `X`: 1 if it was 1-D.

    References:
        Guo, Pleiss, Sun and Weinberger, On calibration of modern neural networks, 2017.

    Example:
        >>> from jaxcal.sklearn import TemperatureScaling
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
        classes: ArrayLike | None = None,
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

    def _fit_calibrator(self, y_true: np.ndarray, overlap: bool, **data: Any) -> jaxcal.Calibrator:
        return jaxcal.fit_temperature(
            y_true,
            init_temp=self.init_temperature,
            max_iter=self.max_iter,
            guard=not overlap,
            **data,
        )


class PlattScaling(Scaling):
    """Platt scaling of binary predictions: `jaxcal.fit_platt` as a transformer.

    It fits σ(a·logit(p) + b).

    Args:
        l2: The pull toward the identity.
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

    References:
        Platt, Probabilistic outputs for support vector machines, 1999.

    Example:
        >>> from jaxcal.sklearn import PlattScaling
        >>> scaling = PlattScaling(l2=0, input_type="logits")
        >>> print(f"{scaling.fit([-2, -1, -0.5, 0.5, 1, 2], [0, 0, 1, 0, 1, 1]).a_:.3f}")
        1.351
    """

    _clips = True

    def __init__(
        self,
        l2: float = 1e-3,
        max_iter: int = 100,
        *,
        input_type: str = "auto",
        classes: ArrayLike | None = None,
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

    def _fit_calibrator(self, y_true: np.ndarray, overlap: bool, **data: Any) -> jaxcal.Calibrator:
        if len(self.classes_) > 2:
            raise InputError(
                f"PlattScaling is binary, but X has {len(self.classes_)} columns. Use "
                "TemperatureScaling for more than two classes.",
                argument="X",
                fault=Fault.NOT_BINARY,
            )
        return jaxcal.fit_platt(y_true, l2=self.l2, max_iter=self.max_iter, **data)
