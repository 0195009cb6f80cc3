"""The private module paths that 0.1.0 and 0.2.0 wrote into pickles and `jax.export` files.

Later releases write public names, such as `jaxcal.Temperature`, so this table does not grow.
"""

import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from jaxcal._src.base import serialization
from jaxcal._src.base.record import Record

_PUBLIC_NAMES = {
    "base.errors": "Fault InputError",
    "base.status": "CalibrationWarning Caution Status",
    "calibrators.affine": "Affine fit_matrix_scaling fit_vector_scaling",
    "calibrators.base": "Calibrator",
    "calibrators.beta": "Beta fit_beta",
    "calibrators.heads": "apply_head fit_heads",
    "calibrators.isotonic": "Isotonic fit_isotonic",
    "calibrators.methods": "Method",
    "calibrators.platt": "Platt fit_platt",
    "calibrators.spline": "Spline fit_spline",
    "calibrators.storage": "load_calibration save_calibration",
    "calibrators.temperature": (
        "Temperature apply_temperature_scaling find_optimal_temperature fit_temperature"
    ),
    "calibrators.top_label": "top_label",
    "core.folds": "assign_folds",
    "core.status": "CalibrationWarning Status",
    "inputs.wrappers": "Binary Multiclass Projected SamplingWeights",
    "metrics.auc": "roc_auc",
    "metrics.binned": "ReliabilityCurve calibration_error reliability_curve",
    "metrics.corp": "CorpDecomposition corp_decomposition",
    "metrics.cross_fitting": "decompose_with",
    "metrics.decomposition": "calibration_loss loss_decomposition ts_refinement_loss",
    "metrics.intervals": "BootstrapInterval Comparison bootstrap compare",
    "metrics.scores": "brier_score log_loss row_losses",
    "metrics.significance": "CalibrationTest calibration_test",
    "metrics.smooth": "smooth_calibration_error",
    "metrics.subgroups": "by_group",
    "metrics.summary": "Estimate calibration_summary",
    "resampling.folds": "assign_folds",
    "selection.bias": "BootstrapEstimate TibshiraniEstimate bootstrap_bias tibshirani_bias",
    "selection.calibrators": "CalibratorSelection select_calibrator",
    "selection.checkpoint_scores": (
        "CheckpointScore CheckpointSelection score_checkpoint select_from_scores"
    ),
    "selection.checkpoints": "CheckpointSelection select_checkpoint sweep",
    "selection.cross_validation": "CrossValidation cross_validate",
    "selection.tibfold": "TibFold",
    "training.early_stopping": "EarlyStopping",
    "training.streaming_cross_fit": "StreamingCrossFit",
    "training.streaming_decomposition": "StreamingDecomposition",
    "training.streaming_error": "StreamingCalibrationError",
}
# Private classes inside public objects, with the module that holds each now.
_PRIVATE_NAMES = {
    ("resampling.folds", "Division"): "resampling.folds",
    ("resampling.folds", "Folds"): "resampling.folds",
    ("selection.calibrators", "Chosen"): "selection.calibrators",
    ("selection.tibfold", "_Trial"): "selection.tibfold",
}


def install(public: Mapping[str, Any]) -> None:
    """Makes every old path lead to today's object, given the public ones by name."""
    _module("core")  # Python looks for a package before the modules in it.
    for path, names in _PUBLIC_NAMES.items():
        for name in names.split():
            _alias(path, name, public[name])
    for (path, name), now in _PRIVATE_NAMES.items():
        _alias(path, name, getattr(_module(now), name))


def _alias(path: str, name: str, thing: Any) -> None:
    module = _module(path)
    if not hasattr(module, name):
        setattr(module, name, thing)
    if isinstance(thing, type) and issubclass(thing, Record):
        serialization.register_old_name(thing, f"{module.__name__}.{name}")


def _module(path: str) -> ModuleType:
    """The private module at `path`, which is made empty if there is no longer one."""
    name = f"jaxcal._src.{path}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return sys.modules.setdefault(name, ModuleType(name))
