"""Numbers of a JSON entry that may not exist. In memory they are infinite, and in JSON null."""

from typing import Any

import numpy as np

from jaxcal._src.protocol import entries
from jaxcal._src.protocol.entries import Entry


def write(values: Any, absent: float) -> Any:
    """A float or a list of them, with None wherever `values` is `absent`."""
    exact = np.asarray(values, np.float64)
    return np.where(exact == absent, np.array(None), exact).tolist()


def read(entry: Entry, key: str, ndim: int, absent: float) -> Any:
    """The inverse of `write`. It refuses a missing key, and any other number that is not finite."""
    boxed = np.array(entry.get(key), dtype=object)
    is_null = np.equal(boxed, np.array(None))
    filled = {key: np.where(is_null, 0, boxed).tolist()} if key in entry else {}
    return np.where(is_null, absent, entries.read(filled, key, ndim))
