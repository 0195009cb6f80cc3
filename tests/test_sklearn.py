"""The scikit-learn adapters. Most data have two or three classes, to share compiled programs."""

import importlib
import pickle
import sys
import warnings

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse, special
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxcal
from jaxcal.sklearn import (
    OutOfFoldProbabilities,
    PlattScaling,
    TemperatureScaling,
    calibration_error_scorer,
    calibration_loss_scorer,
    ts_refinement_scorer,
)
from tests import oracles

SCORERS = {
    "refinement": ts_refinement_scorer,
    "calibration": calibration_loss_scorer,
    "error": calibration_error_scorer,
}
NAMES = np.array(["fog", "rain", "sun"])
Y, Z = oracles.multiclass(k=3, spread=1.0)
Z = Z.astype(np.float64)
P = special.softmax(Z, axis=1)
Y2, S = oracles.binary()
S = S.astype(np.float64)
P2 = special.expit(np.c_[-S, S])
W = np.random.default_rng(1).integers(0, 4, len(Y))


class Echo(ClassifierMixin, BaseEstimator):
    """Predicts its features, whose columns are the classes in the order given."""

    def __init__(self, classes):
        self.classes = classes

    def fit(self, X=None, y=None, sample_weight=None):
        self.classes_ = np.asarray(self.classes)
        return self

    def predict_proba(self, X):
        return np.asarray(X)


def expected_scores(y, p, w=None):
    if w is not None:
        y, p = np.repeat(y, w), np.repeat(p, w, axis=0)
    total, refinement, _ = oracles.decomposition(y, oracles.to_logits(p))
    judged = (y, p[:, 1]) if p.shape[1] == 2 else (y == p.argmax(1), p.max(1))
    error = oracles.calibration_error(*judged)
    return {"refinement": -refinement, "calibration": refinement - total, "error": -error}


def scores(classes, p, y, **weights):
    return {name: scorer(Echo(classes).fit(), p, y, **weights) for name, scorer in SCORERS.items()}


def close(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def threads():
    """Worker processes would import and compile afresh. What they need, pickling, has its tests."""
    with joblib.parallel_config(backend="threading"):
        yield


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    for name in ("jaxcal.sklearn", "jaxcal.sklearn._calibrators"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ModuleNotFoundError, match="'sklearn' extra"):
        importlib.import_module("jaxcal.sklearn")


class TestScorers:
    @pytest.mark.parametrize("w", [None, W], ids=["plain", "weighted"])
    @pytest.mark.parametrize(("y", "p"), [(Y2, P2), (Y, P)], ids=["binary", "multiclass"])
    def test_values_with_unsorted_names(self, y, p, w):
        classes = NAMES[::-1][: p.shape[1]]
        found = scores(classes, p, pd.Series(classes[y]), sample_weight=w)
        assert found == close(expected_scores(y, p, w))
        assert all(type(score) is float for score in found.values())

    def test_class_names_in_another_order(self):
        with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE"):
            found = scores(["sun", "rain"], [[0.8, 0.2], [0.3, 0.7]], ["sun", "rain"])
        assert found["refinement"] + found["calibration"] == pytest.approx(-0.289909, abs=1e-6)

    def test_class_missing_from_the_test_fold(self):
        y, p = Y[Y != 0], P[Y != 0]
        assert scores(NAMES, p, NAMES[y]) == close(expected_scores(y, p))

    def test_class_missing_from_the_training_fold(self):
        y = np.r_[2, Y2[1:]]
        with pytest.warns(jaxcal.CalibrationWarning, match="probability 0"):
            found = scores(NAMES[1:], P2, NAMES[(y + 1) % 3])
        assert found == close(expected_scores(y, np.c_[P2, np.zeros(len(y))]))

    def test_a_test_fold_of_one_unseen_class(self):
        found = calibration_error_scorer(Echo(["a", "b"]).fit(), [[0.75, 0.25]] * 2, ["c", "c"])
        assert found == -0.75

    def test_one_class_in_training_is_not_read_as_binary(self):
        assert calibration_error_scorer(Echo(["a"]).fit(), [[1.0]] * 4, list("aaaa")) == 0
        assert calibration_error_scorer(Echo(["a"]).fit(), [[1.0]] * 4, list("aaab")) == -0.25

    def test_a_row_of_weight_zero_is_not_there(self):
        y, p = np.where(W > 0, Y2, -100), np.where(W[:, None] > 0, P2, np.nan)
        assert scores([0, 1], p, y, sample_weight=W) == close(expected_scores(Y2, P2, W))

    @pytest.mark.parametrize(
        ("classes", "y", "w", "message"),
        [
            (NAMES, Y, None, "Mix of label input types"),
            ([0, 1], Y, None, "a column for each"),
            ([0, 1, 2], Y[1:], None, "inconsistent numbers"),
            ([0, 1, 2], Y, W[1:], "sample_weight has shape"),
            ([0, 1, 2], Y, 0 * W, "zero in every row"),
        ],
    )
    def test_bad_input(self, classes, y, w, message):
        with pytest.raises(ValueError, match=message):
            ts_refinement_scorer(Echo(classes).fit(), P, y, w)

    @pytest.mark.parametrize("routed", [False, True])
    @pytest.mark.parametrize("several", [False, True])
    def test_weighted_grid_search(self, routed, several):
        with sklearn.config_context(enable_metadata_routing=routed):
            model = Echo(NAMES).set_fit_request(sample_weight=False) if routed else Echo(NAMES)
            search = GridSearchCV(
                model,
                {"classes": [NAMES]},
                scoring=SCORERS if several else ts_refinement_scorer,
                refit=False,
                cv=KFold(2),
                error_score="raise",
            ).fit(P, NAMES[Y], sample_weight=W)
        expected = expected_scores(Y[:200], P[:200], W[:200])
        for name, value in (expected if several else {"score": expected["refinement"]}).items():
            assert search.cv_results_[f"split0_test_{name}"][0] == close(value)

    @pytest.mark.usefixtures("routing")
    def test_a_request_renames_the_weights_in_a_copy(self):
        scorer = ts_refinement_scorer.set_score_request(sample_weight="importance")
        model = Echo([0, 1, 2]).set_fit_request(sample_weight=False)
        for scoring, name in ((scorer, "importance"), (ts_refinement_scorer, "sample_weight")):
            found = cross_val_score(model, P, Y, scoring=scoring, cv=KFold(2), params={name: W})
            assert found[0] == close(expected_scores(Y[:200], P[:200], W[:200])["refinement"])

    @pytest.mark.usefixtures("threads")
    def test_n_jobs(self):
        X, y = S[:, None], NAMES[Y2]
        found = cross_val_score(
            GaussianNB(), X, y, scoring=calibration_error_scorer, cv=KFold(2), n_jobs=2
        )
        p = GaussianNB().fit(X[200:], y[200:]).predict_proba(X[:200])
        assert found[0] == close(expected_scores(Y2[:200], p)["error"])

    @pytest.mark.parametrize("scorer", SCORERS.values(), ids=repr)
    def test_pickle(self, scorer):
        assert pickle.loads(pickle.dumps(scorer)) == scorer


class TestCalibrators:
    def test_real_predictions(self, real):
        scaling = TemperatureScaling().fit(real.p, real.y)
        assert scaling.input_type_ == "probabilities"
        assert scaling.temperature_ == close(real.temperature)
        assert metrics.log_loss(real.y, scaling.predict(real.p)) == close(real.refinement)

    @pytest.mark.parametrize(
        ("X", "stated", "read"),
        [
            (P2[:, 1], "auto", "probabilities"),
            (P2[:, 1:], "auto", "probabilities"),
            (P2, "auto", "probabilities"),
            (np.c_[0 * S, S], "auto", "logits"),
            (S, "logits", "logits"),
        ],
    )
    @pytest.mark.parametrize("kind", [TemperatureScaling, PlattScaling])
    def test_binary_forms(self, kind, X, stated, read):
        scaling = kind(input_type=stated).fit(X, NAMES[Y2], sample_weight=W)
        if kind is PlattScaling:
            a, b = oracles.platt(Y2, S, w=W)
            assert (scaling.a_, scaling.b_) == close((a, b))
        else:
            a, b = 1 / oracles.temperature(Y2, S, W), 0
            assert scaling.temperature_ == close(1 / a)
        q = special.expit(a * S + b)
        assert (scaling.input_type_, scaling.n_features_in_) == (read, X.size // len(X))
        assert scaling.predict_proba(X) == close(np.c_[1 - q, q])
        for result in (scaling.transform(X), scaling.predict(X)):
            assert (type(result), result.shape, result.dtype) == (np.ndarray, X.shape, np.float64)
            assert result.reshape(len(X), -1)[:, -1] == close(q)

    def test_the_reading_is_decided_once(self):
        scaling = TemperatureScaling().fit(np.c_[0 * S, S], Y2)
        assert scaling.transform(P2) == close(special.softmax(P2 / scaling.temperature_, axis=1))
        with pytest.raises(ValueError, match="See input_type"):
            scaling.fit(P2, Y2).transform(np.c_[0 * S, S])

    def test_the_reading_can_be_stated(self):
        scaling = TemperatureScaling(input_type="logits").fit(P2, Y2)
        assert scaling.temperature_ == close(oracles.temperature(Y2, P2))

    def test_float64_precision_survives(self):
        scaling = TemperatureScaling().fit(P2[:, 1], Y2)
        tail = special.expit(np.log(1e-12) / scaling.temperature_)
        assert 1 - scaling.predict([1 - 1e-12])[0] == pytest.approx(tail, rel=1e-3)

    def test_infinite_logits_are_masks(self):
        scaling = TemperatureScaling(input_type="logits").fit(S, Y2)
        assert scaling.predict([-np.inf, np.inf]).tolist() == [0, 1]

    def test_rows_of_weight_zero_may_hold_anything(self):
        X = np.where(W[:, None] > 0, P, np.nan)
        for y in (np.where(W > 0, Y, -100), np.where(W > 0, NAMES[Y], None)):
            scaling = TemperatureScaling().fit(X, y, W)
            assert scaling.temperature_ == close(oracles.temperature(Y, Z, W))

    def test_a_class_missing_from_y(self):
        seen = Y != 1
        fits = [
            TemperatureScaling().fit(P[seen], Y[seen]),
            TemperatureScaling().fit(P, NAMES[Y], sample_weight=seen),
            TemperatureScaling(classes=NAMES[::-1]).fit(P[seen, ::-1], NAMES[Y[seen]]),
        ]
        assert [fit.temperature_ for fit in fits] == close([oracles.temperature(Y, Z, seen)] * 3)
        assert [fit.classes_[0] for fit in fits] == [0, "fog", "sun"]

    @pytest.mark.parametrize(
        ("scaling", "data", "message"),
        [
            (TemperatureScaling(), (P, NAMES[Y2]), "classes="),
            (TemperatureScaling(), (P, Y + 1, Y != 2), "classes="),
            (TemperatureScaling(), (P2, Y), "X is for 2 classes"),
            (TemperatureScaling(), (Y2, P2[:, 1]), "X comes first"),
            (TemperatureScaling(classes=[0, 0]), (P2, Y2), "2 different labels"),
            (TemperatureScaling(classes=[1, 2]), (P2, Y2), r"not in classes: \[0\]"),
            (TemperatureScaling(input_type="scores"), (P2, Y2), "input_type must be"),
            (TemperatureScaling(init_temperature=-1), (P2, Y2), "init_temp"),
            (PlattScaling(), (P, Y), "is binary"),
        ],
    )
    def test_bad_input(self, scaling, data, message):
        with pytest.raises(ValueError, match=message):
            scaling.fit(*data)
        assert not scaling.is_fitted

    @pytest.mark.parametrize("kind", [TemperatureScaling, PlattScaling])
    def test_out_of_iterations(self, kind):
        with pytest.warns(jaxcal.CalibrationWarning, match="MAX_ITER"):
            assert kind(max_iter=1).fit(P2, Y2).calibrator_.status == jaxcal.Status.MAX_ITER

    @pytest.mark.parametrize("kind", [TemperatureScaling, PlattScaling])
    def test_clone_pickle_and_save(self, kind, tmp_path):
        scaling = kind(max_iter=40).fit(P2, Y2)
        fresh, restored = clone(scaling), pickle.loads(pickle.dumps(scaling))
        assert (fresh.max_iter, fresh.is_fitted, restored.is_fitted) == (40, False, True)
        np.testing.assert_array_equal(restored.predict(P2), scaling.predict(P2))
        with pytest.raises(NotFittedError):
            fresh.predict(P2)
        jaxcal.save_calibration(tmp_path / "config.json", {"head": scaling.calibrator_})
        loaded = jaxcal.load_calibration(tmp_path / "config.json")["head"]
        assert jax.tree.leaves(loaded) == close(np.array(jax.tree.leaves(scaling.calibrator_)))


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


class TwoClasses:
    """Cuts the checks' data down to a binary problem.

    They draw the width of X and the number of classes independently, which a calibrator, with a
    column for each class, must refuse.
    """

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, None if y is None else np.asarray(y) != 0, sample_weight)

    def _by_class(self, values):
        return super()._by_class(values[:, :2])


class BinaryTemperature(TwoClasses, TemperatureScaling):
    pass


class BinaryPlatt(TwoClasses, PlattScaling):
    pass


def checks_that_do_not_apply(estimator):
    if isinstance(estimator, OutOfFoldProbabilities):
        return {}
    return {
        "check_transformer_n_iter": "jaxcal's solvers report a status, not an iteration count",
        "check_fit1d": "a 1-D X is valid: the chance of the second class",
    }


@parametrize_with_checks(
    [
        BinaryTemperature(input_type="logits"),
        BinaryPlatt(input_type="logits"),
        OutOfFoldProbabilities(GaussianNB(), cv=2),
    ],
    expected_failed_checks=checks_that_do_not_apply,
)
def test_estimator_checks(estimator, check):
    if isinstance(estimator, TwoClasses) and "sample_weight_equivalence" in repr(check):
        pytest.skip("it asks for 1e-7, which float32 meets only by luck; see test_binary_forms")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The checks' data are noise, or separable.
        check(estimator)


def test_probabilities_with_a_bad_row_are_warned_of():
    rng = np.random.default_rng(0)
    p = rng.dirichlet(np.ones(3), 200)
    y = rng.multinomial(1, p).argmax(axis=1)
    p[5] = 0
    with pytest.warns(jaxcal.CalibrationWarning, match="looks like probabilities"):
        assert TemperatureScaling().fit(p, y).input_type_ == "logits"
