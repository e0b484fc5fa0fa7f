"""Skipping Parquet pages, which pyarrow has no way to ask for.

To fetch a few rows of a column we walk its page headers, and show pyarrow a column chunk that has
only the dictionary and the pages with those rows. A final index page, which readers must ignore,
pads it to the length that the footer states.
"""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import pyarrow as pa

from sparksketch.native import Array, inlined, kernel

_DATA_PAGE, _INDEX_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = range(4)
_DICTIONARY_ENCODINGS = (2, 8)
_PADDING_HEADER = 15
_HEADER_GUESS, _LONGEST_HEADER = 256, 1 << 16


@inlined
def _varint(data: Array, at: int) -> tuple[int, int]:
    """The value and the position after it, which is past the end if the bytes run out."""
    value: Any = 0
    for shift in range(0, 63, 7):
        if at >= len(data):
            break
        value |= np.int64(data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    return 0, len(data) + 1


@kernel
def _header(data: Array) -> tuple[int, int, int, int, int]:
    """From a PageHeader in Thrift's compact protocol: its length, and the page's type, stored
    size, number of values and encoding. The length is 0 if the bytes are too few, or unexpected.
    """
    kind = size = values = encoding = -1
    at = depth = outer = inner = 0
    while at < len(data):
        step, wire = data[at] >> 4, data[at] & 15
        at += 1
        if wire == 0:  # the end of a struct
            if depth == 0:
                return at, kind, size, values, encoding
            depth -= 1
            continue
        if step == 0:
            break
        if depth == 0:
            outer, inner = outer + step, 0
        elif depth == 1:
            inner += step
        if wire == 12:  # a struct
            depth += 1
        elif wire == 8:  # bytes
            length, at = _varint(data, at)
            at += min(length, len(data))
        elif 4 <= wire <= 6:  # a zigzag integer
            number, at = _varint(data, at)
            number = (number >> 1) ^ -(number & 1)
            if depth == 0:
                kind, size = number if outer == 1 else kind, number if outer == 3 else size
            elif depth == 1 and inner == 1:
                values = number
            elif depth == 1 and inner == (4 if outer == 8 else 2):
                encoding = number
        elif wire > 2:  # not a boolean either
            break
    return 0, kind, size, values, encoding


def _padding(size: int) -> list[int]:
    """An index page's header: its type, then `size` twice, as five-byte zigzag varints."""
    number = [(2 * size >> shift) & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7)]
    return [0x15, 2 * _INDEX_PAGE, 0x15, *number, 0x15, *number, 0]


class ThinChunk(io.RawIOBase):
    """A file in which only one column chunk can be read."""

    def __init__(self, start: int, data: Array, size: int) -> None:
        self.start, self.data, self.size, self.position = start, data, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def tell(self) -> int:
        return self.position

    def read(self, size: int = -1) -> Any:
        at = self.position - self.start
        self.position += size
        return self.data[at : at + size]


def thin_chunk(
    handle: pa.NativeFile, column: Any, rows: Array
) -> tuple[ThinChunk, Array, int] | None:
    """For ascending rows of a column with no lists: the chunk, the rows' places in it, its length.

    None if too few pages can be skipped, or anything is not as expected.
    """
    start = column.data_page_offset
    if column.has_dictionary_page and 0 < column.dictionary_page_offset < start:
        start = column.dictionary_page_offset
    at, end = start, start + column.total_compressed_size
    dictionary, pages = (
        [],
        [],
    )  # (offset, bytes), and then (values, whether it needs the dictionary)
    while at < end:
        for guess in (_HEADER_GUESS, _LONGEST_HEADER):
            header = np.frombuffer(handle.read_at(guess, at), np.uint8)
            length, kind, size, values, encoding = _header(header)
            if length:
                break
        if not length or size < 0 or values < 0:
            return None
        if kind == _DICTIONARY_PAGE and at == start:
            dictionary.append((at, length + size))
        elif kind in (_DATA_PAGE, _DATA_PAGE_V2):
            pages.append((at, length + size, values, encoding in _DICTIONARY_ENCODINGS))
        else:
            return None
        at += length + size
    table = np.array(pages, np.int64).reshape(-1, 4)
    ends = np.cumsum(table[:, 2])
    if at != end or not pages or ends[-1] != column.num_values or end - start >= 2**31:
        return None
    wanted, places = np.unique(np.searchsorted(ends, rows, side="right"), return_inverse=True)
    parts = dictionary * bool(table[wanted, 3].any()) + table[wanted, :2].tolist()
    spare = end - start - sum(size for _, size in parts) - _PADDING_HEADER
    if spare < (end - start) // 10:
        return None
    data, at = np.empty(end - start, np.uint8), 0  # the padding is never touched
    for offset, size in parts:
        handle.seek(offset)
        if handle.readinto(data[at : at + size]) != size:
            return None
        at += size
    data[at : at + _PADDING_HEADER] = _padding(spare)
    kept = np.cumsum(table[wanted, 2])
    return (
        ThinChunk(start, data, handle.size()),
        rows + (kept - ends[wanted])[places],
        int(kept[-1]),
    )
