"""Calibrators and metrics pass through jax.export for any batch size, and through its bytes."""

import jax
import pytest
from jax import export

import jaxcal
from tests.interop.cases import METHODS, METRICS, Scale, assert_same, fitted, problem, scores

(BATCH,) = export.symbolic_shape("batch")


def any_batch(arrays):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((BATCH, *x.shape[1:]), x.dtype), arrays)


def shipped(function, *shapes):
    return export.deserialize(export.export(jax.jit(function))(*shapes).serialize()).call


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("platt", "a user's own") else [pytest.mark.slow])
        for name in (*METHODS, "a user's own")
    ],
)
def test_a_calibrator_built_in_and_as_an_argument(name):
    def serve(argument, given):
        return calibrator(**given), argument.log_probabilities(**given)

    d = problem()
    calibrator = fitted(name) if name in METHODS else Scale(jax.numpy.float32(0.7), 2)
    given = scores(d.two if calibrator.binary_only else d.many)
    served, expected = shipped(serve, calibrator, any_batch(given)), serve(calibrator, given)
    for rows in (slice(1), slice(7)):
        found = served(calibrator, jax.tree.map(lambda x, rows=rows: x[rows], given))
        assert_same(found, tuple(each[rows] for each in expected), 1e-5)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow][: "log_loss" not in case]) for case in METRICS],
)
def test_a_metric(case):
    d = jax.device_put(problem())
    served = shipped(lambda *arrays: METRICS[case](d._make(arrays)), *any_batch(d))
    assert_same(served(*d), jax.jit(METRICS[case])(d), 2e-5)


@pytest.mark.slow
def test_a_fit_returns_its_calibrator():
    d = jax.device_put(problem())
    served = shipped(jaxcal.fit_platt, *any_batch((d.yes, d.p)))
    assert_same(served(d.yes, d.p), jaxcal.fit_platt(d.yes, d.p), 2e-5)
