"""Rows that a Spark Connect server keeps for as long as the client has a DataFrame made from them.

Neither a finalizer nor a thread may call the server, since gRPC can then hang as Python exits. So
dropped rows are freed when the session next keeps some, and the last ones go with the session.
"""

from __future__ import annotations

import gc
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparksketch.spark.errors import unless_spark_fails


class _Kept(NamedTuple):
    free: Callable[[], object]
    checkpoint_id: str | None = None  # rows that have none can be computed again


def persisted(frame: Any) -> DataFrame:
    """Cache the frame's rows when they are first computed."""
    _free_dropped(frame.sparkSession)
    return _until_dropped(frame.persist(), _Kept(free=frame.unpersist))


def checkpointed(frame: Any) -> DataFrame:
    """Compute the frame's rows now, and keep them on the executors with no lineage."""
    from pyspark.sql.connect.plan import RemoveRemoteCachedRelation  # which needs gRPC

    _free_dropped(frame.sparkSession)
    result, client = frame.localCheckpoint(), frame.sparkSession.client
    result._plan._spark_session = None  # which turns off PySpark's own finalizer
    removal = RemoveRemoteCachedRelation(result._plan).command(client)
    kept = _Kept(lambda: client.execute_command(removal), checkpoint_id=result._plan._relation_id)
    return _until_dropped(result, kept)


def _until_dropped(frame: Any, kept: _Kept) -> DataFrame:
    result = frame.select("*")
    weakref.finalize(result._plan, _dropped(frame.sparkSession).append, kept).atexit = False
    return result


def _dropped(spark: Any) -> deque[_Kept]:
    return vars(spark).setdefault("_sparksketch_dropped", deque())


def _free_dropped(spark: Any) -> None:
    dropped, still_read, queries = _dropped(spark), [], cache(_live_queries)
    try:
        with suppress(IndexError):  # none is left
            while kept := dropped.popleft():
                if kept.checkpoint_id and kept.checkpoint_id.encode() in queries():
                    still_read.append(kept)
                else:
                    with unless_spark_fails():  # a view that its plan reads may be gone
                        kept.free()
    finally:
        dropped.extend(still_read)


def _live_queries() -> bytes:
    """Return the plans of the DataFrames that `spark.sql` has made, and that are still in use.

    They name a checkpoint that was passed as `{name}`, but hold no reference to its DataFrame.
    """
    from pyspark.sql.connect.plan import CachedRelation

    plans = (plan for plan in gc.get_referrers(CachedRelation) if type(plan) is CachedRelation)
    return b"".join(plan._plan.SerializeToString() for plan in plans)
