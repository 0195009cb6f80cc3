"""A classifier's predictions for rows that it was not trained on."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import RFECV
from sklearn.model_selection import BaseCrossValidator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from jaxcal.sklearn._arrays import columns_of

Split = tuple[np.ndarray, np.ndarray]
Splitter = int | BaseCrossValidator | Iterable[Split] | None
Response = Callable[[BaseEstimator, ArrayLike], np.ndarray]


class HeldOut(NamedTuple):
    """Predictions for the held-out rows of each split in turn.

    Attributes:
        rows: The index of each row in the data.
        values: A column for each class.
        known: Whether the classifier that predicted the row knew that class.
    """

    rows: np.ndarray
    values: np.ndarray
    known: np.ndarray


def routing_is_on() -> bool:
    """Whether scikit-learn's metadata routing is enabled."""
    return bool(get_config()["enable_metadata_routing"])


def fit_keyword(estimator: BaseEstimator, name: str) -> str | None:
    """What `fit` calls "sample_weight" or "groups" without routing, or None if it takes none."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        inner = fit_keyword(last, name)
        return inner and f"{step}__{inner}"
    if name == "groups" and isinstance(estimator, BaseSearchCV | RFECV):
        return name
    if isinstance(estimator, BaseSearchCV):
        return fit_keyword(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None


def for_fit(estimator: BaseEstimator, params: Mapping[str, Any], **metadata: Any) -> dict[str, Any]:
    """`params`, and whatever of `metadata` is given and the estimator's `fit` takes."""
    given = {fit_keyword(estimator, k): v for k, v in metadata.items() if v is not None}
    return {keyword: value for keyword, value in given.items() if keyword} | dict(params)


def aligned(
    classifier: BaseEstimator, values: np.ndarray, classes: np.ndarray, fill: float
) -> np.ndarray:
    """A classifier's columns in the order of `classes`, with `fill` for those that it lacks."""
    result = np.full((len(values), len(classes)), fill, values.dtype)
    result[:, columns_of(np.asarray(classifier.classes_), classes)] = values
    return result


def held_out(
    estimator: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    splits: Iterable[Split],
    *,
    fit_params: Mapping[str, Any],
    response: Response,
    classes: np.ndarray,
    fill: float,
    n_jobs: int | None,
) -> HeldOut:
    """Fits a clone on each split, and gathers its `response`, `aligned` to `classes`.

    `cross_val_predict` would recode the labels, which breaks a `class_weight` that names them.
    """
    X, labels = indexable(X, y)
    rows = len(labels)
    every_row = np.arange(rows)

    def fold(train: np.ndarray, test: np.ndarray) -> HeldOut:
        seen, unseen = _safe_indexing(X, train), _safe_indexing(X, test)
        if get_tags(estimator).input_tags.pairwise:
            seen, unseen = (_safe_indexing(part, train, axis=1) for part in (seen, unseen))
        params = {
            name: _safe_indexing(*indexable(value), train) if _length(value) == rows else value
            for name, value in fit_params.items()
        }
        classifier = clone(estimator).fit(seen, _safe_indexing(labels, train), **params)
        own = response(classifier, unseen)
        known = aligned(classifier, np.ones(own.shape, bool), classes, False)
        return HeldOut(test, aligned(classifier, own, classes, fill), known)

    jobs = (delayed(fold)(every_row[train], every_row[test]) for train, test in splits)
    return HeldOut(*map(np.concatenate, zip(*Parallel(n_jobs=n_jobs)(jobs), strict=True)))


def _length(value: object) -> int | None:
    """The rows of a keyword of `fit`, if it is an array, a table or a list."""
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[0] if shape else None
