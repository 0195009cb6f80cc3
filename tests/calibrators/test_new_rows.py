"""Fits do well on new rows: after few, after exact zeros, and beyond a clip."""

import dataclasses
import json
import pickle

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from tests import oracles
from tests.conftest import DATA

FITS = [jaxcal.fit_temperature, jaxcal.fit_platt]


def stored(calibrator, folder):
    path = folder / "config.json"
    jaxcal.save_calibration(path, {"head": calibrator})
    return jaxcal.load_calibration(path)["head"], json.loads(path.read_text())["calibration"][
        "head"
    ]


def loss(y, q):
    return oracles.log_loss(y, oracles.to_logits(q))


def votes(seed, n, k=2, trees=10):
    """Labels, and the shares of trees that vote for each class; of two, for class 1."""
    rng = np.random.default_rng(seed)
    z = 1.5 * rng.normal(size=(n, k)) - 2 * (np.arange(k) == 1)
    p = rng.multinomial(trees, special.softmax(z, -1)) / trees
    return (z + rng.gumbel(size=z.shape)).argmax(-1), p[:, 1] if k == 2 else p


@pytest.mark.parametrize("fit", FITS)
def test_rows_that_separate_by_luck(fit, mode):
    samples = (oracles.binary(seed, 20, slope=1, spread=4) for seed in range(300))
    y, s = oracles.binary(999, 5000, slope=1, spread=4)
    lucky = [(labels, z) for labels, z in samples if np.all(labels == (z > 0))]
    fits = [mode(fit)(labels, logits=z) for labels, z in lucky]
    assert len(fits) > 10
    assert np.mean([loss(y, each(logits=s)) for each in fits]) < oracles.log_loss(y, s) + 0.08


def test_rounding_makes_no_certainty():
    curve, s = jaxcal.Platt(3.0, 0.0), np.array([6, 30, np.inf])
    assert (curve(logits=s) == 1).tolist() == [False, False, True]
    assert (curve(logits=np.stack([s[:2], 0 * s[:2]], -1)) < 1).all()


@pytest.mark.parametrize("centered", [False, True])
def test_an_isotonic_entry_is_the_curve_on_two_sure_columns(centered, tmp_path):
    y, s = oracles.binary()
    p = special.expit(15 * np.stack([-s, s], -1).astype(np.float64))
    p[s > 0, 1] = 1 - p[s > 0, 0]  # The nearest float64, which expit may miss.
    fitted = jaxcal.fit_isotonic(y, p, centered=centered)
    loaded, entry = stored(fitted, tmp_path)
    expected = np.interp(p[:, 1], entry["thresholds"], entry["values"])
    for curve in (fitted, loaded):
        np.testing.assert_allclose(curve(p)[:, 1], expected, atol=0.01 if centered else 1e-3)


def test_an_isotonic_curve_is_never_certain(mode):
    (y, s), (_, new) = oracles.binary(n=200, slope=1), oracles.binary(1, 5000)
    q = mode(jaxcal.fit_isotonic)(y, logits=s)(logits=new)
    assert 0.005 < q.min() < q.max() < 0.995


def test_an_intercept_on_few_rows_costs_nothing(mode):
    y, z = oracles.multiclass(n=3200, k=100, spread=3)
    plain = jaxcal.fit_temperature(y[:200], logits=z[:200])
    fit = mode(lambda y, z: jaxcal.fit_temperature(y, logits=z, intercept=True))
    found, least = (loss(y[200:], c(logits=z[200:])) for c in (fit(y[:200], z[:200]), plain))
    assert found < least + 0.01


@pytest.mark.slow
def test_an_intercept_on_few_real_rows():
    if not (path := DATA / "cifar100_repvgg_a2.npz").exists():
        pytest.skip(f"{path} is missing")
    with np.load(path) as data:
        order = np.random.default_rng(0).permutation(len(data["labels"]))
        y, z = data["labels"][order].astype(int), data["logits"][order]
    fitted = jaxcal.fit_temperature(y[:200], logits=z[:200], intercept=True)
    assert loss(y[200:], fitted(logits=z[200:])) < 0.93


@pytest.mark.parametrize("fit", FITS)
def test_votes_of_a_forest(fit, mode, tmp_path):
    (y, p), (new_y, new_p) = votes(0, 1000), votes(1, 20_000)
    fitted = mode(fit)(y, p)
    levels, group = np.unique(new_p, return_inverse=True)
    best = (np.bincount(group, new_y) / np.bincount(group))[group]
    assert loss(new_y, fitted(new_p)) < loss(new_y, best) + 0.015
    assert 0 < float(fitted.eps) < 0.0501
    assert (np.diff(fitted(levels)) > 0).all()
    np.testing.assert_allclose(stored(fitted, tmp_path)[0](levels), fitted(levels), rtol=1e-5)


def test_zeros_among_many_classes_get_the_share_that_falls_on_them(tmp_path):
    (y, p), (new_y, new_p) = votes(0, 1000, k=20), votes(1, 5000, k=20)
    fitted = jaxcal.fit_temperature(y, p)
    q = np.asarray(fitted(new_p))
    missed = np.mean(new_p[np.arange(5000), new_y] == 0)
    assert np.sum(q * (new_p == 0)) / 5000 == pytest.approx(missed, abs=0.03)
    entry = stored(fitted, tmp_path)[1]
    z = np.log(np.maximum(new_p, entry["eps"])) / entry["temperature"]
    np.testing.assert_allclose(q, special.softmax(z, -1), atol=1e-6)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("spread", [2, 8])
def test_one_wrong_certainty_bends_nothing(fit, spread):
    y, s = oracles.binary(n=500, slope=1, spread=spread)
    p, at = special.expit(s.astype(np.float64)), np.array([0.1, 0.7, 0.9])
    np.testing.assert_allclose(fit(np.append(y, 0), np.append(p, 1))(at), fit(y, p)(at), atol=0.015)


@pytest.mark.parametrize("fit", FITS)
def test_predictions_that_are_all_certain(fit):
    y, s = oracles.binary(n=1000, slope=1)
    p = (s > 0).astype(float)
    expected = [y[p == 0].mean(), y[p == 1].mean()]
    np.testing.assert_allclose(fit(y, p)([0.0, 1.0]), expected, atol=0.025)


@pytest.mark.parametrize("scale", [5, 60])
def test_platt_beyond_its_clip(scale, tmp_path):
    y, s = oracles.binary(n=1000, slope=1, shift=-2, spread=1.5)
    z = np.minimum(scale * (s.astype(np.float64) - 5), 10)
    p, (a, b) = special.expit(z), oracles.platt(y, z)
    for fit in (jaxcal.fit_platt, jax.jit(jaxcal.fit_platt))[: 1 + (p.min() > 1e-37)]:
        fitted = fit(y, p)
        loaded, entry = stored(fitted, tmp_path)
        assert (entry["method"], "a" in entry, entry["eps"] < p.min()) == ("spline", False, True)
        for curve in (fitted, loaded):
            np.testing.assert_allclose(curve(p), special.expit(a * z + b), atol=1e-4)
        np.testing.assert_allclose(loaded([0.0, 1.0]), fitted([0.0, 1.0]), rtol=1e-4)


def test_platt_keeps_its_entry_where_the_clip_touches_nothing(tmp_path):
    y, s = oracles.binary()
    p = np.append(special.expit(s[1:].astype(np.float64)), 1.5e-6)
    fitted = jaxcal.fit_platt(np.append(y[1:], 0), p)
    entry = stored(fitted, tmp_path)[1]
    assert set(entry) == {"a", "b", "items"}
    expected = special.expit(entry["a"] * special.logit(1e-6) + entry["b"])
    assert fitted(0.0) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("fit", FITS)
def test_two_columns_are_one(fit, mode):
    y, p = votes(0, 1000)
    both = np.stack([1 - p, p], -1)
    np.testing.assert_allclose(mode(fit)(y, both)(both)[:, 1], fit(y, p)(p), atol=1e-5)


def test_a_masked_row_has_no_say_in_the_floor():
    y, p = votes(0, 1000)
    masked = jaxcal.fit_platt(y, np.append(1e-30, p[1:]), sample_weight=np.arange(1000) > 0)
    assert masked.eps == pytest.approx(0.05)
    assert (masked.eps < 0.1, f"{masked.eps:.2f} {1 - masked.eps:.2f}") == (True, "0.05 0.95")


@pytest.mark.flax
def test_a_learned_floor_travels(tmp_path):
    from flax import serialization

    y, p = votes(0, 1000)
    fitted = jaxcal.fit_platt(y, p)
    unlearned = dataclasses.replace(fitted, eps=1e-6)
    assert len(jax.tree.leaves(fitted)) == len(jax.tree.leaves(unlearned)) + 1
    for source, template in ((fitted, unlearned), (unlearned, fitted)):
        restored = serialization.from_bytes(template, serialization.to_bytes(source))
        assert float(restored.eps) == float(source.eps)
    assert pickle.loads(pickle.dumps(fitted))(0.0) == fitted(0.0)
    program = jax.export.export(jax.jit(lambda curve: curve(0.0)))(fitted).serialize()
    assert jax.export.deserialize(program).call(fitted) == pytest.approx(fitted(0.0))
