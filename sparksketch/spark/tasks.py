"""Running Python work in Spark's tasks: to make a DataFrame, or one value for the driver."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from math import ceil
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparksketch.spark import shipping
from sparksketch.spark.jvm import known_partitions
from sparksketch.spark.session import is_classic, with_session_tags
from sparksketch.spark.shipping import PROBLEM, Columns, Outcome, ship
from sparksketch.spark.types import spark_type

Task = TypeVar("Task")
R = TypeVar("R")
Batches = Iterable[pa.RecordBatch]
BatchWork = Callable[[Batches], Iterable[Columns]]

_DRIVER_PARTS = 8  # the most partial results that go to the driver
_DRIVER_BYTES = 512 << 20  # and their size in all: half of Spark's default maxResultSize
_FAN_IN = 32  # partial results that one task combines


def map_batches(frame: DataFrame, work: BatchWork, schema: pa.Schema) -> DataFrame:
    """Run the work on each partition's Arrow batches. The result has `schema`, then PROBLEM."""
    schema = schema.append(pa.field(PROBLEM, pa.string()))
    task = ship(partial(shipping.guarded, work, schema))
    return frame.mapInArrow(task, spark_type(pa.struct(schema)))  # type: ignore[arg-type]


def map_tasks(
    spark: SparkSession,
    tasks: Sequence[Task],
    work: Callable[[Task], Iterable[Columns]],
    schema: pa.Schema,
) -> DataFrame:
    """Run the work on each task, in its own partition. The result has `schema`, then PROBLEM."""
    return map_batches(*numbered(spark, tasks, work), schema)


def numbered(
    spark: SparkSession, tasks: Sequence[Task], work: Callable[[Task], Iterable[Columns]]
) -> tuple[DataFrame, BatchWork]:
    """Return a frame with each task's number in its own partition, and the work for its batches."""
    pickled = [pickle.dumps(task) for task in tasks]  # a worker unpickles only its own
    numbers = spark.range(len(tasks), numPartitions=len(tasks))
    return numbers, partial(shipping.on_numbered_tasks, work, pickled)


def reduce_tasks(
    spark: SparkSession,
    tasks: Sequence[Task],
    work: Callable[[Task], R],
    combine: Callable[[R, R], R],
) -> R | None:
    """Run the tasks on Spark and combine their results in any order. With none, return None."""
    if is_classic(spark):
        run = ship(partial(shipping.outcomes, work))
        outcomes = spark.sparkContext.parallelize(tasks, len(tasks)).mapPartitions(run)
        with with_session_tags(spark):
            return _reduced(outcomes, combine)
    frame = map_tasks(spark, tasks, partial(shipping.pickled_outcome, work), shipping.PICKLED)
    return _reduced(frame, combine, partitions=len(tasks))


def collect_tasks(
    spark: SparkSession, tasks: Sequence[Task], work: Callable[[Task], Iterable[R]]
) -> list[R]:
    """Bring all that the tasks yield to the driver, as they go. It needs classic Spark."""
    run = ship(partial(shipping.each_outcome, work))
    with with_session_tags(spark):
        outcomes = spark.sparkContext.parallelize(tasks, len(tasks)).mapPartitions(run).collect()
    for outcome in outcomes:
        shipping.raise_problem(outcome.problem)
    return [outcome.value for outcome in outcomes]


def reduce_partitions(
    frame: DataFrame,
    work: Callable[[Batches], R],
    combine: Callable[[R, R], R],
    partitions: float | None = None,
) -> R | None:
    """Run the work on each partition's Arrow batches, and combine the results in any order.

    If the number of `partitions` is known, and small, their results go straight to the driver.
    """
    partitions = partitions or known_partitions(frame) or float("inf")
    frame = map_batches(frame, partial(shipping.pickled_outcome, work), shipping.PICKLED)
    if is_classic(frame.sparkSession) and partitions > _FAN_IN:
        with with_session_tags(frame.sparkSession):
            return _reduced(frame.rdd.mapPartitions(ship(shipping.unpickled_outcomes)), combine)
    return _reduced(frame, combine, partitions)


def _reduced(
    outcomes: Any, combine: Callable[[R, R], R], partitions: float = float("inf")
) -> R | None:
    """Combine outcomes in a few last tasks, or in one if theirs are too large for the driver."""
    both = partial(shipping.combined, combine)
    for most in (_DRIVER_PARTS, 1):
        if isinstance(outcomes, RDD):
            outcome = _tree_reduced(outcomes, both, most)
        else:
            # Few partitions need no shuffle, if each one's share of the driver is enough for it.
            is_direct = most > 1 and partitions <= _FAN_IN
            parts = int(partitions) if is_direct else most
            outcome = _shuffled(outcomes, both, parts, shuffle=partitions > parts)
        if outcome.problem != shipping.TOO_LARGE:
            break
    shipping.raise_problem(outcome.problem)
    return outcome.value


def _tree_reduced(rdd: Any, both: Callable[..., Outcome], most: int) -> Outcome:
    """Combine an RDD's outcomes in a tree, down to `most` tasks. Spark's own ends in about √n."""
    while (count := rdd.getNumPartitions()) > most:
        keyed = rdd.mapPartitionsWithIndex(partial(shipping.keyed_by_parent, _FAN_IN))
        rdd = keyed.reduceByKey(both, ceil(count / _FAN_IN), int).values()
    if count > 1:
        rdd = rdd.map(partial(shipping.within, _DRIVER_BYTES // count))
    # treeAggregate is treeReduce with a start value, for partitions that send nothing.
    return rdd.treeAggregate(Outcome(), both, both, depth=1) if count else Outcome()


def _shuffled(frame: DataFrame, both: Callable[..., Outcome], most: int, shuffle: bool) -> Outcome:
    """Combine outcomes by a shuffle to `most` tasks, for Spark Connect, which has no RDDs."""
    if shuffle:
        work = partial(shipping.combined_batches, both)
        frame = map_batches(frame.repartition(most), work, shipping.PICKLED)
    if most > 1:
        fits = F.octet_length("pickled") <= _DRIVER_BYTES // most
        problem = F.when(~fits, shipping.TOO_LARGE).otherwise(F.col(PROBLEM))
        frame = frame.select(
            F.when(fits, F.col("pickled")).alias("pickled"), problem.alias(PROBLEM)
        )
    rows: Iterator[Any] = iter(frame.collect())
    return reduce(both, shipping.unpickled_outcomes(rows), Outcome())
