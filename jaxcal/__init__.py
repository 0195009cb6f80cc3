"""Probability calibration and honest model selection as pure JAX functions."""

from jaxcal._src.calibrators.affine import Affine, fit_matrix_scaling, fit_vector_scaling
from jaxcal._src.calibrators.base import Calibrator
from jaxcal._src.calibrators.heads import apply_head, fit_heads
from jaxcal._src.calibrators.isotonic import Isotonic, fit_isotonic
from jaxcal._src.calibrators.platt import Platt, fit_platt
from jaxcal._src.calibrators.storage import load_calibration, save_calibration
from jaxcal._src.calibrators.temperature import (
    Temperature,
    apply_temperature_scaling,
    find_optimal_temperature,
    fit_temperature,
)
from jaxcal._src.calibrators.top_label import top_label
from jaxcal._src.core.folds import assign_folds
from jaxcal._src.core.status import CalibrationWarning, Status
from jaxcal._src.metrics.binned import ReliabilityCurve, calibration_error, reliability_curve
from jaxcal._src.metrics.corp import corp_decomposition
from jaxcal._src.metrics.cross_fitting import decompose_with
from jaxcal._src.metrics.decomposition import (
    calibration_loss,
    loss_decomposition,
    ts_refinement_loss,
)
from jaxcal._src.metrics.scores import brier_score, log_loss
from jaxcal._src.metrics.significance import calibration_test
from jaxcal._src.metrics.smooth import smooth_calibration_error
from jaxcal._src.selection.bias import bootstrap_bias, tibshirani_bias
from jaxcal._src.selection.checkpoints import select_checkpoint, sweep
from jaxcal._src.selection.cross_validation import cross_validate
from jaxcal._src.selection.tibfold import TibFold
from jaxcal._src.training.early_stopping import EarlyStopping
from jaxcal._src.training.streaming_decomposition import StreamingDecomposition
from jaxcal._src.training.streaming_error import StreamingCalibrationError

__version__ = "0.1.0"

__all__ = [
    "Affine",
    "CalibrationWarning",
    "Calibrator",
    "EarlyStopping",
    "Isotonic",
    "Platt",
    "ReliabilityCurve",
    "Status",
    "StreamingCalibrationError",
    "StreamingDecomposition",
    "Temperature",
    "TibFold",
    "apply_head",
    "apply_temperature_scaling",
    "assign_folds",
    "bootstrap_bias",
    "brier_score",
    "calibration_error",
    "calibration_loss",
    "calibration_test",
    "corp_decomposition",
    "cross_validate",
    "decompose_with",
    "find_optimal_temperature",
    "fit_heads",
    "fit_isotonic",
    "fit_matrix_scaling",
    "fit_platt",
    "fit_temperature",
    "fit_vector_scaling",
    "load_calibration",
    "log_loss",
    "loss_decomposition",
    "reliability_curve",
    "save_calibration",
    "select_checkpoint",
    "smooth_calibration_error",
    "sweep",
    "tibshirani_bias",
    "top_label",
    "ts_refinement_loss",
]
