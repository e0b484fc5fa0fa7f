"""HyperLogLog in DataSketches' form, for many groups at once."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, binary_array, binary_view, from_numpy, offsets_of
from sparksketch.errors import SketchError
from sparksketch.hashing.arrays import require_countable
from sparksketch.hashing.values import Values
from sparksketch.sketches.hll import format
from sparksketch.sketches.hll.estimate import Estimates, dense_estimates, sparse_estimates
from sparksketch.sketches.hll.registers import (
    RegisterGroups,
    histograms,
)
from sparksketch.sketches.protocol import Estimate


def survey(sketches: pa.Array) -> tuple[Array, Array]:
    """Check sketches, and return their precisions and coupon counts (0 if empty, -1 if dense)."""
    offsets, data = binary_view(sketches.cast(pa.large_binary()))
    precisions, coupons = np.zeros((2, len(sketches)), np.int64)
    format.survey(offsets, data, precisions, coupons)
    if not precisions.all():
        raise SketchError("these bytes are not a HyperLogLog sketch, or are corrupt")
    coupons[data[offsets[:-1] + 5] & format.EMPTY != 0] = 0  # DataSketches can start one dense
    return precisions, coupons


class HllGroups(RegisterGroups):
    """A HyperLogLog for each group, all of one precision."""

    @property
    def sparse_limit(self) -> int:
        return format.sparse_limit(self.precision)

    def entries_of_rows(self, values: Values) -> Array:
        require_countable(values.type)
        return values.digests  # a sparse group keeps as much of each as fits its `entry_type`

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        self.load(sketches, groups, lowering=True)

    def load(self, sketches: pa.Array, groups: Array, lowering: bool = False) -> None:
        """Merge sketches in. Without `lowering`, a sparse one's precision is ignored.

        An empty sketch, on either side, has no say in the precision. If both are empty, the
        higher precision stays.
        """
        sketches = sketches.cast(pa.large_binary())
        precisions, coupons = survey(sketches)
        filled = coupons != 0
        if lowering and self.is_empty:
            highest = precisions.max(initial=self.precision)
            self.precision = int(precisions[filled].min(initial=highest))
            self._registers = np.zeros((0, 1 << self.precision), np.uint8)
        if not filled.all():
            sketches = sketches.filter(from_numpy(filled))
            groups, precisions, coupons = groups[filled], precisions[filled], coupons[filled]
        self._lower(int(precisions[lowering | (coupons < 0)].min(initial=self.precision)))
        self._make_dense(groups[coupons < 0])
        room = int(coupons[self._rows[groups] < 0].sum())
        owners, found = np.empty(room, np.int32), np.empty(room, np.uint32)
        groups = groups.astype(np.int32)
        format.read(*binary_view(sketches), groups, self._rows, self._registers, owners, found)
        self._add_sparse(found, owners)

    def partials(self) -> pa.Array:
        self._settle()
        counts, coupons = self._sparse.counts, self._sparse.sort()
        rows, registers = self._rows[: self.size], self._registers[: self._dense]
        headers, exceptions = format.dense_headers(histograms(registers), self.precision)
        sizes = format.sparse_sizes(counts)
        sizes[rows >= 0] = 40 + (1 << self.precision - 1) + 4 * exceptions[rows[rows >= 0]]
        offsets = offsets_of(sizes)
        out = np.empty(offsets[-1], np.uint8)
        starts = offsets_of(counts)
        format.write(self.precision, rows, registers, headers, starts, coupons, offsets, out)
        return binary_array(offsets, out)

    def distinct_counts(self, confidence: float) -> Estimate:
        """Estimate the distinct count of each group that we or Spark built, with bounds."""
        value, variance, floor = self.estimates()
        # A group turned dense by having more values than any sparse one, so it must not seem to
        # have fewer. That need not be so of another library's sketch, which `estimates` may get.
        floor = np.where(variance > 0, np.maximum(floor, self.sparse_limit + 1), floor)
        estimates = Estimates(np.maximum(value, floor), variance, floor)
        return Estimate(estimates.rounded(), *estimates.bounds(confidence))

    def estimates(self) -> Estimates:
        """Estimate each group's distinct count, unrounded and with its variance."""
        self._settle()
        rows = self._rows[: self.size]
        result = sparse_estimates(self._sparse.counts)
        if self._dense:
            dense = dense_estimates(histograms(self._registers[: self._dense]))
            for mine, theirs in zip(result, dense, strict=True):
                mine[rows >= 0] = theirs[rows[rows >= 0]]
        return result

    def _lower(self, precision: int) -> None:
        if precision < self.precision:  # a register is the low bits, so the array folds in two
            shape = self._dense, 1 << (self.precision - precision), 1 << precision
            self._registers = self._registers[: self._dense].reshape(shape).max(axis=1)
            self.precision = precision
