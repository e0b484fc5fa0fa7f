"""Count-Min: Cormode and Muthukrishnan (2005).

A table of `depth` rows of `width` counters. An item adds its weight to one counter in each row,
and its estimate is the least of them: never too low, and too high by more than e/width of the
total with probability at most e^-depth. That needs independent rows, so each has its own
multiplier; one hash plus an offset would make keys that meet in one row meet in all.

Fields: width, depth, total, cells (uint32, ascending), counts (int64), and since version 2 the
types counted, as `recorded.py` spells them. Only the non-zero cells are listed, unless the
whole table is smaller; then `cells` is empty.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, binary_array, from_numpy, grown
from sparksketch.arrow.compilation import inlined, kernel
from sparksketch.errors import SketchError, proportion
from sparksketch.hashing import convert
from sparksketch.hashing.arrays import require_countable
from sparksketch.hashing.murmur import U, hash_bytes
from sparksketch.hashing.objects import Purpose
from sparksketch.hashing.values import Values
from sparksketch.sketches.count_min import matches, recorded
from sparksketch.sketches.grouped import add_at, new_totals, repeated
from sparksketch.sketches.protocol import Batch, GroupStates, SingleGroup, one_blob, require_alike
from sparksketch.values import records

FORMAT = records.Format("CountMin", number=1, version=2)
MAX_CELLS = 1 << 25  # 256 MB
MAX_DEPTH = 64


# A random odd multiplier for each row: multiply-shift hashing, on the two hash words in turn.
_MULTIPLIERS = np.array([hash_bytes(bytes([row]))[0] | U(1) for row in range(MAX_DEPTH)])


@inlined
def _cell(h1: Any, h2: Any, row: int, width: int) -> Any:
    bits = ((h2 if row & 1 else h1) * _MULTIPLIERS[U(row)]) >> U(32)
    return U(row * width) + ((bits * U(width)) >> U(32))


@kernel
def _cells(hashes: Array, width: int, out: Array) -> None:
    for i in range(len(hashes)):
        for row in range(out.shape[1]):
            out[i, row] = _cell(hashes[i, 0], hashes[i, 1], row, width)


@kernel
def _update(hashes: Array, places: Array, weights: Array | None, width: int, tables: Array) -> None:
    """Add row i's weight to its counters in table places[i], or skip it if that is -1."""
    depth = tables.shape[1] // width
    for i in range(len(hashes)):
        place, h1, h2 = places[i], hashes[i, 0], hashes[i, 1]
        if place >= 0:
            for row in range(depth):
                tables[U(place), _cell(h1, h2, row, width)] += 1 if weights is None else weights[i]


@kernel
def _rows_add_up(counts: Array, cells: Array, width: int, depth: int, total: int) -> bool:
    dense = len(cells) == 0 and len(counts) == width * depth
    if not dense and len(cells) != len(counts):
        return False
    missing = np.full(depth, total)
    for i in range(len(counts)):
        cell = i if dense else np.int64(cells[i])
        if cell >= width * depth or not 0 <= counts[i] <= missing[cell // width]:
            return False
        missing[cell // width] -= counts[i]
    return not missing.any()


@kernel
def _all_add_up(
    starts: Array, counts: Array, firsts: Array, cells: Array, width: int, depth: int, totals: Array
) -> bool:
    for i in range(len(totals)):
        mine = counts[starts[i] : starts[i + 1]], cells[firsts[i] : firsts[i + 1]]
        if not _rows_add_up(mine[0], mine[1], width, depth, totals[i]):
            return False
    return True


def whole_weights(weights: Array | None) -> Array | None:
    """Return the weights as int64, or raise SketchError if one has a fraction."""
    if weights is None or weights.dtype == np.int64:
        return weights
    if (weights != np.floor(weights)).any():
        raise SketchError("Count-Min takes whole-number weights; pass, say, round(100 * weight)")
    if weights.max(initial=0) >= 2.0**63:
        raise SketchError("a weight overflows a 64-bit counter")
    return weights.astype(np.int64)


def _read(sketches: pa.Array) -> list[Any]:
    return records.read(FORMAT, sketches, "iiibbb", recorded.UNKNOWN.encode())


def read_shapes(sketches: pa.Array) -> tuple[Array, Array]:
    """Read and check the width and depth of each stored sketch."""
    widths, depths, *_ = _read(sketches)
    records.require((depths >= 1) & (depths <= MAX_DEPTH) & (widths >= 1))
    records.require(widths <= MAX_CELLS // depths)
    return widths, depths


class CountMinGroups(GroupStates):
    """A Count-Min for each group. Updates go to a log until a group has enough for a table."""

    def __init__(self, width: int, depth: int) -> None:
        self.width, self.depth, self.cells = width, depth, width * depth
        self.totals = np.zeros(0, np.int64)
        self.types = recorded.RecordedTypes()
        self._places = np.zeros(0, np.int32)  # each group's table, or -1
        self._tables = np.zeros((0, self.cells), np.int64)
        self._dense = 0
        self._log: list[tuple[Array, Array]] = []  # group × cells + cell, and what it gains
        self._logged = np.zeros(0, np.int64)

    def resize(self, size: int) -> None:
        self.totals = grown(self.totals, size, 0)
        self._places = grown(self._places, size, -1)
        self._logged = grown(self._logged, size, 0)
        self.types.resize(size)
        self.size = size

    @property
    def nbytes(self) -> int:  # with the copies that sorting and writing make
        return 16 * self.cells * self._dense + 48 * int(self._logged.sum()) + 200 * self.size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        batch = batch.condensed() if groups is None else batch
        require_countable(batch.values.type)
        hashes, weights = batch.values.hashes, whole_weights(batch.weights)
        self.totals = new_totals(self.totals, groups, weights, len(batch))
        if weights is None or weights.all():
            self.types.add_values(batch.values, groups)
        else:  # a row that weighs nothing leaves no trace
            rows = np.flatnonzero(weights)
            self.types.add_values(
                batch.values.select(rows), None if groups is None else groups[rows]
            )
        if groups is None:
            self._expect(np.zeros(1, np.int32), np.array([len(batch) * self.depth]))
            groups, places = np.zeros(len(batch), np.int32), np.full(len(batch), self._places[0])
        else:
            self._expect(groups, np.full(len(batch), self.depth))
            places = self._places[groups]
        _update(hashes, places, weights, self.width, self._tables)
        rest = np.flatnonzero(places < 0)
        if len(rest):
            gains = np.ones(len(rest), np.int64) if weights is None else weights[rest]
            keys = self._keys(hashes[rest], groups[rest])
            self._log.append((keys.ravel(), np.repeat(gains, self.depth)))

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        widths, depths, totals, listed, counted, typed = _read(sketches)
        unlike = (widths != self.width) | (depths != self.depth)
        if unlike.any():
            odd = unlike.argmax()
            raise SketchError(
                f"cannot merge Count-Min sketches of {self.width} × {self.depth} and "
                f"{widths[odd]} × {depths[odd]} counters; build both with one epsilon and delta"
            )
        firsts, cells = records.numbers(listed, np.uint32)
        starts, counts = records.numbers(counted, np.int64)
        records.require(_all_add_up(starts, counts, firsts, cells, self.width, self.depth, totals))
        codes, word_sets = recorded.parse(typed)
        self.totals = new_totals(self.totals, groups, totals.copy(), 0)
        for code, words in enumerate(word_sets):
            self.types.add_words(words, groups[(codes == code) & (totals > 0)])
        self._expect(groups, np.diff(starts))
        full = np.diff(starts) != np.diff(firsts)
        for i in np.flatnonzero(full):
            self._tables[self._places[groups[i]]] += counts[starts[i] : starts[i + 1]]
        keys = repeated(groups, firsts).astype(np.int64) * self.cells + cells
        self._log.append(self._drain(keys, counts[repeated(~full, starts)]))

    def partials(self) -> pa.Array:
        keys, gains = self._settle()
        starts = np.searchsorted(keys, np.arange(self.size + 1) * self.cells)
        listed = [binary_array(starts, (keys % self.cells).astype(np.uint32))]
        counted = [binary_array(starts, gains)]
        for table in self._tables[: self._dense]:
            cells = np.flatnonzero(table)
            full = 12 * len(cells) >= 8 * self.cells
            listed.append(one_blob(b"" if full else cells.astype(np.uint32).tobytes()))
            counted.append(one_blob((table if full else table[cells]).tobytes()))
        places = self._places[: self.size]
        order = from_numpy(np.where(places < 0, np.arange(self.size), self.size + places))
        shape = np.full(self.size, self.width), np.full(self.size, self.depth)
        parts = [pa.concat_arrays(part).take(order) for part in (listed, counted)]
        fields = [*shape, self.totals[: self.size], *parts, self.types.to_bytes()]
        return records.write(FORMAT, fields)

    def look_up(self, items: Values, groups: Array, zone: str | None) -> tuple[Array, Array]:
        """Bound the count of item i in group groups[i], reading it as the types counted there."""
        if self.size == 1:
            return self._look_up(items, groups, self.types.of_group(0), zone)
        lower, upper = np.zeros((2, len(items)), np.int64)
        codes, word_sets = recorded.parse(self.types.to_bytes())
        for code in np.unique(codes[groups]):
            rows, words = np.flatnonzero(codes[groups] == code), word_sets[code]
            lower[rows], upper[rows] = self._look_up(items.select(rows), groups[rows], words, zone)
        return lower, upper

    def _look_up(
        self, items: Values, groups: Array, words: frozenset[str], zone: str | None
    ) -> tuple[Array, Array]:
        def bounds(match: matches.Match) -> tuple[Array, Array]:
            _, low, high = self.bounded(match.hashes, groups)
            return (
                (low, high) if match.applies.all() else (low * match.applies, high * match.applies)
            )

        untyped = recorded.UNKNOWN in words
        lower = upper = np.zeros(len(items), np.int64)
        if words != {recorded.UNKNOWN}:
            found, valid = matches.recorded_matches(items, words, zone)
            if not valid.all() and not untyped:
                raise matches.refusal(items, words, valid)
            lower, upper = bounds(found[0])
            for low, high in map(bounds, found[1:]):
                lower = lower + np.minimum(low, self.totals[groups] - lower)
                upper = upper + np.minimum(high, self.totals[groups] - upper)
        if untyped:  # any one reading may be the right one, but only the first is the item itself
            lows, highs = zip(
                *map(bounds, matches.possible_matches(items, zone).found), strict=True
            )
            lower, upper = np.maximum(lower, lows[0]), np.max([upper, *highs], axis=0)
        return lower, upper

    def bounded(self, hashes: Array, groups: Array) -> tuple[Array, Array, Array]:
        """Return the estimate, lower and upper bound for the count of hash i in groups[i]."""
        keys = self._keys(hashes, groups)
        places = self._places[groups]
        counts = np.zeros(keys.shape, np.int64)
        dense = places >= 0
        counts[dense] = self._tables[places[dense, None], keys[dense] % self.cells]
        known, gains = self._settle()
        if len(known):
            found = np.minimum(np.searchsorted(known, keys[~dense]), len(known) - 1)
            counts[~dense] = np.where(known[found] == keys[~dense], gains[found], 0)
        estimates = counts.min(axis=1)
        slack = (self.totals[groups] * min(math.e / self.width, 1 - 2**-52)).astype(np.int64)
        return estimates, np.maximum(estimates - slack, 0), estimates

    def counters(self, group: int) -> tuple[Array, Array]:
        """Return a group's cells that may be non-zero, ascending, and their counts."""
        if self._places[group] >= 0:
            return np.arange(self.cells), self._tables[self._places[group]]
        keys, gains = self._settle()
        mine = keys // self.cells == group
        return keys[mine] % self.cells, gains[mine]

    def _keys(self, hashes: Array, groups: Array) -> Array:
        cells = np.empty((len(hashes), self.depth), np.int64)
        _cells(hashes, self.width, cells)
        return cells + groups[:, None].astype(np.int64) * self.cells

    def _expect(self, groups: Array, entries: Array) -> None:
        """Give a table to each group whose share of the log would be half a table's bytes."""
        add_at(self._logged, groups, entries)
        self._logged[self._places >= 0] = 0
        due = np.flatnonzero(4 * self._logged > self.cells)
        if len(due):
            first, self._dense = self._dense, self._dense + len(due)
            self._tables = grown(self._tables, self._dense)
            self._tables[first : self._dense] = 0
            self._places[due], self._logged[due] = np.arange(first, self._dense), 0
            self._log = [self._drain(*self._joined_log())]

    def _drain(self, keys: Array, gains: Array) -> tuple[Array, Array]:
        """Apply the entries whose groups have tables, and return the others."""
        groups, cells = np.divmod(keys, self.cells)
        places = self._places[groups].astype(np.int64)
        dense = places >= 0
        add_at(self._tables.reshape(-1), (places * self.cells + cells)[dense], gains[dense])
        return keys[~dense], gains[~dense]

    def _joined_log(self) -> tuple[Array, Array]:
        nothing = np.zeros(0, np.int64)
        keys, gains = (
            np.concatenate(part) for part in zip((nothing, nothing), *self._log, strict=True)
        )
        return keys, gains

    def _settle(self) -> tuple[Array, Array]:
        """Sort the log, sum it to one entry for each non-zero cell, and return it."""
        keys, gains = self._joined_log()
        keys, places = np.unique(keys, return_inverse=True)
        sums = np.zeros(len(keys), np.int64)
        add_at(sums, places, gains)
        self._log = [(keys[sums > 0], sums[sums > 0])]
        return self._log[0]


class CountMin(SingleGroup[CountMinGroups]):
    """Estimates how often any item occurred, and never too low. Null is an item.

    Weights are whole numbers. An item is read as the type that was counted, so '5' finds the number
    5; one that cannot be is an error.

    Args:
        epsilon: How much too high an estimate may be, as a share of the total weight.
        delta: The chance that it is higher still.

    Example:
        >>> ss.CountMin().update(["tea", "jam", "tea"]).estimate("tea")
        2
    """

    magic = FORMAT.magic
    ignores_order = True
    purpose = Purpose.HASH

    def __init__(self, epsilon: float = 0.001, delta: float = 0.01) -> None:
        width = math.e / proportion("epsilon", epsilon)
        depth = math.ceil(-math.log(proportion("delta", delta)))
        if depth > MAX_DEPTH or width > MAX_CELLS // depth:
            raise SketchError(
                f"epsilon={epsilon} and delta={delta} need {depth} rows and "
                f"{8 * width * depth / 2**20:,.0f} MB; the limits are {MAX_DEPTH} and 256 MB"
            )
        self.width, self.depth = math.ceil(width), depth
        self._start()

    @classmethod
    def _of_shape(cls, width: int, depth: int) -> Self:
        sketch = cls.__new__(cls)
        sketch.width, sketch.depth = width, depth
        sketch._start()
        return sketch

    def empty(self) -> Self:
        return self._of_shape(self.width, self.depth)

    def groups(self) -> CountMinGroups:
        return CountMinGroups(self.width, self.depth)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        widths, depths = read_shapes(one_blob(data))
        return cls._of_shape(int(widths[0]), int(depths[0]))._load(data)

    @property
    def total(self) -> int:
        """The number of values taken in, or their total weight."""
        return int(self.state.totals[0])

    def estimate(self, item: Any) -> Any:
        """Estimate an item's count. A list, or Arrow, NumPy or pandas data, gives an array."""
        return self.bounds(item)[1]

    def bounds(self, item: Any) -> tuple[Any, Any]:
        """Return (lower, upper) for one item or many. Only lower can fail, with chance delta."""
        return self.arranged_bounds(item, lambda values: values)

    def arranged_bounds(self, item: Any, arrange: Callable[[Values], Values]) -> tuple[Any, Any]:
        """Return `bounds` after `arrange` has put the items' fields in the order counted."""
        many = isinstance(item, list) or convert.is_columnar(item)
        lower, upper = np.empty((2, len(item) if many else 1), np.int64)
        for values, rows in convert.runs(item if many else [item], Purpose.LOOK_UP):
            groups = np.zeros(len(rows), np.int32)
            lower[rows], upper[rows] = self.state.look_up(arrange(values), groups, None)
        return (lower, upper) if many else (int(lower[0]), int(upper[0]))

    def inner_product(self, other: CountMin) -> int:
        """Estimate the size of the equi-join of the two streams, in which null matches null.

        Never too low; too high by over epsilon × total × other.total with chance at most delta.
        """
        require_alike(self, other)
        if (self.width, self.depth) != (other.width, other.depth):
            raise SketchError("both Count-Min sketches need the same epsilon and delta")
        recorded.require_joinable(self.state.types.of_group(0), other.state.types.of_group(0))
        (cells, mine), (their_cells, theirs) = self.state.counters(0), other.state.counters(0)
        shared, here, there = np.intersect1d(cells, their_cells, True, return_indices=True)
        exact = np.int64 if self.total * other.total < 2**63 else object
        products = mine[here].astype(exact) * theirs[there].astype(exact)
        return min(int(products[shared // self.width == row].sum()) for row in range(self.depth))

    def __repr__(self) -> str:
        return f"<CountMin {self.width} × {self.depth} total={self.total}>"
