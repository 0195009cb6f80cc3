"""Probability calibration and honest model selection as pure JAX functions."""

from jaxcal._src.calibrators.base import Calibrator
from jaxcal._src.calibrators.temperature import (
    Temperature,
    apply_temperature_scaling,
    find_optimal_temperature,
    fit_temperature,
)
from jaxcal._src.core.status import CalibrationWarning, Status
from jaxcal._src.metrics.decomposition import (
    calibration_loss,
    loss_decomposition,
    ts_refinement_loss,
)
from jaxcal._src.metrics.scores import brier_score, log_loss

__version__ = "0.1.0"
