"""A question's `source`, once it has been opened: a DataFrame, Parquet, or a snapshot."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, reduce
from typing import TypeAlias

from pyspark.sql import Column, DataFrame, SparkSession

from sparksketch.catalyst.reads import describe_reading
from sparksketch.catalyst.stand_ins import stand_in
from sparksketch.errors import Unscannable
from sparksketch.expressions.steps import Keep
from sparksketch.parquet.scan import File
from sparksketch.sources.pruning import possible_files
from sparksketch.sources.snapshot import Snapshot
from sparksketch.sources.snapshot_frame import read_by_spark
from sparksketch.spark.columns import filtered
from sparksketch.spark.files import input_files

PathLike: TypeAlias = str | os.PathLike[str]


def _nothing(*_: object) -> None:
    """Do nothing, for a source that has no other way to be opened, or needs no check."""


@dataclass(frozen=True)
class Source:
    """Rows to ask about, with any conditions on them. Each kind of source is a subclass."""

    whole: DataFrame  # before the conditions
    _: KW_ONLY
    conditions: tuple[str | Column, ...] = ()
    focus: frozenset[str] | None = None  # if given, the scan reads only the files with these URIs
    # Opens it in a slower way that reads more columns; or returns None, if there is no such way.
    reopen: Callable[[], Source | None] = _nothing

    @property
    def spark(self) -> SparkSession:
        """The session that it belongs to."""
        return self.whole.sparkSession

    @property
    def unreadable(self) -> Mapping[str, str]:
        """The columns that cannot be read, each with the reason."""
        return {}

    @cached_property
    def outline(self) -> DataFrame:
        """A frame with its columns, for resolving names and planning. It may not be able to run."""
        return reduce(filtered, self.conditions, self.whole)

    @cached_property
    def frame(self) -> DataFrame:
        """Its rows, for Spark to read."""
        return self.outline

    def where(self, condition: str | Column | None) -> Source:
        """Keep only the rows that pass the condition, if one is given."""
        if condition is None:
            return self
        return replace(self, conditions=(*self.conditions, condition))

    def with_every_column(self) -> Source:
        """Return the source with the columns of all its files, not just those of one."""
        return self

    def locations(self) -> list[str]:
        """List its files, and the folder above any partitions that they are in, or the table's."""
        return _with_folders(input_files(self.outline))


class FrameSource(Source):
    """A DataFrame. Only its plan tells which files, if any, are behind it."""


@dataclass(frozen=True)
class PathSource(Source):
    """A source that was given as paths, so that its files are known without a plan."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class ParquetSource(PathSource):
    """The Parquet at some paths, which Spark lists, and whose columns it takes from one file."""

    # Raises if Spark would misread a file.
    check_types: Callable[[ParquetSource], None] = _nothing
    needed: frozenset[str] | None = None  # the URIs of the only files that its query will read

    @cached_property
    def frame(self) -> DataFrame:
        """Its rows, for Spark to read, once the files' types have passed the check."""
        self.check_types(self)
        return self.outline

    def with_every_column(self) -> Source:
        return self.reopen() or self


@dataclass(frozen=True)
class SnapshotSource(PathSource):
    """A table's version, or Parquet files that differ. `whole` is a stand-in, which cannot run."""

    snapshot: Snapshot

    @classmethod
    def of(cls, spark: SparkSession, paths: Sequence[str], snapshot: Snapshot) -> SnapshotSource:
        """Make a source of the snapshot that was found at these paths."""
        return cls(stand_in(spark, snapshot.schema, snapshot.key), tuple(paths), snapshot)

    @property
    def unreadable(self) -> Mapping[str, str]:
        return self.snapshot.unreadable

    @cached_property
    def frame(self) -> DataFrame:
        """Its rows, for Spark to read, from the files that may pass the conditions."""
        rows = read_by_spark(self.spark, self.snapshot, self.possible_files())
        return reduce(filtered, self.conditions, rows.alias(self.snapshot.key))

    def with_files(self, files: Sequence[File]) -> SnapshotSource:
        """Return a source with the same columns that reads only these files."""
        return self.of(self.spark, self.paths, replace(self.snapshot, files=files))

    def possible_files(self) -> Sequence[File]:
        """Return the files in which a row may pass the conditions."""
        files = self.snapshot.files
        for condition in self.conditions:
            with suppress(Unscannable):
                reading = describe_reading(self.whole, {}, [condition], from_paths=True)
                branch, *others = reading.branches
                filters = [step for step in branch.read.steps if isinstance(step, Keep)]
                files = files if others else possible_files(files, filters)
        return files

    def locations(self) -> list[str]:
        files = [*input_files(self.outline), *(file.uri for file in self.snapshot.files)]
        return _with_folders(files, *([self.snapshot.table.root] if self.snapshot.table else []))


SourceLike: TypeAlias = DataFrame | PathLike | Sequence[PathLike]


def _with_folders(files: Sequence[str], *others: str) -> list[str]:
    return sorted({*files, *map(above_partitions, files), *others})


def above_partitions(uri: str) -> str:
    """Return the folder above a file's partition folders, or the file if it is in none."""
    return re.sub(r"(/[^/]*=[^/]*)+/[^/]*$", "", uri)
