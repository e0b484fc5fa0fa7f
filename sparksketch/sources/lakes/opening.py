"""Opening the path of a Delta or Iceberg table, by its library or else by Spark's connector."""

from __future__ import annotations

import importlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType

from pyspark.sql import SparkSession

from sparksketch.errors import SketchError, Unreachable, Unscannable, log
from sparksketch.naming import backticked
from sparksketch.sources.lakes.detection import formats_at, way_to_read
from sparksketch.sources.snapshot import Snapshot, Unsupported
from sparksketch.sources.source import FrameSource, SnapshotSource, Source
from sparksketch.spark import files as hadoop
from sparksketch.spark.errors import SPARK_ERRORS, has_class
from sparksketch.spark.session import is_case_sensitive

_LIBRARIES = {"delta": "deltalake", "iceberg": "pyiceberg[snappy]"}  # as pip knows them


def open_table(spark: SparkSession, path: str) -> Source | None:
    """Open the table at this folder, Delta log or Iceberg metadata file, if there is one."""
    uri = hadoop.listed_form(spark, path)
    if uri.endswith("/_delta_log"):
        uri, kinds = uri.removesuffix("/_delta_log"), ["delta"]
    elif re.search(r"\.metadata\.json(\.gz)?$", uri) and "*" not in uri:
        kinds = ["iceberg"]
    else:
        kinds = formats_at(spark, uri)
    kind = "delta" if "delta" in kinds else next(iter(kinds), "")
    if kind not in _LIBRARIES:
        return None  # the Parquet reader refuses another format's files by name
    others = [other for other in kinds if other != kind]
    try:
        if others:
            _refuse_rival_logs(uri, others, _reader(kind).read_properties(spark, uri))
        snapshot = _reader(kind).read_snapshot(spark, uri)
        _refuse_twin_names(spark, snapshot)
    except (Unsupported, Unscannable) as reason:
        if (source := _by_connector(spark, kind, uri, str(reason))) is None:
            if isinstance(reason, Unreachable):
                raise SketchError(f"cannot read the {kind.title()} table {uri}: {reason}") from None
            raise SketchError(
                f"the {kind.title()} table {uri} needs Spark's connector for {kind.title()}, and "
                f"this session has none: {reason}"
            ) from None
        if others:
            (detail,) = spark.sql(f"DESCRIBE DETAIL delta.{backticked(uri)}").collect()
            _refuse_rival_logs(uri, others, detail["properties"])
        return source
    source = SnapshotSource.of(spark, [path], snapshot)
    cause = "a column's type needs it"
    return replace(source, reopen=partial(_by_connector, spark, kind, uri, cause))


def _reader(kind: str) -> ModuleType:
    try:
        return importlib.import_module(f"sparksketch.sources.lakes.{kind}")
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != _LIBRARIES[kind].partition("[")[0]:
            raise
        raise SketchError(
            f"reading {kind.title()} tables by path needs the extra sparksketch[{kind}], which is "
            f"the package {_LIBRARIES[kind]}; install it on the driver"
        ) from None


def _refuse_rival_logs(uri: str, others: Sequence[str], properties: Mapping[str, str]) -> None:
    """Raise unless Delta itself keeps these other formats' logs as copies of its own (UniForm)."""
    copies = re.findall(r"\w+", properties.get("delta.universalFormat.enabledFormats", ""))
    for other in others:
        if other not in copies:
            raise SketchError(
                f"{uri} has both a Delta log and {other.title()} metadata, and one may be out of "
                f"date; pass its _delta_log folder, or {way_to_read(other)}"
            )


def _refuse_twin_names(spark: SparkSession, snapshot: Snapshot) -> None:
    names = snapshot.schema.names
    if len(set(map(str.lower, names))) < len(names) and not is_case_sensitive(spark):
        raise SketchError(
            "the table has column names that differ only in case; turn on spark.sql.caseSensitive"
        )


def _by_connector(spark: SparkSession, kind: str, uri: str, reason: str) -> Source | None:
    try:
        frame = spark.read.format(kind).load(uri)
        _ = frame.schema  # Spark Connect would not look yet
    except SPARK_ERRORS as error:
        if has_class(error, "DATA_SOURCE_NOT_FOUND"):
            return None
        raise
    log.info("Spark's connector reads %s: %s", uri, reason)
    return FrameSource(frame)
