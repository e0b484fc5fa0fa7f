"""Hadoop's own connectors and the scan, on the same server."""

import datetime
import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import clouds
import numpy as np
import pytest
from helpers import bag, rows, write
from proxy import Cut, Proxy, Status

import sparksketch as ss
from sparksketch.spark.hadoop_settings import session_storage

REPORT = "SELECT day, count(DISTINCT v), sum(w) FROM {t} GROUP BY 1"


def needs(connector):
    return pytest.mark.skipif(not clouds.has_connector(connector), reason=f"needs {connector}")


def days(folder, count=3, size=200_000):
    for day in range(count):
        random = np.random.default_rng(day)
        columns = {"v": random.integers(0, 500, size), "w": random.integers(0, 2**40, size)}
        write(folder / f"day=2026-01-{day + 1:02}" / "a b.parquet", **columns)
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.glob("*/*")}


def require_the_scan_agrees(spark, path, route):
    table = spark.read.parquet(path)
    assert bag(ss.sql(REPORT, t=table)) == bag(spark.sql(REPORT, t=table))
    assert ss.count_distinct(path, "v", where="day = '2026-01-02'").first().estimate == 500
    assert ss.sample(path, 50).exceptAll(table).count() == 0
    assert route.all() == ["scan"] * 3


def require_a_store_works(path, store):
    ss.rollup(path, store, time="day", distinct="v")
    assert ss.forget(store, end=datetime.date(2026, 1, 1)).rows == 200_000
    assert rows(ss.query(store, distinct="v", rows=True).select("estimate", "rows")) == [
        (500, 400_000)
    ]


@pytest.fixture
def settings(setting):
    with ExitStack() as stack:
        yield lambda given: [stack.enter_context(setting(*pair)) for pair in given.items()]


@pytest.fixture(scope="module")
def s3(spark, tmp_path_factory):
    with clouds.seaweedfs(tmp_path_factory.mktemp("s3")) as port, Proxy(port) as proxy:
        (client := clouds.s3_client(port)).create_bucket(Bucket="lake")
        for name, data in days(tmp_path_factory.mktemp("days")).items():
            client.put_object(Bucket="lake", Key=f"team/events/{name}", Body=data)
        hadoop = spark.sparkContext._jsc.hadoopConfiguration()
        hadoop.set("fs.s3a.bucket.lake.endpoint", proxy.url)
        yield proxy


def test_s3(spark, s3, route):
    require_the_scan_agrees(spark, "s3a://lake/team/events", route)
    require_a_store_works("s3a://lake/team/events", "s3a://lake/team/store")


@pytest.mark.parametrize("fault", [Status("503 Slow Down"), Cut(1000)])
def test_a_task_retries(spark, s3, route, fault):
    is_ours = lambda r: "object_store" in r.header("user-agent") and r.header("if-match")  # noqa: E731
    struck = s3.once(fault, is_ours)
    assert ss.count_distinct("s3a://lake/team/events", "v").first().estimate == 500
    assert (route(), len(struck)) == ("scan", 1)


def test_keys_that_hadoops_kept_client_does_not_use_are_not_used(spark, s3, route, settings):
    ss.count_distinct("s3a://lake/team/events", "v")
    settings({"fs.s3a.access.key": "later-key"})
    s3.requests.clear()
    assert ss.count_distinct("s3a://lake/team/events", "v").first().estimate == 500
    assert not any("later-key" in request.header("authorization") for request in s3.requests)


def test_nothing_above_the_path_and_no_other_day_is_read(spark, s3):
    table = spark.read.parquet("s3a://lake/team/events")  # which reads one footer
    s3.requests.clear()
    ss.count_distinct(table, "v", where="day = '2026-01-02'")
    assert {request.target.split("/")[4] for request in s3.requests} == {"day=2026-01-02"}
    s3.requests.clear()
    ss.count_distinct("s3a://lake/team/events", "v")
    assert all("team/events" in request.target for request in s3.requests)


@pytest.mark.parametrize("only_hadoop", [False, True])
def test_a_lone_table_among_many_partitions_is_noticed(
    spark, s3, tmp_path, settings, monkeypatch, only_hadoop
):
    monkeypatch.setattr("sparksketch.spark.files._PATHS_OF_A_PATTERN", 3)
    client, top = clouds.s3_client(s3.url.rpartition(":")[2]), f"lone-{only_hadoop}"
    write(file := tmp_path / "a", v=[1])
    for number in range(40):
        client.put_object(Bucket="lake", Key=f"{top}/t={number} é/a", Body=file.read_bytes())
    settings({"fs.s3a.unheard.of": "1"} if only_hadoop else {})
    assert ss.count_distinct(f"s3a://lake/{top}", "t").first().estimate == 40
    client.put_object(Bucket="lake", Key=f"{top}/t=17 é/_delta_log/0.json", Body=b"{}")
    with pytest.raises(ss.SketchError, match="t=17 é is a Delta table"):
        ss.count_distinct(f"s3a://lake/{top}", "t")


@needs("delta-spark")
def test_delta_in_a_bucket(spark, s3, route):
    path, options = "s3a://lake/delta", "TBLPROPERTIES ('delta.enableDeletionVectors'='true')"
    spark.sql(
        f"CREATE TABLE far USING delta PARTITIONED BY (p) LOCATION '{path}' {options} "
        "SELECT id, 1 AS p FROM range(30)"
    )
    spark.sql("DELETE FROM far WHERE id % 3 = 0")
    for source in (spark.table("far"), path):
        s3.once(
            Status("503 Slow Down"), lambda request: "object_store" in request.header("user-agent")
        )
        assert (ss.count_distinct(source, "id").first().estimate, route()) == (20, "scan")
    with pytest.raises(ss.SketchError, match="is a Delta table"):
        ss.count_distinct(f"{path}/p=1", "id")


@needs("iceberg")
@pytest.mark.parametrize(
    "name, own, expected",
    [
        ("usual", {}, "scan"),
        ("tuned", {"hadoop.fs.s3a.threads.max": "9"}, "scan"),
        ("paying", {"hadoop.fs.s3a.requester.pays.enabled": "true"}, "DataFrame"),
    ],
)
def test_iceberg_in_a_bucket(spark, s3, route, settings, name, own, expected):
    catalog = f"spark.sql.catalog.{name}"
    own = {"type": "hadoop", "warehouse": f"s3a://lake/{name}", **own}
    settings(
        {catalog: "org.apache.iceberg.spark.SparkCatalog"}
        | {f"{catalog}.{k}": v for k, v in own.items()}
    )
    spark.sql(
        f"CREATE TABLE {name}.db.t TBLPROPERTIES ('write.delete.mode'='merge-on-read') "
        "SELECT * FROM range(30)"
    )
    spark.sql(f"DELETE FROM {name}.db.t WHERE id % 3 = 0")
    found = ss.count_distinct(spark.table(f"{name}.db.t"), "id")
    assert (found.first().estimate, route()) == (20, expected)


@needs("iceberg")
def test_icebergs_own_client_is_not_given_hadoops_identity(spark, s3, route, settings):
    catalog = "spark.sql.catalog.vending"
    own = {
        "type": "hadoop",
        "warehouse": "s3a://lake/vending",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "client.region": "us-east-1",
        "http-client.type": "urlconnection",
        "s3.endpoint": s3.url,
        "s3.path-style-access": "true",
        "s3.access-key-id": clouds.KEY,
        "s3.secret-access-key": clouds.SECRET,
    }
    if not clouds.has_connector("bundle"):
        pytest.skip("needs version 2 of AWS's library")
    settings(
        {catalog: "org.apache.iceberg.spark.SparkCatalog"}
        | {f"{catalog}.{k}": v for k, v in own.items()}
    )
    spark.sql("CREATE TABLE vending.db.t SELECT * FROM range(30)")
    assert "its catalog sets client.region" in ss.explain(
        "SELECT count(DISTINCT id) FROM vending.db.t"
    )


@needs("gcs-connector")
def test_gcs(spark, tmp_path, settings, route):
    days(tmp_path / "data" / "lake" / "events")
    with clouds.fake_gcs(tmp_path / "server", tmp_path / "data") as port:
        settings(
            {
                "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
                "fs.gs.storage.root.url": f"http://127.0.0.1:{port}/",
                "fs.gs.auth.type": "UNAUTHENTICATED",
                "fs.gs.client.type": "HTTP_API_CLIENT",
                "fs.gs.project.id": "tests",
                "parquet.hadoop.vectored.io.enabled": "false",  # it needs an older Hadoop
            }
        )
        require_the_scan_agrees(spark, "gs://lake/events", route)


@needs("hadoop-azure")
def test_azure(spark, tmp_path, settings, route):
    root = f"abfs://lake@{clouds.ACCOUNT}.blob.core.windows.net"
    with clouds.azurite(tmp_path / "server") as port:
        settings(
            {
                "fs.azure.abfs.endpoint": f"127.0.0.1:{port}",
                "fs.azure.always.use.https": "false",
                "fs.azure.account.key": clouds.ACCOUNT_KEY,
                "fs.azure.account.hns.enabled": "false",
                "fs.azure.createRemoteFileSystemDuringInitialization": "true",
                "fs.azure.io.retry.max.retries": "0",
            }
        )
        spark.range(1).write.parquet(f"{root}/first")  # which makes the container
        storage = session_storage(spark, root)
        for name, data in days(tmp_path / "days").items():
            storage.write(f"{storage.bucket}/events/{name}", data)
        require_the_scan_agrees(spark, f"{root}/events", route)
        require_a_store_works(f"{root}/events", f"{root}/store")


@needs("hadoop-azure")
def test_azures_token_comes_from_hadoops_own_provider(spark, settings):
    class SignIn(BaseHTTPRequestHandler):
        def do_POST(self):
            is_known = b"client_secret=hush" in self.rfile.read(int(self.headers["Content-Length"]))
            body = json.dumps({"access_token": "granted", "expires_in": 3600}).encode()
            self.send_response(200 if is_known else 401)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), SignIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        provider = "org.apache.hadoop.fs.azurebfs.oauth2.ClientCredsTokenProvider"
        own = {
            "auth.type": "OAuth",
            "oauth.provider.type": provider,
            "oauth2.client.endpoint": f"http://127.0.0.1:{server.server_port}/token",
            "oauth2.client.id": "tests",
            "oauth2.client.secret": "hush",
        }
        settings({f"fs.azure.account.{key}": value for key, value in own.items()})
        client = session_storage(spark, "abfss://lake@acct.dfs.core.windows.net").describe_client()
        server.shutdown()
    assert client.credentials == {"token": "granted"}
