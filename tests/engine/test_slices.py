"""Both cuts of a query's work, with a shuffle of Python lists in place of Spark's."""

from collections import defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from sparksketch.arrow.buffers import as_batch, columns_of
from sparksketch.engine.groups import slices
from sparksketch.engine.groups.blobs import packed, unpacked
from sparksketch.engine.groups.merge import merged_tables
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.query import Query
from sparksketch.errors import OutOfRoom, Unscannable
from sparksketch.hashing.values import Values
from sparksketch.measures.distinct import ExactCount
from sparksketch.measures.exact import Count
from sparksketch.measures.measure import Input
from sparksketch.parquet.reader import Chunk
from sparksketch.spark.shipping import PROBLEM, guarded

KEY, TEXT, NUMBER = (
    Input(name, name, kind)
    for name, kind in {"key": pa.string(), "text": pa.string(), "number": pa.int64()}.items()
)
MEASURES = {
    "texts": ExactCount(inputs=(TEXT,)),
    "numbers": ExactCount(inputs=(NUMBER,)),
    "rows": Count(),
}
SLICES = slices.Slices(range(8))


def tasks_of(keys):
    """Three tasks' chunks, with keys that are drawn by the given function."""
    rng = np.random.default_rng(0)

    def chunk():
        numbers = pa.array(rng.integers(0, 20_000, 2000), mask=rng.random(2000) < 0.1)
        key = pa.array(keys(rng, 2000)).cast(pa.string()).dictionary_encode()
        columns = {"key": key, "text": numbers[::-1].cast(pa.string()), "number": numbers}
        return Chunk({name: Values(array) for name, array in columns.items()}, 2000)

    return [[chunk() for _ in range(8)] for _ in range(3)]


def exactly(tasks):
    columns = [
        {n: v.take(np.arange(c.rows)) for n, v in c.columns.items()} for t in tasks for c in t
    ]
    wanted = [("text", "count_distinct"), ("number", "count_distinct"), ([], "count_all")]
    found = pa.concat_tables(map(pa.table, columns)).group_by("key").aggregate(wanted)
    names = "key", "text_count_distinct", "number_count_distinct", "count_all"
    return sorted(zip(*(found[name].to_pylist() for name in names), strict=True))


def shuffled(cut, query, tasks):
    received, schema = defaultdict(list), slices.BLOBS.append(pa.field(PROBLEM, pa.string()))
    for chunks in tasks:
        for batch in guarded(lambda given: cut(query, SLICES, given), schema, iter(chunks)):
            for row in range(len(batch)):
                received[batch[slices.LABEL][row].as_py()].insert(0, batch[row : row + 1])
    return list(received.values())


def as_rows(results):
    return sorted(
        row for part in results for row in zip(*(c.to_pylist() for c in part.values()), strict=True)
    )


@pytest.mark.parametrize("groups", [3, 5000])
@pytest.mark.parametrize("cap", [300_000, 64 << 20])
def test_a_cut_by_value_is_exact_however_often_tasks_send_on(groups, cap):
    tasks = tasks_of(lambda rng, size: rng.integers(0, groups, size))
    query = Query(MEASURES, [KEY])
    partials = [
        columns_of(as_batch(rows, query.tallied.partial_schema))
        for blobs in shuffled(slices.cut_by_value, Query(MEASURES, [KEY], memory_cap=cap), tasks)
        for rows in slices.tallied_slice(query, blobs)
    ]
    (table,) = merged_tables(query.tallied, partials)
    assert as_rows([query.finish.present(table)]) == exactly(tasks)


def test_a_cut_by_group_finishes_each_group_in_one_slice():
    tasks, query = tasks_of(lambda rng, size: rng.integers(0, 20_000, size)), Query(MEASURES, [KEY])
    received = shuffled(slices.cut_by_group, query, tasks)
    results = [rows for blobs in received for rows in slices.finished_slice(query, blobs)]
    assert len(results) == 8 and as_rows(results) == exactly(tasks)


def test_one_group_with_most_of_the_values_is_spread_over_every_slice():
    tasks = tasks_of(lambda rng, size: rng.integers(0, 9, size) * (rng.random(size) < 0.1))
    received = shuffled(slices.cut_by_value, Query(MEASURES, [KEY]), tasks)
    sizes = [sum(batch.nbytes for batch in blobs) for blobs in received]
    assert len(sizes) == 8 and max(sizes) < 1.2 * min(sizes)


def test_a_slice_that_does_not_fit_says_so():
    tasks, query = tasks_of(lambda _, size: np.zeros(size)), Query(MEASURES, [KEY], memory_cap=9999)
    for cut, finish in (
        (slices.cut_by_value, slices.tallied_slice),
        (slices.cut_by_group, slices.finished_slice),
    ):
        with pytest.raises(OutOfRoom):
            list(finish(query, shuffled(cut, query, tasks)[0]))


def test_keys_whose_hashes_collide_are_never_taken_for_one_group():
    table, keys = GroupTable(Query(MEASURES, [KEY])), Values(pa.array(["a", "a", "b"]))
    keys.hashes = np.zeros((3, 2), np.uint64)
    assert table.groups_of([keys.select(np.arange(2))]).tolist() == [0, 0]
    with pytest.raises(Unscannable, match="same hash"):
        table.groups_of([keys])


@pytest.mark.parametrize(
    "array",
    [
        pa.array([0, -(2**63), 2**63 - 1, None]),
        pa.array([0, 7, 7]),
        pa.array([0, -128, 127], pa.int8()),
        pa.array([0, 10**15, None, 10**15 + 2**16], pa.timestamp("us", "UTC")),
        pa.array(["cut off", "", None, "é" * 300]),
        pa.array(["cut off", *[f"{n:x}" for n in range(0, 90_000, 7)]]),
        pa.array([b"", bytes(range(256)), b"\0"]),
        pa.array([b"", b"\0" * 9999]),
        pa.array([b"", b"ab" * 5000, b"c", b"ab" * 5000]),
        pa.array([b"", b"abc" * 5001, b"d"]),
        pa.array(["a", "b", None, "a"] * 3).dictionary_encode(),
        pa.array([Decimal(0), Decimal("1.5"), None]),
        pa.array([[0], [1.5, None], None]),
        pa.array([0]),
    ],
)
def test_a_blob_gives_back_its_columns(array):
    (found,) = unpacked(pa.py_buffer(packed({"x": array[1:]}))).values()
    found.validate(full=True)
    assert found.to_pylist() == array[1:].to_pylist()


def test_a_blob_leaves_out_the_bytes_that_its_numbers_share():
    assert len(packed({"x": pa.array(10**12 + np.arange(60_000))})) < 2.1 * 60_000
