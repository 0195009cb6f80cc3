import jax
import numpy as np
import pytest
from sklearn.model_selection import KFold

import jaxcal

KEY = jax.random.key(0)


def test_unshuffled_folds_are_kfold():
    fold = jaxcal.assign_folds(None, 23, 5)
    for number, (_, test) in enumerate(KFold(5).split(np.arange(23))):
        np.testing.assert_array_equal(np.flatnonzero(fold == number), test)


def test_strata_are_spread_and_padding_changes_nothing():
    names = np.array(["a"] * 13 + ["b"] * 7 + ["c"] * 3)
    fold = np.asarray(jaxcal.assign_folds(KEY, 23, 5, stratify=names))
    for rows in (names == "a", names == "b", names == "c", names != ""):
        assert np.ptp(np.bincount(fold[rows], minlength=5)) <= 1
    padded = np.insert(names, [0, 5, 5], "z")
    again = jaxcal.assign_folds(KEY, 26, 5, stratify=padded, mask=padded != "z")
    np.testing.assert_array_equal(again[padded != "z"], fold)


def test_groups_stay_together():
    groups = np.random.default_rng(0).integers(0, 30, 400) << 40
    fold = np.asarray(jaxcal.assign_folds(KEY, 400, 5, groups=groups))
    assert all(len(set(fold[groups == group])) == 1 for group in set(groups))
    assert np.ptp(np.bincount(fold)) <= 15


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 1}, "from 2 to 4"),
        ({"folds": 5}, "from 2 to 4"),
        ({"folds": 2, "groups": [0, 1]}, "shape"),
        ({"folds": 2, "groups": [0] * 4, "stratify": [0] * 4}, "not both"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ValueError, match=words):
        jaxcal.assign_folds(KEY, 4, **options)


def test_an_empty_fold_is_refused():
    for options in ({"groups": np.arange(23) % 3}, {"mask": np.arange(23) < 4}):
        with pytest.raises(jaxcal.InputError, match="no row of positive weight") as caught:
            jaxcal.assign_folds(KEY, 23, 5, **options)
        assert caught.value.fault == jaxcal.Fault.FOLDS


@pytest.mark.parametrize("generator", ["threefry2x32", "unsafe_rbg"])
def test_the_seed_changes_the_folds_and_rows_added_at_the_end_do_not(generator):
    with jax.threefry_partitionable(False):
        key = jax.random.key(0, impl=generator)
        longer = jaxcal.assign_folds(key, 32, mask=np.arange(32) < 23)
        np.testing.assert_array_equal(longer[:23], jaxcal.assign_folds(key, 23))
        traced = jax.jit(jaxcal.assign_folds, static_argnums=1)
        np.testing.assert_array_equal(longer[:23], traced(key, 23))
        assert np.mean(longer[:23] == traced(jax.random.key(1, impl=generator), 23)) < 0.6
