"""Objects of the JVM, on classic Spark: its classes, and moving a query to another session."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparksketch.spark.session import has_session_tags, is_classic

_BETWEEN = "\0\x1f\x02"  # items, whose own text may hold a NUL
_FEW_ITEMS, _MOST_PIECES = 16, 200
_PIECE = 2500  # characters, of up to 3 bytes each


def elements(sequence: Any) -> list[Any]:
    """Return the items of a Scala collection as a Python list."""
    iterator = sequence.iterator()
    return [iterator.next() for _ in range(sequence.size())]


def printed(spark: SparkSession, sequence: Any) -> list[str]:
    """Return the text of each item of a Scala collection, in a few trips to the JVM.

    The JVM sends an answer of over 8 KB in two parts, and TCP then waits 40 ms between them. So
    text of middling length is fetched in pieces.
    """
    size = sequence.size()
    if size < _FEW_ITEMS:
        return list(sequence.mkString(_BETWEEN).split(_BETWEEN)) if size else []
    text = jvm_class(spark, "java.lang.StringBuilder")()
    sequence.addString(jvm_class(spark, "scala.collection.mutable.StringBuilder")(text), _BETWEEN)
    length = text.length()
    can_be_cut = length < _MOST_PIECES * _PIECE and text.codePointCount(0, length) == length
    step = _PIECE if can_be_cut else length
    pieces = [text.substring(at, min(at + step, length)) for at in range(0, length, step)]
    return "".join(pieces).split(_BETWEEN)


def file_relation(spark: SparkSession, leaf: Any) -> Any:
    """Return the HadoopFsRelation that a leaf of a logical plan reads, or None."""
    kind = jvm_class(spark, "org.apache.spark.sql.execution.datasources.HadoopFsRelation")
    relation = leaf.relation() if leaf.nodeName() == "LogicalRelation" else None
    return relation if kind._java_lang_class.isInstance(relation) else None


def jvm_class(spark: Any, name: str) -> Any:
    """Look up a Java class by its full name, for its constructors and static methods."""
    return getattr(spark._jvm, name)


def frame_of(spark: Any, plan: Any) -> DataFrame:
    """Wrap a logical plan as a DataFrame of the given session."""
    package = spark._jsparkSession.getClass().getPackageName()
    return DataFrame(
        jvm_class(spark, f"{package}.Dataset").ofRows(spark._jsparkSession, plan), spark
    )


def in_session(spark: SparkSession, frame: DataFrame) -> DataFrame:
    """Move a DataFrame to another session, so that it runs with that session's settings."""
    if frame.sparkSession is spark:
        return frame
    return frame_of(spark, frame._jdf.queryExecution().analyzed())


def known_partitions(frame: DataFrame) -> int | None:
    """Return a frame's number of partitions, or None if Spark would run a job to find that."""
    if not is_classic(frame.sparkSession):
        return None
    query = frame._jdf.queryExecution()
    steps = query.executedPlan().toString()
    if re.search("Adaptive|Exchange|[sS]ubquery|Limit|TakeOrdered|InMemoryTable", steps):
        return None
    return int(query.toRdd().getNumPartitions())


def tuned_session(spark: SparkSession, settings: Mapping[str, int]) -> SparkSession:
    """Copy the session, and apply each of these settings that the user has not set.

    The settings must affect only speed, since on Spark Connect the session is returned as it is.
    """
    if not is_classic(spark):
        return spark
    copy = SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())
    if has_session_tags(spark):  # so that the original's `interruptAll` reaches the copy's jobs
        tag = spark._jsparkSession.sessionJobTag()
        copy._jsparkSession.managedJobTags().get().put(tag, tag)
    for key, value in settings.items():
        if not copy._jsparkSession.sessionState().conf().contains(key):
            copy.conf.set(key, value)
    return copy


def tuned(frame: DataFrame, settings: Mapping[str, int], *, unless: str) -> DataFrame:
    """Move the frame to a `tuned_session`, for the sake of steps that we are about to add.

    A setting holds for the whole query. So the frame is left as it is if the pattern `unless` finds
    a step of the user's, in its physical plan, that would be affected too.
    """
    spark = frame.sparkSession
    if not is_classic(spark) or re.search(
        unless, frame._jdf.queryExecution().sparkPlan().toString()
    ):
        return frame
    return in_session(tuned_session(spark, settings), frame)
