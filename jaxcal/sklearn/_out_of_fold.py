"""A classifier as a pipeline step, ahead of a calibrator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from jaxcal import Fault, InputError
from jaxcal.sklearn._folds import Splitter, aligned, fit_keyword, for_fit, held_out, routing_is_on
from jaxcal.sklearn._predictions import finite, log_probabilities_of, probabilities_of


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
        log: Give log-probabilities, which a calibrator reads as logits. They come
            from `predict_log_proba` where a probability underflows, and one of 0 is floored.

    Attributes:
        estimator_: The clone trained on all rows.
        classes_: The class of each output column, sorted.

    References:
        Platt, Probabilistic outputs for support vector machines, 1999.

    Example:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from jaxcal.sklearn import OutOfFoldProbabilities
        >>> X, y = [[0], [1], [2], [3], [4], [5], [6], [7]], list("aababbab")
        >>> OutOfFoldProbabilities(GaussianNB(), cv=2).fit_transform(X, y).shape
        (8, 2)
    """

    log = False  # For pickles that predate the parameter.

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        cv: Splitter = 5,
        n_jobs: int | None = None,
        log: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.n_jobs = n_jobs
        self.log = log

    def fit(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Self:
        """Trains on all rows. `params` go to the classifier's `fit`, and `groups` to `cv`."""
        if not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"estimator must have predict_proba, and {self.estimator!r} does not.")
        self.estimator_ = clone(self.estimator).fit(X, y, **self._route(params)[0])
        self.classes_ = np.sort(self.estimator_.classes_)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike, **params: Any) -> np.ndarray:
        """Fits, and returns out-of-fold probabilities: 0 for a class that a fold never saw."""
        self.fit(X, y, **params)
        X, y = indexable(X, y)
        fit_params, split_params = self._route(params)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        held = held_out(
            self.estimator,
            X,
            y,
            splitter.split(X, y, **split_params),
            fit_params=fit_params,
            response=log_probabilities_of if self.log else probabilities_of,
            classes=self.classes_,
            fill=-np.inf if self.log else 0,
            n_jobs=self.n_jobs,
        )
        order = np.argsort(held.rows)
        if not np.array_equal(held.rows[order], np.arange(np.shape(y)[0])):
            raise InputError(
                f"cv must hold each row out exactly once, as KFold does: {self.cv!r}.",
                argument="cv",
                fault=Fault.FOLDS,
            )
        return finite(held.values[order]) if self.log else held.values[order]

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Returns the probabilities of the clone trained on all rows."""
        check_is_fitted(self)
        model = self.estimator_
        own = finite(log_probabilities_of(model, X)) if self.log else probabilities_of(model, X)
        return aligned(model, own, self.classes_, 0)

    @property
    def n_features_in_(self) -> int:
        """The classifier's number of features."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The classifier's feature names, if it has any."""
        return self.estimator_.feature_names_in_

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Names each output column after its class."""
        check_is_fitted(self)
        prefix = "log_probability" if self.log else "probability"
        return np.array([f"{prefix}_{name}" for name in self.classes_], object)

    def get_metadata_routing(self) -> MetadataRouter:
        """Sends metadata to the classifier's `fit` and to the splitter."""
        router = MetadataRouter(owner=type(self).__name__)
        for name, child, callee in (("estimator", self.estimator, "fit"), ("cv", self.cv, "split")):
            mapping = MethodMapping().add(caller="fit", callee=callee)
            mapping.add(caller="fit_transform", callee=callee)
            router.add(method_mapping=mapping, **{name: child})
        return router

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.required = True
        return tags

    def _route(self, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords of the classifier's `fit`, and those of the splitter's `split`."""
        if routing_is_on():
            routed = process_routing(self, "fit", **params)
            return routed["estimator"]["fit"], routed["cv"]["split"]
        rest = dict(params)
        metadata = {"groups": rest.pop("groups", None)}
        if fit_keyword(self.estimator, "sample_weight"):
            metadata["sample_weight"] = rest.pop("sample_weight", None)
        return for_fit(self.estimator, rest, **metadata), {"groups": metadata["groups"]}
