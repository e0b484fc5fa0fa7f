"""Counting before a join gives Spark's answer, whatever the join keeps, drops or repeats."""

import datetime
import itertools
import re

import numpy as np
import pyarrow as pa
import pytest
from helpers import bag, write

import sparksketch as ss
from sparksketch.rewrite.counting import before_join

pytestmark = pytest.mark.classic
BEFORE = "before the join if"
EQUAL, WEEK = "e.day = c.day", "e.day BETWEEN c.day - 6 AND c.day"
MEASURES = """count(DISTINCT u), count(*), count(u), sum(n), sum(price), min(k), max(u),
    count(DISTINCT CASE WHEN e.day = c.day THEN u END), count(*) FILTER (WHERE k = 'a' AND w > 0),
    count(*) FILTER (WHERE u IS NULL), sum(IF(w > 1, n, NULL))"""


@pytest.fixture(scope="module", autouse=True)
def views(spark, tmp_path_factory):
    rng, folder, size = np.random.default_rng(0), tmp_path_factory.mktemp("visits"), 3000
    for day in [*(datetime.date(2026, 1, n) for n in (1, 2, 3, 5, 6, 20)), None]:
        write(
            folder / f"day={day or '__HIVE_DEFAULT_PARTITION__'}" / "a.parquet",
            u=pa.array(rng.integers(0, 1400, size) ** 2 // 1400, mask=rng.random(size) < 0.01),
            many=rng.integers(0, 20_000, size),
            k=rng.choice(["a", "b", None], size).tolist(),
            n=rng.integers(0, 9, size, dtype=np.int32),
            price=pa.array(rng.integers(0, 99, size, dtype=np.int32)).cast(pa.decimal128(12, 2)),
        )
    spark.read.parquet(str(folder)).createOrReplaceTempView("visits")
    spark.sql(
        """SELECT date_add(DATE'2026-01-01', int(nullif(id % 15, 13))) AS day, id % 3 AS w
        FROM range(18)"""
    ).createOrReplaceTempView("dates")


@pytest.fixture(autouse=True)
def small_groups_will_do(monkeypatch, route):
    monkeypatch.setattr(before_join, "FEWEST_ROWS_TO_MERGE", 100)


@pytest.mark.parametrize(
    "query",
    [
        *(
            f"SELECT c.day, {MEASURES} FROM dates c {kind} JOIN visits e ON {on} GROUP BY 1"
            for kind, on in itertools.product(["LEFT", "FULL"], [EQUAL, WEEK])
        ),
        f"SELECT w, {MEASURES} FROM visits e LEFT JOIN dates c ON {WEEK} AND n > 2 GROUP BY 1",
        f"SELECT {MEASURES} FROM visits e, dates c WHERE {WEEK} AND n > 2 AND w = 1",
        f"SELECT {MEASURES} FROM visits e JOIN dates c ON {WEEK} AND w = 7",
        f"""SELECT coalesce(k, 'none'), w, count(DISTINCT u), count(*) FROM visits e RIGHT JOIN
            dates c ON {EQUAL} AND n > 2 WHERE k IS NULL OR k = 'a' GROUP BY 1, 2""",
        " UNION ALL ".join(
            f"SELECT c.day, w, count(*), count(DISTINCT u) FROM dates c LEFT JOIN visits e ON {on} "
            "GROUP BY 1, 2"
            for on in (f"{EQUAL} AND n = w", f"n = w AND {EQUAL}")
        ),
        f"""SELECT n, count(DISTINCT u), sum(IF(w % n = 0, u, NULL)) FILTER (WHERE n <> 0)
            FROM dates c LEFT JOIN visits e ON {EQUAL} GROUP BY 1""",
        """SELECT day, count(DISTINCT u, k) FROM dates FULL JOIN visits USING (day) GROUP BY 1""",
        """SELECT c.day, count(DISTINCT u) FROM (SELECT DISTINCT day FROM visits) c JOIN
            (SELECT DISTINCT day, u FROM visits) e ON e.day BETWEEN dateadd(DAY, -3, c.day)
            AND c.day GROUP BY 1""",
    ],
)
def test_it_is_sparks_answer(spark, caplog, query):
    found, expected = ss.sql(query), spark.sql(query)
    assert (bag(found), found.schema) == (bag(expected), expected.schema)
    assert BEFORE in caplog.text and "not rewritten" not in caplog.text


@pytest.mark.parametrize(
    "measure, key, is_before",
    [
        ("count(DISTINCT many)", "c.day", True),
        ("count(DISTINCT many)", "w", False),  # exact counts cannot be merged
        ("count(DISTINCT coalesce(many, -1))", "c.day", False),  # an empty day has a value
        ("count(DISTINCT many), sum(coalesce(n, 1))", "c.day", False),
        ("count(DISTINCT many), avg(n)", "c.day", False),
    ],
)
def test_exact_counts_are_sparks(spark, caplog, measure, key, is_before):
    query = f"SELECT {key}, {measure} FROM dates c LEFT JOIN visits e ON {EQUAL} GROUP BY 1"
    assert bag(ss.sql(query, exact=True)) == bag(spark.sql(query))
    assert (BEFORE in caplog.text) == is_before


def test_merged_days_give_the_estimate_and_bounds_of_the_joined_rows(monkeypatch, caplog):
    query = f"SELECT c.day, count(DISTINCT many) FROM dates c JOIN visits e ON {WEEK} GROUP BY 1"
    merged = bag(ss.sql(query, with_bounds=True))
    monkeypatch.setattr(before_join, "FEWEST_ROWS_TO_MERGE", 10**9)
    assert bag(ss.sql(query, with_bounds=True)) == merged
    assert caplog.text.count(BEFORE) == 1


def test_a_side_that_is_too_large_for_a_table_is_joined_by_spark(spark, monkeypatch, caplog):
    monkeypatch.setattr(before_join, "MAX_ESTIMATE", 2)
    query = (
        f"SELECT w, count(DISTINCT u), count(*) FROM dates c JOIN visits e ON {EQUAL} GROUP BY 1"
    )
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert BEFORE in caplog.text and "not rewritten" not in caplog.text


def test_only_the_days_in_the_calendars_reach_are_read(spark, caplog):
    query = """SELECT c.day, count(DISTINCT u) FROM dates c LEFT JOIN visits e
        ON e.day > c.day - 3 AND c.day >= e.day WHERE c.day = '2026-01-05' GROUP BY 1"""
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert re.findall(r"(\d+) file", caplog.text) == ["2"]


def test_a_udf_is_given_no_null_that_spark_would_not_give_it(spark):
    spark.udf.register("day_of", lambda day: day.day, "int")
    query = f"""SELECT day_of(e.day), count(DISTINCT u) FROM dates c LEFT JOIN
        (SELECT * FROM visits WHERE day > '2020') e
        ON {EQUAL} WHERE c.day < '2026-01-03' GROUP BY 1"""
    assert bag(ss.sql(query)) == bag(spark.sql(query))
