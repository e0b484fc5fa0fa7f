"""Naming the damaged Parquet file behind a failure that does not name it."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pyspark.sql import SparkSession

from sparksketch.engine.scan_plan import ScanPlan
from sparksketch.errors import SketchError
from sparksketch.parquet.aborts import aborting_files
from sparksketch.spark.errors import SPARK_ERRORS, causes, explain
from sparksketch.spark.tasks import reduce_tasks


@contextmanager
def naming_a_crash(spark: SparkSession, planned: ScanPlan) -> Iterator[None]:
    """Name the file whose footer makes pyarrow abort, if a Python worker crashes in the block."""
    try:
        yield
    except SPARK_ERRORS as error:
        if "Python worker exited unexpectedly" not in str(error):
            raise
        uris = sorted({file.uri for file in planned.all_files})
        tasks = [uris[i :: planned.parallelism] for i in range(planned.parallelism)]
        work = partial(aborting_files, planned.spec.storages)
        if found := reduce_tasks(spark, tasks, work, operator.add):
            raise SketchError(f"{min(found)} is damaged: its footer is not valid") from error
        raise


@contextmanager
def naming_a_refusal(reason: str) -> Iterator[None]:
    """Add the file at which the scan gave up to a bare Java exception, as Spark 3.5 may raise."""
    try:
        yield
    except SPARK_ERRORS as error:
        is_explained = any((cause.error_class or "").isupper() for cause in causes(error))
        if is_explained or not re.search(r"\w:/", reason):  # the second: it names no file
            raise
        cause = " ".join(reason.split())
        raise SketchError(f"{explain(error)} (before that, {cause})") from error
