import numpy as np
import pytest
from helpers import OLD_SPARK, bag, derived, rows, write
from pyspark import RDD
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.engine import query
from sparksketch.parquet.scan import File, Read, ReadSpec, Scan
from sparksketch.spark import tasks as spark_tasks


def test_small_counts_equal_the_sql(spark, events, on_route):
    exact = spark.read.parquet(events).where("id < 2000").groupBy("country")
    result = ss.count_distinct(
        on_route(events), ["product", "quantity"], by="country", where="id < 2000"
    )
    assert result.columns == ["country", "estimate", "lower", "upper"]
    count = F.count_distinct("product", "quantity")
    assert bag(result) == bag(exact.agg(count, count, count))


def test_large_counts_lie_within_their_bounds(spark, events, on_route):
    truth = spark.read.parquet(events).select("user").distinct().count()
    ((estimate, lower, upper),) = rows(ss.count_distinct(on_route(events), "USER", confidence=0.99))
    assert lower <= truth <= upper
    assert lower < estimate < upper < 1.04 * lower


def test_every_type_counts_as_in_sql_with_the_same_bytes_on_each_route(spark, every_type, route):
    frame = spark.read.parquet(every_type)
    truth = frame.agg(*[F.count_distinct(name).alias(name) for name in frame.columns]).first()
    wanted = {name: ss.HyperLogLog().of(name) for name in frame.columns}
    crossed = ss.aggregate(derived(frame), **wanted)
    assert {name: round(sketch.estimate()) for name, sketch in crossed.items()} == truth.asDict()
    scanned = ss.aggregate(
        every_type, **{n: w for n, w in wanted.items() if n not in ("months", "duration")}
    )
    assert route() == "scan"
    simple = ("boolean", "byte", "int", "long", "string", "binary", "date", "timestamp", "months")
    in_jvm = ss.aggregate(derived(frame), **{name: wanted[name] for name in simple})
    for name, sketch in (*scanned.items(), *in_jvm.items()):
        assert sketch.to_bytes() == crossed[name].to_bytes(), name


def test_every_type_can_be_a_group(spark, every_type, on_route):
    frame = spark.read.parquet(every_type)
    by = [name for name in frame.columns if name not in ("months", "duration")]
    result = ss.count_distinct(on_route(every_type), "long", by=by).drop("lower", "upper")
    assert bag(result) == bag(frame.groupBy(*by).agg(F.count_distinct("long")))
    assert result.dtypes[:-1] == frame.select(*by).dtypes


def test_intervals_can_be_groups(spark, every_type):
    exact = (
        spark.read.parquet(every_type).groupBy("months", "duration").agg(F.count_distinct("double"))
    )
    assert bag(
        ss.count_distinct(every_type, "double", by=["months", "duration"]).drop("lower", "upper")
    ) == bag(exact)


@pytest.mark.parametrize("tasks", [1, 5, 40])
def test_bytes_do_not_depend_on_the_partitioning(spark, events, setting, tasks):
    frame = spark.read.parquet(events)
    values = np.array([row[0] for row in frame.select("user").collect()])
    expected = [sketch.update(values).to_bytes() for sketch in (ss.HyperLogLog(), ss.CountMin())]
    wanted = {"hll": ss.HyperLogLog().of("user"), "counts": ss.CountMin().of("user")}
    with setting("spark.sql.files.minPartitionNum", tasks):
        assert [sketch.to_bytes() for sketch in ss.aggregate(events, **wanted).values()] == expected
    shuffled = frame.repartition(min(tasks, 9))
    assert [sketch.to_bytes() for sketch in ss.aggregate(shuffled, **wanted).values()] == expected
    assert ss.aggregate(shuffled, hll=wanted["hll"])["hll"].to_bytes() == expected[0]


def test_spark_reads_our_sketches(spark):
    parts = [ss.HyperLogLog().update(np.arange(size)) for size in (0, 5, 900, 2_000_000)]
    frame = spark.createDataFrame([(sketch.to_bytes(),) for sketch in parts], "s binary")
    theirs = [row[0] for row in frame.select(F.hll_sketch_estimate("s")).collect()]
    assert theirs == pytest.approx([sketch.estimate() for sketch in parts], rel=0.002)
    assert (
        ss.from_bytes(frame.agg(F.hll_union_agg("s")).first()[0]).to_bytes() == parts[-1].to_bytes()
    )


@pytest.mark.classic
def test_fold_and_tree_reduce_on_an_rdd(spark):
    rdd = spark.sparkContext.parallelize(range(5000), 7)
    sketch = rdd.mapPartitions(ss.HyperLogLog().fold).treeReduce(ss.merge)
    assert sketch.to_bytes() == ss.HyperLogLog().update(range(5000)).to_bytes()


def test_groups_over_the_memory_cap_are_sent_on_and_merged(spark, events, monkeypatch):
    monkeypatch.setattr(query, "MEMORY_CAP", 1000)
    exact = spark.read.parquet(events).groupBy("user").agg(F.count_distinct("quantity"))
    assert bag(ss.count_distinct(events, "quantity", by="user").select("user", "estimate")) == bag(
        exact
    )


def test_empty_input_gives_zero(spark, events, tmp_path):
    nothing = write(tmp_path / "a.parquet", v=np.zeros(0))
    for source in (
        nothing,
        spark.createDataFrame([], "v double"),
        spark.range(0).select(F.col("id").alias("v")),
    ):
        assert rows(ss.count_distinct(source, "v")) == [(0, 0, 0)]
        assert rows(ss.count_distinct(source, "v", by="v")) == []
    assert rows(ss.count_distinct(events, "user", where="id < 0")) == [(0, 0, 0)]


def test_awkward_column_names(tmp_path, on_route):
    columns = {"estimate": [1, 1, 2], "a.b": [1, 2, 3], "x `y` z": [5, 5, 6], "s": [{"f": 1}] * 3}
    source = on_route(write(tmp_path / "a b%20+.parquet", **columns))
    for name, count in {"a.b": 3, "`a.b`": 3, "x `y` z": 2, "S.F": 1}.items():
        assert ss.count_distinct(source, name).first().estimate == count
    result = ss.count_distinct(source, "a.b", by=["estimate", "x `y` z"])
    assert result.columns == ["estimate_", "x `y` z", "estimate", "lower", "upper"]
    assert sorted(rows(result)) == [(1, 5, 2, 2, 2), (2, 6, 1, 1, 1)]


def test_a_where_on_partitions_keeps_the_scan_and_opens_no_other_file(tmp_path, route):
    write(tmp_path / "day=1" / "a.parquet", v=[1, 2])
    write(tmp_path / "day=2" / "a.parquet", v=[3])
    (tmp_path / "day=2" / "b.parquet").write_text("not Parquet")
    assert ss.count_distinct(tmp_path, "v", where="day < 2").first().estimate == 2
    assert route() == "scan"


def test_a_large_file_is_split_and_small_ones_are_packed():
    def tasks(files, columns=1):
        spec = ReadSpec([Read(dict.fromkeys("abcdefgh"[:columns]), {})], False, True, False)
        return Scan(spec, files, parallelism=4).tasks()

    large = tasks([File("file:/a", 10**9, 0, {})])
    assert [len(pieces) for pieces in large] == [1] * 4
    assert sum(piece.end - piece.start for (piece,) in large) == 10**9
    small = tasks([File(f"file:/{i}", 1000, 0, {}) for i in range(1000)])
    assert [len(pieces) for pieces in small] == [250] * 4
    huge = [File("file:/a", 64 * 10**9, 0, {})]
    assert [len(tasks(huge, columns)) for columns in (1, 4, 8)] == [4, 8, 16]


@pytest.mark.parametrize(
    "column, options, message",
    [
        ("usr", {}, "no column 'usr'; did you mean 'user'"),
        ("lower(product)", {}, r"pass F.expr\('lower\(product\)'\)"),
        ([], {}, "at least one column"),
        (7, {}, "a name or a Column"),
        ("user", {"precision": 30}, "precision must be"),
        ("user", {"confidence": 95}, "confidence must be"),
        ("user", {"where": "nope > 1"}, "nope"),
        ("user", {"where": "user >"}, "Syntax error"),
    ],
)
def test_bad_arguments(events, spark, column, options, message):
    with pytest.raises(ss.SketchError, match=message):
        ss.count_distinct(events, column, **options)


def test_a_struct_whose_fields_share_a_name(spark):
    frame = spark.range(12).selectExpr("named_struct('v', id % 3, 'v', id % 2) AS s", "id")
    frame = frame.withColumn("a", F.array("s"))
    assert ss.count_distinct(frame, ["s", "a"]).first().estimate == 6
    exact = bag(frame.groupBy("s").count())
    assert bag(ss.count_distinct(frame, "id", by="s").select("s", "estimate")) == exact
    for result in (ss.top_k(frame, "s"), ss.top_k(frame, "s", weight="id", exact=True)):
        assert (result.dtypes[1], result.count()) == (frame.dtypes[0], 6)
    assert bag(ss.sample(frame, 2, by="s")) == bag(frame)
    assert [row.estimate for row in ss.profile(frame, "a").collect()] == [6]


def test_a_hidden_setting_costs_the_scan_and_not_the_answer(spark, events, route, monkeypatch):
    real = type(spark.conf).get

    def refuse(settings, key, *default):
        if key.startswith(("spark.sql.caseSensitive", "spark.sql.files", "spark.sql.parquet")):
            raise AnalysisException("[CONFIG_NOT_AVAILABLE] Configuration is not available.")
        return real(settings, key, *default)

    monkeypatch.setattr(type(spark.conf), "get", refuse)
    assert ss.count_distinct(events, "QUANTITY", by="country").first().estimate == 5
    assert route() == "DataFrame"


@pytest.mark.classic
def test_the_driver_gets_few_partial_results_and_one_if_they_are_large(
    spark, events, setting, monkeypatch
):
    received, real = [], RDD.treeAggregate

    def counted(rdd, *arguments, **options):
        received.append(rdd.getNumPartitions())
        return real(rdd, *arguments, **options)

    monkeypatch.setattr(RDD, "treeAggregate", counted)
    monkeypatch.setattr(spark_tasks, "_FAN_IN", 3)
    monkeypatch.setattr(spark_tasks, "_DRIVER_BYTES", 1000)
    with setting("spark.sql.files.minPartitionNum", 12):
        assert ss.aggregate(events, n=ss.CountMin().of("id"))["n"].total == 30_000
    assert received == [4, 1]


def test_an_unsupported_type_names_the_column_and_the_way_round(spark):
    frame = spark.sql("SELECT map(1, 2) AS m")
    with pytest.raises(ss.SketchError, match=r"'m' has the unsupported type map.*map_entries"):
        ss.count_distinct(frame, "m")
    if not OLD_SPARK:
        with pytest.raises(ss.SketchError, match="variant: cast it"):
            ss.count_distinct(spark.sql("SELECT parse_json('1') AS v"), "v")
