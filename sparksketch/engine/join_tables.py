"""Filling a join's table with its other side, by a scan of that side or else by Spark."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import partial

import pyarrow as pa
from pyspark.sql import SparkSession

from sparksketch.arrow.buffers import columns_of
from sparksketch.catalyst.branches import Branch, JoinedSide
from sparksketch.catalyst.options import type_of
from sparksketch.catalyst.tables import rows_of_side
from sparksketch.engine.routes.arguments import distinct_arguments
from sparksketch.engine.routes.scan_tasks import tasks_of
from sparksketch.engine.routes.side_rows import rows_for_table
from sparksketch.engine.routes.survey import sampled_chunks
from sparksketch.errors import Unscannable
from sparksketch.expressions.key_slots import words_of
from sparksketch.expressions.tables import TableRows
from sparksketch.hashing.values import Values
from sparksketch.parquet.scan import Scan
from sparksketch.spark.sharing import shared
from sparksketch.spark.tasks import collect_tasks

# The driver gathers the side, and each executor holds one copy. A key counts as 8 or 16 bytes.
MAX_JOIN_ROWS, MAX_JOIN_BYTES = 40_000_000, 384 << 20
JOIN_LIMITS = f"{MAX_JOIN_ROWS:,} rows or {MAX_JOIN_BYTES >> 20} MB"
MOST_CROSSED_ROWS = 100  # of a side that every scanned row is paired with
_SHARED_BYTES = 2 << 20  # a smaller table travels with the tasks


def fill_join(
    spark: SparkSession,
    side: JoinedSide,
    needed: Set[str],
    scan_of: Callable[[Sequence[Branch]], Scan],
) -> None:
    """Fill the table with the side's keys and its needed columns, or raise Unscannable."""
    places = [place for place, name in enumerate(side.names) if name in needed]
    parts = (_by_scan if side.reads else _by_spark)(spark, side, places, scan_of)
    table = side.table
    table.matches_nulls = side.join.pairing is not None
    table.fill(parts, [side.names[place] for place in places], keeps_repeats=side.keeps_repeats)
    if table.nbytes > _SHARED_BYTES:
        table.shared = shared(spark, dict(vars(table)))


def _too_large() -> Unscannable:
    return Unscannable(f"it joins a side of over {JOIN_LIMITS}")


def _by_scan(
    spark: SparkSession,
    side: JoinedSide,
    places: list[int],
    scan_of: Callable[[Sequence[Branch]], Scan],
) -> list[TableRows]:
    keys = len(side.join.side_keys)
    scan = scan_of(side.reads).select([*map(str, range(keys)), *(str(keys + p) for p in places)])
    work = partial(rows_for_table, keys, side.keeps_repeats, MAX_JOIN_BYTES)
    chunks, scale = sampled_chunks(scan)  # a few batches show most sides that are too large
    if _is_too_large(list(work(iter(chunks))), scale):
        raise _too_large()
    parts = collect_tasks(spark, *tasks_of(scan, work)) if scan.files else []
    if _is_too_large(parts, 1):
        raise _too_large()
    blanks = [
        Values(pa.nulls(0, type_of(tree.java)))
        for tree in (*side.join.side_keys, *(side.join.columns[p] for p in places))
    ]
    return parts or [TableRows.of_join(blanks[:keys], blanks[keys:])]


def _is_too_large(parts: Sequence[TableRows], scale: float) -> bool:
    rows, size = sum(len(part.words) for part in parts), sum(part.nbytes for part in parts)
    return rows * scale > MAX_JOIN_ROWS or size * scale > MAX_JOIN_BYTES


def _by_spark(
    spark: SparkSession,
    side: JoinedSide,
    places: list[int],
    scan_of: Callable[[Sequence[Branch]], Scan],
) -> list[TableRows]:
    join, days = side.join, []
    if join.pairing:
        days = distinct_arguments(spark, scan_of(side.arguments), "a join")
        days = days or [pa.nulls(0, pa.date32()) for _ in join.keys]
    most_rows = MAX_JOIN_ROWS if join.keys else MOST_CROSSED_ROWS
    columns = [join.columns[place] for place in places]
    rows = rows_of_side(spark, join, columns, days, most_rows=most_rows, most_bytes=MAX_JOIN_BYTES)
    if rows is None:
        raise (
            _too_large()
            if join.keys
            else Unscannable(f"it joins each row to over {most_rows} others")
        )
    found, keys = list(columns_of(rows).values()), len(join.keys) or 1
    if join.pairing:
        key = Values.together(list(map(Values, found[:keys])))
        return [TableRows(words_of(key, has_nulls=True), found[keys:])]
    return [TableRows.of_join(list(map(Values, found[:keys])), list(map(Values, found[keys:])))]
