"""What the columns of saved predictions hold, and which class each is for."""

import numpy as np
from numpy.typing import ArrayLike

from jaxcal import Fault, InputError
from jaxcal.sklearn._arrays import columns_of


def detect(values: np.ndarray) -> str:
    """Whether `(n, k)` values are meant as "probabilities" or "logits".

    Most rows decide, so that jaxcal refuses a bad row, sigmoids that do not sum to 1, and
    percentages. As logits, each of those would give a wrong answer and no error.
    """
    rows = values[values.min(axis=1) >= 0]
    like_probabilities = (rows.max(axis=1) <= 1) | (rows.sum(axis=1).round() == 100)
    are_most = 2 * like_probabilities.sum() >= len(values)
    return "probabilities" if are_most or values.shape[1] == 1 else "logits"


def name(
    stated: ArrayLike | None, labels: np.ndarray, counted: np.ndarray, columns: int
) -> np.ndarray:
    """The class of each column: as stated, or else the only reading that fits the labels."""
    present = np.unique(labels[counted])
    if (
        present.dtype.kind == "f"
        and not (np.isfinite(present) & (present == present.round())).all()
    ):
        raise InputError(
            "y must hold class labels, but has NaN, inf or fractions. X comes first.",
            argument="y",
            fault=Fault.NOT_WHOLE,
        )
    if stated is not None:
        classes = np.array(stated)
        if classes.shape != (columns,) or len(np.unique(classes)) != columns:
            raise InputError(
                f"classes must be {columns} different labels, got {stated!r}.",
                argument="classes",
                fault=Fault.CLASSES,
            )
        if (unknown := present[columns_of(present, classes) < 0]).size:
            raise InputError(
                f"y has labels that are not in classes: {unknown}.",
                argument="y",
                fault=Fault.OUT_OF_RANGE,
            )
        return classes
    if len(present) == columns:
        return present
    # A classifier keeps a column for a class whose rows all have weight zero.
    candidates = np.array(sorted(_comparable(labels, present))), np.arange(columns)
    readings = {
        tuple(columns_of(present, classes)): classes
        for classes in candidates
        if len(classes) == columns and (columns_of(present, classes) >= 0).all()
    }
    if len(readings) != 1:
        raise InputError(
            f"X is for {columns} classes, but y has {len(present)} class(es), {present}. If some "
            "are missing from y, name the class of each column with classes=.",
            argument="y",
            fault=Fault.CLASSES,
        )
    return readings.popitem()[1]


def _comparable(labels: np.ndarray, present: np.ndarray) -> set[str | float]:
    """The distinct labels, without the None or NaN that a row of weight zero may hold."""
    kind = type(present.tolist()[0])
    return {label for label in labels.tolist() if isinstance(label, kind) and label == label}
