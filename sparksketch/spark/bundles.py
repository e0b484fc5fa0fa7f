"""Caching millions of rows as a few bundles, each of which is a row with an array for each column.

Spark caches a row as an object, and millions of those keep its garbage collector busy for longer
than it took to compute them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparksketch.spark.jvm import in_session
from sparksketch.spark.results import cache_on_executors, placed, raising_problems
from sparksketch.spark.shipping import BUNDLE_BYTES, PROBLEM, bundled, raise_problem
from sparksketch.spark.tasks import BatchWork, map_batches


class Counted(NamedTuple):
    """A result, and its number of rows."""

    frame: DataFrame
    rows: int


def materialize_in_bundles(
    spark: SparkSession,
    inputs: DataFrame,
    work: BatchWork,
    schema: pa.Schema,
    finish: Callable[[DataFrame], DataFrame] = lambda rows: rows,
) -> Counted:
    """Run the work on each partition now, and keep its rows as `materialize` would.

    Args:
        spark: The session that the result is to belong to.
        inputs: The rows for the work. They must be the same whenever they are computed.
        work: Gives columns in the `schema`, whose names must be plain.
        schema: That of the work's columns.
        finish: Makes the result of those rows. If it changes them, any error in that is raised now.
    """
    lists = [(field.name, pa.list_(field.type)) for field in schema]
    bundles = map_batches(
        inputs, partial(bundled, work, schema), pa.schema([*lists, (BUNDLE_BYTES, pa.int64())])
    )
    cached = in_session(spark, cache_on_executors(bundles, repeatable=True))
    facts = f"sum({BUNDLE_BYTES})", f"sum(size({schema.names[0]}))", f"min({PROBLEM})"
    ((size, count, problem),) = cached.selectExpr(*facts).collect()
    raise_problem(problem)
    rows = raising_problems(cached).selectExpr(f"inline(arrays_zip({', '.join(schema.names)}))")
    result = finish(rows)
    if result is not rows:
        result.agg(*map(F.count, result.columns)).collect()
    return Counted(placed(result, size or 0, repeatable=True), count or 0)
