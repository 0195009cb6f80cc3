import jax
import numpy as np

from jaxcal._src.passes import grid


def test_the_fast_exponential_is_right_to_float32():
    t = np.linspace(-125, 0, 100_001, dtype=np.float32)
    found = jax.jit(grid.exp2)(t)
    np.testing.assert_allclose(found, 2 ** np.float64(t), rtol=3e-7)
    assert found[-1] == 1
