"""A task's rows for a join's table. Workers load this, so it imports none of Spark."""

from __future__ import annotations

from collections.abc import Iterator

from sparksketch.errors import Unscannable
from sparksketch.expressions.tables import TableRows, as_written
from sparksketch.hashing.values import Values
from sparksketch.parquet.reader import Chunk
from sparksketch.values.index import HashIndex

_REMEMBERED = 1 << 20  # rows, whose repeats a task drops
_WORTHWHILE = 0.9  # it stops trying once more than this share of those were new


def rows_for_table(
    keys: int, keeps_repeats: bool, most_bytes: int, chunks: Iterator[Chunk]
) -> Iterator[TableRows]:
    """Convert chunks whose first columns are the keys. Raise Unscannable past `most_bytes`."""
    seen, rows, size = None if keeps_repeats else HashIndex(), 0, 0
    for chunk in chunks:
        if seen is not None:
            rows += chunk.rows
            columns = [values.array for values in chunk.columns.values()]
            chunk = chunk.select(seen.assign(as_written(columns).hashes)[1])
            if seen.size > _REMEMBERED:
                seen, rows = (HashIndex() if seen.size < _WORTHWHILE * rows else None), 0
        found: list[Values] = list(chunk.columns.values())
        part = TableRows.of_join(found[:keys], found[keys:])
        if (size := size + part.nbytes) > most_bytes:
            raise Unscannable(f"it joins a side of over {most_bytes >> 20} MB")
        yield part
