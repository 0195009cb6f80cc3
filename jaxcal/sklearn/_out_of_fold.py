"""A classifier as a pipeline step, ahead of a calibrator."""

from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.model_selection import cross_validate
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from jaxcal.sklearn._arrays import columns_of, probabilities_of


class OutOfFoldProbabilities(MetaEstimatorMixin, TransformerMixin, BaseEstimator):
    """Turns a classifier into a transformer whose output is its probabilities.

    `fit_transform`, which a pipeline calls during its `fit`, gives each row the probabilities of
    a clone that was not trained on it, so the next step learns from honest predictions.
    `transform` uses one more clone, trained on all rows.

    Args:
        estimator: A classifier with `predict_proba`.
        cv: A number of stratified folds, a splitter or a list of splits. Each row must be held
            out exactly once.
        n_jobs: How many folds to fit at once.

    Attributes:
        estimator_: The clone trained on all rows.
        classes_: The class of each output column, sorted.

    Example:
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> from sklearn.pipeline import make_pipeline
        >>> from jaxcal.sklearn import TemperatureScaling
        >>> forest = OutOfFoldProbabilities(RandomForestClassifier())
        >>> model = make_pipeline(forest, TemperatureScaling())
    """

    def __init__(self, estimator: Any, *, cv: Any = 5, n_jobs: int | None = None) -> None:
        self.estimator = estimator
        self.cv = cv
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Trains on all rows. `params` are for the classifier's `fit`, but `groups` is for `cv`."""
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"estimator must have predict_proba, and {self.estimator!r} does not.")
        if _routing_is_on():
            params = process_routing(self, "fit", **params)["estimator"]["fit"]
        else:
            params.pop("groups", None)
        self.estimator_ = clone(self.estimator).fit(X, y, **params)
        self.classes_ = np.sort(self.estimator_.classes_)
        return self

    def fit_transform(self, X: Any, y: Any, **params: Any) -> np.ndarray:
        """Fits, and returns out-of-fold probabilities: 0 for a class that a fold never saw."""
        self.fit(X, y, **params)
        X, y = indexable(X, y)
        groups = None if _routing_is_on() else params.pop("groups", None)
        # cross_val_predict would recode the labels, which breaks a class_weight that names them.
        folds = cross_validate(
            self.estimator,
            X,
            y,
            groups=groups,
            scoring=_no_score,
            cv=self.cv,
            n_jobs=self.n_jobs,
            params=params,
            return_estimator=True,
            return_indices=True,
            error_score="raise",
        )
        trains, tests = folds["indices"]["train"], folds["indices"]["test"]
        held_out = np.concatenate([np.arange(len(y))[test] for test in tests])
        if not np.array_equal(np.sort(held_out), np.arange(len(y))):
            raise ValueError(f"cv must hold each row out exactly once, as KFold does: {self.cv!r}.")
        probabilities = np.empty((len(y), len(self.classes_)))
        for classifier, train, test in zip(folds["estimator"], trains, tests, strict=True):
            rows = _safe_indexing(X, test)
            if get_tags(classifier).input_tags.pairwise:
                rows = _safe_indexing(rows, train, axis=1)
            probabilities[test] = self._probabilities(classifier, rows)
        return probabilities

    def transform(self, X: Any) -> np.ndarray:
        """Returns the probabilities of the clone trained on all rows."""
        check_is_fitted(self)
        return self._probabilities(self.estimator_, X)

    @property
    def n_features_in_(self) -> int:
        """The classifier's number of features."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The classifier's feature names, if it has any."""
        return self.estimator_.feature_names_in_

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Names each output column after its class."""
        check_is_fitted(self)
        return np.array([f"probability_{name}" for name in self.classes_], object)

    def get_metadata_routing(self) -> MetadataRouter:
        """Sends metadata to the classifier's `fit` and to the splitter."""
        router = MetadataRouter(owner=type(self).__name__)
        for name, child, callee in (("estimator", self.estimator, "fit"), ("cv", self.cv, "split")):
            mapping = MethodMapping().add(caller="fit", callee=callee)
            mapping.add(caller="fit_transform", callee=callee)
            router.add(method_mapping=mapping, **{name: child})
        return router

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.required = True
        return tags

    def _probabilities(self, classifier: Any, X: Any) -> np.ndarray:
        own = probabilities_of(classifier, X)
        probabilities = np.zeros((len(own), len(self.classes_)))
        probabilities[:, columns_of(np.asarray(classifier.classes_), self.classes_)] = own
        return probabilities


def _routing_is_on() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _no_score(estimator: Any, X: Any, y: Any) -> float:
    return 0.0
