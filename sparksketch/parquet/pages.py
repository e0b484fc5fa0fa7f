"""The pages of a column chunk: their headers, and their bytes once checked and decompressed.

The layout is that of parquet.thrift in github.com/apache/parquet-format. Anything unexpected raises
Unscannable, and so leaves the file to Spark.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from sparksketch.arrow.buffers import Array, frozen
from sparksketch.arrow.compilation import inlined, is_stored, kernel
from sparksketch.errors import Unscannable
from sparksketch.parquet import codecs

DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_CODES, RLE, RLE_CODES = 0, 2, 3, 8  # encodings
SLACK = 64  # bytes after decompressed pages, which kernels may read and ignore
_HEADER_LENGTHS = (256, 1 << 14, 1 << 24)  # to try in turn; statistics can make one long
_PAGES_IN_A_READ, _MOST_LISTED = 12, 64
_ABSENT = -(1 << 40)
_FIELDS = 9  # of each struct in a header, that are looked at


class DamagedPage(OSError):
    """A page fails its checksum."""


class Window(NamedTuple):
    """Some bytes of the file."""

    start: int
    data: memoryview
    address: int  # of the data, in memory


class Page(NamedTuple):
    """One page, as its header describes it."""

    kind: int
    start: int  # of its bytes, after the header
    stored: int  # their length
    decoded: int  # the same, once decompressed
    checksum: int  # or -1
    values: int  # nulls included
    encoding: int
    level_encoding: int
    level_bytes: int  # in version 2, where the levels come first and are not compressed
    repetition_bytes: int  # of those, before the definition levels
    is_compressed: bool  # unless the chunk has no codec
    is_coded: bool  # it is a data page of dictionary codes
    window: Window | None  # that holds its bytes, if they were read along with the header


class Contents(NamedTuple):
    """Some pages, decompressed. Each starts with its definition levels, if it has any."""

    data: Array  # with SLACK at its end
    starts: list[int]  # of each page in `data`, and then the end of the last


def malformed(fault: str) -> Unscannable:
    """Return the error for a page that is not as it should be."""
    return Unscannable(f"a page is malformed: {fault}")


def require(condition: object, fault: str) -> None:
    """Raise unless a page is as it should be."""
    if not condition:
        raise malformed(fault)


@inlined
def varint(data: Array, at: int) -> tuple[int, int]:
    """Read a varint; return it and the next position, which is past the end if bytes run out."""
    value: Any = 0
    for shift in range(0, 63, 7):
        if at >= len(data):
            break
        value |= np.int64(data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    return 0, len(data) + 1


@inlined
def _header(data: Array, at: int, fields: Array) -> int:
    """Parse a PageHeader in Thrift's compact protocol. Return its end, or 0 if it is unsound.

    Its 32-bit numbers and booleans go into fields[0] by their ids, and those of a struct that is
    its field n into fields[n].
    """
    depth = outer = inner = 0
    while at < len(data):
        step, wire = data[at] >> 4, data[at] & 15
        at += 1
        if wire == 0:  # the end of a struct
            if depth == 0:
                return at
            depth -= 1
            continue
        if step == 0:
            break
        if depth == 0:
            outer, inner = outer + step, 0
        elif depth == 1:
            inner += step
        number = np.int64(wire == 1)
        if wire == 12:  # a struct
            depth += 1
            continue
        if wire == 8:  # bytes
            length, at = varint(data, at)
            at += length if length < len(data) else len(data)
            continue
        if 4 <= wire <= 6:  # a zigzag integer
            zigzag, at = varint(data, at)
            number = np.int64((zigzag >> 1) ^ -(zigzag & 1))
        elif wire > 2:  # not a boolean either
            break
        is_boolean = depth == 1 and outer == 8 and inner == 7
        is_known = depth < 2 and outer < _FIELDS and inner < _FIELDS
        if is_known and (wire <= 2 if is_boolean else wire == 5):
            fields[outer if depth else 0, inner if depth else outer] = number
    return 0


@kernel
def _list_pages(data: Array, first: int, end: int, found: Array, pages: Array) -> int:
    """Describe the pages whose headers are in the data, which starts at `first` in the file.

    Each gets a row with the numbers of a Page. Return how many there are, or -1 if the first one
    has impossible numbers or passes the `end` of the chunk. `found` is room for `_header`.
    """
    at: Any = np.int64(0)
    for count in range(len(pages)):
        for outer in range(_FIELDS):
            for inner in range(_FIELDS):
                found[outer, inner] = _ABSENT
        at = _header(data, at, found)
        if at == 0:
            return count
        kind, decoded, stored, checksum = found[0, 1], found[0, 2], found[0, 3], found[0, 4]
        is_v2 = kind == DATA_PAGE_V2
        own = 8 if is_v2 else 7 if kind == DICTIONARY_PAGE else 5  # the field with its own header
        values, definitions, repetitions = found[own, 1], found[8, 5] * is_v2, found[8, 6] * is_v2
        levels = definitions + repetitions
        is_sound = (kind != _ABSENT) & (decoded >> 31 == 0) & (stored <= end - first - at)
        is_sound &= (definitions | repetitions >= 0) & (levels <= stored) & (levels <= decoded)
        if is_v2 | (kind == DATA_PAGE) | (kind == DICTIONARY_PAGE):
            is_sound &= (values >> 31 == 0) & (
                (kind != DATA_PAGE) | (found[5, 3] | found[5, 4] >= 0)
            )
            is_sound &= (not is_v2) | (found[8, 2] | found[8, 3] >= 0)
        if not is_sound:
            return count if count else -1
        page = pages[count]
        page[0], page[1], page[2], page[3] = kind, first + at, stored, decoded
        page[4], page[5] = -1 if checksum == _ABSENT else checksum & 0xFFFFFFFF, values
        page[6], page[7] = found[own, 4 if is_v2 else 2], RLE if is_v2 else found[own, 3]
        page[8], page[9], page[10] = levels, repetitions, (not is_v2) | (found[8, 7] != 0)
        page[11] = (kind != DICTIONARY_PAGE) & ((page[6] == PLAIN_CODES) | (page[6] == RLE_CODES))
        at += stored
    return len(pages)


_NO_LISTING = frozen(np.zeros(0, np.uint8)), 0, 0, *np.zeros((2, 0, 0), np.int64)


def compile_header_reader() -> None:
    """Compile or load the kernel that parses page headers, which every scan needs."""
    _list_pages(*_NO_LISTING)


def is_compiled() -> bool:
    """Say whether this machine has run a scan before, or was given the kernels for one."""
    return is_stored(_list_pages, *_NO_LISTING)


def chunk_range(column: Any) -> range:
    """Return where a column chunk lies in its file, as its metadata says."""
    start = column.data_page_offset
    if column.has_dictionary_page and 0 < column.dictionary_page_offset < start:
        start = column.dictionary_page_offset
    return range(start, start + column.total_compressed_size)


class ColumnChunk:
    """Reads the pages of one column in one row group."""

    def __init__(
        self, handle: pa.NativeFile, column: Any, *, room: int = 0, is_remote: bool = False
    ) -> None:
        """Locate the chunk. It may read up to `room` bytes ahead, and always does if remote."""
        self._handle, self.room, self._is_remote = handle, room, is_remote
        self._codec: str = column.compression
        span = chunk_range(column)
        self._start, self._end = span.start, min(span.stop, handle.size())
        self._fields = np.empty((_FIELDS, _FIELDS), np.int64)
        self._table = np.empty((_MOST_LISTED, len(Page._fields) - 1), np.int64)
        self.wants_every_page = room > 0  # if so, pages are read along with their headers
        # The test that Spark's own reader makes before it filters by a dictionary. Under the newer
        # name of the encoding, PLAIN is listed for the dictionary itself, and nothing can be told.
        self.has_only_codes = set(column.encodings) - {"RLE", "BIT_PACKED"} == {"PLAIN_DICTIONARY"}

    def pages(self) -> Iterator[Page]:
        """Yield the dictionary and data pages in order, without checking or decompressing them."""
        at, usual = self._start, 0
        require(at >= 0, "it starts before the file")
        while at < self._end:
            ahead = usual * _PAGES_IN_A_READ + usual // 4
            if self._is_remote:  # its bytes are on their way already, and are freed once passed
                ahead = max(ahead, _HEADER_LENGTHS[1])
            elif not self.wants_every_page:
                ahead = 0
            for page in self._pages_at(at, min(ahead, self.room)):
                at, usual = page.start + page.stored, page.start + page.stored - at
                if page.kind in (DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2):
                    yield page

    def _pages_at(self, at: int, ahead: int) -> list[Page]:
        """List at least one page, and those after it that lie whole in the next `ahead` bytes."""
        for length in _HEADER_LENGTHS:
            size, window = min(max(length, ahead), self._end - at), None
            if ahead:
                window = self._read(at, size)
            if rows := self._headers(window.data if window else self._handle.read_at(size, at), at):
                break
        require(rows, "its header cannot be read")
        pages = [Page._make([*row, window]) for row in rows]
        while window and len(rows) == _MOST_LISTED:
            start = pages[-1].start + pages[-1].stored
            rows = self._headers(window.data[start - at :], start)
            pages += [Page._make([*row, window]) for row in rows]
        if not window or pages[-1].start + pages[-1].stored <= at + size:
            return pages
        if len(pages) > 1:
            return pages[:-1]
        (page,) = pages  # a remote file frees the bytes that have been passed, so take them now
        return [
            page._replace(window=self._read(page.start, page.stored) if self._is_remote else None)
        ]

    def _headers(self, data: Any, at: int) -> Any:
        """Return the numbers of the pages whose headers are in these bytes, which start at `at`."""
        table, array = self._table, np.frombuffer(data, np.uint8)
        count = _list_pages(array, at, self._end, self._fields, table)
        require(count >= 0, "its header has impossible sizes or counts")
        return table[:count].tolist()

    def _read(self, start: int, size: int) -> Window:
        self._handle.seek(start)
        buffer = self._handle.read_buffer(size)  # Arrow's allocator uses its memory again
        require(buffer.size == size, "the file ends inside it")
        return Window(start, memoryview(buffer).cast("B").toreadonly(), buffer.address)

    def contents(self, pages: Sequence[Page]) -> Contents:
        """Check some pages, and decompress them end to end."""
        has_codec, starts, jobs = self._codec != "UNCOMPRESSED", [0], []
        for page in pages:
            size = page.decoded if has_codec and page.is_compressed else page.stored
            starts.append(starts[-1] + size - page.repetition_bytes)
        data = np.empty(starts[-1] + SLACK, np.uint8)
        for page, start, end in zip(pages, starts, starts[1:], strict=False):
            first, held, address = page.window or self._read(page.start, page.stored)
            at = page.start - first
            stored = held[at : at + page.stored]
            if page.checksum >= 0 and crc32(stored) != page.checksum:
                raise DamagedPage
            if plain := page.level_bytes if has_codec and page.is_compressed else page.stored:
                copied, stored = stored[page.repetition_bytes : plain], stored[plain:]
                data.data[start : start + len(copied)] = copied
                start += len(copied)
            if start < end:
                jobs.append(codecs.Job(stored, address + at + plain, start, end))
        codecs.decompress(self._codec, jobs, data)
        return Contents(frozen(data), starts)
