"""The metrics that work on one event, from hidden states and under JAX's transformations."""

import functools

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
