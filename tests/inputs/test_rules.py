"""One reading of two columns, zeros, soft labels, weights and groups, plain or traced."""

import functools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special
from sklearn import metrics

import jaxcal
from jaxcal import Caution, Counts, Fault, InputError, SamplingWeights
from jaxcal._src.inputs.reading import read_groups, read_inputs
from jaxcal._src.passes import calls
from jaxcal._src.solvers.temperature import find_optimum
from tests import oracles

Y, S = oracles.binary(shift=0.3)
P = special.expit(S.astype(float))


def figures(y, y_pred=None, **given):
    functions = jaxcal.brier_score, jaxcal.calibration_error, jaxcal.ts_refinement_loss
    return [function(y, y_pred, **given) for function in functions]


@pytest.mark.parametrize(
    "given", [{"y_pred": np.c_[1 - P, P]}, {"logits": np.c_[3 + 0 * S, 3 + S]}]
)
def test_two_columns_are_one(given, mode):
    refinement = oracles.decomposition(Y, S)[1]
    expected = metrics.brier_score_loss(Y, P), oracles.calibration_error(Y, P), refinement
    np.testing.assert_allclose(mode(figures)(Y, **given), expected, rtol=1e-5)


def test_a_users_loss_gets_the_columns_that_were_given():
    def second_column(y_true, y_pred, sample_weight):
        return jax.numpy.average((y_pred[:, 1] - y_true) ** 2, weights=sample_weight)

    wrapped = functools.wraps(jaxcal.brier_score)(second_column)
    found = jaxcal.row_losses(Y, np.c_[1 - P, P], loss=wrapped)
    np.testing.assert_allclose(found, (P - Y) ** 2, atol=1e-6)


def test_soft_labels_in_one_column(mode):
    y = np.where(np.arange(len(Y)) % 7 == 0, 0.5, 0.05 + 0.9 * Y)
    brier, _, refinement = mode(figures)(y, logits=S)
    assert brier == pytest.approx(np.mean((P - y) ** 2), rel=1e-5)
    assert refinement == pytest.approx(oracles.decomposition(np.c_[1 - y, y], S)[1], rel=1e-5)


@pytest.mark.parametrize("p", [1e-30, 1e-42])
def test_a_measure_floors_no_positive_probability(p, mode):
    p = np.float32(p)
    for given in ([p], [[1, p]], [[0.5, p, 0.5]]):
        found = mode(jaxcal.log_loss)(np.array([1]), np.float32(given))
        assert found == pytest.approx(-np.log(float(p)), rel=1e-6)


@pytest.mark.parametrize("k", [2, 5])
def test_float64_probabilities_beyond_float32(k):
    y, z = oracles.multiclass(k=k, overconfidence=25)
    found = jaxcal.find_optimal_temperature(y, special.softmax(z.astype(float), -1))
    assert found == pytest.approx(oracles.temperature(y, z), rel=1e-5)


def test_zeros_are_masks(mode):
    p, y = np.tile([1 - 1e-6, 1e-6, 0, 0, 0, 0], (10, 1)), np.repeat([0, 1], [7, 3])
    expected = special.logit(1 - 1e-6) / special.logit(0.7)
    assert mode(jaxcal.find_optimal_temperature)(y, p) == pytest.approx(expected, rel=1e-5)


def test_only_a_row_whose_label_has_zero_is_floored():
    y, z = oracles.multiclass()
    p = special.softmax(np.where(np.arange(5) == 4, -np.inf, z.astype(float)), -1)
    with np.errstate(divide="ignore"):
        floored = np.log(np.where((y == 4)[:, None] & (p == 0), 1e-3, p))
    with pytest.warns(jaxcal.CalibrationWarning) as caught:
        found = jaxcal.ts_refinement_loss(y, p, eps=1e-3)
    assert [warning.message.cause for warning in caught] == [Caution.INFINITE_LOSS]
    assert found == pytest.approx(oracles.decomposition(y, floored)[1], rel=1e-5)


def kind(samples):
    return jax.numpy.array([samples.total, samples.is_sampling, samples.is_ambiguous])


WHOLE = np.arange(len(Y)) % 4.0
KISH = WHOLE.sum() ** 2 / (WHOLE**2).sum()


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (WHOLE > 0, (300, False, False)),
        (np.sign(WHOLE), (300, False, False)),
        (WHOLE, (600, False, True)),
        (WHOLE / 600, (KISH, True, False)),
        (Counts(WHOLE / 2), (300, False, False)),
        (SamplingWeights(WHOLE), (KISH, True, False)),
    ],
)
def test_the_kind_of_weights(weights, expected, mode):
    found = mode(lambda w: calls.run(kind, read_inputs(Y, None, S, w)))(weights)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("weights", [SamplingWeights(1e60 * WHOLE), 1e-60 * WHOLE, 1e-30 * WHOLE])
def test_the_scale_of_sampling_weights_means_nothing(weights):
    found = jaxcal.log_loss(Y, logits=S, sample_weight=weights)
    assert found == pytest.approx(oracles.log_loss(Y, S, w=WHOLE), rel=1e-5)


@pytest.mark.parametrize("rows", [(4, 4), (2, 4, 4)])
def test_weights_that_fit_two_axes_are_refused(rows, mode):
    with pytest.raises(InputError, match=r"\[:, None\]") as caught:
        mode(jaxcal.log_loss)(np.zeros(rows), logits=np.ones((*rows, 3)), sample_weight=np.ones(4))
    assert caught.value.fault is Fault.SHAPE


@pytest.mark.parametrize(
    ("rows", "expected"),
    [((2, 3), [[0] * 3, [1] * 3]), ((1, 2, 2), [[[0, 0], [1, 1]]]), ((1, 5), None)],
)
def test_the_first_long_axis_is_the_independent_one(rows, expected):
    inputs = read_inputs(np.zeros(rows), None, np.zeros((*rows, 4)), None, clustered=True)
    np.testing.assert_array_equal(inputs.groups, expected)


LARGE = [2**60 + 2, 2**60 + 1, None]


@pytest.mark.parametrize(
    "groups",
    [
        LARGE,
        [*LARGE[:2], np.nan],
        pd.Series(LARGE, dtype="Int64"),
        pl.Series(LARGE),
        np.ma.array([*LARGE[:2], 0], mask=[0, 0, 1]),
        ["b", "a", np.nan],
        pd.Series(["b", "a", None], dtype="category"),
    ],
)
def test_groups_keep_every_digit_beside_a_missing_one(groups):
    assert read_groups(groups, (3,)).tolist() == [1, 0, -1]


def test_groups_may_be_torch_tensors():
    torch = pytest.importorskip("torch")
    groups = torch.tensor([2.0, 1.0, 2.0], requires_grad=True).bfloat16()
    assert (
        read_groups(groups, (3,)).tolist() == read_groups(list(groups), (3,)).tolist() == [1, 0, 1]
    )


@pytest.mark.parametrize("k", [2, 5])
def test_the_guard_is_half_a_mistake_at_the_tenth_smallest_gap(k):
    _, z = oracles.multiclass(n=30, k=k)
    y, counts = z.argmax(-1), np.arange(30) % 3
    ordered = np.sort(z.astype(float).repeat(counts, 0), -1)
    extra = np.sort(ordered[:, -1] - ordered[:, -2])[9] / (2 * counts.sum())
    best = optimize.minimize_scalar(
        lambda beta: oracles.log_loss(y, z, 1 / beta, counts) + beta * extra, bounds=(0.01, 50)
    )
    found = calls.run(find_optimum, read_inputs(y, None, z, Counts(counts)), guarded=True)
    assert found.beta == pytest.approx(best.x, rel=1e-4)
    assert found.refinement_loss == pytest.approx(best.fun - best.x * extra, rel=1e-4)
