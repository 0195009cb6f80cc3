"""The metrics that work on one event, from hidden states and under JAX's transformations."""

import functools
import re

import jax
import numpy as np
import pytest
from jax import export

import jaxcal

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
HIDDEN, HEAD = RNG.normal(size=(300, 4)).astype("f"), RNG.normal(size=(4, 6)).astype("f")
Z = HIDDEN @ HEAD
Y = (Z + RNG.gumbel(size=Z.shape)).argmax(-1).astype(np.int32)
GROUPS = np.arange(300, dtype=np.int32) // 3

METRICS = {
    "error": lambda g: jaxcal.calibration_error,
    "curve": lambda g: functools.partial(jaxcal.reliability_curve, strategy="quantile"),
    "smooth": lambda g: jaxcal.smooth_calibration_error,
    "corp": lambda g: jaxcal.corp_decomposition,
    "test": lambda g: functools.partial(jaxcal.calibration_test, groups=g),
    "summary": lambda g: functools.partial(jaxcal.calibration_summary, groups=g),
    "bootstrap": lambda g: functools.partial(jaxcal.bootstrap, KEY, jaxcal.roc_auc, draws=20),
    "by_group": lambda g: functools.partial(jaxcal.by_group, jaxcal.log_loss, g % 2, count=2),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", METRICS)
def test_exported_from_hidden_states_with_any_number_of_rows(name):
    def measure(y, hidden, groups):
        return METRICS[name](groups)(y, logits=jaxcal.Projected(hidden, HEAD))

    shapes = export.symbolic_args_specs((Y, HIDDEN, GROUPS), "n, ...")
    with jax.numpy_dtype_promotion("strict"):
        exported = export.export(jax.jit(measure))(*shapes)
    found = export.deserialize(exported.serialize()).call(Y, HIDDEN, GROUPS)
    expected = METRICS[name](GROUPS)(Y, logits=Z)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5), found, expected
    )


def loops(lowered):
    """The trips of each loop in a lowered program, or 0 where the data decide."""
    counted = r"\s*%\w+ = stablehlo.constant dense<(\d+)>.*\n.*compare +LT.*\n\s*stablehlo.return"
    return [int(trips or 0) for trips in re.findall(rf"cond {{(?:{counted})?", lowered)]


@pytest.mark.parametrize("name", METRICS)
def test_no_loop_has_a_trip_for_each_row(name):
    shapes = [jax.ShapeDtypeStruct((10_007, *x.shape[1:]), x.dtype) for x in (Y, Z, GROUPS)]
    traced = jax.jit(lambda y, z, groups: METRICS[name](groups)(y, logits=z)).trace(*shapes)
    lowered = traced.lower(lowering_platforms=("cuda",)).as_text()
    lengths = loops(lowered)
    assert len(lengths) == lowered.count("stablehlo.while")
    assert max(lengths, default=0) <= 50
    assert 0 not in lengths or name in ("summary", "corp")  # These iterate until they converge.
