"""One SparkSession for the whole run: classic, or Spark Connect with --connect."""

import json
import logging
import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from clouds import connector_settings
from helpers import derived, write, zipf
from hypothesis import settings
from ports import free_port
from servers import postgres_url, redis_url  # noqa: F401
from sql_cases import sql_tables, verdicts  # noqa: F401

from sparksketch.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

os.environ.update(
    PYSPARK_PYTHON=sys.executable,
    PYSPARK_DRIVER_PYTHON=sys.executable,
    SPARK_LOCAL_IP="127.0.0.1",
    AWS_EC2_METADATA_DISABLED="true",
)


def pytest_addoption(parser):
    parser.addoption("--connect", action="store_true", help="run Spark tests through Spark Connect")
    parser.addoption("--connectors", action="store_true", help="see make test-connectors")
    parser.addoption("--conf", action="append", default=[], help="a Spark setting, as key=value")


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "connectors" and not config.getoption("connectors")) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("connect"):  # only the tests of the shared session can differ there
        items[:] = [item for item in items if "spark" in item.fixturenames]
        for item in items:
            if item.get_closest_marker("classic"):
                item.add_marker(pytest.mark.skip(reason="needs classic Spark"))


@pytest.fixture(scope="session")
def connect(pytestconfig):
    return pytestconfig.getoption("connect")


@pytest.fixture(scope="session")
def spark(pytestconfig, connect, tmp_path_factory):
    from pyspark.sql import SparkSession

    from sparksketch.engine import cold_start, planning

    cold_start.first_question.acquire(blocking=False)  # so that no test depends on being first
    planning.RAISE_SURPRISES = True
    connectors = pytestconfig.getoption("connectors")
    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.memory": "2g",
        # Small queries never repay the optimising compiler, which would take a core.
        "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        **(connector_settings(tmp_path_factory.mktemp("catalogs")) if connectors else {}),
        **dict(pair.split("=", 1) for pair in pytestconfig.getoption("conf")),
    }
    builder = SparkSession.builder
    if connect:
        from pyspark.sql.connect.client.core import DefaultChannelBuilder

        # Another run, or the developer's own server, may have the default port.
        port = free_port()
        DefaultChannelBuilder.default_port = staticmethod(lambda: port)
        options["spark.connect.grpc.binding.address"] = "127.0.0.1"
        options["spark.connect.grpc.binding.port"] = str(port)
        builder = builder.remote("local[2]")
    else:
        builder = builder.master("local[2]")
    for key, value in options.items():
        builder = builder.config(key, value)
    session = builder.getOrCreate()
    yield session
    session.stop()


@pytest.fixture
def setting(spark):
    """Change a Spark setting inside a `with` block."""

    @contextmanager
    def change(key, value):
        before = spark.conf.get(key, None)
        spark.conf.set(key, value)
        try:
            yield
        finally:
            spark.conf.unset(key) if before is None else spark.conf.set(key, before)

    return change


@pytest.fixture
def route(caplog):
    """Call it for the route of the latest question: "scan" or "DataFrame"."""
    caplog.set_level(logging.INFO, "sparksketch")

    def latest():
        return latest.all()[-1]

    latest.all = lambda: [
        record.getMessage().split()[0]
        for record in caplog.get_records("call")
        if " route: " in record.getMessage()
    ]
    return latest


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    """A folder of 30,000 rows: three files with several row groups each."""
    folder = tmp_path_factory.mktemp("events")
    for part in range(3):
        rng, size = np.random.default_rng(part), 10_000
        write(
            folder / f"part-{part}.parquet",
            {"row_group_size": 3000},
            id=np.arange(size) + part * size,
            user=rng.integers(0, 9000, size),
            product=pa.array(
                [f"p{n}" for n in zipf(part, size, 4000)], mask=rng.random(size) < 0.02
            ),
            country=pa.array(
                rng.choice(["de", "fr", "us", None], size, p=[0.9, 0.06, 0.039, 0.001])
            ),
            amount=pa.array(rng.lognormal(0, 1, size), mask=rng.random(size) < 0.01),
            quantity=rng.integers(0, 5, size, dtype=np.int32),
            ts=pa.array(rng.integers(0, 600 * 10**6, size), pa.timestamp("us", "UTC")),
        )
    return str(folder)


@pytest.fixture(params=["scan", "DataFrame"])
def on_route(request, spark, route):
    """Turns a path into a source for each route in turn, and checks that every call took it."""
    yield lambda path: path if request.param == "scan" else derived(spark.read.parquet(path))
    assert set(route.all()) == {request.param}


@pytest.fixture(scope="session")
def every_type(spark, tmp_path_factory):
    """Written by Spark: a column of each type, with nulls, repeats and edge values."""
    columns = {
        "boolean": "id % 2 = 0",
        "byte": "cast(id - 20 AS byte)",
        "short": "cast(id * 99 AS short)",
        "int": "cast(-id AS int)",
        "long": "id + 1152921504606846976",
        "float": "float(array('NaN', '-0.0', '0', '1.1', 'Inf')[int(id % 5)])",
        "double": "id / 4",
        "decimal": "cast(id / 4 AS decimal(9, 2))",
        "wide": "cast(id * 1e30 AS decimal(38, 3))",
        "string": "repeat('é', int(id))",
        "binary": "unhex(repeat('ff', int(id)))",
        "date": "date_add(DATE'1969-12-20', int(id))",
        "timestamp": "timestamp_micros(1793510000000000 + id * 900000001)",
        "ntz": "TIMESTAMP_NTZ'2026-03-08 02:30:00' + make_dt_interval(0, int(id))",
        "duration": "make_dt_interval(int(id))",
        "months": "make_ym_interval(0, int(id))",
        "struct": "named_struct('a', nullif(id % 3, 0), 'b', named_struct('c', string(id % 2)))",
        "array": "array_repeat(nullif(id % 4, 0), int(id % 3))",
    }
    path = str(tmp_path_factory.mktemp("types") / "data")
    base = spark.range(120, numPartitions=2).selectExpr("id % 40 AS id", "id % 7 = 0 AS blank")
    base.selectExpr(
        *[f"IF(blank, NULL, {sql}) AS {name}" for name, sql in columns.items()]
    ).write.parquet(path)
    return path


@pytest.fixture
def run(spark, capfd):
    def invoke(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stopped.value.code, out=out, err=err)

    return invoke


@pytest.fixture
def lines(run):
    def invoke(*arguments):
        result = run(*arguments, "--json")
        assert result.code == 0, result.err
        return [json.loads(line) for line in result.out.splitlines()]

    return invoke


@pytest.fixture(params=["scan", "DataFrame"])
def either_route(request, setting, route, connect):
    """For paths: runs the test on each route in turn, and checks that every question took it."""
    off_the_scan = str(request.param == "DataFrame").lower()
    with setting("spark.sql.parquet.int96TimestampConversion", off_the_scan):
        yield request.param
    assert request.param in route.all()
    assert connect or set(route.all()) == {request.param}  # Spark Connect scans fewer questions
