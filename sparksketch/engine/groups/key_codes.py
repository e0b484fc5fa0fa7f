"""Finding a row's group without a hash, where its key is a small number or a dictionary's code."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, fixed_view, valid_mask
from sparksketch.arrow.indexing import look_up
from sparksketch.hashing.arrays import dictionary_codes, identity_of
from sparksketch.hashing.values import Values

_NUMBERS = (pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.date32())


class KeyCodes:
    """Remembers the group of each code, for as long as the codes keep their meaning."""

    def __init__(self) -> None:
        self._groups = np.zeros(0, np.int32)  # by code, or -1. The last is for null
        self._dictionary: pa.Array | None = None
        self._numbers = range(0)  # the number for each code, if there is no dictionary

    def groups(self, key: Values, by_hash: Callable[[Values], Array]) -> Array:
        """Return each row's group number, calling `by_hash` for keys that are not remembered."""
        codes = self._codes(key.array) if len(key) else None
        if codes is None:
            return by_hash(key)
        groups = look_up(self._groups, codes)
        if groups.min() < 0:
            rows = np.flatnonzero(groups < 0)
            found = by_hash(key if len(rows) == len(key) else key.select(rows))
            groups[rows] = self._groups[codes[rows]] = found
        return groups

    def _codes(self, array: pa.Array) -> Array | None:
        if types.is_dictionary(array.type):
            return self._dictionary_codes(array)
        return self._number_codes(array) if array.type in _NUMBERS else None

    def _dictionary_codes(self, array: pa.DictionaryArray) -> Array | None:
        entries = array.dictionary
        if self._dictionary is None or identity_of(entries) != identity_of(self._dictionary):
            self._dictionary, self._numbers, self._groups = entries, range(0), self._groups[:0]
            return None  # many a dictionary lasts for only one batch
        if not len(self._groups):
            self._groups = np.full(len(entries) + 1, -1, np.int32)
        return dictionary_codes(array)

    def _number_codes(self, array: pa.Array) -> Array | None:
        if array.null_count == len(array):
            return None
        numbers = fixed_view(array, f"i{array.type.bit_width // 8}")
        valid = valid_mask(array) if array.null_count else None
        present = numbers if valid is None else numbers[valid]
        least, most = int(present.min()), int(present.max())
        if least not in self._numbers or most not in self._numbers:
            if (span := most - least + 1) > 2 * len(array):
                return None
            self._dictionary, self._numbers = None, range(least - span // 2, most + span // 2 + 1)
            self._groups = np.full(len(self._numbers) + 1, -1, np.int32)
        codes = numbers.astype(np.int32)  # any bits that are cut off would cancel in the next line
        codes -= np.uint32(self._numbers.start % 2**32).astype(np.int32)
        return codes if valid is None else np.where(valid, codes, np.int32(len(self._numbers)))
