"""Pytree records, statuses, errors and warnings, small numerics, and compilation."""
