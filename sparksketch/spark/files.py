"""Files as Spark sees them, on any storage. Paths are literal here, never patterns."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, compress
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparksketch.naming import listed
from sparksketch.spark.errors import SPARK_ERRORS, has_class, raise_if_cancelled
from sparksketch.spark.jvm import elements, file_relation, jvm_class, printed, tuned_session
from sparksketch.spark.session import is_classic, runs_locally
from sparksketch.storage.locations import LOCAL, split_uri
from sparksketch.storage.schemes import storage_for

_PROBES_AT_ONCE, _PATHS_OF_A_PATTERN = 32, 64
_LISTING_JOB = "spark.sql.sources.parallelPartitionDiscovery.threshold"
_UNSAFE_IN_PATTERNS = re.compile(r"[\\*?\[\]{},:]")


def load_literally(
    spark: SparkSession,
    paths: str | Sequence[str],
    format: str,
    schema: StructType | None = None,
    **options: str,
) -> DataFrame:
    """Load paths in which `*`, `[` and `{` are ordinary characters."""
    reader = spark.read.options(**options)
    if is_classic(spark):
        return reader.option("__globPaths__", "false").load(listed(paths), format, schema)
    return reader.load(list(map(as_pattern, listed(paths))), format, schema)  # it ignores that


def as_pattern(path: str) -> str:
    """Return the pattern that matches only this path."""
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path)


def _hadoop_path(spark: Any, text: str, settings: Any = None) -> tuple[Any, Any]:
    path = jvm_class(spark, "org.apache.hadoop.fs.Path")(text)
    return path.getFileSystem(settings or spark._jsparkSession.sessionState().newHadoopConf()), path


def qualified(spark: SparkSession, path: str) -> str:
    """Put a path with no scheme on Hadoop's default file system, which may not be local."""
    if not is_classic(spark):
        return path
    filesystem, parsed = _hadoop_path(spark, path)
    return str(filesystem.makeQualified(parsed).toString())


def listed_form(spark: SparkSession, path: str) -> str:
    """Spell a path as `input_files` would."""
    root, inside = split_uri(uri := qualified(spark, path))
    return (LOCAL + os.path.normpath(inside) if root == LOCAL else uri).rstrip("/")


def folder_before_wildcards(spark: SparkSession, path: str) -> str:
    """Return the URI of a path, up to the first folder that has a wildcard."""
    fixed = re.sub(r"(^|/)[^/]*(?<!\\)[*?\[{].*", r"\1", path, flags=re.S)
    return listed_form(spark, fixed or ".")


def listing_session(spark: SparkSession, paths: Sequence[str]) -> SparkSession:
    """Return a session in which to list these paths, with no job if they are local.

    Past 32 folders Spark lists with a job of one task each, which only remote storage repays.
    """
    local = runs_locally(spark) and not any(storage_for(split_uri(p).root).is_remote for p in paths)
    return tuned_session(spark, {_LISTING_JOB: 1_000_000}) if local else spark


def skips_files(frame: DataFrame, files: int) -> bool:
    """Say whether Spark's listing of some paths came upon more files than the frame reads."""
    if not is_classic(frame.sparkSession):
        return False
    return bool(
        frame._jdf.queryExecution().analyzed().relation().location().leafFiles().size() > files
    )


def exists(spark: SparkSession, path: str, settings: Any = None) -> bool:
    """Say whether a file or folder is here. `settings` spares building Hadoop's again."""
    if not is_classic(spark):
        return _loads(lambda: load_literally(spark, path, "binaryFile"))
    filesystem, parsed = _hadoop_path(spark, path, settings)
    return bool(filesystem.exists(parsed))


def _loads(load: Callable[[], DataFrame]) -> bool:
    try:
        return bool(load().columns)
    except AnalysisException:
        return False


def existing(spark: Any, uris: Sequence[str]) -> list[str]:
    """Return the URIs that exist, where few of many do. A forbidden one does not count."""
    if is_classic(spark) and all(uri.startswith("file:") for uri in uris):
        return [uri for uri in uris if os.path.exists(split_uri(uri).path)]
    settings = spark._jsparkSession.sessionState().newHadoopConf() if is_classic(spark) else None
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        if settings is None or len(uris) > _PATHS_OF_A_PATTERN * _PROBES_AT_ONCE:
            starts = range(0, len(uris), _PATHS_OF_A_PATTERN)
            shares = [uris[start : start + _PATHS_OF_A_PATTERN] for start in starts]
            uris = list(chain(*pool.map(partial(_possible, spark), shares)))
        return list(compress(uris, pool.map(partial(_visible, spark, settings), uris)))


def _visible(spark: SparkSession, settings: Any, uri: str) -> bool:
    try:
        return exists(spark, uri, settings)
    except SPARK_ERRORS as error:
        if has_class(error, "AccessDeniedException", "AccessControlException"):
            return False
        raise


def _possible(spark: SparkSession, uris: Sequence[str]) -> list[str]:
    """Rule most out with one pattern for each bucket, which takes one call to Spark."""
    plain: dict[str, dict[str, str]] = {}
    possible = []
    for uri in uris:
        root, inside = split_uri(uri)
        path = inside if root == LOCAL else uri.removeprefix(root)
        if path.count("/") < 2 or _UNSAFE_IN_PATTERNS.search(path):
            possible.append(uri)
        else:
            plain.setdefault(root, {})[path] = uri
    for root, paths in plain.items():
        try:
            pattern = root + "/{" + ",".join(path[1:] for path in paths) + "}"
            found = _loads(partial(spark.read.load, pattern, "binaryFile"))
        except SPARK_ERRORS as error:
            raise_if_cancelled(error)
            found = True
        possible += paths.values() if found else ()
    return possible


def input_files(frame: DataFrame) -> list[str]:
    """Return the URIs of the files that a frame reads, as Hadoop prints them: not escaped."""
    if not is_classic(frame.sparkSession):
        return [unquote(uri) for uri in frame.inputFiles()]
    return _uris_in(frame.sparkSession, frame._jdf.inputFiles())


def planned_files(frame: DataFrame) -> set[str]:
    """Return a frame's `input_files`, and those behind a cached read in its analysed plan."""
    uris = set(input_files(frame))
    if is_classic(spark := frame.sparkSession):
        for leaf in elements(frame._jdf.queryExecution().analyzed().collectLeaves()):
            if (relation := file_relation(spark, leaf)) is not None:
                uris.update(_uris_in(spark, relation.inputFiles()))
    return uris


def metadata_paths(frame: DataFrame, uris: Collection[str]) -> dict[str, str]:
    """Return those of these URIs that a frame reads, by their values of `_metadata.file_path`."""
    spark, wanted = frame.sparkSession, {split_uri(uri): uri for uri in uris}
    found = _escaped(spark, frame._jdf.inputFiles()) if is_classic(spark) else frame.inputFiles()
    places = ((re.sub("^file:///", "file:/", uri), split_uri(unquote(uri))) for uri in found)
    return {spelling: wanted[place] for spelling, place in places if place in wanted}


def _uris_in(spark: SparkSession, array: Any) -> list[str]:
    return [unquote(uri) for uri in _escaped(spark, array)]


def _escaped(spark: SparkSession, array: Any) -> list[str]:
    """Read a Java array of escaped URIs."""
    return printed(spark, jvm_class(spark, "scala.Predef").genericWrapArray(array))


def contents(spark: SparkSession, folder: str) -> list[str]:
    """Return the URIs of the visible files in a folder, at any depth."""
    if not exists(spark, folder):
        return []
    return input_files(load_literally(spark, folder, "binaryFile", recursiveFileLookup="true"))
