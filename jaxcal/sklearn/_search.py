"""Corrections for the optimism of a hyperparameter search's best score."""

from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.model_selection import BaseShuffleSplit, GridSearchCV, RandomizedSearchCV
from sklearn.utils.validation import check_is_fitted

import jaxcal
from jaxcal import Caution, Fault, InputError
from jaxcal.sklearn._arrays import Seed, key_of, warn


class SearchCorrection(NamedTuple):
    """The result of `correct_search`. As in scikit-learn, a higher score is better.

    Attributes:
        best: The index in `cv_results_` of the candidate with the highest mean score.
        best_params: Its parameters.
        cv_score: That mean, which is optimistic because it was the highest.
        corrected_score: The bootstrap's estimate of the score to expect on new data.
        interval: The bootstrap's interval for it.
        tibshirani: The correction of `jaxcal.tibshirani_bias`. Its losses are scores.
        bootstrap: The correction of `jaxcal.bootstrap_bias`, likewise.
        failed: The indices of the candidates left out, for a score that is not finite.
    """

    best: int
    best_params: dict[str, Any]
    cv_score: float
    corrected_score: float
    interval: tuple[float, float]
    tibshirani: jaxcal.TibshiraniEstimate
    bootstrap: jaxcal.BootstrapEstimate
    failed: tuple[int, ...]


def correct_search(
    search: GridSearchCV | RandomizedSearchCV,
    *,
    metric: str | None = None,
    draws: int = 1000,
    confidence: float = 0.95,
    random_state: Seed = 0,
) -> SearchCorrection:
    """Corrects the best score of a fitted search for having been the best of many.

    The winner of a search was lucky on its folds, so `best_score_` overstates how it will do.
    This estimates by how much from the scores in `cv_results_`, and fits no model. The bootstrap
    resamples the folds, picks each draw's winner, and scores it on the folds not drawn.
    Tibshirani's bias is the mean over folds of the fold's best score less the winner's.

    The repeats of a repeated splitter share rows, so each is resampled by itself, and the
    results are averaged. Other splits that overlap, and fewer than five folds, bring a warning.

    Args:
        search: A fitted `GridSearchCV` or `RandomizedSearchCV`.
        metric: Of several scorers, the one to choose by and correct. By default that of `refit`.
        draws: The number of resamples.
        confidence: The coverage of the interval.
        random_state: The seed of the resamples.

    Returns:
        A `SearchCorrection`.

    References:
        Tibshirani and Tibshirani, A bias correction for the minimum error rate in
        cross-validation, 2009. Tsamardinos, Greasidou and Borboudakis, Bootstrapping the
        out-of-sample predictions for efficient and accurate cross-validation, 2018.

    Example:
        >>> import numpy as np
        >>> from sklearn.model_selection import GridSearchCV
        >>> from sklearn.neighbors import KNeighborsClassifier
        >>> from jaxcal.sklearn import correct_search
        >>> X, y = np.random.default_rng(0).normal(size=(100, 5)), np.arange(100) % 2
        >>> search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 21)}, cv=10)
        >>> result = correct_search(search.fit(X, y))
        >>> result.corrected_score < result.cv_score
        True
    """
    scores = _read_scores(search, metric)
    is_usable = np.isfinite(scores).all(axis=0)
    if not is_usable.any():
        raise InputError(
            "No candidate has a finite score on every split. Fit the search with "
            "error_score='raise' to see why.",
            argument="search",
            fault=Fault.NOT_FINITE,
        )
    # A candidate that failed on one repeat must not win in another.
    scores = np.where(is_usable, scores, np.nan)
    best = int(np.nanargmax(scores.mean(axis=0)))
    if callable(search.refit) and search.best_index_ != best:
        warn(
            f"The search's refit chose candidate {search.best_index_}. These corrections are for "
            f"choosing the highest score, which is candidate {best}'s.",
        )
    repeats = np.split(scores, getattr(search.cv, "n_repeats", 1))
    if _overlaps(search.cv):
        warn(
            "The splits hold out the same rows more than once, so the interval may be too narrow "
            "and the correction too small. Search with KFold or its like.",
            Caution.FEW_GROUPS,
        )

    cv_score = float(scores[:, best].mean())
    tibshirani = jax.device_get(jaxcal.tibshirani_bias(scores, higher_is_better=True))
    error = tibshirani.standard_error * len(repeats) ** 0.5  # Repeats bring no new rows.
    keys = jax.random.split(key_of(random_state), len(repeats))
    each = [
        jaxcal.bootstrap_bias(key, folds, draws=draws, confidence=confidence, higher_is_better=True)
        for key, folds in zip(keys, repeats, strict=True)
    ]
    bootstrap = jax.tree.map(lambda *values: np.mean(values, axis=0), *each)
    corrected, (low, high) = float(bootstrap.corrected_loss), bootstrap.interval.tolist()
    return SearchCorrection(
        best,
        search.cv_results_["params"][best],
        cv_score,
        corrected,
        (low, high),
        tibshirani._replace(standard_error=error),
        bootstrap._replace(
            best=tibshirani.best, bias=cv_score - corrected, status=tibshirani.status
        ),
        tuple(np.flatnonzero(~is_usable).tolist()),
    )


def _read_scores(search: GridSearchCV | RandomizedSearchCV, metric: str | None) -> np.ndarray:
    """The test scores, with a row for each split and a column for each candidate."""
    if not isinstance(search, GridSearchCV | RandomizedSearchCV):
        raise TypeError(
            f"search must be a GridSearchCV or a RandomizedSearchCV, got {type(search).__name__}. "
            "The corrections need every candidate scored on the same folds with the same "
            "resources, which a halving search does not do. If you have such scores, pass them "
            "to jaxcal.bootstrap_bias."
        )
    check_is_fitted(search, "cv_results_")
    results, prefix = search.cv_results_, "split0_test_"
    metrics = [key.removeprefix(prefix) for key in results if key.startswith(prefix)]
    if metric is None:
        metric = metrics[0] if len(metrics) == 1 else search.refit
    if metric not in metrics:
        raise InputError(
            f"metric must name the scorer to correct, one of {metrics}.",
            argument="metric",
            fault=Fault.OPTION,
        )
    if search.n_splits_ < 2:
        raise InputError(
            "The search has one split, and the corrections need at least two.",
            argument="search",
            fault=Fault.FOLDS,
        )
    return np.array([results[f"split{i}_test_{metric}"] for i in range(search.n_splits_)])


def _overlaps(cv: object) -> bool:
    """Whether the splits, leaving repeats aside, hold out a row more than once."""
    if isinstance(cv, list | tuple):
        tests = [np.flatnonzero(t) if np.asarray(t).dtype == bool else np.unique(t) for _, t in cv]
        return len(np.unique(np.concatenate(tests))) < sum(map(len, tests))
    left_out = getattr(cv, "p", getattr(cv, "n_groups", 1))  # LeavePOut, LeavePGroupsOut
    return isinstance(cv, BaseShuffleSplit) or left_out > 1
