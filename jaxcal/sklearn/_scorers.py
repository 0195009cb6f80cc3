"""jaxcal's metrics as scikit-learn scorers.

`make_scorer` will not do: its metric never sees `classes_`, so cannot tell which column is which.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.multiclass import unique_labels

import jaxcal
from jaxcal.sklearn._arrays import columns_of, padded_samples, probabilities_of, read_targets


@dataclasses.dataclass(frozen=True, repr=False)
class _Scorer:
    """A loss of `predict_proba`, negated so that higher is better."""

    _name: str
    _loss: Callable[..., Any]
    _weight_request: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        """Scores a fitted classifier. A class that it never saw has probability 0."""
        probabilities = probabilities_of(estimator, X)
        labels, weights = read_targets(probabilities, y_true, sample_weight)
        classes = np.asarray(estimator.classes_).tolist()
        if (unseen := labels[(columns_of(labels, classes) < 0) & (weights != 0)]).size:
            # unique_labels refuses what cannot be a class: NaN, fractions, numbers among names.
            classes += sorted(set(unique_labels(classes, unseen).tolist()) - set(classes))
        # A lone column would be read as the chance of a second class.
        missing = max(len(classes), 2) - probabilities.shape[1]
        probabilities = np.pad(probabilities, ((0, 0), (0, missing)))
        y, p, w = padded_samples(columns_of(labels, classes), probabilities, weights)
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


def _calibration_error(y: np.ndarray, p: np.ndarray, *, sample_weight: np.ndarray) -> Any:
    """Judges the second class of two, as scikit-learn does, and otherwise the top label."""
    judged = p[:, 1] if p.shape[1] == 2 else p
    return jaxcal.calibration_error(y, judged, sample_weight=sample_weight)


ts_refinement_scorer = _Scorer("ts_refinement_scorer", jaxcal.ts_refinement_loss)
"""Minus `jaxcal.ts_refinement_loss`: the log loss that the best temperature leaves."""

calibration_loss_scorer = _Scorer("calibration_loss_scorer", jaxcal.calibration_loss)
"""Minus `jaxcal.calibration_loss`: the log loss that the best temperature removes."""

calibration_error_scorer = _Scorer("calibration_error_scorer", _calibration_error)
"""Minus `jaxcal.calibration_error`: of `classes_[1]` if binary, else of the top label."""
