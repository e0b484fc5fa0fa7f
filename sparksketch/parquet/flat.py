"""Decoding a flat column's pages ourselves, to the values that pyarrow would give.

Only the pages and rows that are wanted are decoded, and dictionary codes stay codes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, binary_view, bitmap
from sparksketch.arrow.slices import Slices, as_array
from sparksketch.hashing.arrays import keep_hashes
from sparksketch.parquet import batch_sizes, codecs, pages, snappy
from sparksketch.parquet.encodings import OpenPages, Step, int96_micros, spread
from sparksketch.parquet.pages import ColumnChunk, Page, require

_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_INT96 = np.dtype("V12")
_STORED: dict[str, Any] = {
    "INT32": "<i4",
    "INT64": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
    "INT96": _INT96,
}
_ROWS_IN_EACH_PAGE = 3  # wanted on average, for the next pages to be worth decompressing early
_FEW_BYTES = 64 << 10  # of pages, which need not be decompressed in fours
_NO_ROWS = np.zeros(0, np.int64)


def decoded_type(found: pa.DataType, leaf: Any, column: Any) -> pa.DataType | None:
    """Return the type that `FlatColumn` gives where pyarrow gives `found`, or None if it cannot."""
    if leaf.max_repetition_level or leaf.max_definition_level > 1 or types.is_nested(found):
        return None
    if column.compression not in codecs.CODECS or not set(column.encodings) <= _ENCODINGS:
        return None
    found, physical = found.value_type if types.is_dictionary(found) else found, leaf.physical_type
    if physical == "BYTE_ARRAY":
        text = str(found).removeprefix("large_").removesuffix("_view")
        return pa.type_for_alias(text) if text in ("string", "binary") else None
    if physical not in _STORED or types.is_null(found) or isinstance(found, pa.BaseExtensionType):
        return None
    if physical == "INT96":
        return found if types.is_timestamp(found) and found.unit == "us" else None
    is_whole = types.is_integer(found) or types.is_decimal128(found)
    fits = found.bit_width == 8 * np.dtype(_STORED[physical]).itemsize
    return found if is_whole or (fits and not types.is_decimal(found)) else None


class FlatColumn:
    """One column of a row group, read from its first row to its last."""

    def __init__(self, chunk: ColumnChunk, leaf: Any, kind: pa.DataType, rows: int) -> None:
        self._chunk, self._kind, self._unlisted = chunk, kind, rows
        self._nullable = leaf.max_definition_level > 0
        self.is_text = leaf.physical_type == "BYTE_ARRAY"
        self._dtype = np.dtype(_STORED.get(leaf.physical_type, "u1"))
        self.has_only_codes = chunk.has_only_codes
        self._pages = chunk.pages()
        self._dictionary_page: Page | None = None
        self._ahead: deque[Page] = deque()  # listed, and not yet passed
        self._row = 0  # within the first of those
        self._page_rows = 0  # of the page that was listed last
        # The pages being decoded. In `_ahead`, one Page at the front stands for them all.
        self._open: OpenPages | None = None

    def available(self, most: int, most_bytes: int) -> int:
        """Count the rows, up to `most` and of one encoding, that the next `read` can take."""
        rows = size = 0
        for page in self._coming():
            if page.is_coded != self._ahead[0].is_coded:
                break
            left = page.values - (0 if rows else self._row)
            if self.is_text and page.is_coded and self._longest_entry * most > 4 * most_bytes:
                return self._with_long_entries(most, most_bytes)
            size += page.decoded * left // page.values
            if self.is_text and size > most_bytes:
                return min(most, rows or max(1, left * most_bytes // size))
            if (rows := rows + left) >= most:
                break
        return min(rows, most)

    @property
    def is_coded(self) -> bool:
        """Whether the rows that are available are dictionary codes."""
        return bool(self._ahead[0].is_coded)

    def list_all_pages(self) -> None:
        """Read the remaining headers, which raises unless their rows add up."""
        self.expect_few_rows()
        for _ in self._coming():
            self._ahead.clear()

    def expect_few_rows(self) -> None:
        """Read no page's bytes ahead of need, until a read wants rows from most pages."""
        self._chunk.wants_every_page = False

    def _coming(self) -> Iterator[Page]:
        yield from list(self._ahead)
        while self._unlisted:
            yield self._list_a_page()

    def _list_a_page(self) -> Page:
        """Add the next data page that has rows to those ahead, and return it."""
        for page in self._pages:
            if page.kind == pages.DICTIONARY_PAGE:
                require(self._dictionary_page is None, "there are two dictionaries")
                self._dictionary_page = page
            elif page.values:
                require(page.values <= self._unlisted, "a row group has too many rows")
                known = page.encoding == pages.PLAIN or (page.is_coded and self._dictionary_page)
                require(known, "its encoding is not among those of its column")
                self._unlisted, self._page_rows = self._unlisted - page.values, page.values
                self._ahead.append(page)
                return page
        raise pages.malformed("a row group has too few rows")

    @cached_property
    def dictionary(self) -> pa.Array:
        """The entries of the column's dictionary, which its rows need not all use."""
        page = self._dictionary_page
        assert page is not None
        require(page.encoding in (pages.PLAIN, pages.PLAIN_CODES), "a dictionary is not plain")
        require(4 * page.values <= max(page.decoded, page.stored), "a dictionary is too short")
        opened = OpenPages([page], self._chunk.contents([page]), nullable=False)
        steps = [(opened, opened.step(page.values, None))]
        entries = as_array(self._decoded(steps, page.values, is_coded=False))
        keep_hashes(entries, owner=self)
        return entries

    @cached_property
    def _entry_lengths(self) -> Array:
        return np.diff(binary_view(self.dictionary)[0])

    @cached_property
    def _longest_entry(self) -> int:
        return int(self._entry_lengths.max(initial=0))

    def _with_long_entries(self, most: int, most_bytes: int) -> int:
        """Count the rows that stay within `most_bytes` once their codes become values."""
        most = min(most, (opened := self._opened(most)).rows_left_in_page)
        lengths = self._entry_lengths.take(opened.coming_codes(most), mode="clip")
        ends = np.cumsum(lengths, dtype=np.int64)
        fitting = int(np.searchsorted(ends, most_bytes))
        return most if fitting == len(ends) else max(fitting, 1)

    def read(self, count: int, rows: Array | None = None) -> pa.Array | Slices:
        """Consume `count` available rows, and return those at these ascending places, or all."""
        size = count if rows is None else len(rows)
        self._chunk.wants_every_page = size * self._page_rows >= _ROWS_IN_EACH_PAGE * count
        return self._decoded(self._steps(count, rows), size, is_coded=self.is_coded)

    def _decoded(
        self, steps: Iterable[tuple[OpenPages, Step]], size: int, *, is_coded: bool
    ) -> pa.Array | Slices:
        """Decode the `size` rows that some steps want. Plain strings stay on their pages."""
        is_text, runs = self.is_text and not is_coded, []
        # The numbers that are not null come after one zero.
        values = np.empty(1 if is_text else size + 1, np.uint32 if is_coded else self._dtype)
        values[:1].view(np.uint8).fill(0)
        valid, rows, done = None, 0, 0
        for opened, step in steps:
            if is_text:
                runs.append(opened.strings(step))
            else:
                entries = len(self.dictionary) if is_coded else None
                opened.numbers(step, values[done + 1 : done + 1 + step.size], entries)
            if step.valid is not None and step.size < len(step.valid):
                valid = np.ones(size, bool) if valid is None else valid
                valid[rows : rows + len(step.valid)] = step.valid
            rows += step.size if step.valid is None else len(step.valid)
            done += step.size
        if is_text:
            return Slices(runs, self._kind, valid) if runs else pa.nulls(0, self._kind)
        if values.dtype == _INT96:
            values = int96_micros(values[: done + 1].view(np.uint8))
        values = values[1:] if valid is None else spread(values, valid)
        return (self._coded_array if is_coded else self._number_array)(values, valid)

    def skip(self, count: int) -> None:
        """Skip some rows. Of a page that is skipped whole, only the header need be read."""
        self.expect_few_rows()
        while count:
            if not self._ahead:
                self._list_a_page()
            step = min(count, self._ahead[0].values - self._row)
            self._advance(step)
            count -= step

    def _advance(self, rows: int) -> None:
        self._row += rows
        if self._row == self._ahead[0].values:
            self._ahead.popleft()
            self._row, self._open = 0, None

    def _steps(self, count: int, rows: Array | None) -> Iterator[tuple[OpenPages, Step]]:
        start = taken = 0
        while start < count:
            left = self._ahead[0].values - self._row
            if rows is not None and (taken == len(rows) or rows[taken] >= start + left):
                step = min(count - start, left)
            else:
                opened, picks = self._opened(count - start), None
                step = min(count - start, self._ahead[0].values - self._row)
                if rows is not None:
                    first, taken = taken, int(rows.searchsorted(start + step))
                    picks = rows[first:taken] - start
                yield opened, opened.step(step, picks)
            self._advance(step)
            start += step

    def _opened(self, wanted: int) -> OpenPages:
        """Return the current page and any that were opened with it, decoded up to this row."""
        if self._open is None:
            company = self._company(wanted)
            self._open = OpenPages(company, self._chunk.contents(company), self._nullable)
            for _ in company[1:]:
                self._ahead.popleft()
            rows = sum(page.values for page in company)
            size = sum(max(page.decoded, page.stored) for page in company)
            self._ahead[0] = company[0]._replace(values=rows, decoded=size, window=None)
        while rows := min(self._row - self._open.row, batch_sizes.BATCH_ROWS):
            step = self._open.step(rows, _NO_ROWS)
            self._decoded([(self._open, step)], 0, is_coded=self.is_coded)
        return self._open

    def _company(self, wanted: int) -> list[Page]:
        """List the pages to decompress together for the next `wanted` rows, in fours if large."""
        company, size, rows = [first := self._ahead[0]], first.decoded, first.values - self._row
        following = islice(self._coming(), 1, None) if self._chunk.wants_every_page else iter(())
        while True:
            spare = len(company) % snappy.AT_ONCE if size > _FEW_BYTES else 0
            page = next(following, None) if rows < wanted or spare else None
            if page is None or page.is_coded != first.is_coded:
                return company
            size, rows = size + page.decoded, rows + page.values
            if size > self._chunk.room:
                return company[: len(company) - spare] or company
            company.append(page)

    def _number_array(self, numbers: Array, valid: Array | None) -> pa.Array:
        size, width = len(numbers), self._kind.bit_width // 8
        if types.is_decimal(self._kind):
            numbers = np.stack([numbers, numbers >> 8 * numbers.itemsize - 1], 1, dtype=np.int64)
        elif width != numbers.itemsize:
            numbers = numbers.astype(f"i{width}")
        return pa.Array.from_buffers(self._kind, size, [_validity(valid), pa.py_buffer(numbers)])

    def _coded_array(self, codes: Array, valid: Array | None) -> pa.Array:
        buffers = [_validity(valid), pa.py_buffer(codes)]
        indices, entries = pa.Array.from_buffers(pa.int32(), len(codes), buffers), self.dictionary
        return pa.DictionaryArray.from_arrays(indices, entries, safe=False)


def _validity(valid: Array | None) -> pa.Buffer | None:
    return None if valid is None else bitmap(valid)
