"""`jaxcal apply`: writes the calibrated probabilities of a stored head."""

import contextlib
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxcal
from jaxcal.cli import console, labels, messages
from jaxcal.cli.dataset import rows_in_use
from jaxcal.cli.flags import Flags
from jaxcal.cli.predictions import Model
from jaxcal.cli.sources import Columns, tables
from jaxcal.cli.sources.arrays import listed


class _Head:
    """A stored calibrator, with what it remembers, checked against a model's predictions.

    Attributes:
        model: With its columns in the order of the head's classes.
        classes: Their names, or their indices.
        is_top_label: Whether it gives one confidence a row.
        picks_top_label: Whether it finds that label itself, as it is not given a confidence.
    """

    def __init__(self, config: str, name: str, model: Model, top_label: bool) -> None:
        heads = jaxcal.load_calibration(config)
        if name not in heads:
            raise ValueError(
                f"{config}: there is no head {name!r}. It has: {listed(heads) or 'none'}."
            )
        self._calibrator, notes = heads[name], heads[name].head_metadata
        self.is_top_label = top_label or notes.get("top_label") is True
        # A head that was fitted with --predicted says "top_label", but has no "columns".
        takes_confidence = notes.get("top_label") is True and "columns" not in notes
        given, names = 1 if model.is_binary else model.classes, notes.get("classes")
        self.picks_top_label = self.is_top_label and (given > 1 or not takes_confidence)
        if self.is_top_label:
            wanted = notes.get("columns", given)
        else:
            fitted = 2 if self._calibrator.binary_only else self._calibrator.fitted_classes
            wanted = given if fitted in (None, model.classes) else fitted
        if wanted != given:
            raise ValueError(
                f"{model.name} has {_width(given)}, but head {name!r} takes {_width(wanted)}."
                + " If it was fitted on the top label, add --top-label." * (wanted == 2 < given)
            )
        is_named = isinstance(names, list) and len(names) == model.classes
        self.classes = [str(name) for name in (names if is_named else range(model.classes))]
        self.model = Model(labels.aligned(model.array, self.classes), model.flags)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        predictions: dict[str, Any] = {self.model.flags.keyword: values}
        if self.picks_top_label:
            # The confidence does not depend on the label, so each row is given a possible one.
            predictions = {"y_pred": jaxcal.top_label(self.top(values), **predictions)[1]}
        return np.asarray(self._calibrator(**predictions))

    def top(self, values: np.ndarray) -> np.ndarray:
        """Each row's likeliest class."""
        if values.ndim == 2:
            return values.argmax(axis=1)
        return (values > (0 if self.model.flags.is_logits else 0.5)).astype(int)


def run(
    *,
    flags: Flags,
    head: str,
    config: str,
    top_label: bool,
    output: str,
    overwrite: bool,
    column: str,
) -> None:
    """Calibrates predictions, and writes them. The arguments are the command's flags."""
    suffix = next((x for x in (".npy", *tables.SUFFIXES) if output.lower().endswith(x)), None)
    if suffix is None:
        raise ValueError(f"{output}: the output's name must end in .npy, .csv, .tsv or .parquet.")
    with flags.sources(whole=suffix != ".npy") as sources:
        array = sources.numbers(flags.models[0])
        _check_output(output, array.path, config, overwrite)
        array.require_streamable(flags.max_memory)
        if suffix != ".npy":
            if not isinstance(array, Columns):
                raise ValueError(f"{output}: a table needs a table as input. Write a .npy.")
            array.require_within(flags.max_memory, "write a .npy, which is streamed")
        dtype = np.dtype(float if array.dtype.itemsize > 4 else np.float32)
        with (
            _replacing(output) as draft,
            jax.enable_x64(dtype == np.float64),
            messages.warnings_about(array.name),
        ):
            stored = _Head(config, head, Model(array, flags), top_label)
            if isinstance(array, Columns) and suffix != ".npy":
                added = _new_columns(stored, column, array.table)
                array.table.write_extended(added, suffix, draft)
            else:
                _write_array(stored, dtype, draft)
    console.show(f"{output}: {math.prod(stored.model.samples):,} rows, calibrated by head {head!r}")


def _width(columns: object) -> str:
    return "one score a row" if columns == 1 else f"{columns} classes"


def _chunks(head: _Head) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The predictions and their calibrated form, which is NaN in a row that has none."""
    model, axes = head.model, len(head.model.samples)
    keep, read = rows_in_use([model.array], model.samples), model.array.reader(axes)
    if model.flags.drop_missing and (missing := keep & model.array.missing(axes)).any():
        console.say(f"{missing.sum():,} of {keep.sum():,} rows lack a value, and get none")
        keep &= ~missing
    uniform = 0 if model.flags.is_logits else 1 / model.classes
    for start, stop in model.spans():
        values, skipped = read(start, stop), ~keep[start:stop]
        if skipped.any():
            values = values.copy()
            values[skipped] = uniform
        if start == 0:
            model.warn_if_probabilities(values[~skipped])
        try:
            calibrated = head(values).copy()
        except jaxcal.InputError as error:
            raise model.error(error, range(start, stop)) from None
        calibrated[skipped] = np.nan
        yield values, calibrated


def _write_array(head: _Head, dtype: np.dtype, path: Path) -> None:
    shape = head.model.samples if head.is_top_label else head.model.array.shape
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, calibrated in _chunks(head):
            file.write(calibrated.astype(dtype).tobytes())


def _new_columns(head: _Head, name: str, table: tables.Table) -> dict[str, np.ndarray]:
    is_one = head.is_top_label or head.model.is_binary
    names = [name] if is_one else [f"{name}_{each}" for each in head.classes]
    names += [f"{name}_label"] * head.picks_top_label
    if taken := {x.strip().casefold() for x in table.header} & {x.casefold() for x in names}:
        raise ValueError(
            f"{table.path}: there is a column {min(taken)!r} already. Choose a name with --column."
        )
    parts, tops = [], []
    for values, calibrated in _chunks(head):
        parts.append(calibrated.reshape(len(values), -1))
        if head.picks_top_label:
            top = np.where(np.isnan(calibrated), -1, head.top(values))
            tops.append(np.array([*head.classes, ""], object)[top])
    columns = [np.concatenate([part[:, i] for part in parts]) for i in range(parts[0].shape[1])]
    if head.picks_top_label:
        columns.append(np.concatenate(tops))
    return dict(zip(names, columns, strict=True))


def _check_output(output: str, source: str, config: str, overwrite: bool) -> None:
    try:
        existing = os.stat(output)
    except FileNotFoundError:
        return
    if not os.path.isfile(output) or not os.access(output, os.W_OK):
        raise ValueError(f"{output}: this is not a file that may be written.")
    if os.path.samestat(existing, os.stat(config)):
        raise ValueError(f"{output}: the output cannot be the config file.")
    if os.path.samestat(existing, os.stat(source)) and not overwrite:
        raise ValueError(f"{output} is the input. Choose another --output, or pass --overwrite.")


@contextlib.contextmanager
def _replacing(output: str) -> Iterator[Path]:
    """A file to write, which becomes `output` only if the block succeeds."""
    target = Path(os.path.realpath(output))
    draft = target.with_name(f".jaxcal-{uuid.uuid4().hex}.tmp")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno, error.strerror, output) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
