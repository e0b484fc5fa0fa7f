"""`ss.sql` on Spark Connect, against the exact query on the same server."""

import logging
import re
import warnings
from functools import partial

import click
import table
from measure import EXACT, Case, Peer, markdown, measure
from pyspark.sql import SparkSession
from queries import QUERIES, spelled
from settings import DATA, SETTINGS, written_by_spark

import sparksketch as ss

TEXTS = {
    **{name: QUERIES[name] for name in ("beside sums", "funnel", "month")},
    "distinct string": "SELECT D[session] FROM t",
    "few values": "SELECT country, D[month(ts)] FROM t GROUP BY 1",
    "100,000 groups": "SELECT shop, D[user_id] FROM t GROUP BY 1",
    "10 million groups": "SELECT user_id, D[shop] FROM t GROUP BY 1",
    "1,000 rows": "SELECT id % 5, D[id] FROM range(1000) GROUP BY 1",
}


def computed(run, text):
    run(spelled(text, r"count(DISTINCT \1)")).write.save(format="noop", mode="overwrite")


@click.command(help=__doc__)
@click.option("--only", default="", help="A pattern for the cases to run.")
def main(only):
    texts = {name: text for name, text in TEXTS.items() if re.search(only, f"Connect {name}")}
    if not texts:
        return
    warnings.simplefilter("ignore")
    logging.disable()
    settings = SETTINGS | {"spark.connect.grpc.binding.address": "127.0.0.1"}
    spark = (
        SparkSession.builder.remote(settings.pop("spark.master")).config(map=settings).getOrCreate()
    )
    path = written_by_spark(spark, table.generate(DATA / "events"))
    spark.read.parquet(path).createOrReplaceTempView("t")
    for run in (ss.sql, spark.sql) * 2:  # so that the JVM has compiled its own code
        computed(run, TEXTS["beside sums"].replace("FROM t", "FROM t WHERE shop < 9000"))
    results = []
    for name, text in texts.items():
        click.echo(f"Timing: Connect, {name}", err=True)

        ours, theirs = (partial(computed, run, text) for run in (ss.sql, spark.sql))
        results.append(measure(Case(name, ours, [Peer(EXACT, theirs)]), {}))
    click.echo(f"\n## Spark Connect\n\n{markdown(results)}\n")


if __name__ == "__main__":
    main()
