import functools
import json

import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

import jaxcal
from jaxcal._src.decisions.error_bounds import binomial_tail

RNG = np.random.default_rng(0)
HIDDEN, MATRIX = RNG.normal(size=(1000, 3)), 2 * RNG.normal(size=(3, 4))
Z = HIDDEN @ MATRIX
P, Y = softmax(Z, axis=1), (Z + RNG.gumbel(size=Z.shape)).argmax(axis=1)
RIGHT = Z.argmax(axis=1) == Y
fit = functools.partial(jaxcal.fit_abstention, risk=0.1)


def test_the_binomial_tail_is_exact_from_one_row_to_millions():
    n, risk, level = (
        x.ravel()
        for x in np.meshgrid([1, 7, 60, 1e3, 1e5, 3e6], [0.01, 0.3, 0.9], [1e-5, 0.05, 0.3])
    )
    k = binom.ppf(level, n, risk)
    found = jax.jit(jax.vmap(binomial_tail))(k[:, None], n[:, None], risk)[:, 0]
    excess = found / np.where(k < n * risk, binom.cdf(k, n, risk), 1)
    np.testing.assert_allclose(excess[n < 1e6], 1, rtol=1e-3)
    assert np.all((excess > 0.999) & (excess < 1.3))


def test_every_form_of_the_scores_gives_the_same_rule(mode):
    rule = mode(fit)(Y, logits=Z)
    answers = np.asarray(rule(logits=Z))
    np.testing.assert_array_equal(answers, P.max(axis=1) >= rule.threshold)
    assert 0.3 < answers.mean() == pytest.approx(rule.coverage)
    assert binom.cdf((~RIGHT[answers]).sum(), answers.sum(), 0.1) <= 0.05
    projected = jaxcal.Projected(HIDDEN, MATRIX)
    np.testing.assert_array_equal(fit(Y, logits=projected)(logits=projected), answers)
    np.testing.assert_array_equal(fit(Y, P)(P), answers)
    np.testing.assert_array_equal(fit(RIGHT, P.max(axis=1), graded=True)(P.max(axis=1)), answers)


def test_counts_are_repeated_rows_and_other_weights_are_refused():
    w = np.arange(1000) % 3
    found = fit(Y, np.where(w[:, None] > 0, P, np.nan), sample_weight=jaxcal.Counts(w))
    assert found.log_odds == fit(Y.repeat(w), P.repeat(w, axis=0)).log_odds
    for weights in (w, w / 3):
        with pytest.raises(jaxcal.InputError, match="sample_weight"):
            fit(Y, P, sample_weight=weights)


def test_a_binary_model_answers_at_both_ends():
    y, p = [0, 1] * 100 + [0, 1] * 100, [0.01, 0.99] * 100 + [0.6, 0.6] * 100
    assert fit(y, p)([0, 0.01, 0.3, 0.6, 0.99, 1]).tolist() == [
        True,
        True,
        False,
        False,
        True,
        True,
    ]


def test_flawless_answers_need_as_many_rows_as_the_exact_bound(tmp_path):
    least, path = 29, tmp_path / "config.json"
    assert 0.9**least < 0.05 < 0.9 ** (least - 1)
    enough = fit([1] * least, [0.8] * least, graded=True)
    with pytest.warns(jaxcal.CalibrationWarning, match="answers nothing"):
        none = fit([1] * (least - 1), [1.0] * (least - 1), graded=True)
    jaxcal.save_calibration(path, {"none": none, "enough": enough})
    assert json.loads(path.read_text())["calibration"]["none"]["log_odds"] is None
    with pytest.warns(jaxcal.CalibrationWarning, match="answers nothing"):
        loaded = jaxcal.load_calibration(path)
    for rule in (none, loaded["none"]):
        assert rule.status == jaxcal.Status.NO_THRESHOLD
        assert (rule.threshold, rule.coverage) == (np.inf, 0)
        assert not rule([0.0, 0.8, 1.0]).any()
    for rule in (enough, loaded["enough"]):
        assert rule([0.0, 0.8, 1.0]).tolist() == [False, True, True]
    with pytest.raises(jaxcal.InputError, match="graded"):
        jaxcal.Abstention.from_entry(enough.to_entry() | {"graded": 1})


def test_flawless_answers_of_any_greater_number_are_all_kept():
    stated = np.linspace(0.5, 1, 100)
    for rows in range(29, 100, 5):
        assert fit([1] * rows, stated[:rows], graded=True).coverage == 1


def test_an_invalid_row_or_fit_is_never_answered():
    rules = jax.vmap(lambda risk: fit(Y, P, risk=risk))(np.array([0.1, 2]))
    given = np.array([[1, 0, 0, 0], [np.nan, 1, 0, 0]])
    found = jax.jit(jax.vmap(lambda rule, p: rule(p), (0, None)))(rules, given)
    assert found.tolist() == [[True, False], [False, False]]
    with pytest.raises(jaxcal.InputError, match="risk"):
        fit(Y, P, risk=5)


GRID = (np.arange(2000) + 0.5) / 2000
DESIGNS = {  # The confidence and the chance of an error, and a floor for coverage at 2,000 rows.
    "calibrated": (GRID, 1 - GRID, 0.08),
    "tied": (np.ceil(5 * GRID) / 5, 0.5 * (1 - GRID) ** 2, 0.55),
    "just too risky everywhere": (GRID, 0.101 + 0 * GRID, 0),
    "worst when surest": (GRID, np.where(GRID > 0.97, 0.5, 0.02 + 0.3 * (1 - GRID) ** 2), 0.2),
}


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "repeats"), [(100, 1), (2000, 1), (200, 2)])
def test_the_promise_by_simulation(rows, repeats):
    """With `repeats`, each row is a group of copies, which add nothing."""
    rng, trials = np.random.default_rng(1), 400 if repeats == 1 else 100
    simulate = jax.jit(jax.vmap(lambda y, p: fit(y, jaxcal.Binary(p), graded=True).threshold))
    for name, (confidence, error, least) in DESIGNS.items():
        drawn = rng.integers(len(GRID), size=(trials, rows))
        data = rng.random(drawn.shape) >= error[drawn], confidence[drawn]
        data = [np.stack([x] * repeats, axis=-1) for x in data] if repeats > 1 else data
        answered = confidence >= np.asarray(simulate(*data))[:, None]
        assert np.mean(answered @ (error - 0.1) > 0) <= 0.05, name
        assert answered.mean() >= (least if rows == 2000 else 0), name
