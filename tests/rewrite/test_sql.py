"""The user's own queries, against `spark.sql`. Tables are small, so that counts are exact."""

import random
from decimal import Decimal

import pytest
from helpers import bag, rows, write
from pyspark.sql import functions as F
from sql_cases import assert_same, rewritten

import sparksketch as ss
from sparksketch.catalyst import trees
from sparksketch.questions.recount import RETRY_CAPACITY
from sparksketch.rewrite import aggregation

pytestmark = pytest.mark.usefixtures("sql_tables")
classic = pytest.mark.classic


def random_aggregate(rng):
    """With columns g0, g1, … and n0, n1, …, of which n0 is a distinct count."""
    keys = rng.sample(["k", "j", "p", "x", "j + 1", "upper(k)", "struct(p, 1)"], rng.randrange(3))
    conditions = ["j > 1", "k = 'a'", "x IS NULL", "u < 0", "p = 1", "s LIKE '%1'"]

    def filtered(call):
        return f"{call} FILTER (WHERE {rng.choice(conditions)})" if rng.random() < 0.3 else call

    def distinct():
        columns = rng.choice(
            ["u", "s", "x", "m", "u, k", "t.j, s, x", "u % 7", "IF(j = 1, u, NULL)"]
        )
        return filtered(f"count(DISTINCT {columns})")

    others = ["count(*)", "sum(m)", "avg(u)", "max(s)", "count(x)", "median(u)", "sum(DISTINCT j)"]
    measures = [distinct(), *(filtered(call) for call in rng.sample(others, rng.randrange(3)))]
    measures += rng.sample([f"{distinct()} * 2", f"round({distinct()} / 3, 1)"], rng.randrange(2))
    listed = ", ".join(keys)
    groupings = [listed, ", ".join(str(i + 1) for i in range(len(keys))), "ALL"]
    groupings += [f"ROLLUP({listed})", f"CUBE({listed})"]
    groupings += [f"GROUPING SETS ({''.join(f'({key}), ' for key in keys)}(), ())"]
    grouping = rng.choice(groupings)
    if keys and grouping[0] in "RCG":
        measures.append("grouping_id()")
    items = [f"{key} AS g{i}" for i, key in enumerate(keys)]
    items += [f"{measure} AS n{i}" for i, measure in enumerate(measures)]
    source = rng.choice(["t", "t", "t", "(SELECT t.* FROM t JOIN d USING (j)) t"])
    text = f"SELECT {', '.join(items)} FROM {source}"
    text += f" WHERE {rng.choice(conditions)}" * (rng.random() < 0.3)
    text += f" GROUP BY {grouping}" * bool(keys)
    return text + rng.choice(["", "", "", " HAVING n0 > 3", " HAVING n0 <> 2"]), len(keys)


def random_query(rng):
    inner, keys = random_aggregate(rng)
    key = "g0" if keys else "1"
    top = rng.choice(["count(*)", "sum(u)", "sum(m)", "count(x)"])
    columns = rng.choice(["s", "k, j", "x"])
    return rng.choice(
        [
            *[inner] * 3,
            f"SELECT n0 FROM ({inner}) ORDER BY n0 DESC LIMIT 3",
            f"SELECT *, rank() OVER (ORDER BY n0) r, sum(n0) OVER () FROM ({inner})",
            f"WITH c AS ({inner}) SELECT a.*, b.n0 FROM c a LEFT JOIN c b ON b.n0 > 9",
            f"SELECT * FROM ({inner}) WHERE string({key}) > '0' AND n0 > 0",
            f"SELECT name, (SELECT max(n0) FROM ({inner})) FROM d",
            f"SELECT n0 FROM ({inner}) UNION ALL SELECT count(DISTINCT name) FROM d",
            f"SELECT count(*), count(u) FROM (SELECT DISTINCT u, {columns} FROM t) WHERE u <> 3",
            f"SELECT p, count(*) FROM (SELECT p, {columns} FROM t GROUP BY ALL) GROUP BY p",
            f"SELECT {columns}, {top} c FROM t GROUP BY ALL ORDER BY c DESC, {columns} LIMIT 3",
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_queries_give_the_rows_and_schema_that_spark_does(spark, connect, verdicts, seed):
    rng = random.Random(seed)
    for _ in range(12):
        query = random_query(rng)
        assert_same(spark, query)
        said = verdicts()
        assert connect or (said and said == rewritten(said)), query


@classic
@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM (SELECT DISTINCT u FROM t)",
        "SELECT count(*) FROM (SELECT DISTINCT u FROM t WHERE u IS NULL)",
        """WITH c AS (SELECT u FROM t UNION SELECT j FROM t)
           SELECT count(1) FILTER (WHERE u > 5) FROM c""",
        "SELECT k, approx_count_distinct(j), approx_count_distinct(p, 0.01) FROM t GROUP BY k",
        "SELECT collect_set(1), count(DISTINCT 10 / j) FILTER (WHERE j > 1) FROM t",
        """SELECT (SELECT count(DISTINCT u) FROM t) > 3, count(*),
           j IN (SELECT j FROM t GROUP BY j ORDER BY count(*) DESC, j LIMIT 2)
           FROM d GROUP BY 1, 3""",
        "SELECT * FROM counted ORDER BY c DESC, s LIMIT 3; /* a view */",
        "SELECT j, rn FROM shuffled WHERE rn <= 2",
        "SELECT j FROM d WHERE 30 < (SELECT count(DISTINCT u) FROM t)",
        "SELECT * FROM d JOIN d e ON (SELECT count(DISTINCT u) FROM t) > 3",
        "SELECT nullif(count(DISTINCT j), 3), nvl(count(DISTINCT k), 0) a, a + 1 FROM t",
        "SELECT * FROM (SELECT k, j, u FROM t) PIVOT (count(DISTINCT u) FOR j IN (1, 2))",
        "SELECT s FROM t GROUP BY s ORDER BY count(*) DESC, s LIMIT 2 OFFSET 1",
        "SELECT s, count(*) c, count(DISTINCT u) FROM t GROUP BY 1 ORDER BY c DESC, s LIMIT 2",
        "SELECT product, count(*) c FROM big GROUP BY 1 ORDER BY c DESC, product DESC LIMIT 20",
        "SELECT * FROM t WHERE id < 4 ORDER BY rand() LIMIT 9 -- all of them, in any order)",
    ],
)
def test_each_spelling_is_rewritten(spark, verdicts, query):
    assert_same(spark, query)
    said = verdicts()
    assert said and said == rewritten(said)


@classic
def test_estimates_stand_beside_exact_counts_and_have_bounds(spark):
    query = """WITH a AS (
                   SELECT count(DISTINCT user) n, count(*) - count(DISTINCT id) twice FROM big)
               SELECT n AS users, twice, n * 1 AS users_lower FROM a
               UNION ALL SELECT count(DISTINCT j), 0, 0 FROM d ORDER BY 1"""
    found = ss.sql(query, with_bounds=True, precision=12)
    assert found.columns == ["users", "users_lower_", "users_upper", "twice", "users_lower"]
    direct = ss.count_distinct(spark.table("big"), "user", precision=12).first()
    assert rows(found) == [(2, 2, 2, 0, 0), (*direct, 0, direct.estimate)]
    assert direct.lower < direct.estimate < direct.upper


@classic
def test_an_approximate_count_is_at_least_as_precise_as_it_asked_to_be(spark):
    found = ss.sql(
        "SELECT approx_count_distinct(id, 0.005) n FROM big", precision=4, with_bounds=True
    )
    n, lower, upper = found.first()
    assert lower <= 30_000 <= upper and upper - lower < 2 * 1.96 * 0.005 * n


@classic
@pytest.mark.parametrize(
    "query, reason",
    [
        ("SELECT (SELECT count(DISTINCT u) FROM t WHERE t.j = d.j) FROM d", "correlated"),
        (
            "SELECT * FROM d, LATERAL (SELECT count(DISTINCT u) FROM t WHERE t.j = d.j)",
            "LateralJoin",
        ),
        ("SELECT s FROM t GROUP BY 1 ORDER BY sum(u - 20) DESC, s LIMIT 3", "negative"),
        ("SELECT k FROM t GROUP BY 1 ORDER BY sum(u) DESC NULLS FIRST, k LIMIT 3", "null sums"),
        ("SELECT j, count(j) c FROM t GROUP BY 1 ORDER BY c DESC, j LIMIT 9", "nothing to count"),
        (
            "SELECT s, count(*) c FROM t GROUP BY 1 HAVING c < 20 ORDER BY c DESC, s LIMIT 3",
            "filtered",
        ),
        ("SELECT name FROM d GROUP BY 1 ORDER BY count(*) DESC, name LIMIT 1", "faster only"),
        ("SELECT max(r) < 0.2 FROM (SELECT rand() r FROM t ORDER BY r LIMIT 5)", "itself is used"),
        (
            "SELECT id FROM shuffled WHERE rn <= 9 UNION SELECT id FROM shuffled WHERE rn > 9",
            "agree",
        ),
        ("SELECT id FROM t ORDER BY rand(1) LIMIT 5", "pass seed="),
        ("SELECT id FROM t ORDER BY rand(1) DESC LIMIT 5 OFFSET 5", "pass seed="),
        ("SELECT id FROM t ORDER BY random(-5025562857975149833) LIMIT 5", "pass seed="),
        (
            """SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY j ORDER BY rand(4)) n
               FROM t) WHERE n <= 3""",
            "pass seed=",
        ),
        ("SELECT s, count(DISTINCT u), rand(3) FROM t GROUP BY s", "seeded draw"),
        (
            "SELECT * FROM (SELECT s, count(DISTINCT u) FROM t GROUP BY s) WHERE randn(3) < 0",
            "seeded draw",
        ),
        (
            """SELECT * FROM (SELECT s, count(DISTINCT u) FROM t GROUP BY s)
               TABLESAMPLE (50 PERCENT) REPEATABLE (1)""",
            "seeded draw",
        ),
        ("SELECT k FROM t GROUP BY k ORDER BY rand() LIMIT 9 -- )", "faster only"),
        (
            "WITH r AS (SELECT u FROM t WHERE rand(1) < .1) SELECT count(DISTINCT r.u) FROM r, r q",
            "random or recursive",
        ),
    ],
)
def test_what_cannot_be_rewritten_runs_as_spark_would_run_it(spark, verdicts, query, reason):
    assert_same(spark, query)
    (said,) = verdicts()
    assert ": not rewritten" in said and reason in said


@classic
def test_even_counts_are_left_to_spark(spark, tmp_path, verdicts):
    table = f"parquet.`{write(tmp_path / 'a', id=range(2 * RETRY_CAPACITY))}`"
    assert_same(spark, f"SELECT id, count(*) n FROM {table} GROUP BY 1 ORDER BY n DESC, 1 LIMIT 3")
    assert "too even" in verdicts()[0]


@classic
def test_nothing_fails_because_of_the_rewrite(spark, setting, verdicts, monkeypatch):
    with setting("spark.sql.ansi.enabled", "true"):  # Spark never computes the column that fails
        assert_same(spark, "SELECT n FROM (SELECT count(DISTINCT u) n, sum(1 / (j - 1)) FROM t)")
    assert "DIVIDE_BY_ZERO" in verdicts()[0]
    monkeypatch.setattr(aggregation, "summarize", None)
    monkeypatch.setattr("sparksketch.engine.planning.RAISE_SURPRISES", False)
    assert rows(ss.sql("SELECT count(DISTINCT j) FROM t", with_bounds=True)) == [(3, 3, 3)]
    assert "not rewritten" in verdicts()[0]


def test_a_plan_that_is_hidden_or_untested_is_left_alone(spark, connect, monkeypatch):
    monkeypatch.setattr(trees, "TESTED_VERSIONS", ())
    query = "SELECT count(DISTINCT id) FROM big WHERE id >= :least"
    assert connect or rows(ss.sql(query, args={"least": 0})) == [(30_000,)]
    frame = spark.sql(query, {"least": 0})
    assert ss.approximate(frame) is frame
    assert ("Spark Connect" if connect else "not been tested") in ss.explain(frame)


@classic
def test_streams_observations_and_unknown_steps_are_left_alone(spark):
    stream = spark.readStream.format("rate").load().agg(F.approx_count_distinct("value"))
    counts = spark.table("t").groupBy("k").agg(F.count_distinct("u").alias("n"))
    observed = spark.table("t").observe("rows", F.count("*")).agg(F.count_distinct("u"))
    unknown = counts.mapInArrow(lambda batches: batches, counts.schema)
    for frame, reason in ((stream, "stream"), (observed, "observed"), (unknown, "does not know")):
        assert ss.approximate(frame) is frame
        assert reason in ss.explain(frame)


@classic
def test_a_cached_query_keeps_its_rows(spark):
    cached = spark.table("t").orderBy(F.rand()).limit(5).cache()
    before = bag(cached)
    assert bag(ss.approximate(cached.select("*"))) == before
    cached.unpersist()


@classic
def test_a_dataframe_keeps_its_columns_and_their_qualifiers(spark, verdicts):
    t = spark.table("t")
    frames = [
        t.groupBy(F.col("k").alias("a.b")).agg(F.count_distinct("u", "j")).alias("z"),
        t.select("u", "x").distinct().agg(F.count("*")).alias("z"),
        t.groupBy("s").count().orderBy(F.desc("count"), "s").limit(2).alias("z"),
    ]
    for frame in frames:
        found = frame.transform(ss.approximate)
        assert found.schema == frame.schema
        assert bag(found.select("z.*", frame[-1])) == bag(frame.select("z.*", frame[-1]))
        assert rewritten(verdicts())


@classic
def test_a_filter_above_still_prunes_the_files(spark):
    spark.sql(
        "CREATE OR REPLACE TEMP VIEW v AS SELECT p day, count(DISTINCT u) n FROM t GROUP BY p"
    )
    numbered = "SELECT *, row_number() OVER (PARTITION BY p ORDER BY rand()) rn FROM t"
    for query in (
        "SELECT * FROM v WHERE day = 1 AND n > 1",
        "SELECT * FROM d LEFT JOIN v ON day = 0",
        f"SELECT p FROM ({numbered}) WHERE rn < 3 AND p = 1",
    ):
        assert "read of 1 file" in ss.explain(query)
        assert_same(spark, query)
    for query in ("v LEFT JOIN d ON day = 0", "d LEFT JOIN v ON j = day + 1 WHERE day IS NULL"):
        assert_same(spark, f"SELECT * FROM {query}")


@classic
@pytest.mark.parametrize("view_is_ansi", [True, False])
def test_an_aggregate_in_a_view_overflows_by_the_views_mode(
    spark, setting, tmp_path, verdicts, view_is_ansi
):
    huge = [Decimal(10**38 - 1)] * 2 + [Decimal(1)] * 2
    path = write(tmp_path / "a", k=[1, 1, 2, 2], v=[2**62 + 1] * 2 + [1, 2], m=huge)
    shapes = [
        f"SELECT k, {total}, count(DISTINCT v) FROM parquet.`{path}` {sampled} GROUP BY k"
        for total, sampled in (
            *[("sum(v)", ""), ("sum(m)", ""), ("avg(m)", "")],
            ("sum(v)", "TABLESAMPLE (100 PERCENT)"),
        )
    ]
    for shape in shapes:
        with setting("spark.sql.ansi.enabled", str(view_is_ansi).lower()):
            spark.sql(f"CREATE OR REPLACE TEMP VIEW report AS {shape}")
        with setting("spark.sql.ansi.enabled", str(not view_is_ansi).lower()):
            if view_is_ansi:
                with pytest.raises(Exception, match=r"OVERFLOW|OUT_OF_RANGE"):
                    ss.sql("SELECT * FROM report").collect()
            assert_same(spark, "SELECT * FROM report WHERE k > " + str(int(view_is_ansi)))
            assert rewritten(verdicts()[-1:])


@classic
@pytest.mark.parametrize(
    "cast",
    [
        "array(make_dt_interval(0, u)) AS array<interval day>",
        "struct(array(make_dt_interval(0, 0, u))) AS struct<col1: array<interval hour>>",
        "array(u / 7) AS array<int>",
    ],
)
def test_a_cast_inside_a_nested_value_changes_it(spark, cast):
    assert_same(spark, f"SELECT count(DISTINCT cast({cast})) FROM t")


def test_bad_arguments(spark):
    for call, message in (
        (lambda: ss.sql("SELECT rand({seed})", seed=3), "another name"),
        (lambda: ss.sql("SELECT {seed}, {n}", seed=3, n=1), "another name"),
        (lambda: ss.sql("SELECT 1", spark="local"), "SparkSession"),
        (lambda: ss.sql("SELECT 1", exact=1), "exact"),
        (lambda: ss.sql("SELECT 1", precision=3), "precision"),
        (lambda: ss.sql("SELECT 1", seed=-1), "seed"),
        (lambda: ss.sql(spark.range(1)), "use approximate"),
        (lambda: ss.approximate("SELECT 1"), "use sql"),
    ):
        with pytest.raises(ss.SketchError, match=message):
            call()
