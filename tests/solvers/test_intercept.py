import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from jaxcal import Counts, Status
from jaxcal._src.base.compilation import bounded_jit
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.passes.faults import prepare
from jaxcal._src.solvers.intercept import find_optimum_with_intercept
from jaxcal._src.solvers.shift import shift_matters
from jaxcal._src.solvers.temperature import find_optimum
from tests import oracles

N = 400


def prepared(y, z, w):
    return prepare(read_inputs(y, None, z, None if w is None else Counts(w)))


@bounded_jit
def solve_within(y, z, w, max_iter):
    return find_optimum_with_intercept(prepared(y, z, w), max_iter)


def solve(y, z, w):
    return solve_within(y, z, w, 100)


@jax.jit
def temperature_alone(y, z, w):
    samples = prepared(y, z, w)
    optimum = find_optimum(samples)
    return optimum, shift_matters(samples, optimum)


def arrays(y, z, w=None):
    y = np.asarray(y, np.float32 if np.ndim(y) == 2 else np.int32)
    return y, np.float32(z), np.float32(np.ones(len(y)) if w is None else w)


def fit(y, z, w=None):
    return jax.device_get(solve(*arrays(y, z, w)))


def mean_loss(y, z, w, beta, bias):
    """The mean loss and its derivative in the logits, in float64."""
    z = np.stack([0 * z, z], -1) if z.ndim == 1 else z
    t = y if y.ndim == 2 else np.eye(z.shape[1])[y]
    w = np.ones(len(y)) if w is None else w
    masked = z < -5e8
    z = np.where(masked, 0, np.float64(z))
    log_q = special.log_softmax(np.where(masked, np.float64(-1e300), beta * z + bias), -1)
    residual = (np.exp(log_q) - t) * (w / w.sum())[:, None]
    return -(t * log_q).sum(-1) @ w / w.sum(), (residual * z).sum(), residual.sum(0)


def oracle(y, z, w=None):
    """β, the bias and the refinement loss by BFGS."""
    total = len(y) if w is None else np.float64(w).sum()

    def objective(x):
        loss, slope, gradient = mean_loss(y, z, w, x[0], x[1:])
        return total * loss + 5e-4 * x[1:] @ x[1:], np.r_[
            total * slope, total * gradient + 1e-3 * x[1:]
        ]

    start = np.zeros(1 + (2 if z.ndim == 1 else z.shape[1]))
    x = optimize.minimize(objective, start, jac=True, method="BFGS", options={"gtol": 1e-11}).x
    return x[0], x[1:], mean_loss(y, z, w, x[0], x[1:])[0]


def shifted(k, seed=0, size=2.0):
    rng = np.random.default_rng(seed + 1000)
    if k == 2:
        y, z = oracles.binary(seed, N)
        return y, np.float32(z + size * rng.normal())
    y, z = oracles.multiclass(seed, N, k)
    return y, np.float32(z + size * rng.normal(size=k))


def assert_optimal(y, z, w=None):
    found, (beta, bias, loss) = fit(y, z, w), oracle(y, z, w)
    assert found.status == Status.OK
    assert found.beta == pytest.approx(beta, rel=1e-4)
    np.testing.assert_allclose(found.bias, bias, atol=1e-3)
    assert found.refinement_loss == pytest.approx(loss, abs=2e-6)
    assert found.total_loss == pytest.approx(mean_loss(y, z, w, 1, 0)[0], rel=1e-5)


@pytest.mark.parametrize("k", [2, 5])
def test_agrees_with_bfgs_and_never_loses_to_a_temperature(k):
    for seed in range(20):
        y, z = shifted(k, seed, size=seed / 3)
        w = np.random.default_rng(seed).lognormal(0, seed % 3, N) * (np.arange(N) % 7 > 0)
        assert_optimal(y, z, w)
        assert fit(y, z, w).refinement_loss <= temperature_alone(*arrays(y, z, w))[0][2]


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 5])
def test_soft_labels(k):
    y, z = shifted(k)
    z = np.stack([0 * z, z], -1) if k == 2 else z
    assert_optimal(0.8 * np.eye(k)[y] + 0.2 * np.random.default_rng(0).dirichlet([1] * k, N), z)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, -1e4])
def test_masked_classes_and_classes_that_never_occur(mask):
    y, z = shifted(5)
    y = np.where(y > 2, 0, y)
    z[:, 4] = mask
    z[(y != 1) & (np.arange(N) % 2 == 0), 1] = mask
    assert_optimal(y, z)


def test_masks_that_split_the_classes_into_two_questions():
    y, z = shifted(5)
    z[(y[:, None] < 2) != (np.arange(5) < 2)] = -np.inf
    found, (beta, _, loss) = fit(y, z), oracle(y, z)
    assert found.status == Status.OK
    assert (found.beta, found.refinement_loss) == pytest.approx((beta, loss), rel=1e-4)


@pytest.mark.parametrize("size", [np.inf, 1e9, 1e6])
def test_certain_rows_of_two_classes_cost_nothing(size):
    y, z = shifted(2)
    rest = fit(y, z, np.arange(N) >= 40)
    z[:40] = np.where(y[:40], size, -size)
    found = fit(y, z)
    assert found.status == Status.OK
    assert found.beta == pytest.approx(rest.beta, rel=1e-4)
    assert found.refinement_loss == pytest.approx(0.9 * rest.refinement_loss, rel=1e-5)


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1e20, 3), (1, 100), (1e-3, -1e4)])
def test_scale_and_shift_change_nothing(k, scale, shift):
    y, z = shifted(k)
    moved = np.float32(scale * (z + shift * (1 if k == 2 else np.arange(k) / k)))
    found, (beta, _, loss) = fit(y, moved), oracle(y, z)
    assert found.status == Status.OK
    assert found.beta * scale == pytest.approx(beta, rel=1e-2)
    assert found.refinement_loss == pytest.approx(loss, abs=3e-5)


@pytest.mark.parametrize("k", [2, 5])
def test_no_signal_gives_the_base_rates(k):
    y, z = shifted(k)
    rates = np.bincount(y) / N
    for scores in (-z, 0 * z, 0 * z + z[0]):
        found = fit(y, scores)
        assert found.status == Status.NO_SIGNAL
        assert 0 < found.beta <= 1
        assert found.refinement_loss == pytest.approx(special.entr(rates).sum(), abs=1e-6)
        attained = mean_loss(y, scores, None, found.beta, found.bias)[0]
        assert attained == pytest.approx(found.refinement_loss, abs=1e-5)


@pytest.mark.parametrize("k", [2, 5])
def test_separable(k):
    _, z = shifted(k)
    y = (z > 0).astype(int) if k == 2 else z.argmax(-1)
    found = fit(y, z)
    assert found.status == Status.SEPARABLE
    assert found.refinement_loss == 0
    assert mean_loss(y, z, None, found.beta, found.bias)[0] < 1e-5

    tied = np.where((np.arange(N) < 100).reshape(-1, *[1] * (z.ndim - 1)), 0, z)
    found = fit(y, tied)
    assert found.status == Status.SEPARABLE
    entropy = special.entr(np.bincount(y[:100]) / 100).sum()
    assert found.refinement_loss == pytest.approx(entropy / 4, abs=1e-5)

    apart = z + (2 * y + 4 if k == 2 else np.eye(k)[y] + 3 * np.arange(k))
    found = fit(y, apart)
    assert found.status == Status.SEPARABLE
    assert found.beta == pytest.approx(oracle(y, apart)[0], rel=1e-3)


@pytest.mark.parametrize("k", [2, 5])
def test_one_class_and_too_few_steps(k):
    y, z = shifted(k)
    alone = fit(0 * y, z)
    assert alone.status in (Status.SEPARABLE, Status.NO_SIGNAL)
    assert alone.refinement_loss < 1e-3
    early = solve_within(*arrays(y, z), 2)
    assert early.status == Status.MAX_ITER
    attained = mean_loss(y, z, None, float(early.beta), np.array(early.bias))[0]
    assert early.refinement_loss == pytest.approx(attained, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 5])
def test_derivatives_are_those_of_the_oracle(k):
    y, z, w = arrays(*shifted(k))
    rng = np.random.default_rng(1)
    dz, dw = np.float32(rng.normal(size=z.shape) + z), np.float32(rng.normal(size=N))

    def outputs(step):
        found = solve(y, z + step * dz, w + step * dw)
        return jnp.stack([found.beta, found.bias[0], found.refinement_loss])

    def exact(step):
        beta, bias, loss = oracle(y, z + step * np.float64(dz), w + step * np.float64(dw))
        return np.array([beta, bias[0], loss])

    expected = (exact(1e-3) - exact(-1e-3)) / 2e-3
    with jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        np.testing.assert_allclose(jax.jit(jax.jacrev(outputs))(0.0), expected, rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 5])
def test_forward_and_second_derivatives_in_float64(k):
    y, z = shifted(k)
    dz = np.random.default_rng(1).normal(size=z.shape)
    with jax.enable_x64():

        @jax.jit
        @jax.value_and_grad
        def first(step):
            found = solve(y, z + step * dz, None)
            return found.beta + found.bias[0] + found.refinement_loss

        (value, slope), (forward, second) = jax.jvp(first, (0.0,), (1.0,))
        beta, bias, loss = oracle(y, z)
        assert value == pytest.approx(beta + bias[0] + loss, abs=1e-7)
        assert forward == pytest.approx(float(slope), rel=1e-8)
        assert second == pytest.approx(float(first(1e-4)[1] - first(-1e-4)[1]) / 2e-4, rel=1e-4)


def test_a_gradient_can_be_traced_through_shard_map():
    y, z, w = (x[None] for x in arrays(*shifted(5)))
    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    mapped = jax.shard_map(jax.vmap(solve), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    assert jax.eval_shape(jax.grad(lambda z: mapped(y, z, w).beta[0]), z).shape == z.shape


@pytest.mark.slow
def test_memory_is_linear_in_the_classes():
    y, z = oracles.multiclass(n=32, k=32_000, spread=4.0)
    compiled = jax.jit(solve).lower(*arrays(y, z)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * z.nbytes
    found = compiled(*arrays(y, z))
    assert found.status != Status.MAX_ITER
    bias = np.float64(found.bias)
    _, slope, gradient = mean_loss(y[:, None] == np.arange(32_000), z, None, found.beta, bias)
    assert abs(slope) < 1e-5
    assert np.abs(32 * gradient + 1e-3 * bias).max() < 1e-5


def test_the_score_test_is_quiet_without_a_shift_and_finds_a_large_one():
    def alarms(rows, added, **model):
        w = np.arange(N) < rows
        problems = (oracles.binary(seed, N, **model) for seed in range(200))
        return np.mean([temperature_alone(*arrays(y, z + added, w))[1] for y, z in problems])

    for rows in (4, 12, 50, N):
        assert max(alarms(rows, 0, slope=slope) for slope in (0, 0.5, 5)) == 0
    assert alarms(N, 4) == alarms(N, -100) == alarms(N, 0, slope=0, shift=-2) == 1
