"""The arguments of `assess` in one form: flat rows that can be read a batch at a time."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxcal
from jaxcal import Fault, InputError
from jaxcal.report._rows import Rows, on_host
from jaxcal.report._sampling import Draw, Sampler

MB = 1_000_000
MOST_SUBGROUPS = 1000

_BATCH_VALUES = 2**19
_BYTES_A_FORECAST, _BYTES_A_VALUE = 1000, 50  # What summaries and fits work with.
_FEWEST_FORECASTS, _FEWEST_VALUES, _FEWEST_ROWS, _MOST_FITTED_ROWS = 100_000, 10**6, 100, 2**16


class Partition(NamedTuple):
    """Subgroups: what divides the rows, the name of each subgroup, and each row's subgroup."""

    by: str | None
    names: list[str]
    codes: np.ndarray


class Sample(NamedTuple):
    """What is held of one model: all of it, or else random rows, the same for every model.

    Attributes:
        forecasts: Rows as `Rows.forecasts` gives them.
        rows: Rows with all their classes, of which fewer may fit.
    """

    forecasts: Rows
    rows: Rows


class Study:
    """Labels and models whose shapes agree. The library checks their values as they are read.

    Attributes:
        models: Each one's predictions by name, as an array or anything that slices like one.
        classes: How many there are.
        class_names: In the order of their indices, or None.
        graded: Whether the labels say if an answer was right.
        top_label: Whether the forecasts are of the top label being right.
        weights: Of every row, with 0 for those left out.
        rows: How many have a positive weight.
        groups: A code for each row, or None.
        has_repeats: Whether some row stands for several independent ones.
        partitions: One for each entry of `by`.
        most_forecasts: How many rows a summary is of.
        is_streamed: Whether any array is too large to read at once.
    """

    classes: int
    _shape: tuple[int, ...]

    def __init__(
        self,
        y_true: Any,
        y_pred: Any,
        logits: Any,
        *,
        sample_weight: Any,
        groups: Any,
        by: Any,
        class_names: Sequence[object] | None,
        graded: bool,
        seed: int,
        max_memory: float,
    ) -> None:
        if (y_pred is None) == (logits is None):
            raise TypeError("Pass either y_pred, for probabilities, or logits.")
        self.is_logits, self.seed, self._limit = y_pred is None, seed, max_memory * MB
        self.key = jax.random.key(seed)
        self._read_models(y_true, logits if self.is_logits else y_pred)
        self.is_streamed = any(x.nbytes > self._limit for x in (self.labels, *self.models.values()))
        self._read_weights(sample_weight)
        if groups is None and sum(size > 1 for size in self._shape) > 1:
            first = next(axis for axis, size in enumerate(self._shape) if size > 1)
            groups = np.arange(self._shape[first]).reshape(self._shape[: first + 1])
        self.groups = None if groups is None else self._identified(groups, "groups")[1]
        self.has_repeats = self.are_counts and self.groups is None and self.weights.max() > 1
        if not isinstance(by, Mapping) and not hasattr(by, "columns"):
            by = {} if by is None else {getattr(by, "name", None): by}
        self.partitions = [self._partition(name, by[name]) for name in getattr(by, "columns", by)]

        if graded and self.classes > 2:
            raise _error("graded", "takes one confidence a row.", Fault.NOT_BINARY)
        self.graded, self.top_label = graded, graded or self.classes > 2
        self.class_names = None if class_names is None else list(map(str, class_names))
        if self.class_names is not None and len(self.class_names) != self.classes:
            raise _error("class_names", f"must name each of the {self.classes} classes.")
        forecasts = max(self._limit / _BYTES_A_FORECAST, _FEWEST_FORECASTS)
        fitted = max(self._limit / _BYTES_A_VALUE, _FEWEST_VALUES) / self.classes
        self.most_forecasts = min(int(forecasts), self.rows)
        self._most_fitted = int(min(max(fitted, _FEWEST_ROWS), _MOST_FITTED_ROWS, forecasts))

    def open(self, name: str) -> Any:
        """A model's predictions, in memory unless they are streamed."""
        return self.models[name] if self.is_streamed else on_host(self.models[name][:])

    def read(self, values: Any, start: int = 0, stop: int | None = None) -> Rows:
        """Consecutive rows, among them those of weight zero."""
        part = slice(start, stop)
        weights, groups = self.weights[part], None if self.groups is None else self.groups[part]
        index = np.arange(start, start + len(weights), dtype=np.min_scalar_type(len(self.weights)))
        labels, values = on_host(self.labels[part]), on_host(values[part])
        values = values.reshape(-1) if values.size == len(values) else values
        labels = labels.reshape(-1) if labels.size == len(labels) else labels
        return Rows(index, labels, values, weights, groups, self.is_logits, self.are_counts)

    def batches(self, values: Any) -> Iterator[Rows]:
        """All rows a few at a time, without batches in which no row counts."""
        most = min(self._limit / 8, _BATCH_VALUES) / self.classes
        size = 1 << int(math.log2(max(most, 1)))
        for start in range(0, len(self.weights), size):
            if self.weights[start : start + size].any():
                yield self.read(values, start, start + size)

    def sampled(self, rows: Rows) -> Sample:
        """The part of a batch that is held."""
        many, few = (draw.among(rows) for draw in self._draws)
        return Sample(many.forecasts(), few)

    def _read_models(self, y_true: Any, given: Any) -> None:
        self._argument = argument = "logits" if self.is_logits else "y_pred"
        named = given if isinstance(given, Mapping) else {"The model": given}
        if not named or len(set(map(str, named))) < len(named):
            raise _error(argument, "must have one model or more, of distinct names.", Fault.EMPTY)
        layouts = {str(name): self._flattened(scores) for name, scores in named.items()}
        self.models = {name: values for name, (values, *_) in layouts.items()}
        first = next(iter(layouts))
        _, self._shape, self.classes, axis = layouts[first]
        for name, (_, shape, classes, _) in layouts.items():
            if (shape, classes) != (self._shape, self.classes):
                raise _error(
                    argument,
                    f"has rows {shape} of {classes} classes for {name}, but rows {self._shape} of "
                    f"{self.classes} for {first}. Models must have one shape.",
                )
        if not math.prod(self._shape):
            raise _error(argument, "is empty.", Fault.EMPTY)
        labels = self._sliceable(y_true)
        if axis is not None and len(labels.shape) > len(self._shape):
            labels = np.moveaxis(on_host(labels), axis, -1)
        shape, axes = tuple(labels.shape), len(self._shape)
        if shape[:axes] != self._shape or shape[axes:] not in [(), (1,), (self.classes,)]:
            raise _error("y_true", f"has shape {shape}, but the rows have shape {self._shape}.")
        self.labels = labels if axes == 1 else on_host(labels).reshape(math.prod(self._shape), -1)

    def _flattened(self, scores: Any) -> tuple[Any, tuple[int, ...], int, int | None]:
        """One row of scores a sample, the samples' shape, the classes and any stated axis."""
        if isinstance(scores, jaxcal.Projected):
            complaint = "cannot be Projected in a report. Pass the logits of some of the rows."
            raise _error(self._argument, complaint, Fault.UNSUPPORTED)
        if isinstance(scores, jaxcal.Binary):
            values = on_host(scores.x)
            return values.reshape(-1), values.shape, 2, None
        axis = scores.axis if isinstance(scores, jaxcal.Multiclass) else None
        values = (
            self._sliceable(scores) if axis is None else np.moveaxis(on_host(scores.x), axis, -1)
        )
        shape = tuple(values.shape)
        if not shape or (len(shape) > 2 and shape[-1] == 1):
            raise _error(self._argument, f"has shape {shape}. Pass (n,) or (..., k) scores.")
        if axis is None and shape[1:] in [(), (1,)]:
            return values, shape[:1], 2, None
        values = values if len(shape) == 2 else on_host(values).reshape(-1, shape[-1])
        return values, shape[:-1], shape[-1], axis

    def _sliceable(self, array: Any) -> Any:
        """Leaves where it is what is large, or can only be sliced."""
        is_left = hasattr(array, "nbytes") and (
            array.nbytes > self._limit or not hasattr(array, "__array__")
        )
        return array if is_left else on_host(array)

    def _read_weights(self, given: Any) -> None:
        self.are_counts = isinstance(given, jaxcal.Counts)
        is_bare = not isinstance(given, jaxcal.Counts | jaxcal.SamplingWeights)
        weights = on_host(True if given is None else given if is_bare else given.w)
        if weights.shape == (*self._shape, 1):
            weights = weights[..., 0]
        if given is not None:
            # The library knows which shapes fit, and names a bad weight's row.
            blank = np.zeros(self._shape, np.int8), jaxcal.Binary(np.zeros(self._shape, np.float32))
            jaxcal.row_losses(*blank, sample_weight=given)
        self.weights = np.broadcast_to(weights, self._shape).ravel()
        self.rows = int(np.count_nonzero(self.weights))
        if is_bare and weights.max() > 1 and np.all(weights % 1 == 0):
            complaint = "holds whole numbers. Wrap them in jaxcal.Counts if they count repeated "
            complaint += "rows, or else in jaxcal.SamplingWeights."
            raise _error("sample_weight", complaint, Fault.WEIGHT_KIND)
        if np.all((weights == 0) | (weights == 1)):
            self.weights, self.are_counts = self.weights.astype(bool), True
        elif not self.are_counts:
            self.weights = self.weights / self.weights.mean(dtype=float, where=self.weights > 0)

    def _identified(self, given: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The distinct identifiers among rows that count, and each row's place among them."""
        values = np.asarray(given) if not hasattr(given, "detach") else on_host(given)
        shape = values.shape[: len(self._shape)]
        if not shape or shape != self._shape[: len(shape)] or math.prod(shape) != values.size:
            raise _error(name, f"has shape {values.shape}, but the rows have shape {self._shape}.")
        values, counted = values.ravel().repeat(len(self.weights) // values.size), self.weights > 0
        try:
            distinct, places = np.unique(values[counted], return_inverse=True)
            is_complete = all(x is not None and x == x for x in distinct[[0, -1]].tolist())
        except TypeError:
            is_complete = False
        if not is_complete:
            complaint = "lacks a value in some rows, or mixes numbers and text."
            raise _error(name, complaint, Fault.MISSING_GROUP)
        codes = np.zeros(len(values), np.min_scalar_type(-len(distinct) - 1))
        codes[counted] = places
        return distinct, codes

    def _partition(self, by: object, given: Any) -> Partition:
        if hasattr(given, "categories"):  # As a pandas.Categorical, which has its own order.
            distinct, codes = self._identified(np.where(given.codes < 0, np.nan, given.codes), "by")
            distinct = np.asarray(given.categories)[distinct.astype(int)]
        else:
            distinct, codes = self._identified(given, "by")
        if len(distinct) > MOST_SUBGROUPS:
            complaint = f"has {len(distinct):,} distinct values, and a report takes "
            complaint += f"{MOST_SUBGROUPS:,}. For rows that are not independent, use groups."
            raise _error("by", complaint, Fault.OPTION)
        return Partition(None if by is None else str(by), list(map(str, distinct)), codes)

    @functools.cached_property
    def _draws(self) -> list[Draw]:
        """For a `Sample`'s two parts. They wait until the library has checked some labels."""
        every = Draw(np.broadcast_to(True, self.weights.shape))
        if self._most_fitted >= self.rows:
            return [every, every]
        sampler = Sampler(self.labels, self.weights, self.classes, self.has_repeats, self.seed)
        sizes = self.most_forecasts, self._most_fitted
        return [every if size >= self.rows else sampler.draw(size) for size in sizes]


def _error(argument: str, complaint: str, fault: Fault = Fault.SHAPE) -> InputError:
    return InputError(f"{argument} {complaint}", argument=argument, fault=fault)
