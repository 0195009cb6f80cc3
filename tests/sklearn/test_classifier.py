import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse, special
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    StratifiedGroupKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jaxcal
from jaxcal.sklearn import CalibratedClassifier, ts_refinement_scorer
from tests import oracles
from tests.sklearn.problems import NAMES, P2, Y2, Echo, P, S, W, Y, Z, close, digits

GROUPS = np.arange(len(Y)) % 40
TWICE = np.c_[Z, Z]  # Naive Bayes counts the evidence twice, and is overconfident.
TWICE2 = np.c_[S, S]
EXACT = functools.partial(jaxcal.fit_temperature, guard=False)


def scaled(estimator=None, cv=2, **options):
    estimator = GaussianNB() if estimator is None else estimator
    return CalibratedClassifier(estimator, EXACT, cv, **options)


def held_logs(X=TWICE, y=Y, cv=2, **options):
    return cross_val_predict(GaussianNB(), X, y, cv=cv, method="predict_log_proba", **options)


def frozen(classes):
    return FrozenEstimator(Echo(classes).fit())


class TestFitting:
    def test_cross_fitted_on_a_table_with_names(self):
        X = pd.DataFrame(TWICE, columns=list("abcdef"))
        model = scaled().fit(X, pd.Series(NAMES[Y], dtype="category"))
        temperature = oracles.temperature(Y, held_logs())
        z = GaussianNB().fit(TWICE, Y).predict_log_proba(TWICE) / temperature
        restored = pickle.loads(pickle.dumps(model))
        assert is_classifier(model)
        assert (model.selection_, model.input_type_) == (None, "logits")
        assert float(model.calibrator_.temperature) == close(temperature)
        assert restored.predict_proba(X) == close(special.softmax(z, axis=1))
        assert restored.predict(X).tolist() == NAMES[z.argmax(axis=1)].tolist()
        assert model.feature_names_in_.tolist() == list("abcdef")
        with pytest.raises(NotFittedError):
            clone(model).predict(X)

    def test_a_frozen_model_is_read_below_eps(self):
        bayes, X, y = digits()
        model = scaled(FrozenEstimator(bayes), cv="unused").fit(X, y)
        z = bayes.predict_log_proba(X)
        assert model.estimator_.estimator is bayes
        expected = special.log_softmax(z / oracles.temperature(y, z), axis=1)
        assert model.predict_log_proba(X) == close(expected)

    def test_a_frozen_model_keeps_its_classes_and_they_are_sorted(self):
        seen = Y != 1
        model = scaled(frozen(NAMES[::-1])).fit(P[seen, ::-1], NAMES[Y[seen]])
        expected = special.softmax(Z / oracles.temperature(Y, Z, seen), axis=1)
        assert model.classes_.tolist() == NAMES.tolist()
        assert model.predict_proba(P[:, ::-1]) == close(expected)

    @pytest.mark.parametrize(("X", "y"), [(TWICE2, Y2), (TWICE, Y)], ids=["binary", "multiclass"])
    def test_a_decision_function_as_scikit_learn_scales_it(self, X, y):
        ours = scaled(RidgeClassifier()).fit(sparse.csr_array(X), y)
        theirs = CalibratedClassifierCV(
            RidgeClassifier(), method="temperature", cv=2, ensemble=False
        )
        expected = theirs.fit(sparse.csr_array(X), y).predict_proba(X)
        assert ours.predict_proba(X) == pytest.approx(expected, abs=1e-4)

    def test_the_fit_learns_where_a_forests_zeros_belong(self):
        forest = RandomForestClassifier(5, random_state=0)
        model = scaled(forest).fit(Z, Y)
        held = cross_val_predict(forest, Z, Y, cv=2, method="predict_proba")
        assert (held[np.arange(len(Y)), Y] == 0).any()
        floor = float(model.calibrator_.eps)
        assert model.input_type_ == "probabilities"
        assert 1e-3 < floor < 0.2
        z = np.log(np.maximum(forest.fit(Z, Y).predict_proba(Z), floor))
        temperature = oracles.temperature(Y, np.log(np.maximum(held, floor)))
        expected = special.softmax(z / temperature, axis=1)
        assert model.predict_proba(Z) == pytest.approx(expected, abs=2e-3)

    def test_a_zero_that_the_fit_never_saw_is_no_certainty(self):
        model = scaled(frozen([0, 1, 2])).fit(P, Y)
        assert (model.predict_proba([[1, 0, 0]]) > 0).all()

    @pytest.mark.parametrize("classes", [3, 4])
    @pytest.mark.parametrize(
        "wrap",
        [
            lambda svc, y: svc,
            lambda svc, y: make_pipeline(StandardScaler(), GridSearchCV(svc, {"C": [1]}, cv=2)),
            lambda svc, y: FrozenEstimator(make_pipeline(svc).fit(Z, y)),
        ],
        ids=["bare", "nested", "frozen"],
    )
    def test_scores_of_one_class_against_another(self, wrap, classes):
        y = np.where(Z[:, 0] > 2, classes - 1, Y)
        pairs, rest = (
            scaled(wrap(SVC(decision_function_shape=shape), y)).fit(Z, y)
            for shape in ("ovo", "ovr")
        )
        assert pairs.predict_proba(Z) == close(rest.predict_proba(Z))

    def test_a_class_missing_from_a_training_fold(self):
        y = np.r_[0, 0, Y2[2:] + 1]
        with pytest.warns(jaxcal.CalibrationWarning, match=r"\['fog'\] are missing.* 2 of"):
            model = scaled(LogisticRegression(), KFold(2)).fit(TWICE2, NAMES[y])
        with pytest.warns(RuntimeWarning, match="Number of classes"):
            held = cross_val_predict(
                model.estimator, TWICE2, y, cv=KFold(2), method="predict_proba"
            )
        expected = oracles.temperature(y[2:], oracles.to_logits(held[2:]))
        assert float(model.calibrator_.temperature) == close(expected)
        assert (model.predict_proba(TWICE2) > 0).all()

    def test_splits_that_are_no_partition(self):
        repeated = scaled(cv=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)).fit(TWICE, Y)
        first = list(repeated.cv.split(Y))[:2]
        expected = oracles.temperature(Y, held_logs(cv=first))
        assert float(repeated.calibrator_.temperature) == close(expected)
        forward = scaled(cv=TimeSeriesSplit(2, test_size=100)).fit(TWICE, Y)
        z = [
            GaussianNB().fit(TWICE[:n], Y[:n]).predict_log_proba(TWICE[n:][:100])
            for n in (200, 300)
        ]
        expected = oracles.temperature(Y[200:], np.vstack(z))
        assert float(forward.calibrator_.temperature) == close(expected)

    @pytest.mark.usefixtures("threads")
    def test_every_kind_of_scorer(self):
        names = [
            "accuracy",
            "roc_auc",
            "average_precision",
            "neg_log_loss",
            "neg_brier_score",
            "f1",
        ]
        scoring = {name: name for name in names} | {"refinement": ts_refinement_scorer}
        options = {"X": TWICE2, "y": Y2, "cv": 2, "scoring": scoring, "error_score": "raise"}
        ours, raw = (cross_validate(m, **options) for m in (scaled(n_jobs=2), GaussianNB()))
        for name in ("accuracy", "roc_auc", "average_precision", "f1", "refinement"):
            assert ours[f"test_{name}"] == close(raw[f"test_{name}"])
        for name in ("neg_log_loss", "neg_brier_score"):
            assert ours[f"test_{name}"].mean() > raw[f"test_{name}"].mean()

    @pytest.mark.parametrize(
        ("model", "data", "error", "message"),
        [
            (scaled(LinearRegression()), (Z, Y), TypeError, "decision_function"),
            (scaled(), (Z, 0 * Y), jaxcal.InputError, "one class"),
            (scaled(), (Z, S), ValueError, "Unknown label type"),
            (scaled(), (Z, Y, W[1:]), jaxcal.InputError, "sample_weight has shape"),
            (scaled(frozen([0, 1])), (P2, Y), jaxcal.InputError, "label 2 in row"),
            (scaled(frozen([0, 1, 2])), (Z, Y), jaxcal.InputError, "y_pred"),
            (scaled(frozen([0, 1, 2])), (P, Y, -W), jaxcal.InputError, "sample_weight"),
            (scaled(FrozenEstimator(GaussianNB())), (Z, Y), NotFittedError, "not fitted"),
            (CalibratedClassifier(GaussianNB(), "plat"), (Z, Y), jaxcal.InputError, "platt"),
            (CalibratedClassifier(GaussianNB(), 3), (Z, Y), TypeError, "method must be"),
            (CalibratedClassifier(GaussianNB(), jaxcal.fit_platt), (Z, Y), ValueError, "binary"),
            (CalibratedClassifier(GaussianNB(), jaxcal.log_loss), (Z, Y), TypeError, "must return"),
        ],
    )
    def test_bad_input(self, model, data, error, message):
        with pytest.raises(error, match=message):
            model.fit(*data)
        with pytest.raises(NotFittedError):
            model.predict(data[0])


class TestWeightsAndGroups:
    @pytest.mark.parametrize("routed", [False, True])
    @pytest.mark.parametrize(
        ("cv", "splitter"), [(3, StratifiedGroupKFold(3)), (GroupKFold(3), GroupKFold(3))]
    )
    def test_both_reach_the_folds(self, routed, cv, splitter):
        held = held_logs(cv=splitter, groups=GROUPS, params={"sample_weight": W})
        with sklearn.config_context(enable_metadata_routing=routed):
            bayes = GaussianNB().set_fit_request(sample_weight=True) if routed else GaussianNB()
            model = scaled(bayes, cv).fit(TWICE, Y, W, groups=[f"id{i:02}" for i in GROUPS])
        assert float(model.calibrator_.temperature) == close(oracles.temperature(Y, held, W))
        assert model.estimator_.theta_ == close(GaussianNB().fit(TWICE, Y, W).theta_)

    @pytest.mark.usefixtures("routing")
    def test_routing_through_a_pipeline_to_the_calibrator_alone(self):
        model = scaled(GaussianNB().set_fit_request(sample_weight=False), GroupKFold(3))
        make_pipeline(model.set_fit_request(sample_weight=True)).fit(
            TWICE, Y, sample_weight=W, groups=GROUPS
        )
        with sklearn.config_context(enable_metadata_routing=False):
            held = held_logs(cv=GroupKFold(3), groups=GROUPS)
        assert float(model.calibrator_.temperature) == close(oracles.temperature(Y, held, W))

    def test_weights_are_repeats(self):
        model = CalibratedClassifier(frozen([0, 1]), "sigmoid")
        weighted = clone(model).fit(P2, Y2, W)
        repeated = model.fit(P2.repeat(W, axis=0), Y2.repeat(W))
        assert weighted.predict_proba(P2) == close(repeated.predict_proba(P2))

    def test_a_classifier_that_takes_no_weights(self):
        with pytest.warns(UserWarning, match="only the calibrator is weighted"):
            scaled(KNeighborsClassifier()).fit(Z, Y, W)

    @pytest.mark.parametrize(
        ("estimator", "params"),
        [
            (make_pipeline(GaussianNB()), {}),
            (make_pipeline(GaussianNB()), {"gaussiannb__sample_weight": W}),
            (make_pipeline("passthrough", make_pipeline(GaussianNB())), {}),
            (GridSearchCV(make_pipeline(GaussianNB()), {}, cv=2), {}),
        ],
    )
    def test_weights_reach_a_pipelines_classifier(self, estimator, params):
        model = scaled(estimator).fit(TWICE, Y, W, **params)
        expected = oracles.temperature(Y, held_logs(params={"sample_weight": W}), W)
        assert float(model.calibrator_.temperature) == close(expected)
        weighted = GaussianNB().fit(TWICE, Y, W)
        assert model.estimator_.predict_proba(TWICE) == close(weighted.predict_proba(TWICE))

    @pytest.mark.parametrize("routed", [False, True])
    @pytest.mark.parametrize("wrap", [lambda search: search, make_pipeline])
    def test_groups_reach_an_inner_search(self, wrap, routed):
        search = GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2))  # It raises without groups.
        with sklearn.config_context(enable_metadata_routing=routed):
            model = scaled(wrap(search)).fit(TWICE, Y, groups=GROUPS)
        held = held_logs(cv=StratifiedGroupKFold(2), groups=GROUPS)
        assert float(model.calibrator_.temperature) == close(oracles.temperature(Y, held))


class Prior(jaxcal.Calibrator):
    """Ignores the predictions."""

    logs: jax.Array

    def transform(self, logits):
        return jnp.broadcast_to(self.logs, logits.shape)

    @classmethod
    def estimate(cls, targets, logits, weights):
        return cls(jnp.log(weights @ targets))


class TestMethods:
    @pytest.mark.slow
    @pytest.mark.parametrize("method", jaxcal.Calibrator.methods())
    def test_every_method_is_the_librarys(self, method):
        model = CalibratedClassifier(frozen([0, 1]), method).fit(P2, Y2)
        expected = jaxcal.Calibrator.method_named(method).fit(Y2, logits=np.log(P2))
        assert model.predict_proba(P2) == close(np.asarray(expected(logits=np.log(P2))))

    def test_a_users_own(self):
        model = CalibratedClassifier(frozen([0, 1, 2]), Prior.fit).fit(P, Y)
        assert model.method_ == "Prior"
        assert model.predict_proba(P)[0] == close(np.bincount(Y) / len(Y))

    def test_a_binary_method_takes_each_class_against_the_rest(self):
        model = CalibratedClassifier(frozen(NAMES), "isotonic").fit(P, NAMES[Y])
        odds = special.logit(P).T
        each = np.array(
            [jaxcal.fit_isotonic(j == Y, logits=s)(logits=s) for j, s in enumerate(odds)]
        )
        assert len(model.calibrator_) == 3
        assert model.predict_proba(P) == close((each / each.sum(axis=0)).T)

    def test_a_row_that_every_curve_rules_out_is_uniform(self):
        model = CalibratedClassifier(frozen([0, 1, 2]), "isotonic").fit(P, Y)
        model.calibrator_ = [jaxcal.fit_isotonic(Y2, logits=S + 50)] * 3
        assert model.predict_proba(P) == close(np.full(P.shape, 1 / 3))

    @pytest.mark.slow
    def test_auto_repairs_class_weights(self):
        biased = LogisticRegression(class_weight={0: 1, 1: 30})
        model = CalibratedClassifier(biased).fit(TWICE2, Y2, groups=GROUPS)
        assert model.method_ == model.selection_.name not in ("none", "temperature")
        best = metrics.log_loss(Y2, LogisticRegression().fit(TWICE2, Y2).predict_proba(TWICE2))
        restored = pickle.loads(pickle.dumps(model))
        assert metrics.log_loss(Y2, restored.predict_proba(TWICE2)) == pytest.approx(best, abs=0.01)

    @pytest.mark.slow
    def test_a_calibrated_model_is_left_alone(self):
        p = special.softmax(Z / oracles.temperature(Y, Z), axis=1)
        model = CalibratedClassifier(frozen([0, 1, 2]), ["none", "temperature"]).fit(p, Y)
        assert (model.method_, model.selection_.names) == ("none", ("none", "temperature"))
        assert model.predict_proba(p) == close(p)
