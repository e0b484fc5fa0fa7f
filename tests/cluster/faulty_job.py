"""Run by test_standalone.py: the same questions with each kind of fault, struck in mid-task."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import psutil
from pyspark import TaskContext
from pyspark.sql import SparkSession

import sparksketch as ss
from sparksketch.engine import query, scan_plan
from sparksketch.engine.routes import exchange, few_groups
from sparksketch.spark import results
from sparksketch.spark.hadoop_settings import storages_for
from sparksketch.storage.interface import Storages
from sparksketch.storage.local import LocalStorage
from sparksketch.storage.locations import LOCAL


class Faulty(LocalStorage):
    """A disk that strikes once in each of eight stages, and leaves a mark each time."""

    def __init__(self, fault, marks):
        super().__init__(LOCAL)
        self.fault, self.marks = fault, marks

    def open(self, path, *_):
        if (task := TaskContext.get()) is None:  # the driver is taking a look
            return LocalStorage.open(self, path)
        mark = self.marks / f"{self.fault}-{task.stageId()}"
        due = self.fault != "none" and len(list(self.marks.glob(f"{self.fault}-*"))) < 8
        if due and task.partitionId() == 2 and not mark.exists():
            mark.touch()
            if self.fault == "attempt":
                raise RuntimeError("a first attempt fails")
            if self.fault == "straggler":
                time.sleep(8)
            if self.fault == "executor":  # this task's own JVM
                next(p for p in psutil.Process().parents() if p.name() == "java").kill()
            if self.fault != "straggler":
                os._exit(1)
        return LocalStorage.open(self, path)


def lose_executors():
    """End the JVM of each of this application's executors. The workers then start new ones."""

    def executor(_):
        time.sleep(1)
        return next(p for p in psutil.Process().parents() if p.name() == "java").pid

    for pid in set(
        SparkSession.active().sparkContext.range(4, numSlices=4).map(executor).collect()
    ):
        psutil.Process(pid).kill()


def answers(path, before_reading=lambda: None):
    wanted = {"d": ss.HyperLogLog().of("id"), "f": ss.CountMin().of("user")}
    frames = ss.aggregate_by(path, "g", **wanted), ss.sample(path, 50, seed=1)
    exact = [ss.count_distinct(path, "user", by=by, exact=True) for by in (None, "g", "id")]
    frames = *frames, *exact
    before_reading()
    found = [
        [sketch.to_bytes() for sketch in ss.aggregate(path, **wanted).values()],
        *(sorted(map(tuple, frame.collect())) for frame in frames),
    ]
    return [hashlib.sha256(repr(part).encode()).hexdigest() for part in found]


if __name__ == "__main__":
    SparkSession.builder.getOrCreate().sparkContext.setLogLevel("OFF")
    results.SMALL_BYTES = 0  # so that results stay on the executors
    query.MOST_GROUPS = 0  # and groups are shuffled, after a first attempt
    few_groups.DRIVER_BYTES = exchange.FEW_ENTRIES = 0  # as are the values of exact counts
    marks, report = Path(sys.argv[2]), {}
    for fault in ("none", "attempt", "worker", "straggler", "executor"):
        scan_plan.storages_for = lambda *_, fault=fault: Storages({LOCAL: Faulty(fault, marks)})
        report[fault] = answers(sys.argv[1])
    scan_plan.storages_for = storages_for
    report["afterwards"] = answers(sys.argv[1], lose_executors)
    (marks / "report.json").write_text(json.dumps(report))
