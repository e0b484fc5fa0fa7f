"""A histogram of some sampled numbers or times, for the profile."""

from __future__ import annotations

import math
from typing import Any

import pyarrow as pa

from sparksketch.hashing.convert import to_text

BINS = 20
BIN_TYPE = pa.struct([("least", pa.string()), ("greatest", pa.string()), ("sampled", pa.int64())])


def histogram(values: pa.Array) -> list[dict[str, Any]]:
    """Count the finite values in bins of equal width. A bin has its least and greatest value."""
    steps = pa.int32() if pa.types.is_date32(values.type) else pa.int64()
    numbers = (values.view(steps) if pa.types.is_temporal(values.type) else values).to_pylist()
    pairs = zip(numbers, to_text(values), strict=True)
    found = sorted(pair for pair in pairs if pair[0] is not None and math.isfinite(pair[0]))
    if not found:
        return []
    least, greatest = found[0][0], found[-1][0]
    if isinstance(least, int):  # each bin has as many whole numbers as any other
        width = (greatest - least) // BINS + 1
        places = [(number - least) // width for number, _ in found]
    else:  # halved, since the range of two doubles may not fit in one
        span = (greatest / 2 - least / 2) or 1
        places = [min(int((number / 2 - least / 2) / span * BINS), BINS - 1) for number, _ in found]
    bins: list[dict[str, Any]] = [
        {"least": None, "greatest": None, "sampled": 0} for _ in range(places[-1] + 1)
    ]
    for place, (_, text) in zip(places, found, strict=True):
        old = bins[place]
        bins[place] = {
            "least": old["least"] or text,
            "greatest": text,
            "sampled": old["sampled"] + 1,
        }
    return bins
