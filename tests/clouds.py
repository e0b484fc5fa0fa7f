"""Spark's real connectors, and object stores of our own on loopback. Each server yields its port.

`make test-connectors` installs them: SeaweedFS for S3, Azurite, and fake-gcs-server.
"""

import base64
import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import pyspark
from ports import free_port

INSTALLED = Path(__file__).parents[1] / ".connectors"
PROGRAMS, JARS = INSTALLED / "servers" / "bin", INSTALLED / pyspark.__version__[:3]
KEY, SECRET = "test-access-key", "test-secret-key"
# Given an endpoint of its own, Hadoop takes this for the name of any account of the Blob API.
ACCOUNT, ACCOUNT_KEY = "null", base64.b64encode(b"a key for the tests").decode()
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def has_connector(name):
    return any(JARS.glob(f"{name}*.jar"))


def connector_settings(folder):
    """Settings for a session with a Hive metastore, and with each connector that this Spark has."""
    settings = {
        "spark.driver.extraClassPath": f"{JARS}/*",
        "spark.sql.catalogImplementation": "hive",
        "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:tables;create=true",
        "spark.driver.extraJavaOptions": f"-Dderby.stream.error.file={folder}/derby.log",
        "spark.hadoop.fs.s3a.endpoint": "http://127.0.0.1:9",  # for any bucket that names no other
        "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.access.key": KEY,
        "spark.hadoop.fs.s3a.secret.key": SECRET,
    }
    extensions = []
    if has_connector("delta-spark"):
        extensions.append("io.delta.sql.DeltaSparkSessionExtension")
        settings["spark.sql.catalog.spark_catalog"] = (
            "org.apache.spark.sql.delta.catalog.DeltaCatalog"
        )
        settings["spark.databricks.delta.snapshotPartitions"] = "2"
    if has_connector("iceberg"):
        extensions.append("org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
        for name in ("ice", "default_iceberg"):
            settings[f"spark.sql.catalog.{name}"] = "org.apache.iceberg.spark.SparkCatalog"
            settings[f"spark.sql.catalog.{name}.type"] = "hadoop"
            settings[f"spark.sql.catalog.{name}.warehouse"] = f"{folder}/{name}"
        settings["spark.sql.catalog.default_iceberg.cache-enabled"] = "false"
    return settings | ({"spark.sql.extensions": ",".join(extensions)} if extensions else {})


@contextmanager
def _serving(command, port, folder, **variables):
    folder.mkdir(parents=True, exist_ok=True)
    env = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", **variables}
    with open(folder / "log", "w") as log:
        options = {"env": env, "cwd": folder, "stdout": log, "stderr": subprocess.STDOUT}
        server = psutil.Popen(list(map(str, command)), **options)
    try:
        for _ in range(600):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield port
    finally:
        server.kill()
        server.wait()


@contextmanager
def seaweedfs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [
        f"{part}.port{end}" for part in ("s3", "master", "volume", "filer") for end in ("", ".grpc")
    ]
    ports = {name: free_port() for name in names}
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=500"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-s3"]
    command += ["-s3.config=users.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with _serving(command, ports["s3.port"], folder) as port:
        yield port


def s3_client(port):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)


def azurite(folder):
    port = free_port()
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port, "--loose"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"]
    return _serving(command, port, folder, AZURITE_ACCOUNTS=f"{ACCOUNT}:{ACCOUNT_KEY}")


def fake_gcs(folder, data):
    """Serve each subfolder of `data` as a bucket."""
    port = free_port()
    command = ["fake-gcs-server", "-scheme=http", "-host=127.0.0.1", f"-port={port}"]
    command += ["-backend=memory", f"-data={data}", f"-public-host=127.0.0.1:{port}"]
    return _serving([*command, f"-external-url=http://127.0.0.1:{port}"], port, folder)
