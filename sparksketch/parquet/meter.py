"""Counting the bytes that a scan's tasks have got through, for a progress bar.

Spark hears of a task only when it ends, and a scan has few and long ones. So tasks on the driver's
machine add their counts to a file there.
"""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from contextvars import ContextVar
from typing import BinaryIO, NamedTuple

# The file of the bar that is being shown, if there is one.
meter_file: ContextVar[str | None] = ContextVar("meter_file", default=None)
_RECORD = struct.Struct("=Qqq")


class Meter(NamedTuple):
    """Where the tasks of one pass over some files count their bytes."""

    path: str
    pass_id: int
    total: int

    @staticmethod
    def for_pass(total: int) -> Meter | None:
        """Return a meter for a new pass over so many bytes, or None if no bar is being shown."""
        if not (path := meter_file.get()):
            return None
        meter = Meter(path, int.from_bytes(os.urandom(8)), total)
        meter.add(0)  # so that the bar knows the total, even if every task runs elsewhere
        return meter

    def add(self, size: int) -> None:
        """Count some bytes. On another machine there is no such file, and nothing happens."""
        with suppress(OSError), open(os.open(self.path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(_RECORD.pack(self.pass_id, self.total, size))


class MeterReader:
    """Follows a meter's file, and knows how far the latest pass is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.pass_id = self.total = self.done = 0
        self.stage_id: int | None = None  # of the Spark stage that was seen running the pass

    def update(self) -> bool:
        """Read any new counts, and say whether there were some."""
        size = os.fstat(self._file.fileno()).st_size - self._file.tell()
        data = self._file.read(size - size % _RECORD.size)
        for pass_id, total, added in _RECORD.iter_unpack(data):
            if pass_id != self.pass_id:
                self.pass_id, self.done, self.stage_id = pass_id, 0, None
            self.done, self.total = self.done + added, total
        return bool(data)
