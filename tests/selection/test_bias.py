import jax
import numpy as np
import pytest

import jaxcal

KEY = jax.random.key(0)


def test_tibshirani_follows_its_formula(mode, strict):
    for seed in range(20):
        e = np.random.default_rng(seed).random((7, 9))
        best = e.mean(0).argmin()
        gaps = e[:, best] - e.min(1)
        cv, bias = e[:, best].mean(), gaps.mean()
        expected = [best, cv, bias, cv + bias, gaps.std(ddof=1) / 7**0.5, 0]
        np.testing.assert_allclose(mode(jaxcal.tibshirani_bias)(e), expected, atol=1e-6)
        flipped = mode(jaxcal.tibshirani_bias)(-e, higher_is_better=True)
        np.testing.assert_allclose(flipped[:4], [best, -cv, bias, -cv - bias], atol=1e-6)


def test_nan_never_wins_and_the_first_wins_a_tie():
    e = np.array([[np.nan, 1, 1], [-9, 2, 2], [-9, 3, 3]])
    assert jaxcal.tibshirani_bias(e)[:3] == (1, 2, 0)
    estimate = jaxcal.bootstrap_bias(KEY, e)
    assert estimate.best == 1
    assert estimate.corrected_loss == pytest.approx(2, abs=0.1)
    for correct in (jaxcal.tibshirani_bias, lambda e: jaxcal.bootstrap_bias(KEY, e)):
        with pytest.raises(ValueError, match="Every configuration"):
            correct(e * np.nan)
        with pytest.raises(ValueError, match="at least two"):
            correct(e[:1])
    assert np.isnan(jax.jit(jaxcal.tibshirani_bias)(e * np.nan).corrected_loss)


def test_the_bootstrap_sees_through_pure_noise(strict):
    losses = np.random.default_rng(0).random((200, 100, 50)) < 0.5
    found = jax.vmap(lambda key, e: jaxcal.bootstrap_bias(key, e, draws=200))(
        jax.random.split(KEY, 200), losses
    )
    assert found.cv_loss.mean() < 0.4
    assert found.corrected_loss.mean() == pytest.approx(0.5, abs=0.01)
    assert np.mean((found.interval[:, 0] < 0.5) & (found.interval[:, 1] > 0.5)) >= 0.95


def test_the_bootstrap_agrees_with_a_plain_one_and_ignores_padding():
    rng = np.random.default_rng(0)
    losses, scores = rng.exponential(size=(40, 8)), []
    for drawn in rng.integers(0, 40, (4000, 40)):
        scores.append(np.delete(losses, drawn, 0)[:, losses[drawn].mean(0).argmin()].mean())
    found = jaxcal.bootstrap_bias(KEY, losses, draws=4000)
    assert found.corrected_loss == pytest.approx(np.mean(scores), abs=0.02)
    np.testing.assert_allclose(found.interval, np.quantile(scores, [0.025, 0.975]), atol=0.06)
    padded = np.insert(-losses, [3, 40], np.nan, axis=0)
    options = {"draws": 4000, "higher_is_better": True}
    again = jaxcal.bootstrap_bias(KEY, padded, sample_weight=padded[:, 0] < 0, **options)
    assert (again.corrected_loss, again.bias) == pytest.approx(
        (-float(found.corrected_loss), float(found.bias)), abs=1e-5
    )
    with pytest.raises(ValueError, match="negative"):
        jaxcal.bootstrap_bias(KEY, padded, sample_weight=padded[:, 0], **options)
