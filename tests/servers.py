"""A Redis and a Postgres of the tests' own, on loopback."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from ports import free_port


@contextmanager
def running(command, connect, failure, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as server:
        try:
            for _ in range(300):
                try:
                    connect()
                    break
                except failure:
                    time.sleep(0.1)
            yield
        finally:
            server.send_signal(2)  # for Postgres, a shutdown that does not wait for clients


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    redis, port = pytest.importorskip("redis"), free_port()
    url = f"redis://127.0.0.1:{port}"
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    folder = tmp_path_factory.mktemp("redis")
    with running(command, redis.Redis.from_url(url).ping, redis.ConnectionError, cwd=folder):
        yield url


@pytest.fixture(scope="session")
def postgres_url():
    libraries = sorted(Path("/usr/lib/postgresql").glob("*/lib/hll.so"))
    if not libraries:
        pytest.skip("postgresql-15-hll is not installed")
    psycopg, port = pytest.importorskip("psycopg"), free_port()
    programs, url = (
        libraries[-1].parent.parent / "bin",
        f"postgresql://tests@127.0.0.1:{port}/postgres",
    )
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            options["user"] = "postgres"
            shutil.chown(folder, "postgres")
        create = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "tests",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run([*create, "--locale=C"], check=True, capture_output=True, **options)
        command = [
            programs / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
            "-F",
        ]
        with running(command, lambda: psycopg.connect(url).close(), psycopg.Error, **options):
            yield url
