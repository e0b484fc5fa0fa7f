"""The measures that count the distinct values of rows, by a sketch or exactly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, fixed_view, from_numpy, grown, valid_mask
from sparksketch.measures.exact import Count, Counts, present_rows
from sparksketch.measures.measure import Measure, Output, Presented, spark_functions
from sparksketch.measures.sketched import DistinctCount, hashed_form
from sparksketch.measures.value_sets import ValueSets
from sparksketch.sketches.hll import HyperLogLog
from sparksketch.sketches.hll.counting import PARTIAL_TYPE, CountingGroups
from sparksketch.sketches.hll.format import sparse_limit
from sparksketch.sketches.protocol import Batch, Estimate, GroupStates
from sparksketch.sketches.theta import Theta

if TYPE_CHECKING:
    from pyspark.sql import Column


def spark_counts_small_sets() -> bool:
    """Say whether Spark has a sketch that counts a small set exactly. That came with Spark 4.1."""
    return hasattr(spark_functions(), Theta().jvm_aggregate().function)


class _Estimates(GroupStates):
    """Sketches, each with its number of rows, and any count that Spark is sure of."""

    def __init__(self, sketches: Any, is_capped: bool) -> None:
        self.sketches, self.rows, self.is_capped = sketches, Counts(skip_nulls=True), is_capped
        self._at_least = np.zeros(0, np.int64)

    @property
    def nbytes(self) -> int:
        return int(self.sketches.nbytes + self.rows.nbytes + 8 * self.size)

    def resize(self, size: int) -> None:
        self.sketches.resize(size)
        self.rows.resize(size)
        self._at_least, self.size = grown(self._at_least, size, 0), size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        self.sketches.absorb(batch, groups)
        if self.is_capped:
            self.rows.absorb(batch, groups)

    def partials(self) -> pa.Array:
        at_least = from_numpy(self._at_least[: self.size])
        fields = [self.sketches.partials(), self.rows.partials(), at_least]
        return pa.StructArray.from_arrays(fields, ["sketch", "rows", "at_least"])

    def absorb_partials(self, partials: pa.Array, groups: Array) -> None:
        sketches, rows, at_least = partials.flatten()
        self.sketches.absorb_partials(sketches, groups)
        self.rows.absorb_partials(rows, groups)
        known = np.flatnonzero(fixed_view(at_least, np.int64) * valid_mask(at_least))
        np.maximum.at(self._at_least, groups[known], fixed_view(at_least, np.int64)[known])

    def distinct_counts(self, confidence: float) -> Estimate:
        found = self.sketches.distinct_counts(confidence)
        estimate, lower, upper = (np.maximum(n, self._at_least[: self.size]) for n in found)
        if not self.is_capped:
            return Estimate(estimate, lower, upper)
        # Only a certain count may equal the rows, since that says that no value is repeated.
        most = self.rows.counts - (lower < upper)
        upper = np.minimum(upper, self.rows.counts)
        return Estimate(np.minimum(estimate, most), np.minimum(lower, most), upper)


@dataclass(frozen=True, kw_only=True)
class EstimatedCount(DistinctCount):
    """A distinct count from a sketch of some rows. A HyperLogLog's is exact while it is sparse."""

    is_capped: bool = True  # by the rows that it counted, which may leave out some repeats
    may_use_jvm: bool = True

    @property
    def _precision(self) -> int | None:
        return self.sketch.precision if type(self.sketch) is HyperLogLog else None

    def states(self) -> GroupStates:
        precision = self._precision
        sketches = CountingGroups(precision) if precision else self.sketch.groups()
        return _Estimates(sketches, self.is_capped)

    @property
    def partial_type(self) -> pa.DataType:
        sketch = PARTIAL_TYPE if self._precision else pa.binary()
        return pa.struct([("sketch", sketch), ("rows", pa.int64()), ("at_least", pa.int64())])

    def jvm_form(self, columns: Mapping[str, Column]) -> Column | None:
        if not self.may_use_jvm or (sketch := super().jvm_form(columns)) is None:
            return None
        F = spark_functions()
        rows = at_least = F.lit(0).cast("long")
        if self.is_capped:
            rows = Count(inputs=self.inputs, condition=self.condition).jvm_form(columns)
        if self._precision:
            blanks = [F.lit(None).cast("binary").alias(name) for name in ("entries", "registers")]
            sketch = F.struct(sketch.alias("sketch"), *blanks)
        if self._precision and spark_counts_small_sets():
            # Two values may share a coupon, but a Theta sketch of so few keeps all their hashes.
            (given,), limit = self.inputs, sparse_limit(self._precision)
            values = self.jvm_input(columns, hashed_form(columns[given.column], given.type))
            count = F.theta_sketch_estimate(F.theta_sketch_agg(values, max(limit.bit_length(), 4)))
            at_least = F.when(count <= limit, count)
        return F.struct(sketch.alias("sketch"), rows.alias("rows"), at_least.alias("at_least"))

    @property
    def jvm_bytes(self) -> int:
        has_theta = self._precision and spark_counts_small_sets()
        return super().jvm_bytes * (2 if has_theta else 1)


@dataclass(frozen=True, kw_only=True)
class CountState(EstimatedCount):
    """An estimated count that shows its state, so that a `MergedCount` can go on with it."""

    may_use_jvm: bool = False

    def outputs(self) -> list[Output]:
        return [Output("value", self.partial_type)]

    def present(self, states: GroupStates) -> Presented:
        return Presented({"value": states.partials()})


class _MergedEstimates(_Estimates):
    def absorb(self, batch: Batch, groups: Array | None) -> None:
        states, owners = present_rows(batch, groups)
        if len(states):
            self.absorb_partials(states, owners)


@dataclass(frozen=True, kw_only=True)
class MergedCount(EstimatedCount):
    """The distinct count of all the values that went into a column of `CountState` results."""

    may_use_jvm: bool = False

    def states(self) -> GroupStates:
        assert self._precision
        return _MergedEstimates(CountingGroups(self._precision), self.is_capped)


@dataclass(frozen=True, kw_only=True)
class ExactCount(Measure):
    """`count(DISTINCT …)` of the inputs. Only the scan computes it."""

    is_tallied: bool = False  # its states are counts of sets that share no value, and not the sets

    @property
    def ignores_order(self) -> bool:
        return True

    @property
    def ignores_repeats(self) -> bool:
        return True

    def states(self) -> GroupStates:
        kinds = [given.type for given in self.inputs]
        return Counts(skip_nulls=True) if self.is_tallied else ValueSets(kinds)

    def outputs(self) -> list[Output]:
        return [Output("value", pa.int64())]

    def present(self, states: ValueSets | Counts) -> Presented:
        return Presented({"value": from_numpy(states.counts)})

    @property
    def partial_type(self) -> pa.DataType:
        """The type of a tally. The sets themselves never travel in a DataFrame's column."""
        return pa.int64()
