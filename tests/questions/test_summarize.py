"""Reports, against the same query in Spark. Tables are small, so that distinct counts are exact."""

import datetime
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from helpers import OLD_SPARK, bag, derived, rows, write
from pyspark.sql import functions as F

import sparksketch as ss
from sparksketch.engine import query

NAN, INF = float("nan"), float("inf")
# Doubles are halves and quarters, so that the order of addition does not matter.
COLUMNS = {
    "b": (pa.bool_(), [True, False]),
    "y": (pa.int8(), [-128, 0, 127]),
    "i": (pa.int32(), [-5, 0, 1, 7, 2**31 - 1]),
    "l": (pa.int64(), [-(2**40), 0, 7, 2**41 + 1]),
    "f": (pa.float32(), [0.25, -1.5, 3, 3, INF]),
    "d": (pa.float64(), [0.5, -2.25, 7, 7, 1024, NAN, -INF]),
    "m": (pa.decimal128(9, 2), [Decimal("1.51"), Decimal(7), Decimal("-0.01")]),
    "w": (pa.decimal128(30, 12), [Decimal("-123456789012345.000000000007"), Decimal("1E-12")]),
    "s": (pa.string(), ["", "a", "B", "é", "ab", "a longer string", "a longer strinG"]),
    "r": (pa.binary(), [b"", b"\xff", b"\x00\x01"]),
    "t": (pa.date32(), [datetime.date(year, 1, 2) for year in (1969, 2026, 2027)]),
    "z": (pa.timestamp("us", "UTC"), [datetime.datetime(year, 1, 2, 3) for year in (1969, 2026)]),
}
NUMBERS = "yilfdmw"
FILTERS = [None, None, "i > 0", "s = 'a' OR b = true", "l > 9000000000000", "d >= 7", "t IS NULL"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("report"), random.Random(0)
    for part in ("p=a", "p=b", "p=__HIVE_DEFAULT_PARTITION__"):
        columns = {
            name: pa.array(rng.choices([*values, None], k=128), kind)
            for name, (kind, values) in COLUMNS.items()
        }
        write(folder / part / "f.parquet", {"row_group_size": 50}, **columns)
    return str(folder)


def random_measure(rng):
    """Ours, and the Spark columns that it should equal."""
    if rng.random() < 0.35:
        names, where = rng.sample(list(COLUMNS), rng.choice([1, 1, 2])), rng.choice(FILTERS)
        exact = F.count_distinct(*[F.when(F.expr(where or "true"), F.col(n)) for n in names])
        return ss.HyperLogLog().of(names, where=where), [exact] * 3
    function = rng.choice([F.count, F.sum, F.avg, F.min, F.max, F.count_if, None])
    if function is None:
        return F.count("*"), [F.count("*")]
    names = {F.sum: NUMBERS, F.avg: NUMBERS, F.count_if: "b"}.get(function, list(COLUMNS))
    column = function(rng.choice(names))
    return column, [column]


def in_spark(frame, by, subtotals, columns):
    grouped = getattr(frame, subtotals or "groupBy")(*by)
    return grouped.agg(*[F.grouping_id()] * bool(subtotals), *columns)


def assert_same(found, expected):
    assert [kind for _, kind in found.dtypes] == [kind for _, kind in expected.dtypes]
    assert bag(found) == bag(expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_reports_equal_sparks(spark, table, on_route, setting, monkeypatch, seed):
    rng = random.Random(seed)
    subtotals = [None, "rollup", "cube"][seed % 3]
    by = rng.sample(["p", *COLUMNS], rng.randint(1 + bool(subtotals), 3) if seed else 0)
    where = rng.choice(FILTERS[:4])
    ours, theirs = zip(*(random_measure(rng) for _ in range(14)), strict=True)
    measures = {f"a{i}": measure for i, measure in enumerate(ours)}
    if seed == 4:
        monkeypatch.setattr(query, "MEMORY_CAP", 1000)
    with setting("spark.sql.files.minPartitionNum", 4):
        found = ss.summarize(on_route(table), by, where=where, subtotals=subtotals, **measures)
    frame = spark.read.parquet(table).where(where or "true")
    assert_same(found, in_spark(frame, by, subtotals, [c for group in theirs for c in group]))


@pytest.mark.parametrize("subtotals", [None, "cube"])
def test_every_exact_aggregate_of_every_type(spark, table, on_route, subtotals):
    columns = [f(name) for f in (F.sum, F.avg) for name in NUMBERS]
    columns += [f(name) for f in (F.min, F.max) for name in COLUMNS]
    measures = {f"a{i}": column for i, column in enumerate(columns)}
    users = ss.HyperLogLog().of("s")
    found = ss.summarize(on_route(table), ["p", "i"], subtotals=subtotals, n=users, **measures)
    expected = in_spark(spark.read.parquet(table), ["p", "i"], subtotals, columns)
    assert_same(found.drop("n", "n_lower", "n_upper"), expected)


def test_columns_and_a_group_in_which_no_row_passes(tmp_path, on_route):
    path = write(tmp_path / "a", rows=["x", "x", None], v=[1, 2, 2], w=[0.5, 1, -1])
    found = ss.summarize(
        on_route(path),
        "rows",
        subtotals="ROLLUP",
        users=ss.HyperLogLog().of("v", where="w > 0"),
        best=ss.TopK(1).of("v", weight="w", where="w > 0"),
        rows=F.count("*"),
        often=ss.CountMinTopK(1).of(["v", "rows"], where="w < 0"),
        some=ss.Reservoir(5).of(["v"], where="w = 1"),
        counts=ss.CountMin().of("v", where="w < 1"),
    )
    names = "rows_ grouping_id users users_lower users_upper best rows often some counts"
    assert found.columns == names.split()
    by_key = {row[:2]: row for row in found.collect()}
    assert by_key.keys() == {("x", 0), (None, 0), (None, 1)}
    empty, total = by_key[None, 0], by_key[None, 1]
    assert (empty[2:5], empty.best, empty.rows, empty.some) == ((0, 0, 0), [], 1, [])
    assert (total.users, total.rows, [row.asDict() for row in total.some]) == (2, 3, [{"v": 2}])
    assert [(entry.item, entry.estimate, entry.guaranteed) for entry in total.best] == [
        (2, 1, True)
    ]
    assert [entry.item.asDict() for entry in total.often] == [{"v": 2, "rows": None}]
    assert (by_key["x", 0].often, ss.from_bytes(total.counts).total) == ([], 2)


def test_a_distinct_count_is_never_above_its_rows(tmp_path, on_route):
    ids = np.arange(60_000)
    path = write(tmp_path / "a", g=ids % 10, v=pa.array(ids, mask=ids >= 50_000))
    found = ss.summarize(on_route(path), "g", n=ss.HyperLogLog().of("v", where="v >= 10000"))
    plain = ss.count_distinct(on_route(path), "v", by="g", where="v >= 10000")
    assert max(row.estimate for row in plain.collect()) > 4000
    capped = [(g, *np.minimum(numbers, [3999, 3999, 4000])) for g, *numbers in rows(plain)]
    assert sorted(rows(found)) == sorted(capped)


@pytest.mark.parametrize("ansi", [True, False])
def test_overflow_follows_ansi_mode(spark, tmp_path, on_route, setting, ansi):
    huge = pa.array([Decimal("9" * 38)] * 2, pa.decimal128(38, 0))
    path = write(tmp_path / "a", g=[1, 2], long=[2**63 - 1, 5], wide=huge)
    with setting("spark.sql.ansi.enabled", ansi):
        assert rows(ss.summarize(on_route(path), where="g = 1", v=F.sum("long"))) == [(2**63 - 1,)]
        for column in (F.sum("long"), F.sum("wide"), F.avg("wide")):
            if ansi:
                with pytest.raises(ss.SketchError, match=r"(?i)overflow|out_of_\w*range"):
                    ss.summarize(on_route(path), v=column)
            else:
                found = ss.summarize(on_route(path), "g", subtotals="rollup", v=column)
                assert_same(found, in_spark(spark.read.parquet(path), ["g"], "rollup", [column]))


def test_an_average_of_decimals_rounds_as_sparks_does(spark, tmp_path, on_route):
    rng = np.random.default_rng(0)
    cents = [Decimal(int(n)) / 100 for n in rng.integers(-9999, 9999, 32 * 200)]  # many exact ties
    columns = {f"p{p}": pa.array(cents, pa.decimal128(p, 2)) for p in (7, 11, 12, 38)}
    path = write(tmp_path / "a", g=np.arange(len(cents)) // 32, **columns)
    found = ss.summarize(on_route(path), "g", **{name: F.avg(name) for name in columns})
    assert_same(found, in_spark(spark.read.parquet(path), ["g"], None, map(F.avg, columns)))


@pytest.mark.parametrize("by, subtotals", [([], None), (["p", "d"], "rollup")])
@pytest.mark.parametrize(
    "sketch", [ss.HyperLogLog().of("i"), ss.TopK().of("i")], ids=["jvm", "python"]
)
def test_any_other_aggregate_gives_sparks_answer(spark, table, on_route, by, subtotals, sketch):
    columns = [
        F.median("i"),
        F.round(F.sum("m") / F.count("*"), 1),
        F.count_distinct("s"),
        F.try_sum("l"),
        F.bit_xor(F.hash(F.col("*"))),
        F.sort_array(F.collect_set("t")),
        F.sum("y"),
        *[F.grouping("p")] * bool(subtotals),
    ]
    measures = {f"a{i}": column for i, column in enumerate(columns)}
    found = ss.summarize(on_route(table), by, subtotals=subtotals, n=sketch, **measures)
    expected = in_spark(spark.read.parquet(table), by, subtotals, columns)
    assert_same(found.drop("n", "n_lower", "n_upper"), expected)


@pytest.mark.classic
def test_filters_and_expressions_inside_aggregates_keep_the_scan(spark, table, route):
    texts = [
        "sum(l) FILTER (WHERE b)",
        "count_if(i > 0) FILTER (WHERE b)",
        "count(i, s)",
        "count(NULL)",
    ]
    columns = [*map(F.expr, texts), F.max(F.to_date("z")).alias("ignored")]
    found = ss.summarize(table, "p", **{f"a{i}": column for i, column in enumerate(columns)})
    assert_same(found, in_spark(spark.read.parquet(table), ["p"], None, columns))
    assert route.all() == ["scan"]


def test_a_filter_keeps_an_expression_from_the_rows_that_would_fail(spark, setting):
    frame, ratio = spark.range(4), F.expr("6 DIV id")
    with setting("spark.sql.ansi.enabled", True):
        for sketch in (ss.HyperLogLog(), ss.CountMin()):
            found = ss.aggregate(frame, s=sketch.of(ratio, where="id <> 0"))["s"]
            assert found.to_bytes() == sketch.empty().update([6, 3, 2]).to_bytes()


@pytest.mark.parametrize("other", [{}, {"middle": F.median}], ids=["ours", "any"])
def test_off_the_scan_the_source_is_read_once_and_stays_in_the_jvm(
    spark, tmp_path, monkeypatch, other
):
    def read(batches):
        with open(tmp_path / "log", "a") as log:
            log.write("x")
        yield from batches

    monkeypatch.setattr("sparksketch.engine.routes.dataframe.DataFrameRoute.map", None)
    frame = spark.range(9, numPartitions=1).mapInArrow(read, "id long")
    measures = {"n": ss.HyperLogLog().of("id", where="id > 2"), "total": F.sum("id")}
    measures |= {name: function("id") for name, function in other.items()}
    found = ss.summarize(frame, F.col("id") % 2, subtotals="cube", **measures)
    assert {(row[0], row.n, row.total) for row in found.collect()} == {
        (0, 3, 20),
        (1, 3, 16),
        (None, 6, 36),
    }
    assert (tmp_path / "log").read_text() == "x"


def test_a_source_that_changes_between_two_readings_is_refused(spark, tmp_path):
    def read(batches):
        with open(tmp_path / "log", "a") as log:
            log.write("x")
        yield from (batch.slice((tmp_path / "log").stat().st_size) for batch in batches)

    frame = spark.range(9, numPartitions=1).mapInArrow(read, "id long")
    with pytest.raises(ss.SketchError, match="changed in between"):
        ss.summarize(frame, top=ss.TopK().of("id"), middle=F.median("id"))


def test_values_come_back_in_types_that_arrow_lacks(spark):
    text = "'a'" if OLD_SPARK else "IF(id = 0, 'a', 'A') COLLATE UTF8_LCASE"
    frame = spark.range(2).selectExpr("make_ym_interval(1) AS m", f"{text} AS s")
    found = ss.summarize(
        frame,
        "m",
        one=ss.TopK().of("m"),
        two=ss.TopK().of(["m", "s"]),
        some=ss.Reservoir(1).of("m"),
        most=F.max("m"),
    )
    checks = "one[0].item = m", "two[0].item.m = most", "two[0].estimate = 2", "some[0] = m"
    assert rows(found.selectExpr(*checks)) == [(True,) * 4]


def test_a_generator_stands_alone_or_in_the_groups(spark):
    frame = spark.createDataFrame([(1, [1, 2, 2]), (10, []), (100, [2])], "x int, tags array<int>")
    tags = F.explode("tags")
    assert ss.count_distinct(frame, tags).first().estimate == 2
    assert sorted(rows(ss.summarize(frame, tags, total=F.sum("x")))) == [(1, 1), (2, 102)]
    with pytest.raises(ss.SketchError, match="change the rows"):
        ss.aggregate(frame, a=ss.HyperLogLog().of(tags), b=ss.HyperLogLog().of("x"))
    with pytest.raises(ss.SketchError, match="change the rows"):
        ss.profile(frame, ["x", tags])


def test_counts_of_things_that_are_not_columns(spark):
    found = ss.summarize(spark.range(3), a=F.count(F.expr("*")), b=F.count("current_date"))
    assert rows(found) == [(3, 3)]


def test_a_zero_in_an_array_key_has_no_sign(spark, tmp_path, on_route):
    path = write(tmp_path / "a", k=[[-0.0], [0.0], None, [], [None, -0.0]])
    expected = spark.read.parquet(path).groupBy("k").count()
    assert bag(ss.summarize(on_route(path), "k", count=F.count("*"))) == bag(expected)


def test_empty_input(spark, table, on_route):
    measures = {"n": ss.HyperLogLog().of("i"), "rows": F.count("*"), "least": F.min("s")}
    measures |= {"total": F.sum("m"), "mean": F.avg("w"), "top": ss.TopK().of(["i", "s"])}
    found = ss.summarize(on_route(table), where="i = 99", **measures)
    assert rows(found) == [(0, 0, 0, 0, None, None, None, [])]
    assert (
        rows(ss.summarize(on_route(table), "p", where="i = 99", subtotals="cube", **measures)) == []
    )
    assert rows(ss.summarize(on_route(table), rows=F.count("*"))) == [(384,)]


def test_where_on_a_sketch_works_in_aggregate_by(spark, table, on_route):
    some = ss.CountMin().of("s", where="i > 0")
    found = ss.aggregate_by(on_route(table), "p", s=some, all=ss.HyperLogLog().of("s"))
    expected = ss.aggregate_by(on_route(table), "p", where="i > 0", s=ss.CountMin().of("s"))
    assert bag(found.drop("all")) == bag(expected)


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "at least one measure"),
        ({"n": ss.HyperLogLog()}, r"\.of\("),
        ({"n": "sum(i)"}, r"F\.expr"),
        ({"n": lambda: F.col("i")}, "(?i)aggregat|group"),
        ({"n": lambda: F.sum("nope")}, "nope"),
        ({"n": lambda: F.explode(F.collect_set("i")), "m": lambda: F.count("*")}, "one value"),
        ({"n": lambda: F.explode(F.collect_set("i"))}, "one value"),
        ({"n": lambda: ss.HyperLogLog().of(F.explode(F.array("i", "i")))}, "change the rows"),
        ({"n": lambda: ss.HyperLogLog().of(F.max("i"))}, "is an aggregate"),
        ({"n": ss.HyperLogLog().of("i"), "by": lambda: F.max("i")}, "is an aggregate"),
        ({"n": ss.TopK().of("i"), "subtotals": "cube", "by": lambda: ["p", F.col("p")]}, "twice"),
        ({"n": ss.HyperLogLog().of("i", where="i")}, "true or false"),
        ({"n": ss.HyperLogLog().of("i"), "N_lower": lambda: F.count("*")}, "two columns"),
        ({"n": ss.HyperLogLog().of("i"), "subtotals": "sets"}, "'rollup' or 'cube'"),
        ({"n": ss.HyperLogLog().of("i"), "subtotals": "cube"}, "from 1 to 12"),
        ({"n": ss.HyperLogLog().of("i"), "subtotals": "cube", "by": ["p", "P"]}, "twice"),
    ],
)
def test_bad_arguments(spark, table, options, message):
    options = {name: value() if callable(value) else value for name, value in options.items()}
    with pytest.raises(ss.SketchError, match=message):
        ss.summarize(derived(spark.read.parquet(table)), **options)
