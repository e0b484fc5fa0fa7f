"""The 128-bit hash of each value of an Arrow array. Values that SQL groups together hash alike."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from sparksketch.arrow.buffers import (
    Array,
    binary_view,
    fixed_view,
    frozen,
    is_text,
    offsets_of,
    valid_mask,
)
from sparksketch.arrow.slices import Run
from sparksketch.errors import SketchError
from sparksketch.hashing import murmur


def is_list(kind: pa.DataType) -> bool:
    """Say whether a type is a list, a large list or a fixed-size list."""
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def list_parts(array: pa.Array) -> tuple[Array, pa.Array]:
    """Return the offsets and elements of a list array, treating null lists as empty."""
    lengths = pc.list_value_length(array).cast(pa.int64())
    return offsets_of(
        np.where(valid_mask(array), fixed_view(lengths, np.int64), 0)
    ), array.flatten()


_kept: dict[tuple[object, ...], Array | None] = {}  # hashes by dictionary; None until needed


def identity_of(entries: pa.Array) -> tuple[object, ...]:
    """Return a key that views of the same memory share. It is void once the array is freed."""
    addresses = (buffer.address for buffer in entries.buffers() if buffer is not None)
    return entries.type, entries.offset, len(entries), *addresses


def keep_hashes(entries: pa.Array, owner: object) -> None:
    """Cache a dictionary's hashes for the life of an owner, which must hold it unchanged."""
    _kept[key := identity_of(entries)] = None
    weakref.finalize(owner, _kept.pop, key, None)


def kept_hashes(entries: pa.Array) -> Array | None:
    """Return a dictionary's hashes and then null's, or None if `keep_hashes` never saw it."""
    if (key := identity_of(entries)) not in _kept:
        return None
    if (found := _kept.get(key)) is None:
        found = _kept[key] = _with_null(entries)
    return found


def _with_null(entries: pa.Array) -> Array:
    return np.concatenate([hash_array(entries), murmur.NULL_HASH[None]])


def hash_array(array: pa.Array) -> Array:
    """Hash each row of an array to two 64-bit words. Null has a hash of its own."""
    out = np.empty((len(array), 2), np.uint64)
    if types.is_dictionary(array.type):
        entries = kept_hashes(array.dictionary)
        if entries is None and len(array.dictionary) > len(array):
            return hash_array(array.dictionary_decode())
        entries = _with_null(array.dictionary) if entries is None else entries
        murmur.gather(entries, dictionary_codes(array), out)
    else:
        if array.null_count < len(array):
            _hash_plain(array, out)
        if array.null_count:
            out[~valid_mask(array)] = murmur.NULL_HASH
    return out


def digests_of(hashes: Array) -> Array:
    """Turn each hash into its digest: see `murmur.RANK_BIT`."""
    out = np.empty(len(hashes), np.uint64)
    murmur.digest(frozen(hashes), out)
    return out


def digest_array(array: pa.Array) -> Array:
    """Return the digest of each row's hash, without storing the hashes where that can be done.

    The digest of a null may be anything.
    """
    kind = array.type
    if not (is_text(kind) or types.is_integer(kind) or types.is_floating(kind)):
        return digests_of(hash_array(array))
    out = np.empty(len(array), np.uint64)
    _hash_plain(array, out)
    return out


def dictionary_codes(array: pa.DictionaryArray) -> Array:
    """Return each row's index in its dictionary. A null gets the index after the last entry."""
    codes = fixed_view(array.indices.cast(pa.int32()), np.int32)
    if array.indices.null_count:
        codes = frozen(np.where(valid_mask(array.indices), codes, np.int32(len(array.dictionary))))
    if codes.view(np.uint32).max(initial=0) > len(array.dictionary):  # kernels index by these
        raise SketchError("a dictionary-encoded column has a code with no entry")
    return codes


def combine(fields: Sequence[Array]) -> Array:
    """Hash each row's field hashes, laid end to end. Their fixed size keeps fields apart."""
    joined = np.stack([field.view(np.complex128)[:, 0] for field in fields], axis=1)
    out = np.empty((len(joined), 2), np.uint64)
    _hash_fixed(joined.reshape(-1).view(np.uint8), 16 * len(fields), out)
    return out


def hash_lists(offsets: Array, elements: Array) -> Array:
    """Hash each list, given the hashes of its elements."""
    out = np.empty((len(offsets) - 1, 2), np.uint64)
    murmur.hash_slices(Run.between(offsets * 16, elements.reshape(-1).view(np.uint8)), out)
    return out


def _hash_fixed(data: Array, width: int, out: Array) -> None:
    murmur.hash_slices(Run.between(np.arange(len(out) + 1) * width, data), out)


def _hash_plain(array: pa.Array, out: Array) -> None:
    kind = array.type
    if is_text(kind):
        murmur.hash_slices(Run.between(*binary_view(array)), out)
    elif types.is_fixed_size_binary(kind):
        _hash_fixed(fixed_view(array, np.uint8), kind.byte_width, out)
    elif kind == pa.uint64():
        _hash_plain(array.cast(pa.decimal128(20, 0)), out)
    elif types.is_integer(kind) or types.is_boolean(kind):
        longs = array if kind == pa.int64() else array.cast(pa.int64())
        murmur.hash_integers(fixed_view(longs, np.int64), out)
    elif types.is_floating(kind):
        with np.errstate(invalid="ignore"):  # signalling NaNs
            doubles = frozen(fixed_view(array, f"f{kind.bit_width // 8}").astype("f8", copy=False))
        murmur.hash_floats(doubles, doubles.view(np.uint64), out)
    elif types.is_decimal(kind):
        if not types.is_decimal128(kind) or kind.scale < 0:
            array = _cast(array, pa.decimal128(38, min(max(kind.scale, 0), 38)))
        murmur.hash_decimals(fixed_view(array, np.uint64), array.type.scale, out)
    elif types.is_date(kind):
        _hash_plain(array.cast(pa.date32(), safe=False).view(pa.int32()), out)
    elif types.is_timestamp(kind) or types.is_duration(kind) or types.is_time(kind):
        _hash_microseconds(array, out)
    elif types.is_struct(kind) and kind.num_fields:
        out[:] = combine([hash_array(field) for field in array.flatten()])
    elif types.is_map(kind):  # entry by entry, in order: enough to seed a sample, not to count
        entry = pa.struct([kind.key_field, kind.item_field])
        _hash_plain(array.view(pa.list_(pa.field("entries", entry, nullable=False))), out)
    elif is_list(kind):
        offsets, elements = list_parts(array)
        out[:] = hash_lists(offsets, hash_array(elements))
    elif isinstance(kind, pa.BaseExtensionType):
        _hash_plain(array.storage, out)
    elif str(kind) in ("string_view", "binary_view"):
        _hash_plain(array.cast(pa.large_binary()), out)
    else:
        raise SketchError(f"values of type {kind} cannot be sketched; convert them to strings")


def _hash_microseconds(array: pa.Array, out: Array) -> None:
    unit = array.type.unit
    ticks = array.view(pa.int32() if types.is_time32(array.type) else pa.int64()).cast(pa.int64())
    if unit == "ns":
        micros, nanos = np.divmod(fixed_view(ticks, np.int64), 1000)
        murmur.hash_integers(frozen(micros), out)
        finer = np.flatnonzero(nanos)
        if len(finer):
            rest = np.empty((len(finer), 2), np.uint64)
            murmur.hash_integers(frozen(nanos[finer]), rest)
            out[finer] = combine([out[finer], rest])
    else:
        ticks = _cast(ticks.view(pa.duration(unit)), pa.duration("us"))
        murmur.hash_integers(fixed_view(ticks, np.int64), out)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    try:
        return array.cast(kind)
    except pa.ArrowInvalid as error:
        raise SketchError(f"a value does not fit {kind}: {error}") from None


def require_countable(kind: pa.DataType) -> None:
    """Raise if a type holds a map. Maps have no equality in SQL, so they cannot be counted."""
    if types.is_map(kind):
        raise SketchError("maps cannot be counted; convert each to a sorted list of entries")
    for i in range(kind.num_fields):
        require_countable(kind.field(i).type)
