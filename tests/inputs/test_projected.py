import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Fault, InputError, Projected
from tests import oracles


def head(n=1_100, d=8, k=40, cap=6.0):
    """Labels, the arrays of `Projected`, and the float64 logits that they stand for."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in ((n, d), (d, k), (k,))]
    z = arrays[0].astype(float) @ arrays[1] + arrays[2]
    z = cap * np.tanh(z / cap)
    return (z / 2 + rng.gumbel(size=z.shape)).argmax(-1), (*map(jnp.asarray, arrays), cap), z


def test_the_decomposition_with_a_mask(strict):
    y, (hidden, *rest), z = head()
    w = np.arange(len(y)) % 5 > 0
    hidden = jnp.where(w[:, None], hidden, jnp.nan).reshape(11, 100, -1)
    labels = np.where(w, y, -100).reshape(11, 100)
    parts = jaxcal.loss_decomposition(
        labels, logits=Projected(hidden, *rest), sample_weight=labels != -100
    )
    found = [parts[key] for key in ("total_loss", "refinement_loss", "optimal_temperature")]
    np.testing.assert_allclose(found, oracles.decomposition(y, z, w), rtol=1e-5)


def test_the_metrics():
    y, arrays, z = head(n=301)
    logits, p = Projected(*arrays), special.softmax(z, -1)
    correct, confidence = jaxcal.top_label(y, logits=logits)
    np.testing.assert_array_equal(correct, z.argmax(-1) == y)
    np.testing.assert_allclose(confidence, p.max(-1), rtol=1e-5)
    for labels, targets in [(y, np.eye(40)[y]), (p[::-1], p[::-1])]:
        expected = ((p - targets) ** 2).sum(-1).mean()
        assert jaxcal.brier_score(labels, logits=logits) == pytest.approx(expected, rel=1e-5)
    expected = oracles.calibration_error(z.argmax(-1) == y, p.max(-1))
    assert jaxcal.calibration_error(y, logits=logits) == pytest.approx(expected, abs=1e-6)


def test_bfloat16_products_accumulate_in_float32():
    y, (hidden, unembedding, *_), _ = head(n=300)
    hidden, unembedding = hidden.astype(jnp.bfloat16), unembedding.astype(jnp.bfloat16)
    expected = oracles.log_loss(y, np.asarray(hidden, float) @ np.asarray(unembedding, float))
    found = jaxcal.log_loss(y, logits=Projected(hidden, unembedding))
    assert found == pytest.approx(expected, rel=1e-6)


def test_a_bias_can_mask_a_class():
    y, (hidden, unembedding, bias, _), _ = head(n=300)
    y, bias = np.maximum(y, 1), bias.at[0].set(-jnp.inf)
    z = np.asarray(hidden, float) @ np.asarray(unembedding, float) + np.asarray(bias)
    found = jaxcal.log_loss(y, logits=Projected(hidden, unembedding, bias))
    assert found == pytest.approx(oracles.log_loss(y - 1, z[:, 1:]), rel=1e-6)


@pytest.mark.parametrize("metric", [jaxcal.log_loss, jaxcal.ts_refinement_loss])
def test_gradients_reach_every_array(metric):
    y, arrays, z = head(n=300)
    w = np.arange(300) % 5 > 0
    beta = 1 if metric is jaxcal.log_loss else 1 / oracles.temperature(y, z, w)
    hidden, unembedding, cap = np.asarray(arrays[0], float), np.asarray(arrays[1], float), arrays[3]
    by_z = beta * (special.softmax(beta * z, -1) - np.eye(40)[y]) * w[:, None] / w.sum()
    inner = by_z * (1 - (z / cap) ** 2)
    by_cap = (by_z * z / cap).sum() - (inner * np.arctanh(z / cap)).sum()
    expected = inner @ unembedding.T, hidden.T @ inner, inner.sum(0), by_cap

    logits = Projected(jnp.where(w[:, None], arrays[0], jnp.nan), *arrays[1:])
    found = jax.jit(jax.grad(lambda z: metric(y, logits=z, sample_weight=w)))(logits)
    for gradient, truth in zip(jax.tree.leaves(found), expected, strict=True):
        np.testing.assert_allclose(gradient, truth, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("differentiate", [False, True])
def test_the_logits_are_never_held_whole(differentiate):
    n, d, k = 32_768, 256, 32_000
    shapes = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((n, d), (d, k))]

    def loss(logits, y):
        return jaxcal.ts_refinement_loss(y, logits=logits)

    program = jax.jit(jax.grad(loss) if differentiate else loss)
    compiled = program.lower(Projected(*shapes), np.zeros(n, np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 0.1 * 4 * n * k


def test_what_is_refused():
    y, arrays, _ = head(n=300)
    with pytest.raises(InputError, match="logits whole") as caught:
        jaxcal.fit_vector_scaling(y, logits=Projected(*arrays))
    assert caught.value.fault is Fault.UNSUPPORTED
    with pytest.raises(InputError, match="as logits="):
        jaxcal.log_loss(y, Projected(*arrays))
    with pytest.raises(InputError, match=r"unembedding \(d, k\)"):
        jaxcal.log_loss(y, logits=Projected(arrays[0], arrays[1].T))
    with pytest.raises(InputError, match="row 7"):
        jaxcal.log_loss(y, logits=Projected(arrays[0].at[7, 0].set(jnp.inf), *arrays[1:]))
