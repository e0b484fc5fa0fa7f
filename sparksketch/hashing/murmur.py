"""MurmurHash3 x64-128 with seed 9001, over whole buffers.

Each kernel fills `out[i]` with the two words of `mmh3.hash64(bytes, 9001, signed=False)`, or with
their digest if `out` has only one word for each row.
The hash, the seed and the byte forms below are part of every stored sketch (docs/formats.md).
"""

from __future__ import annotations

from typing import Any

import mmh3
import numpy as np

from sparksketch.arrow.buffers import Array
from sparksketch.arrow.compilation import inlined, kernel, leading_zeros, load_word, store_word
from sparksketch.arrow.slices import Run

SEED = 9001
# Neither marker is valid UTF-8, so no well-formed string collides with one.
EMPTY_MARKER = b"\xff\xfesparksketch:empty"
NULL_MARKER = b"\xff\xfesparksketch:null"
FLOAT_TAG = 0xF8
DECIMAL_TAG = 0xF9
# A digest is all that a HyperLogLog needs of a hash: the first word, but for the 6 bits from this
# one up. They hold one more than the second word's leading zeros.
RANK_BIT = 26

U: Any = np.uint64
GOLDEN = U(0x9E3779B97F4A7C15)
_C1 = U(0x87C37B91114253D5)
_C2 = U(0x4CF5AD432745937F)
_RUN = 256  # slices
_CANONICAL_NAN = U(0x7FF8000000000000)


def hash_bytes(data: bytes) -> Array:
    """Hash one byte string to two 64-bit words."""
    return np.array(mmh3.hash64(data or EMPTY_MARKER, SEED, signed=False), np.uint64)


NULL_HASH = hash_bytes(NULL_MARKER)
_EMPTY_1, _EMPTY_2 = hash_bytes(b"")


@inlined
def mix(word: Any) -> Any:
    """Apply Murmur's finaliser, a bijection where each input bit flips each output bit evenly."""
    word = (word ^ (word >> U(33))) * U(0xFF51AFD7ED558CCD)
    word = (word ^ (word >> U(33))) * U(0xC4CEB9FE1A85EC53)
    return word ^ (word >> U(33))


@inlined
def _rotate(word: Any, bits: int) -> Any:
    return (word << U(bits)) | (word >> U(64 - bits))


@inlined
def _block(h1: Any, h2: Any, low: Any, high: Any) -> tuple[Any, Any]:
    h1 = (_rotate(h1 ^ (_rotate(low * _C1, 31) * _C2), 27) + h2) * U(5) + U(0x52DCE729)
    h2 = (_rotate(h2 ^ (_rotate(high * _C2, 33) * _C1), 31) + h1) * U(5) + U(0x38495AB5)
    return h1, h2


@inlined
def _finish(h1: Any, h2: Any, low: Any, high: Any, length: int) -> tuple[Any, Any]:
    """Take in the last 0 to 15 bytes, zero-padded to two words."""
    h1 ^= (_rotate(low * _C1, 31) * _C2) ^ U(length)
    h2 ^= (_rotate(high * _C2, 33) * _C1) ^ U(length)
    h1 += h2
    h2 = mix(h2 + h1)
    h1 = mix(h1) + h2
    return h1, h2 + h1


@inlined
def _integer(word: Any) -> tuple[Any, Any]:
    return _finish(U(SEED), U(SEED), U(word), U(0), 8)


@inlined
def _put(out: Array, row: int, words: tuple[Any, Any]) -> None:
    """Store a row's hash or digest, in a way that lets a loop of them use vector instructions."""
    h1, h2 = words
    if out.ndim == 1:
        out[U(row)] = h1 & ~U(63 << RANK_BIT) | U(leading_zeros(h2 | U(2)) + 1) << U(RANK_BIT)
    else:
        store_word(out, 2 * row, h1)
        store_word(out, 2 * row + 1, h2)


@kernel
def digest(hashes: Array, out: Array) -> None:
    """Turn each hash into its digest."""
    for i in range(len(out)):
        _put(out, i, (load_word(hashes, 2 * i), load_word(hashes, 2 * i + 1)))


@kernel
def hash_integers(values: Array, out: Array) -> None:
    """Hash each integer as its 8 little-endian bytes."""
    for i in range(len(values)):
        _put(out, i, _integer(np.int64(values[i])))


_BYTE_MASKS = np.array([(1 << (8 * min(max(n, 0), 8))) - 1 for n in range(-8, 16)], np.uint64)


@inlined
def tail_words(data: Array, at: int, length: int) -> tuple[Any, Any]:
    """Read up to 15 bytes as two words, padded with zeros."""
    if at + 16 <= len(data):
        low = load_word(data, at) & _BYTE_MASKS[U(length + 8)]
        return low, load_word(data, at + 8) & _BYTE_MASKS[U(length)]
    low = high = U(0)  # whole words would pass the end of the buffer
    for j in range(length):
        if j < 8:
            low |= U(data[at + j]) << U(8 * j)
        else:
            high |= U(data[at + j]) << U(8 * j - 64)
    return low, high


@inlined
def _whole_blocks(data: Array, at: int, length: int, seed: int) -> tuple[Any, Any]:
    h1 = h2 = U(seed)
    end = at + (length & -16)
    while at < end:
        h1, h2 = _block(h1, h2, load_word(data, at), load_word(data, at + 8))
        at += 16
    return h1, h2


@inlined
def of_slice(data: Array, at: int, length: int, seed: int) -> tuple[Any, Any]:
    """Hash a slice of a byte array to two 64-bit words."""
    h1, h2 = _whole_blocks(data, at, length, seed)
    low, high = tail_words(data, at + (length & -16), length & 15)
    return _finish(h1, h2, low, high, length)


@kernel
def _hash_slices(starts: Array, ends: Array, data: Array, held: Array, out: Array) -> None:
    """Hash a run of slices in two loops. The second has no branch, and so works on vectors."""
    for first in range(0, len(out), _RUN):
        count = _RUN if first + _RUN < len(out) else len(out) - first
        for i in range(count):
            at: Any = np.int64(starts[U(first + i)])
            length = ends[U(first + i)] - at
            held[U(i)], held[U(_RUN + i)] = _whole_blocks(data, at, length, SEED)
            low, high = tail_words(data, at + (length & -16), length & 15)
            held[U(2 * _RUN + i)], held[U(3 * _RUN + i)] = low, high
        for i in range(count):
            length = np.int64(ends[U(first + i)] - starts[U(first + i)])
            low, high = held[U(2 * _RUN + i)], held[U(3 * _RUN + i)]
            h1, h2 = _finish(held[U(i)], held[U(_RUN + i)], low, high, length)
            _put(out, first + i, (h1 if length else _EMPTY_1, h2 if length else _EMPTY_2))


def hash_slices(run: Run, out: Array) -> None:
    """Hash each string as its bytes, and an empty one as EMPTY_MARKER."""
    _hash_slices(*run, np.empty(4 * _RUN, np.uint64), out)


@kernel
def hash_floats(values: Array, bits: Array, out: Array) -> None:
    """Hash each double as the long that it equals, or else as its 8 bytes and FLOAT_TAG."""
    for i in range(len(values)):
        value = values[i]
        if value == np.floor(value) and -(2.0**63) <= value < 2.0**63:
            _put(out, i, _integer(np.int64(value)))
        else:
            word = bits[i] if value == value else _CANONICAL_NAN
            _put(out, i, _finish(U(SEED), U(SEED), word, U(FLOAT_TAG), 9))


@inlined
def _negate(low: Any, high: Any) -> tuple[Any, Any]:
    return ~low + U(1), ~high + U(low == U(0))


@kernel
def hash_decimals(words: Array, scale: int, out: Array) -> None:
    """Hash each decimal, less trailing zeros, as a long or as 16 bytes, scale and DECIMAL_TAG."""
    for i in range(len(words) // 2):
        low, high = words[2 * i], words[2 * i + 1]
        negative = np.int64(high) < 0
        if negative:
            low, high = _negate(low, high)
        digits = scale
        while digits > 0:  # long division by ten, 32 bits at a time
            middle = ((high % U(10)) << U(32)) | (low >> U(32))
            bottom = ((middle % U(10)) << U(32)) | (low & U(0xFFFFFFFF))
            if bottom % U(10) != U(0):
                break
            low, high = ((middle // U(10)) << U(32)) | (bottom // U(10)), high // U(10)
            digits -= 1
        if negative:
            low, high = _negate(low, high)
        if digits == 0 and np.int64(high) == np.int64(low) >> 63:
            _put(out, i, _integer(low))
        else:
            h1, h2 = _block(U(SEED), U(SEED), low, high)
            _put(out, i, _finish(h1, h2, U(digits | (DECIMAL_TAG << 8)), U(0), 18))


@kernel
def gather(hashes: Array, rows: Array, out: Array) -> None:
    """Copy the hashes of these rows."""
    for i in range(len(rows)):
        row = U(rows[i])
        out[i, 0], out[i, 1] = hashes[row, 0], hashes[row, 1]
