"""Changes to a task's chunks, on their way to its groups."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, from_numpy
from sparksketch.engine.query import GROUPING_ID, Query
from sparksketch.hashing.values import Values
from sparksketch.parquet.reader import Chunk
from sparksketch.values.index import HashIndex


def _followed_by(query: Query, change: Callable[[Iterator[Chunk]], Iterator[Chunk]]) -> Query:
    return replace(query, prepare=partial(_both, query, change))


def _both(
    query: Query, change: Callable[[Iterator[Chunk]], Iterator[Chunk]], chunks: Iterator[Chunk]
) -> Iterator[Chunk]:
    return change(query.prepare(chunks) if query.prepare else chunks)


def with_a_row_for_each_subtotal(query: Query) -> Query:
    """Return a query with the same result and no subtotals, which copies each row for each one."""
    if not query.subtotals:
        return query
    keys = [replace(key, column=f"subtotal_{i}") for i, key in enumerate(query.keys)]
    copying = _followed_by(query, partial(_copies, query, [key.column for key in keys]))
    return replace(copying, keys=(*keys, GROUPING_ID), subtotals=None)


def _copies(query: Query, names: list[str], chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        for number in (0, *query.grouping_ids()):
            keys = {GROUPING_ID.column: Values(from_numpy(np.full(chunk.rows, number)))}
            for bit, (name, key) in enumerate(zip(names[::-1], query.keys[::-1], strict=True)):
                blank = Values(pa.nulls(chunk.rows, key.type))
                keys[name] = blank if number >> bit & 1 else chunk.columns[key.column]
            yield replace(chunk, columns=chunk.columns | keys)


def of_some_groups(query: Query, hashes: Array, *, are_wanted: bool) -> Query:
    """Return the query for just the groups whose keys have these hashes, or for all the others."""
    return _followed_by(query, partial(_of_groups, query, hashes, are_wanted))


def _of_groups(
    query: Query, hashes: Array, are_wanted: bool, chunks: Iterator[Chunk]
) -> Iterator[Chunk]:
    index = HashIndex()
    index.assign(hashes)
    for chunk in chunks:
        keys = Values.together([chunk.columns[key.column] for key in query.keys])
        rows = np.flatnonzero((index.find(keys.hashes) >= 0) == are_wanted)
        if len(rows):
            yield chunk if len(rows) == chunk.rows else chunk.select(rows)
