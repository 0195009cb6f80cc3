"""Parquet files, which keep their types and their metadata when columns are added."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxcal.cli.sources import files, tables
from jaxcal.cli.sources.files import File
from jaxcal.cli.sources.tables import Batch, Table

_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}  # As they are read, and as they are written.


class ParquetTable(Table):
    """A Parquet file."""

    def __init__(self, file: File, keys: Sequence[str]) -> None:
        super().__init__(file)
        with self._open() as stored:
            self._schema, metadata = stored.schema_arrow, stored.metadata
            groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
            self._chunks = [x.column(i) for x in groups for i in range(x.num_columns)]
            file.require_unpackable(
                max(sum(x.total_uncompressed_size for x in self._chunks), 8 * metadata.num_rows)
            )
        self.header = self._schema.names
        size = sum(max(x.total_uncompressed_size, 8 * x.num_values) for x in self._chunks)
        self._batch_rows = tables.batch_rows(size / max(metadata.num_rows, 1))

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        is_all = list(positions) == list(range(len(self.header)))  # Names may then be repeated.
        names = None if is_all else [self.header[i] for i in positions]
        with self._open() as stored:
            # A batch that spans row groups cannot hold their categories inside lists.
            for group in range(stored.num_row_groups):
                for batch in stored.iter_batches(self._batch_rows, [group], names):
                    columns = batch.columns if names is None else [batch[x] for x in names]
                    yield Batch(columns, np.zeros(len(batch), bool))

    def _record_batch(self, columns: list[pa.Array], names: list[str]) -> pa.RecordBatch:
        new = [(name, x.type) for name, x in zip(names, columns, strict=True)][len(self.header) :]
        return pa.record_batch(columns, schema=pa.schema([*self._schema, *new], self._metadata))

    @functools.cached_property
    def _metadata(self) -> Any:
        """As it was, unless pandas would then fail to read a new name as a number or a tuple."""
        notes = self._schema.pandas_metadata or {}
        kinds = [level.get("pandas_type") for level in notes.get("column_indexes", [])]
        if kinds in ([], ["unicode"], ["string"], ["object"]):
            return self._schema.metadata
        changed = json.dumps(notes | {"column_indexes": []}).encode()
        return {**self._schema.metadata, b"pandas": changed}

    def _parquet_writer(self, target: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
        codec = self._chunks[0].compression
        return pq.ParquetWriter(
            target,
            schema,
            compression=_CODECS.get(codec, codec),
            use_deprecated_int96_timestamps=any(x.physical_type == "INT96" for x in self._chunks),
        )

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with contextlib.ExitStack() as stack:
            with files.naming(self.file.name):  # pyarrow would take some paths for addresses.
                stream = stack.enter_context(open(self.file.path, "rb"))
            with files.naming(self.file.name, pa.ArrowException, OSError):
                yield pq.ParquetFile(
                    stream,
                    buffer_size=2**20,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 overflows.
                )
