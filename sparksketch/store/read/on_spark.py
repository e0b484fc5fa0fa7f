"""Questions to a store, for users of Spark: a DataFrame out, and a job if the store is large."""

from __future__ import annotations

import datetime
import os
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparksketch.engine.asking import with_plain_errors
from sparksketch.engine.routes.route import finished_groups, shared_among_tasks
from sparksketch.errors import log
from sparksketch.sources.source import PathLike
from sparksketch.spark import lookups
from sparksketch.spark.columns import all_equal
from sparksketch.spark.filtering import passing_rows
from sparksketch.spark.hadoop_settings import store_settings, store_uri
from sparksketch.spark.jvm import in_session, tuned_session
from sparksketch.spark.results import collect_arrow, local_frame, materialize
from sparksketch.spark.session import get_session
from sparksketch.spark.tasks import map_batches
from sparksketch.storage.locations import split_uri
from sparksketch.store.format.folder import Folder
from sparksketch.store.format.manifest import Manifest
from sparksketch.store.read.query import StoreQuery, each_window, on_current_state
from sparksketch.store.read.retention import DEFAULT_AFTER, Retention, counted_batches

Names = str | Sequence[str]
_FEW_PAIRS_IN_A_BATCH = {"spark.sql.execution.arrow.maxRecordsPerBatch": 128}


def open_folder(spark: SparkSession, store: PathLike) -> Folder:
    """Open a store's folder where Spark would look for it, and as its Hadoop settings say."""
    root = split_uri(store := store_uri(spark, os.fspath(store))).root
    folder = Folder(store, settings := store_settings(spark, root))
    if settings is None:
        folder.write_obstacle = "this Spark Connect server hides the settings for this storage"
    return folder


@with_plain_errors
def query(
    store: PathLike,
    *,
    distinct: Names | None = None,
    top: Names | None = None,
    frequency: Names | None = None,
    overlap: Names | None = None,
    rows: bool = False,
    sum: Names = (),
    items: Iterable[Any] | DataFrame | None = None,
    start: datetime.date | str | None = None,
    end: datetime.date | str | None = None,
    by: Names | None = None,
    where: str | Column | None = None,
    every: str | None = None,
    window: int | Sequence[int] | None = None,
    k: int = 10,
    confidence: float = 0.95,
    sketches: bool = False,
) -> DataFrame:
    """Answer from a store's sketches alone.

    Args:
        store: The folder that `rollup` wrote.
        distinct, top, frequency, overlap: One of these may name a sketch of the store.
        rows: Add the column `rows`, with the exact number of rows.
        sum: Columns that the rollup summed. Each adds a column such as `sum_amount`.
        items: The values to look up, for `frequency`.
        start, end: The first and the last day.
        by, where: These use the store's groups.
        every: "day", "week" or "month". A period is named by its first day.
        window: A number of days that ends on each day, which names the period. A list of them
            adds the column `window`.
        k, confidence: As for `top_k` and `count_distinct`.
        sketches: Give the merged sketches' bytes, as the column `sketch`, in place of estimates.

    Returns:
        `[period,] [window,] by…`, the columns of the matching question, `rows` and the sums.

    Example:
        >>> ss.query("/data/store", distinct="user_id", window=[1, 7, 30])
    """
    spark = get_session()
    folder = open_folder(spark, store)
    given: Any = items
    if hasattr(given, "sparkSession"):
        given = collect_arrow(lookups.carried(given))

    options: dict[str, Any] = {"distinct": distinct, "top": top, "frequency": frequency}
    options |= {"overlap": overlap, "rows": rows, "sum": sum, "items": given, "k": k}
    options |= {"start": start, "end": end, "by": by, "where": where, "every": every}
    options |= {"confidence": confidence, "sketches": sketches}

    def action(manifest: Manifest) -> DataFrame:
        on_spark = partial(passing_rows, spark)
        queries = each_window(folder, manifest, window, on_spark=on_spark, **options)
        return reduce(lambda a, b: a.union(b), [_answer(spark, asked) for asked in queries])

    return on_current_state(folder, action)


@with_plain_errors
def retention(
    store: PathLike,
    column: Names,
    *,
    after: int | Sequence[int] = DEFAULT_AFTER,
    by: Names | None = None,
    where: str | Column | None = None,
    start: datetime.date | str | None = None,
    end: datetime.date | str | None = None,
    confidence: float = 0.95,
) -> DataFrame:
    """Count how many of each day's units were there again exactly so many days later.

    Args:
        store: The folder that `rollup` wrote.
        column: One that it was given as `overlap`.
        after: The numbers of days.
        by, where: These use the store's groups, on both days.
        start, end: The first and the last day that get rows. The later days may lie past `end`.
        confidence: The chance that the true count lies within the bounds.

    Returns:
        `day, by…, after, cohort, estimate, lower, upper`. `cohort` is the day's number of units.
        The last three are null where the store does not have the later day, or has forgotten
        some of the cohort's groups on it.

    Example:
        >>> ss.retention("/data/store", "user_id", after=[1, 7], by="country").show()
    """
    spark = get_session()
    folder = open_folder(spark, store)
    options: dict[str, Any] = {"after": after, "by": by, "where": where, "start": start, "end": end}
    options |= {"confidence": confidence, "on_spark": partial(passing_rows, spark)}

    def action(manifest: Manifest) -> DataFrame:
        asked = Retention(folder, manifest, column, **options)
        if asked.daily.is_small:
            return local_frame(spark, asked.answer())
        work = partial(counted_batches, asked.confidence)
        counts = map_batches(_pairs(spark, asked), work, asked.schema)
        return materialize(counts, repeatable=False, spark=spark).toDF(*asked.labels)

    return on_current_state(folder, action)


def _pairs(spark: SparkSession, asked: Retention) -> DataFrame:
    daily, day = _answer(spark, asked.daily), F.unix_date(asked.keys[0])
    first = daily.toDF(*asked.keys, "first").where(day <= asked.last_cohort)
    first = first.withColumn("after", F.explode(F.array(*map(F.lit, asked.after))))
    first = first.withColumn("back", day.cast("long") + F.col("after"))
    later = daily.toDF(*[f"_{name}" for name in asked.keys], "later")
    later = later.withColumn("_back", F.unix_date(f"_{asked.keys[0]}"))
    stored = pa.table({"back": pa.array(asked.stored_days, pa.int64())})
    pairs = first.join(later, all_equal(["back", *asked.keys[1:]]), "left")
    pairs = pairs.join(
        local_frame(spark, stored).withColumn("is_stored", F.lit(True)), "back", "left"
    )
    names = [*asked.keys, "after"]
    erased = local_frame(spark, asked.erased()).toDF(*[f"_{name}" for name in names])
    pairs = pairs.select(*names, "first", "later", "is_stored").join(
        erased, all_equal(names), "left"
    )
    is_known = F.col("is_stored") & F.isnull("_after")
    pairs = pairs.select(*names, "first", "later", is_known.alias("is_known"))
    return in_session(tuned_session(spark, _FEW_PAIRS_IN_A_BATCH), pairs)


def _answer(spark: SparkSession, asked: StoreQuery) -> DataFrame:
    is_small, query = asked.is_small, asked.query
    place = "driver" if is_small else "executors"
    log.info("store: %d file(s), merged on the %s", len(asked.files), place)
    if is_small:
        return local_frame(spark, asked.answer())
    partials = shared_among_tasks(spark, asked.files, asked.partial_tables, query)
    # Not repeatable: later commits delete the files that this state of the store lists.
    frame = materialize(finished_groups(partials, query, query.finish), repeatable=False)
    return frame.select(*[F.col(name).alias(label) for name, label in asked.labels.items()])
