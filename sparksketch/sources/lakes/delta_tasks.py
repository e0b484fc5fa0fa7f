"""The files that Delta's connector has planned to read for a DataFrame. It needs no deltalake."""

from __future__ import annotations

import json
from typing import Any

from pyspark.sql import SparkSession

from sparksketch.errors import Unscannable
from sparksketch.sources.file_index import planned_files
from sparksketch.sources.lakes.delta_format import DeltaColumns, deletion_of, mapping_mode, resolved
from sparksketch.sources.snapshot import Snapshot
from sparksketch.spark.jvm import jvm_class
from sparksketch.storage.locations import split_uri


def planned_snapshot(spark: SparkSession, node: Any, filters: Any) -> Snapshot:
    """Return what a FileSourceScanExec would read, at the version that the connector resolved."""
    index = node.relation().location()
    if index.deltaLog().options().nonEmpty():
        raise Unscannable("its catalog or its options give it storage settings of its own")
    metadata = json.loads(index.metadata().json())["metaData"]
    protocol = json.loads(index.protocol().json())["protocol"]
    features = protocol.get("readerFeatures") or ()
    mode = mapping_mode(protocol["minReaderVersion"], features, metadata.get("configuration", {}))
    columns = DeltaColumns(json.loads(metadata["schemaString"])["fields"], mode)
    if unreadable := columns.unreadable.keys() & set(node.requiredSchema().fieldNames()):
        raise Unscannable(f"column '{min(unreadable)}' needs Delta's reader")
    deletions = {}
    if "deletionVectors" in features:
        root = index.path().toString().rstrip("/")
        mapper = jvm_class(spark, "org.apache.spark.sql.delta.util.JsonUtils").mapper()
        added = mapper.writeValueAsString(index.matchingFiles(filters, node.dataFilters()))
        deletions = {
            split_uri(resolved(root, file["path"])): (deletion_of(root, file["deletionVector"]),)
            for file in json.loads(added)
            if file.get("deletionVector")
        }
    files = [
        file._replace(is_immutable=True, deletions=deletions.pop(split_uri(file.uri), ()))
        for file in planned_files(spark, node, filters)
    ]
    if deletions:
        raise Unscannable("a deletion vector is for a file that Spark spells in another way")
    return Snapshot("a Delta table", columns.schema, files, columns.mapping)
