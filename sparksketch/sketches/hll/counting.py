"""HyperLogLogs that are only counted, and never stored, so that a small one can count exactly.

In the stored form two of a thousand values share a coupon once in 400 sketches. Here a sparse group
keeps 32 more bits of each hash beside its coupon, which makes that once in a trillion.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import (
    Array,
    binary_array,
    binary_view,
    offsets_of,
    valid_mask,
)
from sparksketch.arrow.compilation import kernel
from sparksketch.sketches.grouped import repeated
from sparksketch.sketches.hll.estimate import Estimates
from sparksketch.sketches.hll.groups import HllGroups

# A group travels as its entries if it is sparse, or as its registers, or as a sketch of Spark's.
PARTIAL_TYPE = pa.struct([(name, pa.binary()) for name in ("sketch", "entries", "registers")])


@kernel
def _merge_rows(given: Array, rows: Array, registers: Array) -> None:
    for i in range(len(rows)):
        mine, theirs = registers[rows[i]], given[i]
        for j in range(len(mine)):
            mine[j] = mine[j] if mine[j] > theirs[j] else theirs[j]


class CountingGroups(HllGroups):
    """A HyperLogLog for each group. Its partial results are of PARTIAL_TYPE."""

    entry_type = np.uint64
    _has_plain_coupons = False  # from Spark's sketches

    def partials(self) -> pa.Array:
        self._settle()
        rows = self._rows[: self.size]
        starts = offsets_of(rows >= 0) << self.precision
        registers = binary_array(starts, self._registers[rows[rows >= 0]].ravel(), rows >= 0)
        entries = binary_array(offsets_of(self._sparse.counts), self._sparse.sort())
        fields = [pa.nulls(self.size, pa.binary()), entries, registers]
        return pa.StructArray.from_arrays(fields, [field.name for field in PARTIAL_TYPE])

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        sketches, entries, registers = partials.flatten()
        if registers.null_count < len(registers):
            self._make_dense(dense := groups[valid_mask(registers)])
            offsets, data = binary_view(registers)
            given = data[offsets[0] : offsets[-1]].reshape(len(dense), 1 << self.precision)
            _merge_rows(given, self._rows[dense], self._registers)
        if len(stored := sketches.drop_null()):
            self._has_plain_coupons |= bool(entries.null_count)
            self.load(stored, groups[valid_mask(sketches)])
        if entries.null_count < len(entries):
            offsets, data = binary_view(entries)
            found = data[offsets[0] : offsets[-1]].copy().view(np.uint64)
            self._add(found, repeated(groups, offsets // found.itemsize))

    def estimates(self) -> Estimates:
        value, variance, floor = super().estimates()
        is_estimate = (variance > 0) | self._has_plain_coupons
        return Estimates(np.where(is_estimate, value, floor), variance, floor)
