"""A classifier with its calibrator, as one classifier."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.sklearn import _methods, _predictions
from jaxcal.sklearn._arrays import Seed, Weights, columns_of, key_of, of_kind, read_targets, warn
from jaxcal.sklearn._folds import (
    HeldOut,
    Splitter,
    aligned,
    fit_keyword,
    for_fit,
    held_out,
    routing_is_on,
)


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier whose probabilities are calibrated on rows that it was not trained on.

    `fit` gathers out-of-fold predictions, fits one calibrator to them, and trains the classifier
    again on all rows, as `CalibratedClassifierCV(ensemble=False)` does. A classifier wrapped in
    `FrozenEstimator` is not trained: all rows go to the calibrator, and `cv` is not used.

    The calibrator reads the classifier's log-probabilities, or its `decision_function` as logits
    if it has no `predict_proba`. The default method corrects a shift, such as class weights cause,
    as far as the data show one.

    Args:
        estimator: A classifier with `predict_proba` or `decision_function`.
        method: "auto", to choose by `jaxcal.select_calibrator`; a list, to choose among those; a
            name in `jaxcal.Calibrator.methods()`, or "sigmoid" for "platt"; or a function called
            as jaxcal's fits are. A binary method that is named alone takes more classes one
            against the rest, and the results are normalised.
        cv: A number of stratified folds, a splitter or a list of splits. A row that is held out
            more than once keeps its first prediction.
        n_jobs: How many folds to fit at once.
        random_state: The seed of the folds on which a method is chosen.

    Attributes:
        estimator_: The classifier, trained on all rows.
        calibrator_: The fitted `jaxcal.Calibrator`; or a list, if there is one for each class.
        method_: The name of its method: "none" if doing nothing was chosen.
        selection_: The result of `jaxcal.select_calibrator`, or None if there was no choice.
        input_type_: What `calibrator_` takes: "probabilities" if the classifier gave exact zeros,
            as a forest does, and otherwise "logits", which are its log-probabilities.
        classes_: The class of each column of `predict_proba`, sorted.

    References:
        Niculescu-Mizil and Caruana, Predicting good probabilities with supervised learning, 2005.

    Example:
        >>> from sklearn.datasets import make_classification
        >>> from sklearn.naive_bayes import GaussianNB
        >>> from jaxcal.sklearn import CalibratedClassifier
        >>> X, y = make_classification(400, n_redundant=10, random_state=0)
        >>> model = CalibratedClassifier(GaussianNB(), method="temperature").fit(X, y)
        >>> print(model.calibrator_.temperature > 2, model.predict_proba(X).shape)
        True (400, 2)
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012
    input_type_ = "logits"  # For pickles that predate the attribute.

    def __init__(
        self,
        estimator: BaseEstimator,
        method: _methods.Method = "auto",
        cv: Splitter = 5,
        *,
        n_jobs: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: Weights = None,
        *,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Trains the classifier and fits its calibrator.

        Args:
            X: Features, in any form that the classifier takes.
            y: Labels, as numbers or strings.
            sample_weight: For the classifier (a pipeline's last step) and the calibrator.
            groups: Marks rows that are not independent. A group stays in one fold, if `cv` is a
                number or a group splitter, and when a method is chosen. A search gets them too.
            **params: For the classifier's `fit`.
        """
        self.__dict__.pop("calibrator_", None)  # A fit that fails must not leave half of the last.
        _methods.resolved(self.method)
        if not any(hasattr(self.estimator, m) for m in ("predict_proba", "decision_function")):
            raise TypeError(
                f"estimator must have predict_proba or decision_function: {self.estimator!r}."
            )
        X, y, groups = indexable(X, column_or_1d(y, warn=True), groups)
        check_classification_targets(y)
        labels, weights = read_targets(X, y, sample_weight)
        routed = self._route(None if sample_weight is None else weights.copy(), groups, params)
        self.estimator_ = clone(self.estimator).fit(X, labels, **routed[0])
        self.classes_ = np.sort(self.estimator_.classes_)
        indices = self._indices(labels, weights != 0)

        held = self._held_out(X, labels, groups, *routed)
        rows, first = np.unique(held.rows, return_index=True)
        logs, known, indices = held.values[first], held.known[first], indices[rows]
        is_fair = known[np.arange(len(rows)), indices] | (weights[rows] == 0)
        if not is_fair.all():
            warn(
                f"The classes {self.classes_[np.unique(indices[~is_fair])]} are missing from the "
                f"training rows of a fold, so the calibrator does not learn from {sum(~is_fair)} "
                "of their rows.",
                jaxcal.Caution.FAILED_FITS,
            )
        weights = np.where(is_fair, weights[rows], 0)
        # Where an exact zero belongs is for the fit to learn, which it does from probabilities.
        has_zeros = (logs[known & (weights != 0)[:, None]] == -np.inf).any()
        self.input_type_, self.smoothing_ = "probabilities" if has_zeros else "logits", 0.0
        self.method_, calibrator, self.selection_ = _methods.fit(
            self.method,
            key_of(self.random_state),
            indices,
            self._prepared(logs),
            self.input_type_,
            of_kind(weights, sample_weight),
            None if groups is None else np.asarray(groups)[rows],
        )
        self.calibrator_ = calibrator
        return self

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns the logarithms of `predict_proba`, exact where that underflows."""
        check_is_fitted(self)
        return _methods.apply(self.calibrator_, self._prepared(self._raw(X)), self.input_type_)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Returns calibrated probabilities, with a column for each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Returns the class with the highest calibrated probability."""
        columns = self.predict_proba(X).argmax(axis=1)
        return self.classes_[columns]

    @property
    def n_features_in_(self) -> int:
        """The classifier's number of features."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The classifier's feature names, if it has any."""
        return self.estimator_.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Takes weights and groups, and sends metadata to the classifier and to the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if not isinstance(self.estimator, FrozenEstimator):
            router.add(estimator=self.estimator, method_mapping=_from_fit_to("fit"))
        return router.add(cv=self.cv, method_mapping=_from_fit_to("split"))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibrator_")

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.classifier_tags.multi_class = getattr(inner.classifier_tags, "multi_class", True)
        return tags

    def _route(
        self, weights: np.ndarray | None, groups: ArrayLike | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords of the classifier's `fit`, and those of the splitter's `split`."""
        if isinstance(self.estimator, FrozenEstimator):
            return params, {}
        if routing_is_on():
            routed = process_routing(self, "fit", sample_weight=weights, groups=groups, **params)
            return routed["estimator"]["fit"], {"groups": groups, **routed["cv"]["split"]}
        is_placed = any(key.endswith("sample_weight") for key in params)
        if weights is not None and not (is_placed or fit_keyword(self.estimator, "sample_weight")):
            warnings.warn(
                f"{type(self.estimator).__name__}.fit has no sample_weight, so only the calibrator "
                "is weighted.",
                stacklevel=3,
            )
        params = for_fit(self.estimator, params, sample_weight=weights, groups=groups)
        return params, {"groups": groups}

    def _indices(self, labels: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """The column of each label."""
        if len(self.classes_) < 2:
            raise InputError("There is only one class.", argument="y", fault=Fault.ONE_CLASS)
        indices = columns_of(labels, self.classes_)
        if (unknown := np.flatnonzero((indices < 0) & counted)).size:
            raise InputError(
                f"y has the label {labels[unknown[0]]} in row {unknown[0]}, but the classifier "
                f"knows only {self.classes_}.",
                argument="y",
                fault=Fault.OUT_OF_RANGE,
                row=int(unknown[0]),
            )
        return indices

    def _held_out(
        self,
        X: ArrayLike,
        y: np.ndarray,
        groups: ArrayLike | None,
        fit_params: dict[str, Any],
        split_params: dict[str, Any],
    ) -> HeldOut:
        if isinstance(self.estimator, FrozenEstimator):
            logs = self._raw(X)
            return HeldOut(np.arange(len(y)), logs, np.ones(logs.shape, bool))
        splitter = check_cv(self.cv, y, classifier=True)
        if groups is not None and isinstance(self.cv, int | np.integer | None):
            splitter = StratifiedGroupKFold(splitter.n_splits)
        return held_out(
            self.estimator,
            X,
            y,
            splitter.split(X, y, **split_params),
            fit_params=fit_params,
            response=_predictions.log_probabilities_of,
            classes=self.classes_,
            fill=-np.inf,
            n_jobs=self.n_jobs,
        )

    def _raw(self, X: ArrayLike) -> np.ndarray:
        own = _predictions.log_probabilities_of(self.estimator_, X)
        return aligned(self.estimator_, own, self.classes_, -np.inf)

    def _prepared(self, logs: np.ndarray) -> np.ndarray:
        if self.smoothing_:  # Only in 0.2.0's pickles, which added this to every probability.
            return np.logaddexp(logs, np.log(self.smoothing_))
        return _predictions.finite(logs) if self.input_type_ == "logits" else logs


def _from_fit_to(method: str) -> MethodMapping:
    return MethodMapping().add(caller="fit", callee=method)
