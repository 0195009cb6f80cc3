import functools

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from tests import oracles

Y, Z = oracles.multiclass()
EXACT = functools.partial(jaxcal.fit_temperature, guard=False)


def test_in_sample_temperature_is_the_loss_decomposition():
    found = jaxcal.decompose_with(EXACT, Y, logits=Z)
    for key, value in jaxcal.loss_decomposition(Y, logits=Z).items():
        assert found[key] == pytest.approx(float(value), abs=1e-6)


def test_cross_fitted_temperature():
    fold, w = np.arange(400) % 3, np.arange(400.0) % 4
    found = jaxcal.decompose_with(EXACT, Y, logits=Z, sample_weight=w, folds=fold)
    expected = sum(
        oracles.log_loss(Y, Z, oracles.temperature(Y, Z, w * ~held), w * held) * (w @ held)
        for held in (fold == np.arange(3)[:, None])
    )
    assert found["refinement_loss"] == pytest.approx(expected / w.sum(), abs=1e-5)
    assert "optimal_temperature" not in found
    with pytest.raises(ValueError, match="no row of positive weight"):
        jaxcal.decompose_with(EXACT, Y, logits=Z, sample_weight=w * (fold > 0), folds=fold)


def base_rate(y_true, y_pred, sample_weight):
    rate = (y_true * sample_weight).sum() / sample_weight.sum()
    return lambda y_pred: y_pred * 0 + rate


def test_any_calibrator_with_stratified_folds_that_ignore_padding():
    y, p = np.arange(400) % 4 == 0, special.expit(Z[:, 0])

    @jax.jit
    def refinement(y, p, mask):
        parts = jaxcal.decompose_with(
            base_rate, y, p, sample_weight=mask, loss=jaxcal.brier_score, folds=5
        )
        return parts["refinement_loss"]

    mask = np.arange(400) >= 40
    assert refinement(y, np.where(mask, p, np.nan), mask) == pytest.approx(0.25 * 0.75, abs=1e-6)


def test_a_flexible_fit_finds_nothing_to_remove_from_a_calibrated_model(mode):
    y, s = oracles.binary(n=200, slope=1)
    default = mode(functools.partial(jaxcal.decompose_with, jaxcal.fit_isotonic))(y, logits=s)
    assert -0.06 < default["calibration_loss"] < 0.005


def test_the_status_is_read_from_the_result_under_an_inner_jit():
    fit = jax.jit(EXACT)
    with pytest.warns(jaxcal.CalibrationWarning, match="SEPARABLE"):
        parts = jaxcal.decompose_with(lambda *a, **k: fit(*a, **k), Z.argmax(-1), logits=Z)
    assert parts["status"] == jaxcal.Status.SEPARABLE
    with pytest.raises(jaxcal.InputError, match="fit refused"):
        jaxcal.decompose_with(lambda *_, **__: jaxcal.Temperature(np.nan), Y, logits=Z)


@pytest.mark.slow
def test_groups_keep_copies_of_a_row_out_of_its_fit():
    (y, s), names = oracles.binary(n=100), np.array([f"p{i:03}" for i in range(100)])

    exact = functools.partial(jaxcal.fit_isotonic, guard=False)  # A guard counts the rows.

    def refinement(copies, grouped):
        groups = names.repeat(copies) if grouped else None
        options = {"loss": jaxcal.brier_score, "folds": 5, "groups": groups}
        parts = jaxcal.decompose_with(exact, y.repeat(copies), logits=s.repeat(copies), **options)
        return float(parts["refinement_loss"])

    assert refinement(8, True) == pytest.approx(refinement(1, True), abs=1e-6)
    assert refinement(8, False) < refinement(8, True) - 0.01
    with pytest.raises(jaxcal.InputError, match="folds=None"):
        jaxcal.decompose_with(jaxcal.fit_isotonic, y, logits=s, groups=names, folds=None)


def test_a_users_fit_sees_no_padding():
    y, p = np.arange(400) % 4 == 0, special.expit(Z[:, 0])

    def unweighted(y_true, y_pred, sample_weight):
        return lambda _: y_true.mean() * np.ones(400)

    parts = jaxcal.decompose_with(unweighted, y, p, loss=jaxcal.brier_score)
    assert parts["refinement_loss"] == pytest.approx(0.25 * 0.75, abs=1e-6)
