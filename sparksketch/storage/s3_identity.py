"""Which credentials a list of Java's providers would find on this machine, with no request."""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

# For where Hadoop names none, as when there is no Spark.
DEFAULT_PROVIDERS = (
    "TemporaryAWSCredentialsProvider",
    "SimpleAWSCredentialsProvider",
    "DefaultCredentialsProvider",
)
_PACKAGE = r"^(org\.apache\.hadoop\.fs\.s3a|com\.amazonaws|software\.amazon\.awssdk)(\.[a-z]+)*\."
_ANY_SOURCE = ("variables", "web identity", "profile", "container", "instance")
# Providers that take credentials from the machine, and where each one looks, in order.
_SOURCES = {
    "DefaultAWSCredentialsProviderChain": _ANY_SOURCE,
    "DefaultCredentialsProvider": _ANY_SOURCE,
    "EnvironmentVariableCredentialsProvider": ("variables",),
    "ProfileCredentialsProvider": ("profile",),
    "WebIdentityTokenCredentialsProvider": ("web identity",),
    "WebIdentityTokenFileCredentialsProvider": ("web identity",),
    "ContainerCredentialsProvider": ("container",),
    "EC2ContainerCredentialsProviderWrapper": ("container", "instance"),
    "IAMInstanceCredentialsProvider": ("container", "instance"),
    "InstanceProfileCredentialsProvider": ("instance",),
}


class Keys(NamedTuple):
    """An access key, any part of which may be missing."""

    access_key_id: str | None = None
    secret_access_key: str | None = None
    token: str | None = None


class Identity(NamedTuple):
    """Who signs the requests. With nothing set, obstore finds the machine's role by itself."""

    keys: Keys = Keys()
    is_anonymous: bool = False
    profile: str | None = None  # which obstore cannot read, so that boto3 must


def is_standard(provider: str) -> bool:
    """Say whether a class is one of AWS's providers that take credentials from the machine."""
    return re.sub(_PACKAGE, "", provider.strip()) in _SOURCES


def find_identity(providers: Sequence[str], given: Keys) -> Identity | None:
    """Return the first credentials that a provider has, or None if we cannot get the same ones."""
    present = _sources_present()
    for provider in (re.sub(_PACKAGE, "", name) for name in providers):
        if provider == "TemporaryAWSCredentialsProvider":
            if all(given):
                return Identity(given)
        elif provider == "SimpleAWSCredentialsProvider":
            if given.access_key_id and given.secret_access_key:
                return Identity(given._replace(token=None))
        elif provider in ("AnonymousAWSCredentialsProvider", "AnonymousCredentialsProvider"):
            return Identity(is_anonymous=True)
        elif provider not in _SOURCES:
            return None
        elif found := [source for source in _SOURCES[provider] if source in present]:
            return _from_source(found[0], present)
    return None


def _from_source(source: str, present: Sequence[str]) -> Identity | None:
    env = os.environ.get
    if source == "variables":
        names = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
        return Identity(Keys(*(env(f"AWS_{name}") or None for name in names)))
    if source == "profile":
        return Identity(profile=env("AWS_PROFILE") or "default")
    if source == "container":  # obstore takes a whole URI only with a file for its token
        names_known = ("CREDENTIALS_RELATIVE_URI", "AUTHORIZATION_TOKEN_FILE")
        if not any(env(f"AWS_CONTAINER_{name}") for name in names_known):
            return None
    return Identity() if source == next(s for s in present if s != "profile") else None


def has_profile() -> bool:
    """Say whether AWS's files on this machine may have credentials."""
    env = os.environ.get
    files = configparser.RawConfigParser(strict=False)
    paths = {
        "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
        "AWS_CONFIG_FILE": "~/.aws/config",
    }
    try:
        files.read([os.path.expanduser(env(name, path)) for name, path in paths.items()])
    except (configparser.Error, UnicodeError):
        return True
    names = files.options("default") if files.has_section("default") else []
    return bool(env("AWS_PROFILE")) or any(re.search("key|cred|sso|role", name) for name in names)


def _sources_present() -> list[str]:
    """List where this machine may have credentials, in the order in which obstore looks."""
    env = os.environ.get
    found = {
        "variables": env("AWS_ACCESS_KEY_ID") and env("AWS_SECRET_ACCESS_KEY"),
        "web identity": env("AWS_WEB_IDENTITY_TOKEN_FILE") and env("AWS_ROLE_ARN"),
        "profile": has_profile(),
        "container": any(name.startswith("AWS_CONTAINER_CREDENTIALS_") for name in os.environ),
        "instance": env("AWS_EC2_METADATA_DISABLED", "").lower() != "true",
    }
    return [source for source, is_present in found.items() if is_present]
