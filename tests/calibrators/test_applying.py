"""Calling a calibrator: layouts, lengths, batches, the top label, and logarithms."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import (
    Binary,
    Fault,
    InputError,
    Multiclass,
    Platt,
    Temperature,
)
from jaxcal._src.protocol import batches
from tests import oracles

Y, Z = oracles.multiclass()
Y2, S = oracles.binary()


def refused(calibrator, logits, words):
    with pytest.raises(InputError, match=words) as caught:
        calibrator(logits=logits)
    return caught.value.fault


def test_one_row_of_a_multiclass_model(mode):
    fitted = jaxcal.fit_temperature(Y, logits=Z)
    q = special.softmax(Z / fitted.temperature, axis=-1)
    serve = mode(lambda calibrator, z: calibrator(logits=z))
    np.testing.assert_allclose(serve(fitted, Z[0]), q[0], atol=1e-6)
    np.testing.assert_allclose(jax.vmap(serve, (None, 0))(fitted, Z), q, atol=1e-6)
    for wrong in (Z[0, :4], Z.T, Z[0, 0], Z[:5, :1]):
        with pytest.raises(InputError, match="Multiclass") as caught:
            serve(fitted, wrong)
        assert caught.value.fault == Fault.LAYOUT
    fewer = special.softmax(Z[0, :4] / fitted.temperature)
    np.testing.assert_allclose(serve(fitted, Multiclass(Z[0, :4])), fewer, atol=1e-6)
    np.testing.assert_allclose(serve(fitted, Z[:, :4])[0], fewer, atol=1e-6)


def test_one_row_of_two_columns_also_after_storage(tmp_path):
    columns = np.stack([0 * S, S], -1)
    fitted = jaxcal.fit_temperature(Y2, logits=columns)
    q = special.softmax(columns / fitted.temperature, axis=-1)
    jaxcal.save_calibration(tmp_path / "config.json", {"head": fitted})
    for copy in (fitted, jaxcal.load_calibration(tmp_path / "config.json")["head"]):
        np.testing.assert_allclose(copy(logits=columns[0]), q[0], atol=1e-6)
        np.testing.assert_allclose(copy(logits=S), q[:, 1], atol=1e-6)
        np.testing.assert_allclose(copy(logits=Binary(S[:2])), q[:2, 1], atol=1e-6)


def test_a_shift_between_two_shares_takes_one_row():
    shift = jaxcal.shift_prior([0.5, 0.5], [0.9, 0.1])
    np.testing.assert_allclose(shift([0.1, 0.9]), [0.5, 0.5], rtol=1e-6)
    np.testing.assert_allclose(shift([0.9] * 3), 0.5, rtol=1e-6)


def test_a_binary_models_map():
    maps = S.reshape(8, 5, 10)
    fitted = jaxcal.fit_temperature(Y2.reshape(maps.shape), logits=Binary(maps), guard=False)
    assert fitted.temperature == pytest.approx(oracles.temperature(Y2, S), rel=1e-5)
    assert refused(fitted, maps, "Binary") == Fault.LAYOUT
    expected = special.expit(maps / fitted.temperature)
    np.testing.assert_allclose(fitted(logits=Binary(maps)), expected, atol=1e-6)
    np.testing.assert_allclose(fitted(logits=maps[0, 0, :2]), expected[0, 0, :2], atol=1e-6)


def test_classes_on_torchs_axis(mode):
    maps = Z.reshape(4, 10, 10, 5).transpose(0, 3, 1, 2)
    given = Multiclass(maps, axis=1)
    fitted = jaxcal.fit_temperature(Y.reshape(4, 10, 10), logits=given, guard=False)
    assert fitted.temperature == pytest.approx(oracles.temperature(Y, Z), rel=1e-5)
    assert refused(fitted, maps, "axis=1") == Fault.LAYOUT
    found = mode(lambda z: fitted(logits=z))(Multiclass(maps, axis=1))
    np.testing.assert_allclose(found, special.softmax(maps / fitted.temperature, 1), atol=1e-6)


def test_the_layout_and_the_notes_are_in_the_pytree(tmp_path):
    notes, path = {"classes": list("abcdé")}, tmp_path / "config.json"
    fitted = jaxcal.fit_temperature(Y, logits=Z)
    jaxcal.save_calibration(path, {"head": fitted}, metadata={"head": notes})
    moved = jax.jit(lambda x: x)(jax.device_put(jaxcal.load_calibration(path)))
    assert set(vars(moved["head"])) == {field.name for field in dataclasses.fields(fitted)}
    jaxcal.save_calibration(tmp_path / "other.json", moved)
    again = jaxcal.load_calibration(tmp_path / "other.json")["head"]
    assert (again.head_metadata, again.fitted_classes) == (notes, 5)


def test_an_unknown_layout_is_read_by_shape():
    np.testing.assert_allclose(Temperature(2.0)(logits=Z[0]), special.expit(Z[0] / 2), atol=1e-6)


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


def test_many_lengths_share_few_programs(no_programs):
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


def test_a_length_that_recurs_is_trimmed_on_the_device(monkeypatch):
    monkeypatch.setattr(batches, "trim", trim := batches._Trims())
    monkeypatch.setattr(batches, "_MOST_COMPILED", 2)
    for _ in range(70):
        found = [Temperature(2.0)(logits=Z[:n]) for n in (13, 14, 15)]
    assert len(trim.compiled) == 2
    for n, q in zip((13, 14, 15), found, strict=True):
        np.testing.assert_allclose(q, special.softmax(Z[:n] / 2, -1), atol=1e-6)
    with pytest.raises(InputError, match="row 12"):
        Temperature(2.0)(logits=np.where(np.arange(13)[:, None] == 12, np.nan, Z[:13]))


def test_the_top_label(mode):
    shifted = jaxcal.Affine(2.0, 0.0, np.ones(5), np.arange(5.0))
    top = mode(lambda calibrator, z: calibrator.top(logits=z))
    q = special.softmax(Z / 2 + np.arange(5), -1).reshape(20, 20, 5)
    label, confidence = top(shifted, Multiclass(Z.T.reshape(5, 20, 20), axis=0))
    np.testing.assert_array_equal(label, q.argmax(-1))
    np.testing.assert_allclose(confidence, q.max(-1), atol=1e-6)
    label, confidence = top(Platt(0.5, 1.0), S)
    np.testing.assert_array_equal(label, S / 2 + 1 > 0)
    np.testing.assert_allclose(confidence, special.expit(np.abs(S / 2 + 1)), atol=1e-6)


def test_the_top_label_of_hidden_states():
    rng = np.random.default_rng(0)
    hidden, head = (rng.standard_normal(x, np.float32) for x in ((4, 2000, 4), (4, 300)))
    top = jax.jit(lambda calibrator, h: calibrator.top(logits=jaxcal.Projected(h, head)))
    each = Temperature(np.array([1, 2, 3, 0.5]), np.zeros(4), np.zeros(4, int))
    for calibrator, t in ((each[1], 2), (each, each.temperature[:, None, None])):
        q = special.softmax(hidden @ head / t, -1)
        label, confidence = top(calibrator, hidden)
        np.testing.assert_array_equal(label, q.argmax(-1))
        np.testing.assert_allclose(confidence, q.max(-1), rtol=1e-4)
    memory = top.lower(each[1], hidden).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * q.size / 8

    hidden[2, 7] = np.nan
    label, confidence = top(each[1], hidden)
    assert (label[2, 7], np.argwhere(np.isnan(confidence)).tolist()) == (-1, [[2, 7]])
    with pytest.raises(InputError) as caught:
        each[1].top(logits=jaxcal.Projected(hidden, head))
    assert caught.value.row == (2, 7)


def test_members_of_a_batch(mode):
    task = np.arange(400) % 3
    z = Z * (1 + task[:, None]).astype(np.float32)
    masks = task == np.arange(3)[:, None]
    batch = jax.vmap(lambda mask: jaxcal.fit_temperature(Y, logits=z, sample_weight=mask))(masks)
    t = np.asarray(batch.temperature)
    assert [each.temperature for each in batch] == t.tolist()
    assert (batch[-1].temperature, batch[1:].temperature.shape) == (t[2], (2,))
    found = mode(lambda task: batch[task](logits=z))(task)
    np.testing.assert_allclose(found, special.softmax(z / t[task, None], -1), atol=1e-6)
    with pytest.raises(InputError, match="vmap"):
        batch(logits=z)
    with pytest.raises(TypeError, match="one calibrator"):
        batch[0][0]
    assert np.isnan(jax.jit(lambda i: batch[i](logits=z[0]))(3)).all()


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
    with jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        assert np.isfinite(Platt(1.0, 0.0).log_probabilities(np.array([0, 1e-9, 1]))).all()
