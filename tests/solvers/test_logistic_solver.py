import jax
import numpy as np
import pytest
from scipy import optimize, special

from jaxcal import Status
from jaxcal._src.solvers.bounded_step import Quadratic, minimise_above
from jaxcal._src.solvers.logistic import Problem, solve_intercept, solve_logistic
from tests import oracles

Y, S = oracles.binary(shift=1)
W = np.full(400, 1 / 400, np.float32)


@jax.jit
def intercept(s, y):
    return solve_intercept(Problem(s, y.astype(s.dtype), W, np.float32(0)), np.True_, 100)


def root(s, y):
    s = s.astype(np.float64)
    return optimize.brentq(lambda b: np.sum(special.expit(s + b) - y), -1e5, 1e5, xtol=1e-12)


@pytest.mark.parametrize(
    "s", [S, S + 200, S * 0 - 120, S * 100, -S, np.where(np.arange(400) < 2, 1e8, S)]
)
def test_an_intercept_beside_an_offset(s):
    line = intercept(s, Y)
    assert (line.a, line.status) == (1, Status.OK)
    assert line.b == pytest.approx(root(s, Y), rel=1e-5, abs=1e-4)


def test_the_intercept_is_unbounded_only_with_one_class():
    assert intercept(S, Y * 0).status == Status.SEPARABLE
    assert intercept(S, (S > 0).astype(int)).status == Status.OK


def test_the_gradient_of_an_intercept():
    curvature = special.expit(S + root(S, Y)) * special.expit(-S - root(S, Y))
    found = jax.jit(jax.grad(lambda s: intercept(s, Y).b))(S)
    np.testing.assert_allclose(found, -curvature / curvature.sum(), atol=1e-6)


def test_a_bounded_slope_and_a_penalty_on_the_intercept_alone():
    @jax.jit
    def solve(y):
        problem = Problem(S, y.astype(S.dtype), W, np.float32(0), np.float32(0.1), lower=0.0)
        return solve_logistic(problem, np.True_, 100)

    for y, status in [(Y, Status.OK), (1 - Y, Status.NOT_RISING)]:
        best = optimize.minimize(
            lambda x, y=y: oracles.log_loss(y, x[0] * S.astype(float) + x[1]) + 0.05 * x[1] ** 2,
            [0, 0],
            bounds=[(0, None), (None, None)],
            tol=1e-14,
        )
        assert solve(y) == pytest.approx((*best.x, status), abs=1e-5)


def test_bounded_steps_are_exact():
    rng, solve = np.random.default_rng(0), jax.jit(minimise_above)
    for _ in range(100):
        x = np.cumsum(rng.normal(size=(12, 6)), axis=1)
        y, slopes, bend = rng.normal(size=12), rng.random(6), rng.choice([0, 1, 1e8])
        least = -slopes * (rng.random(6) < 0.7)
        kinks = np.sqrt(bend) * np.diff(np.eye(6), axis=0)
        system = np.vstack([x, kinks]), np.append(y, -kinks @ slopes)
        best = optimize.lsq_linear(*system, (least, np.inf), method="bvls", tol=1e-15).x
        found = solve(Quadratic(x.T @ x, -x.T @ y, bend, slopes), least)
        np.testing.assert_allclose(found, best, atol=2e-4)
