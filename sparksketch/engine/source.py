"""A question's `source`, as a DataFrame."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from sparksketch.engine import jvm
from sparksketch.engine.session import get_session, is_classic, tuned
from sparksketch.errors import SketchError
from sparksketch.storage import split_uri

PathLike: TypeAlias = str | os.PathLike[str]
SourceLike: TypeAlias = DataFrame | PathLike | Sequence[PathLike]

_TABLE_LOGS = {"_delta_log": "delta", ".hoodie": "hudi"}


@dataclass(frozen=True)
class Source:
    frame: DataFrame
    paths: tuple[str, ...] = ()  # only if the frame is exactly the Parquet at these paths

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession


def open_source(source: SourceLike | Source) -> Source:
    if isinstance(source, Source):
        return source
    if hasattr(source, "sparkSession"):  # Spark 3.5 has no one base class for its DataFrames
        frame: Any = source
        if frame.isStreaming:
            raise SketchError("the source is a stream; pass each batch from foreachBatch")
        return Source(frame)
    given: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(path, str | os.PathLike) and str(path) for path in given):
        raise SketchError("the source must be a DataFrame, a Parquet path or a list of paths")
    paths = tuple(os.fspath(path) for path in given)
    for path in paths:
        split_uri(path)  # refuses credentials, before Spark can put them in a message
    spark = get_session()
    _refuse_table_formats(spark, paths)
    return Source(load(spark, parquet_reader(spark), paths), paths)


def parquet_reader(spark: SparkSession) -> DataFrameReader:
    return spark.read.format("parquet").option(jvm.VERIFY_CHECKSUMS, "true")


def escaped(uri: str) -> str:
    """So that Spark takes it as one path, and not as a pattern."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", uri)


def load(spark: SparkSession, reader: DataFrameReader, paths: Sequence[str]) -> DataFrame:
    # Past 32 folders Spark lists with a job of one task each, which only remote storage repays.
    local = is_classic(spark) and str(spark.sparkContext.master).startswith("local")
    local = local and not any("://" in path for path in paths)
    key = "spark.sql.sources.parallelPartitionDiscovery.threshold"
    with tuned(spark, key, 1_000_000) if local else nullcontext():
        return reader.load(list(paths))


def _refuse_table_formats(spark: SparkSession, paths: Sequence[str]) -> None:
    """Their folders keep deleted files, which any Parquet reader would count."""
    inside = r"(/[^/]*(=|\*|\.parquet)[^/]*)+/*$"  # partitions, patterns and files of a table
    roots = {re.sub(inside, "", path).rstrip("/") for path in paths}
    roots |= {path.rstrip("/") for path in paths if not re.search(r"\*|\.parquet$", path)}
    for root in sorted(roots):
        for log, name in _TABLE_LOGS.items():
            if exists(spark, f"{root}/{log}"):
                raise SketchError(
                    f"{root} is a {name.title()} table, not plain Parquet: pass "
                    f"spark.read.format('{name}').load(path) or its table name"
                )


def exists(spark: SparkSession, path: str) -> bool:
    if is_classic(spark):
        return jvm.exists(spark, path)
    try:
        return bool(spark.read.format("binaryFile").load(path).columns)
    except AnalysisException:
        return False


def qualified(spark: SparkSession, path: str) -> str:
    """A path with no scheme is on Hadoop's default file system, which may not be the local one."""
    return jvm.qualified(spark, path) if is_classic(spark) else path


def contents(spark: SparkSession, folder: str) -> list[str]:
    """The names of the visible files at any depth."""
    if not exists(spark, escaped(folder)):
        return []
    files = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
    return [uri.rpartition("/")[2] for uri in files.load(escaped(folder)).inputFiles()]


def locations(frame: DataFrame) -> list[str]:
    """The frame's files, and the folder above any partitions that they are in."""
    files = [unquote(uri) for uri in frame.inputFiles()]
    roots = {re.sub(r"(/[^/]*=[^/]*)+/[^/]*$", "", uri) for uri in files}
    return sorted({*files, *roots})
