import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

import jaxcal
from tests.conftest import DATA

SOURCE, TARGET = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.7, 0.2, 0.1, 0])
W = np.random.default_rng(0).integers(0, 3, 500)


def shifted(signal, source=SOURCE, target=TARGET):
    """Logits that are calibrated under `source`, of rows drawn under `target`."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(500, len(source)))
    x[range(500), rng.choice(len(source), 500, p=target)] += signal
    return signal * x + np.log(source)


def by_em(p, w, source, steps=5000):
    prior = source
    for _ in range(steps):
        ratio = prior / source
        prior = (ratio * (w / (p @ ratio) @ p) + source / 2) / (w.sum() + 0.5)
    return prior


def loss(y, q):
    return -np.mean(np.log(np.asarray(q)[range(len(y)), y]))


def test_a_shift_is_bayes_rule(mode):
    p = softmax(shifted(1), axis=1)
    expected = p * TARGET / SOURCE
    found = mode(lambda *shares: jaxcal.shift_prior(*shares)(p))(SOURCE, np.array([70, 20, 10, 0]))
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), rtol=1e-5)


def test_base_rates_and_pairs_are_the_same_and_certainty_stays():
    p = np.array([0, 0.9, 1])
    for shift in (jaxcal.shift_prior(0.5, 0.1), jaxcal.shift_prior([0.5, 0.5], [0.9, 0.1])):
        np.testing.assert_allclose(shift(p), [0, 0.5, 1], rtol=1e-6)
        np.testing.assert_allclose(shift(np.stack([1 - p, p], 1))[:, 0], [1, 0.5, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "target"),
    [(0, 0.5), (0.5, 5), ([0.1, 0.2], 0.5), (TARGET, SOURCE), (SOURCE, 0.5), (0.5, [np.nan, 1])],
)
def test_what_is_no_prior_is_refused(source, target):
    with pytest.raises(jaxcal.InputError, match="must be"):
        jaxcal.shift_prior(source, target)


@pytest.mark.parametrize("signal", [0.2, 1, 30])
def test_the_estimate_is_where_em_ends(signal, mode):
    z = shifted(signal)
    given = np.where(W[:, None] > 0, z, np.nan)
    found = mode(jaxcal.estimate_prior)(logits=given, sample_weight=W, source=SOURCE)
    assert found.status == jaxcal.Status.OK
    np.testing.assert_allclose(found.prior, by_em(softmax(z, axis=1), W, SOURCE), rtol=1e-3)


def test_a_base_rate_is_estimated_and_matched():
    source = np.array([0.99, 0.01])
    p = expit(np.diff(shifted(2, source, [0.9, 0.1]))[:, 0])
    expected = by_em(np.stack([1 - p, p], 1), np.ones(500), source)[1]
    assert jaxcal.estimate_prior(p, source=0.01).prior == pytest.approx(expected, rel=1e-4)
    assert jaxcal.match_prior(p, 0.3)(p).mean() == pytest.approx(0.3, rel=1e-5)


def test_many_classes():
    rng = np.random.default_rng(2)
    source, target = rng.dirichlet(np.full(80, 5), 2)
    p = softmax(shifted(3, source, target), axis=1)
    found = jaxcal.estimate_prior(p, source=source).prior
    np.testing.assert_allclose(found, by_em(p, np.ones(500), source), rtol=1e-3)
    np.testing.assert_allclose(jaxcal.match_prior(p)(p).mean(axis=0), 1 / 80, rtol=1e-4)


@pytest.mark.parametrize("bias", [0, 100])
def test_matching_gives_the_prior_however_biased_the_model(bias, mode):
    z = shifted(2) + bias * np.arange(4)
    shift = mode(jaxcal.match_prior)(logits=z, prior=SOURCE, sample_weight=W)
    assert shift.status == jaxcal.Status.OK
    np.testing.assert_allclose(W @ softmax(z + shift.bias, axis=1) / W.sum(), SOURCE, rtol=1e-4)


def test_what_cannot_be_estimated_or_matched_says_so():
    with pytest.warns(jaxcal.CalibrationWarning, match="same prediction"):
        assert jaxcal.estimate_prior([0.3] * 9, source=0.1).prior == pytest.approx(0.1)
    with pytest.warns(jaxcal.CalibrationWarning, match="no shift"):
        assert jaxcal.match_prior([1, 1, 1, 0.2]).status == jaxcal.Status.MAX_ITER
    with pytest.raises(jaxcal.InputError, match="row 1"):
        jaxcal.estimate_prior([0.3, np.nan], source=0.1)


@pytest.mark.slow
def test_the_derivatives_are_those_of_the_optima():
    z = np.float32(shifted(2))

    def figures(scale):
        prior = jaxcal.estimate_prior(logits=scale * z, source=SOURCE).prior
        return prior[0], jaxcal.match_prior(logits=scale * z)(logits=z[0])[0]

    both = jax.jit(lambda scale: (figures(scale), jax.jacrev(figures)(scale)))
    expected = np.subtract(both(1.01)[0], both(0.99)[0]) / 0.02
    np.testing.assert_allclose(both(1.0)[1], expected, rtol=0.01)


def test_each_shard_can_have_its_own_estimate():
    def estimate(z):
        return jaxcal.estimate_prior(jax.nn.softmax(z), source=SOURCE).prior

    mesh, rows, z = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.P("rows"), shifted(1)
    found = jax.jit(jax.shard_map(estimate, mesh=mesh, in_specs=rows, out_specs=rows))(z)
    np.testing.assert_allclose(found, by_em(softmax(z, axis=1), np.ones(500), SOURCE), rtol=1e-3)


def test_a_class_that_is_ruled_out_is_stored_as_null(tmp_path):
    shift, path = jaxcal.shift_prior(SOURCE, TARGET), tmp_path / "config.json"
    jaxcal.save_calibration(path, {"head": shift})
    assert shift.to_entry()["bias"][3] is None
    np.testing.assert_array_equal(jaxcal.load_calibration(path)["head"].bias, shift.bias)


@pytest.mark.slow
def test_the_estimate_is_nearly_as_good_as_the_truth_on_real_shifts():
    if not (DATA / "cifar10_probs.npy").exists():
        pytest.skip(f"the real predictions are not in {DATA}")
    y, p = (np.load(DATA / f"cifar10_{part}.npy") for part in ("labels", "probs"))
    q = np.asarray(jaxcal.fit_temperature(y[:5000], p[:5000], intercept=True)(p[5000:]))
    source, y, rng, gaps = np.bincount(y[:5000]), y[5000:], np.random.default_rng(0), []
    for target in rng.dirichlet(np.full(10, 0.5), 5):
        chance = (target / np.bincount(y))[y]
        rows = rng.choice(5000, 2000, p=chance / chance.sum())
        found = jaxcal.estimate_prior(q[rows], source=source).prior
        losses = [loss(y[rows], jaxcal.shift_prior(source, x)(q[rows])) for x in (found, target)]
        gaps.append(losses[0] - losses[1])
        assert losses[0] < loss(y[rows], q[rows]) - 0.01
    assert np.mean(gaps) < 0.01


def test_matching_removes_a_language_models_bias():
    if not (path := DATA / "agnews_gpt2.npz").exists():
        pytest.skip(f"the real predictions are not in {DATA}")
    with np.load(path) as data:
        y, z = data["labels"], data["logits"]
    assert loss(y, softmax(z, axis=1)) == pytest.approx(1.128, abs=1e-3)
    assert loss(y, jaxcal.match_prior(logits=z)(logits=z)) == pytest.approx(0.857, abs=1e-3)


@pytest.mark.parametrize("deepest", [-3, -40, -95])
def test_probabilities_are_shifted_and_matched_as_their_logarithms_are(deepest):
    p = np.float32(softmax(shifted(1) + np.array([0, 0, 1, deepest]), axis=1))
    shift = jaxcal.match_prior(np.where(W[:, None] > 0, p, np.nan), SOURCE, sample_weight=W)
    expected = p * np.exp(np.float64(shift.bias))
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(W @ expected / W.sum(), SOURCE, rtol=1e-4)
    np.testing.assert_allclose(shift(p), expected, rtol=1e-4)


@pytest.mark.slow
def test_many_rows_start_from_a_few_even_if_those_are_masked():
    p = np.tile(np.float32(softmax(shifted(2), axis=1)), (270, 1))
    for keep in (np.ones(len(p), bool), np.arange(len(p)) % 17 > 0):
        bias = np.float64(jaxcal.match_prior(p, sample_weight=keep).bias)
        np.testing.assert_allclose(softmax(np.log(p[keep]) + bias, 1).mean(0), 0.25, rtol=1e-4)


@pytest.mark.slow
def test_multiplying_agrees_with_logarithms_in_batches_and_derivatives():
    z = np.float32(shifted(1))

    def figures(scale, name):
        given = {name: jax.nn.softmax(scale * z) if name == "y_pred" else scale * z}
        each_row = jax.vmap(lambda t: jaxcal.shift_prior(SOURCE, t))(jax.nn.softmax(z[::-1]))
        return jaxcal.match_prior(**given)(**given)[0], each_row(**given)[0]

    def slopes(name):
        return jax.vmap(jax.jacrev(lambda scale: figures(scale, name)))(np.float32([1, 2]))

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        found, expected = jax.jit(lambda: (slopes("y_pred"), slopes("logits")))()
    np.testing.assert_allclose(found, expected, atol=1e-4)
