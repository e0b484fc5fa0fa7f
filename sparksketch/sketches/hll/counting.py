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
    frozen,
    offsets_of,
    valid_mask,
)
from sparksketch.sketches.grouped import repeated
from sparksketch.sketches.hll.estimate import Estimates
from sparksketch.sketches.hll.groups import HllGroups

# A sparse group travels as its entries, and a dense one, or one that Spark has built, as a sketch.
PARTIAL_TYPE = pa.struct([("sketch", pa.binary()), ("entries", pa.binary())])
_UPPER_HALF = np.uint64(0xFFFFFFFF00000000)


class CountingGroups(HllGroups):
    """A HyperLogLog for each group. Its partial results are of PARTIAL_TYPE."""

    entry_type = np.uint64
    _has_plain_coupons = False  # from Spark's sketches

    def entries_of(self, hashes: Array) -> Array:
        return hashes[:, 0] & _UPPER_HALF | super().entries_of(hashes)

    def coupons_of(self, entries: Array) -> Array:
        return entries.astype(np.uint32)

    def partials(self) -> pa.Array:
        self._settle()
        sketches = self._written(np.zeros(self.size, np.int64), frozen(np.zeros(0, np.uint32)))
        sketches = binary_array(*binary_view(sketches), self._rows[: self.size] >= 0)
        entries = binary_array(offsets_of(self._sparse.counts), self._sparse.sort())
        return pa.StructArray.from_arrays([sketches, entries], ["sketch", "entries"])

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        sketches, entries = partials.flatten()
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
