"""`jaxcal apply`: writes what a stored head gives for each row of predictions."""

import contextlib
import gzip
import os
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

import jax
import numpy as np

from jaxcal._files import replacing
from jaxcal.cli import console, heads, messages
from jaxcal.cli.flags import Flags
from jaxcal.cli.heads import Head
from jaxcal.cli.predictions import Model
from jaxcal.cli.sources import files
from jaxcal.cli.sources.arrays import Added

if TYPE_CHECKING:
    from jaxcal.cli.sources.tables import Table

ESTIMATE = "estimate"


def run(
    *,
    flags: Flags,
    head: str | None,
    config: str,
    top_label: bool,
    output: str,
    overwrite: bool,
    column: str | None,
    prior: list[float] | str | None,
    source_prior: list[float] | None,
) -> None:
    """Applies a head, and writes the result. The arguments are the command's flags."""
    suffix = files.suffix_of(output)
    allowed = files.TEXT + files.JSON_LINES
    if suffix not in (allowed if _is_packed(output) else (*allowed, *files.PARQUET, ".npy")):
        raise ValueError(
            f"{output}: the output's name must end in .npy, .csv, .tsv, .jsonl or .parquet."
        )
    if os.path.exists(output) and os.path.samefile(output, config):
        raise ValueError(f"{output}: the output cannot be the config file.")
    with _writing(output, overwrite) as target, flags.sources() as sources:
        array = sources.numbers(flags.models[0], flags.scale)
        if suffix != ".npy" and array.table is None:
            raise ValueError(f"{output}: a table needs a table as input. Write a .npy.")
        array.require_streamable(flags.max_memory)
        if prior == ESTIMATE:
            array.require_within(flags.max_memory, "estimate the prior on a sample of the rows")
        dtype = np.dtype(float if array.dtype.itemsize > 4 else np.float32)
        with jax.enable_x64(dtype == np.float64), messages.warnings_about(array.name):
            applied = Head(*heads.load(config, head, array), Model(array, flags), top_label)
            if prior is not None:
                applied.move_to_prior(None if isinstance(prior, str) else prior, source_prior)
            if array.table is None or suffix == ".npy":
                _write_array(applied, np.dtype(bool) if applied.is_rule else dtype, target)
            else:
                _write_table(applied, column, array.table, suffix, target)
    verb = "decided" if applied.is_rule else "calibrated"
    console.show(f"{output}: {len(applied.keep):,} rows, {verb} by head {applied.name!r}")


def _is_packed(output: str) -> bool:
    return output.lower().endswith(".gz")


@contextlib.contextmanager
def _writing(output: str, overwrite: bool) -> Iterator[Any]:
    """A file that becomes `output` if the block succeeds. Runs that may replace it take turns."""
    is_shared = overwrite and os.path.exists(output)
    try:
        with (
            replacing(output, overwrite=overwrite, exclusive=is_shared) as draft,
            open(draft, "wb") as target,
        ):
            if _is_packed(output):  # Some programs unpack a file to the name that it records.
                with gzip.GzipFile(output, "wb", 6, target) as packed:
                    yield packed
            else:
                yield target
    except FileExistsError:
        raise ValueError(
            f"{output} exists. Choose another --output, or pass --overwrite."
        ) from None


def _write_array(head: Head, dtype: np.dtype, target: IO[bytes]) -> None:
    model = head.model
    shape = (*model.samples, model.classes) if head.by_class else model.samples
    if not (head.is_top_label or head.is_rule):
        shape = model.array.shape
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(target, header)
    for span in model.spans():
        target.write(head(*span)[0].astype(dtype).tobytes())


def _write_table(
    head: Head, name: str | None, table: "Table", suffix: str, target: IO[bytes]
) -> None:
    if name is None:
        name = "calibrated" if not head.is_rule else "in_set" if head.by_class else "answer"
    names = [f"{name}_{each}" for each in head.classes] if head.by_class else [name]
    names += [f"{name}_label"] * head.has_label
    if taken := {x.strip().casefold() for x in table.header} & {x.casefold() for x in names}:
        raise ValueError(
            f"{table.file.name}: there is a column {min(taken)!r} already. Choose a name with "
            "--column."
        )

    def compute(start: int, stop: int) -> list[np.ma.MaskedArray]:
        found, top = head(start, stop)
        columns = list(found.reshape(stop - start, -1).T)
        if top is not None:
            columns.append(np.array(head.classes, object)[top])
        return [np.ma.masked_array(column, ~head.keep[start:stop]) for column in columns]

    table.write(Added(names, compute), suffix, target)
