import json

import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxcal

Z = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
SHIFT = jaxcal.shift_prior([0.2, 0.3, 0.5], [0.6, 0.3, 0.1])


def test_the_steps_apply_in_order(mode):
    both = jaxcal.chain(jaxcal.chain(jaxcal.Temperature(2.0)), SHIFT)
    expected = softmax(Z / 2 + np.log([3, 1, 0.2]), axis=1)
    np.testing.assert_allclose(mode(lambda c: c(logits=Z))(both), expected, rtol=1e-5)
    np.testing.assert_allclose(mode(lambda c: c(softmax(Z, axis=1)))(both), expected, rtol=1e-5)
    assert len(both.steps) == 2
    assert both.summary().startswith("T = 2; then")


def test_a_later_step_floors_probabilities_as_it_would_alone():
    last, p = jaxcal.Temperature(2.0, eps=0.01), np.array([[0.5, 0.5, 0]])
    np.testing.assert_allclose(jaxcal.chain(SHIFT, last)(p), last(SHIFT(p)), rtol=1e-5)
    first, last, p = jaxcal.shift_prior(0.5, 0.1), jaxcal.Platt(0.5, 1.0), np.array([0, 0.3, 1])
    np.testing.assert_allclose(jaxcal.chain(first, last)(p), last(first(p)), rtol=1e-5)


def test_the_status_is_the_worst_and_a_batch_can_be_indexed():
    def build(rate):
        return jaxcal.chain(jaxcal.Temperature(2.0), jaxcal.shift_prior(0.5, rate))

    batch = jax.vmap(build)(np.array([0.25, 2]))
    assert batch.status.tolist() == [jaxcal.Status.OK, jaxcal.Status.INVALID_INPUT]
    assert batch[0](0.9) == pytest.approx(0.5)


def test_it_is_stored_whole(tmp_path):
    both, path = jaxcal.chain(jaxcal.Platt(2.0, 0.5), jaxcal.shift_prior(0.5, 0.1)), tmp_path / "c"
    jaxcal.save_calibration(path, {"head": both})
    assert not {"a", "b"} & set(json.loads(path.read_text())["calibration"]["head"])
    assert jaxcal.load_calibration(path)["head"](0.3) == pytest.approx(both(0.3))
    with pytest.raises(jaxcal.InputError, match="does not rise"):
        jaxcal.save_calibration(path, {"head": jaxcal.chain(both, jaxcal.Platt(-1.0, 0.0))})
    for steps in ([], [1], [{"method": "unknown"}]):
        with pytest.raises(jaxcal.InputError):
            jaxcal.Chain.from_entry({"steps": steps})


def test_steps_that_do_not_fit_together_are_refused():
    with pytest.raises(jaxcal.InputError, match="classes"):
        jaxcal.chain(jaxcal.Platt(1.0, 0.0), SHIFT)
    for steps in ([], [[SHIFT]]):
        with pytest.raises(TypeError, match="calibrators"):
            jaxcal.chain(*steps)
