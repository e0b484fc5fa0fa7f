"""A query: what to measure, for which groups, and the columns that come of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from sparksketch.arrow.buffers import Columns, from_numpy
from sparksketch.measures.distinct import EstimatedCount, ExactCount
from sparksketch.measures.measure import Input, Measure, Output
from sparksketch.parquet.reader import Chunk
from sparksketch.values.identities import is_number

if TYPE_CHECKING:
    from sparksketch.engine.groups.table import GroupTable

MEMORY_CAP = 64 << 20  # a task sends on its groups when their states hold this much
MOST_GROUPS = 20_000  # that are merged on the driver, with their subtotals

# Partial results have these two columns, then the keys, then each measure's state.
KEY_HASH = "key_hash"  # equal for the rows of one group
ORDER = "task_order"  # merging in this order makes a top-k repeatable
GROUPING_ID = Input("grouping_id", "grouping_id", pa.int64())


class Finish(NamedTuple):
    """How merged groups become rows: the result's columns, and the function that makes them."""

    outputs: Sequence[Output]
    present: Callable[[GroupTable], Columns]

    @property
    def schema(self) -> pa.Schema:
        """The schema of the columns that `present` gives."""
        return pa.schema([(output.name, output.type) for output in self.outputs])


@dataclass(frozen=True)
class Query:
    """Measures, by name, for each group of the keys. With no keys there is one group."""

    measures: Mapping[str, Measure]
    keys: Sequence[Input] = ()
    subtotals: str | None = None  # "rollup" or "cube"
    prepare: Callable[[Iterator[Chunk]], Iterator[Chunk]] | None = None  # changes a task's rows
    memory_cap: int = field(default_factory=lambda: MEMORY_CAP)
    most_groups: int = field(default_factory=lambda: MOST_GROUPS)

    @property
    def key_outputs(self) -> list[Output]:
        """The keys' columns, in partial and final results."""
        return [Output(f"key{i}", key.type, shows=(key,)) for i, key in enumerate(self.keys)]

    @property
    def merging(self) -> Query:
        """The query as it is merged: with subtotals, the grouping id is one more key."""
        if not self.subtotals:
            return self
        return replace(self, keys=(*self.keys, GROUPING_ID), subtotals=None)

    @cached_property
    def slice_cap(self) -> int:
        """The most bytes for a table that holds distinct values, or one slice of a shuffle."""
        kinds = [[given.type for given in m.inputs] for m in self.exact_counts.values()]
        # Bytes are copied more often on their way, and so are the values of several counts.
        is_lean = len(kinds) <= 1 and all(map(is_number, kinds))
        return self.memory_cap * 7 // 4 if is_lean else self.memory_cap

    @property
    def inputs(self) -> list[Input]:
        """The columns that the keys and the measures read."""
        found = list(self.keys)
        for measure in self.measures.values():
            found += filter(None, [*measure.inputs, measure.weight, measure.condition])
        return found

    @cached_property
    def exact_counts(self) -> dict[str, ExactCount]:
        """The measures that are exact distinct counts, by name."""
        return {name: m for name, m in self.measures.items() if isinstance(m, ExactCount)}

    @property
    def is_unbounded(self) -> bool:
        """Whether its states grow with the data, by having groups or sets of distinct values."""
        return bool(self.keys) or not all(m.is_tallied for m in self.exact_counts.values())

    @property
    def distinct_counts(self) -> dict[str, Measure]:
        """The measures that are distinct counts of rows, exact or estimated, by name."""
        kinds = ExactCount, EstimatedCount
        return {name: m for name, m in self.measures.items() if isinstance(m, kinds)}

    @property
    def tallied(self) -> Query:
        """The query as it is merged once each slice has counted its share of the exact counts."""
        tallies = {name: replace(m, is_tallied=True) for name, m in self.exact_counts.items()}
        return replace(self, measures={**self.measures, **tallies})

    def prepared(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Return a task's chunks as the measures are to see them."""
        chunks = self.prepare(chunks) if self.prepare else chunks
        if not self.exact_counts:
            return chunks
        return (part for chunk in chunks for part in chunk.decodable_parts())

    @property
    def ignores_repeats(self) -> bool:
        """Whether a row changes nothing if it equals an earlier one, or has only nulls."""
        return not (self.keys or self.prepare) and all(
            m.ignores_repeats for m in self.measures.values()
        )

    @property
    def ignores_duplicates(self) -> bool:
        """Whether the answer is the same however many times each row occurs."""
        return not self.prepare and all(m.ignores_duplicates for m in self.measures.values())

    def grouping_ids(self) -> list[int]:
        """List the subtotals' ids. As in Spark, a set bit is a key left out, the last in bit 0."""
        if self.subtotals == "cube":
            return list(range(1, 1 << len(self.keys)))
        return [(2 << i) - 1 for i in range(len(self.keys))] if self.subtotals else []

    @property
    def partial_schema(self) -> pa.Schema:
        """The schema of the partial results that tasks send on."""
        keys = [(output.name, output.type) for output in self.key_outputs]
        states = [(state_column(name), m.partial_type) for name, m in self.measures.items()]
        return pa.schema([(KEY_HASH, pa.int64()), (ORDER, pa.int64()), *keys, *states])

    @property
    def finish(self) -> Finish:
        """The usual way to make the result: the keys, then what each measure presents."""
        outputs = [
            replace(output, name=output_column(name, output.name))
            for name, measure in self.measures.items()
            for output in measure.outputs()
        ]
        return Finish([*self.merging.key_outputs, *outputs], _presented)


def state_column(measure: str) -> str:
    """Return the name of the column that holds a measure's state in partial results."""
    return f"{measure}_state"


def output_column(measure: str, output: str) -> str:
    """Name one of a measure's columns in a result. A query's only measure may be unnamed."""
    return f"{measure}_{output}" if measure else output


def _presented(table: GroupTable) -> Columns:
    """Return the result's columns. One measure at most may have several rows for a group."""
    shown = {name: m.present(table.states[name]) for name, m in table.query.measures.items()}
    groups = next((part.groups for part in shown.values() if part.groups is not None), None)

    def repeated(column: pa.Array) -> pa.Array:
        return column if groups is None else column.take(from_numpy(groups))

    columns = {name: repeated(key) for name, key in table.keys().items()}
    for name, part in shown.items():
        for output, array in part.columns.items():
            columns[output_column(name, output)] = repeated(array) if part.groups is None else array
    return columns
