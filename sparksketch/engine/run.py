"""The Spark jobs that turn rows into merged sketches, with or without groups."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparksketch.engine import fold
from sparksketch.engine.crossing import with_fast_crossing
from sparksketch.engine.fold import Finish, Job, Partial
from sparksketch.engine.rows import Rows, finished, map_batches
from sparksketch.engine.session import is_classic, local_frame, tuned
from sparksketch.engine.tasks import PROBLEM, as_batch, ship
from sparksketch.engine.types import schemas
from sparksketch.hashing.murmur import EMPTY_MARKER

_FAN_IN = 16  # without treeReduce, the most partial results that the driver takes
_HASHED_GROUPS = "spark.sql.objectHashAggregate.sortBased.fallbackThreshold"


def totals(rows: Rows, job: Job) -> list[Any]:
    """Each feed's `Groups`, holding the one sketch of all the rows."""
    if in_jvm := _jvm_aggregates(rows, job):
        row = rows.frame.agg(*map(F.expr, in_jvm[0])).collect()[0]
        return Partial([(0, [bytes(data) for data in row])]).table(job).states
    return _folded(rows, job) if rows.scan else with_fast_crossing(rows, job, _folded)


def _folded(rows: Rows, job: Job) -> list[Any]:
    spark, combine = rows.spark, partial(fold.combine, job)
    if rows.scan and is_classic(spark):
        tasks = rows.scan.tasks()
        work = partial(fold.scan_partial, job, rows.scan.recipe)
        partials = spark.sparkContext.parallelize(tasks, len(tasks)).mapPartitions(ship(work))
        return partials.treeReduce(combine).table(job).states
    frame = _partials(rows, job, [])
    if is_classic(spark):
        partials = frame.rdd.mapPartitions(ship(fold.from_rows))
        if not partials.getNumPartitions():
            return Partial([]).table(job).states
        # treeAggregate is treeReduce with a start value: empty partitions send nothing.
        return partials.treeAggregate(Partial([]), combine, combine).table(job).states
    if rows.scan is None or len(rows.scan.tasks()) > _FAN_IN:
        shuffled = frame.repartition(_FAN_IN, "c1").sortWithinPartitions("c1")
        merge = partial(fold.merge_sorted, job, fold.as_partials)
        frame = map_batches(shuffled, merge, partial_types(job, []))
    return reduce(combine, fold.from_rows(frame.collect()), Partial([])).table(job).states


def answer(
    rows: Rows,
    job: Job,
    finish: Finish,
    kinds: Sequence[T.DataType],
    key_types: Sequence[T.DataType] | None = None,
) -> DataFrame:
    """Finish each group's sketches into rows of these types, named c0, c1, ….

    Groups are merged and finished on the executors, and stay there.
    """
    if not job.keys:
        spark_schema, arrow_schema = schemas(kinds)
        batch = as_batch(finish([], totals(rows, job)), arrow_schema)
        return local_frame(rows.spark, batch, spark_schema)
    merge = partial(fold.merge_sorted, job, finish)
    if in_jvm := _jvm_aggregates(rows, job):
        aggregates, size = in_jvm
        keys = [F.col(f"c{i}").alias(f"k{n}") for n, i in enumerate(job.keys)]
        whole = rows.frame.groupBy(*keys).agg(*map(F.expr, aggregates))
        blank = F.lit(None).cast("string").alias(PROBLEM)
        numbered = whole.select(F.monotonically_increasing_id(), F.lit(0), "*", blank)
        # Past this many groups in a task, 128 by default, Spark sorts the rows instead.
        with tuned(rows.spark, _HASHED_GROUPS, max(128, job.memory_cap // size)):
            return finished(map_batches(numbered, merge, kinds))
    key_types = key_types or [rows.terms[i].wire_type for i in job.keys]
    return merged(_partials(rows, job, key_types), job, finish, kinds)


def merged(partials: DataFrame, job: Job, finish: Finish, kinds: Sequence[T.DataType]) -> DataFrame:
    """Shuffle the rows of `fold.partials` by group, and finish each."""
    shuffled = partials.repartition("c0").sortWithinPartitions("c0", "c1")
    return finished(map_batches(shuffled, partial(fold.merge_sorted, job, finish), kinds))


def partial_types(job: Job, key_types: Sequence[T.DataType]) -> list[T.DataType]:
    return [T.LongType(), T.LongType(), *key_types, *[T.BinaryType()] * len(job.feeds)]


def _partials(rows: Rows, job: Job, key_types: Sequence[T.DataType]) -> DataFrame:
    return rows.map(partial(fold.partials, job), partial_types(job, key_types))


def _jvm_aggregates(rows: Rows, job: Job) -> tuple[list[str], int] | None:
    """Off the scan, Spark's own aggregates and their bytes for a group, if every feed has one.

    They spare the conversion of each row to Arrow, which costs more than the sketch.
    """
    if rows.scan or job.prepare is not iter:
        return None
    aggregates: list[str] = []
    total = 0
    for feed in job.feeds:
        if feed.sql is None or len(feed.columns) != 1:
            return None
        form = _hashed_form(f"c{feed.columns[0]}", rows.terms[feed.columns[0]].wire_type)
        if not form or not (found := feed.sql(form)):
            return None
        aggregates.append(f"{found[0]} AS s{len(aggregates)}")
        total += found[1]
    return aggregates, total


def _hashed_form(column: str, kind: T.DataType) -> str | None:
    """SQL for a long or binary whose bytes are the ones that our kernels would hash."""
    if isinstance(kind, T.IntegralType | T.BooleanType):
        return f"CAST({column} AS BIGINT)"
    if isinstance(kind, T.DateType):
        return f"CAST(unix_date({column}) AS BIGINT)"
    if isinstance(kind, T.TimestampType):
        return f"unix_micros({column})"
    if isinstance(kind, T.StringType | T.BinaryType):
        return f"IF(octet_length({column}) = 0, X'{EMPTY_MARKER.hex()}', CAST({column} AS BINARY))"
    return None
