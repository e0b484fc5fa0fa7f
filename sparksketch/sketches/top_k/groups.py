"""The Misra-Gries summary for many groups at once, in one hash table of (group, item).

Counting is exact between purges. A purge keeps each group's `capacity` largest counts, takes the
next largest off all of them, and adds it to the group's error. That removes at least capacity + 1
times as much weight as it adds error, so error ≤ total / (capacity + 1) under any merging
(Agarwal et al., "Mergeable Summaries", 2012). An item's true count is at most count + error, and
at least `seen`, the weight that it received while tracked. Entries that fall to zero stay, so that
flat data still has a top k.

Fields: k, capacity, whether weights are fractional, total, error, counts, seen, the items' type,
the items. The four amounts are int64, or the bits of float64 if weights are fractional.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, binary_array, fixed_view, from_numpy, grown
from sparksketch.arrow.compilation import kernel
from sparksketch.errors import SketchError
from sparksketch.hashing.values import Values
from sparksketch.sketches.grouped import add_at, by_group, new_totals, repeated, smallest
from sparksketch.sketches.protocol import Batch, GroupStates, Ranking, one_blob
from sparksketch.sketches.top_k.screen import screened
from sparksketch.values import items, records
from sparksketch.values.index import HashIndex, within_groups

FORMAT = records.Format("TopK", number=2, version=1)
MAX_CAPACITY = 2_000_000
LAYOUT = "iiiiibbbb"
ROUNDING = 1e-9  # fractional bounds are widened by this share, to cover the order of additions
_SLACK_ENTRIES = 4096
_SLACK_BYTES = 4 << 20


@kernel
def _add(entries: Array, weights: Array | None, counts: Array, seen: Array) -> None:
    for i in range(len(entries)):
        entry = np.uint64(entries[i])
        counts[entry] += 1 if weights is None else weights[i]
        seen[entry] += 1 if weights is None else weights[i]


class Summary(NamedTuple):
    """The tracked items of every group, at most `capacity` each."""

    groups: Array
    items: pa.Array
    counts: Array
    seen: Array
    errors: Array  # for each group: no untracked item has more
    totals: Array

    def bounds(self) -> tuple[Array, Array]:
        """Return the least and the most that each entry's true count can be."""
        upper = self.counts + self.errors[self.groups]
        if self.counts.dtype == np.int64:
            return self.seen, upper
        return self.seen * (1 - ROUNDING), np.maximum(upper, self.seen) * (1 + ROUNDING)

    def untracked(self) -> Array:
        """Return, for each group, the highest count that an untracked item could have."""
        return self.errors if self.counts.dtype == np.int64 else self.errors * (1 + ROUNDING)

    def kth_largest(self, values: Array, k: int) -> Array:
        """Return each group's kth largest value, or 0 if it has fewer than k."""
        return -smallest(-values, self.groups, len(self.errors), k - 1, 0)[1]

    def ranked(self, wanted: Array) -> tuple[Array, Array]:
        """Sort the wanted entries by group, falling estimate and item; return them and ranks."""
        entries = np.flatnonzero(wanted)
        keys = [from_numpy(self.groups[entries]), from_numpy(-self.seen[entries])]
        order = items.sort_order([*keys, self.items.take(from_numpy(entries))])
        entries = entries[fixed_view(order, np.int64)]
        groups = self.groups[entries]
        return entries, np.arange(1, len(entries) + 1) - np.searchsorted(groups, groups)

    def ranking(self, k: int, lower: Array, upper: Array) -> Ranking:
        """Rank each group's best k entries, given the bounds of every entry."""
        entries, ranks = self.ranked(self.seen >= self.kth_largest(self.seen, k)[self.groups])
        entries, ranks = entries[ranks <= k], ranks[ranks <= k]
        left_out = np.ones(len(upper), bool)
        left_out[entries] = False
        rivals = self.untracked().copy()
        np.maximum.at(rivals, self.groups[left_out], upper[left_out])
        groups, found = self.groups[entries], self.items.take(from_numpy(entries))
        bounds = lower[entries], upper[entries]
        return Ranking(
            groups, ranks, found, self.seen[entries], *bounds, bounds[0] >= rivals[groups]
        )


class TopKGroups(GroupStates):
    """A summary of up to `capacity` items for each group."""

    def __init__(self, k: int, capacity: int) -> None:
        self.k, self.capacity = k, capacity
        self.kind = pa.null()
        self._index = HashIndex()
        self._items: list[pa.Array] = []
        self._item_bytes = 0
        self._groups = np.zeros(0, np.int32)
        self._counts, self._seen = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._totals, self._errors = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._size_after_purge, self._bytes_after_purge = 0, 0

    def resize(self, size: int) -> None:
        self._totals, self._errors = grown(self._totals, size, 0), grown(self._errors, size, 0)
        self.size = size

    @property
    def is_new(self) -> bool:
        """Whether the state is as it was made, with no item, weight or type."""
        is_untyped = self.kind == pa.null() and self._totals.dtype == np.int64
        return is_untyped and not self._index.size and not self._totals.any()

    @property
    def nbytes(self) -> int:  # purging and writing copy the entries
        return 3 * (36 * self._index.size + self._item_bytes) + 400 * self.size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        batch = batch.condensed() if groups is None else batch
        values = items.arranged(items.as_items(batch.values), self.kind)
        dtype = self._dtype(batch.weights)
        weights = None if batch.weights is None else batch.weights.astype(dtype, copy=False)
        totals = new_totals(self._totals.astype(dtype, copy=False), groups, weights, len(batch))
        self._admit(values, totals)
        found = None
        if groups is None and self.size == 1:
            found = screened(values.hashes, weights, self._index.hashes, self.capacity)
        if found:
            values = values.select(found.rows)
            weights = None if weights is None else weights[found.rows]
        entries, new = self._enter(values, groups)
        _add(entries, weights, self._counts, self._seen)
        if found:
            counts = self._counts[: self._index.size]
            counts -= np.minimum(counts, found.cut)
            self._errors[0] += found.cut
        self._keep(values, new)

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        summary = self._read(sketches)
        dtype = self._dtype(summary.totals)
        totals = new_totals(self._totals.astype(dtype), groups, summary.totals.astype(dtype), 0)
        values = items.arranged(Values(summary.items), self.kind)
        self._admit(values, totals)
        add_at(self._errors, groups, summary.errors.astype(dtype))
        entries, new = self._enter(values, groups[summary.groups])
        add_at(self._counts, entries, summary.counts.astype(dtype))
        add_at(self._seen, entries, summary.seen.astype(dtype))
        self._keep(values, new)

    def summary(self) -> Summary:
        """Return the state as a purge would leave it, without changing it."""
        survivors, counts, errors = self._purged()
        found = self._all_items().take(from_numpy(survivors))
        totals = self._totals[: self.size]
        return Summary(
            self._groups[survivors], found, counts, self._seen[survivors], errors, totals
        )

    def ranking(self, k: int | None) -> Ranking:
        """Rank each group's best k items. By default k is the sketch's own."""
        summary = self.summary()
        return summary.ranking(k or self.k, *summary.bounds())

    def partials(self) -> pa.Array:
        summary = self.summary()
        order, starts = by_group(summary.groups, self.size)
        constants = self.k, self.capacity, int(summary.counts.dtype != np.int64)
        kind = one_blob(items.type_to_text(self.kind).encode())[0]
        fields = [
            *(np.full(self.size, constant) for constant in constants),
            summary.totals.view(np.int64),
            summary.errors.view(np.int64),
            binary_array(starts, summary.counts[order]),
            binary_array(starts, summary.seen[order]),
            pa.repeat(kind, self.size),
            records.encode_runs(starts, summary.items.take(from_numpy(order))),
        ]
        return records.write(FORMAT, fields)

    def _read(self, sketches: pa.Array) -> Summary:
        """Check and decode stored sketches into a summary with one group for each."""
        ks, capacities, fractional, *rest = records.read(FORMAT, sketches, LAYOUT)
        totals, errors, counted, sighted, kinds, bodies = rest
        if (unlike := (ks != self.k) | (capacities != self.capacity)).any():
            odd = unlike.argmax()
            raise SketchError(
                f"cannot merge a TopK with k={ks[odd]}, capacity={capacities[odd]} into one with "
                f"k={self.k}, capacity={self.capacity}"
            )
        (starts, counts), (firsts, seen) = (
            records.numbers(b, np.int64) for b in (counted, sighted)
        )
        records.require((starts == firsts).all() and (np.diff(starts) <= self.capacity).all())
        owners = repeated(np.arange(len(ks), dtype=np.int32), starts)
        if fractional.any():
            totals, errors = (_amounts(bits, fractional) for bits in (totals, errors))
            counts, seen = (_amounts(bits, fractional[owners]) for bits in (counts, seen))
        records.require([np.all((a >= 0) & (a < np.inf)) for a in (totals, errors, counts, seen)])
        if not fractional.any():
            sums = np.zeros(len(ks), np.int64)
            records.require(add_at(sums, owners, seen.copy()) and (sums <= totals).all())
            records.require(
                (errors <= totals).all() and (counts <= (totals - errors)[owners]).all()
            )
            records.require((counts <= seen) & (seen - counts <= errors[owners]))
        return Summary(owners, _read_items(kinds, bodies, starts), counts, seen, errors, totals)

    def _dtype(self, amounts: Array | None) -> np.dtype:
        return self._totals.dtype if amounts is None else np.result_type(self._totals, amounts)

    def _admit(self, values: Values, totals: Array) -> None:
        """Widen the item and weight types to take these values. Nothing can fail after this."""
        offered = items.item_type(values.type)
        kind = items.common_type(self.kind, offered)
        if kind != offered:
            items.take_items(values, np.arange(len(values)), kind)
        _ = values.hashes
        if kind != self.kind:
            self._items, self.kind = [items.as_type(self._all_items(), kind)], kind
        self._totals = totals
        self._counts, self._seen, self._errors = (
            array.astype(totals.dtype, copy=False)
            for array in (self._counts, self._seen, self._errors)
        )

    def _enter(self, values: Values, groups: Array | None) -> tuple[Array, Array]:
        first = self._index.size
        hashes = values.hashes if groups is None else within_groups(values.hashes, groups)
        entries, new = self._index.assign(hashes)
        end = self._index.size
        self._groups, self._counts, self._seen = (
            grown(array, end) for array in (self._groups, self._counts, self._seen)
        )
        self._groups[first:end] = 0 if groups is None else groups[new]
        self._counts[first:end] = self._seen[first:end] = 0
        return entries, new

    def _keep(self, values: Values, new: Array) -> None:
        """Purge if the table has doubled; then copy the items of the new entries that remain."""
        size = self._index.size
        first = size - len(new)
        purging = size > 2 * self._size_after_purge + _SLACK_ENTRIES
        if purging := purging or self._item_bytes > 1.5 * self._bytes_after_purge + _SLACK_BYTES:
            survivors, counts, errors = self._purged()
            if len(survivors) < size:
                old = np.searchsorted(survivors, first)
                self._items = [self._all_items().take(from_numpy(survivors[:old]))]
                self._item_bytes = self._items[0].nbytes
                new = new[survivors[old:] - first]
                self._index.keep(survivors)
                self._groups[: len(survivors)] = self._groups[survivors]
                self._seen[: len(survivors)] = self._seen[survivors]
                self._counts[: len(survivors)], self._errors[: self.size] = counts, errors
        if len(new):
            self._items.append(items.take_items(values, new, self.kind))
            self._item_bytes += self._items[-1].nbytes
        if purging:
            self._size_after_purge, self._bytes_after_purge = self._index.size, self._item_bytes

    def _purged(self) -> tuple[Array, Array, Array]:
        """Return the entries that a purge would keep, their new counts, and the new errors."""
        counts, groups = self._counts[: self._index.size], self._groups[: self._index.size]
        mask, cuts = smallest(-counts, groups, self.size, self.capacity, 0)
        survivors = np.flatnonzero(mask)
        return (
            survivors,
            counts[survivors] + cuts[groups[survivors]],
            self._errors[: self.size] - cuts,
        )

    def _all_items(self) -> pa.Array:
        if len(self._items) != 1:
            self._items = [pa.concat_arrays([pa.nulls(0, self.kind), *self._items])]
        return self._items[0]


def rankings_of(sketches: pa.Array) -> Iterator[Ranking]:
    """Rank stored sketches, all those of one size and type at once. Groups are their numbers."""
    ks, capacities, fractional, *_, kinds, _ = records.read(FORMAT, sketches, LAYOUT)
    records.require((ks >= 1) & (ks <= capacities) & (capacities <= MAX_CAPACITY))
    codes = fixed_view(kinds.dictionary_encode().indices, np.int32)
    shapes = np.stack([ks, capacities, fractional, codes], axis=1)
    for shape in np.unique(shapes, axis=0):
        alike = np.flatnonzero((shapes == shape).all(axis=1))
        state = TopKGroups(*shape[:2].tolist())
        state.resize(len(alike))
        state.absorb_partials(sketches.take(from_numpy(alike)), np.arange(len(alike), dtype="i4"))
        ranking = state.ranking(None)
        yield ranking._replace(groups=alike[ranking.groups])


def _amounts(bits: Array, fractional: Array) -> Array:
    return np.where(fractional != 0, bits.view(np.float64), bits)


def _read_items(kinds: pa.Array, bodies: pa.Array, starts: Array) -> pa.Array:
    """Decode all the sketches' items, in order and in one type. `starts` checks their counts."""
    coded = kinds.dictionary_encode()
    codes = fixed_view(coded.indices, np.int32)
    parts = []
    for code, text in enumerate(coded.dictionary.to_pylist()):
        mine = np.flatnonzero(codes == code)
        firsts, part = records.decode_runs(
            bodies.take(from_numpy(mine)), items.type_from_text(text)
        )
        records.require(np.diff(firsts) == np.diff(starts)[mine])
        parts.append(part)
    if len(parts) == 1:
        return parts[0]
    model = next((part.type for part in parts if pa.types.is_nested(part.type)), pa.null())
    parts = [items.arranged_array(part, model) for part in parts]
    kind = reduce(items.common_type, (part.type for part in parts), pa.null())
    joined = pa.concat_arrays([pa.nulls(0, kind), *(items.as_type(part, kind) for part in parts)])
    return joined.take(from_numpy(np.argsort(np.argsort(repeated(codes, starts), kind="stable"))))
