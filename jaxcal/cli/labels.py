"""Labels as people write them, made into class indices. Nothing is guessed."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.cli.sources import Array, Columns
from jaxcal.cli.sources.arrays import listed
from jaxcal.cli.sources.tables import MISSING

_TRUTH = {"false": "0", "true": "1"}
_MOST_NAMES = 2**20
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average", "avg", "overall"}


def canonical(value: object) -> str:
    """One spelling for one label: 1, 1.0, 1e0 and TRUE are all "1"."""
    text = as_text(value)
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    try:
        return (
            str(int(number)) if (number := float(text)) % 1 == 0 and abs(number) < 2**53 else text
        )
    except ValueError:
        return text


def as_text(value: object) -> str:
    """An entry of an array of identifiers."""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


class Labels(NamedTuple):
    """A label for each row of a file.

    Attributes:
        array: Where they are from.
        axes: How many of its axes count rows.
        values: The canonical spelling of each distinct entry.
        codes: Each row's index into them.
    """

    array: Array
    axes: int
    values: list[str]
    codes: np.ndarray

    @classmethod
    def read(cls, array: Array, axes: int) -> "Labels":
        values, codes = array.names()
        if len(values) > _MOST_NAMES:
            raise ValueError(
                f"{array.origin}: {array.subject('label')} has {len(values):,} distinct values. "
                "Are the labels and the predictions swapped?"
            )
        return cls(array, axes, [canonical(value) for value in values], codes)

    def among(self, values: Collection[str]) -> np.ndarray:
        """Whether each row has one of these labels."""
        return np.array([value in values for value in self.values])[self.codes]

    def missing(self, known: Collection[str | None]) -> np.ndarray:
        """Whether each row has no label. A `known` class may have a name such as NA."""
        return self.among({x for x in self.values if x.lower() in MISSING and x not in known})

    def present(self, keep: np.ndarray) -> list[str]:
        """The labels of the kept rows, the commonest first."""
        counts = np.bincount(self.codes[keep], minlength=len(self.values))
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return list(dict.fromkeys(self.values[i] for i in order))

    def encoded(self, indices: dict[str, int], keep: np.ndarray, advice: str) -> np.ndarray:
        """The index of each kept row's label. `advice` is for a label that has none."""
        kind = np.min_scalar_type(-len(indices) - 1)
        found = np.array([indices.get(value, -1) for value in self.values], kind)[self.codes]
        if (unknown := keep & (found < 0)).any():
            row = int(unknown.argmax())
            raise ValueError(
                f"{self.array.origin}: {self.array.subject('label')} holds "
                f"{self.values[self.codes[row]][:60]!r} in {self.array.place(row, self.axes)}, "
                f"which is not a class. {advice}"
            )
        return found[keep]


def of_one_score(
    labels: Labels, keep: np.ndarray, positive: str | None, classes: list[str] | None
) -> tuple[np.ndarray, list[str] | None]:
    """The 0s and 1s for predictions that are one class's score, and the two classes' names."""
    present = labels.present(keep)
    if positive is None and classes is None:
        advice = (
            f"Labels must be 0 or 1, unless --positive names the class that is predicted. They "
            f"are: {listed(present, 8)}. {_skipping(present, 2)}"
        )
        return labels.encoded({"0": 0, "1": 1}, keep, advice.strip()), None
    if classes is None:
        if positive not in present:
            raise ValueError(f"--positive {positive} is not among the labels: {listed(present)}.")
        classes = [*[value for value in present if value != positive][:1], positive]
        advice = (
            f"Expected {' or '.join(map(repr, classes))}. To set one class against several, list "
            "them all with --classes."
        )
    else:
        advice = f"--classes has: {listed(classes)}."
        if positive is None and len(classes) == 2:
            positive = classes[1]
        if positive not in classes:
            raise ValueError(
                f"The predictions are the score of one class. Name it with --positive, as one of: "
                f"{listed(classes)}."
            )
    others = [name for name in classes if name != positive]
    encoded = labels.encoded(dict.fromkeys(others, 0) | {positive: 1}, keep, advice)
    return encoded, [others[0] if len(others) == 1 else f"not {positive}", positive]


def of_classes(
    labels: Labels, keep: np.ndarray, model: Array, classes: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    """The indices for predictions with an entry for each class, and the classes in order."""
    count, present = model.shape[-1], labels.present(keep)
    numbers = [str(i) for i in range(count)]
    if classes is not None and len(classes) != count:
        raise ValueError(f"--classes has {len(classes)} names, but {model.name} has {count}.")
    if classes is None and (classes := named_by(model.columns, present)):
        if all(name.isdecimal() for name in classes):
            classes = sorted(classes, key=int)
        elif not set(present) <= set(classes) and set(present) <= set(numbers):
            classes = None
    advice = f"The classes are: {listed(classes or ())}."
    if classes is None or classes == numbers:
        classes = numbers
        advice = (
            f"Labels must be from 0 to {count - 1}. Renumber them, or give each column's class "
            f"with --classes. {_skipping(present, count)}"
        )
    return labels.encoded(
        {name: i for i, name in enumerate(classes)}, keep, advice.strip()
    ), classes


def named_by(columns: Sequence[str], classes: Sequence[str]) -> list[str] | None:
    """The class of each column, if they are named after `classes`, as p_cat and p_dog are."""
    spelling = {name.casefold(): name for name in classes}
    start = _shared_length(columns)
    end = _shared_length([name[::-1] for name in columns])
    best, most = None, min(2, len(classes)) - 1
    for i, j in itertools.product(range(start + 1), range(end + 1)):
        names = [canonical(column[i : len(column) - j]) for column in columns]
        names = [spelling.get(name.casefold(), name) for name in names]
        if len(set(names)) == len(names) and (shared := len(set(names) & set(classes))) > most:
            best, most = names, shared
    return best


def aligned(model: Array, classes: list[str] | None) -> Array:
    """A model with its columns in the order of `classes`, if they are named after them."""
    if not isinstance(model, Columns) or classes is None or len(model.columns) != len(classes):
        return model
    names = named_by(model.columns, classes)
    if names is not None and set(names) == set(classes):
        return model.reordered([names.index(name) for name in classes])
    # Columns p1, p2, p3 may count the classes 0, 1, 2 from one.
    if names is not None and not all(name.isdecimal() for name in names):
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
    if not (common := set(true) & set(guessed)):
        raise ValueError(
            f"{predicted.array.name} ({listed(guessed, 5)}) has no value in common with "
            f"{labels.array.name} ({listed(true, 5)}). Both must name the classes in one way."
        )
    advice = f"--classes has: {listed(classes or ())}."
    if classes is None:
        classes = _plausible([*true, *guessed], common)
        advice = (
            f"The classes are like {min(common)!r}, and differ by more than case. If it is one, "
            "list all with --classes."
        )
    indices = {name: i for i, name in enumerate(classes)}
    right = labels.encoded(indices, keep, advice) == predicted.encoded(indices, keep, advice)
    return right.view(np.int8)


def _plausible(names: list[str], common: set[str]) -> list[str]:
    """The names that can be classes, given those that are `common` to labels and predictions.

    A word among numbers or the reverse, a second spelling and the name of a row of totals would
    each pass for a class that is never got right.
    """
    kinds, spellings = set(map(_is_whole, common)), dict.fromkeys(_SUMMARIES, "")
    spellings |= {name.casefold(): name for name in common}
    return [
        name
        for name in dict.fromkeys(names)
        if name in common
        or (_is_whole(name) in kinds and spellings.setdefault(name.casefold(), name) == name)
    ]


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
