"""Calibrators that one compiled program fits, with a traced index to say which.

Compiling is most of a first call, so the default candidates share all that they can.
"""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcal._src.base.status import Status
from jaxcal._src.calibrators.affine import Affine, scale_after, with_intercept
from jaxcal._src.calibrators.chain import Chain
from jaxcal._src.calibrators.curve_scaling import CurveScaling, curve_after
from jaxcal._src.calibrators.logistic_family import fit_curve
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.calibrators.tempering import uniform_share
from jaxcal._src.inputs.arguments import is_traced
from jaxcal._src.inputs.predictions import EPS, Predictions
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.cross_fitting import Fit, fit_on
from jaxcal._src.protocol import floors
from jaxcal._src.protocol.calibrator import Calibrator, as_logits, calibrated, with_layout
from jaxcal._src.solvers.intercept import find_earned_intercept
from jaxcal._src.solvers.shared_curve import KNOTS
from jaxcal._src.solvers.temperature import find_optimum

NONE = "none"
_FEW_ROWS = 1000.5

Fitted = tuple[tuple[Calibrator, ...], Predictions]
"""A calibrator for each name, of which only the one asked for counts; and its predictions."""


class Family(Protocol):
    """Candidates with their names and their `Method.complexity`. It is static, so is hashable."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def complexities(self) -> tuple[float, ...]: ...

    def fit(self, samples: Samples, weights: jax.Array, index: jax.Array) -> Fitted:
        """Fits a member under `weights`, and applies it to all the samples."""
        ...


@dataclasses.dataclass(frozen=True)
class Single:
    """Any fit, alone. Its name and complexity are no part of its program."""

    function: Fit
    names: tuple[str, ...] = dataclasses.field(compare=False)
    complexities: tuple[float, ...] = dataclasses.field(compare=False)

    def fit(self, samples: Samples, weights: jax.Array, index: jax.Array) -> Fitted:
        found = fit_on(self.function, samples, weights)
        if not isinstance(found, Calibrator):
            raise TypeError(f"A candidate must return a jaxcal.Calibrator, got {found!r}.")
        return (with_layout(found, samples.raw.columns),), calibrated(found, samples.predictions)


@dataclasses.dataclass(frozen=True)
class Curves:
    """The defaults for two classes, which are one logistic regression on other features.

    On few rows each fit is smoothed. A curve can be far too sure beyond the scores that it saw,
    where no fold can show it.
    """

    names = NONE, "temperature", "platt", "beta", "spline"
    complexities = 0, 1, 2, 3, 10

    def fit(self, samples: Samples, weights: jax.Array, index: jax.Array) -> Fitted:
        (*curves, temperature), u = fit_curve(samples, weights, (index + 2) % 4)
        s = jnp.where(samples.total <= _FEW_ROWS, uniform_share(jnp.sum(weights)), 0)
        same = identity(samples.raw)
        mix = dataclasses.replace(same, smoothing=s, eps=0.0)
        chains = [with_layout(Chain((curve, mix)), same.fitted_columns) for curve in curves]

        one, zero = ((1 - s) * jax.nn.sigmoid(x) + s / 2 for x in (u, -u))
        u = jnp.where(s > 0, jnp.log(one / zero), u)
        u = jnp.where(index > 0, u, calibrated(same, samples.predictions).logits())
        fits = same, dataclasses.replace(temperature, smoothing=s), *chains
        return fits, as_logits(u, samples.raw)


@dataclasses.dataclass(frozen=True)
class Scalings:
    """The defaults for more classes. Each takes some of the stages of the last.

    Attributes:
        full: Whether the last ends in matrix scaling, or else in vector scaling.
    """

    full: bool
    complexities = 0, 1, 1.5, 4.5, 11.5

    @property
    def names(self) -> tuple[str, ...]:
        last = "curve_matrix_scaling" if self.full else "curve_vector_scaling"
        return NONE, "temperature", "temperature_intercept", "curve_scaling", last

    def fit(self, samples: Samples, weights: jax.Array, index: jax.Array) -> Fitted:
        fitting, floor = floors.settle(
            samples._replace(weights=weights), EPS, learn=True, clip=False
        )
        first, k = find_optimum(fitting, guarded=True), samples.raw.classes
        one, ok = jnp.ones_like(first.beta), jnp.int32(Status.OK)
        straight = CurveScaling(1 / first.beta, jnp.full(len(KNOTS) + 1, one), first.status)
        curve = lax.cond(index >= 3, lambda: curve_after(fitting, first), lambda: straight)
        given = floors.apply(samples.predictions, floor, clip=False).logits()
        z = lax.cond(index >= 3, curve.transform, lambda z: z, given)

        second = fitting._replace(raw=as_logits(z, samples.raw), summary=None)
        wanted = second.valid & ((index == 2) | (index == 4))
        earned = find_earned_intercept(second._replace(valid=wanted))
        ones = jnp.full(k, one)
        neutral = Affine(one, 0 * one, jnp.diag(ones) if self.full else ones, 0 * ones, ok)
        last = lax.cond(
            index == 4, lambda: scale_after(earned, second, full=self.full), lambda: neutral
        )
        shifted = with_intercept(1 / earned.beta, earned.bias, earned.status, floor)
        curve, last = dataclasses.replace(curve, eps=floor), dataclasses.replace(last, eps=0.0)
        plain = Temperature(1 / first.beta, 0 * one, first.status, floor)
        fits: Any = identity(samples.raw), plain, shifted, curve, Chain((curve, last))
        maps = [lambda z: z, plain.transform, shifted.transform, lambda z: z, last.transform]
        fitted = as_logits(lax.switch(index, maps, z), samples.raw)
        return tuple(with_layout(each, k) for each in fits), fitted


def simplified(fitted: Calibrator) -> Calibrator:
    """A curve without the step that follows it, where that is known to smooth nothing."""
    match fitted:
        case Chain(steps=(curve, Temperature(temperature=t, smoothing=s, eps=0.0))):
            if not is_traced((t, s)) and np.array_equal(t, 1) and np.array_equal(s, 0):
                return curve
    return fitted


def identity(given: Predictions) -> Temperature:
    """The calibrator that changes nothing."""
    one = jnp.ones((), given.dtype)
    return Temperature(one, 0 * one, jnp.int32(Status.OK), fitted_columns=given.columns)
