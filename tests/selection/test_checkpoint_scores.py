import pickle

import jax
import numpy as np
import pytest

import jaxcal
from jaxcal import Fault, Status
from tests import oracles
from tests.selection.test_checkpoints import KEY, STACK, Y


def scores_of(stack=STACK, key=KEY, **options):
    return [jaxcal.score_checkpoint(key, Y, logits=z, **options) for z in stack]


def assert_same(found, expected, atol=2e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=atol)


def test_one_at_a_time_equals_the_stack(strict):
    w = np.arange(400) % 3
    scores = pickle.loads(pickle.dumps(scores_of(sample_weight=w)))
    found = jaxcal.select_from_scores(KEY, iter(scores))
    assert_same(found, jaxcal.select_checkpoint(KEY, Y, logits=STACK, sample_weight=w))
    assert found.calibrator.fitted_classes == scores[0].calibrator.fitted_classes == 5

    fold = jaxcal.assign_folds(jax.random.split(KEY)[0], 400, mask=w > 0)
    held = (np.asarray(fold) == 3) & (w > 0)
    fitted = oracles.temperature(Y, STACK[1], w * ~held)
    expected = oracles.log_loss(Y, STACK[1], fitted, held)
    assert np.mean(scores[1].losses, where=held) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_scores_of_hidden_states_come_out_of_a_scan():
    @jax.jit
    def choose(stack):
        def step(_, z):
            return None, jaxcal.score_checkpoint(KEY, Y, logits=jaxcal.Projected(z, np.eye(5)))

        return jaxcal.select_from_scores(KEY, jax.lax.scan(step, None, stack)[1])

    assert_same(choose(STACK), jaxcal.select_from_scores(KEY, scores_of()))


def test_a_checkpoint_that_diverged_cannot_win():
    with pytest.warns(jaxcal.CalibrationWarning, match="INVALID_INPUT.*NaN"):
        (diverged,) = scores_of([STACK[2] * np.nan])
    with pytest.warns(jaxcal.CalibrationWarning, match=r"Checkpoints \[0\]"):
        found = jaxcal.select_from_scores(KEY, [diverged, *scores_of(STACK[[0, 1, 3, 4]])])
    assert (found.best, found.status) == (2, Status.OK)
    assert found.interval[0] < found.cv_loss < found.interval[1]
    with pytest.raises(jaxcal.InputError, match="Every checkpoint"):
        jaxcal.select_from_scores(KEY, [diverged] * 5)


def test_scores_of_other_rows_are_refused():
    scores = scores_of(STACK[:4])
    for other in (
        scores_of(STACK[4:], jax.random.key(1))[0],
        scores_of(STACK[4:], sample_weight=np.arange(400) > 0)[0],
        jaxcal.score_checkpoint(KEY, Y[1:], logits=STACK[4, 1:]),
    ):
        with pytest.raises(jaxcal.InputError, match="Checkpoint 4 was scored with other"):
            jaxcal.select_from_scores(KEY, [*scores, other])
    with pytest.raises(jaxcal.InputError, match="empty"):
        jaxcal.select_from_scores(KEY, [])
    with pytest.raises(TypeError, match="score_checkpoint"):
        jaxcal.select_from_scores(KEY, [scores[0].decomposition])


def test_bad_labels_and_empty_folds_are_errors():
    with pytest.raises(jaxcal.InputError, match="out of range"):
        jaxcal.score_checkpoint(KEY, Y + 1, logits=STACK[0])
    with pytest.raises(jaxcal.InputError) as caught:
        scores_of(sample_weight=np.arange(400) < 4)
    assert caught.value.fault == Fault.FOLDS


def test_a_stream_is_scored_as_the_whole(strict):
    fold = np.asarray(jaxcal.assign_folds(jax.random.split(KEY)[0], 400, stratify=Y))
    state, halves = jaxcal.StreamingCrossFit.empty(), np.split(np.arange(400), 2)
    for rows in halves:
        for number in range(5):
            mask = fold[rows] == number
            state = state.update(number, Y[rows], logits=STACK[2, rows], sample_weight=mask)
    losses = np.concatenate(
        [state.held_out_losses(fold[r], Y[r], logits=STACK[2, r]) for r in halves]
    )
    scores = scores_of(intercept=False)
    expected = jaxcal.select_from_scores(KEY, scores)
    np.testing.assert_allclose(losses, scores[2].losses, atol=2e-4)
    scores[2] = state.score(losses, fold, sample_weight=jaxcal.SamplingWeights(np.full(400, 0.3)))
    assert_same(jaxcal.select_from_scores(KEY, scores), expected)

    with pytest.raises(jaxcal.InputError, match="intercept=False beside a stream"):
        jaxcal.select_from_scores(KEY, [*scores_of(STACK[:1]), scores[2]])
    with pytest.raises(jaxcal.InputError, match="from 0 to 4"):
        state.update(5, Y, logits=STACK[2])
    with pytest.raises(jaxcal.InputError, match="no row of positive weight"):
        state.score(losses, fold % 4)
    with pytest.raises(jaxcal.InputError, match="integers of shape"):
        state.held_out_losses(fold[1:], Y, logits=STACK[2])
