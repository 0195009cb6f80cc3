import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse, special
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

from jaxcal.sklearn import (
    OutOfFoldProbabilities,
    PlattScaling,
    TemperatureScaling,
    ts_refinement_scorer,
)
from tests import oracles
from tests.sklearn.problems import NAMES, Y2, Echo, P, S, W, Y, Z, close, digits


class TestOutOfFold:
    def test_a_pipeline_calibrates_on_rows_held_out(self):
        forest = RandomForestClassifier(5, min_samples_leaf=20, random_state=0)
        model = Pipeline(
            [("clf", OutOfFoldProbabilities(forest, cv=3)), ("calibrator", TemperatureScaling())]
        ).fit(Z, NAMES[Y], clf__sample_weight=W, calibrator__sample_weight=W)
        weights = {"sample_weight": W}
        held = cross_val_predict(forest, Z, Y, cv=3, method="predict_proba", params=weights)
        temperature = oracles.temperature(Y, oracles.to_logits(held), W)
        z = oracles.to_logits(forest.fit(Z, Y, W).predict_proba(Z))
        assert model[-1].temperature_ == close(temperature)
        assert model.classes_.tolist() == NAMES.tolist()
        restored = pickle.loads(pickle.dumps(model))
        assert restored.predict_proba(Z) == close(special.softmax(z / temperature, axis=1))
        assert ts_refinement_scorer(model, Z, NAMES[Y]) == close(-oracles.decomposition(Y, z)[1])

    def test_a_pipeline_in_a_search_with_data_frames(self):
        model = make_pipeline(OutOfFoldProbabilities(LogisticRegression(), cv=2), PlattScaling())
        X, y = pd.DataFrame({"s": S}), pd.Series(NAMES[Y2])
        grid = {"outoffoldprobabilities__estimator__fit_intercept": [False]}
        model.set_output(transform="pandas")
        search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, error_score="raise")
        best = search.fit(X, y).best_estimator_
        assert search.best_score_ == pytest.approx(-oracles.decomposition(Y2, S)[1], abs=0.03)
        assert best.transform(X).columns.tolist() == ["probability_fog", "probability_rain"]
        assert best.feature_names_in_.tolist() == ["s"]

    @pytest.mark.parametrize("routed", [False, True])
    def test_weights_and_groups(self, routed):
        groups, cv, bayes = np.arange(len(Y)) % 7, GroupKFold(3), GaussianNB()
        held = cross_val_predict(
            bayes, Z, Y, groups=groups, cv=cv, method="predict_proba", params={"sample_weight": W}
        )
        model = Pipeline([("a", OutOfFoldProbabilities(bayes, cv=cv)), ("b", TemperatureScaling())])
        with sklearn.config_context(enable_metadata_routing=routed):
            if routed:
                bayes.set_fit_request(sample_weight=True)
                model["b"].set_fit_request(sample_weight=True)
                model.fit(Z, Y, sample_weight=W, groups=groups)
            else:
                model.fit(Z, Y, a__sample_weight=W, a__groups=groups, b__sample_weight=W)
        assert model["b"].temperature_ == close(oracles.temperature(Y, np.log(held), W))
        assert model["a"].transform(Z) == close(GaussianNB().fit(Z, Y, W).predict_proba(Z))

    def test_weights_and_groups_reach_a_pipeline_in_a_search(self):
        search = GridSearchCV(make_pipeline(GaussianNB()), {}, cv=GroupKFold(2))
        step = OutOfFoldProbabilities(search).fit(Z, Y, sample_weight=W, groups=Y2)
        assert step.transform(Z) == close(GaussianNB().fit(Z, Y, W).predict_proba(Z))

    def test_columns_are_sorted_whatever_the_classifier_does(self):
        step = OutOfFoldProbabilities(Echo(NAMES[[2, 0, 1]]))
        np.testing.assert_array_equal(step.fit_transform(P[:, [2, 0, 1]], NAMES[Y]), P)
        np.testing.assert_array_equal(step.transform(P[:, [2, 0, 1]]), P)

    def test_a_class_missing_from_a_training_fold(self):
        y = np.r_[0, 0, Y2[2:] + 1]
        held = OutOfFoldProbabilities(GaussianNB(), cv=KFold(2)).fit_transform(Z, NAMES[y])
        assert not held[:200, 0].any()
        assert held[:200, 1:] == close(GaussianNB().fit(Z[200:], y[200:]).predict_proba(Z[:200]))

    def test_class_weights_by_name_on_sparse_features(self):
        named = LogisticRegression(class_weight={"fog": 3})
        held = OutOfFoldProbabilities(named, cv=2).fit_transform(sparse.coo_array(Z), NAMES[Y])
        numbered = LogisticRegression(class_weight={0: 3})
        assert held == close(cross_val_predict(numbered, Z, Y, cv=2, method="predict_proba"))

    def test_precomputed_distances(self):
        step = OutOfFoldProbabilities(KNeighborsClassifier(metric="precomputed"), cv=2)
        expected = cross_val_predict(KNeighborsClassifier(), Z, Y, cv=2, method="predict_proba")
        assert step.fit_transform(metrics.pairwise_distances(Z), Y) == close(expected)

    @pytest.mark.usefixtures("threads")
    def test_n_jobs(self):
        held = OutOfFoldProbabilities(GaussianNB(), n_jobs=2).fit_transform(Z, Y)
        assert held == close(cross_val_predict(GaussianNB(), Z, Y, method="predict_proba"))

    def test_bad_input(self):
        with pytest.raises(ValueError, match="exactly once"):
            OutOfFoldProbabilities(GaussianNB(), cv=ShuffleSplit(2)).fit_transform(Z, Y)
        with pytest.raises(TypeError, match="must have predict_proba"):
            OutOfFoldProbabilities(LinearSVC()).fit(Z, Y)


@pytest.mark.parametrize("log", [False, True])
def test_a_pipeline_reads_probabilities_below_eps(log):
    _, X, y = digits()
    model = make_pipeline(OutOfFoldProbabilities(MultinomialNB(), log=log), TemperatureScaling())
    held = cross_val_predict(MultinomialNB(), X, y, method="predict_log_proba")
    temperature = oracles.temperature(y, held)
    assert model.fit(X, y)[-1].temperature_ == close(temperature)
    z = MultinomialNB().fit(X, y).predict_log_proba(X)
    seen = z > held[held > np.log(np.finfo(float).tiny)].min()  # Below lies the learned floor.
    expected = special.log_softmax(z / temperature, axis=1)
    assert model.predict_log_proba(X)[seen] == close(expected[seen])


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_a_pipeline_takes_scorers_of_a_ranking(scoring):
    model = make_pipeline(OutOfFoldProbabilities(LogisticRegression(), cv=2), TemperatureScaling())
    options = {"X": S[:, None], "y": Y2, "scoring": scoring, "cv": KFold(2), "error_score": "raise"}
    expected = cross_val_score(LogisticRegression(), **options)
    assert cross_val_score(model, **options) == close(expected)
