"""Having Spark compute the tables that a scan looks values up in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparksketch.arrow.buffers import columns_of, from_numpy
from sparksketch.catalyst.joins import JoinSides
from sparksketch.catalyst.plans import frame_of_optimized
from sparksketch.catalyst.translation import SparkFunction
from sparksketch.catalyst.trees import Builder, Tree
from sparksketch.errors import Unscannable
from sparksketch.expressions.key_slots import words_of
from sparksketch.expressions.record import presence
from sparksketch.expressions.tables import RESULT, Table, TableRows, as_written
from sparksketch.spark.errors import SPARK_ERRORS, explain
from sparksketch.spark.jvm import in_session
from sparksketch.spark.results import (
    cache_on_executors,
    collect_arrow,
    collect_if_small,
    local_frame,
)

_WIDEST_RESULT = 512  # bytes; a batch may hold a copy for each of its rows


@contextmanager
def _or_unscannable(what: str) -> Iterator[None]:
    """Turn Spark's failure into Unscannable. If the query is at fault, the other route says so."""
    try:
        yield
    except SPARK_ERRORS as error:
        raise Unscannable(
            f"Spark failed to compute {what} for the scan: {explain(error)}"
        ) from error


def _named(builder: Builder, expressions: Sequence[Tree], plan: Tree) -> Tree:
    items = [builder.alias(expression, f"c{i}") for i, expression in enumerate(expressions)]
    return builder.project(items, plan)


def _computed_once(spark: SparkSession, optimized: Tree) -> DataFrame:
    """Return the rows of a plan that was built from parts of the query's optimized plan."""
    return in_session(
        spark, cache_on_executors(frame_of_optimized(spark, optimized.java), repeatable=True)
    )


def rows_of_side(
    spark: SparkSession,
    join: JoinSides,
    columns: Sequence[Tree],
    days: Sequence[pa.Array],
    *,
    most_rows: int,
    most_bytes: int,
) -> pa.Table | None:
    """Have Spark compute the keys and these columns of a join's side, unless they are too many.

    For a join with a `pairing`, `days` has the values that its keys take.
    """
    builder, keys, plan = Builder(spark), join.side_keys, join.logical_side
    with _or_unscannable("the other side of a join"):
        if join.pairing:
            given = _local_plan(builder, days)
            pairs = list(zip(join.keys, keys := given.output, strict=True))
            condition = builder.substituted(
                join.pairing,
                lambda part: next((new for old, new in pairs if old.means(part)), None),
            )
            plan = builder.joined(given, plan, condition)
        keys = keys or [builder.literal(0)]
        frame = _computed_once(spark, _named(builder, [*keys, *columns], plan))
        return collect_if_small(frame, most_rows=most_rows, most_bytes=most_bytes)


def _local_plan(builder: Builder, columns: Sequence[pa.Array]) -> Tree:
    rows = pa.table({f"a{i}": column for i, column in enumerate(columns)})
    return builder.plan(local_frame(builder.spark, rows))


def fill_functions(
    spark: SparkSession, functions: Mapping[Table, SparkFunction], arguments: Sequence[pa.Array]
) -> None:
    """Have Spark compute each function at these arguments, and fill its table with the results.

    A value at which one fails is left out. It may belong to rows that never reach the function.
    """
    builder = Builder(spark)
    plan = _local_plan(builder, arguments)
    attempts = []
    for function in functions.values():
        columns = dict(zip(function.inputs, plan.output, strict=False))
        value = builder.substituted(function.expression, columns.get)
        boxed = builder.call(
            "CreateNamedStruct", builder.sequence([builder.literal("value"), value])
        )
        attempts.append(builder.call("TryEval", boxed))
    with _or_unscannable(", ".join(function.name for function in functions.values())):
        plan = _named(builder, attempts, plan)
        has_subquery = builder.has_pattern(plan, "PLAN_EXPRESSION")
        frame = _computed_once(spark, plan) if has_subquery else builder.frame(plan)
        results = columns_of(collect_arrow(frame)).values()
    for (table, function), boxes in zip(functions.items(), results, strict=True):
        valid = presence(boxes)
        rows = from_numpy(np.arange(len(boxes)) if valid is None else np.flatnonzero(valid))
        words = words_of(as_written([a.take(rows) for a in arguments]), has_nulls=True)
        table.fill([TableRows(words, [boxes.flatten()[0].take(rows)])], [RESULT])
        if table.widest > _WIDEST_RESULT:
            raise Unscannable(f"{function.name} gives values of over {_WIDEST_RESULT} bytes")
