"""Apache DataFusion Comet, a native plugin for Spark, as a peer.

It runs in a process and an environment of its own, with the release of Spark that it is built for.
"""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from measure import Timed

HOME = Path(".venv-comet").absolute()
SERVER = """
import json, sys, time
from pyspark.sql import SparkSession
spark = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
for line in sys.stdin:
    (path, text), start = json.loads(line), time.perf_counter()
    spark.read.parquet(path).createOrReplaceTempView("t")
    (frame := spark.sql(text)).collect()
    seconds = time.perf_counter() - start
    assert "Comet" in frame._jdf.queryExecution().executedPlan().toString(), "Comet did not run"
    print(seconds, flush=True)
"""


@contextmanager
def comet_session(settings):
    """Yield a function that times a query of the table `t` at a path."""
    (jar,) = map(str, HOME.glob("jars/*.jar"))
    settings = settings | {
        "spark.driver.extraClassPath": jar,
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.plugins": "org.apache.spark.CometPlugin",
        "spark.shuffle.manager": "org.apache.spark.sql.comet.execution.shuffle.CometShuffleManager",
        "spark.memory.offHeap.enabled": "true",
        "spark.memory.offHeap.size": "4g",
    }
    command = [HOME / "bin/python", "-c", SERVER, json.dumps(settings)]
    variables = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    variables["PYSPARK_PYTHON"] = str(command[0])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=variables, **pipes) as server:

        def timed(path, text):
            print(json.dumps([path, text]), file=server.stdin, flush=True)
            return Timed(server.stdout.readline())

        yield timed
