"""The report's figures as standard JSON."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

Json = dict[str, Any]


def plain(value: Any) -> Any:
    """Numbers, named tuples and arrays as floats, dicts and lists. What is not finite is None."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if np.ndim(value):
        return [plain(entry) for entry in np.asarray(value)]
    return float(value) if value is not None and math.isfinite(value) else None
