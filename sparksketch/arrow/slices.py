"""Strings that are left where they lie, as in a decompressed Parquet page.

Hashing them or testing how they begin needs no copy, and a filter copies only the rows that pass.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.addresses import address_of, move_16, move_bytes
from sparksketch.arrow.buffers import Array, binary_view, bitmap, frozen, valid_mask
from sparksketch.arrow.compilation import kernel
from sparksketch.errors import Unscannable

_SHORT = 32  # bytes of a string that are copied whatever its length
_LARGEST_TEXT = 2**31 - 1  # Arrow's offsets have 32 bits


class Run(NamedTuple):
    """Some strings in one array of bytes: string i is data[starts[i]:ends[i]]."""

    starts: Array
    ends: Array
    data: Array

    @classmethod
    def between(cls, offsets: Array, data: Array) -> Run:
        """Describe strings that lie end to end."""
        return cls(frozen(offsets[:-1]), frozen(offsets[1:]), frozen(data))


@kernel
def _copy(starts: Array, ends: Array, data: Array, offsets: Array, out: Array) -> None:
    """Add the strings to `out` from offsets[0] on, and their ends to `offsets`.

    `out` needs _SHORT spare bytes.
    """
    source, target = address_of(data), address_of(out)
    end: Any = np.int64(offsets[0])
    for i in range(len(starts)):
        at, length = starts[i], ends[i] - starts[i]
        if length > _SHORT or at + _SHORT > len(data):
            move_bytes(target + end, source + at, length)
        else:
            move_16(target + end, source + at)
            move_16(target + end + 16, source + at + 16)
        end += length
        offsets[i + 1] = end


@dataclass(frozen=True)
class Slices:
    """A column of strings or binary values, as runs of rows."""

    runs: Sequence[Run]
    type: pa.DataType
    valid: Array | None  # which rows are not null, or None for all

    @classmethod
    def of(cls, values: pa.Array | Slices) -> Slices:
        """View an Arrow array's strings as slices. Slices are returned as they are."""
        if isinstance(values, Slices):
            return values
        valid = valid_mask(values) if values.null_count else None
        return cls([Run.between(*binary_view(values))], values.type, valid)

    def __len__(self) -> int:
        return sum(len(run.starts) for run in self.runs)

    def fill(self, out: Array, work: Callable[[Run, Array], None]) -> Array:
        """Have `work` fill each run's rows of `out`, and return that."""
        first = 0
        for run in self.runs:
            work(run, out[first : (first := first + len(run.starts))])
        return out

    def take(self, rows: Array) -> Slices:
        """Return the rows at these positions, in any order, copying no string if they ascend."""
        if len(self.runs) > 1 and (rows[1:] < rows[:-1]).any():
            return Slices.of(self.array).take(rows)
        firsts = [0, *accumulate(len(run.starts) for run in self.runs[:-1])]
        parts = np.split(rows, rows.searchsorted(firsts[1:]))
        runs = [
            Run(frozen(run.starts[part - first]), frozen(run.ends[part - first]), run.data)
            for run, part, first in zip(self.runs, parts, firsts, strict=True)
        ]
        return Slices(runs, self.type, None if self.valid is None else self.valid[rows])

    @cached_property
    def array(self) -> pa.Array:
        """A copy of the strings as an Arrow array."""
        size = sum(int((run.ends - run.starts).sum(dtype=np.int64)) for run in self.runs)
        if size > _LARGEST_TEXT:
            raise Unscannable("a batch has more than 2 GB of text")
        offsets, text = np.empty(len(self) + 1, np.int32), np.empty(size + _SHORT, np.uint8)
        first = offsets[0] = 0
        for run in self.runs:
            _copy(*run, offsets[first:], text)
            first += len(run.starts)
        validity = None if self.valid is None else bitmap(self.valid)
        buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(text[:size])]
        return pa.Array.from_buffers(self.type, len(self), buffers)


def as_array(values: pa.Array | Slices) -> pa.Array:
    """Copy slices into an Arrow array. An array is returned as it is."""
    return values.array if isinstance(values, Slices) else values
