"""A calibrated classifier, scorers, transformers and search corrections for scikit-learn.

They take and give NumPy arrays, and labels may be strings.
"""

from jaxcal._extras import needs

with needs("sklearn"):
    from jaxcal.sklearn._calibrators import PlattScaling, TemperatureScaling
    from jaxcal.sklearn._classifier import CalibratedClassifier
    from jaxcal.sklearn._out_of_fold import OutOfFoldProbabilities
    from jaxcal.sklearn._scorers import (
        calibration_error_scorer,
        calibration_loss_scorer,
        intercept_refinement_scorer,
        ts_refinement_scorer,
    )
    from jaxcal.sklearn._search import SearchCorrection, correct_search

__all__ = [
    "CalibratedClassifier",
    "OutOfFoldProbabilities",
    "PlattScaling",
    "SearchCorrection",
    "TemperatureScaling",
    "calibration_error_scorer",
    "calibration_loss_scorer",
    "correct_search",
    "intercept_refinement_scorer",
    "ts_refinement_scorer",
]

for _name in __all__:  # Pickles name the public path, so that the private modules can move.
    if not _name.endswith("_scorer"):
        globals()[_name].__module__ = __name__
