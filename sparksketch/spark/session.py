"""Getting a SparkSession, and the few things that differ between Spark's modes and versions."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from sparksketch.errors import SketchError, Unscannable
from sparksketch.spark.errors import SPARK_ERRORS, has_class, raise_if_cancelled, unless_spark_fails

_USUAL_CORES = 4  # of an executor that takes all of its machine's
_MOST_TASKS = 2000  # each sends its own sketches


def get_session(settings: Mapping[str, str] | None = None) -> SparkSession:
    """Return this thread's active session, or start one with these settings."""
    refuse_old_connect()
    with suppress(PySparkException):
        return _active_in_jvm(SparkSession.active())
    if not {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & os.environ.keys():  # we start the JVM
        home = os.environ.get("JAVA_HOME")
        if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
            place = f"JAVA_HOME ({home})" if home else "PATH"
            raise SketchError(f"Spark needs Java 17 or later, and there is no java in {place}")
        # Spark would look for `python3` on PATH, which misses an environment not activated.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("PYSPARK_DRIVER_PYTHON", sys.executable)
    builder = SparkSession.Builder()
    for key, value in (settings or {}).items():
        builder = builder.config(key, value)
    try:
        return builder.getOrCreate()
    except PySparkException as error:
        raise SketchError(f"Spark did not start; it needs Java 17 or later. {error}") from error


def _active_in_jvm(spark: Any) -> SparkSession:
    """Return the session that the JVM has for this thread, or else the given one.

    Python keeps one active session for all threads. The JVM keeps one for each, and in
    `foreachBatch` that is the batch's, which has temporary views of its own.
    """
    if not is_classic(spark):
        return spark
    active = spark._jvm.SparkSession.getActiveSession()
    if active.isEmpty() or (java := active.get()) == spark._jsparkSession:
        return spark
    return SparkSession(spark.sparkContext, java)


@contextmanager
def keeping_the_active_session(spark: Any) -> Iterator[None]:
    """Undo a change of the active session, so that a later question reads the same views."""
    if not is_classic(spark):
        yield
        return
    sessions = spark._jvm.SparkSession
    in_python, in_jvm = SparkSession._activeSession, sessions.getActiveSession()
    try:
        yield
    finally:
        SparkSession._activeSession = in_python
        if in_jvm.isDefined():
            sessions.setActiveSession(in_jvm.get())
        else:
            sessions.clearActiveSession()


@contextmanager
def with_session_tags(spark: Any) -> Iterator[None]:
    """Let the session's `interruptTag` and `interruptAll` reach the jobs that start inside.

    Spark 4 gives a session's tags to the jobs of a DataFrame's actions, but not to an RDD's.
    """
    if not has_session_tags(spark):
        yield
        return
    java, context = spark._jsparkSession, spark.sparkContext
    tags = {java.sessionJobTag(), *java.managedJobTags().get().values().mkString(",").split(",")}
    added = tags - {"", *context.getJobTags()}
    for tag in added:
        context.addJobTag(tag)
    try:
        yield
    finally:
        for tag in added:
            context.removeJobTag(tag)


def has_session_tags(spark: SparkSession) -> bool:
    """Return whether this is a classic session whose jobs can be interrupted through it."""
    return is_classic(spark) and not pyspark.__version__.startswith("3.")


def refuse_old_connect() -> None:
    """Raise on Spark Connect 3.5, which can neither checkpoint a result nor send it as Arrow."""
    if pyspark.__version__.startswith("3.") and (is_remote() or "SPARK_REMOTE" in os.environ):
        raise SketchError("on Spark Connect, sparksketch needs PySpark 4; use classic Spark 3.5")


def is_classic(spark: SparkSession) -> bool:
    """Say whether this is classic Spark. Spark Connect has no RDDs and no handle on the JVM."""
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def parallelism(spark: SparkSession) -> int:
    """Return how many tasks the cluster runs at once."""
    if is_classic(spark):
        return spark.sparkContext.defaultParallelism
    tasks = spark.range(1 << 14).selectExpr("spark_partition_id() AS task")
    return int(tasks.selectExpr("max(task) + 1").collect()[0][0])


def most_parallelism(spark: SparkSession) -> int:
    """Return how many tasks could run at once if dynamic allocation gave all it may, or else 0."""
    with suppress(Unscannable):
        if is_on(spark, "spark.dynamicAllocation.enabled"):
            keys = "spark.dynamicAllocation.maxExecutors", "spark.executor.cores", "spark.task.cpus"
            executors, cores, cpus = (setting(spark, key) for key in keys)
            slots = max(1, int(cores or _USUAL_CORES) // int(cpus or 1))
            return min(int(executors or _MOST_TASKS) * slots, _MOST_TASKS)
    return 0


def setting(spark: SparkSession, key: str) -> str | None:
    """Return a setting's value or default, or None if Spark has no such key.

    Serverless platforms refuse to show some settings. That raises Unscannable.
    """
    try:
        return spark.conf.get(key)
    except SPARK_ERRORS as error:
        if has_class(error, "SQL_CONF_NOT_FOUND"):
            return None
        raise_if_cancelled(error)
        raise Unscannable(f"Spark does not show the setting {key}") from None


@contextmanager
def changed_setting(spark: SparkSession, key: str, value: int) -> Iterator[bool]:
    """Change a setting that affects no result for the block, and yield whether that is allowed."""
    is_changed = False
    with unless_spark_fails():
        before = spark.conf.get(key, None)
        spark.conf.set(key, value)
        is_changed = True
    try:
        yield is_changed
    finally:
        if is_changed:
            spark.conf.unset(key) if before is None else spark.conf.set(key, before)


def is_on(spark: SparkSession, key: str) -> bool:
    """Say whether a boolean setting is true. Raise Unscannable if Spark hides it."""
    return str(setting(spark, key)).lower() == "true"


def is_case_sensitive(spark: SparkSession) -> bool:
    """Say whether column names are case-sensitive. If the setting is hidden, try Spark out."""
    try:
        return is_on(spark, "spark.sql.caseSensitive")
    except Unscannable:
        return spark.range(0).drop("ID").columns == ["id"]


def reads_narrower_types(spark: SparkSession) -> bool:
    """Say whether Spark reads a file's int as a long and its float as a double. 3.5 does not."""
    return not spark.version.startswith("3.")


def is_dropped_from_scripts(line: str) -> bool:
    """Say whether `spark-sql` skips this line of a file. From 4.2 the dashes may be indented."""
    is_old = pyspark.__version__.startswith(("3.", "4.0.", "4.1."))
    return (line if is_old else line.lstrip()).startswith("--")


def reaches_files(spark: SparkSession) -> bool:
    """Say whether this process sees the files that Spark lists. A Connect client may not."""
    return is_classic(spark)


def has_only_text(spark: SparkSession) -> bool:
    """Say whether a query can be changed only through its text, as on Spark Connect."""
    return not is_classic(spark)


def runs_locally(spark: SparkSession) -> bool:
    """Say whether the driver is known to be the only executor."""
    return is_classic(spark) and str(spark.sparkContext.master).startswith("local")


def read_input(spark: Any) -> bytes:
    """Read all of the JVM's standard input."""
    return bytes(getattr(spark._jvm.java.lang.System, "in").readAllBytes())


def print_error(spark: Any, text: str) -> None:
    """Write a line to the JVM's standard error."""
    spark._jvm.java.lang.System.err.println(text)
