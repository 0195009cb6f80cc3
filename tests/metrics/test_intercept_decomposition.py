import warnings

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Caution, InputError, Projected, Status
from tests import oracles


@pytest.mark.parametrize(
    ("shift", "alone", "causes"),
    [
        (0, 0.028197, []),
        (5, 0.430753, [Caution.SHIFT]),
        (7, 0.693147, [Caution.SHIFT, Status.NO_SIGNAL]),
    ],
)
def test_a_shift_is_calibration(shift, alone, causes):
    rng = np.random.default_rng(0)
    z = rng.normal(-6, 1.2, 200_000)
    y = rng.random(200_000) < special.expit(z)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        assert jaxcal.ts_refinement_loss(y, logits=z + shift) == pytest.approx(alone, abs=1e-6)
    assert [warning.message.cause for warning in heard] == causes

    options = {"logits": z + shift, "intercept": True}
    parts = jax.device_get(jaxcal.loss_decomposition(y, **options))
    assert parts["status"] == Status.OK
    assert parts["refinement_loss"] == pytest.approx(0.028196, abs=1e-6)
    assert parts["optimal_temperature"] == pytest.approx(1.02057, abs=5e-5)
    assert parts["total_loss"] == pytest.approx(oracles.log_loss(y, z + shift), rel=1e-5)
    calibrated = (z + shift) / parts["optimal_temperature"] + np.diff(parts["optimal_bias"])
    assert oracles.log_loss(y, calibrated) == pytest.approx(0.028196, abs=1e-6)
    assert jaxcal.ts_refinement_loss(y, **options) == parts["refinement_loss"]
    assert jaxcal.calibration_loss(y, **options) == parts["calibration_loss"]


@pytest.mark.slow
def test_real_predictions(real):
    expected = {10: (0.215953, 1.446874), 2: (0.262496, 1.718764)}[real.p.shape[1]]
    parts = jaxcal.loss_decomposition(real.y, real.p, intercept=True)
    assert (parts["refinement_loss"], parts["optimal_temperature"]) == pytest.approx(expected, 1e-5)
    assert parts["optimal_bias"].shape == real.p.shape[1:]


def test_the_warning_leaves_nothing_in_a_jitted_program(monkeypatch):
    def operations():
        jax.clear_caches()
        program = jax.jit(lambda y, z: jaxcal.loss_decomposition(y, logits=z))
        return program.lower(*oracles.binary()).as_text().count("stablehlo.")

    with_warning = operations()
    monkeypatch.setattr("jaxcal._src.metrics.decomposition.shift_matters", lambda *_: False)
    assert operations() == with_warning > 0
    jax.clear_caches()


def test_an_intercept_needs_the_logits_whole():
    with pytest.raises(InputError, match="Projected"):
        jaxcal.loss_decomposition([0, 1], logits=Projected(np.eye(2), np.eye(2)), intercept=True)


@pytest.mark.slow
@pytest.mark.parametrize("problem", [oracles.binary, oracles.multiclass])
def test_export_with_a_symbolic_batch(problem):
    y, z = problem()
    (n,) = jax.export.symbolic_shape("n")
    shapes = jax.ShapeDtypeStruct((n,), "int32"), jax.ShapeDtypeStruct((n, *z.shape[1:]), z.dtype)
    program = jax.jit(lambda y, z: jaxcal.ts_refinement_loss(y, logits=z, intercept=True))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        exported = jax.export.export(program)(*shapes)
    found = jax.export.deserialize(exported.serialize()).call(np.int32(y), z)
    assert found == pytest.approx(float(program(y, z)), abs=1e-6)
