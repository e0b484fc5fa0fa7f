"""An S3 bucket, as Hadoop's connector or Amazon EMR's would reach it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any
from urllib.parse import urlsplit

import pyarrow.fs

from sparksketch.errors import SketchError
from sparksketch.storage import s3_identity, s3_settings
from sparksketch.storage.interface import Settings
from sparksketch.storage.objects import Client, ObjectStorage, is_on
from sparksketch.storage.s3_identity import Identity, Keys, find_identity
from sparksketch.storage.s3_settings import ACCESS_KEYS, PROVIDERS, BucketSettings, spellings

_ALGORITHMS = {
    "AES256": "AES256",
    "SSE-KMS": "aws:kms",
    "DSSE-KMS": "aws:kms:dsse",
    "SSE-C": "sse-c",
}
_REGION_IN_HOST = r"[.-]((?:us|eu|ap|sa|ca|me|af|il|mx|cn)(?:-[a-z]+)+-\d+)\.(?:vpce\.)?amazonaws\."
# EMR's connector has no public source, so its settings are judged by the words in their names.
_EMR_PROVIDER = "fs.s3.customAWSCredentialsProvider"
_EMR_KEYS = ("fs.s3.awsAccessKeyId", "fs.s3.awsSecretAccessKey", "fs.s3.awsSessionToken")
_EMR_READING = r"authoriz|credential|role|grants|lakeformation|\.cse\.|endpoint|pay(er|s)|proxy"
_EMR_WRITING = r"encrypt|\.acl"
_REDACTED = "(redacted)"
_ASKED_BY_NAME = (
    *s3_settings.ALGORITHMS,
    *("acl.default", "assumed.role.arn", "endpoint", "endpoint.region", "connection.ssl.enabled"),
    *("path.style.access", "proxy.host", "requester.pays.enabled", "s3.client.factory.impl"),
)
_EMR_ASKED_BY_NAME = ("fs.s3.enableServerSideEncryption", "fs.s3.canned.acl", "fs.s3.cse.enabled")


class S3Storage(ObjectStorage):
    """A bucket of S3, or of a server that speaks its protocol."""

    hadoop_keys = r"^(fs\.s3a?|hadoop\.security\.credential)\."
    store_class, deltalake_scheme = "S3Store", "s3"

    def has_changed(self, listed: int, now: int) -> bool:
        return now // 1000 != listed // 1000  # an upload in parts has the time at which it began

    @cached_property
    def _s3a(self) -> BucketSettings:
        return BucketSettings(self.bucket, self.settings or {})

    @cached_property
    def _emr(self) -> Settings:
        """The settings of EMR's connector, without those for other buckets."""
        applies = rf"fs\.s3\.(?!bucket\.)|fs\.s3\.bucket\.{re.escape(self.bucket)}\."
        return {k: v for k, v in (self.settings or {}).items() if re.match(applies, k)}

    @property
    def _is_emr(self) -> bool:
        return ".emr." in (self.settings or {}).get(f"fs.{self.scheme}.impl", "")

    def describe_client(self) -> Client:
        self._refuse_unknown()
        identity = self._identity()
        options = {
            **self._server(),
            **self._encryption(),
            "aws_skip_signature": str(identity.is_anonymous).lower(),
            "aws_request_payer": str(self._s3a.is_true("requester.pays.enabled")).lower(),
            "aws_conditional_put": "etag",
            "aws_disable_bulk_delete": "true",  # which not every server has
        }
        credentials = {name: value for name, value in identity.keys._asdict().items() if value}
        headers = {"x-amz-acl": self._s3a.acl} if self._s3a.acl else {}
        return Client(options, credentials, headers, identity.profile)

    @cached_property
    def client(self) -> Client:
        """This process's client. Unlike Hadoop, obstore must be told the bucket's own region."""
        client = self.describe_client()
        if "aws_region" in client.options:
            return client
        region = _region_of(self.bucket) or _region_variable() or "us-east-1"
        return replace(client, options={**client.options, "aws_region": region})

    @classmethod
    def credential_provider(cls, client: Client) -> Callable[[], Any] | None:
        if client.profile is None:
            return super().credential_provider(client)
        try:
            import boto3
            from botocore.exceptions import BotoCoreError
            from obstore.auth.boto3 import Boto3CredentialProvider
        except ImportError:
            raise SketchError("credentials from an AWS profile need the package boto3") from None
        try:
            return Boto3CredentialProvider(boto3.Session(profile_name=client.profile))
        except (BotoCoreError, ValueError) as error:
            raise SketchError(f"cannot use the AWS profile '{client.profile}': {error}") from None

    def _refuse_unknown(self) -> None:
        self.refuse_any(self.settings or {}, r"^hadoop\.security\.credential\.provider\.path$")
        emr = dict(self._emr)
        if s3_identity.is_standard(emr.get(_EMR_PROVIDER, "")):
            del emr[_EMR_PROVIDER]
        self.refuse_any(emr, _EMR_READING)
        for key in self._s3a.unknown_keys():
            self.refuse(key)
        if self._is_emr and "endpoint" in self._s3a.keys:  # which EMR may or may not heed
            self.refuse(self._s3a.keys["endpoint"])

    def _identity(self) -> Identity:
        key, providers = self._s3a.keys.get(PROVIDERS), list(s3_identity.DEFAULT_PROVIDERS)
        keys = Keys(*map(self._s3a.values.get, ACCESS_KEYS))
        if self._is_emr:
            own, keys = keys, Keys(*map(self._emr.get, _EMR_KEYS))
            if own.access_key_id not in (None, keys.access_key_id):
                self.refuse(self._s3a.keys[ACCESS_KEYS[0]])
            if key := _EMR_PROVIDER * is_on(self._emr.get(_EMR_PROVIDER, "")):
                providers.insert(0, self._emr[key].strip())
        elif key:
            providers = re.findall(r"[^,\s]+", self._s3a.values[PROVIDERS])
        if (found := find_identity(providers, keys)) is None:
            cause = f"{key} is set, and its providers have" if key else "this machine has"
            raise SketchError(
                f"sparksketch cannot reach {self.root}: {cause} no credentials that it can use"
            )
        return found

    def _server(self) -> dict[str, str]:
        """Return the options for the endpoint, and for the region unless only AWS can tell it."""
        value, env = self._s3a.values.get, os.environ.get
        endpoint = value("endpoint") or env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL")
        by_path = self._s3a.is_true("path.style.access") or "." in self.bucket
        region = value("endpoint.region")
        if not endpoint or endpoint.rstrip("/").split("/")[-1] == s3_settings.AWS_ENDPOINT:
            if not str(region).startswith("cn-"):
                style = {"aws_virtual_hosted_style_request": str(not by_path).lower()}
                self.refuse_any(os.environ, "^AWS_ENDPOINT")  # which obstore would follow
                return style | ({"aws_region": region} if region else {})
            endpoint = f"s3.{region}.amazonaws.com.cn"
        if "://" not in endpoint:
            is_plain = value("connection.ssl.enabled", "").lower() == "false"
            endpoint = f"{'http' if is_plain else 'https'}://{endpoint}"
        in_host = re.search(_REGION_IN_HOST, endpoint)
        is_address = re.fullmatch(r"[\d.]+|.*:.*|[^.]*", urlsplit(endpoint).hostname or "")
        if not (by_path := by_path or bool(is_address) or not value("endpoint")):
            endpoint = endpoint.replace("://", f"://{self.bucket}.", 1)
        return {
            "aws_endpoint_url": endpoint.rstrip("/"),
            "aws_endpoint_url_s3": endpoint.rstrip("/"),  # or else that variable would overrule it
            "aws_virtual_hosted_style_request": str(not by_path).lower(),
            "aws_region": region or (in_host[1] if in_host else _region_variable()) or "us-east-1",
        }

    def _encryption(self) -> dict[str, str]:
        s3a = self._s3a
        name, key_name = map(
            s3a.name_in_force, (s3_settings.ALGORITHMS, s3_settings.ENCRYPTION_KEYS)
        )
        if name is None:
            return self.refuse(s3a.keys[key_name]) if key_name else {}
        algorithm = _ALGORITHMS.get(s3a.values[name].upper())
        if algorithm is None or (algorithm == "sse-c" and not key_name):
            self.refuse(s3a.keys[name])
        option = "aws_sse_customer_key_base64" if algorithm == "sse-c" else "aws_sse_kms_key_id"
        key = {option: s3a.values[key_name]} if key_name and algorithm != "AES256" else {}
        return {"aws_server_side_encryption": algorithm, **key}

    def write_obstacle(self) -> str | None:
        self.describe_client()
        keys = [k for k, v in self._emr.items() if is_on(v) and re.search(_EMR_WRITING, k, re.I)]
        names = ["encryption.context", *([] if self._s3a.acl else ["acl.default"])]
        keys += [self._s3a.keys[name] for name in names if name in self._s3a.keys]
        return f"{min(keys)} is set, and sparksketch cannot follow it" if keys else None

    def for_deltalake(self, path: str) -> tuple[str, dict[str, str]]:
        uri, options = super().for_deltalake(path)
        is_given = self.client.credentials or options["aws_skip_signature"] == "true"
        if not is_given and not self.client.profile and s3_identity.has_profile():
            raise SketchError("the deltalake library would use an AWS profile that Spark does not")
        names = {"token": "aws_session_token", **{name: f"aws_{name}" for name in Keys._fields[:2]}}
        names["allow_http"] = "aws_allow_http"
        options.pop("aws_endpoint_url_s3", None)
        return uri, {names.get(k, k): value for k, value in options.items() if value != "false"}

    def settings_on_connect(self, listed: Settings, ask: Callable[[str], str | None]) -> Settings:
        """Complete the listed settings. The client's credentials stand in for hidden ones."""
        keys = [key for name in _ASKED_BY_NAME for key in spellings(self.bucket, name)]
        asked = {key: ask(key) for key in (*keys, *_EMR_ASKED_BY_NAME)}
        found = {**listed, **{key: value for key, value in asked.items() if value is not None}}
        identity = [k for name in (*ACCESS_KEYS, PROVIDERS) for k in spellings(self.bucket, name)]
        hidden = [key for key in identity if found.get(key, "").endswith(_REDACTED)]
        if hidden and not {"AWS_ACCESS_KEY_ID", "AWS_PROFILE"} & os.environ.keys():
            raise SketchError(
                f"Spark Connect hides {hidden[0]}; give this client credentials for the bucket "
                f"{self.bucket}, in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or in AWS_PROFILE"
            )
        return {key: value for key, value in found.items() if not (hidden and key in identity)}


def _region_variable() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


@cache
def _region_of(bucket: str) -> str | None:
    """Ask AWS for a bucket's region, which needs no credentials."""
    with suppress(OSError, ValueError):
        return str(pyarrow.fs.resolve_s3_region(bucket))
    return None
