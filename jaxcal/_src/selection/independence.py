"""Checks, outside `jit`, that a selection has enough independent rows or groups to resample."""

from typing import Any

import jax
import numpy as np

from jaxcal._src.base.errors import Fault, InputError
from jaxcal._src.base.status import Caution, warn, warn_of
from jaxcal._src.resampling.draws import FEW_GROUPS

_FEW_ROWS = 5  # With 2, 3 and 5 rows, a 95% interval covers about 50%, 75% and 93%.


def check_weights(weights: Any, rows: int) -> None:
    """Refuses weights that are invalid, or that leave fewer than two rows."""
    w = np.broadcast_to(_on_host(weights), rows)
    if (bad := ~(np.isfinite(w) & (w >= 0))).any():
        row = int(bad.argmax())
        message = f"sample_weight is negative, infinite or NaN in row {row}. Use 0 to skip a row."
        raise InputError(message, argument="sample_weight", fault=Fault.BAD_WEIGHT, row=row)
    if np.count_nonzero(w) < 2:
        message = "sample_weight must be positive in two rows or more."
        raise InputError(message, argument="sample_weight", fault=Fault.NO_WEIGHT)


def check_groups(codes: Any, weights: Any) -> None:
    """Refuses a single group, and warns of few. Those without weight do not count."""
    if codes is None:
        return
    mask = np.broadcast_to(_on_host(weights), codes.shape) != 0
    count = np.count_nonzero(np.bincount(np.asarray(codes)[mask]))
    if count < 2:
        message = "groups must name two groups or more, so that one can be left out."
        raise InputError(message, argument="groups", fault=Fault.GROUPS)
    if count < FEW_GROUPS:
        warn_of(Caution.FEW_GROUPS, f"With {count} groups: ")


def check_rows(weights: Any, rows: int, are_repeats: bool) -> None:
    """Warns of too few rows to resample, as when each is the mean of one of three folds."""
    w = np.broadcast_to(_on_host(weights), rows)
    count = int(np.ceil(w).sum()) if are_repeats else np.count_nonzero(w)
    if count < _FEW_ROWS:
        message = f"With {count} rows, the interval is too narrow. Pass a loss for each sample"
        warn(f"FEW_GROUPS: {message}, or use {_FEW_ROWS} folds or more.", Caution.FEW_GROUPS)


def _on_host(weights: Any) -> np.ndarray:
    return np.asarray(1 if weights is None else jax.lax.stop_gradient(weights), float)
