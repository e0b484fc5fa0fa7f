"""What `ss.sql` and `ss.explain` take: statements, arguments and sessions."""

import pytest
from helpers import HAS_THETA, rows, write
from pyspark.sql import functions as F
from sql_cases import rewritten

import sparksketch as ss

pytestmark = pytest.mark.usefixtures("sql_tables")
classic = pytest.mark.classic


@classic
def test_a_statement_is_rewritten_and_runs_once(spark, verdicts, tmp_path):
    query = "SELECT count(DISTINCT user) n FROM big WHERE id >= {}"
    estimate = ss.count_distinct(spark.table("big"), "user").first().estimate
    create = f"CREATE TABLE counts USING parquet LOCATION '{tmp_path}/counts' AS {query.format(0)}"
    assert ": rewritten" in ss.explain(create) and not spark.catalog.tableExists("counts")
    try:
        ss.sql(create)
        # Spark 3.5.1 itself binds no other parameter beside one in IDENTIFIER.
        name = "counts" if spark.version == "3.5.1" else "IDENTIFIER(:t)"
        ss.sql(f"INSERT INTO {name} {query.format(':least')}", args={"t": "counts", "least": 0})
        ss.sql(f"WITH q AS ({query.format('?')}) INSERT INTO counts TABLE q;", args=[0])
        assert len(rewritten(verdicts())) == 3
        ss.approximate(ss.sql("INSERT INTO counts VALUES (1)"))
        with pytest.raises(Exception, match="nope"):
            ss.explain("INSERT INTO counts SELECT nope FROM t")
        assert "not rewritten" in ss.explain("DROP TABLE counts")
        with pytest.raises(Exception, match=r"(?i)overwrite"):
            ss.sql("INSERT OVERWRITE counts SELECT count(DISTINCT n) FROM counts")
        with pytest.raises(ss.SketchError, match="with_bounds"):
            ss.sql(f"INSERT INTO counts {query.format(0)}", with_bounds=True)
        assert sorted(rows(spark.table("counts"))) == [(1,), *[(estimate,)] * 3]
    finally:
        spark.sql("DROP TABLE IF EXISTS counts")


@classic
def test_explain_names_the_route_and_runs_nothing(spark):
    tracker = spark.sparkContext.statusTracker()
    before = max(tracker.getJobIdsForGroup(), default=0)
    said = ss.explain(
        """SELECT count(DISTINCT u) FROM t UNION ALL SELECT count(DISTINCT name) FROM d
           UNION ALL (SELECT j FROM t GROUP BY 1 ORDER BY count(*) DESC LIMIT 2)
           UNION ALL (SELECT id FROM t ORDER BY rand() LIMIT 2); /* ; */ -- end"""
    )
    assert [line.split(": ")[1] for line in said.split("\n")] == [
        "rewritten as a HyperLogLog because it is only shown, on the scan route",
        "rewritten as a HyperLogLog because it is only shown, on the DataFrame route",
        "rewritten as a certified top-k unless the counts are too even, a weight is negative "
        "or too few groups have a count, on the scan route",
        "rewritten as a sample, on the scan route",
    ]
    assert max(tracker.getJobIdsForGroup(), default=0) == before


@classic
def test_a_with_table_that_is_used_twice_is_computed_once(route):
    ss.sql("WITH c AS (SELECT k, count(DISTINCT u) FROM t GROUP BY k) SELECT * FROM c, c e")
    assert route.all() == ["scan"]


def test_it_takes_the_arguments_of_spark_sql(spark, connect, verdicts):
    t, views = spark.table("t"), len(spark.catalog.listTables())
    query = "SELECT count(DISTINCT {c}), '{{}}' FROM {t} WHERE id > :n AND s <> {s} AND j < {j}"
    values = {"t": t, "c": F.col("u"), "s": "it's", "j": 3}
    assert rows(ss.sql(query, {"n": 280}, **values)) == rows(spark.sql(query, {"n": 280}, **values))
    assert rows(ss.sql("SELECT count(DISTINCT id), '{x}' FROM range(?)", [4])) == [(4, "{x}")]
    assert len(rewritten(verdicts())) == (0 if connect and not HAS_THETA else 2)
    assert (": rewritten" in ss.explain(query, {"n": 280}, **values)) == (HAS_THETA or not connect)
    assert len(spark.catalog.listTables()) == views
    assert rows(ss.sql("SELECT count(DISTINCT id) FROM big", exact=True)) == [(30_000,)]


@classic
def test_a_statement_takes_values_too(spark, verdicts, tmp_path):
    statement = "INSERT OVERWRITE DIRECTORY {path} USING parquet SELECT count(DISTINCT j) FROM {t}"
    ss.sql(statement, path=str(tmp_path), t=spark.table("t"))
    assert rewritten(verdicts()) and rows(spark.read.parquet(str(tmp_path))) == [(3,)]


@classic
def test_it_reads_the_views_of_the_given_session_or_of_a_streams_batch(spark, tmp_path):
    query, found = "SELECT count(DISTINCT id) FROM t", []
    other = spark.newSession()
    other.range(5).createOrReplaceTempView("t")
    assert rows(ss.sql(query, spark=other)) == [(5,)]

    def count(batch, _):
        batch.createOrReplaceTempView("t")
        found.extend(rows(ss.sql(query)) + rows(ss.sql(query, spark=batch.sparkSession)))

    write(tmp_path / "in" / "a.parquet", id=range(7))
    stream = spark.readStream.schema("id long").parquet(str(tmp_path / "in")).writeStream
    stream = stream.option("checkpointLocation", str(tmp_path / "progress")).foreachBatch(count)
    stream.trigger(availableNow=True).start().awaitTermination()
    assert found == [(7,), (7,)]
    assert rows(ss.sql(query)) == [(300,)]
