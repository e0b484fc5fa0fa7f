import datetime
from collections import Counter
from decimal import Decimal
from functools import reduce

import numpy as np
import pytest
from helpers import merged_at_random, zipf

import sparksketch as ss
from sparksketch.sketches.top_k import groups, screen


def check_bounds(sketch, truth):
    tracked = {row.item: row for row in sketch.top(sketch.capacity)}
    assert len(tracked) == min(len(truth), sketch.capacity)
    assert sketch.error <= sum(truth.values()) / (sketch.capacity + 1) * (1 + 1e-6)
    for item, count in truth.items():
        if item in tracked:
            assert tracked[item].lower <= count <= tracked[item].upper
        else:
            assert count <= sketch.error
    best = sketch.top()
    chosen = {row.item for row in best}
    rival = max((n for item, n in truth.items() if item not in chosen), default=0)
    assert all(truth[row.item] >= rival for row in best if row.guaranteed)


@pytest.mark.parametrize("seed", range(30))
def test_bounds_hold_under_random_splits_and_merge_trees(seed):
    rng = np.random.default_rng(seed)
    capacity, truth, sketches = int(rng.choice([3, 8, 60])), Counter(), []
    for _ in range(rng.integers(1, 9)):
        part = [
            np.arange(0),
            rng.integers(0, 2, 50),  # under-full
            np.arange(3 * capacity),  # flat: a purge takes every count to zero
            zipf(rng.integers(99), 9000, 7000),
        ][rng.integers(4)]
        weights = [None, rng.integers(0, 9, len(part)), rng.lognormal(0, 2, len(part))][seed % 3]
        for item, weight in zip(
            part.tolist(), np.ones(len(part)) if weights is None else weights, strict=True
        ):
            truth[item] += weight
        sketches.append(ss.TopK(3, capacity).update(part, weights))
    check_bounds(merged_at_random(rng, sketches), truth)


def test_a_fully_purged_summary_keeps_its_error():
    purged = ss.from_bytes(ss.TopK(2, 2).update(list("abcdef") * 5).to_bytes())
    merged = ss.TopK(2, 2).update(["f"] * 3).merge(purged)
    assert ("f", 3, 3, 8, False) in merged.top()


def test_an_item_that_is_never_in_a_partitions_top_k_is_found():
    parts = [[f"{p}-{i}" for i in range(10)] * 20 + ["steady"] * 19 for p in range(50)]
    best = reduce(ss.merge, (ss.TopK(10).update(part) for part in parts)).top()[0]
    assert best == ("steady", 950, 950, 950, True)


def test_recall_on_300_000_zipf_events():
    found = {ss.TopK: 0, ss.CountMinTopK: 0}
    for seed in range(20):
        data = zipf(seed, 300_000, 15_000)
        truth = set(np.argsort(-np.bincount(data))[:10].tolist())
        for family in found:
            sketch = reduce(ss.merge, (family(10).update(part) for part in np.split(data, 4)))
            found[family] += len(truth & {row.item for row in sketch.top()})
    assert found[ss.TopK] >= 198
    assert found[ss.CountMinTopK] >= 180


@pytest.mark.parametrize("family", [ss.TopK, ss.CountMinTopK])
@pytest.mark.parametrize(
    "item",
    [
        *(None, True, -7, 1.5, "é", "", b"\xff", Decimal("1.50"), 2**70, [1, None], ("a", None)),
        *(datetime.date(2026, 1, 2), datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.UTC)),
        *(datetime.timedelta(1), datetime.time(3), {"a": {"b": [1]}}),
    ],
    ids=repr,
)
def test_items_come_back_in_their_own_types(family, item):
    (row,) = ss.from_bytes(family().update([item, item]).to_bytes()).top()
    assert (row.item, row.estimate) == (item, 2)
    assert type(row.item) is (Decimal if item == 2**70 else type(item))


def test_ties_go_to_the_smaller_item_whatever_the_order():
    values = [3.0, float("nan"), None, -0.0, -2.0]
    for order in (values, values[::-1]):
        assert (
            repr([row.item for row in ss.TopK(5).update(order).top()])
            == "[None, -2.0, 0.0, 3.0, nan]"
        )


def test_integer_weights_stay_exact_past_2_to_the_53():
    sketch = ss.TopK(2).update(["a", "b", "b"], [2**60, 2**60, 1])
    assert [row[:2] for row in sketch.top()] == [("b", 2**60 + 1), ("a", 2**60)]


def test_narrow_and_wide_types_merge():
    narrow = ss.TopK().update(np.array([5, 5], np.int8))
    merged = narrow.merge(ss.TopK().update([5, 2**40], [0.5, 1]))
    assert [row[:2] for row in merged.top()] == [(5, 2.5), (2**40, 1)]


def test_memory_is_bounded_when_every_key_is_unique():
    sketch = ss.TopK(10).update(np.arange(1_000_000))
    assert sketch.nbytes < 2_000_000
    assert [row.guaranteed for row in sketch.top()] == [False] * 10


@pytest.mark.parametrize("seed", range(12))
def test_bounds_hold_behind_the_filter_of_counters(seed, monkeypatch):
    rng, cuts = np.random.default_rng(seed), []

    def watched(*arguments):
        cuts.append(found := screen.screened(*arguments))
        return found

    monkeypatch.setattr(groups, "screened", watched)
    capacity, truth, sketches = int(rng.choice([8, 300, 4000])), Counter(), []
    for _ in range(2):
        # The last part brings back items that were rare before, and were dropped there.
        parts = [
            zipf(seed, 70_000, 10**6),
            rng.integers(0, 10**5, 140_000),
            np.arange(70_000) % 977,
        ]
        part = np.concatenate([parts[i] for i in rng.permutation(3)])
        weights = [None, rng.integers(0, 9, len(part)), rng.lognormal(0, 2, len(part))][seed % 3]
        totals = np.bincount(part, weights)
        truth.update(dict(zip(np.unique(part).tolist(), totals[np.unique(part)], strict=True)))
        sketches.append(ss.from_bytes(ss.TopK(3, capacity).update(part, weights).to_bytes()))
    assert any(cuts)
    check_bounds(merged_at_random(rng, sketches), truth)


def test_the_filter_keeps_the_common_items_counts_exact():
    values = zipf(0, 600_000, 10**6)
    best = ss.TopK(20).update(values).top()
    counts = np.bincount(values)
    assert [(row.lower, row.upper, row.guaranteed) for row in best] == [
        (count, count, True) for count in np.sort(counts)[:-21:-1]
    ]
