import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import jaxcal
from tests.conftest import DATA

KNOTS = np.array([-12, -8, -6, -4, -2, -1, -0.3])
RNG = np.random.default_rng(0)
Z = 4 * RNG.normal(size=(600, 6))
X = log_softmax(Z, axis=1)
Y = (np.maximum(X, -3 + 0.1 * X) + RNG.gumbel(size=Z.shape)).argmax(axis=1)  # A heavy tail.
W = RNG.integers(0, 3, 600)


def log_q(z, temperature, slopes):
    x = log_softmax(z / float(temperature), axis=1)[..., None]
    return log_softmax(np.clip(x, [-np.inf, *KNOTS], [*KNOTS, 0]) @ slopes, axis=1)


def test_it_is_the_penalised_optimum(mode):
    given = np.where(W[:, None] > 0, Z, np.nan)
    fitted = mode(jaxcal.fit_curve_scaling)(Y, logits=given, sample_weight=W)

    def objective(slopes):
        return (
            5 * np.sum(np.diff(slopes) ** 2)
            - W @ log_q(Z, fitted.temperature, slopes)[range(600), Y]
        )

    best = minimize(objective, np.ones(8), method="L-BFGS-B", bounds=[(0.01, None)] * 8, tol=1e-13)
    assert fitted.status == jaxcal.Status.OK
    assert best.fun < objective(np.ones(8)) - 20
    np.testing.assert_allclose(fitted.slopes, best.x, atol=2e-3)
    found = fitted.log_probabilities(logits=Z)
    np.testing.assert_allclose(found, log_q(Z, fitted.temperature, fitted.slopes), atol=1e-5)
    np.testing.assert_array_equal(np.argsort(found), np.argsort(Z))


def test_a_masked_class_is_not_there():
    masked = np.insert(Z[:, :5], 5, -np.inf, axis=1)
    with_mask, without = (jaxcal.fit_curve_scaling(Y % 5, logits=z) for z in (masked, Z[:, :5]))
    np.testing.assert_allclose(with_mask.slopes, without.slopes, atol=1e-3)
    assert not with_mask(logits=masked)[:, 5].any()


def test_few_rows_without_a_mistake_give_no_certainty():
    fitted = jaxcal.fit_curve_scaling(Z.argmax(axis=1), logits=Z, sample_weight=np.arange(600) < 20)
    assert fitted.status == jaxcal.Status.OK
    assert 0.5 < fitted(logits=Z[:20]).max(axis=1).mean() < 0.99


@pytest.mark.slow
def test_the_derivative_is_that_of_the_optimum():
    def loss(scale):
        z = Z * np.float32([1, 1, 1, 0, 0, 0]) * scale + Z
        return jaxcal.log_loss(Y, jaxcal.fit_curve_scaling(Y, logits=z)(softmax(Z / 2, axis=1)))

    both = jax.jit(jax.value_and_grad(loss))
    np.testing.assert_allclose(both(0.5)[1], (both(0.55)[0] - both(0.45)[0]) / 0.1, rtol=0.05)


@pytest.mark.parametrize("change", [{"slopes": [1] * 7}, {"slopes": [0] * 8}, {"knots": [1] * 7}])
def test_a_damaged_entry_is_refused(change):
    entry = jaxcal.CurveScaling(1.0, np.ones(8)).to_entry()
    with pytest.raises(jaxcal.InputError, match="slopes"):
        jaxcal.CurveScaling.from_entry(entry | change)


def test_it_beats_a_temperature_on_a_hundred_real_classes():
    if not (path := DATA / "cifar100_repvgg_a2.npz").exists():
        pytest.skip(f"the real predictions are not in {DATA}")
    with np.load(path) as data:
        y, z = data["labels"], data["logits"]
    found = jaxcal.fit_curve_scaling(y[:2000], logits=z[:2000]).log_probabilities(logits=z[2000:])
    assert -np.mean(np.asarray(found)[range(5000), y[2000:]]) < 0.885
    np.testing.assert_array_equal(np.argmax(found, axis=1), z[2000:].argmax(axis=1))
