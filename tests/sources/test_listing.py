"""What is read from Spark's listings, and which folders and files are left alone."""

import datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from helpers import bag, write
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.engine import scan_plan
from sparksketch.sources.lakes.detection import _possible_roots
from sparksketch.spark import session

pytestmark = pytest.mark.classic


def test_partition_values_that_print_alike_stay_apart(spark, tmp_path, route):
    texts = ["null", None, "a,b", "a", "],List(", "x],List(FileStatusWithMetadata(", "?", "é", "1"]
    given = [(text, other, n) for n, text in enumerate(texts) for other in ("b", "b,", None)]
    frame = spark.createDataFrame(given, "s string, t string, n int").withColumns(
        {
            "day": F.expr("nullif(date_add(DATE'1969-12-30', n), DATE'1970-01-01')"),
            "time": F.timestamp_seconds(F.col("n") - 3),
            "price": F.expr("cast(n / 4 AS decimal(5, 2))"),
            "flag": F.col("n") > 3,
            "v": F.col("n"),
        }
    )
    for number, names in enumerate((["s", "t"], ["s"], ["n", "day", "time", "price", "flag"])):
        frame.coalesce(1).write.partitionBy(names).parquet(path := f"{tmp_path}/{number}")
        table = spark.read.schema(frame.schema).parquet(path)
        assert (bag(ss.sample(table, 99)), route()) == (bag(table), "scan")


def test_reading_by_ids_costs_the_scan_only_for_columns_that_have_them(
    spark, tmp_path, setting, route
):
    frame = spark.range(3).select(F.col("id").alias("a", metadata={"parquet.field.id": 1}))
    frame.write.parquet(f"{tmp_path}/ids")
    renamed = frame.withColumnRenamed("a", "b").withMetadata("b", {"parquet.field.id": 1}).schema
    with setting("spark.sql.parquet.fieldId.read.enabled", "true"):
        by_id = ss.count_distinct(spark.read.schema(renamed).parquet(f"{tmp_path}/ids"), "b")
        assert (by_id.first().estimate, route()) == (3, "DataFrame")
        ss.count_distinct(write(tmp_path / "plain", a=[1]), "a")
        assert route() == "scan"


@pytest.mark.parametrize("kind", ["delta", "folder"])
def test_a_view_opens_only_the_files_that_its_query_needs(tmp_path, lines, kind):
    days = list(range(20))
    if kind == "delta":
        write_deltalake(tmp_path, pa.table({"day": days, "v": days}), partition_by="day")
    for day in days if kind == "folder" else ():
        write(tmp_path / f"day={day}" / "a.parquet", v=[day])
    for file in tmp_path.glob("day=7/*"):
        file.write_bytes(b"archived")
    for query, expected in (
        ("SELECT count(DISTINCT v) n FROM t WHERE day = 3", 1),
        ("SELECT sum(v) n FROM t WHERE day < 3 AND v < (SELECT max(v) FROM t WHERE day = 9)", 3),
        ("SELECT count(*) n FROM t a JOIN t b ON a.v + 1 = b.v WHERE a.day = 1 AND b.day = 2", 1),
        ("SELECT count(v) n FROM t WHERE day = 99", 0),
    ):
        assert lines("sql", query, "--view", f"t={tmp_path}") == [{"n": expected}]


def test_in_a_bucket_every_folder_within_a_path_is_looked_at():
    top = "s3a://b/team/events"
    folders = [f"{top}/{name}{number}" for name in ("day=", "t") for number in range(40)]
    found = _possible_roots([f"{folder}/a" for folder in folders], {top})
    assert found.partitions | found.others == {top, *folders}


@pytest.mark.parametrize(
    "path, file, root",
    [
        ("t/day=1/hour=2", "a", "t"),
        ("t/data/day=1", "a", "t"),
        ("t/day=1/bucket-0", "a", "t"),
        ("t/2026/01", "a", "t"),
        ("t/Xy/a", "", "t"),
        ("t/a", "", "t"),
        ("t/Xy7q/part-00000-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f.c000.snappy.parquet", "", "t"),
        ("t/americas/brazil", "9f-0_0-21-34_20260101093000123.parquet", ""),
        ("t/events", "a", "t/events"),
    ],
)
def test_above_a_path_only_what_looks_like_a_table_is_looked_at(path, file, root):
    top = f"s3a://b/{path}"
    found = _possible_roots([f"{top}/{file}".rstrip("/")], {top})
    assert min(found.others) == f"s3a://b/{root}".rstrip("/")


def test_tasks_are_made_for_the_executors_that_may_come(spark, tmp_path, monkeypatch):

    for day in range(12):
        write(tmp_path / f"day={datetime.date(2026, 1, day + 1)}" / "a", v=[day])
    given = {"enabled": "true", "maxExecutors": "3"}
    settings = {f"spark.dynamicAllocation.{key}": value for key, value in given.items()}
    real, scans, scan = session.setting, [], scan_plan.ScanPlan.scan
    monkeypatch.setattr(
        session,
        "setting",
        lambda s, k: (settings | {"spark.executor.cores": "2"}).get(k) or real(s, k),
    )
    monkeypatch.setattr(scan_plan, "_BYTES_FOR_A_NEW_CORE", 300_000)
    monkeypatch.setattr("sparksketch.parquet.scan.SMALLEST_TASK", 1)
    monkeypatch.setattr(scan_plan.ScanPlan, "scan", lambda *a: scans.append(scan(*a)) or scans[-1])
    for where, values, tasks in ((None, 12, 6), ("day < '2026-01-04'", 3, 3)):
        assert ss.count_distinct(tmp_path, "v", where=where).first().estimate == values
        assert len(scans[-1].tasks()) == tasks
