"""The rule that an estimate is only ever shown, and that those shown together agree."""

import random
from collections import defaultdict

import numpy as np
import pytest
from helpers import bag, derived, rows, write
from pyspark.sql import functions as F
from rewrite_cases import COUNTS, DECIDING, PRESENTING, make_visits, random_query

import sparksketch as ss
from sparksketch.rewrite.counting import subtotals

pytestmark = pytest.mark.classic


@pytest.fixture(scope="module", autouse=True)
def visits(spark, tmp_path_factory):
    make_visits(spark, tmp_path_factory)


def kinds(query, **options):
    """For each count, "estimate", "exact" or "Spark"."""
    names = {"rewritten as a HyperLogLog": "estimate", "rewritten as an exact": "exact"}
    return [
        next((kind for start, kind in names.items() if f": {start}" in line), "Spark")
        for line in ss.explain(query, **options).split("\n")
    ]


@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT {use} FROM ({COUNTS})" for use in PRESENTING),
        f"SELECT g, n FROM ({COUNTS}) WHERE c > 3 ORDER BY n DESC",
        f"SELECT n FROM ({COUNTS}) ORDER BY g LIMIT 3",
        f"SELECT n, rank() OVER (ORDER BY c) FROM ({COUNTS}) JOIN range(5) ON g = id",
        f"SELECT n FROM ({COUNTS}) UNION ALL SELECT 1",
        "SELECT (SELECT count(DISTINCT u) FROM visits)",
        "SELECT g FROM visits GROUP BY g HAVING approx_count_distinct(u) > 2000",
    ],
)
def test_a_count_that_is_only_shown_is_an_estimate(query):
    assert kinds(query) == ["estimate"]


@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT {use} FROM ({COUNTS})" for use in DECIDING),
        *(f"SELECT {use} FROM ({COUNTS})" for use in ("sum(n)", "max_by(g, n)", "count(n)")),
        f"{COUNTS} HAVING n >= 2000",
        f"{COUNTS} ORDER BY n LIMIT 3",
        f"{COUNTS} ORDER BY n OFFSET 3",
        f"SELECT collect_list(g) FROM ({COUNTS} ORDER BY n)",
        f"SELECT g, monotonically_increasing_id() FROM ({COUNTS} ORDER BY n)",
        f"SELECT n, sum(c) FROM ({COUNTS}) GROUP BY n",
        f"SELECT DISTINCT n FROM ({COUNTS})",
        f"SELECT n FROM ({COUNTS}) EXCEPT SELECT 3",
        f"SELECT * FROM ({COUNTS}) JOIN range(9) ON n = id",
        f"SELECT (SELECT max(id) FROM range(9) WHERE id = n) FROM ({COUNTS})",
        f"SELECT * FROM (SELECT n FROM ({COUNTS}) UNION ALL SELECT 1) WHERE n > 5",
        "SELECT 9 IN (SELECT count(DISTINCT u) FROM visits)",
        "SELECT * FROM range(9) WHERE id < (SELECT count(DISTINCT u) FROM visits)",
        "SELECT assert_true(count(DISTINCT u) > 0) FROM visits",
        "SELECT count(*) FROM (SELECT DISTINCT u FROM visits)",
        "SELECT count(DISTINCT u) FROM visits GROUP BY GROUPING SETS ((g), (h), ())",
    ],
)
def test_any_other_use_makes_a_count_exact(query):
    said = ss.explain(query)
    assert "an exact count because" in said and "HyperLogLog" not in said


@pytest.mark.parametrize(
    "counts, expected",
    [
        ("count(DISTINCT u), count(DISTINCT IF(bought, u, NULL))", ["estimate"] * 2),
        ("count(DISTINCT u), count(DISTINCT u) FILTER (WHERE bought) - 1", ["exact"] * 2),
        ("count(DISTINCT u), count(DISTINCT page) - 1", ["estimate", "exact"]),
        ("count(DISTINCT u), count(DISTINCT u, h)", ["exact"] * 2),
        ("count(DISTINCT u), count(DISTINCT string(u))", ["exact"] * 2),
        ("approx_count_distinct(u), count(DISTINCT u) - 1", ["estimate", "exact"]),
        ("count(DISTINCT u), (SELECT count(DISTINCT u) FROM visits)", ["exact"] * 2),
    ],
)
def test_counts_that_could_contradict_each_other_are_exact(counts, expected):
    assert kinds(f"SELECT g, {counts} FROM visits GROUP BY g") == expected


def test_related_counts_are_found_under_other_names_and_in_other_queries():
    buyers = "SELECT count(DISTINCT b) FROM (SELECT IF(bought, u, NULL) b FROM visits)"
    users = "SELECT count(DISTINCT u) FROM visits"
    assert kinds(f"{users} UNION ALL {buyers}") == ["estimate"] * 2
    assert kinds(f"SELECT ({users}), ({buyers}) > 5") == ["exact"] * 2


def test_exact_names_columns_of_the_result(spark):
    query = """SELECT g, count(DISTINCT u) Users, count(DISTINCT page) pages,
               approx_count_distinct(u) about FROM visits GROUP BY g"""
    assert kinds(query, exact=["users"]) == ["exact", "estimate", "estimate"]
    assert kinds(query, exact=True) == ["Spark", "exact", "exact"]
    assert bag(ss.sql(query, exact=True)) == bag(spark.sql(query))
    found = ss.approximate(spark.sql(query), exact=["Users"], with_bounds=True)
    assert bag(found.select("Users", "Users_lower", "Users_upper")) == bag(
        spark.sql(query).select("Users", "Users", "Users")
    )
    assert bag(found.select("pages")) != bag(spark.sql(query).select("pages"))
    for call in (ss.sql, ss.explain):
        with pytest.raises(ss.SketchError, match=r"'user', which is not among \[g, Users"):
            call(query, exact=["user"])


def test_off_the_scan_an_exact_count_is_sparks_own(spark):
    frame = derived(spark.table("visits")).agg(F.count_distinct("u") - 1, F.count_distinct("page"))
    assert ss.approximate(frame) is frame
    assert "an exact count because it is in a difference" in ss.explain(frame)


def test_random_queries_differ_from_sparks_only_in_shown_estimates(spark):
    rng, differences = random.Random(0), 0
    for _ in range(30):
        query, shown = random_query(rng)
        ours, theirs = (sorted(run(query).collect()) for run in (ss.sql, spark.sql))
        assert [row.g for row in ours] == [row.g for row in theirs], query
        for mine, true in zip(ours, theirs, strict=True):
            for name in true.asDict():
                slack = 0.03 * float(true[name]) if name in shown else None
                assert mine[name] == true[name] or abs(mine[name] - true[name]) <= slack, query
        differences += ours != theirs
    assert differences >= 5


@pytest.mark.parametrize("grouping", ["ROLLUP", "CUBE"])
@pytest.mark.parametrize("is_too_large", [False, True])
def test_a_subtotal_is_between_its_largest_part_and_their_sum(
    spark, monkeypatch, grouping, is_too_large
):
    if is_too_large:
        monkeypatch.setattr("sparksketch.spark.results.SMALL_BYTES", 0)
        monkeypatch.setattr(subtotals, "MOST_ROWS", 0)
    query = f"""SELECT g, h, count(DISTINCT u) n, count(DISTINCT u) FILTER (WHERE bought) buyers
                FROM visits GROUP BY {grouping}(g, h)"""
    found = ss.sql(query, with_bounds=True).collect()
    counts, parts = {(row.g, row.h): row.n for row in found}, defaultdict(list)
    for (g, h), count in counts.items():
        if g is not None:
            parts[(None, h), "g"].append(count)
        if h is not None:
            parts[(g, None), "h"].append(count)
    checked = [(counts[key], some) for (key, _), some in parts.items() if key in counts]
    assert len(checked) > 8 and all(max(some) <= total <= sum(some) for total, some in checked)
    assert all(row.n_lower <= row.n <= row.n_upper and row.buyers <= row.n for row in found)
    assert any(row.n_lower < row.n_upper for row in found) != is_too_large


def test_a_set_that_has_just_turned_dense_is_not_below_its_sparse_subset(tmp_path):
    ids = np.arange(100 * 1540)
    path = write(tmp_path / "a", g=ids.repeat(2) // 1540, u=ids.repeat(2))
    counts = "count(DISTINCT u), count(DISTINCT u) FILTER (WHERE u % 1540 < 1536)"
    found = rows(ss.sql(f"SELECT {counts} FROM parquet.`{path}` GROUP BY g"))
    assert all(users > buyers == 1536 for users, buyers in found)


def test_an_estimate_never_says_that_a_column_with_repeats_has_none(tmp_path):
    ids = np.arange(40 * 5000)
    path = write(tmp_path / "a", g=ids // 5000, id=ids - (ids % 5000 == 1))
    found = rows(ss.sql(f"SELECT count(*), count(DISTINCT id) FROM parquet.`{path}` GROUP BY g"))
    assert max(count for _, count in found) == 4999


def test_an_expression_above_a_distinct_sees_no_negative_zero(spark, tmp_path):
    distinct = f"(SELECT DISTINCT d FROM parquet.`{write(tmp_path / 'a', d=[-0.0, 0.0, 1.0])}`)"
    for query in (
        f"SELECT string(d), count(*) FROM {distinct} GROUP BY 1",
        f"SELECT count(*) FILTER (WHERE string(d) LIKE '-%') FROM {distinct}",
    ):
        assert bag(ss.sql(query)) == bag(spark.sql(query))


def test_a_named_column_that_is_computed_from_an_approximate_count_is_sparks():
    assert kinds("SELECT approx_count_distinct(u) + 1 n FROM visits", exact=["n"]) == ["Spark"]
