import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import datasets, linear_model, model_selection

import jaxcal
from tests.models import fit_ridge, squared_error

KEY = jax.random.key(0)
X, Y = datasets.load_diabetes(return_X_y=True)
ALPHAS = np.geomspace(1e-3, 10, 7)


def run(X=X, y=Y, alphas=ALPHAS, **options):
    return jaxcal.cross_validate(KEY, fit_ridge, squared_error, {"alpha": alphas}, X, y, **options)


@pytest.mark.parametrize("batch_size", [None, 3])
def test_equals_scikit_learn(batch_size, strict):
    result = run(batch_size=batch_size)
    cv = model_selection.PredefinedSplit(np.asarray(result.folds))
    train, test = model_selection.validation_curve(
        linear_model.Ridge(),
        X,
        Y,
        param_name="alpha",
        param_range=ALPHAS,
        cv=cv,
        scoring="neg_mean_squared_error",
    )
    np.testing.assert_allclose(result.fold_losses, -test.T, rtol=1e-5)
    np.testing.assert_allclose(result.train_losses, -train.T, rtol=1e-5)
    assert result.best_config["alpha"] == pytest.approx(ALPHAS[test.mean(1).argmax()])
    predicted = model_selection.cross_val_predict(linear_model.Ridge(ALPHAS[2]), X, Y, cv=cv)
    np.testing.assert_allclose(
        result.out_of_fold_losses[:, 2] ** 0.5, abs(predicted - Y), atol=1e-3
    )
    assert result.cv_loss <= result.tibshirani.corrected_loss
    assert result.corrected_loss == pytest.approx(float(result.cv_loss), rel=0.02)
    np.testing.assert_array_equal(
        run(folds=result.folds, batch_size=batch_size).fold_losses, result.fold_losses
    )


def test_held_out_rows_cannot_reach_a_fit_that_ignores_its_weights():
    masks = np.arange(12) % 3 == np.arange(3)[:, None]

    @jax.jit
    def largest_seen(y, masks):
        return jaxcal.cross_validate(
            KEY,
            lambda c, X, y, w: c * y.max(),
            lambda top, X, y: jnp.full(12, top),
            [1.0],
            None,
            y,
            masks,
        ).fold_losses[:, 0]

    np.testing.assert_array_equal(largest_seen(np.arange(12.0), masks), [11, 11, 10])


def test_weights_groups_and_padding():
    w, groups = np.arange(442) % 3, np.arange(442) // 10
    result = run(np.where(w[:, None] > 0, X, np.nan), sample_weight=w, groups=groups)
    held = np.asarray(result.folds) == 0
    model = linear_model.Ridge(ALPHAS[1]).fit(X[~held], Y[~held], w[~held])
    expected = np.average((model.predict(X[held]) - Y[held]) ** 2, weights=w[held])
    assert result.fold_losses[0, 1] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="no row of positive weight"):
        run(sample_weight=w, groups=groups % 3)
    with pytest.warns(jaxcal.CalibrationWarning, match="With 7 groups"):
        run(sample_weight=w, groups=groups % 7)
    with pytest.raises(ValueError, match=r"negative.*row 1"):
        run(sample_weight=-w, groups=groups)


@pytest.mark.parametrize("folds", [2, 5])
def test_groups_are_resampled_however_few_the_folds(folds):
    rng, groups = np.random.default_rng(0), np.arange(200) // 5
    losses = rng.normal(size=(200, 40))[:, groups] + 0.3 * rng.normal(size=(200, 200))

    def interval(key, y):
        parts = lambda *_: 0.0, lambda _, X, y: y, [1.0], None, y, folds
        return jaxcal.cross_validate(key, *parts, groups=groups, draws=200).bootstrap.interval

    low, high = jax.vmap(interval)(jax.random.split(KEY, 200), losses).T
    assert np.mean((low < 0) & (high > 0)) >= 0.93


def test_a_configuration_that_fails_cannot_win():
    with pytest.warns(jaxcal.CalibrationWarning, match="1 configurations"):
        result = run(alphas=np.append(np.nan, ALPHAS[1:]))
    assert result.best > 0
    assert np.isfinite(result.corrected_loss)
    with pytest.raises(ValueError, match="Every configuration"):
        run(X * np.nan)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"y": Y[:5]}, "first axis"),
        ({"folds": np.arange(442) % 3 + 1}, "from 0"),
        ({"folds": np.ones((2, 442), bool)}, "once"),
        ({"folds": np.arange(5)}, "shape"),
        ({"folds": np.arange(442) % 3, "stratify": Y}, "given"),
        ({"folds": np.arange(442) % 3, "groups": np.arange(442) // 10}, "splits a group"),
        ({"confidence": 95}, "confidence"),
        ({"y": 10**12 + np.arange(442)}, "64 bits"),
        ({"groups": ["a", None] * 221}, "missing values"),
        ({"alphas": (0.1, 10.0)}, "Stack the values"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ValueError, match=words):
        run(**options)


def test_a_splitter_is_refused():
    with pytest.raises(TypeError, match="splitter"):
        run(folds=model_selection.KFold(4))


def test_a_mean_loss_is_refused():
    with pytest.raises(ValueError, match="one value a row"):
        jaxcal.cross_validate(KEY, lambda *_: 0.0, lambda p, X, y: y.mean(), [1.0], X, Y)


def test_configurations_may_be_a_list_of_arrays_and_hold_keys():
    configs = [np.array([3.0, 1.0]), jax.random.split(KEY, 2)]
    result = jaxcal.cross_validate(
        KEY, lambda config, *_: config[0], lambda level, X, y: level + 0 * y, configs, None, Y
    )
    np.testing.assert_allclose(result.fold_losses, [[3, 1]] * 5)
