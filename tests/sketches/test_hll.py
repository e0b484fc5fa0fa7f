import datasketches
import numpy as np
import pyarrow as pa
import pytest

import sparksketch as ss
from sparksketch.hashing.values import Values
from sparksketch.sketches.hll.format import sparse_limit
from sparksketch.sketches.protocol import Batch

WIDTHS = [
    datasketches.tgt_hll_type.HLL_4,
    datasketches.tgt_hll_type.HLL_6,
    datasketches.tgt_hll_type.HLL_8,
]


def of_range(start, stop, precision=14):
    return ss.HyperLogLog(precision).update(np.arange(start, stop))


def test_42_gives_the_coupon_that_datasketches_does():
    assert ss.HyperLogLog().add(42).to_bytes()[8:] == (0x05D0BC1A).to_bytes(4, "little")


@pytest.mark.parametrize("precision", [4, 7, 8, 12, 14])
@pytest.mark.parametrize("width", WIDTHS)
def test_bytes_pass_both_ways_at_every_change_of_mode(precision, width):
    theirs, done = datasketches.hll_sketch(precision, width), 0
    limit = sparse_limit(precision)
    for count in sorted({0, 1, 7, 8, 24, 25, limit, limit + 1, 150_000}):
        for value in range(done, count):
            theirs.update(value)
        done, ours = count, of_range(0, count, precision)
        for data in (theirs.serialize_compact(), theirs.serialize_updatable()):
            assert ss.from_bytes(data).to_bytes() == ours.to_bytes()
            assert data[7] & 3 == ours.to_bytes()[7] & 3
        read = datasketches.hll_sketch.deserialize(ours.to_bytes())
        assert read.get_estimate() == pytest.approx(ours.estimate(), rel=0.6 / 2 ** (precision / 2))
        assert ss.from_bytes(read.serialize_updatable()).to_bytes() == ours.to_bytes()


def test_registers_far_above_the_least_are_kept_as_exceptions():
    data = of_range(0, 3_000_000).to_bytes()
    assert int.from_bytes(data[36:40], "little") > 0
    union = datasketches.hll_union(14)
    union.update(datasketches.hll_sketch.deserialize(data))
    assert ss.from_bytes(union.get_result(WIDTHS[2]).serialize_updatable()).to_bytes() == data


@pytest.mark.parametrize("sizes", [(5, 5), (500, 5), (5, 9000), (9000, 500), (60_000, 60_000)])
def test_precisions_merge_down_to_the_lower(sizes):
    fine, coarse = of_range(0, sizes[0], 15), of_range(-sizes[1], 0, 9)
    expected = of_range(-sizes[1], sizes[0], 9).to_bytes()
    assert ss.merge(fine, coarse).to_bytes() == ss.merge(coarse, fine).to_bytes() == expected


def test_small_counts_are_exact_and_repeats_do_not_count():
    for count in (0, 1, 2, 100, 1536):
        sketch = ss.HyperLogLog().update(np.tile(np.arange(count), 50))
        assert (round(sketch.estimate()), sketch.bounds()) == (count, (count, count))


def test_nulls_are_skipped_and_the_empty_string_counts():
    assert round(ss.HyperLogLog().update(["", None, "a"]).add(None).estimate()) == 2
    assert round(ss.HyperLogLog().update([(1, None), (1, 2), None]).estimate()) == 1


def test_the_highest_precision_corrects_for_shared_coupons():
    sketch = of_range(0, 190_000, 21)
    lower, upper = sketch.bounds(0.999)
    assert lower <= 190_000 <= upper
    assert abs(sketch.estimate() - 190_000) < 35  # about 90 coupons are shared


@pytest.mark.parametrize("precision", [4, 10])
@pytest.mark.parametrize("load", [0.2, 0.6, 1, 2.5, 5, 12])
def test_no_bias_or_spike_and_bounds_cover(precision, load):
    registers, trials = 2**precision, 1000
    count = max(int(load * registers), 9)
    state = ss.HyperLogLog(precision).groups()
    state.resize(trials)
    values = Values(pa.array(np.arange(count * trials)))
    state.absorb(ss.Batch(values), np.repeat(np.arange(trials, dtype=np.int32), count))
    estimates = state.estimates()
    errors = (estimates.value / count - 1) * np.sqrt(registers)
    lower, upper = estimates.bounds(0.95)
    assert abs(errors.mean()) < 0.11
    assert errors.std() < (1.106 if precision == 4 else 1.04) * 1.08  # Flajolet's constants
    assert 0.93 <= np.mean((lower <= count) & (count <= upper)) <= (0.975 if count > 500 else 1)


@pytest.mark.parametrize("precision", [3, 22, 14.0, "14", True])
def test_precision_is_checked(precision):
    with pytest.raises(ss.SketchError, match="from 4 to 21"):
        ss.HyperLogLog(precision)


def test_small_sets_overlap_exactly_even_when_their_union_is_dense():
    first, second = of_range(0, 1500), of_range(1490, 2900)
    assert first.intersection(second) == (10, 10, 10)
    assert first.difference(second) == (1490, 1490, 1490)
    assert first.jaccard(second) == (10 / 2900,) * 3
    assert ss.HyperLogLog().jaccard(ss.HyperLogLog()) == (0, 0, 0)


@pytest.mark.parametrize(
    "size, shared", [(40_000, 0), (40_000, 20), (40_000, 20_000), (30, 30), (9000, 9000)]
)
def test_overlap_bounds_cover_the_truth(size, shared):
    truths = shared, size - shared, shared / (size + 40_000 - shared)
    covered = np.zeros(3)
    for start in range(0, 60_000_000, 1_000_000):
        first = of_range(start - size + shared, start + shared, 11)
        second = of_range(start, start + 40_000, 10)
        answers = first.intersection(second), first.difference(second), first.jaccard(second)
        assert all(a.lower <= a.estimate <= a.upper for a in answers)
        assert answers[0].upper - answers[0].lower < 16_000
        covered += [a.lower <= truth <= a.upper for a, truth in zip(answers, truths, strict=True)]
    assert covered.min() >= 54


@pytest.mark.parametrize("count", [1500, 50_000])
@pytest.mark.parametrize("precision", [4, 12, 21])
def test_an_empty_sketch_has_no_say_in_the_precision(count, precision):
    full, empty = of_range(0, count), ss.HyperLogLog(precision)
    assert ss.from_bytes(empty.to_bytes()).precision == precision
    assert ss.merge(full, empty).to_bytes() == ss.merge(empty, full).to_bytes() == full.to_bytes()
    assert full.difference(empty) == full.difference(full.empty())
    both = ss.merge(empty, full.empty()), ss.merge(full.empty(), empty)
    assert [sketch.precision for sketch in both] == [max(precision, 14)] * 2


@pytest.mark.parametrize("precision", [5, 12])
def test_large_and_small_groups_together_have_the_bytes_that_each_has_alone(precision):
    """The large ones get floors, below which rows are dropped before a register is looked at."""
    rng, states = np.random.default_rng(0), ss.HyperLogLog(precision).groups()
    groups = np.minimum(rng.zipf(2.5, 1_500_000) - 1, 299).astype(np.int32)
    values = pa.array(rng.integers(0, 2**40, len(groups)), mask=rng.random(len(groups)) < 0.1)
    states.resize(300)
    for first in range(0, len(groups), 100_000):
        states.absorb(Batch(Values(values[first:][:100_000])), groups[first:][:100_000])
    assert states._floors[0] > 1
    alone = [ss.HyperLogLog(precision).update(values.filter(groups == g)) for g in range(300)]
    assert states.partials().to_pylist() == [sketch.to_bytes() for sketch in alone]
