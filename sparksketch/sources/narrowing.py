"""Which of a source's files a query can need, so that Spark's reader is set up for no others."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from sparksketch.catalyst.reads import describe_reading
from sparksketch.catalyst.stand_ins import snapshot_key
from sparksketch.catalyst.trees import Builder, Tree, hidden_plan_reason
from sparksketch.errors import Unscannable
from sparksketch.sources.listing import files_to_read
from sparksketch.sources.pruning import possible_files
from sparksketch.sources.source import ParquetSource, PathSource, SnapshotSource, Source
from sparksketch.spark.jvm import file_relation


def narrowed(source: Source, query: DataFrame) -> Source:
    """Return the source for only this query, which must be built on its `outline`."""
    uris = needed_files(source, query) if isinstance(source, PathSource) else None
    if uris is not None and isinstance(source, SnapshotSource):
        return source.with_files([file for file in source.snapshot.files if file.uri in uris])
    if uris is not None and isinstance(source, ParquetSource):
        return replace(source, needed=uris)
    return source


def needed_files(source: PathSource, query: DataFrame) -> frozenset[str] | None:
    """Return the URIs of the files that may pass the query's filters, or None if all may."""
    if hidden_plan_reason(source.spark):
        return None
    builder = Builder(source.spark)
    own = _identity(source, builder.plan(source.whole))
    plan = Tree(query._jdf.queryExecution().optimizedPlan())
    steps = (step for part in (plan, *plan.parts("subqueriesAll")) for step in part.walk())
    reads = [step for step in steps if own is not None and _identity(source, step) == own]
    needed: set[str] = set()
    for read in reads:
        passing = list(_passing_each_filter(source, builder, read))
        if not passing:
            return None
        needed |= set.intersection(*passing)
    return frozenset(needed) if reads else None


def _identity(source: Source, step: Tree) -> Any:
    relation = file_relation(source.spark, step.java)
    return relation and (snapshot_key(relation), relation.location().rootPaths().mkString("\0"))


def _passing_each_filter(source: Source, builder: Builder, read: Tree) -> Iterator[set[str]]:
    parent = read.parent
    conditions = [Tree(parent.java.condition())] if parent and parent.name == "Filter" else []
    while conditions:
        if (condition := conditions.pop()).name == "And":
            conditions += condition.children
        elif not builder.has_pattern(condition, "PLAN_EXPRESSION"):
            with suppress(Unscannable):
                rows = builder.frame(
                    Tree(builder.catalyst("plans.logical.Filter")(condition.java, read.java))
                )
                reading = describe_reading(rows, {}, [], from_paths=True)
                if not reading.tables:
                    (branch,), files = (
                        reading.branches,
                        files_to_read(source, reading).files,
                    )
                    yield {f.uri for f in possible_files(files[branch.relation], branch.read.steps)}
