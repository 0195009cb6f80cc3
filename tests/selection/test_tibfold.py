import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, linear_model, metrics, model_selection

import jaxcal

X, Y = datasets.load_diabetes(return_X_y=True)


def test_agrees_with_scikit_learn_when_one_object_is_reused():
    alphas, ridge = [10.0, 0.01, 0.1, 3.0], linear_model.Ridge()
    search = jaxcal.TibFold(X, Y, 5, shuffle=False)
    scores = [search.cross_val_score(ridge.set_params(alpha=alpha)) for alpha in alphas]
    train, test = model_selection.validation_curve(
        ridge, X, Y, param_name="alpha", param_range=alphas, scoring="neg_mean_squared_error"
    )
    np.testing.assert_allclose(scores, -test.mean(1))
    assert search.get_test_error() == pytest.approx(-test[1].mean())
    assert search.get_train_error() == pytest.approx(-train[1].mean())
    assert search.get_bias() == pytest.approx(float(jaxcal.tibshirani_bias(-test.T).bias), rel=1e-4)
    np.testing.assert_allclose(search.get_best().coef_, linear_model.Ridge(0.01).fit(X, Y).coef_)
    assert not hasattr(ridge, "coef_")


class Mean:
    def __init__(self, shift=0.0):
        self.shift = shift

    def fit(self, X, y):
        self.mean = np.mean(np.asarray(y), axis=0) + self.shift

    def predict(self, X):
        return [self.mean] * len(X)


def test_any_estimator_and_container_get_the_same_folds():
    y, index = np.stack([Y, Y], -1), np.arange(442)[::-1]
    forms = [
        (X, Y),
        (X, Y[:, None]),
        (X.tolist(), y.tolist()),
        (pd.DataFrame(X, index), pd.DataFrame(y, index)),
    ]
    scores = [jaxcal.TibFold(*form, 5).cross_val_score(Mean()) for form in forms]
    np.testing.assert_allclose(scores, scores[0])
    assert scores[0] != jaxcal.TibFold(X, Y, 5, shuffle=False).cross_val_score(Mean())


def test_too_early_and_bad_input():
    search = jaxcal.TibFold(X, Y, 5)
    with pytest.warns(jaxcal.CalibrationWarning, match="cannot be the best"):
        search.cross_val_score(Mean(np.nan))
    for getter in (search.get_bias, search.get_best, search.get_test_error, search.get_train_error):
        with pytest.raises(RuntimeError, match="cross_val_score first"):
            getter()
    with pytest.raises(ValueError, match="shape"):
        jaxcal.TibFold(X, Y[:9], 5)
    with pytest.raises(ValueError, match="k must be"):
        jaxcal.TibFold(X, Y, 1)


def test_rows_may_differ_in_length():
    class Counter:
        def fit(self, X, y):
            pass

        def predict(self, X):
            return [len(row) for row in X]

    search = jaxcal.TibFold([["a"], ["a", "b"], [], ["c"]], [1, 2, 0, 3], 2)
    assert search.cross_val_score(Counter()) == 1


def test_a_column_beside_a_vector_does_not_broadcast():
    def absolute_error(truth, guess):
        return np.mean(np.abs(truth - guess))

    class Column(linear_model.Ridge):
        def predict(self, X):
            return super().predict(X).reshape(-1, 1)

    expected = jaxcal.TibFold(X, Y, 5, absolute_error).cross_val_score(linear_model.Ridge())
    for y, model in [
        (Y[:, None], linear_model.Ridge()),
        (pd.DataFrame(Y), Column()),
        (Y, Column()),
    ]:
        found = jaxcal.TibFold(X, y, 5, absolute_error).cross_val_score(model)
        assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scorer", "scoring", "sign"),
    [(metrics.roc_auc_score, "roc_auc", 1), (metrics.log_loss, "neg_log_loss", -1)],
)
def test_scores_of_probabilities_agree_with_a_grid_search(scorer, scoring, sign):
    y, grid, model = Y > 140, [1e-3, 30.0, 1.0], linear_model.LogisticRegression()
    options = {"higher_is_better": sign > 0, "response_method": "predict_proba"}
    search = jaxcal.TibFold(X, y, 5, scorer, shuffle=False, **options)
    for strength in grid:
        search.cross_val_score(model.set_params(C=strength))
    cv = model_selection.KFold(5)
    peer = model_selection.GridSearchCV(model, {"C": grid}, scoring=scoring, cv=cv).fit(X, y)
    assert search.get_best().C == peer.best_params_["C"] == 30
    assert search.get_test_error() == pytest.approx(sign * peer.best_score_)
    assert sign * search.get_bias() <= 0
