"""The items that might reach a threshold, from a top-k summary that can prove it lost none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, from_numpy
from sparksketch.measures.measure import Output, Presented
from sparksketch.measures.sketched import BOUNDED, TopValues, bounded_columns
from sparksketch.sketches.protocol import Estimate
from sparksketch.sketches.top_k.groups import TopKGroups


class Threshold(NamedTuple):
    """What an item must reach to be wanted. One of the first three is set."""

    k: int | None = None  # a place among its group's best k
    share: float | None = None  # this share of its group's total
    least: float | None = None  # this count
    is_dense: bool = False  # equal counts share a place, and leave no gap


def _kth_distinct(groups: Array, lower: Array, upper: Array, size: int, k: int) -> Array:
    """Return a count that k different counts of each group reach: their bounds do not overlap."""
    levels = np.full(size, np.iinfo(np.int64).max)
    for _ in range(k):
        below, levels = upper < levels[groups], np.zeros(size, np.int64)
        np.maximum.at(levels, groups[below], lower[below])
    return levels


@dataclass(frozen=True, kw_only=True)
class Candidates(TopValues):
    """A row for each candidate: item…, estimate, lower, upper, its group's total, and `needed`.

    `needed` is 0 if no untracked item could reach the threshold too, and else a capacity for which
    that would hold.
    """

    threshold: Threshold

    def outputs(self) -> list[Output]:
        amounts = [Output(name, self.amount_type) for name in (*BOUNDED, "total")]
        return [*self.item_outputs(), *amounts, Output("needed", pa.int64())]

    def present(self, states: TopKGroups) -> Presented:
        summary, threshold = states.summary(), self.threshold
        lower, upper = summary.bounds()
        groups, totals = summary.groups, summary.totals
        if threshold.share is not None:  # by division, since 0.1 × 30 is above 3
            with np.errstate(invalid="ignore", divide="ignore"):
                wanted = upper / totals[groups] >= threshold.share
                doubtful = summary.untracked() / totals >= threshold.share
            levels = totals * threshold.share
        else:
            levels = np.full(len(totals), threshold.least)
            if threshold.k and threshold.is_dense:
                levels = _kth_distinct(groups, lower, upper, len(totals), threshold.k)
            elif threshold.k:
                levels = summary.kth_largest(lower, threshold.k)
            wanted, doubtful = upper >= levels[groups], summary.untracked() >= levels
        # A group that never filled up has lost nothing.
        doubtful &= np.bincount(groups, minlength=len(totals)) >= states.capacity
        needed = np.where(doubtful, np.minimum(totals / np.maximum(levels, 1e-200), 1e18) + 1, 0)
        firsts = np.unique(groups, return_index=True)[1]
        wanted = wanted & ~doubtful[groups]
        wanted[firsts[doubtful[groups[firsts]]]] = True  # one row, to say what is needed
        entries = summary.ranked(wanted)[0]
        columns = {
            **self.item_columns(summary.items.take(from_numpy(entries))),
            **bounded_columns(Estimate(summary.seen[entries], lower[entries], upper[entries])),
            "total": from_numpy(totals[groups[entries]]),
            "needed": from_numpy(needed.astype(np.int64)[groups[entries]]),
        }
        return Presented(columns, groups[entries])
