"""Result rows from many groups' sketches. Each takes the groups' key columns and their states."""

from __future__ import annotations

import pyarrow as pa

from sparksketch.native import from_numpy
from sparksketch.sketches.hll.groups import HllGroups

BOUNDED = ("estimate", "lower", "upper")
Columns = list[pa.Array]


def distinct_rows(confidence: float, keys: Columns, states: list[HllGroups]) -> Columns:
    estimates = states[0].estimates()
    return [*keys, *map(from_numpy, (estimates.rounded(), *estimates.bounds(confidence)))]
