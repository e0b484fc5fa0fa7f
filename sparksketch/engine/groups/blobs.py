"""Columns as one run of bytes for Spark's shuffle, where each byte costs far more than packing it.

Integers, and the lengths of strings, keep only the bytes in which they differ from their least.
Text of few characters, as ids are, keeps only the bits that tell those apart.
"""

from __future__ import annotations

import pickle
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import (
    Array,
    Columns,
    binary_array,
    binary_view,
    bitmap,
    decoded,
    fixed_view,
    frozen,
    is_text,
    offsets_of,
    valid_mask,
)
from sparksketch.arrow.compilation import kernel, load_word, store_word
from sparksketch.hashing.murmur import U

_WORD = 8  # bytes
_SAMPLED_BYTES = 4096  # from which a text's alphabet is taken
_MOST_BITS = 5  # for a letter. Spark's own compression does better on text that needs more


class _Numbers(NamedTuple):
    size: int
    least: int
    width: int  # in bytes
    data: Array


class _Letters(NamedTuple):
    size: int
    alphabet: Array
    bits: int  # for each letter
    data: Array


class _Integers(NamedTuple):
    kind: pa.DataType
    validity: pa.Buffer | None
    numbers: _Numbers


class _Texts(NamedTuple):
    kind: pa.DataType
    validity: pa.Buffer | None
    lengths: _Numbers
    data: Array | _Letters


class _Coded(NamedTuple):
    codes: Any
    entries: Any


def packed(columns: Columns) -> bytes:
    """Return the columns as a blob."""
    return pickle.dumps({name: _packed(array) for name, array in columns.items()}, protocol=5)


def unpacked(blob: pa.Buffer) -> Columns:
    """Return a blob's columns. Strings have wide offsets, and a dictionary may be decoded."""
    return {name: _unpacked(part) for name, part in pickle.loads(blob).items()}


def _packed(array: pa.Array) -> Any:
    if types.is_dictionary(array.type) and len(array.dictionary) <= len(array):
        return _Coded(_packed(array.indices), _packed(array.dictionary))
    array = decoded(array)
    kind = array.type
    if not (is_text(kind) or types.is_signed_integer(kind) or types.is_temporal(kind)):
        return pa.concat_arrays([array])  # a slice would be pickled with the whole of its buffers
    validity = bitmap(valid_mask(array)) if array.null_count else None
    if is_text(kind):
        offsets, data = binary_view(array)
        letters = _spelled(data[offsets[0] : offsets[-1]])
        return _Texts(kind, validity, _narrowed(np.diff(offsets)), letters)
    return _Integers(kind, validity, _narrowed(fixed_view(array, f"i{kind.bit_width // 8}")))


def _unpacked(part: Any) -> pa.Array:
    if isinstance(part, _Coded):
        return pa.DictionaryArray.from_arrays(*map(_unpacked, part), safe=False)
    if isinstance(part, _Integers):
        numbers = _widened(part.numbers).astype(f"i{part.kind.bit_width // 8}", copy=False)
        buffers = [part.validity, pa.py_buffer(numbers)]
        return pa.Array.from_buffers(part.kind, len(numbers), buffers)
    if isinstance(part, _Texts):
        data = _read(part.data) if isinstance(part.data, _Letters) else part.data
        _, *buffers = binary_array(offsets_of(_widened(part.lengths)), data).buffers()
        is_binary = part.kind in (pa.binary(), pa.large_binary())
        kind = pa.large_binary() if is_binary else pa.large_string()
        return pa.Array.from_buffers(kind, part.lengths.size, [part.validity, *buffers])
    return part


def _narrowed(numbers: Array) -> _Numbers:
    least, most = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, 0)
    width = ((most - least).bit_length() + 7) // 8
    data = np.empty(width * len(numbers) + _WORD, np.uint8)
    data[-_WORD:] = 0
    if width:
        _narrow(frozen(numbers.astype(np.int64, copy=False)), least, width, data)
    return _Numbers(len(numbers), least, width, data)


def _widened(packed: _Numbers) -> Array:
    numbers = np.empty(packed.size, np.int64)
    _widen(frozen(packed.data), packed.least, packed.width, U(256**packed.width - 1), numbers)
    return numbers


@kernel
def _narrow(numbers: Array, least: int, width: int, data: Array) -> None:
    for i in range(len(numbers)):
        store_word(data, i * width, U(numbers[i]) - U(least))


@kernel
def _widen(data: Array, least: int, width: int, mask: Any, numbers: Array) -> None:
    for i in range(len(numbers)):
        numbers[i] = (load_word(data, i * width) & mask) + U(least)


def _spelled(text: Array) -> Array | _Letters:
    """Pack the bytes, if there are many and a small alphabet at their start covers them all."""
    alphabet = np.flatnonzero(np.bincount(text[:_SAMPLED_BYTES])).astype(np.uint8)
    bits = (len(alphabet) - 1).bit_length()
    if len(text) < _SAMPLED_BYTES or bits > _MOST_BITS:
        return text
    codes = np.full(256, 1 << 63, np.uint64)  # that bit marks a byte that has no code
    codes[alphabet] = np.arange(len(alphabet))
    whole = len(text) - len(text) % _WORD
    data = np.empty(whole // _WORD * bits + 2 * _WORD, np.uint8)
    data[-2 * _WORD :] = 0
    data[len(data) - (len(text) - whole) :] = text[whole:]
    shifted = codes << (np.arange(_WORD, dtype=np.uint64) * U(bits))[:, None] | codes & U(1 << 63)
    return _Letters(len(text), alphabet, bits, data) if _spell(text, shifted, bits, data) else text


def _read(letters: _Letters) -> Array:
    text, mask = np.empty(letters.size, np.uint8), (1 << letters.bits) - 1
    alphabet = np.resize(letters.alphabet, mask + 1).astype(np.uint64)
    pairs = (alphabet[:, None] << U(8) | alphabet).ravel()
    _unspell(frozen(letters.data), pairs, letters.bits, text)
    rest = len(text) % _WORD
    text[len(text) - rest :] = letters.data[len(letters.data) - rest :]
    return text


@kernel
def _spell(text: Array, codes: Array, bits: int, data: Array) -> bool:
    """Pack each 8 bytes into `bits` bytes, and say whether all of them had codes."""
    marks = U(0)
    for i in range(len(text) // _WORD):
        word = U(0)
        for j in range(_WORD):
            word |= codes[j, text[U(i * _WORD + j)]]
        store_word(data, i * bits, word)
        marks |= word
    return bool(marks >> U(63) == 0)


@kernel
def _unspell(data: Array, pairs: Array, bits: int, text: Array) -> None:
    for i in range(len(text) // _WORD):
        word, letters = load_word(data, i * bits), U(0)
        for j in range(_WORD // 2):
            letters |= pairs[word >> U(2 * j * bits) & U(len(pairs) - 1)] << U(16 * j)
        store_word(text, i * _WORD, letters)
