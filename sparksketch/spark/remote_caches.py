"""Rows that a Spark Connect server keeps for as long as the client has a DataFrame made from them.

A finalizer must not call the server: gRPC hangs if the garbage collector interrupted another call,
or if Python is exiting. So a thread frees the rows, and what is left goes with the session.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from threading import Thread
from typing import Any

from pyspark.sql import DataFrame


def persisted(frame: Any) -> DataFrame:
    """Cache the frame's rows when they are first computed."""
    return _until_dropped(frame.persist(), frame.unpersist)


def checkpointed(frame: Any) -> DataFrame:
    """Compute the frame's rows now, and keep them on the executors with no lineage."""
    from pyspark.sql.connect.plan import RemoveRemoteCachedRelation  # which needs gRPC

    result, client = frame.localCheckpoint(), frame.sparkSession.client
    result._plan._spark_session = None  # which turns off PySpark's own finalizer
    removal = RemoveRemoteCachedRelation(result._plan).command(client)
    return _until_dropped(result, lambda: client.execute_command(removal))


def _until_dropped(frame: Any, release: Callable[[], object]) -> DataFrame:
    result = frame.select("*")
    weakref.finalize(result._plan, _releases().put, release).atexit = False
    return result


@cache
def _releases() -> SimpleQueue[Callable[[], object]]:
    waiting: SimpleQueue[Callable[[], object]] = SimpleQueue()  # its `put` is safe in a finalizer

    def release_each() -> None:
        while True:
            with suppress(Exception):  # the session has ended, and its rows with it
                waiting.get()()

    Thread(target=release_each, name="sparksketch-release", daemon=True).start()
    return waiting
