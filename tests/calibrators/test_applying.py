"""Calling a calibrator: layouts, lengths, the floor, and logarithms."""

import pickle

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import (
    Binary,
    CalibrationWarning,
    Caution,
    Fault,
    InputError,
    Multiclass,
    Platt,
    Temperature,
)
from tests import oracles

Y, Z = oracles.multiclass()
Y2, S = oracles.binary()


def refused(calibrator, logits, words):
    with pytest.raises(InputError, match=words) as caught:
        calibrator(logits=logits)
    return caught.value.fault


def test_one_row_of_a_multiclass_model():
    fitted = jaxcal.fit_temperature(Y, logits=Z)
    q = special.softmax(Z / fitted.temperature, axis=-1)
    assert refused(fitted, Z[0], "Multiclass") == Fault.LAYOUT
    with pytest.raises(InputError, match="Multiclass"):
        jax.vmap(lambda row: fitted(logits=row))(Z)
    np.testing.assert_allclose(fitted(logits=Multiclass(Z[0])), q[0], atol=1e-6)
    rows = jax.vmap(lambda row: fitted(logits=Multiclass(row)))(Z)
    np.testing.assert_allclose(rows, q, atol=1e-6)


def test_one_row_of_two_columns_also_after_storage(tmp_path):
    columns = np.stack([0 * S, S], -1)
    fitted = jaxcal.fit_temperature(Y2, logits=columns)
    jaxcal.save_calibration(tmp_path / "config.json", {"head": fitted})
    for copy in (fitted, jaxcal.load_calibration(tmp_path / "config.json")["head"]):
        assert refused(copy, columns[0], "Multiclass.*Binary") == Fault.LAYOUT
        np.testing.assert_allclose(copy(logits=S), copy(logits=columns)[:, 1], atol=1e-6)


def test_a_binary_models_map():
    maps = S.reshape(8, 5, 10)
    fitted = jaxcal.fit_temperature(Y2.reshape(maps.shape), logits=Binary(maps))
    assert fitted.temperature == pytest.approx(oracles.temperature(Y2, S), rel=1e-5)
    assert refused(fitted, maps, "Binary") == Fault.LAYOUT
    expected = special.expit(maps / fitted.temperature)
    np.testing.assert_allclose(fitted(logits=Binary(maps)), expected, atol=1e-6)
    np.testing.assert_allclose(fitted(logits=maps[0, 0, :2]), expected[0, 0, :2], atol=1e-6)


def test_classes_on_torchs_axis(mode):
    maps = Z.reshape(4, 10, 10, 5).transpose(0, 3, 1, 2)
    fitted = jaxcal.fit_temperature(Y.reshape(4, 10, 10), logits=Multiclass(maps, axis=1))
    assert fitted.temperature == pytest.approx(oracles.temperature(Y, Z), rel=1e-5)
    assert refused(fitted, maps, "axis=1") == Fault.LAYOUT
    found = mode(lambda z: fitted(logits=z))(Multiclass(maps, axis=1))
    np.testing.assert_allclose(found, special.softmax(maps / fitted.temperature, 1), atol=1e-6)


def test_the_memory_only_refuses_and_is_outside_the_pytree():
    fitted = jaxcal.fit_temperature(Y, logits=Z)
    assert jax.tree.structure(fitted) == jax.tree.structure(Temperature(1.0, 0.0, 0))
    assert pickle.loads(pickle.dumps(fitted)).fitted_classes == 5
    forgetful = jax.tree.map(lambda x: x, fitted)
    assert forgetful.fitted_classes is None
    for z in (Z[:, :4], Binary(Z[0])):
        np.testing.assert_array_equal(fitted(logits=z), forgetful(logits=z))


def test_a_map_of_fixed_width_takes_no_other():
    three = jaxcal.Affine(1.0, 0.0, np.ones(3), np.zeros(3))
    assert refused(three, Z, "fitted on 3 classes") == Fault.CLASSES
    assert refused(three, Binary(S), "fitted on 3 classes") == Fault.CLASSES
    assert refused(Platt(1.0, 0.0), Multiclass(Z), "is binary") == Fault.NOT_BINARY
    assert refused(Platt(1.0, 0.0), Z, "Binary.*top_label") == Fault.LAYOUT


@pytest.mark.parametrize(
    ("shape", "wrap", "row"), [((7, 1), np.asarray, 5), ((2, 4), Binary, (1, 1))]
)
def test_a_bad_row_is_named_in_the_callers_shape(shape, wrap, row):
    p = np.full(shape, 0.5)
    p.flat[5:] = np.nan
    with pytest.raises(InputError) as caught:
        Temperature(2.0)(wrap(p))
    assert (caught.value.fault, caught.value.row) == (Fault.NAN, row)


def test_many_lengths_share_few_programs():
    traces = []

    class Counted(jaxcal.Calibrator):
        def transform(self, logits):
            traces.append(logits.shape)
            return 2 * logits

    s = np.random.default_rng(0).normal(size=10_000)
    for n in range(1000, 10_000, 90):
        np.testing.assert_allclose(Counted()(logits=s[:n]), special.expit(2 * s[:n]), atol=1e-6)
    assert len(traces) <= 10
    assert Counted()(logits=s[:0]).shape == (0,)

    traces.clear()
    for n in range(1, 17):
        np.testing.assert_allclose(Counted()(logits=s[:n]), special.expit(2 * s[:n]), atol=1e-6)
    assert traces == [(n, 2) for n in (1, 2, 4, 8, 16)]


@pytest.mark.parametrize("p", [[1e-9, 1e-8, 1e-7], [1 - 1e-9, 1 - 1e-8, 0.5], [1e-60, 1e-50]])
def test_a_clip_that_ties_scores(p):
    with pytest.warns(CalibrationWarning, match="Pass logits") as caught:
        q = Platt(1.0, 0.0)(p)
    assert [each.message.cause for each in caught] == [Caution.CLIP]
    assert q[0] == q[1]


def test_a_floor_that_moves_probability():
    p = np.array([[1 - 1e-6, 1e-6, 0, 0, 0, 0]])
    for call in (Temperature(8.8), Temperature(8.8).log_probabilities):
        with pytest.warns(CalibrationWarning, match=r"logits=np\.log\(p\)") as caught:
            call(p)
        assert [each.message.cause for each in caught] == [Caution.FLOOR]
    with pytest.warns(CalibrationWarning, match="CLIP"):
        Platt(0.2, 0.0)(1e-12)


def test_a_harmless_floor_is_quiet():
    assert Temperature(2.0)(np.eye(6))[0, 0] == pytest.approx(1)
    assert Platt(0.8, 0.0)([0.0, 0.0, 1.0, 1.0, 0.3])[0] < 1e-4
    # The padding repeats the last row, which is tied with one other.
    assert Platt(0.8, 0.0)([*np.linspace(0.1, 0.9, 20), 1e-9, 1e-8])[-1] < 1e-4
    assert np.diff(jaxcal.Isotonic([0.0, 1.0], [0.0, 1.0])([1e-30, 1e-20])) > 0


def test_real_predictions_are_quiet(real):
    assert jaxcal.fit_temperature(real.y, real.p)(real.p).shape == real.p.shape
    assert Platt(real.a, real.b)(real.p.max(-1)).max() < 1


def test_logarithms_are_exact_in_both_tails():
    z = np.array([[0, -80, -2000, -np.inf], [0, 0, -1000, -np.inf]], np.float32)
    expected = [[-np.exp(-40), -40, -1000, -np.inf], np.array([0, 0, -500, -np.inf]) - np.log(2)]
    np.testing.assert_allclose(Temperature(2.0).log_probabilities(logits=z), expected, rtol=1e-5)
    s = np.array([-3000, -200, 0, 60])
    shifted = jaxcal.Affine(2.0, 0.0, np.ones(2), np.array([-0.5, 0.5]))
    for calibrator in (Platt(0.5, 1.0), jaxcal.Beta(0.5, 0.5, 1.0), shifted):
        found = calibrator.log_probabilities(logits=s)
        np.testing.assert_allclose(found, special.log_expit(s / 2 + 1), rtol=1e-5)


def test_logarithms_have_the_gradient_of_a_softmax():
    z = np.array([[1, 1, 0, -np.inf]], np.float32)
    found = jax.grad(lambda z: Temperature(2.0).log_probabilities(logits=z)[0, 0])(z)
    np.testing.assert_allclose(found, (np.eye(4)[:1] - special.softmax(z / 2)) / 2, atol=1e-6)


def test_strict_settings():
    with jax.numpy_dtype_promotion("strict"), jax.debug_nans(), pytest.warns(CalibrationWarning):
        assert np.isfinite(Platt(1.0, 0.0).log_probabilities(np.array([0, 1e-9, 1]))).all()
