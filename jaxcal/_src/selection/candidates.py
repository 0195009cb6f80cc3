"""Reads the candidates of `select_calibrator`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp

from jaxcal._src.base.status import Status
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.metrics.cross_fitting import Fit
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.registry import Method

Candidate: TypeAlias = str | Method | type[Calibrator] | Fit
"""A method or its name, "none", a calibrator's class, or a fit."""

_NONE = "none"
_UNKNOWN_COMPLEXITY = 10  # As `Calibrator.register` assumes.


class Entrant(NamedTuple):
    """A candidate's name, its fit, and its `Method.complexity`."""

    name: str
    fit: Fit
    complexity: float


def read_candidates(
    candidates: Iterable[Candidate] | Mapping[str, Candidate] | None, classes: int
) -> list[Entrant]:
    """The candidates in the order given, or those tried on so many classes, simplest first."""
    if candidates is None:
        suitable = (method for method in Calibrator.methods().values() if method.suits(classes))
        candidates = [_NONE, *(m for m in suitable if m.tried_on[0] <= classes <= m.tried_on[1])]
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        raise TypeError(f"candidates must be a list or a dict, got {candidates!r}.")
    if isinstance(candidates, Mapping):
        entrants = [_read(each)._replace(name=str(name)) for name, each in candidates.items()]
    else:
        entrants = [_read(each) for each in candidates]
    names = [entrant.name for entrant in entrants]
    if not names or len(set(names)) < len(names):
        complaint = f"must be one or more, of distinct names, got {names}. A dict names them."
        raise arguments.bad_option("candidates", complaint)
    return entrants


def _read(candidate: Any) -> Entrant:
    methods = Calibrator.methods().values()
    if isinstance(candidate, str):
        known = {name: method for method in methods for name in (method.name, *method.aliases)}
        if arguments.choice(candidate, "candidates", [_NONE, *known]) == _NONE:
            return Entrant(_NONE, _leave_alone, 0)
        candidate = known[candidate]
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
        return Entrant(candidate.name, candidate.fit, candidate.complexity)
    function = getattr(candidate, "func", candidate)
    name = getattr(getattr(function, "__self__", function), "__name__", type(function).__name__)
    complexity = next((m.complexity for m in methods if m.fit == function), _UNKNOWN_COMPLEXITY)
    return Entrant(name, candidate, complexity)


def _leave_alone(*_: Any, sample_weight: Any, **__: Any) -> Temperature:
    one = jnp.ones((), sample_weight.dtype)
    return Temperature(one, 0 * one, jnp.int32(Status.OK))
