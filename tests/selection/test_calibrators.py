import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxcal
from jaxcal import Fault, Status
from tests import oracles

KEY = jax.random.key(0)
THREE = ["none", "temperature", "platt"]
EXACT = functools.partial(jaxcal.fit_temperature, guard=False)
Y, S = oracles.binary(n=1000, slope=0.5, shift=1.0)


def select(y=Y, s=S, candidates=THREE, **options):
    return jaxcal.select_calibrator(KEY, y, logits=s, candidates=candidates, **options)


class Shift(jaxcal.Calibrator):
    binary_only = True
    shift: float

    def transform(self, logits):
        return logits + self.shift

    @classmethod
    def estimate(cls, targets, logits, weights):
        def step(shift, _):
            q = jax.nn.sigmoid(logits + shift)
            return shift + weights @ (targets - q) / (weights @ (q * (1 - q))), None

        return cls(jax.lax.scan(step, 0.0, length=10)[0])


def test_the_table_is_that_of_a_float64_cross_validation(strict):
    w = np.arange(1000) % 3
    fold = np.asarray(jaxcal.assign_folds(jax.random.split(KEY)[0], 1000, mask=w > 0))
    logits = np.tile(np.float64(S), (3, 1))
    for held in fold == np.arange(5)[:, None]:
        a, b = oracles.platt(Y, S, w=w * ~held)
        logits[1:, held] = S[held] / oracles.temperature(Y, S, w * ~held), a * S[held] + b
    losses = -special.log_expit((2 * Y - 1) * logits)
    gaps = losses - losses[2]
    errors = np.linalg.norm(w * (gaps - gaps @ w[:, None] / w.sum()), axis=1) / w.sum()

    found = select(s=np.where(w > 0, S, np.nan), sample_weight=w)
    assert (found.names, found.name, found.status) == (tuple(THREE), "platt", Status.OK)
    np.testing.assert_allclose(found.cv_losses, losses @ w / w.sum(), atol=1e-5)
    np.testing.assert_allclose(found.standard_errors, errors, atol=1e-5)
    curve = found.calibrator
    np.testing.assert_allclose([curve.a, curve.b], oracles.platt(Y, S, w=w), rtol=1e-4)
    assert found.corrected_loss == pytest.approx(float(found.cv_losses[2]), abs=0.005)
    assert found.interval[0] < found.corrected_loss < found.interval[1]


@pytest.mark.parametrize(
    ("slope", "shift", "name"), [(1, 0, "none"), (0.4, 0, "temperature"), (0.4, 1, "platt")]
)
def test_the_simplest_that_is_right_is_usually_chosen(slope, shift, name):
    chosen = [select(*oracles.binary(seed, 500, slope, shift), draws=1).name for seed in range(40)]
    assert chosen.count(name) >= 32


def test_the_corrected_loss_is_that_on_new_data_and_the_interval_covers_it():
    y, s = oracles.binary(1000, 30_000, 0.7, 0.3)
    errors, covered = [], []
    for seed in range(100):
        found = select(*oracles.binary(seed, 200, 0.7, 0.3), draws=200)
        curve = jax.device_get(found.calibrator)
        u = curve.a * s + curve.b if found.name == "platt" else s / curve.temperature
        true = -special.log_expit((2 * y - 1) * u).mean()
        errors.append(found.corrected_loss - true)
        covered.append(found.interval[0] < true < found.interval[1])
    assert abs(np.mean(errors)) < 3 * np.std(errors) / 10
    assert np.mean(covered) >= 0.93


@pytest.mark.slow
def test_an_intercept_is_not_flattered_by_the_folds():
    """With stratified folds, it would seem better than it is by 9 / 200, and win."""
    errors, chosen = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        z = 0.5 * rng.standard_normal((5200, 10), np.float32)
        y = (z + rng.gumbel(size=z.shape)).argmax(-1)
        found = select(y[:200], z[:200], ["none", "temperature_intercept"])
        fitted = jax.device_get(found.calibrators[1])
        harm = oracles.log_loss(y[200:], z[200:] / fitted.temperature + fitted.bias)
        harm -= oracles.log_loss(y[200:], z[200:])
        errors.append(found.cv_losses[1] - found.cv_losses[0] - harm)
        chosen.append(found.name)
    assert abs(np.mean(errors)) < 0.02
    assert chosen.count("none") >= 27


def test_a_users_loss_must_be_a_mean_of_rows():
    def doubled(*args, **kwargs):
        return 2 * jaxcal.brier_score(*args, **kwargs)

    found = select(candidates=["none"], loss=doubled)
    assert found.cv_losses[0] == pytest.approx(2 * np.mean((special.expit(S) - Y) ** 2), rel=1e-5)
    with pytest.raises(jaxcal.InputError, match="weighted mean of a loss for each row"):
        select(loss=jaxcal.calibration_error)


def test_a_choice_read_under_jit_can_be_stored(tmp_path):
    chosen = jax.jit(lambda found: found.calibrator)(found := select())
    jaxcal.save_calibration(tmp_path / "config.json", {"risk": chosen})
    loaded = jaxcal.load_calibration(tmp_path / "config.json")["risk"]
    assert (loaded.a, loaded.b) == (found.calibrator.a, found.calibrator.b)


def held_out_loss(calibrator, y, s):
    q = np.float64(calibrator(logits=s))
    return -np.mean(np.log(np.where(y, q, 1 - q)))


def test_rows_that_separate_rightly_are_shifted():
    y = np.arange(1200) % 50 == 0
    s = np.float32(np.random.default_rng(0).normal(1 + 8 * y))
    found = select(y[:200], s[:200], None)
    assert held_out_loss(found.calibrator, y[200:], s[200:]) < 0.02


def test_rows_that_separate_by_luck_give_no_certainty():
    y, s = oracles.binary(n=1000, slope=1, spread=4)
    lucky = np.flatnonzero((s > 0) == y)[:20]
    found = select(y[lucky], s[lucky], None)
    assert (found.statuses == Status.OK).all()
    assert held_out_loss(found.calibrator, y, s) < 1.5 * oracles.log_loss(y, s)


@pytest.mark.parametrize("shift", [0, 4, 30])
def test_the_binary_defaults_are_the_fits_that_they_name(shift):
    y, s = oracles.binary(n=1020, slope=0.5, shift=-2)
    s = s + np.float32(shift)
    found = select(y, s, None)
    assert found.names == ("none", "temperature", "platt", "beta", "spline")
    assert found.name == "platt"
    np.testing.assert_allclose(
        [found.calibrator.a, found.calibrator.b], oracles.platt(y, s), rtol=1e-3
    )
    if shift == 0:
        assert found.calibrators[1].temperature == pytest.approx(oracles.temperature(y, s), 0.01)
    terms = [
        held_out_loss(found.fold_calibrators[1][fold], y[held], s[held]) * held.mean()
        for fold, held in enumerate(np.asarray(found.folds) == np.arange(5)[:, None])
    ]
    assert sum(terms) == pytest.approx(float(found.cv_losses[1]), rel=1e-4)


def test_on_few_rows_no_score_gets_a_certainty():
    found = select(Y[:200], S[:200], None)
    q = np.array([fit(logits=np.float32([-1e4, 1e4])) for fit in found.calibrators[1:]])
    np.testing.assert_allclose(q, [[0.5 / 201, 1 - 0.5 / 201]] * 4, rtol=1e-5)
    held_out = oracles.log_loss(Y[:200], found.held_out(logits=S[:200]))
    assert held_out == pytest.approx(float(found.cv_losses[found.best]), rel=1e-5)


def test_held_out_logits_have_the_cross_validated_loss():
    found = select()
    assert oracles.log_loss(Y, found.held_out(logits=S)) == pytest.approx(
        float(found.cv_losses[2]), 1e-5
    )
    assert found.to_frame()["chosen"].tolist() == [False, False, True]
    assert "platt" in repr(found)
    with pytest.raises(jaxcal.InputError, match="1000 rows"):
        found.held_out(logits=S[1:])


def test_certainty_that_few_rows_cannot_support_is_not_chosen():
    s = np.linspace(-3, 3, 60, dtype=np.float32)
    y = s > 0
    y[[28, 29, 30, 31]] ^= True  # The only mistakes are narrow ones.
    found = select(y, s, ["none", EXACT])
    assert (found.statuses == Status.OK).all()
    assert found.cv_losses[0] - found.cv_losses[1] > 2 * found.standard_errors[0]
    assert found.name == "none"


def test_doing_nothing_can_be_stored_and_knows_its_layout(tmp_path):
    found = pickle.loads(pickle.dumps(select(*oracles.binary(0, 500, 1))))
    jaxcal.save_calibration(tmp_path / "config.json", {"risk": found.calibrator})
    loaded = jaxcal.load_calibration(tmp_path / "config.json")["risk"]
    assert found.name == "none"
    np.testing.assert_allclose(loaded([0.1, 0.7]), [0.1, 0.7], rtol=1e-6)
    with pytest.raises(jaxcal.InputError, match="Binary"):
        found.calibrator(np.full((2, 4, 4), 0.25))


def test_a_users_calibrator_competes_and_one_that_fails_cannot_win():
    y, s = oracles.binary(n=1000, slope=1, shift=1.5)
    found = select(y, s, [Shift, jaxcal.fit_temperature, "none"])
    assert found.names == ("Shift", "temperature", "none")
    assert found.calibrator.shift == pytest.approx(1.5, abs=0.25)

    def broken(*_, **__):
        return Shift(jnp.nan)

    with pytest.warns(jaxcal.CalibrationWarning, match="bad gave no finite loss"):
        found = select(y, s, {"bad": broken, "mine": Shift.fit, "raw": "none"})
    assert (found.name, found.statuses[0]) == ("mine", Status.INVALID_INPUT)
    assert np.isfinite(found.standard_errors[1:]).all()
    with pytest.raises(jaxcal.InputError, match="Every candidate"):
        select(y, s, [broken])


@pytest.mark.slow
def test_under_jit_and_vmap_it_equals_padded_plain_calls():
    def calibrate(y, s):
        found = select(y, s, ["none", "platt"], loss=jaxcal.brier_score)
        return found.best, found.corrected_loss, found.interval, found.calibrator(logits=s)

    (y, s), both = oracles.binary(0, 1000, 1), jax.jit(jax.vmap(calibrate))
    batch = both(np.stack([y, Y, Y + 1]), np.stack([s, S, S]))
    np.testing.assert_array_equal(batch[0][:2], [0, 1])
    for index, plain in enumerate([calibrate(y, s), calibrate(Y, S)]):
        for traced, expected in zip(batch, plain, strict=True):
            np.testing.assert_allclose(traced[index], expected, atol=1e-5)
    assert np.isnan(batch[1][2])
    assert np.isnan(batch[3][2]).all()


@pytest.mark.slow
def test_copies_of_rows_in_groups_add_no_certainty():
    y, s, names = Y[:100], S[:100], np.array([f"p{i:03}" for i in range(100)])
    loss = {"loss": jaxcal.brier_score}  # With log loss, the rule of choice also counts the rows.
    once = select(y, s, ["none", EXACT], groups=names, **loss)
    copied = select(
        *(x.repeat(10) for x in (y, s)), ["none", EXACT], groups=names.repeat(10), **loss
    )
    for field in ("cv_losses", "standard_errors", "interval"):
        np.testing.assert_allclose(getattr(copied, field), getattr(once, field), atol=1e-5)
    with pytest.warns(jaxcal.CalibrationWarning, match="With 6 groups"):
        select(candidates=["none"], groups=np.arange(1000) % 6)
    with pytest.raises(jaxcal.InputError) as caught:
        select(candidates=["none"], groups=np.arange(1000) % 3)
    assert caught.value.fault == Fault.FOLDS


def test_the_scale_of_sampling_weights_changes_nothing():
    found = select(sample_weight=np.full(1000, 1e-3))
    np.testing.assert_allclose(found.cv_losses, select().cv_losses, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("own_methods")
def test_the_default_candidates_depend_on_the_classes_alone(tmp_path):
    class Mine(jaxcal.Calibrator):
        pass

    Mine.register("mine")
    y, z = oracles.multiclass(n=1000, k=3)
    found = jaxcal.select_calibrator(KEY, y, special.softmax(z + np.float32([3, 0, 0]), -1))
    assert found.names[:3] == ("none", "temperature", "temperature_intercept")
    assert not {"platt", "mine"} & set(found.names)
    assert found.name == "temperature_intercept"
    assert found.calibrator.temperature == pytest.approx(2, rel=0.1)

    p = special.softmax(z * np.float32([2, 1, 0.3]), -1)
    found = jaxcal.select_calibrator(KEY, y, p)
    assert found.name == "curve_matrix_scaling"
    assert oracles.log_loss(y, found.held_out(p)) == pytest.approx(float(found.cv_losses[4]), 1e-4)
    curve = jaxcal.fit_curve_scaling(y, p)
    by_hand = jaxcal.chain(curve, jaxcal.fit_matrix_scaling(y, curve(p)))
    jaxcal.save_calibration(tmp_path / "config.json", {"head": found.calibrator})
    loaded = jaxcal.load_calibration(tmp_path / "config.json")["head"]
    np.testing.assert_allclose(loaded(p), by_hand(p), atol=2e-3)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"candidates": ["plat"]}, jaxcal.InputError, "'none' or a method"),
        ({"candidates": []}, jaxcal.InputError, "one or more"),
        ({"candidates": [functools.partial(jaxcal.fit_platt)] * 2}, jaxcal.InputError, "distinct"),
        ({"candidates": "platt"}, TypeError, "list or a dict"),
        ({"candidates": [jaxcal.Temperature(2.0)]}, TypeError, "class or a fit"),
        ({"candidates": [lambda *_, **__: abs]}, TypeError, "return a jaxcal.Calibrator"),
        ({"y": Y[:4], "s": S[:4]}, jaxcal.InputError, "from 2 to 4"),
        ({"y": Y + 1}, jaxcal.InputError, "out of range"),
        ({"confidence": 95}, ValueError, "confidence"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        select(**options)
