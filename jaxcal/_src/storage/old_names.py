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

_OLD_NAMES = {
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
    "resampling.folds": "Division Folds assign_folds",
    "selection.bias": "BootstrapEstimate TibshiraniEstimate bootstrap_bias tibshirani_bias",
    "selection.calibrators": "CalibratorSelection Chosen select_calibrator",
    "selection.checkpoint_scores": (
        "CheckpointScore CheckpointSelection score_checkpoint select_from_scores"
    ),
    "selection.checkpoints": "CheckpointSelection select_checkpoint sweep",
    "selection.cross_validation": "CrossValidation cross_validate",
    "selection.tibfold": "TibFold _Trial mean_squared_error",
    "training.early_stopping": "EarlyStopping",
    "training.streaming_cross_fit": "StreamingCrossFit",
    "training.streaming_decomposition": "StreamingDecomposition",
    "training.streaming_error": "StreamingCalibrationError",
}


def install(objects: Mapping[str, Any]) -> None:
    """Makes every old path lead to today's object of that name."""
    _module("core")  # Python looks for a package before the modules in it.
    for path, names in _OLD_NAMES.items():
        for name in names.split():
            _alias(path, name, objects[name])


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
