"""Decompressing pages: by pyarrow, or by our own Snappy decoder where that is faster."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, frozen
from sparksketch.errors import Unscannable
from sparksketch.parquet import snappy

CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI")  # Hadoop frames LZ4 in its own way
# Outside these ratios a page is mostly long literals or long copies, at which pyarrow is faster.
_LEAST_RATIO, _MOST_RATIO = 1.02, 7
# Compiling our decoder takes as long as pyarrow does over this many bytes, so a process waits.
BYTES_BEFORE_COMPILING = 600 << 20
_bytes_by_pyarrow = 0

_was_compiled = cache(snappy.is_compiled)
_codec = cache(pa.Codec)


def as_varint(number: int) -> bytes:
    """Encode a number as a varint: seven bits in each byte, lowest first."""
    digits = []
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def gains_from_company(codec: str, stored: int, size: int) -> bool:
    """Say whether a page of these sizes is decompressed faster along with others."""
    if codec != "SNAPPY" or not _LEAST_RATIO * stored < size < _MOST_RATIO * stored:
        return False
    return _bytes_by_pyarrow >= BYTES_BEFORE_COMPILING or _was_compiled()


def decompressed(codec: str, pages: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
    """Decompress pages that should come to these sizes. There may be several if they gain by it."""
    if codec == "SNAPPY":  # whose data begins with its size
        starts = list(map(as_varint, sizes))
        _require(all(p[: len(s)].tobytes() == s for p, s in zip(pages, starts, strict=True)))
        if gains_from_company(codec, len(pages[0]), sizes[0]):
            found = [np.empty(size, np.uint8) for size in sizes]
            bodies = [page[len(start) :] for page, start in zip(pages, starts, strict=True)]
            _require(snappy.decompress(bodies, found))
            return list(map(frozen, found))
    return [_by_pyarrow(codec, page, size) for page, size in zip(pages, sizes, strict=True)]


def _by_pyarrow(codec: str, page: Array, size: int) -> Array:
    global _bytes_by_pyarrow
    if codec in ("SNAPPY", "ZSTD"):
        _bytes_by_pyarrow += size * (codec == "SNAPPY" and size > _LEAST_RATIO * len(page))
        found = _codec(codec).decompress(page, size)
    else:  # with these, pyarrow would pad short output with stale memory
        found = pa.CompressedInputStream(pa.BufferReader(page), codec).read(size + 1)
        _require(len(found) == size)
    return frozen(np.frombuffer(found, np.uint8))


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise Unscannable("a page is malformed: it does not decompress to its size")
