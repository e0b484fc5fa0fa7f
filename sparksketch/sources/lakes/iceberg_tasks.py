"""The files that Iceberg's connector has planned to read for a DataFrame. It needs no pyiceberg."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from sparksketch.catalyst.file_scans import class_of
from sparksketch.errors import SketchError, Unscannable
from sparksketch.parquet.deletions import Deletion, PositionDeletes, StoredVector
from sparksketch.parquet.scan import File
from sparksketch.sources.lakes.iceberg_schema import NAME_MAPPING, IcebergColumns, Json
from sparksketch.sources.snapshot import Snapshot, files_and_deletions
from sparksketch.spark.hadoop_settings import session_storage, settings_in
from sparksketch.spark.jvm import elements, jvm_class
from sparksketch.storage.locations import split_uri
from sparksketch.storage.schemes import storage_for

# Iceberg's own clients ignore Hadoop's settings. Each acts as Hadoop would with these.
_CLOUD_CLIENTS = {
    "aws.s3.S3FileIO": {},
    "gcp.gcs.GCSFileIO": {"fs.gs.auth.type": "APPLICATION_DEFAULT"},
}
_ACCESS_PROPERTIES = (
    r"s3\.(?!write|delete|multipart|staging|retry)|client\.|gcs\.|glue\.lakeformation"
)


def planned_snapshot(spark: SparkSession, node: Any) -> Snapshot:
    """Return the snapshot that a BatchScanExec node would read, or raise Unscannable."""
    if not node.runtimeFilters().isEmpty():
        raise Unscannable("its files depend on a subquery")
    table = node.table().table()
    if class_of(table).endswith(".RESTTable"):  # whose plans may come with credentials
        raise Unscannable("its catalog plans its scans")
    try:
        wanted = node.scan().projection()
    except Py4JError:  # it has this name only in the connectors for Spark 4.1 on
        wanted = node.scan().expectedSchema()
    schema = jvm_class(spark, "org.apache.iceberg.SchemaParser").toJson(wanted)
    columns = IcebergColumns(json.loads(schema), table.properties().get(NAME_MAPPING))
    if any(
        column.id is None or column.id > 2**31 - 200 for column in columns.mapping.members.values()
    ):
        raise Unscannable("it reads file metadata")
    if columns.unreadable:
        raise Unscannable(f"column '{min(columns.unreadable)}' needs Iceberg's reader")
    parser = jvm_class(spark, "org.apache.iceberg.ScanTaskParser")
    of_metadata = jvm_class(spark, "org.apache.iceberg.DataTask")._java_lang_class
    files: dict[str, File] = {}
    mentions: Counter[tuple[str, int]] = Counter()
    for partition in elements(node.inputPartitions()):
        for task in elements(partition.taskGroup().tasks()):
            if not task.isFileScanTask() or of_metadata.isInstance(task):
                raise Unscannable("it reads a table's metadata")
            found = json.loads(parser.toJson(task))
            file = _file(columns, found)
            files[file.uri] = file  # Spark cuts a large file into several tasks, and plans all
            mentions[file.uri, found["start"]] += 1
    if max(mentions.values(), default=0) > 1:
        raise Unscannable("the table names one file twice")
    for root in {split_uri(uri).root for uri in files_and_deletions(list(files.values()))}:
        if storage_for(root).is_remote:
            _require_same_access(spark, table.io(), root)
    return Snapshot("an Iceberg table", columns.schema, list(files.values()), columns.mapping)


def _require_same_access(spark: SparkSession, io: Any, root: str) -> None:
    """Raise unless a table's FileIO reaches a bucket as the session's Hadoop settings do."""
    kind, properties = class_of(io).removeprefix("org.apache.iceberg."), dict(io.properties())
    if kind == "io.ResolvingFileIO":  # it turns to Hadoop if it lacks the cloud's own library
        kind = io.ioClass(f"{root}/").getName().removeprefix("org.apache.iceberg.")
    if kind == "hadoop.HadoopFileIO":
        settings = settings_in(spark, io.getConf(), root)
    elif kind not in _CLOUD_CLIENTS:
        raise Unscannable(f"its catalog reads through {kind}")
    elif own := [key for key in properties if re.match(_ACCESS_PROPERTIES, key)]:
        raise Unscannable(f"its catalog sets {min(own)}")
    elif "credentials" in dir(io) and not io.credentials().isEmpty():
        raise Unscannable("its catalog hands out credentials")
    else:
        settings = _CLOUD_CLIENTS[kind]
    ours, theirs = session_storage(spark, root), storage_for(root, settings)
    try:
        is_same = ours.is_reached_as(theirs)
    except SketchError as error:
        raise Unscannable(str(error)) from None
    if not is_same:
        raise Unscannable(f"its catalog reaches {root} with other settings than the session's")


def _file(columns: IcebergColumns, task: Json) -> File:
    data = task["data-file"]
    deletes = task.get("delete-files", [])
    for file in (data, *deletes):
        if "equality" in file["content"].lower():
            raise Unscannable("it has equality deletes")
        if file["file-format"].upper() not in ("PARQUET", "PUFFIN") or file.get("key-metadata"):
            raise Unscannable("it has files that are encrypted, or are not Parquet")
    spec, values = task["spec"], data.get("partition", [])
    if isinstance(values, dict):  # older releases give them by their ids
        values = [values.get(str(part["field-id"])) for part in spec["fields"]]
    return File(
        uri=data["file-path"],
        size=data["file-size-in-bytes"],
        is_immutable=True,
        constants=columns.constants(spec, values),
        deletions=tuple(_deletion(delete, data["file-path"]) for delete in deletes),
    )


def _deletion(delete: Json, data_file: str) -> Deletion:
    uri, rows = delete["file-path"], delete["record-count"]
    if delete["file-format"].upper() == "PUFFIN":
        return StoredVector(uri, delete["content-offset"], rows)
    return PositionDeletes(uri, data_file, rows)
