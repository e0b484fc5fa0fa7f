"""How many rows to decode at once, so that a batch is bounded in memory and not only on disk.

A file's sizes say little about that. A dictionary stores a long value once for any number of rows,
delta encoding stores a repeat in no bytes at all, and long values may stand together in one page.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from sparksketch.arrow.buffers import Array, whole
from sparksketch.arrow.compilation import kernel, read_u32
from sparksketch.errors import Unscannable
from sparksketch.parquet import codecs, pages

BATCH_ROWS = 1 << 18
BATCH_BYTES = 16 << 20
LARGEST_BATCH = 64 << 20  # if every value were as long as the longest
_HASH_BYTES = 24  # what a value costs once it is in a batch: an offset, a hash and a group
_COMPUTED_BYTES = 8
_LARGE_CHUNK = 128 << 20  # past this, a column's pages are measured one by one
_SHORT_DICTIONARY = 256  # bytes; no entry is longer, and that is short enough
_CROWDED_LIST = 256  # values allowed for in each row, since a few rows may hold most of a column's
_FIRST_STEP, _BLIND_STEP = 16, 1024  # in rows, where nothing tells the values' lengths


def batch_rows(group: Any, leaves: list[int], outputs: int = 0) -> int:
    """Choose how many rows make a batch, from these columns' sizes and the number of outputs."""
    columns = map(group.column, leaves)
    size = sum(c.total_uncompressed_size + _HASH_BYTES * c.num_values for c in columns)
    size = size / group.num_rows + _COMPUTED_BYTES * max(outputs - len(leaves), 0)
    return int(min(BATCH_ROWS, max(1, BATCH_BYTES // max(size, 1))))


class BatchSizes:
    """The batch sizes that bound memory for the columns of a row group that pyarrow decodes."""

    def __init__(self, handle: pa.NativeFile, metadata: Any, index: int, leaves: list[int]) -> None:
        group = metadata.row_group(index)
        longest = 0.0  # bytes for each row
        self.blind = False
        for leaf in leaves:
            column = group.column(leaf)
            values = column.num_values / group.num_rows
            if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
                longest += metadata.schema.column(leaf).length * values
            elif column.physical_type == "BYTE_ARRAY":
                length = _longest_value(handle, column)
                self.blind |= length is None
                is_list = metadata.schema.column(leaf).max_repetition_level > 0
                if is_list and (length or 0) * column.num_values > LARGEST_BATCH:
                    values = max(values, _CROWDED_LIST)
                longest += (length or 0) * values
        self.rows = batch_rows(group, leaves)
        self.step = int(min(self.rows, max(1, LARGEST_BATCH // max(longest, 1))))
        if self.blind:
            self.step = min(self.step, _BLIND_STEP)

    def batches(self, reader: Any, index: int, leaves: list[int]) -> Iterator[pa.RecordBatch]:
        """Decode in steps that cannot be too large, and join short ones."""
        step = min(self.step, _FIRST_STEP) if self.blind else self.step
        pending: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in reader.iter_batches(step, [index], column_indices=leaves, use_threads=False):
            pending.append(batch)
            rows += batch.num_rows
            if self.step < self.rows or self.blind:
                size += (last := batch.get_total_buffer_size())
                if self.blind:
                    step = max(1, min(self.step, 2 * step, step * BATCH_BYTES // max(last, 1)))
                    reader.set_batch_size(step)
            if rows + step > self.rows or size >= BATCH_BYTES:
                yield _joined(pending)
                pending, rows, size = [], 0, 0
        if pending:
            yield _joined(pending)


def _longest_value(handle: pa.NativeFile, column: Any) -> float | None:
    """Estimate a column's longest value in bytes, or return None if only decoding can tell.

    It is the longest entry of its dictionary, or the average in its fullest page.
    """
    if "DELTA_BYTE_ARRAY" in column.encodings:
        return None
    is_large, longest = column.total_uncompressed_size > _LARGE_CHUNK, 0.0
    chunk = pages.ColumnChunk(handle, column)
    try:
        for page in chunk.pages():
            if page.kind != pages.DICTIONARY_PAGE:
                longest = max(longest, page.decoded / max(page.values, 1) if is_large else 0)
            elif page.decoded <= _SHORT_DICTIONARY:
                longest = page.decoded
            elif column.compression in codecs.CODECS:
                longest = _longest_entry(chunk.contents([page]).data[: -pages.SLACK])
            else:
                return None
            if not is_large:
                break
    except Unscannable:
        return None
    return longest


@kernel
def _longest_entry(data: Array) -> int:
    at = longest = 0
    while at + 4 <= len(data):
        length = read_u32(data, at)
        longest = max(longest, length)
        at += 4 + length
    return longest


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = [whole(column) for column in pa.Table.from_batches(batches).columns]
    return pa.RecordBatch.from_arrays(columns, schema=batches[0].schema)
