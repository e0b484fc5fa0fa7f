"""Shapes of production queries: each gives Spark's answer, on the scan, from only its own files."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pytest
from helpers import bag, write, zipf

import sparksketch as ss

pytestmark = pytest.mark.classic
RANKED = """SELECT * FROM (SELECT c, p, count(*) n,
    {} OVER (PARTITION BY c ORDER BY count(*) DESC{}) r FROM shaped GROUP BY p, c) WHERE r <= 3"""


@pytest.fixture(scope="module", autouse=True)
def views(spark, tmp_path_factory):
    rng, folder, size = np.random.default_rng(0), tmp_path_factory.mktemp("shaped"), 4000
    for day in range(10):
        write(
            folder / f"day={datetime.date(2026, 1, day + 1)}" / "a.parquet",
            u=pa.array(rng.integers(0, 1200, size), mask=rng.random(size) < 0.01),
            c=rng.choice(["de", "fr", "rare", None], size, p=[0.8, 0.19, 0.002, 0.008]).tolist(),
            p=zipf(day, size, 50_000),
            x=rng.choice([0.0, -0.0, np.nan, 1.5], size),
            doc=[f'{{"a": {{"b": "v{n}"}}}}' for n in rng.integers(0, 9, size)],
        )
    spark.read.parquet(str(folder)).createOrReplaceTempView("shaped")
    for name, query in {
        "daily": "SELECT day, c, count(DISTINCT u) users FROM shaped GROUP BY 1, 2",
        "cal": "SELECT date_add(DATE'2026-01-01', int(id)) day, id AS n FROM range(12)",
    }.items():
        spark.sql(query).createOrReplaceTempView(name)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        """SELECT c, count(DISTINCT u), max(u) FROM (SELECT DISTINCT c, u, day FROM shaped)
           GROUP BY 1""",
        """SELECT count(DISTINCT u) FROM (SELECT u, day, sum(p) FROM shaped GROUP BY 1, 2)
           WHERE u > 5""",
        "SELECT DISTINCT count(DISTINCT u) FROM shaped GROUP BY day",
        """SELECT count(*) FROM (SELECT u FROM shaped WHERE p = 5 INTERSECT SELECT u FROM
           shaped WHERE p = 1)""",
        """SELECT c, count(*), count(u) FROM (SELECT c, u FROM shaped EXCEPT SELECT c, u
           FROM shaped WHERE p = 9) GROUP BY 1""",
        """SELECT c, size(collect_set(u)), size(collect_set(day) FILTER (WHERE p = 70))
           FROM shaped GROUP BY 1""",
        """SELECT w, count(DISTINCT u), count(*) FROM shaped, (VALUES 1, 7, 7) v(w) WHERE p
           <= w GROUP BY 1""",
        """SELECT cal.day, count(DISTINCT u), sum(p) FROM cal JOIN shaped e ON e.day
           BETWEEN cal.day - 6 AND cal.day GROUP BY 1""",
        """SELECT get_json_object(doc, '$.a.b'), count(DISTINCT u) FROM shaped WHERE doc
           RLIKE 'v[1-4]' GROUP BY 1""",
        """SELECT regexp_replace(regexp_extract(doc, '(v.)', 1), 'v', 'w'), count(DISTINCT
           u) FROM shaped GROUP BY 1""",
        RANKED.format("row_number()", ", p"),
        RANKED.format("rank()", ""),
        RANKED.format("dense_rank()", ""),
        "SELECT p, count(*) FROM shaped GROUP BY 1 HAVING count(*) > 99",
        "SELECT p, c, max(u) FROM shaped GROUP BY 1, 2 HAVING 50 <= count(u) AND min(u) < 9",
    ],
)
def test_it_is_sparks_answer_on_the_scan(spark, route, caplog, query, exact):
    found, expected = ss.sql(query, exact=exact), spark.sql(query)
    assert (bag(found), found.dtypes) == (bag(expected), expected.dtypes)
    assert set(route.all()) == {"scan"} and "not rewritten" not in caplog.text
    assert "by Spark for each" not in caplog.text


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(DISTINCT u), count(*) FROM (SELECT DISTINCT c, u FROM shaped)",
        "SELECT count(DISTINCT u) FROM (SELECT u FROM shaped GROUP BY 1 HAVING sum(p) > 50000)",
        """SELECT count(*) FROM (SELECT u FROM shaped WHERE p = 5 INTERSECT ALL SELECT u
           FROM shaped)""",
        """SELECT string(x), count(DISTINCT u) FROM (SELECT DISTINCT x, u FROM shaped)
           GROUP BY 1""",
        "SELECT size(collect_set(x)) FROM shaped",
        """SELECT * FROM (SELECT p, count(*) n, sum(count(*)) OVER () FROM shaped GROUP BY
           1) WHERE n > 99""",
        RANKED.format("sum(count(*)) OVER (PARTITION BY c) total, rank()", ""),
        "SELECT * FROM daily LEFT JOIN (SELECT * FROM cal WHERE n = 3) USING (day)",
        "SELECT * FROM daily ANTI JOIN (SELECT * FROM cal WHERE n = 3) USING (day)",
        """SELECT * FROM (SELECT *, sum(users) OVER (ORDER BY day) FROM daily) WHERE day =
           '2026-01-03'""",
    ],
)
def test_no_row_is_dropped_that_the_query_needs(spark, query):
    assert bag(ss.sql(query, exact=True)) == bag(spark.sql(query))


@pytest.mark.parametrize(
    "query, files",
    [
        ("SELECT * FROM daily LIMIT 0", 0),
        ("SELECT * FROM daily d JOIN cal ON d.day = cal.day WHERE cal.day = '2026-01-03'", 1),
        ("SELECT * FROM daily JOIN cal USING (day) WHERE n % 6 = 1", 2),
        (
            """SELECT * FROM (SELECT * FROM cal WHERE day < '2026-01-03') LEFT JOIN daily USING
           (day)""",
            2,
        ),
        (
            """SELECT * FROM (SELECT *, rank() OVER (PARTITION BY day ORDER BY users) FROM
           daily) WHERE day = '2026-01-03'""",
            1,
        ),
        ("SELECT * FROM daily WHERE day = (SELECT min(day) FROM cal)", 1),
    ],
)
def test_only_the_files_that_spark_would_read_are_scanned(spark, route, caplog, query, files):
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert sum(map(int, re.findall(r"(\d+) file", caplog.text))) == files


@pytest.mark.parametrize(
    "query, files",
    [
        ("SELECT * FROM daily WHERE day = (SELECT max(day) FROM loads)", 1),
        ("SELECT * FROM daily WHERE day IN (SELECT day FROM loads)", 2),
        ("SELECT * FROM daily JOIN loads USING (day) WHERE id = 1", 1),
    ],
)
def test_a_table_that_may_change_prunes_and_is_read_once(spark, route, caplog, query, files):
    days = "SELECT id, date_add(DATE'2026-01-01', int(id)) AS day FROM range({}, {})"
    spark.sql(f"CREATE TABLE loads USING parquet PARTITIONED BY (day) {days.format(0, 2)}")
    try:
        spark.sql("ANALYZE TABLE loads COMPUTE STATISTICS")
        found, expected = ss.sql(query), bag(spark.sql(query))
        spark.sql(f"INSERT INTO loads {days.format(2, 4)}")
        assert bag(found) == expected
    finally:
        spark.sql("DROP TABLE loads")
    assert sum(map(int, re.findall(r"(\d+) file", caplog.text))) == files


def test_values_that_spark_has_shuffled_are_counted_by_spark(spark, route):
    query = (
        "SELECT n, count(DISTINCT u) FROM (SELECT u, max(p) n FROM shaped GROUP BY u) GROUP BY 1"
    )
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert not route.all() and "Spark has shuffled" in ss.explain(query)
