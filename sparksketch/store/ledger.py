"""The ledger: which inputs a store has read, and what each of them gave to each day.

A store cannot look inside its sketches to see whether it has counted a row. So for each input and
day it keeps a part: the number of rows, a checksum of them, and their smallest hashes, called
marks. Marks are a bottom-k (MinHash) sample, which any copy of the rows must also hold.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.storage import LOCAL, split_uri

MARKS = 32  # kept for each input and day
BATCH = "batch:"  # begins the name of a batch's rows that cannot be traced to a file


def source_name(uri: str) -> str:
    """A file's name in the ledger. Spark spells a local one with one slash or three."""
    root, path = split_uri(uri)
    return f"file:{path}" if root == LOCAL else uri


class Source(NamedTuple):
    """One version of an input file, or what a batch took from one."""

    id: int  # the `source` column of the data files
    name: str  # a URI, or BATCH and the batch's name
    size: int = 0
    modified: int = 0  # in milliseconds
    batch: str | None = None
    measures: int = 0  # how many of the store's measures it has sketches for
    gone: bool = False  # deleted, or overwritten by another version
    stale: bool = False  # to be read again, though it has not changed
    recent: bool = False  # read so soon after it was written that its time may hide a change
    table: str | None = None  # for a file of a Delta or Iceberg table, a hash that names the table
    version: int | None = None  # the table's, when the file was read
    deletions: str | None = None  # a digest of the deletion vectors or files that applied to it

    @property
    def label(self) -> str:
        """The file or the batch, as the user knows it."""
        return BATCH + self.batch if self.batch else self.name


class State(enum.IntEnum):
    """What has been decided about a part."""

    OPEN = 0  # nothing: its file was there at the last rollup
    EXPIRED = 1  # its file is gone or it is a batch's, and no other file had its rows
    KEPT = 2  # the same, but it was the user who said that its rows stay
    SKIPPED = 3  # the user said that its rows were counted already, so it has no sketches


class Part(NamedTuple):
    """The rows that one source has for one day."""

    source: int
    day: int
    rows: int
    checksum: int  # the sum of the rows' hashes, modulo 2**64
    marks: bytes = b""  # see `pack_marks`; version 1 kept none
    generation: int = 0  # of the commit that first had these rows under this name
    modified: int = 0  # their file's time then
    state: int = State.OPEN
    timed: bool | None = None  # whether any of the rows has a precise time; None if not recorded

    @property
    def sums(self) -> tuple[int, int]:
        """Equal for equal rows, in any order."""
        return self.rows, self.checksum

    @property
    def age(self) -> tuple[int, int]:
        """Sorts parts from the first to appear to the last."""
        return self.generation, self.modified


def pack_marks(counts: Mapping[int, int], most: int = MARKS) -> bytes:
    """The smallest of these row hashes, then how often each occurs, as 64-bit words."""
    smallest = sorted(counts)[:most]
    return np.array(smallest + [counts[mark] for mark in smallest], "<u8").tobytes()


def unpack_marks(data: bytes) -> dict[int, int]:
    """Each mark's number of rows, smallest mark first."""
    words = np.frombuffer(data, "<u8").tolist()
    return dict(zip(words[: len(words) // 2], words[len(words) // 2 :], strict=True))


def total(parts: Iterable[Part]) -> tuple[int, int]:
    """The `sums` of all these parts' rows together."""
    rows = checksum = 0
    for part in parts:
        rows, checksum = rows + part.rows, checksum + part.checksum
    return rows, checksum % 2**64


def are_timed(parts: Collection[Part]) -> bool:
    """Whether these rows have precise times. One or two may fall on a whole minute by chance."""
    coarse = any(part.timed is False and part.rows > 2 for part in parts)
    return any(part.timed for part in parts) and not coarse


_SOURCE = pa.struct(
    {
        "id": pa.int64(),
        "name": pa.string(),
        "size": pa.int64(),
        "modified": pa.int64(),
        "batch": pa.string(),
        "measures": pa.int32(),
        "gone": pa.bool_(),
        "stale": pa.bool_(),
        "recent": pa.bool_(),
        "table": pa.string(),  # version 2 ends before this field
        "version": pa.int64(),
        "deletions": pa.string(),
    }
)
_PART = pa.struct(
    {
        "source": pa.int64(),
        "day": pa.int32(),
        "rows": pa.int64(),
        "checksum": pa.uint64(),
        "marks": pa.large_binary(),
        "generation": pa.int64(),
        "modified": pa.int64(),
        "state": pa.int8(),
        "timed": pa.bool_(),  # optional: a ledger may end with the field before
    }
)
_SCHEMA = pa.schema({"sources": pa.large_list(_SOURCE), "parts": pa.large_list(_PART)})


@dataclass
class Ledger:
    """Every source that still matters, by its id, and their parts."""

    sources: dict[int, Source] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)

    def days_without(self, measure: int) -> set[int]:
        """The days with counted rows that the measure at this position has not seen."""
        return {
            part.day
            for part in self.parts
            if self.sources[part.source].measures <= measure and part.state != State.SKIPPED
        }

    def to_bytes(self) -> bytes:
        """An Arrow IPC stream of one row, with a list of sources and a list of parts."""
        row = pa.record_batch([[list(self.sources.values())], [self.parts]], schema=_SCHEMA)
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, _SCHEMA, options=options) as writer:
            writer.write_batch(row)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> Ledger:
        """The inverse of `to_bytes`."""
        row = pa.ipc.open_stream(data).read_next_batch()
        sources, parts = (
            [column.to_pylist() for column in row[name].values.flatten()] for name in _SCHEMA.names
        )
        return cls({source.id: source for source in map(Source, *sources)}, [*map(Part, *parts)])
