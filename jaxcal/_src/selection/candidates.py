"""Reads the candidates of `select_calibrator`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from jaxcal._src.base.errors import InputError
from jaxcal._src.inputs import arguments
from jaxcal._src.metrics.cross_fitting import Fit
from jaxcal._src.protocol.calibrator import Calibrator
from jaxcal._src.protocol.registry import Method
from jaxcal._src.selection.families import NONE, Curves, Family, Scalings, Single, identity

Candidate: TypeAlias = str | Method | type[Calibrator] | Fit
"""A method or its name, "none", a calibrator's class, or a fit."""

_MOST_MATRIX_CLASSES = 100  # With more, k² weights are slow to fit and seldom help.
_UNKNOWN_COMPLEXITY = 10  # As `Calibrator.register` assumes.


def read_candidates(
    candidates: Iterable[Candidate] | Mapping[str, Candidate] | None, classes: int
) -> list[Family]:
    """The candidates in the order given, or the defaults for so many classes, simplest first."""
    if candidates is None:
        return [Curves() if classes == 2 else Scalings(full=classes <= _MOST_MATRIX_CLASSES)]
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
    return [Single(fit, (name,), (complexity,)) for name, fit, complexity in read]


def _read(candidate: Any) -> tuple[str, Fit, float]:
    """A candidate's name, its fit, and its `Method.complexity`."""
    methods = Calibrator.methods().values()
    if isinstance(candidate, str):
        if candidate == NONE:
            return NONE, _leave_alone, 0
        try:
            candidate = Calibrator.method_named(candidate)
        except InputError as error:
            raise error.within(f"A candidate is {NONE!r} or a method: ") from None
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


def _leave_alone(y_true: Any, y_pred: Any = None, *, logits: Any = None, **_: Any) -> Calibrator:
    return identity(logits if y_pred is None else y_pred)
