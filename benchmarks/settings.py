"""Where the benchmarks keep their data, and how they start Spark."""

from pathlib import Path

DATA = Path(".data").resolve()
SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.memory": "8g",
    "spark.sql.shuffle.partitions": "8",
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
}


def written_by_spark(spark, events, codec="snappy"):
    copy = DATA / ("events-spark" if codec == "snappy" else f"events-{codec}")
    if not (copy / "_SUCCESS").exists():
        spark.read.parquet(events).write.parquet(str(copy), "overwrite", compression=codec)
    return str(copy)
