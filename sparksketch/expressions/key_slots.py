"""The keys of a join in one flat array, with open addressing. A key's number is its slot."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from pyarrow import types

from sparksketch.arrow.buffers import Array, decoded, fixed_view, frozen
from sparksketch.arrow.compilation import inlined, kernel, prefetch
from sparksketch.hashing.murmur import GOLDEN, U, mix
from sparksketch.hashing.values import Values

_LOAD = 0.6
_AHEAD = 24  # rows
_SAMPLED_BITS, _MANY_KEYS = 6, 1 << 18  # past so many, one key in 64 tells how many are distinct


def words_of(keys: Values, *, has_nulls: bool) -> Array:
    """Return a row of words for each key: an integer or a time as itself, and else its hash.

    Unless the table `has_nulls`, the words of a null may be anything.
    """
    kind = keys.type.value_type if types.is_dictionary(keys.type) else keys.type
    if has_nulls or not (
        types.is_integer(kind) or types.is_date32(kind) or types.is_timestamp(kind)
    ):
        return frozen(keys.hashes)
    numbers = fixed_view(decoded(keys.array), f"i{kind.bit_width // 8}")
    return frozen(numbers.astype(np.int64, copy=False).view(np.uint64)[:, None])


@inlined
def _home(word: Any, slots: int) -> Any:
    return (mix(word) >> U(32)) * U(slots) >> U(32)


@inlined
def _slot_of(slots: Array, empty: Any, words: Array, row: int) -> Any:
    """Return the slot that has a row's key, or else the empty one where it belongs."""
    size, last = len(slots), words.shape[1] - 1
    if row + _AHEAD < len(words):
        prefetch(slots, _home(words[U(row + _AHEAD), 0], size))
    first, second = words[U(row), 0], words[U(row), U(last)]
    slot = _home(first, size)
    while slots[slot, 0] != empty and (slots[slot, 0] != first or slots[slot, U(last)] != second):
        slot = slot + U(1) if slot + U(1) < U(size) else U(0)
    return slot


@kernel
def _place(slots: Array, empty: Any, words: Array, out: Array) -> int:
    """Add the keys and put each one's slot in `out`. Return their number, or -1 if it fills up."""
    added, last = 0, U(words.shape[1] - 1)
    for row in range(len(words)):
        slot = out[U(row)] = _slot_of(slots, empty, words, row)
        added += slots[slot, 0] == empty
        slots[slot, 0], slots[slot, last] = words[U(row), 0], words[U(row), last]
        if added == len(slots):
            return -1
    return added


@kernel
def _find(slots: Array, empty: Any, words: Array, out: Array) -> None:
    for row in range(len(words)):
        slot = _slot_of(slots, empty, words, row)
        out[U(row)] = np.int64(slot) if slots[slot, 0] != empty else -1


@kernel
def _sampled(words: Array, out: Array) -> int:
    found = 0
    for row in range(len(words)):
        out[U(found)] = words[row, 0]
        found += (found + 1 < len(out)) & (words[row, 0] * GOLDEN >> U(64 - _SAMPLED_BITS) == U(0))
    return found


class KeySlots(NamedTuple):
    """Distinct keys, each in a slot."""

    slots: Array
    empty: Any  # a first word that no key has
    size: int

    @classmethod
    def of(cls, words: Array) -> tuple[KeySlots, Array]:
        """Place these keys, which may repeat. Return the slots, and that of each key."""
        empty, numbers = GOLDEN, np.empty(len(words), np.int32)
        while (words[:, 0] == empty).any():
            empty = U(int(empty) // 2 + 1)
        guess = len(words)
        if guess > _MANY_KEYS:
            sample = np.empty(guess >> _SAMPLED_BITS - 1, np.uint64)
            distinct = len(np.unique(sample[: _sampled(words, sample)]))
            guess = min(guess, (distinct + 256 << _SAMPLED_BITS) * 21 // 20)
        for room in (guess, len(words)):
            slots = np.full((int(room / _LOAD) + 2, words.shape[1]), empty)
            if 0 <= (size := _place(slots, empty, frozen(words), numbers)) <= 1.2 * room:
                break
        return cls(slots, empty, size), numbers

    def find(self, words: Array) -> Array:
        """Return each key's slot, or -1 if it is absent."""
        numbers = np.empty(len(words), np.int32)
        _find(frozen(self.slots), self.empty, words, numbers)
        return numbers
