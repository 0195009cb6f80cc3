"""Choosing among many models, and correcting the optimism of the choice."""
