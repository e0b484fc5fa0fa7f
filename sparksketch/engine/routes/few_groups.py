"""Merging a scan's groups on the driver, which spares a shuffle if they are few.

That must be guessed before the job starts. A wrong guess costs only time: a table that
fills up ends the attempt with an Obstacle, and the next one shuffles the groups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession

from sparksketch.arrow.buffers import Columns, as_batch
from sparksketch.engine.groups.merge import (
    Gathered,
    TooMany,
    combine_if_few,
    combine_rows,
    gather_if_few,
    gather_rows,
    table_if_few,
)
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.obstacles import Obstacle
from sparksketch.engine.query import Query
from sparksketch.engine.routes.scan_tasks import tasks_of
from sparksketch.engine.routes.survey import survey
from sparksketch.parquet.scan import DRIVER_BYTES, Scan
from sparksketch.spark import results
from sparksketch.spark.session import reaches_files
from sparksketch.spark.tasks import reduce_tasks

T = TypeVar("T")
LIKELY_GROUPS = 2000  # at most, for an attempt


def merged_on_driver(spark: SparkSession, scan: Scan, query: Query) -> GroupTable | None:
    """Return all the groups of `query.merging`; or None if they seem too many to try."""
    if not scan.files or not reaches_files(spark) or not _seem_few(scan, query):
        return None
    if (table := gathered(spark, scan, query)) is None:
        raise Obstacle(has_many_groups=True)
    return table


def gathered(spark: SparkSession, scan: Scan, query: Query) -> GroupTable | None:
    """Run the query, and return all its groups; or None if they prove too many for the driver."""
    tasks = tasks_of(scan, partial(gather_if_few, query), ignores_repeats=query.ignores_repeats)
    found = reduce_tasks(spark, *tasks, partial(combine_if_few, query))
    return table_if_few(query, found)


def rows_if_few(
    spark: SparkSession,
    tasks: Sequence[T],
    work: Callable[[T], Iterable[Columns]],
    schema: pa.Schema,
) -> pa.Table | None:
    """Bring the tasks' rows to the driver in one job, or return None if they are too large."""
    most = results.SMALL_BYTES
    gather, combine = partial(gather_rows, work, schema, most), partial(combine_rows, most)
    if isinstance(found := reduce_tasks(spark, tasks, gather, combine) or Gathered({}), TooMany):
        return None
    batches = [as_batch(found.parts[place], schema) for place in sorted(found.parts)]
    return pa.Table.from_batches(batches, schema)


def is_small(scan: Scan) -> bool:
    """Say whether a scan is so small that trying costs less than guessing."""
    return sum(file.size for file in scan.files) <= DRIVER_BYTES


def _seem_few(scan: Scan, query: Query) -> bool:
    if is_small(scan):
        return True
    found = survey(scan.select({key.column for key in query.keys}), Query({}, query.keys), places=2)
    return found is not None and found.groups.at_most <= LIKELY_GROUPS
