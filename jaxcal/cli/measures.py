"""The numbers of a report on one file, from all its rows at once or from a stream."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxcal
from jaxcal.cli import console
from jaxcal.cli.pairs import Chunk, Pair

FOLDS = 5
TEMPERATURE_RANGE = (1e-3, 1e3)

_EPS = np.finfo(np.float64).eps


class Measures(NamedTuple):
    """What one file gave.

    Attributes:
        values: The decomposition and the other metrics, by name.
        status: How the fit on all rows ended.
        curve: The reliability curve, before calibration.
        held_out_losses: Each row's loss at the temperature fitted without its fold.
        fold_status: The most serious status of those fits.
    """

    values: dict[str, float]
    status: jaxcal.Status
    curve: jaxcal.ReliabilityCurve
    held_out_losses: np.ndarray | None = None
    fold_status: jaxcal.Status = jaxcal.Status.OK


def measure(pair: Pair, folds: np.ndarray | None = None) -> Measures:
    """Measures a file, and cross-fits its temperature if each row is given a fold."""
    source = _Stream(pair, folds) if pair.is_streamed else _Whole(pair, folds)
    errors, brier, correct = jaxcal.StreamingCalibrationError.empty(), 0.0, 0.0
    with console.warnings_about(pair.name):
        for number, (fold, chunk) in enumerate(source.chunks()):
            with pair.blaming(chunk):
                errors = errors.update(**chunk.arguments)
            if number == 0:
                pair.warn_if_probabilities(chunk)
            source.add(fold, chunk)
            brier += float(jaxcal.brier_score(**chunk.arguments)) * int(chunk.live.sum())
            hits = np.asarray(jaxcal.top_label(**chunk.arguments)[0])
            correct += int(np.count_nonzero(hits[chunk.live]))
        parts = source.decompose()
    status = jaxcal.Status(int(parts.pop("status")))
    values = {name: float(value) for name, value in parts.items()} | {
        "calibration_error": float(errors.compute()),
        "brier_score": brier / pair.rows,
        "accuracy": correct / pair.rows,
    }
    measures = Measures(values, status, errors.reliability_curve())
    if folds is None:
        return measures

    with warnings.catch_warnings(action="ignore", category=jaxcal.CalibrationWarning):
        fits = [source.decompose(without=fold) for fold in range(FOLDS)]
    temperatures = np.array([fit["optimal_temperature"] for fit in fits])
    losses = np.empty(pair.rows, temperatures.dtype)
    for _, chunk in source.chunks():
        scaled = _scaled_logits(chunk, temperatures[folds[chunk.numbers]])
        losses[chunk.numbers] = _row_losses(_native(chunk.labels), scaled)
    worst = jaxcal.Status(max(int(fit["status"]) for fit in fits))
    return measures._replace(held_out_losses=losses, fold_status=worst)


def calibrated_curve(pair: Pair, temperature: float) -> jaxcal.ReliabilityCurve:
    """The reliability curve of a valid file after temperature scaling."""
    errors, calibrator = jaxcal.StreamingCalibrationError.empty(), jaxcal.Temperature(temperature)
    for _, chunk in pair.chunks() if pair.is_streamed else [(0, pair.whole())]:
        calibrated = calibrator(**{chunk.keyword: chunk.values})
        errors = errors.update(chunk.labels, calibrated, sample_weight=chunk.live)
    return errors.reliability_curve()


class _Whole:
    """A file that fits in memory, where a fold is left out by its weights."""

    def __init__(self, pair: Pair, folds: Any) -> None:
        self._chunk, self._folds = pair.whole(), folds

    def chunks(self) -> Iterable[tuple[int, Chunk]]:
        return [(0, self._chunk)]

    def add(self, fold: int, chunk: Chunk) -> None:
        pass

    def decompose(self, without: int | None = None) -> dict[str, jax.Array]:
        live = self._chunk.live if without is None else self._folds != without
        return jaxcal.loss_decomposition(**self._chunk._replace(live=live).arguments)


class _Stream:
    """A file that does not, where each fold has a stream of its own."""

    def __init__(self, pair: Pair, folds: Any) -> None:
        self._pair, self._folds = pair, folds
        self._streams = [jaxcal.StreamingDecomposition.empty(TEMPERATURE_RANGE)] * FOLDS

    def chunks(self) -> Iterable[tuple[int, Chunk]]:
        return self._pair.chunks(self._folds)

    def add(self, fold: int, chunk: Chunk) -> None:
        self._streams[fold] = self._streams[fold].update(**chunk.arguments)

    def decompose(self, without: int | None = None) -> dict[str, jax.Array]:
        kept = [stream for fold, stream in enumerate(self._streams) if fold != without]
        return functools.reduce(jaxcal.StreamingDecomposition.merge, kept).compute()


def _scaled_logits(chunk: Chunk, temperatures: np.ndarray) -> np.ndarray:
    """The logits that the library sees in a chunk, with each row over its own temperature."""
    z = chunk.values.astype(np.float64)
    if chunk.keyword == "y_pred":
        p = z.clip(0, 1) if z.ndim == 1 else z
        z = np.log(np.maximum(p, _EPS))
        if z.ndim == 1:
            z -= np.log(np.maximum(1 - p, _EPS))
    elif chunk.values.dtype.kind == "f":
        z[chunk.values == np.finfo(chunk.values.dtype).min] = -np.inf
    if z.ndim == 2:
        z -= z.max(axis=1, keepdims=True)
        temperatures = temperatures[:, None]
    with np.errstate(over="ignore"):
        return (z / temperatures).astype(temperatures.dtype)


def _native(labels: np.ndarray) -> np.ndarray:
    return labels.astype(np.int32 if labels.ndim == 1 else np.float32)


@jax.jit
@jax.vmap
def _row_losses(label: Any, logits: Any) -> jax.Array:
    return jaxcal.log_loss(label[None], logits=logits[None])
