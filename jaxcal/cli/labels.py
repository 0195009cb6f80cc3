"""Labels as people write them, made into class indices."""

import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.cli.sources import Array
from jaxcal.cli.sources.arrays import MISSING, listed

_TRUTH = {"false": "0", "true": "1"}
_MOST_NAMES = 2**20
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average", "avg", "overall"}
_FLOAT = re.compile(r"-?\d+([.,]0*|([.,]\d*)?e[-+]\d+)", re.IGNORECASE)


def as_text(value: object) -> str:
    """An entry of an array of identifiers."""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def spelling(value: object) -> str:
    """A label as it was typed, but for a whole number that was saved as a float, such as 1.0."""
    text = as_text(value)
    return key(text) if _FLOAT.fullmatch(text) else text


def key(name: str) -> str:
    """What the spellings of one label share. Yes and yes have one key, as do 01, 1 and TRUE."""
    number = _number(name)
    is_whole = number % 1 == 0 and abs(number) < 2**53
    return str(int(number)) if is_whole else name.casefold()


def indices(names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The class of each name: that of its spelling, else the only one with its key, else -1."""
    exact, loose = {name: i for i, name in enumerate(classes)}, {}
    for i, shared in enumerate(map(key, classes)):
        loose[shared] = -1 if shared in loose else i
    return [exact[name] if name in exact else loose.get(key(name), -1) for name in names]


class Labels(NamedTuple):
    """A label for each row of a file.

    Attributes:
        array: Where they are from.
        axes: How many of its axes count rows.
        values: The `spelling` of each distinct entry.
        codes: Each row's index into them.
    """

    array: Array
    axes: int
    values: list[str]
    codes: np.ndarray

    @classmethod
    def read(cls, array: Array, axes: int, may_be_soft: bool = False) -> "Labels":
        values, codes = array.names()
        if len(values) > _MOST_NAMES and not may_be_soft:
            raise ValueError(
                f"{array.origin}: {array.subject('label')} has {len(values):,} distinct values. "
                "Are the labels and the predictions swapped?"
            )
        return cls(array, axes, [spelling(value) for value in values], codes)

    def among(self, names: Collection[str], classes: Collection[str]) -> np.ndarray:
        """Whether each row has one of these labels, or another spelling that is not a class."""
        keys = set(map(key, names))
        found = [x in names or (x not in classes and key(x) in keys) for x in self.values]
        return np.array(found)[self.codes]

    def missing(self, known: Collection[str | None]) -> np.ndarray:
        """Whether each row has no label. A `known` class may have a name such as NA."""
        return np.array([x.lower() in MISSING and x not in known for x in self.values])[self.codes]

    def present(self, keep: np.ndarray) -> list[str]:
        """The labels of the kept rows, the commonest first."""
        counts = np.bincount(self.codes[keep], minlength=len(self.values))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return list(dict.fromkeys(self.values[i] for i in order))

    def encoded(self, classes: Sequence[str], keep: np.ndarray, advice: str) -> np.ndarray:
        """The index of each kept row's class. `advice` is for a label that has none."""
        found = np.array(indices(self.values, classes), np.min_scalar_type(-len(classes) - 1))
        self.require(found >= 0, keep, advice)
        return found[self.codes[keep]]

    def require(self, valid: np.ndarray, keep: np.ndarray, advice: str) -> None:
        """Refuses the first kept row whose value is not `valid`."""
        if (unknown := keep & ~valid[self.codes]).any():
            row = int(unknown.argmax())
            raise ValueError(
                f"{self.array.origin}: {self.array.subject('label')} holds "
                f"{self.values[self.codes[row]][:60]!r} in {self.array.place(row, self.axes)}, "
                f"which is not a class. {advice}".strip()
            )


def outcomes(labels: Labels, keep: np.ndarray) -> np.ndarray:
    """Labels from 0 to 1, for predictions of class 1. They are floats if any is soft."""
    numbers = np.array([_number(value) for value in labels.values])
    if not (valid := (numbers >= 0) & (numbers <= 1)).all():
        present = labels.present(keep)
        advice = (
            "Labels must be from 0 to 1, unless --positive names the class that is predicted. "
            f"They are: {listed(present, 8)}. {_skipping(present, 2)}"
        )
        labels.require(valid, keep, advice)
    codes, numbers = labels.codes[keep], np.where(valid, numbers, 0)
    is_soft = (numbers % 1 != 0)[codes]
    if is_soft[-1] and not is_soft[:-1].any() and numbers[codes[-1]] != 0.5:
        advice = "All others are 0 or 1. Remove a row of means."
        labels.require(np.arange(len(numbers)) != codes[-1], keep, advice)
    return (numbers if is_soft.any() else numbers.astype(np.int8))[codes]


def pair(labels: Labels, keep: np.ndarray, positive: str) -> list[str]:
    """The two classes, of which --positive is the second."""
    present = labels.present(keep)
    if key(positive) not in map(key, present):
        raise ValueError(f"--positive {positive} is not among the labels: {listed(present)}.")
    others = [name for name in present if key(name) != key(positive)] or [f"not {positive}"]
    spellings = [name for name in others if key(name) == key(others[0])]
    case = positive.islower(), positive.isupper()
    return [max(spellings, key=lambda name: (name.islower(), name.isupper()) == case), positive]


def of_one_score(
    labels: Labels, keep: np.ndarray, positive: str | None, classes: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    """The 0s and 1s for predictions that are a named class's score, and the two classes' names."""
    advice = f"--classes has: {listed(classes or ())}."
    if classes is None:
        classes = pair(labels, keep, positive or "")
        advice = (
            f"Expected {' or '.join(map(repr, classes))}. To set one class against several, list "
            "them all with --classes."
        )
    if positive is None and len(classes) == 2:
        positive = classes[1]
    if positive is None or (index := indices([positive], classes)[0]) < 0:
        raise ValueError(
            f"The predictions are the score of one class. Name it with --positive, as one of: "
            f"{listed(classes)}."
        )
    other = classes[1 - index] if len(classes) == 2 else f"not {classes[index]}"
    return (labels.encoded(classes, keep, advice) == index).view(np.int8), [other, classes[index]]


def of_classes(
    labels: Labels, keep: np.ndarray, model: Array, classes: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    """The indices for predictions with an entry for each class, and the classes in order."""
    count, present = model.shape[-1], labels.present(keep)
    numbers = [str(i) for i in range(count)]
    if classes is not None and len(classes) != count:
        raise ValueError(f"--classes has {len(classes)} names, but {model.name} has {count}.")
    if classes is None and len(model.columns) == count:
        classes = named_by(model.columns, present)
        if classes and all(key(name).isdecimal() for name in classes):
            classes = sorted(classes, key=_number)
        elif classes and -1 in indices(present, classes) and -1 not in indices(present, numbers):
            classes = None
    advice = f"The classes are: {listed(classes or ())}."
    if classes is None or classes == numbers:
        classes = numbers
        advice = (
            f"Labels must be from 0 to {count - 1}. Renumber them, or give each column's class "
            f"with --classes. {_skipping(present, count)}"
        )
    return labels.encoded(classes, keep, advice), classes


def named_by(columns: Sequence[str], classes: Sequence[str]) -> list[str] | None:
    """The class of each column, if they are named after `classes`, as p_cat and p_dog are."""
    start = _shared_length(columns)
    end = _shared_length([name[::-1] for name in columns])
    best, most = None, min(2, len(set(map(key, classes)))) - 1
    for i, j in itertools.product(range(start + 1), range(end + 1)):
        names = [spelling(column[i : len(column) - j]) for column in columns]
        found: dict[int, str] = {}
        for name, index in zip(classes, indices(classes, names), strict=True):
            if index >= 0 and (index not in found or name == names[index]):
                found[index] = name
        if len(set(names)) == len(names) and len(found) > most:
            best, most = [found.get(n, name) for n, name in enumerate(names)], len(found)
    return best


def aligned(model: Array, classes: list[str]) -> Array:
    """A model with its columns in the order of `classes`, if they are named after them."""
    if len(model.columns) != len(classes) or not (names := named_by(model.columns, classes)):
        return model
    if set(names) == set(classes):
        return model.reordered([names.index(name) for name in classes])
    # Columns p1, p2, p3 may count the classes 0, 1, 2 from one.
    if not all(name.isdecimal() for name in names):
        for column, name, wanted in zip(model.columns, names, classes, strict=True):
            if name != wanted and name in classes:
                raise ValueError(
                    f"{model.path}: column {column!r} is in the place of class {wanted!r}. List "
                    f"the columns in the order of the classes: {listed(classes)}."
                )
    return model


def correctness(
    labels: Labels, predicted: Labels, keep: np.ndarray, classes: list[str] | None
) -> np.ndarray:
    """1 for each kept row whose predicted label is its true one, and 0 for the others."""
    true, guessed = labels.present(keep), predicted.present(keep)
    if not (common := set(map(key, true)) & set(map(key, guessed))):
        raise ValueError(
            f"{predicted.array.name} ({listed(guessed, 5)}) has no value in common with "
            f"{labels.array.name} ({listed(true, 5)}). Both must name the classes in one way."
        )
    advice = f"--classes has: {listed(classes or ())}."
    if classes is None:
        _refuse_twins(sorted(set(true) & set(guessed)), labels.array)
        classes = _plausible([key(name) for name in (*true, *guessed)], common)
        advice = f"The classes are like {min(common)!r}. If it is one, list all with --classes."
    right = labels.encoded(classes, keep, advice) == predicted.encoded(classes, keep, advice)
    return right.view(np.int8)


def _refuse_twins(names: list[str], array: Array) -> None:
    """A model that predicts both a and A may be reading handwritten letters."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(key(name), name)) != name:
            raise ValueError(
                f"{array.origin}: {first!r} and {name!r} are both labels and both predicted. Say "
                "whether they are one class or two by listing the classes with --classes."
            )


def _plausible(keys: list[str], common: set[str]) -> list[str]:
    """The keys that can be classes, given those that are `common` to labels and predictions.

    A word among numbers or the reverse, and the name of a row of totals, would each pass for a
    class that is never got right.
    """
    kinds = set(map(_is_whole, common))
    return [
        name
        for name in dict.fromkeys(keys)
        if name in common or (_is_whole(name) in kinds and name not in _SUMMARIES)
    ]


def _number(name: str) -> float:
    try:
        return float(_TRUTH.get(name.lower(), name).replace(",", ".").replace("%", "e-2"))
    except ValueError:
        return float("nan")


def _is_whole(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _shared_length(names: Sequence[str]) -> int:
    """How many characters they all start with."""
    same = (len(set(letters)) == 1 for letters in zip(*names, strict=False))
    return sum(itertools.takewhile(bool, same))


def _skipping(present: list[str], count: int) -> str:
    outside = [name for name in present if not (name.isdecimal() and int(name) < count)]
    is_padding = len(outside) == 1 and len(present) > 2 and outside[0] in ("-1", "-100", "255")
    return f"If it marks padding, pass --ignore-label {outside[0]}." if is_padding else ""
