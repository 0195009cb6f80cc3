"""Calibrators, named heads and their storage."""
