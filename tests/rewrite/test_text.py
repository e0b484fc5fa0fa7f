"""The rewrite of SQL text for Spark Connect: which counts it takes, and what they become."""

import logging
import random

import pytest
from helpers import HAS_THETA, OLD_SPARK, bag, rows
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F
from rewrite_cases import COUNTS, DECIDING, PRESENTING, make_visits, random_query

import sparksketch as ss
from sparksketch.rewrite.steps import Options
from sparksketch.rewrite.text import running
from sparksketch.rewrite.text.shown import with_shown_counts_sketched
from sparksketch.rewrite.text.tokens import Statement, Tokens
from sparksketch.spark.session import is_classic


def sketched(query, columns=("g", "c", "n"), args=None):
    """The new statement, or None if it is untouched."""
    try:
        found = with_shown_counts_sketched(Tokens(Statement(query, args)), columns, Options())
    except ss.SketchError:
        return None
    return found.statement if found.statement.text != query else None


@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT 1, 2, {use} AS x FROM ({COUNTS})" for use in PRESENTING if "decimal" not in use),
        f"SELECT * FROM ({COUNTS}) WHERE c > 3 ORDER BY n DESC",
        f"{COUNTS} HAVING count(*) > 3 ORDER BY g LIMIT 3",
        f"{COUNTS} ORDER BY count(DISTINCT u) DESC, 3",
        f"WITH w(a, b, x) AS ({COUNTS}) SELECT w.a, id, w.x FROM w JOIN range(5) ON a = id",
        f"SELECT * FROM ({COUNTS}) JOIN names USING (g)",
        f"{COUNTS} UNION ALL SELECT 1, 2, 3",
        "SELECT 1, 2, (SELECT count(DISTINCT u) FROM visits)",
        "SELECT a, 1, count(DISTINCT x) FROM t LATERAL VIEW explode(xs) AS x GROUP BY ALL",
    ],
)
def test_a_count_that_is_only_shown_is_replaced(query):
    assert "theta_sketch_agg" in sketched(query).text


@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT g, n, {use} FROM ({COUNTS})" for use in DECIDING),
        *(f"SELECT g, count(DISTINCT u) n, {use} FROM t GROUP BY g" for use in DECIDING),
        *(
            f"{COUNTS} {ending}"
            for ending in (
                *("HAVING n > 5", "HAVING count(DISTINCT u) > 5", "HAVING COUNT(distinct t.U) > 5"),
                *("ORDER BY 3 LIMIT 1", "ORDER BY ALL LIMIT 1", "ORDER BY `N` OFFSET 1"),
                *('ORDER BY "n" LIMIT 1', "SORT BY n LIMIT 1", "ORDER BY ? LIMIT 1", "${rest}"),
                *("ORDER BY rand(1)", "WITH ROLLUP", "UNION SELECT 1, 2, 3", "|> WHERE n > 5"),
                "/*/* a */ -- */ HAVING n = 300",
                *("QUALIFY rank() OVER (ORDER BY n) = 1", "ORDER BY IDENTIFIER('n') LIMIT 1"),
            )
        ),
        *(
            f"SELECT * FROM ({COUNTS}) a {ending}"
            for ending in (
                *(
                    "JOIN t USING (n)",
                    "NATURAL JOIN t",
                    "TABLESAMPLE (2 ROWS)",
                    "ORDER BY 3 LIMIT 1",
                ),
                *("WHERE EXISTS (SELECT 1 FROM t WHERE x = n)", "WHERE hash(a.*) > 0"),
                *(", LATERAL (SELECT n + 1)", "LATERAL VIEW explode(array(n)) AS x"),
            )
        ),
        f"SELECT * FROM (SELECT n * 2 FROM ({COUNTS})) WHERE `(n * 2)` > 5",
        f"SELECT * FROM ({COUNTS}) a(x, y, z) WHERE z > 5",
        f"SELECT DISTINCT * FROM ({COUNTS})",
        f"SELECT g, 1, sum(c) FROM ({COUNTS}) GROUP BY g, n",
        f"WITH w AS ({COUNTS}) SELECT * FROM w WHERE g IN (SELECT g FROM w ORDER BY n LIMIT 1)",
        f"SELECT g, n, row_number() OVER (ORDER BY 1) FROM ({COUNTS} ORDER BY n)",
        "SELECT g, 1, (SELECT count(DISTINCT u) FROM visits WHERE h = g) FROM t",
        "SELECT g, count(DISTINCT u), count(DISTINCT u, h) FROM visits GROUP BY g",
        "SELECT g, count(DISTINCT u), size(collect_set(u)) FROM visits GROUP BY g",
        f"{COUNTS} UNION ALL SELECT 0, 0, count(*) FROM (SELECT DISTINCT u FROM visits)",
        f"{COUNTS} UNION ALL SELECT 0, 0, count(DISTINCT u) FROM visits",
        "SELECT g, count(DISTINCT u), sum(DISTINCT h) FROM visits GROUP BY g",
        "SELECT g, count(DISTINCT u), count(DISTINCT h) - 1 FROM visits GROUP BY g",
        *(
            f"WITH w AS (SELECT g, count(DISTINCT u) n FROM t GROUP BY g) {query}"
            for query in (
                "SELECT posexplode(a), n FROM w ORDER BY 3 LIMIT 2",
                "SELECT *, 1 FROM (SELECT 1 g) JOIN w USING (g) ORDER BY 2 LIMIT 2",
                "SELECT stack(1, 2, 3), n FROM w ORDER BY 3 LIMIT 2",
                "SELECT 1, * FROM (SELECT g, cast((n) AS double) FROM w) WHERE n > 9",
                "SELECT 1, * FROM (SELECT g, (2 * n) FROM w) WHERE `(2 * n)` > 9",
                "SELECT 1, * FROM (SELECT 1 a, 'x' UNION ALL SELECT * FROM w) WHERE x > 9",
                "SELECT 1, * FROM (SELECT g, n session_user FROM w) WHERE session_user > 9",
                "SELECT /*+ REPARTITION_BY_RANGE(8, n) */ 1, * FROM w LIMIT 2",
                "SELECT 1, * FROM w -- \\\n /* \nWHERE n > 9 -- */",
            )
        ),
        "SELECT count(DISTINCT u FROM",
    ],
)
def test_any_other_count_is_untouched(query):
    assert sketched(query) is None


def test_only_the_counts_change_and_markers_keep_their_values():
    before, after = "/* count(DISTINCT a) */ select /*+ X */ ?,\n\t", " n, '?' -- é\nFROM t WHERE ?"
    count = "Count ( distinct IF(a > ?, b, NULL) -- c\n) filter (where c = ?)"
    text, args = sketched(before + count + after, "anb", [1, 2, 3, 4])
    assert text.startswith(before) and text.endswith(after) and count in text
    markers = [part[-3:] for part in text.removeprefix(before).removesuffix(after).split(" ?")[:-1]]
    assert args == [1, *({"a >": 2, "c =": 3}[marker] for marker in markers), 4]


@pytest.fixture(scope="module")
def visits(spark, tmp_path_factory):
    make_visits(spark, tmp_path_factory)
    spark.sql(f"CREATE OR REPLACE TEMP VIEW per_group AS {COUNTS}")
    return spark.table("visits")


@pytest.fixture
def on_connect(visits, connect):
    if not (connect and HAS_THETA):
        pytest.skip("needs Spark Connect 4.1 or later")


WIDE = ", ".join(f"{n} AS x{n}" for n in range(30))

RANDOM_COUNTS = """SELECT g, count(DISTINCT u) n, approx_count_distinct(h) a FROM visits
    WHERE rand() < 2 GROUP BY g"""


@pytest.mark.parametrize(
    "query, bounded",
    [
        (f"{COUNTS} HAVING n > 5 ORDER BY n LIMIT 3", ["n"]),
        ("SELECT n AS `a, b`, n + 1, -n, c FROM per_group", ["a, b"]),
        (f"SELECT {WIDE}, count(DISTINCT u, h) FILTER (WHERE bought) n, 1 y FROM visits", ["n"]),
        ("SELECT approx_count_distinct(u) a, count(DISTINCT u) * 2, count(u) FROM visits", ["a"]),
        ("SELECT count(*) n FROM (SELECT DISTINCT u FROM visits)", ["n"]),
        (f"WITH w AS ({COUNTS}) SELECT a.n x, b.n y, b.c FROM w a JOIN w b USING (g)", ["x", "y"]),
        ("SELECT n, n m FROM per_group UNION ALL SELECT count(DISTINCT h), 1 FROM visits", ["n"]),
        ("SELECT bigint(count(DISTINCT u)) n FROM visits", ["n"]),
        ("SELECT g `:(`, n `n (7d`, c `]` FROM per_group ORDER BY 2", ["n (7d"]),
        (
            "SELECT coalesce(g, count(DISTINCT u)), count(DISTINCT u) n FROM visits GROUP BY g",
            ["n"],
        ),
        ("SELECT count(DISTINCT u) IN (1), -count(DISTINCT u), ~count(DISTINCT u) FROM visits", []),
        (
            "SELECT concat(':(', g), count(DISTINCT split(string(u), '[(]|\\\\)')[0]) `[n`,"
            " count(DISTINCT h) FILTER (WHERE string(g) != ' AS (') m FROM visits GROUP BY 1",
            ["[n", "m"],
        ),
        (
            "WITH w AS (SELECT CAST(g + 1 AS int), h `(`, count(DISTINCT u) FROM visits"
            " GROUP BY 1, 2) SELECT * FROM w UNION ALL SELECT * FROM w",
            ["count(DISTINCT u)"],
        ),
        ("SELECT try_cast(n AS bigint) n, bigint(bigint(n)) m FROM per_group", ["n", "m"]),
        ("SELECT count(DISTINCT u) n, concat_ws('], [', max(g), min(g)) FROM visits", ["n"]),
        ("SELECT g `Order #1, new`, n FROM per_group", ["n"]),
        ("SELECT n FROM per_group LIMIT 0", ["n"]),
        ("SELECT n FROM per_group TABLESAMPLE (50 PERCENT) REPEATABLE (1)", ["n"]),
        ("SELECT count(*) n FROM (SELECT g, g + 1 FROM visits GROUP BY g)", ["n"]),
        ("SELECT count(*) n FROM (SELECT g, stddev(u) FROM visits GROUP BY g)", []),
        *(
            (f"SELECT count(*) n, {call} FROM (SELECT DISTINCT g, u FROM visits)", [])
            for call in ("count_if(u > 9)", "max_by(g, u)", "percentile(u, 0.5)", "bool_or(g = 1)")
        ),
        (
            "SELECT count(*) `All (distinct u)` FROM (SELECT g `max(g)` FROM visits GROUP BY g)",
            ["All (distinct u)"],
        ),
        (f"WITH w AS ({RANDOM_COUNTS}) SELECT a.n, b.a, b.g FROM w a, w b", ["n", "a"]),
        (
            "WITH w AS (SELECT DISTINCT u FROM visits WHERE rand() < 2)"
            " SELECT count(*) n FROM w UNION ALL SELECT count(*) FROM w",
            ["n"],
        ),
        *(
            (f"SELECT count(*) n FROM (SELECT DISTINCT g FROM visits) WHERE {test}", ["n"])
            for test in ("rand() < 0.5", "g IN (SELECT id FROM range(3))")
        ),
        ("SELECT count(*) n FROM (SELECT g, rand() FROM visits GROUP BY g)", ["n"]),
        ("SELECT count(*) n FROM (WITH w AS (FROM visits) SELECT DISTINCT g FROM w)", ["n"]),
        (f"{COUNTS} ORDER BY rand() LIMIT 3", ["n"]),
        ("WITH w AS (SELECT 'Store #912345, A' t, n, c FROM per_group) FROM w", ["n"]),
        ("SELECT count(DISTINCT u) `Store #1, all`, sum(g) FROM visits", ["Store #1, all"]),
        ("WITH w AS (FROM range(2), (SELECT n FROM per_group)) SELECT * FROM w", ["n"]),
        ("SELECT count(*) n FROM (SELECT bit_count(u) FROM visits GROUP BY 1)", ["n"]),
        ("SELECT count(*) n FROM (SELECT 1 FROM visits HAVING true)", []),
        (
            "SELECT count(*) n, 'All (distinct g)' FROM (SELECT DISTINCT g FROM visits"
            " WHERE from_json(string(g), 'b decimal(9, 2)').b IS NULL)",
            ["n"],
        ),
        ("SELECT DISTINCT n FROM per_group", []),
        ("SELECT sum(n) FROM per_group", []),
    ],
)
def test_the_columns_do_not_depend_on_the_kind_of_session(spark, visits, query, bounded):
    plain = spark.sql(query)
    expected = [
        c + end for c in plain.columns for end in ("", "_lower", "_upper")[: 1 + 2 * (c in bounded)]
    ]
    assert ss.sql(query, with_bounds=True).columns == expected
    assert ss.approximate(plain, with_bounds=True).columns == expected


def test_a_count_in_a_random_with_table_is_its_own_bounds(spark, visits):
    query = f"WITH w AS ({RANDOM_COUNTS}) SELECT g, a.n, b.a FROM w a JOIN w b USING (g)"
    expected = [(g, n, n, n, a, None, None) for g, n, a in sorted(rows(spark.sql(query)))]
    assert sorted(rows(ss.sql(query, with_bounds=True))) == expected


@pytest.mark.skipif(not HAS_THETA, reason="Spark has recursion from 4.1")
def test_a_recursive_with_table_hides_no_other_count(visits):
    query = """WITH RECURSIVE w AS (SELECT count(DISTINCT h) n FROM visits),
        r(i) AS (SELECT n FROM w UNION ALL SELECT i + 1 FROM r WHERE i < 3) SELECT * FROM r, w"""
    assert sorted(rows(ss.sql(query, with_bounds=True))) == [(2, 2, 2, 2), (3, 2, 2, 2)]


def test_a_sample_of_counts_keeps_their_bounds_and_its_rows(spark, visits):
    counts = "SELECT g, count(DISTINCT u) n, count(DISTINCT h) few FROM visits GROUP BY g"
    ranked = f"SELECT *, row_number() OVER (PARTITION BY g % 2 ORDER BY rand()) r FROM ({counts})"
    whole = set(rows(ss.sql(counts, precision=8, with_bounds=True)))
    for query in (f"{counts} ORDER BY rand() LIMIT 2", f"SELECT * FROM ({ranked}) WHERE r = 1"):
        drawn = ss.sql(query, precision=8, seed=1, with_bounds=True).drop("r")
        assert len(rows(drawn)) == 2 and set(rows(drawn)) <= whole
        if is_classic(spark):
            plain = ss.sql(query, precision=8, seed=1)
            assert bag(drawn.select("g", "n", "few")) == bag(plain.drop("r"))


def test_a_string_in_a_view_gives_no_estimate_exact_bounds(spark, visits):
    spark.sql(
        """CREATE OR REPLACE TEMP VIEW stores AS WITH w AS (SELECT 'Store #912345, A' t,
        count(DISTINCT h) n, approx_count_distinct(u) a FROM visits)
        SELECT a FROM w"""
    )
    found = ss.sql("FROM stores", with_bounds=True).first().asDict()
    assert found.get("a_lower") != found["a"]


def test_no_label_of_a_dataframe_hides_a_count(visits):
    counted = visits.select("h").distinct().agg(F.count("*"), F.lit("sum(amount)"))
    assert rows(ss.approximate(counted, with_bounds=True)) == [(2, 2, 2, "sum(amount)")]


def test_dropping_duplicates_makes_a_distinct_count_only_by_every_column(spark, visits):
    numbers = spark.range(3).distinct().groupBy().count()
    assert rows(ss.approximate(numbers, with_bounds=True)) == [(3, 3, 3)]
    joined = visits.select("g", "u").crossJoin(spark.range(2))
    for frame, added in ((visits, 0), (visits.select("g", "u"), 2), (joined, 0)):
        counted = frame.dropDuplicates(["u", "g"]).groupBy("g").count()
        assert len(ss.approximate(counted, with_bounds=True).columns) == 2 + added


@pytest.mark.skipif(OLD_SPARK, reason="it does not keep a cached query")
def test_a_cached_count_has_bounds_and_is_read_from_the_cache(spark, visits, setting, capsys):
    query = """WITH w AS (SELECT h, count(DISTINCT u) n, approx_count_distinct(g) a FROM visits
        GROUP BY h) SELECT * FROM w"""
    cached = spark.sql(query).cache()
    try:
        expected = [(h, n, n, n, a, None, None) for h, n, a in sorted(rows(cached))]
        with setting("spark.sql.maxPlanStringLength", 200):
            found = ss.approximate(cached, with_bounds=True)
        assert sorted(rows(found)) == expected
        # Spark Connect 4.0 does not find a WITH query in its cache.
        ours, sparks = (f.explain() or capsys.readouterr().out for f in (found, cached))
        assert ("InMemoryTableScan" in ours) == ("InMemoryTableScan" in sparks)
    finally:
        cached.unpersist()


@pytest.mark.skipif(OLD_SPARK, reason="it does not keep a cached query")
def test_a_count_of_cached_distinct_rows_has_bounds(visits):
    cached = visits.select("h").distinct().cache()
    try:
        assert rows(ss.approximate(cached.groupBy().count(), with_bounds=True)) == [(2, 2, 2)]
    finally:
        cached.unpersist()


def test_explain_runs_no_short_statement(spark, setting):
    spark.sql("CREATE DATABASE elsewhere")
    try:
        with setting("my.mark", "1"):
            for statement in ("USE elsewhere", "RESET my.mark"):
                assert "not a query" in ss.explain(statement)
            assert (spark.catalog.currentDatabase(), spark.conf.get("my.mark")) == ("default", "1")
    finally:
        spark.sql("USE default")
        spark.sql("DROP DATABASE elsewhere")


def test_a_table_is_not_overwritten_from_itself(spark, tmp_path):
    place = f"USING parquet LOCATION '{tmp_path}/t'"
    spark.sql(f"CREATE TABLE itself {place} AS SELECT id, id % 2 g FROM range(10)")
    try:
        with pytest.raises(AnalysisException, match="overwrite"):
            ss.sql("INSERT OVERWRITE itself SELECT count(DISTINCT id), g FROM itself GROUP BY g")
        assert spark.table("itself").count() == 10
    finally:
        spark.sql("DROP TABLE itself")


def test_no_string_hides_a_count(spark, visits):
    query = r"SELECT count(DISTINCT h) FILTER (WHERE ':(' > '') n, 'a\n+- b' x FROM visits"
    assert rows(ss.sql(query, with_bounds=True)) == [(2, 2, 2, "a\n+- b")]
    query = """SELECT count(*), 'max(x)' FROM (SELECT h, "count(*)" FROM visits GROUP BY h)"""
    assert rows(ss.sql(query, with_bounds=True)) == [(2, 2, 2, "max(x)")]


def test_a_missing_count_has_no_bounds(spark, visits):
    query = """SELECT n FROM range(9, 10)
        LEFT JOIN (SELECT h, count(DISTINCT u) n FROM visits GROUP BY h) ON id = h"""
    assert rows(ss.sql(query, with_bounds=True)) == [(None, None, None)]


def test_an_interval_beside_a_count_keeps_its_type(spark, visits):
    day = "date_add(DATE'2026-01-01', int(g))"
    query = f"SELECT h, count(DISTINCT g), max({day}) - min({day}) FROM visits GROUP BY h"
    found, expected = ss.sql(query), spark.sql(query)
    assert (bag(found), found.dtypes) == (bag(expected), expected.dtypes)


def test_a_dataframe_is_said_once_to_be_left_alone(on_connect, visits, caplog):
    running._say_once.cache_clear()
    frame = visits.groupBy().agg(F.count_distinct("h").alias("n"))
    assert ss.approximate(frame) is frame
    assert rows(ss.approximate(frame, with_bounds=True)) == [(2, 2, 2)]
    assert caplog.text.count("cannot rewrite") == 1


def test_random_queries_differ_from_sparks_only_in_shown_estimates(on_connect, spark):
    rng, differences = random.Random(1), 0
    for _ in range(25):
        query, shown = random_query(rng)
        ours, theirs = ss.sql(query, precision=10), spark.sql(query)
        assert ours.dtypes == theirs.dtypes
        for mine, true in zip(sorted(ours.collect()), sorted(theirs.collect()), strict=True):
            for name, value in true.asDict().items():
                assert mine[name] == value or (name in shown and 0.85 < mine[name] / value < 1.15)
            differences += mine != true
    assert differences >= 10


def test_estimates_agree_and_their_bounds_hold(on_connect, spark):
    query = """SELECT id % 150 g, count(DISTINCT id) n,
        count(DISTINCT id) FILTER (WHERE id > 150) m,
        count(DISTINCT IF(id < 9000, id, NULL)) few
        FROM range(300000) GROUP BY 1 ORDER BY g DESC"""
    found = ss.sql(query, precision=8, with_bounds=True).collect()
    assert [row.g for row in found] == list(range(149, -1, -1))
    assert all(row.m <= row.n < 2000 for row in found)
    assert {(row.few, row.few_lower, row.few_upper) for row in found} == {(60, 60, 60)}
    assert sum(row.n_lower <= 2000 <= row.n_upper for row in found) >= 135
    assert len({row.n for row in found}) > 20
    assert spark.conf.get(running.HASHED_GROUPS, None) is None


def test_small_counts_of_every_type_are_exact(on_connect, spark, every_type, caplog):
    caplog.set_level(logging.INFO, "sparksketch")
    table = spark.read.parquet(every_type).selectExpr(
        "*", "collate(IF(int > -9, 'a', 'A'), 'UTF8_LCASE') AS collated"
    )
    query = f"SELECT {', '.join(f'count(DISTINCT `{c}`)' for c in table.columns)} FROM {{t}}"
    found, expected = ss.sql(query, t=table), spark.sql(query, t=table)
    assert (rows(found), found.dtypes) == (rows(expected), expected.dtypes)
    assert caplog.text.count("Theta sketch") == len(table.columns)


def test_exact_names_and_counts_in_views_keep_a_count_exact(on_connect, spark):
    query = """SELECT * FROM (SELECT g, count(DISTINCT u) FROM visits GROUP BY g),
        (SELECT count(DISTINCT page) p FROM visits)"""
    found, true = ss.sql(query, precision=8, exact="count(distinct U)"), spark.sql(query)
    assert bag(found.drop("p")) == bag(true.drop("p")) and bag(found) != bag(true)
    assert bag(ss.sql(query, precision=8, exact=True)) == bag(true)
    for table, values in (("per_group", {}), ("{t}", {"t": spark.sql(COUNTS)})):
        both = f"SELECT g, n FROM {table} UNION ALL SELECT -1, count(DISTINCT u) FROM visits"
        assert "inside a view" in ss.explain(both, **values)
    both = "SELECT (SELECT count(*) FROM {t}), count(DISTINCT u) FROM visits"
    assert "inside a view" in ss.explain(both, t=spark.table("visits").select("u").distinct())


def test_a_statement_is_rewritten_and_runs_once(on_connect, spark, setting, tmp_path):
    query = "SELECT h, count(DISTINCT u) n FROM visits WHERE g >= {} GROUP BY h"
    create = f"CREATE TABLE totals USING parquet LOCATION '{tmp_path}/t' AS {query.format(0)}"
    assert ": rewritten" in ss.explain(create) and not spark.catalog.tableExists("totals")
    try:
        ss.sql(create, precision=8)
        ss.sql(
            f"WITH q AS ({query.format('?')}) INSERT INTO IDENTIFIER(?) SELECT * FROM q;",
            [0, "totals"],
            precision=8,
        )
        assert "not rewritten" in ss.explain("DROP TABLE totals")
        with setting("my.mode", "OVERWRITE"):
            ss.explain("FROM visits INSERT ${my.mode} totals SELECT 1, 2")
        assert "not rewritten" in ss.explain("INSERT INTO totals SELECT DISTINCT DEFAULT, 1")
        estimates = rows(ss.sql(query.format(0), precision=8))
        assert sorted(rows(spark.table("totals"))) == sorted(estimates * 2)
        assert sorted(estimates) != sorted(rows(spark.sql(query.format(0))))
    finally:
        spark.sql("DROP TABLE IF EXISTS totals")
