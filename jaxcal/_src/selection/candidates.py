"""Reads the candidates of `select_calibrator`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp

from jaxcal._src.base.errors import InputError
from jaxcal._src.base.status import Status
from jaxcal._src.calibrators.logistic_family import fit_curve
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.inputs.samples import Samples
from jaxcal._src.metrics.cross_fitting import Fit, fit_on
from jaxcal._src.protocol.calibrator import Calibrator, as_logits, calibrated, with_layout
from jaxcal._src.protocol.registry import Method

Candidate: TypeAlias = str | Method | type[Calibrator] | Fit
"""A method or its name, "none", a calibrator's class, or a fit."""

_NONE = "none"
_UNKNOWN_COMPLEXITY = 10  # As `Calibrator.register` assumes.


class Family(Protocol):
    """Candidates that are fitted by one compiled program. It is static, so must be hashable."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def complexities(self) -> tuple[float, ...]: ...

    def fit(
        self, samples: Samples, weights: jax.Array, index: jax.Array
    ) -> tuple[tuple[Calibrator, ...], Predictions]:
        """A calibrator for each name, of which only that at `index` counts; and its predictions."""
        ...


@dataclasses.dataclass(frozen=True)
class _Single:
    """A family of one. Its name and complexity are no part of its program."""

    function: Fit
    names: tuple[str, ...] = dataclasses.field(compare=False)
    complexities: tuple[float, ...] = dataclasses.field(compare=False)

    def fit(
        self, samples: Samples, weights: jax.Array, index: jax.Array
    ) -> tuple[tuple[Calibrator, ...], Predictions]:
        found = fit_on(self.function, samples, weights)
        if not isinstance(found, Calibrator):
            raise TypeError(f"A candidate must return a jaxcal.Calibrator, got {found!r}.")
        return (with_layout(found, samples.raw.columns),), calibrated(found, samples.predictions)


@dataclasses.dataclass(frozen=True)
class _Curves:
    """The defaults for two classes, which are one logistic regression on other features."""

    names = _NONE, "temperature", "platt", "beta", "spline"
    complexities = 0, 1, 2, 3, 10

    def fit(
        self, samples: Samples, weights: jax.Array, index: jax.Array
    ) -> tuple[tuple[Calibrator, ...], Predictions]:
        (*curves, temperature), log_odds = fit_curve(samples, weights, (index + 2) % 4)
        identity = _identity(samples.raw)
        log_odds = jnp.where(
            index > 0, log_odds, calibrated(identity, samples.predictions).logits()
        )
        return (identity, temperature, *curves), as_logits(log_odds, samples.raw)


def read_candidates(
    candidates: Iterable[Candidate] | Mapping[str, Candidate] | None, classes: int
) -> list[Family]:
    """The candidates in the order given, or the defaults for so many classes, simplest first."""
    if candidates is None and classes == 2:
        return [_Curves()]
    if candidates is None:
        scalings = [
            "temperature_intercept",
            "matrix_scaling" if classes <= 100 else "vector_scaling",
        ]
        candidates = [_NONE, "temperature", *scalings]
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        raise TypeError(f"candidates must be a list or a dict, got {candidates!r}.")
    if isinstance(candidates, Mapping):
        read = [(str(name), *_read(each)[1:]) for name, each in candidates.items()]
    else:
        read = [_read(each) for each in candidates]
    names = [name for name, _, _ in read]
    if not names or len(set(names)) < len(names):
        complaint = f"must be one or more, of distinct names, got {names}. A dict names them."
        raise arguments.bad_option("candidates", complaint)
    return [_Single(fit, (name,), (complexity,)) for name, fit, complexity in read]


def _read(candidate: Any) -> tuple[str, Fit, float]:
    """A candidate's name, its fit, and its `Method.complexity`."""
    methods = Calibrator.methods().values()
    if isinstance(candidate, str):
        if candidate == _NONE:
            return _NONE, _leave_alone, 0
        try:
            candidate = Calibrator.method_named(candidate)
        except InputError as error:
            raise error.within(f"A candidate is {_NONE!r} or a method: ") from None
    elif isinstance(candidate, type) and issubclass(candidate, Calibrator):
        candidate = next((m for m in methods if m.calibrator is candidate), candidate.fit)
    elif isinstance(candidate, Calibrator) or not (
        callable(candidate) or isinstance(candidate, Method)
    ):
        raise TypeError(
            f"A candidate is a method's name, a Calibrator class or a fit, got {candidate!r}."
        )
    candidate = next((method for method in methods if method.fit == candidate), candidate)
    if isinstance(candidate, Method):
        return candidate.name, candidate.fit, candidate.complexity
    function = getattr(candidate, "func", candidate)
    name = getattr(getattr(function, "__self__", function), "__name__", type(function).__name__)
    complexity = next((m.complexity for m in methods if m.fit == function), _UNKNOWN_COMPLEXITY)
    return name, candidate, complexity


def _leave_alone(y_true: Any, y_pred: Any = None, *, logits: Any = None, **_: Any) -> Temperature:
    return _identity(logits if y_pred is None else y_pred)


def _identity(given: Predictions) -> Temperature:
    one = jnp.ones((), given.dtype)
    return Temperature(one, 0 * one, jnp.int32(Status.OK), fitted_columns=given.columns)
