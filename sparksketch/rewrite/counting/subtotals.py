"""Lowering any estimated subtotal that is above the sum of its parts.

No subtotal is below a part, since its sketch has all of that part's values. Going from the finest
subtotals to the coarsest keeps that true.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparksketch.arrow.buffers import Array, Columns, columns_of, fixed_view, from_numpy
from sparksketch.engine.groups.table import key_hashes
from sparksketch.spark.results import collect_arrow, collect_if_small, local_frame
from sparksketch.spark.types import needs_restoring
from sparksketch.values.index import HashIndex

MOST_ROWS, MOST_BYTES = 1_000_000, 64 << 20


def within_their_parts(
    summary: DataFrame, keys: Sequence[str], estimates: Sequence[str]
) -> DataFrame | None:
    """Return a rollup's or cube's result with its estimates lowered, or None if it is too large.

    Args:
        summary: The result, in which each estimate has a column NAME_lower too.
        keys: The names of its keys, and then of its grouping id.
        estimates: The names of its estimates.
    """
    if any(needs_restoring(field.dataType) for field in summary.schema):
        return None
    if summary.isLocal():
        rows = collect_arrow(summary)
    elif (rows := collect_if_small(summary, most_rows=MOST_ROWS, most_bytes=MOST_BYTES)) is None:
        return None
    columns = columns_of(rows)
    before = np.array([fixed_view(columns[name], np.int64) for name in estimates])
    after = _lowered(columns, keys, before.copy())
    if (after == before).all():
        return summary
    for name, counts in zip(estimates, after, strict=True):
        lower = np.minimum(fixed_view(columns[f"{name}_lower"], np.int64), counts)
        columns |= {name: from_numpy(counts), f"{name}_lower": from_numpy(lower)}
    return local_frame(summary.sparkSession, pa.table(columns))


def _lowered(columns: Columns, keys: Sequence[str], counts: Array) -> Array:
    *names, grouping_id = keys
    numbers = fixed_view(columns[grouping_id], np.int64)
    rows_of = {number: np.flatnonzero(numbers == number) for number in np.unique(numbers).tolist()}

    def hashes(rows: Array, number: int) -> Array:
        present = [name for bit, name in enumerate(reversed(names)) if not number >> bit & 1]
        arrays = [columns[name].take(from_numpy(rows)) for name in present]
        return key_hashes(arrays or [pa.nulls(len(rows))])

    for number, totals in rows_of.items():  # a part's number is less than its subtotal's
        index = HashIndex()
        index.assign(hashes(totals, number))
        for finer in {number & ~(1 << bit) for bit in range(len(names))} & rows_of.keys() - {
            number
        }:
            owners = index.find(hashes(rows_of[finer], number))
            for row in counts:
                sums = np.bincount(owners, row[rows_of[finer]], len(totals))
                row[totals] = np.minimum(row[totals], sums)
    return counts
