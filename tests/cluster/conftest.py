"""Real processes: a standalone master with two workers on loopback, and Pythons for them to use."""

import json
import os
import subprocess
import sys
import sysconfig
import time
import urllib.request
import venv
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyspark
import pytest
from helpers import ROOT, write
from ports import free_port

SPARK = Path(pyspark.__file__).parent


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for part in range(4):
        ids = np.arange(5000) + 5000 * part
        day = pa.array([20_454 + part] * 5000, pa.int32()).view(pa.date32())
        write(
            folder / f"part-{part}.parquet",
            id=ids,
            user=ids % 700,
            g=np.minimum(ids % 9, 2),
            day=day,
        )
    return folder


@pytest.fixture(scope="session")
def make_python(tmp_path_factory):
    """A Python without sparksketch: with our dependencies, or with nothing at all."""

    def make(dependencies):
        folder = tmp_path_factory.mktemp("python")
        venv.create(folder, symlinks=True)
        if dependencies:
            packages = next(folder.glob("lib/*/site-packages"))
            (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        return str(folder / "bin" / "python")

    return make


@pytest.fixture(scope="session")
def code_zip(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "sparksketch.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for file in (ROOT / "sparksketch").rglob("*"):
            if "__pycache__" not in file.parts:
                archive.write(file, file.relative_to(ROOT))
    return path


@pytest.fixture(scope="session")
def submit(tmp_path_factory):
    """Runs spark-submit against the cluster, from a folder outside the checkout."""
    folder, port, web = tmp_path_factory.mktemp("cluster"), free_port(), free_port()
    master = f"spark://127.0.0.1:{port}"
    env = os.environ | {"SPARK_HOME": str(SPARK), "SPARK_SCALA_VERSION": "2.13"}
    launch, place = SPARK / "bin" / "spark-class", ["--host", "127.0.0.1", "--webui-port"]
    commands = [[launch, "org.apache.spark.deploy.master.Master", *place, web, "--port", port]]
    for number in range(2):
        size = ["--cores", 1, "--memory", "1g", "--work-dir", folder / f"worker-{number}"]
        commands.append([launch, "org.apache.spark.deploy.worker.Worker", *place, 0, *size, master])

    def run(*arguments, python=sys.executable, driver=sys.executable):
        options = ["--master", master, "--conf", "spark.sql.shuffle.partitions=2"]
        options += ["--conf", f"spark.pyspark.python={python}", "--conf", "spark.ui.enabled=false"]
        options += ["--conf", f"spark.pyspark.driver.python={driver}"]
        command = [SPARK / "bin" / "spark-submit", *options, *arguments]
        return subprocess.run(
            list(map(str, command)),
            env=env,
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=600,
        )

    with open(folder / "log", "w") as log:
        started = [
            psutil.Popen(list(map(str, c)), env=env, stdout=log, stderr=log) for c in commands
        ]
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(120):
            with suppress(OSError), opener.open(f"http://127.0.0.1:{web}/json/") as page:
                if json.load(page)["aliveworkers"] == 2:
                    break
            time.sleep(1)
        else:
            pytest.fail((folder / "log").read_text())
        yield run
    finally:
        for process in [p for top in started for p in (*top.children(recursive=True), top)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
