"""Reading and writing a bucket with no Spark, against moto behind a proxy."""

import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clouds import KEY, SECRET, s3_client
from helpers import ON_DISK
from moto.server import ThreadedMotoServer
from proxy import Cut, Proxy, Status

from sparksketch.errors import SketchError, Unscannable
from sparksketch.expressions.tree import Field
from sparksketch.parquet.opening import read_chunks
from sparksketch.parquet.scan import File, Piece, Read, ReadSpec
from sparksketch.storage import read_ahead
from sparksketch.storage.interface import Storages
from sparksketch.store.format.folder import Folder
from sparksketch.store.format.settings import Settings
from sparksketch.store.write.transaction import changing

SETTINGS = Settings("t", "UTC", [], [], precision=14, capacity=10, epsilon=0.1, delta=0.1)
NUMBERS = np.random.default_rng(0).integers(0, 2**62, 2_000_000)


@pytest.fixture(scope="module")
def port():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def bucket(port):
    name, client = f"b{time.monotonic_ns()}", s3_client(port)
    client.create_bucket(Bucket=name)
    with Proxy(port) as proxy:
        given = {
            "endpoint": proxy.url,
            "endpoint.region": "us-east-1",
            "access.key": KEY,
            "secret.key": SECRET,
        }

        def folder(**more):
            settings = {f"fs.s3a.{key}": value for key, value in (given | more).items()}
            return Folder(f"s3a://{name}/store", settings)

        def put(key, table, **options):
            pq.write_table(table, sink := pa.BufferOutputStream(), **options)
            client.put_object(Bucket=name, Key=key, Body=(data := sink.getvalue().to_pybytes()))
            written = client.head_object(Bucket=name, Key=key)["LastModified"]
            return File(f"s3a://{name}/{key}", len(data), int(written.timestamp() * 1000))

        def scan(files, **kinds):
            storages = Storages({f"s3a://{name}": folder().storage})
            return scanned(storages, files, kinds or {"v": pa.int64()})

        yield SimpleNamespace(
            name=name, client=client, proxy=proxy, folder=folder, put=put, scan=scan
        )


def scanned(storages, files, kinds):
    read = Read(kinds, {name: Field(name) for name in kinds})
    spec = replace(ReadSpec([read], False, True, False, ON_DISK), storages=storages)
    chunks = read_chunks(spec, [Piece(file, 0, 0, file.size) for file in files])
    parts = [pa.table({n: v.take(np.arange(c.rows)) for n, v in c.columns.items()}) for c in chunks]
    return pa.concat_tables(parts)


@pytest.mark.parametrize("group_rows", [2_000_000, 300_000, 20_000])
@pytest.mark.parametrize("page_bytes", [1 << 20, 7 << 20])
def test_no_byte_is_fetched_twice_and_few_requests_are_made(bucket, group_rows, page_bytes):
    table = pa.table({"v": NUMBERS, "other": NUMBERS[::-1], "w": NUMBERS // 2**30})
    options = {
        "row_group_size": group_rows,
        "data_page_size": page_bytes,
        "max_rows_per_page": 10**9,
    }
    file = bucket.put("a b%3A#.parquet", table, use_dictionary=False, **options)
    assert bucket.scan([file], v=pa.int64(), w=pa.int64()) == table.select(["v", "w"])
    spans = sorted((request.span for request in bucket.proxy.requests), key=lambda span: span.start)
    assert all(one.stop <= other.start for one, other in pairwise(spans))
    assert len(spans) <= 16
    assert group_rows < 100_000 or sum(map(len, spans)) < 0.7 * file.size


def test_columns_that_pyarrow_decodes_are_fetched_once_too(bucket):
    lists = pa.ListArray.from_arrays(np.arange(0, 1_000_001, 4), NUMBERS[:1_000_000])
    table = pa.table({"v": lists.cast(pa.list_(pa.field("element", pa.int64())))})
    file = bucket.put("a", table, row_group_size=100_000)
    assert bucket.scan([file], v=table["v"].type) == table
    assert sum(len(request.span) for request in bucket.proxy.requests) <= file.size


def test_small_files_take_one_request_each_and_several_are_in_flight(bucket):
    files = [bucket.put(f"{n}", pa.table({"v": [n]})) for n in range(40)]
    together = threading.Barrier(8, timeout=20)
    bucket.proxy.fault = lambda _: together.wait() and None  # it breaks unless eight wait at once
    assert bucket.scan(files[:16])["v"].to_pylist() == list(range(16))
    bucket.proxy.fault = lambda _: None
    assert bucket.scan(files)["v"].to_pylist() == list(range(40))
    assert len(bucket.proxy.requests) == 16 + 40


def test_what_is_fetched_ahead_is_bounded(bucket, monkeypatch):
    monkeypatch.setattr(read_ahead, "AHEAD_BYTES", 2 << 20)
    held, request = [], read_ahead.ReadAhead.request
    noting = lambda self, block: (request(self, block), held.append(self._held))  # noqa: E731
    monkeypatch.setattr(read_ahead.ReadAhead, "request", noting)
    file = bucket.put("a", table := pa.table({"v": NUMBERS}), row_group_size=10**7)
    assert bucket.scan([file, file]) == pa.concat_tables([table, table])
    assert max(held) < 8 << 20  # with one read's own bytes, which are at most 5.4 MB


@pytest.mark.parametrize("heeds_conditions", [True, False])
def test_an_object_that_is_replaced_is_never_a_mix(bucket, heeds_conditions):
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    file = bucket.put("a", pa.table({"v": NUMBERS}), **options)
    replaced, lock = [], threading.Lock()

    def replace_after_the_footer(request):
        with lock:
            if request.header("if-match") and not replaced:
                replaced.append(bucket.put("a", pa.table({"v": NUMBERS + 1}), **options))
        if not heeds_conditions:
            request.data = re.sub(rb"(?i)if-match:.*?\r\n", b"", request.data)

    bucket.proxy.fault = replace_after_the_footer
    with pytest.raises(Unscannable, match="modified since it was listed"):
        bucket.scan([file])
    assert replaced[0].size == file.size


def test_an_object_that_changed_after_the_listing_is_noticed(bucket):
    file = bucket.put("a", pa.table({"v": [1]}))
    with pytest.raises(Unscannable, match="modified since"):
        bucket.scan([file._replace(modified=file.modified - 5000)])
    with pytest.raises(SketchError, match="changed size"):
        bucket.scan([file._replace(size=file.size + 1)])
    with pytest.raises(SketchError, match="is gone"):
        bucket.scan([file._replace(uri=f"{file.uri}x")])
    for size in (5, 10**8):  # as a table's log may misstate it
        assert len(bucket.scan([file._replace(size=size, is_immutable=True)])) == 1


@pytest.mark.parametrize(
    "fault", [Status("503 Slow Down"), Status("429 Too Many"), Cut(0), Cut(50_000)]
)
@pytest.mark.parametrize("in_footer", [True, False])
def test_a_passing_failure_is_retried(bucket, fault, in_footer):
    file = bucket.put("a", table := pa.table({"v": NUMBERS[:400_000]}))
    struck = bucket.proxy.once(fault, lambda request: in_footer or request.header("if-match"))
    assert bucket.scan([file]) == table
    assert struck


def test_a_lasting_failure_gives_its_cause(bucket):
    file = bucket.put("a", pa.table({"v": NUMBERS[:400_000]}))
    bucket.proxy.fault = lambda request: request.header("if-match") and Status("403 Forbidden")
    with pytest.raises(Unscannable, match=r"cannot read s3a://.*403 Forbidden") as caught:
        bucket.scan([file])
    assert "\n" not in str(caught.value)


def test_a_variable_does_not_mix_with_hadoops_keys(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-someone-else")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:9")
    bucket.folder().write("a", b"")
    (request,) = bucket.proxy.requests
    assert (KEY in request.header("authorization"), request.header("x-amz-security-token")) == (
        True,
        None,
    )


def test_a_profile_signs_where_hadoop_names_its_provider(bucket, monkeypatch, tmp_path):
    (tmp_path / "keys").write_text("[etl]\naws_access_key_id=in-profile\naws_secret_access_key=s")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_PROFILE", "etl")
    provider = "software.amazon.awssdk.auth.credentials.ProfileCredentialsProvider"
    bucket.folder(**{"aws.credentials.provider": provider}).write("a", b"")
    assert "in-profile" in bucket.proxy.requests[0].header("authorization")


@pytest.mark.parametrize(
    "settings, header, value",
    [
        ({"encryption.algorithm": "AES256"}, "x-amz-server-side-encryption", "AES256"),
        ({"encryption.algorithm": "DSSE-KMS"}, "x-amz-server-side-encryption", "aws:kms:dsse"),
        (
            {"server-side-encryption-algorithm": "SSE-KMS", "encryption.key": "k"},
            "x-amz-server-side-encryption-aws-kms-key-id",
            "k",
        ),
        (
            {"encryption.algorithm": "SSE-C", "encryption.key": "A" * 43 + "="},
            "x-amz-server-side-encryption-customer-key",
            "A" * 43 + "=",
        ),
        ({"acl.default": "BucketOwnerFullControl"}, "x-amz-acl", "bucket-owner-full-control"),
        ({"requester.pays.enabled": "true"}, "x-amz-request-payer", "requester"),
    ],
)
def test_every_upload_follows_the_settings(bucket, settings, header, value):
    commit(bucket.folder(**settings))
    uploads = [request for request in bucket.proxy.requests if request.method == "PUT"]
    assert {request.header(header) for request in uploads} == {value}
    assert all(header in request.header("authorization") for request in uploads)  # it is signed


def commit(folder, mark="a", meanwhile=lambda: None):
    with changing(folder, SETTINGS) as change:
        meanwhile()
        change.commit(replace(change.manifest, types=[[mark, "null"]]), change.ledger)


def is_commit(request):
    return request.method == "PUT" and request.target.endswith("/manifest.json")


def require_whole(folder, marks):
    manifest = folder.manifest()
    assert manifest.types[0][0] in marks
    assert set(folder.names("ledger")) == {manifest.ledger["name"], *manifest.retired}
    folder.read_ledger(manifest)


def test_of_two_writers_that_both_pass_the_check_one_fails(bucket):
    commit(folder := bucket.folder())
    struck = bucket.proxy.once(lambda _: commit(bucket.folder(), "second"), is_commit)
    with pytest.raises(SketchError, match="another writer changed"):
        commit(folder, "first")
    assert struck[0].header("if-match")
    require_whole(folder, ["second"])


def test_a_stale_manifest_is_never_left_for_an_undo(bucket):
    commit(folder := bucket.folder())
    is_the_copy = lambda r: r.method == "PUT" and r.target.endswith("previous.json")  # noqa: E731
    for moment in (is_commit, is_the_copy):
        bucket.proxy.once(lambda _: [commit(bucket.folder(), mark) for mark in "bc"], moment)
        with suppress(SketchError):
            commit(folder, "slow")
        if "manifest.previous.json" in folder.names():
            assert json.loads(folder.read("manifest.previous.json"))["types"][0][0] == "b"
        require_whole(folder, ["c"])


def test_a_file_that_another_writer_deleted_is_not_called_damage(bucket):
    commit(folder := bucket.folder())
    rival = lambda _: [commit(bucket.folder(), mark) for mark in "bc"]  # noqa: E731
    bucket.proxy.once(rival, lambda r: r.method == "GET" and "/ledger/" in r.target)
    with pytest.raises(SketchError, match="another writer changed"):
        commit(folder)


@pytest.mark.parametrize(
    "given",
    [
        {"session.token": "hidden\ntoken"},
        {"endpoint": "http://127.0.0.1:9/hidden path"},
        {"endpoint": "http://user:hidden@127.0.0.1:9"},
    ],
)
def test_a_setting_that_cannot_be_sent_is_refused_unseen(bucket, given):
    with pytest.raises(SketchError, match="the setting that gives") as raised:
        bucket.folder(**given).names()
    assert "hidden" not in str(raised.value)


def test_once_times_have_settled_any_replacement_shows(bucket):
    bucket.put("a", pa.table({"v": [1]}))
    storage = bucket.folder().storage
    size, modified = storage.info(f"{bucket.name}/a")
    storage.let_times_settle(modified // 10**6)
    file = bucket.put("a", pa.table({"v": [2]}))
    with pytest.raises(Unscannable, match="modified since"):
        bucket.scan([file._replace(size=size, modified=modified // 10**6)])


def test_a_replacement_with_an_earlier_time_shows(bucket):
    file = bucket.put("a", pa.table({"v": [2]}))
    with pytest.raises(Unscannable, match="modified since"):
        bucket.scan([file._replace(modified=file.modified + 5000)])


def test_a_commit_whose_answer_is_lost_still_counts(bucket):
    commit(folder := bucket.folder())
    struck = bucket.proxy.once(Cut(0), is_commit)
    commit(folder, "lost")
    assert (
        len(
            [
                r
                for r in bucket.proxy.requests
                if is_commit(r) and r.data[:99] == struck[0].data[:99]
            ]
        )
        > 1
    )
    require_whole(folder, ["lost"])


@pytest.mark.parametrize("ignored", [b"if-match", b"if-none-match", None])
def test_a_server_with_no_conditional_put_is_refused(bucket, ignored):
    def ignore(request):
        if ignored is None:
            return request.header("if-none-match") and Status("501 Not Implemented")
        request.data = re.sub(rb"(?i)\n" + ignored + rb":.*?\r", b"", request.data)

    bucket.proxy.fault = ignore
    with pytest.raises(SketchError, match="has no conditional put"):
        commit(bucket.folder())
    assert bucket.client.list_objects_v2(Bucket=bucket.name)["KeyCount"] == 0
