"""Time object storage, catalog tables and a table of many files, through the real connectors."""

import logging
import os
import re
import shutil
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq
import table
from measure import BUILT_IN, Case, Peer, Timed, markdown, measure
from settings import DATA, SETTINGS, written_by_spark

import sparksketch as ss
from sparksketch.spark.session import get_session

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import clouds
from proxy import Proxy

DELAY = 0.03  # seconds, added to each request
QUERIES = {
    "distinct count": "SELECT {} FROM {{t}}",
    "report": "SELECT country, {}, count(*), sum(amount) FROM {{t}} GROUP BY 1",
}
OURS, SPARKS = "count(DISTINCT user_id)", "hll_sketch_estimate(hll_sketch_agg(user_id, 14))"
FALLBACK = "spark.sql.objectHashAggregate.sortBased.fallbackThreshold"


def ours(text, load):
    return ss.sql(text.format(OURS), t=load()).collect()


def in_a_bucket(spark, path):
    def sparks(text, load):
        spark.conf.set(FALLBACK, 1000)
        spark.sql(text.format(SPARKS), t=load()).collect()
        spark.conf.unset(FALLBACK)

    with (
        tempfile.TemporaryDirectory(dir=DATA) as folder,
        clouds.seaweedfs(Path(folder)) as port,
        Proxy(port, DELAY) as proxy,
    ):
        (client := clouds.s3_client(port)).create_bucket(Bucket="lake")
        for file in Path(path).glob("*.parquet"):
            client.upload_file(str(file), "lake", f"events/{file.name}")
        spark.sparkContext._jsc.hadoopConfiguration().set("fs.s3a.bucket.lake.endpoint", proxy.url)
        for copies in (1, 10):
            here, far = (
                partial(spark.read.parquet, *[p] * copies) for p in (path, "s3a://lake/events")
            )
            for name, text in QUERIES.items():
                peers = [
                    Peer(BUILT_IN, partial(sparks, text, far)),
                    Peer("local", partial(ours, text, here)),
                ]
                yield Case(f"S3, {40 * copies} million: {name}", partial(ours, text, far), peers)


def in_a_catalog(spark, path):
    columns = spark.read.parquet(path).schema.toDDL()
    spark.sql(f"CREATE EXTERNAL TABLE hive ({columns}) STORED AS PARQUET LOCATION '{path}'")
    shutil.rmtree(linked := DATA / "events-connector", ignore_errors=True)
    shutil.copytree(path, linked, copy_function=os.link)
    spark.sql(f"CONVERT TO DELTA parquet.`{linked}`")
    spark.sql(f"CREATE TABLE delta USING delta LOCATION '{linked}'")
    for name, files in (("hive", path), ("delta", str(linked))):
        count = lambda source: ss.count_distinct(source, "user_id").collect()  # noqa: E731
        peers = [Peer("by path", partial(count, files))]
        yield Case(f"{name}: `count_distinct`", lambda n=name: count(spark.table(n)), peers)  # noqa: B023
        peers = [
            Peer("as Parquet", partial(ours, QUERIES["report"], partial(spark.read.parquet, path)))
        ]
        yield Case(
            f"{name}: report", partial(ours, QUERIES["report"], partial(spark.table, name)), peers
        )


def many_files(spark, layout):
    """52,560 files: one for every ten minutes of a year, in a folder for each day or each hour."""
    folder = DATA / f"files-by-{layout}"
    if not (folder / "_SUCCESS").exists():
        pq.write_table(pa.table({"user_id": [1]}), sink := pa.BufferOutputStream())
        data = sink.getvalue().to_pybytes()
        for number in range(52_560):
            place = (
                folder / f"day={number // 144}" / (f"hour={number // 6 % 24}" * (layout == "hour"))
            )
            place.mkdir(parents=True, exist_ok=True)
            (place / f"part-{number}.parquet").write_bytes(data)
        (folder / "_SUCCESS").touch()
    spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.threshold", 10**6)
    frame = spark.read.parquet(str(folder))

    def planning(source):
        """Time a question up to the start of its tasks."""
        from sparksketch.engine.routes import scan

        def stop(*_):
            raise KeyboardInterrupt

        real, scan.reduce_tasks, start = scan.reduce_tasks, stop, time.perf_counter()
        try:
            ss.count_distinct(source, "user_id")
        except KeyboardInterrupt:
            return Timed(time.perf_counter() - start)
        finally:
            scan.reduce_tasks = real

    listing = Peer("Spark's listing", lambda: spark.read.parquet(str(folder)))
    yield Case(f"planning 52,560 files by {layout}: DataFrame", partial(planning, frame))
    yield Case(
        f"planning 52,560 files by {layout}: path", partial(planning, str(folder)), [listing]
    )


@click.command(help=__doc__)
@click.option("--only", default="", help="A pattern for the sections to run.")
def main(only):
    warnings.simplefilter("ignore")
    logging.disable()
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1")
    with tempfile.TemporaryDirectory() as folder:
        own = {"spark.sql.warehouse.dir": folder, **clouds.connector_settings(folder)}
        spark = get_session(SETTINGS | own)
        path = written_by_spark(spark, table.generate(DATA / "events"))
        for _ in range(5):  # so that the JVM has compiled its own code before anything is timed
            ours(QUERIES["report"], partial(spark.read.parquet, path))
        sections = {
            "Object storage": in_a_bucket(spark, path),
            "Catalogs": in_a_catalog(spark, path),
            "Many files": (case for by in ("day", "hour") for case in many_files(spark, by)),
        }
        for section, cases in sections.items():
            if re.search(only, section):
                click.echo(f"\n## {section}\n\n{markdown([measure(case, {}) for case in cases])}\n")


if __name__ == "__main__":
    main()
