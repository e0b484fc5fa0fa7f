"""What runs in tasks to cut a query's work into slices by hash, and to count one slice.

A slice is one task's work after the shuffle, and it travels as blobs. There are two cuts:

- By value. Tasks drop what repeats they can, and slice the rest by group and value together. Each
  slice then tallies its share of each group, and the tallies are added. It suits any data.
- By group. Tasks slice their rows, unaggregated, by group. Each slice has whole groups, so nothing
  is left to merge. It suits groups that are too tiny to gain from being aggregated twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import (
    Array,
    Columns,
    as_batch,
    columns_of,
    conformed,
    decoded,
    fixed_view,
    from_numpy,
    frozen,
)
from sparksketch.arrow.compilation import kernel
from sparksketch.arrow.indexing import look_up
from sparksketch.engine.groups.blobs import packed, unpacked
from sparksketch.engine.groups.merge import TOO_MANY, Gathered, coalesced, combine_if_few
from sparksketch.engine.groups.table import GroupTable
from sparksketch.engine.query import KEY_HASH, ORDER, Query, state_column
from sparksketch.errors import OutOfRoom
from sparksketch.hashing.murmur import U, mix
from sparksketch.hashing.values import Values, positional
from sparksketch.parquet.batch_sizes import BATCH_ROWS
from sparksketch.parquet.reader import Chunk
from sparksketch.sketches.protocol import task_number
from sparksketch.spark.shipping import without_problems

LABEL = "label"  # the column that sends a blob to its slice's task
# `measure` names the exact count whose values a blob has. Rows and partial results have _OTHER.
_OTHER = "-"
BLOBS = pa.schema([(LABEL, pa.int32()), ("measure", pa.string()), ("blob", pa.binary())])
_BLOB_BYTES = 256 << 10  # before packing, as far as the number of slices allows
_CUT_BYTES = 8 << 20, 24 << 20  # the least and the most that is cut into blobs at once
_FEW_SLICES = 8
_MOST_BYTES = 2 << 20  # of one blob


@kernel
def _sort_by_slice(words: Array, ends: Array, order: Array) -> None:
    """Order the rows by their slices. `ends` comes in as zeros, and leaves as their starts."""
    slices = U(len(ends) - 1)
    for i in range(len(words)):
        ends[(mix(words[i]) >> U(32)) * slices >> U(32)] += 1
    for number in range(1, len(ends)):
        ends[number] += ends[number - 1]
    for i in range(len(words) - 1, -1, -1):
        number = (mix(words[U(i)]) >> U(32)) * slices >> U(32)
        ends[number] -= 1
        order[U(ends[number])] = i


@dataclass(frozen=True)
class Slices:
    """The slices of one shuffle."""

    labels: Sequence[int]  # for each slice, a number that Spark sends to a task of its own

    @property
    def cut_bytes(self) -> int:
        """How many bytes of rows to cut into blobs at once."""
        return int(np.clip(len(self.labels) * _BLOB_BYTES, *_CUT_BYTES))

    def blobs(self, rows: Columns, words: Array, measure: str = _OTHER) -> Iterator[Columns]:
        """Cut rows into blobs, in the columns of BLOBS. Rows with equal words share a slice."""
        starts, order = np.zeros(len(self.labels) + 1, np.int64), np.empty(len(words), np.int32)
        _sort_by_slice(frozen(words), starts, order)
        step = max(1, len(words) * _MOST_BYTES // (1 + sum(c.nbytes for c in rows.values())))
        labels, blobs, size = [], [], 0
        for label, (start, end) in zip(self.labels, pairwise(starts.tolist()), strict=True):
            for first in range(start, end, step):
                places = from_numpy(order[first : min(first + step, end)])
                labels.append(label)
                blobs.append(packed({name: column.take(places) for name, column in rows.items()}))
                size += len(blobs[-1])
                if size > _MOST_BYTES or first + step >= end == len(order):
                    yield {
                        LABEL: from_numpy(np.array(labels, np.int32)),
                        "measure": _binary([measure.encode()] * len(labels)).view(pa.string()),
                        "blob": _binary(blobs),
                    }
                    labels, blobs, size = [], [], 0


def _binary(parts: list[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, parts)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(parts))]
    return pa.Array.from_buffers(pa.binary(), len(parts), buffers)


def _opened(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, Columns]]:
    for batch in without_problems(batches):
        for measure, blob in zip(batch["measure"].to_pylist(), batch["blob"], strict=True):
            yield measure, unpacked(blob.as_buffer())


def _require_room(table: GroupTable) -> None:
    """Raise OutOfRoom if a slice's table is too large, even with its repeats dropped."""
    if table.nbytes > table.query.slice_cap:
        for sets in table.value_sets.values():
            sets.settle()
        if table.nbytes > 0.9 * table.query.slice_cap:
            raise OutOfRoom("a slice of the shuffle is too large for its task")


def cut_by_value(query: Query, slices: Slices, chunks: Iterator[Chunk]) -> Iterator[Columns]:
    """Aggregate a task's rows. Yield blobs of their distinct values, and of the other states."""
    table, orders = _new_table(query), count(task_number() << 32)
    # Where there are many slices, a full table holds too few of the values to drop many repeats.
    cap = query.slice_cap if len(slices.labels) <= _FEW_SLICES else query.memory_cap
    for chunk in query.prepared(chunks):
        table.absorb(chunk)
        if query.keys and table.nbytes - _bytes_of_sets(table) > query.memory_cap:
            yield from _all_blobs(table, slices, next(orders))
            table = _new_table(query)
        if table.nbytes > cap:
            for sets in table.value_sets.values():
                if not sets.is_passing:
                    sets.settle()
            if table.nbytes > 0.8 * cap:
                yield from _value_blobs(table, slices, table.value_sets)
        passing = [
            n for n, s in table.value_sets.items() if s.is_passing and s.nbytes > slices.cut_bytes
        ]
        yield from _value_blobs(table, slices, passing) if passing else ()
    if table.size:
        yield from _all_blobs(table, slices, next(orders))


def _new_table(query: Query) -> GroupTable:
    table = GroupTable(query)
    for sets in table.value_sets.values():
        sets.room = query.slice_cap / len(table.value_sets)
    return table


def _bytes_of_sets(table: GroupTable) -> int:
    return sum(sets.nbytes for sets in table.value_sets.values())


def _value_blobs(table: GroupTable, slices: Slices, names: Iterable[str]) -> Iterator[Columns]:
    keys, salts = list(table.keys().values()), table.key_hashes.copy()
    entries = pa.StructArray.from_arrays(keys, positional(len(keys))) if keys else None
    for name in names:
        for values, words, groups in table.value_sets[name].drained():
            step = max(1, len(values) * slices.cut_bytes // (values.nbytes + words.nbytes // 2))
            for first in range(0, len(values), step):
                run = slice(first, first + step)
                rows, salted = {"value": values[run]}, words[run]
                if keys:
                    owners = np.zeros(len(salted), np.int32) if groups is None else groups[run]
                    codes = from_numpy(owners)
                    rows["keys"] = pa.DictionaryArray.from_arrays(codes, entries, safe=False)
                    salted = salted + look_up(salts, owners)
                yield from slices.blobs(rows, salted, name)


def _all_blobs(table: GroupTable, slices: Slices, order: int) -> Iterator[Columns]:
    yield from _value_blobs(table, slices, table.value_sets)
    nothing = from_numpy(np.zeros(table.size, np.int64))
    rows = table.partials(order) | {state_column(name): nothing for name in table.value_sets}
    yield from slices.blobs(rows, table.key_hashes)


def tallied_slice(query: Query, batches: Iterable[pa.RecordBatch]) -> Iterator[Columns]:
    """Count a slice that was cut by value. Yield partial results for `query.tallied`."""
    table = GroupTable(replace(query, measures=query.exact_counts))
    for measure, rows in _opened(batches):
        if measure == _OTHER:
            yield rows
            continue
        groups = None
        if (keys := rows.get("keys")) is not None:
            is_coded = pa.types.is_dictionary(keys.type)
            columns = (keys.dictionary if is_coded else keys).flatten()
            groups = table.groups_of(list(map(Values, columns)))
            groups = look_up(groups, fixed_view(keys.indices, np.int32)) if is_coded else groups
        table.value_sets[measure].add(rows["value"], groups)
        _require_room(table)
    if table.size:
        yield {
            KEY_HASH: from_numpy(table.key_hashes.view(np.int64)),
            ORDER: from_numpy(np.full(table.size, -1)),
            **table.keys(),
            **{state_column(name): pa.nulls(table.size) for name in query.measures},
            **{state_column(n): from_numpy(sets.counts) for n, sets in table.value_sets.items()},
        }


def gathered_slice(query: Query, batches: Iterable[pa.RecordBatch]) -> Gathered:
    """Count a slice that was cut by value, and gather its partial results for the driver."""
    found, tallied = Gathered({}), query.tallied
    for number, rows in enumerate(tallied_slice(query, batches)):
        if found is TOO_MANY or (len(rows[ORDER]) > query.most_groups and query.keys):
            return TOO_MANY
        place = rows[ORDER][0].as_py(), task_number(), number
        part = columns_of(as_batch(rows, tallied.partial_schema))
        found = combine_if_few(tallied, found, Gathered({place: part}))
    return found


def cut_by_group(query: Query, slices: Slices, chunks: Iterator[Chunk]) -> Iterator[Columns]:
    """Yield blobs of a task's rows, with only the columns that the query reads."""
    parts = (part for chunk in query.prepared(chunks) for part in chunk.decodable_parts())
    for rows in coalesced(map(partial(_plain_rows, query), parts), slices.cut_bytes):
        yield from slices.blobs(rows, fixed_view(rows.pop(KEY_HASH), np.uint64))


def _plain_rows(query: Query, chunk: Chunk) -> Columns:
    rows = {
        i.column: conformed(decoded(chunk.columns[i.column].array), i.type) for i in query.inputs
    }
    keys = Values.together([chunk.columns[key.column] for key in query.keys])
    return rows | {KEY_HASH: from_numpy(keys.hashes[:, 1])}


def finished_slice(query: Query, batches: Iterable[pa.RecordBatch]) -> Iterator[Columns]:
    """Aggregate a slice that was cut by group, and yield the result's rows."""
    table = GroupTable(query)
    for rows in coalesced(rows for _, rows in _opened(batches)):
        for first in range(0, len(rows[query.keys[0].column]), BATCH_ROWS):
            run = {name: Values(c[first : first + BATCH_ROWS]) for name, c in rows.items()}
            table.absorb(Chunk(run, len(run[query.keys[0].column])))
        _require_room(table)
    if table.size:
        yield query.finish.present(table)
