"""Tables that Delta's own connector writes and reads."""

import pytest
from clouds import has_connector
from helpers import bag
from pyspark.sql import functions as F

import sparksketch as ss

pytestmark = pytest.mark.skipif(not has_connector("delta-spark"), reason="this Spark has none")
ROWS = """
    SELECT id, int(id % 3) AS shop, date_add(DATE'2026-01-01', int(id % 2)) AS day,
           nullif(concat('a %,', id % 2), 'a %,0') AS tag,
           named_struct('a', int(id % 5), 'b', 'x') AS s
    FROM range({}, {}, 1, 1)
"""


@pytest.fixture(scope="module", params=["none", "name", "id"])
def table(request, spark):
    name, mode = f"mapped_by_{request.param}", f"'delta.columnMapping.mode'='{request.param}'"
    changes = [
        "RENAME COLUMN s.a TO c",
        "RENAME COLUMN shop TO store",
        "RENAME COLUMN id TO shop",
        "RENAME COLUMN shop TO id",
        "DROP COLUMN day",
        "ADD COLUMN day date",
    ]
    for statement in (
        f"""CREATE TABLE {name} USING delta PARTITIONED BY (shop, tag)
            TBLPROPERTIES ('delta.enableDeletionVectors'='true', {mode}) {ROWS.format(0, 90)}""",
        f"DELETE FROM {name} WHERE id % 7 = 0",
        f"UPDATE {name} SET id = -id WHERE id % 5 = 0",
        *(f"ALTER TABLE {name} {change}" for change in changes if request.param == "name"),
    ):
        spark.sql(statement)
    return name


def test_it_takes_the_scan_at_the_version_that_spark_resolved(spark, table, route):
    path = spark.sql(f"DESCRIBE DETAIL {table}").first().location
    now, loaded = spark.table(table), spark.read.format("delta").option("versionAsOf", 1).load(path)
    first = spark.sql(f"SELECT * FROM {table} VERSION AS OF 0")
    for source in (now, loaded, first, now.where("tag IS NULL AND id > 20"), now.where("id > 999")):
        assert bag(ss.sample(source, 1000)) == bag(source)
    query = f"SELECT tag, count(DISTINCT id), count(*) FROM {table} GROUP BY 1"
    assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert bag(ss.sample(path, 1000)) == bag(now)
    assert set(route.all()) == {"scan"}


def test_metadata_and_vended_settings_are_left_to_the_connector(spark, table, route):
    path = spark.sql(f"DESCRIBE DETAIL {table}").first().location
    own = spark.read.format("delta").option("fs.s3a.access.key", "vended").load(path)
    named = spark.table(table).select(F.col("_metadata.file_name").alias("id"))
    for frame in (named, spark.table(table).where("_metadata.file_size > 0"), own):
        assert bag(ss.sample(frame.select("id"), 1000)) == bag(frame.select("id"))
    assert set(route.all()) == {"DataFrame"}


def test_a_rollup_follows_its_deletes(spark, tmp_path):
    options = "TBLPROPERTIES ('delta.enableDeletionVectors'='true')"
    spark.sql(f"CREATE TABLE rolled USING delta {options} {ROWS.format(0, 20)}")
    for statement, rows in (("OPTIMIZE rolled", 20), ("DELETE FROM rolled WHERE id < 5", 15)):
        spark.sql(statement)
        ss.rollup(spark.table("rolled"), tmp_path, time="day", distinct="id", seal_after=36_500)
        assert ss.query(tmp_path, rows=True).first().rows == rows
