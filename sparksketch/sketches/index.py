"""Dense numbers for 128-bit hashes: the table behind GROUP BY keys and top-k items."""

from __future__ import annotations

import numpy as np

from sparksketch.hashing.murmur import GOLDEN, U
from sparksketch.native import Array, grown, kernel


@kernel
def _assign(slots: Array, keys: Array, size: int, hashes: Array, ids: Array, new: Array) -> int:
    mask = U(len(slots) - 1)
    added = 0
    for row in range(len(hashes)):
        h1, h2 = hashes[row, 0], hashes[row, 1]
        slot = h1 & mask
        while True:
            entry = slots[slot]
            if entry < 0:
                entry = slots[slot] = size + added
                keys[U(entry), 0], keys[U(entry), 1] = h1, h2
                new[added] = row
                added += 1
                break
            if keys[U(entry), 0] == h1 and keys[U(entry), 1] == h2:
                break
            slot = (slot + U(1)) & mask
        ids[row] = entry
    return added


@kernel
def _reinsert(slots: Array, keys: Array, size: int) -> None:
    mask = U(len(slots) - 1)
    slots[:] = -1
    for entry in range(size):
        slot = keys[entry, 0] & mask
        while slots[slot] >= 0:
            slot = (slot + U(1)) & mask
        slots[slot] = entry


@kernel
def _find(slots: Array, keys: Array, hashes: Array, ids: Array) -> None:
    mask = U(len(slots) - 1)
    for row in range(len(hashes)):
        slot = hashes[row, 0] & mask
        entry = slots[slot]
        while entry >= 0 and (keys[entry, 0] != hashes[row, 0] or keys[entry, 1] != hashes[row, 1]):
            slot = (slot + U(1)) & mask
            entry = slots[slot]
        ids[row] = entry


@kernel
def within_groups(hashes: Array, groups: Array) -> Array:
    """Hashes that differ between groups. Those of group 0 are unchanged."""
    out = np.empty_like(hashes)
    for row in range(len(hashes)):
        out[row, 0] = hashes[row, 0] + U(groups[row]) * GOLDEN
        out[row, 1] = hashes[row, 1]
    return out


class HashIndex:
    """Numbers hashes in order of first appearance. Equal hashes are taken to be equal values."""

    def __init__(self) -> None:
        self.size = 0
        self._keys = np.empty((0, 2), np.uint64)
        self._slots = np.full(2, -1, np.int32)

    @property
    def hashes(self) -> Array:
        return self._keys[: self.size]

    @property
    def nbytes(self) -> int:
        return 16 * self.size + self._slots.nbytes

    def assign(self, hashes: Array) -> tuple[Array, Array]:
        """Each row's number, and the rows that brought a new one."""
        most = self.size + len(hashes)
        self._keys = grown(self._keys, most)
        if 2 * most > len(self._slots):
            self._slots = np.empty(1 << (2 * most).bit_length(), np.int32)
            _reinsert(self._slots, self._keys, self.size)
        ids, new = np.empty(len(hashes), np.int32), np.empty(len(hashes), np.int64)
        added = _assign(self._slots, self._keys, self.size, hashes, ids, new)
        self.size += added
        return ids, new[:added]

    def find(self, hashes: Array) -> Array:
        """Each row's number, or -1."""
        ids = np.empty(len(hashes), np.int32)
        _find(self._slots, self._keys, hashes, ids)
        return ids

    def keep(self, entries: Array) -> None:
        """Drop all other entries, and number these from 0."""
        self.size = len(entries)
        self._keys[: self.size] = self._keys.take(entries, axis=0)
        _reinsert(self._slots, self._keys, self.size)
