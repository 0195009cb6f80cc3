"""Heads in a model's config.json, and the module names that old pickles use."""

from jaxcal._src.storage.config import load_calibration, save_calibration

__all__ = ["load_calibration", "save_calibration"]
