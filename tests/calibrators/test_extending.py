import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Calibrator
from jaxcal._src.protocol import registry
from tests import oracles

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"
DEFINITION, USE = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)


@pytest.fixture(autouse=True)
def own_register_and_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_METHODS", Calibrator.methods())
    monkeypatch.chdir(tmp_path)


def run(*cells):
    namespace = {"__name__": "__main__"}
    for cell in cells:
        exec(cell, namespace)
    return namespace


def round_trip(calibrator):
    jaxcal.save_calibration("config.json", {"head": calibrator})
    return jaxcal.load_calibration("config.json")["head"]


@pytest.mark.slow
def test_the_manuals_calibrator():
    assert len(DEFINITION.splitlines()) < 40
    found = run(DEFINITION, USE)
    y, z = found["y"], found["z"]
    np.testing.assert_allclose(found["loaded"](logits=z).mean(0), np.bincount(y) / 600, atol=1e-3)
    np.testing.assert_allclose(found["halves"].shift[0], found["masked"].shift, atol=1e-5)
    assert found["parts"]["calibration_loss"] > 0.2
    assert found["choice"].names[found["choice"].best] == "class_shift"


def test_a_cell_can_be_run_again():
    old, new = run(DEFINITION)["ClassShift"], run(DEFINITION)["ClassShift"]
    assert Calibrator.methods()["class_shift"].calibrator is new
    assert type(round_trip(old(np.zeros(3)))) is new


@pytest.mark.parametrize("name", ["platt", "vector", "auto", "none"])
def test_a_built_in_name_cannot_be_taken(name):
    mine, before = run(DEFINITION)["ClassShift"], Calibrator.methods()
    for options in ({"name": name}, {"name": "mine", "aliases": [name]}):
        with pytest.raises(jaxcal.InputError, match="is taken"):
            mine.register(**options)
    assert Calibrator.methods() == before


def test_a_binary_calibrator_with_options():
    class Shift(Calibrator):
        binary_only = True
        shift: jax.Array

        def transform(self, logits):
            return logits + self.shift

        @classmethod
        def estimate(cls, targets, logits, weights, strength=1.0):
            return cls(strength * jnp.average(targets - jax.nn.sigmoid(logits), weights=weights))

    y, s = oracles.binary(shift=1)
    fitted = Shift.fit(y, logits=s, strength=4.0)
    shift = 4 * np.mean(y - special.expit(s))
    np.testing.assert_allclose(fitted(logits=s), special.expit(s + shift), atol=1e-6)
    with pytest.raises(ValueError, match=r"Shift\.register"):
        round_trip(fitted)
    Shift.register("shift")
    assert not Calibrator.methods()["shift"].suits(3)
    assert round_trip(fitted).shift == fitted.shift


def test_a_learned_floor_and_traced_options(no_programs):
    traces = []

    class Scale(Calibrator):
        binary_only = learns_eps = True
        scale: float
        eps: float = jaxcal.static(default=1e-9)

        def transform(self, logits):
            return self.scale * logits

        @classmethod
        def estimate(cls, targets, logits, weights, scale):
            traces.append(scale)
            return cls(scale)

    Scale.register("scale")
    fits = [Scale.fit([0, 1, 0], [0.0, 0.7, 0.2], scale=np.array(x)) for x in (1.0, 2.0)]
    assert (len(traces), fits[1].scale, float(fits[1].eps)) == (1, 2, pytest.approx(0.1))
    np.testing.assert_allclose(round_trip(fits[0])([0.0, 0.2, 1.0]), [0.1, 0.2, 0.9], rtol=1e-6)


def test_the_default_entry_keeps_each_kind_of_field():
    class Rich(Calibrator):
        layers: dict
        spare: None = None
        sizes: tuple = jaxcal.static(default=())

    Rich.register("rich")
    layers = {"w": np.array([[0.1, 2.0]]), "inner": {"on": np.array([True]), "n": np.array(3)}}
    loaded = round_trip(Rich(layers, sizes=(1, ("a",))))
    assert jax.tree.structure(loaded) == jax.tree.structure(Rich(layers, sizes=(1, ("a",))))
    assert repr(jax.tree.flatten(loaded.layers)) == repr(jax.tree.flatten(layers))
    for bad, words in (({"w": np.nan}, "finite"), ((np.ones(2), 1.0), "define to_entry")):
        with pytest.raises(ValueError, match=words):
            round_trip(Rich(bad))
    Path("config.json").write_text(json.dumps({"calibration": {"head": {"method": "rich"}}}))
    with pytest.raises(ValueError, match='"layers" is missing'):
        jaxcal.load_calibration("config.json")


def test_a_subclass_of_a_built_in_is_not_stored_as_less_than_it_claims():
    class Warm(jaxcal.Temperature):
        extra: float = 0.0

    assert round_trip(Warm(2.0)).temperature == 2
    Warm.register("warm", jaxcal.fit_temperature)
    with pytest.raises(ValueError, match="would be loaded as a Temperature"):
        round_trip(Warm(2.0))


def test_a_subclass_with_its_own_call_and_common_field_names():
    class Blend(Calibrator):
        status: int
        eps: float
        share: float

        def __call__(self, y_pred):
            return self.share * y_pred + (1 - self.share) / 2

    blend, p = Blend(0, 0.0, 0.5), np.array([0.1, 0.9], np.float32)
    parts = jaxcal.decompose_with(lambda *_, **__: blend, [0, 1], p)
    assert parts["refinement_loss"] == pytest.approx(-np.log(0.7))


def test_a_map_must_keep_the_shape():
    class Lossy(Calibrator):
        def transform(self, logits):
            return logits[..., 0]

    with pytest.raises(ValueError, match="keep the shape"):
        Lossy()(np.array([0.5]))
