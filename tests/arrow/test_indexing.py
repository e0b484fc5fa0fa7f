"""Our kernels for rows by their numbers, against NumPy and Arrow."""

import numpy as np
import pyarrow as pa
import pytest

from sparksketch.arrow.indexing import add_each, taken, true_rows

KINDS = [pa.bool_(), pa.int16(), pa.int32(), pa.float64(), pa.timestamp("us"), pa.string()]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("share_of_nulls", [0, 0.3])
def test_rows_are_taken_as_arrow_takes_them(kind, share_of_nulls):
    rng = np.random.default_rng(0)
    plain = pa.array(rng.integers(0, 3, 5000), mask=rng.random(5000) < share_of_nulls).cast(kind)
    for array in (plain, plain[3:], plain.dictionary_encode()[5:]):
        for rows in (rng.integers(0, 4000, 7), rng.integers(0, 4000, 3000, np.int32)):
            assert taken(array, rows).equals(array.take(rows))


@pytest.mark.parametrize("size", [0, 5, 1024, 4099])
def test_true_rows_leave_out_nulls_and_the_bits_after_the_end(size):
    rng = np.random.default_rng(size)
    for share in (0, 0.5, 1):
        flags = pa.array(rng.random(5000) < share, mask=rng.random(5000) < share / 3)
        for part in (flags[:size], flags[3:][:size], flags.dictionary_encode()[:size]):
            assert true_rows(part).tolist() == [i for i, f in enumerate(part.to_pylist()) if f]


@pytest.mark.parametrize("totals", [1, 200, 5000])
def test_amounts_are_added_at_their_places(totals):
    rng = np.random.default_rng(0)
    places, amounts = rng.integers(0, totals, 50_000, np.int32), rng.integers(0, 9, 50_000) / 4
    counts, sums = np.ones(totals, np.int64), np.ones(totals)
    add_each(places, counts)
    add_each(places, sums, amounts)
    assert np.array_equal(counts - 1, np.bincount(places, minlength=totals))
    assert np.array_equal(sums - 1, np.bincount(places, amounts, totals))
