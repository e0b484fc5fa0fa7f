"""Theta sketches for many groups at once."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, frozen, grown, offsets_of
from sparksketch.arrow.compilation import kernel
from sparksketch.hashing.arrays import require_countable
from sparksketch.sketches.protocol import Batch, Estimate, GroupStates
from sparksketch.sketches.sets import GroupedSets
from sparksketch.sketches.theta import format
from sparksketch.sketches.theta.estimate import bounded
from sparksketch.sketches.theta.format import EVERYTHING, MAX_PRECISION, Samples


@kernel
def _rows_below(hashes: Array, groups: Array | None, thetas: Array, rows: Array) -> int:
    """List and count the rows whose hashes are below theta, except 0, which the format lacks."""
    found, one = 0, np.uint64(1)
    for i in range(len(hashes)):
        theta = thetas[0] if groups is None else thetas[np.uint64(groups[i])]
        rows[np.uint64(found)] = i
        found += (hashes[i, 0] >> one) - one < theta - one
    return found


class ThetaGroups(GroupStates):
    """A Theta sketch for each group: its 2 ** precision least hashes, with the next as theta."""

    def __init__(self, precision: int) -> None:
        self._precision = precision  # of a new group
        self._hashes = GroupedSets(np.uint64)
        self._thetas = np.zeros(0, np.uint64)
        self.precisions = np.zeros(0, np.int64)

    def resize(self, size: int) -> None:
        self._thetas = grown(self._thetas, size, EVERYTHING)
        self.precisions = grown(self.precisions, size, self._precision)
        self._hashes.resize(size)
        self.size = size

    @property
    def nbytes(self) -> int:
        return self._hashes.nbytes + 100 * self.size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        values = (batch.condensed() if groups is None else batch).values
        require_countable(values.type)
        rows = np.empty(len(values), np.int32)
        rows = rows[: _rows_below(values.hashes, groups, self._thetas, rows)]
        if values.complete is not None:
            rows = rows[values.complete[rows]]
        owners = np.zeros(len(rows), np.int32) if groups is None else groups[rows]
        self._add(owners, values.hashes[rows, 0] >> np.uint64(1))

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        self.unite(format.read(sketches), groups)

    def unite(self, samples: Samples, groups: Array) -> None:
        """Merge sample i into group groups[i]. Among non-empty sets the lowest precision wins."""
        has_a_say = (samples.precisions > 0) & ~samples.are_empty
        told = groups[has_a_say]
        is_empty = (self._hashes.counts[told] == 0) & (self._thetas[told] == EVERYTHING)
        self.precisions[told[is_empty]] = MAX_PRECISION
        np.minimum.at(self.precisions, told, samples.precisions[has_a_say])
        np.minimum.at(self._thetas, groups, samples.thetas)
        owners = groups[samples.owners]
        below = samples.hashes < self._thetas[owners]
        self._add(owners[below], samples.hashes[below])

    def samples(self) -> Samples:
        """Return each group's hashes, theta and precision."""
        self._trim()
        facts = self._thetas[: self.size].copy(), self.precisions[: self.size].copy()
        return Samples(offsets_of(self._hashes.counts), frozen(self._hashes.sort()), *facts)

    def partials(self) -> pa.Array:
        return format.write(self.samples())

    def distinct_counts(self, confidence: float) -> Estimate:
        """Estimate each group's distinct count, with bounds at this confidence."""
        self._trim()
        return bounded(self._hashes.counts, self._thetas[: self.size], confidence)

    def _add(self, groups: Array, hashes: Array) -> None:
        self._hashes.add(groups, hashes)
        if self._hashes.has_doubled and self._overfull().any():
            self._trim()

    def _overfull(self) -> Array:
        return self._hashes.counts > 1 << self.precisions[: self.size]

    def _trim(self) -> None:
        hashes, thetas = self._hashes.sort(), self._thetas[: self.size]
        starts, full = offsets_of(self._hashes.counts), np.flatnonzero(self._overfull())
        next_ones = hashes[starts[full] + (1 << self.precisions[full])]
        thetas[full] = np.minimum(thetas[full], next_ones)
        if not (below := hashes < np.repeat(thetas, self._hashes.counts)).all():
            self._hashes.keep(below)
