"""A cancel raises, starts no further job, and writes nothing."""

import os
import signal
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from functools import partial

import pytest
from helpers import OLD_SPARK, rows, write
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import cloudpickle

import sparksketch as ss
from sparksketch.engine import planning
from sparksketch.engine.routes import scan as scan_route
from sparksketch.engine.routes.dataframe import DataFrameRoute
from sparksketch.sources import listing
from sparksketch.spark.errors import is_cancellation

pytestmark = pytest.mark.classic
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def stall(gate, *_):
    """Run in a task: say that it has started, and wait until the test is over with it."""
    open(gate, "w").close()
    deadline = time.time() + 60
    while os.path.exists(gate) and time.time() < deadline:
        time.sleep(0.02)
    return 0


@pytest.fixture
def gate(tmp_path):
    return str(tmp_path / "started")


@pytest.fixture
def events(spark, tmp_path):
    path = write(tmp_path / "events" / "a.parquet", u=range(100))
    spark.read.parquet(path).createOrReplaceTempView("cancelled_events")
    return path


@pytest.fixture
def stalled_scan(monkeypatch, gate):
    monkeypatch.setattr(scan_route, "gather", partial(stall, gate))


@contextmanager
def cancelled(spark, gate, how, error=Py4JJavaError):
    """Cancel once a task has stalled. The block must raise, and that job must be its last."""
    context, name = spark.sparkContext, uuid.uuid4().hex
    tracker, scala, seen = context.statusTracker(), context._jsc.sc(), []
    ways = {
        "group": lambda: context.cancelJobGroup(name),
        "tag": lambda: context.cancelJobsWithTag(name),
        "all": context.cancelAllJobs,
        "job in the UI": lambda: scala.cancelJob(max(seen), "killed via the Web UI"),
        "stage in the UI": lambda: scala.cancelStage(max(tracker.getActiveStageIds())),
        # `interruptTag` does this, but knows only the tags of its own thread in the JVM.
        "session tag": lambda: context.cancelJobsWithTag(session_tag),
        "session": lambda: spark.interruptAll(),
        "Ctrl-C": lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT),
    }

    def jobs():
        scala.listenerBus().waitUntilEmpty()
        return set(tracker.getJobIdsForGroup(name))

    def cancel():
        deadline = time.time() + 60
        while not os.path.exists(gate) and time.time() < deadline:
            time.sleep(0.02)
        seen.extend(jobs())
        ways[how]()

    context.setJobGroup(name, "")
    context.addJobTag(name)
    if not OLD_SPARK:
        spark.addTag(name)
        session_tag = spark._jsparkSession.managedJobTags().get().apply(name)
    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        with pytest.raises(error):
            yield
        assert jobs() == set(seen)
    finally:
        canceller.join()
        context.cancelAllJobs()
        os.remove(gate)
        context._jsc.clearJobGroup()
        context.clearJobTags()
        if not OLD_SPARK:
            spark.clearTags()


@pytest.fixture
def report(spark):
    spark.sql("CREATE TABLE cancelled_report USING parquet AS SELECT -1L AS n")
    yield
    spark.sql("DROP TABLE cancelled_report")


@pytest.mark.parametrize(
    "how",
    [
        *("group", "tag", "all", "job in the UI", "stage in the UI", "Ctrl-C"),
        *([] if OLD_SPARK else ["session tag", "session"]),
    ],
)
def test_a_cancelled_insert_writes_nothing(spark, events, report, gate, stalled_scan, how):
    error = (KeyboardInterrupt, Py4JError) if how == "Ctrl-C" else Py4JJavaError
    with cancelled(spark, gate, how, error):
        ss.sql("INSERT OVERWRITE cancelled_report SELECT count(DISTINCT u) FROM cancelled_events")
    assert rows(spark.table("cancelled_report")) == [(-1,)]


@pytest.mark.parametrize(
    "source",
    [
        "cancelled_events JOIN (SELECT stall(id) AS u FROM range(0, 1, 1, 1)) USING (u)",
        "cancelled_events WHERE u > (SELECT max(stall(id)) FROM range(0, 1, 1, 1))",
        "(SELECT stall(id) AS u FROM range(0, 1, 1, 1) GROUP BY 1)",
    ],
    ids=["a small side", "a subquery", "off the scan"],
)
def test_no_other_route_is_tried_after_a_cancel(spark, events, gate, source):
    spark.udf.register("stall", partial(stall, gate), "long")
    with cancelled(spark, gate, "group" if OLD_SPARK else "session"):
        ss.count_distinct(spark.sql(f"SELECT u FROM {source}"), "u")


def test_the_scan_does_not_follow_a_cancelled_first_call(spark, events, gate, monkeypatch):
    def stalled(*_):
        spark.sparkContext.parallelize([0], 1).map(partial(stall, gate)).collect()

    monkeypatch.setattr(planning, "is_too_small_to_compile", lambda *_: True)
    monkeypatch.setattr(DataFrameRoute, "totals", stalled)
    with cancelled(spark, gate, "group"):
        ss.count_distinct(events, "u")


def test_any_other_failure_in_java_costs_only_the_scan(spark, events, route, monkeypatch):
    with pytest.raises(Py4JError) as refused:
        spark._jsparkSession.noSuchMethod()
    assert not is_cancellation(refused.value)
    monkeypatch.setattr(listing, "planned_files", lambda *_: spark._jvm.java.util.List.of(None, 1))
    assert ss.count_distinct(events, "u").first().estimate == 100
    assert route() == "DataFrame"
