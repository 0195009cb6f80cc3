"""JSON Lines: one object a line, whose keys are the columns."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from jaxcal.cli.sources import cells, files, writing
from jaxcal.cli.sources.arrays import CHUNK_BYTES, Added
from jaxcal.cli.sources.files import File
from jaxcal.cli.sources.tables import Batch, Table

_Line = tuple[bytes, dict[str, Any] | None]  # An empty line has no record.


class JsonLines(Table):
    """A file of records. A key may be absent from some, and have values of several types."""

    def __init__(self, file: File, keys: Sequence[str]) -> None:
        super().__init__(file)
        self.header = list(dict.fromkeys(key for x in self._records() for row in x for key in row))

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        for records in filter(None, self._records()):
            values = ([record.get(self.header[i]) for record in records] for i in positions)
            texts = ([None if x is None else cells.text_of(x) for x in each] for each in values)
            yield Batch([pa.array(x, pa.string()) for x in texts], np.zeros(len(records), bool))

    def types(self) -> list[pa.DataType]:
        examples: dict[str, dict[object, object]] = {key: {} for key in self.header}
        for record in itertools.chain.from_iterable(self._records()):
            for key, value in record.items():
                examples[key][cells.kind_of(value)] = value
        return [cells.type_of(found.values()) for found in examples.values()]

    def write(self, added: Added, suffix: str, target: IO[bytes]) -> None:
        """As JSON Lines, each line keeps its bytes, with the new keys before its last brace."""
        if suffix not in files.JSON_LINES:
            return super().write(added, suffix, target)
        start = 0
        for lines in self._lines():
            count = sum(record is not None for _, record in lines)
            columns = writing.columns(added, start, start := start + count) if count else []
            rows = zip(*(column.to_pylist() for column in columns), strict=True)
            for line, record in lines:
                if record is not None:
                    more = json.dumps(dict(zip(added.names, next(rows), strict=True)))[1:-1]
                    before, brace, after = line.rpartition(b"}")
                    line = before + b", " * bool(record) + more.encode() + brace + after
                target.write(line)

    def _records(self) -> Iterator[list[dict[str, Any]]]:
        return ([record for _, record in x if record is not None] for x in self._lines())

    def _lines(self) -> Iterator[list[_Line]]:
        done = 0
        with files.naming(self.file.name), open(self.file.path, "rb") as file:
            while lines := file.readlines(CHUNK_BYTES // 4):
                yield [(line, _record(line, number)) for number, line in enumerate(lines, done + 1)]
                done += len(lines)


def _record(line: bytes, number: int) -> dict[str, Any] | None:
    if not line.strip():
        return None
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise ValueError(
            f"line {number:,} is not a whole JSON object. Each line must hold one, in UTF-8."
        )
    return record
