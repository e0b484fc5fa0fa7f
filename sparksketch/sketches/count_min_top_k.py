"""Count-Min with a heap of candidates: a top-k that also answers for any item.

A batch is first counted. Its items that beat the lightest candidate are then offered to the heap,
all at once, and every candidate is estimated again, as at each merge. There is no guarantee of
recall: an item can miss the heap of every partition and be first overall. `TopK` has one.

Fields: k, a Count-Min sketch, the candidates' type, the candidates. The two versions differ only in
the version of the Count-Min sketch.
"""

from __future__ import annotations

from functools import reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, from_numpy
from sparksketch.errors import SketchError, whole_number
from sparksketch.hashing.values import Values
from sparksketch.sketches.count_min import CountMin
from sparksketch.sketches.protocol import (
    Batch,
    Ranking,
    Sketch,
    SketchList,
    one_blob,
    require_alike,
)
from sparksketch.sketches.top_k import Frequent, frequent_rows
from sparksketch.sketches.top_k.groups import Summary
from sparksketch.values import items, records
from sparksketch.values.index import HashIndex

FORMAT = records.Format("CountMinTopK", number=3, version=2)
MAX_K = 100_000
CANDIDATES_PER_RESULT = 8


class _Rankings(SketchList):
    def ranking(self, k: int | None) -> Ranking:
        """Rank each group's best k items, and join the rankings end to end."""
        sketches: list[Any] = self.sketches
        parts = [sketch.ranked(k) for sketch in sketches]
        kind = reduce(items.common_type, (part.items.type for part in parts))
        fields = {name: [getattr(part, name) for part in parts] for name in Ranking._fields}
        found = pa.concat_arrays([items.as_type(part, kind) for part in fields.pop("items")])
        fields["groups"] = [groups + i for i, groups in enumerate(fields["groups"])]
        return Ranking(items=found, **{name: np.concatenate(f) for name, f in fields.items()})


class CountMinTopK(Sketch):
    """The items with the highest Count-Min estimates. Weights are whole numbers.

    Args:
        k: How many values `top` gives. It keeps 8 × k candidates.
        epsilon: As for `CountMin`.
        delta: As for `CountMin`.
    """

    answers = "top"
    magic = FORMAT.magic

    def __init__(self, k: int = 10, epsilon: float = 0.001, delta: float = 0.01) -> None:
        self.k = whole_number("k", k, 1, MAX_K)
        self.counts = CountMin(epsilon, delta)
        self._candidates = Values(pa.nulls(0))

    def empty(self) -> Self:
        sketch = type(self)(self.k)
        sketch.counts = self.counts.empty()
        return sketch

    def groups(self) -> _Rankings:
        return _Rankings(self.empty())

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes + 2 * self._candidates.array.nbytes

    def absorb(self, batch: Batch) -> None:
        batch = batch.condensed()
        values = self._arranged(items.as_items(batch.values))
        candidates = self._widened_candidates(values)
        self.counts.absorb(Batch(values, batch.weights))
        self._offer(candidates, values)

    def merge(self, other: Self) -> Self:
        require_alike(self, other)
        if other.k != self.k:
            raise SketchError(
                f"cannot merge a CountMinTopK with k={other.k} into one with k={self.k}"
            )
        candidates = self._widened_candidates(other._candidates)
        self.counts.merge(other.counts)
        self._offer(candidates, other._candidates)
        return self

    def _arranged(self, values: Values) -> Values:
        return items.arranged(values, self._candidates.array.type)

    def _widened_candidates(self, values: Values) -> Values:
        """Return the candidates in a type that also holds these values."""
        candidates, offered = self._candidates, items.item_type(values.type)
        kind = items.common_type(candidates.array.type, offered)
        if kind != offered:
            items.take_items(values, np.arange(len(values)), kind)
        return (
            candidates
            if kind == candidates.array.type
            else Values(items.as_type(candidates.array, kind))
        )

    def _bounded(self, hashes: Array) -> tuple[Array, Array, Array]:
        return self.counts.state.bounded(hashes, np.zeros(len(hashes), np.int32))

    def _offer(self, candidates: Values, values: Values) -> None:
        index = HashIndex()
        old = index.assign(candidates.hashes)[1]
        new = index.assign(values.hashes)[1]
        estimates, room = self._bounded(index.hashes)[0], CANDIDATES_PER_RESULT * self.k
        best = np.arange(len(estimates))
        if len(best) > room:
            best = best[estimates >= np.partition(estimates, -room)[-room]]
        # Hashes break ties, so that the outcome does not depend on the order of a merge.
        best = best[np.lexsort((index.hashes[best, 0], -estimates[best]))][:room]
        stay, enter = best[best < len(old)], best[best >= len(old)]
        arrivals = items.take_items(values, new[enter - len(old)], candidates.array.type)
        joined = pa.concat_arrays([candidates.take(old[stay]), arrivals])
        order = np.argsort(index.hashes[np.concatenate([stay, enter]), 0])
        self._candidates = Values(joined.take(from_numpy(order)))

    def to_bytes(self) -> bytes:
        found = self._candidates.array
        fields = [
            np.array([self.k]),
            one_blob(self.counts.to_bytes()),
            one_blob(items.type_to_text(found.type).encode()),
            records.encode_runs(np.array([0, len(found)]), found),
        ]
        return records.write(FORMAT, fields)[0].as_py()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        ks, counts, kind, body = records.read(FORMAT, one_blob(data), "ibbb")
        sketch = cls(int(ks[0]))
        sketch.counts = CountMin.from_bytes(counts[0].as_py())
        sketch._candidates = Values(
            records.decode_runs(body, items.type_from_text(kind[0].as_py()))[1]
        )
        records.require(len(sketch._candidates.hashes) <= CANDIDATES_PER_RESULT * sketch.k)
        return sketch

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def estimate(self, item: Any) -> Any:
        """Estimate the count of any item, or of many, as `CountMin.estimate` does."""
        return self.bounds(item)[1]

    def bounds(self, item: Any) -> tuple[Any, Any]:
        """Return (lower, upper) for the count of any item or items, as `CountMin.bounds` does."""
        return self.counts.arranged_bounds(item, self._arranged)

    def ranked(self, k: int | None = None) -> Ranking:
        """Return the same result as `top`, as columns."""
        k = whole_number("k", self.k if k is None else k, 1, CANDIDATES_PER_RESULT * self.k)
        found = self._candidates.array
        estimates, lower, upper = self._bounded(self._candidates.hashes)
        zero = np.zeros(1, np.int64)
        summary = Summary(np.zeros(len(found), np.int32), found, estimates, estimates, zero, zero)
        ranking = summary.ranking(k, lower, upper)
        return ranking._replace(guaranteed=np.zeros(len(ranking.ranks), bool))

    def top(self, k: int | None = None) -> list[Frequent]:
        """List the best k items, largest first. No estimate is too low; none is `guaranteed`."""
        return frequent_rows(self.ranked(k))

    def __repr__(self) -> str:
        return f"<CountMinTopK k={self.k} total={self.counts.total}>"
