"""Reading a task's pieces of Parquet with pyarrow, in bounded batches, as Spark would see them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from sparksketch.arrow.buffers import Array, Columns, decoded, from_numpy
from sparksketch.errors import SketchError, Unscannable
from sparksketch.expressions.record import Range
from sparksketch.expressions.steps import Rows, columns_needed, through
from sparksketch.expressions.tree import Expression, evaluate_all, fields_of, may_match
from sparksketch.hashing.murmur import hash_bytes
from sparksketch.hashing.values import Values
from sparksketch.parquet import conform
from sparksketch.parquet.batch_sizes import BatchSizes
from sparksketch.parquet.deletions import DeletedRows, DeletionReader
from sparksketch.parquet.pages import Thinned, thin_chunk
from sparksketch.parquet.scan import File, Piece, ReadSpec
from sparksketch.sketches.protocol import Origin
from sparksketch.storage import LOCAL, split_uri

DELETED_ROWS = pa.schema({"file": pa.int64(), "row": pa.int64()})
_SPARSE = 5000  # with fewer than one row in this many wanted, some pages hold none
_READ_BUFFER = 1 << 20  # without it, pyarrow loads each column of a row group whole
_ALL_BUFFERS = 32 << 20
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


def on_pieces(
    work: Callable[[Iterator[Chunk]], Any], spec: ReadSpec, pieces: Iterable[Piece]
) -> Any:
    """Do work that takes chunks, on a task's pieces."""
    return work(read_chunks(spec, pieces))


def read_chunks(spec: ReadSpec, pieces: Iterable[Piece]) -> Iterator[Chunk]:
    """The outputs for the rows that come of the steps."""
    for piece in pieces:
        with open_piece(spec, piece) as file:
            for group in file.row_groups():
                yield from file.chunks(group, file.read.outputs)


@contextmanager
def open_piece(spec: ReadSpec, piece: Piece) -> Iterator[ParquetPiece]:
    """Open its file. A failure to read it becomes a SketchError or Unscannable that names it."""
    uri = piece.file.uri
    root, path = split_uri(uri)
    try:
        filesystem = spec.filesystems[root]
        with filesystem.open_input_file(path) as handle:
            if piece.file.modified:  # a table's files never change, but its log may misstate a size
                if handle.size() != piece.file.size:
                    raise SketchError(f"{uri} has changed size since it was listed")
                now = (filesystem.get_file_info(path).mtime_ns or 0) // 10**6
                later = now - piece.file.modified
                if later != 0 if root == LOCAL else later >= 1000:  # S3 may give whole seconds
                    raise Unscannable("a file has been modified since it was listed")
            yield ParquetPiece(spec, piece, handle)
    except FileNotFoundError:
        raise SketchError(f"{uri} was listed but is gone, or an executor cannot see it") from None
    except Unscannable as reason:
        raise spec.reported(Unscannable(f"{reason} ({uri})")) from None
    except (OSError, pa.ArrowException) as error:
        if "CRC checksum" in str(error):
            raise SketchError(f"{uri} is damaged: a page fails its checksum") from None
        # Spark reads some files that pyarrow refuses, and names those that nothing can read.
        raise spec.reported(Unscannable(f"pyarrow cannot read {uri}: {error}")) from None


def deleted_positions(
    filesystems: Mapping[str, Any], files: Iterable[tuple[int, File]]
) -> Iterator[Columns]:
    """The deleted rows of some numbered files, as DELETED_ROWS."""
    reader = DeletionReader()
    for number, file in files:
        root, path = split_uri(file.uri)
        count = pq.read_metadata(path, filesystem=filesystems[root]).num_rows
        for rows in reader.read(file.deletions, count, filesystems).positions():
            yield {"file": from_numpy(np.full(len(rows), number)), "row": from_numpy(rows)}


class ParquetPiece:
    """An open file, and the row groups of it that one task reads."""

    def __init__(self, spec: ReadSpec, piece: Piece, handle: pa.NativeFile) -> None:
        self.spec, self.piece, self.handle = spec, piece, handle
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
        self._readers: dict[tuple[Any, ...], Any] = {}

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
        return spec.deletion_reader.read(self.piece.file.deletions, rows, spec.filesystems)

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
        """Those of this piece that might hold a row that passes the conditions."""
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

    def _range(self, group: Any, name: str) -> Range | None:
        """A column's least and greatest stored value, where they order as Spark's values do.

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
        statistics = column.statistics if column.physical_type != "INT96" else None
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
        """The outputs for the rows that the steps make of a row group."""
        steps, wanted = self.read.steps, list(outputs.values())
        for rows in through(steps, wanted, self._rows(group, columns_needed(steps, wanted))):
            found = _evaluated(outputs, rows.columns, rows.size)
            yield Chunk(
                {name: Values(array) for name, array in found.items()}, rows.size, rows.origin
            )

    def _rows(self, group: int, names: set[str]) -> Iterator[Rows]:
        start = self._starts[group]
        from_file = names & {*self.read.stored, *self.piece.file.constants}  # steps add the others
        for columns, count in self._batches(group, from_file):
            rows = Rows(columns, count, Origin(self.identity, start))
            if self.piece.file.deletions:
                rows = rows.passing(~self._deleted.mask(start, count), from_file)
            if rows.size:
                yield rows
            start += count

    def take(
        self, group: int, picks: Iterator[tuple[Array, Array]], outputs: Mapping[str, Expression]
    ) -> Iterator[tuple[Columns, Array]]:
        """The outputs for some rows of a row group; nothing is decoded past the last of them.

        `picks` gives their ascending positions in the file, and a number to pass on with each.
        The read's steps must only filter.
        """
        needed = set(fields_of(*outputs.values()))
        few = self.metadata.row_group(group).num_rows // _SPARSE
        first = []
        for pick in picks:
            first.append(pick)
            if (few := few - len(pick[0])) < 0:
                break
        if few >= 0 and first and split_uri(self.piece.file.uri).root == LOCAL:
            rows, numbers = map(np.concatenate, zip(*first, strict=True))
            if len(rows):
                taken = {
                    name: self._pick(group, name, rows - self._starts[group]) for name in needed
                }
                yield _evaluated(outputs, taken, len(rows)), numbers
            return
        batches = self._batches(group, needed)
        start = end = self._starts[group]
        for rows, numbers in chain(first, picks):
            while len(rows):
                while rows[0] >= end:
                    columns, count = next(batches)
                    start, end = end, end + count
                here = int(np.searchsorted(rows, end))
                chosen = from_numpy(rows[:here] - start)
                taken = {name: decoded(array.take(chosen)) for name, array in columns.items()}
                yield _evaluated(outputs, taken, here), numbers[:here]
                rows, numbers = rows[here:], numbers[here:]

    def _pick(self, index: int, name: str, rows: Array) -> pa.Array:
        """A few rows of one column, from only the pages that hold them where that can be done."""
        thin = None
        if name in self._found and not types.is_nested(self._found[name].type):
            column = self.metadata.row_group(index).column(self._leaves[name][0])
            thin = thin_chunk(self.handle, column, rows)
        if thin:
            rows = thin.rows
        parts, start = [], 0
        for columns, count in self._batches(index, {name}, thin):
            low, high = np.searchsorted(rows, [start, start + count])
            parts.append(decoded(columns[name].take(from_numpy(rows[low:high] - start))))
            start += count
        return pa.concat_arrays(parts)

    def _batches(
        self, index: int, names: set[str], thin: Thinned | None = None
    ) -> Iterator[tuple[dict[str, pa.Array], int]]:
        """With `thin`, from that stand-in for the column."""
        group = self.metadata.row_group(index)
        stored = [name for name in self._found if name in names]
        leaves = sorted(leaf for name in stored for leaf in self._leaves[name])
        coded = tuple(self._leaves[n][0] for n in stored if self._is_coded(group, n))
        sizes = BatchSizes(self.handle, self.metadata, index, leaves, set(coded))
        absent = {name: self._absent(name) for name in names.difference(stored)}
        if not leaves:
            for start in range(0, group.num_rows, sizes.rows):
                rows = min(sizes.rows, group.num_rows - start)
                yield {name: _constant(value, rows) for name, value in absent.items()}, rows
            return
        reader = self._open(thin.file, coded, 0) if thin else self._reader(coded, len(leaves))
        total, expected = 0, thin.length if thin else group.num_rows
        for batch in sizes.batches(reader, index, leaves):
            total += batch.num_rows
            columns = {name: _constant(value, batch.num_rows) for name, value in absent.items()}
            for name in stored:
                array = batch.column(self._found[name].name)
                columns[name] = self.rules.inside(name).conform(array, self.read.stored[name])
            yield columns, batch.num_rows
        if total != expected:
            raise Unscannable(f"a row group has {total:,} rows and not {expected:,}")

    def _absent(self, name: str) -> pa.Scalar:
        """The value of a column that is not read from the file."""
        if name in self.piece.file.constants:
            return self.piece.file.constants[name]
        default = self.rules.column.member(name).default
        return pa.scalar(None, self.read.stored[name]) if default is None else default

    def _is_coded(self, group: Any, name: str) -> bool:
        """Whether a string column's pages hold only dictionary codes, going by their size.

        Such a column is read as codes, and each entry is hashed once. Where the writer gave up
        on its dictionary, asking pyarrow for one would be five times slower than plain values.
        """
        column = group.column(self._leaves[name][0])
        if types.is_nested(self._found[name].type) or column.physical_type != "BYTE_ARRAY":
            return False
        if not column.has_dictionary_page or any("DELTA" in name for name in column.encodings):
            return False
        dictionary = column.data_page_offset - column.dictionary_page_offset
        share = 1 - dictionary / max(column.total_compressed_size, 1)
        few = column.total_uncompressed_size < 2.5 * group.num_rows
        # Long values that repeat would swell a batch far past its size in the file.
        long = column.total_uncompressed_size > 64 * group.num_rows and share < 0.1
        return bool(few or long) and str(self.read.stored[name]) in ("string", "binary")

    def _reader(self, coded: tuple[int, ...], columns: int) -> Any:
        buffer = min(_READ_BUFFER, max(_ALL_BUFFERS // columns, 16 << 10))
        if (coded, buffer) not in self._readers:
            self._readers[coded, buffer] = self._open(self.handle, coded, buffer)
        return self._readers[coded, buffer]

    def _open(self, file: Any, coded: tuple[int, ...], buffer: int) -> Any:
        options = {"read_dictionary": list(coded), "buffer_size": buffer, **_OPTIONS}
        return pq.ParquetFile(file, metadata=self.metadata, **options).reader


def _identify(piece: Piece, handle: pa.NativeFile) -> int:
    """From the path and the end of the footer, so that a reused path gets a new stream."""
    size = handle.size()
    tail = handle.read_at(min(size, 4096), max(size - 4096, 0))
    return int(hash_bytes(f"{size}:{piece.identity}".encode() + tail)[0])


def _constant(value: pa.Scalar, rows: int) -> pa.Array:
    if types.is_nested(value.type) or types.is_null(value.type):
        return pa.nulls(rows, value.type)  # only a missing column can be of these types
    codes = from_numpy(np.zeros(rows, np.int32))
    return pa.DictionaryArray.from_arrays(codes, pa.repeat(value, 1), safe=False)


def _evaluated(outputs: Mapping[str, Expression], columns: Columns, rows: int) -> Columns:
    return dict(zip(outputs, evaluate_all(outputs.values(), columns, rows), strict=True))
