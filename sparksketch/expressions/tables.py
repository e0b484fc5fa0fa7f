"""Tables that are filled before a scan, and that its tasks look values up in.

One is the smaller side of a join. Another holds a function that the scan has no kernel for, at each
of the few values that its arguments take.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, decoded, from_numpy, offsets_of, row_bytes
from sparksketch.arrow.indexing import taken
from sparksketch.errors import Unscannable
from sparksketch.expressions.key_slots import KeySlots, words_of
from sparksketch.expressions.record import Function, arrays, encoded
from sparksketch.hashing.values import Values

BY_SPARK = "by Spark"
RESULT = "result"  # the one column of a function's table
_FEW_ROWS = 1 << 16
_CODE_TYPES = (pa.int8(), pa.int16(), pa.int32())


class TableRows(NamedTuple):
    """Some rows for a table."""

    words: Array  # of each one's key
    columns: Sequence[pa.Array]
    has_null_key: bool = False  # whether rows were left out because of one

    @classmethod
    def of_join(cls, keys: Sequence[Values], columns: Sequence[Values]) -> TableRows:
        """Take rows for a join. Those with a null key match nothing, and go."""
        key = Values.together(keys)
        if has_null_key := key.complete is not None:
            rows = np.flatnonzero(key.complete)
            key, columns = key.select(rows), [column.select(rows) for column in columns]
        arrays = [_with_few_entries(column.array) for column in columns]
        return cls(words_of(key, has_nulls=False), arrays, has_null_key)

    @property
    def nbytes(self) -> int:
        """The size of its keys and columns."""
        return int(self.words.nbytes + sum(column.nbytes for column in self.columns))


def _with_few_entries(array: pa.Array) -> pa.Array:
    """Decode an array, unless its dictionary saves room and can be joined with others."""
    if not types.is_dictionary(array.type):
        return array
    is_kept = 2 * len(array.dictionary) <= len(array) and not array.dictionary.null_count
    return array if is_kept else decoded(array)


def _compact(parts: Sequence[pa.Array]) -> pa.Array:
    """Join a column's parts, as the narrowest dictionary codes if its values repeat."""
    is_coded = all(types.is_dictionary(part.type) for part in parts)
    column = pa.concat_arrays(parts if is_coded else list(map(decoded, parts)))
    head = encoded(column[:_FEW_ROWS])
    if types.is_dictionary(head.type) and (
        len(column) <= _FEW_ROWS or 10 * len(head.dictionary) < 9 * _FEW_ROWS or is_coded
    ):
        column = encoded(column)
        narrow = next(k for k in _CODE_TYPES if len(column.dictionary) < 2 ** (k.bit_width - 1))
        return pa.DictionaryArray.from_arrays(
            column.indices.cast(narrow), column.dictionary, safe=False
        )
    return column


class Table:
    """Rows by their keys. It is empty while planning, and filled before the scan.

    Unless keys repeat, a row stands at its key's slot in each column.
    """

    def __init__(self) -> None:
        self.keys = KeySlots(np.zeros((1, 2), np.uint64), np.uint64(0), 0)
        self.starts: Array | None = None  # if keys repeat: where each slot's rows begin, and end
        self.columns: dict[str, pa.Array] = {}
        self.widest = 0  # about the most bytes that a row has
        self.has_null_key = False  # whether rows were left out because of one
        self.matches_nulls = True  # as a function's arguments do, and a join's keys do not
        # If set, tasks get the contents by calling this, and they are not sent with the table.
        self.shared: Callable[[], dict[str, Any]] | None = None

    def fill(
        self, parts: Sequence[TableRows], names: Sequence[str], *, keeps_repeats: bool = True
    ) -> None:
        """Store some rows. Their columns get these names."""
        self.has_null_key = any(part.has_null_key for part in parts)
        self.keys, slots = KeySlots.of(np.concatenate([part.words for part in parts]))
        columns = [_compact(column) for column in zip(*(p.columns for p in parts), strict=True)]
        entries = [c.dictionary if types.is_dictionary(c.type) else c for c in columns]
        self.widest = sum(int(row_bytes(values).max(initial=0)) for values in entries)
        if self.keys.size < len(slots) and (keeps_repeats or columns):
            counts = np.bincount(slots, minlength=len(self.keys.slots))
            self.starts = offsets_of(counts).astype(np.int32)
            # Rows with one key are ordered by their values alone, so that a seed repeats a sample.
            ties = [Values(column).hashes[:, 0] for column in columns]
            order = np.lexsort([*ties, slots]) if columns else slots
            columns = [taken(column, order) for column in columns]
        elif columns and len(slots):
            order = np.full(len(self.keys.slots), -1, np.int32)
            order[slots] = np.arange(len(slots), dtype=np.int32)
            columns = [_at_slots(column, order) for column in columns]
        self.columns = dict(zip(names, columns, strict=True))

    @property
    def nbytes(self) -> int:
        """The size of its contents."""
        size = self.keys.slots.nbytes + sum(column.nbytes for column in self.columns.values())
        return int(size + (0 if self.starts is None else self.starts.nbytes))

    def __getstate__(self) -> dict[str, Any]:
        return {"shared": self.shared} if self.shared else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({**state["shared"](), **state} if state["shared"] else state)

    def find(self, keys: Values) -> Array:
        """Return each key's slot in the table, or -1 if it is absent."""
        if not self.keys.size:
            return np.full(len(keys), -1, np.int32)
        if keys.tally:
            return keys.spread(self.find(keys.tally.entries))
        slots = self.keys.find(words_of(keys, has_nulls=self.matches_nulls))
        if not self.matches_nulls and keys.complete is not None:
            slots[~keys.complete] = -1
        return slots

    def column_at(self, name: str, places: Array, found: Array | None = None) -> pa.Array:
        """Return a column's values at some places, with null where they are not `found`."""
        column = self.columns[name]
        is_whole = found is None or found.all()
        values = taken(column, places) if is_whole else column.take(from_numpy(places, found))
        if not types.is_dictionary(values.type):
            return values
        return pa.DictionaryArray.from_arrays(
            values.indices.cast(pa.int32()), values.dictionary, safe=False
        )


def _at_slots(column: pa.Array, rows: Array) -> pa.Array:
    """Put each slot's row at its place. An empty slot, with row -1, gets what costs least."""
    if types.is_dictionary(column.type) or types.is_primitive(column.type):
        return taken(column, np.maximum(rows, 0))
    return column.take(from_numpy(rows, rows >= 0))


def as_written(arguments: Sequence[pa.Array]) -> Values:
    """Make lookup keys from arguments, keeping -0.0 apart from 0.0 as a function may."""
    return Values.together([Values(_bits(values)) for values in arguments])


def _bits(values: pa.Array) -> pa.Array:
    kind = values.type.value_type if types.is_dictionary(values.type) else values.type
    if not types.is_floating(kind):
        return values
    return decoded(values).view(pa.int32() if kind.bit_width == 32 else pa.int64())


def _looked_up(*arguments: Any, table: Table) -> pa.Array:
    rows = table.find(as_written(arrays(*arguments)))
    if (rows < 0).any() or not table.columns:
        raise Unscannable("a function fails on one of its values, or the files have changed")
    return table.column_at(RESULT, rows)


FUNCTIONS = {BY_SPARK: Function((), _looked_up, can_fail=True)}
