"""Making Spark's conversion of rows to Arrow cheaper.

Spark 4 measures the batch after every row, to hold it under a size in bytes, and that is half the
cost of the conversion. With a limit on the length of each value, a limit on rows does as well.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparksketch.parquet.batch_sizes import BATCH_ROWS
from sparksketch.spark.jvm import in_session, tuned, tuned_session
from sparksketch.spark.shipping import on_short_values
from sparksketch.spark.tasks import Batches, reduce_partitions

LONGEST = 1024
_BATCH_BYTES = 64 << 20
_LONG_VALUE_ROWS = 64  # on Spark 3.5, which has no limit in bytes
_BLOB_ROWS = 4
_ROWS_KEY = "spark.sql.execution.arrow.maxRecordsPerBatch"
_BYTES_KEY = "spark.sql.execution.arrow.maxBytesPerBatch"
_USES_ARROW = "Python|Pandas|Arrow"  # in the names of the steps that these settings reach
R = TypeVar("R")


def in_short_batches(frame: DataFrame) -> DataFrame:
    """Have Spark send Python only a few rows at a time, for rows that take megabytes each."""
    spark = tuned_session(frame.sparkSession, {})
    if spark is frame.sparkSession:  # Spark Connect limits a batch's bytes
        return frame
    spark.conf.set(_ROWS_KEY, _BLOB_ROWS)
    return in_session(spark, frame)


def reduce_in_batches(
    frame: DataFrame,
    work: Callable[[Batches], R],
    combine: Callable[[R, R], R],
    *,
    has_long_values: bool,
) -> R | None:
    """Run `reduce_partitions` in large batches. A value over LONGEST raises Unscannable."""
    if has_long_values:
        if frame.sparkSession.version.startswith("3."):  # it does not limit a batch's bytes
            frame = tuned(frame, {_ROWS_KEY: _LONG_VALUE_ROWS}, unless=_USES_ARROW)
        return reduce_partitions(frame, work, combine)
    columns, width = [], 0
    for field in frame.schema:
        name, kind = field.name, field.dataType
        if isinstance(kind, T.StructType | T.ArrayType | T.MapType):
            return reduce_partitions(frame, work, combine)
        if isinstance(kind, T.StringType | T.BinaryType):
            stand_in = f"binary(space({LONGEST + 1}))"  # Spark converts bytes faster than strings
            is_long = f"octet_length({name}) > {LONGEST}"
            columns.append(f"IF({is_long}, {stand_in}, binary({name})) AS {name}")
            width += LONGEST
        else:
            columns.append(name)
            width += 32
    rows = min(BATCH_ROWS, max(_BATCH_BYTES // max(width, 1), 1000))
    large = tuned(frame, {_ROWS_KEY: rows, _BYTES_KEY: 2**31 - 1}, unless=_USES_ARROW)
    if large is frame:
        return reduce_partitions(frame, work, combine)
    strings = [field.name for field in frame.schema if isinstance(field.dataType, T.StringType)]
    checked = partial(on_short_values, LONGEST, strings, work)
    return reduce_partitions(large.selectExpr(*columns), checked, combine)
