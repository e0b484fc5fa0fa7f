"""However a file stores long values, the scan's batches stay small once they are decoded."""

import os

import numpy as np
import pyarrow as pa
import pytest
from helpers import ON_DISK, write

from sparksketch.expressions.tree import Field
from sparksketch.parquet import batch_sizes
from sparksketch.parquet.opening import read_chunks
from sparksketch.parquet.scan import File, Piece, Read, ReadSpec

LIMIT = 1 << 20
LONG = pa.array([f"{i:04}" * 250 for i in range(80)]).take(np.arange(20_000) % 80)
UNIQUE = pa.array([f"{i:05}" * 200 for i in range(3000)])
SHORT = pa.array(np.arange(100_000)).cast(pa.string())
DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
CASES = {
    "a large dictionary": (LONG, {}),
    "short entries and nulls before long ones": (
        pa.concat_arrays([pa.array(["a", None] * 3000), LONG]),
        {"data_page_size": 200, "write_batch_size": 500},
    ),
    "a small dictionary": (LONG.take(np.zeros(20_000, int)), {}),
    "a dictionary that overflows": (pa.concat_arrays([LONG, SHORT]), {"compression": "zstd"}),
    "lists": (pa.ListArray.from_arrays(np.arange(0, 20_001, 4), LONG), {"compression": "lz4"}),
    "long lists together": (
        pa.ListArray.from_arrays(np.minimum(np.arange(40_001) * 100, 20_000), LONG),
        {},
    ),
    "a struct": (pa.StructArray.from_arrays([LONG], ["s"]), {"compression": None}),
    "shared prefixes": (LONG.sort(), DELTA),
    "long values together": (
        pa.concat_arrays([SHORT, UNIQUE]),
        {"use_dictionary": False, "data_page_size": 50_000, "write_batch_size": 16},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_decoded_batches_are_bounded_and_hold_every_row(tmp_path, monkeypatch, case):
    monkeypatch.setattr(batch_sizes, "BATCH_BYTES", LIMIT // 2)
    monkeypatch.setattr(batch_sizes, "LARGEST_BATCH", LIMIT)
    monkeypatch.setattr(batch_sizes, "_LARGE_CHUNK", 2 * LIMIT)
    values, options = CASES[case]
    path = write(tmp_path / "a", options, v=values)
    facts = os.stat(path)
    file = File(f"file:{path}", facts.st_size, facts.st_mtime_ns // 10**6, {})
    recipe = ReadSpec([Read({"v": values.type}, {"v": Field("v")})], False, True, False, ON_DISK)
    chunks = read_chunks(recipe, [Piece(file, 0, 0, file.size)])
    parts = [chunk.columns["v"].take(np.arange(chunk.rows)) for chunk in chunks]
    assert pa.concat_arrays(parts).equals(values)
    assert max(part.nbytes for part in parts) < 2 * LIMIT
    assert len(parts) < 100
