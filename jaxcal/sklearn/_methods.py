"""Fitting and applying a method, given in any of the ways that `CalibratedClassifier` takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxcal
from jaxcal.sklearn._arrays import Weights
from jaxcal.sklearn._predictions import normalised

Fit = Callable[..., jaxcal.Calibrator]
Method = str | Fit | Sequence[str | Fit] | Mapping[str, Fit]

_ALIASES = {"sigmoid": "platt"}  # scikit-learn's names.


class Fitted(NamedTuple):
    """A method's name, its calibrator or one for each class, and how it was chosen if it was."""

    name: str
    calibrator: jaxcal.Calibrator | list[jaxcal.Calibrator]
    selection: jaxcal.CalibratorSelection | None = None


def resolved(method: Method) -> jaxcal.Method | Fit | list[str | Fit] | Mapping[str, Fit] | None:
    """A registered method, a fit, or the candidates to choose among: None for all."""
    if isinstance(method, str):
        return None if method == "auto" else _named(method)
    if isinstance(method, Sequence):
        return [_ALIASES.get(each, each) if isinstance(each, str) else each for each in method]
    if callable(method) or isinstance(method, Mapping):
        return method
    raise TypeError(f"method must be a name, a fit function or a list of those, got {method!r}.")


def fit(
    method: Method,
    key: jax.Array,
    y: np.ndarray,
    logs: np.ndarray,
    input_type: str,
    weights: Weights,
    groups: np.ndarray | None,
) -> Fitted:
    """Fits the method to log-probabilities: each class against the rest, if it is binary."""
    chosen, data = resolved(method), _scores(logs, input_type)
    data["sample_weight"] = weights
    if isinstance(chosen, jaxcal.Method):
        if chosen.suits(logs.shape[1]) or not chosen.calibrator.binary_only:
            return Fitted(chosen.name, chosen.fit(y, **data))
        each = [
            chosen.fit(y == column, **_scores(log_odds, input_type), sample_weight=weights)
            for column, log_odds in enumerate(_against_the_rest(logs).T)
        ]
        return Fitted(chosen.name, each)
    if callable(chosen):
        calibrator = chosen(y, **data)
        if not isinstance(calibrator, jaxcal.Calibrator):
            raise TypeError(f"method must return a jaxcal.Calibrator, got {calibrator!r}.")
        return Fitted(type(calibrator).__name__, calibrator)
    selection = jaxcal.select_calibrator(key, y, **data, candidates=chosen, groups=groups)
    return Fitted(selection.name, selection.calibrator, selection)


def apply(
    calibrator: jaxcal.Calibrator | list[jaxcal.Calibrator], logs: np.ndarray, input_type: str
) -> np.ndarray:
    """Calibrated log-probabilities, normalised in float64 so that 1 - 1e-12 stays apart from 1."""

    def calibrated(one: jaxcal.Calibrator, values: np.ndarray) -> np.ndarray:
        return np.asarray(one.log_probabilities(**_scores(values, input_type)), np.float64)

    if isinstance(calibrator, jaxcal.Calibrator):
        return normalised(calibrated(calibrator, logs))
    each = np.array(list(map(calibrated, calibrator, _against_the_rest(logs).T)))
    # Isotonic curves can give every class 0, which says nothing: the classes then share alike.
    return normalised(np.where((each == -np.inf).all(axis=0), 0, each).T)


def _scores(values: np.ndarray, input_type: str) -> dict[str, Any]:
    """Log-probabilities, or a vector of log-odds, as a keyword of jaxcal's."""
    if input_type == "logits":
        return {"logits": values}
    return {"y_pred": np.exp(values if values.ndim == 2 else -np.logaddexp(0, -values))}


def _named(name: str) -> jaxcal.Method:
    return jaxcal.Calibrator.method_named(_ALIASES.get(name, name))


def _against_the_rest(logs: np.ndarray) -> np.ndarray:
    """Each class's log-odds, from sums over the classes before it and after it."""
    padded = np.pad(logs, ((0, 0), (1, 1)), constant_values=-np.inf)
    before = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
    after = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, ::-1][:, 2:]
    return logs - np.logaddexp(before, after)
