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
from sparksketch.engine import rows
from sparksketch.storage import open_filesystem


class Faulty:
    """A file system that strikes once in each of four stages, and leaves a mark each time."""

    def __init__(self, root, fault, marks):
        self.real, self.fault, self.marks = open_filesystem(root), fault, marks

    def open_input_file(self, path):
        task = TaskContext.get()
        mark = self.marks / f"{self.fault}-{task.stageId()}"
        due = self.fault != "none" and len(list(self.marks.glob(f"{self.fault}-*"))) < 4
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
        return self.real.open_input_file(path)


def answers(path):
    wanted = {"d": ss.HyperLogLog().of("id"), "f": ss.CountMin().of("user")}
    found = [
        [sketch.to_bytes() for sketch in ss.aggregate(path, **wanted).values()],
        sorted(map(tuple, ss.aggregate_by(path, "g", **wanted).collect())),
        sorted(map(tuple, ss.sample(path, 50, seed=1).collect())),
    ]
    return [hashlib.sha256(repr(part).encode()).hexdigest() for part in found]


if __name__ == "__main__":
    SparkSession.builder.getOrCreate().sparkContext.setLogLevel("OFF")
    marks, report = Path(sys.argv[2]), {}
    for fault in ("none", "attempt", "worker", "straggler", "executor"):
        rows.open_filesystem = lambda root, fault=fault: Faulty(root, fault, marks)
        report[fault] = answers(sys.argv[1])
    (marks / "report.json").write_text(json.dumps(report))
