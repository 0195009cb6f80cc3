import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from tests import oracles


@pytest.mark.parametrize("k", [5, 100, 1_000, 1_031])
def test_one_pass_gives_every_score(k, strict):
    y, z = oracles.multiclass(n=1_100, k=k)
    z[::7, -1] = z[::7].max(-1)
    p = special.softmax(z.astype(float), -1)

    @jax.jit
    def scores(y, z):
        brier = jaxcal.row_losses(y, logits=z, loss=jaxcal.brier_score)
        return jaxcal.row_losses(y, logits=z), brier, *jaxcal.top_label(y, logits=z)

    losses, brier, correct, confidence = scores(y, z)
    np.testing.assert_allclose(losses, -np.log(p[np.arange(len(y)), y]), rtol=1e-5)
    np.testing.assert_allclose(brier, ((p - np.eye(k)[y]) ** 2).sum(-1), rtol=2e-5)
    np.testing.assert_array_equal(correct, z.argmax(-1) == y)
    np.testing.assert_allclose(confidence, p.max(-1), rtol=1e-5)


def test_scores_keep_their_digits_where_the_model_is_sure():
    z = np.float32([[30, 0, 0]])
    assert jaxcal.log_loss([0], logits=z) == pytest.approx(2 * np.exp(-30), rel=1e-5, abs=0)
    assert jaxcal.brier_score([0], logits=z) == pytest.approx(6 * np.exp(-60), rel=1e-5, abs=0)


@pytest.mark.parametrize("kind", ["logits", "probabilities", "binary"])
def test_a_masked_row_is_not_correct(kind):
    z = np.float32([[2, 0], [np.nan, 0], [2, 0], [0, 2]])
    p = special.softmax(z, -1)
    given = {"logits": z} if kind == "logits" else {"y_pred": p[:, 1] if kind == "binary" else p}
    correct, confidence = jaxcal.top_label([0, -100, 0, 0], **given, sample_weight=[1, 0, 0, 1])
    np.testing.assert_array_equal(correct, [1, 0, 0, 0])
    np.testing.assert_allclose(confidence, [p[0, 0], 0.5, 0.5, p[0, 0]], rtol=1e-6)


def test_row_losses_of_a_users_loss():
    def absolute(y_true, y_pred=None, *, logits=None, sample_weight=None):
        return jnp.average(jnp.abs(y_true - y_pred), weights=sample_weight)

    y, p = [[0, 1], [1, 0]], jaxcal.Binary([[0.25, 0.5], [np.nan, 1.0]])
    found = jaxcal.row_losses(y, p, sample_weight=[[3, 1], [0, 1]], loss=absolute)
    np.testing.assert_array_equal(found, [[0.25, 0.5], [0, 1]])


def test_row_losses_refuses_a_metric_that_is_no_mean():
    y, p = np.array([0, 1, 1, 0]), np.array([0.5, 0.5, 0.25, 0.25])
    with pytest.raises(jaxcal.InputError, match="weighted mean of a loss for each row"):
        jaxcal.row_losses(y, p, loss=jaxcal.calibration_error)
    traced = jax.jit(lambda p: jaxcal.row_losses(y, p, loss=jaxcal.calibration_error))
    assert np.isnan(traced(p)).all()


@pytest.mark.parametrize("name", ["log_loss", "brier_score", "calibration_error"])
def test_derivatives_match_finite_differences(name):
    y, z = oracles.multiclass(n=30)
    w, direction = np.arange(30.0) % 3, np.random.default_rng(1).normal(size=z.shape)

    def along(t):
        return getattr(jaxcal, name)(y, logits=z + t * direction, sample_weight=w * (1 + t * y))

    with jax.enable_x64():
        low, middle, high = jax.vmap(along)(jnp.array([-1e-4, 0, 1e-4])).tolist()
        first, second = jax.jit(lambda t: jax.jvp(jax.grad(along), (t,), (1.0,)))(0.0)
        assert first == pytest.approx((high - low) / 2e-4, rel=1e-5)
        assert second == pytest.approx((high - 2 * middle + low) / 1e-8, rel=1e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the limits are those of a CPU")
@pytest.mark.parametrize("name", ["log_loss", "brier_score", "calibration_error", "top_label"])
def test_wide_logits_are_not_copied(name):
    y, z = np.zeros(10_000, np.int32), jax.ShapeDtypeStruct((10_000, 1_000), jnp.float32)
    compiled = jax.jit(getattr(jaxcal, name)).lower(y, logits=z).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.1 * 4 * z.size
