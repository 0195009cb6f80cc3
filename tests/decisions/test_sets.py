import json
import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxcal

RNG = np.random.default_rng(0)
HIDDEN, MATRIX = RNG.normal(size=(400, 3)), RNG.normal(size=(3, 5))
Z = HIDDEN @ MATRIX
P = softmax(Z, axis=1)
VOTES = RNG.multinomial(10, P) / 10
Y, W = (Z + RNG.gumbel(size=Z.shape)).argmax(axis=1), RNG.integers(0, 3, 400)


def by_definition(y, p, new, score="lac", by_class=False, extra=1):
    def scores(p):
        at_least = (p[:, :, None] * (p[:, :, None] >= p[:, None])).sum(axis=1)
        return (1 - p if score == "lac" else at_least).round(12)

    def threshold(own):
        rank = math.ceil((len(own) + extra) * Fraction(9, 10))
        return np.sort(own)[rank - 1] if rank <= len(own) else np.inf

    own = scores(p)[range(len(y)), y]
    limits = [threshold(own[y == c] if by_class else own) for c in range(p.shape[1])]
    return scores(new) <= limits


@pytest.mark.parametrize(("score", "by_class"), [("lac", False), ("lac", True), ("aps", True)])
@pytest.mark.parametrize("p", [P, VOTES], ids=["distinct", "tied"])
def test_it_is_the_definition_with_counts_and_masks(p, score, by_class):
    given, options = np.where(W[:, None] > 0, p, np.nan), {"score": score, "by_class": by_class}
    sets = jaxcal.fit_sets(Y, given, sample_weight=jaxcal.Counts(W), **options)
    expected = by_definition(Y.repeat(W), p.repeat(W, axis=0), p, **options)
    np.testing.assert_array_equal(sets(p), expected)


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_projected_logits_under_jit(score):
    @jax.jit
    def fit_and_apply(logits):
        return jaxcal.fit_sets(np.eye(5)[Y], logits=logits, score=score)(logits=logits)

    found = fit_and_apply(jaxcal.Projected(HIDDEN, MATRIX))
    np.testing.assert_array_equal(found, by_definition(Y, P, P, score))


def test_many_classes():
    z = 3 * RNG.normal(size=(60, 300))
    y, p = (z + RNG.gumbel(size=z.shape)).argmax(axis=1), softmax(z, axis=1)
    found = jaxcal.fit_sets(y, logits=z, score="aps")(logits=z)
    np.testing.assert_array_equal(found, by_definition(y, p, p, "aps"))
    y = np.where(np.arange(60) % 2, 299, y)
    found = jaxcal.fit_sets(y, logits=z, by_class=True)(logits=z)
    np.testing.assert_array_equal(found, by_definition(y, p, p, by_class=True))


def test_layouts():
    y, p = Y % 2, P[:, 1] + P[:, 3]
    pair = np.stack([1 - p, p], axis=1)
    expected = by_definition(y, pair, pair)
    np.testing.assert_array_equal(jaxcal.fit_sets(y, p)(p), expected)
    np.testing.assert_array_equal(jaxcal.fit_sets(y, pair)(pair), expected)
    assert jaxcal.fit_sets(y, p)(p[0]).tolist() == expected[0].tolist()
    sets = jaxcal.fit_sets(Y, P)
    np.testing.assert_array_equal(sets(P[7]), sets(P)[7])
    np.testing.assert_array_equal(sets(jaxcal.Multiclass(P.T, axis=0)), sets(P).T)
    assert sets(P[:0]).shape == (0, 5)
    with pytest.raises(jaxcal.InputError, match="fitted on 5"):
        sets(P[:, 0])


@pytest.mark.parametrize("tie", [0.9999, 0.99999, 0.999999])
def test_ties_stay_in_when_they_are_rounded_to_float32(tie):
    for y in (0, 1):
        assert jaxcal.fit_sets([y] * 400, [tie] * 400)(np.float32([tie] * 2))[:, y].all()


def test_too_few_rows_give_every_class_that_is_not_masked_and_store_null(tmp_path):
    path = tmp_path / "config.json"
    heads = {n: jaxcal.fit_sets(Y[:n], P[:n]) for n in (8, 9)}
    assert heads[8](VOTES).all()
    assert heads[8](logits=[0, -np.inf, -200, 0, 0]).tolist() == [True, False, True, True, True]
    assert heads[9].threshold == pytest.approx(np.max(1 - P[range(9), Y[:9]]), abs=1e-5)
    heads = {"few": heads[8], "rare": jaxcal.fit_sets(Y[:60], P[:60], score="aps", by_class=True)}
    jaxcal.save_calibration(path, heads, metadata={"few": {"note": 1}})
    stored, loaded = json.loads(path.read_text())["calibration"], jaxcal.load_calibration(path)
    assert stored["few"]["log_odds"] is None
    assert None in stored["rare"]["log_odds"]
    assert loaded["few"].head_metadata == {"note": 1}
    for name, sets in heads.items():
        np.testing.assert_array_equal(loaded[name](P), sets(P))


@pytest.mark.parametrize("change", [{"score": "top"}, {"log_odds": "1"}, {"log_odds": [1]}])
def test_a_damaged_entry_is_refused(change):
    with pytest.raises(jaxcal.InputError, match=next(iter(change))):
        jaxcal.PredictionSets.from_entry(jaxcal.PredictionSets(0.0, 0.9).to_entry() | change)


def test_an_invalid_row_raises_or_under_jit_rules_nothing_out():
    sets, given = jaxcal.fit_sets(Y, P), np.stack([P[1], P[1] * np.nan])
    with pytest.raises(jaxcal.InputError, match="row 1"):
        sets(given)
    found = jax.jit(lambda sets, p: sets(p))(sets, given)
    assert found.tolist() == [sets(P[1]).tolist(), [True] * 5] != [[True] * 5] * 2


def test_a_batch_over_coverages():
    batch = jax.vmap(lambda c: jaxcal.fit_sets(Y, P, coverage=c))(np.array([0.9, 1.5]))
    assert batch.status.tolist() == [jaxcal.Status.OK, jaxcal.Status.INVALID_INPUT]
    np.testing.assert_array_equal(batch[0](P), by_definition(Y, P, P))
    with pytest.raises(jaxcal.InputError, match="batch"):
        batch(P)


def test_the_first_of_several_sample_axes_makes_groups():
    expected = by_definition(Y, P, P, extra=10)
    np.testing.assert_array_equal(
        jaxcal.fit_sets(Y.reshape(40, 10), P.reshape(40, 10, 5))(P), expected
    )
    np.testing.assert_array_equal(jaxcal.fit_sets(Y, P, groups=np.arange(400) % 40)(P), expected)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"sample_weight": W}, "WEIGHT_KIND"),
        ({"sample_weight": W / 3}, "UNEQUAL_WEIGHTS"),
        ({"y_true": P}, "SOFT_LABELS"),
        ({"coverage": 90}, "OPTION"),
        ({"score": "top"}, "OPTION"),
    ],
)
def test_what_voids_the_guarantee_is_refused(change, fault):
    with pytest.raises(jaxcal.InputError) as caught:
        jaxcal.fit_sets(**{"y_true": Y, "y_pred": P} | change)
    assert caught.value.fault.name == fault


def test_equal_sampling_weights_are_a_mask():
    found = jaxcal.fit_sets(Y, P, sample_weight=(W > 0) / 7)
    assert found.log_odds == jaxcal.fit_sets(Y, P, sample_weight=W > 0).log_odds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("score", "by_class", "repeats"), [("lac", False, 1), ("aps", True, 1), ("lac", False, 5)]
)
def test_coverage_by_simulation(score, by_class, repeats):
    """New rows are the whole population. One class is rare, and the votes tie."""
    rng = np.random.default_rng(1)
    z = 2 * rng.normal(size=(1000, 4)) + [0, 0, 0, -4]
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    rows, masks = rng.integers(1000, size=(600, 300)), np.arange(300) < np.c_[[20, 55, 300]]

    def covered(p, rows, mask):
        y_true, y_pred = (jax.numpy.asarray(x)[rows.repeat(repeats)] for x in (y, p))
        groups = np.arange(300).repeat(repeats) if repeats > 1 else None
        options = {"score": score, "by_class": by_class, "groups": groups}
        sets = jaxcal.fit_sets(y_true, y_pred, sample_weight=mask.repeat(repeats), **options)
        return sets(p)[np.arange(1000), y]

    simulate = jax.jit(jax.vmap(covered, (None, 0, None)))
    for p, is_tied in [(softmax(2 * z, 1), False), (rng.multinomial(8, softmax(z, 1)) / 8, True)]:
        for mask in masks:
            hits, n = np.asarray(simulate(p, rows, mask)), mask.sum()
            for part in [y == c for c in range(4)] if by_class else [y >= 0]:
                assert hits[:, part].mean() > 0.9 - 0.006
            if not (is_tied or by_class):
                assert hits.mean() < 0.9 + 1 / (n + 1) + 0.006


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_the_sets_are_those_of_mapie(score):
    classification = pytest.importorskip("mapie.classification")
    from sklearn.dummy import DummyClassifier

    class Given(DummyClassifier):
        def predict_proba(self, X):
            return np.asarray(X)

    class NoNoise(np.random.RandomState):  # MAPIE subtracts a random part of each "aps" score.
        def uniform(self, size):
            return np.zeros(size)

    theirs = classification.SplitConformalClassifier(
        Given().fit(P, Y), 0.9, score, random_state=NoNoise()
    ).conformalize(P[:155], Y[:155])
    _, expected = theirs.predict_set(P[155:], {"include_last_label": False})
    found = jaxcal.fit_sets(Y[:155], P[:155], score=score)(P[155:])
    if score == "aps":  # MAPIE adds the top class to a set that would be empty.
        found |= P[155:] == P[155:].max(axis=1, keepdims=True)
    np.testing.assert_array_equal(found, expected[..., 0])
