"""Decompressing pages: by pyarrow, or by our own Snappy decoder where that is faster."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array
from sparksketch.errors import Unscannable
from sparksketch.parquet import snappy

CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI")  # Hadoop frames LZ4 in its own way
_MOST_RATIO = 7  # past this a page is mostly long copies, at which pyarrow is faster
# Compiling our decoder takes as long as pyarrow does over this many bytes, so a process waits.
BYTES_BEFORE_COMPILING = 600 << 20
_bytes_by_pyarrow = 0

_was_compiled = cache(snappy.is_compiled)
_codec = cache(pa.Codec)


class Job(NamedTuple):
    """Compressed bytes, and the part of an array that they must just fill."""

    stored: memoryview
    address: int  # of those bytes, in memory
    start: int
    end: int


@lru_cache(256)
def as_varint(number: int) -> bytes:
    """Encode a number as a varint: seven bits in each byte, lowest first."""
    digits = []
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def decompress(codec: str, jobs: Sequence[Job], out: Array) -> None:
    """Decompress each job into its part of `out`, or raise Unscannable."""
    ours, to = [], pa.py_buffer(out).address
    is_ready = _bytes_by_pyarrow >= BYTES_BEFORE_COMPILING or (
        codec == "SNAPPY" and _was_compiled()
    )
    for stored, address, start, end in jobs:
        if codec == "SNAPPY":  # whose data begins with its size
            size = as_varint(end - start)
            _require(stored[: len(size)] == size)
            if is_ready and end - start < _MOST_RATIO * len(stored):
                ours.append(
                    snappy.Job(address + len(size), address + len(stored), to + start, to + end)
                )
                continue
        out[start:end] = np.frombuffer(_by_pyarrow(codec, stored, end - start), np.uint8)
    _require(not ours or snappy.decompress(ours))


def _by_pyarrow(codec: str, page: memoryview, size: int) -> Any:
    global _bytes_by_pyarrow
    if codec in ("SNAPPY", "ZSTD"):
        _bytes_by_pyarrow += size * (codec == "SNAPPY" and size > len(page))
        return _codec(codec).decompress(page, size)
    # With the others, pyarrow would pad short output with stale memory.
    found = pa.CompressedInputStream(pa.BufferReader(page), codec).read(size + 1)
    _require(len(found) == size)
    return found


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise Unscannable("a page is malformed: it does not decompress to its size")
