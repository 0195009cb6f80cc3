import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

import jaxcal
from jaxcal.sklearn import (
    calibration_error_scorer,
    calibration_loss_scorer,
    intercept_refinement_scorer,
    ts_refinement_scorer,
)
from tests import oracles
from tests.sklearn.problems import NAMES, P2, Y2, Echo, P, S, W, Y, Z, close, digits

SCORERS = {
    "refinement": ts_refinement_scorer,
    "calibration": calibration_loss_scorer,
    "error": calibration_error_scorer,
}


def expected_scores(y, p, w=None):
    if w is not None:
        y, p = np.repeat(y, w), np.repeat(p, w, axis=0)
    total, refinement, _ = oracles.decomposition(y, oracles.to_logits(p))
    judged = (y, p[:, 1]) if p.shape[1] == 2 else (y == p.argmax(1), p.max(1))
    error = oracles.calibration_error(*judged)
    return {"refinement": -refinement, "calibration": refinement - total, "error": -error}


def scores(classes, p, y, **weights):
    return {name: scorer(Echo(classes).fit(), p, y, **weights) for name, scorer in SCORERS.items()}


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


class Logs(Echo):
    """Its features are its log-probabilities."""

    def predict_proba(self, X):
        return np.exp(X)

    def predict_log_proba(self, X):
        return X


class TestLogProbabilities:
    def test_naive_bayes_on_digits(self):
        model, X, y = digits()
        expected = oracles.decomposition(y, model.predict_log_proba(X))[1]
        assert expected == pytest.approx(0.3457, abs=5e-5)
        assert ts_refinement_scorer(model, X, y) == close(-expected)

    def test_below_the_range_of_float64(self):
        logs = special.log_softmax(1000 * Z, axis=1)
        found = ts_refinement_scorer(Logs([0, 1, 2]).fit(), logs, Y)
        assert found == close(-oracles.decomposition(Y, Z)[1])

    def test_a_logistic_model_whose_complement_rounds_to_zero(self):
        model = LogisticRegression().fit(S[:, None], Y2)
        model.coef_, model.intercept_ = np.array([[30.0]]), np.zeros(1)
        assert (model.predict_proba(S[:, None])[Y2 == 0, 0] == 0).any()
        assert ts_refinement_scorer(model, S[:, None], Y2) == close(
            -oracles.decomposition(Y2, S)[1]
        )

    def test_scores_that_are_not_logits_do_not_replace_zeros(self):
        model = SGDClassifier("modified_huber", random_state=0).fit(S[:, None], Y2)
        model.coef_, model.intercept_ = np.array([[1.01 / abs(S[(S > 0) != Y2]).max()]]), 0
        p = model.predict_proba(S[:, None])
        with pytest.warns(jaxcal.CalibrationWarning, match="probability 0"):
            found = ts_refinement_scorer(model, S[:, None], Y2)
        z = oracles.to_logits(p)
        z[(p == 0) & (p[np.arange(len(p)), Y2] > 0)[:, None]] = -1e4
        assert found == close(-oracles.decomposition(Y2, z)[1])

    def test_only_a_row_whose_true_label_has_zero_is_floored(self):
        logs, y = np.log(P), Y.copy()
        logs[:2], y[:2] = [[0, -np.inf, -np.inf], [0, -100, -np.inf]], 1
        with pytest.warns(jaxcal.CalibrationWarning) as caught:
            found = ts_refinement_scorer(Logs([0, 1, 2]).fit(), logs, y)
        assert [w.message.cause for w in caught] == [jaxcal.Caution.INFINITE_LOSS]
        logs[0, 1:], logs[1, 2] = np.log(np.finfo(float).eps), -1e4
        assert found == close(-oracles.decomposition(y, logs)[1])

    def test_a_tail_does_not_hide_invalid_probabilities(self):
        p = np.r_[[[1, 1e-30, 1e-30], [0.9, 0.9, 0.9]], P[2:]]
        with pytest.raises(jaxcal.InputError) as caught:
            ts_refinement_scorer(Echo([0, 1, 2]).fit(), p, Y)
        assert (caught.value.fault, caught.value.row) == (jaxcal.Fault.NOT_PROBABILITY, 1)


@pytest.mark.parametrize("scorer", [*SCORERS.values(), intercept_refinement_scorer], ids=repr)
def test_the_scale_of_weights_means_nothing(scorer):
    model = Echo([0, 1]).fit()
    assert scorer(model, P2, Y2, W / 1e6) == close(scorer(model, P2, Y2, W))


def test_an_intercept_removes_a_shift():
    def loss(ab):
        return np.mean(np.logaddexp(0, (1 - 2.0 * Y2) * (ab[0] * S + ab[1])))

    shifted = special.expit(np.c_[-S - 5, S + 5])
    scorer = pickle.loads(pickle.dumps(intercept_refinement_scorer))
    found = scorer(Echo(["no", "yes"]).fit(), shifted, np.array(["no", "yes"])[Y2])
    assert found == close(-optimize.minimize(loss, [1, 0]).fun)
