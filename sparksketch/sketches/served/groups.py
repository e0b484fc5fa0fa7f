"""What Redis's and Postgres's HyperLogLogs share.

Both take a register's address from the low bits of a 64-bit hash, and its value from the trailing
zeros of the rest. Both store a small sketch by its filled registers, so a codec is given just
those, as cells: the address times 64, plus the value.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, decoded, frozen, offsets_of, runs_by_size
from sparksketch.arrow.compilation import kernel, trailing_zeros
from sparksketch.hashing.arrays import dictionary_codes
from sparksketch.hashing.objects import Purpose
from sparksketch.hashing.values import Values
from sparksketch.sketches.grouped import repeated
from sparksketch.sketches.hll.estimate import LARGEST, dense_estimates
from sparksketch.sketches.hll.registers import ADDRESS_BITS, MAX_VALUE, RegisterGroups
from sparksketch.sketches.protocol import Estimate, SingleGroup
from sparksketch.sketches.sets import GroupedSets

VALUE_BITS = 6
_VIEWS = ("string_view", "binary_view")
_BLOCK_CELLS = 1 << 20  # how many cells are listed at once
_GROUP_CELLS = 256  # what a group's histogram weighs, in cells
_READ_BYTES = 256 << 10  # how many bytes of sketches are decoded at once
_MOSTLY_UNSATURATED = 0.1  # past this share of registers at their highest, no upper bound holds


@kernel
def _coupons(hashes: Array, precision: int, highest: int, if_zero: int, out: Array) -> None:
    for i in range(len(hashes)):
        rest = hashes[i] >> np.uint64(precision)
        value = trailing_zeros(rest) + 1 if rest else if_zero
        address = np.int64(hashes[i]) & ((1 << precision) - 1)
        out[i] = (value if value < highest else highest) << ADDRESS_BITS | address


@kernel
def _list_cells(
    rows: Array, registers: Array, firsts: Array, sparse: Array, starts: Array, cells: Array
) -> None:
    """List each group's filled registers as cells, from its dense row or sorted sparse cells."""
    done = 0
    for group in range(len(rows)):
        if rows[group] >= 0:
            for address in range(registers.shape[1]):
                cells[done] = address << VALUE_BITS | registers[rows[group], address]
                done += registers[rows[group], address] > 0
        end = firsts[group + 1]
        for at in range(firsts[group], end):
            is_last = at + 1 == end or sparse[at] >> VALUE_BITS != sparse[at + 1] >> VALUE_BITS
            if is_last and sparse[at] & MAX_VALUE:
                cells[done] = sparse[at]
                done += 1
        starts[group + 1] = done


class Block(NamedTuple):
    """A run of consecutive groups, and their filled registers in order."""

    groups: slice
    starts: Array  # of each group's cells, and the end of the last
    cells: Array
    entry_starts: Array  # the same for the entries of its sparse groups
    entries: Array


class ServedGroups(RegisterGroups):
    """A server's HyperLogLog for each group. A subclass gives the hash, codec and estimator."""

    highest: int  # the highest value that a register can hold
    value_of_zero: int  # the register value of a hash with no set bit above the address

    @abstractmethod
    def hash_plain(self, array: pa.Array) -> Array:
        """Hash each value to 64 bits as the server does, or raise for a type that it lacks."""

    @abstractmethod
    def encode(self, block: Block) -> pa.Array:
        """Serialize each group of a block in the server's format."""

    @abstractmethod
    def decode(self, sketches: pa.Array, groups: Array) -> None:
        """Check sketches in the server's format, and merge sketch i into group groups[i]."""

    @abstractmethod
    def server_counts(self, histograms: Array) -> Array:
        """Compute the counts that the server would report, from histograms of the registers."""

    @abstractmethod
    def entries_of(self, hashes: Array) -> Array:
        """Convert each hash to the entry that a sparse group stores for it."""

    def entries_of_rows(self, values: Values) -> Array:
        return self.entries_of(self._hashes_of(values))

    def _hashes_of(self, values: Values) -> Array:
        array = (values.parts[0] if len(values.parts) == 1 else values).array
        if types.is_dictionary(array.type) and len(array.dictionary) < len(array):
            hashes = self._hashes_of(Values(array.dictionary))
            return np.append(hashes, np.uint64(0)).take(dictionary_codes(array))
        array = decoded(array)
        if types.is_fixed_size_binary(array.type) or str(array.type) in _VIEWS:
            array = array.cast(pa.large_binary())
        return (
            np.zeros(len(array), np.uint64) if types.is_null(array.type) else self.hash_plain(array)
        )

    def hash_coupons(self, hashes: Array) -> Array:
        """Convert each 64-bit hash to a coupon: a register's address and value."""
        coupons = np.empty(len(hashes), np.uint32)
        _coupons(frozen(hashes), self.precision, self.highest, self.value_of_zero, coupons)
        return coupons

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        sketches = sketches.cast(pa.large_binary())
        for run in runs_by_size([sketches], _READ_BYTES):
            self.decode(sketches[run], groups[run])

    def partials(self) -> pa.Array:
        return pa.concat_arrays([pa.nulls(0, pa.large_binary()), *map(self.encode, self._blocks())])

    def counts_and_bounds(self, confidence: float) -> Estimate:
        """Return the server's unrounded counts, and our own bounds, widened to include them."""
        found = np.zeros((3, self.size))
        for block in self._blocks():
            size = len(block.starts) - 1
            places = repeated(np.arange(size), block.starts) << VALUE_BITS | block.cells & MAX_VALUE
            histograms = np.bincount(places, minlength=size << VALUE_BITS).reshape(size, -1)
            histograms[:, 0] = (1 << self.precision) - np.diff(block.starts)
            counts = np.minimum(self.server_counts(histograms), LARGEST)
            lower, upper = dense_estimates(histograms).bounds(confidence)
            saturated = histograms[:, self.highest] > _MOSTLY_UNSATURATED * (1 << self.precision)
            upper = np.where(saturated, LARGEST, np.maximum(upper, np.rint(counts)))
            found[:, block.groups] = counts, np.minimum(lower, np.rint(counts)), upper
        return Estimate(*found)

    def distinct_counts(self, confidence: float) -> Estimate:
        """Estimate each group's distinct count, with bounds at this confidence."""
        return Estimate(*np.rint(self.counts_and_bounds(confidence)).astype(np.int64))

    def counts_of(self, sketches: pa.Array, confidence: float) -> Estimate:
        """Load one sketch into each group of these unused states, and estimate their counts."""
        self.resize(len(sketches))
        self.absorb_partials(sketches, np.arange(len(sketches), dtype=np.int32))
        return self.distinct_counts(confidence)

    def _blocks(self) -> Iterator[Block]:
        self._settle()
        rows, counts = self._rows[: self.size], self._sparse.counts
        entries, entry_starts = self._sparse.sort(), offsets_of(counts)
        most = np.where(rows >= 0, 1 << self.precision, counts)
        firsts = np.unique(offsets_of(most + _GROUP_CELLS)[:-1] // _BLOCK_CELLS, return_index=True)[
            1
        ]
        for groups in map(slice, firsts, np.append(firsts[1:], self.size)):
            edges = entry_starts[groups.start : groups.stop + 1]
            mine, edges = entries[edges[0] : edges[-1]], edges - edges[0]
            starts, cells = np.zeros_like(edges), np.empty(most[groups].sum() + 1, np.uint32)
            _list_cells(
                rows[groups], self._registers, *self._sorted_cells(edges, mine), starts, cells
            )
            yield Block(groups, starts, cells[: starts[-1]], edges, mine)

    def _sorted_cells(self, starts: Array, entries: Array) -> tuple[Array, Array]:
        coupons, cells = self.coupons_of(entries), GroupedSets(np.uint32)
        cells.resize(len(starts) - 1)
        owners = repeated(np.arange(cells.size), starts)
        cells.add(owners, coupons << np.uint32(VALUE_BITS) | coupons >> np.uint32(ADDRESS_BITS))
        found = cells.sort()
        return offsets_of(cells.counts), found


class ServedSketch(SingleGroup[Any]):
    """A HyperLogLog in a server's form."""

    answers = "served"
    ignores_order = True
    ignores_repeats = True
    weighted = False
    purpose = Purpose.HASH

    def estimate(self) -> float:
        """Estimate the number of distinct values, as the server would."""
        return float(self.state.counts_and_bounds(0.95).estimate[0])

    def bounds(self, confidence: float = 0.95) -> tuple[int, int]:
        """Return a range that holds the true count with probability `confidence`."""
        found = self.state.distinct_counts(confidence)
        return int(found.lower[0]), int(found.upper[0])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} estimate={self.estimate():.0f}>"
