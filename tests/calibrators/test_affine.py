import warnings

import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxcal
from tests import oracles

Y, Z = oracles.multiclass()
Z = Z * np.linspace(0.6, 1.5, 5, dtype=np.float32) + np.arange(5, dtype=np.float32)


def oracle(y, z, full):
    n, k = z.shape
    q = special.softmax(z.astype(np.float64) / oracles.temperature(y, z), axis=-1)
    x, eye = np.log((n * q + 1 / k) / (n + 1)), np.eye(k)

    def logits(v):
        return x @ (eye + v[k:].reshape(k, k) * (1 if full else eye)).T + v[:k]

    def objective(v):
        ridge = k * v[:k] @ v[:k] + np.where(eye, k, k * (k - 1)).ravel() @ v[k:] ** 2
        return oracles.log_loss(y, logits(v)) + ridge / n

    best = optimize.minimize(objective, np.zeros(k + k * k), method="BFGS", tol=1e-8).x
    return special.softmax(logits(best), axis=-1)


@pytest.mark.parametrize(
    "fit",
    [jaxcal.fit_vector_scaling, pytest.param(jaxcal.fit_matrix_scaling, marks=pytest.mark.slow)],
)
def test_agrees_with_the_oracle_under_vmap(fit, strict):
    weights = np.stack([np.ones(400), np.arange(400) % 3, np.full(400, -1)])
    fits = jax.jit(jax.vmap(lambda w: fit(Y, logits=Z, sample_weight=w)))(weights)
    assert fits.status.tolist() == [0, 0, jaxcal.Status.INVALID_INPUT]
    found = jax.vmap(lambda calibrator: calibrator(logits=Z))(fits)
    for member in (0, 1):
        rows = np.repeat(np.arange(400), weights[member].astype(int))
        expected = oracle(Y[rows], Z[rows], fit is jaxcal.fit_matrix_scaling)
        np.testing.assert_allclose(found[member][rows], expected, atol=1e-4)


def test_binary_input_and_limits():
    y, s = oracles.binary(shift=1)
    calibrator = jaxcal.fit_vector_scaling(y, logits=s)
    expected = oracle(y, np.stack([0 * s, s], -1), False)[:, 1]
    np.testing.assert_allclose(calibrator(logits=s), expected, atol=1e-4)
    with pytest.raises(ValueError, match="fitted on 2 classes"):
        calibrator(logits=Z)
    with pytest.warns(jaxcal.CalibrationWarning, match="MAX_ITER"):
        jaxcal.fit_vector_scaling(y, logits=s, max_iter=1)
    with pytest.raises(ValueError, match="at most 2048"):
        jaxcal.fit_matrix_scaling([0], logits=np.zeros((1, 3000)))


def test_a_falling_binary_map_is_reported():
    y, s = oracles.binary(slope=-1, shift=3)
    with pytest.warns(jaxcal.CalibrationWarning, match="NOT_RISING"):
        calibrator = jaxcal.fit_vector_scaling(y, logits=s + 6)
    assert np.diff(calibrator(logits=np.sort(s) + 6)).min() < 0


@pytest.mark.parametrize("seed", range(8))
def test_very_uneven_weights_give_the_optimum_or_say_so(seed):
    rng = np.random.default_rng(seed)
    w = np.ones(400)
    w[rng.choice(400, 1 + seed % 3)] = 10.0 ** (2 + seed)
    w = np.round(np.exp(3 * rng.normal(size=400))) if seed == 7 else w
    with warnings.catch_warnings(action="ignore", category=jaxcal.CalibrationWarning):
        fitted = jaxcal.fit_vector_scaling(Y, logits=Z, sample_weight=w)
    assert fitted.status == jaxcal.Status.OK or (
        fitted.status == jaxcal.Status.MAX_ITER and 2 < seed < 7
    )
    if fitted.status == jaxcal.Status.OK:
        np.testing.assert_allclose(fitted(logits=Z), by_newton(w, fitted.temperature), atol=5e-3)


def by_newton(w, temperature):
    """Vector scaling's probabilities on Y and Z, by Newton's method with the exact Hessian."""
    q = special.softmax(Z.astype(np.float64) / float(temperature), axis=-1)
    x, eye, v = np.log((w.sum() * q + 1 / 5) / (w.sum() + 1)), np.eye(5), np.zeros(10)
    features = np.concatenate([x[:, None] * eye, np.ones((400, 1, 1)) * eye], axis=-1)
    for _ in range(300):
        q = special.softmax(x + features @ v, axis=-1)
        centred = features - np.einsum("nk,nkf->nf", q, features)[:, None]
        hessian = np.einsum("nk,nkf,nkg->fg", w[:, None] * q, centred, centred) + 10 * np.eye(10)
        step = np.linalg.solve(hessian, 10 * v - w @ centred[np.arange(400), Y])
        v -= step / max(1, np.abs(centred @ step).max())
    assert np.abs(step).max() < 1e-6
    return q


@pytest.mark.slow
def test_a_large_shift_points_to_an_intercept():
    y, z = oracles.rare_events()
    assert jaxcal.fit_vector_scaling(y, logits=z).status == jaxcal.Status.OK
    with pytest.warns(jaxcal.CalibrationWarning, match="intercept=True"):
        jaxcal.fit_vector_scaling(y, logits=z + 6)


def test_cautions_on_many_classes():
    def causes(*args, **kwargs):
        with pytest.warns(jaxcal.CalibrationWarning) as caught:
            jaxcal.fit_vector_scaling(Y, *args, **kwargs)
        return {each.message.cause for each in caught}

    w = np.full(400, 1 / 400)
    assert causes(logits=Z, sample_weight=w) == {jaxcal.Caution.WEIGHTS_AS_COUNTS}
    assert jaxcal.Caution.SHIFT in causes(logits=Z + np.float32([0, 0, 0, 0, 300]))
    mild = jaxcal.fit_vector_scaling(Y, logits=Z, sample_weight=np.linspace(0.9, 1.1, 400))
    assert mild.status == jaxcal.Status.OK


def test_a_search_that_rounding_stalls_still_reaches_the_optimum():
    for seed in range(40):
        y, z = oracles.multiclass(seed, n=100, k=2, spread=20.0, overconfidence=1.0)
        with warnings.catch_warnings(action="ignore"):  # Some samples are separable.
            assert jaxcal.fit_vector_scaling(y, logits=z).status != jaxcal.Status.MAX_ITER
