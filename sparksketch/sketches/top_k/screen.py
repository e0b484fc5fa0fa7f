"""A filter of counters in front of a top-k summary, which keeps a batch's rare items out of it.

Each row adds its weight to a cell that its hash picks. Let the cut be a weight that capacity + 1 of
the cells reach. An untracked item whose cell is not above the cut is dropped, and the cut is taken
off every count and added to the error. That is a purge of the cells: each of those capacity + 1
loses at least the cut, whichever items it holds. So the summary's bounds hold as they do for one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparksketch.arrow.buffers import Array
from sparksketch.arrow.compilation import kernel
from sparksketch.hashing.murmur import U

_CELLS = 1 << 17
_ROWS_FOR_AN_ITEM = 8  # a smaller batch has too few rare items to repay the work
_LEAST_ROWS = 1 << 15
_SAMPLING_STEP = 16  # cells


class Screened(NamedTuple):
    """The rows to enter, and the most weight that any item which is left out has."""

    rows: Array
    cut: Any


@kernel
def _fill(hashes: Array, weights: Array | None, places: Array, cells: Array) -> None:
    for i in range(len(places)):
        place = places[i] = hashes[i, 1] & U(_CELLS - 1)
        cells[place] += 1 if weights is None else weights[i]


@kernel
def _passing(places: Array, passes: Array, rows: Array) -> int:
    found = 0
    for i in range(len(places)):
        rows[U(found)] = i
        found += passes[places[i]]
    return found


def screened(
    hashes: Array, weights: Array | None, tracked: Array, capacity: int
) -> Screened | None:
    """Screen a batch, given the hashes of the tracked items. Return None if that would not pay.

    A summary that is not yet full is left to fill, so that even flat data has a top k.
    """
    is_small = len(hashes) < max(_LEAST_ROWS, _ROWS_FOR_AN_ITEM * capacity)
    if is_small or len(tracked) < capacity or _ROWS_FOR_AN_ITEM * capacity > _CELLS:
        return None
    places = np.empty(len(hashes), np.uint32)
    cells = np.zeros(_CELLS, np.int32 if weights is None else weights.dtype)
    _fill(hashes, weights, places, cells)
    # A guess from some of the cells, with a margin of four standard deviations, and then the proof.
    expected = (capacity + 1) / _SAMPLING_STEP
    cut = np.sort(cells[::_SAMPLING_STEP])[-int(expected + 4 * expected**0.5 + 4)]
    if not cut or np.count_nonzero(cells >= cut) <= capacity:
        return None
    passes, rows = cells > cut, np.empty(len(hashes), np.int64)
    passes[tracked[:, 1] & U(_CELLS - 1)] = True
    return Screened(rows[: _passing(places, passes, rows)], cut)
