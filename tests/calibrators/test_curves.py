"""Beta and the spline, on the inputs that are hard for Platt's curve."""

import warnings

import jax
import numpy as np
import pytest
from scipy import optimize, special

import jaxcal
from jaxcal import Status
from jaxcal._src.calibrators.logistic_family import fit_curve
from jaxcal._src.inputs.reading import read_inputs
from jaxcal._src.passes.faults import prepare
from tests import oracles
from tests.conftest import DATA

Y, S = oracles.binary()
ONES = np.ones(400, np.float32)
FITS = {"beta": jax.jit(jaxcal.fit_beta), "spline": jax.jit(jaxcal.fit_spline)}


def regress(y, x, w, l2, lower, bend=0.0):
    """Slopes and an intercept, by Newton steps that are bounded least squares, in float64."""
    d, x = x.shape[1], np.column_stack([x, np.ones(len(y))])
    rows = np.vstack(
        [np.sqrt(l2) * np.eye(d + 1), np.sqrt(bend) * np.diff(np.eye(d + 1)[:d], 1, 0)]
    )
    aim, lower = rows @ np.append(np.ones(d), 0), np.append(np.broadcast_to(lower, d), -np.inf)

    def loss(theta):
        u = x @ theta
        data = w @ (y * np.logaddexp(0, -u) + (1 - y) * np.logaddexp(0, u))
        return data + np.sum((rows @ theta - aim) ** 2) / 2

    theta = np.append(lower[:d], 0)
    for _ in range(100):
        u = x @ theta
        residual = y * special.expit(-u) - (1 - y) * special.expit(u)
        root = np.sqrt(np.maximum(special.expit(u) * special.expit(-u), 1e-12 * np.abs(residual)))
        target = np.sqrt(w) * residual / np.maximum(root, 1e-300)
        matrix = np.vstack([(np.sqrt(w) * root)[:, None] * x, rows])
        scale = np.linalg.norm(matrix, axis=0) + 1e-300
        system = matrix / scale, np.append(target, aim - rows @ theta)
        bounds = (lower - theta) * scale, np.inf
        step = optimize.lsq_linear(*system, bounds, method="bvls", tol=1e-15).x / scale
        while loss(theta + step) > loss(theta) * (1 + 1e-14):
            step /= 2
        theta = theta + step
    return theta


def regress_guarded(y, x, w, l2, *options):
    """`regress`, then again with half a label moved in the 20 rows nearest the boundary."""
    theta = regress(y, x, w, l2, *options)
    u = x @ theta[:-1] + theta[-1]
    h = w * special.expit(u) * special.expit(-u)
    if l2 == 0 or h @ (u - h @ u / h.sum()) ** 2 > 1000:
        return theta
    ranked = np.sort(np.abs(u[w > 0]))
    so_far = np.cumsum(w[w > 0][np.argsort(np.abs(u[w > 0]))])
    middle, last = ranked[np.searchsorted(so_far, [10, 20])]
    radius = max([min(last, 4 * middle), *ranked[ranked > ranked[0] + 1e-6][:1]])
    near = np.abs(u) <= radius * (1 + 1e-5) + 1e-6
    return regress(y + near * (1 - 2 * y) / (2 * w @ near), x, w, l2, *options)


def beta_oracle(y, s, w=ONES, l2=1e-3):
    def features(s):
        return np.column_stack([special.log_expit(s), -special.log_expit(-s)])

    theta = regress_guarded(y, features(s), w, l2, 0.0)
    return lambda s: special.expit(features(s) @ theta[:-1] + theta[-1])


def spline_oracle(y, s, w=ONES, l2=1e-3):
    def quantile(shares):
        return np.quantile(s[w > 0], shares * (1 - 1e-12), weights=w[w > 0], method="inverted_cdf")

    knots = quantile(np.linspace(0, 1, 10))
    reach = np.ptp(quantile(np.array([0.1, 0.9]))) or np.ptp(knots)
    edges = np.array([-np.inf, *knots[1:-1]]), np.array([*knots[1:-1], np.inf])

    def features(s):
        return np.clip(s[:, None], *edges) - np.clip(0, *edges)

    lower = 0.01 / np.maximum(np.diff(knots), max(reach, 1))
    theta = regress_guarded(y, features(s), w, l2, lower, 0.02 * 9 * reach**2)
    return lambda s: special.expit(features(s) @ theta[:-1] + theta[-1])


ORACLES = {"beta": beta_oracle, "spline": spline_oracle}


def check(method, y, s, w=ONES, l2=1e-3, atol=1e-4):
    curve = FITS[method](y, logits=s, sample_weight=w, l2=l2)
    assert curve.status < Status.MAX_ITER
    wide = s.astype(np.float64)
    expected = ORACLES[method](y, wide, w.astype(np.float64), l2)(wide)
    if curve.status == Status.NOT_RISING:
        assert np.ptp(expected) < 0.02
        expected = np.average(y, weights=w)
    np.testing.assert_allclose(curve(logits=s), expected, atol=atol)
    return curve


def with_outlier(label, value=1e8):
    return np.append(label, Y[1:]), np.append(np.float32(value), S[1:])


ORDER = np.argsort(S)
HARD = {
    "ordinary": (Y, S, Status.OK),
    "huge": (Y, S * 1e8, Status.OK),
    "small": (Y, S * 1e-2, Status.OK),
    "far from 0": (Y, S + 100, Status.OK),
    "right outlier": (*with_outlier(1), Status.OK),
    "wrong outlier": (*with_outlier(0), Status.OK),
    "falling": (1 - Y, S, Status.NOT_RISING),
    "falling in the low tail": (1 - Y, S - 40, Status.NOT_RISING),
    "falling in the high tail": (1 - Y, S + 200, Status.NOT_RISING),
    "falling with ties": (1 - Y, np.sign(S), Status.NOT_RISING),
    "crowded": (Y | (np.arange(400) % 9 > 0), 0.6 + S / 50, Status.OK),
    "rare": (np.isin(np.arange(400), ORDER[[-3, -40]]).astype(int), S - 20, Status.OK),
    "separable": ((S > 1).astype(int), S, Status.OK),
    "separable and wide": ((S > 1).astype(int), S * 1e3, Status.OK),
    "one mistake": ((S > 1) ^ (np.arange(400) == ORDER[240]), S, Status.OK),
    "one class": (Y * 0 + 1, S + 9, Status.SEPARABLE),
    "constant": (Y, S * 0 + 0.5, Status.NO_SIGNAL),
    "two scores": (Y, np.sign(S), Status.OK),
    "mostly tied": (Y, np.where(np.abs(S) > 4.2, S, -1), Status.OK),
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("method", FITS)
def test_hard_cases(method, name):
    y, s, status = HARD[name]
    assert check(method, y.astype(int), s.astype(np.float32)).status == status


@pytest.mark.parametrize("method", FITS)
def test_random_problems(method, strict):
    rng = np.random.default_rng(0)
    for seed in range(20):
        y, s = oracles.binary(seed, slope=np.exp(rng.uniform(-2.3, 1)), shift=rng.uniform(-5, 5))
        s = [s, np.round(s), s**3, np.maximum(s, s / 10)][seed % 4]
        s = s * np.float32(10 ** rng.uniform(-3, 5)) + np.float32(seed % 3 == 0)
        w = rng.integers(0, 4, 400).astype(np.float32)
        check(method, y, s, w, float(rng.choice([1e-3, 1e-3, 10.0])))


@pytest.mark.parametrize("method", FITS)
def test_infinite_logits_on_the_right_side_cost_nothing(method):
    y, s = with_outlier(1, np.inf)
    found = FITS[method](y, logits=s, sample_weight=ONES, l2=1e-3)(logits=s)
    expected = ORACLES[method](Y, S.astype(np.float64), np.append(0, ONES[1:]))(S[1:])
    np.testing.assert_allclose(found, np.append(1, expected), atol=1e-4)


@pytest.mark.parametrize("method", FITS)
def test_no_slope_is_unbounded_even_without_a_penalty(method):
    signs = np.where(np.arange(400) % 2, 1, -1).astype(np.float32)
    tied = np.where(np.arange(400) < 300, 0, signs).astype(np.float32)
    for y, s in [(S > 1, S), (signs > 0, signs), (signs > 0, tied), (signs > 0, tied.clip(0))]:
        curve = FITS[method](y.astype(int), logits=s, sample_weight=ONES, l2=0.0)
        assert curve.status == Status.OK
        nearest = np.float32([s[s < s[y].min() + 1e-9].max(), s[s > s[~y].max()].min()])
        assert np.all(np.abs(special.logit(curve(logits=nearest))) < 8)


@pytest.mark.parametrize("method", FITS)
def test_twenty_rows_that_separate_by_luck(method):
    new_y, new_s = oracles.binary(99, 4000, slope=1, spread=4)
    few = np.float32(np.arange(400) < 20)
    problems = (oracles.binary(seed, slope=1, spread=4) for seed in range(200))
    lucky = [(y, s) for y, s in problems if np.all((y == (s > 0))[:20])]
    curves = [FITS[method](y, logits=s, sample_weight=few, l2=1e-3) for y, s in lucky]
    losses = [oracles.log_loss(new_y, stored_log_odds(c.to_entry(), new_s)) for c in curves]
    assert len(losses) > 3
    assert np.mean(losses) < 0.36  # The truth has 0.29, and the exact optimum over 1.


@pytest.mark.parametrize("method", FITS)
def test_exact_zeros_and_ones(method):
    def fit(y, p):
        return FITS[method](y, p.astype(np.float32))

    y, s = oracles.binary(0, 6000, slope=1, shift=-2, spread=1.5)
    votes = np.random.default_rng(0).binomial(10, special.expit(s - 2)) / 10
    means = np.array([y[votes == v].mean() for v in votes[600:1000]])
    assert np.abs(fit(y[:600], votes[:600])(votes[600:1000]) - means).mean() < 0.03

    p = np.repeat([0.1, 0.3, 0.5, 0.7, 0.9], 120)
    y = (np.tile(np.arange(120), 5) < 120 * p - 0.5).astype(int)
    for least in (0.1, 1e-12):
        p[119], p[-1] = least, 1  # Neither of these rows is an event.
        assert fit(y, p)(0.9) == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_one_program_fits_all_three_curves():
    @jax.jit
    def fit(y, p, index):
        samples = prepare(read_inputs(y, p, None, None))
        return fit_curve(samples, samples.weights, index)

    p = special.expit(S)
    for y, given in [(Y, p), (1 - Y, p), ((S > 1).astype(int), p), (Y, p.round(1))]:
        for index, alone in enumerate([jax.jit(jaxcal.fit_platt), *FITS.values()]):
            fits, log_odds = fit(y, given, index)
            found, expected = fits[index], alone(y, given)
            np.testing.assert_allclose(special.expit(log_odds), expected(given), atol=2e-5)
            assert (found.status, float(found.eps)) == (expected.status, float(expected.eps))
            np.testing.assert_allclose(found(p), expected(p), atol=2e-5)


@pytest.mark.parametrize("scale", [1e-8, 1e-5, 1e-3])
def test_beta_on_tiny_scores_is_platts_curve(scale):
    curve = FITS["beta"](Y, logits=S * scale, sample_weight=ONES, l2=0.0)
    a, b = oracles.platt(Y, S, 0)
    assert curve.status == Status.OK
    np.testing.assert_allclose(curve(logits=S * scale), special.expit(a * S + b), atol=2e-4)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_spline_has_no_scale(scale):
    plain, scaled = (
        FITS["spline"](Y, logits=s, sample_weight=ONES, l2=0.0) for s in (S, S * scale)
    )
    np.testing.assert_allclose(scaled(logits=S * scale), plain(logits=S), atol=1e-5)


def test_the_spline_keeps_scores_apart_where_the_data_fall():
    y = np.where(np.abs(S) < 2, S < 0, Y).astype(int)
    with warnings.catch_warnings(action="error"):
        curve = check("spline", y, S)
    assert 0 < curve.slopes.min() < 0.01
    assert (np.diff(curve(logits=np.linspace(-9, 9, 400, dtype=np.float32))) > 0).all()


def test_a_stiff_spline_is_platts_curve():
    curve = jaxcal.fit_spline(Y, logits=S, smoothness=1e9, l2=0.0)
    a, b = oracles.platt(Y, S, 0)
    np.testing.assert_allclose([*curve.slopes, curve.intercept], [a] * 9 + [b], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", FITS)
def test_gradients_match_finite_differences(method):
    def at_one(s, w, y):
        return FITS[method](y, logits=s, sample_weight=jaxcal.Counts(w), l2=1e-3)(logits=1.0)

    gradient = jax.jit(jax.grad(at_one, (0, 1)))
    d_s, d_w = np.random.default_rng(0).normal(size=(2, 400))
    w = (ONES + np.arange(400) / 997).astype(np.float32)
    # In the second case a slope is at its bound.
    for y in (Y, np.where(S > 1, np.arange(400) % 3 == 0, Y).astype(int)):
        by_s, by_w = gradient(S, w, y)
        ends = [ORACLES[method](y, S + h * d_s, w + h * d_w)(np.ones(1))[0] for h in (1e-6, -1e-6)]
        assert by_s @ d_s + by_w @ d_w == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", FITS)
def test_many_rows_start_from_a_subsample(method):
    for y, s in [(Y, S), with_outlier(0, 1e3)]:
        curve = FITS[method](np.tile(y, 250), logits=np.tile(s, 250))
        expected = ORACLES[method](y, s.astype(np.float64), 250.0 * ONES)(s)
        np.testing.assert_allclose(curve(logits=s), expected, atol=1e-4)


def test_beta_on_a_real_table():
    path = DATA / "calzone_subgroups.csv"
    if not path.exists():
        pytest.skip("the tables are not in JAXCAL_TEST_DATA")
    table = np.genfromtxt(path, delimiter=",", names=True)
    curve = jaxcal.fit_beta(table["label"], table["proba_1"])
    assert (curve.a, curve.b, curve.c) == pytest.approx((0.63998, 0.69710, -0.07962), abs=2e-5)


def test_beta_agrees_with_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    p = special.expit(S.astype(np.float64))
    x = np.column_stack([np.log(p), -np.log1p(-p), ONES])
    curve = FITS["beta"](Y, logits=S, sample_weight=ONES, l2=0.0)
    expected = sm.GLM(Y, x, sm.families.Binomial()).fit().params
    np.testing.assert_allclose([curve.a, curve.b, curve.c], expected, atol=1e-5)


@pytest.mark.parametrize("rises", [True, False])
def test_beta_agrees_with_betacal(rises):
    peer = pytest.importorskip("betacal").BetaCalibration()
    y = Y if rises else np.where(S > 1, np.arange(400) % 3 == 0, Y).astype(int)
    p = special.expit(S.astype(np.float64))
    curve = FITS["beta"](y, logits=S, sample_weight=ONES, l2=0.0)
    assert (curve.b > 0) == rises
    np.testing.assert_allclose(curve(logits=S), peer.fit(p, y).predict(p), atol=1e-3)


def test_the_spline_agrees_with_splinator():
    peer = pytest.importorskip("splinator.estimators").LinearSplineLogisticRegression
    curve = jaxcal.fit_spline(Y, logits=S, knots=4, smoothness=0.0, l2=0.0)
    knots, column = np.asarray(curve.knots[1:-1], float), S[:, None].astype(float)
    theirs = peer(n_knots=None, knots=knots, monotonicity="increasing", C=1e9).fit(column, Y)
    np.testing.assert_allclose(curve(logits=S), theirs.predict(column), atol=1e-4)


def stored_log_odds(entry, s):
    """The formulas of docs/storage.md."""
    if entry["method"] == "beta":
        return entry["a"] * special.log_expit(s) - entry["b"] * special.log_expit(-s) + entry["c"]
    inner = entry["knots"][1:-1]
    segments = zip(entry["slopes"], [-np.inf, *inner], [*inner, np.inf], strict=True)
    rises = (a * (np.clip(s, low, high) - np.clip(0, low, high)) for a, low, high in segments)
    return entry["intercept"] + sum(rises)


@pytest.mark.parametrize("method", FITS)
def test_log_probabilities_are_exact_in_the_tails(method):
    curve = FITS[method](Y, logits=S, sample_weight=ONES, l2=1e-3)
    s = np.array([-1e20, -1e4, -300, -40, 0, 40, 1e4, 1e20], np.float32)
    u = stored_log_odds(curve.to_entry(), s.astype(np.float64))
    found = curve.log_probabilities(logits=np.stack([0 * s, s], -1))
    np.testing.assert_allclose(found, special.log_expit(np.stack([-u, u], -1)), 2e-5, 1e-37)


def test_the_first_column_orders_rows_whose_second_has_rounded_to_one():
    s = np.array([18, 20, 30], np.float32)
    curve = jaxcal.Beta(1.0, 0.1, 0.0)
    found = curve(special.expit(np.stack([-s, s], -1)))
    np.testing.assert_allclose(found[:, 1], special.expit(0.1 * s), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["beta", "spline", "centered_isotonic"])
def test_a_fit_is_exported_for_any_number_of_rows(method):
    @jax.jit
    def refitted(y, s):
        return jaxcal.Calibrator.method_named(method).fit(y, logits=s)(logits=s)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    program, y = jax.export.export(refitted)(rows, rows), Y.astype(np.float32)
    np.testing.assert_allclose(program.call(y, S), refitted(y, S), atol=1e-5)


def test_refusals():
    for fit in (jaxcal.fit_beta, jaxcal.fit_spline):
        with pytest.raises(jaxcal.InputError, match="top_label"):
            fit([0], [[0.2, 0.3, 0.5]])
    with pytest.raises(jaxcal.InputError, match="knots must be from 2 to 100"):
        jaxcal.fit_spline(Y, logits=S, knots=1)
    for fit in FITS.values():
        assert fit(Y, logits=S, sample_weight=ONES, l2=-1.0).status == Status.INVALID_INPUT


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"knots": [0, 1], "slopes": [1, 1]}, "2 .knots. and 2"),
        ({"knots": [1, 0], "slopes": [1]}, "must rise"),
    ],
)
def test_a_damaged_spline(entry, complaint):
    with pytest.raises(jaxcal.InputError, match=complaint):
        jaxcal.Spline.from_entry(entry | {"intercept": 0})
