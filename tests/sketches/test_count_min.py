import numpy as np
import pyarrow as pa
import pytest
from helpers import zipf

import sparksketch as ss

STREAMS = {
    "zipf": lambda: zipf(0, 200_000, 50_000),
    "uniform": lambda: np.random.default_rng(0).integers(0, 50_000, 200_000),
    "strided": lambda: zipf(1, 200_000, 50_000) * 2719 * 2**20,
}


def test_default_size():
    assert (ss.CountMin().width, ss.CountMin().depth) == (2719, 5)


@pytest.mark.parametrize("stream", STREAMS)
def test_never_under_and_rarely_far_over(stream):
    data = STREAMS[stream]()
    keys, truth = np.unique(data, return_counts=True)
    lower, upper = ss.CountMin().update(data).bounds(keys)
    assert (upper >= truth).all()
    assert np.mean(upper - truth > 0.001 * len(data)) <= 0.01
    assert np.mean(lower > truth) <= 0.01


def test_rows_are_independent():
    # With one hash and an offset for each row, 1 in 28 of other keys would meet it in all five.
    sketch = ss.CountMin(epsilon=0.1).add(-1)
    assert sketch.estimate(np.arange(200_000)).sum() <= 2


def test_single_and_vectorised_queries_agree_and_null_is_an_item():
    sketch = ss.CountMin().update(["a", None, "a", ""], [2, 3, 2**60, None])
    assert sketch.estimate(["a", None, "", "z"]).tolist() == [2**60 + 2, 3, 0, 0]
    assert [sketch.estimate(item) for item in ("a", None)] == [2**60 + 2, 3]
    assert sketch.estimate(pa.array(["a"]).dictionary_encode()).tolist() == [2**60 + 2]


def test_a_weight_is_the_same_as_repeats():
    weighted = ss.CountMin().update(np.arange(900), np.full(900, 3.0))
    assert weighted.to_bytes() == ss.CountMin().update(np.tile(np.arange(900), 3)).to_bytes()


def test_a_small_sketch_takes_few_bytes():
    assert len(ss.CountMin().update([7] * 100_000).to_bytes()) < 150


@pytest.mark.parametrize("size", [20, 100_000])
def test_inner_product_bounds_the_size_of_a_join(size):
    left, right = zipf(0, size, 9000), zipf(1, size, 9000)
    truth = int(np.bincount(left, minlength=9000) @ np.bincount(right, minlength=9000))
    estimate = ss.CountMin().update(left).inner_product(ss.CountMin().update(right))
    assert truth <= estimate <= truth + 0.001 * size * size
    huge = ss.CountMin().add("a", 2**62)
    assert huge.inner_product(huge) == 2**124


@pytest.mark.parametrize("family", [ss.CountMin, ss.TopK, ss.CountMinTopK, ss.Reservoir])
@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [np.inf, 1], [1], [1, 2, 3], ["a", "b"]])
def test_bad_weights_leave_the_sketch_as_it_was(family, weights):
    sketch = family().add("x")
    before = sketch.to_bytes()
    with pytest.raises(ss.SketchError, match="weights"):
        sketch.update(["a", "b"], weights)
    assert sketch.to_bytes() == before


@pytest.mark.parametrize("family", [ss.CountMin, ss.TopK, ss.CountMinTopK])
def test_overflow_leaves_the_sketch_as_it_was(family):
    sketch = family().add("x", 2**62)
    before = sketch.to_bytes()
    for attempt in (
        lambda: sketch.add("y", 2**62),
        lambda: sketch.update(["a"] * 4, [2**62] * 4),
        lambda: sketch.merge(sketch),
    ):
        with pytest.raises(ss.SketchError, match="overflow"):
            attempt()
        assert sketch.to_bytes() == before


@pytest.mark.parametrize(
    "first, second",
    [
        (ss.CountMin(), ss.CountMin(0.01)),
        (ss.TopK(3), ss.TopK(3, 99)),
        (ss.TopK().add(1), ss.TopK().add("a")),
        (ss.TopK().add(0.5), ss.TopK().add(2**60 + 1)),
        (ss.CountMinTopK(3), ss.CountMinTopK(3, delta=0.2)),
        (ss.CountMinTopK().add(1), ss.CountMinTopK().add("a")),
        (ss.Reservoir(3), ss.Reservoir(4)),
        (ss.Reservoir().add(1), ss.Reservoir().add("a")),
    ],
)
def test_unlike_sketches_do_not_merge(first, second):
    before = first.to_bytes()
    with pytest.raises(ss.SketchError):
        first.merge(second)
    assert first.to_bytes() == before


@pytest.mark.parametrize(
    "make",
    [
        lambda: ss.CountMin(1e-9),
        lambda: ss.CountMin(5e-324),
        lambda: ss.CountMin(0.1, 0),
        lambda: ss.CountMin().add("a", 0.5),
        lambda: ss.TopK(10, 10**9),
        lambda: ss.TopK(10, 5),
        lambda: ss.CountMinTopK(10**9),
        lambda: ss.Reservoir(10**10),
        lambda: ss.HyperLogLog().add("a", 2),
    ],
)
def test_parameters_out_of_range_are_refused(make):
    with pytest.raises(ss.SketchError):
        make()
