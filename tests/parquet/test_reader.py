"""Each kind of file on which a naive pyarrow reader and Spark differ. Spark is right."""

import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import OLD_SPARK, bag, write
from pyspark.sql import functions as F

import sparksketch as ss

NEW_SPARK = pytest.mark.skipif(OLD_SPARK, reason="needs Spark 4")


@pytest.fixture
def agrees(spark, route, tmp_path):
    def check(expected_route, column="v", paths=None):
        paths = paths or [str(tmp_path)]
        exact = spark.read.parquet(*paths).groupBy(column).count()
        assert bag(ss.top_k(paths, column, 99).select(column.split(".")[-1], "estimate")) == bag(
            exact
        )
        assert route() == expected_route

    return check


def files(folder, *arrays, **options):
    for i, array in enumerate(arrays):
        write(folder / f"part-{i}.parquet", options, v=array)


def from_sql(spark, folder, expression, *values):
    frame = spark.createDataFrame([(value,) for value in values], "x string")
    frame.selectExpr(f"{expression} AS v").coalesce(1).write.mode("append").parquet(str(folder))


def test_int96_far_from_today(spark, tmp_path, agrees):
    from_sql(spark, tmp_path, "timestamp(x)", "1901-01-01", "9999-12-30")
    agrees("scan")


def test_int96_is_cut_to_microseconds(tmp_path, agrees):
    files(
        tmp_path, pa.array([5, 600, 1005], pa.timestamp("ns")), use_deprecated_int96_timestamps=True
    )
    agrees("scan")


def test_int96_that_wraps_round(spark, tmp_path, route):
    spark.sql("SELECT timestamp_micros(9100000000000000000) AS v").write.parquet(
        str(tmp_path / "t")
    )
    sketch = ss.aggregate(tmp_path / "t", s=ss.CountMin().of("v"))["s"]
    instant = pa.array([9100000000000000000], pa.timestamp("us", "UTC"))
    assert (sketch.estimate(instant).tolist(), route()) == ([1], "DataFrame")


def test_timestamp_units_differ_between_files(tmp_path, agrees):
    files(
        tmp_path,
        pa.array([2], pa.timestamp("ms", "UTC")),
        pa.array([2000], pa.timestamp("us", "Asia/Tokyo")),
    )
    agrees("scan")


@pytest.mark.parametrize("day, expected", [("1200-03-01", "DataFrame"), ("1999-03-01", "scan")])
def test_legacy_calendar_matters_only_for_ancient_dates(
    spark, tmp_path, setting, agrees, day, expected
):
    for mode in ("LEGACY", "CORRECTED"):
        with setting("spark.sql.parquet.datetimeRebaseModeInWrite", mode):
            from_sql(spark, tmp_path, "date(x)", day)
    agrees(expected)


def test_durations_are_bare_integers(tmp_path, agrees):
    files(tmp_path, pa.array([60], pa.duration("s")), pa.array([60_000, 60], pa.duration("ms")))
    agrees("scan")


@NEW_SPARK
def test_narrower_numbers_in_later_files(tmp_path, agrees):
    files(tmp_path, pa.array([-3, 2**50]), pa.array([-3], pa.int8()), pa.array([7], pa.uint32()))
    agrees("scan")


def test_unsigned_longs(tmp_path, agrees):
    files(tmp_path, pa.array([1, 2**64 - 1], pa.uint64()))
    agrees("scan")


def test_a_cast_that_spark_refuses_names_the_file(spark, tmp_path):
    files(tmp_path, [1], ["one"])
    with pytest.raises(ss.SketchError, match=r"part-1\.parquet"):
        ss.count_distinct(tmp_path, "v")


def test_one_zero_and_one_nan(tmp_path, agrees):
    files(
        tmp_path, pa.array([1 << 63, 0, 0xFFF9 << 48, 0x7FF8 << 48], pa.uint64()).view(pa.float64())
    )
    agrees("scan")


def test_categories_that_are_unused_or_differ_between_files(tmp_path, agrees):
    files(tmp_path, pd.Categorical(["x", None] * 200, ["w", "x"]), pd.Categorical(["y", "x"] * 200))
    agrees("scan")


def test_invalid_utf8_and_large_strings(tmp_path, agrees):
    files(
        tmp_path,
        pa.array([b"\xfe", b"\xfd", b"a"]).view(pa.string()),
        pa.array(["a"], pa.large_string()),
    )
    agrees("scan")


@NEW_SPARK
def test_a_collation_is_honoured(spark, tmp_path, route):
    from_sql(spark, tmp_path, "x COLLATE UTF8_LCASE", "q", "Q", "r")
    assert ss.count_distinct(tmp_path, "v").first().estimate == 2
    assert [(row.v, row.estimate) for row in ss.top_k(tmp_path, "v").collect()] == [
        ("Q", 2),
        ("r", 1),
    ]
    assert route() == "DataFrame"
    with pytest.raises(ss.SketchError, match="collation"):
        ss.aggregate(tmp_path, s=ss.HyperLogLog().of("v"))


def test_char_columns_are_padded(spark, tmp_path, route, connect):
    files(tmp_path, ["a", "a "])
    spark.sql(f"CREATE TABLE padded (v CHAR(3)) USING parquet LOCATION '{tmp_path}'")
    assert ss.count_distinct(spark.table("padded"), "v").first().estimate == 1
    assert route() == ("DataFrame" if connect else "scan")


def test_a_column_that_is_missing_or_spelled_differently(tmp_path, agrees):
    write(tmp_path / "0.parquet", v=[1], w=[0])
    write(tmp_path / "1.parquet", w=[5, 5])
    write(tmp_path / "2.parquet", w=[9], V=[2])
    agrees("scan")


@pytest.mark.parametrize("other, expected", [({"B": "x", "a": 2}, "scan"), ({"a": 2}, "DataFrame")])
def test_structs_that_differ_between_files(tmp_path, agrees, other, expected, connect):
    files(tmp_path, [{"a": 1, "b": "x"}, None], [other])
    agrees("scan")
    agrees("scan" if connect else expected, "v.b")  # Connect reads the whole struct


@pytest.mark.parametrize(
    "names",
    [
        ("07", "7.0", "8", "__HIVE_DEFAULT_PARTITION__"),
        ("x%2Fy", "x y", "x%20y", "x+y", "%C3%BC"),
        ("2026-01-02",),
    ],
)
def test_spark_parses_partition_values_and_they_win_over_the_file(tmp_path, agrees, names):
    for name in names:
        write(tmp_path / f"v={name}" / "f.parquet", x=[1, 2])
    agrees("scan")


def test_the_path_wins_over_a_column_of_the_same_name(tmp_path, agrees):
    write(tmp_path / "v=outer" / "f.parquet", v=["p", "q"], x=[1, 2])
    agrees("scan")


def test_hidden_nested_empty_and_summary_files(tmp_path, agrees):
    for i, name in enumerate(
        ["a.parquet", "bare", ".b", "_tmp/c.parquet", "d._COPYING_", "sub/e.parquet"]
    ):
        write(tmp_path / name, v=[i])
    write(tmp_path / "none.parquet", v=pa.array([], pa.int64()))
    (tmp_path / "zero.parquet").touch()
    pq.write_metadata(pa.schema({"v": pa.int64()}), tmp_path / "_common_metadata")
    agrees("scan")


def test_a_path_given_twice_is_read_twice(tmp_path, agrees):
    path = write(tmp_path / "a.parquet", v=[1, 2])
    agrees("scan", paths=[path, path])


def test_a_stream_sink_shows_only_committed_files(spark, tmp_path, agrees):
    files(tmp_path / "in", [1, 2])
    stream = spark.readStream.schema("v long").parquet(str(tmp_path / "in"))
    writer = stream.writeStream.option("checkpointLocation", str(tmp_path / "state"))
    writer.trigger(availableNow=True).start(str(tmp_path / "out"), "parquet").awaitTermination()
    write(tmp_path / "out" / "stray.parquet", v=[3])
    agrees("scan", paths=[str(tmp_path / "out")])
    with pytest.raises(ss.SketchError, match="stream"):
        ss.count_distinct(stream, "v")


def test_a_value_that_only_spark_reads_falls_back_with_groups_too(spark, tmp_path, route):
    files(tmp_path, pa.array([2**59], pa.timestamp("us", "UTC")))
    assert ss.count_distinct(tmp_path, "v", by="v").select("estimate").first().estimate == 1
    assert route() == "DataFrame"


@pytest.mark.parametrize(
    "folder, log, path, kind",
    [
        ("t/day=1", "t/_delta_log/0.json", "t", "Delta"),
        ("t/day=1", "t/_delta_log/0.json", "t/day=1/a.parquet", "Delta"),
        ("t/Xy", "t/_delta_log/0.json", "t/Xy", "Delta"),
        ("lake/t", "lake/t/_delta_log/0.json", "lak?/*", "Delta"),
        ("lake/tenant=1", "lake/tenant=1/_delta_log/0.json", "lake", "Delta"),
        ("t.parquet", "t.parquet/_delta_log/0.json", "t.parquet", "Delta"),
        ("10:30, t", "10:30, t/.hoodie/hoodie.properties", "10:30, t", "Hudi"),
        ("t/data/day=1", "t/metadata/v1.metadata.json", "t/data", "Iceberg"),
        ("t/data", "t/metadata/00001-5f0c-91ab.gz.metadata.json", "t/data", "Iceberg"),
        ("t/bucket-0", "t/snapshot/snapshot-1", "t/bucket-*", "Paimon"),
    ],
)
def test_the_files_of_a_table_format_are_refused(spark, tmp_path, folder, log, path, kind):
    write(tmp_path / folder / "a.parquet", v=[1])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(ss.SketchError, match=f"{kind} table"):
        ss.count_distinct(tmp_path / path, "v")


def test_a_link_into_a_table_is_refused(spark, tmp_path):
    write(tmp_path / "t" / "day=1" / "a.parquet", v=[1])
    (tmp_path / "t" / "_delta_log").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "t" / "day=1")
    with pytest.raises(ss.SketchError, match="Delta table"):
        ss.count_distinct(tmp_path / "link", "v")


@pytest.mark.parametrize("name", ["run_2026-01-05T10:30:00", "hour=2026-01-05 10:00:00", "data"])
def test_plain_folders_with_a_colon_or_beside_other_metadata(tmp_path, agrees, name):
    files(tmp_path / name, [1, 2])
    write(tmp_path / "metadata" / "report.pdf.metadata.json", v=[9])
    write(tmp_path / "metadata" / "table" / "metadata" / "v1.metadata.json", v=[9])
    agrees("scan", paths=[str(tmp_path / name)])


def test_a_tilde_is_the_home_folder(spark, tmp_path, monkeypatch):
    files(tmp_path / "events", [1, 2])
    monkeypatch.setenv("HOME", str(tmp_path))
    assert ss.count_distinct("~/events", "v").first().estimate == 2


@pytest.mark.parametrize("name", ["0.parquet", "z.parquet"])
@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda _: b"a,b\n1,2\n3,4\n5,6\n"])
def test_a_file_that_is_truncated_or_not_parquet_is_named(spark, tmp_path, name, damage):
    good = Path(write(tmp_path / "m.parquet", v=[datetime.date.today()]))
    (tmp_path / name).write_bytes(damage(good.read_bytes()))
    with pytest.raises(ss.SketchError, match=f"^cannot read .*{name}") as caught:
        ss.count_distinct(tmp_path, "v")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("where", [None, "abs(v) >= 0"])
def test_a_page_that_fails_its_checksum_is_never_counted(spark, tmp_path, by, where):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    path = Path(write(tmp_path / "a.parquet", options, v=range(1000), g=[0] * 1000))
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    with pytest.raises(ss.SketchError, match=r"a\.parquet"):
        ss.count_distinct(tmp_path, "v", by=by, where=where)


def test_a_file_that_vanishes_after_listing_is_named(spark, tmp_path):
    files(tmp_path, [1], [2])
    frame = spark.read.parquet(str(tmp_path)).select(F.col("v"))
    assert frame.count() == 2
    (tmp_path / "part-1.parquet").unlink()
    if hasattr(frame, "_plan"):
        pytest.skip("Spark Connect lists the files again for each query")
    with pytest.raises(ss.SketchError, match=r"part-1\.parquet"):
        ss.count_distinct(frame, "v")


def test_a_missing_or_empty_folder(spark, tmp_path):
    with pytest.raises(ss.SketchError, match="does not exist"):
        ss.count_distinct(tmp_path / "nothing", "v")
    with pytest.raises(ss.SketchError, match="no Parquet files"):
        ss.count_distinct(tmp_path, "v")
