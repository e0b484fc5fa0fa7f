"""A source as its current list of files, of which any can be read apart from the others."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparksketch.catalyst.row_steps import RowSteps
from sparksketch.catalyst.trees import Builder, Tree, hidden_plan_reason
from sparksketch.errors import SketchError, Unscannable
from sparksketch.parquet.scan import File
from sparksketch.sources import listing
from sparksketch.sources.file_index import folders_of
from sparksketch.sources.lakes.iceberg_tasks import planned_snapshot
from sparksketch.sources.lakes.opening import open_table
from sparksketch.sources.schemas import Schemas, is_type_mismatch
from sparksketch.sources.snapshot import TableId
from sparksketch.sources.snapshot_frame import read_by_spark
from sparksketch.sources.source import (
    FrameSource,
    ParquetSource,
    PathSource,
    SnapshotSource,
    Source,
)
from sparksketch.spark import files as hadoop
from sparksketch.spark.errors import SPARK_ERRORS, unless_spark_fails
from sparksketch.spark.jvm import elements, file_relation, frame_of

URI = "sparksketch_file_uri"  # a column that names each row's file
_PLAIN_INDEXES = ("InMemoryFileIndex", "CatalogFileIndex", "MetadataLogFileIndex")


class Subset(NamedTuple):
    """Some of a source's files, for either route."""

    files: Sequence[File]
    source: Source  # for the scan, which alone heeds its `focus`
    # For Spark's reader: their rows with the column URI, and the file that each value stands for.
    rows_with_uris: Callable[[], tuple[DataFrame, dict[str, str]]]


@dataclass(frozen=True, kw_only=True)
class FileSet:
    """The files of a folder, a table, or a DataFrame that reads one of those row by row."""

    source: Source  # with the columns that the user sees
    stored: Source  # the same files before any steps
    files: Sequence[File]  # that are not empty
    roots: Sequence[str]  # the URIs of the folders that they are listed from
    table: str | None = None  # a table's id, or else its name in the catalog
    partitions: Mapping[str, str] = field(default_factory=dict)  # a catalog's values, by URI
    steps: RowSteps | None = None
    schemas: Schemas | None = None  # for Parquet at some paths, whose files may differ in types

    def read(
        self, files: Sequence[File], types: Mapping[str, pa.DataType], job: Callable[[Subset], Any]
    ) -> None:
        """Run the job on these files, in as few subsets as their types allow.

        A column of numbers is read at least as wide as it is in `types`.
        """
        if self.schemas is None:
            job(self._subset(self.stored, files))
            return
        assert isinstance(self.stored, ParquetSource)
        for together in self.schemas.readable_together(files):
            try:
                job(self._subset(self.schemas.typed_for(self.stored, together, types), together))
            except SPARK_ERRORS as error:  # a file in the middle has other types than both ends
                if not is_type_mismatch(error) or len(kinds := self.schemas.by_type(together)) < 2:
                    raise
                for alike in kinds:
                    job(self._subset(self.schemas.typed_for(self.stored, alike, {}), alike))

    def _subset(self, stored: Source, files: Sequence[File]) -> Subset:
        source: Source
        if isinstance(stored, SnapshotSource):
            stored = source = stored.with_files(files)
            if self.steps:  # the scan finds the snapshot by its stand-in, under the steps
                source = ParquetSource(self.steps.over(stored.whole), stored.paths)
        else:
            focus = frozenset(file.uri for file in files)
            source = stored = replace(stored, focus=focus)
            source = replace(self.source, focus=focus) if self.steps else source
        return Subset(files, source, partial(self._rows_with_uris, stored, files))

    def _rows_with_uris(
        self, stored: Source, files: Sequence[File]
    ) -> tuple[DataFrame, dict[str, str]]:
        wanted = {file.uri for file in files}
        if isinstance(stored, SnapshotSource):
            rows = read_by_spark(stored.spark, stored.snapshot, files, URI)
            uris = {uri: uri for uri in wanted}
        else:
            rows = stored.frame.withColumn(URI, F.col("_metadata.file_path"))
            uris = hadoop.metadata_paths(rows, wanted)
            rows = rows.where(F.col(URI).isin(list(uris)))
        return self.steps.over(rows, carried=URI) if self.steps else rows, uris


def open_file_set(source: Source, columns: Sequence[str]) -> FileSet:
    """List a source's files. `columns` are sought in older files, if the newest lacks them."""
    if isinstance(source, PathSource):
        return _at_paths(source, columns)
    try:
        steps = RowSteps(source.outline)
        files = _table_behind(source.spark, steps.table)
        steps.over(files.stored.whole)  # refuses a column that only the connector has
    except Unscannable as reason:
        raise SketchError(
            f"this source needs batch='a name' (--batch), so that a rerun can replace its rows. "
            f"Its new files cannot be read apart from the others, since {reason}"
        ) from None
    return replace(files, source=source, steps=steps)


def _at_paths(source: PathSource, columns: Sequence[str]) -> FileSet:
    files = [file for file in listing.all_files(source) if file.size]
    if isinstance(source, SnapshotSource) and (table := source.snapshot.table):
        return FileSet(
            source=source, stored=source, files=files, roots=[table.root], table=table.id
        )
    roots = [hadoop.folder_before_wildcards(source.spark, path) for path in source.paths]
    if isinstance(source, SnapshotSource) or not files:
        return FileSet(source=source, stored=source, files=files, roots=roots)
    schemas = Schemas(source.spark)
    source = schemas.with_columns(source, files, columns)
    return FileSet(source=source, stored=source, files=files, roots=roots, schemas=schemas)


def _table_behind(spark: SparkSession, leaf: Tree) -> FileSet:
    """List the files of a leaf of an analysed plan, or raise Unscannable."""
    if _is_iceberg(leaf):
        return _iceberg_table(spark, leaf)
    if (relation := file_relation(spark, leaf.java)) is None:
        raise Unscannable("Spark does not read it as a list of files")
    index, catalog = relation.location(), leaf.java.catalogTable()
    roots = [hadoop.listed_form(spark, path.toString()) for path in elements(index.rootPaths())]
    if (kind := str(index.getClass().getSimpleName())) == "TahoeLogFileIndex":
        return _delta_table(spark, relation, roots[0])
    if kind not in _PLAIN_INDEXES:
        raise Unscannable("a table format lists its files")
    table = catalog.get().identifier().unquotedString() if catalog.isDefined() else None
    if table:
        index.refresh()  # a session keeps a table's listing, and other jobs may have written since
    folders, rows = folders_of(spark, relation), FrameSource(frame_of(spark, leaf.java))
    files = [file for folder in folders for file in folder.files]
    values = {f.uri: d.values for d in folders for f in d.files if kind == "CatalogFileIndex"}
    return FileSet(
        source=rows, stored=rows, files=files, roots=roots, table=table, partitions=values
    )


def _is_iceberg(leaf: Tree) -> bool:
    is_table = leaf.name == "DataSourceV2Relation"
    return is_table and ".iceberg." in leaf.java.table().getClass().getName()


def _iceberg_table(spark: SparkSession, leaf: Tree) -> FileSet:
    scan = frame_of(spark, leaf.java)._jdf.queryExecution().sparkPlan().collectLeaves().head()
    if scan.nodeName().split()[0] != "BatchScan":
        raise Unscannable("it is cached")
    snapshot, table = planned_snapshot(spark, scan), leaf.java.table().table()
    name = TableId(root=hadoop.listed_form(spark, table.location()), id=table.uuid().toString())
    return _at_paths(SnapshotSource.of(spark, [name.root], replace(snapshot, table=name)), ())


def _delta_table(spark: SparkSession, relation: Any, root: str) -> FileSet:
    """Open the table by its path, since the connector's listing does not show deleted rows."""
    if relation.location().isTimeTravelQuery():
        raise Unscannable("it reads an earlier version of a Delta table")
    if re.search(r"(^|\0)fs\.", relation.options().keys().mkString("\0")):
        raise Unscannable("its catalog or its options give it storage settings of its own")
    stored = open_table(spark, root)
    if not isinstance(stored, SnapshotSource):
        raise Unscannable("only Delta's connector reads this table")
    return _at_paths(stored, ())


def files_behind(source: Source) -> set[str]:
    """Return the URIs of the files that any source's rows come from, as far as its plan tells."""
    if isinstance(source, SnapshotSource):
        return {file.uri for file in source.snapshot.files}
    uris, spark = hadoop.planned_files(source.outline), source.spark
    if not hidden_plan_reason(spark):
        for leaf in filter(_is_iceberg, Builder(spark).plan(source.outline).parts("collectLeaves")):
            with suppress(Unscannable), unless_spark_fails():  # Spark names none of Iceberg's files
                uris.update(file.uri for file in _iceberg_table(spark, leaf).files)
    return uris
