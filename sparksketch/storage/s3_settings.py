"""Hadoop's S3 settings for one bucket, and which of them are understood.

We must reach a bucket as Hadoop would: at the same server, as the same identity, and with the same
protection for what is written. So each setting of its connector, S3A, must be one that is followed,
or one that is known to affect none of those.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from sparksketch.storage.interface import Settings

PREFIX = "fs.s3a."
ALGORITHMS = ("encryption.algorithm", "server-side-encryption-algorithm")  # new and old name
ENCRYPTION_KEYS = ("encryption.key", "server-side-encryption.key", "server-side-encryption-key")
ACCESS_KEYS = ("access.key", "secret.key", "session.token")
PROVIDERS = "aws.credentials.provider"
AWS_ENDPOINT = "s3.amazonaws.com"

_SECRETS = (*ACCESS_KEYS, *ALGORITHMS, *ENCRYPTION_KEYS, "encryption.context")
_FOLLOWED = (
    *(*_SECRETS, PROVIDERS, "acl.default", "endpoint", "endpoint.region", "path.style.access"),
    "requester.pays.enabled",
)

# A name here stands for itself and for all the names below it.
_TUNING = (
    *("analytics.accelerator", "attempts", "audit.enabled", "audit.referrer", "audit.reject"),
    *("authoritative", "block", "buffer", "bulk.delete", "change.detection", "checksum"),
    *("classloader", "committer", "connection", "create.checksum", "create.conditional"),
    *("create.performance", "create.storage.class", "cross.region", "directory", "downgrade"),
    *("etag", "executor", "experimental", "fast", "impl.disable.cache", "input.async"),
    *("input.fadvise", "input.stream.type", "list", "max.total.tasks", "metadatastore"),
    *("multiobjectdelete", "multipart", "object.content.encoding", "optimized", "paging"),
    *("performance", "prefetch", "readahead", "request.md5", "retry"),
    *("s3guard", "select", "socket", "ssl.channel", "threads", "user.agent", "vectored"),
    # These act only with assumed.role.arn or proxy.host, which are refused.
    *("assumed.role.credentials", "assumed.role.session", "assumed.role.sts", "proxy.port"),
    "proxy.ssl",
)
_HARMLESS_VALUES = {
    "impl": r"org\.apache\.hadoop\.fs\..*|com\.amazon\.ws\.emr\..*",
    "s3.client.factory.impl": r"org\.apache\.hadoop\.fs\.s3a\.DefaultS3ClientFactory",
    "signing-algorithm": "AWS4SignerType|AWSS3V4SignerType",
    "accesspoint.required": "false",
    "endpoint.fips": "false",
}
_ACLS = {
    acl.replace("-", ""): acl
    for acl in (
        *("private", "public-read", "public-read-write", "authenticated-read", "aws-exec-read"),
        *("bucket-owner-read", "bucket-owner-full-control"),
    )
}


def spellings(bucket: str, name: str) -> list[str]:
    """Return the keys that can give a bucket this setting. A later one overrides an earlier."""
    own = f"{PREFIX}bucket.{bucket}."
    # Hadoop reads the long form only for secrets.
    return [PREFIX + name, own + name, *([own + PREFIX + name] if name in _SECRETS else [])]


class BucketSettings:
    """S3A's settings for one bucket, by their names without the prefix."""

    def __init__(self, bucket: str, hadoop: Settings) -> None:
        hadoop = {key: value.strip() for key, value in hadoop.items()}
        if hadoop.get(f"{PREFIX}endpoint") == AWS_ENDPOINT:  # Spark 3.5 presets it
            del hadoop[f"{PREFIX}endpoint"]
        self._own = own = f"{PREFIX}bucket.{bucket}."
        keys = {
            key.removeprefix(PREFIX): key
            for key in hadoop
            if key.startswith(PREFIX) and not key.startswith(f"{PREFIX}bucket.")
        }
        keys |= {key.removeprefix(own): key for key in hadoop if key.startswith(own)}
        for name in _SECRETS:
            long_form = keys.pop(PREFIX + name, None)
            if long_form and hadoop[long_form]:
                keys[name] = long_form
        # The key that gives each setting its value. An empty value switches a setting off.
        self.keys = {name: key for name, key in keys.items() if hadoop[key]}
        self.values = {name: hadoop[key] for name, key in self.keys.items()}

    def name_in_force(self, names: tuple[str, ...]) -> str | None:
        """Pick among a setting's new and old names: one for this bucket, or else the newest."""
        given = [name for name in names if name in self.keys]
        return min(given, key=lambda name: not self.keys[name].startswith(self._own), default=None)

    def is_true(self, name: str) -> bool:
        """Say whether a boolean setting is on."""
        return self.values.get(name, "").lower() == "true"

    @property
    def acl(self) -> str | None:
        """The canned ACL for new objects as S3 spells it, or None if none is set or known."""
        return _ACLS.get(re.sub("[-_]", "", self.values.get("acl.default", "")).lower())

    def unknown_keys(self) -> Iterator[str]:
        """Yield the keys that are neither followed nor known to be harmless."""
        for name, value in sorted(self.values.items()):
            if name in _HARMLESS_VALUES:
                is_known = bool(re.fullmatch(_HARMLESS_VALUES[name], value, re.IGNORECASE))
            else:
                is_known = name in _FOLLOWED or any(f"{name}.".startswith(f"{t}.") for t in _TUNING)
            if not is_known:
                yield self.keys[name]
