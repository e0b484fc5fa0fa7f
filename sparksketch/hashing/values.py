"""A run of values with their hashes, computed once however many sketches ask."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, decoded, from_numpy, valid_mask
from sparksketch.arrow.indexing import add_each, look_up, taken
from sparksketch.arrow.slices import Slices
from sparksketch.hashing import murmur
from sparksketch.hashing.arrays import (
    combine,
    dictionary_codes,
    digest_array,
    digests_of,
    hash_array,
    kept_hashes,
)


def positional(count: int) -> list[str]:
    """Return the field names `_1`, `_2`, … that mark a struct as a tuple."""
    return [f"_{i + 1}" for i in range(count)]


class Tally(NamedTuple):
    """The dictionary entries that occur in some values, and how often each does."""

    entries: Values
    counts: Array


class Values:
    """One column, or several taken together as a struct."""

    def __init__(self, array: pa.Array, parts: Sequence[Values] = ()) -> None:
        self.array = array
        self.parts = parts

    @classmethod
    def of_columns(cls, parts: Sequence[Values], names: Sequence[str] | None = None) -> Values:
        """Join columns into a struct, with the given field names or else positional ones."""
        fields = [part.array for part in parts]
        return cls(pa.StructArray.from_arrays(fields, list(names or positional(len(parts)))), parts)

    @classmethod
    def together(cls, parts: Sequence[Values]) -> Values:
        """Return a single column as it is, or join several into a struct."""
        return parts[0] if len(parts) == 1 else cls.of_columns(parts)

    def __len__(self) -> int:
        return len(self.array)

    @property
    def type(self) -> pa.DataType:
        """The type of the array."""
        return self.array.type

    @cached_property
    def hashes(self) -> Array:
        """The hash of each row, as two uint64. One column hashes alike alone and in a list."""
        if not self.parts:
            return hash_array(self.array)
        if len(self.parts) == 1:
            return self.parts[0].hashes
        return combine([part.hashes for part in self.parts])

    @cached_property
    def digests(self) -> Array:
        """The digest of each row's hash. That of a null may be anything."""
        if len(self.parts) == 1:
            return self.parts[0].digests
        is_hashed = self.parts or "hashes" in self.__dict__
        return digests_of(self.hashes) if is_hashed else digest_array(self.array)

    @cached_property
    def complete(self) -> Array | None:
        """A mask of the rows with no null column, as COUNT(DISTINCT) counts; None means all."""
        if self.parts:
            masks = [part.complete for part in self.parts if part.complete is not None]
            return np.logical_and.reduce(masks) if masks else None
        array = self.array
        if types.is_dictionary(array.type) and array.dictionary.null_count:
            array = array.dictionary_decode()
        return valid_mask(array) if array.null_count else None

    def take(self, rows: Array) -> pa.Array:
        """Return the rows at these positions as an Arrow array, with no dictionary encoding."""
        if self.parts:
            names = [field.name for field in self.type]
            return pa.StructArray.from_arrays([part.take(rows) for part in self.parts], names)
        return decoded(self.array.take(from_numpy(rows)))

    def select(self, rows: Array) -> Values:
        """Return the rows at these positions, keeping any hashes that are already known."""
        if not self.parts:
            return _Selection(self, rows)
        result = Values.of_columns(
            [p.select(rows) for p in self.parts], [f.name for f in self.type]
        )
        if "hashes" in self.__dict__:
            result.hashes = _gathered(self.hashes, rows)
        return result

    @property
    def _is_constant(self) -> bool:
        """Whether all rows share one entry, as a partition's value and often a batch's day do."""
        return len(self.array.dictionary) == 1 and not self.array.null_count

    @cached_property
    def _code_counts(self) -> Array:
        counts = np.zeros(len(self.array.dictionary) + 1, np.int64)
        if self._is_constant:
            counts[0] = len(self)
        else:
            add_each(dictionary_codes(self.array), counts)
        return counts

    @cached_property
    def tally(self) -> Tally | None:
        """The dictionary entries that occur, with counts; None without a small dictionary."""
        if not types.is_dictionary(self.type) or 2 * len(self.array.dictionary) > len(self):
            return None
        dictionary, used = self.array.dictionary, np.flatnonzero(self._code_counts > 0)
        entries = Values(pa.concat_arrays([dictionary, pa.nulls(1, dictionary.type)]))
        if (hashes := kept_hashes(dictionary)) is not None:
            entries.hashes = hashes
        return Tally(entries.select(used), self._code_counts[used])

    def spread(self, numbers: Array) -> Array:
        """Expand a number for each entry of `tally` into a number for each row."""
        if self._is_constant:
            return np.full(len(self), numbers[0])
        by_code = np.zeros(len(self._code_counts), numbers.dtype)
        by_code[self._code_counts > 0] = numbers
        return look_up(by_code, dictionary_codes(self.array))


class _Selection(Values):
    """Some rows of other values. Nothing is copied until it is needed, and nothing hashed twice."""

    def __init__(self, source: Values, rows: Array) -> None:
        self._source, self._rows, self.parts = source, rows, ()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def type(self) -> pa.DataType:
        return self._source.type

    @cached_property
    def array(self) -> pa.Array:
        if isinstance(self._source, _Sliced):
            return self._source.take(self._rows)
        return taken(self._source.array, self._rows)

    @cached_property
    def hashes(self) -> Array:
        if "hashes" in self._source.__dict__:
            return _gathered(self._source.hashes, self._rows)
        return super().hashes

    @cached_property
    def digests(self) -> Array:
        if self._source.__dict__.keys() & {"hashes", "digests"}:
            return look_up(self._source.digests, self._rows)
        return super().digests

    @cached_property
    def complete(self) -> Array | None:
        mask = self._source.complete
        return None if mask is None or (mask := mask[self._rows]).all() else mask

    def take(self, rows: Array) -> pa.Array:
        return self._source.take(self._rows[rows])


class _Sliced(Values):
    """Strings that are hashed where they lie, and copied only if their array is needed."""

    def __init__(self, slices: Slices) -> None:
        self._slices, self.parts, self.complete = slices, (), slices.valid

    def __len__(self) -> int:
        return len(self._slices)

    @property
    def type(self) -> pa.DataType:
        return self._slices.type

    @cached_property
    def array(self) -> pa.Array:
        return self._slices.array

    @cached_property
    def hashes(self) -> Array:
        out = self._slices.fill(np.empty((len(self), 2), np.uint64), murmur.hash_slices)
        if self.complete is not None:
            out[~self.complete] = murmur.NULL_HASH
        return out

    @cached_property
    def digests(self) -> Array:
        if "hashes" in self.__dict__:
            return digests_of(self.hashes)
        return self._slices.fill(np.empty(len(self), np.uint64), murmur.hash_slices)

    def take(self, rows: Array) -> pa.Array:
        return self._slices.take(rows).array


def values_of(column: pa.Array | Slices) -> Values:
    """Wrap a column that a scan has read."""
    return _Sliced(column) if isinstance(column, Slices) else Values(column)


def _gathered(hashes: Array, rows: Array) -> Array:
    out = np.empty((len(rows), 2), np.uint64)
    murmur.gather(hashes, rows, out)
    return out
