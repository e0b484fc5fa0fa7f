"""How two sets overlap, from their sketches, by inclusion and exclusion.

The error is a share of the union, not of the overlap, and the bounds say so: each of the three
counts adds its own distance to its bound, in quadrature. Their errors are correlated in a way that
partly cancels, so this errs on the wide side. Two sparse sketches are compared coupon by coupon.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparksketch.arrow.buffers import Array, from_numpy
from sparksketch.sketches.hll.format import MAX_PRECISION
from sparksketch.sketches.hll.groups import HllGroups, survey
from sparksketch.sketches.protocol import Estimate


class Overlap(NamedTuple):
    """How pairs of sets overlap."""

    intersection: Estimate
    difference: Estimate  # in the first set and not the second
    jaccard: Estimate


def unions(columns: list[pa.Array], precisions: Array, confidence: float) -> Estimate:
    """Estimate the distinct count of each row's union of sketches, at that row's precision."""
    result = np.zeros((3, len(precisions)), np.int64)
    for precision in np.unique(precisions):
        rows = np.flatnonzero(precisions == precision)
        state = HllGroups(int(precision))
        state.resize(len(rows))
        for column in columns:
            state.load(column.take(from_numpy(rows)), np.arange(len(rows), dtype=np.int32))
        estimates = state.estimates()
        result[:, rows] = estimates.rounded(), *estimates.bounds(confidence)
    return Estimate(*result)


def _signed_sum(plus: list[Estimate], minus: Estimate, least: Array, most: Array) -> Estimate:
    value = sum(part.estimate for part in plus) - minus.estimate
    below = [p.estimate - p.lower for p in plus] + [minus.upper - minus.estimate]
    above = [p.upper - p.estimate for p in plus] + [minus.estimate - minus.lower]
    down, up = (
        np.ceil(np.hypot.reduce(np.array(d, float))).astype(np.int64) for d in (below, above)
    )
    return Estimate(*(np.clip(v, least, most) for v in (value, value - down, value + up)))


def overlap(first: pa.Array, second: pa.Array, confidence: float) -> Overlap:
    """Estimate each row's intersection, difference and Jaccard index, for two sketch columns."""
    (precisions, coupons), (their_precisions, their_coupons) = survey(first), survey(second)
    # Coupons do not depend on precision, and at the highest one their union stays sparse.
    sparse = (coupons >= 0) & (their_coupons >= 0)
    precisions[coupons == 0] = their_precisions[their_coupons == 0] = MAX_PRECISION  # empty ones
    precisions = np.where(sparse, MAX_PRECISION, np.minimum(precisions, their_precisions))
    a, b = unions([first], precisions, confidence), unions([second], precisions, confidence)
    both = unions([first, second], precisions, confidence)
    zero = np.zeros(len(first), np.int64)
    shared = _signed_sum([a, b], both, zero, np.minimum(a.upper, b.upper))
    shared = shared._replace(
        estimate=np.minimum(shared.estimate, np.minimum(a.estimate, b.estimate))
    )
    shared = shared._replace(lower=np.minimum(shared.lower, shared.estimate))
    only = _signed_sum([both], b, np.maximum(a.lower - b.upper, 0), a.upper)
    only = only._replace(estimate=np.clip(a.estimate - shared.estimate, only.lower, only.upper))
    pairs = zip(shared, (both.estimate, both.upper, both.lower), strict=True)
    jaccard = Estimate(*(np.minimum(part / np.maximum(whole, 1), 1) for part, whole in pairs))
    return Overlap(shared, only, jaccard)
