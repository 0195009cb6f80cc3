import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal._src.calibrators import heads as module
from tests import oracles
from tests.calibrators.test_platt import S400, Y400, Y, check

P = special.expit(S400)


def test_heads_of_different_lengths():
    p = P
    heads = {"b": (Y400, p), "a": (Y400[:90], p[:90], np.arange(90) % 2)}
    curves = jaxcal.fit_heads(heads)
    assert list(curves) == ["b", "a"]
    assert [curve.items for curve in curves.values()] == [400, 45]
    check(curves["b"], Y400, S400)
    check(curves["a"], Y400[1:90:2], S400[1:90:2])
    assert jaxcal.apply_head(curves, "a", 0.3) == curves["a"](0.3)
    with pytest.raises(jaxcal.InputError, match=r"Head 'b'.*out of range in row 0"):
        jaxcal.fit_heads(heads | {"b": (Y400 + 2, p)})
    with pytest.raises(jaxcal.InputError, match=r"Head 'c'.*shape"):
        jaxcal.fit_heads({"c": (Y, p)})
    assert jaxcal.fit_heads({}) == {}


def test_heads_are_exact_on_separable_rows_and_beyond_the_clip():
    s = 3 * S400
    with pytest.warns(jaxcal.CalibrationWarning, match="Head 'apart': SEPARABLE"):
        curves = jaxcal.fit_heads({"apart": (S400 > 1, P), "far": (Y400, special.expit(s))})
    check(curves["apart"], S400 > 1, S400)
    p = special.expit(s).astype(np.float64).clip(1e-6, 1 - 1e-6)
    check(curves["far"], Y400, special.logit(p))
    assert set(curves["far"].to_entry()) == {"a", "b", "items"}


@pytest.mark.parametrize("calibration", [None, {}, {"other": jaxcal.Platt(2.0, 1.0)}])
def test_a_missing_head_is_left_raw(calibration):
    assert jaxcal.apply_head(calibration, "act", 0.3) == 0.3
    with pytest.raises(KeyError, match="act"):
        jaxcal.apply_head(calibration, "act", 0.3, strict=True)


def test_traced_heads():
    found = jax.jit(jaxcal.fit_heads)({"a": (Y400, P), "b": (Y400[:90], P[:90], Y400[90:180])})
    check(found["a"], Y400, S400)
    check(found["b"], Y400[:90], S400[:90], w=Y400[90:180])


@pytest.mark.slow
def test_heads_of_different_forms():
    y, p = Y400.reshape(20, 20), P.reshape(20, 20)
    found = jaxcal.fit_heads(
        {
            "map": (y, jaxcal.Binary(p)),
            "two columns": (np.eye(2)[Y400], np.stack([1 - P, P], -1).astype(np.float64)),
            "sampled": (Y400 > 0, P, jaxcal.SamplingWeights(np.full(400, 1e-9))),
            "on the device": jax.device_put((Y400, P[:, None])),
        }
    )
    for curve in found.values():
        assert curve.items == 400
        check(curve, Y400, S400)


@pytest.mark.slow
def test_one_long_head_does_not_lengthen_the_others(monkeypatch):
    y, s = oracles.binary(n=50_000, spread=2)
    lengths = [*range(100, 300), 50_000]
    shapes, fit = [], module._fit_batch

    def watched(batch, *options, **static):
        shapes.append(batch.labels.shape)
        return fit(batch, *options, **static)

    monkeypatch.setattr(module, "_fit_batch", watched)
    found = jaxcal.fit_heads({str(n): (y[:n], special.expit(s[:n])) for n in lengths})
    assert len(shapes) == 2
    assert sum(map(np.prod, shapes)) < 3 * sum(lengths)
    assert [curve.items for curve in found.values()] == lengths
    for n in (100, 299, 50_000):
        check(found[str(n)], y[:n], s[:n])
