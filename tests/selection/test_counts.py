"""A table of counts is cross-validated as the rows that it stands for."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxcal
from jaxcal.report import assess

KEY = jax.random.key(0)
LEVELS = np.linspace(-3, 3, 10)


def table(shift, each=2000, levels=LEVELS):
    """A row for each score and outcome, with its count."""
    events = np.random.default_rng(0).binomial(each, expit(levels - shift))
    return np.repeat([1, 0], len(levels)), np.tile(levels, 2), np.r_[events, each - events]


def losses_of(y, z):
    return np.logaddexp(0, np.where(y, -z, z))


Y, Z, W = table(shift=0.5)
COUNTS = jaxcal.Counts(W)
TRUE_LOSSES = losses_of(Y, Z - 0.5).repeat(W)
TRUE_LOSS, ERROR = TRUE_LOSSES.mean(), TRUE_LOSSES.std() / W.sum() ** 0.5
# The rows that a draw leaves out are 1 / e of a sample that is drawn without replacement.
WIDTH = 2 * 1.96 * ERROR * (np.e - 1) ** 0.5


def check(found, interval):
    assert found.corrected_loss == pytest.approx(TRUE_LOSS, abs=ERROR / 4)
    assert interval[1] - interval[0] == pytest.approx(WIDTH, rel=0.12)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_the_choice_removes_a_shift(wrap):
    select = functools.partial(jaxcal.select_calibrator, candidates=["none", "platt"])
    found = wrap(select)(KEY, Y, logits=Z, sample_weight=COUNTS)
    assert found.name == "platt"
    check(found, found.interval)
    np.testing.assert_allclose(found.folds.sum(axis=0), 1, rtol=1e-6)
    np.testing.assert_allclose(found.held_out(logits=Z), Z - 0.5, atol=0.05)


def test_a_calibrated_table_is_left_alone_and_counts_of_one_change_nothing():
    y, z, w = table(shift=0)
    assert jaxcal.select_calibrator(KEY, y, logits=z, sample_weight=jaxcal.Counts(w)).name == "none"
    y, z = y.repeat(w)[::40], z.repeat(w)[::40] + 1
    ones = jaxcal.select_calibrator(KEY, y, logits=z, sample_weight=jaxcal.Counts(np.ones(500)))
    plain = jaxcal.select_calibrator(KEY, y, logits=z)
    np.testing.assert_array_equal(ones.folds.argmax(axis=0), plain.folds)
    np.testing.assert_allclose(ones.cv_losses, plain.cv_losses, rtol=1e-6)
    np.testing.assert_allclose(ones.interval, plain.interval, rtol=1e-6)


def test_held_out_repeats_still_show_overfitting():
    y, z, w = table(shift=0, each=6, levels=np.linspace(-1, 1, 200))
    given = {"logits": z, "sample_weight": jaxcal.Counts(w)}

    def optimism(y, **given):
        on = functools.partial(jaxcal.decompose_with, jaxcal.fit_isotonic, y, **given)
        held = [on(key=jax.random.key(seed))["refinement_loss"] for seed in range(20)]
        return float(np.mean(held) - on(folds=None)["refinement_loss"])

    rows = optimism(y.repeat(w), logits=z.repeat(w))
    assert rows > 0.01
    assert optimism(y, **given) == pytest.approx(rows, rel=0.2)


def test_checkpoints():
    stack = np.stack([Z + np.sin(9 * Z), Z])
    found = jaxcal.select_checkpoint(KEY, Y, logits=stack, sample_weight=COUNTS)
    assert found.best == 1
    check(found, found.interval)
    assert found.tibshirani.corrected_loss == pytest.approx(TRUE_LOSS, abs=ERROR / 4)
    scores = [jaxcal.score_checkpoint(KEY, Y, logits=z, sample_weight=COUNTS) for z in stack]
    again = jaxcal.select_from_scores(KEY, pickle.loads(pickle.dumps(scores)))
    np.testing.assert_allclose(again.interval, found.interval, rtol=1e-5)


def test_cross_validate_and_the_bootstrap():
    def fit(steps, z, y, w):
        def step(_, b):
            p = jax.nn.sigmoid(z + b)
            return b + w @ (y - p) / (w @ (p * (1 - p)))

        return jax.lax.fori_loop(0, steps, step, 0.0)

    def loss(b, z, y):
        return jnp.logaddexp(0, jnp.where(y, -z - b, z + b))

    found = jaxcal.cross_validate(KEY, fit, loss, [0, 5], Z, Y, sample_weight=COUNTS)
    assert found.best == 1
    check(found, found.bootstrap.interval)
    found = jaxcal.bootstrap_bias(KEY, found.out_of_fold_losses, sample_weight=COUNTS)
    check(found, found.interval)


def test_the_rule_of_three_counts_repeats():
    found = jaxcal.bootstrap_bias(KEY, np.zeros((2, 1)), sample_weight=jaxcal.Counts([60, 40]))
    np.testing.assert_allclose(found.interval, [0, 0.03])


def test_groups_and_given_folds_keep_a_row_whole():
    select = functools.partial(
        jaxcal.select_calibrator, KEY, Y, logits=Z, sample_weight=COUNTS, candidates=["none"]
    )
    assert select(groups=np.arange(20)).folds.shape == (20,)
    np.testing.assert_array_equal(select(folds=Y).folds, [1 - Y, Y])


def test_the_report_mends_a_table_of_counts():
    report = assess(Y, logits=Z, sample_weight=COUNTS)
    entry = report.to_dict()["files"][0]
    after = entry["after"]
    assert (after["findings"], after["rows"], after["summary"]["rows"]) == (["consistent"], 20, 20)
    assert after["total_loss"] == pytest.approx(TRUE_LOSS, abs=ERROR / 4)
    assert after["summary"]["auc"] == pytest.approx(entry["summary"]["auc"], abs=0.005)
    assert len(report.to_figure().axes) > 1


def test_a_report_samples_the_repeats_of_a_long_table(monkeypatch):
    monkeypatch.setattr("jaxcal.report._study._FEWEST_FORECASTS", 500)
    y, z, w = table(shift=0, levels=np.linspace(-3, 3, 2000))
    for seed in range(3):
        report = assess(y, logits=z, sample_weight=jaxcal.Counts(w), max_memory=0.5, seed=seed)
        assert report.findings == ["consistent"]
