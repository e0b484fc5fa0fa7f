"""Deleted rows, against bitmaps that CRoaring wrote."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ON_DISK
from table_writers import framed, vector

from sparksketch import SketchError
from sparksketch.parquet import deletions
from sparksketch.parquet.deletions import InlineVector, PositionDeletes, StoredVector

ROWS = 400_000
RANDOM = np.random.default_rng(0).random(ROWS)
SETS = {
    "none": [],
    "arrays": np.flatnonzero(RANDOM < 0.01),
    "bit sets": np.flatnonzero(RANDOM < 0.5),
    "the largest array and the smallest bit set": np.r_[0:8192:2, 65536 : 65536 + 8194 : 2],
    "one run": np.arange(5, 65536),
    "all kinds": np.r_[3, 70_000:200_000, 270_000:290_000:2, ROWS - 1],
}


def read(*given, rows=ROWS):
    storages = ON_DISK
    return deletions.DeletionReader().read(given, rows, storages)


@pytest.mark.parametrize("name", SETS)
def test_every_kind_of_container(name):
    positions = np.array(SETS[name], np.int64)
    deleted = read(InlineVector(vector(positions), len(positions)))
    assert np.array_equal(np.concatenate(list(deleted.positions())), positions)
    assert np.array_equal(deleted.mask(70_003, 999), np.isin(np.arange(70_003, 71_002), positions))


def test_positions_past_32_bits():
    found = deletions.vector_positions(vector([1, 2**32 + 7, 2**40]), 3)
    assert np.concatenate(list(found)).tolist() == [1, 2**32 + 7, 2**40]


def test_any_damage_to_a_stored_vector_is_an_error(tmp_path):
    data, file = framed(vector([1, 5, 70_000])), tmp_path / "v.bin"
    for place in range(len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]):
            file.write_bytes(damaged)
            with pytest.raises(SketchError, match=r"cannot read the deleted rows in .*v\.bin"):
                read(StoredVector(str(file), 0, 3))


@pytest.mark.parametrize(("count", "rows"), [(1, 10), (2, 9)])
def test_a_vector_must_fit_the_log_and_the_file(count, rows):
    with pytest.raises(SketchError, match="the deleted rows in the log"):
        read(InlineVector(vector([1, 9]), count), rows=rows)


@pytest.mark.parametrize("cached", [0, 5, 100])
def test_position_deletes_of_several_files(tmp_path, monkeypatch, cached):
    monkeypatch.setattr(deletions, "_CACHED_ROWS", cached)
    listed = pa.table({"file_path": list("aaabbbbcb"), "pos": [0, 1, 2, 3, 4, 4, 5, 6, 7]})
    pq.write_table(listed, file := tmp_path / "d.parquet", row_group_size=4)
    reader, storages = deletions.DeletionReader(), ON_DISK
    for name, expected in {"a": [0, 1, 2], "b": [3, 4, 5, 7], "c": [6], "d": []}.items():
        deleted = reader.read([PositionDeletes(str(file), name, 9)], 8, storages)
        assert np.flatnonzero(deleted.mask(0, 8)).tolist() == expected


def test_a_damaged_footer_of_position_deletes_is_named(tmp_path):
    pq.write_table(pa.table({"file_path": ["a"], "pos": [0]}), file := tmp_path / "d.parquet")
    data = file.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    messages = set()
    for place in range(start, data.index(b"ARROW:schema")):
        for bit in (1, 2, 16, 64):
            file.write_bytes(data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :])
            try:
                read(PositionDeletes(str(file), "a", 1))
            except SketchError as error:
                messages.add(str(error).partition(": ")[0])
    assert messages == {f"cannot read the deleted rows in {file}"}
