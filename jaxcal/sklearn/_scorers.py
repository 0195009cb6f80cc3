"""jaxcal's metrics as scikit-learn scorers.

`make_scorer` will not do: its metric never sees `classes_`, so cannot tell which column is which.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import unique_labels

import jaxcal
from jaxcal.sklearn import _predictions
from jaxcal.sklearn._arrays import Weights, columns_of, of_kind, read_targets


@dataclasses.dataclass(frozen=True, repr=False)
class _Scorer:
    """A loss of a classifier's probabilities, negated so that higher is better."""

    _name: str
    _loss: Callable[..., jax.Array]
    _weight_request: bool | str | None = True

    def __call__(
        self,
        estimator: BaseEstimator,
        X: ArrayLike,
        y_true: ArrayLike,
        sample_weight: Weights = None,
    ) -> float:
        """Scores a fitted classifier. A class that it never saw has probability 0."""
        p = _predictions.probabilities_of(estimator, X)
        labels, weights = read_targets(p, y_true, sample_weight)
        classes, counted = np.asarray(estimator.classes_).tolist(), weights != 0
        if (unseen := labels[(columns_of(labels, classes) < 0) & counted]).size:
            # unique_labels refuses what cannot be a class: NaN, fractions, numbers among names.
            classes += sorted(set(unique_labels(classes, unseen).tolist()) - set(classes))
        y = columns_of(labels, classes)
        # A lone column would be read as the chance of a second class.
        missing = (0, 0), (0, max(len(classes), 2) - p.shape[1])
        logs = np.pad(_predictions.logs_of(estimator, X, p), missing, constant_values=-np.inf)
        p, w = np.pad(p, missing), of_kind(weights, sample_weight)
        p = np.where(p == 0, np.exp(logs), p)
        underflows = ((p == 0) & (logs > -np.inf))[counted].any()
        if underflows and (logs[counted, y[counted]] > -np.inf).all():
            return -float(self._loss(y, logits=logs, sample_weight=w))
        return -float(self._loss(y, p, sample_weight=w))

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Returns a copy that, under metadata routing, takes weights, declines or renames them.

        The scorers are shared by the whole program, so the original stays as it is.
        """
        scorer = dataclasses.replace(self, _weight_request=sample_weight)
        scorer.get_metadata_routing()  # Refuses an invalid request now, not in the search.
        return scorer

    def get_metadata_routing(self) -> MetadataRequest:
        """What the scorer asks of scikit-learn's metadata routing."""
        request = MetadataRequest(owner=self._name)
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search with several metrics asks this of each scorer."""
        return True

    def __repr__(self) -> str:
        return self._name


_calibration_error = jaxcal.calibration_error  # As earlier releases' pickles name it.


def _intercept_refinement(y: np.ndarray, p: np.ndarray | None = None, **data: Any) -> jax.Array:
    return jaxcal.ts_refinement_loss(y, p, intercept=True, **data)


ts_refinement_scorer = _Scorer("ts_refinement_scorer", jaxcal.ts_refinement_loss)
"""Minus `jaxcal.ts_refinement_loss`: the log loss that the best temperature leaves.

Pass it as `scoring=` to tune a model that will be temperature-scaled. It reads `predict_proba`,
and `predict_log_proba` where a probability underflows.
"""

intercept_refinement_scorer = _Scorer("intercept_refinement_scorer", _intercept_refinement)
"""Minus the log loss that the best temperature and intercept leave.

Prefer it to `ts_refinement_scorer` when class weights or downsampling shift the model's logits.
"""

calibration_loss_scorer = _Scorer("calibration_loss_scorer", jaxcal.calibration_loss)
"""Minus `jaxcal.calibration_loss`: the log loss that the best temperature removes.

With `ts_refinement_scorer` it adds up to minus the log loss.
"""

calibration_error_scorer = _Scorer("calibration_error_scorer", jaxcal.calibration_error)
"""Minus `jaxcal.calibration_error`: of `classes_[1]` if binary, else of the top label."""
