"""Every public function works in the modes that careful JAX programs turn on.

test_fusion.py runs them under jit in the same modes, with a transfer guard.
"""

import enum
import inspect

import jax
import jax.numpy as jnp
import pytest

import jaxcal
from tests.interop.cases import ON_THE_HOST, TRACEABLE, assert_sound, problem, strictly

EVERY_CASE = TRACEABLE | ON_THE_HOST


def test_no_public_function_is_left_out():
    def only_holds_data(thing):
        return not inspect.isroutine(thing) and (
            not inspect.isclass(thing)
            or issubclass(thing, tuple | dict | enum.Enum | Exception)
            or not any(
                inspect.isroutine(getattr(thing, name, None)) and not name.startswith("_")
                for name in dir(thing)
            )
        )

    things = {name: getattr(jaxcal, name) for name in jaxcal.__all__}
    needed = {name for name, thing in things.items() if not only_holds_data(thing)}
    called = {name for case in EVERY_CASE for name in case.split(":")[0].split()}
    assert needed - called - {"Method"} == set(), "Add a case to tests/interop/cases.py."


@pytest.mark.slow
@pytest.mark.parametrize("case", EVERY_CASE)
def test_outside_jit_on_numpy_arrays(case):
    with strictly():
        result = EVERY_CASE[case](problem())
    assert_sound(result)


@pytest.mark.parametrize("case", TRACEABLE)
@pytest.mark.parametrize(
    ("scores", "labels", "weights", "promoted"),
    [
        ("bfloat16", "uint8", "bool", "float32"),
        pytest.param("float64", "int64", "float32", "float64", marks=pytest.mark.slow),
    ],
)
def test_other_dtypes_need_no_promotion(case, scores, labels, weights, promoted):
    dtypes = problem()._make([labels, scores, labels, scores, weights, labels])
    with jax.enable_x64(scores == "float64"), strictly():
        shapes = jax.tree.map(
            lambda x, dtype: jax.ShapeDtypeStruct(x.shape, dtype), problem(), dtypes
        )
        leaves = jax.tree.leaves(jax.eval_shape(TRACEABLE[case], shapes))
    floats = {leaf.dtype.name for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.floating)}
    # A gradient has the dtype of its argument.
    assert floats <= {promoted, scores if "gradient" in case else promoted}
