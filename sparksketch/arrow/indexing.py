"""Finding, taking and counting rows by their numbers, several times as fast as NumPy or Arrow.

Nothing here checks that a number is in range.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import (
    Array,
    decoded,
    fixed_view,
    from_numpy,
    frozen,
    true_bits,
    true_mask,
    valid_mask,
)
from sparksketch.arrow.compilation import kernel, load_word
from sparksketch.arrow.slices import Slices

# A few totals get 2 ** 3 copies, so that adding to a common one need not wait for the last time.
_FEW_TOTALS, _COPY_BITS = 512, 3
_MANY_ROWS = 1024  # fewer do not repay loading a kernel
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_BIT_PLACES = np.argsort(1 - _BITS, kind="stable").astype(np.uint8).ravel()  # set ones first
_BIT_COUNTS = _BITS.sum(axis=1, dtype=np.int64)


@kernel
def _look_up(table: Array, places: Array, out: Array) -> None:
    for i in range(len(places)):
        out[i] = table[np.uint64(places[i])]


def look_up(table: Array, places: Array) -> Array:
    """Return `table[places]`, for places that are not negative."""
    out = np.empty(len(places), table.dtype)
    _look_up(frozen(table), frozen(places), out)
    return out


def taken(array: pa.Array | Slices, rows: Array) -> pa.Array:
    """Return `array.take(rows)`."""
    if isinstance(array, Slices):
        return array.take(rows)
    kind = array.type
    if types.is_dictionary(kind):
        codes = taken(array.indices, rows)
        return pa.DictionaryArray.from_arrays(codes, array.dictionary, safe=False)
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_timestamp(kind)
    is_worthwhile = len(rows) >= _MANY_ROWS and 8 * len(rows) >= len(array) * bool(array.null_count)
    if not is_worthwhile or not (types.is_boolean(kind) or is_number):
        return array.take(from_numpy(rows))
    valid = look_up(valid_mask(array), rows) if array.null_count else None
    if types.is_boolean(kind):
        return from_numpy(look_up(true_mask(array), rows), valid)
    return from_numpy(look_up(fixed_view(array, f"i{kind.bit_width // 8}"), rows), valid).view(kind)


@kernel
def _set_bits(bits: Array, places: Array, sizes: Array, out: Array) -> int:
    """List the set bits. Eight are written for each byte, and the next byte's cover any spare."""
    found = 0
    for i in range(len(bits)):
        word = load_word(places, 8 * bits[i])
        for j in range(8):
            out[np.uint64(found + j)] = 8 * i + np.int64(word >> np.uint64(8 * j) & np.uint64(7))
        found += sizes[bits[i]]
    return found


def true_rows(flags: pa.Array) -> Array:
    """Return the numbers of the rows that are true, in an array of booleans."""
    flags = decoded(flags)
    if flags.offset or len(flags) < _MANY_ROWS:
        return np.flatnonzero(true_mask(flags))
    out = np.empty(len(flags) + 16, np.int64)
    found = out[: _set_bits(frozen(true_bits(flags)), _BIT_PLACES, _BIT_COUNTS, out)]
    return found[: found.searchsorted(len(flags))]  # the last byte may have stray bits


@kernel
def _add_each(places: Array, amounts: Array | None, copy_bits: int, totals: Array) -> None:
    for i in range(len(places)):
        place = np.uint64(np.int64(places[i]) << copy_bits | i & (1 << copy_bits) - 1)
        totals[place] += 1 if amounts is None else amounts[i]


def add_each(places: Array, totals: Array, amounts: Array | None = None) -> None:
    """Add each amount, or 1, to the total at its place."""
    if len(totals) > _FEW_TOTALS or len(places) < 16 * _MANY_ROWS:
        _add_each(frozen(places), amounts, 0, totals)
        return
    copies = np.zeros(len(totals) << _COPY_BITS, totals.dtype)
    _add_each(frozen(places), amounts, _COPY_BITS, copies)
    with np.errstate(over="ignore", invalid="ignore"):
        totals += copies.reshape(len(totals), -1).sum(axis=1)
