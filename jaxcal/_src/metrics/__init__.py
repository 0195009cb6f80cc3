"""Scores, calibration errors, tests and decompositions."""
