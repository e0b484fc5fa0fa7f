"""Which of Hadoop's settings are followed, and which are refused. No server is contacted."""

import os
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pyspark
import pytest

from sparksketch.errors import SketchError
from sparksketch.storage.azure import BEARER_TOKEN
from sparksketch.storage.schemes import storage_for

KEYS = {"access.key": "a", "secret.key": "s"}
PROVIDER, S3A = "aws.credentials.provider", "org.apache.hadoop.fs.s3a."
EMR = {"fs.s3.impl": "com.amazon.ws.emr.hadoop.fs.EmrFileSystem", "fs.s3.buffer.dir": "/mnt/s3"}
EMR_PROVIDER = "fs.s3.customAWSCredentialsProvider"
AZURE, HOST = "abfss://box@acct.dfs.core.windows.net", "acct.dfs.core.windows.net"


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    """A machine with only a role of its own. `describe_client` never makes a request."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def storage(root, settings):
    """A bucket under the defaults of the installed Hadoop, and then these settings."""
    (jar,) = Path(pyspark.__file__).parent.glob("jars/hadoop-client-api-*.jar")
    with zipfile.ZipFile(jar) as archive:
        tree = ElementTree.fromstring(archive.read("core-default.xml"))
    defaults = {p.findtext("name"): p.findtext("value") or "" for p in tree.iter("property")}
    keys = storage_for(root).hadoop_keys
    return storage_for(root, {k: v for k, v in (defaults | settings).items() if re.search(keys, k)})


def bucket(settings):
    return storage("s3a://b", {f"fs.s3a.{key}": value for key, value in settings.items()})


def options(settings):
    return bucket(settings).describe_client().options


def credentials(settings):
    client = bucket(settings).describe_client()
    found = [value for name, value in client.credentials.items() if name != "secret_access_key"]
    return found + ["anonymous"] * (client.options["aws_skip_signature"] == "true")


def test_defaults_tuning_and_other_buckets_cost_nothing():
    tuned = {
        "fast.upload": "true",
        "experimental.input.fadvise": "random",
        "bucket.probe": "0",
        "bucket.b.committer.magic.enabled": "true",
        "bucket.other.encryption.algorithm": "SSE-C",
        "requester.pays.enabled": "false",
    }
    assert bucket(tuned).describe_client() == storage_for("s3a://b").describe_client()
    assert bucket(tuned).write_obstacle() is None


@pytest.mark.parametrize("scope", ["", "bucket.b."])
@pytest.mark.parametrize(
    "name, value",
    [
        ("encryption.algorithm", "CSE-KMS"),
        ("server-side-encryption-algorithm", "SSE-C"),
        ("encryption.key", "hush"),
        ("security.credential.provider.path", "jceks://file/hush"),
        ("assumed.role.arn", "hush"),
        ("delegation.token.binding", "hush"),
        ("custom.signers", "hush"),
        ("proxy.host", "hush"),
        ("accesspoint.arn", "hush"),
        ("a.setting.of.the.future", "hush"),
        (PROVIDER, f"{S3A}auth.AssumedRoleCredentialProvider"),
        (PROVIDER, "com.example.SimpleAWSCredentialsProvider"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(scope, name, value):
    with pytest.raises(SketchError, match=f"fs.s3a.{scope}{name} is set") as caught:
        options({**KEYS, scope + name: value})
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("root", ["s3a://b", "gs://b", AZURE])
def test_a_keystore_is_refused(root):
    keystore = {"hadoop.security.credential.provider.path": "jceks://file/keys"}
    with pytest.raises(SketchError, match="only Hadoop"):
        storage(root, keystore).describe_client()


@pytest.mark.parametrize("scope", ["", "bucket.b.", "bucket.b.fs.s3a."])
def test_server_side_encryption_is_followed(scope):
    given = {f"{scope}server-side-encryption-algorithm": "SSE-KMS", "encryption.key": "k"}
    found = options(given | ({"encryption.algorithm": "AES256"} if scope else {}))
    assert (found["aws_server_side_encryption"], found["aws_sse_kms_key_id"]) == ("aws:kms", "k")
    assert "context is set" in bucket(given | {"encryption.context": "a=b"}).write_obstacle()


def test_an_empty_value_for_the_bucket_overrides_the_global_one():
    assert credentials({**KEYS, "session.token": "t"}) == ["a", "t"]
    own = {"bucket.b.session.token": "", "bucket.b.access.key": "own"}
    assert credentials({**KEYS, "session.token": "t", **own}) == ["own"]


def test_the_first_provider_with_credentials_gives_them(monkeypatch):
    simple, anonymous = (
        f"{S3A}SimpleAWSCredentialsProvider",
        f"{S3A}AnonymousAWSCredentialsProvider",
    )
    assert credentials({**KEYS, "session.token": "t", PROVIDER: f"{simple},{anonymous}"}) == ["a"]
    assert credentials({PROVIDER: f"{simple}, {anonymous}"}) == ["anonymous"]
    assert credentials({**KEYS, PROVIDER: anonymous}) == ["anonymous"]
    role = {**KEYS, PROVIDER: "com.amazonaws.auth.InstanceProfileCredentialsProvider"}
    assert credentials(role) == []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "someone else")  # obstore would find this first
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    assert credentials({}) == ["someone else"]
    for settings in (role, {PROVIDER: simple}):
        with pytest.raises(SketchError, match=PROVIDER):
            credentials(settings)


def test_an_identity_that_hadoop_would_not_use_is_not_used(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "mine")
    assert bucket({}).describe_client().profile is None
    assert storage_for("s3://b").describe_client().profile == "mine"
    for variables in (
        {"AWS_EC2_METADATA_DISABLED": "true"},  # which obstore does not heed
        {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "role"},
    ):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            with pytest.raises(SketchError, match=PROVIDER):
                options({})


@pytest.mark.parametrize(
    "settings, endpoint, region",
    [
        ({}, None, None),
        ({"endpoint": "s3.amazonaws.com", "endpoint.region": "eu-west-2"}, None, "eu-west-2"),
        (
            {"endpoint": "s3.eu-west-1.amazonaws.com"},
            "https://b.s3.eu-west-1.amazonaws.com",
            "eu-west-1",
        ),
        (
            {"endpoint": "s3-us-gov-west-1.amazonaws.com", "path.style.access": "true"},
            "https://s3-us-gov-west-1.amazonaws.com",
            "us-gov-west-1",
        ),
        (
            {"endpoint": "bucket.vpce-1.s3.us-west-2.vpce.amazonaws.com"},
            "https://b.bucket.vpce-1.s3.us-west-2.vpce.amazonaws.com",
            "us-west-2",
        ),
        ({"endpoint.region": "cn-north-1"}, "https://s3.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        (
            {"endpoint": "127.0.0.1:8", "connection.ssl.enabled": "false"},
            "http://127.0.0.1:8",
            "us-east-1",
        ),
    ],
)
def test_the_endpoint_and_its_region(settings, endpoint, region):
    found = options(settings)
    assert (found.get("aws_endpoint_url"), found.get("aws_region")) == (endpoint, region)


def test_the_endpoint_that_spark_presets_yields_to_the_variable(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    assert options({"endpoint": "s3.amazonaws.com"})["aws_endpoint_url"] == "http://127.0.0.1:9"
    assert options({"endpoint": "127.0.0.1:8"})["aws_endpoint_url"] == "https://127.0.0.1:8"
    with pytest.raises(SketchError, match="AWS_ENDPOINT_URL is set"):
        options({"bucket.b.endpoint": "s3.amazonaws.com"})


def test_an_acl_that_is_not_known_stops_writing():
    assert "acl.default" in bucket({"acl.default": "LogDeliveryWrite"}).write_obstacle()


@pytest.mark.parametrize(
    "name", ["WebIdentityTokenCredentialsProvider", "DefaultAWSCredentialsProviderChain"]
)
def test_emr_on_eks_signs_as_its_pod(monkeypatch, name):
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    monkeypatch.setenv("AWS_ROLE_ARN", "role")
    found = storage("s3://b", {**EMR, EMR_PROVIDER: f"com.amazonaws.auth.{name}"})
    assert (found.describe_client().credentials, found.write_obstacle()) == ({}, None)


@pytest.mark.parametrize(
    "root, key, value",
    [
        ("s3://b", EMR_PROVIDER, "com.amazonaws.emr.AssumeRoleAWSCredentialsProvider"),
        ("s3://b", "fs.s3.authorization.roleMapping", "{}"),
        ("s3://b", "fs.s3.credentialsResolverClass", "hush"),
        ("s3://b", "fs.s3.s3AccessGrants.enabled", "true"),
        ("s3://b", "fs.s3.cse.enabled", "true"),
        ("s3://b", "fs.s3a.access.key", "hush"),
        ("gs://b", "fs.gs.auth.type", "ACCESS_TOKEN_PROVIDER"),
        ("gs://b", "fs.gs.auth.impersonation.service.account", "hush"),
        ("gs://b", "google.cloud.auth.service.account.json.keyfile", "hush"),
        ("gs://b", "fs.gs.encryption.key", "hush"),
        ("gs://b", "fs.gs.requester.pays.mode", "AUTO"),
        ("gs://b", "fs.gs.delegation.token.binding", "hush"),
        (AZURE, f"fs.azure.account.keyprovider.{HOST}", "hush"),
        (AZURE, "fs.azure.sas.token.provider.type", "hush"),
        (AZURE, "fs.azure.encryption.encoded.client-provided-key", "hush"),
    ],
)
def test_each_platforms_other_identities_are_refused_by_name(root, key, value):
    with pytest.raises(SketchError, match=f"{key} is set") as caught:
        storage(root, {**EMR, "fs.azure.account.key": "k", key: value}).describe_client()
    assert "hush" not in str(caught.value)


def test_emrs_encryption_stops_writing_to_the_buckets_that_it_is_for():
    for scope, is_refused in (("", True), ("bucket.b.", True), ("bucket.other.", False)):
        found = storage("s3://b", {**EMR, f"fs.s3.{scope}enableServerSideEncryption": "true"})
        assert bool(found.write_obstacle()) == is_refused


def test_dataproc_signs_as_its_machine(monkeypatch):
    usual = {
        "fs.gs.project.id": "p",
        "fs.gs.working.dir": "/",
        "fs.gs.metadata.cache.enable": "false",
        "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
        "google.cloud.auth.service.account.enable": "true",
    }
    assert storage("gs://b", usual).describe_client().options == {}
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "another.json")
    with pytest.raises(SketchError, match="GOOGLE_APPLICATION_CREDENTIALS is set"):
        storage("gs://b", usual).describe_client()
    own = {
        "fs.gs.auth.type": "SERVICE_ACCOUNT_JSON_KEYFILE",
        "fs.gs.auth.service.account.json.keyfile": "k",
    }
    assert storage("gs://b", own).describe_client().options == {"google_service_account": "k"}


def test_azure_takes_the_most_particular_setting():
    keys = {"fs.azure.account.key": "any", "fs.azure.account.key.other.dfs.core.windows.net": "no"}
    for more, expected in (
        ({}, {"access_key": "any"}),
        ({f"fs.azure.account.key.{HOST}": "own"}, {"access_key": "own"}),
        (
            {
                "fs.azure.account.auth.type": "SAS",
                f"fs.azure.sas.fixed.token.box.{HOST}": "?a=b",
                f"fs.azure.sas.fixed.token.{HOST}": "c=d",
            },
            {"sas_token": "a=b"},
        ),
    ):
        client = storage(AZURE, keys | more).describe_client()
        assert client.credentials == expected
        assert client.options["azure_storage_endpoint"] == "https://acct.blob.core.windows.net"


def test_fabric_signs_with_the_token_of_its_own_provider():
    root, custom = (
        "abfss://space@onelake.dfs.fabric.microsoft.com",
        {"fs.azure.account.auth.type": "Custom"},
    )
    assert storage(root, custom).needs_token
    client = storage_for(root, custom | {BEARER_TOKEN: "t"}).describe_client()
    assert client.credentials == {"token": "t"}
    assert client.options["azure_storage_endpoint"] == "https://onelake.blob.fabric.microsoft.com"
