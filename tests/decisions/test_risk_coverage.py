import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxcal

RNG = np.random.default_rng(0)
HIDDEN, MATRIX = RNG.normal(size=(200, 3)), RNG.normal(size=(3, 4))
Z = HIDDEN @ MATRIX
Y, W = (Z + RNG.gumbel(size=Z.shape)).argmax(1), RNG.integers(0, 3, 200)


def check(found, confidence, wrong, w):
    t = np.sort(confidence[w > 0])[::-1]
    t = np.pad(t, (0, len(w) - len(t)), "edge")
    answered = confidence[:, None] >= t
    coverage, risk = w @ answered / w.sum(), (w * wrong) @ answered / (w @ answered)
    np.testing.assert_allclose(found[:3], (coverage, risk, t), atol=1e-6)
    assert found.area == pytest.approx(np.diff(coverage, prepend=0) @ risk, abs=1e-6)


def test_ties_are_answered_together_and_masked_rows_hold_anything(mode):
    p = np.random.default_rng(1).multinomial(10, softmax(Z, 1)) / 10
    found = mode(jaxcal.risk_coverage)(Y, np.where(W[:, None] > 0, p, np.nan), sample_weight=W)
    check(found, p.max(1), p.argmax(1) != Y, W)


@pytest.mark.parametrize("logits", [Z, jaxcal.Projected(HIDDEN, MATRIX)])
def test_logits(logits):
    found = jaxcal.risk_coverage(Y, logits=logits, sample_weight=W)
    check(found, softmax(Z, 1).max(1), Z.argmax(1) != Y, W)


def test_soft_labels_are_wrong_in_part():
    p = softmax(Z, 1)
    check(jaxcal.risk_coverage(p, logits=Z), p.max(1), 1 - p.max(1), np.ones(200))


def test_a_binary_model_is_sure_at_both_ends_and_a_graded_answer_at_one():
    p = np.random.default_rng(2).uniform(size=200)
    y = Y % 2
    for given in (p, np.stack([1 - p, p], 1)):
        found = jaxcal.risk_coverage(y, given, sample_weight=W)
        check(found, np.maximum(p, 1 - p), (p > 0.5) != y, W)
    check(jaxcal.risk_coverage(y, p, sample_weight=W, graded=True), p, 1 - y, W)
    with pytest.raises(jaxcal.InputError, match="graded"):
        jaxcal.risk_coverage(Y, logits=Z, graded=True)


def test_confidences_that_round_to_one_keep_their_order():
    found = jaxcal.risk_coverage([1, 0, 0], logits=[[20.0, 0, 0, 0], [40, 0, 0, 0], [30, 0, 0, 0]])
    np.testing.assert_allclose(found.risk, [0, 0, 1 / 3])


def test_an_invalid_model_in_a_batch_spoils_no_other():
    found = jax.vmap(lambda z: jaxcal.risk_coverage(Y, logits=z))(np.stack([Z, Z * np.nan]))
    assert found.status.tolist() == [jaxcal.Status.OK, jaxcal.Status.INVALID_INPUT]
    assert np.isnan(found.area).tolist() == [False, True]
