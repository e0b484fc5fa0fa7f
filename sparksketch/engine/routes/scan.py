"""The fast route: tasks read the Parquet files themselves."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa
from pyspark.sql import DataFrame

from sparksketch.engine.groups.merge import Gathered, combine, gather, partial_rows
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.query import Finish, Query
from sparksketch.engine.routes.exchange import answer_for_tiny_groups, exact_answer
from sparksketch.engine.routes.few_groups import merged_on_driver
from sparksketch.engine.routes.route import Route, Work, by_group
from sparksketch.engine.routes.scan_tasks import tasks_of
from sparksketch.parquet.scan import Scan
from sparksketch.spark.tasks import map_tasks, reduce_tasks


@dataclass(frozen=True)
class ScanRoute(Route):
    """The route on which tasks read the files. One that needs Spark's reader raises Unscannable."""

    scan: Scan

    def is_repeatable(self, *, in_order: bool = True) -> bool:
        return True  # the files are fixed, and a task refuses one that has changed

    def select(self, names: Iterable[str]) -> Self:
        route = super().select(names)
        return replace(route, scan=self.scan.select(route.terms))

    def map(self, work: Work, schema: pa.Schema) -> DataFrame:
        return map_tasks(self.spark, *tasks_of(self.scan, work), schema)

    def totals(self, query: Query) -> GroupTable:
        tasks = tasks_of(self.scan, partial(gather, query), ignores_repeats=query.ignores_repeats)
        found = reduce_tasks(self.spark, *tasks, partial(combine, query))
        return (found or Gathered({})).table(query)

    def few_groups(self, query: Query) -> GroupTable | None:
        return (
            None if self.facts.has_many_groups else merged_on_driver(self.spark, self.scan, query)
        )

    def answer(self, query: Query, finish: Finish | None = None) -> DataFrame:
        return exact_answer(self, query) if query.exact_counts else super().answer(query, finish)

    def many_groups(self, query: Query, finish: Finish) -> DataFrame:
        found = answer_for_tiny_groups(self, query)
        return super().many_groups(query, finish) if found is None else found

    def partials(self, query: Query) -> DataFrame:
        # Spark does not join the small partitions of a result that it caches, so say how many.
        partitions = min(len(self.scan.tasks()), self.scan.parallelism)
        partials = self.map(partial(partial_rows, query), query.merging.partial_schema)
        return by_group(partials, partitions)
