"""Rows that a Spark Connect server keeps for a result."""

import gc
import subprocess
import sys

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


def ask_again(spark):
    gc.collect()
    remote_caches.checkpointed(spark.range(1))


def test_a_program_that_never_stops_its_session_exits(spark):
    command = [sys.executable, "-c", HOLDS_A_SAMPLE, f"sc://{spark.client._builder.endpoint}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert (done.returncode, done.stdout) == (0, "3\n"), done.stderr


def test_a_cache_lasts_as_long_as_a_frame_that_is_made_from_it(spark):
    frame = spark.range(31)
    later = remote_caches.persisted(frame).where("id > 0")
    ask_again(spark)
    assert later.count() == 30 and frame.storageLevel.useMemory
    del later
    ask_again(spark)
    assert not frame.storageLevel.useMemory


@pytest.mark.parametrize("through_sql", [False, True])
def test_a_checkpoint_lasts_as_long_as_a_frame_that_is_made_from_it(spark, setting, through_sql):
    with setting("spark.connect.session.planCache.enabled", "false"):
        later = remote_caches.checkpointed(spark.range(31))
        on_server = type(later)(later._plan._child, spark)  # which does not hold the rows
        later = spark.sql("SELECT * FROM {r}", r=later) if through_sql else later.where("id >= 0")
        ask_again(spark)
        assert later.count() == on_server.count() == 31
        del later
        ask_again(spark)
        with pytest.raises(PySparkException):
            on_server.count()


def test_a_cache_that_cannot_be_freed_fails_no_later_question(spark):
    spark.range(32).createTempView("short_lived")
    remote_caches.persisted(spark.table("short_lived").where("id > 0"))
    spark.catalog.dropTempView("short_lived")
    gc.collect()
    assert remote_caches.checkpointed(spark.range(3)).count() == 3
