"""Our Snappy decoder against pyarrow's. FUZZ_ROUNDS sets the number of sets of pages.

Every input and output lies against a page of memory that may not be touched, so a read or write
past its end kills the test.
"""

import ctypes
import mmap
import os
from collections import Counter

import numpy as np
import pyarrow as pa

from sparksketch.parquet import snappy
from sparksketch.parquet.codecs import as_varint

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
CODEC, ROOM = pa.Codec("snappy"), 64 * mmap.PAGESIZE


def fenced_memory():
    whole = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (whole.ctypes.data, whole.ctypes.data + mmap.PAGESIZE + ROOM):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), mmap.PAGESIZE, 0)
    return whole[mmap.PAGESIZE : -mmap.PAGESIZE]


MEMORY = [fenced_memory() for _ in range(12)]


def ends(array):
    return array.ctypes.data, array.ctypes.data + len(array)


def ours(rng, pages):
    """Decode (size, elements) pairs together. Give their bytes, or None if any is refused."""
    sizes = [len(body) for _, body in pages] + [size for size, _ in pages]
    places = [
        room[:size] if rng.random() < 0.3 else room[ROOM - size :]
        for room, size in zip(MEMORY, sizes, strict=False)
    ]
    inputs, outputs = places[: len(pages)], places[len(pages) :]
    for place, (_, body) in zip(inputs, pages, strict=True):
        place[:] = np.frombuffer(body, np.uint8)
    jobs = [snappy.Job(*ends(page), *ends(out)) for page, out in zip(inputs, outputs, strict=True)]
    return [out.tobytes() for out in outputs] if snappy.decompress(jobs) else None


def theirs(pages):
    try:
        return [CODEC.decompress(as_varint(n) + body, n).to_pybytes() for n, body in pages]
    except OSError:
        return None


def compressed(rng):
    count = int(rng.choice([1, 30, 1000, 20_000]))
    numbers = rng.integers(0, rng.choice([2, 300, 10**7, 2**62]), count)
    data = numbers.tobytes() if rng.random() < 0.6 else repr(numbers[:4000].tolist()).encode()
    return len(data), CODEC.compress(data).to_pybytes()[len(as_varint(len(data))) :]


def composed(rng):
    """Elements of every kind and length, including those that no compressor writes."""
    body, size = bytearray(), 0
    for kind in [0, *rng.integers(0, 4, rng.choice([3, 300])).tolist()]:
        length = int(rng.integers(1, rng.choice([17, 65])))
        offset = int(rng.integers(1, 1 + max(1, min(size, rng.choice([3, 70, 2047])))))
        if kind == 0:
            digits = int(rng.integers(length > 60, 5)) if length > 60 or rng.random() < 0.2 else 0
            header = [59 + digits << 2, *(length - 1).to_bytes(4, "little")[:digits]]
            body += bytes(header if digits else [length - 1 << 2]) + rng.bytes(length)
        elif kind == 1:
            length = 4 + length % 8
            body += bytes([offset >> 8 << 5 | length - 4 << 2 | 1, offset & 255])
        else:
            body += bytes([length - 1 << 2 | kind]) + offset.to_bytes(2 * kind - 2, "little")
        size += length
    return size, bytes(body)


def damaged(rng, size, body):
    body, at = bytearray(body), int(rng.integers(len(body)))
    match rng.integers(6):
        case 0:
            del body[at:]
        case 1:
            size = max(1, size + int(rng.integers(-200, 200)))
        case 2:
            body += rng.bytes(int(rng.integers(1, 200)))
        case _:
            body[at] = rng.choice([0, 255, 252, 254, rng.integers(256)])
    return size, bytes(body)


def test_sound_or_damaged_pages_give_pyarrows_bytes_or_are_refused():
    outcomes = Counter()
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        pages = [rng.choice([compressed, composed])(rng) for _ in range(rng.integers(1, 7))]
        assert ours(rng, pages) == theirs(pages) is not None, seed
        for attempt in range(20):
            broken, place = list(pages), rng.integers(len(pages))
            broken[place] = damaged(rng, *pages[place])
            found = ours(rng, broken)
            assert found == theirs(broken), (seed, attempt)
            outcomes["refused" if found is None else "decoded"] += 1
    print(dict(outcomes))
    assert min(outcomes["refused"], outcomes["decoded"]) > ROUNDS
