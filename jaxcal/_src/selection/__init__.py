"""Choosing among many models, and correcting the optimism of the choice."""

from jaxcal._src.selection.bias import (
    BootstrapEstimate,
    TibshiraniEstimate,
    bootstrap_bias,
    tibshirani_bias,
)
from jaxcal._src.selection.checkpoints import CheckpointSelection, select_checkpoint, sweep
from jaxcal._src.selection.cross_validation import CrossValidation, cross_validate
from jaxcal._src.selection.tibfold import TibFold

__all__ = [
    "BootstrapEstimate",
    "CheckpointSelection",
    "CrossValidation",
    "TibFold",
    "TibshiraniEstimate",
    "bootstrap_bias",
    "cross_validate",
    "select_checkpoint",
    "sweep",
    "tibshirani_bias",
]
