"""The pages of a column chunk: their headers, and their bytes once checked and decompressed.

The layout is that of parquet.thrift in github.com/apache/parquet-format. Anything unexpected raises
Unscannable, and so leaves the file to Spark.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, frozen
from sparksketch.arrow.compilation import inlined, is_stored, kernel
from sparksketch.errors import Unscannable
from sparksketch.parquet import codecs, snappy
from sparksketch.parquet.checksums import crc32

DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, RLE = 0, 3
DICTIONARY_ENCODINGS = (2, 8)
_COMPANY_BYTES = 2 << 20  # the most that a page may decompress to, to be held before it is wanted
_HEADER_LENGTHS = (256, 1 << 14, 1 << 24)  # to try in turn; statistics can make one long
_ABSENT = -(1 << 40)
_NO_FIELDS = np.full((9, 9), _ABSENT)
_NO_HEADER = frozen(np.zeros(0, np.uint8)), _NO_FIELDS
_OWN_HEADER = {DATA_PAGE: 5, DICTIONARY_PAGE: 7, DATA_PAGE_V2: 8}  # the field that holds it


class DamagedPage(OSError):
    """A page fails its checksum."""


class Page(NamedTuple):
    """One page, as its header describes it."""

    kind: int
    start: int  # of its bytes, after the header
    stored: int  # their length
    decoded: int  # the same, once decompressed
    checksum: int | None
    values: int  # nulls included
    encoding: int
    level_encoding: int
    level_bytes: int  # in version 2, where the levels come first and are not compressed
    repetition_bytes: int  # of those, before the definition levels
    is_compressed: bool
    data: memoryview | None  # its bytes, if they were read along with the header

    @property
    def is_coded(self) -> bool:
        """Whether a data page holds dictionary codes."""
        return self.encoding in DICTIONARY_ENCODINGS


class Contents(NamedTuple):
    """A page's bytes, decompressed."""

    levels: Array  # version 2's definition levels
    rest: Array


def require(condition: object, fault: str) -> None:
    """Raise unless a page is as it should be."""
    if not condition:
        raise Unscannable(f"a page is malformed: {fault}")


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


@kernel
def _header(data: Array, fields: Array) -> int:
    """Parse a PageHeader in Thrift's compact protocol. Return its length, or 0 if it is unsound.

    Its 32-bit numbers and booleans go into fields[0] by their ids, and those of a struct that is
    its field n into fields[n].
    """
    at = depth = outer = inner = 0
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
        if (
            depth < 2
            and outer < len(fields)
            and inner < len(fields)
            and (wire <= 2 if is_boolean else wire == 5)
        ):
            fields[outer if depth else 0, inner if depth else outer] = number
    return 0


def compile_header_reader() -> None:
    """Compile or load the kernel that parses page headers, which every scan needs."""
    _header(*_NO_HEADER)


def is_compiled() -> bool:
    """Say whether this machine has run a scan before, or was given the kernels for one."""
    return is_stored(_header, *_NO_HEADER)


class ColumnChunk:
    """Reads the pages of one column in one row group."""

    def __init__(self, handle: pa.NativeFile, column: Any, read_ahead: int = 0) -> None:
        """Locate the chunk. `read_ahead` bytes are fetched at a time, for slow requests."""
        self._handle, self._read_ahead = handle, read_ahead
        self._codec: str = column.compression
        self._ready: dict[int, Contents] = {}  # decompressed along with another, by their starts
        self._start: int = column.data_page_offset
        if column.has_dictionary_page and 0 < column.dictionary_page_offset < self._start:
            self._start = column.dictionary_page_offset
        self._end = min(self._start + column.total_compressed_size, handle.size())
        self._window, self._window_start = memoryview(b""), 0
        # The test that Spark's own reader makes before it filters by a dictionary. Under the newer
        # name of the encoding, PLAIN is listed for the dictionary itself, and nothing can be told.
        self.has_only_codes = set(column.encodings) - {"RLE", "BIT_PACKED"} == {"PLAIN_DICTIONARY"}

    def pages(self) -> Iterator[Page]:
        """Yield the dictionary and data pages in order, reading only their headers."""
        at = self._start
        require(at >= 0, "it starts before the file")
        while at < self._end:
            page = self._page_at(at)
            at = page.start + page.stored
            if page.kind in _OWN_HEADER:
                require(0 <= page.values < 2**31, "its number of values is out of range")
                yield page

    def _page_at(self, at: int) -> Page:
        for guess in _HEADER_LENGTHS:
            guess = min(guess, self._end - at)
            if at + guess > self._window_start + len(self._window) or at < self._window_start:
                size = min(max(guess, self._read_ahead), self._end - at)
                self._window, self._window_start = memoryview(self._handle.read_at(size, at)), at
            data, fields = self._window[at - self._window_start :], _NO_FIELDS.copy()
            if length := _header(np.frombuffer(data, np.uint8), fields):
                break
        require(length, "its header cannot be read")
        _, kind, decoded, stored, checksum, *_ = fields[0].tolist()
        inner = fields[_OWN_HEADER.get(kind, 1)].tolist()
        require(
            0 <= decoded < 2**31 and 0 <= stored <= self._end - at - length, "its size is wrong"
        )
        is_v2 = kind == DATA_PAGE_V2
        repetitions, definitions = (inner[6], inner[5]) if is_v2 else (0, 0)
        levels = repetitions + definitions
        fit = min(repetitions, definitions) >= 0 and levels <= min(stored, decoded)
        require(kind != _ABSENT and (kind != DATA_PAGE or inner[4] != _ABSENT), "it lacks a field")
        require(not is_v2 or min(inner[2:4]) >= 0, "its counts are negative")
        require(fit, "its levels do not fit")
        return Page(
            kind=kind,
            start=at + length,
            stored=stored,
            decoded=decoded,
            checksum=None if checksum == _ABSENT else checksum % 2**32,
            values=inner[1],
            encoding=inner[4 if is_v2 else 2],
            level_encoding=RLE if is_v2 else inner[3],
            level_bytes=levels,
            repetition_bytes=repetitions,
            is_compressed=self._codec != "UNCOMPRESSED" and not (is_v2 and inner[7] == 0),
            data=data[length : length + stored] if length + stored <= len(data) else None,
        )

    def contents(self, page: Page, following: Iterable[Page] = ()) -> Contents:
        """Check and decompress a page, and any of the `following` that gain from its company."""
        if page.start in self._ready:
            return self._ready.pop(page.start)
        if not page.is_compressed or page.decoded == page.level_bytes:
            levels, rest = self._stored(page)
            return Contents(levels, rest[:0] if page.is_compressed else rest)
        company = [page]
        if self._gains_from_company(page):
            company += takewhile(self._gains_from_company, islice(following, snappy.AT_ONCE - 1))
        all_levels, bodies = zip(*map(self._stored, company), strict=True)
        sizes = [each.decoded - each.level_bytes for each in company]
        found = map(Contents, all_levels, codecs.decompressed(self._codec, bodies, sizes))
        self._ready = dict(zip((each.start for each in company), found, strict=True))
        return self._ready.pop(page.start)

    def _gains_from_company(self, page: Page) -> bool:
        sizes = page.stored - page.level_bytes, page.decoded - page.level_bytes
        is_small = page.is_compressed and page.decoded <= _COMPANY_BYTES
        return is_small and codecs.gains_from_company(self._codec, *sizes)

    def _stored(self, page: Page) -> Contents:
        data = page.data or self._handle.read_at(page.stored, page.start)
        require(len(data) == page.stored, "the file ends inside it")
        stored = np.frombuffer(data, np.uint8)
        if page.checksum is not None and crc32(stored) != page.checksum:
            raise DamagedPage
        return Contents(
            stored[page.repetition_bytes : page.level_bytes], stored[page.level_bytes :]
        )
