"""Reading objects with several requests in flight, so that their delay is hidden behind the work.

Only the thread that reads changes anything here. The pool's threads just make requests.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from sparksketch.storage.interface import FileInfo, FileReplaced, OpenFile

AHEAD_BYTES = 32 << 20  # that a task has asked for and not yet passed
FILES_AHEAD = 16
_LARGEST_BLOCK, _SMALLEST_BLOCK = 4 << 20, 64 << 10
_LARGEST_GAP = 256 << 10  # of unwanted bytes, that are fetched to spare a request
_TAIL, _SMALL_FILE = 128 << 10, 1 << 20  # the first request is for the end, or for all of it


class Response(NamedTuple):
    """Some bytes of an object, and the version that they are from."""

    data: memoryview
    info: FileInfo
    tag: str | None


# Fetches a range, or for an empty one just the facts. With a tag, only from that version.
Fetch = Callable[[range, str | None], Response]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(FILES_AHEAD + AHEAD_BYTES // _LARGEST_BLOCK, "sparksketch-fetch")


@dataclass(eq=False)
class _Block:
    """The bytes of one request."""

    start: int
    stop: int
    fetch: Callable[[range], memoryview]
    stages: list[int]  # that read from it
    progress: float = 0  # how far through its stage it is first needed
    earlier: _Block | None = None  # the one before it, if they were cut from one range
    request: Future[memoryview] | None = None
    is_over: bool = False


@dataclass
class ReadAhead:
    """The blocks that a task's files will need, which it requests in order as room allows."""

    _waiting: deque[_Block] = field(default_factory=deque)
    _held: int = 0  # bytes

    @property
    def has_room(self) -> bool:
        """Whether all that is expected has been requested, and more could be."""
        return not self._waiting and self._held < AHEAD_BYTES

    def add(self, blocks: Sequence[_Block]) -> None:
        """Queue blocks, and request the next ones for which there is room."""
        self._waiting += blocks
        while self._waiting and self._held < AHEAD_BYTES:
            self.request(self._waiting.popleft())

    def request(self, block: _Block) -> None:
        """Request a block now, unless that has been done or it is no longer wanted."""
        if block.request is None and not block.is_over:
            block.request = _pool().submit(block.fetch, range(block.start, block.stop))
            self._held += block.stop - block.start

    def drop(self, block: _Block) -> None:
        """Free a block that the reader has passed."""
        if block.request is not None:
            block.request.cancel()
            self._held -= block.stop - block.start
        block.request, block.is_over = None, True


class RemoteFile(OpenFile):
    """An object. Its first response fixes the version, and any other one raises FileReplaced."""

    def __init__(self, fetch: Fetch, size: int | None, ahead: ReadAhead) -> None:
        self._fetch, self._ahead = fetch, ahead
        self._opening = _pool().submit(self._fetch_tail, size)
        self._stages: dict[int, list[_Block]] = {}  # each one's blocks, by their starts
        self._blocks: list[_Block] = []  # of the current stage
        self._expected: set[range] = set()

    def _fetch_tail(self, size: int | None) -> Response:
        def tail(size: int) -> range:
            return range(0 if size <= _SMALL_FILE else size - _TAIL, size)

        try:
            if size and (found := self._fetch(tail(size), None)).info.size == size:
                return found
        except OSError as error:
            if " 416 " not in str(error):  # which says that the range lies past the end
                raise
        facts = self._fetch(range(0), None)
        return self._fetch(tail(facts.info.size), facts.tag) if facts.info.size else facts

    @property
    def info(self) -> FileInfo:
        return self._opening.result().info

    @cached_property
    def handle(self) -> pa.NativeFile:
        """The file for pyarrow, which reads from the blocks that were fetched."""
        return pa.PythonFile(_Cursor(self._read, self.info.size), "r")

    def _pinned(self, wanted: range) -> memoryview:
        first = self._opening.result()
        found = self._fetch(wanted, first.tag)
        if (found.tag, found.info.size) != (first.tag, first.info.size):  # it ignored the tag
            raise FileReplaced
        return found.data

    @cached_property
    def _tail_start(self) -> int:
        return self.info.size - len(self._opening.result().data)

    def expect(self, stages: Mapping[int, Sequence[range]]) -> None:
        widest = max(map(len, stages.values()), default=0)
        largest = min(max(AHEAD_BYTES // (2 * widest + 1), _SMALLEST_BLOCK), _LARGEST_BLOCK)
        spans = [(r, n) for n, ranges in stages.items() for r in ranges if r not in self._expected]
        self._expected.update(span for span, _ in spans)
        blocks: list[_Block] = []
        for span, stage in sorted(spans, key=lambda pair: pair[0].start):
            start, stop = max(span.start, 0), min(span.stop, self._tail_start)
            last = blocks[-1] if blocks and blocks[-1].earlier is None else None
            if start >= stop:
                continue
            if last and start - last.stop <= _LARGEST_GAP and stop - last.start <= largest:
                last.stop = max(last.stop, stop)
                last.stages += {stage}.difference(last.stages)
                continue
            count, earlier = -(-(stop - start) // largest), None
            for i in range(count):
                ends = (start + (stop - start) * n // count for n in (i, i + 1))
                earlier = _Block(next(ends), next(ends), self._pinned, [stage], i / count, earlier)
                blocks.append(earlier)
        for block in blocks:
            for stage in block.stages:
                self._stages.setdefault(stage, []).append(block)
        for stage in stages.keys() & self._stages.keys():
            self._stages[stage].sort(key=_start_of)
        self._ahead.add(sorted(blocks, key=lambda block: (min(block.stages), block.progress)))

    def begin(self, stage: int) -> None:
        for over in [number for number in self._stages if number < stage]:
            for block in self._stages.pop(over):
                if max(block.stages) < stage:
                    self._ahead.drop(block)
        self._blocks = self._stages.setdefault(stage, [])
        self._ahead.add([])

    def _read(self, start: int, stop: int) -> Any:
        parts: list[memoryview] = []
        while start < stop:
            parts.append(self._next_part(start, stop, is_first=not parts))
            start += len(parts[-1])
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def _next_part(self, start: int, stop: int, is_first: bool) -> memoryview:
        """Return at least one byte from `start` on: from the tail, a block, or a new request."""
        if start >= self._tail_start:
            return self._opening.result().data[start - self._tail_start : stop - self._tail_start]
        place = bisect_right(self._blocks, start, key=_start_of)
        block = self._blocks[place - 1] if place else None
        if block is None or block.is_over or start >= block.stop:
            following = map(_start_of, self._blocks[place : place + 1])
            return self._pinned(range(start, min(stop, self._tail_start, *following)))
        passed = block.earlier if is_first else None  # the next read may overlap this one
        while passed and not passed.is_over:
            self._ahead.drop(passed)
            passed = passed.earlier
        self._ahead.request(block)
        self._ahead.add([])
        assert block.request is not None
        return block.request.result()[start - block.start : stop - block.start]

    def close(self) -> None:
        self._opening.cancel()
        self.begin(max(self._stages, default=0) + 1)
        if "handle" in self.__dict__:
            self.__dict__.pop("handle").close()


def _start_of(block: _Block) -> int:
    return block.start


class _Cursor:
    """As much of a Python file as `pyarrow.PythonFile` needs."""

    closed = False

    def __init__(self, read: Callable[[int, int], Any], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def seek(self, offset: int, whence: int = 0) -> None:
        self._at = (0, self._at, self._size)[whence] + offset
        if self._at < 0:
            raise OSError("cannot read before the start of a file")

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> Any:
        data = self._read(self._at, min(self._at + size, self._size))
        self._at += len(data)
        return data

    read_buffer = read  # pyarrow takes its result with no copy

    def close(self) -> None:
        self.closed = True
