"""Finding the distinct arguments of a function that is left to Spark, if they are few."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from sparksketch.arrow.buffers import decoded, from_numpy
from sparksketch.errors import Unscannable
from sparksketch.expressions.tables import as_written
from sparksketch.expressions.tree import evaluate_all, fields_of
from sparksketch.parquet.opening import open_piece, read_chunks
from sparksketch.parquet.reader import Chunk
from sparksketch.parquet.scan import DRIVER_BYTES, Piece, ReadSpec, Scan, partition_columns
from sparksketch.spark.tasks import reduce_tasks
from sparksketch.values.index import HashIndex

MAX_VALUES, MAX_BYTES = 100_000, 16 << 20


class _Distinct(NamedTuple):
    """Some distinct rows of the arguments."""

    columns: list[pa.Array]  # none if there is no row

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns)


def distinct_arguments(spark: SparkSession, scan: Scan, name: str) -> list[pa.Array]:
    """Find the distinct rows of a function's arguments. Raise Unscannable if they are too many."""
    gather = partial(_distinct_rows, scan.spec, name)
    if (by_partition := list(_from_partition_values(scan))) or not scan.files:
        return gather(by_partition).columns
    pieces = [piece for task in scan.tasks() for piece in task]
    if sum(file.size for file in scan.files) <= DRIVER_BYTES:
        return _in_pieces(scan.spec, name, pieces).columns
    with open_piece(scan.spec, pieces[0]) as file:  # one batch often shows that they are too many
        for group in islice(file.row_groups(), 1):
            gather(map(_arrays, islice(file.chunks(group, file.read.outputs), 1)))
    work, combine = (
        partial(_in_pieces, scan.spec_for_a_pass(), name),
        partial(_combined, scan.spec, name),
    )
    return (reduce_tasks(spark, scan.tasks(), work, combine) or _Distinct([])).columns


def _from_partition_values(scan: Scan) -> Iterator[list[pa.Array]]:
    """Yield the outputs for each file, if they need only its partition values; else nothing."""
    reads = scan.spec.reads
    needed = [set(fields_of(*read.outputs.values())) for read in reads]
    if all(needed[file.read] <= file.constants.keys() for file in scan.files):
        for number, read in enumerate(reads):
            if files := [file for file in scan.files if file.read == number]:
                columns = partition_columns(files, needed[number])
                yield evaluate_all(read.outputs.values(), columns, len(files))


def _arrays(chunk: Chunk) -> list[pa.Array]:
    return [values.array for values in chunk.columns.values()]


def _in_pieces(spec: ReadSpec, name: str, pieces: Iterable[Piece]) -> _Distinct:
    return _distinct_rows(spec, name, map(_arrays, read_chunks(spec, pieces)))


def _combined(spec: ReadSpec, name: str, first: _Distinct, second: _Distinct) -> _Distinct:
    return _distinct_rows(spec, name, filter(None, [first.columns, second.columns]))


def _distinct_rows(spec: ReadSpec, name: str, batches: Iterable[Sequence[pa.Array]]) -> _Distinct:
    index, size = HashIndex(), 0
    parts: list[list[pa.Array]] = []
    for columns in batches:
        values = as_written(columns)
        if values.tally:
            columns, values = [values.tally.entries.array], values.tally.entries
        if len(new := index.assign(values.hashes)[1]):
            parts.append([decoded(column.take(from_numpy(new))) for column in columns])
            size += sum(column.nbytes for column in parts[-1])
        if index.size > MAX_VALUES or size > MAX_BYTES:
            cause = (
                f"the scan cannot compute {name}, and its arguments have too many distinct values"
            )
            raise spec.reported(Unscannable(cause))
    return _Distinct([pa.concat_arrays(column) for column in zip(*parts, strict=True)])
