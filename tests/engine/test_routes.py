"""Which plans keep the scan, and that it then sees the rows that Spark does."""

import datetime
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import bag, write
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.catalyst import branches as catalyst
from sparksketch.engine import planning

NAN, INF = float("nan"), float("inf")
DAYS = [datetime.date(2026, 1, day) for day in (1, 2, 9)]
# Each column's type, values, and literals to compare it with.
COLUMNS = {
    "b": (pa.bool_(), [True, False], ["true", "false"]),
    "i": (
        pa.int32(),
        [-5, 0, 1, 7, 2**31 - 1],
        ["0", "7", "-5", "1.5", "3000000000", "'1'", "l", "NULL"],
    ),
    "l": (
        pa.int64(),
        [-5, 0, 7, 2**53 + 1, 2**53],
        ["7", "0", "9007199254740993", "9007199254740992D", "i"],
    ),
    "f": (pa.float32(), [NAN, -0.0, 0.0, 0.1, INF], ["0", "0.1", "0.1F", "float('NaN')", "d"]),
    "d": (
        pa.float64(),
        [NAN, -0.0, 0.0, 0.1, -INF, 7],
        ["0", "0.1", "7", "double('NaN')", "-0.0D", "i"],
    ),
    "m": (
        pa.decimal128(9, 2),
        [Decimal("1.50"), Decimal(7), Decimal("-0.01")],
        ["1.5", "7", "1.505", "i"],
    ),
    "s": (pa.string(), ["", "a", "B", "é", "ab"], ["''", "'a'", "'é'", "'aa'", "p"]),
    "t": (pa.date32(), DAYS, ["'2026-01-02'", "DATE'2026-01-05'", "z"]),
    "z": (
        pa.timestamp("us", "UTC"),
        [datetime.datetime(2026, 1, 2, h) for h in (0, 5, 23)],
        ["'2026-01-02 05:00:00'", "DATE'2026-01-02'"],
    ),
}
PARTITION = {"p": (None, None, ["'a'", "'c'"])}


def random_table(folder, seed):
    rng, first = random.Random(seed), 0
    for partition in ("a", "b", "__HIVE_DEFAULT_PARTITION__"):
        columns = {}
        for name, (kind, values, _) in COLUMNS.items():
            runs = [rng.choices(rng.sample([*values, None], 2), k=50) for _ in range(4)]
            columns[name] = pa.array([value for run in runs for value in run], kind)
        options = {"row_group_size": 50, "use_dictionary": rng.random() < 0.7}
        write(
            folder / f"p={partition}" / "f.parquet", options, id=np.arange(200) + first, **columns
        )
        first += 200


def random_predicate(rng, depth=2):
    if depth and rng.random() < 0.6:
        left, right = random_predicate(rng, depth - 1), random_predicate(rng, depth - 1)
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    name, (_, _, literals) = rng.choice(list((COLUMNS | PARTITION).items()))
    operator = rng.choice(["=", "<>", "<", "<=", ">", ">=", "<=>"])
    constants = [text for text in literals if len(text) > 1 or text.isdigit()]
    return rng.choice(
        [
            *[f"{name} {operator} {rng.choice(literals)}"] * 4,
            f"{name} {rng.choice(['IN', 'NOT IN'])} ({', '.join(rng.choices(constants, k=3))})",
            f"{name} IS {rng.choice(['', 'NOT '])}NULL",
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_predicates_pick_the_rows_that_spark_does(
    spark, tmp_path, route, setting, connect, seed
):
    random_table(tmp_path, seed)
    rng = random.Random(seed)
    predicates = [random_predicate(rng) for _ in range(35)]
    # As a projection, so that Spark's own row-group pruning plays no part.
    sets = [F.collect_list(F.when(F.expr(text), F.col("id"))) for text in predicates]
    for predicate, ids in zip(
        predicates, spark.read.parquet(str(tmp_path)).agg(*sets).first(), strict=True
    ):
        with setting("spark.sql.parquet.filterPushdown", "false"):
            sketch = ss.aggregate(tmp_path, where=predicate, ids=ss.CountMin().of("id"))["ids"]
        assert sketch.to_bytes() == ss.CountMin().update(ids).to_bytes(), predicate
    assert route.all().count("scan") >= (5 if connect else 27)


@pytest.mark.classic
def test_long_in_lists_keep_the_scan(spark, events, route):
    frame = spark.read.parquet(events)
    for predicate in (
        F.col("user").isin(list(range(50))),
        ~F.col("product").isin([f"p{n}" for n in range(30)]),
    ):
        assert (
            ss.aggregate(events, where=predicate, n=ss.CountMin().of("id"))["n"].total
            == frame.where(predicate).count()
        )
        assert route() == "scan"


def test_statistics_spare_row_groups_that_cannot_match(spark, tmp_path, route):
    options = {"row_group_size": 1000, "write_page_checksum": True, "compression": None}
    write(tmp_path / "a.parquet", options, v=range(1, 3001))  # old pyarrow hides a bound of 0
    data = bytearray((tmp_path / "a.parquet").read_bytes())
    data[4000] ^= 1  # reading the first row group would now fail
    (tmp_path / "a.parquet").write_bytes(data)
    assert (
        ss.count_distinct(tmp_path, "v", where="v > 2000 OR v IN (1001, 1002)").first().estimate
        == 1002
    )
    assert route() == "scan"


@pytest.mark.classic
@pytest.mark.parametrize(
    "zone", ["UTC", "America/New_York", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"]
)
def test_grouping_by_minute_hour_or_day_keeps_the_scan(spark, tmp_path, setting, route, zone):
    changes = ["2026-03-08", "2026-04-04", "2026-10-03", "2026-11-01", "1985-12-31", "1969-12-31"]
    changes += ["2400-03-12", "9999-11-07"]  # past the end of a zone's table
    moments = np.add.outer(np.array(changes, "M8[us]"), np.arange(-20, 160) * 777_000_001).ravel()
    instants = pa.array(moments, pa.timestamp("us", "UTC"), mask=np.arange(len(moments)) == 5)
    write(tmp_path / "a.parquet", ts=instants, ntz=moments)
    with setting("spark.sql.session.timeZone", zone):
        by = [
            F.date_trunc(unit, name) for unit in ("minute", "HOUR", "day") for name in ("ts", "ntz")
        ]
        by += [F.to_date("ts"), F.to_date("ntz")]
        exact = spark.read.parquet(str(tmp_path)).groupBy(*by).agg(F.count_distinct("ts"))
        result = ss.count_distinct(tmp_path, "ts", by=by).drop("lower", "upper")
        as_json = F.to_json(F.struct("*"))
        assert bag(result.select(as_json)) == bag(exact.toDF(*result.columns).select(as_json))
    # These two changed their clocks at midnight.
    assert route() == ("DataFrame" if zone in ("America/Havana", "Asia/Kathmandu") else "scan")


@pytest.mark.classic
def test_plain_frames_and_tables_take_the_scan(spark, events, route):
    frame = spark.read.parquet(events)
    spark.sql(f"CREATE TABLE IF NOT EXISTS events USING parquet LOCATION '{events}'")
    renamed = frame.select(F.col("user").alias("id"), F.col("id").alias("user"), "amount")
    for source in (frame, spark.table("events"), renamed.where("amount > 1").drop("amount")):
        exact = source.where("user < 300").select("user").distinct().count()
        assert ss.count_distinct(source, "user", where="user < 300").first().estimate == exact
        assert route() == "scan"


@pytest.mark.parametrize(
    "change",
    [
        lambda spark, path: spark.read.parquet(path).join(spark.range(9), "id", "full"),
        lambda spark, path: spark.read.parquet(path).limit(50),
        lambda spark, path: spark.read.parquet(path).sample(0.1, 1),
        lambda spark, path: spark.read.parquet(path).where(F.udf(lambda n: n < 9, "boolean")("id")),
        lambda spark, path: spark.read.parquet(path).where("_metadata.row_index < 5"),
        lambda spark, path: spark.read.option("ignoreCorruptFiles", "true").parquet(path),
        lambda spark, path: spark.read.parquet(path).dropDuplicates(["id"]),
    ],
)
def test_anything_else_takes_the_dataframe_route(spark, events, route, change):
    frame = change(spark, events)
    assert bag(ss.top_k(frame, "quantity").select("quantity", "estimate")) == bag(
        frame.groupBy("quantity").count()
    )
    assert route() == "DataFrame"


@pytest.mark.classic
def test_cached_data_is_read_from_the_cache(spark, tmp_path, route):
    frame = spark.read.parquet(write(tmp_path / "a.parquet", v=[1, 2])).cache()
    frame.count()
    (tmp_path / "a.parquet").unlink()
    assert (ss.count_distinct(frame, "v").first().estimate, route()) == (2, "DataFrame")
    frame.unpersist()


def test_a_setting_that_changes_the_rows_leaves_the_reading_to_spark(
    spark, tmp_path, setting, route
):
    write(tmp_path / "a.parquet", v=[1, 2])
    (tmp_path / "b.parquet").write_text("this is not Parquet")
    with setting("spark.sql.files.ignoreCorruptFiles", "true"):
        assert (ss.count_distinct(tmp_path, "v").first().estimate, route()) == (2, "DataFrame")


@pytest.mark.classic
def test_a_private_api_that_has_changed_costs_only_speed(spark, events, route, monkeypatch):
    monkeypatch.setattr(catalyst, "stored_columns", lambda sequence: sequence.noSuchMethod())
    with pytest.raises(Exception, match="noSuchMethod"):  # in the tests, as any bug of ours would
        ss.count_distinct(events, "quantity")
    monkeypatch.setattr(planning, "RAISE_SURPRISES", False)
    assert (ss.count_distinct(events, "quantity").first().estimate, route()) == (5, "DataFrame")


def test_spark_connect_3_is_refused_at_once(spark, events, monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "3.5.9")
    monkeypatch.setattr("sparksketch.spark.session.is_remote", lambda: True)
    for source in (events, spark.range(1)):
        with pytest.raises(ss.SketchError, match="on Spark Connect, sparksketch needs PySpark 4"):
            ss.count_distinct(source, "id")
