import jax
import numpy as np

from jaxcal._src.passes.exponential import exp2


def test_it_is_right_to_float32():
    t = np.linspace(-125, 0, 100_001, dtype=np.float32)
    found = jax.jit(exp2)(t)
    np.testing.assert_allclose(found, 2 ** np.float64(t), rtol=3e-7)
    assert found[-1] == 1


def test_a_mask_gives_zero_and_any_nan_stays():
    nans = (0x7FC00000 + np.arange(512, dtype=np.uint32)).view(np.float32)
    t = np.concatenate([np.float32([-np.inf, -3e38, -1e9, -160]), nans])
    found = jax.jit(lambda t: exp2(t, may_underflow=True))(t)
    np.testing.assert_array_equal(found, [0] * 4 + [np.nan] * 512)
