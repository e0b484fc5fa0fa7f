"""The groups that a task has met, each with a state for each measure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import (
    Array,
    Columns,
    concatenated_arrays,
    from_numpy,
    valid_mask,
)
from sparksketch.arrow.indexing import add_each, look_up, true_rows
from sparksketch.engine.groups.key_codes import KeyCodes
from sparksketch.engine.query import KEY_HASH, ORDER, Query, state_column
from sparksketch.errors import Unscannable
from sparksketch.hashing.convert import to_weights
from sparksketch.hashing.values import Values
from sparksketch.measures.measure import Input, Measure
from sparksketch.measures.value_sets import ValueSets
from sparksketch.parquet.reader import Chunk
from sparksketch.sketches.protocol import Batch
from sparksketch.values.identities import NumberedIdentities, row_identities
from sparksketch.values.index import HashIndex
from sparksketch.values.items import plain_items


def key_hashes(keys: Iterable[pa.Array]) -> Array:
    """Hash each row of these key columns, as a GroupTable does."""
    return Values.together([Values(key) for key in keys]).hashes


def index_of(keys: Iterable[pa.Array]) -> HashIndex:
    """Build an index that numbers the distinct rows of these key columns by their hashes."""
    index = HashIndex()
    index.assign(key_hashes(keys))
    return index


class GroupTable:
    """A task's groups, whether one or millions. `states` has each measure's states, by its name."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.states: dict[str, Any] = {name: m.states() for name, m in query.measures.items()}
        self.size = 0
        self._index = HashIndex()
        self._codes = KeyCodes()
        self._keys: list[list[pa.Array]] = []
        self._key_bytes = 0
        self.value_sets = {n: s for n, s in self.states.items() if isinstance(s, ValueSets)}
        # Two integers never share a hash. Other keys could, which an exact count must notice.
        kinds = [key.type for key in query.keys]
        is_safe = len(kinds) == 1 and pa.types.is_integer(kinds[0])
        self._identities = NumberedIdentities() if query.exact_counts and not is_safe else None
        if not query.keys:
            self._resize(1)

    @property
    def nbytes(self) -> int:
        """The approximate memory in use, in bytes."""
        parts = [self._index, *self.states.values(), *filter(None, [self._identities])]
        return self._key_bytes + sum(part.nbytes for part in parts)

    @property
    def full(self) -> bool:
        """Whether the groups have outgrown the memory cap, and so must be sent on."""
        return self.query.is_unbounded and self.nbytes > self.query.memory_cap

    @property
    def key_hashes(self) -> Array:
        """A 64-bit hash of each group's keys, which is the same in every task."""
        return self._index.hashes[:, 1] if self.query.keys else np.zeros(1, np.uint64)

    def keys(self) -> Columns:
        """Return each group's keys, under the names of `Query.key_outputs`."""
        return {
            output.name: concatenated_arrays([part[i] for part in self._keys], output.type)
            for i, output in enumerate(self.query.key_outputs)
        }

    def absorb(self, chunk: Chunk) -> None:
        """Add a chunk's rows to their groups' states, and start a group for each new key."""
        keys = [chunk.columns[key.column] for key in self.query.keys]
        groups: Array | None
        if len(keys) == 1:
            groups = self._codes.groups(keys[0], lambda key: self.groups_of([key]))
        else:
            groups = self.groups_of(keys) if keys else None
        inputs = _SharedInputs(chunk, groups, self.size)
        for name, measure in sorted(self.query.measures.items(), key=_sharing_order):
            rows = inputs.passing(measure.condition)
            if rows is None or len(rows):
                self.states[name].absorb(inputs.batch(measure), inputs.groups(measure.condition))

    def merge(self, partials: Mapping[str, pa.Array]) -> None:
        """Merge partial results into the states of their groups."""
        states = {name: partials[state_column(name)] for name in self.states}
        rows = len(next(iter(states.values())))
        if not rows:
            return
        keys = [Values(partials[output.name]) for output in self.query.key_outputs]
        groups = self.groups_of(keys) if keys else np.zeros(rows, np.int32)
        for name, state in self.states.items():
            if self.query.exact_counts and states[name].null_count:  # beside a slice's tallies
                if len(known := states[name].drop_null()):
                    state.absorb_partials(known, groups[valid_mask(states[name])])
            else:
                state.absorb_partials(states[name], groups)

    def partials(self, order: int) -> Columns:
        """Return the partial results: a row for each group, in `Query.partial_schema`."""
        return {
            KEY_HASH: from_numpy(self.key_hashes.view(np.int64)),
            ORDER: from_numpy(np.full(self.size, order)),
            **self.keys(),
            **{state_column(name): state.partials() for name, state in self.states.items()},
        }

    def groups_of(self, keys: list[Values]) -> Array:
        """Return the number of each row's group, and start a group for each new key."""
        if len(keys) == 1 and keys[0].tally:  # look up each dictionary entry once
            return keys[0].spread(self.groups_of([keys[0].tally.entries]))
        groups, new = self._index.assign(Values.together(keys).hashes)
        kinds = [key.type for key in self.query.keys]
        if self._identities:
            rows = row_identities([key.array for key in keys], kinds)
            if not self._identities.match(rows, groups, new):
                raise Unscannable("the keys of two groups have the same hash")
        if len(new):
            self._keys.append([plain_items(key.take(new)) for key in keys])
            self._key_bytes += sum(key.nbytes for key in self._keys[-1])
            self._resize(self._index.size)
        return groups

    def _resize(self, size: int) -> None:
        self.size = size
        for state in self.states.values():
            state.resize(size)


def _sharing_order(named: tuple[str, Measure]) -> tuple[bool, bool]:
    """Put first the measures that hash all rows in full, so that the others can reuse that."""
    return named[1].condition is not None, named[1].ignores_repeats


class _SharedInputs:
    """A chunk's values for each measure, with every filter applied and every hash taken once."""

    def __init__(self, chunk: Chunk, groups: Array | None, size: int) -> None:
        self.chunk, self._size = chunk, size
        self._groups: dict[Input | None, Array | None] = {None: groups}
        self._sizes: dict[Input | None, Array] = {}
        self._rows: dict[Input | None, Array] = {}
        self._values: dict[Any, Values] = {}
        self._weights: dict[Any, Array] = {}

    def passing(self, condition: Input | None) -> Array | None:
        """Return the numbers of the rows that pass, or None if there is no condition."""
        if condition is not None and condition not in self._rows:
            self._rows[condition] = true_rows(self.chunk.columns[condition.column].array)
        return self._rows[condition] if condition else None

    def groups(self, condition: Input | None) -> Array | None:
        """Return the group of each row that passes, or None if there is only one group."""
        if (every := self._groups[None]) is not None and condition not in self._groups:
            self._groups[condition] = look_up(every, self._rows[condition])
        return self._groups.get(condition)

    def _group_sizes(self, condition: Input | None, groups: Array) -> Array:
        if condition not in self._sizes:
            self._sizes[condition] = np.zeros(self._size, np.int64)
            add_each(groups, self._sizes[condition])
        return self._sizes[condition]

    def batch(self, measure: Measure) -> Batch:
        """Return the rows that pass the measure's condition, in the form that its states take."""
        rows, origin = self.passing(measure.condition), self.chunk.origin
        key = measure.inputs, measure.as_rows, measure.condition
        if key not in self._values:
            count = self.chunk.rows if rows is None else len(rows)
            parts = [self._column(given, measure.condition) for given in measure.inputs]
            if measure.as_rows:
                self._values[key] = Values.of_columns(parts, [i.label for i in measure.inputs])
            else:
                self._values[key] = Values.together(
                    parts or [Values(pa.Array.from_buffers(pa.null(), count, [None]))]
                )
        weighing = measure.weight, measure.condition
        if measure.weight and weighing not in self._weights:
            self._weights[weighing] = to_weights(
                self._column(measure.weight, measure.condition).array
            )
        if origin and rows is not None:
            origin = origin.select(rows)
        groups, sizes = self.groups(measure.condition), None
        if groups is not None and 4 * self._size < len(groups):
            sizes = partial(self._group_sizes, measure.condition, groups)
        return Batch(self._values[key], self._weights.get(weighing), origin, sizes)

    def _column(self, given: Input, condition: Input | None) -> Values:
        values, rows = self.chunk.columns[given.column], self.passing(condition)
        if rows is None:
            return values
        if (given.column, condition) not in self._values:
            self._values[given.column, condition] = values.select(rows)
        return self._values[given.column, condition]
