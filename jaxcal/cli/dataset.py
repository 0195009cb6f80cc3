"""The data of `report` and `fit`: which rows count, and their labels, weights and groups."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import jaxcal
from jaxcal.cli import compiling, console, labels, messages
from jaxcal.cli.flags import Flags
from jaxcal.cli.labels import Labels, spelling
from jaxcal.cli.predictions import Model
from jaxcal.cli.sources import Array, Names, Sources
from jaxcal.cli.sources.arrays import MISSING, Reader

MOST_SUBGROUPS = 1000


class Rows(NamedTuple):
    """Some of the rows that count.

    Attributes:
        labels: `(rows,)` indices or soft outcomes, or `(rows, k)` distributions.
        values: The predictions: `(rows,)` if binary, else `(rows, k)`.
        weights: Bare.
    """

    labels: np.ndarray
    values: np.ndarray
    weights: np.ndarray


class Dataset:
    """Files whose shapes agree. A row's predictions stay on disk until they are asked for.

    Attributes:
        flags: The command's.
        models: The predictions, with their columns in the order of the classes.
        keep: Whether each row of the files counts. All else is about those rows alone.
        rows: How many count.
        dropped: How many --drop-missing left out.
        labels: An index or a soft outcome for each row. None if they are rows, left on disk.
        class_names: In the order of their indices, unless they are those indices.
        weights: True for each row, if none were given.
        groups: A code for each row, or None.
        subgroups: For each --by, the subgroups' names and a code for each row.
    """

    def __init__(self, flags: Flags, sources: Sources, remedy: str | None = None) -> None:
        """Checks every shape, then reads all but the predictions.

        With a `remedy` to offer, an array past --max-memory is refused instead of streamed.
        """
        self.flags, self._truth = flags, sources.identifiers(flags.labels)
        arrays = [sources.numbers(name, flags.scale) for name in flags.models]
        given = {"predicted": flags.predicted, "--groups": flags.groups}
        given |= {f"--by {name}": name for name in flags.by}
        extras = {role: sources.identifiers(x) for role, x in given.items() if x is not None}
        if weights := flags.weights or flags.counts or flags.sampling_weights:
            extras["weight"] = sources.numbers(weights)
        for array in (*arrays, self._truth, *extras.values()):
            if remedy is not None:
                array.require_within(flags.max_memory, remedy)
            array.require_streamable(flags.max_memory)
        self.models = [Model(array, flags) for array in arrays]
        self._samples, self.classes = self.models[0].samples, self.models[0].classes
        self._others = [self._truth, *extras.values()]
        self._check_shapes(extras)
        self._read(extras)
        self._current: tuple[Model, Reader] | None = None
        if flags.owns_process:
            compiling.expect(self.rows * self.classes)

    def most_megabytes(self, model: Model) -> float:
        """The size of the largest array that a fit of this model would read."""
        return max(array.megabytes for array in (model.array, *self._others))

    def read(self, model: Model, start: int, stop: int) -> Rows:
        """Those of a model's rows that count, from `start` to `stop`."""
        span, kept = self._span(start, min(stop, self.rows))
        if self._current is None or self._current[0] is not model:  # A .npz's reader holds it.
            self._current = None
            self._current = model, model.reader()
        truth = self._read_rows(*span)[kept] if self.labels is None else self.labels[start:stop]
        return Rows(truth, self._current[1](*span)[kept], self.weights[start:stop])

    def weighted(self, weights: np.ndarray) -> Any:
        """Weights, as the flags say that they are to be read."""
        if self.flags.counts:
            return jaxcal.Counts(weights)
        return jaxcal.SamplingWeights(weights) if self.flags.sampling_weights else weights

    @contextlib.contextmanager
    def blaming(self, model: Model) -> Iterator[None]:
        """Makes the library's error name the file, and the row in that file."""
        try:
            yield
        except jaxcal.InputError as error:
            if error.argument != "y_true" or not isinstance(error.row, int):
                raise model.error(error, self._places) from None
            place = int(self._places[error.row]), len(self._samples)
            cause = messages.row_reason(error, self._truth, "label", *place)
            raise ValueError(f"{self._truth.origin}: {cause}") from None

    def _span(self, start: int, stop: int) -> tuple[tuple[int, int], np.ndarray | slice]:
        """The range of the files that holds these rows, and which of its rows they are."""
        if self.rows == len(self.keep):
            return (start, stop), slice(None)
        first, last = int(self._places[start]), int(self._places[stop - 1]) + 1
        return (first, last), self.keep[first:last]

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """Where in the files each row that counts is."""
        return np.flatnonzero(self.keep).astype(np.min_scalar_type(len(self.keep)))

    @functools.cached_property
    def _read_rows(self) -> Reader:
        return self._truth.reader(len(self._samples))

    def _check_shapes(self, extras: dict[str, Array]) -> None:
        first, truth = self.models[0], self._truth
        for model in self.models:
            shape, samples = model.array.shape, model.samples
            if truth.shape not in (samples, (*samples, 1), shape):
                wanted = f"{samples}" if model.is_binary else f"{samples} or {shape}"
                raise ValueError(
                    f"{model.name}: predictions of shape {shape} need labels of shape {wanted}, "
                    f"but {truth.name} has shape {truth.shape}."
                )
            if (model.classes, model.is_binary) != (first.classes, first.is_binary):
                raise ValueError(
                    f"{model.name}: its shape is {shape}, but that of {first.name} is "
                    f"{first.array.shape}. Models must have one shape."
                )
            for other in self._others:
                if shared := _shared_column(model.array, other):
                    raise ValueError(f"{model.name} includes column {shared!r}, of {other.name}.")
        self._has_rows = math.prod(truth.shape) > math.prod(self._samples)
        flags, samples = self.flags, self._samples
        if self._has_rows and (flags.ignore_label or flags.classes or truth.dtype.kind in "SU"):
            raise ValueError(
                f"{truth.name} has one-hot or soft rows. They must be numbers, and take neither "
                "--classes nor --ignore-label."
            )
        if not first.is_binary and flags.predicted is not None:
            raise ValueError(
                f"{first.name} has {first.classes} classes, but --predicted is for one score a row."
            )
        names_classes = first.classes > 2 or flags.classes or self._has_rows
        if not first.is_binary and flags.positive is not None and names_classes:
            raise ValueError(
                f"{first.name} has {first.classes} classes. --positive names that of one score a "
                "row, or the second of two. Or else name each with --classes."
            )
        for role, array in extras.items():
            leading = [samples[: i + 1] for i in range(len(samples)) if role != "predicted"]
            if array.shape not in [*leading, samples, (*samples, 1)]:
                raise ValueError(
                    f"{array.name}: its shape is {array.shape}, but the rows of {first.name} have "
                    f"shape {samples}."
                )

    def _read(self, extras: dict[str, Array]) -> None:
        flags, axes = self.flags, len(self._samples)
        classes = flags.classes and [spelling(name) for name in flags.classes]
        positive = None if flags.positive is None else spelling(flags.positive)
        self.keep = rows_in_use([self._truth, *(m.array for m in self.models)], self._samples)
        lacking: list[tuple[str, Array, np.ndarray]] = []
        named = {"label": self._truth} if not self._has_rows else {}
        named |= {role: extras[role] for role in ("predicted",) if role in extras}
        is_named = classes or positive is not None or flags.predicted is not None
        may_be_soft = self.models[0].is_binary and not is_named
        hard = {role: Labels.read(array, axes, may_be_soft) for role, array in named.items()}
        if flags.ignore_label:
            self.keep &= ~hard["label"].among(
                list(map(spelling, flags.ignore_label)), classes or ()
            )
        if "weight" in extras:
            weights = self._read_weights(extras["weight"])
            lacking.append(("weight", extras["weight"], np.isnan(weights)))
        for role, found in hard.items():
            lacking.append((role, found.array, found.missing({positive, *(classes or ())})))
        if self._has_rows:
            lacking.append(("label", self._truth, self._truth.missing(axes)))
        names = {role: extras[role].names() for role in extras if role.startswith("--")}
        for role, (values, codes) in names.items():
            unnamed = MISSING if role == "--groups" else ("", "nan")  # A subgroup NA is shown.
            absent = np.array([labels.as_text(value).lower() in unnamed for value in values])
            lacking.append((role.split()[0], extras[role], self._spread(absent[codes])))
        self._drop(lacking)

        self.weights = weights[self.keep] if "weight" in extras else np.ones(self.rows, bool)
        kept = {role: self._kept(found) for role, found in names.items()}
        self.groups = kept["--groups"].codes if "--groups" in kept else None
        if self.groups is None and len(long := [n for n in self._samples if n > 1]) > 1:
            sequences = np.arange(long[0])  # As the library takes them, before they are flattened.
            self.groups = self._kept(Names(sequences, sequences)).codes
        self.subgroups = {name: kept[f"--by {name}"] for name in flags.by}
        for name, (values, _) in self.subgroups.items():
            if len(values) > MOST_SUBGROUPS:
                raise ValueError(
                    f"--by {name} has {len(values):,} distinct values, and a report takes "
                    f"{MOST_SUBGROUPS:,}. For rows that are not independent, use --groups."
                )
        self.labels, self.class_names = None, None
        if "predicted" in hard:
            self.labels = labels.correctness(hard["label"], hard["predicted"], self.keep, classes)
        elif may_be_soft:
            self.labels = labels.outcomes(hard["label"], self.keep)
        elif self.models[0].is_binary:
            found_binary = labels.of_one_score(hard["label"], self.keep, positive, classes)
            self.labels, self.class_names = found_binary
        elif hard:
            first = self.models[0].array
            if positive is not None:
                classes = labels.pair(hard["label"], self.keep, positive)
            self.labels, classes = labels.of_classes(hard["label"], self.keep, first, classes)
            self.models = [Model(labels.aligned(m.array, classes), flags) for m in self.models]
            self.class_names = None if classes == list(map(str, range(len(classes)))) else classes

    def _read_weights(self, array: Array) -> np.ndarray:
        """Leaves out the rows of weight 0, and refuses all bad weights but the missing ones."""
        axes = len(array.shape)
        weights = self._spread(array.reader(axes)(0, math.prod(array.shape)).astype(float))
        valid = ((weights >= 0) & (weights < np.inf)) | self._spread(array.missing(axes))
        if (bad := self.keep & ~valid).any():
            row = self._own_row(array, bad)
            cause = (
                f"{array.subject('weight')} is negative or infinite in {array.place(row, axes)}."
            )
            raise ValueError(f"{array.origin}: {array.bad_cell(row) or cause}")
        self.keep &= weights != 0
        return weights

    def _drop(self, lacking: list[tuple[str, Array, np.ndarray]]) -> None:
        """Refuses rows that lack a value, or leaves them out of every model's rows."""
        before = np.count_nonzero(self.keep)
        for role, array, missing in lacking:
            if (missing := missing & self.keep).any() and not self.flags.drop_missing:
                place = array.place(self._own_row(array, missing), len(self._samples))
                raise ValueError(
                    f"{array.origin}: {array.subject(role)} has no value in {place}. Fill it in, "
                    f"or pass --drop-missing to leave out such rows ({missing.sum():,} of "
                    f"{before:,})."
                )
            self.keep &= ~missing
        if self.flags.drop_missing:
            counted = self.keep.copy()
            for model in self.models:
                # A model with no values at all is invalid, and takes no row from the others.
                if (counted & ~(missing := model.array.missing(len(self._samples)))).any():
                    self.keep &= ~missing
        self.rows = int(np.count_nonzero(self.keep))
        self.dropped = int(before) - self.rows
        if self.dropped:
            words = self.models[0].array.words()
            console.say(f"dropped {self.dropped:,} of {before:,} rows, which lack a value{words}")
        if not self.rows:
            raise ValueError(
                f"{self._truth.origin}: no row counts. Each is empty, ignored, dropped or of "
                "weight 0."
            )

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """One value a row, from one a row or one a sequence."""
        repeats = len(self.keep) // len(values)
        return values if repeats == 1 else values.repeat(repeats)

    def _own_row(self, array: Array, rows: np.ndarray) -> int:
        """The first of these rows, as counted in an array that `_spread` may have repeated."""
        return int(rows.argmax()) // max(1, len(self.keep) // math.prod(array.shape))

    def _kept(self, names: Names) -> Names:
        codes = self._spread(names.codes)[self.keep]
        used = np.bincount(codes, minlength=len(names.values)) > 0
        renumbered = (np.cumsum(used) - 1).astype(np.min_scalar_type(-len(used) - 1))
        return Names(names.values[used], renumbered[codes])


def rows_in_use(arrays: list[Array], samples: tuple[int, ...]) -> np.ndarray:
    """False for the rows that are empty in every file, as spreadsheets leave them."""
    blank = np.ones(math.prod(samples), bool)
    for table in {array.table for array in arrays}:
        blank &= table is not None and table.blank()
    return ~blank


def _shared_column(one: Array, other: Array) -> str | None:
    """A column that a pattern matched, although it has another use."""
    if one.path != other.path or len(one.columns) < 2:
        return None
    return next((name for name in one.columns if name in other.columns), None)
