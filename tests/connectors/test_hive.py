"""Tables of a real Hive metastore."""

import pytest
from helpers import bag, write

import sparksketch as ss

ROWS = "SELECT id, id % 7 AS v FROM range(40)"
SERDE = """ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe'
    WITH SERDEPROPERTIES ('field.delim'=',', 'serialization.format'=',') STORED AS
    INPUTFORMAT 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat'
    OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat'"""


@pytest.mark.parametrize(
    "form, expected",
    [
        ("STORED AS PARQUET", "scan"),
        (
            "STORED AS PARQUET TBLPROPERTIES ('parquet.compression'='GZIP','parquet.page.size'=99)",
            "scan",
        ),
        (SERDE, "scan"),
        ("USING parquet OPTIONS (maxRecordsPerFile 5, partitionOverwriteMode 'dynamic')", "scan"),
        ("USING parquet CLUSTERED BY (v) INTO 3 BUCKETS", "scan"),
        ("USING parquet OPTIONS ('fs.s3a.access.key' 'vended')", "DataFrame"),
        ("STORED AS ORC", "DataFrame"),
    ],
)
def test_options_that_only_affect_writing_cost_nothing(spark, route, form, expected):
    spark.sql("DROP TABLE IF EXISTS plain")
    spark.sql(f"CREATE TABLE plain {form} AS {ROWS}")
    assert (ss.count_distinct(spark.table("plain"), "v").first().estimate, route()) == (7, expected)


def test_partitions_are_the_metastores(spark, tmp_path, route):
    spark.sql(
        "CREATE TABLE parts (v bigint) PARTITIONED BY (day date, tag string) STORED AS PARQUET"
    )
    spark.sql("INSERT INTO parts PARTITION (day='2026-01-01', tag='a,b') VALUES (1), (2)")
    spark.sql("INSERT INTO parts PARTITION (day='2026-01-02', tag=NULL) VALUES (3)")
    write(tmp_path / "day=1999-01-01" / "000000_0", V=[4, 5])  # as Hive names and spells them
    place = f"LOCATION '{tmp_path}/day=1999-01-01'"
    spark.sql(f"ALTER TABLE parts ADD PARTITION (day='2026-01-03', tag='null') {place}")
    root = spark.conf.get("spark.sql.warehouse.dir").removeprefix("file:")
    write(type(tmp_path)(root, "parts", "day=2026-01-04", "tag=x", "unknown.parquet"), v=[6])
    for where in ("true", "day > DATE'2026-01-01'", "tag IS NULL", "tag = 'none'"):
        query = f"SELECT day, tag, count(DISTINCT v), sum(v) FROM parts WHERE {where} GROUP BY 1, 2"
        assert bag(ss.sql(query)) == bag(spark.sql(query))
    assert route.all() == ["scan"] * 4
