"""Choosing among many models, and correcting the optimism of the choice."""

from jaxcal._src.selection.bias import (
    BootstrapEstimate,
    TibshiraniEstimate,
    bootstrap_bias,
    tibshirani_bias,
)
from jaxcal._src.selection.calibrators import CalibratorSelection, select_calibrator
from jaxcal._src.selection.checkpoint_scores import (
    CheckpointScore,
    CheckpointSelection,
    score_checkpoint,
    select_from_scores,
)
from jaxcal._src.selection.checkpoints import select_checkpoint, sweep
from jaxcal._src.selection.cross_validation import CrossValidation, cross_validate
from jaxcal._src.selection.tibfold import TibFold

__all__ = [
    "BootstrapEstimate",
    "CalibratorSelection",
    "CheckpointScore",
    "CheckpointSelection",
    "CrossValidation",
    "TibFold",
    "TibshiraniEstimate",
    "bootstrap_bias",
    "cross_validate",
    "score_checkpoint",
    "select_calibrator",
    "select_checkpoint",
    "select_from_scores",
    "sweep",
    "tibshirani_bias",
]
