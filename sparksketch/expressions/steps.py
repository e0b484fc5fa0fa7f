"""What a scan does to a batch before it computes the outputs: filter, join, explode, unite."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import (
    Array,
    Columns,
    decoded,
    from_numpy,
    offsets_of,
    row_bytes,
)
from sparksketch.arrow.indexing import taken, true_rows
from sparksketch.arrow.slices import as_array
from sparksketch.expressions.nested import elements_of
from sparksketch.expressions.tables import Table
from sparksketch.expressions.tree import Expression, evaluate, evaluate_all, fields_of
from sparksketch.hashing.values import Values, values_of
from sparksketch.sketches.protocol import Origin

MOST_ROWS, MOST_BYTES = 131_072, 16 << 20  # of a batch whose rows a step has multiplied or widened


class Rows(NamedTuple):
    """A batch of columns, and where its rows stand in their file."""

    columns: Columns  # plain strings may be `Slices`
    size: int
    origin: Origin

    def passing(self, mask: Array, wanted: Set[str]) -> Rows:
        """Keep the rows where the mask is true. Only the wanted columns are sure to remain."""
        return self.at(np.flatnonzero(mask), wanted)

    def at(self, passed: Array, wanted: Set[str]) -> Rows:
        """Keep the rows with these ascending numbers, as `passing` does."""
        if len(passed) == self.size:
            return self
        columns = {name: taken(c, passed) for name, c in self.columns.items() if name in wanted}
        return Rows(columns, len(passed), self.origin.select(passed))

    def adding(self, columns: Columns) -> Rows:
        """Return the same rows with these columns added."""
        return self._replace(columns=self.columns | columns)

    def repeated(self, counts: Array, wanted: Set[str], width: int) -> Iterator[Copies]:
        """Repeat row i counts[i] times, in batches with room for `width` more bytes a row."""
        columns = {name: as_array(c) for name, c in self.columns.items() if name in wanted}
        widths = sum(map(row_bytes, columns.values()), np.full(self.size, width))
        before = offsets_of(counts * np.maximum(widths, MOST_BYTES // MOST_ROWS))
        starts = offsets_of(counts)
        cuts = np.interp(np.arange(0, before[-1], MOST_BYTES), before, starts).astype(np.int64)
        for first, end in pairwise(np.unique([*cuts, starts[-1]])):
            low, high = np.searchsorted(starts, [first, end - 1], "right")
            spans = np.diff(np.clip(starts[low - 1 : high + 1], first, end))
            sources = np.repeat(np.arange(low - 1, high), spans)
            ordinals = np.arange(first, end) - starts[sources]
            copies = {name: taken(column, sources) for name, column in columns.items()}
            yield Copies(
                Rows(copies, len(sources), self.origin.copied(sources, ordinals)), sources, ordinals
            )


class Copies(NamedTuple):
    """Copies of the rows of a batch."""

    rows: Rows
    sources: Array  # which row each is a copy of
    ordinals: Array  # and which of its copies, from 0


@dataclass(frozen=True)
class Keep:
    """A step that keeps the rows for which a condition is true."""

    condition: Expression
    is_optional: bool = False  # later steps drop the same rows, so it is only there to save work

    @property
    def expressions(self) -> Sequence[Expression]:
        """The expressions that the step computes from its input."""
        return [self.condition]

    def apply(self, rows: Rows, wanted: Set[str]) -> Iterator[Rows]:
        """Yield the rows of a batch that pass. `wanted` names the columns used later."""
        yield rows.at(true_rows(evaluate(self.condition, rows.columns, rows.size)), wanted)


@dataclass(frozen=True)
class Join:
    """A join on equal keys to a table."""

    kind: str  # "inner", "left", "semi", "anti", "not in", or "exists" to add a column that says so
    expressions: Sequence[Expression]  # the keys
    table: Table
    names: Sequence[str]  # of the columns that it adds

    def apply(self, rows: Rows, wanted: Set[str]) -> Iterator[Rows]:
        """Join a batch to the table, yielding batches. `wanted` names the columns used later."""
        table = self.table
        computed = evaluate_all(self.expressions, rows.columns, rows.size, keeps_slices=True)
        keys = Values.together(list(map(values_of, computed)))
        numbers = table.find(keys)
        found = numbers >= 0
        if self.kind == "exists":
            yield rows.adding({self.names[0]: from_numpy(found)})
        elif self.kind in ("semi", "anti"):
            yield rows.passing(found if self.kind == "semi" else ~found, wanted)
        elif self.kind == "not in":
            # With a null on either side the result is unknown, unless the table is empty.
            known = True if keys.complete is None or not table.keys.size else keys.complete
            yield rows.passing(~found & known & (not table.has_null_key), wanted)
        elif table.starts is not None or table.widest * rows.size > 4 * MOST_BYTES:
            firsts, counts = numbers, np.ones_like(numbers)
            if table.starts is not None:
                firsts = table.starts[numbers]
                counts = table.starts[numbers + 1] - firsts
            counts = np.where(found, counts, int(self.kind == "left"))
            for copies in rows.repeated(counts, wanted, table.widest):
                places = firsts[copies.sources] + copies.ordinals
                matched = found[copies.sources] if self.kind == "left" else None
                yield self._matched(copies.rows, places, matched, wanted)
        elif self.kind == "left":
            yield self._matched(rows, numbers, found, wanted)
        elif found.all():
            yield self._matched(rows, numbers, None, wanted)
        else:
            passed = np.flatnonzero(found)
            yield self._matched(rows.at(passed, wanted), numbers[passed], None, wanted)

    def _matched(self, rows: Rows, places: Array, found: Array | None, wanted: Set[str]) -> Rows:
        names = [name for name in self.names if name in wanted]
        return rows.adding({name: self.table.column_at(name, places, found) for name in names})


@dataclass(frozen=True)
class Explode:
    """A step that makes a row for each element of an array, or each entry of a map."""

    collection: Expression
    names: Sequence[str]  # of any position, and then the element, or the key and the value
    has_position: bool
    outer: bool  # a row with no elements gives one of nulls

    @property
    def expressions(self) -> Sequence[Expression]:
        """The expressions that the step computes from its input."""
        return [self.collection]

    def apply(self, rows: Rows, wanted: Set[str]) -> Iterator[Rows]:
        """Explode a batch into bounded batches. `wanted` names the columns used later."""
        values = decoded(evaluate(self.collection, rows.columns, rows.size))
        offsets, elements = elements_of(values)
        parts = elements.flatten() if pa.types.is_map(values.type) else [elements]
        lengths = np.diff(offsets)
        for copies in rows.repeated(np.maximum(lengths, self.outer), wanted, 0):
            valid = lengths[copies.sources] > 0 if self.outer else None
            places = from_numpy(offsets[copies.sources] + copies.ordinals, valid)
            position = [from_numpy(copies.ordinals.astype(np.int32), valid)] * self.has_position
            added = [*position, *(part.take(places) for part in parts)]
            yield copies.rows.adding(dict(zip(self.names, added, strict=True)))


class Side(NamedTuple):
    """One side of a union: its steps, and the columns that it then computes."""

    steps: Sequence[Step]
    outputs: Mapping[str, Expression]


@dataclass(frozen=True)
class Union:
    """A step that sends the same rows through each of some sides. Only their outputs remain."""

    sides: Sequence[Side]

    @property
    def expressions(self) -> Sequence[Expression]:
        """The expressions that the sides compute."""
        steps = [step for side in self.sides for step in side.steps]
        outputs = [output for side in self.sides for output in side.outputs.values()]
        return [*outputs, *(part for step in steps for part in step.expressions)]

    def apply(self, rows: Rows, wanted: Set[str]) -> Iterator[Rows]:
        """Yield each side's rows, with the origins that a read of its own would give them."""
        for number, (steps, outputs) in enumerate(self.sides):
            expressions = list(outputs.values())
            own = rows._replace(origin=replace(rows.origin, mention=rows.origin.mention + number))
            for found in through(steps, expressions, [own]):
                columns = evaluate_all(expressions, found.columns, found.size, keeps_slices=True)
                yield found._replace(columns=dict(zip(outputs, columns, strict=True)))


Step: TypeAlias = Keep | Join | Explode | Union


def columns_needed(steps: Iterable[Step], outputs: Iterable[Expression]) -> set[str]:
    """Name the columns that the steps or outputs read, including those that a step adds."""
    return set(fields_of(*outputs, *(part for step in steps for part in step.expressions)))


def through(
    steps: Sequence[Step], outputs: Sequence[Expression], batches: Iterable[Rows]
) -> Iterable[Rows]:
    """Run batches through the steps, dropping empty ones and keeping what the outputs read."""
    for i, step in enumerate(steps):
        batches = _applied(step, columns_needed(steps[i + 1 :], outputs), batches)
    return batches


def _applied(step: Step, wanted: Set[str], batches: Iterable[Rows]) -> Iterator[Rows]:
    return (rows for batch in batches for rows in step.apply(batch, wanted) if rows.size)
