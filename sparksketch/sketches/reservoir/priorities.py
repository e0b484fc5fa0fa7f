"""Random priorities, and the lowest n of them in each group.

A row's key is log(Exp(1) / weight), and a sample is the rows with the n lowest keys. That is
Efraimidis and Spirakis' u^(1/w) in a form that neither underflows nor overflows; with equal
weights it has the distribution of Algorithm R. There is no generator to carry about: a key is a
hash of the seed and of a token that is particular to the row.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, binary_array, fixed_view, grown
from sparksketch.arrow.compilation import inlined, kernel
from sparksketch.arrow.indexing import add_each
from sparksketch.hashing.murmur import GOLDEN, U, hash_bytes, mix
from sparksketch.sketches.grouped import add_at, by_group, repeated, smallest
from sparksketch.sketches.protocol import Batch, GroupStates, Origin
from sparksketch.values import records

_FORMAT = records.Format("LowestKeys", number=255, version=1)  # between tasks only, never stored
_RUN = 256  # rows


def seed_word(*parts: int) -> int:
    """Hash integers to a 64-bit seed, so that neighbouring seeds have nothing in common."""
    return int(hash_bytes(b"".join(part.to_bytes(16, "little", signed=True) for part in parts))[0])


class Tokens(NamedTuple):
    """A word for each of some rows: those `listed`, or else from `first` on in steps of GOLDEN."""

    size: int
    first: Any = U(0)
    listed: Array | None = None

    @classmethod
    def of(cls, origin: Origin, size: int) -> Tokens:
        """Return the tokens of rows from a file, without listing those of consecutive rows."""
        if origin.rows is None and origin.copies is None:
            return cls(size, first=origin.first_token)
        return cls(size, listed=origin.tokens(size))


@inlined
def _random_bits(listed: Array | None, first: Any, seed: Any, row: int) -> Any:
    token = first + U(row) * GOLDEN if listed is None else listed[U(row)]
    return np.int64(mix(mix(token) + seed) >> U(12))


@kernel
def _draw(
    size: int,
    listed: Array | None,
    first: Any,
    seed: Any,
    weights: Array | None,
    groups: Array | None,
    limits: Array,
    bars: Array,
    most_bits: int,
    rows: Array,
    keys: Array,
) -> int:
    found = 0
    for start in range(0, size, _RUN):
        end, hopeful = start + _RUN if start + _RUN < size else size, 0
        for i in range(start, end):  # on vectors, since most runs have no row that could pass
            hopeful += _random_bits(listed, first, seed, i) <= most_bits
        for i in range(start, end if hopeful else start):
            chance = (_random_bits(listed, first, seed, i) + 0.5) * 2.0**-52
            weight = 1.0 if weights is None else weights[i]
            group = U(0) if groups is None else U(groups[i])
            # Exp(1) is at least its uniform draw, so most rows fail here, before any logarithm.
            if weight > 0 and chance <= weight * bars[group]:
                key = math.log(-math.log1p(-chance)) - math.log(weight)
                if key < limits[group]:
                    rows[found], keys[found] = i, key
                    found += 1
    return found


def bars_of(limits: Array) -> Array:
    """Return a little over exp(limit), to reject rows cheaply. It never underflows."""
    with np.errstate(over="ignore"):
        return np.exp(np.maximum(limits, -700) + 1e-9)


def draw(
    tokens: Tokens,
    seed: int,
    weights: Array | None,
    groups: Array | None,
    limits: Array,
    bars: Array,
) -> tuple[Array, Array]:
    """Draw keys; return the rows below their groups' limits, and their keys. Weight 0 has none."""
    rows, keys = np.empty(tokens.size, np.int64), np.empty(tokens.size)
    weights = None if weights is None else weights.astype(np.float64, copy=False)
    best_chance = float(bars[0] if groups is None else bars.max(initial=0))
    if weights is not None:
        best_chance *= float(weights.max(initial=1e-300))
    most_bits = int(min(best_chance, 1) * 2**52) + 1
    sources = tokens.size, tokens.listed, tokens.first, U(seed), weights, groups
    found = _draw(*sources, limits, bars, most_bits, rows, keys)
    return rows[:found].copy(), keys[:found].copy()


def groups_at(groups: Array | None, rows: Array) -> Array:
    """Return the groups of these rows. None puts every row in group 0."""
    return np.zeros(len(rows), np.int32) if groups is None else groups[rows]


def keys_of_hashes(
    hashes: Array, groups: Array | None, limits: Array, bars: Array
) -> tuple[Array, Array]:
    """Turn 64 random bits a row into unweighted keys, and return what `draw` would."""
    chances = ((hashes >> U(12)).view(np.int64) + 0.5) * 2.0**-52
    rows = np.flatnonzero(chances <= bars[0 if groups is None else groups])
    keys = np.log(-np.log1p(-chances[rows]))
    below = keys < limits[groups_at(groups, rows)]
    return rows[below], keys[below]


class LowestKeys(GroupStates):
    """For each group, its n lowest keys, the lowest key dropped, and how many rows had a key.

    Keys are drawn from the rows' origin; with no seed, the values are themselves the keys.
    """

    def __init__(self, n: int, seed: int | None) -> None:
        self.n, self.seed = n, seed
        self.counts = np.zeros(0, np.int64)
        self.limits = np.zeros(0)
        self._bars = np.zeros(0)
        self._runs: list[tuple[Array, Array]] = [(np.zeros(0, np.int32), np.zeros(0))]
        self._key_count = self._settled_count = 0

    def resize(self, size: int) -> None:
        self.counts = grown(self.counts, size, 0)
        self.limits, self._bars = grown(self.limits, size, np.inf), grown(self._bars, size, np.inf)
        self.size = size

    @property
    def nbytes(self) -> int:
        return 40 * self._key_count + 24 * self.size

    def absorb(self, batch: Batch, groups: Array | None) -> None:
        if self.seed is not None and batch.origin:
            self._offer(
                *self._draw(batch, groups, Tokens.of(batch.origin, len(batch)), self.seed)[1:]
            )
        else:
            groups = np.zeros(len(batch), np.int32) if groups is None else groups
            add_at(self.counts, groups, None)
            keys = fixed_view(batch.values.array, np.float64)
            below = keys < self.limits[groups]
            self._offer(groups[below], keys[below])

    def _draw(
        self, batch: Batch, groups: Array | None, tokens: Tokens, seed: int
    ) -> tuple[Array, Array, Array]:
        weights = batch.weights
        if groups is None:
            self.counts[0] += len(batch) if weights is None else np.count_nonzero(weights)
        else:
            add_each(groups if weights is None else groups[weights > 0], self.counts)
        rows, keys = draw(tokens, seed, weights, groups, self.limits, self._bars)
        return rows, groups_at(groups, rows), keys

    def _offer(self, groups: Array, keys: Array) -> None:
        if len(keys):
            self._runs.append((groups, keys))
            self._key_count += len(keys)
        if self._key_count > 2 * self._settled_count + 64:
            self.settle()

    def settle(self) -> tuple[Array, Array]:
        """Drop all but each group's n lowest keys, and return the groups and keys that remain."""
        groups, keys = (np.concatenate(part) for part in zip(*self._runs, strict=True))
        survivors, cuts = smallest(keys, groups, self.size, self.n, np.inf)
        self.limits[: self.size] = np.minimum(self.limits[: self.size], cuts)
        self._bars = bars_of(self.limits)
        self._runs = [(groups[survivors], keys[survivors])]
        self._key_count = self._settled_count = len(self._runs[0][1])
        self._dropped(survivors)
        return self._runs[0]

    def _dropped(self, survivors: Array) -> None:
        """Let a subclass drop what it stores beside the keys that `settle` did not keep."""

    def around(self, quotas: Array) -> tuple[Array, Array]:
        """Return each group's highest key in its quota (or -inf) and lowest beyond it (or inf)."""
        groups, keys = self.settle()
        survivors, cuts = smallest(keys, groups, self.size, quotas, np.inf)
        last = np.full(self.size, -np.inf)
        np.maximum.at(last, groups[survivors], keys[survivors])
        return last, np.minimum(cuts, self.limits[: self.size])

    def partials(self) -> pa.Array:
        groups, keys = self.settle()
        order, starts = by_group(groups, self.size)
        fields = [
            self.counts[: self.size],
            self.limits[: self.size],
            binary_array(starts, keys[order]),
        ]
        return records.write(_FORMAT, fields)

    def absorb_partials(self, sketches: pa.Array, groups: Array) -> None:
        counts, limits, listed = records.read(_FORMAT, sketches, "ifb")
        starts, keys = records.numbers(listed, np.float64)
        add_at(self.counts, groups, counts.copy())
        np.minimum.at(self.limits, groups, limits)
        self._offer(repeated(groups, starts), keys)
