"""Reading a row group's columns side by side: the flat ones ourselves, the rest by pyarrow."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, decoded, from_numpy
from sparksketch.arrow.compilation import kernel
from sparksketch.arrow.slices import Slices
from sparksketch.errors import Unscannable
from sparksketch.hashing.arrays import dictionary_codes
from sparksketch.parquet import batch_sizes
from sparksketch.parquet.flat import FlatColumn

_TEXT = (pa.string(), pa.binary())


class RowGroupReader:
    """Moves through the rows in batches. A flat column is decoded only where it is asked for."""

    def __init__(
        self,
        rows: int,
        batch_rows: int,
        flat: Mapping[str, FlatColumn],
        others: Iterator[pa.RecordBatch] | None,  # with the columns under their wanted names
        conform: Callable[[str, pa.Array | Slices], pa.Array | Slices],
    ) -> None:
        self._rows, self._batch_rows, self._conform = rows, batch_rows, conform
        self._flat, self._others = flat, others
        self._pending: pa.RecordBatch | None = None  # pyarrow's columns, from the current row on
        self._unread: set[str] = set()
        self.start = self.size = 0  # of the current batch

    def advance(self, to: int = 0) -> bool:
        """Move to the next batch, and say if there is one. Rows before `to` may be left out."""
        for name in self._unread:
            self._flat[name].skip(self.size)
        self._unread = set(self._flat)
        self.start += self.size
        if self._others is None and to > self.start:
            for column in self._flat.values():
                column.skip(to - self.start)
            self.start = to
        passed, self.size = self.size, min(self._batch_rows, self._rows - self.start)
        if self._others is not None:
            if self._pending is not None and passed < len(self._pending):
                self._pending = self._pending.slice(passed)
            else:
                self._pending = next(self._others, None)
            if (self._pending is None) != (self.size == 0):
                raise Unscannable("a row group has another number of rows than its footer says")
            self.size = min(self.size, 0 if self._pending is None else len(self._pending))
        texts = max(1, sum(column.is_text for column in self._flat.values()))
        for column in self._flat.values() if self.size else ():
            self.size = column.available(self.size, batch_sizes.BATCH_BYTES // texts)
        return self.size > 0

    def column(
        self, name: str, rows: Array | None, *, keeps_codes: bool = False
    ) -> pa.Array | Slices:
        """Read a column at these ascending rows of the batch, or all. Ask for each only once."""
        if name in self._flat:
            self._unread.remove(name)
            found = self._flat[name].read(self.size, rows)
            if isinstance(found, pa.DictionaryArray) and not keeps_codes:
                saves_no_hashing = 2 * len(found.dictionary) > len(found)
                if saves_no_hashing and found.type.value_type not in _TEXT:
                    found = decoded(found)
        else:
            assert self._pending is not None
            found = self._pending.column(name).slice(0, self.size)
            found = found if rows is None else found.take(from_numpy(rows))
        return self._conform(name, found)

    def expect_few_rows(self) -> None:
        """Note that most pages will hold no wanted row."""
        for column in self._flat.values():
            column.expect_few_rows()

    def check_row_counts(self) -> None:
        """Check the pages' row counts after stopping early, as a wrong one shifts the rows."""
        for column in self._flat.values():
            column.list_all_pages()

    def skip_codes(self) -> None:
        """Skip the dictionary codes that come next in the one flat column, once it is read."""
        (column,) = self._flat.values()
        if column.has_only_codes:  # so not even the pages' headers are needed
            self.start = self._rows - self.size
        while left := self._rows - self.start - self.size:
            count = column.available(min(left, self._batch_rows), sys.maxsize)
            if not column.is_coded:
                break
            column.skip(count)
            self.start += count


class SeenEntries:
    """Tells when a column's codes can bring nothing new. A dictionary may have unused entries."""

    def __init__(self, needs_null: bool) -> None:
        self._needs_null = needs_null
        self._seen: Array | None = None

    def all_after(self, values: pa.Array | Slices) -> bool:
        """Note these values, and say whether every entry, and null if needed, has now occurred."""
        if not isinstance(values, pa.DictionaryArray):
            return False
        if self._seen is None:
            self._seen = np.append(np.zeros(len(values.dictionary), bool), not self._needs_null)
        _mark(dictionary_codes(values), self._seen)
        return bool(self._seen.all())


@kernel
def _mark(codes: Array, seen: Array) -> None:
    for code in codes:
        seen[np.uint64(code)] = True
