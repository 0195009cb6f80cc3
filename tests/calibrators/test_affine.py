import warnings

import jax
import numpy as np
import pytest
from scipy import special

import jaxcal
from tests import oracles
from tests.conftest import DATA

Y, Z = oracles.multiclass()
Z = Z * np.linspace(0.6, 1.5, 5, dtype=np.float32) + np.arange(5, dtype=np.float32)


FIRST_STAGE = jax.jit(
    lambda y, z, w: jaxcal.fit_temperature(y, logits=z, sample_weight=w, intercept=True)
)


def oracle(y, z, w, full=False):
    """The probabilities of the second stage, by Newton's method with the exact Hessian."""
    first, k, n = FIRST_STAGE(y, z, np.float32(w)), z.shape[1], w.sum()
    shift, eye = np.float64(first.bias), np.eye(k)
    smoothing = np.exp(-np.ptp(shift)) / (n + 1)
    q = special.softmax(z.astype(np.float64) / float(first.temperature), axis=-1)
    x = np.log((1 - smoothing) * q + smoothing / k) + shift
    x -= w @ special.logsumexp(x, axis=1) / n
    used = np.append(np.ones(k * k) if full else eye, np.ones(k)) > 0
    by_weight = np.einsum("ij,nl->nijl", eye, x).reshape(-1, k, k * k)
    features = np.concatenate([by_weight, np.ones((len(y), 1, 1)) * eye], axis=-1)[..., used]
    ridge = 2 * k * np.append(np.where(eye, 1, k - 1), np.ones(k))[used]
    v = np.zeros(len(ridge))
    for _ in range(300):
        q = special.softmax(x + features @ v, axis=-1)
        centred = features - np.einsum("nk,nkf->nf", q, features)[:, None]
        hessian = np.einsum("nkf,nkg->fg", (w[:, None] * q)[..., None] * centred, centred)
        step = np.linalg.solve(hessian + np.diag(ridge), ridge * v - w @ centred[np.arange(400), y])
        v -= step / max(1, np.abs(centred @ step).max())
        if np.abs(step).max() < 1e-7:
            return q
    raise AssertionError("the oracle did not converge")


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
        expected = oracle(Y, Z, weights[member], fit is jaxcal.fit_matrix_scaling)
        np.testing.assert_allclose(found[member], expected, atol=1e-4)


def test_binary_input_and_limits():
    y, s = oracles.binary(shift=1)
    calibrator = jaxcal.fit_vector_scaling(y, logits=s)
    expected = oracle(y, np.stack([0 * s, s], -1), np.ones(400))[:, 1]
    np.testing.assert_allclose(calibrator(logits=s), expected, atol=1e-4)
    with pytest.raises(ValueError, match="fitted on 2 classes"):
        calibrator(logits=Z)
    with pytest.warns(jaxcal.CalibrationWarning, match="MAX_ITER"):
        jaxcal.fit_vector_scaling(y, logits=s, max_iter=1)
    with pytest.raises(ValueError, match="at most 2048"):
        jaxcal.fit_matrix_scaling([0], logits=np.zeros((1, 3000)))


def test_falling_scores_get_the_base_rate_and_a_warning():
    y, s = oracles.binary(slope=-1, shift=3)
    with pytest.warns(jaxcal.CalibrationWarning, match="NO_SIGNAL"):
        calibrator = jaxcal.fit_vector_scaling(y, logits=s + 6)
    np.testing.assert_allclose(calibrator(logits=s + 6), y.mean(), atol=1e-3)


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
        np.testing.assert_allclose(fitted(logits=Z), oracle(Y, Z, w), atol=5e-3)


@pytest.mark.parametrize("size", [6, 300])
def test_a_shift_is_removed(size):
    shifted = Z + np.float32([0, 0, 0, 0, size])
    shifted[::3, 0] = np.where(Y[::3] == 0, shifted[::3, 0], -np.inf)
    found = jaxcal.fit_vector_scaling(Y, logits=shifted).log_probabilities(logits=shifted)
    first = FIRST_STAGE(Y, shifted, np.ones(400, np.float32)).log_probabilities(logits=shifted)
    assert -found[np.arange(400), Y].mean() < -first[np.arange(400), Y].mean() < 0.9


@pytest.mark.slow
def test_a_matrix_keeps_masks_from_other_classes_after_a_huge_shift():
    shifted = Z + np.float32([0, 0, 0, 0, 300])
    fitted = jaxcal.fit_matrix_scaling(Y, logits=shifted)
    q = np.array(fitted(logits=shifted))
    shifted[:, 0], q[:, 0] = -np.inf, 0
    assert np.abs(fitted(logits=shifted) - q / q.sum(1, keepdims=True)).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("fit", [jaxcal.fit_vector_scaling, jaxcal.fit_matrix_scaling])
def test_few_rows_of_a_shifted_language_model(fit, mode):
    if not (path := DATA / "agnews_gpt2.npz").exists():
        pytest.skip("the real predictions are not in JAXCAL_TEST_DATA")
    data = np.load(path)
    order = np.random.default_rng(0).permutation(len(data["labels"]))
    y, z = data["labels"][order].astype(int), data["logits"][order]
    log_q = mode(fit)(y[:200], logits=z[:200]).log_probabilities(logits=z[200:])
    assert oracles.log_loss(y[200:], log_q) < 0.758  # That of a temperature with an intercept.


@pytest.mark.slow
def test_the_gradient_matches_finite_differences():
    y, z = oracles.multiclass()
    direction = np.random.default_rng(0).normal(size=z.shape)
    with jax.enable_x64():

        @jax.jit
        @jax.value_and_grad
        def probe(step):
            moved = z + step * direction
            return jaxcal.fit_vector_scaling(y, logits=moved)(logits=z[:1])[0, 0]

        expected = (probe(1e-4)[0] - probe(-1e-4)[0]) / 2e-4
        assert probe(0.0)[1] == pytest.approx(float(expected), rel=1e-2)


def test_a_neutral_map_of_unknown_layout_is_a_temperature_on_any_classes():
    neutral = jaxcal.Affine(2.0, 0.0, np.ones(2), np.zeros(2))
    serve = jax.jit(lambda calibrator: calibrator(logits=Z))
    for found in (neutral(logits=Z), serve(neutral)):
        np.testing.assert_allclose(found, special.softmax(Z / 2, axis=-1), atol=1e-6)
    assert neutral.to_entry() == jaxcal.Temperature(2.0).to_entry()
    shifted = jaxcal.Affine(2.0, 0.0, np.ones(2), np.arange(2.0))
    assert np.isnan(serve(shifted)).all()
    with pytest.raises(ValueError, match="2 classes"):
        shifted(logits=Z)


def test_a_search_that_rounding_stalls_still_reaches_the_optimum():
    for seed in range(40):
        y, z = oracles.multiclass(seed, n=100, k=2, spread=20.0, overconfidence=1.0)
        with warnings.catch_warnings(action="ignore"):  # Some samples are separable.
            assert jaxcal.fit_vector_scaling(y, logits=z).status != jaxcal.Status.MAX_ITER


@pytest.mark.slow
def test_blocks_of_rows_give_the_fit_of_the_whole(monkeypatch, no_programs):
    y, z = oracles.multiclass(n=203, k=3)
    z[:, 0] *= 2
    whole = jaxcal.fit_matrix_scaling(y, logits=z)
    monkeypatch.setattr("jaxcal._src.solvers.affine._MOST_WHOLE", 0)
    monkeypatch.setattr("jaxcal._src.solvers.affine._BLOCK", 150)
    blocked = jaxcal.fit_matrix_scaling(y, logits=jax.device_put(z))  # A shape of its own.
    np.testing.assert_allclose(blocked.weights, whole.weights, atol=1e-3)
    np.testing.assert_allclose(blocked.bias, whole.bias, atol=1e-3)
