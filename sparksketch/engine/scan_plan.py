"""The plan of a scan: its files, the steps for their rows, and the tables that those need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparksketch.catalyst.branches import Branch, JoinedSide, Reading, Relation, SparkFunctions
from sparksketch.catalyst.reads import describe_reading
from sparksketch.catalyst.stand_ins import with_stand_ins
from sparksketch.catalyst.tables import fill_functions
from sparksketch.engine.join_tables import JOIN_LIMITS, fill_join
from sparksketch.engine.routes.arguments import MAX_VALUES, distinct_arguments
from sparksketch.errors import Unscannable
from sparksketch.expressions.steps import columns_needed
from sparksketch.parquet.mapping import TableColumn
from sparksketch.parquet.scan import OPEN_COST, File, ReadSpec, Scan
from sparksketch.sources.listing import files_to_read
from sparksketch.sources.pruning import possible_files
from sparksketch.sources.snapshot import OPEN, files_and_deletions
from sparksketch.sources.source import PathSource, Source
from sparksketch.spark import session
from sparksketch.spark.columns import Term
from sparksketch.spark.hadoop_settings import storages_for

Report = Callable[[str], Any] | None  # what a task calls with a cause against the scan

_BYTES_FOR_A_NEW_CORE = 256 << 20  # of files, which is a few seconds of work
# With any of these on, Spark's reader returns rows or values that pyarrow's would not.
_BLOCKING_SETTINGS = (
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    "spark.sql.parquet.int96TimestampConversion",
)
# Delta's connector turns this on for the whole session. It does nothing to columns with no ids.
_BY_IDS = "spark.sql.parquet.fieldId.read.enabled"


@dataclass(frozen=True, kw_only=True)
class ScanPlan:
    """A scan whose files are listed, and for which no job has run yet."""

    files: Mapping[Relation, Sequence[File]]
    branches: Sequence[Branch]  # each reads one relation's files, and has the steps for their rows
    # The first passes and the other sides of joins, in order. Each fills a table that a step has.
    tables: Sequence[SparkFunctions | JoinedSide]
    mappings: Mapping[Relation, TableColumn]  # how the files of any snapshots hold their columns
    kinds: Sequence[str]  # of any snapshots among the relations
    spec: ReadSpec
    parallelism: int  # the cores at hand
    most_parallelism: int  # with those that dynamic allocation may add
    least_tasks: int

    @property
    def all_files(self) -> list[File]:
        """The files of every relation that its branches read."""
        relations = dict.fromkeys(branch.relation for branch in self.branches)
        return [file for relation in relations for file in self.files[relation]]

    @property
    def columns(self) -> list[str]:
        """The names of the columns that are read from the files."""
        return list(dict.fromkeys(name for branch in self.branches for name in branch.read.stored))

    @property
    def risks(self) -> list[str]:
        """What only the data can show, and would rule the scan out."""
        found = []
        for table in self.tables:
            if isinstance(table, SparkFunctions):
                names = " or ".join(dict.fromkeys(f.name for f in table.functions.values()))
                limits = f"is given over {MAX_VALUES:,} distinct values, or gives long ones"
                found.append(f"{names} fails, {limits}")
            else:
                found.append(f"a join's other side fails or has over {JOIN_LIMITS}")
        return [*dict.fromkeys(found), "a file or a value is one that only Spark can handle"]

    def described(self, files: int | None = None) -> str:
        """Say what it reads: all its files, or so many of them."""
        count = f"{len(self.all_files) if files is None else files} file(s)"
        kinds = " and ".join(self.kinds)
        parts = [f"{kinds}, in {count}" if kinds else f"a plain Parquet read of {count}"]
        for table in self.tables:
            if isinstance(table, SparkFunctions):
                parts += [f"{f.name} by Spark for each value" for f in table.functions.values()]
            else:
                parts.append(
                    f"a join to a side that {'it reads first' if table.reads else 'Spark computes'}"
                )
        return ", with ".join(dict.fromkeys(parts))

    def fill_tables(self, spark: SparkSession, report: Report) -> None:
        """Run the first passes, and gather the other sides of joins."""
        reads = [b.read for b in Reading(list(self.branches), list(self.tables)).all_branches]
        needed = {name for r in reads for name in columns_needed(r.steps, r.outputs.values())}
        for table in self.tables:
            if isinstance(table, JoinedSide):
                fill_join(spark, table, needed, partial(self.scan, report))
                continue
            name = next(iter(table.functions.values())).name
            if arguments := distinct_arguments(spark, self.scan(report, table.arguments), name):
                fill_functions(spark, table.functions, arguments)

    def scan(self, report: Report, branches: Sequence[Branch] | None = None) -> Scan:
        """Return the tasks' work, without files that cannot match. Call `fill_tables` first."""
        branches = self.branches if branches is None else branches
        files = [
            file._replace(read=number, statistics=None)
            for number, branch in enumerate(branches)
            for file in possible_files(self.files[branch.relation], branch.read.steps)
        ]
        reads = [replace(b.read, mapping=self.mappings.get(b.relation)) for b in branches]
        spec = replace(self.spec, reads=reads, report=report)
        worthwhile = math.ceil(sum(file.size + OPEN_COST for file in files) / _BYTES_FOR_A_NEW_CORE)
        parallelism = max(self.parallelism, min(worthwhile, self.most_parallelism))
        return Scan(spec, files, parallelism, self.least_tasks)


def plan_scan(
    source: Source, terms: Mapping[str, Term], *, ignores_duplicates: bool = False
) -> ScanPlan:
    """Plan the reading of these terms from the source's files, or raise Unscannable."""
    spark, frame = source.spark, source.whole
    from_paths = isinstance(source, PathSource)
    if not from_paths:  # it may read views of snapshots
        frame = with_stand_ins(frame, {key: found.schema for key, found in OPEN.items()})
    reading = describe_reading(
        frame,
        terms,
        source.conditions,
        from_paths=from_paths,
        ignores_duplicates=ignores_duplicates,
    )
    for key in _BLOCKING_SETTINGS:
        if session.is_on(spark, key):
            raise Unscannable(f"{key} is on")
    if any(branch.relation.has_field_ids for branch in reading.all_branches) and session.is_on(
        spark, _BY_IDS
    ):
        raise Unscannable(f"{_BY_IDS} is on, and its columns have ids")
    listed = files_to_read(source, reading)
    files = [file for found in listed.files.values() for file in found]
    sizes = {file.uri: file.size for file in files if not file.is_immutable}
    modes = [f"spark.sql.parquet.{kind}RebaseModeInRead" for kind in ("datetime", "int96")]
    spec = ReadSpec(
        reads=(),
        case_sensitive=session.is_on(spark, "spark.sql.caseSensitive"),
        widens=session.reads_narrower_types(spark),
        rebases=any(str(session.setting(spark, key)).upper() != "CORRECTED" for key in modes),
        storages=storages_for(spark, files_and_deletions(files), sizes),
    )
    latest = max((file.modified for file in files if not file.is_immutable), default=0)
    for storage in spec.storages.values():
        storage.let_times_settle(latest)
    return ScanPlan(
        files=listed.files,
        branches=listed.branches,
        tables=reading.tables,
        mappings=listed.mappings,
        kinds=listed.kinds,
        spec=spec,
        parallelism=session.parallelism(spark),
        most_parallelism=session.most_parallelism(spark),
        least_tasks=int(session.setting(spark, "spark.sql.files.minPartitionNum") or 1),
    )
