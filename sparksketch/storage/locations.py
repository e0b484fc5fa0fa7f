"""Paths and URIs, split into the storage that they are on and the place within it."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from sparksketch.errors import SketchError

LOCAL = "file://"


def expand_home(path: str) -> str:
    """Replace a leading ~ or ~user with that home folder, as a shell does."""
    expanded = os.path.expanduser(path)
    if expanded.partition("/")[0] == "~":
        raise SketchError(f"{path} is in the home folder, but HOME is not set")
    return expanded


class Location(NamedTuple):
    """Where a file or folder is."""

    root: str  # "scheme://bucket", or LOCAL
    path: str  # which in a bucket starts with the name of that


def split_uri(uri: str) -> Location:
    """Locate a path, or a URI that is not percent-escaped."""
    if uri.startswith("file:/") and uri[6:7] != "/":  # as Hadoop lists each local file
        return Location(LOCAL, uri[5:])
    if re.match(r"\w+://[^/]*:(?!\d+/).*@", uri):
        raise SketchError("a path must not hold credentials; put them in Spark's settings")
    match = re.fullmatch(r"(\w[\w+.-]+):(?://([^/]*))?(/.*)?", uri, re.S)
    if not match:
        return Location(LOCAL, os.path.abspath(expand_home(uri)))
    scheme, bucket, path = match[1].lower(), match[2] or "", match[3] or ""
    return (
        Location(LOCAL, path)
        if scheme == "file"
        else Location(f"{scheme}://{bucket}", bucket + path)
    )


def full_uri(uri: str) -> str:
    """Spell a local path or URI as `file:///…`, and leave any other URI as it is."""
    root, path = split_uri(uri)
    return LOCAL + path if root == LOCAL else uri


def depth_in_table(uri: str, paths: Iterable[str]) -> int:
    """Count the parts of a file's path below the folder with these paths and any partitions."""
    file = f"/{split_uri(uri).path}"
    top = posixpath.commonpath([posixpath.dirname(file), *(f"/{split_uri(p).path}" for p in paths)])
    return len(posixpath.relpath(file, re.sub("(/[^/]*=[^/]*)+$", "", top) or "/").split("/"))


def real_paths(paths: Iterable[str]) -> Iterator[str]:
    """Follow the symbolic links in each absolute path, with one look at each folder."""

    @cache
    def look_at(folder: str) -> tuple[str, set[str] | None]:
        real = os.path.realpath(folder or "/").rstrip("/")
        with suppress(OSError), os.scandir(real or "/") as entries:
            return real, {entry.name for entry in entries if entry.is_symlink()}
        return real, None

    for path in paths:
        folder, _, name = path.rpartition("/")
        real, links = look_at(folder)
        yield os.path.realpath(path) if links is None or name in links else f"{real}/{name}"
