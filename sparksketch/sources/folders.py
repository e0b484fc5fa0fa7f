"""Parquet at some paths. Spark lists a tidy folder, and takes its columns from one file.

Where that does not work, every footer is read, and the files become a snapshot.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparksketch.errors import SketchError, Unscannable, log
from sparksketch.parquet import footers
from sparksketch.parquet.scan import File
from sparksketch.sources.folder_types import TypeCheck
from sparksketch.sources.lakes.detection import refuse_table_formats
from sparksketch.sources.listing import (
    Listing,
    list_paths,
    load,
    refuse_hidden_files,
    refuse_hidden_partitions,
)
from sparksketch.sources.snapshot import Snapshot
from sparksketch.sources.snapshot_frame import is_widening, read_layouts
from sparksketch.sources.source import ParquetSource, SnapshotSource, Source, above_partitions
from sparksketch.spark import files as hadoop
from sparksketch.spark import session
from sparksketch.spark.errors import SPARK_ERRORS, has_class
from sparksketch.spark.types import arrow_type, nested_types, nullable, spark_type

_CONFLICT = "CONFLICTING_DIRECTORY_STRUCTURES"
_REFUSED_TYPES = (
    "PARQUET_TYPE_ILLEGAL",
    "PARQUET_TYPE_NOT_SUPPORTED",
    "PARQUET_TYPE_NOT_RECOGNIZED",
    "UNSUPPORTED_TIME_TYPE",
)
# Pairs of one file's type and a later file's, which Spark and the scan both read as the first.
_READ_AS_THE_FIRST = {("string", "binary"), ("binary", "string"), ("timestamp", "timestamp_ntz")}


def open_folders(spark: SparkSession, paths: Sequence[str]) -> Source:
    """Open the Parquet at these paths or patterns."""
    refuse_hidden_files(spark, paths)
    try:
        frame = load(spark, paths)
        has_void = any(isinstance(kind, T.NullType) for kind in nested_types(frame.schema))
    except SPARK_ERRORS as error:
        if has_class(error, "UNABLE_TO_INFER_SCHEMA"):
            if advice := _about_subfolders(spark, paths, []):
                raise SketchError(advice) from None
        elif has_class(error, _CONFLICT, *_REFUSED_TYPES) and (merged := _merged(spark, paths)):
            return merged
        raise
    files = hadoop.input_files(frame)
    refuse_table_formats(spark, files, paths)
    if hadoop.skips_files(frame, len(files)) and (advice := _about_subfolders(spark, paths, files)):
        log.warning(advice)  # the answer is still that of Spark's SQL
    if has_void and (merged := _merged(spark, paths, frame)):
        return merged  # other files may have values in such a column, which Spark would not see
    source = ParquetSource(frame, tuple(paths), reopen=cache(partial(_merged, spark, paths, frame)))
    return replace(source, check_types=TypeCheck(len(files))) if len(files) > 1 else source


def _every_file(spark: SparkSession, paths: Sequence[str]) -> list[str]:
    """List the URIs of the files under these paths, at any depth."""
    return hadoop.input_files(load(spark, paths, "binaryFile", recursiveFileLookup="true"))


def _about_subfolders(spark: SparkSession, paths: Sequence[str], listed: Sequence[str]) -> str:
    """Return advice on Parquet in subfolders that Spark skips, or "" if there is none.

    Spark skips those that are not partitions. They may be dates, or other tables.
    """
    skipped = set(_every_file(spark, paths)).difference(listed)
    if not listed:
        refuse_table_formats(spark, skipped, paths)
    nested = sorted(uri for uri in skipped if uri.lower().endswith((".parquet", ".parq")))
    if not nested:
        return ""
    top = os.path.commonpath([os.path.dirname(uri) for uri in (*nested, *listed)])
    for path in paths:
        if nested[0].startswith((folder := hadoop.listed_form(spark, path)) + "/"):
            top = min(top, folder, key=len) if len(paths) > 1 else folder
    start = paths[0].rstrip("/") if len(paths) == 1 and top == folder else top

    uris = [*listed, *nested]
    patterns = sorted(
        {"/*" * uri[len(top) :].count("/") + os.path.splitext(uri)[1] for uri in uris}
    )
    return (
        f"Parquet files such as {nested[0]} are in subfolders that are not partitions, which Spark "
        f"skips. To read them, pass {' '.join(repr(start + pattern) for pattern in patterns)}"
    )


def _listings(spark: SparkSession, paths: Sequence[str]) -> list[Listing]:
    """List each partitioned root separately, since Spark takes only one at a time."""
    try:
        return [list_paths(spark, paths)]
    except SPARK_ERRORS as error:
        if not has_class(error, _CONFLICT):
            raise
    if len(paths) > 1:
        return [listing for path in paths for listing in _listings(spark, [path])]
    files = _every_file(spark, paths)
    loose = [uri for uri in files if above_partitions(uri) == uri]
    roots = sorted(set(map(above_partitions, files)).difference(loose))
    groups = [*([root] for root in roots), *([loose] if loose else [])]
    return [list_paths(spark, list(map(hadoop.as_pattern, group))) for group in groups]


def _merged(
    spark: SparkSession, paths: Sequence[str], inferred: DataFrame | None = None
) -> SnapshotSource | None:
    """Read every footer, and return a snapshot that has the columns of all the files.

    Return None if the footers are out of reach, or if `inferred` is given and they all agree.
    """
    listings = _listings(spark, paths)
    files = [file for listing in listings for file in listing.files if file.size]
    refuse_table_formats(spark, [file.uri for file in files], paths)
    try:
        refuse_hidden_partitions(files)
        layouts = read_layouts(spark, files)
    except Unscannable:
        return None
    if inferred is not None and len(layouts) < 2:
        return None
    columns = _Columns(spark)
    for layout, uris in sorted(layouts.items(), key=lambda pair: min(pair[1])):
        columns.add_layout(layout, min(uris), ignoring=_partitions_of(min(uris), listings))
    partitions = [
        (T.StructField(name, spark_type(values.type)), listing.files[0].uri)
        for listing in listings
        for name, values in listing.partitions.items()
    ]
    texts = {field.name for field, _ in partitions if field.dataType == T.StringType()}
    for field, uri in partitions:  # as within one root, a value that is text makes all text
        columns.add(
            T.StructField(field.name, T.StringType()) if field.name in texts else field, uri
        )
    files = [columns.with_typed_partitions(file) for file in files]
    schema = T.StructType(list(columns.fields.values()))
    snapshot = Snapshot("Parquet files that differ", schema, files, unreadable=columns.unreadable)
    return SnapshotSource.of(spark, paths, snapshot)


def _partitions_of(uri: str, listings: Sequence[Listing]) -> set[str]:
    """Return a file's partition names, which Spark prefers to its columns of the same names."""
    files = chain.from_iterable(listing.files for listing in listings)
    return {name.lower() for name in next(file for file in files if file.uri == uri).constants}


class _Columns:
    """All the columns of some files, each in a type that holds its values from every file."""

    def __init__(self, spark: SparkSession) -> None:
        self._fold = str if session.is_case_sensitive(spark) else str.lower
        self._replacements: dict[T.DataType, T.DataType] = {}
        if session.is_on(spark, "spark.sql.parquet.binaryAsString"):
            self._replacements[T.BinaryType()] = T.StringType()
        if not session.is_on(spark, "spark.sql.parquet.inferTimestampNTZ.enabled"):
            self._replacements[T.TimestampNTZType()] = T.TimestampType()
        self.fields: dict[str, T.StructField] = {}
        self.unreadable: dict[str, str] = {}
        self._seen_in: dict[str, str] = {}

    def add_layout(self, layout: footers.Layout, uri: str, ignoring: set[str]) -> None:
        written = T.StructType.fromJson(json.loads(layout.by_spark)) if layout.by_spark else None
        for place, stored in enumerate(layout.schema):
            if stored.name.lower() in ignoring:
                continue
            if written is not None and written.names == layout.schema.names:
                self.add(T.StructField(stored.name, nullable(written[place].dataType)), uri)
            elif refused := footers.refused_type(stored):
                reason = f"Spark's reader refuses its type, {refused}, which it has in {uri}"
                self._refuse(stored.name, reason)
            else:
                kind = spark_type(stored.type)
                self.add(T.StructField(stored.name, self._replacements.get(kind, kind)), uri)

    def add(self, field: T.StructField, uri: str) -> None:
        key = self._fold(field.name)
        known = self.fields.setdefault(key, field)
        if known.name in self.unreadable:
            return
        if (kind := self._common(known.dataType, field.dataType)) is None:
            self._refuse(
                known.name,
                f"it is {known.dataType.simpleString()} in {self._seen_in[key]}, and "
                f"{field.dataType.simpleString()} in {uri}",
            )
        elif key not in self._seen_in or kind != known.dataType:
            self.fields[key], self._seen_in[key] = T.StructField(known.name, kind), uri

    def _refuse(self, name: str, reason: str) -> None:
        name = self.fields.get(self._fold(name), T.StructField(name, T.StringType())).name
        self.fields[self._fold(name)] = T.StructField(name, T.StringType())
        self.unreadable.setdefault(name, reason)

    def _common(self, one: T.DataType, other: T.DataType) -> T.DataType | None:
        if isinstance(other, T.NullType) or one == other or is_widening(other, one):
            return one
        if isinstance(one, T.NullType) or is_widening(one, other):
            return other
        if (one.typeName(), other.typeName()) in _READ_AS_THE_FIRST:
            return one
        if isinstance(one, T.DecimalType) and isinstance(other, T.DecimalType):
            scale = max(one.scale, other.scale)
            digits = scale + max(kind.precision - kind.scale for kind in (one, other))
            return T.DecimalType(digits, scale) if digits <= 38 else None
        if isinstance(one, T.ArrayType) and isinstance(other, T.ArrayType):
            element = self._common(one.elementType, other.elementType)
            return None if element is None else T.ArrayType(element)
        if isinstance(one, T.MapType) and isinstance(other, T.MapType):
            key = self._common(one.keyType, other.keyType)
            value = self._common(one.valueType, other.valueType)
            return None if key is None or value is None else T.MapType(key, value)
        if not (isinstance(one, T.StructType) and isinstance(other, T.StructType)):
            return None
        members = {self._fold(field.name): field for field in one}
        for field in other:
            known = members.get(self._fold(field.name), field)
            if (kind := self._common(known.dataType, field.dataType)) is None:
                return None
            members[self._fold(field.name)] = T.StructField(known.name, kind)
        return T.StructType(list(members.values()))

    def with_typed_partitions(self, file: File) -> File:
        constants = {}
        for name, value in file.constants.items():
            field = self.fields[self._fold(name)]
            if field.dataType == T.StringType() and value.is_valid and value.type != pa.string():
                value = pa.scalar(unquote(file.uri.rpartition(f"/{name}=")[2].partition("/")[0]))
            if field.name not in self.unreadable:
                constants[field.name] = pa.repeat(value, 1).cast(arrow_type(field.dataType))[0]
        return file._replace(constants=constants)
