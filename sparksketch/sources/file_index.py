"""The files of one of Spark's file relations, read from how its listing prints.

Asking the JVM about each file or folder would take a round trip for every fact.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types
from pyspark.sql import SparkSession

from sparksketch.catalyst.options import internal_values, type_of
from sparksketch.catalyst.trees import Builder
from sparksketch.parquet.scan import File
from sparksketch.spark.jvm import elements, printed

_STATUS = re.compile(
    r"\{path=(\w+:.*?); isDirectory=false; length=(\d+);.*? modification_time=(\d+)", re.S
)
_VALUES = re.compile(r"PartitionDirectory\(\[(.*?)\],\w+\(", re.S)


class PartitionFolder(NamedTuple):
    """The files that share their partition values."""

    values: str  # as Spark prints them
    is_legible: bool  # it is certain where they end
    files: list[File]  # that are not empty, with no `constants`


def folders_of(spark: SparkSession, relation: Any) -> list[PartitionFolder]:
    """List all the files of a HadoopFsRelation."""
    no_filters = Builder(spark).sequence([])
    return _parsed(spark, relation.location().listFiles(no_filters, no_filters))


def planned_files(spark: SparkSession, scan_node: Any, filters: Any) -> list[File]:
    """List the files of a FileSourceScanExec that pass partition filters, with their values."""
    relation = scan_node.relation()
    listed = relation.location().listFiles(filters, scan_node.dataFilters())
    folders = _parsed(spark, listed := listed.toIndexedSeq())
    fields = list(relation.partitionSchema().fields()) if folders else []
    if not fields:
        return [file for folder in folders for file in folder.files]
    rows = cache(lambda place: listed.apply(place).values())
    is_plain = rows(0).getClass().getSimpleName() == "GenericInternalRow"  # others print in hex
    texts = [
        folder.values.split(",") if is_plain and folder.is_legible else [] for folder in folders
    ]
    columns = {}
    for number, field in enumerate(fields):
        kind, java_type, values = type_of(field), field.dataType(), []
        parse = cache(lambda text, kind=kind: _as_printed(text, kind))
        for place, parts in enumerate(texts):
            value = parse(parts[number]) if len(parts) == len(fields) else None
            if value is None:
                value = internal_values([rows(place).get(number, java_type)], kind)[0]
            values.append(value)
        columns[field.name()] = values
    files = []
    for place, folder in enumerate(folders):
        constants = {name: values[place] for name, values in columns.items()}
        files += [File(file.uri, file.size, file.modified, constants) for file in folder.files]
    return files


def _as_printed(text: str, kind: pa.DataType) -> pa.Scalar | None:
    """Read a partition value as Spark prints it, or return None if the text leaves any doubt."""
    if types.is_string(kind):
        return None if text == "null" or {"\ufffd", "?"} & set(text) else pa.scalar(text, kind)
    if text == "null":
        return pa.scalar(None, kind)
    if types.is_integer(kind) or types.is_date(kind) or types.is_timestamp(kind):
        return internal_values([int(text)], kind)[0]
    return pa.scalar(text == "true") if types.is_boolean(kind) else None


def _parsed(spark: SparkSession, folders: Any) -> list[PartitionFolder]:
    found = []
    for place, text in enumerate(printed(spark, folders)):
        files = [File(u, int(size), int(t)) for u, size, t in _STATUS.findall(text)]
        if len(files) != text.count("FileStatusWithMetadata("):  # one that wraps another is blank
            files = [
                File(status.getPath().toString(), status.getLen(), status.getModificationTime())
                for status in elements(folders.apply(place).files())
            ]
        values = _VALUES.match(text)
        is_legible = values is not None and text.count("],") == 1
        files = [file for file in files if file.size]
        found.append(PartitionFolder(values[1] if values else "", is_legible, files))
    return found
