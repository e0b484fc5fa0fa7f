"""Exact distinct counts against Spark's, by each of the ways that the engine has."""

import logging

import numpy as np
import pytest
from helpers import OLD_SPARK, bag, derived, rows, write
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.engine import query
from sparksketch.engine.routes import exchange, few_groups
from sparksketch.measures.distinct import spark_counts_small_sets

# The limits to lower so that a small table takes each way, and what the log then says.
WAYS = {
    "on the driver": ({}, "merged on the driver"),
    "by value": ({"FEW_ENTRIES": -1}, "values are shuffled"),
    "by value, for many groups": ({"FEW_ENTRIES": -1, "MOST_GROUPS": 0}, "values are shuffled"),
    "by group": ({"FEW_ENTRIES": -1, "MOST_GROUPS": 0, "MANY_GROUPS": 0}, "groups are tiny"),
}


@pytest.fixture
def take(monkeypatch, caplog):
    """Call it with one of the WAYS. The test must then take that way."""
    caplog.set_level(logging.DEBUG, "sparksketch")
    expected = []

    def take(way):
        limits, said = WAYS[way]
        expected.append(said)
        monkeypatch.setattr(few_groups, "DRIVER_BYTES", 0 if limits else 1 << 30)
        for name, value in limits.items():
            monkeypatch.setattr(query if name == "MOST_GROUPS" else exchange, name, value)
        if way == "by value, for many groups":
            monkeypatch.setattr(exchange, "_has_tiny_groups", lambda *_: False)

    yield take
    log = "\n".join(record.getMessage() for record in caplog.get_records("call"))
    assert all(said in log for said in expected) and "DataFrame route" not in log


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("subtotals", [None, "rollup"])
def test_a_report_has_sparks_rows(spark, events, take, way, subtotals, connect):
    take(way)
    measures = {
        "users": F.count_distinct("user"),
        "pairs": F.count_distinct("product", "quantity"),
        "buyers": F.count_distinct(F.when(F.col("amount") > 2, F.col("user"))),
        "countries": F.count_distinct("country"),
        "rows": F.count("*"),
        "total": F.sum("quantity"),
        "last": F.max("product"),
    }
    if connect:  # where the scan takes only column names
        del measures["buyers"]
    keys = ["country", "product"]
    found = ss.summarize(events, keys, where="id > 9", subtotals=subtotals, **measures)
    frame = spark.read.parquet(events).where("id > 9")
    groups, ids = (frame.rollup, [F.grouping_id()]) if subtotals else (frame.groupBy, [])
    assert bag(found) == bag(groups(*keys).agg(*ids, *measures.values()))


@pytest.mark.parametrize("way", ["on the driver", "by value", "by group"])
def test_every_type_counts_and_groups_as_in_spark(spark, every_type, take, tmp_path, way):
    frame = spark.read.parquet(every_type).drop("duration", "months")
    frame.crossJoin(spark.range(3)).repartition(3).write.parquet(path := str(tmp_path / "t"))
    frame = spark.read.parquet(path)
    take(way)
    counts = {f"n_{name}": F.count_distinct(name) for name in frame.columns}
    counts["all"] = F.count_distinct(*frame.columns)
    for keys in (["id"], [name for name in frame.columns if name != "id"]):
        assert bag(ss.summarize(path, keys, **counts)) == bag(
            frame.groupBy(keys).agg(*counts.values())
        )


@pytest.mark.parametrize("way", ["on the driver", "by value"])
def test_a_count_with_no_groups_and_one_with_no_rows(spark, events, take, way):
    take(way)
    (count,) = spark.read.parquet(events).agg(F.count_distinct("user")).first()
    assert rows(ss.count_distinct(events, "user", exact=True)) == [(count,) * 3]
    for where in ("id < 0", "quantity > 1 AND quantity < 2"):
        assert rows(ss.count_distinct(events, "user", where=where, exact=True)) == [(0, 0, 0)]
        assert rows(ss.count_distinct(events, "user", by="id", where=where, exact=True)) == []


def test_both_routes_give_the_same_exact_count(spark, events, on_route):
    found = ss.count_distinct(on_route(events), ["user", "quantity"], by="country", exact=True)
    count = F.count_distinct("user", "quantity")
    assert found.columns == ["country", "estimate", "lower", "upper"]
    assert bag(found) == bag(spark.read.parquet(events).groupBy("country").agg(count, count, count))
    found = ss.summarize(on_route(events), n=count, top=ss.TopK(1).of("country")).first()
    assert (found.n, found.top[0].item) == (spark.read.parquet(events).agg(count).first()[0], "de")


@pytest.mark.skipif(OLD_SPARK, reason="it has no collations")
def test_a_collation_counts_as_in_spark(tmp_path):
    path, folded = write(tmp_path / "a", s=["a", "A", "b"]), F.expr("s COLLATE UTF8_LCASE")
    assert ss.count_distinct(path, folded, exact=True).first().estimate == 2
    assert ss.summarize(path, n=F.count_distinct(folded)).first().n == 2


@pytest.mark.parametrize("way", ["by value", "by value, for many groups"])
def test_sketches_beside_an_exact_count_are_as_they_are_alone(events, take, way):
    measures = {"top": ss.TopK(2).of("product"), "drawn": ss.Reservoir(3, seed=1).of("id")}
    alone = bag(ss.summarize(events, "country", **measures))
    take(way)
    beside = ss.summarize(events, "country", **measures, n=F.count_distinct("user"))
    assert bag(beside.drop("n")) == alone


@pytest.fixture
def lopsided(tmp_path):
    """Tiny groups, and in the second of five files a group that a survey does not see."""
    for part in range(5):
        ids = np.arange(4000) if part != 1 else np.arange(100_000)
        write(tmp_path / f"{part}.parquet", key=ids if part != 1 else ids * 0 - 1, v=ids + part)
    return str(tmp_path)


def test_tasks_with_no_room_end_in_the_same_answer(lopsided, take, monkeypatch, caplog):
    take("by group")
    monkeypatch.setattr(query, "MEMORY_CAP", 200_000)
    counts = ss.count_distinct(lopsided, "v", by="key", exact=True).groupBy("estimate").count()
    assert sorted(rows(counts)) == [(4, 4000), (100_000, 1)]
    assert "values are shuffled" in caplog.text


def test_values_that_prove_too_many_for_the_driver_are_shuffled(lopsided, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "sparksketch")
    monkeypatch.setattr(query, "MEMORY_CAP", 50_000)
    assert ss.count_distinct(lopsided, "v", exact=True).first().estimate == 100_001
    assert caplog.text.count("values are shuffled") > 1  # the first slices were too few


def test_estimates_for_tiny_groups_are_the_same_by_group(events, take):
    report = {"n": ss.HyperLogLog(8).of("user"), "rows": F.count("*")}
    merged = bag(ss.summarize(events, "product", **report))
    take("by group")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(few_groups, "LIKELY_GROUPS", 0)
        assert bag(ss.summarize(events, "product", **report)) == merged


@pytest.fixture(scope="module")
def thousands(tmp_path_factory):
    """Groups of exactly 1,536 values, in some of which two values share a coupon."""
    ids = np.arange(600 * 1536)
    path = write(tmp_path_factory.mktemp("small") / "a", g=ids // 1536, v=ids)
    stored = (ss.HyperLogLog().update(group) for group in ids.reshape(600, -1))
    assert any(round(sketch.estimate()) < 1536 for sketch in stored)
    return path


def test_small_counts_are_really_exact(spark, thousands, connect):
    off_the_scan = derived(spark.read.parquet(thousands))
    for source in [thousands, *[off_the_scan] * spark_counts_small_sets()]:
        found = ss.count_distinct(source, "v", by="g").drop("g")
        assert rows(found.distinct()) == [(1536,) * 3]
    for table in () if connect else (spark.read.parquet(thousands), off_the_scan):
        for groups in ("g", "ROLLUP(g)"):
            found = ss.sql(f"SELECT g, count(DISTINCT v) n FROM {{t}} GROUP BY {groups}", t=table)
            assert {row.n for row in found.collect() if row.g is not None} == {1536}


def test_exact_is_true_or_false(events):
    with pytest.raises(ss.SketchError, match="exact"):
        ss.count_distinct(events, "user", exact="user")
