"""The files that a scan reads. Spark lists a folder's, and parses their partition values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparksketch.arrow.buffers import whole
from sparksketch.catalyst.branches import Branch, Reading, Relation
from sparksketch.catalyst.file_scans import VERIFY_CHECKSUMS
from sparksketch.catalyst.trees import Builder, hidden_plan_reason
from sparksketch.errors import SketchError, Unscannable
from sparksketch.parquet.mapping import TableColumn
from sparksketch.parquet.scan import File
from sparksketch.sources.file_index import folders_of, planned_files
from sparksketch.sources.lakes import delta_tasks, iceberg_tasks
from sparksketch.sources.snapshot import OPEN, Snapshot, unreadable_message
from sparksketch.sources.source import ParquetSource, PathSource, SnapshotSource, Source
from sparksketch.spark.columns import quoted
from sparksketch.spark.files import input_files, listing_session
from sparksketch.spark.jvm import file_relation, in_session
from sparksketch.spark.results import collect_arrow

_OWN_COLUMNS = ("path", "modificationTime", "length", "content")  # of the binaryFile source
_HIDDEN = re.compile(r"(?!\.\.?$)[_.].*|.*\._COPYING_")  # names that Spark's listing may skip
_BOOKKEEPING = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_.*|_temporary|\..*\.crc"
)


def load(
    spark: SparkSession,
    paths: Sequence[str],
    format: str = "parquet",
    schema: StructType | None = None,
    **options: str,
) -> DataFrame:
    """Have Spark list the files at these paths or patterns."""
    reader = listing_session(spark, paths).read.option(VERIFY_CHECKSUMS, "true").options(**options)
    return in_session(spark, reader.load(list(paths), format, schema))


def refuse_hidden_files(spark: SparkSession, paths: Sequence[str]) -> None:
    """Raise if a path names files that Spark would skip for their names.

    Markers such as `_SUCCESS` are let through, since a shell's `folder/*` names them.
    """
    for path in paths:
        name = path.rstrip("/").rpartition("/")[2]
        if not _HIDDEN.fullmatch(name) or _BOOKKEEPING.fullmatch(name):
            continue
        if not input_files(load(spark, [path], "binaryFile", recursiveFileLookup="true")):
            raise SketchError(
                f"cannot read {path}: Spark skips every file whose name begins with '_' or '.', "
                "or ends in '._COPYING_'. Rename it, or leave it out"
            )


class Listed(NamedTuple):
    """The files of a scan."""

    files: dict[Relation, list[File]]  # that are not empty
    branches: list[Branch]  # those of the reading, which may have learnt of partition columns
    mappings: dict[Relation, TableColumn]  # how the files of any snapshots hold their columns
    kinds: list[str]  # of any snapshots among the relations


def files_to_read(source: Source, reading: Reading) -> Listed:
    """List the files of each relation that is read."""
    branches = reading.branches
    if branches[0].relation.node is None and isinstance(source, ParquetSource):
        files, branch = _listed_files(source, *branches)
        return Listed({branch.relation: _wanted(source, files)}, [branch], {}, [])
    found, snapshots = {}, {}
    for relation in {branch.relation: None for branch in reading.all_branches}:
        if snapshot := _snapshot_of(source, relation):
            snapshots[relation], files = snapshot, list(snapshot.files)
        else:
            files = planned_files(source.spark, relation.node, _filters(source, relation))
        is_scanned = any(branch.relation is relation for branch in branches)
        found[relation] = _wanted(source, files) if is_scanned else [f for f in files if f.size]
    for branch in reading.all_branches:
        unreadable = snapshots[branch.relation].unreadable if branch.relation in snapshots else {}
        for name in branch.read.stored.keys() & unreadable.keys():
            raise SketchError(unreadable_message(name, unreadable[name]))
    mappings = {relation: snapshot.mapping for relation, snapshot in snapshots.items()}
    return Listed(
        found, branches, mappings, sorted({snapshot.kind for snapshot in snapshots.values()})
    )


def all_files(source: PathSource) -> Sequence[File]:
    """Return every file at a source's paths. A folder's may lack their partition values."""
    if isinstance(source, SnapshotSource):
        return source.snapshot.files
    if not hidden_plan_reason(source.spark):
        leaf = source.whole._jdf.queryExecution().analyzed()
        if (relation := file_relation(source.spark, leaf)) is not None:
            return [file for folder in folders_of(source.spark, relation) for file in folder.files]
    return list_paths(source.spark, source.paths).files


def _wanted(source: Source, files: Sequence[File]) -> list[File]:
    return [f for f in files if f.size and (source.focus is None or f.uri in source.focus)]


def _filters(source: Source, relation: Relation) -> Any:
    return Builder(source.spark).sequence(relation.partition_filters)


def _snapshot_of(source: Source, relation: Relation) -> Snapshot | None:
    if relation.node is None and isinstance(source, SnapshotSource):
        return source.snapshot
    if relation.connector == "iceberg":
        return iceberg_tasks.planned_snapshot(source.spark, relation.node)
    if relation.connector == "delta":
        return delta_tasks.planned_snapshot(source.spark, relation.node, _filters(source, relation))
    return OPEN[relation.snapshot] if relation.snapshot else None


def refuse_hidden_partitions(files: Sequence[File]) -> None:
    """Raise Unscannable if `list_paths` cannot have given all the files' partition values."""
    if any(re.search(f"/({'|'.join(_OWN_COLUMNS)})=", file.uri, re.I) for file in files):
        raise Unscannable("a partition column's name hides its values from the listing")


def _listed_files(source: ParquetSource, branch: Branch) -> tuple[list[File], Branch]:
    listing, read = list_paths(source.spark, source.paths), branch.read
    partitions = listing.partitions
    refuse_hidden_partitions(listing.files)
    spelled = {name.lower() for name in partitions}
    for name, kind in read.stored.items():
        if name.lower() in spelled and (name not in partitions or partitions[name].type != kind):
            raise Unscannable(f"'{name}' is both a partition and a column of the files")
    stored = {name: kind for name, kind in read.stored.items() if name not in partitions}
    return listing.files, branch._replace(read=replace(read, stored=stored))


class Listing(NamedTuple):
    """The files at some paths."""

    files: list[File]
    escaped: list[str]  # each one's URI as `_metadata.file_path` has it
    partitions: dict[str, pa.Array]  # a value for each file


def list_paths(spark: SparkSession, paths: Sequence[str]) -> Listing:
    """List files through Spark's public API alone, for when there is no plan to read.

    The `binaryFile` source lists with the same code as the Parquet source, and reads no content.
    """
    frame = load(spark, paths, "binaryFile")
    names = [name for name in frame.columns if name not in _OWN_COLUMNS]
    table = collect_arrow(
        frame.select(
            F.col("_metadata.file_path").alias("uri"),
            F.col("_metadata.file_size").alias("size"),
            F.unix_millis(F.col("_metadata.file_modification_time")).alias("modified"),
            *[quoted(name).alias(f"partition{i}") for i, name in enumerate(names)],
        )
    )
    partitions = {name: whole(table[f"partition{i}"]) for i, name in enumerate(names)}
    escaped, sizes, times = (table[name].to_pylist() for name in ("uri", "size", "modified"))
    files = [
        File(unquote(uri), sizes[i], times[i], {name: c[i] for name, c in partitions.items()})
        for i, uri in enumerate(escaped)
    ]
    return Listing(files, escaped, partitions)
