import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Binary, Fault, InputError, Multiclass
from tests import oracles

METRICS = [jaxcal.brier_score, jaxcal.calibration_error, jaxcal.ts_refinement_loss]


@pytest.mark.parametrize("metric", METRICS)
def test_a_map_is_its_pixels(metric, mode, strict):
    y, s = oracles.binary(n=240)
    w = np.arange(240) % 3
    found = mode(metric)(
        y.reshape(4, 6, 10), logits=Binary(s.reshape(4, 6, 10)), sample_weight=w.reshape(4, 6, 10)
    )
    assert found == pytest.approx(float(metric(y, logits=s, sample_weight=w)), rel=1e-5)


@pytest.mark.parametrize("metric", METRICS)
def test_classes_on_the_second_axis(metric, mode, strict):
    y, z = oracles.multiclass(n=100)
    images = np.moveaxis(z.reshape(4, 5, 5, 5), -1, 1)
    found = mode(metric)(y.reshape(4, 5, 5), logits=Multiclass(images, axis=1))
    assert found == pytest.approx(float(metric(y, logits=z)), rel=1e-5)


def test_soft_labels_follow_the_class_axis():
    y, z = oracles.multiclass(n=5)
    soft = special.softmax(z[::-1] / 4, -1)
    found = jaxcal.log_loss(soft.T, logits=Multiclass(z.T, axis=0))
    assert found == pytest.approx(oracles.log_loss(soft, z), rel=1e-6)
    one_hot = jaxcal.log_loss(np.eye(5)[y].T, logits=Multiclass(z.T, axis=0))
    assert one_hot == pytest.approx(oracles.log_loss(y, z), rel=1e-6)


def test_one_row_alone_and_under_vmap():
    y, z = oracles.multiclass(n=8)
    expected = -special.log_softmax(z.astype(float), -1)[np.arange(8), y]
    assert jaxcal.log_loss(y[0], logits=Multiclass(z[0])) == pytest.approx(expected[0], rel=1e-5)
    each = jax.vmap(lambda y, z: jaxcal.log_loss(y, logits=Multiclass(z)))(y, z)
    np.testing.assert_allclose(each, expected, rtol=1e-5)


def test_two_tags_are_not_two_classes():
    tags, p = np.array([[1, 1], [0, 0]]), np.array([[0.5, 0.5], [0.25, 0.75]])
    assert jaxcal.log_loss(tags, Binary(p)) == pytest.approx(-np.log(0.5**2 * 0.75 * 0.25) / 4)
    with pytest.raises(InputError, match=r"jaxcal\.Binary") as caught:
        jaxcal.log_loss(tags, p)
    assert (caught.value.fault, caught.value.row) == (Fault.MULTI_HOT, 0)


@pytest.mark.parametrize(
    ("y", "scores", "words"),
    [
        ([0, 1], Multiclass(np.zeros((2, 3)), axis=2), "two classes or more on axis 2"),
        ([0, 1], Multiclass(np.zeros((2, 1))), "two classes or more"),
        ([0, 1], Multiclass(np.zeros((2, 3)), axis=0), r"must have shape \(3,\)"),
        ([0, 1], Binary(np.zeros((2, 3))), "its own shape"),
    ],
)
def test_wrong_layouts(y, scores, words):
    with pytest.raises(InputError, match=words) as caught:
        jaxcal.log_loss(y, logits=scores)
    assert caught.value.fault is Fault.SHAPE


def test_torch_tensors_are_read():
    torch = pytest.importorskip("torch")
    y, z = oracles.multiclass()
    logits = torch.tensor(z).bfloat16().requires_grad_()
    expected = oracles.log_loss(y, np.asarray(jnp.asarray(z, jnp.bfloat16), float))
    mask = torch.ones(len(y), dtype=torch.bool)
    found = jaxcal.log_loss(torch.tensor(y), logits=logits, sample_weight=mask)
    assert found == pytest.approx(expected, rel=1e-6)
    assert jaxcal.log_loss(list(torch.tensor(y)), logits=list(logits)) == found


def test_a_masked_array_does_not_show_what_it_hides():
    p = np.ma.array([0.1, 0.4, 0.6], mask=[0, 1, 0])
    with pytest.raises(InputError, match="NaN in row 1"):
        jaxcal.log_loss([0, 1, 0], p)
    found = jaxcal.log_loss([0, 1, 0], p, sample_weight=~p.mask)
    assert found == pytest.approx(-np.log(0.9 * 0.4) / 2)
