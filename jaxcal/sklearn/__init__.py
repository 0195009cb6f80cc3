"""Scorers, calibrators and a pipeline step for scikit-learn. They take and give NumPy arrays."""

from jaxcal._extras import needs

with needs("sklearn"):
    from jaxcal.sklearn._calibrators import PlattScaling, TemperatureScaling
    from jaxcal.sklearn._out_of_fold import OutOfFoldProbabilities
    from jaxcal.sklearn._scorers import (
        calibration_error_scorer,
        calibration_loss_scorer,
        ts_refinement_scorer,
    )

__all__ = [
    "OutOfFoldProbabilities",
    "PlattScaling",
    "TemperatureScaling",
    "calibration_error_scorer",
    "calibration_loss_scorer",
    "ts_refinement_scorer",
]
