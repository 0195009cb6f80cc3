import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    LeavePOut,
    RandomizedSearchCV,
    RepeatedKFold,
    ShuffleSplit,
)

import jaxcal
from jaxcal import plot
from jaxcal.sklearn import correct_search

pytestmark = pytest.mark.filterwarnings("ignore:One or more of the test scores")

COLUMNS = 20
GRID = {"column": range(COLUMNS)}
NOISE = np.random.default_rng(0).normal(size=(100, COLUMNS))


class Column(BaseEstimator):
    """Scores the mean of one feature."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return X[:, self.column].mean()


def search_of(X=NOISE, cv=10, **options):
    return GridSearchCV(Column(), GRID, cv=cv, **options).fit(X)


def bootstrap(scores, draws=40_000):
    """The scores of each draw's winner on the folds not drawn."""
    counts = np.random.default_rng(1).multinomial(
        len(scores), [1 / len(scores)] * len(scores), draws
    )
    counts = counts[(counts == 0).any(axis=1)]
    winners = scores.T[(counts @ scores).argmax(axis=1)]
    return np.average(winners, axis=1, weights=counts == 0)


@pytest.mark.parametrize("randomized", [False, True])
def test_against_numpy(randomized):
    search = RandomizedSearchCV(Column(), GRID, n_iter=COLUMNS, cv=10, random_state=0)
    search = search.fit(NOISE) if randomized else search_of()
    result, scores = correct_search(search), NOISE.reshape(10, 10, -1).mean(axis=1)
    assert (result.best, result.best_params) == (search.best_index_, search.best_params_)
    assert result.cv_score == pytest.approx(search.best_score_, rel=1e-12)
    gaps = scores.max(axis=1) - scores[:, search.best_params_["column"]]
    assert result.tibshirani.corrected_loss == pytest.approx(
        result.cv_score - gaps.mean(), abs=1e-6
    )
    draws = bootstrap(scores)
    assert result.corrected_score == pytest.approx(draws.mean(), abs=4 * draws.std() / 1000**0.5)
    assert result.interval == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=draws.std() / 2)
    assert result.bootstrap.bias == pytest.approx(result.cv_score - result.corrected_score)
    assert result.failed == ()


@pytest.mark.slow
@pytest.mark.parametrize("cv", [KFold(10), RepeatedKFold(n_splits=10, n_repeats=3, random_state=0)])
def test_the_luck_of_the_winner_is_removed(cv):
    """Every candidate's true score is 0."""
    rng, search = np.random.default_rng(2), search_of(cv=cv)
    results = []
    for _ in range(200):
        X = rng.normal(size=NOISE.shape)
        for i, (_, test) in enumerate(cv.split(X)):
            search.cv_results_[f"split{i}_test_score"] = X[test].mean(axis=0)
        results.append(correct_search(search))
    assert np.mean([result.cv_score for result in results]) > 0.17
    assert abs(np.mean([result.corrected_score for result in results])) < 0.025
    assert np.mean([result.interval[0] < 0 < result.interval[1] for result in results]) > 0.93


def test_repeats_of_the_same_folds_change_nothing():
    once, twice = search_of(), search_of(cv=list(KFold(10).split(NOISE)) * 2)
    with pytest.warns(jaxcal.CalibrationWarning, match="same rows"):
        leaked = correct_search(twice)
    twice.cv = RepeatedKFold(n_splits=10, n_repeats=2)
    single, repeated = correct_search(once), correct_search(twice)
    assert repeated.corrected_score == pytest.approx(single.corrected_score, abs=0.02)
    assert leaked.corrected_score > single.corrected_score + 0.02
    error = single.tibshirani.standard_error
    assert repeated.tibshirani.standard_error == pytest.approx(error, rel=0.03)


def test_several_metrics():
    scoring = {"up": Column.score, "down": lambda model, X, y=None: -model.score(X)}
    search = search_of(scoring=scoring, refit="down")
    assert correct_search(search).best == search.best_index_ == NOISE.mean(axis=0).argmin()
    assert correct_search(search, metric="up").best == NOISE.mean(axis=0).argmax()
    for refit, metric in ((False, None), (lambda results: 0, None), ("up", "sideways")):
        with pytest.raises(jaxcal.InputError, match=r"one of \['up', 'down'\]"):
            correct_search(search.set_params(refit=refit), metric=metric)


def test_a_candidate_that_failed_on_one_split_is_left_out():
    X = NOISE.copy()
    X[:, 3], X[0, 3] = 9, np.nan
    result = correct_search(search_of(X))
    assert (result.failed, result.best) == ((3,), np.nanargmax(X.mean(axis=0)))
    assert result.interval[1] < 1


def test_a_callable_refit_that_chose_another():
    best = int(NOISE.mean(axis=0).argmax())
    agreed = correct_search(search_of(refit=lambda results: best))
    with pytest.warns(jaxcal.CalibrationWarning, match="refit chose candidate 0"):
        assert correct_search(search_of(refit=lambda results: 0)).cv_score == agreed.cv_score


@pytest.mark.parametrize(
    ("cv", "rows", "message"),
    [(ShuffleSplit(10), 100, "same rows"), (LeavePOut(2), 5, "same rows"), (3, 100, "5 folds")],
)
def test_doubtful_splits(cv, rows, message):
    with pytest.warns(jaxcal.CalibrationWarning, match=message):
        correct_search(search_of(NOISE[:rows], cv))


def test_refusals():
    with pytest.raises(TypeError, match="halving"):
        correct_search(HalvingGridSearchCV(Column(), GRID))
    with pytest.raises(NotFittedError):
        correct_search(GridSearchCV(Column(), GRID))
    with pytest.raises(jaxcal.InputError, match="one split"):
        correct_search(search_of(cv=ShuffleSplit(1)))
    with pytest.raises(jaxcal.InputError, match="No candidate"):
        correct_search(search_of(NOISE * np.nan))


def test_it_can_be_plotted():
    from matplotlib.figure import Figure

    search = search_of()
    result = correct_search(search)
    ax = plot.selection_estimates(result, search.cv_results_["params"], ax=Figure().subplots())
    assert str(search.best_params_) in ax.get_xlabel()
    assert ax.lines[0].get_xdata()[0] == pytest.approx(result.cv_score)
