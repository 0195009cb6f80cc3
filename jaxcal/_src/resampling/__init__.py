"""Folds, cross-fitting and bootstrap draws."""

from jaxcal._src.resampling.folds import assign_folds

__all__ = ["assign_folds"]
