"""A number or some bytes for each value, equal for two values just when SQL groups them together.

Unlike hashes, identities never collide. They compare only among values of one type.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparksketch.arrow.buffers import (
    Array,
    binary_array,
    binary_view,
    conformed,
    decoded,
    fixed_view,
    from_numpy,
    frozen,
    grown,
    is_text,
    valid_mask,
)
from sparksketch.arrow.compilation import inlined, kernel, load_word
from sparksketch.hashing.arrays import is_list, list_parts
from sparksketch.hashing.murmur import tail_words

_LONG_DIGITS = 18  # a decimal of up to this precision fits 64 bits


def is_number(kinds: Sequence[pa.DataType]) -> bool:
    """Say whether the identities of columns of these types are int64, and not bytes."""
    kind, *others = kinds
    if others or is_text(kind) or types.is_nested(kind):
        return False
    return not types.is_decimal(kind) or kind.precision <= _LONG_DIGITS


def identities(columns: Sequence[pa.Array], kinds: Sequence[pa.DataType]) -> pa.Array:
    """Return each row's identity. That of a lone column's null is arbitrary."""
    if len(columns) > 1:
        return row_identities(columns, kinds)
    return _identities(_plain(columns[0], kinds[0]))


def row_identities(columns: Sequence[pa.Array], kinds: Sequence[pa.DataType]) -> pa.Array:
    """Return each row's identity as bytes, with null as a value like any other."""
    return _joined(list(map(_plain, columns, kinds)))


def _plain(array: pa.Array, kind: pa.DataType) -> pa.Array:
    array = decoded(array)
    return array if is_text(array.type) else conformed(array, kind)


def _identities(array: pa.Array) -> pa.Array:
    kind = array.type
    if is_text(kind):
        return array
    if is_number([kind]):
        return from_numpy(_numbers(array))
    if types.is_decimal(kind):
        return _as_bytes(fixed_view(array, np.uint8), 16)
    if is_list(kind):
        starts, elements = list_parts(array)
        offsets, data = binary_view(_joined([elements]))
        return binary_array(offsets[starts], data)
    return _joined(array.flatten())


def _numbers(array: pa.Array) -> Array:
    kind = array.type
    if types.is_null(kind) or types.is_boolean(kind):
        return fixed_view(array.cast(pa.int64()), np.int64)
    if types.is_decimal(kind):
        return fixed_view(array, np.int64)[::2]
    if types.is_floating(kind):
        with np.errstate(invalid="ignore"):  # signalling NaNs
            doubles = fixed_view(array, f"f{kind.bit_width // 8}").astype(np.float64) + 0.0
        doubles[np.isnan(doubles)] = np.nan  # adding zero has turned -0.0 into 0.0
        return doubles.view(np.int64)
    return fixed_view(array, f"i{kind.bit_width // 8}").astype(np.int64, copy=False)


def _joined(fields: Sequence[pa.Array]) -> pa.Array:
    """Lay the fields' identities end to end, each after its length, or after -1 if it is null."""
    parts = []
    for field in fields:
        found, valid = _identities(field), valid_mask(field)
        if is_text(found.type):
            offsets, data = binary_view(found)
            lengths = np.where(valid, np.diff(offsets), -1).astype(np.int32)
            parts += [_as_bytes(lengths, 4), binary_array(offsets, data, valid)]
        else:  # a number needs no length
            parts += [_as_bytes(valid, 1), _as_bytes(fixed_view(found, np.int64), 8, valid)]
    nothing = binary_array(np.zeros(2), np.zeros(0, np.uint8))[0]
    return pc.binary_join_element_wise(*parts, nothing, null_handling="replace")


def _as_bytes(numbers: Array, width: int, valid: Array | None = None) -> pa.Array:
    return binary_array(np.arange(0, numbers.nbytes + 1, width), numbers.view(np.uint8), valid)


@inlined
def same_bytes(first: Array, at: Any, second: Array, other: Any, length: Any) -> bool:
    """Say whether two slices of this length, in two arrays of bytes, are equal."""
    while length >= 16:
        if load_word(first, at) != load_word(second, other):
            return False
        if load_word(first, at + 8) != load_word(second, other + 8):
            return False
        at, other, length = at + 16, other + 16, length - 16
    return tail_words(first, at, length) == tail_words(second, other, length)


@kernel
def _all_match(offsets: Array, data: Array, numbers: Array, starts: Array, known: Array) -> bool:
    for i in range(len(numbers)):
        start, length = starts[numbers[i]], offsets[i + 1] - offsets[i]
        if starts[numbers[i] + 1] - start != length:
            return False
        if not same_bytes(data, offsets[i], known, start, length):
            return False
    return True


class NumberedIdentities:
    """The identities of rows that a hash table has numbered, for checking that none collided."""

    def __init__(self) -> None:
        self._starts, self._data, self._size = np.zeros(1, np.int64), np.zeros(0, np.uint8), 0

    @property
    def nbytes(self) -> int:
        """The approximate memory in use, in bytes."""
        return 8 * self._size + int(self._starts[self._size])

    def match(self, rows: pa.Array, numbers: Array, new: Array) -> bool:
        """Record the `new` rows, and say whether every row equals the first that had its number."""
        offsets, data = binary_view(rows.take(from_numpy(new)))
        first, used = self._size + 1, int(self._starts[self._size])
        self._size += len(new)
        self._starts = grown(self._starts, self._size + 1)
        self._starts[first : self._size + 1] = used + offsets[1:]
        self._data = grown(self._data, used + int(offsets[-1]))
        self._data[used : used + offsets[-1]] = data[: offsets[-1]]
        return bool(_all_match(*binary_view(rows), numbers, self._starts, frozen(self._data)))
