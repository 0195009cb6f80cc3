"""A verdict on a model's probabilities, with its evidence, as text, JSON or one HTML page."""

from jaxcal.report._assess import assess
from jaxcal.report._report import Report

__all__ = ["Report", "assess"]
