"""The distinct values of each of many groups, with no object and no table for each group.

Entries go to one log. Each run of them is sorted into buckets by hash as it arrives. Repeats are
then dropped a bucket at a time, in a table that fits the processor's cache.

An entry has a group and a word. The word of a number is the number itself. That of anything else is
a hash, and its bytes are kept and compared as well.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, binary_view, fixed_view, from_numpy, frozen, offsets_of
from sparksketch.arrow.compilation import copy_16_bytes, inlined, kernel, leading_zeros
from sparksketch.arrow.spare_memory import borrowed
from sparksketch.errors import Unscannable
from sparksketch.hashing.arrays import list_parts
from sparksketch.hashing.murmur import GOLDEN, SEED, U, of_slice
from sparksketch.sketches.grouped import add_at, by_group, repeated
from sparksketch.sketches.protocol import Batch, GroupStates
from sparksketch.values.identities import identities, is_number, same_bytes

_BUCKET_BITS = 9
_BUCKETS = 1 << _BUCKET_BITS
_SLOT_BITS = 17  # of the largest table
_RUN, _RUN_BYTES = 1 << 15, 2 << 20  # fewer entries and bytes than this wait for more
_FIRST_SETTLING = 3 << 20  # bytes
_WORTHWHILE = 0.5  # the share of repeats, once the sets are full, below which a shuffle is cheaper
_PASSED_ROWS = 1 << 23  # before repeats are looked for again
_GROUP_STEP = U(0xD1342543DE82EF95)
_ARRAY_BYTES = 500  # that even an empty array takes
_PADDING = 16  # bytes that a copy may write past its end
# An array of the log grows to these sizes, in bytes. Memory that is never written costs nothing,
# and in a few large steps there is never a large array beside its copy.
_SIZES = (1 << 16, 9 << 20, 160 << 20, 2**31 - 8)


@inlined
def _key(words: Array, groups: Array | None, i: Any) -> Any:
    """Mix an entry's word and group. For any one group, the mix can be inverted."""
    if groups is None:
        return words[U(i)] * GOLDEN
    return (words[U(i)] + U(groups[U(i)]) * _GROUP_STEP) * GOLDEN


@kernel
def _hash_bytes(offsets: Array, data: Array, words: Array) -> None:
    for i in range(len(words)):
        words[i] = of_slice(data, np.int64(offsets[i]), offsets[i + 1] - offsets[i], SEED)[0]


def words_of(values: pa.Array) -> Array:
    """Return a word for each identity: a number as it is, or the hash of some bytes."""
    if values.type == pa.int64():
        return fixed_view(values, np.uint64)
    words = np.empty(len(values), np.uint64)
    _hash_bytes(*binary_view(values), words)
    return frozen(words)


@kernel
def _sort_into_buckets(
    words: Array,
    groups: Array | None,
    starts: Array,
    new_words: Array,
    new_groups: Array | None,
    order: Array | None,
) -> None:
    """Copy entries in the order of their buckets. `starts` must come in as zeros."""
    for i in range(len(words)):
        starts[_key(words, groups, i) >> U(64 - _BUCKET_BITS)] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for i in range(len(words)):
        bucket = _key(words, groups, i) >> U(64 - _BUCKET_BITS)
        place = starts[bucket] - 1
        starts[bucket] = place
        new_words[U(place)] = words[i]
        if groups is not None and new_groups is not None:
            new_groups[U(place)] = groups[i]
        if order is not None:
            order[U(place)] = i


@inlined
def _copy(target: Array, to: Any, source: Array, start: Any, length: Any, is_safe: bool) -> None:
    """Copy bytes forwards, 16 at a time if it `is_safe` to read and write past their ends."""
    if is_safe:
        for j in range(0, length, 16):
            copy_16_bytes(target, to + j, source, start + j)
    else:
        for j in range(length):
            target[U(to + j)] = source[U(start + j)]


@kernel
def _append_bytes(offsets: Array, data: Array, order: Array, ends: Array, pool: Array) -> None:
    to = np.int64(ends[0])
    for i in range(len(order)):
        start, end = np.int64(offsets[U(order[i])]), np.int64(offsets[U(order[i] + 1)])
        _copy(pool, to, data, start, end - start, end + _PADDING <= len(data))
        to += end - start
        ends[i + 1] = to


@inlined
def _same(groups: Array | None, ends: Array | None, pool: Array, i: Any, j: Any, same: Any) -> Any:
    """Say whether two entries are equal, given whether their keys are the `same`."""
    if groups is not None:
        same &= groups[U(i)] == groups[U(j)]
    # Numba drops a branch only if it tests for None alone.
    if ends is not None:  # noqa: SIM102
        if same & (i != j):
            at, other = np.int64(ends[U(i)]), np.int64(ends[U(j)])
            length = ends[U(i + 1)] - at
            same = length == ends[U(j + 1)] - other and same_bytes(pool, at, pool, other, length)
    return same


@kernel
def _mark_survivors(
    runs: Array,
    words: Array,
    groups: Array | None,
    ends: Array | None,
    pool: Array,
    places: Array,
    keys: Array,
    slots: Array,
    survives: Array,
) -> None:
    """Mark one of each set of equal entries.

    Every entry of a bucket writes its number to its slot, and the last writer wins. An entry that
    equals its slot's winner is done, and the others try again with another hash. So no slot is ever
    cleared, and for numbers no branch depends on the data.
    """
    for bucket in range(_BUCKETS):
        count = 0
        for run in range(len(runs)):
            for i in range(runs[run, bucket], runs[run, bucket + 1]):
                places[U(count)], keys[U(count)] = i, _key(words, groups, i)
                # A very common value would otherwise fill these arrays.
                if count and keys[U(count - 1)] == keys[U(count)]:
                    count -= _same(groups, ends, pool, i, places[U(count - 1)], True)
                count += 1
        factor = _GROUP_STEP
        while count:
            shift = leading_zeros(U(count)) - 1
            shift = U(shift if shift > 64 - _SLOT_BITS else 64 - _SLOT_BITS)
            for k in range(count):
                slots[(keys[k] ^ keys[k] >> U(32)) * factor >> shift] = k
            left = 0
            for k in range(count):
                key, i = keys[k], places[k]
                winner = U(slots[(key ^ key >> U(32)) * factor >> shift])
                survives[U(i)] = winner == U(k)
                is_done = _same(groups, ends, pool, i, places[winner], keys[winner] == key)
                keys[U(left)], places[U(left)] = key, i  # no winner that is still needed is here
                left += not is_done
            count, factor = left, factor * GOLDEN


@kernel
def _squeeze(
    runs: Array,
    words: Array,
    groups: Array | None,
    ends: Array | None,
    pool: Array,
    survives: Array,
) -> int:
    """Move the survivors to the front of the log, and return how many there are."""
    size = to = 0
    end: Any = 0
    for run in range(len(runs)):
        for bucket in range(_BUCKETS):
            first, runs[run, bucket] = runs[run, bucket], size
            for i in range(first, runs[run, bucket + 1]):
                words[U(size)] = words[U(i)]
                if groups is not None:
                    groups[U(size)] = groups[U(i)]
                if ends is not None:
                    start, end = end, np.int64(ends[U(i + 1)])
                    if start > to:
                        _copy(pool, to, pool, start, end - start, start - to >= _PADDING)
                    to += (end - start) * survives[U(i)]
                    ends[U(size + 1)] = to
                size += survives[U(i)]
        runs[run, _BUCKETS] = size
    return size


def _with_room(array: Array, used: int, more: int, purpose: str) -> Array:
    if used + more <= len(array):
        return array
    size = next((size for size in _SIZES if size >= (used + more) * array.itemsize), None)
    if size is None:
        raise Unscannable("the values of an exact count are too long")
    is_large = size > _SIZES[0]
    result = (
        borrowed(purpose, size, array.dtype) if is_large else np.empty(size, "u1").view(array.dtype)
    )
    result[:used] = array[:used]
    return result


class Entries(NamedTuple):
    """Some values' identities, with the word and the group of each."""

    values: pa.Array
    words: Array
    groups: Array | None  # None if there is only one


class ValueSets(GroupStates):
    """Each group's distinct values, in columns of some types. A row with a null is skipped."""

    def __init__(self, kinds: Sequence[pa.DataType]) -> None:
        self.kinds = kinds
        self._groups: Array | None = None  # while there is only one group
        self._empty_the_log()
        self._waiting: list[tuple[pa.Array, Array | None]] = []
        self._waiting_rows = self._waiting_bytes = 0
        # If set, the bytes that it may hold before it is drained. It then stops dropping repeats
        # for a while whenever they prove too rare to repay the work.
        self.room: float | None = None
        self._rows_to_pass = 0

    def _empty_the_log(self) -> None:
        self._words, self._pool = np.zeros(0, np.uint64), np.zeros(_PADDING, np.uint8)
        self._groups = None if self._groups is None else np.zeros(0, np.int32)
        self._ends = None if is_number(self.kinds) else np.zeros(1, np.int32)  # of entries' bytes
        self._runs: list[Array] = []  # where each of a run's buckets starts, and the last one ends
        self._length = self._settled = self._settled_bytes = 0

    @property
    def nbytes(self) -> int:
        width = 9 + 4 * (self._groups is not None) + 4 * (self._ends is not None)
        pooled = 0 if self._ends is None else int(self._ends[self._length])
        return width * self._length + pooled + 8 * _BUCKETS * len(self._runs) + self._waiting_bytes

    def resize(self, size: int) -> None:
        if size > 1 and self._groups is None:
            self._log_the_waiting()
            self._groups = np.zeros(self._length, np.int32)
        self.size = size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        values = (batch.condensed() if self._groups is None else batch).values
        if values.complete is not None:
            rows = np.flatnonzero(values.complete)
            values = values.select(rows)
            groups = None if groups is None or self._groups is None else groups[rows]
        columns = [part.array for part in values.parts or [values]]
        self.add(identities(columns, self.kinds), groups)

    def add(self, values: pa.Array, groups: Array | None) -> None:
        """Put each of these identities in the set of its group."""
        if not len(values):
            return
        if len(values) < _RUN and values.nbytes < _RUN_BYTES:
            values = pa.concat_arrays([values])  # to let go of any larger buffer around them
        self._waiting.append((values, groups))
        self._waiting_rows += len(values)
        self._waiting_bytes += values.nbytes + _ARRAY_BYTES
        if self.is_passing:
            self._rows_to_pass -= len(values)
        elif self._waiting_rows >= _RUN or self._waiting_bytes >= _RUN_BYTES:
            self._log_the_waiting()
        if not self.is_passing and self.nbytes > max(_FIRST_SETTLING, 6 * self._settled_bytes):
            self.settle()

    @property
    def is_passing(self) -> bool:
        """Whether it only collects values for now, and so should be drained often."""
        return self._rows_to_pass > 0

    def _take_the_waiting(self) -> tuple[pa.Array, Array | None]:
        arrays, owners = zip(*self._waiting, strict=True)
        self._waiting, self._waiting_rows, self._waiting_bytes = [], 0, 0
        kind = pa.int64() if self._ends is None else pa.large_binary()
        values = arrays[0] if len(arrays) == 1 else pa.concat_arrays([a.cast(kind) for a in arrays])
        if self._groups is None:
            return values, None
        return values, frozen(np.concatenate(owners, dtype=np.int32))

    def _log_the_waiting(self) -> None:
        if not self._waiting:
            return
        (values, groups), first = self._take_the_waiting(), self._length
        self._words, new_groups = _with_room(self._words, first, len(values), "words"), None
        if self._groups is not None:
            self._groups = _with_room(self._groups, first, len(values), "groups")
            new_groups = self._groups[first:]
        order = None if self._ends is None else np.empty(len(values), np.int32)
        starts = np.zeros(_BUCKETS + 1, np.int64)
        _sort_into_buckets(words_of(values), groups, starts, self._words[first:], new_groups, order)
        if self._ends is not None:
            offsets, data = binary_view(values)
            self._ends = _with_room(self._ends, first + 1, len(values), "ends")
            more = int(offsets[-1] - offsets[0]) + _PADDING
            self._pool = _with_room(self._pool, int(self._ends[first]), more, "bytes")
            _append_bytes(offsets, data, order, self._ends[first:], self._pool)
        self._runs.append(starts + first)
        self._length += len(values)

    def settle(self) -> None:
        """Drop every repeat."""
        self._log_the_waiting()
        if self._length == self._settled:
            return
        runs = np.stack(self._runs)
        most = int(np.diff(runs).sum(axis=0).max())
        scratch = np.empty(most, np.int32), np.empty(most, np.uint64)
        slots, survives = np.empty(1 << _SLOT_BITS, np.int32), np.zeros(self._length, np.uint8)
        log = runs, self._words, self._groups, self._ends, self._pool
        _mark_survivors(*log, *scratch, slots, survives)
        before, added, size = self._settled, self._length - self._settled, self.nbytes
        self._length = self._settled = _squeeze(*log, survives)
        self._runs = list(runs[runs[:, 0] < runs[:, -1]])
        self._settled_bytes = self.nbytes
        if self.room and added >= _RUN:
            # The share of values that are repeats grows in step with the number that it has.
            share = (before + added - self._length) / added
            growth = self.room / size * (before + added) / (before + added / 2)
            self._rows_to_pass = _PASSED_ROWS if share * max(growth, 1) < _WORTHWHILE else 0

    def _logged(self) -> Entries:
        words = self._words[: self._length]
        groups = None if self._groups is None else self._groups[: self._length]
        if self._ends is None:
            return Entries(from_numpy(words.view(np.int64)), words, groups)
        ends = self._ends[: self._length + 1]  # a pickle would carry the unused room as well
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(self._pool[: ends[-1]])]
        return Entries(pa.Array.from_buffers(pa.binary(), len(words), buffers), words, groups)

    def drained(self) -> Iterator[Entries]:
        """Yield all the entries, and empty the sets. Unless it `is_passing`, none is a repeat."""
        if not self.is_passing:
            self.settle()
        elif self._waiting:
            values, groups = self._take_the_waiting()
            yield Entries(values, words_of(values), groups)
        if self._length:
            yield self._logged()
        self._empty_the_log()

    @property
    def counts(self) -> Array:
        """The number of distinct values in each group."""
        self.settle()
        if self._groups is None:
            return np.full(self.size, self._length)
        counts = np.zeros(self.size, np.int64)
        add_at(counts, self._groups[: self._length], None)
        return counts

    def partials(self) -> pa.Array:
        self.settle()
        values, _, groups = self._logged()
        if groups is None:
            return pa.LargeListArray.from_arrays(from_numpy(offsets_of(self.counts)), values)
        order, starts = by_group(groups, self.size)
        return pa.LargeListArray.from_arrays(from_numpy(starts), values.take(from_numpy(order)))

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        starts, values = list_parts(partials)
        self.add(values, repeated(groups, starts))
