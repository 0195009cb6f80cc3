import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Counts, Status
from jaxcal._src.base.sharding import compiled
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.passes.faults import prepare
from jaxcal._src.solvers.intercept import find_earned_intercept
from jaxcal._src.solvers.temperature import find_optimum
from tests import oracles
from tests.conftest import DATA
from tests.solvers.test_intercept import N, arrays, mean_loss, oracle, shifted


def both(y, z, w):
    samples = prepare(read_inputs(y, None, z, Counts(w)))
    return find_earned_intercept(samples), find_optimum(samples, guarded=True)


def fit(y, z, w=None):
    return jax.device_get(compiled(both, *arrays(y, z, w)))


def calibrated(k, seed, n=N, spread=2.0, prior=0.0):
    """Labels and their true logits. `prior` is added to those of class 1."""
    rng = np.random.default_rng(seed)
    z = spread * rng.normal(size=(n, k)) + prior * np.eye(k)[1]
    y = (z + rng.gumbel(size=z.shape)).argmax(-1)
    return y, z[:, 1] - z[:, 0] if k == 2 else z


def moved(z, size):
    return z + size * (1 if z.ndim == 1 else np.eye(z.shape[1])[1])


@pytest.mark.parametrize("k", [2, 5])
def test_without_a_shift_it_is_nearly_always_the_temperature(k):
    for rows in (20, N):
        fits = [fit(*calibrated(k, seed, prior=-2), np.arange(N) < rows) for seed in range(100)]
        plain = [(found, alone) for found, alone in fits if not found.bias.any()]
        assert len(plain) >= 88
        for found, alone in plain:
            assert (found.beta, found.refinement_loss) == (alone.beta, alone.refinement_loss)
            assert found.degrees_of_freedom == 0


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize(("prior", "size"), [(0, 3), (-3, 3), (2, 30), (0, -300)])
def test_a_shift_is_removed_even_where_a_temperature_absorbs_it(k, prior, size):
    y, z = calibrated(k, 0, prior=prior)
    found, (_, _, least) = fit(y, moved(z, size))[0], oracle(y, z)
    attained = mean_loss(y, moved(z, size), None, float(found.beta), np.float64(found.bias))[0]
    assert found.status == Status.OK
    assert found.refinement_loss == pytest.approx(attained, abs=2e-5)
    assert least - 1e-4 < attained < least + 1e-3
    assert 0.85 * (k - 1) < found.degrees_of_freedom < k - 1
    assert found.bias.sum() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("size", [0, 0.5, 4])
def test_on_new_rows_it_keeps_up_with_the_better_of_two(k, size):
    new_y, new_z = calibrated(k, 1000, 5000)
    losses = []
    for seed in range(20):
        y, z = calibrated(k, seed)
        found, alone = fit(y, moved(z, size), np.arange(N) < 100)
        fits = (found.beta, found.bias), (alone.beta, 0), oracle(y[:100], moved(z, size)[:100])[:2]
        losses.append([mean_loss(new_y, moved(new_z, size), None, *each)[0] for each in fits])
    earned, *others = np.mean(losses, axis=0)
    assert earned < min(others) + 0.005


@pytest.mark.parametrize("k", [2, 5])
def test_rows_that_an_intercept_separates_give_no_certainty(k):
    new_y, new_z = calibrated(k, 1000, 5000, spread=4)
    truth = oracles.log_loss(new_y, new_z)
    for seed in range(5):
        z = calibrated(k, seed, spread=4)[1]
        y = (z > 0).astype(int) if k == 2 else z.argmax(-1)
        found = fit(y, moved(z, 10), np.arange(N) < 30)[0]
        assert found.status == Status.OK
        assert found.bias.any()
        assert mean_loss(new_y, moved(new_z, 10), None, found.beta, found.bias)[0] < truth + 0.4


@pytest.mark.parametrize("k", [2, 5])
def test_counts_are_repeated_rows_in_any_order_and_masked_rows_hold_anything(k):
    y, z = calibrated(k, 0)
    z = moved(z, 3)
    counts = np.where(np.arange(N) < 60, np.arange(N) % 4, 0)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(N), counts))
    repeated = fit(np.resize(y[rows], N), np.resize(z[rows], z.shape), np.arange(N) < len(rows))[0]
    z[counts == 0] = np.nan
    counted = fit(y, z, counts)[0]
    assert counted.bias.any()
    np.testing.assert_allclose(np.hstack(counted), np.hstack(repeated), atol=1e-4)


@pytest.mark.parametrize("k", [2, 5])
def test_flat_logits_and_a_lone_class(k):
    y, z = calibrated(k, 0, prior=3)
    found = fit(y, 0 * z)[0]
    assert found.status == Status.NO_SIGNAL
    np.testing.assert_allclose(special.softmax(found.bias), np.bincount(y) / N, atol=4 / N)
    found = fit(0 * y, z)[0]
    assert found.status in (Status.SEPARABLE, Status.NO_SIGNAL)
    assert 1e-5 < found.refinement_loss < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 5])
def test_vmap_shard_map_and_derivatives(k):
    cases = arrays(*calibrated(k, 0)), arrays(*shifted(k, size=3))
    y, z, w = jax.tree.map(lambda *x: np.stack(x), *cases)
    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))

    def betas(step):
        batch = jax.vmap(lambda *data: both(*data)[0].beta)
        mapped = jax.shard_map(batch, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
        return mapped(y, z * (1 + step), w)

    found, slopes = jax.jit(lambda step: jax.jvp(betas, (step,), (np.float32(1),)))(np.float32(0))
    np.testing.assert_allclose(found, [fit(*case)[0].beta for case in cases], rtol=1e-4)
    np.testing.assert_allclose(slopes, -found, rtol=1e-2)  # β times the scale stays the same.


@pytest.mark.slow
def test_many_rows_are_summed_in_blocks():
    y, z = calibrated(300, 0, 7003)
    z = z + np.random.default_rng(0).normal(size=300)
    found = fit(y, z)[0]
    _, slope, gradient = mean_loss(y, z, None, float(found.beta), np.float64(found.bias))
    penalty = -len(y) * (gradient @ found.bias) / (found.bias @ found.bias)
    assert abs(slope) < 1e-3
    np.testing.assert_allclose(len(y) * gradient, -penalty * found.bias, atol=0.05)
    assert penalty == pytest.approx(found.degrees_of_freedom / (found.bias @ found.bias), rel=0.1)


@pytest.mark.slow
def test_two_rows_a_class_of_a_real_model(mode):
    if not (path := DATA / "cifar100_repvgg_a2.npz").exists():
        pytest.skip("the real predictions are not in JAXCAL_TEST_DATA")
    data = np.load(path)
    order = np.random.default_rng(0).permutation(len(data["labels"]))
    y, z = data["labels"][order].astype(int), data["logits"][order]
    fitted = mode(lambda y, z: jaxcal.fit_temperature(y, logits=z, intercept=True))(
        y[:200], z[:200]
    )
    assert oracles.log_loss(y[200:], fitted.log_probabilities(logits=z[200:])) < 0.93
