"""Telling plain Parquet from the files of a table format, whose folder keeps deleted rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pyspark.sql import SparkSession

from sparksketch.errors import SketchError, Unscannable
from sparksketch.spark import files
from sparksketch.spark.hadoop_settings import storages_for
from sparksketch.storage.locations import LOCAL, real_paths, split_uri


class _Log(NamedTuple):
    format: str
    file: str | None = None  # where the folder's name is a common word, a file that it must hold


# By the name of the folder that each format keeps in a table's root.
_LOGS = {
    ".hoodie": _Log("hudi"),
    "snapshot": _Log("paimon", r"snapshot-\d+"),
    "_delta_log": _Log("delta"),
    "metadata": _Log("iceberg", r"(v\d+|\d+-[\w-]+)(\.gz)?\.metadata\.json(\.gz)?"),
}
_FEW_PARTITIONS = 8  # more than these are listed together, and not looked at one by one
_MOST_LISTINGS, _LISTINGS_AT_ONCE = 128, 32
# In a bucket each look is a request. So a folder above a path is looked at only if the names
# suggest a table: a partition, a date, or a format's own folder.
_INSIDE_A_TABLE = re.compile(
    r"[^/]/([^/]*=[^/]*|[\d-]+|[a-zA-Z\d]{2}|data|bucket-\d+|_change_data)$"
)
_BEHIND_A_RANDOM_PREFIX = re.compile(r"[^/]/[a-zA-Z\d]+/part-\d+-[\da-f-]{36}[^/]*$")  # of Delta
_HUDI_FILE = re.compile(r"_\d+-\d+-\d+_\d{14,17}\.parquet$")


def formats_at(spark: SparkSession, folder: str) -> list[str]:
    """Return the formats of any tables whose root is this folder."""
    return [kind for _, kind in _tables_in(spark, [folder])]


def refuse_table_formats(spark: SparkSession, uris: Iterable[str], paths: Sequence[str]) -> None:
    """Raise if any of these files, which were found at these paths, lies inside a table's root."""
    tops = {files.folder_before_wildcards(spark, path) for path in paths}
    found = _possible_roots(uris, tops)
    folders = found.others | _with_possible_logs(spark, found.partitions)
    for root, kind in _tables_in(spark, sorted(folders)):
        remedy = way_to_read(kind)
        if kind in ("delta", "iceberg"):
            remedy += " as the only path, and choose rows with where"
        raise SketchError(
            f"{root} is {'an' if kind == 'iceberg' else 'a'} {kind.title()} table, whose folder "
            f"keeps deleted rows, and not plain Parquet: pass {remedy}"
        )


def way_to_read(kind: str) -> str:
    """Say what to pass for a table of this format, in a message that names the table's folder."""
    paths = {"delta": "that folder", "iceberg": "its current metadata file"}
    return paths.get(kind, f"spark.read.format('{kind}').load(path) or its table name")


def _tables_in(spark: SparkSession, folders: Sequence[str]) -> list[tuple[str, str]]:
    """Return each table's root and format. Formats that cannot be read by path come first."""
    found = []
    for log in files.existing(spark, [f"{folder}/{name}" for folder in folders for name in _LOGS]):
        root, _, name = log.rpartition("/")
        kind, file = _LOGS[name]
        if file is None or _holds(spark, log, file):
            found.append((root, kind))
    return found


def _holds(spark: SparkSession, folder: str, name_pattern: str) -> bool:
    pattern = f"{re.escape(split_uri(folder).path)}/{name_pattern}"
    return any(re.fullmatch(pattern, split_uri(uri).path) for uri in files.contents(spark, folder))


def _with_possible_logs(spark: SparkSession, partitions: set[str]) -> set[str]:
    """Rule out most of many partitions by listing their keys, a thousand to a request."""
    if len(partitions) <= _FEW_PARTITIONS:
        return partitions
    tops = {folder for folder in partitions if folder.rpartition("/")[0] not in partitions}
    if len(tops) > _MOST_LISTINGS:
        tops = {folder.rpartition("/")[0] for folder in tops}

    def with_logs(top: str) -> set[str]:
        root, path = split_uri(top)
        inner = (folder.rpartition("/") for folder in storages[root].folders_below(path))
        return {top + folder.removeprefix(path) for folder, _, name in inner if name in _LOGS}

    try:
        storages = storages_for(spark, tops)
        with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
            return partitions & set().union(*pool.map(with_logs, tops))
    except (Unscannable, OSError):  # only Hadoop can look
        return partitions


class _Folders(NamedTuple):
    partitions: set[str]  # in a bucket, within the paths
    others: set[str]


def _possible_roots(uris: Iterable[str], tops: set[str]) -> _Folders:
    """List the folders to look at. On a disk that is all of them, even through a link."""
    local, remote = [], {}
    for uri in uris:
        if uri.startswith("file:"):
            local.append(split_uri(uri).path)
        else:
            remote[uri.rpartition("/")[0]] = uri
    parents = {path.rpartition("/")[0] for path in (*local, *real_paths(local))}
    folders = {folder for parent in parents for folder in _upwards(LOCAL + parent, LOCAL)}
    partitions = set()
    for parent, uri in remote.items():
        is_within, inner = uri not in tops, uri
        may_be_inside = (
            {uri} if is_within or not _BEHIND_A_RANDOM_PREFIX.search(uri) else {uri, parent}
        )
        for folder in _upwards(parent, split_uri(uri).root):
            if is_within and folder not in tops and "=" in folder.rpartition("/")[2]:
                partitions.add(folder)
            elif (
                is_within
                or inner in may_be_inside
                or _INSIDE_A_TABLE.search(inner)
                or _HUDI_FILE.search(uri)
            ):
                folders.add(folder)
            else:
                break
            is_within, inner = is_within and folder not in tops, folder
    return _Folders(partitions, folders)


def _upwards(folder: str, root: str) -> Iterator[str]:
    while len(folder) >= len(root):
        yield folder
        folder = folder.rpartition("/")[0]
