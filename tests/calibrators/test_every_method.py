"""What every registered calibrator must do. A new method joins by registering itself."""

import functools
import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Binary, Calibrator, Fault, InputError, Multiclass
from jaxcal._src.protocol import registry
from tests import oracles

MANY, TWO = oracles.multiclass(k=3), oracles.binary()
COUNTS = np.arange(400) % 3
MASK = COUNTS > 0
assert_close = functools.partial(np.testing.assert_allclose, atol=1e-4)


def only(*names):
    """For what the base class does, which need not be compiled again for each method."""
    return pytest.mark.parametrize("method", names, indirect=True)


class UsersOwn(Calibrator):
    shift: jax.Array
    status: int = 0

    def transform(self, logits):
        return logits + jnp.broadcast_to(self.shift, logits.shape)

    @classmethod
    def estimate(cls, targets, logits, weights):
        return cls(jnp.log((weights @ targets + 1) / (weights @ jnp.exp(logits) + 1)))


@pytest.fixture(scope="module", params=[*Calibrator.methods(), "users_own"])
def method(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_METHODS", Calibrator.methods())
        UsersOwn.register("users_own")
        yield Calibrator.methods()[request.param]


@pytest.fixture(scope="module")
def data(method):
    return MANY if method.suits(3) else TWO


@pytest.fixture(scope="module")
def fitted(method, data):
    return method.fit(data[0], logits=data[1])


@pytest.fixture
def loaded(fitted, tmp_path):
    jaxcal.save_calibration(tmp_path / "config.json", {"head": fitted})
    return jaxcal.load_calibration(tmp_path / "config.json")["head"]


def test_it_is_what_it_registered(method, data, fitted):
    y, z = data
    assert type(fitted) is method.calibrator
    assert fitted.status == jaxcal.Status.OK
    assert fitted.fitted_classes == (3 if z.ndim == 2 else 2)
    assert "\n" not in fitted.summary()
    assert all(Calibrator.method_named(x) is method for x in (method.name, *method.aliases))
    q = np.asarray(fitted(logits=z))
    assert q.shape == z.shape
    assert oracles.log_loss(y, oracles.to_logits(q)) < oracles.log_loss(y, z) + 0.01


@pytest.mark.parametrize("name", ["temperature", "platt", "beta", "isotonic", "vector_scaling"])
def test_a_built_in_class_fits_as_its_function_does(name):
    method, (y, s) = Calibrator.method_named(name), TWO
    assert_close(method.calibrator.fit(y, logits=s)(logits=s), method.fit(y, logits=s)(logits=s))


def test_a_masked_row_is_not_there(method, data):
    y, z = data
    spoilt = z.copy()
    spoilt[~MASK] = np.nan
    masked = method.fit(np.where(MASK, y, -100), logits=spoilt, sample_weight=MASK)
    assert_close(masked(logits=z), method.fit(y[MASK], logits=z[MASK])(logits=z))


def test_weights_are_repeats(method, data):
    y, z = data
    rows = np.repeat(np.arange(400), COUNTS)
    weighted = method.fit(y, logits=z, sample_weight=jaxcal.Counts(COUNTS))
    assert_close(weighted(logits=z), method.fit(y[rows], logits=z[rows])(logits=z))


@only("temperature", "platt", "isotonic")
def test_the_scale_of_fractional_weights_means_nothing(method, data, fitted):
    y, z = data
    scaled = method.fit(y, logits=z, sample_weight=np.full(400, 1 / 400))
    assert_close(scaled(logits=z), fitted(logits=z))


def test_bad_input_is_named(method, data, fitted):
    y, z = data[0], data[1].copy()
    z[7] = np.nan
    for call in (functools.partial(method.fit, y), fitted):
        with pytest.raises(InputError, match="row 7") as caught:
            call(logits=z)
        assert (caught.value.argument, caught.value.row) == ("logits", 7)
    if not method.suits(3):
        with pytest.raises(InputError) as caught:
            method.fit(MANY[0], logits=MANY[1])
        assert caught.value.fault == Fault.NOT_BINARY


def test_log_probabilities(data, fitted):
    z = data[1]
    assert_close(np.exp(fitted.log_probabilities(logits=z)), fitted(logits=z), atol=1e-6)


def test_pickling_and_storage(data, fitted, loaded):
    for copy in (pickle.loads(pickle.dumps(fitted)), loaded):
        assert_close(copy(logits=data[1]), fitted(logits=data[1]), atol=1e-6)
        assert (type(copy), copy.fitted_classes) == (type(fitted), fitted.fitted_classes)
    assert json.dumps(loaded.to_entry()) == json.dumps(fitted.to_entry())


def test_layouts(data, fitted):
    z = data[1]
    q = np.asarray(fitted(logits=z))
    if z.ndim == 2:
        assert_close(fitted(logits=z[0]), q[0])
        maps, expected = (x.reshape(8, 5, 10, 3).transpose(0, 3, 1, 2) for x in (z, q))
        assert_close(fitted(logits=Multiclass(maps, axis=1)), expected)
        wrong, remedy = z.T, "Multiclass"
    else:
        assert_close(fitted(logits=z[0]), q[0])
        assert_close(fitted(logits=z[:, None]), q[:, None])
        assert_close(fitted(logits=np.stack([0 * z, z], -1)), np.stack([1 - q, q], -1))
        wrong, remedy = z.reshape(8, 5, 10), "Binary"
        assert_close(fitted(logits=Binary(wrong)), q.reshape(8, 5, 10))
    with pytest.raises(InputError, match=remedy) as caught:
        fitted(logits=wrong)
    assert caught.value.fault == Fault.LAYOUT


@pytest.mark.slow
@only("temperature", "platt", "centered_isotonic", "vector_scaling", "users_own")
def test_jit_and_vmap(method, data, strict):
    y, z = data
    weights = np.stack([MASK, COUNTS, -COUNTS])
    batch = jax.jit(jax.vmap(lambda w: method.fit(y, logits=z, sample_weight=w)))(weights)
    assert batch.status.tolist() == [0, 0, jaxcal.Status.INVALID_INPUT]
    found = jax.jit(jax.vmap(lambda calibrator: calibrator(logits=z)))(batch)
    for w, q in zip(weights[:2], found, strict=False):
        assert_close(q, method.fit(y, logits=z, sample_weight=w)(logits=z))
    assert np.isnan(found[2]).all()
    with pytest.raises(InputError, match="vmap"):
        batch(logits=z)


@pytest.mark.slow
def test_float64_binary_probabilities(method):
    """Also the tails: where float32 underflows, its logarithms match float64's probabilities."""
    y, s = TWO
    p, tails = special.expit(s.astype(np.float64)), np.array([[0, -400], [0, 400]], np.float32)
    with jax.enable_x64():
        wide = method.fit(y, p)
        q, extreme = np.asarray(wide(p)), np.asarray(wide(logits=tails.astype(np.float64)))
    assert q.dtype == np.float64
    narrow = jax.device_get(wide)
    assert_close(narrow(p), q, atol=1e-5)
    with np.errstate(divide="ignore"):
        assert_close(narrow.log_probabilities(logits=tails), np.log(extreme), rtol=1e-4)
