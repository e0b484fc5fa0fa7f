"""A fixed-size sample of a stream of unknown length.

Fields: n, seed (-1 for none), the stream's state (unused with no seed), rows seen, the lowest key
dropped, the keys (float64, ascending), and the rows in that order as an Arrow IPC stream.
"""

from __future__ import annotations

import secrets
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, binary_array, from_numpy, offsets_of
from sparksketch.errors import SketchError, whole_number
from sparksketch.hashing.convert import to_python
from sparksketch.hashing.murmur import GOLDEN
from sparksketch.hashing.objects import Purpose
from sparksketch.sketches.grouped import new_totals, repeated
from sparksketch.sketches.protocol import Batch, SingleGroup, one_blob
from sparksketch.sketches.reservoir.priorities import LowestKeys, Tokens, seed_word
from sparksketch.sketches.reservoir.rows import read_rows, write_rows
from sparksketch.sketches.reservoir.streams import first_stream, own_stream
from sparksketch.values import items, records

FORMAT = records.Format("Reservoir", number=4, version=1)
MAX_SIZE = 10_000_000
MAX_SEED = 2**63 - 1
LAYOUT = "iiiifbb"


class Drawn(NamedTuple):
    """The samples of many groups, by group and then in the order drawn."""

    starts: Array  # where each group's begins, and where the last one ends
    keys: Array
    rows: pa.Array


class StoredReservoirs(NamedTuple):
    """The contents of some stored reservoirs."""

    sizes: Array  # each one's n
    counts: Array
    limits: Array
    starts: Array  # where each one's keys begin, and where the last one's end
    keys: Array
    rows: list[pa.Array]  # each one's sample, in the order drawn


def read_reservoirs(sketches: pa.Array) -> StoredReservoirs:
    """Check and decode stored reservoirs."""
    sizes, _, _, counts, limits, listed, bodies = records.read(FORMAT, sketches, LAYOUT)
    starts, keys = records.numbers(listed, np.float64)
    records.require(np.diff(starts) == np.minimum(counts, sizes))
    records.require(np.isfinite(keys).all() and (limits > -np.inf).all())
    rows = [read_rows(body) for body in bodies.to_pylist()]
    records.require(np.diff(starts) == [len(part) for part in rows])
    return StoredReservoirs(sizes, counts, limits, starts, keys, rows)


class ReservoirGroups(LowestKeys):
    """A reservoir for each group: its lowest random keys, and the rows that drew them."""

    def __init__(self, n: int, seed: int | None) -> None:
        super().__init__(n, seed)
        self.stream = 0 if seed is None else first_stream(seed)
        self.copied = False  # whether other reservoirs may hold this very stream
        self.kind = pa.null()
        self._rows: list[pa.Array] = []
        self._row_bytes = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + 3 * self._row_bytes

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        if not batch.values.parts:
            batch = replace(batch, values=items.arranged(batch.values, self.kind))
        offered = items.stored_type(batch.values.type)
        kind = items.common_type(self.kind, offered)
        if kind != offered:
            items.as_type(batch.values.take(np.arange(len(batch))), kind)
        if batch.origin and self.seed is not None:
            tokens, stream = batch.origin.tokens(len(batch)), self.stream
        elif self.seed is None:  # fresh for each batch, so that no copy can share it
            start = np.uint64(secrets.randbits(64))
            tokens, stream = np.arange(len(batch), dtype=np.uint64) * GOLDEN + start, 0
        else:
            if self.copied and len(batch):
                first_hash = int(batch.values.hashes[0, 0])
                self.stream, self.copied = own_stream(self.stream, self.seed, first_hash), False
            # A seed cannot tell two days apart, so the values steer the stream: two streams
            # share their draws only for as long as they have had the same values.
            tokens = np.cumsum(batch.values.hashes[:, 0] + GOLDEN) + np.uint64(self.stream)
            stream = int(tokens[-1]) if len(tokens) else self.stream
        self._widen(kind)
        self.stream = stream
        rows, owners, keys = self._draw(
            batch, groups, Tokens(len(batch), listed=tokens), seed_word(self.seed or 0)
        )
        if len(rows):
            self._hold(items.as_type(batch.values.take(rows), kind))
            self._offer(owners, keys)

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        sizes, counts, limits, starts, keys, parts = read_reservoirs(sketches)
        if (sizes != self.n).any():
            odd = sizes[sizes != self.n][0]
            raise SketchError(f"cannot merge a Reservoir with n={odd} into one with n={self.n}")
        kind = self.kind
        for i, part in enumerate(parts):
            parts[i] = items.arranged_array(part, kind)
            kind = items.common_type(kind, parts[i].type)
        parts = [items.as_type(part, kind) for part in parts]
        totals = new_totals(self.counts, groups, counts.copy(), 0)
        self._widen(kind)
        self.counts = totals
        np.minimum.at(self.limits, groups, limits)
        for part in parts:
            self._hold(part)
        self._offer(repeated(groups, starts), keys)

    def sample(self) -> Drawn:
        """Return every group's sample so far."""
        groups, keys = self.settle()
        order = np.lexsort((keys, groups))
        starts = offsets_of(np.bincount(groups, minlength=self.size))
        return Drawn(starts, keys[order], self._all_rows().take(from_numpy(order)))

    def partials(self) -> pa.Array:
        starts, keys, rows = self.sample()
        bodies = [write_rows(rows[starts[i] : starts[i + 1]]) for i in range(self.size)]
        fields = [
            np.full(self.size, self.n),
            np.full(self.size, -1 if self.seed is None else self.seed),
            np.full(self.size, self.stream, np.uint64).view(np.int64),
            self.counts[: self.size],
            self.limits[: self.size],
            binary_array(starts, keys),
            pa.array(bodies, pa.large_binary()),
        ]
        return records.write(FORMAT, fields)

    def _widen(self, kind: pa.DataType) -> None:
        if kind != self.kind:
            self._rows, self.kind = [items.as_type(self._all_rows(), kind)], kind

    def _hold(self, rows: pa.Array) -> None:
        self._rows.append(rows)
        self._row_bytes += rows.nbytes

    def _all_rows(self) -> pa.Array:
        return pa.concat_arrays([pa.nulls(0, self.kind), *self._rows])

    def _dropped(self, survivors: Array) -> None:
        self._rows = [self._all_rows().take(from_numpy(np.flatnonzero(survivors)))]
        self._row_bytes = self._rows[0].nbytes


class Reservoir(SingleGroup[ReservoirGroups]):
    """A fair sample of min(n, N) values or rows, whenever it is stopped and however it is merged.

    With weights it samples without replacement, each draw in proportion to weight; null and zero
    weights are never drawn.

    Args:
        n: How many to draw.
        seed: With none, every copy draws afresh. With one, the copies in Spark tasks draw
            independently of each other, and the same again when the job is repeated.

    Example:
        >>> len(ss.Reservoir(5, seed=1).update(range(1000)).items())
        5
    """

    answers = "sample"
    magic = FORMAT.magic
    compares = False
    purpose = Purpose.SAMPLE

    def __init__(self, n: int = 1000, seed: int | None = None) -> None:
        self.n = whole_number("n", n, 1, MAX_SIZE)
        self.seed = None if seed is None else whole_number("seed", seed, 0, MAX_SEED)
        self._start()

    def empty(self) -> Self:
        return type(self)(self.n, self.seed)

    def groups(self) -> ReservoirGroups:
        return ReservoirGroups(self.n, self.seed)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        sizes, seeds, streams, *_ = records.read(FORMAT, one_blob(data), LAYOUT)
        sketch = cls(int(sizes[0]), None if seeds[0] == -1 else int(seeds[0]))
        if sketch.seed is not None:
            sketch.state.stream, sketch.state.copied = int(streams.view(np.uint64)[0]), True
        return sketch._load(data)

    def for_group(self) -> Self:
        sketch = self.empty()
        sketch.state.copied = True
        return sketch

    @property
    def count(self) -> int:
        """The number of rows seen that could have been drawn."""
        return int(self.state.counts[0])

    def to_arrow(self) -> pa.Array:
        """Return the sample in the order drawn, so that any prefix is a fair sample too."""
        return self.state.sample().rows

    def items(self) -> list[Any]:
        """List the sample in the order drawn, with dicts for named rows and tuples for others."""
        return to_python(self.to_arrow())

    def __repr__(self) -> str:
        return f"<Reservoir n={self.n} count={self.count}>"
