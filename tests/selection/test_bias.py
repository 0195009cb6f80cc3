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
    e = np.array([[np.nan, 1, 1], [-9, 2, 2], [-9, 3, 3]] * 2)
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


def test_no_errors_do_not_give_certainty(mode):
    interval = mode(jaxcal.bootstrap_bias)(KEY, np.zeros((100, 1))).interval
    np.testing.assert_allclose(interval, [0, 0.03], atol=1e-6)
    perfect = mode(jaxcal.bootstrap_bias)(KEY, np.ones((100, 1)), higher_is_better=True)
    np.testing.assert_allclose(perfect.interval, [0.97, 1], atol=1e-6)
    grouped = mode(jaxcal.bootstrap_bias)(KEY, np.zeros((100, 1)), groups=np.arange(100) // 4)
    np.testing.assert_allclose(grouped.interval, [0, 3 / 25], atol=1e-6)


def covered(losses, truth, groups=None):
    def interval(key, one):
        return jaxcal.bootstrap_bias(key, one, groups=groups, draws=200).interval

    low, high = jax.vmap(interval)(jax.random.split(KEY, len(losses)), losses).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("rate", [0.003, 0.01, 0.03])
def test_rare_errors_are_covered(rate):
    assert covered(np.random.default_rng(0).random((300, 100, 1)) < rate, rate) >= 0.93


def test_clustered_rows_are_covered_only_with_groups():
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    losses = rng.normal(size=(300, 20, 3))[:, groups] + 0.3 * rng.normal(size=(300, 200, 3))
    assert covered(losses, 0) < 0.7
    assert covered(losses, 0, groups) >= 0.93


def test_few_groups_or_rows_are_warned_of_and_one_group_is_refused():
    losses = np.random.default_rng(0).random((40, 2))
    for rows, groups in [(40, list("abcde") * 8), (3, None)]:
        with pytest.warns(jaxcal.CalibrationWarning) as caught:
            jaxcal.bootstrap_bias(KEY, losses[:rows], groups=groups)
        assert caught[0].message.cause == jaxcal.Caution.FEW_GROUPS
    with pytest.raises(jaxcal.InputError, match="two groups"):
        jaxcal.bootstrap_bias(KEY, losses, groups=["a"] * 40)


def test_the_least_of_close_float64_losses_wins():
    losses = 1 + 1e-10 * np.array([[3, 1], [3, 2], [1, 2], [3, 1], [4, 1]])
    estimate = jaxcal.tibshirani_bias(losses)
    assert (estimate.best, estimate.bias) == (1, pytest.approx(2e-11, rel=1e-4, abs=0))
    assert jaxcal.bootstrap_bias(KEY, losses).best == 1
    assert jaxcal.bootstrap_bias(KEY, -losses, higher_is_better=True).best == 1
    assert jaxcal.bootstrap_bias(KEY, losses, sample_weight=[1, 1, 9, 1, 1]).best == 0
