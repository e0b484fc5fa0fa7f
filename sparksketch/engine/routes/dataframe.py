"""The route for any DataFrame: Spark computes the rows, and where it can, the states too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparksketch.arrow.buffers import columns_of
from sparksketch.catalyst.plans import is_repeatable
from sparksketch.engine.groups import merge
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.obstacles import Obstacle
from sparksketch.engine.query import KEY_HASH, ORDER, Query, state_column
from sparksketch.engine.routes.route import Route, Work, by_group
from sparksketch.errors import Unscannable
from sparksketch.spark.arrow_batches import reduce_in_batches
from sparksketch.spark.jvm import tuned
from sparksketch.spark.results import collect_arrow
from sparksketch.spark.shipping import PROBLEM
from sparksketch.spark.tasks import map_batches

HASHED_GROUPS = "spark.sql.objectHashAggregate.sortBased.fallbackThreshold"


@dataclass(frozen=True)
class DataFrameRoute(Route):
    """The route on which Spark reads rows. It prefers to sketch in the JVM, which is cheaper."""

    @cached_property
    def frame(self) -> DataFrame:
        """The terms as columns. One with a guard is computed only for the rows that pass it."""
        guards = {term.guard for term in self.terms.values() if term.guard}
        rows = self.rows
        if guards:  # in a step of their own, so that a random condition is drawn once for each row
            rows = rows.withColumns({_flag(name): self.terms[name].column for name in guards})
        # Spark sends Python no batches of rows that have no columns.
        return rows.select(*self._columns(guards) if self.terms else [F.lit(1)])

    def _columns(self, guards: set[str]) -> Iterator[Column]:
        for name, term in self.terms.items():
            if name in guards:
                term = replace(term, column=F.col(_flag(name)))
            elif term.guard:
                term = replace(term, column=F.when(F.col(_flag(term.guard)), term.column))
            yield term.wire().alias(name)

    def is_repeatable(self, *, in_order: bool = True) -> bool:
        """Say whether the plan shows that the rows repeat. Spark Connect hides its plans."""
        return is_repeatable(self.frame, in_order=in_order)

    def map(self, work: Work, schema: pa.Schema) -> DataFrame:
        return map_batches(self.frame, partial(merge.on_batches, work), schema)

    def forms(self, query: Query) -> list[Column] | None:
        """Return Spark's aggregates for the query's states, or None if a measure has none."""
        return jvm_forms(query, {name: F.col(name) for name in self.terms})

    def totals(self, query: Query) -> GroupTable:
        if forms := self.forms(query):
            return table_of(query, self.frame.agg(*forms))
        work = partial(merge.on_batches, partial(merge.gather, query))
        combine, has_long_values = partial(merge.combine, query), self.facts.has_long_values
        try:
            found = reduce_in_batches(self.frame, work, combine, has_long_values=has_long_values)
        except Unscannable as reason:
            if has_long_values:
                raise
            raise Obstacle(has_long_values=True) from reason
        return (found or merge.Gathered({})).table(query)

    def partials(self, query: Query) -> DataFrame:
        forms = self.forms(query)
        if not forms:
            return super().partials(query)
        pairs = zip(query.keys, query.key_outputs, strict=True)
        keys = [F.col(key.column).alias(output.name) for key, output in pairs]
        finest = as_partials(with_hashed_groups(self.frame, query).groupBy(*keys).agg(*forms))
        if not query.subtotals:
            return finest
        work = partial(merge.subtotals_of_batches, query)
        return by_group(map_batches(finest, work, query.merging.partial_schema))


def _flag(name: str) -> str:
    return f"sparksketch_passes_{name}"


def jvm_forms(query: Query, columns: Mapping[str, Column]) -> list[Column] | None:
    """Return Spark's aggregates for the measures' states, or None if any measure has none."""
    forms = []
    for name, measure in query.measures.items():
        form = None if query.prepare else measure.jvm_form(columns)
        if form is None:
            return None
        forms.append(form.alias(state_column(name)))
    return forms


def with_hashed_groups(frame: DataFrame, query: Query) -> DataFrame:
    """Let a task hash as many groups as the memory cap allows. By default Spark sorts past 128."""
    size = sum(measure.jvm_bytes for measure in query.measures.values())
    settings = {HASHED_GROUPS: max(128, query.memory_cap // size)}
    return tuned(frame, settings, unless="ObjectHashAggregate")


def as_partials(groups: DataFrame) -> DataFrame:
    """Give groups that are already whole the columns of partial results."""
    numbers = F.monotonically_increasing_id().alias(KEY_HASH), F.lit(0).cast("long").alias(ORDER)
    return groups.select(*numbers, "*", F.lit(None).cast("string").alias(PROBLEM))


def table_of(query: Query, states: DataFrame) -> GroupTable:
    """Collect the one row of states of a query with no keys, and return it as a table."""
    table = GroupTable(query)
    table.merge(columns_of(collect_arrow(states)))
    return table
