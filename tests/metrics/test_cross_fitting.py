import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from tests import oracles

Y, Z = oracles.multiclass()


def test_in_sample_temperature_is_the_loss_decomposition():
    found = jaxcal.decompose_with(jaxcal.fit_temperature, Y, logits=Z)
    for key, value in jaxcal.loss_decomposition(Y, logits=Z).items():
        assert found[key] == pytest.approx(float(value), abs=1e-6)


def test_cross_fitted_temperature():
    fold, w = np.arange(400) % 3, np.arange(400.0) % 4
    found = jaxcal.decompose_with(jaxcal.fit_temperature, Y, logits=Z, sample_weight=w, folds=fold)
    expected = sum(
        oracles.log_loss(Y, Z, oracles.temperature(Y, Z, w * ~held), w * held) * (w @ held)
        for held in (fold == np.arange(3)[:, None])
    )
    assert found["refinement_loss"] == pytest.approx(expected / w.sum(), abs=1e-5)
    assert "optimal_temperature" not in found
    with pytest.raises(ValueError, match="fold has no rows"):
        jaxcal.decompose_with(
            jaxcal.fit_temperature, Y, logits=Z, sample_weight=w * (fold > 0), folds=fold
        )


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


def test_a_held_out_label_of_probability_zero_is_warned_of():
    y, p = [0, 0, 1, 1, 0, 1, 1, 0, 1, 1], np.linspace(0.05, 0.95, 10)
    with pytest.warns(jaxcal.CalibrationWarning, match="depends on eps"):
        jaxcal.decompose_with(jaxcal.fit_isotonic, y, p, folds=np.arange(10) % 2)
