"""Run the benchmark and print Markdown tables. Run nothing else on the machine meanwhile."""

import json
import logging
import os
import re
import warnings
from itertools import chain

import click
import exact
import lakes
import native
import pipelines
import production
import queries
import speed
import table
import wide
from cases import Suite
from measure import markdown, measure
from settings import DATA, SETTINGS, written_by_spark

import sparksketch as ss
from sparksketch.spark.session import get_session


def questions(spark, path):
    suite = Suite(spark, path)
    return chain(suite.distinct(), suite.frequent(), suite.samples(), suite.profile())


@click.command(help=__doc__)
@click.option("--only", default="", help="A pattern for the sections or cases to run.")
def main(only):
    warnings.simplefilter("ignore")
    logging.disable()
    os.environ["PYTHONWARNINGS"] = "ignore"
    events = table.generate(DATA / "events")
    spark = get_session(SETTINGS)
    copy = written_by_spark(spark, events)
    for _ in range(5):  # so that the JVM has compiled its own code before anything is timed
        ss.count_distinct(copy, "country").collect()
        spark.read.parquet(copy).selectExpr("hll_sketch_agg(country)").collect()
    sections = {
        "Written by pyarrow": chain(questions(spark, events), Suite(spark, events).cold()),
        "Written by Spark": questions(spark, copy),
        "Experiments": Suite(spark, copy).experiments(),
        "Served": Suite(spark, copy).served(),
        "A native engine": native.distinct_cases(spark, copy),
        "First calls": native.first_calls(copy),
        "Queries": queries.sql_cases(spark, copy, DATA),
        "400 million rows": speed.beside_comet(spark, copy, SETTINGS),
        "400 million rows in zstd": speed.speed_cases(
            spark, written_by_spark(spark, events, "zstd")
        ),
        "Production": production.production_cases(spark, copy, DATA),
        "Exact counts": exact.exact_cases(spark, copy),
        "An awkward table": wide.wide_cases(spark, DATA),
        "Tables": lakes.table_cases(events, DATA),
        "Store": pipelines.store_cases(spark, DATA),
        "Scale": pipelines.scale_cases(DATA, events),
    }
    results, known = {}, {}
    for section, cases in sections.items():
        for case in cases:
            if re.search(only, f"{section} {case.name}"):
                click.echo(f"Timing: {section}, {case.name}", err=True)
                results.setdefault(section, []).append(measure(case, known))
        if section in results:
            click.echo(f"\n## {section}\n\n{markdown(results[section])}\n")
    if "Production" in results:
        click.echo(production.summary(results["Production"]))
    if not only:
        (DATA / "results.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
