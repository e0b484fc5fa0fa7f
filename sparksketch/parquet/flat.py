"""Decoding a flat column's pages ourselves, to the values that pyarrow would give.

Only the pages and rows that are wanted are decoded, and dictionary codes stay codes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Array, binary_view, bitmap, frozen
from sparksketch.hashing.arrays import keep_hashes
from sparksketch.parquet import codecs, pages
from sparksketch.parquet.batch_sizes import BATCH_ROWS
from sparksketch.parquet.encodings import SLACK, Hybrid, PlainStrings, int96_micros
from sparksketch.parquet.pages import ColumnChunk, Contents, Page, require

_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_INT96 = np.dtype("V12")
_STORED: dict[str, Any] = {
    "INT32": "<i4",
    "INT64": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
    "INT96": _INT96,
}
_LARGEST_TEXT = 2**31 - 1 - SLACK  # offsets are 32 bits
_ROWS_IN_EACH_PAGE = 3  # wanted on average, for the next pages to be worth decompressing early
_ALL = frozen(np.arange(BATCH_ROWS))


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


def _plain_numbers(data: Array, first: int, count: int, dtype: np.dtype) -> Array:
    size = dtype.itemsize
    require((first + count) * size <= len(data), "it has too few values")
    stored = data[first * size : (first + count) * size]
    return int96_micros(stored) if dtype == _INT96 else stored.view(dtype)


@lru_cache(64)
def _no_nulls(count: int) -> bytes:
    """Encode the levels of `count` non-null values as nearly all writers do: one run of ones."""
    return codecs.as_varint(2 * count) + b"\x01"


class _OpenPage:
    """A data page, and how far it has been decoded."""

    def __init__(self, page: Page, contents: Contents, nullable: bool, entries: int) -> None:
        levels, self._data = contents
        if nullable and page.kind == pages.DATA_PAGE:
            require(page.level_encoding == pages.RLE, "its levels are in an old encoding")
            end = 4 + int.from_bytes(self._data[:4].data, "little")
            require(end <= len(self._data), "its levels do not fit")
            levels, self._data = self._data[4:end], self._data[end:]
        has_levels = nullable and levels.data != _no_nulls(page.values)
        self._levels = Hybrid(levels, 1, 2) if has_levels else None
        width = int(self._data[0]) if page.is_coded and len(self._data) else 0
        self.codes = Hybrid(self._data[1:], width, entries) if page.is_coded else None
        self.strings = PlainStrings(self._data)
        self.row = self._value = 0

    def valid(self, rows: int) -> Array | None:
        """Return the next rows' non-null mask, or None for all. Take their values next."""
        self.row += rows
        return self._levels.take(rows).astype(bool) if self._levels else None

    def numbers(self, count: int, dtype: np.dtype) -> Array:
        """Decode the next `count` dictionary codes, or plain values of a fixed width."""
        if self.codes:
            return self.codes.take(count)
        self._value += count
        return _plain_numbers(self._data, self._value - count, count, dtype)


class _Run(NamedTuple):
    """The wanted rows among some that are in one page."""

    page: _OpenPage
    values: int  # that those rows have, wanted or not
    picks: Array | None  # the number of each wanted row's value, or -1 for null; None for all
    size: int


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
        self._open: _OpenPage | None = None  # that one, if any of it has been wanted
        self._wants_every_page = False  # as far as the latest read shows

    def available(self, most: int, most_bytes: int) -> int:
        """Count the rows, up to `most` and of one encoding, that the next `read` can take."""
        rows = size = 0
        for page in self._coming():
            if page.is_coded != self._ahead[0].is_coded:
                break
            left = page.values - (0 if rows else self._row)
            if self.is_text and page.is_coded and self._longest_entry * most > 4 * most_bytes:
                return self._with_long_entries(min(most, left), most_bytes)
            size += page.decoded * left // page.values
            if self.is_text and size > most_bytes:
                return min(most, rows or max(1, left * most_bytes // size))
            if (rows := rows + left) >= most:
                break
        return min(rows, most)

    @property
    def is_coded(self) -> bool:
        """Whether the rows that are available are dictionary codes."""
        return self._ahead[0].is_coded

    def list_all_pages(self) -> None:
        """Read the remaining headers, which raises unless their rows add up."""
        deque(self._coming(), maxlen=0)

    def _coming(self) -> Iterator[Page]:
        yield from list(self._ahead)
        while self._unlisted:
            page = next(self._pages, None)
            require(page, "a row group has too few rows")
            assert page is not None
            if page.kind == pages.DICTIONARY_PAGE:
                require(self._dictionary_page is None, "there are two dictionaries")
                self._dictionary_page = page
            elif page.values:
                require(page.values <= self._unlisted, "a row group has too many rows")
                known = self._dictionary_page if page.is_coded else page.encoding == pages.PLAIN
                require(known, "its encoding is not among those of its column")
                self._unlisted -= page.values
                self._ahead.append(page)
                yield page

    @cached_property
    def dictionary(self) -> pa.Array:
        """The entries of the column's dictionary, which its rows need not all use."""
        page = self._dictionary_page
        assert page is not None
        require(page.encoding in (pages.PLAIN, 2), "a dictionary is not plain")
        data = self._chunk.contents(page)[1]
        require(4 * page.values <= len(data), "a dictionary has too few values")
        if self.is_text:
            ends, out = np.zeros(page.values + 1, np.int32), np.empty(len(data) + SLACK, np.uint8)
            PlainStrings(data).copy(page.values, frozen(np.arange(page.values)), ends, out)
            entries = self._text_array(ends, out, None)
        else:
            numbers = _plain_numbers(data, 0, page.values, self._dtype)
            entries = self._number_array(numbers.copy(), None)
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
        codes = self._opened().codes
        assert codes is not None
        ends = np.cumsum(self._entry_lengths[codes.peek(most)], dtype=np.int64)
        fitting = int(np.searchsorted(ends, most_bytes))
        return most if fitting == len(ends) else max(fitting, 1)

    def read(self, count: int, rows: Array | None = None) -> pa.Array:
        """Consume `count` available rows, and return those at these ascending places, or all."""
        size, is_coded = count if rows is None else len(rows), self.is_coded
        valid, done = None, 0
        self._wants_every_page = size * self._ahead[0].values >= _ROWS_IN_EACH_PAGE * count
        copies_text = self.is_text and not is_coded
        if copies_text:
            room = min(sum(max(page.decoded, page.stored) for page in self._ahead), _LARGEST_TEXT)
            ends, out = np.zeros(size + 1, np.int32), np.empty(room + SLACK, np.uint8)
        else:
            plain = np.int64 if self._dtype == _INT96 else self._dtype
            out = np.empty(size, np.int32 if is_coded else plain)
        for page, values, picks, length in self._runs(count, rows):
            if picks is not None and self._nullable and picks.min() < 0:
                valid = np.ones(size, bool) if valid is None else valid
                np.greater_equal(picks, 0, out=valid[done : done + length])
            if copies_text:
                picks = _ALL[:length] if picks is None else frozen(picks)
                page.strings.copy(values, picks, ends[done:], out)
            elif picks is None:
                out[done : done + length] = page.numbers(values, self._dtype)
            elif values:
                page.numbers(values, self._dtype).take(picks, out=out[done:][:length], mode="clip")
            else:
                out[done : done + length] = 0
            done += length
        if copies_text:
            return self._text_array(ends, out, valid)
        return self._coded_array(out, valid) if is_coded else self._number_array(out, valid)

    def skip(self, count: int) -> None:
        """Skip rows that are available. A page that is skipped whole is not even read."""
        while count:
            step = min(count, self._ahead[0].values - self._row)
            self._advance(step)
            count -= step

    def _advance(self, rows: int) -> None:
        self._row += rows
        if self._row == self._ahead[0].values:
            self._ahead.popleft()
            self._row, self._open = 0, None

    def _runs(self, count: int, rows: Array | None) -> Iterator[_Run]:
        start = taken = 0
        while start < count:
            step = min(count - start, self._ahead[0].values - self._row)
            picks = None
            if rows is not None:
                first, taken = taken, int(rows.searchsorted(start + step))
                picks = rows[first:taken] - start
            if size := step if picks is None else len(picks):
                page, values = self._opened(), step
                if (valid := page.valid(step)) is not None:
                    numbers = np.cumsum(valid)
                    values = int(numbers[-1])
                    numbers = numbers * valid - 1
                    picks = numbers if picks is None else numbers[picks]
                yield _Run(page, values, picks, size)
            self._advance(step)
            start += step

    def _opened(self) -> _OpenPage:
        """Return the current page, decoded up to the current row."""
        if self._open is None:
            entries = len(self.dictionary) if self.is_coded else 0
            following = islice(self._coming(), 1, None) if self._wants_every_page else ()
            contents = self._chunk.contents(self._ahead[0], following)
            self._open = _OpenPage(self._ahead[0], contents, self._nullable, entries)
        page = self._open
        while rows := min(self._row - page.row, BATCH_ROWS):
            valid = page.valid(rows)
            values = rows if valid is None else int(np.count_nonzero(valid))
            if self.is_text and not page.codes:
                page.strings.copy(values, _ALL[:0], np.zeros(1, np.int32), np.empty(0, np.uint8))
            else:
                page.numbers(values, self._dtype)
        return page

    def _text_array(self, ends: Array, data: Array, valid: Array | None) -> pa.Array:
        used = data[: ends[-1]]
        if 4 * len(used) < len(data):  # a few rows that are kept must not hold on to all of it
            used = used.copy()
        buffers = [_validity(valid), pa.py_buffer(ends), pa.py_buffer(used)]
        return pa.Array.from_buffers(self._kind, len(ends) - 1, buffers)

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
