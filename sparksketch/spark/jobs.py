"""What a person sees of Spark's jobs: their descriptions, and how far they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pyspark import SparkContext
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from sparksketch.shortening import shortened
from sparksketch.spark.errors import unless_spark_fails
from sparksketch.spark.jvm import elements
from sparksketch.spark.session import is_classic

_DESCRIPTION = "spark.job.description"
_LONGEST_DESCRIPTION = 200
_is_described = ContextVar("is_described", default=False)


@contextmanager
def described_jobs(question: str) -> Iterator[None]:
    """Name the block's jobs in Spark's UI. The outermost block names them."""
    if _is_described.get():
        yield
        return
    spaced = re.sub(r"<(?=\S)", "< ", question)  # the UI would render an HTML tag
    name = f"sparksketch {shortened(spaced, _LONGEST_DESCRIPTION)}"
    token = _is_described.set(True)
    try:
        with _tagged(name) if is_remote() else _described(name):
            yield
    finally:
        _is_described.reset(token)


@contextmanager
def _described(name: str) -> Iterator[None]:
    """Put the name after any description that the user has set."""
    if (context := SparkContext._active_spark_context) is None:
        yield
        return
    users = context.getLocalProperty(_DESCRIPTION)
    context.setLocalProperty(_DESCRIPTION, f"{users} - {name}" if users else name)
    try:
        yield
    finally:
        if context._jsc is not None:  # it has not been stopped
            context.setLocalProperty(_DESCRIPTION, users)  # type: ignore[arg-type]


@contextmanager
def _tagged(name: str) -> Iterator[None]:
    """Add the name as a tag, since a Spark Connect server writes the descriptions itself."""
    if (spark := SparkSession.getActiveSession()) is None:
        yield
        return
    spark.addTag(tag := name.replace(",", ";"))  # a tag may have no comma
    try:
        yield
    finally:
        spark.removeTag(tag)


class StageProgress(NamedTuple):
    """How far a running stage is."""

    id: int
    tasks: int
    finished: int
    size: int | None = None  # of the files that Spark itself reads in it, if that is known


@contextmanager
def following_stages(spark: Any) -> Iterator[Callable[[], list[StageProgress]]]:
    """Yield a function that lists the stages that are running."""
    if is_classic(spark):
        yield lambda: _active_stages(spark)
        return
    latest: list[StageProgress] = []

    def handle(stages: Any, inflight_tasks: int, operation_id: str, done: bool) -> None:
        latest[:] = [
            StageProgress(s.stage_id, s.num_tasks, s.num_completed_tasks)
            for s in stages or ()
            if not (done or s.done)
        ]

    spark.registerProgressHandler(handle)
    try:
        yield latest.copy
    finally:
        spark.removeProgressHandler(handle)


def _active_stages(spark: Any) -> list[StageProgress]:
    found, store = [], spark.sparkContext._jsc.sc().statusStore()
    for number in spark.sparkContext.statusTracker().getActiveStageIds():
        with unless_spark_fails():
            stage = store.lastStageAttempt(number)
            size = _size_of_files(spark) if stage.inputRecords() else None
            found.append(StageProgress(number, stage.numTasks(), stage.numCompleteTasks(), size))
    return found


def _size_of_files(spark: Any) -> int | None:
    """Return the bytes of the latest query's files, if it has one scan.

    A stage's own count of bytes is no use, since it leaves out Parquet's vectored reads.
    """
    store = spark._jsparkSession.sharedState().statusStore()
    for query in elements(store.executionsList(max(store.executionsCount() - 1, 0), 1)):
        ids = set(re.findall(r"size of files read,(\d+)", query.metrics().mkString()))
        if len(ids) == 1 and query.completionTime().isEmpty():
            values = store.executionMetrics(query.executionId()).mkString("\n")
            if found := re.search(rf"^{ids.pop()} -> ([\d.]+) (\w)", values, re.M):
                return int(float(found[1]) * 1024 ** "BKMGTPE".index(found[2]))
    return None
