"""For each group, the key below which exactly its quota of rows fall.

A modest quota takes one pass, which keeps the lowest keys. A large one, or a fraction, takes two:
a histogram of the keys finds the bucket that holds the cutoff, and then only that bucket is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import (
    Array,
    Columns,
    columns_of,
    decoded,
    fixed_view,
    from_numpy,
    offsets_of,
)
from sparksketch.engine.groups.table import GroupTable, index_of, key_hashes
from sparksketch.engine.query import Finish, Query
from sparksketch.engine.routes.route import Route
from sparksketch.errors import SketchError
from sparksketch.hashing.convert import to_python, to_weights
from sparksketch.hashing.values import Values
from sparksketch.measures.measure import Input, Intermediate, Output
from sparksketch.parquet.reader import Chunk
from sparksketch.sketches.reservoir.priorities import (
    LowestKeys,
    Tokens,
    bars_of,
    draw,
    groups_at,
    keys_of_hashes,
)
from sparksketch.sketches.top_k.groups import MAX_CAPACITY, TopKGroups
from sparksketch.spark.results import collect_arrow
from sparksketch.values.index import HashIndex

MAX_GROUPS = 5_000_000  # the driver and each task hold a few numbers for each
ONE_PASS_QUOTA = 1_000_000
ONE_PASS_GROUP_QUOTA = 50_000
_NUMBER = Input("number", "", pa.float64())  # a row's key, or the bucket that its key is in
_NUMBERS = {  # the arrays of Cutoffs
    **dict.fromkeys(("counts", "quotas", "ranks"), pa.int64()),
    **dict.fromkeys(("last", "first_out"), pa.float64()),
}
Keys = list[pa.Array]  # each group's values, for each column of `by`


class Shares(NamedTuple):
    """A fraction for each of some groups. That of any other is 0."""

    keys: Keys
    fractions: list[Decimal]


@dataclass(frozen=True)
class Quota:
    """How many rows each group should give. With nothing set, its last key column says."""

    n: int | None = None
    fraction: Decimal | None = None  # as written, so that 0.35 of 90 is 31.5 and rounds up
    table: tuple[HashIndex, Array] | None = None
    shares: Shares | None = None

    @property
    def is_share(self) -> bool:
        """Whether it depends on how many rows a group has."""
        return self.fraction is not None or self.shares is not None

    @property
    def most(self) -> int | None:
        """The largest quota of any group, if that is known before they are counted."""
        return int(self.table[1].max(initial=0)) if self.table else self.n

    def of(self, keys: Keys, counts: Array) -> Array:
        """Return the quota of each of these groups, given how many rows each has."""
        if self.fraction is not None:
            return _share_of(counts, [self.fraction])
        if self.shares is not None:
            places = index_of(self.shares.keys).find(key_hashes(keys))
            listed = [*self.shares.fractions, Decimal(0)]
            return _share_of(counts, [listed[place] for place in places])
        if self.table is None:
            return np.minimum(fixed_view(keys[-1], np.int64) if self.n is None else self.n, counts)
        groups = Values.together([Values(key) for key in keys])
        places = self.table[0].find(groups.hashes)
        if (places < 0).any():
            (missing,) = to_python(groups.take(np.array([places.argmin()])))
            raise SketchError(f"the group {missing!r} has no quota in n; give it one, or 0")
        return np.minimum(self.table[1][places], counts)


def _share_of(counts: Array, fractions: Sequence[Decimal]) -> Array:
    """Multiply each count by its fraction in exact arithmetic, rounding half up."""
    ratios = [fraction.as_integer_ratio() for fraction in fractions]
    above, below = np.array(ratios, object).reshape(-1, 2).T
    return ((2 * above * counts.astype(object) + below) // (2 * below)).astype(np.int64)


@dataclass(frozen=True)
class Keying:
    """Where rows get their groups and their random keys: from a seed, a column, or their unit."""

    by: Sequence[Input]
    seed: int | None = None
    weight: Input | None = None
    key: Input | None = None
    unit: Input | None = None  # its hash, from `Design.random_bits`

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return [given.column for given in (*self.by, self.weight, self.key, self.unit) if given]

    def groups(self, chunk: Chunk, index: HashIndex | None) -> Array | None:
        """Return each row's group number in the index, or None if there is no index."""
        if index is None:
            return None
        keys = Values.together([chunk.columns[given.column] for given in self.by])
        tally = keys.tally
        groups = keys.spread(index.find(tally.entries.hashes)) if tally else index.find(keys.hashes)
        if (groups < 0).any():
            raise SketchError("the source changed while it was being sampled")
        return groups

    def weights(self, chunk: Chunk) -> Array | None:
        """Return each row's weight, or None if the draw has no weights."""
        return to_weights(chunk.columns[self.weight.column].array) if self.weight else None

    def below(
        self, chunk: Chunk, groups: Array | None, limits: Array, bars: Array
    ) -> tuple[Array, Array]:
        """Return the rows whose random keys are under their groups' limits, and those keys."""
        if self.unit:
            hashes = fixed_view(decoded(chunk.columns[self.unit.column].array), np.uint64)
            return keys_of_hashes(hashes, groups, limits, bars)
        if self.key is None:
            assert chunk.origin and self.seed is not None
            tokens = Tokens.of(chunk.origin, chunk.rows)
            return draw(tokens, self.seed, self.weights(chunk), groups, limits, bars)
        keys = fixed_view(chunk.columns[self.key.column].array, np.float64)
        rows = np.flatnonzero(keys < limits[0 if groups is None else groups])
        return rows, keys[rows]

    def narrowed(self, chunk: Chunk, rows: Array, numbers: Array) -> Chunk:
        """Return a chunk of these rows' group columns, with the numbers added as _NUMBER."""
        groups = {given.column: chunk.columns[given.column].select(rows) for given in self.by}
        return Chunk({**groups, _NUMBER.column: Values(from_numpy(numbers))}, len(rows))


@dataclass
class Cutoffs:
    """Where each group's sample ends."""

    keys: Keys
    counts: Array  # rows that could be drawn
    quotas: Array
    last: Array  # the highest key taken, or anything from there up to `first_out`
    first_out: Array  # the lowest key left out; inf if none is
    ranks: Array  # how many of the keys in question are taken

    @cached_property
    def index(self) -> HashIndex | None:
        """Each group's number, by the hash of its keys; None if there is one group."""
        return index_of(self.keys) if self.keys else None

    @cached_property
    def limits(self) -> Array:
        """The cuts, midway between keys, so that a logarithm's last bit changes no sample."""
        with np.errstate(invalid="ignore"):
            return np.where(self.quotas > 0, (self.last + self.first_out) / 2, -np.inf)


def find_cutoffs(route: Route, keying: Keying, quota: Quota) -> Cutoffs:
    """Find where each group's sample ends: in one pass for a modest quota, or else in two."""
    most = quota.most
    if most is not None and most <= (ONE_PASS_GROUP_QUOTA if keying.by else ONE_PASS_QUOTA):
        if keying.unit:
            lowest = Intermediate(make_states=partial(LowestKeys, most, None), inputs=(_NUMBER,))
            query = Query({"": lowest}, keying.by, prepare=partial(_keyed, keying, None))
            return _collect(route, query, partial(_around, quota))
        lowest = Intermediate(
            make_states=partial(LowestKeys, most, keying.seed),
            inputs=(keying.key,) if keying.key else (),
            weight=keying.weight,
        )
        return _collect(route, Query({"": lowest}, keying.by), partial(_around, quota))

    steps = 8 if keying.by else 256  # buckets for each unit of key; each holds about quota / steps
    histogram = Intermediate(make_states=partial(TopKGroups, 1, MAX_CAPACITY), inputs=(_NUMBER,))
    query = Query({"": histogram}, keying.by, prepare=partial(_keyed, keying, steps))
    # For now, `last` and `first_out` are the edges of the bucket.
    edges = _collect(route, query, partial(_boundaries, quota, steps))
    if np.isinf(edges.first_out).all():
        return edges
    within = Quota(table=(edges.index, edges.ranks)) if edges.index else Quota(int(edges.ranks[0]))
    lowest = replace(histogram, make_states=partial(LowestKeys, int(edges.ranks.max()), None))
    query = Query({"": lowest}, keying.by, prepare=partial(_in_boundary, keying, edges))
    inner = _collect(route, query, partial(_around, within))
    places = edges.index.find(key_hashes(inner.keys)) if edges.index else np.zeros(1, np.int32)
    result = replace(edges, last=edges.last.copy(), first_out=edges.first_out.copy())
    result.last[places] = np.maximum(inner.last, result.last[places])
    result.first_out[places] = inner.first_out
    return result


def _collect(route: Route, query: Query, find: Callable[[Keys, Any], Cutoffs]) -> Cutoffs:
    """Find each group's cutoff where its state is merged, and bring them all to the driver."""
    if not query.keys:
        return find([], route.totals(query).states[""])
    outputs = [*query.key_outputs, *(Output(name, kind) for name, kind in _NUMBERS.items())]
    frame = route.answer(query, Finish(outputs, partial(_as_columns, find)))
    table = collect_arrow(frame.limit(MAX_GROUPS + 1))
    if len(table) > MAX_GROUPS:
        raise SketchError(f"a sample may have at most {MAX_GROUPS:,} groups")
    columns = columns_of(table)
    numbers = {name: columns.pop(name).to_numpy().copy() for name in _NUMBERS}
    return Cutoffs(list(columns.values()), **numbers)


def _as_columns(find: Callable[[Keys, Any], Cutoffs], table: GroupTable) -> Columns:
    keys = table.keys()
    cutoffs = find(list(keys.values()), table.states[""])
    return keys | {name: from_numpy(getattr(cutoffs, name)) for name in _NUMBERS}


def _around(quota: Quota, keys: Keys, states: LowestKeys) -> Cutoffs:
    counts = states.counts[: states.size]
    quotas = quota.of(keys, counts)
    return Cutoffs(keys, counts, quotas, *states.around(quotas), ranks=quotas)


def _keyed(keying: Keying, steps: int | None, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Reduce each row to its group and its random key, or with `steps`, that key's bucket."""
    limits = np.full(1, np.inf)
    for chunk in chunks:
        rows, keys = keying.below(chunk, None, limits, limits)
        yield keying.narrowed(
            chunk, rows, np.floor(keys * steps).astype(np.int64) if steps else keys
        )


def _boundaries(quota: Quota, steps: int, keys: Keys, states: TopKGroups) -> Cutoffs:
    """Find, for each group, the edges of the bucket that holds the first key left out."""
    summary = states.summary()
    counts = summary.totals
    quotas = quota.of(keys, counts)
    buckets = fixed_view(summary.items.cast(pa.int64()), np.int64)
    order = np.lexsort((buckets, summary.groups))
    before = offsets_of(summary.seen[order])
    targets = offsets_of(counts)[:-1] + quotas
    cut = quotas < counts
    places = np.searchsorted(before, targets[cut], side="right") - 1
    low, ranks = np.full(len(counts), np.inf), np.zeros(len(counts), np.int64)
    low[cut], ranks[cut] = buckets[order][places] / steps, targets[cut] - before[places]
    return Cutoffs(keys, counts, quotas, low, low + 1 / steps, ranks)


def _in_boundary(keying: Keying, edges: Cutoffs, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    bars = bars_of(edges.first_out)
    for chunk in chunks:
        groups = keying.groups(chunk, edges.index)
        rows, keys = keying.below(chunk, groups, edges.first_out, bars)
        inside = keys >= edges.last[groups_at(groups, rows)]
        yield keying.narrowed(chunk, rows[inside], keys[inside])
