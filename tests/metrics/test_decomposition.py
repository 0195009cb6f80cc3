import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import jaxcal
from jaxcal import Status
from tests import oracles

N, K = 400, 5
decompose = jax.jit(jaxcal.loss_decomposition)


def check(parts, y, z, w=None, tolerance=1e-4):
    total, refinement, temperature = oracles.decomposition(y, z, w)
    assert parts["status"] == Status.OK
    assert parts["total_loss"] == pytest.approx(total, rel=tolerance / 10, abs=tolerance / 10)
    assert parts["refinement_loss"] == pytest.approx(refinement, abs=tolerance)
    assert parts["optimal_temperature"] == pytest.approx(temperature, rel=tolerance)
    assert parts["calibration_loss"] >= 0
    assert parts["calibration_fraction"] == pytest.approx(1 - refinement / total, abs=tolerance)


def test_real_predictions(real, mode):
    parts = mode(jaxcal.loss_decomposition)(real.y, real.p)
    found = [parts[key] for key in ("total_loss", "refinement_loss", "optimal_temperature")]
    np.testing.assert_allclose(found, [real.total, real.refinement, real.temperature], atol=1e-4)


def test_imperfect_model():
    y, p = [0, 1, 0, 1], [0.1, 0.4, 0.6, 0.9]
    assert jaxcal.log_loss(y, p) == pytest.approx(0.510826, abs=1e-6)
    assert jaxcal.ts_refinement_loss(y, p) == pytest.approx(0.510540, abs=1e-6)
    assert jaxcal.calibration_loss(y, p) == pytest.approx(0.000286, abs=2e-6)
    assert jaxcal.find_optimal_temperature(y, p) == pytest.approx(1.050216, abs=1e-5)


def masked(value, dtype=np.float32):
    y, z = oracles.multiclass()
    hide = np.random.default_rng(1).random(z.shape) < 0.3
    hide[np.arange(N), y] = False
    return y, np.where(hide, value, z).astype(dtype)


def outlier(label):
    y, s = oracles.binary()
    y[0], s[0] = label, 1e8
    return y, s


def near_tie():
    y, s = oracles.binary(slope=1e9)
    y[0], s[0] = 0, 1e-6
    return y, s


def crowded():
    rng = np.random.default_rng(0)
    return rng.random(N) < 0.96, special.logit(rng.uniform(0.6, 0.7, N)).astype(np.float32)


def rare():
    y = np.arange(5000) < 5
    return y, (np.random.default_rng(0).normal(size=5000) - 4 + 2 * y).astype(np.float32)


def sorted_by_class():
    y, z = oracles.multiclass(n=5000)
    return y[np.argsort(y)], z[np.argsort(y)]


def cast(data, labels=int, logits=np.float32, offset=0):
    return data[0].astype(labels), (data[1] + offset).astype(logits)


HARD = {
    **{f"scale {c:g}": oracles.multiclass(overconfidence=c) for c in (1e-8, 1e-3, 1, 1e5, 1e12)},
    **{f"slope {a}": oracles.binary(slope=a) for a in (0.1, 0.3, 3.0)},
    **{f"mask {v:g}": masked(v) for v in (-np.inf, -1e9, np.finfo(np.float32).min)},
    "offset": cast(oracles.multiclass(), offset=1e4),
    "float16": cast(oracles.multiclass(), logits=np.float16),
    "float16 mask": masked(np.finfo(np.float16).min, np.float16),
    "bfloat16": cast(oracles.multiclass(), np.float32, jnp.bfloat16),
    "integer logits": cast(oracles.multiclass(), logits=np.int8),
    "uint8 labels of 200 classes": cast(oracles.multiclass(k=200), np.uint8),
    "absent class": (oracles.multiclass()[0] % 4, oracles.multiclass()[1]),
    "one class": (np.ones(N, bool), oracles.binary()[1] + 2),
    "right outlier": outlier(1),
    "one near tie": near_tie(),
    "crowded": crowded(),
    "five in 5000": rare(),
    "sorted by class": sorted_by_class(),
    "ulps apart": (oracles.binary(shift=2)[0], 1 + np.arange(N, dtype=np.float32) % 4 * 2**-23),
    "several blocks and a tail": oracles.multiclass(n=1031, k=1021),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize(
    "mode", ["plain", pytest.param("jit", marks=pytest.mark.slow)], indirect=True
)
def test_hard_cases(name, mode):
    y, z = HARD[name]
    check(mode(jaxcal.loss_decomposition)(y, logits=z), y, z)


def test_one_full_pass_is_enough_under_a_periodic_mask():
    y, z = oracles.multiclass(n=20_000)
    w = np.arange(len(y)) % 16 > 0
    found = jaxcal.find_optimal_temperature(y, max_iter=1, logits=z, sample_weight=w)
    assert found == pytest.approx(oracles.decomposition(y, z, w)[2], rel=1e-5)


def test_random_problems(strict):
    rng = np.random.default_rng(0)
    for seed in range(60):
        spread, scale = np.exp(rng.uniform(-1, 2.5)), np.exp(rng.uniform(-8, 8))
        y, z = oracles.multiclass(seed, 700, 30, spread, scale)
        z = z * np.exp(rng.normal(size=(700, 1)) * (seed % 3)).astype(np.float32)
        w = rng.exponential(size=700).astype(np.float32) ** (seed % 4)
        check(decompose(y, logits=z, sample_weight=w), y, z, w)


@pytest.mark.slow
def test_ten_million_rows():
    y, s = oracles.binary(n=1000)
    check(jaxcal.loss_decomposition(np.tile(y, 10_000), logits=np.tile(s, 10_000)), y, s)


def test_soft_labels(strict):
    y, z = masked(-np.inf)
    soft = special.softmax(z / 3 + np.eye(K)[y], axis=-1)
    check(jaxcal.loss_decomposition(soft, logits=z), soft, z)
    check(jaxcal.loss_decomposition(np.eye(K)[y], logits=z), y, z)


def test_float64():
    y, z = oracles.multiclass()
    with jax.enable_x64(True):
        parts = jaxcal.loss_decomposition(y, logits=z.astype(np.float64))
        assert parts["refinement_loss"].dtype == jnp.float64
        check(parts, y, z, tolerance=1e-10)
        assert jaxcal.ts_refinement_loss(y, logits=z).dtype == jnp.float32


anti_y, anti_s = oracles.binary(slope=-1)
DEGENERATE = {
    "negative temperature": ([1, 1, 1, 0], [[2.0, 0]] * 4, Status.NO_SIGNAL, np.log(2)),
    "masked, no signal": ([1, 1, 1, 0], [[2.0, 0, -1e9]] * 4, Status.NO_SIGNAL, np.log(2)),
    "masked and flat": ([1, 1, 1, 0], [[0.0, 0, -1e9]] * 4, Status.NO_SIGNAL, np.log(2)),
    "-inf, no signal": ([1, 1, 1, 0], [[2.0, 0, -np.inf]] * 4, Status.NO_SIGNAL, np.log(2)),
    "separable": ([0, 0, 1, 1], [-2.0, -1, 1, 2], Status.SEPARABLE, 0),
    "separable, tiny": ([0, 0, 1, 1], [-2.0, -1e-9, 1e-3, 2], Status.SEPARABLE, 0),
    "separable, infinite": ([0, 0, 1, 1], [-np.inf, -1, 1, 2], Status.SEPARABLE, 0),
    "separable but a tie": ([0, 0, 1, 1], [-2.0, 0, 1, 2], Status.SEPARABLE, np.log(2) / 4),
    "constant": ([0, 0, 1, 1], [0.0] * 4, Status.NO_SIGNAL, np.log(2)),
    "exactly chance": ([0, 0, 1, 1], [20.0] * 4, Status.NO_SIGNAL, np.log(2)),
    "anti-correlated": (anti_y, anti_s, Status.NO_SIGNAL, np.log(2)),
    "wrong outlier": (*outlier(0), Status.NO_SIGNAL, np.log(2)),
    "one right row": ([1], [0.3], Status.SEPARABLE, 0),
    "one wrong row": ([0], [0.3], Status.NO_SIGNAL, np.log(2)),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_no_finite_optimum(name):
    y, z, status, infimum = DEGENERATE[name]
    y, z = np.asarray(y), np.asarray(z, np.float32)
    with pytest.warns(jaxcal.CalibrationWarning, match=status.name) as caught:
        plain = jaxcal.loss_decomposition(y, logits=z)
    assert caught[0].filename == __file__
    for parts in (plain, decompose(y, logits=z)):
        assert parts["status"] == status
        assert 0 < parts["optimal_temperature"] < np.inf
        assert parts["refinement_loss"] == pytest.approx(infimum, abs=1e-5)
        assert parts["calibration_loss"] >= 0
    reached = oracles.log_loss(y, z, plain["optimal_temperature"])
    assert reached == pytest.approx(infimum, abs=1e-5)


def test_saturated_logits_keep_their_loss():
    assert jaxcal.log_loss([1, 0], logits=[20.0, 20.0]) == pytest.approx(10.0)
    assert jaxcal.log_loss([1, 1], logits=[20.0, 20.0]) == pytest.approx(np.exp(-20), rel=1e-5)


@pytest.mark.parametrize("columns", [1, 2])
def test_probabilities_of_zero_and_one(columns):
    y, s = oracles.binary()
    p = special.expit(s.astype(np.float64))
    y[:4], p[:4] = [0, 1, 0, 1], [0, 1, 1 - 1e-12, 1e-12]

    def shaped(p):
        return p if columns == 1 else np.stack([1 - p, p], -1)

    assert jaxcal.log_loss(y, shaped(p)) == pytest.approx(metrics.log_loss(y, p), abs=1e-6)
    check(jaxcal.loss_decomposition(y, shaped(p)), y, oracles.to_logits(p))
    y[:2] = [1, 0]
    with pytest.warns(jaxcal.CalibrationWarning, match="INFINITE_LOSS"):
        parts = jaxcal.loss_decomposition(y, shaped(p))
    check(parts, y, oracles.to_logits(p))
    with warnings.catch_warnings(action="ignore"):
        assert jaxcal.log_loss([1], [0.0], eps=1e-3) == pytest.approx(np.log(1001))


def test_scan_and_vmap_keep_members_apart():
    y, z = oracles.multiclass()
    stack = np.stack([z, z * np.nan, -z, 3 * z])

    def one(z):
        return jaxcal.loss_decomposition(y, logits=z)

    for parts in (jax.vmap(one)(stack), jax.lax.map(one, stack)):
        assert parts["status"].tolist() == [0, Status.INVALID_INPUT, Status.NO_SIGNAL, 0]
        assert np.isnan(parts["refinement_loss"][1])
        for i in (0, 3):
            check(jax.tree.map(lambda x, i=i: x[i], parts), y, stack[i])


@pytest.mark.parametrize("soft", [False, True])
def test_gradients_match_finite_differences(soft):
    y, z = masked(-np.inf)
    y = special.softmax(z / 3 + np.eye(K)[y], axis=-1) if soft else y
    rng = np.random.default_rng(0)
    w, dz, dw = rng.uniform(1, 2, N), rng.normal(size=z.shape), rng.normal(size=N)

    def outputs(z, w):
        parts = jaxcal.loss_decomposition(y, logits=z, sample_weight=w)
        keys = ("total_loss", "refinement_loss", "optimal_temperature")
        return jnp.stack([parts[key] for key in keys])

    by_z, by_w = jax.jit(jax.jacrev(outputs, (0, 1)))(z, w)
    ends = [oracles.decomposition(y, z + h * dz, w + h * dw) for h in (1e-5, -1e-5)]
    found = (np.asarray(by_z) * dz).sum((1, 2)) + np.asarray(by_w) @ dw
    np.testing.assert_allclose(found, np.subtract(*ends) / 2e-5, rtol=1e-3, atol=1e-6)


def test_second_derivative_of_refinement():
    y, s = oracles.binary()
    s64 = s.astype(np.float64)
    found = jax.jit(jax.hessian(lambda b: jaxcal.ts_refinement_loss(y, logits=s + b)))(0.5)
    low, mid, high = (oracles.decomposition(y, s64 + 0.5 + h)[1] for h in (-1e-3, 0, 1e-3))
    assert found == pytest.approx((low - 2 * mid + high) / 1e-6, rel=1e-3)


def test_gradients_are_finite_without_an_optimum_and_in_padding():
    y, mask = np.array([0, 0, 1, -100]), np.array([True, True, True, False])
    p = np.array([[0.0, 0.2, 1.0, np.nan], [0.9, 0.8, 0.1, np.inf], [0.5, 0.5, 0.5, -3]])

    def loss(p):
        parts = jaxcal.loss_decomposition(y, p, sample_weight=mask)
        return parts["refinement_loss"] + parts["calibration_fraction"]

    gradient = jax.jit(jax.vmap(jax.grad(loss)))(p)
    assert np.isfinite(gradient).all()
    assert (gradient[:, -1] == 0).all()
