"""Rows that a Spark Connect server keeps for a result."""

import gc
import subprocess
import sys
import time

import pytest
from pyspark.errors import PySparkException

from sparksketch.spark import remote_caches

HOLDS_A_SAMPLE = """
import sys
from pyspark.sql import SparkSession
import sparksketch as ss
from sparksketch.spark import results

results.SMALL_BYTES = 0
spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
drawn = ss.sample(spark.range(30).where("rand() < 2"), 3)
print(drawn.count())
"""


@pytest.fixture(autouse=True)
def only_on_connect(connect):
    if not connect:
        pytest.skip("needs Spark Connect")


def comes_true(condition):
    return any(condition() or time.sleep(0.1) for _ in range(600))


def test_a_program_that_never_stops_its_session_exits(spark):
    command = [sys.executable, "-c", HOLDS_A_SAMPLE, f"sc://{spark.client._builder.endpoint}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stdout) == (0, "3\n"), done.stderr


def test_a_cache_lasts_as_long_as_a_frame_that_is_made_from_it(spark):
    frame = spark.range(31)
    later = remote_caches.persisted(frame).where("id > 0")
    gc.collect()
    assert later.count() == 30 and frame.storageLevel.useMemory
    del later
    gc.collect()
    assert comes_true(lambda: not frame.storageLevel.useMemory)


def test_a_checkpoint_lasts_as_long_as_a_frame_that_is_made_from_it(spark):
    later = remote_caches.checkpointed(spark.range(31)).where("id > 0")
    kept = type(later)(later._plan._child._child, spark)  # which does not hold the rows

    def is_gone():
        try:
            return not kept.count()
        except PySparkException:
            return True

    gc.collect()
    assert later.count() == 30 and not is_gone()
    del later
    gc.collect()
    assert comes_true(is_gone)
