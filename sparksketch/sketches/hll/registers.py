"""HyperLogLog's registers for many groups at once, whatever the hash and the stored form.

A value comes down to a 32-bit coupon: a register's address in the low 26 bits, and above them what
that register must at least hold. A sparse group keeps a set of entries, which are coupons or the
hashes that they come from. Once it has too many it turns dense, and owns a row of registers.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from sparksketch.arrow.addresses import rarely
from sparksketch.arrow.buffers import Array, frozen, grown
from sparksketch.arrow.compilation import inlined, kernel, prefetch
from sparksketch.arrow.indexing import look_up
from sparksketch.hashing.murmur import RANK_BIT
from sparksketch.hashing.values import Values
from sparksketch.sketches.protocol import Batch, GroupStates
from sparksketch.sketches.sets import GroupedSets

ADDRESS_BITS = RANK_BIT
MAX_VALUE = 63
_CACHED_BYTES = 1 << 20  # more registers than this are fetched ahead of their use
_LEAST_ROWS = 1 << 16  # between two looks for the floors
_AHEAD = 64  # rows
_SAMPLED = 64  # rows, to tell whether most have a floor


@inlined
def raise_register(registers: Array, row: int, address: int, value: int) -> None:
    """Raise the register at an address to this value, unless it is higher already."""
    place = np.uint64(row), np.uint64(address & (registers.shape[1] - 1))
    held = np.int64(registers[place])
    registers[place] = held if held > value else value


@kernel
def _raise_in_row(coupons: Array, registers: Array) -> None:
    """Apply coupons to one row of registers. They seldom rise, so a branch beats a maximum."""
    mask = np.uint64(len(registers) - 1)
    for coupon in coupons:
        value, address = np.uint32(coupon) >> ADDRESS_BITS, np.uint64(coupon) & mask
        if rarely(value > registers[address]):
            registers[address] = value


@kernel
def _above_floors(coupons: Array, groups: Array, floors: Array, places: Array) -> int:
    found = 0
    for i in range(len(coupons)):
        places[np.uint64(found)] = i
        found += np.int8(np.uint32(coupons[i]) >> ADDRESS_BITS) > floors[np.uint64(groups[i])]
    return found


@kernel
def _raise_in_groups(
    coupons: Array, groups: Array, rows: Array, registers: Array, width: int, sparse: Array
) -> int:
    """Apply dense groups' coupons. List the others' places in `sparse`, and return how many.

    `registers` has the rows end to end, each of this `width`.
    """
    found, mask = 0, width - 1
    last_to_fetch = len(coupons) - _AHEAD if len(registers) > _CACHED_BYTES else 0
    for i in range(len(coupons)):
        if i < last_to_fetch:
            later = np.uint64(i + _AHEAD)
            start = rows[np.uint64(groups[later])] * width
            prefetch(registers, start + (np.int64(coupons[later]) & mask))
        row = rows[np.uint64(groups[i])]
        if row < 0:
            sparse[np.uint64(found)] = i
            found += 1
        else:
            place = np.uint64(row * width + (np.int64(coupons[i]) & mask))
            value, held = np.uint8(np.uint32(coupons[i]) >> ADDRESS_BITS), registers[place]
            registers[place] = held if held > value else value
    return found


@kernel
def _count_values(registers: Array, counts: Array) -> None:
    for row in range(len(registers)):
        for slot in range(registers.shape[1]):
            counts[row, registers[row, slot]] += 1


def histograms(registers: Array) -> Array:
    """Count how many registers hold each value, for each row of registers."""
    counts = np.zeros((len(registers), MAX_VALUE + 1), np.int64)
    _count_values(registers, counts)
    return counts


class RegisterGroups(GroupStates):
    """2 ** precision registers for each group. A subclass gives the hash and the stored form."""

    entry_type: ClassVar[type] = np.uint32

    def __init__(self, precision: int) -> None:
        self.precision = precision
        self._sparse = GroupedSets(self.entry_type)
        self._rows = np.zeros(0, np.int32)  # each group's row of registers, or -1
        self._registers = np.zeros((0, 1 << precision), np.uint8)
        self._dense = 0
        # No register of a group is below its floor, so most rows of a large one need not look.
        self._floors = np.zeros(0, np.int8)  # or -1, for a sparse one
        self._rows_since_floors = 0

    @property
    @abstractmethod
    def sparse_limit(self) -> int:
        """The most entries that a sparse group has."""

    @abstractmethod
    def entries_of_rows(self, values: Values) -> Array:
        """Return each row's entry. That of a row with a null may be anything."""

    def coupons_of(self, entries: Array) -> Array:
        """Convert entries to numbers whose low 32 bits are their coupons."""
        return entries

    def resize(self, size: int) -> None:
        self._rows = grown(self._rows, size, -1)
        self._floors = grown(self._floors, size, -1)
        self._sparse.resize(size)
        self.size = size

    @property
    def is_empty(self) -> bool:
        """Whether no group has taken in anything."""
        return not self._dense and not len(self._sparse)

    @property
    def nbytes(self) -> int:  # including what sorting, writing and estimating will allocate
        return (self._dense << self.precision) + self._sparse.nbytes + 100 * self.size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        values = (batch.condensed() if groups is None else batch).values
        self._add(self.entries_of_rows(values), groups, counted=values.complete)

    def _add(self, entries: Array, groups: Array | None, counted: Array | None = None) -> None:
        """Add entries to their groups: all of them, or those that a mask says are counted."""
        if self._dense:
            coupons = self.coupons_of(entries)
            coupons = frozen(coupons if counted is None else coupons * counted)
            if groups is None and self._rows[0] >= 0:
                _raise_in_row(coupons, self._registers[self._rows[0]])
                return
        groups = np.zeros(len(entries), np.int32) if groups is None else groups
        places = self._raise_above_floors(coupons, groups) if self._dense else None
        if counted is not None:
            places = np.flatnonzero(counted) if places is None else places.compress(counted[places])
        if places is not None:
            entries, groups = entries.take(places), groups.take(places)
        self._add_sparse(entries, groups)

    def _update_floors(self, rows: int) -> None:
        self._rows_since_floors += rows
        if self._rows_since_floors > max(self._dense << self.precision, _LEAST_ROWS):
            dense = np.flatnonzero(self._rows[: self.size] >= 0)
            floors = self._registers[: self._dense].min(axis=1)[self._rows[dense]]
            self._floors[dense], self._rows_since_floors = floors, 0

    def _raise_above_floors(self, coupons: Array, groups: Array) -> Array:
        """Do as `_raise` does, but first drop large groups' coupons that can raise nothing."""
        self._update_floors(len(coupons))
        if np.count_nonzero(self._floors[groups[:_SAMPLED]] > 1) < _SAMPLED // 2:
            return self._raise(coupons, groups)
        places, groups = (
            np.empty(len(coupons), np.int32),
            frozen(groups.astype(np.int32, copy=False)),
        )
        places = places[: _above_floors(coupons, groups, self._floors, places)]
        sparse = self._raise(look_up(coupons, places), look_up(groups, places))
        return places[sparse]

    def _add_sparse(self, entries: Array, groups: Array) -> None:
        self._sparse.add(groups, entries)
        # Sorting pays only when it may turn a group dense.
        if self._sparse.has_doubled and self._sparse.counts.max() > 2 * self.sparse_limit:
            self._settle()

    def _raise(self, coupons: Array, groups: Array) -> Array:
        """Take in the coupons of dense groups, and give the places of the others."""
        sparse, groups = np.empty(len(coupons), np.int32), groups.astype(np.int32, copy=False)
        state = self._rows, self._registers[: self._dense].reshape(-1), 1 << self.precision
        return sparse[: _raise_in_groups(frozen(coupons), frozen(groups), *state, sparse)]

    def _settle(self) -> None:
        """Leave the sparse groups sorted, and within their limit."""
        self._sparse.sort()
        self._make_dense(np.flatnonzero(self._sparse.counts > self.sparse_limit))

    def _make_dense(self, groups: Array) -> None:
        groups = np.unique(groups[self._rows[groups] < 0])
        if not len(groups):
            return
        first, self._dense = self._dense, self._dense + len(groups)
        self._registers = grown(self._registers, self._dense)
        self._registers[first : self._dense] = 0
        self._rows[groups] = np.arange(first, self._dense)
        if self._sparse.counts[groups].any():
            owners, entries = self._sparse.entries()
            stay = np.zeros(len(owners), bool)
            stay[self._raise(self.coupons_of(entries), owners)] = True
            self._sparse.keep(stay)
