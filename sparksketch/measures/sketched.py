"""The measures that are sketches: one class for each way of showing one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
from pyarrow import types

from sparksketch.arrow.buffers import Columns, conformed, from_numpy, is_text
from sparksketch.hashing.murmur import EMPTY_MARKER
from sparksketch.hashing.values import Values
from sparksketch.measures.measure import Measure, Output, Presented, spark_functions
from sparksketch.naming import unique_names
from sparksketch.sketches.protocol import Estimate, GroupStates, Ranking, Sketch

if TYPE_CHECKING:
    from pyspark.sql import Column

BOUNDED = Estimate._fields  # estimate, lower, upper


def bounded_type(amount: pa.DataType) -> pa.StructType:
    """Return the type struct<estimate, lower, upper>, with fields of the given type."""
    return pa.struct([(name, amount) for name in BOUNDED])


def bounded_columns(found: Estimate) -> Columns:
    """Convert estimates to the Arrow columns estimate, lower and upper."""
    return {name: from_numpy(numbers) for name, numbers in found._asdict().items()}


def entry_type(item: pa.DataType, amount: pa.DataType) -> pa.StructType:
    """Return the type of one top value: struct<item, estimate, lower, upper, guaranteed>."""
    return pa.struct([("item", item), *bounded_type(amount), ("guaranteed", pa.bool_())])


def entry_columns(ranking: Ranking) -> Columns:
    """Convert a ranking to an Arrow column for each field of `entry_type`."""
    amounts = bounded_columns(Estimate(ranking.estimates, ranking.lower, ranking.upper))
    return {"item": ranking.items, **amounts, "guaranteed": from_numpy(ranking.guaranteed)}


def _outputs(kind: pa.StructType) -> list[Output]:
    return [Output(field.name, field.type) for field in kind]


@dataclass(frozen=True, kw_only=True)
class SketchMeasure(Measure):
    """A sketch, shown as its bytes. The subclasses show what it says."""

    sketch: Sketch

    portable: ClassVar[bool] = True  # its hashes must match those of other data
    takes_rows: ClassVar[bool] = True  # a list of columns reaches the sketch as named rows

    @property
    def ignores_order(self) -> bool:
        return self.sketch.ignores_order

    @property
    def ignores_repeats(self) -> bool:
        return self.sketch.ignores_repeats

    def states(self) -> GroupStates:
        return self.sketch.groups()

    def outputs(self) -> list[Output]:
        return [Output("sketch", pa.binary())]

    def present(self, states: Any) -> Presented:
        return Presented({"sketch": states.partials()})

    def jvm_form(self, columns: Mapping[str, Column]) -> Column | None:
        aggregate = self.sketch.jvm_aggregate()
        if aggregate is None or self.weight is not None or len(self.inputs) != 1:
            return None
        value = hashed_form(columns[self.inputs[0].column], self.inputs[0].type)
        if value is None:
            return None
        F = spark_functions()
        if not hasattr(F, aggregate.function):  # it came with a later Spark
            return None
        options = map(F.lit, aggregate.options)
        return F.call_function(aggregate.function, self.jvm_input(columns, value), *options)

    @property
    def jvm_bytes(self) -> int:
        aggregate = self.sketch.jvm_aggregate()
        return aggregate.nbytes if aggregate else 0

    @property
    def item_type(self) -> pa.DataType:
        """The input's type, or a struct with a field for each."""
        if len(self.inputs) == 1 and not self.as_rows:
            return self.inputs[0].type
        names = unique_names((given.label, True) for given in self.inputs)
        return pa.struct([(n, given.type) for n, given in zip(names, self.inputs, strict=True)])

    def item_outputs(self) -> list[Output]:
        """Describe an output column for each input's values."""
        return [Output(f"item{i}", g.type, shows=(g,)) for i, g in enumerate(self.inputs)]

    def item_columns(self, items: pa.Array) -> Columns:
        """Split the items that a sketch stores into the columns of `item_outputs`."""
        if len(self.inputs) == 1 or types.is_null(items.type):  # null if the sketches were empty
            return {f"item{i}": items for i in range(len(self.inputs))}
        return {f"item{i}": column for i, column in enumerate(items.flatten())}


def hashed_form(column: Column, kind: pa.DataType) -> Column | None:
    """Convert a Column to a long or binary with the bytes that our kernels hash, or give None."""
    F = spark_functions()
    if types.is_integer(kind) or types.is_boolean(kind):
        return column.cast("long")
    if types.is_date(kind):
        return F.unix_date(column).cast("long")
    if types.is_timestamp(kind) and kind.tz:
        return F.unix_micros(column)
    if is_text(kind):
        empty = F.octet_length(column) == 0
        return F.when(empty, F.lit(bytearray(EMPTY_MARKER))).otherwise(column.cast("binary"))
    return None


@dataclass(frozen=True, kw_only=True)
class DistinctCount(SketchMeasure):
    """A distinct count as estimate, lower and upper, from groups that have `distinct_counts`."""

    confidence: float = 0.95

    portable = takes_rows = False

    def outputs(self) -> list[Output]:
        return _outputs(bounded_type(pa.int64()))

    def present(self, states: Any) -> Presented:
        return Presented(bounded_columns(states.distinct_counts(self.confidence)))


@dataclass(frozen=True, kw_only=True)
class TopValues(SketchMeasure):
    """A row for each of the best values: rank, item…, estimate, lower, upper, guaranteed."""

    k: int | None = None  # by default, the sketch's

    portable = takes_rows = False

    @property
    def amount_type(self) -> pa.DataType:
        """The type of the counts: a double if the weights may be fractions, and else a long."""
        kind = self.weight.type if self.weight and self.sketch.fractional_weights else pa.int64()
        fractional = types.is_floating(kind) or getattr(kind, "scale", 0) > 0
        return pa.float64() if fractional else pa.int64()

    def outputs(self) -> list[Output]:
        _, *rest = _outputs(entry_type(pa.null(), self.amount_type))
        return [Output("rank", pa.int32()), *self.item_outputs(), *rest]

    def present(self, states: Any) -> Presented:
        ranking = states.ranking(self.k)
        columns = entry_columns(ranking)
        items = self.item_columns(columns.pop("item"))
        return Presented({"rank": from_numpy(ranking.ranks), **items, **columns}, ranking.groups)


@dataclass(frozen=True, kw_only=True)
class TopList(TopValues):
    """Each group's best values in one column, as a list of `entry_type` with the best first."""

    def outputs(self) -> list[Output]:
        entries = pa.list_(entry_type(self.item_type, self.amount_type))
        return [Output("top", entries, shows=self.inputs, within="item")]

    def present(self, states: Any) -> Presented:
        ranking = states.ranking(self.k)
        columns = entry_columns(ranking._replace(items=conformed(ranking.items, self.item_type)))
        entries = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        starts = np.searchsorted(ranking.groups, np.arange(states.size + 1))
        return Presented({"top": pa.LargeListArray.from_arrays(from_numpy(starts), entries)})


@dataclass(frozen=True, kw_only=True)
class SampleList(SketchMeasure):
    """A list of the values or rows that a reservoir has drawn, in the order drawn."""

    portable = False

    def outputs(self) -> list[Output]:
        return [Output("sample", pa.list_(self.item_type), shows=self.inputs, within="")]

    def present(self, states: Any) -> Presented:
        drawn = states.sample()
        rows = conformed(drawn.rows, self.item_type)
        return Presented({"sample": pa.LargeListArray.from_arrays(from_numpy(drawn.starts), rows)})


@dataclass(frozen=True, kw_only=True)
class Frequencies(SketchMeasure):
    """A row for each group and given item, from a Count-Min: item…, estimate, lower, upper."""

    items: Sequence[pa.Array] = ()  # a column for each input, read as its type

    takes_rows = False

    def outputs(self) -> list[Output]:
        # An item that is too wide for the column keeps a type of its own.
        pairs = zip(self.item_outputs(), self.items, strict=True)
        items = [replace(output, type=column.type) for output, column in pairs]
        return [*items, *_outputs(bounded_type(pa.int64()))]

    def present(self, states: Any) -> Presented:
        hashes = Values.of_columns([Values(column) for column in self.items]).hashes
        groups, rows = np.divmod(np.arange(states.size * len(hashes)), max(len(hashes), 1))
        items = {f"item{i}": column.take(from_numpy(rows)) for i, column in enumerate(self.items)}
        amounts = bounded_columns(Estimate(*states.bounded(hashes[rows], groups)))
        return Presented(items | amounts, groups)
