"""What runs in tasks: rows into partial results, and partial results into whole groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import (
    Columns,
    as_batch,
    columns_of,
    concatenated_arrays,
    fixed_view,
    from_numpy,
    runs_by_size,
)
from sparksketch.arrow.spare_memory import release_freed_memory
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.query import KEY_HASH, Finish, Query
from sparksketch.hashing.values import Values
from sparksketch.parquet.reader import Chunk
from sparksketch.sketches.protocol import task_number
from sparksketch.spark.shipping import without_problems

MERGE_BYTES = 4 << 20  # how much input is merged between looks at the memory cap
_MOST_NEW_GROUPS = 1 << 16  # between looks at the memory cap, while many rows start one
CARRIED_BYTES = 32 << 20  # ungrouped partial results below this size travel up the tree unmerged


def on_batches(work: Callable[[Iterator[Chunk]], Any], batches: Iterable[pa.RecordBatch]) -> Any:
    """Convert the Arrow batches that Spark sends to chunks, and run the work on those."""
    return work(
        Chunk({name: Values(column) for name, column in columns_of(batch).items()}, len(batch))
        for batch in batches
        if len(batch)
    )


def partial_rows(query: Query, chunks: Iterator[Chunk]) -> Iterator[Columns]:
    """Aggregate a task's rows into partial results, in which a group may come more than once."""
    return with_subtotals(query, rows_of_tables(_filled_tables(query, chunks)))


def _filled_tables(query: Query, chunks: Iterator[Chunk]) -> Iterator[GroupTable]:
    table = GroupTable(query)
    has_room = not query.keys  # for a whole chunk, any row of which might start a group
    for chunk in query.prepared(chunks):
        for part in [chunk] if has_room else chunk.parts(_MOST_NEW_GROUPS):
            before = table.size
            table.absorb(part)
            has_room = 4 * (table.size - before) < part.rows
            if table.full:
                yield table
                table = GroupTable(query)
    yield table


def merged_tables(
    query: Query, partials: Iterable[Columns], *, is_capped: bool = True
) -> Iterator[GroupTable]:
    """Merge partial results into tables: one, or if capped, as many as the memory cap needs."""
    table = GroupTable(query)
    for rows in coalesced(partials):
        for part in slices(rows):
            table.merge(part)
            if is_capped and table.full:
                yield table
                table = GroupTable(query)
    yield table


def rows_of_tables(tables: Iterable[GroupTable]) -> Iterator[Columns]:
    """Yield each table's partial results, numbered in the same order whenever the task is run."""
    for order, table in zip(count(task_number() << 32), tables, strict=False):
        if table.size:
            yield _emptied(table, partial(GroupTable.partials, order=order))


def _emptied(table: GroupTable, write: Callable[[GroupTable], Columns]) -> Columns:
    """Write a table's rows and free its states. Around a full one, give freed memory back too."""
    if is_full := table.full:
        release_freed_memory()
    rows = write(table)
    table.states.clear()
    if is_full:
        release_freed_memory()
    return rows


def rows_of_task(
    work: Callable[..., Iterable[GroupTable]], task: tuple[Any, ...]
) -> Iterator[Columns]:
    """Return the partial results of the tables that `work` makes of a task's arguments."""
    return rows_of_tables(work(*task))


def with_subtotals(query: Query, partials: Iterable[Columns]) -> Iterator[Columns]:
    """Yield the finest groups' partial results, and merge those into any subtotals' as well."""
    if not query.subtotals:
        yield from partials
        return
    *keys, grouping_id = (output.name for output in query.merging.key_outputs)
    orders = count(task_number() << 32)
    table = GroupTable(query.merging)
    for finest in partials:
        for part in slices(finest):
            rows = len(part[KEY_HASH])
            yield {**part, grouping_id: from_numpy(np.zeros(rows, np.int64))}
            for number in query.grouping_ids():
                left_out = [key for bit, key in enumerate(reversed(keys)) if number >> bit & 1]
                blanks = {key: pa.nulls(rows, part[key].type) for key in left_out}
                table.merge({**part, **blanks, grouping_id: from_numpy(np.full(rows, number))})
                if table.full:
                    yield table.partials(next(orders))
                    table = GroupTable(query.merging)
        del finest, part
    if table.size:
        yield table.partials(next(orders))


def subtotals_of_batches(query: Query, batches: Iterable[pa.RecordBatch]) -> Iterator[Columns]:
    """Add the subtotals to batches of the finest groups, which Spark has aggregated."""
    return with_subtotals(query, (columns_of(batch) for batch in batches if len(batch)))


def merge_sorted(
    query: Query, finish: Finish, batches: Iterable[pa.RecordBatch]
) -> Iterator[Columns]:
    """Merge partial results that are sorted by key hash, finishing groups as they pass."""
    table, last = GroupTable(query), None
    for batch in without_problems(batches):
        for part in slices(columns_of(batch)):
            hashes = fixed_view(part[KEY_HASH], np.int64)
            if table.full and hashes[-1] != last:
                cut = int(np.argmax(hashes != last))
                table.merge({name: column[:cut] for name, column in part.items()})
                yield _emptied(table, finish.present)
                table = GroupTable(query)
                part = {name: column[cut:] for name, column in part.items()}
            table.merge(part)
            last = hashes[-1]
    if last is not None:
        yield _emptied(table, finish.present)


def slices(columns: Columns) -> Iterator[Columns]:
    """Split the rows into runs of about MERGE_BYTES."""
    for run in runs_by_size(list(columns.values()), MERGE_BYTES):
        yield {name: column[run] for name, column in columns.items()}


def coalesced(parts: Iterable[Columns], most_bytes: int = MERGE_BYTES) -> Iterator[Columns]:
    """Join small runs of rows up to about `most_bytes`, since each run has a fixed cost."""
    pending: list[Columns] = []
    size = 0
    for part in parts:
        pending.append(part)
        size += sum(column.nbytes for column in part.values())
        if size > most_bytes:
            part, pending, size = concatenated(pending), [], 0
            yield part
    if pending:
        yield concatenated(pending)


def concatenated(parts: list[Columns]) -> Columns:
    """Concatenate the rows of the parts, of which there must be at least one."""
    return {
        name: concatenated_arrays([part[name] for part in parts], column.type)
        for name, column in parts[0].items()
    }


class Gathered(NamedTuple):
    """Partial results or rows on their way up a tree, by the number of their task.

    Spark combines them in the order that tasks finish, and a top-k depends on that order. So while
    they are small they are only gathered, to be merged in task order at the end.
    """

    parts: dict[Any, Columns]

    @property
    def nbytes(self) -> int:
        """The size of all its states."""
        return sum(column.nbytes for part in self.parts.values() for column in part.values())

    def table(self, query: Query) -> GroupTable:
        """Merge all the parts, in task order, into one table."""
        table = GroupTable(query)
        for part in coalesced(self.parts[task] for task in sorted(self.parts)):
            table.merge(part)
        return table


def gather(query: Query, chunks: Iterator[Chunk]) -> Gathered:
    """Aggregate one task's rows for a query with no keys, and label them with the task's number."""
    (part,) = partial_rows(query, chunks)
    return Gathered({task_number(): part})


def combine(query: Query, first: Gathered, second: Gathered) -> Gathered:
    """Put two sets of gathered parts together, and merge them if they have grown large."""
    both = Gathered(first.parts | second.parts)
    if both.nbytes <= CARRIED_BYTES:
        return both
    return Gathered({min(both.parts): both.table(query).partials(0)})


class TooMany(Gathered):
    """A marker that takes the place of partial results that are too many for the driver."""


TOO_MANY = TooMany({})


def gather_rows(
    work: Callable[[Any], Iterable[Columns]], schema: pa.Schema, most_bytes: int, task: Any
) -> Gathered:
    """Gather the rows that the work makes of a task, or give up once they pass `most_bytes`."""
    found = Gathered({})
    for number, rows in enumerate(work(task)):
        copies = {n: pa.concat_arrays([c]) for n, c in columns_of(as_batch(rows, schema)).items()}
        found = combine_rows(most_bytes, found, Gathered({(task_number(), number): copies}))
        if found is TOO_MANY:
            break
    return found


def combine_rows(most_bytes: int, first: Gathered, second: Gathered) -> Gathered:
    """Put two sets of gathered rows together, unless they pass `most_bytes`."""
    both = Gathered(first.parts | second.parts)
    is_over = isinstance(first, TooMany) or isinstance(second, TooMany) or both.nbytes > most_bytes
    return TOO_MANY if is_over else both


def _is_few(table: GroupTable) -> bool:
    query = table.query
    groups = table.size * (1 + len(query.grouping_ids())) if query.keys else 0
    return not table.full and groups <= query.most_groups


def gather_if_few(query: Query, chunks: Iterator[Chunk]) -> Gathered:
    """Aggregate one task's rows for the driver, or give up once they are too many for it."""
    table = GroupTable(query)
    for chunk in query.prepared(chunks):
        table.absorb(chunk)
        if not _is_few(table):
            return TOO_MANY
    return Gathered({task_number(): table.partials(0)} if table.size else {})


def combine_if_few(query: Query, first: Gathered, second: Gathered) -> Gathered:
    """Put two sets of gathered parts together, unless they are too many for the driver."""
    if isinstance(first, TooMany) or isinstance(second, TooMany):
        return TOO_MANY
    both = combine(query, first, second)
    return both if both.nbytes <= query.memory_cap or not query.is_unbounded else TOO_MANY


def table_if_few(query: Query, found: Gathered | None) -> GroupTable | None:
    """Merge all the gathered parts, and add any subtotals. Return None if they are too many."""
    if found is None or isinstance(found, TooMany) or not _is_few(table := found.table(query)):
        return None
    if not query.subtotals:
        return table
    whole = GroupTable(query.merging)
    for part in with_subtotals(query, [table.partials(0)] if table.size else []):
        whole.merge(part)
        if whole.full:
            return None
    return whole
