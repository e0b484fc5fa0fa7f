"""Whether the scan would read the files of a FileSourceScanExec as Spark does."""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa

from sparksketch.catalyst.options import parse_type
from sparksketch.catalyst.stand_ins import STAND_IN
from sparksketch.errors import Unscannable

VERIFY_CHECKSUMS = "parquet.page.verify-checksum.enabled"
FIELD_ID = '"parquet.field.id"'  # in the JSON of a schema
ROW_DELETED = "__delta_internal_is_row_deleted"  # a column that Delta's reader fills in

_ROW_INDEX = "_tmp_metadata_row_index"
_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
_DELTA = "org.apache.spark.sql.delta.DeltaParquetFileFormat"
_INDEXES = ("InMemoryFileIndex", "CatalogFileIndex", "MetadataLogFileIndex")
# Any other option may change what is read, or who reads it. A catalog hands out credentials so.
_HARMLESS_OPTIONS = re.compile(
    "|".join(
        [
            # Spark has followed these in choosing the files and their columns.
            "paths?|basepath|mergeschema|recursivefilelookup|pathglobfilter|modified(before|after)",
            "versionasof|timestampasof",
            # A table keeps the options that it was written with.
            "compression|maxrecordsperfile|partitionoverwritemode|overwriteschema|replacewhere",
            r"__partition_columns|parquet\.(compression|block|page\.(size|row|value|write)|writer)\b.*",
            r"parquet\.(enable\.(dictionary|summary)|dictionary\.page|bloom\.filter|summary)\b.*",
            r"parquet\.(column\.statistics|size\.statistics|statistics|columnindex|validation)\b.*",
            # Hive keeps these for text files, whatever the table's format.
            r"serialization\.(format|null\.format|encoding)|\w+\.delim",
            re.escape(VERIFY_CHECKSUMS),
            re.escape(STAND_IN),
        ]
    )
)


def class_of(instance: Any) -> str:
    """Return the full name of a Java object's class."""
    return str(instance.getClass().getName())


def is_delta(relation: Any) -> bool:
    """Say whether Delta's connector reads a HadoopFsRelation."""
    return class_of(relation.fileFormat()) == _DELTA


def stored_columns(scan: Any) -> dict[str, pa.DataType]:
    """Return the columns that a scan takes from its files, or raise Unscannable."""
    relation = scan.relation()
    index, added = class_of(relation.location()).rpartition(".")[2], set()
    if is_delta(relation):
        if index != "PreparedDeltaFileIndex":
            raise Unscannable("Delta's connector has not fixed the version that it reads")
        added = {ROW_DELETED, _ROW_INDEX}
    elif class_of(relation.fileFormat()) != _PARQUET:
        raise Unscannable("it is not plain Parquet")
    elif index not in _INDEXES:
        raise Unscannable("its files are listed by a table format")
    for option in sorted(relation.options().keys().mkString("\0").lower().split("\0")):
        if option and not _HARMLESS_OPTIONS.fullmatch(option):
            raise Unscannable(f"it has the reader option '{option}'")
    text = scan.requiredSchema().json()
    if "EXISTS_DEFAULT" in text or (_ROW_INDEX in text and not added):
        raise Unscannable("Spark's reader fills in a column")
    return {field.name: field.type for field in parse_type(text) if field.name not in added}
