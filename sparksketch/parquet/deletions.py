"""The rows of a file that its table has deleted, as a bit for each row.

Delta's deletion vectors and Iceberg's (format version 3) have one form: a magic number, and then a
portable 64-bit Roaring bitmap (github.com/RoaringBitmap/RoaringFormatSpec). In a file, that stands
between its length and its CRC-32, both big-endian. Iceberg's position deletes are Parquet files
with the columns `file_path` and `pos`.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparksketch.arrow.buffers import Array, fixed_view
from sparksketch.errors import SketchError
from sparksketch.storage.interface import Storages

_MAGIC = 1681511377
_WITHOUT_RUNS, _WITH_RUNS = 12346, 12347  # the cookies that begin a 32-bit bitmap
_CONTAINER_ROWS = 1 << 16
_LARGEST_ARRAY = 4096  # a container with more rows than this is a bit set
_CACHED_ROWS = 4 << 20  # of position deletes, which one task may need for many data files
_BATCH_ROWS = 1 << 18


class StoredVector(NamedTuple):
    """A deletion vector in a file."""

    uri: str
    offset: int  # where its length is stored, just before its bytes
    rows: int  # how many rows it deletes


class InlineVector(NamedTuple):
    """A deletion vector that the log holds itself."""

    data: bytes
    rows: int


class PositionDeletes(NamedTuple):
    """A Parquet file that may list some rows of the data file."""

    uri: str
    data_file: str  # as it is spelled there
    rows: int  # how many rows it lists, for all data files together


Deletion: TypeAlias = StoredVector | InlineVector | PositionDeletes


class _Positions(NamedTuple):
    """A batch of position deletes."""

    paths: dict[str, int]  # each one's code
    codes: Array
    rows: Array


class DeletedRows:
    """The deleted rows of one data file, as a bit for each row."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self._bits = np.zeros(-(-rows // _CONTAINER_ROWS) * _CONTAINER_ROWS // 8, np.uint8)

    def add(self, positions: Array) -> None:
        """Mark the rows at these positions."""
        if len(positions) and not 0 <= positions.min() <= positions.max() < self.rows:
            raise ValueError("it deletes a row that the data file does not have")
        np.bitwise_or.at(self._bits, positions >> 3, (1 << (positions & 7)).astype(np.uint8))

    def mask(self, start: int, count: int) -> Array:
        """Return a mask of the deleted rows among `count` rows from `start`."""
        bits = np.unpackbits(self._bits[start // 8 : (start + count + 7) // 8], bitorder="little")
        return bits[start % 8 :][:count].view(bool)

    def positions(self) -> Iterator[Array]:
        """Yield the positions of all the deleted rows in order, in batches."""
        for start in range(0, self.rows, _BATCH_ROWS):
            yield start + np.flatnonzero(self.mask(start, _BATCH_ROWS))


class DeletionReader:
    """A task's reader of deletion vectors and position deletes, which caches the latter."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, int], list[_Positions]] = {}  # by file and row group

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeletionReader, ()  # the cache does not travel

    def read(self, deletions: Iterable[Deletion], rows: int, storages: Storages) -> DeletedRows:
        """Read which of a data file's rows are deleted, or raise SketchError if that fails."""
        deleted = DeletedRows(rows)
        for deletion in deletions:
            try:
                for positions in self._positions(deletion, storages):
                    deleted.add(positions)
            except (OSError, ValueError, KeyError, struct.error, pa.ArrowException) as error:
                place = "the log" if isinstance(deletion, InlineVector) else deletion.uri
                raise SketchError(f"cannot read the deleted rows in {place}: {error}") from None
        return deleted

    def _positions(self, deletion: Deletion, storages: Storages) -> Iterator[Array]:
        if isinstance(deletion, InlineVector):
            yield from vector_positions(deletion.data, deletion.rows)
            return
        with storages.open(deletion.uri) as source:
            handle = source.handle
            if isinstance(deletion, StoredVector):
                yield from vector_positions(_unframed(handle, deletion.offset), deletion.rows)
                return
            file = pq.ParquetFile(
                handle,
                read_dictionary=["file_path"],
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for group in _groups_naming(file, deletion.data_file):
                for batch in self._batches(file, deletion.uri, group):
                    if deletion.data_file in batch.paths:
                        yield batch.rows[batch.codes == batch.paths[deletion.data_file]]

    def _batches(self, file: pq.ParquetFile, uri: str, group: int) -> Iterable[_Positions]:
        if (uri, group) in self._cache:
            return self._cache[uri, group]
        batches = file.iter_batches(_BATCH_ROWS, [group], ["file_path", "pos"], use_threads=False)
        found = map(_as_positions, batches)
        if (rows := file.metadata.row_group(group).num_rows) > _CACHED_ROWS:
            return found
        if (
            rows + sum(len(b.rows) for cached in self._cache.values() for b in cached)
            > _CACHED_ROWS
        ):
            self._cache.clear()
        return self._cache.setdefault((uri, group), list(found))


def _groups_naming(file: pq.ParquetFile, data_file: str) -> Iterator[int]:
    """Yield the row groups of a delete file whose statistics allow for this data file's path."""
    metadata = file.metadata
    place = metadata.schema.names.index("file_path")
    for group in range(metadata.num_row_groups):
        # At a damaged footer pyarrow's reader raises, but `column` and `statistics` abort.
        next(file.iter_batches(1, [group], ["file_path"], use_threads=False), None)
        column = metadata.row_group(group).column(place)
        if {column.physical_type, metadata.schema.column(place).physical_type} != {"BYTE_ARRAY"}:
            raise ValueError("its column file_path is not text")
        known = column.statistics
        bounded = known is not None and known.has_min_max and known.min_raw and known.max_raw
        if not bounded or known.min_raw <= data_file.encode() <= known.max_raw:
            yield group


def _as_positions(batch: pa.RecordBatch) -> _Positions:
    paths, rows = batch.column("file_path"), batch.column("pos").cast(pa.int64())
    if paths.null_count or rows.null_count:
        raise ValueError("a path or a position is null")
    codes = {path: code for code, path in enumerate(paths.dictionary.to_pylist())}
    indices = fixed_view(paths.indices.cast(pa.int32()), np.int32)
    return _Positions(codes, indices, fixed_view(rows, np.int64))


def _unframed(handle: pa.NativeFile, offset: int) -> bytes:
    (length,) = struct.unpack(">I", handle.read_at(4, offset))
    if offset + length + 8 > handle.size():
        raise ValueError("the file is cut short")
    framed = handle.read_at(length + 4, offset + 4)
    if zlib.crc32(framed[:length]) != int.from_bytes(framed[length:], "big"):
        raise ValueError("a deletion vector fails its checksum")
    return bytes(framed[:length])


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, dtype: str, count: int) -> Array:
        values = np.frombuffer(self.data, dtype, count, self.at)
        self.at += values.nbytes
        return values

    def number(self, dtype: str) -> int:
        return int(self.take(dtype, 1)[0])


def vector_positions(data: bytes, rows: int) -> Iterator[Array]:
    """Yield a deletion vector's positions in batches. Raise ValueError unless they total `rows`."""
    cursor, found = _Cursor(data), 0
    if cursor.number("<u4") != _MAGIC:
        raise ValueError("a deletion vector is not a portable Roaring bitmap")
    for _ in range(cursor.number("<u8")):
        high = cursor.number("<i4") << 32
        for positions in _bitmap_positions(cursor):
            found += len(positions)
            yield high + positions
    if found != rows:
        raise ValueError(f"a deletion vector has {found:,} rows, and the log says {rows:,}")


def _bitmap_positions(cursor: _Cursor) -> Iterator[Array]:
    """Yield the positions in a 32-bit Roaring bitmap, a container at a time."""
    cookie = cursor.number("<u4")
    if cookie == _WITHOUT_RUNS:
        count, flags = cursor.number("<u4"), None
    elif cookie & 0xFFFF == _WITH_RUNS:
        count = (cookie >> 16) + 1
        flags = np.unpackbits(cursor.take("u1", (count + 7) // 8), bitorder="little")
    else:
        raise ValueError("a deletion vector is damaged")
    headers = cursor.take("<u2", 2 * count).reshape(count, 2).tolist()
    if flags is None or count >= 4:
        cursor.take("<u4", count)  # the containers' offsets
    for place, (key, last) in enumerate(headers):
        if flags is not None and flags[place]:
            runs = cursor.take("<u2", 2 * cursor.number("<u2")).astype(np.int64)
            edges = np.zeros(2 * _CONTAINER_ROWS, np.int64)
            np.add.at(edges, runs[::2], 1)
            np.add.at(edges, runs[::2] + runs[1::2] + 1, -1)
            low = np.flatnonzero(np.cumsum(edges[:_CONTAINER_ROWS]))
        elif last < _LARGEST_ARRAY:
            low = cursor.take("<u2", last + 1).astype(np.int64)
        else:
            bits = cursor.take("u1", _CONTAINER_ROWS // 8)
            low = np.flatnonzero(np.unpackbits(bits, bitorder="little"))
        yield key * _CONTAINER_ROWS + low
