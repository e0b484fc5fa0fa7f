"""The storage that pyarrow reaches for us: local files and S3."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

import pyarrow.fs

from sparksketch.errors import SketchError

LOCAL = "file://"
Settings = Callable[[str], str | None]  # looks up a Hadoop setting
_S3 = ("s3", "s3a")
# With any of these, Hadoop would reach the bucket as someone else, or decrypt what it reads.
_HADOOP_ONLY = ("assumed.role.arn", "encryption.key", "server-side-encryption.key", "proxy.host")


def split_uri(uri: str) -> tuple[str, str]:
    """("scheme://bucket", the path as pyarrow wants it). The URI is not percent-escaped."""
    if re.match(r"\w+://[^/]*:(?!\d+/).*@", uri):
        raise SketchError("a path must not hold credentials; put them in Spark's settings")
    match = re.fullmatch(r"(\w[\w+.-]+):(?://([^/]*))?(/.*)?", uri, re.S)
    if not match:
        return LOCAL, os.path.abspath(uri)
    scheme, bucket, path = match[1].lower(), match[2] or "", match[3] or ""
    return (LOCAL, path) if scheme == "file" else (f"{scheme}://{bucket}", bucket + path)


def open_filesystem(
    root: str, settings: Settings | None = None, *, patient: bool = True
) -> pyarrow.fs.FileSystem:
    """Endpoint, region and keys come from Hadoop's fs.s3a settings, else from AWS's variables."""
    scheme, bucket = root.split("://")
    if root == LOCAL:
        return pyarrow.fs.LocalFileSystem()
    if scheme not in _S3:
        raise SketchError(f"{scheme}:// storage is not supported; local paths and S3 are")

    def setting(name: str) -> str | None:
        if settings is None:
            return None
        return settings(f"fs.s3a.bucket.{bucket}.{name}") or settings(f"fs.s3a.{name}") or None

    for name in filter(setting, _HADOOP_ONLY):
        raise SketchError(f"only Hadoop can reach {root}: fs.s3a.{name} is set")
    env = os.environ.get
    endpoint = setting("endpoint") or env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL")
    if endpoint == "s3.amazonaws.com":  # Hadoop's default
        endpoint = None
    plain = endpoint and (setting("connection.ssl.enabled") or "").lower() == "false"
    return pyarrow.fs.S3FileSystem(
        access_key=setting("access.key"),
        secret_key=setting("secret.key"),
        session_token=setting("session.token"),
        region=setting("endpoint.region") or env("AWS_REGION") or env("AWS_DEFAULT_REGION"),
        endpoint_override=endpoint,
        scheme="http" if plain else "https",
        connect_timeout=10 if patient else 2,
        request_timeout=60 if patient else 3,
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=5 if patient else 1),
    )
