import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special

import jaxcal
from tests import oracles

Y, P = np.array([0, 1, 0, 1]), np.array([0.1, 0.4, 0.6, 0.9])
P2 = np.stack([1 - P, P], -1)
Z2 = np.log(P2)


@pytest.mark.parametrize(
    ("y", "p"),
    [
        (Y.tolist(), P.tolist()),
        (Y[:, None], P),
        (Y, P[:, None]),
        (Y.astype(bool), P.astype(">f8")),
        (Y.astype(np.uint64), P.astype(np.longdouble)),
        (pd.Series(Y, dtype="Int64"), pd.DataFrame(P2, dtype="Float64")),
        (Y[:, None].astype(float), P2 * 1.02),
        (Y.reshape(2, 2), P2.reshape(2, 2, 2)),
        (np.eye(2, dtype=bool)[Y], P2),
        (pl.Series(Y), pl.Series(P2.tolist())),
        (Y, pd.Series(list(P2))),
    ],
)
def test_forms_of_the_same_data(y, p):
    assert jaxcal.log_loss(y, p) == pytest.approx(0.510826, abs=1e-6)


def test_a_list_under_jit():
    assert jax.jit(jaxcal.log_loss)(Y.tolist(), P.tolist()) == pytest.approx(0.510826, abs=1e-6)


def test_float64_logits_keep_their_gaps():
    assert jaxcal.log_loss(Y, logits=Z2 + 1e9) == pytest.approx(0.510826, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"y_true": Y}, TypeError, "exactly one"),
        ({"y_true": Y, "y_pred": P, "logits": P}, TypeError, "exactly one"),
        ({"y_true": Y[:3], "y_pred": P}, ValueError, r"\(3,\).*\(4,\)"),
        ({"y_true": Y[:1], "y_pred": P}, ValueError, r"\(1,\).*\(4,\)"),
        ({"y_true": P2, "y_pred": Y}, ValueError, "swapped"),
        ({"y_true": Y[:0], "y_pred": P[:0]}, ValueError, "empty"),
        ({"y_true": Y, "y_pred": P + 0j}, TypeError, "real numbers"),
        ({"y_true": Y, "y_pred": P, "sample_weight": P[:3]}, ValueError, "broadcast"),
    ],
)
def test_wrong_shapes_and_types(arguments, error, words, mode):
    with pytest.raises(error, match=words):
        mode(jaxcal.log_loss)(**arguments)


def test_what_is_not_an_array():
    with pytest.raises(TypeError, match="class names"):
        jaxcal.log_loss(pd.Series(["a", "b"]), [0.1, 0.2])
    with pytest.raises(ValueError, match="y_pred is not a rectangular"):
        jaxcal.log_loss([0, 1], [[0.1, 0.9], [1.0]])
    with pytest.raises(ValueError, match="eps must be"):
        jaxcal.log_loss(Y, P, eps=0)
    with pytest.raises(ValueError, match="out of range in row 1"):
        jaxcal.log_loss([0, 2**32], [0.1, 0.2])


def spoil(array, value):
    array = array.astype(np.result_type(array, np.asarray(value)))
    array[2] = value
    return array


BAD = [
    ({"y_pred": spoil(P, np.nan)}, "NaN in row 2"),
    ({"y_pred": spoil(P, 1.5)}, "not a probability in row 2.*logits="),
    ({"y_pred": spoil(P2, [0.5, 0.9])}, "not a probability in row 2"),
    ({"y_pred": spoil(P2, [-0.5, 1.5])}, "not a probability in row 2"),
    ({"logits": spoil(Z2, [0, np.nan])}, r"NaN or \+inf in row 2"),
    ({"logits": spoil(Z2, [np.inf, 0])}, r"NaN or \+inf in row 2"),
    ({"logits": spoil(Z2, [-np.inf, 0])}, "true class in row 2"),
    ({"logits": spoil(Z2, -np.inf)}, "every class in row 2"),
    ({"logits": spoil(P, np.inf)}, "true class in row 2"),
    ({"y_true": spoil(Y, -1), "y_pred": P2}, "out of range in row 2"),
    ({"y_true": spoil(Y, 2), "y_pred": P2}, "out of range in row 2"),
    ({"y_true": spoil(Y, np.nan), "y_pred": P}, "whole number in row 2"),
    ({"y_true": spoil(Y, 1.3), "y_pred": P}, "out of range in row 2"),
    ({"y_true": spoil(Y, 0.3), "y_pred": Y}, "row 2.*swapped"),
    ({"y_true": spoil(P2, [1, 1]), "y_pred": P2}, "distribution in row 2.*jaxcal.Binary"),
]


@pytest.mark.parametrize(("arguments", "words"), BAD)
def test_bad_values(arguments, words):
    arguments = {"y_true": Y} | arguments
    with pytest.raises(ValueError, match=words):
        jaxcal.loss_decomposition(**arguments, sample_weight=np.ones(4))
    traced = jax.jit(jaxcal.loss_decomposition)
    parts = traced(**arguments, sample_weight=np.ones(4))
    assert parts.pop("status") == jaxcal.Status.INVALID_INPUT
    assert np.isnan(list(parts.values())).all()
    skipped = traced(**arguments, sample_weight=np.array([1.0, 1, 0, 1]))
    assert skipped["status"] != jaxcal.Status.INVALID_INPUT
    assert np.isfinite(list(skipped.values())).all()


@pytest.mark.parametrize("column", [0, 17, 499, 502])
def test_nan_anywhere_in_a_wide_row(column):
    y, z = oracles.multiclass(n=64, k=503)
    z[37, column] = np.nan
    with pytest.raises(ValueError, match=r"row \(4, 5\)"):
        jaxcal.log_loss(y.reshape(8, 8), logits=z.reshape(8, 8, -1))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, 1, -1, 1], "row 2"),
        ([1, np.nan, 1, 1], "row 1"),
        ([0] * 4, "every"),
        ([3e37] * 4, "sum"),
    ],
)
def test_bad_weights(weights, words):
    with pytest.raises(ValueError, match=words):
        jaxcal.log_loss(Y, P, sample_weight=weights)
    assert np.isnan(jax.jit(jaxcal.log_loss)(Y, P, sample_weight=np.array(weights, float)))


def test_padding(mode):
    p, y = np.array([0.9, 0.4, np.nan, 0.2, 0.7, np.nan]), np.array([1, 0, -100, 0, 1, -100])
    assert mode(jaxcal.brier_score)(y, p, sample_weight=y != -100) == pytest.approx(0.075)
    found = mode(jaxcal.log_loss)(y, p, sample_weight=y != -100)
    assert found == pytest.approx(0.299001, abs=1e-6)


def test_weights_broadcast_to_the_sample_axes():
    y, z = oracles.multiclass()
    w = np.arange(20.0)[:, None]
    found = jaxcal.log_loss(y.reshape(20, 20), logits=z.reshape(20, 20, 5), sample_weight=w)
    assert found == pytest.approx(oracles.log_loss(y, z, w=np.repeat(w, 20)), rel=1e-6)


def test_invalid_input_has_a_nan_gradient():
    gradient = jax.jit(jax.grad(lambda z: jaxcal.log_loss(spoil(Y, 7), logits=z)))(Z2)
    assert np.isnan(gradient).any()


def test_brier_score_sums_over_classes():
    y, z = oracles.multiclass()
    expected = ((special.softmax(z.astype(float), -1) - np.eye(5)[y]) ** 2).sum(-1).mean()
    assert jaxcal.brier_score(y, logits=z) == pytest.approx(expected, rel=1e-6)


def test_a_row_of_weight_zero_has_no_gradient_and_may_be_missing():
    w = np.array([1.0, 1, 0, 1])
    assert jax.grad(lambda w: jaxcal.log_loss(Y, P, sample_weight=w))(w)[2] == 0
    for y in ([0, 1, None, 1], pd.Series([0, 1, pd.NA, 1], dtype=object)):
        assert jaxcal.log_loss(y, P, sample_weight=w) == pytest.approx(-np.log(0.324) / 3)
