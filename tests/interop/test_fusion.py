"""Predictions that are computed in the same program give the results of stored ones.

XLA computes a cheap expression again for each of its users, and need not round it alike.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcal
from tests.interop.cases import TRACEABLE, assert_same, assert_sound, problem, strictly

MAKERS = {
    "product": lambda x: x / 1.3,
    "soft cap": lambda x: 30 * jnp.tanh(x / 30),
    "ensemble": lambda x: (0.3 * x + 0.5 * x[::-1] + 0.2 * x[:, ::-1]) / 1.3,
    "centred": lambda x: x - 0.37 * x[:, :1] + 0.11 * x[:, 1:2],
    "log-softmax": lambda x: jax.nn.log_softmax(1.7 * x),
    "bfloat16": lambda x: (1.7 * x).astype(jnp.bfloat16),
}


@pytest.mark.parametrize("classes", [2, 30, pytest.param(1003, marks=pytest.mark.slow)])
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_top_label_is_found(make, classes):
    x = np.random.default_rng(0).normal(size=(301, classes)).astype(np.float32)
    y = np.asarray(jax.jit(make)(x), np.float32).argmax(axis=1)

    @jax.jit
    def judge(y, x):
        rights = jaxcal.top_label(y, logits=make(x))[0], jaxcal.top_label(y, softmax(make(x)))[0]
        return rights, jaxcal.loss_decomposition(y, logits=make(x))["status"]

    def softmax(z):
        return jax.nn.softmax(z.astype(jnp.float32))

    rights, status = judge(y, x)
    assert np.all(rights)
    assert status == jaxcal.Status.SEPARABLE


def test_a_soft_cap_keeps_the_top_label():
    hidden = np.random.default_rng(0).normal(size=(300, 50)).astype(np.float32)
    logits = jaxcal.Projected(hidden, np.eye(50, dtype=np.float32), soft_cap=30.0)
    assert jaxcal.top_label(hidden.argmax(axis=1), logits=logits)[0].all()


@pytest.mark.slow
@pytest.mark.parametrize("case", TRACEABLE)
def test_every_function(case):
    def scaled(d):
        return d._replace(z=d.z * 0.9, p=d.p * 0.9)

    d = jax.device_put(problem())
    with strictly(), jax.transfer_guard("disallow"):
        found = jax.block_until_ready(jax.jit(lambda d: TRACEABLE[case](scaled(d)))(d))
    assert_sound(found)
    assert_same(found, jax.jit(TRACEABLE[case])(scaled(d)), 1e-4)
