"""Calibrators as the JSON entries of a config file. docs/storage.md defines the format."""

from typing import Any

import numpy as np

from jaxcal._src.base.status import Status
from jaxcal._src.calibrators.affine import Affine, rises
from jaxcal._src.calibrators.base import Calibrator
from jaxcal._src.calibrators.isotonic import Isotonic
from jaxcal._src.calibrators.platt import PLATT_EPS, Platt
from jaxcal._src.calibrators.temperature import Temperature
from jaxcal._src.inputs import arguments
from jaxcal._src.inputs.predictions import EPS, check_eps, read_predictions

METHODS = ("platt", "temperature", "isotonic", "vector_scaling", "matrix_scaling")
_LARGEST = float(np.finfo(np.float32).max)


def to_entry(calibrator: Calibrator) -> dict[str, Any]:
    """The entry for a calibrator. Raises `ValueError` unless it is valid and rises."""
    if not isinstance(calibrator, Platt | Temperature | Isotonic | Affine):
        raise ValueError(f"expected a jaxcal calibrator, got {type(calibrator).__name__}")
    if np.ndim(calibrator.status):
        raise ValueError("it is a batch of calibrators; save each under its own name")
    if calibrator.status == Status.INVALID_INPUT:
        raise ValueError("it was fitted on invalid input")
    entry = _fields(calibrator)
    if from_entry(entry).status != Status.OK:
        raise ValueError("the curve does not rise, so it would change the ranking")
    return entry


def from_entry(entry: Any) -> Platt | Temperature | Isotonic | Affine:
    """The calibrator of an entry, with every digit kept. Raises `ValueError` if it is damaged."""
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object, got {entry!r:.40}")
    method = arguments.choice(entry.get("method", "platt"), '"method"', METHODS)
    if method == "platt":
        a, b, items = _read(entry, "a"), _read(entry, "b"), _read(entry, "items", default=0)
        if items < 0 or items % 1:
            raise ValueError(f'"items" must be a count, got {items}')
        return Platt(a, b, int(items), np.int32(Status.OK if a > 0 else Status.NOT_RISING))
    eps = check_eps(float(_read(entry, "eps", default=EPS)))
    if method == "isotonic":
        return _isotonic(entry, eps)
    temperature, smoothing = _read(entry, "temperature"), _read(entry, "smoothing", default=0)
    if temperature <= 0:
        raise ValueError(f'"temperature" must be positive for the curve to rise, got {temperature}')
    if not 0 <= smoothing < 1:
        raise ValueError(f'"smoothing" must be in [0, 1), got {smoothing}')
    if method == "temperature":
        return Temperature(temperature, smoothing, np.int32(Status.OK), eps)
    weights, bias = (
        _read(entry, "weights", 1 + (method != "vector_scaling")),
        _read(entry, "bias", 1),
    )
    if set(weights.shape) != {len(bias)} or len(bias) < 2:
        raise ValueError(f'"weights" has shape {weights.shape}, but "bias" has {bias.shape}')
    status = np.int32(Status.OK if rises(weights, smoothing) else Status.NOT_RISING)
    return Affine(temperature, smoothing, weights, bias, status, eps)


def _fields(calibrator: Platt | Temperature | Isotonic | Affine) -> dict[str, Any]:
    def plain(*names: str) -> dict[str, Any]:
        return {name: np.asarray(getattr(calibrator, name), np.float64).tolist() for name in names}

    if isinstance(calibrator, Platt):
        if calibrator.eps != PLATT_EPS:
            raise ValueError(f"a stored Platt curve clips at 1e-6, but eps is {calibrator.eps}")
        return plain("a", "b") | {"items": int(calibrator.items)}
    if isinstance(calibrator, Temperature):
        return {"method": "temperature"} | plain("temperature", "smoothing", "eps")
    if isinstance(calibrator, Affine):
        method = "matrix_scaling" if np.ndim(calibrator.weights) == 2 else "vector_scaling"
        return {"method": method} | plain("temperature", "smoothing", "weights", "bias", "eps")
    x, y = np.asarray(calibrator.thresholds, np.float64), np.asarray(calibrator.values, np.float64)
    x = x if calibrator.residuals is None else x + np.asarray(calibrator.residuals)
    corner = np.append(True, y[1:] != y[:-1]) | np.append(y[:-1] != y[1:], True)
    x, y = x[corner], y[corner]
    distinct = np.append(True, (x[1:] != x[:-1]) | (y[1:] != y[:-1]))
    return {
        "method": "isotonic",
        "input": "logits" if calibrator.on_logits else "probabilities",
        "thresholds": x[distinct].tolist(),
        "values": y[distinct].tolist(),
    } | plain("eps")


def _isotonic(entry: dict[str, Any], eps: float) -> Isotonic:
    kind = arguments.choice(entry.get("input", ""), '"input"', ("probabilities", "logits"))
    x, y = _read(entry, "thresholds", 1), _read(entry, "values", 1)
    if len(x) != len(y) or not len(x):
        raise ValueError(f'there are {len(x)} "thresholds" and {len(y)} "values"')
    if (np.diff(x) < 0).any() or (np.diff(y) < 0).any() or y[0] < 0 or y[-1] > 1:
        raise ValueError('"thresholds" must rise, and "values" must rise within [0, 1]')
    knots = read_predictions(None, x)
    status = np.int32(Status.OK if y[0] < y[-1] else Status.NO_SIGNAL)
    return Isotonic(knots.values, y, knots.residual, status, kind == "logits", eps)


def _read(entry: dict[str, Any], key: str, ndim: int = 0, default: float | None = None) -> Any:
    if key not in entry and default is None:
        raise ValueError(f'"{key}" is missing')
    value = entry.get(key, default)
    boxed = np.array(value, dtype=object)
    if boxed.ndim != ndim or not all(
        type(x) in (int, float) and abs(x) <= _LARGEST for x in boxed.flat
    ):
        kind = ("a finite number", "a list of finite numbers", "a matrix of finite numbers")[ndim]
        raise ValueError(f'"{key}" must be {kind}, got {value!r:.40}')
    return boxed.astype(np.float64)[()]
