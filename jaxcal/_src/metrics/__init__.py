"""Scores, calibration errors, tests and decompositions."""

from jaxcal._src.metrics.auc import roc_auc
from jaxcal._src.metrics.binned import ReliabilityCurve, calibration_error, reliability_curve
from jaxcal._src.metrics.corp import CorpDecomposition, corp_decomposition
from jaxcal._src.metrics.cross_fitting import decompose_with
from jaxcal._src.metrics.decomposition import (
    Decomposition,
    calibration_loss,
    loss_decomposition,
    ts_refinement_loss,
)
from jaxcal._src.metrics.intervals import BootstrapInterval, Comparison, bootstrap, compare
from jaxcal._src.metrics.scores import brier_score, log_loss, row_losses
from jaxcal._src.metrics.significance import CalibrationTest, calibration_test
from jaxcal._src.metrics.smooth import smooth_calibration_error
from jaxcal._src.metrics.subgroups import by_group
from jaxcal._src.metrics.summary import CalibrationSummary, Estimate, calibration_summary

__all__ = [
    "BootstrapInterval",
    "CalibrationSummary",
    "CalibrationTest",
    "Comparison",
    "CorpDecomposition",
    "Decomposition",
    "Estimate",
    "ReliabilityCurve",
    "bootstrap",
    "brier_score",
    "by_group",
    "calibration_error",
    "calibration_loss",
    "calibration_summary",
    "calibration_test",
    "compare",
    "corp_decomposition",
    "decompose_with",
    "log_loss",
    "loss_decomposition",
    "reliability_curve",
    "roc_auc",
    "row_losses",
    "smooth_calibration_error",
    "ts_refinement_loss",
]
