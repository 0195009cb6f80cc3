"""Calibrators applied one after another."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.calibrators.priors import PriorShift
from jaxcal._src.inputs.predictions import Predictions
from jaxcal._src.protocol import applying, entries
from jaxcal._src.protocol.calibrator import Calibrator, calibrated
from jaxcal._src.protocol.entries import Entry


class Chain(Calibrator):
    """From `chain`. Its status is the most serious of its steps'.

    Attributes:
        steps: The calibrators, in the order in which they are applied.
    """

    steps: tuple[Calibrator, ...]

    @property
    def status(self) -> Any:
        statuses = [step.status for step in self.steps]
        xp: Any = jnp if any(isinstance(x, jax.Array) for x in statuses) else np
        return functools.reduce(xp.maximum, statuses)

    @property
    def required_classes(self) -> int | None:
        return next(filter(None, (step.required_classes for step in self.steps)), None)

    def to_entry(self) -> Entry:
        return {"method": "chain", "steps": [step.to_entry() for step in self.steps]}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        steps = entry.get("steps")
        if not (steps and isinstance(steps, list) and all(isinstance(x, dict) for x in steps)):
            raise entries.damaged(f'"steps" must be a list of entries, got {steps!r:.40}')
        return cls(chain(*(_class_of(step).from_entry(step) for step in steps)).steps)

    def summary(self) -> str:
        return "; then ".join(step.summary() or type(step).__name__ for step in self.steps)

    def _calibrate(self, predictions: Predictions) -> Predictions:
        found = predictions
        for step in self.steps[:-1]:
            found = calibrated(step, found)
            if found.is_logits and not predictions.is_logits:
                found = _as_probabilities(found)
        return calibrated(self.steps[-1], found)


def chain(*calibrators: Calibrator) -> Chain:
    """Makes one calibrator of several, each of which takes the output of the one before.

    Given probabilities, every step gets probabilities, and floors them as it would alone. Given
    logits, every step gets logits. Fit each step on the output of those before it.

    Args:
        *calibrators: One or more, first to last.

    Returns:
        A `Chain`, which takes the layout that its first fitted step did.

    Raises:
        InputError: If two steps take different numbers of classes.

    Example:
        >>> both = jaxcal.chain(jaxcal.Temperature(2.0), jaxcal.shift_prior(0.5, 0.25))
        >>> print(f"{both(0.9):.2f}")
        0.50
    """
    if not calibrators or not all(isinstance(x, Calibrator) for x in calibrators):
        kinds = ", ".join(type(x).__name__ for x in calibrators) or "none"
        raise TypeError(f"chain takes one or more calibrators, as chain(a, b), got {kinds}.")
    steps = tuple(y for x in calibrators for y in (x.steps if isinstance(x, Chain) else [x]))
    if len(classes := {step.required_classes for step in steps} - {None}) > 1:
        message = f"The steps of a chain take different numbers of classes: {classes}."
        raise InputError(message, argument="calibrators", fault=Fault.CLASSES)
    columns = next(filter(None, (x.fitted_columns for x in calibrators)), None)
    return Chain(steps, fitted_columns=columns, notes=calibrators[0].notes)


def _class_of(entry: Entry) -> type[Calibrator]:
    name = entry.get("method", "platt")
    return PriorShift if name == "prior_shift" else Calibrator.method_named(str(name)).calibrator


def _as_probabilities(logits: Predictions) -> Predictions:
    """The same predictions, which keep every digit in `log_odds`."""
    logs = logits.logits() if logits.is_binary else applying.log_probabilities(logits)
    return dataclasses.replace(
        logits, values=logits.probabilities(), log_odds=logs, is_logits=False
    )
