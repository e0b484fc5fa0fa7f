"""Questions and stores against an S3 server on loopback. `tests/connectors` has the real connector.

PySpark does not ship Hadoop's S3 connector. In its place, Hadoop's view file system shows a local
mirror under s3a://, so Spark lists and plans from the mirror while the scan reads the server.
"""

import datetime
import logging
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from helpers import everything, rows, write
from moto.server import ThreadedMotoServer
from table_writers import delta_delete, iceberg_delete, iceberg_table

import sparksketch as ss
from sparksketch.cli import main
from sparksketch.store.read.on_spark import open_folder

KEY, SECRET = "test-access-key", "test-secret-key"


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(spark, endpoint, setting, tmp_path, caplog, connect, monkeypatch):
    if connect:  # the server hides its keys
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    name = f"b{time.monotonic_ns()}"
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
    )
    client.create_bucket(Bucket=name)
    caplog.set_level(logging.DEBUG, "sparksketch")
    settings = {
        "fs.s3a.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        f"fs.viewfs.mounttable.{name}.linkFallback": tmp_path.as_uri(),
        "fs.s3a.endpoint": endpoint,
        "fs.s3a.endpoint.region": "us-east-1",
        "fs.s3a.access.key": KEY,
        "fs.s3a.secret.key": SECRET,
    }
    with ExitStack() as stack:
        for key, value in settings.items():
            stack.enter_context(setting(key, value))
        yield name, client
    assert not [
        r
        for r in caplog.get_records("call")
        if r.name == "sparksketch" and "-key" in r.getMessage()
    ]


@pytest.mark.classic
def test_the_scan_reads_from_the_server(bucket, tmp_path, route):
    name, client = bucket
    options = {"compression": None, "use_dictionary": False}
    client.upload_file(write(tmp_path / "other", options, v=[1, 2, 3]), name, "t/a b.parquet")
    write(tmp_path / "t" / "a b.parquet", options, v=[1, 1, 3])
    assert (ss.count_distinct(f"s3a://{name}/t", "v").first().estimate, route()) == (3, "scan")
    assert sorted(rows(ss.sample(f"s3a://{name}/t", 3))) == [(1,), (2,), (3,)]


@pytest.mark.classic
@pytest.mark.parametrize("trouble", ["missing", "refusing", "silent"])
def test_storage_that_we_cannot_reach_goes_to_spark(
    bucket, tmp_path, route, setting, endpoint, trouble
):
    write(tmp_path / "t" / "a.parquet", v=[1, 2])
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if trouble == "silent":
            listener.listen()
        address = (
            endpoint if trouble == "missing" else f"http://127.0.0.1:{listener.getsockname()[1]}"
        )
        with setting("fs.s3a.endpoint", address):
            assert ss.count_distinct(f"s3a://{bucket[0]}/t", "v").first().estimate == 2
    assert route() == "DataFrame"


@pytest.mark.classic
def test_a_server_with_another_file_of_that_name_goes_to_spark(bucket, tmp_path, route):
    name, client = bucket
    client.upload_file(write(tmp_path / "other", v=range(500)), name, "t/a.parquet")
    write(tmp_path / "t" / "a.parquet", v=[1, 2])
    assert (ss.count_distinct(f"s3a://{name}/t", "v").first().estimate, route()) == (2, "DataFrame")


@pytest.mark.classic
def test_tables_in_a_bucket(bucket, tmp_path, route):
    name, client = bucket
    write_deltalake(tmp_path / "a delta", pa.table({"v": [1, 2, 3]}))
    delta_delete(tmp_path / "a delta", lambda file: [0])
    table = iceberg_table(tmp_path, pa.schema({"v": pa.int64()}))
    table.append(pa.table({"v": [1, 2, 3]}))
    iceberg_delete(table, lambda file: [0])
    for file in [file for file in tmp_path.rglob("*") if file.is_file()]:
        client.upload_file(str(file), name, str(file.relative_to(tmp_path)))
        file.unlink()  # so that only the server has it
    for path in ("a delta", table.metadata_location.removeprefix(f"file://{tmp_path}/")):
        assert (everything(f"s3a://{name}/{path}"), route()) == ([(2,), (3,)], "scan")


@pytest.mark.classic
def test_a_store_in_a_bucket(bucket, tmp_path):
    name, client = bucket
    store = f"s3a://{name}/stores/events"
    for values in ([1, 2], [1, 1, 1], [1, 1, 5]):
        write(tmp_path / "raw" / "a", day=[datetime.date(2026, 1, 1)] * len(values), v=values)
        ss.rollup(tmp_path / "raw", store, time="day", frequency="v")
    assert rows(ss.query(store, frequency="v", items=[1])) == [(1, 2, 2, 2)]
    keys = [
        entry["Key"] for entry in client.list_objects_v2(Bucket=name)["Contents"] if entry["Size"]
    ]
    assert len(keys) == 6  # a manifest, a ledger and a data file, of this state and the last
    assert not [
        key for key in keys if b"-key" in client.get_object(Bucket=name, Key=key)["Body"].read()
    ]


@pytest.mark.classic
@pytest.mark.parametrize(
    "name, value, expected",
    [
        ("connection.maximum", "7", "scan"),
        ("encryption.algorithm", "SSE-KMS", "scan"),
        ("encryption.algorithm", "CSE-KMS", "DataFrame"),
        ("assumed.role.arn", "a role", "DataFrame"),
        ("some.future.setting", "on", "DataFrame"),
    ],
)
def test_the_scan_runs_only_with_settings_that_it_can_follow(
    bucket, tmp_path, route, setting, name, value, expected
):
    bucket_name, client = bucket
    client.upload_file(write(tmp_path / "other", v=[1, 2]), bucket_name, "t/a.parquet")
    write(tmp_path / "t" / "a.parquet", v=[1, 2])
    with setting(f"fs.s3a.bucket.{bucket_name}.{name}", value):
        assert ss.count_distinct(f"s3a://{bucket_name}/t", "v").first().estimate == 2
    assert route() == expected


def test_a_store_is_not_written_with_less_protection(spark, bucket, tmp_path, setting):
    name, client = bucket
    raw = write(tmp_path / "raw" / "a", day=[datetime.date(2026, 1, 1)], v=[1])
    with (
        setting("fs.s3a.encryption.algorithm", "CSE-KMS"),
        pytest.raises(ss.SketchError, match="algorithm is set"),
    ):
        ss.rollup(raw, f"s3a://{name}/store", time="day", top="v")
    assert client.list_objects_v2(Bucket=name)["KeyCount"] == 0
    with setting("fs.s3a.encryption.algorithm", "SSE-KMS"):
        ss.rollup(raw, f"s3a://{name}/store", time="day", top="v")
    for entry in client.list_objects_v2(Bucket=name)["Contents"]:
        assert (
            client.head_object(Bucket=name, Key=entry["Key"])["ServerSideEncryption"] == "aws:kms"
        )


@pytest.mark.classic
def test_every_object_of_a_store_gets_the_acl(bucket, tmp_path, setting):
    name, client = bucket
    raw = write(tmp_path / "raw" / "a", day=[datetime.date(2026, 1, 1)], v=[1])
    with setting("fs.s3a.acl.default", "AuthenticatedRead"):
        ss.rollup(raw, f"s3a://{name}/store", time="day", top="v")
    keys = [e["Key"] for e in client.list_objects_v2(Bucket=name)["Contents"] if e["Size"]]
    assert len(keys) == 4
    for key in keys:
        assert "AuthenticatedUsers" in str(client.get_object_acl(Bucket=name, Key=key)["Grants"])


def test_connect_needs_credentials_in_place_of_hidden_ones(spark, bucket, connect, monkeypatch):
    if not connect:
        pytest.skip("needs Spark Connect")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    with pytest.raises(ss.SketchError, match=r"hides fs\.s3a\.access\.key"):
        open_folder(spark, f"s3a://{bucket[0]}/store")


def test_remote_output_replaces_only_an_earlier_result(bucket, tmp_path, capfd, connect):
    source, out = write(tmp_path / "a.parquet", v=[1, 2]), tmp_path / "out"

    def save(*more):
        with pytest.raises(SystemExit):
            main(["distinct", source, "-c", "v", "--output", f"s3a://{bucket[0]}/out", *more])
        return capfd.readouterr().err

    out.mkdir(0o700)
    assert save() == ""
    for file in out.glob("part-*"):
        file.chmod(0o600)
    refusal = save("--overwrite", "--where", "v = 1")
    assert "choose a new folder" in refusal if connect else refusal == ""
    assert pq.read_table(out)["estimate"].to_pylist() == [2 if connect else 1]
    assert {path.stat().st_mode & 0o777 for path in (out, *out.glob("part-*"))} == {0o700, 0o600}
    write(out / "day=1" / "part-0.parquet", v=[1])
    assert ("holds files" if connect else "holds 'day=1/'") in save("--overwrite")
    assert (out / "day=1" / "part-0.parquet").exists()


def test_a_store_on_a_default_file_system_in_a_bucket_can_forget(bucket, tmp_path, setting):
    name, client = bucket
    days = [datetime.date(2026, 1, day) for day in (1, 2)]
    raw = Path(write(tmp_path / "raw" / "a", day=days, v=[1, 2])).as_uri()
    with setting("fs.defaultFS", f"s3a://{name}"):
        ss.rollup(raw, "/store", time="day", distinct="v")
        assert ss.forget("/store", end=days[0]).rows == 1
    assert rows(ss.query(f"s3a://{name}/store", distinct="v")) == [(1, 1, 1)]
    assert sum(bool(e["Size"]) for e in client.list_objects_v2(Bucket=name)["Contents"]) == 3


def test_credentials_in_a_path_are_refused_and_not_repeated(spark):
    for ask in (lambda uri: ss.count_distinct(uri, "v"), lambda uri: ss.query(uri, distinct="v")):
        for secret in (SECRET, f"{SECRET}/with/slashes"):
            with pytest.raises(ss.SketchError, match="must not hold credentials") as caught:
                ask(f"s3a://{KEY}:{secret}@bucket/x")
            assert SECRET not in str(caught.value)
