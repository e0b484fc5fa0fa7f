"""Tables that Iceberg's own connector writes and reads."""

import pytest
from clouds import has_connector
from helpers import bag, everything
from pyspark.sql import functions as F

import sparksketch as ss

pytestmark = pytest.mark.skipif(not has_connector("iceberg"), reason="this Spark has no connector")
ROWS = """
    SELECT id, int(id % 3) AS shop, date_add(DATE'2026-01-01', int(id % 2)) AS day,
           timestamp_seconds(id * 3600) AS ts, named_struct('a', int(id % 5), 'b', 'x') AS s
    FROM range({}, {}, 1, 1)
"""


def path_of(spark, name):
    return f"{spark.conf.get('spark.sql.catalog.ice.warehouse')}/db/{name}"


@pytest.fixture(scope="module", params=[2, 3])
def name(request, spark):
    """Format version 2 has position deletes, and 3 has deletion vectors."""
    table = f"ice.db.v{request.param}"
    modes = ", ".join(f"'write.{kind}.mode'='merge-on-read'" for kind in ("delete", "update"))
    for statement in (
        f"""CREATE TABLE {table} USING iceberg PARTITIONED BY (shop, day)
            TBLPROPERTIES ('format-version'='{request.param}', {modes}) {ROWS.format(0, 90)}""",
        f"DELETE FROM {table} WHERE id % 7 = 0",
        f"ALTER TABLE {table} REPLACE PARTITION FIELD day WITH days(ts)",
        f"INSERT INTO {table} {ROWS.format(90, 120)}",
        f"UPDATE {table} SET id = -id WHERE id % 5 = 0",
        f"ALTER TABLE {table} RENAME COLUMN s.a TO c",
        f"ALTER TABLE {table} ALTER COLUMN s.c TYPE long",
        f"ALTER TABLE {table} ADD COLUMN note string",
    ):
        spark.sql(statement)
    return f"v{request.param}"


def test_its_path_gives_the_connectors_rows(spark, name, either_route):
    assert bag(ss.sample(path_of(spark, name), 1000)) == bag(spark.table(f"ice.db.{name}"))


def test_a_dataframe_takes_the_scan(spark, name, route):
    table = spark.read.option("split-size", 600).table(f"ice.db.{name}")
    first = spark.table(f"ice.db.{name}.history").orderBy("made_current_at").first().snapshot_id
    earlier = spark.sql(f"SELECT * FROM ice.db.{name} VERSION AS OF {first}")
    wheres = ["shop = 1", "day = DATE'2026-01-02' AND id > 20", "shop = 9"]
    for frame in (table, earlier, table.select("s.c"), *map(table.where, wheres)):
        assert bag(ss.sample(frame, 1000)) == bag(frame)
    query = f"SELECT shop, count(DISTINCT id) FROM ice.db.{name} WHERE shop > 0 GROUP BY 1"
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert set(route.all()) == {"scan"}


def test_metadata_is_left_to_the_connector(spark, name, route):
    files = spark.table(f"ice.db.{name}.files").select("file_path")
    for frame in (spark.table(f"ice.db.{name}").select("_pos"), files):
        assert bag(ss.sample(frame, 1000)) == bag(frame)
    assert set(route.all()) == {"DataFrame"}


def test_the_connector_reads_a_path_that_we_cannot(spark, route):
    options = "TBLPROPERTIES ('write.format.default'='orc')"
    spark.sql(f"CREATE TABLE ice.db.orc USING iceberg {options} SELECT * FROM range(3)")
    for source in (path_of(spark, "orc"), spark.table("ice.db.orc")):
        assert (everything(source), route()) == ([(0,), (1,), (2,)], "DataFrame")


def test_a_failure_while_the_scan_is_planned_costs_only_the_scan(spark, route):
    """In format version 1, Iceberg cannot describe files whose partition field was dropped."""
    options = "PARTITIONED BY (shop) TBLPROPERTIES ('format-version'='1')"
    for statement in (
        f"CREATE TABLE ice.db.dropped USING iceberg {options} {ROWS.format(0, 10)}",
        "ALTER TABLE ice.db.dropped DROP PARTITION FIELD shop",
        f"INSERT INTO ice.db.dropped {ROWS.format(10, 11)}",
    ):
        spark.sql(statement)
    assert ss.count_distinct(spark.table("ice.db.dropped"), "id").first().estimate == 11
    assert route() == "DataFrame"


@pytest.mark.parametrize("by_path", [True, False])
def test_a_rollup_follows_its_compactions_and_updates(spark, tmp_path, by_path, either_route):
    options = "TBLPROPERTIES ('write.delete.mode'='merge-on-read')"
    everything_anew = "map('rewrite-all', 'true')"
    spark.sql("DROP TABLE IF EXISTS ice.db.log")
    spark.sql(f"CREATE TABLE ice.db.log USING iceberg {options} {ROWS.format(0, 20)}")
    for statement in (
        f"INSERT INTO ice.db.log {ROWS.format(20, 40)}",
        "DELETE FROM ice.db.log WHERE id < 5",
        f"CALL ice.system.rewrite_data_files(table => 'db.log', options => {everything_anew})",
        "UPDATE ice.db.log SET shop = 7 WHERE id > 30",
    ):
        spark.sql(statement)
        frame = spark.table("ice.db.log").where("id < 99").withColumn("shop", F.abs("shop"))
        source = path_of(spark, "log") if by_path else frame
        ss.rollup(source, tmp_path, time="day", frequency="shop", seal_after=36_500)
        found = ss.query(tmp_path, frequency="shop", items=[0, 1, 2, 7]).where("estimate > 0")
        exact = spark.table("ice.db.log").groupBy("shop").agg(F.count("*"))
        assert bag(found.select("shop", "estimate")) == bag(exact)


def test_a_batch_of_its_table_counts_once_in_either_order(spark, tmp_path):
    spark.sql(f"CREATE TABLE ice.db.loaded USING iceberg {ROWS.format(0, 10)}")
    table, options = spark.table("ice.db.loaded"), {"time": "day", "distinct": "id"}
    ss.rollup(table, tmp_path, batch="backfill", **options)
    ss.rollup(table, tmp_path, **options)
    assert ss.query(tmp_path, rows=True).first().rows == 10
    with pytest.raises(ss.SketchError, match="would count its rows again"):
        ss.rollup(table, tmp_path, batch="again", **options)


def test_explain_runs_no_statement_under_its_sql_extension(spark):
    spark.sql("CREATE TABLE ice.db.kept USING iceberg SELECT * FROM range(3)")
    for statement in ("DELETE FROM ice.db.kept", "DROP TABLE ice.db.kept"):
        ss.explain(statement)
    assert spark.table("ice.db.kept").count() == 3
