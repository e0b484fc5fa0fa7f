"""Reading a task's pieces of Parquet in bounded batches, as Spark would see them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from sparksketch.arrow.buffers import Array, Columns, binary_view, decoded, from_numpy, is_text
from sparksketch.arrow.slices import Slices, as_array
from sparksketch.errors import Unscannable
from sparksketch.expressions.record import Range
from sparksketch.expressions.steps import Keep, Rows, columns_needed, through
from sparksketch.expressions.tree import Expression, Field, evaluate_all, fields_of, may_match
from sparksketch.hashing.murmur import hash_bytes
from sparksketch.hashing.values import Values, values_of
from sparksketch.parquet import batch_sizes, conform
from sparksketch.parquet.batch_sizes import BATCH_BYTES, BatchSizes, batch_rows
from sparksketch.parquet.deletions import DeletedRows
from sparksketch.parquet.flat import FlatColumn, decoded_type
from sparksketch.parquet.pages import ColumnChunk, chunk_range
from sparksketch.parquet.row_group import RowGroupReader, SeenEntries
from sparksketch.parquet.scan import Piece, ReadSpec
from sparksketch.sketches.protocol import Origin
from sparksketch.storage.interface import OpenFile
from sparksketch.storage.locations import split_uri

_READ_BUFFER = 1 << 20  # without it, pyarrow loads each column of a row group whole
_ALL_BUFFERS = 32 << 20
_IDENTIFYING_BYTES = 4096  # at each end of a file
_SELECTIVE = 0.05  # an optional filter is given up once it passes this share of a batch
# Writers leave out a bound that is too long. Old pyarrow then gives zero or empty text for it.
_HIDES_MISSING_BOUNDS = int(pa.__version__.partition(".")[0]) < 18
_OPTIONS: dict[str, Any] = {
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",  # nanoseconds overflow after 2262
    "page_checksum_verification": True,
}
if "arrow_extensions_enabled" in inspect.signature(pq.ParquetFile).parameters:
    _OPTIONS["arrow_extensions_enabled"] = False


@dataclass
class Chunk:
    """A batch of the selected columns."""

    columns: dict[str, Values]
    rows: int
    origin: Origin | None = None

    def select(self, rows: Array) -> Chunk:
        """Return a chunk of only the rows at these positions."""
        columns = {name: values.select(rows) for name, values in self.columns.items()}
        return Chunk(columns, len(rows), self.origin and self.origin.select(rows))

    def decodable_parts(self) -> Iterator[Chunk]:
        """Yield the rows in chunks that stay small when their dictionaries are decoded."""
        arrays = [v.array for v in self.columns.values() if types.is_dictionary(v.type)]
        coded = [array for array in arrays if is_text(array.type.value_type)]
        longest = sum(int(np.diff(binary_view(a.dictionary)[0]).max(initial=0)) for a in coded)
        return self.parts(max(1, BATCH_BYTES // (1 + longest)))

    def parts(self, step: int) -> Iterator[Chunk]:
        """Yield the rows in chunks of at most `step`."""
        if step >= self.rows:
            yield self
            return
        for first in range(0, self.rows, step):
            yield self.select(np.arange(first, min(first + step, self.rows)))


class ParquetPiece:
    """An open file, and the row groups of it that one task reads."""

    def __init__(self, spec: ReadSpec, piece: Piece, source: OpenFile) -> None:
        self.spec, self.piece, self._source = spec, piece, source
        self.handle = handle = source.handle
        self._is_remote = spec.storages[split_uri(piece.file.uri).root].is_remote
        self.read = spec.reads[piece.file.read]
        file = pq.ParquetFile(handle, **_OPTIONS)
        self.metadata = file.metadata
        # The footer's length and the magic number end the file. Before them, Thrift ends the footer
        # with three bytes for each column's sort order, and a stop byte.
        length = min(3 * self.metadata.num_columns + 9, handle.size())
        tail = handle.read_at(length, handle.size() - length)
        if int.from_bytes(tail[-8:-4], "little") != self.metadata.serialized_size:
            # A signature follows it. pyarrow aborts the process at an encrypted column's metadata.
            raise Unscannable("it has encrypted columns")
        self._states_order = bool(re.fullmatch(rb"([\x1c\x2c\x3c]\0\0)+\0", tail[:-8]))
        self.rules = conform.Rules(spec.case_sensitive, spec.widens, self._old_calendar())
        if self.read.mapping is not None:
            self.rules = replace(
                self.rules, widens=True, in_snapshot=True, column=self.read.mapping
            )
        self.identity = cache(partial(_identify, piece, handle))
        self._starts: list[int] = []  # each row group's first row
        self._readers: dict[int, Any] = {}  # pyarrow's, by the size of their buffers

        schema = file.schema_arrow
        firsts = [0, *accumulate(map(conform.leaf_count, schema.types))]
        if firsts[-1] != self.metadata.num_columns:
            raise Unscannable("its schema has a shape that readers disagree on")
        find = self.rules.finder(schema)
        self._found: dict[str, pa.Field] = {}
        self._leaves: dict[str, list[int]] = {}
        for name, wanted in self.read.stored.items():
            if name not in piece.file.constants and (index := find(name)) is not None:
                self._found[name] = found = schema.field(index)
                rules = self.rules.inside(name)
                self._leaves[name] = rules.leaves(found.type, wanted, firsts[index])

    @cached_property
    def _deleted(self) -> DeletedRows:
        rows, spec = self.metadata.num_rows, self.spec
        return spec.deletion_reader.read(self.piece.file.deletions, rows, spec.storages)

    def _old_calendar(self) -> bool:
        notes = self.metadata.metadata or {}
        version = notes.get(b"org.apache.spark.version")
        if version is None:
            return self.spec.rebases
        marked = {
            b"org.apache.spark.legacyDateTime",
            b"org.apache.spark.legacyINT96",
        } & notes.keys()
        return bool(marked) or version < b"3.1.0"

    def row_groups(self) -> Iterator[int]:
        """Yield this piece's row groups that might hold a row that passes the conditions."""
        groups = [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups)]
        self._starts = [0, *accumulate(group.num_rows for group in groups)]
        for index, group in enumerate(groups):
            if not group.num_rows:
                continue
            # Placed by rows, not by the footer's offsets, which some writers get wrong.
            middle = (self._starts[index] + self._starts[index + 1] - 1) * self.piece.file.size
            if self.piece.start <= middle // (2 * self._starts[-1]) < self.piece.end and all(
                may_match(condition, partial(self._range, group))
                for condition in self.read.conditions
            ):
                yield index

    def expect_all(self) -> None:
        """Have a remote file fetch ahead what `chunks` will read for all the groups and outputs."""
        if self._is_remote:
            names = columns_needed(self.read.steps, self.read.outputs.values())
            self._expect(groups := list(self.row_groups()), names)
            if not names & self._leaves.keys():  # as for a sample, which needs the file's identity
                self._source.expect({n: [range(_IDENTIFYING_BYTES)] for n in groups[:1]})

    def _expect(self, groups: Iterable[int], names: set[str]) -> None:
        if self._is_remote:
            leaves = [leaf for name in names & self._leaves.keys() for leaf in self._leaves[name]]
            columns = {n: map(self.metadata.row_group(n).column, leaves) for n in groups}
            self._source.expect({n: list(map(chunk_range, found)) for n, found in columns.items()})

    def _range(self, group: Any, name: str) -> Range | None:
        """Return a column's least and greatest stored value, if they order as Spark's values do.

        Floats are left out because statistics skip NaN, which Spark ranks highest.
        """
        if name not in self._found:
            return None
        found, wanted = self._found[name].type, self.read.stored[name]
        if types.is_signed_integer(found) and types.is_signed_integer(wanted):
            first = None
        elif found != wanted:
            return None
        elif types.is_date32(found):
            first = conform.FIRST_MODERN_DAY
        elif types.is_timestamp(found):
            first = conform.FIRST_MODERN_INSTANT
        elif types.is_string(found) and self._states_order:  # else bytes were compared as signed
            first = None
        else:
            return None
        column = group.column(self._leaves[name][0])
        stated = self.metadata.schema.column(self._leaves[name][0]).physical_type
        # pyarrow aborts the process at statistics of another type than the schema's.
        statistics = column.statistics if column.physical_type == stated != "INT96" else None
        if statistics is None or not statistics.has_min_max:
            return None
        least, greatest = statistics.min_raw, statistics.max_raw
        if _HIDES_MISSING_BOUNDS and not (least and greatest):
            return None
        return (
            None
            if least > greatest or (first is not None and least < first)
            else Range(least, greatest)
        )

    def chunks(self, group: int, outputs: Mapping[str, Expression]) -> Iterator[Chunk]:
        """Read a row group, apply the steps, and yield the outputs in bounded chunks."""
        wanted = list(outputs.values())
        filters = self.read.first_filters
        steps = self.read.steps[len(filters) :]
        passing = self._passing(group, filters, columns_needed(steps, wanted), wanted)
        for rows in through(steps, wanted, passing):
            found = evaluate_all(wanted, rows.columns, rows.size, keeps_slices=True)
            yield Chunk(
                dict(zip(outputs, map(values_of, found), strict=True)), rows.size, rows.origin
            )

    def _passing(
        self, group: int, filters: Sequence[Keep], wanted: set[str], outputs: Sequence[Expression]
    ) -> Iterator[Rows]:
        """Yield the rows of a row group that are not deleted and that pass the filters.

        A column is read when it is first needed, and only for the rows that are left by then.
        """
        wanted = wanted & {*self.read.stored, *self.piece.file.constants}  # steps add the others
        needed = [wanted | columns_needed(filters[i:], ()) for i in range(len(filters) + 1)]
        tested = [columns_needed([step], ()) for step in filters]
        self._expect([group], needed[0])
        reader, seen = self._reader(group, needed[0]), self._seen_entries(group, needed[0], outputs)
        is_selective = True
        while reader.advance():
            origin = Origin(
                self.identity, self._starts[group] + reader.start, mention=self.piece.mention
            )
            rows, is_exhausted = Rows({}, reader.size, origin), False
            if self.piece.file.deletions:
                rows = rows.passing(~self._deleted.mask(origin.start, rows.size), set())
            if seen and rows.size:
                name, entries = seen
                rows = rows.adding({name: reader.column(name, rows.origin.rows, keeps_codes=True)})
                is_exhausted = entries.all_after(rows.columns[name])
            for step, names, later in zip(filters, tested, needed[1:], strict=True):
                if rows.size and (is_selective or not step.is_optional):
                    more = self._columns(reader, names - rows.columns.keys(), rows.origin.rows)
                    (rows,) = step.apply(rows.adding(more), later)
            is_selective = rows.size < _SELECTIVE * reader.size
            if rows.size:
                more = self._columns(reader, wanted - rows.columns.keys(), rows.origin.rows)
                yield rows.adding(more)
            if is_exhausted:
                reader.skip_codes()

    def _seen_entries(
        self, index: int, names: set[str], outputs: Sequence[Expression]
    ) -> tuple[str, SeenEntries] | None:
        """Return the only varying column's name and a tracker, if repeats can be skipped."""
        stored = names & self._found.keys()
        if not self.spec.ignores_repeats or len(stored) != 1 or not self._flat_type(index, *stored):
            return None
        (name,) = stored
        is_nullable = self.metadata.schema.column(self._leaves[name][0]).max_definition_level > 0
        as_it_is = all(isinstance(output, Field) and output.name == name for output in outputs)
        return name, SeenEntries(needs_null=is_nullable and not as_it_is)

    def take(
        self, group: int, picks: Iterator[tuple[Array, Array]], outputs: Mapping[str, Expression]
    ) -> Iterator[tuple[Columns, Array]]:
        """Yield the outputs for some rows of a row group, reading only the pages that hold them.

        `picks` gives their ascending positions in the file, and a number to pass on with each.
        The read's steps must only filter.
        """
        needed = set(fields_of(*outputs.values()))
        reader = self._reader(group, needed)
        reader.expect_few_rows()
        rows, numbers = np.zeros(0, np.int64), np.zeros(0)
        for pick in chain(picks, [None]):
            if pick is not None:
                rows = np.concatenate([rows, pick[0] - self._starts[group]])
                numbers = np.concatenate([numbers, pick[1]])
            while len(rows):
                if rows[0] >= (end := reader.start + reader.size):
                    self._expect([] if reader.size else [group], needed)
                    reader.advance(to=int(rows[0]))
                    continue
                if pick is not None and rows[-1] < end:  # the next may be in this batch too
                    break
                here = int(np.searchsorted(rows, end))
                found = self._columns(reader, needed, rows[:here] - reader.start)
                taken = {name: decoded(array) for name, array in found.items()}
                computed = evaluate_all(outputs.values(), taken, here)
                yield dict(zip(outputs, computed, strict=True)), numbers[:here]
                rows, numbers = rows[here:], numbers[here:]
        if reader.size:
            reader.check_row_counts()

    def _columns(self, reader: RowGroupReader, names: Iterable[str], rows: Array | None) -> Columns:
        """Read the named columns for the given rows of the reader's batch, or for all rows."""
        size = reader.size if rows is None else len(rows)
        return {
            name: reader.column(name, rows)
            if name in self._found
            else _constant(self._absent(name), size)
            for name in names
        }

    def _flat_type(self, index: int, name: str) -> pa.DataType | None:
        leaf = self._leaves[name][0]
        column = self.metadata.row_group(index).column(leaf)
        return decoded_type(self._found[name].type, self.metadata.schema.column(leaf), column)

    def _reader(self, index: int, names: set[str]) -> RowGroupReader:
        group = self.metadata.row_group(index)
        kinds = {name: self._flat_type(index, name) for name in self._found if name in names}
        leaves = [leaf for name in kinds for leaf in self._leaves[name]]
        buffer = min(_READ_BUFFER, max(_ALL_BUFFERS // max(len(leaves), 1), 16 << 10))
        room = min(batch_sizes.BATCH_BYTES // 3, _ALL_BUFFERS // max(len(leaves), 1))
        self._source.begin(index)
        flat = {}
        for name, kind in kinds.items():
            if kind is not None:
                (leaf,) = self._leaves[name]
                chunk = ColumnChunk(
                    self.handle, group.column(leaf), room=room, is_remote=self._is_remote
                )
                flat[name] = FlatColumn(
                    chunk, self.metadata.schema.column(leaf), kind, group.num_rows
                )
        others = [name for name in kinds if name not in flat]
        batches = self._by_pyarrow(index, others, buffer) if others else None
        return RowGroupReader(
            group.num_rows,
            batch_rows(group, leaves, len(self.read.outputs)),
            flat,
            batches,
            self._conform,
        )

    def _by_pyarrow(self, index: int, names: list[str], buffer: int) -> Iterator[pa.RecordBatch]:
        if buffer not in self._readers:
            options = {"metadata": self.metadata, "buffer_size": buffer, **_OPTIONS}
            self._readers[buffer] = pq.ParquetFile(self.handle, **options).reader
        leaves = sorted(leaf for name in names for leaf in self._leaves[name])
        sizes = BatchSizes(self.handle, self.metadata, index, leaves)
        for batch in sizes.batches(self._readers[buffer], index, leaves):
            yield pa.record_batch([batch.column(self._found[name].name) for name in names], names)

    def _conform(self, name: str, found: pa.Array | Slices) -> pa.Array | Slices:
        wanted = self.read.stored[name]
        if isinstance(found, Slices) and found.type == wanted:
            return found
        return self.rules.inside(name).conform(as_array(found), wanted)

    def _absent(self, name: str) -> pa.Scalar:
        """Return the constant value of a column that is not read from the file."""
        if name in self.piece.file.constants:
            return self.piece.file.constants[name]
        default = self.rules.column.member(name).default
        return pa.scalar(None, self.read.stored[name]) if default is None else default


def _identify(piece: Piece, handle: pa.NativeFile) -> int:
    """Hash a file's place and its two ends, so that other contents get another random stream."""
    size = handle.size()
    length = min(size, _IDENTIFYING_BYTES)
    ends = [handle.read_at(length, start) for start in (0, size - length)]
    return int(hash_bytes(b"".join([f"{size}:{piece.file.place}".encode(), *ends]))[0])


def _constant(value: pa.Scalar, rows: int) -> pa.Array:
    if types.is_nested(value.type) or types.is_null(value.type):
        return pa.nulls(rows, value.type)  # only a missing column can be of these types
    codes = from_numpy(np.zeros(rows, np.int32))
    return pa.DictionaryArray.from_arrays(codes, pa.repeat(value, 1), safe=False)
