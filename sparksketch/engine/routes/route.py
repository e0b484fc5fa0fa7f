"""The interface of the two routes to a source's rows, and the steps that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Self, TypeVar

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparksketch.arrow.buffers import Columns, as_batch
from sparksketch.catalyst.trees import cast_in_mode
from sparksketch.engine.groups.merge import merge_sorted, partial_rows, rows_of_task
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.obstacles import Facts
from sparksketch.engine.query import KEY_HASH, ORDER, Finish, Query
from sparksketch.parquet.reader import Chunk
from sparksketch.sources.source import Source
from sparksketch.spark import results
from sparksketch.spark.columns import Term
from sparksketch.spark.results import local_frame, materialize, on_driver
from sparksketch.spark.session import parallelism
from sparksketch.spark.shipping import PROBLEM
from sparksketch.spark.tasks import map_batches, map_tasks

T = TypeVar("T")
Work = Callable[[Iterator[Chunk]], Iterable[Columns]]


@dataclass(frozen=True)
class Route(ABC):
    """A way to bring some columns of a source to Python tasks, as chunks."""

    source: Source  # with the question's `where`
    terms: Mapping[str, Term]  # the chunks' columns, by name
    facts: Facts = field(default=Facts(), kw_only=True)  # from earlier attempts

    @property
    def spark(self) -> SparkSession:
        """The user's session."""
        return self.source.spark

    @property
    def rows(self) -> DataFrame:
        """The source's rows, for Spark to read."""
        return self.source.frame

    @abstractmethod
    def is_repeatable(self, *, in_order: bool = True) -> bool:
        """Say whether a second read surely gives the same rows, and if `in_order`, in order."""

    def select(self, names: Iterable[str]) -> Self:
        """Return a copy of the route that reads only these columns."""
        return replace(self, terms={name: self.terms[name] for name in names})

    @abstractmethod
    def map(self, work: Work, schema: pa.Schema) -> DataFrame:
        """Run the work on each task's chunks. The result has `schema`, and then PROBLEM."""

    @abstractmethod
    def totals(self, query: Query) -> GroupTable:
        """Run a query with no keys, and return its one group on the driver."""

    def few_groups(self, query: Query) -> GroupTable | None:
        """Merge a grouped query on the driver if that is quicker, or else return None."""
        return None

    def partials(self, query: Query) -> DataFrame:
        """Return a grouped query's partial results, with each group's rows together."""
        return by_group(self.map(partial(partial_rows, query), query.merging.partial_schema))

    def answer(self, query: Query, finish: Finish | None = None) -> DataFrame:
        """Run the query now. The result has the columns of `finish`, by default the query's own."""
        if table := self.few_groups(query) if query.keys else self.totals(query):
            return finished_on_driver(self.spark, table, finish or query.finish)
        return self.many_groups(query, finish or query.finish)

    def many_groups(self, query: Query, finish: Finish) -> DataFrame:
        """Run a grouped query now, and merge its groups on the executors."""
        frame = finished_groups(self.partials(query), query, finish)
        in_order = not all(measure.ignores_order for measure in query.measures.values())
        return materialize(
            frame, repeatable=self.is_repeatable(in_order=in_order), spark=self.spark
        )


def by_group(partials: DataFrame, partitions: int | None = None) -> DataFrame:
    """Shuffle partial results so that each group's stand together, in the order of their tasks."""
    shuffled = partials.repartition(*filter(None, [partitions]), KEY_HASH)  # type: ignore[arg-type]
    return shuffled.sortWithinPartitions(KEY_HASH, ORDER)


def shared_among_tasks(
    spark: SparkSession,
    items: Sequence[T],
    work: Callable[[int, Sequence[T]], Iterable[GroupTable]],
    query: Query,
) -> DataFrame:
    """Share the items among tasks, and shuffle the partial results of their work by group."""
    tasks = max(1, min(len(items), 2 * parallelism(spark)))
    shares = [items[i * len(items) // tasks : (i + 1) * len(items) // tasks] for i in range(tasks)]
    rows = map_tasks(
        spark, list(enumerate(shares)), partial(rows_of_task, work), query.partial_schema
    )
    return by_group(rows)


def finished_groups(partials: DataFrame, query: Query, finish: Finish) -> DataFrame:
    """Return a lazy DataFrame that merges and finishes each group on the executors."""
    frame = map_batches(partials, partial(merge_sorted, query.merging, finish), finish.schema)
    return frame.select(*_cast(frame, finish), PROBLEM) if _has_casts(finish) else frame


def with_casts(finish: Finish, frame: DataFrame) -> DataFrame:
    """Cast the finished groups' columns to their outputs' types, if any need it."""
    return frame.select(*_cast(frame, finish)) if _has_casts(finish) else frame


def finished_on_driver(spark: SparkSession, table: GroupTable, finish: Finish) -> DataFrame:
    """Turn the merged groups that the driver holds into the result's DataFrame."""
    empty = dict.fromkeys(finish.schema.names, pa.nulls(0))
    batch = as_batch(finish.present(table) if table.size else empty, finish.schema)
    frame = local_frame(spark, batch)
    computed = with_casts(finish, frame)
    if batch.nbytes > results.SMALL_BYTES:
        return materialize(computed, repeatable=True)
    return frame if computed is frame else on_driver(computed)


def _has_casts(finish: Finish) -> bool:
    return any(output.casts for output in finish.outputs)


def _cast(frame: DataFrame, finish: Finish) -> Iterator[Column]:
    for output in finish.outputs:
        if output.cast_mode:
            column = cast_in_mode(frame, output.name, output.casts, output.cast_mode)
        else:
            column = reduce(lambda value, kind: value.cast(kind), output.casts, F.col(output.name))
        yield column.alias(output.name)
